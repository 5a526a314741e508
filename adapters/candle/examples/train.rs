//! Trains a candle model to tell horizontal stripes from vertical ones in noise.
//!
//! Without the first `use` line, this is an ordinary candle program.

use anydnn_candle as candle_nn;
use candle_core::{DType, Device, Result, Tensor, bail};
use candle_nn::{AdamW, Conv2dConfig, Optimizer, VarBuilder, VarMap};

const BATCH: usize = 32;
const SIDE: usize = 16;

/// Even images have horizontal stripes, and odd ones vertical.
fn images() -> Result<Tensor> {
    let stripe = |at: usize| {
        (if (at / (SIDE * SIDE)).is_multiple_of(2) { at / SIDE } else { at } / 2 % 2) as f32
    };
    let clean = Tensor::from_iter((0..BATCH * SIDE * SIDE).map(stripe), &Device::Cpu)?
        .reshape((BATCH, 1, SIDE, SIDE))?;
    clean.randn_like(0.0, 0.5)? + clean
}

fn main() -> Result<()> {
    let variables = VarMap::new();
    let weights = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let stem = candle_nn::conv2d(1, 16, 3, Conv2dConfig::default(), weights.pp("stem"))?;
    let depthwise = candle_nn::conv2d(
        16,
        16,
        3,
        Conv2dConfig { groups: 16, stride: 2, ..Default::default() },
        weights.pp("depthwise"),
    )?;
    let head = candle_nn::linear(16, 2, weights.pp("head"))?;
    let model = |images: &Tensor| {
        images.apply(&stem)?.relu()?.apply(&depthwise)?.relu()?.mean((2, 3))?.apply(&head)
    };

    let labels = Tensor::from_iter((0..BATCH as u32).map(|index| index % 2), &Device::Cpu)?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 0.01)?;
    for step in 0..=100 {
        let loss = candle_nn::loss::cross_entropy(&model(&images()?)?, &labels)?;
        optimizer.backward_step(&loss)?;
        if step % 20 == 0 {
            println!("step {step}: loss {:.4}", loss.to_scalar::<f32>()?);
        }
    }
    let accuracy = model(&images()?)?
        .argmax(1)?
        .eq(&labels)?
        .to_dtype(DType::F32)?
        .mean_all()?
        .to_scalar::<f32>()?;
    println!("accuracy on new images: {:.0}%", 100.0 * accuracy);
    if accuracy < 0.9 {
        bail!("the model has not learnt");
    }
    Ok(())
}
