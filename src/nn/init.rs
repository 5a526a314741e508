//! Ways to draw a parameter's first values.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::autograd::{Parameter, Rng};
use crate::error::{ensure, try_collect};
use crate::{Result, Tensor};

/// The functions of PyTorch's `nn.init`. A weight's *fan-in* is its second size times any later ones, and its
/// *fan-out* the first size times those. The gain for ReLU is `SQRT_2`.
///
/// ```
/// use anydnn::autograd::Rng;
/// use anydnn::nn::{Init, Linear};
///
/// let rng = Rng::new(0);
/// let layer = Linear::builder(64, 10).build(&rng)?;
/// Init::XavierUniform { gain: 1.0 }.apply(layer.weight(), &rng)?;
/// let positions = Init::TruncatedNormal { mean: 0.0, std: 0.02, low: -2.0, high: 2.0 }.tensor([197, 64], &rng)?;
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields have PyTorch's names")]
pub enum Init {
    /// This value everywhere.
    Constant(f32),
    /// Spread evenly.
    Uniform { low: f32, high: f32 },
    /// The normal distribution.
    Normal { mean: f32, std: f32 },
    /// The same, without the values outside the bounds.
    TruncatedNormal { mean: f32, std: f32, low: f32, high: f32 },
    /// Spread evenly, with a variance of `gain² × 2 / (fan-in + fan-out)`.
    XavierUniform { gain: f32 },
    /// Normal, with the same variance.
    XavierNormal { gain: f32 },
    /// Spread evenly, with a variance of `gain²` over the fan that `mode` names.
    KaimingUniform { gain: f32, mode: Fan },
    /// Normal, with the same variance.
    KaimingNormal { gain: f32, mode: Fan },
    /// Orthonormal rows, or columns if those are fewer, times the gain. Later axes count as one.
    Orthogonal { gain: f32 },
}

/// The side of a weight whose size sets the variance in Kaiming's [`Init`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// It keeps the variance of the forward pass.
    In,
    /// It keeps that of the backward pass.
    Out,
}

/// The fan-in and the fan-out.
fn fans(dims: &[usize]) -> Result<[f32; 2]> {
    ensure!(dims.len() >= 2, ShapeMismatch, "dims", "two axes or more", "{dims:?}");
    let taps: f32 = dims[2..].iter().map(|&size| size as f32).product();
    Ok([dims[1], dims[0]].map(|channels| (channels as f32 * taps).max(1.0)))
}

impl Init {
    /// Replaces the value of `parameter`.
    pub fn apply(self, parameter: &Parameter, rng: &Rng) -> Result<()> {
        parameter.set(&self.tensor(parameter.desc().dims(), rng)?)
    }

    /// An f32 tensor of such values.
    pub fn tensor(self, dims: impl AsRef<[usize]>, rng: &Rng) -> Result<Tensor> {
        self.draw(dims.as_ref(), rng).map_err(|error| error.during("init"))
    }

    fn draw(self, dims: &[usize], rng: &Rng) -> Result<Tensor> {
        let uniform = |std: f32| rng.uniform(dims, -std * 3f32.sqrt(), std * 3f32.sqrt());
        let xavier = |gain: f32| {
            fans(dims).map(|[inputs, outputs]| gain * (2.0 / (inputs + outputs)).sqrt())
        };
        let kaiming =
            |gain: f32, mode: Fan| fans(dims).map(|fans| gain / fans[mode as usize].sqrt());
        match self {
            Init::Constant(value) => Tensor::full(dims, value),
            Init::Uniform { low, high } => rng.uniform(dims, low, high),
            Init::Normal { mean, std } => rng.normal(dims)?.affine(std, mean),
            Init::TruncatedNormal { mean, std, low, high } => {
                let is_valid = std > 0.0 && low < high;
                ensure!(
                    is_valid,
                    InvalidArgument,
                    "options",
                    "a deviation above 0 and a range",
                    "{self:?}"
                );
                truncated_normal(dims, [low, high].map(|bound| (bound - mean) / std), rng)?
                    .affine(std, mean)?
                    .clamp(low, high)
            }
            Init::XavierUniform { gain } => uniform(xavier(gain)?),
            Init::XavierNormal { gain } => rng.normal(dims)? * xavier(gain)?,
            Init::KaimingUniform { gain, mode } => uniform(kaiming(gain, mode)?),
            Init::KaimingNormal { gain, mode } => rng.normal(dims)? * kaiming(gain, mode)?,
            Init::Orthogonal { gain } => fans(dims).and_then(|_| orthogonal(dims, rng))? * gain,
        }
    }
}

/// Standard normal values within `bounds`. Each is the point below which a random share of the distribution
/// lies, and bisection finds it.
fn truncated_normal(dims: &[usize], bounds: [f32; 2], rng: &Rng) -> Result<Tensor> {
    /// Beyond this many deviations, f32 cannot tell the share from 1.
    const REACH: f32 = 6.0;
    let [low, high] = bounds.map(|bound| bound.clamp(-REACH, REACH));
    let share_below = |x: &Tensor| (x * FRAC_1_SQRT_2)?.erf();
    let ends = share_below(&Tensor::new([low, high])?)?.to_values()?;
    let wanted = rng.uniform(dims, ends[0], ends[1].max(ends[0]))?;
    let mut step = (high - low) / 2.0;
    let mut points = Tensor::full(dims, low + step)?;
    for _ in 0..f32::MANTISSA_DIGITS {
        step /= 2.0;
        points = (share_below(&points)?.lt(&wanted)?.affine(2.0 * step, -step) + points)?;
    }
    Ok(points)
}

/// Gram and Schmidt's process, in f64, on normal vectors along the longer side.
fn orthogonal(dims: &[usize], rng: &Rng) -> Result<Tensor> {
    let rows = dims[0];
    let columns = dims[1..].iter().copied().fold(1, usize::saturating_mul);
    let len = rows.max(columns);
    let shape = [rows.min(columns), len];
    let mut vectors =
        try_collect("values", rng.normal(shape)?.memory()?.iter().map(|&value| f64::from(value)))?;
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for index in 0..shape[0] {
        let (done, rest) = vectors.split_at_mut(index * len);
        let vector = &mut rest[..len];
        for earlier in done.chunks(len) {
            let overlap = dot(vector, earlier);
            vector.iter_mut().zip(earlier).for_each(|(value, along)| *value -= overlap * along);
        }
        let length = dot(vector, vector).sqrt();
        vector.iter_mut().for_each(|value| *value /= length);
    }
    let matrix =
        Tensor::from_vec(shape, try_collect("values", vectors.iter().map(|&value| value as f32))?)?;
    if rows > columns { matrix.transpose(0, 1)? } else { matrix }.reshape(dims)
}
