//! Tensors in a file, in its messages or beside it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use anydnn_kernels::{bf16, f16};

use super::proto::TensorProto;
use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::file::elements::write_elements;
use crate::file::foreign::Source;
use crate::file::{tiles, unreadable};
use crate::graph::ir::ElementType;
use crate::graph::operators::values::sizes;
use crate::memory::{DType, MemoryDesc};

/// The elements that pass through a buffer at once, on the way to their layout. They stay in the second-level cache.
const TILE_ELEMENTS: usize = 32 << 10;

/// Tied weights may share their external data, but a small file must not fill the memory that way.
const MAX_READS_OF_A_FILE: u64 = 4;

/// The folder of a model, and the bytes that have been read from each file in it.
pub(super) struct Folder<'a> {
    path: &'a Path,
    read: HashMap<PathBuf, u64>,
}

impl Folder<'_> {
    pub fn new(path: &Path) -> Folder<'_> {
        Folder { path, read: HashMap::new() }
    }
}

/// Reads `message` in the layout that `choose` gives for its dims and type.
pub(super) fn read(
    mut message: TensorProto,
    folder: Option<&mut Folder<'_>>,
    choose: impl FnOnce(&[usize], DType) -> Result<MemoryDesc>,
) -> Result<Tensor> {
    let checked = || {
        let element = ElementType(message.data_type);
        let dtype = element.dtype()?;
        let dims = sizes(&message.dims)?;
        ensure!(message.segment.is_none(), Unsupported, "data", "a whole tensor", "a segment");
        let width =
            if element == ElementType::DOUBLE { size_of::<f64>() } else { dtype.size_bytes() };
        let needed = (MemoryDesc::row_major(&dims, dtype)?.element_count() * width) as u64;
        let (mut source, start, len): (Box<dyn Source>, u64, u64) = if message.data_location == 1 {
            let (file, start, len) = external(&message, folder, needed)?;
            (Box::new(file), start, len)
        } else {
            let bytes = message
                .raw_data
                .take()
                .unwrap_or_else(|| listed_bytes(&message, element, width).into());
            let len = bytes.len() as u64;
            (Box::new(Cursor::new(bytes)), 0, len)
        };
        ensure!(len == needed, InvalidFile, "data", "{needed} bytes for {dtype} {dims:?}", "{len}");
        let mut reader = Elements { source: &mut *source, start, bytes: Vec::new() };
        Tensor::written(&choose(&dims, dtype)?, |dst| {
            macro_rules! fill {
                ($stored:ty, $widen:expr) => {
                    tiles::fill(dst, TILE_ELEMENTS, &mut |first, values| {
                        reader.read(first, values, |bytes| $widen(<$stored>::from_le_bytes(bytes)))
                    })
                };
            }
            match dtype {
                DType::F32 if element == ElementType::DOUBLE => fill!(f64, |value| value as f32),
                DType::F32 => fill!(u32, f32::from_bits),
                DType::Bf16 => fill!(u16, bf16::widen),
                DType::F16 => fill!(u16, f16::widen),
                DType::U8 => fill!(u8, std::convert::identity),
                DType::I8 => fill!(i8, std::convert::identity),
                DType::I32 => fill!(i32, std::convert::identity),
                DType::I64 => fill!(i64, std::convert::identity),
                DType::Bool => fill!(u8, i64::from),
            }
        })
    };
    checked().map_err(|error| error.within(format!("tensor {:?}", message.name)))
}

