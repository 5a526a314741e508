//! Files as plain maps of named tensors.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use safetensors::Dtype;

use super::contents::{Contents, Payload, stored_type};
use super::shards::Shards;
use super::{elements, tiles};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::file;
use crate::memory::DType;

/// Reads every tensor of a safetensors file, of an index of shards, or of a folder with either.
///
/// BF16, F16 and booleans keep their types. Integers become i64, and other floats f32.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::checkpoint::{load_tensors, save_tensors};
///
/// let path = std::env::temp_dir().join(format!("batch-{}.safetensors", std::process::id()));
/// save_tensors([("ids", &Tensor::new([[101, 102]])?), ("scale", &Tensor::new(0.5)?)], &path)?;
/// assert_eq!(load_tensors(&path)?["ids"].to_vec::<i64>()?, [101, 102]);
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn load_tensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    Shards::open(path.as_ref()).and_then(read_all).map_err(|error| error.during("load"))
}

/// Like [`load_tensors`], for a file that is in memory.
pub fn load_tensors_bytes(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    Shards::of_bytes(bytes).and_then(read_all).map_err(|error| error.during("load"))
}

fn read_all(Shards { mut readers, places, .. }: Shards<'_>) -> Result<BTreeMap<String, Tensor>> {
    let read = |(name, place): (String, usize)| {
        let stored = readers[place].tensor(&name)?;
        let dtype = match stored.dtype {
            Dtype::BF16 => DType::Bf16,
            Dtype::F16 => DType::F16,
            Dtype::BOOL => DType::Bool,
            other if elements::integer_decoder(other).is_some() => DType::I64,
            _ => DType::F32,
        };
        Ok((name, tiles::read_plain(&mut readers[place], &stored, dtype)?))
    };
    places.into_iter().map(read).collect()
}

/// Writes tensors, each in its type, as a safetensors file. Whatever happens meanwhile, `path` holds the old file
/// or the new, whole. [`load_tensors`] has an example.
pub fn save_tensors<'a>(
    tensors: impl IntoIterator<Item = (impl Into<String>, &'a Tensor)>,
    path: impl AsRef<Path>,
) -> Result<()> {
    let save = || {
        let mut names = HashSet::from(["__metadata__".to_owned()]);
        let mut entries = Vec::new();
        for (name, tensor) in tensors {
            let name = name.into();
            ensure!(
                names.insert(name.clone()),
                InvalidArgument,
                "tensors",
                "a name of its own for each",
                "{name:?}, which is taken"
            );
            entries.push((name, stored_type(tensor.dtype()), Payload::Tensor(tensor.detach())));
        }
        let contents = Contents::new(entries)?;
        file::replace(path.as_ref(), |file| contents.write(file))
    };
    save().map_err(|error| error.during("save"))
}
