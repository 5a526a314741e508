//! The layouts of a product's tensors: which ones *any* becomes, and how the kernel sees them.

use anydnn_kernels::gemm::{BLayout, Strides, k_group};
use anydnn_kernels::{Cpu, LINE};

use crate::Result;
use crate::memory::{DType, Layout, MemoryDesc};
use crate::primitive::common::layer::{LayerDescs, LayerNames, LayerTypes};
use crate::primitive::plan::{PassKind, Request};

/// Which axes of the weights are those of the matrix `B` in the forward pass.
#[derive(Clone, Copy)]
pub struct WeightsAxes {
    /// The one that is summed over.
    pub k: usize,
    /// The destination's columns.
    pub n: usize,
}

/// The dims of a checked matmul or linear layer.
pub struct ProductDims<'a> {
    pub src: &'a [usize],
    pub weights: &'a [usize],
    pub weights_axes: WeightsAxes,
    pub dst: &'a [usize],
}

impl ProductDims<'_> {
    /// Activations that are *any* become row-major, and such weights are packed.
    pub fn resolve(&self, request: &Request, cpu: Cpu) -> Result<LayerDescs> {
        let names = LayerNames::of(request.pass);
        let types = LayerTypes::of(request)?;
        let activations = |name, layout: &Layout, dims: &[usize], dtype| {
            let row_major =
                || MemoryDesc::row_major(dims, dtype).map_err(|error| error.about(name));
            layout.fixed(name, dims, dtype)?.map_or_else(row_major, Ok)
        };
        let columns = self.weights[self.weights_axes.n];
        Ok(LayerDescs {
            src: activations(names.src, &request.src, self.src, types.src)?,
            weights: match request.weights.fixed(names.weights, self.weights, types.weights)? {
                Some(desc) => desc,
                None => self.packed_weights(
                    cpu,
                    types.weights,
                    request.pass == PassKind::Forward && types.weights != types.src,
                )?,
            },
            weights_alias: None,
            bias: request.bias.map(|dtype| MemoryDesc::row_major([columns], dtype)).transpose()?,
            dst: activations(names.dst, &request.dst, self.dst, types.dst)?,
        })
    }

    /// The descriptor of [`BLayout::Panels`].
    fn packed_weights(&self, cpu: Cpu, dtype: DType, is_widened: bool) -> Result<MemoryDesc> {
        let WeightsAxes { k, n } = self.weights_axes;
        let blocks: &[_] = match k_group(cpu, dtype.for_kernels(), self.weights[k]) {
            group if group == 1 || is_widened => &[(n, LINE as u32)],
            group => &[(n, LINE as u32), (k, group as u32)],
        };
        MemoryDesc::ordered(self.weights, dtype, (0..self.weights.len() - 2).chain([n, k]), blocks)
    }
}

/// The strides of the last two axes.
#[inline]
pub(super) fn matrix_strides(desc: &MemoryDesc) -> Strides {
    // The stride of a single row or column is free, and 1 lets the kernel choose from the most routes.
    let stride = |axis: usize| if desc.dims()[axis] > 1 { desc.strides()[axis] } else { 1 };
    Strides { row: stride(desc.rank() - 2), column: stride(desc.rank() - 1) }
}

/// The stride of the axis that is `from_end` places from the end, counting from 1. It is 0 if `desc`
/// is broadcast along that axis.
#[inline]
pub(super) fn broadcast_stride(desc: &MemoryDesc, from_end: usize) -> usize {
    match desc.rank().checked_sub(from_end) {
        Some(axis) if desc.dims()[axis] > 1 => desc.strides()[axis],
        _ => 0,
    }
}

/// How the kernel sees `desc` as its matrix `B`, if it can use it as it is.
#[inline]
pub(super) fn weights_layout(cpu: Cpu, desc: &MemoryDesc) -> Option<BLayout> {
    if !desc.is_blocked() {
        return Some(BLayout::Strided(matrix_strides(desc)));
    }
    let k = desc.rank() - 2;
    let n = desc.rank() - 1;
    let dims = desc.dims();
    let has_blocks = |blocks: &[(usize, usize)]| desc.inner_blocks().eq(blocks.iter().copied());
    // An axis of just one block never steps, so any stride will do for it.
    let steps_by = |axis: usize, block: usize, stride: usize| {
        dims[axis] <= block || desc.strides()[axis] == stride
    };
    let whole_panels =
        desc.padded_dims()[n].is_multiple_of(LINE) && steps_by(n, LINE, dims[k] * LINE);
    let group = k_group(cpu, desc.dtype().for_kernels(), dims[k]);
    if has_blocks(&[(n, LINE)]) && whole_panels && steps_by(k, 1, LINE) {
        Some(BLayout::Panels { k_group: 1 })
    } else if has_blocks(&[(n, LINE), (k, group)])
        && whole_panels
        && steps_by(k, group, group * LINE)
    {
        Some(BLayout::Panels { k_group: group })
    } else {
        (has_blocks(&[(k, LINE)]) && steps_by(n, 1, LINE))
            .then_some(BLayout::TransposedPanels { panel_stride: desc.strides()[k] })
    }
}
