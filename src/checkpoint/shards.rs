//! The files that hold a model: one, or several with an index.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Component, Path};

use super::format::{MAX_HEADER_BYTES, VERSION, VERSION_KEY};
use super::reader::Reader;
use crate::error::{Error, ErrorKind, Result};
use crate::file::{self, foreign};

/// What a folder from the hub calls its model, in the order of preference. The last gets a message.
const USUAL_NAMES: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "pytorch_model.bin",
];

pub(super) struct Shards<'a> {
    /// What errors call the whole.
    pub origin: String,
    pub readers: Vec<Reader<'a>>,
    /// The reader of each tensor.
    pub places: BTreeMap<String, usize>,
}

impl<'a> Shards<'a> {
    /// `path` is a safetensors file, an index, or a folder that has either under its usual name.
    pub fn open(path: &Path) -> Result<Self> {
        let usual = USUAL_NAMES.iter().map(|name| path.join(name)).find(|usual| usual.exists());
        let path = usual.as_deref().unwrap_or(path);
        let origin = format!("{path:?}");
        if path.is_dir() {
            let expected = format_args!("a file, or a folder with {}", USUAL_NAMES[0]);
            let cause = std::io::Error::from(std::io::ErrorKind::IsADirectory);
            return Err(
                Error::new(ErrorKind::Io, origin, expected, "a folder without it").caused_by(cause)
            );
        }
        if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) {
            return Shards::of_one(Reader::open(path)?, origin);
        }

        let files = read_index(path, &origin)?;
        let names = Vec::from_iter(BTreeSet::from_iter(files.values()));
        let readers = names
            .iter()
            .map(|name| Reader::open(&path.with_file_name(name)))
            .collect::<Result<Vec<_>>>()?;
        let mut places = BTreeMap::new();
        for (tensor, name) in &files {
            let place = names.binary_search(&name).expect("every file was listed");
            if !readers[place].has(tensor) {
                return Err(readers[place].missing(tensor));
            }
            places.insert(tensor.clone(), place);
        }
        Shards { origin, readers, places }.checked()
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Result<Self> {
        let origin = "the bytes";
        Shards::of_one(
            Reader::new(Box::new(Cursor::new(bytes)), bytes.len() as u64, origin.into())?,
            origin.into(),
        )
    }

    fn of_one(reader: Reader<'a>, origin: String) -> Result<Self> {
        let places = reader.names().into_iter().map(|name| (name, 0)).collect();
        Shards { origin, readers: vec![reader], places }.checked()
    }

    fn checked(self) -> Result<Self> {
        match self.metadata(VERSION_KEY).filter(|&version| version != VERSION) {
            Some(version) => Err(self.invalid(
                format_args!("format version {VERSION}"),
                format_args!("{version:?}, which needs a newer anydnn"),
            )),
            None => Ok(self),
        }
    }

    /// The error for files that do not hold what they should.
    pub fn invalid(&self, expected: impl Display, found: impl Display) -> Error {
        Error::new(ErrorKind::InvalidFile, self.origin.clone(), expected, found)
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.readers.iter().find_map(|reader| reader.metadata(key))
    }

    /// The reader that has the tensor `name`, or else one that will say that it has not.
    pub fn reader_of(&mut self, name: &str) -> &mut Reader<'a> {
        &mut self.readers[self.places.get(name).copied().unwrap_or(0)]
    }
}

/// The file of each tensor. There is at least one, and all are beside the index or below it.
fn read_index(path: &Path, origin: &str) -> Result<BTreeMap<String, String>> {
    let invalid = |found: &dyn Display| {
        Error::new(
            ErrorKind::InvalidFile,
            origin.to_owned(),
            "an index of shards, in JSON with a `weight_map`",
            found,
        )
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_HEADER_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| file::unreadable(origin, error))?;
    if bytes.len() > MAX_HEADER_BYTES {
        return Err(invalid(&format_args!("more than {MAX_HEADER_BYTES} bytes")));
    }
    let text = str::from_utf8(&bytes).map_err(|_| invalid(&"text that is not UTF-8"))?;
    let mut index: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| {
            invalid(
                &foreign::recognize(&mut Cursor::new(text)).map_or(error.to_string(), String::from),
            )
        })?;
    let map = index.get_mut("weight_map").ok_or_else(|| invalid(&"JSON without one"))?.take();
    let files: BTreeMap<String, String> =
        serde_json::from_value(map).map_err(|error| invalid(&error))?;
    let stays_inside = |name: &&String| {
        Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    match files.values().find(|name| !stays_inside(name)) {
        Some(name) => Err(invalid(&format_args!("a shard outside its folder, {name:?}"))),
        None if files.is_empty() => Err(invalid(&"an empty one")),
        None => Ok(files),
    }
}
