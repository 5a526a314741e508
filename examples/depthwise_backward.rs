//! The headline layers through `output.mean().backward()`.
//!
//! `cargo run --release --example depthwise_backward`

use std::time::Instant;

use anydnn::Result;
use anydnn::autograd::{Rng, profile};
use anydnn::memory::DType;
use anydnn::nn::{Conv2d, ConvTranspose2d, Layer};

const STEPS: u32 = 20;

fn main() -> Result<()> {
    let rng = Rng::new(0);
    let conv = Conv2d::builder(960, 960, 3).groups(960).padding(1).build(&rng)?;
    let deconv = ConvTranspose2d::builder(960, 960, 3).groups(960).padding(1).build(&rng)?;
    let images = rng.normal([96, 7, 7, 960])?.permute([0, 3, 1, 2])?;
    for (name, layer) in [("convolution", &conv as &dyn Layer), ("deconvolution", &deconv)] {
        for dtype in [DType::F32, DType::Bf16] {
            let input = images.to_dtype(dtype)?.with_grad();
            let step = || {
                input.zero_grad();
                layer.parameters().iter().for_each(|parameter| parameter.zero_grad());
                layer.forward(&input)?.mean()?.backward()
            };
            (0..3).try_for_each(|_| step())?;
            let start = Instant::now();
            (0..STEPS).try_for_each(|_| step())?;
            let time = start.elapsed() / STEPS;
            let (result, profile) = profile(step);
            result?;
            let (of_input, of_weight) =
                (input.grad().unwrap(), layer.parameters()[0].grad().unwrap());
            println!(
                "{name}, {dtype}: {time:.2?} a step; gradients {} and {}\n{profile}",
                of_input.desc(),
                of_weight.desc()
            );
        }
    }
    Ok(())
}
