//! Decoding a file as it is read, so that each initializer gets memory of its own, which is freed once it is packed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use prost::Message;
use prost::bytes::{Buf, Bytes};

use super::proto::ModelProto;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::file::{foreign, unreadable};

/// The limit of Protocol Buffers.
pub(super) const MAX_FILE_BYTES: u64 = i32::MAX as u64;

pub(super) fn read_file(path: &Path) -> Result<ModelProto> {
    let origin = format!("{path:?}");
    let failed = |error| unreadable(&origin, error);
    let file = File::open(path).map_err(failed)?;
    // A device has no end, but its length is 0.
    let len = file.metadata().map_err(failed)?.len();
    check_len(len, &origin)?;
    let mut stream =
        Stream { reader: BufReader::new(file), remaining: len as usize, failure: None };
    stream.advance(0);
    let decoded = ModelProto::decode(&mut stream);
    match stream.failure {
        Some(error) => Err(failed(error)),
        None => checked(decoded, &mut stream.reader, origin),
    }
}

pub(super) fn read_bytes(bytes: &[u8]) -> Result<ModelProto> {
    let origin = "the bytes";
    check_len(bytes.len() as u64, origin)?;
    checked(ModelProto::decode(bytes), &mut Cursor::new(bytes), origin.into())
}

fn check_len(len: u64, origin: &str) -> Result<()> {
    ensure!(
        len <= MAX_FILE_BYTES,
        TooLarge,
        origin.to_owned(),
        "an ONNX file, which has less than 2 GiB",
        "{len} bytes"
    );
    Ok(())
}

fn checked(
    decoded: Result<ModelProto, prost::DecodeError>,
    source: &mut dyn foreign::Source,
    origin: String,
) -> Result<ModelProto> {
    let found = match decoded {
        Ok(model) if model.graph.is_some() && !model.opset_import.is_empty() => return Ok(model),
        Ok(_) => "an empty or truncated one, which lacks its graph or its opset".into(),
        Err(error) => format!("a truncated or damaged one ({error})"),
    };
    let found = foreign::recognize(source).map_or(found, String::from);
    Err(Error::new(ErrorKind::InvalidFile, origin, "a whole ONNX file", found))
}

/// Decodes a message that was kept as bytes. `place` is what an error calls it.
pub(super) fn decode<M: Message + Default>(
    bytes: Bytes,
    place: impl FnOnce() -> String,
) -> Result<M> {
    M::decode(bytes).map_err(|error| {
        Error::new(
            ErrorKind::InvalidFile,
            place(),
            "a whole message",
            format_args!("a damaged one ({error})"),
        )
    })
}

/// A file as a buffer. That cannot fail, so after an error it gives zeros, which are no valid field.
struct Stream {
    reader: BufReader<File>,
    remaining: usize,
    failure: Option<io::Error>,
}

impl Stream {
    fn attempt(&mut self, read: impl FnOnce(&mut BufReader<File>) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = read(&mut self.reader).err();
        }
    }
}

impl Buf for Stream {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let bytes = if self.failure.is_some() { &[0; 4096] } else { self.reader.buffer() };
        &bytes[..bytes.len().min(self.remaining)]
    }

    fn advance(&mut self, count: usize) {
        self.remaining -= count;
        let is_at_end = self.remaining == 0;
        self.attempt(|reader| {
            reader.seek_relative(count as i64)?;
            if is_at_end || !reader.fill_buf()?.is_empty() {
                Ok(())
            } else {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
        });
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let mut bytes = Vec::new();
        self.attempt(|reader| {
            bytes.try_reserve_exact(len)?;
            let count = reader.take(len as u64).read_to_end(&mut bytes)?;
            if count == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        });
        self.remaining -= len;
        self.advance(0);
        bytes.into()
    }
}
