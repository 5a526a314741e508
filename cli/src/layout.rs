//! Descriptors from the tags, strides and masks of flags and logs.

use anydnn::memory::{DType, MemoryDesc};
use anyhow::{Context, Result, ensure};

/// Whether `tag` has inner blocks.
pub fn is_blocked(tag: &str) -> bool {
    tag.contains(|letter: char| letter.is_ascii_digit())
}

/// `dims`, with a size of 1 on each axis whose bit `mask` lacks.
pub fn masked(dims: &[usize], mask: usize) -> Vec<usize> {
    let size = |axis: usize| if mask >> axis & 1 == 1 { dims[axis] } else { 1 };
    (0..dims.len()).map(size).collect()
}

/// The layout of `tag`, with `strides` such as `64x1` instead of its own unless that is empty.
pub fn desc(dims: &[usize], dtype: DType, tag: &str, strides: &str) -> Result<MemoryDesc> {
    let dense = MemoryDesc::new(dims, dtype, tag)?;
    if strides.is_empty() {
        return Ok(dense);
    }
    let numbers: Option<Vec<usize>> = strides.split('x').map(|text| text.parse().ok()).collect();
    let numbers = numbers.filter(|numbers| numbers.len() == dims.len()).with_context(|| {
        format!("expected {} strides such as 64x1, got {strides:?}", dims.len())
    })?;
    match is_blocked(tag) {
        true => blocked_view(&dense, &numbers)
            .with_context(|| format!("the strides {strides} with the blocked tag {tag}")),
        false => Ok(MemoryDesc::strided(dims, dtype, numbers, 0)?),
    }
}

/// A blocked layout only gets other strides as a view: a part of a larger tensor, repeated along
/// the axes whose stride is 0.
fn blocked_view(dense: &MemoryDesc, strides: &[usize]) -> Result<MemoryDesc> {
    let tag = dense.tag();
    let axis_of = |letter: u8| usize::from(letter.to_ascii_lowercase() - b'a');
    let order = tag.bytes().take(dense.rank()).map(axis_of);
    let order = Vec::from_iter(order.filter(|&axis| strides[axis] > 0));
    let stored_size = |(&size, &stride): (&usize, &usize)| if stride == 0 { 1 } else { size };
    let part = Vec::from_iter(dense.dims().iter().zip(strides).map(stored_size));

    // The stride of the next axis outwards tells how long an axis of the larger tensor is.
    let mut whole = part.clone();
    for (&outer, &axis) in order.iter().zip(order.iter().skip(1)) {
        let blocks = dense.inner_blocks().filter(|block| block.0 == axis);
        let block_size: usize = blocks.map(|block| block.1).product();
        let size = (strides[outer] / strides[axis]).saturating_mul(block_size);
        if size > dense.padded_dims()[axis] {
            whole[axis] = size;
        }
    }
    let whole = MemoryDesc::new(whole, dense.dtype(), &tag)?;
    let view = whole.sub_view(vec![0; dense.rank()], part)?.broadcast(dense.dims())?;
    let agrees = |axis: usize| dense.dims()[axis] <= 1 || view.strides()[axis] == strides[axis];
    ensure!((0..dense.rank()).all(agrees), "no view of a larger tensor has them");
    Ok(view)
}
