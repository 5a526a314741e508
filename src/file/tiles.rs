//! Brings a file's row-major tensor into any layout a tile at a time, so that not even the largest needs a second copy.

use crate::error::{Result, try_collect};
use crate::memory::{AnyElement, DType, MemoryDesc, View, ViewMut};
use crate::primitive;

/// `read` gives the elements from a row-major position on, at most about `limit` at once.
pub fn fill<T: AnyElement + Copy + Default>(
    mut to: ViewMut<'_>,
    limit: usize,
    read: &mut impl FnMut(usize, &mut [T]) -> Result<()>,
) -> Result<()> {
    let desc = to.desc();
    if desc.element_count() == 0 {
        return Ok(());
    }
    let dims = desc.dims();
    let in_file = MemoryDesc::row_major(dims, DType::F32)?;
    let full_tile = tile_dims(desc, limit);
    let mut values =
        try_collect("tile", std::iter::repeat_n(T::default(), full_tile.iter().product()))?;
    // From this axis on, a tile's elements are adjacent in the file.
    let run_axis = (0..dims.len()).rfind(|&axis| full_tile[axis] < dims[axis]).unwrap_or(0);
    for start in grid(dims, &full_tile) {
        let sizes = Vec::from_iter(
            (0..dims.len()).map(|axis| full_tile[axis].min(dims[axis] - start[axis])),
        );
        let first = in_file.offset_of(&start)?;
        let run = [&vec![1; run_axis], &sizes[run_axis..]].concat();
        for (index, values) in grid(&sizes, &run).zip(values.chunks_mut(run.iter().product())) {
            read(first + in_file.offset_of(index)?, values)?;
        }
        // With the offset in the slice and not in the descriptor, tiles of one size share a plan.
        let place = desc.sub_view(&start, &sizes)?;
        primitive::reorder(
            View::of_any(&MemoryDesc::row_major(&sizes, T::dtype(DType::F32))?, &values)?,
            ViewMut { desc: &place.at_start()?, data: to.data.reborrow().skip(place.offset()) },
        )?;
    }
    Ok(())
}

/// Cuts the outermost axes until `limit` elements are left, but never through a block of `desc`.
fn tile_dims(desc: &MemoryDesc, limit: usize) -> Vec<usize> {
    let mut tile = desc.dims().to_vec();
    for axis in 0..tile.len() {
        let fitting = limit / (tile.iter().product::<usize>() / tile[axis]);
        if fitting < tile[axis] {
            let block = desc.block_size(axis);
            tile[axis] = tile[axis].min((fitting / block).max(1) * block);
        }
    }
    tile
}

/// The indices inside `dims` that are multiples of `steps`, in row-major order.
fn grid(dims: &[usize], steps: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    std::iter::successors(Some(vec![0; dims.len()]), move |index| {
        let axis = (0..dims.len()).rfind(|&axis| index[axis] + steps[axis] < dims[axis])?;
        let mut next = index.clone();
        next[axis] += steps[axis];
        next[axis + 1..].fill(0);
        Some(next)
    })
}
