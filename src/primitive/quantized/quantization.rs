//! Scales and zero points.

use crate::error::{Result, ensure, error};
use crate::memory::DType;

/// What a tensor's integers stand for: `scale * (integer - zero_point)`. The default has a scale of 1 and a zero point of 0.
///
/// Scales and zero points can each differ along a tensor. Their *dims* count the equal blocks that each axis is cut into,
/// from the first axis on. So for weights `[OC, IC]`, dims `[OC]` give each output channel a value, and `[OC, IC / 32]`
/// give one to each group of 32 inputs. For images, `[1, C]` gives one to each channel. The values are row-major.
///
/// ```
/// use anydnn::memory::DType;
/// use anydnn::primitive::Quantization;
///
/// let activations = Quantization::from_range(-1.0, 4.1, DType::U8)?;
/// assert_eq!((activations.scales(), activations.zero_points()), (&[0.02][..], &[50][..]));
/// let weights = Quantization::default().with_scales([3], [0.5, 0.25, 2.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Quantization {
    pub(in crate::primitive) scales: Blocks<f32>,
    pub(in crate::primitive) zero_points: Blocks<i32>,
}

/// A value for each block of a tensor.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::primitive) enum Blocks<T> {
    One([T; 1]),
    Several { dims: Vec<usize>, values: Vec<T> },
}

impl<T: Copy> Blocks<T> {
    pub fn values(&self) -> &[T] {
        match self {
            Blocks::One(value) => value,
            Blocks::Several { values, .. } => values,
        }
    }

    fn dims(&self) -> &[usize] {
        if let Blocks::Several { dims, .. } = self { dims } else { &[] }
    }

    /// The blocks along an axis.
    pub fn count(&self, axis: usize) -> usize {
        self.dims().get(axis).copied().unwrap_or(1)
    }

    fn check(&self, name: &'static str, tensor: &[usize]) -> Result<()> {
        let dims = self.dims();
        let divides = dims.len() <= tensor.len()
            && dims.iter().zip(tensor).all(|(&count, size)| size.is_multiple_of(count));
        ensure!(
            divides,
            ShapeMismatch,
            name,
            "dims that divide the first of {tensor:?}",
            "{dims:?}"
        );
        let len = self.values().len();
        let needed = dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(needed == Some(len), ShapeMismatch, name, "the values of dims {dims:?}", "{len}");
        Ok(())
    }

    /// Fails unless there is one value, or one for each of `size` along `axis`.
    pub fn check_along(&self, name: &'static str, axis: usize, size: usize) -> Result<()> {
        let (dims, len) = (self.dims(), self.values().len());
        let fits = len == 1 || len == size && self.count(axis) == size;
        ensure!(
            fits,
            Unsupported,
            name,
            "one, or one for each of the {size} along axis {axis}",
            "dims {dims:?}"
        );
        Ok(())
    }

    /// The values of finer blocks, of which each axis has `counts`.
    pub fn refined(&self, name: &'static str, counts: &[usize]) -> Result<Vec<T>> {
        let dims = self.dims();
        let divides = counts.iter().zip(dims).all(|(count, &own)| count.is_multiple_of(own));
        ensure!(divides, Unsupported, name, "dims that divide {counts:?}", "{dims:?}");
        let len = counts.iter().product();
        let mut values = Vec::new();
        values.try_reserve_exact(len).map_err(|_| crate::Error::out_of_memory(name, len))?;
        values.extend((0..len).map(|mut at| {
            let (mut place, mut stride) = (0, 1);
            for (axis, &count) in counts.iter().enumerate().rev() {
                place += at % count / (count / self.count(axis)) * stride;
                stride *= self.count(axis);
                at /= count;
            }
            self.values()[place]
        }));
        Ok(values)
    }
}

impl Default for Quantization {
    fn default() -> Self {
        Quantization::new(1.0, 0)
    }
}

impl Quantization {
    /// One scale and one zero point for the whole tensor.
    pub const fn new(scale: f32, zero_point: i32) -> Quantization {
        Quantization { scales: Blocks::One([scale]), zero_points: Blocks::One([zero_point]) }
    }

    /// The finest one with which `dtype`, which is u8 or i8, spans `min` to `max` and has an exact zero.
    pub fn from_range(min: f32, max: f32, dtype: DType) -> Result<Quantization> {
        let range = dtype
            .byte_range()
            .ok_or_else(|| error!(TypeMismatch, "dtype", "u8 or i8", "{dtype}"))?;
        let is_valid = min.is_finite() && max.is_finite() && min <= max;
        ensure!(
            is_valid,
            InvalidArgument,
            "range",
            "a finite minimum and then a maximum",
            "{min} and {max}"
        );
        let (min, max) = (f64::from(min.min(0.0)), f64::from(max.max(0.0)));
        let scale =
            if min == max { 1.0 } else { (((max - min) / 255.0) as f32).max(f32::MIN_POSITIVE) };
        Ok(Quantization::new(
            scale,
            range.start() + (-min / f64::from(scale)).round_ties_even() as i32,
        ))
    }

    /// The same, with a scale for each block. Mistakes are reported where it is used.
    pub fn with_scales(
        self,
        dims: impl AsRef<[usize]>,
        scales: impl Into<Vec<f32>>,
    ) -> Quantization {
        Quantization {
            scales: Blocks::Several { dims: dims.as_ref().into(), values: scales.into() },
            ..self
        }
    }

    /// The same, with a zero point for each block.
    pub fn with_zero_points(
        self,
        dims: impl AsRef<[usize]>,
        zero_points: impl Into<Vec<i32>>,
    ) -> Quantization {
        Quantization {
            zero_points: Blocks::Several { dims: dims.as_ref().into(), values: zero_points.into() },
            ..self
        }
    }

    /// The scales, in row-major order.
    pub fn scales(&self) -> &[f32] {
        self.scales.values()
    }

    /// The zero points, in row-major order.
    pub fn zero_points(&self) -> &[i32] {
        self.zero_points.values()
    }

    /// Fails unless it suits a tensor of `dims`. The scales of one that `is_written` divide.
    pub(in crate::primitive) fn check(&self, dims: &[usize], is_written: bool) -> Result<()> {
        self.scales.check("scales", dims)?;
        self.zero_points.check("zero points", dims)?;
        match self
            .scales()
            .iter()
            .find(|scale| !scale.is_finite() || is_written && !scale.is_normal())
        {
            Some(scale) if is_written => Err(error!(
                InvalidArgument,
                "scales", "finite numbers that are not zero", "{scale}"
            )),
            Some(scale) => Err(error!(InvalidArgument, "scales", "finite numbers", "{scale}")),
            None => Ok(()),
        }
    }

    /// Fails unless the zero points are values of `dtype`, or zero if that is not a byte.
    pub(in crate::primitive) fn check_zero_points(&self, dtype: DType) -> Result<()> {
        let range = dtype.byte_range().unwrap_or(0..=0);
        match self.zero_points().iter().find(|point| !range.contains(point)) {
            Some(point) => {
                Err(error!(Unsupported, "zero points", "{range:?}, for {dtype}", "{point}"))
            }
            None => Ok(()),
        }
    }
}
