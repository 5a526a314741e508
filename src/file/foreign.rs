//! Files that people take for safetensors or ONNX.

use std::io::{Read, Seek};

pub trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

const PICKLE: &str = "a pickle, as PyTorch's .bin, .pt and .ckpt files are. Reading one can run code, so get the \
    model's .safetensors file, or make one with `safetensors.torch.save_file`";

/// How each kind starts, and what to say of it.
const KINDS: [(&[u8], &str); 10] = [
    (
        b"PK\x03\x04",
        "a zip archive. If `torch.save` wrote it, it holds a pickle, and reading that can run code. \
        Get the model's .safetensors file, or make one with `safetensors.torch.save_file`",
    ),
    (b"\x80\x02", PICKLE),
    (b"\x80\x03", PICKLE),
    (b"\x80\x04\x95", PICKLE),
    (b"\x80\x05\x95", PICKLE),
    (
        b"version https://git-lfs",
        "a Git LFS pointer in its place. Run `git lfs pull`, or download the file itself",
    ),
    (b"GGUF", "a GGUF file"),
    (b"\x89HDF", "an HDF5 file, such as Keras writes"),
    (b"<!doctype html", "a web page in its place. Download the file itself"),
    (b"<html", "a web page in its place. Download the file itself"),
];

/// What a file that could not be read is instead, if that is known.
pub fn recognize(source: &mut dyn Source) -> Option<&'static str> {
    let mut start = Vec::new();
    source.rewind().and_then(|()| source.take(64).read_to_end(&mut start)).ok()?;
    // A header whose length begins with the same bytes is a damaged safetensors file after all.
    if start.get(4..9) == Some(b"\0\0\0\0{") {
        return None;
    }
    let starts_with =
        |magic: &[u8]| start.get(..magic.len()).is_some_and(|own| own.eq_ignore_ascii_case(magic));
    KINDS.iter().find(|(magic, _)| starts_with(magic)).map(|(_, advice)| *advice)
}
