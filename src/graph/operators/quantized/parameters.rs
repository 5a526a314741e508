//! ONNX's scales and zero points as the primitives have them.

use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::graph::operators::values::Inputs;
use crate::memory::DType;
use crate::primitive::{Quantization, Reorder};

/// The scale and the zero point of a tensor. One that is left out is 1 or 0.
#[derive(Clone, Copy)]
pub(super) struct Parameters<'a> {
    pub scale: Option<&'a Tensor>,
    pub zero_point: Option<&'a Tensor>,
}

impl<'a> Parameters<'a> {
    /// Input number `scale`, and the one after it.
    pub fn at(inputs: &Inputs<'a>, scale: usize) -> Parameters<'a> {
        Parameters { scale: inputs.get(scale), zero_point: inputs.get(scale + 1) }
    }

    pub fn is_per_tensor(self) -> bool {
        self.scale.into_iter().chain(self.zero_point).all(is_single)
    }

    /// `blocks` turns the dims of a parameter that has several values into those of a [`Quantization`].
    pub fn by_blocks(
        self,
        blocks: impl Fn(&[usize]) -> Result<Vec<usize>>,
    ) -> Result<Quantization> {
        let single = |parameter: Option<&Tensor>, default: f32| {
            parameter.filter(|tensor| is_single(tensor)).map_or(Ok(default), Tensor::item)
        };
        let mut quantization =
            Quantization::new(single(self.scale, 1.0)?, single(self.zero_point, 0.0)? as i32);
        if let Some(scales) = self.scale.filter(|tensor| !is_single(tensor)) {
            quantization = quantization.with_scales(blocks(scales.dims())?, scales.to_values()?);
        }
        if let Some(points) = self.zero_point.filter(|tensor| !is_single(tensor)) {
            let dims = blocks(points.dims())?;
            let values = Vec::from_iter(points.to_values()?.into_iter().map(|point| point as i32));
            quantization = quantization.with_zero_points(dims, values);
        }
        Ok(quantization)
    }

    pub fn per_tensor(self) -> Result<Quantization> {
        self.by_blocks(|dims| {
            Err(error!(ShapeMismatch, "scale and zero point", "one of each", "dims {dims:?}"))
        })
    }

    /// For a tensor of `dims`, along whose `axis` they may differ.
    pub fn along(self, dims: &[usize], axis: usize) -> Result<Quantization> {
        self.by_blocks(|own| {
            ensure!(
                dims.get(axis..=axis) == Some(own),
                ShapeMismatch,
                "scale and zero point",
                "one, or one for each along axis {axis} of {dims:?}",
                "dims {own:?}"
            );
            Ok([&vec![1; axis], own].concat())
        })
    }

    /// For matrices of `dims`, to which they broadcast. A list goes along the axis that is `from_end` before their end.
    pub fn of_matrices(self, dims: &[usize], from_end: usize) -> Result<Quantization> {
        self.by_blocks(|own| {
            let mut blocks = own.to_vec();
            blocks.resize(if own.len() == 1 { from_end } else { own.len() }, 1);
            let mut pairs = blocks.iter().rev().zip(dims.iter().rev());
            ensure!(
                blocks.len() <= dims.len()
                    && pairs.all(|(&count, &size)| count == 1 || count == size),
                ShapeMismatch,
                "scale and zero point",
                "dims that broadcast to {dims:?}",
                "{own:?}"
            );
            Ok([vec![1; dims.len() - blocks.len()], blocks].concat())
        })
    }
}

pub(crate) fn is_single(parameter: &Tensor) -> bool {
    parameter.desc().element_count() == 1
}

/// What `x` stands for by `from`, as `dtype` by `to`. It keeps the order of its axes in memory.
pub(super) fn requantize(
    x: &Tensor,
    from: &Quantization,
    dtype: DType,
    to: &Quantization,
) -> Result<Tensor> {
    let desc = x.desc().dense_unblocked()?.with_dtype(dtype);
    let plan = Reorder::quantizing((x.desc(), from), (&desc, to))?;
    Tensor::written(&desc, |dst| plan.execute(x.view()?, dst))
}

pub(super) fn quantize(x: &Tensor, dtype: DType, to: &Quantization) -> Result<Tensor> {
    check_byte(dtype)?;
    requantize(x, &Quantization::default(), dtype, to)
}

pub(super) fn dequantize(x: &Tensor, from: &Quantization, dtype: DType) -> Result<Tensor> {
    let own = x.dtype();
    ensure!(own.is_quantized(), TypeMismatch, "input", "u8, i8 or i32", "{own}");
    dtype.check_float("output")?;
    requantize(x, from, dtype, &Quantization::default())
}

pub(super) fn check_byte(dtype: DType) -> Result<()> {
    ensure!(dtype.byte_range().is_some(), Unsupported, "quantized type", "u8 or i8", "{dtype}");
    Ok(())
}
