//! Exports an example's model.

use std::path::{Path, PathBuf};

use anydnn::Tensor;
use anydnn::nn::Layer;
use anyhow::{Result, bail};

use crate::options::Options;

/// The file that `--export` names. A build that cannot write it says so now, and not after the training.
pub fn path(options: &mut Options) -> Result<Option<PathBuf>> {
    match options.value("--export")? {
        Some(_) if !cfg!(feature = "onnx") => bail!("--export needs `--features onnx`"),
        path => Ok(path),
    }
}

/// Writes `model`, set to inference, as ONNX for any number of `images` like these.
#[cfg(feature = "onnx")]
pub fn save(model: &impl Layer, images: &Tensor, output: &str, path: &Path) -> Result<()> {
    model.eval();
    let traced = anydnn::graph::Tracer::new(model)
        .input("images", images)
        .dynamic_axis("images", 0, "batch")
        .trace(|inputs| Ok([(output, model.forward(&inputs[0])?)]))?;
    Ok(anydnn::onnx::save(&traced, path)?)
}

#[cfg(not(feature = "onnx"))]
pub fn save(_: &impl Layer, _: &Tensor, _: &str, _: &Path) -> Result<()> {
    unreachable!("`path` has refused it")
}
