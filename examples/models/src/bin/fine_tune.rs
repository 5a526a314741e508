//! Teaches a pretrained ResNet-18 new classes.

use std::path::{Path, PathBuf};

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad};
use anydnn::checkpoint::{Checkpoint, LoadOptions};
use anydnn::nn::{CrossEntropyLoss, Layer, Module};
use anydnn::optim::{AdamW, Optimizer, ParameterGroup, Schedule, clip_grad_norm};
use anydnn_models::{files::ModelFiles, images, options::Options, resnet::resnet18};
use anyhow::{Result, ensure};

const USAGE: &str = "\
Usage: fine_tune DATA [OPTIONS]
  DATA           has a folder of JPEG or PNG files for each class. A fifth of them are held out
  --model MODEL  a folder, or a ResNet-18 of the hub (default: timm/resnet18.a1_in1k)
  --epochs N     (default: 3)
  --save FILE    where to write the weights";

const SIDE: usize = 224;
const BATCH: usize = 16;
const RATE: f64 = 3e-4;

/// The images of some samples, normalized as ImageNet's were, and their classes.
fn read_batch(samples: &[(PathBuf, i64)]) -> Result<(Tensor, Tensor)> {
    let pixels =
        samples.iter().map(|(path, _)| images::read(path, SIDE)).collect::<Result<Vec<_>>>()?;
    let mean = Tensor::new([0.485, 0.456, 0.406])?.reshape([3, 1, 1])?;
    let deviation = Tensor::new([0.229, 0.224, 0.225])?.reshape([3, 1, 1])?;
    let classes = Tensor::new(Vec::from_iter(samples.iter().map(|sample| sample.1)))?;
    Ok((((Tensor::stack(&pixels, 0)? - mean) / deviation)?, classes))
}

fn main() -> Result<()> {
    let mut options = Options::new(USAGE);
    let files = ModelFiles(options.value("--model")?.unwrap_or("timm/resnet18.a1_in1k".into()));
    let (epochs, target) =
        (options.value("--epochs")?.unwrap_or(3), options.value::<PathBuf>("--save")?);
    let data = options.rest(1..=1)?.remove(0);

    let classes =
        Vec::from_iter(images::entries(Path::new(&data))?.into_iter().filter(|path| path.is_dir()));
    let (rng, mut samples) = (Rng::new(0), Vec::new());
    for (class, folder) in (0..).zip(&classes) {
        println!("class {class} is {folder:?}");
        samples.extend(images::images_in(folder)?.into_iter().map(|path| (path, class)));
    }
    ensure!(
        classes.len() > 1 && samples.len() >= 5,
        "{data:?} needs two folders or more, and five images"
    );
    rng.shuffle(&mut samples);
    let held_out = samples.split_off(samples.len() - samples.len() / 5);

    // The file's head has 1,000 classes, so ours keeps its random values.
    let model = resnet18(classes.len(), &rng)?;
    Checkpoint::new(&model)
        .load_with(files.path("model.safetensors")?, &LoadOptions::new().allow_misshapen(true))?;
    model.set_requires_grad(false);
    model.set_requires_grad_of("layer4", true)?;
    model.set_requires_grad_of("fc", true)?;
    let head = ParameterGroup::new(model.parameters_of("fc")?).learning_rate(10.0 * RATE);
    let mut optimizer = AdamW::builder(RATE)
        .build_groups([ParameterGroup::new(model.parameters_of("layer4")?), head])?;
    let steps = (epochs * samples.len().div_ceil(BATCH)) as u64;
    let schedule = Schedule::cosine(RATE, 0.0, steps).warm_up(steps / 10);
    let criterion = CrossEntropyLoss::new().label_smoothing(0.1);

    // Small batches would spoil the statistics of the batch norms, so those stay as they are.
    model.eval();
    let mut rates = (0..).map(|step| schedule.at(step));
    for epoch in 1..=epochs {
        rng.shuffle(&mut samples);
        let mut total = 0.0;
        for (batch, rate) in samples.chunks(BATCH).zip(&mut rates) {
            let (images, classes) = read_batch(batch)?;
            let loss = criterion.forward(&model.forward(&images)?, &classes)?;
            optimizer.zero_grad();
            loss.backward()?;
            clip_grad_norm(model.parameters(), 1.0)?;
            optimizer.set_learning_rate(rate);
            optimizer.step()?;
            total += loss.item()? * batch.len() as f32;
        }
        let mut right = 0.0;
        for batch in held_out.chunks(BATCH) {
            let (images, classes) = read_batch(batch)?;
            right += no_grad(|| model.forward(&images))?
                .argmax_along(1, false)?
                .eq(classes)?
                .sum()?
                .item()?;
        }
        let loss = total / samples.len() as f32;
        println!(
            "epoch {epoch}: loss {loss:.3}, {right} of {} held-out images right",
            held_out.len()
        );
    }
    if let Some(path) = target {
        Checkpoint::new(&model).save(path)?;
    }
    Ok(())
}
