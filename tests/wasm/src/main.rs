//! Trains and runs a model with no clock, file or thread, and holds it against PyTorch's results.
//! Bare WebAssembly cannot print, so the exit status is the number of the check that failed.

#[path = "../../suite/autograd/network.rs"]
mod network;

use std::process::ExitCode;

use anydnn::autograd::{Rng, no_grad};
use anydnn::checkpoint::{Checkpoint, load_tensors_bytes};
use anydnn::memory::{DType, MemoryDesc};
use anydnn::nn::{Layer, Module, quantize};
use anydnn::optim::{AdamW, Optimizer};
use anydnn::{Result, Tensor};

fn checks() -> Result<Vec<bool>> {
    let pytorch = load_tensors_bytes(include_bytes!("../../fixtures/pytorch.safetensors"))?;
    let images = &pytorch["training/images"];
    let model = network::network(true, &Rng::new(0))?;
    Checkpoint::new(&model).load_bytes(include_bytes!("../../fixtures/network.safetensors"))?;
    let mut optimizer = AdamW::builder(0.005).build(model.parameters())?;
    let mut checks = Vec::new();
    for expected in pytorch["training/adamw/losses"].to_values()? {
        optimizer.zero_grad();
        let loss = model.forward(images)?.cross_entropy(&Vec::from_iter(0..images.dims()[0]))?;
        loss.backward()?;
        optimizer.step()?;
        checks.push((loss.item()? - expected).abs() < 1e-3);
    }

    model.eval();
    let error = |images: &Tensor| {
        let output = no_grad(|| model.forward(images))?.to_dtype(DType::F32)?;
        (output - &pytorch["training/adamw/output"])?.abs()?.max()?.item()
    };
    checks.push(error(images)? < 1e-3);
    checks.push(error(&images.to_dtype(DType::F16)?)? < 2e-2);
    checks.push(quantize::convolutions(&model, || error(images).map(drop))? == 2);
    checks.push(quantize::linear_layers(&model)? == 1);
    checks.push(error(images)? < 0.1);

    // What does not fit the address space is an error.
    checks.push(MemoryDesc::row_major([1 << 16, usize::MAX >> 16], DType::F32).is_err());
    Ok(checks)
}

fn main() -> ExitCode {
    let Ok(checks) = checks() else { return u8::MAX.into() };
    checks.iter().position(|passed| !passed).map_or(0, |index| index as u8 + 1).into()
}
