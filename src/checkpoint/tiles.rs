//! Brings a file's row-major tensors into their parameters' layouts a tile at a time, so that not even
//! the largest needs a second copy.

use super::matching::Pair;
use super::reader::{Reader, Stored};
use super::shards::Shards;
use crate::error::{Result, try_collect};
use crate::memory::{AnyElement, Buffer, DType, MemoryDesc, View, ViewMut};
use crate::{Tensor, primitive};

/// A tile has at most this share of all the elements, within the two bounds that follow.
const TILES_PER_FILE: usize = 32;
const MIN_TILE_ELEMENTS: usize = 4 << 10;
const MAX_TILE_ELEMENTS: usize = 256 << 10;

/// The value of each tensor, as its parameter holds it.
pub(super) fn read_all(files: &mut Shards<'_>, pairs: &[Pair]) -> Result<Vec<Tensor>> {
    let elements: usize = pairs.iter().map(|pair| pair.parameter.desc().element_count()).sum();
    let limit = (elements / TILES_PER_FILE).clamp(MIN_TILE_ELEMENTS, MAX_TILE_ELEMENTS);
    let value = |Pair { parameter, tensor, is_transposed }: &Pair| {
        read(files.reader_of(&tensor.name), tensor, parameter.desc(), *is_transposed, limit)
    };
    pairs.iter().map(value).collect()
}

/// One tensor, as it is in the file, in `dtype`.
pub(super) fn read_plain(file: &mut Reader<'_>, tensor: &Stored, dtype: DType) -> Result<Tensor> {
    read(file, tensor, &MemoryDesc::row_major(&tensor.dims, dtype)?, false, MAX_TILE_ELEMENTS)
}

fn read(
    file: &mut Reader<'_>,
    tensor: &Stored,
    desc: &MemoryDesc,
    is_transposed: bool,
    limit: usize,
) -> Result<Tensor> {
    // A buffer takes just its own size, whereas the pool of tensors grows ahead of need.
    let mut buffer = Buffer::zeros(desc)?;
    let as_stored = if is_transposed { desc.permute([1, 0])? } else { desc.clone() };
    let to = buffer.view_mut().with_desc(&as_stored)?;
    match desc.dtype().is_float() {
        true => fill(to, limit, &mut |first, values| file.read_values(tensor, first, values))?,
        false => fill(to, limit, &mut |first, values| file.read_integers(tensor, first, values))?,
    }
    Ok(buffer.into())
}

/// `read` gives the elements from a row-major position on.
fn fill<T: AnyElement + Copy + Default>(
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
