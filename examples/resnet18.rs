//! Classifies an image with a pretrained ResNet-18.
//!
//! `cargo run --release --features safetensors --example resnet18 -- model.safetensors cat.jpg`

#[path = "common/export.rs"]
mod export;
#[path = "common/options.rs"]
mod options;
#[path = "common/resnet.rs"]
mod resnet;

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad};
use anydnn::nn::{Layer, Module};
use anydnn::optim::Checkpoint;
use anyhow::{Context, Result};
use image::imageops::FilterType;

const USAGE: &str = "\
Usage: resnet18 WEIGHTS IMAGE [OPTIONS]
  WEIGHTS        model.safetensors from https://huggingface.co/timm/resnet18.a1_in1k
  IMAGE          a JPEG or PNG file, which is scaled and cropped to 224x224
  --export FILE  writes the model there as ONNX; needs the feature `onnx`
  --labels FILE  has a line for each of ImageNet's 1000 classes
  --logits       prints all the logits instead of the five likeliest classes";

const SIDE: usize = 224;

fn read_image(path: &str) -> Result<Tensor> {
    let image = image::ImageReader::open(path)?.with_guessed_format()?.decode()?;
    let pixels = image.resize_to_fill(SIDE as u32, SIDE as u32, FilterType::CatmullRom).to_rgb32f();
    let (mean, deviation) = (
        Tensor::from_values([3], &[0.485, 0.456, 0.406])?,
        Tensor::from_values([3], &[0.229, 0.224, 0.225])?,
    );
    Ok(((Tensor::from_values([1, SIDE, SIDE, 3], &pixels)? - mean)? / deviation)?
        .permute([0, 3, 1, 2])?)
}

fn main() -> Result<()> {
    let mut options = options::Options::new(USAGE);
    let export = export::path(&mut options)?;
    let (labels, prints_logits) =
        (options.value::<String>("--labels")?, options.switch("--logits"));
    let paths = options.rest(2..=2)?;
    let labels = labels
        .map(|path| std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}")))
        .transpose()?
        .unwrap_or_default();
    let image =
        read_image(&paths[1]).with_context(|| format!("cannot read the image {:?}", paths[1]))?;

    let model = resnet::resnet18(1000, &Rng::new(0))?;
    Checkpoint::new(&model).load(&paths[0])?;
    model.eval();
    if let Some(path) = export {
        export::save(&model, &image, "logits", &path)?;
    }
    let logits = no_grad(|| model.forward(&image))?;
    if prints_logits {
        println!("{:?}", logits.to_values()?);
        return Ok(());
    }
    let mut classes: Vec<(usize, f32)> =
        logits.softmax(1)?.to_values()?.into_iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(&a.1));
    for &(class, probability) in &classes[..5] {
        println!(
            "{:5.1}%  class {class} {}",
            100.0 * probability,
            labels.lines().nth(class).unwrap_or("")
        );
    }
    Ok(())
}
