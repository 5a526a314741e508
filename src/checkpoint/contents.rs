//! Writes a file a tensor at a time, so that saving needs no second copy of the model.

use std::cmp::Reverse;
use std::io::{self, Write};

use anydnn_kernels::f16;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::format::{MAX_HEADER_BYTES, VERSION, VERSION_KEY};
use crate::Tensor;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::DType;

/// What a file has under one name.
pub(super) enum Payload {
    Tensor(Tensor),
    /// The bits of a scalar, or of a vector if there are several.
    Words(Vec<u64>),
}

impl Payload {
    fn dims(&self) -> Vec<usize> {
        match self {
            Payload::Tensor(tensor) => tensor.dims().into(),
            Payload::Words(words) if words.len() == 1 => Vec::new(),
            Payload::Words(words) => vec![words.len()],
        }
    }

    fn write(&self, dtype: Dtype, file: &mut impl Write) -> io::Result<()> {
        let tensor = match self {
            Payload::Words(words) => return write_each(file, words, u64::to_le_bytes),
            Payload::Tensor(tensor) => tensor,
        };
        let no_room = |error| io::Error::new(io::ErrorKind::OutOfMemory, error);
        match dtype {
            Dtype::I64 => write_each(file, &tensor.to_vec().map_err(no_room)?, i64::to_le_bytes),
            Dtype::BOOL => {
                write_each(file, &tensor.to_vec().map_err(no_room)?, |value: bool| [value.into()])
            }
            Dtype::BF16 => {
                let upper_half = |value: f32| ((value.to_bits() >> 16) as u16).to_le_bytes();
                write_each(file, &tensor.to_values().map_err(no_room)?, upper_half)
            }
            Dtype::F16 => write_each(file, &tensor.to_values().map_err(no_room)?, |value| {
                f16::round(value).to_le_bytes()
            }),
            Dtype::I32 => write_each(file, &tensor.to_vec().map_err(no_room)?, |value: i64| {
                (value as i32).to_le_bytes()
            }),
            Dtype::U8 | Dtype::I8 => write_each(
                file,
                &tensor.to_values().map_err(no_room)?,
                |value| [value as i32 as u8],
            ),
            _ => write_each(file, &tensor.to_values().map_err(no_room)?, f32::to_le_bytes),
        }
    }
}

/// What files call a type.
pub(super) fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::Bf16 => Dtype::BF16,
        DType::F16 => Dtype::F16,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::Bool => Dtype::BOOL,
    }
}

fn write_each<T: Copy, const N: usize>(
    file: &mut impl Write,
    values: &[T],
    bytes: impl Fn(T) -> [u8; N],
) -> io::Result<()> {
    values.chunks(4096).try_for_each(|run| {
        file.write_all(Vec::from_iter(run.iter().map(|&value| bytes(value))).as_flattened())
    })
}

/// A safetensors file that has yet to be written.
pub(super) struct Contents {
    header: Vec<u8>,
    entries: Vec<(String, Dtype, Payload)>,
}

impl Contents {
    pub fn new(mut entries: Vec<(String, Dtype, Payload)>) -> Result<Contents> {
        // The widest types go first, after a padded header, so that each tensor is aligned.
        entries.sort_by_cached_key(|(name, dtype, _)| (Reverse(*dtype), name.clone()));
        let mut end = 0;
        let places = entries.iter().map(|(name, dtype, entry)| {
            let shape = entry.dims();
            let start = end;
            end += shape.iter().product::<usize>() * (dtype.bitsize() / 8);
            (name.clone(), TensorInfo { dtype: *dtype, shape, data_offsets: (start, end) })
        });
        let refused = |error: &dyn std::error::Error| {
            Error::new(ErrorKind::TooLarge, "model", "one that safetensors can hold", error)
        };
        let version = [(VERSION_KEY.into(), VERSION.into())].into_iter().collect();
        let metadata =
            Metadata::new(Some(version), places.collect()).map_err(|error| refused(&error))?;
        let mut header = serde_json::to_vec(&metadata).map_err(|error| refused(&error))?;
        let len = header.len().next_multiple_of(8);
        ensure!(
            len <= MAX_HEADER_BYTES,
            TooLarge,
            "model",
            "names and dims of at most {MAX_HEADER_BYTES} bytes",
            "{len}"
        );
        header.resize(len, b' ');
        Ok(Contents { header, entries })
    }

    pub fn write(&self, file: &mut impl Write) -> io::Result<()> {
        file.write_all(&(self.header.len() as u64).to_le_bytes())?;
        file.write_all(&self.header)?;
        self.entries.iter().try_for_each(|(_, dtype, entry)| entry.write(*dtype, file))
    }
}
