//! Exports an example's model.

use std::path::Path;

use anydnn::graph::Tracer;
use anydnn::nn::Layer;
use anydnn::{Result, Tensor, onnx};

/// Writes `model`, set to inference, as ONNX for any number of `images` like these.
pub fn save(model: &impl Layer, images: &Tensor, output: &str, path: &Path) -> Result<()> {
    model.eval();
    let traced = Tracer::new(model)
        .input("images", images)
        .dynamic_axis("images", 0, "batch")
        .trace(|inputs| Ok([(output, model.forward(&inputs[0])?)]))?;
    onnx::save(&traced, path)
}
