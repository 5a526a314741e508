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
        true => part_of_larger(&dense, &numbers)
            .with_context(|| format!("the strides {strides} with the blocked tag {tag}")),
        false => Ok(MemoryDesc::strided(dims, dtype, numbers, 0)?),
    }
}

/// A blocked layout only gets other strides as a sub-view, so this finds the tensor that it is in.
fn part_of_larger(dense: &MemoryDesc, strides: &[usize]) -> Result<MemoryDesc> {
    let tag = dense.tag();
    let letters = tag.bytes().take(dense.rank());
    let order =
        Vec::from_iter(letters.map(|letter| usize::from(letter.to_ascii_lowercase() - b'a')));
    let mut whole = dense.dims().to_vec();
    for (&outer, &axis) in order.iter().zip(&order[1..]) {
        let blocks = dense.inner_blocks().filter(|block| block.0 == axis);
        let block_size: usize = blocks.map(|block| block.1).product();
        let size = (strides[outer] / strides[axis].max(1)).saturating_mul(block_size);
        if size > dense.padded_dims()[axis] {
            whole[axis] = size;
        }
    }
    let origin = vec![0; dense.rank()];
    let part = MemoryDesc::new(whole, dense.dtype(), &tag)?.sub_view(origin, dense.dims())?;
    ensure!(part.strides() == strides, "no part of a larger tensor has them");
    Ok(part)
}
