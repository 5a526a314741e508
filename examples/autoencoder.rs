//! Trains an autoencoder with deconvolutions on Fashion-MNIST, and draws its reconstructions.
//!
//! `cargo run --release --features autograd --example autoencoder -- --help`

#[path = "common/export.rs"]
mod export;
#[path = "common/idx.rs"]
mod idx;
#[path = "common/options.rs"]
mod options;

use std::path::Path;

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad};
use anydnn::memory::DType;
use anydnn::nn::{Activation, Conv2d, ConvTranspose2d, Layer, Module, Sequential};
use anydnn::optim::{AdamW, Optimizer};
use anyhow::{Context, Result};
use idx::{Dataset, SIDE};
use indicatif::ProgressIterator;

const USAGE: &str = "\
Usage: autoencoder [FOLDER] [OPTIONS]
  FOLDER          has the four IDX files; by default where Debian puts them
  --bf16          computes in bf16, with f32 master weights
  --epochs N      (default 2)
  --export FILE   writes the trained model there as ONNX, in f32; needs the feature `onnx`
  --picture FILE  gets test images above their reconstructions (default reconstructions.png)";

const BATCH: usize = 64;
const SHOWN: usize = 16;

/// An image goes through 32 numbers.
fn model(rng: &Rng) -> anydnn::Result<Sequential> {
    Ok(Sequential::new()
        .then(Conv2d::builder(1, 16, 3).stride(2).padding(1).build(rng)?)
        .then(Activation::Relu)
        .then(Conv2d::builder(16, 32, 3).stride(2).padding(1).build(rng)?)
        .then(Activation::Relu)
        .then(Conv2d::builder(32, 32, 7).build(rng)?)
        .then(ConvTranspose2d::builder(32, 32, 7).build(rng)?)
        .then(Activation::Relu)
        .then(
            ConvTranspose2d::builder(32, 16, 3)
                .stride(2)
                .padding(1)
                .output_padding(1)
                .build(rng)?,
        )
        .then(Activation::Relu)
        .then(ConvTranspose2d::builder(16, 1, 4).stride(2).padding(1).build(rng)?)
        .then(Activation::Sigmoid))
}

fn main() -> Result<()> {
    let mut options = options::Options::new(USAGE);
    let export = export::path(&mut options)?;
    let dtype = if options.switch("--bf16") { DType::Bf16 } else { DType::F32 };
    let (epochs, picture) = (
        options.value("--epochs")?.unwrap_or(2),
        options.value::<String>("--picture")?.unwrap_or("reconstructions.png".into()),
    );
    let folder = options.rest(0..=1)?.pop().unwrap_or(idx::DEFAULT_FOLDER.into());
    let (train, test) =
        (Dataset::read(Path::new(&folder), "train")?, Dataset::read(Path::new(&folder), "t10k")?);

    let (rng, mut order) = (Rng::new(0), Vec::from_iter(0..train.labels.len()));
    let model = model(&rng)?;
    let mut optimizer = AdamW::builder(3e-3).build(model.parameters())?;
    for epoch in 1..=epochs {
        rng.shuffle(&mut order);
        let mut total = 0.0;
        for indices in order.chunks(BATCH).progress() {
            let images = train.images(indices)?;
            let loss = model.forward(&images.to_dtype(dtype)?)?.mse_loss(&images)?;
            optimizer.zero_grad();
            loss.backward()?;
            optimizer.step()?;
            total += loss.item()? * indices.len() as f32;
        }
        println!("epoch {epoch}: mean squared error {:.4}", total / order.len() as f32);
    }

    if let Some(path) = export {
        export::save(&model, &test.images(&[0])?, "reconstructions", &path)?;
    }

    let shown = SHOWN.min(test.labels.len());
    let images = test.images(&Vec::from_iter(0..shown))?;
    let both = Tensor::concat([&images, &no_grad(|| model.forward(&images))?], 2)?;
    let pixels: Vec<u8> = both
        .permute([1, 2, 0, 3])?
        .to_values()?
        .iter()
        .map(|value| (value * 255.0).round() as u8)
        .collect();
    image::save_buffer(
        &picture,
        &pixels,
        (shown * SIDE) as u32,
        2 * SIDE as u32,
        image::ColorType::L8,
    )
    .with_context(|| format!("cannot write {picture:?}"))?;
    println!("wrote {picture}");
    Ok(())
}
