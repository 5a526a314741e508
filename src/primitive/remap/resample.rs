//! Resampling. Positions are computed in f32, as PyTorch does, so that both pick the same neighbours.

use anydnn_kernels::remap::{AxisMap, Tap};

use super::{AxisRules, check_listed};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc};

/// How values between samples are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The sample at or before the position: PyTorch's `nearest`.
    Nearest,
    /// The nearest to the output's centre: PyTorch's `nearest-exact`.
    NearestExact,
    /// Linear, bilinear or trilinear. The first and last samples are taken to be half a step from the edges.
    Linear,
    /// The same with `align_corners`: the first and last outputs are those samples.
    LinearAligned,
    /// Cubic or bicubic, by Keys' kernel with a parameter of -0.75.
    Cubic,
    /// The same with `align_corners`.
    CubicAligned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Target {
    Sizes(Vec<usize>),
    /// The bits of each f64.
    Scales(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resampling {
    target: Target,
    mode: Interpolation,
}

/// PyTorch's choice for Keys' kernel.
const CUBIC_PARAMETER: f32 = -0.75;

/// Keys' weight of a sample at this `distance`, which is at most 2, for the parameter `a`.
pub(super) fn cubic_weight(distance: f32, a: f32) -> f32 {
    match distance <= 1.0 {
        true => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        false => ((a * distance - 5.0 * a) * distance + 8.0 * a) * distance - 4.0 * a,
    }
}

impl Resampling {
    pub fn to_sizes(sizes: &[usize], mode: Interpolation) -> Resampling {
        Resampling { target: Target::Sizes(sizes.into()), mode }
    }

    pub fn by_scales(scales: &[f64], mode: Interpolation) -> Resampling {
        Resampling {
            target: Target::Scales(scales.iter().map(|scale| scale.to_bits()).collect()),
            mode,
        }
    }

    /// `step` is the distance between outputs, counted in inputs, unless the corners are aligned.
    fn map(&self, input: usize, output: usize, step: f32) -> AxisMap {
        use Interpolation::*;
        if input == output && !matches!(self.mode, Cubic | NearestExact) {
            return AxisMap::identity(input);
        }
        let aligned_step = if output > 1 { (input - 1) as f32 / (output - 1) as f32 } else { 0.0 };
        let tap =
            |position: f32, weight: f32| Tap { source: (position as usize).min(input - 1), weight };
        let mut map = AxisMap::new(input);
        for index in (0..output).map(|index| index as f32) {
            let position = match self.mode {
                Nearest => index * step,
                NearestExact => (index + 0.5) * step,
                Linear => ((index + 0.5) * step - 0.5).max(0.0),
                Cubic => (index + 0.5) * step - 0.5,
                LinearAligned | CubicAligned => index * aligned_step,
            };
            let left = position.floor();
            let past = position - left;
            match self.mode {
                Nearest | NearestExact => map.push(1, &[tap(left, 1.0)]),
                Linear | LinearAligned => {
                    map.push(1, &[tap(left, 1.0 - past), tap(left + 1.0, past)])
                }
                Cubic | CubicAligned => {
                    let at = |offset: f32| {
                        tap(left + offset, cubic_weight((offset - past).abs(), CUBIC_PARAMETER))
                    };
                    map.push(1, &[-1.0, 0.0, 1.0, 2.0].map(at));
                }
            }
        }
        map
    }
}

impl AxisRules for Resampling {
    fn name(&self) -> &'static str {
        "resampling"
    }

    fn maps(&self, dims: &[usize]) -> Result<Vec<AxisMap>> {
        let (name, count) = match &self.target {
            Target::Sizes(sizes) => ("size", sizes.len()),
            Target::Scales(scales) => ("scale", scales.len()),
        };
        let fits = dims.len() > 2 && (count == dims.len() - 2 || count == 1);
        ensure!(
            fits,
            ShapeMismatch,
            name,
            "one, or one for each spatial axis of {dims:?}",
            "{count}"
        );
        let mut maps = vec![AxisMap::identity(dims[0]), AxisMap::identity(dims[1])];
        for (axis, &input) in dims[2..].iter().enumerate() {
            let (output, step) = match &self.target {
                Target::Sizes(sizes) => {
                    (sizes[axis % count], input as f32 / sizes[axis % count] as f32)
                }
                Target::Scales(scales) => {
                    let scale = f64::from_bits(scales[axis % count]);
                    ((input as f64 * scale) as usize, scale.recip() as f32)
                }
            };
            ensure!(
                input > 0 && output > 0,
                InvalidArgument,
                name,
                "samples before and after",
                "{input} and {output}"
            );
            check_listed(name, input.max(output))?;
            maps.push(self.map(input, output, step));
        }
        Ok(maps)
    }
}

/// Resampling of the spatial axes of `[N, C, …]`, in any layout: PyTorch's `interpolate`. An axis may have up
/// to 2²⁴ samples.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::{Interpolation, Resample};
///
/// let src = Buffer::from_values(&MemoryDesc::row_major([1, 1, 2], DType::F32)?, &[0.0, 4.0])?;
/// let resample = Resample::by_scale(src.desc(), [2.0], Interpolation::Linear);
/// let plan = resample.forward().plan()?;
/// let (mut dst, mut diff_src) = (Buffer::zeros(plan.dst_desc())?, src.clone());
/// plan.execute(src.view(), dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [0.0, 1.0, 3.0, 4.0]);
///
/// resample.backward().plan()?.execute(dst.view(), diff_src.view_mut())?;
/// assert_eq!(diff_src.to_values()?, [1.5, 6.5]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Resample {
    src: AsWritten,
    rules: Resampling,
}

impl Resample {
    /// To a size for each spatial axis, or one for them all.
    pub fn to_size(src: &MemoryDesc, size: impl AsRef<[usize]>, mode: Interpolation) -> Resample {
        Resample { src: src.into(), rules: Resampling::to_sizes(size.as_ref(), mode) }
    }

    /// By a factor for each spatial axis, or one for them all. Sizes are rounded down, and positions follow
    /// the factor.
    pub fn by_scale(src: &MemoryDesc, scale: impl AsRef<[f64]>, mode: Interpolation) -> Resample {
        Resample { src: src.into(), rules: Resampling::by_scales(scale.as_ref(), mode) }
    }
}

super::remapping!(Resample);
