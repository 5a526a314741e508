//! Resize: from its attributes and inputs to the maps of the kernel that resamples.

use super::setup::{Kernel, Setup, kernel};
use super::values::{Inputs, axes_or_all, integers, keeping_type, sizes};
use crate::Tensor;
use crate::autograd::recycle::charge;
use crate::error::{Result, ensure, error, try_collect};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::bits::ByBits;
use crate::primitive::remap::resize::{
    Coordinates, Filter, ResizeMethod, ResizedAxis, Resizing, Rounding,
};

/// An upper estimate, for the cubic filter.
const MAP_BYTES_PER_POSITION: usize = 192;

/// The names of each attribute's values. The first is its default.
pub(in crate::graph) const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];
pub(in crate::graph) const TRANSFORMATIONS: [(&str, Coordinates); 7] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNearest),
    ("tf_crop_and_resize", Coordinates::TfCropAndResize),
];

fn read_method(setup: &Setup<'_>) -> Result<ResizeMethod> {
    let parameter = setup.or("cubic_coeff_a", -0.75f32)?;
    ensure!(parameter.is_finite(), InvalidFile, "cubic_coeff_a", "a finite one", "{parameter}");
    let filters = [
        ("nearest", Filter::Nearest(setup.choice("nearest_mode", &ROUNDINGS)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(ByBits(parameter))),
    ];
    Ok(ResizeMethod {
        coordinates: setup.choice("coordinate_transformation_mode", &TRANSFORMATIONS)?,
        filter: setup.choice("mode", &filters)?,
        antialiases: setup.or("antialias", false)?,
        excludes_outside: setup.or("exclude_outside", false)?,
    })
}

/// What the input `sizes` means.
#[derive(Clone, Copy)]
enum AspectRatio {
    /// The sizes of the result.
    Stretch,
    /// Bounds from above, for one scale that all the axes share.
    NotLarger,
    /// Bounds from below, likewise.
    NotSmaller,
}

fn scale_to_sizes(axes: &mut [ResizedAxis], sizes: &[usize], policy: AspectRatio) {
    for (axis, &size) in axes.iter_mut().zip(sizes).filter(|(axis, size)| axis.input != **size) {
        axis.output = size;
        axis.scale = ByBits(size as f32 / axis.input as f32);
    }
    let scales = axes.iter().map(|axis| axis.scale.0);
    let scale = match policy {
        AspectRatio::Stretch => return,
        AspectRatio::NotLarger => scales.fold(f32::INFINITY, f32::min),
        AspectRatio::NotSmaller => scales.fold(0.0, f32::max),
    };
    for axis in axes {
        axis.output = (scale * axis.input as f32).round() as usize;
        axis.scale = ByBits(scale);
    }
}

fn scale_by(axes: &mut [ResizedAxis], scales: &[f32]) -> Result<()> {
    for (axis, &scale) in axes.iter_mut().zip(scales).filter(|(_, scale)| **scale != 1.0) {
        let fits = scale > 0.0 && scale.is_finite();
        ensure!(fits, InvalidArgument, "scales", "positive ones", "{scales:?}");
        // In f32, 10 × 0.7 is 7, as the exporter meant. In f64 it is just below.
        axis.output = (scale * axis.input as f32) as usize;
        axis.scale = ByBits(scale);
    }
    Ok(())
}

/// An optional input of `len` numbers. Opset 11 leaves one out by making it empty.
fn list<'a>(
    tensor: Option<&'a Tensor>,
    name: &'static str,
    len: usize,
) -> Result<Option<&'a Tensor>> {
    let count = tensor.map_or(0, |tensor| tensor.desc().element_count());
    ensure!(count == 0 || count == len, ShapeMismatch, name, "{len} numbers", "{count}");
    Ok(tensor.filter(|_| count > 0))
}

struct Resize {
    method: ResizeMethod,
    /// Those that the inputs speak of, if not all.
    axes: Option<Vec<i64>>,
    policy: AspectRatio,
    extrapolation: f32,
}

