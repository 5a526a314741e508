//! Trains a U-Net to tell objects from their background.

use std::path::{Path, PathBuf};

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad};
use anydnn::checkpoint::Checkpoint;
use anydnn::nn::{BceWithLogitsLoss, Layer, Module};
use anydnn::optim::{Adam, Optimizer, Schedule};
use anydnn_models::{images, options::Options, unet::UNet};
use anyhow::{Result, ensure};

const USAGE: &str = "\
Usage: segment [DATA] [OPTIONS]
  DATA         has JPEG or PNG files in `images`, and in `masks` a PNG file for each, with the same stem, that
               is white on the objects. A fifth are held out. Without it, the objects are discs in noise
  --steps N    (default: 100)
  --side N     to which images are scaled and cropped (default: 64)
  --save FILE  where to write the weights";

const BATCH: usize = 8;
const RATE: f64 = 1e-2;

/// Images `[N, 3, side, side]`, and boolean masks `[N, 1, side, side]`.
fn read_pairs(data: &Path, side: usize) -> Result<(Tensor, Tensor)> {
    let (mut pictures, mut masks) = (Vec::new(), Vec::new());
    for path in images::images_in(&data.join("images"))? {
        let name = path.strip_prefix(data.join("images"))?.with_extension("png");
        masks.push(
            images::read(&data.join("masks").join(name), side)?.mean_over([0], true)?.gt(0.5)?,
        );
        pictures.push(images::read(&path, side)?);
    }
    ensure!(pictures.len() >= 5, "{data:?} needs five images or more");
    Ok((Tensor::stack(&pictures, 0)?, Tensor::stack(&masks, 0)?))
}

fn draw_discs(count: usize, side: usize, rng: &Rng) -> anydnn::Result<(Tensor, Tensor)> {
    let each = |low, high| rng.uniform([count, 1, 1, 1], low, high);
    let places = Tensor::linspace(0.0, 1.0, side)?;
    let (across, down) = ((&places - each(0.2, 0.8))?, (places.unsqueeze(1)? - each(0.2, 0.8))?);
    let masks = (across.square()? + down.square())?.sqrt()?.lt(each(0.1, 0.3)?)?;
    Ok(((rng.normal([count, 3, side, side])? + masks.where_(1.0, 0.0))?, masks))
}

fn main() -> Result<()> {
    let mut options = Options::new(USAGE);
    let (steps, side) =
        (options.value("--steps")?.unwrap_or(100), options.value("--side")?.unwrap_or(64));
    let (target, rng) = (options.value::<PathBuf>("--save")?, Rng::new(0));
    ensure!((8..=4096).contains(&side), "the side must be from 8 to 4096");
    let (pictures, masks) = match options.rest(0..=1)?.first() {
        Some(data) => read_pairs(Path::new(data), side)?,
        None => draw_discs(200, side, &rng)?,
    };
    let held_out = pictures.size(0)? / 5;

    let model = UNet::new(3, 1, &rng)?;
    let mut optimizer = Adam::builder(RATE).build(model.parameters())?;
    let schedule = Schedule::cosine(RATE, 0.0, steps).warm_up(steps / 10);
    for step in 0..steps {
        let chosen = rng.integers([BATCH], held_out as i64..pictures.size(0)? as i64)?;
        let logits = model.forward(&pictures.index_select(0, &chosen)?)?;
        let loss = BceWithLogitsLoss::new().forward(&logits, &masks.index_select(0, &chosen)?)?;
        optimizer.zero_grad();
        loss.backward()?;
        optimizer.set_learning_rate(schedule.at(step));
        optimizer.step()?;
        if step % 20 == 0 {
            println!("step {step}: loss {:.3}", loss.item()?);
        }
    }

    model.eval();
    let found = no_grad(|| model.forward(&pictures.slice(0, ..held_out)?))?.gt(0.0)?;
    let truth = masks.slice(0, ..held_out)?;
    let overlap = (&found & &truth)?.sum()?.item()? / (&found | &truth)?.sum()?.item()?;
    println!("intersection over union of {held_out} held-out images: {overlap:.3}");
    if let Some(path) = target {
        Checkpoint::new(&model).save(path)?;
    }
    Ok(())
}