/// The elements of the list for its type, as they would be in `raw_data`.
fn listed_bytes(message: &TensorProto, element: ElementType, width: usize) -> Vec<u8> {
    match element {
        ElementType::DOUBLE => {
            message.double_data.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        _ if element == ElementType::of(DType::F32) => {
            message.float_data.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        _ if element == ElementType::of(DType::I64) => {
            message.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        _ => message
            .int32_data
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(width))
            .collect(),
    }
}

/// Little-endian elements, from `start` on.
struct Elements<'a> {
    source: &'a mut dyn Source,
    start: u64,
    bytes: Vec<u8>,
}

impl Elements<'_> {
    fn read<T, const WIDTH: usize>(
        &mut self,
        first: usize,
        values: &mut [T],
        decode: impl Fn([u8; WIDTH]) -> T,
    ) -> Result<()> {
        self.bytes.resize(values.len() * WIDTH, 0);
        let position = SeekFrom::Start(self.start + (first * WIDTH) as u64);
        self.source
            .seek(position)
            .and_then(|_| self.source.read_exact(&mut self.bytes))
            .map_err(|error| unreadable("data", error))?;
        values
            .iter_mut()
            .zip(self.bytes.as_chunks().0)
            .for_each(|(value, &bytes)| *value = decode(bytes));
        Ok(())
    }
}

/// The file that has a tensor's data, where they start, and how many bytes they are.
fn external(
    message: &TensorProto,
    folder: Option<&mut Folder<'_>>,
    needed: u64,
) -> Result<(File, u64, u64)> {
    let entry = |key: &str| {
        message
            .external_data
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| entry.value.as_str())
    };
    let number = |key: &'static str| {
        entry(key)
            .map(|text| {
                text.parse::<u64>()
                    .map_err(|_| error!(InvalidFile, key, "a number of bytes", "{text:?}"))
            })
            .transpose()
    };
    let name = Path::new(entry("location").unwrap_or_default());
    let Folder { path: folder, read } = folder.ok_or_else(|| {
        error!(
            Unsupported,
            "data", "them among the bytes, which have no folder", "the file {name:?}"
        )
    })?;
    let origin = format!("external data {name:?}");
    let failed = |error| unreadable(&origin, error);
    let outside =
        || error!(InvalidFile, "external data", "a file in the model's folder", "{name:?}");
    if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let folder = folder.canonicalize().map_err(failed)?;
    let path = folder.join(name).canonicalize().map_err(failed)?;
    if !(path.starts_with(&folder) || is_in_hub_cache(&folder, &path)) || !path.is_file() {
        return Err(outside());
    }
    let mut file = File::open(&path).map_err(failed)?;
    let start = number("offset")?.unwrap_or(0);
    let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
    let len = number("length")?.unwrap_or(needed).min(size.saturating_sub(start));
    let total = read.entry(path).or_default();
    *total += len;
    ensure!(
        total.div_ceil(MAX_READS_OF_A_FILE) <= size,
        TooLarge,
        origin,
        "tensors of at most {MAX_READS_OF_A_FILE} times its size",
        "more"
    );
    Ok((file, start, len))
}

/// The Hugging Face cache keeps a model's files in `blobs`, and its folder under `snapshots` has only links to them. Those
/// may in turn be links into a `blobs` that all models share, which has a folder for each first byte of a hash.
fn is_in_hub_cache(folder: &Path, file: &Path) -> bool {
    let snapshots = folder.ancestors().find(|folder| folder.ends_with("snapshots"));
    let model = snapshots.and_then(Path::parent).filter(|model| {
        model.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"models--"))
    });
    model.is_some_and(|model| {
        file.parent() == Some(&model.join("blobs"))
            || file.ancestors().nth(2) == Some(&model.with_file_name("blobs"))
    })
}

/// The message for a tensor, without its data.
pub(super) fn describe(name: &str, tensor: &Tensor, element: ElementType) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.dims().iter().map(|&size| size as i64).collect(),
        data_type: element.0,
        ..TensorProto::default()
    }
}

/// Writes the row-major elements of a tensor as `element`s.
pub(super) fn write(tensor: &Tensor, element: ElementType, out: &mut impl Write) -> io::Result<()> {
    if element == ElementType::DOUBLE {
        let values = tensor.to_values().map_err(io::Error::other)?;
        return out.write_all(&Vec::from_iter(
            values.into_iter().flat_map(|value| f64::from(value).to_le_bytes()),
        ));
    }
    write_elements(tensor, element.dtype().map_err(io::Error::other)?, out)
}
