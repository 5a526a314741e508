//! Brings a file's row-major tensors into their parameters' layouts a tile at a time, so that not even
//! the largest needs a second copy.

use std::io::{Read, Seek};

use super::reader::{Reader, Stored};
use crate::autograd::Parameter;
use crate::error::{Result, try_collect};
use crate::memory::{Buffer, DType, MemoryDesc, View, ViewMut};
use crate::{Tensor, primitive};

/// A tile has at most this share of all the elements, within the two bounds that follow.
const TILES_PER_FILE: usize = 32;
const MIN_TILE_ELEMENTS: usize = 4 << 10;
const MAX_TILE_ELEMENTS: usize = 256 << 10;

/// The value of each tensor, as its parameter holds it.
pub(super) fn read_all(
    file: &mut Reader<impl Read + Seek>,
    pairs: &[(Parameter, Stored)],
) -> Result<Vec<Tensor>> {
    let elements: usize = pairs.iter().map(|(parameter, _)| parameter.desc().element_count()).sum();
    let limit = (elements / TILES_PER_FILE).clamp(MIN_TILE_ELEMENTS, MAX_TILE_ELEMENTS);
    pairs.iter().map(|(parameter, tensor)| read(file, tensor, parameter.desc(), limit)).collect()
}

fn read(
    file: &mut Reader<impl Read + Seek>,
    tensor: &Stored,
    desc: &MemoryDesc,
    limit: usize,
) -> Result<Tensor> {
    // A buffer takes just its own size, whereas the pool of tensors grows ahead of need.
    let mut buffer = Buffer::zeros(desc)?;
    if desc.element_count() == 0 {
        return Ok(buffer.into());
    }
    let dims = desc.dims();
    let in_file = MemoryDesc::row_major(dims, DType::F32)?;
    let full_tile = tile_dims(desc, limit);
    let mut values = try_collect("tile", std::iter::repeat_n(0.0, full_tile.iter().product()))?;
    // From this axis on, a tile's elements are adjacent in the file.
    let run_axis = (0..dims.len()).rfind(|&axis| full_tile[axis] < dims[axis]).unwrap_or(0);
    for start in grid(dims, &full_tile) {
        let sizes = Vec::from_iter(
            (0..dims.len()).map(|axis| full_tile[axis].min(dims[axis] - start[axis])),
        );
        let first = in_file.offset_of(&start)?;
        let run = [&vec![1; run_axis], &sizes[run_axis..]].concat();
        for (index, values) in grid(&sizes, &run).zip(values.chunks_mut(run.iter().product())) {
            file.read_values(tensor, first + in_file.offset_of(index)?, values)?;
        }
        // With the offset in the slice and not in the descriptor, tiles of one size share a plan.
        let place = desc.sub_view(&start, &sizes)?;
        primitive::reorder(
            View::new(&MemoryDesc::row_major(&sizes, DType::F32)?, &values)?,
            ViewMut::new(&place.at_start()?, &mut buffer.as_mut_slice::<f32>()?[place.offset()..])?,
        )?;
    }
    Ok(buffer.into())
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
