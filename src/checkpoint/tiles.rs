//! Reads a file's tensors into their parameters' layouts.

use super::matching::Pair;
use super::reader::{Reader, Stored};
use super::shards::Shards;
use crate::file::tiles::fill;
use crate::memory::{Buffer, DType, MemoryDesc};
use crate::{Result, Tensor};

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