impl Resize {
    /// What happens to each axis of the first input.
    fn resized_axes(&self, inputs: &Inputs<'_>) -> Result<Vec<ResizedAxis>> {
        let mut all = Vec::from_iter(inputs[0].dims().iter().copied().map(ResizedAxis::unchanged));
        let numbers = axes_or_all(self.axes.as_deref(), all.len())?;
        let count = numbers.len();
        let mut axes = Vec::from_iter(numbers.iter().map(|&number| all[number]));
        match (list(inputs.get(2), "scales", count)?, list(inputs.get(3), "sizes", count)?) {
            (Some(scales), None) => scale_by(&mut axes, &scales.to_values()?)?,
            (None, Some(list)) => scale_to_sizes(&mut axes, &sizes(&integers(list)?)?, self.policy),
            _ => return Err(error!(InvalidArgument, "scales and sizes", "one", "both or neither")),
        }
        if self.method.coordinates == Coordinates::TfCropAndResize
            && let Some(roi) = list(inputs.get(1), "roi", 2 * count)?
        {
            let bounds = roi.to_values()?;
            for (index, axis) in axes.iter_mut().enumerate() {
                axis.region = [bounds[index], bounds[count + index]].map(ByBits);
            }
        }
        numbers.into_iter().zip(axes).for_each(|(number, axis)| all[number] = axis);
        Ok(all)
    }

    fn run(&self, inputs: &Inputs<'_>) -> Result<Tensor> {
        let x = &inputs[0];
        let axes = self.resized_axes(inputs)?;
        if axes.iter().all(ResizedAxis::is_unchanged) {
            return Ok(x.clone());
        }
        let dims = Vec::from_iter(axes.iter().map(|axis| axis.output));
        if MemoryDesc::row_major(&dims, x.dtype())?.element_count() == 0 {
            return Tensor::repeated_zero(&dims, x.dtype());
        }
        ensure!(!x.dims().contains(&0), ShapeMismatch, "input", "some samples", "{x:?}");
        // The maps between positions are no tensors, but folding must count them.
        let positions =
            axes.iter().filter(|axis| !axis.is_unchanged()).map(|axis| axis.input.max(axis.output));
        charge(positions.fold(0, usize::saturating_add).saturating_mul(MAP_BYTES_PER_POSITION))?;
        let has_scales = inputs.get(2).is_some_and(|scales| scales.desc().element_count() > 0);
        let resizing = Resizing { method: self.method, axes, has_scales };
        // Wide integers do not fit f32, so they are copied as they are where that is all it takes.
        let is_wide = matches!(x.dtype(), DType::I32 | DType::I64);
        let resized = if x.dtype().is_float()
            || is_wide && matches!(self.method.filter, Filter::Nearest(_))
        {
            keeping_type(x, |x| x.resize(&resizing))?
        } else {
            x.to_dtype(DType::F32)?.resize(&resizing)?.round()?.to_dtype(x.dtype())?
        };
        self.extrapolate(resized, &resizing.axes)
    }

    /// Fills what a crop has put outside the input.
    fn extrapolate(&self, mut resized: Tensor, axes: &[ResizedAxis]) -> Result<Tensor> {
        if self.method.coordinates != Coordinates::TfCropAndResize || self.extrapolation == 0.0 {
            return Ok(resized);
        }
        for (number, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.is_unchanged()) {
            let is_outside = |index| self.method.position(axis, index).is_none();
            let mut dims = vec![1; axes.len()];
            dims[number] = axis.output;
            let mask = try_collect("mask", (0..axis.output).map(is_outside))?;
            let mask = Tensor::from_vec(dims, mask)?;
            resized = keeping_type(&resized, |x| x.masked_fill(&mask, self.extrapolation))?;
        }
        Ok(resized)
    }
}

pub(super) fn resize(setup: &Setup<'_>) -> Result<Kernel> {
    let policies = [
        ("stretch", AspectRatio::Stretch),
        ("not_larger", AspectRatio::NotLarger),
        ("not_smaller", AspectRatio::NotSmaller),
    ];
    let resize = Resize {
        method: read_method(setup)?,
        axes: setup.optional("axes")?,
        policy: setup.choice("keep_aspect_ratio_policy", &policies)?,
        extrapolation: setup.or("extrapolation_value", 0.0)?,
    };
    kernel(move |inputs| resize.run(inputs))
}
