//! Tensors as the indexing kernels see them: dense, with an axis somewhere in the middle.

use anydnn_kernels::index::Along;
use anydnn_kernels::{Resources, ScratchSize, SliceMut};

use crate::autograd::graph::Tensor;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::direct;

/// How `axis` lies in a dense `desc` without blocks.
pub(super) fn along(desc: &MemoryDesc, axis: usize) -> Along {
    let size = |axis: usize| desc.dims()[axis];
    let mut order = desc.order();
    let outer = order.by_ref().take_while(|&other| other != axis).map(size).product();
    Along { outer, len: size(axis), inner: order.map(size).product() }
}

/// The dense layout of `dims` whose axes are in the order of `like`'s.
pub(super) fn ordered_like(like: &MemoryDesc, dims: &[usize], dtype: DType) -> Result<MemoryDesc> {
    MemoryDesc::ordered(dims, dtype, like.order(), &[])
}

/// `dims` with `len` along `axis`.
pub(super) fn resized(dims: &[usize], axis: usize, len: usize) -> Vec<usize> {
    [&dims[..axis], &[len], &dims[axis + 1..]].concat()
}

/// The type in which the kernels add up and compare elements of `dtype`.
pub(super) fn numeric(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { DType::I64 }
}

/// `indices` in the layout of `desc`, after checking their type.
pub(super) fn dense_indices(indices: &Tensor, desc: &MemoryDesc) -> Result<Tensor> {
    let given = indices.desc();
    ensure!(given.dtype() == DType::I64, TypeMismatch, "index", "i64", "{given}");
    indices.in_layout(&desc.with_dtype(DType::I64))
}

/// Checks that `indices` are from 0 and below `len`.
pub(super) fn check_indices(indices: &[i64], len: usize) -> Result<()> {
    // A sign bit shows any index that is out of range, with no branch in the loop.
    let signs = indices
        .iter()
        .fold(0, |signs, &index| signs | index | (len as i64 - 1).wrapping_sub(index));
    for &index in if signs < 0 { indices } else { &[] } {
        ensure!(
            (0..len as i64).contains(&index),
            InvalidArgument,
            "index",
            "one from 0 and below {len}",
            "{index}"
        );
    }
    Ok(())
}

/// A tensor in the dense `desc` that `kernel` writes, unless it is empty.
pub(super) fn computed(
    name: &'static str,
    desc: &MemoryDesc,
    scratch: ScratchSize,
    kernel: impl FnOnce(SliceMut<'_>, &mut Resources<'_>),
) -> Result<Tensor> {
    Tensor::written(desc, |dst| match desc.element_count() {
        0 => Ok(()),
        _ => direct::run(name, desc, scratch, |_, resources| kernel(dst.data, resources)),
    })
}
