//! Writes a file a tensor at a time, so that saving needs no second copy of the model.

use std::cmp::Reverse;
use std::io::{self, Write};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::format::{MAX_HEADER_BYTES, VERSION, VERSION_KEY};
use crate::Tensor;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::file::elements::{write_each, write_elements};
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
        match self {
            Payload::Words(words) => write_each(file, words, u64::to_le_bytes),
            // A counter is held as a float.
            Payload::Tensor(tensor) if dtype == Dtype::I64 => {
                write_elements(tensor, DType::I64, file)
            }
            Payload::Tensor(tensor) => write_elements(tensor, tensor.dtype(), file),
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
