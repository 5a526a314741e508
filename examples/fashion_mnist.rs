//! Trains a MobileNet-style classifier on Fashion-MNIST.
//!
//! `cargo run --release --features safetensors --example fashion_mnist -- --help`

#[path = "common/export.rs"]
mod export;
#[path = "common/idx.rs"]
mod idx;
#[path = "common/options.rs"]
mod options;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anydnn::autograd::{Rng, no_grad};
use anydnn::memory::DType;
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Dropout, Flatten, Layer, Linear, Module,
    Sequential, quantize,
};
use anydnn::optim::{AdamW, Checkpoint, Optimizer};
use anyhow::{Context, Result};
use idx::Dataset;
use indicatif::{ProgressBar, ProgressStyle};

const USAGE: &str = "\
Usage: fashion_mnist [FOLDER] [OPTIONS]
  FOLDER             has the four IDX files; by default where Debian puts them
  --bf16             computes in bf16, with f32 master weights
  --int8             also quantizes the trained model, and tests that
  --epochs N         the length of the run (default 6)
  --checkpoint FILE  saves there after each epoch
  --resume           goes on from that file; give the same --epochs and --bf16
  --stop-after N     stops when N epochs of the run are done
  --export FILE      writes the trained model there as ONNX, in f32; needs the feature `onnx`
  --seed N           (default 0)";

const BATCH: usize = 64;
const PEAK_RATE: f64 = 8e-3;

fn model(rng: &Rng) -> anydnn::Result<Sequential> {
    let unit =
        |inputs, outputs, kernel: usize, stride: usize, groups| -> anydnn::Result<Sequential> {
            let conv = Conv2d::builder(inputs, outputs, kernel)
                .stride(stride)
                .padding(kernel / 2)
                .groups(groups)
                .bias(false);
            Ok(Sequential::new()
                .then(conv.build(rng)?)
                .then(BatchNorm2d::builder(outputs).build()?)
                .then(Activation::Relu))
        };
    let mut model = Sequential::new().then(unit(1, 32, 3, 1, 1)?);
    for (inputs, outputs, stride) in
        [(32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]
    {
        model = model
            .then(unit(inputs, inputs, 3, stride, inputs)?)
            .then(unit(inputs, outputs, 1, 1, 1)?);
    }
    let pooled =
        model.then(AdaptiveAvgPool2d::new(1)).then(Flatten::new()).then(Dropout::new(0.1, rng));
    Ok(pooled.then(Linear::builder(128, 10).build(rng)?))
}

/// The share of `data` that `model` gets right.
fn accuracy(model: &Sequential, data: &Dataset, dtype: DType) -> anydnn::Result<f64> {
    model.eval();
    let mut right = 0;
    for indices in Vec::from_iter(0..data.labels.len()).chunks(BATCH) {
        let guesses =
            no_grad(|| model.forward(&data.images(indices)?.to_dtype(dtype)?))?.argmax(1)?;
        right += guesses
            .iter()
            .zip(indices)
            .filter(|&(&guess, &index)| guess == data.labels[index])
            .count();
    }
    model.train();
    Ok(right as f64 / data.labels.len() as f64)
}

fn main() -> Result<()> {
    let mut options = options::Options::new(USAGE);
    let export = export::path(&mut options)?;
    let (dtype, resumes) = (
        if options.switch("--bf16") { DType::Bf16 } else { DType::F32 },
        options.switch("--resume"),
    );
    let quantizes = options.switch("--int8");
    let (epochs, checkpoint) =
        (options.value("--epochs")?.unwrap_or(6), options.value::<PathBuf>("--checkpoint")?);
    let (last, rng) = (
        options.value("--stop-after")?.unwrap_or(epochs).min(epochs),
        Rng::new(options.value("--seed")?.unwrap_or(0)),
    );
    let folder = options.rest(0..=1)?.pop().unwrap_or(idx::DEFAULT_FOLDER.into());
    let (train, test) =
        (Dataset::read(Path::new(&folder), "train")?, Dataset::read(Path::new(&folder), "t10k")?);

    let model = model(&rng)?;
    let mut optimizer = AdamW::builder(PEAK_RATE).weight_decay(0.05).build(model.parameters())?;
    let mut first = 0;
    if resumes {
        let path = checkpoint.as_ref().context("--resume needs --checkpoint FILE")?;
        first = Checkpoint::new(&model)
            .optimizer(&mut optimizer)
            .rng(&rng)
            .load(path)?
            .step()
            .unwrap_or(0);
        println!(
            "resumed after epoch {first}: test accuracy {:.2}%",
            100.0 * accuracy(&model, &test, dtype)?
        );
    }

    let (start, batches) = (Instant::now(), train.labels.len().div_ceil(BATCH));
    for epoch in first..last {
        let (mut order, mut total_loss) = (Vec::from_iter(0..train.labels.len()), 0.0);
        rng.shuffle(&mut order);
        let bar = ProgressBar::new(batches as u64)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta}")?);
        for (batch, indices) in bar.wrap_iter(order.chunks(BATCH).enumerate()) {
            // The rate rises for a tenth of the run, and then falls to zero.
            let progress = (epoch as f64 + (batch as f64 + 0.5) / batches as f64) / epochs as f64;
            optimizer.set_learning_rate(PEAK_RATE * (progress / 0.1).min((1.0 - progress) / 0.9));
            let labels: Vec<usize> = indices.iter().map(|&index| train.labels[index]).collect();
            let loss =
                model.forward(&train.images(indices)?.to_dtype(dtype)?)?.cross_entropy(&labels)?;
            optimizer.zero_grad();
            loss.backward()?;
            optimizer.step()?;
            total_loss += loss.item()?;
        }
        bar.finish_and_clear();
        let (loss, percent) =
            (total_loss / batches as f32, 100.0 * accuracy(&model, &test, dtype)?);
        println!(
            "epoch {}: loss {loss:.4}, test accuracy {percent:.2}%, {:.0?}",
            epoch + 1,
            start.elapsed()
        );
        if let Some(path) = &checkpoint {
            Checkpoint::new(&model)
                .optimizer(&mut optimizer)
                .rng(&rng)
                .step(epoch + 1)
                .save(path)?;
        }
    }
    if let Some(path) = export {
        export::save(&model, &test.images(&[0])?, "logits", &path)?;
    }
    if quantizes {
        let samples = train.images(&Vec::from_iter(0..train.labels.len().min(256)))?;
        model.eval();
        quantize::convolutions(&model, || model.forward(&samples.to_dtype(dtype)?).map(drop))?;
        quantize::linear_layers(&model)?;
        println!("in int8: test accuracy {:.2}%", 100.0 * accuracy(&model, &test, dtype)?);
    }
    Ok(())
}
