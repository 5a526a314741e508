//! From floats to integers and back.

use super::parameters::{Parameters, check_byte, dequantize, is_single, quantize};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::graph::operators::setup::{Kernel, Setup, kernel, kernel_of_several};
use crate::graph::operators::values::{Inputs, axis_of};
use crate::memory::DType;
use crate::primitive::Quantization;

/// Which elements share a scale, unless all do.
struct Granularity {
    axis: i64,
    /// The elements along the axis that share one. With 0, each slice across the axis has its own.
    block_size: usize,
}

impl Granularity {
    fn read(setup: &Setup<'_>) -> Result<Granularity> {
        Ok(Granularity { axis: setup.or("axis", 1)?, block_size: setup.or("block_size", 0)? })
    }

    /// That of the first input, by the two after it.
    fn quantization(&self, inputs: &Inputs<'_>) -> Result<Quantization> {
        let parameters = Parameters::at(inputs, 1);
        if parameters.is_per_tensor() {
            return parameters.per_tensor();
        }
        let dims = inputs[0].dims();
        let axis = axis_of(self.axis, dims.len())?;
        if self.block_size == 0 {
            return parameters.along(dims, axis);
        }
        let mut blocks = dims.to_vec();
        blocks[axis] = dims[axis].div_ceil(self.block_size);
        let [scale, zero_point] = [parameters.scale, parameters.zero_point].map(|parameter| {
            parameter.map(|values| self.in_equal_blocks(values, &blocks, axis, dims[axis]))
        });
        let [scale, zero_point] = [scale.transpose()?, zero_point.transpose()?];
        Parameters { scale: scale.as_ref(), zero_point: zero_point.as_ref() }
            .by_blocks(|dims| Ok(dims.into()))
    }

    /// The primitive has no short last block. Where there is one, each of the `size` along `axis` gets its own value.
    fn in_equal_blocks(
        &self,
        values: &Tensor,
        blocks: &[usize],
        axis: usize,
        size: usize,
    ) -> Result<Tensor> {
        let dims = values.dims();
        ensure!(
            dims == blocks || is_single(values),
            ShapeMismatch,
            "scale and zero point",
            "dims {blocks:?}",
            "{dims:?}"
        );
        if is_single(values) || size.is_multiple_of(self.block_size) {
            return Ok(values.clone());
        }
        values.index_select(axis, &Tensor::arange(size)?.floor_divide(self.block_size as i64)?)
    }
}

pub(crate) fn quantize_linear(setup: &Setup<'_>) -> Result<Kernel> {
    let granularity = Granularity::read(setup)?;
    // It concerns only the floats of one byte.
    setup.optional::<bool>("saturate")?;
    let precision = setup.dtype("precision")?.unwrap_or(DType::F32);
    ensure!(precision == DType::F32, Unsupported, "precision", "f32", "{precision}");
    let declared = setup.dtype("output_dtype")?;
    declared.map(check_byte).transpose()?;
    kernel(move |inputs| {
        let dtype = inputs.get(2).map(Tensor::dtype).or(declared).unwrap_or(DType::U8);
        quantize(&inputs[0], dtype, &granularity.quantization(inputs)?)
    })
}

pub(crate) fn dequantize_linear(setup: &Setup<'_>) -> Result<Kernel> {
    let granularity = Granularity::read(setup)?;
    let declared = setup.dtype("output_dtype")?;
    kernel(move |inputs| {
        let dtype = declared.unwrap_or(inputs[1].dtype());
        dequantize(&inputs[0], &granularity.quantization(inputs)?, dtype)
    })
}

pub(crate) fn dynamic_quantize_linear(_: &Setup<'_>) -> Result<Kernel> {
    const STEPS: f32 = u8::MAX as f32;
    kernel_of_several(|inputs| {
        let x = inputs[0].detach();
        x.dtype().check_float("input")?;
        let (min, max) = match x.desc().element_count() {
            0 => (0.0, 0.0),
            _ => (x.min()?.item()?.min(0.0), x.max()?.item()?.max(0.0)),
        };
        // In f32, unlike `Quantization::from_range`, so that it rounds as ONNX's definition does.
        let scale = if min == max { 1.0 } else { (max - min) / STEPS };
        let divisor = if scale.is_normal() { scale } else { 1.0 };
        let zero_point = (-min / divisor).clamp(0.0, STEPS).round_ties_even();
        Ok(vec![
            quantize(&x, DType::U8, &Quantization::new(divisor, zero_point as i32))?,
            Tensor::full([], scale)?,
            Tensor::full([], zero_point)?.to_dtype(DType::U8)?,
        ])
    })
}
