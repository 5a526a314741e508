//! A convolution, a linear layer or a matmul in the terms of the quantized kernels.

use anydnn_kernels::conv::{Axis, Direction, Geometry};
use anydnn_kernels::gemm::BatchAxis;

use crate::Result;
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{Conv, Linear, ProductShape};
use crate::runtime::log;

/// The problem as the user stated it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::primitive) enum QuantizedLayer {
    Conv(Conv),
    Linear(Linear),
    Matmul { src: Vec<usize>, weights: Vec<usize> },
}

/// A checked one.
#[derive(Debug)]
pub(super) struct LayerShape {
    pub src: Vec<usize>,
    pub dst: Vec<usize>,
    /// In the order of axes that is packed from, with a group axis if the layer has groups.
    pub weights: MemoryDesc,
    /// Whether the channels are axis 1 of the activations, and not their last.
    pub has_images: bool,
    /// The weights' axes that a sum runs along. Only the first can have several scales.
    pub summed_axes: Vec<usize>,
    pub geometry: Geometry,
    pub direction: Direction,
    pub matrices: usize,
    pub batch: Vec<BatchAxis>,
    /// oneDNN's name for the primitive, and benchdnn's descriptor.
    pub logged: (&'static str, String),
}

impl QuantizedLayer {
    pub(super) fn name(&self) -> &'static str {
        match self {
            QuantizedLayer::Conv(conv) => conv.primitive_name(),
            QuantizedLayer::Linear(_) => "linear",
            QuantizedLayer::Matmul { .. } => "matmul",
        }
    }

    pub(super) fn shape(&self, dtype: DType) -> Result<LayerShape> {
        match self {
            QuantizedLayer::Conv(conv) => {
                let shape = conv.shape()?;
                let dims = shape.weights_dims(shape.grouped);
                let inputs = usize::from(shape.grouped) + 1;
                let order = (0..dims.len()).filter(|&axis| axis != inputs).chain([inputs]);
                Ok(LayerShape {
                    src: shape.src_dims(),
                    dst: shape.dst_dims(),
                    weights: MemoryDesc::ordered(&dims, dtype, order, &[])?,
                    has_images: true,
                    summed_axes: Vec::from_iter(inputs..dims.len()),
                    geometry: shape.geometry,
                    direction: if shape.transposed {
                        Direction::Backward
                    } else {
                        Direction::Forward
                    },
                    matrices: 1,
                    batch: Vec::new(),
                    logged: (self.name(), shape.to_string()),
                })
            }
            QuantizedLayer::Linear(linear) => {
                let weights = MemoryDesc::row_major(&linear.weights, dtype)?;
                let shape = LayerShape::of_product(&linear.src, linear.dst_dims()?, weights, 1)?;
                let Geometry { inputs, outputs, axes: [.., rows], .. } = shape.geometry;
                Ok(LayerShape {
                    logged: ("inner_product", format!("mb{}ic{inputs}oc{outputs}", rows.input)),
                    ..shape
                })
            }
            QuantizedLayer::Matmul { src, weights } => {
                let dst = ProductShape::of(src, weights)?.dims().to_vec();
                let k_axis = weights.len() - 2;
                let desc = MemoryDesc::ordered(
                    weights,
                    dtype,
                    (0..k_axis).chain([k_axis + 1, k_axis]),
                    &[],
                )?;
                let mut shape = LayerShape::of_product(src, dst, desc, k_axis)?;
                shape.logged = (self.name(), format!("{}:{}", log::dims(src), log::dims(weights)));
                shape.matrices = weights[..k_axis].iter().product();
                if shape.matrices != 1 {
                    let rows = src[src.len() - 2];
                    shape.geometry.axes[2] = Axis { input: rows, output: rows, ..Axis::ABSENT };
                    shape.batch = batch_axes(src, weights, &shape.dst);
                }
                Ok(shape)
            }
        }
    }
}

/// The axes before the matrices, innermost first.
fn batch_axes(src: &[usize], weights: &[usize], dst: &[usize]) -> Vec<BatchAxis> {
    // The stride in a row-major tensor whose last `skipped` axes do not count.
    let stride =
        |dims: &[usize], from_end: usize, skipped: usize| match dims.len().checked_sub(from_end) {
            Some(axis) if dims[axis] > 1 => dims[axis + 1..dims.len() - skipped].iter().product(),
            _ => 0,
        };
    let axis = |from_end| BatchAxis {
        count: dst[dst.len() - from_end],
        a: stride(src, from_end, 0),
        b: stride(weights, from_end, 2),
        c: 0,
    };
    (3..=dst.len()).map(axis).collect()
}

impl LayerShape {
    /// One product, whose rows are those of all the destination's leading axes.
    fn of_product(
        src: &[usize],
        dst: Vec<usize>,
        weights: MemoryDesc,
        k_axis: usize,
    ) -> Result<LayerShape> {
        MemoryDesc::row_major(src, DType::F32).map_err(|error| error.about("src"))?;
        MemoryDesc::row_major(&dst, DType::F32).map_err(|error| error.about("dst"))?;
        let (leading, outputs) = dst.split_at(dst.len() - 1);
        let rows = leading.iter().fold(1, |rows, &size| size.saturating_mul(rows));
        let axes = [Axis::ABSENT, Axis::ABSENT, Axis { input: rows, output: rows, ..Axis::ABSENT }];
        Ok(LayerShape {
            src: src.into(),
            geometry: Geometry {
                batch: 1,
                groups: 1,
                inputs: weights.dims()[k_axis],
                outputs: outputs[0],
                axes,
            },
            dst,
            weights,
            has_images: false,
            summed_axes: vec![k_axis],
            direction: Direction::Forward,
            matrices: 1,
            batch: Vec::new(),
            logged: ("", String::new()),
        })
    }

    /// The axis of the channels, in activations of these `dims`.
    pub fn channel_axis(&self, dims: &[usize]) -> usize {
        if self.has_images { 1 } else { dims.len() - 1 }
    }

    /// The layout in which the kernels have activations.
    pub fn native(&self, dims: &[usize], dtype: DType) -> Result<MemoryDesc> {
        if self.has_images {
            MemoryDesc::channels_last(dims, dtype)
        } else {
            MemoryDesc::row_major(dims, dtype)
        }
    }

    /// The terms of a sum.
    pub fn terms(&self) -> usize {
        self.summed_axes.iter().map(|&axis| self.weights.dims()[axis]).product()
    }
}
