//! Loading and saving ONNX files.
//!
//! ```
//! use anydnn::{Tensor, onnx};
//!
//! let model = onnx::load("tests/fixtures/onnx/images.onnx")?;
//! let outputs = model.run([("x", &Tensor::ones([4, 3, 32, 32])?)])?;
//! assert_eq!(outputs.get("y")?.dims(), [4, 5]);
//!
//! let copy = onnx::load_bytes(&onnx::to_bytes(&model)?)?;
//! assert_eq!(copy.inputs(), model.inputs());
//! # Ok::<(), anydnn::Error>(())
//! ```

mod export;
mod import;
mod nodes;
mod proto;
mod source;
mod tensors;

use std::io::Write;
use std::path::Path;

use prost::Message;

use crate::Result;
use crate::graph::Model;

/// Reads a model, and any external data from its folder.
///
/// A model with operators that anydnn lacks is refused, with all of them in the error.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    source::read_file(path)
        .and_then(|model| import::model(model, Some(folder)))
        .map_err(|error| error.during("load"))
}

/// Like [`load`], for a file that is in memory. It cannot have external data.
pub fn load_bytes(bytes: &[u8]) -> Result<Model> {
    source::read_bytes(bytes)
        .and_then(|model| import::model(model, None))
        .map_err(|error| error.during("load"))
}

/// Writes a model with its present weights. Whatever happens meanwhile, `path` holds the old file or the new, whole.
///
/// An ONNX file cannot be larger than 2 GiB, so the weights of a larger model go into a new file beside it. That of
/// an earlier save is not deleted, as a copy of the earlier model would need it.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    export::with_data_beside(&model.definition, path, |message| {
        crate::file::replace(path, |file| file.write_all(&message.encode_to_vec()))
    })
    .map_err(|error| error.during("save"))
}

/// The bytes that [`save`] would write, for a model that fits in one file.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>> {
    export::whole(&model.definition)
        .map(|message| message.encode_to_vec())
        .map_err(|error| error.during("save"))
}
