//! Operators that draw random numbers. Each kernel has its own generator, which moves on with every run.

use std::hash::{BuildHasher, RandomState};

use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::values::cast;
use crate::Tensor;
use crate::autograd::Rng;
use crate::error::{Result, ensure};
use crate::memory::DType;

/// Without a seed, it differs from one load to the next.
fn seeded(seed: Option<u64>) -> Rng {
    Rng::new(seed.unwrap_or_else(|| RandomState::new().hash_one(())))
}

/// All but Dropout have a float for a seed.
fn generator(setup: &Setup<'_>) -> Result<Rng> {
    Ok(seeded(setup.optional::<f32>("seed")?.map(|seed| seed.to_bits().into())))
}

/// A kernel whose result has the dims and, by default, the type of its input. Without one, attributes give them.
fn drawing(
    setup: &Setup<'_>,
    draw: impl Fn(&Rng, &[usize]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Kernel> {
    let rng = generator(setup)?;
    let dtype = setup.dtype("dtype")?;
    if setup.node.inputs.is_empty() {
        let dims: Vec<usize> = setup.required("shape")?;
        return kernel(move |_| cast(&draw(&rng, &dims)?, dtype.unwrap_or(DType::F32)));
    }
    kernel(move |inputs| cast(&draw(&rng, inputs[0].dims())?, dtype.unwrap_or(inputs[0].dtype())))
}

pub(super) fn normal(setup: &Setup<'_>) -> Result<Kernel> {
    let mean = setup.or("mean", 0.0)?;
    let scale = setup.or("scale", 1.0)?;
    drawing(setup, move |rng, dims| rng.normal(dims)?.affine(scale, mean))
}

pub(super) fn uniform(setup: &Setup<'_>) -> Result<Kernel> {
    let low = setup.or("low", 0.0f32)?;
    let high = setup.or("high", 1.0)?;
    let is_range = low <= high && (high - low).is_finite();
    ensure!(is_range, InvalidFile, "low and high", "a finite range", "{low} to {high}");
    drawing(setup, move |rng, dims| rng.uniform(dims, low, high))
}

pub(super) fn bernoulli(setup: &Setup<'_>) -> Result<Kernel> {
    let rng = generator(setup)?;
    let dtype = setup.dtype("dtype")?;
    kernel(move |inputs| {
        let probabilities = inputs[0].to_dtype(DType::F32)?;
        let drawn = rng.uniform(probabilities.dims(), 0.0, 1.0)?.lt(&probabilities)?;
        cast(&drawn, dtype.unwrap_or(inputs[0].dtype()))
    })
}

/// It draws with replacement, from rows of logits.
pub(super) fn multinomial(setup: &Setup<'_>) -> Result<Kernel> {
    let rng = generator(setup)?;
    let dtype = setup.dtype("dtype")?.unwrap_or(DType::I32);
    let samples: usize = setup.or("sample_size", 1)?;
    kernel(move |inputs| {
        let dims = inputs[0].dims();
        ensure!(dims.len() == 2, ShapeMismatch, "input", "dims [batch, classes]", "{dims:?}");
        let weights = inputs[0].to_dtype(DType::F32)?.softmax(1)?.repeat_interleave(samples, 0)?;
        cast(&rng.multinomial(&weights, 1)?.reshape([dims[0], samples])?, dtype)
    })
}

pub(super) fn dropout(setup: &Setup<'_>) -> Result<Kernel> {
    let rng = seeded(setup.optional::<i64>("seed")?.map(i64::cast_unsigned));
    if setup.opset < 12 {
        // Those opsets have no training mode.
        setup.optional::<f32>("ratio")?;
    }
    let has_mask = setup.has_output(1);
    let is_mask_boolean = setup.opset >= 10;
    kernel_of_several(move |inputs| {
        let x = &inputs[0];
        if inputs.get(2).map_or(Ok(false), Tensor::to_scalar)? {
            let ratio = inputs.get(1).map_or(Ok(0.5), Tensor::item)?;
            let factors = x.ones_like()?.dropout(ratio, &rng)?;
            return Ok(vec![x.mul(&factors)?, factors.ne(0.0)?]);
        }
        let mut outputs = vec![x.clone()];
        if has_mask {
            let dtype = if is_mask_boolean { DType::Bool } else { x.dtype() };
            outputs.push(Tensor::new(true)?.to_dtype(dtype)?.expand(x.dims())?);
        }
        Ok(outputs)
    })
}
