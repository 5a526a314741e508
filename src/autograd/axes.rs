//! Axes that are counted from the end, and sizes that are inferred.

use super::graph::Tensor;
use crate::error::{Result, ensure};

/// Axes from the end are this plus their negative numbers. No mistake in arithmetic on real axes ends up here.
const END: usize = 1 << (usize::BITS - 2);

/// An axis as PyTorch numbers it, for any method of [`Tensor`]: -1 is the last.
///
/// ```
/// use anydnn::{Tensor, axis};
///
/// let x = Tensor::ones([2, 3, 4])?;
/// assert_eq!(x.transpose(axis(-2), axis(-1))?.dims(), [2, 4, 3]);
/// assert_eq!(x.sum_over([axis(-1)], false)?.dims(), [2, 3]);
/// assert_eq!(x.size(axis(-2))?, 3);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub const fn axis(number: i8) -> usize {
    if number < 0 { END - number.unsigned_abs() as usize } else { number as usize }
}

/// PyTorch's size of -1: whatever fits in [`Tensor::reshape`], and the present size in [`Tensor::expand`].
///
/// ```
/// use anydnn::{INFER, Tensor};
///
/// assert_eq!(Tensor::ones([2, 3, 4])?.reshape([INFER, 2])?.dims(), [12, 2]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub const INFER: usize = END + 1;

/// Counts `axis` from the start, among `rank` of them. One that is counted so already is not checked.
pub(super) fn from_start(axis: usize, rank: usize) -> Result<usize> {
    match END.checked_sub(axis).filter(|back| (1..=128).contains(back)) {
        Some(back) => {
            ensure!(back <= rank, InvalidArgument, "axis", "one of {rank}", "-{back}");
            Ok(rank - back)
        }
        None => Ok(axis),
    }
}

/// `dims`, with the size in place of [`INFER`] that gives them the elements of `like`.
pub(crate) fn inferred(dims: &[usize], like: &[usize]) -> Result<Vec<usize>> {
    let mut dims = dims.to_vec();
    let Some(unknown) = dims.iter().position(|&size| size == INFER) else { return Ok(dims) };
    let others = [&dims[..unknown], &dims[unknown + 1..]].concat();
    ensure!(!others.contains(&INFER), InvalidArgument, "dims", "at most one size to infer", "more");
    let known = others.iter().copied().fold(1, usize::saturating_mul);
    let count: usize = like.iter().product();
    let divides = known > 0 && count.is_multiple_of(known);
    ensure!(
        divides,
        ShapeMismatch,
        "dims",
        "sizes that divide {like:?}",
        "{others:?} and one to infer"
    );
    dims[unknown] = count / known;
    Ok(dims)
}

impl Tensor {
    /// The size of one axis.
    pub fn size(&self, axis: usize) -> Result<usize> {
        Ok(self.dims()[self.checked_axis(axis, "size")?])
    }

    /// Counts `axis` from the start, after checking it for the operation `name`.
    pub(crate) fn checked_axis(&self, axis: usize, name: &'static str) -> Result<usize> {
        let dims = self.dims();
        let checked = || {
            let axis = from_start(axis, dims.len())?;
            ensure!(axis < dims.len(), InvalidArgument, "axis", "one of {dims:?}", "{axis}");
            Ok(axis)
        };
        checked().map_err(|error| error.during(name))
    }

    /// Counts `axes` from the start, for the operation `name`, which checks them.
    pub(crate) fn axes_from_start(&self, axes: &[usize], name: &'static str) -> Result<Vec<usize>> {
        axes.iter()
            .map(|&axis| from_start(axis, self.rank()).map_err(|error| error.during(name)))
            .collect()
    }
}
