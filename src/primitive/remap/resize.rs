//! The maps of ONNX's Resize. Positions are computed in f32, as ONNX Runtime does, so that both pick the same
//! neighbours.

use anydnn_kernels::remap::{AxisMap, Tap};

use super::resample::cubic_weight;
use super::{AxisRules, check_listed};
use crate::error::Result;
use crate::primitive::bits::ByBits;

/// How the index of an output becomes a position in the input: ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNearest,
    TfCropAndResize,
}

/// Which sample is the nearest to a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

impl Rounding {
    fn of(self, position: f32) -> f32 {
        let floor = position.floor();
        let past = position - floor;
        // The scale and the division by it are both rounded, which can move a position off a tie.
        let error = (f32::EPSILON * (position.abs() + 0.5)).min(0.25);
        let goes_up = match self {
            Rounding::HalfDown => past > 0.5 + error,
            Rounding::HalfUp => past >= 0.5 - error,
            Rounding::Floor => false,
            Rounding::Ceil => past > 0.0,
        };
        floor + f32::from(goes_up)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Filter {
    Nearest(Rounding),
    Linear,
    /// Keys' kernel with this parameter.
    Cubic(ByBits<f32>),
}

/// The options that all axes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResizeMethod {
    pub coordinates: Coordinates,
    pub filter: Filter,
    /// Whether the filter is stretched when an axis shrinks.
    pub antialiases: bool,
    /// Whether samples past the edges have no weight. Otherwise they repeat the edges.
    pub excludes_outside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResizedAxis {
    /// It is not 0, unless `output` is.
    pub input: usize,
    pub output: usize,
    /// It is within a sample of taking `input` to `output`.
    pub scale: ByBits<f32>,
    /// The start and the end of a crop, as fractions of the input.
    pub region: [ByBits<f32>; 2],
}

impl ResizedAxis {
    pub fn unchanged(len: usize) -> ResizedAxis {
        ResizedAxis { input: len, output: len, scale: ByBits(1.0), region: [0.0, 1.0].map(ByBits) }
    }

    pub fn is_unchanged(&self) -> bool {
        *self == ResizedAxis::unchanged(self.input)
    }
}

impl ResizeMethod {
    /// Where the output `index` is in the input, unless a crop puts it outside.
    pub fn position(&self, axis: &ResizedAxis, index: usize) -> Option<f32> {
        let [index, input, output] = [index, axis.input, axis.output].map(|count| count as f32);
        let ByBits(scale) = axis.scale;
        let is_single = axis.output == 1;
        let last = input - 1.0;
        Some(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if is_single => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (index + 0.5) / scale - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                offset + (index + 0.5) / scale - 0.5
            }
            Coordinates::AlignCorners => index * last / (output - 1.0),
            Coordinates::Asymmetric => index / scale,
            Coordinates::TfHalfPixelForNearest => (index + 0.5) / scale,
            Coordinates::TfCropAndResize => {
                let [ByBits(start), ByBits(end)] = axis.region;
                let position = match is_single {
                    true => 0.5 * (start + end) * last,
                    false => start * last + index * (end - start) * last / (output - 1.0),
                };
                return (0.0..=last).contains(&position).then_some(position);
            }
        })
    }

    /// Fills the empty list `taps` for an output at `position`.
    fn list_taps(&self, axis: &ResizedAxis, position: f32, taps: &mut Vec<Tap>) {
        let last = axis.input as i64 - 1;
        let clamped = |sample: i64| sample.clamp(0, last) as usize;
        let radius = match self.filter {
            Filter::Nearest(rounding) => {
                return taps
                    .push(Tap { source: clamped(rounding.of(position) as i64), weight: 1.0 });
            }
            Filter::Linear => 1.0,
            Filter::Cubic(_) => 2.0,
        };
        let stretch = if self.antialiases { axis.scale.0.min(1.0) } else { 1.0 };
        let reach = (radius / stretch).ceil() as i64;
        let left = position.floor();
        for offset in 1 - reach..=reach {
            let sample = left as i64 + offset;
            let distance = (offset as f32 - (position - left)).abs() * stretch;
            if distance >= radius || self.excludes_outside && !(0..=last).contains(&sample) {
                continue;
            }
            let weight = match self.filter {
                Filter::Cubic(ByBits(parameter)) => cubic_weight(distance, parameter),
                _ => 1.0 - distance,
            };
            match taps.last_mut() {
                Some(tap) if tap.source == clamped(sample) => tap.weight += weight,
                _ => taps.push(Tap { source: clamped(sample), weight }),
            }
        }
        let total: f32 = taps.iter().map(|tap| tap.weight).sum();
        if (self.antialiases || self.excludes_outside) && total != 0.0 {
            taps.iter_mut().for_each(|tap| tap.weight /= total);
        }
    }

    fn map(&self, axis: &ResizedAxis) -> Result<AxisMap> {
        if axis.is_unchanged() {
            return Ok(AxisMap::identity(axis.input));
        }
        check_listed("sizes", axis.input.max(axis.output))?;
        let mut map = AxisMap::new(axis.input);
        let mut taps = Vec::new();
        for index in 0..axis.output {
            taps.clear();
            if let Some(position) = self.position(axis, index) {
                self.list_taps(axis, position, &mut taps);
            }
            map.push(1, &taps);
        }
        Ok(map)
    }
}

/// The resizing of a tensor of known dims. What a crop puts outside the input is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resizing {
    pub method: ResizeMethod,
    /// One for each axis of the tensor.
    pub axes: Vec<ResizedAxis>,
    /// Whether the scales were given, and not the sizes.
    pub has_scales: bool,
}

impl AxisRules for Resizing {
    fn name(&self) -> &'static str {
        "resize"
    }

    fn maps(&self, dims: &[usize]) -> Result<Vec<AxisMap>> {
        debug_assert!(self.axes.iter().map(|axis| &axis.input).eq(dims));
        self.axes.iter().map(|axis| self.method.map(axis)).collect()
    }
}
