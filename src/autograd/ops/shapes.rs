//! Rearrangements that are made of views and copies.

use anydnn_kernels::LINE;

use super::along::resized;
use crate::autograd::axes::inferred;
use crate::autograd::graph::Tensor;
use crate::error::{Result, ensure};

impl Tensor {
    /// Joins tensors of equal dims along a new `axis`.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let x = Tensor::new([1.0, 2.0])?;
    /// assert_eq!(Tensor::stack([&x, &x.roll(1, 0)?], 1)?.to_values()?, [1.0, 2.0, 2.0, 1.0]);
    /// assert_eq!(x.repeat([2])?.to_values()?, [1.0, 2.0, 1.0, 2.0]);
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_values()?, [1.0, 1.0, 2.0, 2.0]);
    /// assert_eq!(x.select(0, -1)?.item()?, 2.0);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn stack<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, axis: usize) -> Result<Tensor> {
        let raised: Result<Vec<Tensor>> =
            tensors.into_iter().map(|tensor| tensor.unsqueeze(axis)).collect();
        raised
            .and_then(|raised| Tensor::concat(&raised, axis))
            .map_err(|error| error.during("stack"))
    }

    /// A view without `axis` if that has size 1, and else the same tensor.
    pub fn squeeze(&self, axis: usize) -> Result<Tensor> {
        let axis = self.checked_axis(axis, "squeeze")?;
        match self.dims()[axis] {
            1 => self.replace_axes(axis..axis + 1, &[]),
            _ => Ok(self.clone()),
        }
    }

    /// A view with `axis` split into axes of `sizes`, of which one may be [`INFER`](crate::INFER).
    pub fn unflatten(&self, axis: usize, sizes: impl AsRef<[usize]>) -> Result<Tensor> {
        let axis = self.checked_axis(axis, "unflatten")?;
        let dims = self.dims();
        inferred(sizes.as_ref(), &dims[axis..=axis])
            .and_then(|sizes| self.replace_axes(axis..axis + 1, &sizes))
            .map_err(|error| error.during("unflatten"))
    }

    /// A view of one `index` along `axis`, without that axis. A negative index counts from the end.
    pub fn select(&self, axis: usize, index: isize) -> Result<Tensor> {
        let checked = || {
            let len = self.size(axis)?;
            let at = if index < 0 { len.wrapping_add_signed(index) } else { index.unsigned_abs() };
            ensure!(at < len, InvalidArgument, "index", "one inside an axis of {len}", "{index}");
            self.slice(axis, at..=at)?.squeeze(axis)
        };
        checked().map_err(|error| error.during("select"))
    }

    /// The whole tensor this many times along each axis. Further counts in front make new axes.
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Result<Tensor> {
        let counts = counts.as_ref();
        let checked = || {
            let dims = self.dims();
            ensure!(
                counts.len() >= dims.len(),
                ShapeMismatch,
                "counts",
                "one for each of {dims:?}",
                "{counts:?}"
            );
            let raised = self.replace_axes(0..0, &vec![1; counts.len() - dims.len()])?;
            let mut repeated = (0..counts.len()).rev().filter(|&axis| counts[axis] != 1);
            repeated.try_fold(raised, |so_far, axis| so_far.copies(counts[axis], axis, axis))
        };
        checked().map_err(|error| error.during("repeat"))
    }

    /// Each index of `axis` this many times in a row.
    pub fn repeat_interleave(&self, count: usize, axis: usize) -> Result<Tensor> {
        let axis = self.checked_axis(axis, "repeat_interleave")?;
        self.copies(count, axis, axis + 1).map_err(|error| error.during("repeat_interleave"))
    }

    /// Makes `axis` `count` times as long, by joining it with a new one at `place`.
    fn copies(&self, count: usize, axis: usize, place: usize) -> Result<Tensor> {
        let raised = self.unsqueeze(place)?;
        let spread = raised.expand(resized(raised.dims(), place, count))?;
        spread.replace_axes(axis..axis + 2, &[self.dims()[axis].saturating_mul(count)])
    }

    /// The elements moved on by `shift` along `axis`. Those that leave at one end come back at the other.
    pub fn roll(&self, shift: isize, axis: usize) -> Result<Tensor> {
        let axis = self.checked_axis(axis, "roll")?;
        let len = self.dims()[axis];
        let moved = shift.rem_euclid(len.max(1) as isize) as usize;
        let parts = self.split_with_sizes([len - moved, moved], axis)?;
        Tensor::concat(parts.iter().rev(), axis)
    }

    /// Spreads `[N, C × factor², H, W]` out to `[N, C, H × factor, W × factor]`.
    ///
    /// ```
    /// let x = anydnn::Tensor::arange(8)?.reshape([1, 4, 1, 2])?;
    /// assert_eq!(x.pixel_shuffle(2)?.to_vec::<i64>()?, [0, 2, 1, 3, 4, 6, 5, 7]);
    /// assert!(x.pixel_shuffle(2)?.pixel_unshuffle(2)?.eq(&x)?.all()?);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Tensor> {
        let checked = || {
            let dims = self.dims();
            let area = factor.saturating_mul(factor);
            let fits = dims.len() == 4 && factor > 0 && dims[1].is_multiple_of(area);
            ensure!(fits, ShapeMismatch, "input", "dims [N, C × {factor}², H, W]", "{dims:?}");
            let [batch, channels, height, width] = [dims[0], dims[1] / area, dims[2], dims[3]];
            let cells =
                self.without_names().reshape([batch, channels, factor, factor, height, width])?;
            let sizes = [height, width].map(|size| size.saturating_mul(factor));
            match self.desc().is_channels_first() {
                true => cells
                    .permute([0, 1, 4, 2, 5, 3])?
                    .reshape([batch, channels, sizes[0], sizes[1]]),
                // With this many channels, first their transposition and then runs of them are fast copies.
                false if channels >= LINE => cells
                    .permute([0, 4, 5, 2, 3, 1])?
                    .to_layout("abx")?
                    .permute([0, 1, 3, 2, 4, 5])?
                    .reshape([batch, sizes[0], sizes[1], channels])?
                    .permute([0, 3, 1, 2]),
                false => with_rows_permuted(&cells.permute([0, 4, 5, 1, 2, 3])?, [2, 0, 3, 1])?
                    .reshape([batch, sizes[0], sizes[1], channels])?
                    .permute([0, 3, 1, 2]),
            }
        };
        checked().map_err(|error| error.during("pixel_shuffle"))
    }

    /// Undoes [`pixel_shuffle`](Self::pixel_shuffle).
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor> {
        let checked = || {
            let dims = self.dims();
            let fits =
                dims.len() == 4 && factor > 0 && dims[2..].iter().all(|size| size % factor == 0);
            ensure!(
                fits,
                ShapeMismatch,
                "input",
                "dims [N, C, H × {factor}, W × {factor}]",
                "{dims:?}"
            );
            let [batch, height, width] = [dims[0], dims[2] / factor, dims[3] / factor];
            let cells =
                self.without_names().reshape([batch, dims[1], height, factor, width, factor])?;
            let channels = dims[1] * factor * factor;
            match self.desc().is_channels_first() {
                true => {
                    cells.permute([0, 1, 3, 5, 2, 4])?.reshape([batch, channels, height, width])
                }
                false => with_rows_permuted(&cells.permute([0, 2, 3, 4, 5, 1])?, [1, 3, 0, 2])?
                    .reshape([batch, height, width, channels])?
                    .permute([0, 3, 1, 2]),
            }
        };
        checked().map_err(|error| error.during("pixel_unshuffle"))
    }
}

/// `[N, H, …]` with its last four axes in another `order`, and joined. Each of them may be too short for a
/// transposition, so one list of places serves all the rows.
fn with_rows_permuted(cells: &Tensor, order: [usize; 4]) -> Result<Tensor> {
    let row = &cells.dims()[2..];
    let places = Tensor::arange(row.iter().product())?.reshape(row)?.permute(order)?.flatten(0)?;
    cells.flatten(2)?.index_select(2, &places)
}
