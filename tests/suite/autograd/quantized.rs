//! Models whose weights are rounded to s8 after training.

use anydnn::autograd::{Rng, no_grad};
use anydnn::memory::DType;
use anydnn::nn::{
    Activation, BatchNorm2d, Conv2d, ConvTranspose2d, Flatten, Layer, Linear, Module, Sequential,
    quantize,
};
use anydnn::{ErrorKind, Result, Tensor};

use super::assert_close;

fn network(seed: u64) -> Result<Sequential> {
    let rng = &Rng::new(seed);
    let model = Sequential::new()
        .then(Conv2d::builder(3, 8, 3).padding(1).build(rng)?)
        .then(BatchNorm2d::builder(8).build()?)
        .then(Activation::Relu)
        .then(Conv2d::builder(8, 8, 3).groups(8).build(rng)?)
        .then(ConvTranspose2d::builder(8, 6, 2).stride(2).groups(2).build(rng)?)
        .then(Flatten::new())
        .then(Linear::builder(6 * 4 * 4, 12).build(rng)?)
        .then(Linear::builder(12, 5).bias(false).build(rng)?);
    model.eval();
    Ok(model)
}

fn images() -> Result<Tensor> {
    Tensor::from_values([6, 3, 4, 4], &crate::common::values(6 * 48, 1))
}

fn dtypes(model: &dyn Module, suffix: &str) -> Vec<DType> {
    let state = model.state();
    state
        .iter()
        .filter(|(name, _)| name.ends_with(suffix))
        .map(|(_, own)| own.desc().dtype())
        .collect()
}

#[test]
fn each_way_stays_near_the_floats() -> Result<()> {
    let images = images()?;
    let exact = network(0)?.forward(&images)?;
    type Way<'a> = &'a dyn Fn(&Sequential) -> Result<usize>;
    let ways: [Way<'_>; 3] =
        [&quantize::linear_layers, &|model| quantize::linear_weights(model, 32), &|model| {
            quantize::convolutions(model, || model.forward(&images).map(drop))
        }];
    for way in ways {
        let model = network(0)?;
        assert_eq!([way(&model)?, way(&model)?], [2, 0]);
        assert_eq!(dtypes(&model, "weight").iter().filter(|&&dtype| dtype == DType::I8).count(), 2);
        let rounded = model.forward(&images)?;
        assert_ne!(rounded.to_values()?, exact.to_values()?);
        assert_close(&rounded, &exact, 2e-3, "quantized");
        // Other sizes of batch share the prepared weights.
        assert_close(
            &model.forward(&images.slice(0, 2..3)?)?,
            &rounded.slice(0, 2..3)?,
            1e-6,
            "one image",
        );
        assert_eq!(rounded.sum()?.backward().unwrap_err().kind(), ErrorKind::NoGradient);
    }
    Ok(())
}

#[test]
fn a_failed_call_changes_nothing() -> Result<()> {
    let (model, images) = (network(0)?, images()?);
    let before = model.forward(&images)?.to_values()?;
    assert_eq!(quantize::convolutions(&model, || Ok(())).unwrap_err().argument(), "calibrate");
    let spoiled = (&images * f32::NAN)?;
    assert!(quantize::convolutions(&model, || model.forward(&spoiled).map(drop)).is_err());
    assert!(quantize::linear_weights(&model, 0).is_err());
    assert_eq!(model.forward(&images)?.to_values()?, before);

    let (_, last) = model.state().pop().unwrap();
    no_grad(|| last.set(&(last.tensor() * f32::INFINITY)?))?;
    let error = quantize::linear_layers(&model).unwrap_err();
    assert!(error.to_string().contains("7."), "{error}");
    assert!(dtypes(&model, "weight").iter().all(|dtype| dtype.is_float()));
    Ok(())
}

/// `tests/fixtures/quantized.safetensors` is never rewritten.
#[cfg(feature = "safetensors")]
#[test]
fn a_checkpoint_quantizes_the_model_that_loads_it() -> Result<()> {
    use anydnn::optim::Checkpoint;
    let (model, images) = (network(0)?, images()?);
    quantize::convolutions(&model, || model.forward(&images).map(drop))?;
    quantize::linear_weights(&model, 32)?;
    let folder = super::checkpoint::Folder::new("quantized");
    let (saved, stored) = (folder.0.join("saved"), folder.0.join("stored"));
    Checkpoint::new(&model).save(&saved)?;
    std::fs::write(&stored, include_bytes!("../../fixtures/quantized.safetensors")).unwrap();
    for (path, tolerance) in [(saved, 0.0), (stored, 1e-3)] {
        let loaded = network(1)?;
        Checkpoint::new(&loaded).load(&path)?;
        assert_eq!(dtypes(&loaded, ""), dtypes(&model, ""));
        assert_close(&loaded.forward(&images)?, &model.forward(&images)?, tolerance, "loaded");
    }
    Ok(())
}
