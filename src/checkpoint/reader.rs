//! Reads a safetensors file a piece at a time, so that loading needs no copy of it in memory.

use std::fmt::Display;
use std::fs::File;
use std::io::SeekFrom;
use std::path::Path;

use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensorError};

use super::elements::{self, Decoder};
use super::format::MAX_HEADER_BYTES;
use crate::error::{Error, ErrorKind, Result, try_collect};
use crate::file::{
    self,
    foreign::{self, Source},
};

/// The size of the number that starts a file, which is the length of its header.
const LENGTH_BYTES: u64 = 8;

/// The most bytes that are read at once.
const CHUNK_BYTES: usize = 32 << 10;

/// A tensor of the file, whose elements are real numbers.
pub(super) struct Stored {
    pub name: String,
    pub dims: Vec<usize>,
    pub dtype: Dtype,
    /// From the start of the data, in bytes.
    offset: usize,
    decode: Decoder<f32>,
}

/// A file whose header is valid, and accounts for all its bytes.
pub(super) struct Reader<'a> {
    source: Box<dyn Source + 'a>,
    /// What errors call the file.
    origin: String,
    header: Metadata,
    data_start: u64,
    chunk: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        let origin = format!("{path:?}");
        // Reading stops at this length. A device has no end, but its length is 0.
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (len, file) = opened.map_err(|error| file::unreadable(&origin, error))?;
        Reader::new(Box::new(file), len, origin)
    }

    /// Reads the header of `source`, which has `len` bytes.
    pub fn new(mut source: Box<dyn Source + 'a>, len: u64, origin: String) -> Result<Self> {
        match Reader::read_header(&mut *source, len, &origin) {
            Ok((header, data_start)) => {
                Ok(Reader { source, origin, header, data_start, chunk: vec![0; CHUNK_BYTES] })
            }
            Err(error) => Err(match foreign::recognize(&mut *source) {
                Some(found) => {
                    Error::new(ErrorKind::InvalidFile, origin, "a safetensors file", found)
                }
                None => error,
            }),
        }
    }

    /// Gives the header, and where the data start.
    fn read_header(source: &mut dyn Source, len: u64, origin: &str) -> Result<(Metadata, u64)> {
        let damaged = |error: SafeTensorError| {
            let found =
                format!("a truncated or damaged one ({})", error.to_string().escape_debug());
            Error::new(ErrorKind::InvalidFile, origin.to_owned(), "a whole safetensors file", found)
        };
        let mut read = |bytes: &mut [u8]| {
            source.read_exact(bytes).map_err(|error| file::unreadable(origin, error))
        };
        if len < LENGTH_BYTES {
            return Err(damaged(SafeTensorError::HeaderTooSmall));
        }
        let mut length = [0; LENGTH_BYTES as usize];
        read(&mut length)?;
        let header_bytes = u64::from_le_bytes(length);
        if header_bytes > MAX_HEADER_BYTES as u64 {
            return Err(damaged(SafeTensorError::HeaderTooLarge));
        }
        let data_start = LENGTH_BYTES + header_bytes;
        if data_start > len {
            return Err(damaged(SafeTensorError::InvalidHeaderLength));
        }
        let mut json = try_collect("header", std::iter::repeat_n(0, header_bytes as usize))?;
        read(&mut json)?;
        // Parsing also checks that the tensors are adjacent, and have the sizes that their dims imply.
        let header: Metadata = serde_json::from_slice(&json)
            .map_err(|error| damaged(SafeTensorError::InvalidHeaderDeserialization(error)))?;
        if header.data_len() as u64 != len - data_start {
            return Err(damaged(SafeTensorError::MetadataIncompleteBuffer));
        }
        Ok((header, data_start))
    }

    /// The error for a file that does not hold what it should.
    pub fn invalid(&self, expected: impl Display, found: impl Display) -> Error {
        Error::new(ErrorKind::InvalidFile, self.origin.clone(), expected, found)
    }

    /// The error for a file that has no tensor called `name`.
    pub fn missing(&self, name: &str) -> Error {
        self.invalid(format_args!("a tensor {name:?}"), "none")
    }

    /// The names of all tensors.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    pub fn all_metadata(&self) -> impl Iterator<Item = (&String, &String)> {
        self.header.metadata().iter().flatten()
    }

    pub fn tensor(&self, name: &str) -> Result<Stored> {
        let info = self.header.info(name).ok_or_else(|| self.missing(name))?;
        let decode = elements::decoder(info.dtype)
            .ok_or_else(|| self.invalid(format_args!("real numbers for {name:?}"), info.dtype))?;
        Ok(Stored {
            name: name.into(),
            dims: info.shape.clone(),
            dtype: info.dtype,
            offset: info.data_offsets.0,
            decode,
        })
    }

    /// Fills `values` with the elements of `tensor` from the row-major position `first` on.
    pub fn read_values(&mut self, tensor: &Stored, first: usize, values: &mut [f32]) -> Result<()> {
        self.read_as(tensor, first, values, tensor.decode)
    }

    /// The same, exactly, for integers or booleans.
    pub fn read_integers(
        &mut self,
        tensor: &Stored,
        first: usize,
        values: &mut [i64],
    ) -> Result<()> {
        let Stored { name, dtype, .. } = tensor;
        let refusal = |file: &Self, found: &dyn Display| {
            file.invalid(format_args!("integers that fit an i64 for {name:?}"), found)
        };
        let decode = elements::integer_decoder(*dtype).ok_or_else(|| refusal(self, dtype))?;
        self.read_as(tensor, first, values, decode)?;
        if *dtype == Dtype::U64 && values.iter().any(|value| value.is_negative()) {
            Err(refusal(self, &"a larger one"))
        } else {
            Ok(())
        }
    }

    fn read_as<T>(
        &mut self,
        tensor: &Stored,
        first: usize,
        values: &mut [T],
        decode: Decoder<T>,
    ) -> Result<()> {
        let element_bytes = tensor.dtype.bitsize() / 8;
        self.seek(tensor.offset + first * element_bytes)?;
        for values in values.chunks_mut(CHUNK_BYTES / element_bytes) {
            decode(self.read_chunk(values.len() * element_bytes)?, values);
        }
        Ok(())
    }

    /// The bits of `name`, which must be `count` elements of the 64-bit `dtype`. If `count` is 0, the
    /// file may hold anything.
    pub fn read_words(&mut self, name: &str, dtype: Dtype, count: usize) -> Result<Vec<u64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let info = self.header.info(name).ok_or_else(|| self.missing(name))?;
        let (start, end) = info.data_offsets;
        let mut word = [0; 8];
        if info.dtype != dtype || end - start != count * word.len() {
            return Err(self.invalid(
                format_args!("{count} of {dtype} for {name:?}"),
                format_args!("{} {:?}", info.dtype, info.shape),
            ));
        }
        self.seek(start)?;
        let next = |_| {
            word.copy_from_slice(self.read_chunk(size_of::<u64>())?);
            Ok(u64::from_le_bytes(word))
        };
        (0..count).map(next).collect()
    }

    fn seek(&mut self, offset: usize) -> Result<()> {
        let moved = self.source.seek(SeekFrom::Start(self.data_start + offset as u64));
        moved.map(drop).map_err(|error| file::unreadable(&self.origin, error))
    }

    fn read_chunk(&mut self, len: usize) -> Result<&[u8]> {
        let chunk = &mut self.chunk[..len];
        self.source.read_exact(chunk).map_err(|error| file::unreadable(&self.origin, error))?;
        Ok(chunk)
    }
}
