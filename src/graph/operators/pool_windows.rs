//! Where the windows of a pool lie, and whether the pooling primitive can place them.

use super::setup::Setup;
use super::windows::{Placed, Windows};
use crate::Tensor;
use crate::autograd::ops::pool;
use crate::error::{Result, error};
use crate::nn::PadMode;

/// The attributes that all pools have.
pub(super) struct PoolAttributes {
    windows: Windows,
    kernel: Vec<usize>,
    ceil_mode: bool,
}

/// The windows on one input. Axes are numbered among the spatial ones.
pub(super) struct PoolWindows {
    pub placed: Placed,
    inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl PoolAttributes {
    pub fn read(setup: &Setup<'_>) -> Result<PoolAttributes> {
        let windows = Windows::read(setup)?;
        let kernel: Vec<usize> = setup.required("kernel_shape")?;
        windows.explicit(&kernel)?;
        Ok(PoolAttributes { windows, kernel, ceil_mode: setup.or("ceil_mode", false)? })
    }

    pub fn place(&self, dims: &[usize]) -> Result<PoolWindows> {
        let kernel = &self.kernel;
        let placed = self.windows.place(dims, kernel)?;
        let count = |(axis, &size): (usize, &usize)| {
            window_count(&placed, axis, size, placed.after[axis], self.ceil_mode).ok_or_else(|| {
                error!(
                    ShapeMismatch,
                    "kernel_shape", "one that fits in {dims:?} with its padding", "{kernel:?}"
                )
            })
        };
        let outputs = dims[2..].iter().enumerate().map(count).collect::<Result<_>>()?;
        Ok(PoolWindows { placed, inputs: dims[2..].into(), outputs })
    }
}

/// The windows along an axis of `size` with this padding `after` it, unless none fits.
fn window_count(
    placed: &Placed,
    axis: usize,
    size: usize,
    after: usize,
    ceil_mode: bool,
) -> Option<usize> {
    let stride = placed.strides[axis];
    let end = size.checked_add(placed.before[axis])?;
    let overhang = if ceil_mode { stride - 1 } else { 0 };
    let last =
        end.checked_add(after)?.checked_add(overhang)?.checked_sub(placed.extent(axis))? / stride;
    // In ceil mode, a last window that starts after the input makes no output.
    Some(last + usize::from(!ceil_mode || last * stride < end)).filter(|&count| count > 0)
}

impl PoolWindows {
    pub fn is_dilated(&self) -> bool {
        self.placed.dilations.iter().any(|&dilation| dilation > 1)
    }

    /// Where the last window ends, from the start of the padding.
    fn end(&self, axis: usize) -> usize {
        (self.outputs[axis] - 1) * self.placed.strides[axis] + self.placed.extent(axis)
    }

    /// The primitive's form of the kernel and the strides, with this padding on both sides.
    pub fn with_padding(&self, padding: Option<Vec<usize>>, ceil_mode: bool) -> pool::Windows {
        let Placed { kernel, strides, .. } = &self.placed;
        pool::Windows { kernel: kernel.clone(), stride: Some(strides.clone()), padding, ceil_mode }
    }

    /// The same windows as the primitive places them, if it can. It pads both sides alike, by at most half the
    /// kernel, but one of its roundings often makes up for a different padding after the input.
    pub fn native(&self, counts_padding: bool) -> Option<pool::Windows> {
        let placed = &self.placed;
        let agrees = |axis: usize, ceil_mode: bool| {
            let size = self.inputs[axis];
            let before = placed.before[axis];
            let count = self.outputs[axis];
            let counted_end = |after: usize| self.end(axis).min(before + size + after);
            before <= placed.kernel[axis] / 2
                && window_count(placed, axis, size, before, ceil_mode) == Some(count)
                && (count - 1) * placed.strides[axis] < before + size
                && (!counts_padding || counted_end(before) == counted_end(placed.after[axis]))
        };
        let ceil_mode = [false, true]
            .into_iter()
            .find(|&ceil_mode| (0..self.inputs.len()).all(|axis| agrees(axis, ceil_mode)))?;
        Some(self.with_padding(Some(placed.before.clone()), ceil_mode))
    }

    /// `x` padded with `value`, or cut, to just what the windows cover.
    pub fn padded(&self, x: &Tensor, value: f32) -> Result<Tensor> {
        let sides = |axis: usize| {
            let before = self.placed.before[axis];
            [before as isize, self.end(axis).wrapping_sub(before + self.inputs[axis]) as isize]
        };
        x.pad(
            Vec::from_iter((0..self.inputs.len()).rev().flat_map(sides)),
            PadMode::Constant(value),
        )
    }

    /// The positions along a [`padded`](Self::padded) axis that each window reads: `[windows, kernel]`.
    pub fn taps(&self, axis: usize) -> Result<Tensor> {
        let multiples =
            |count: usize, step: usize| Tensor::arange_step(0, count as i64, 1)? * step as i64;
        let starts = multiples(self.outputs[axis], self.placed.strides[axis])?.unsqueeze(1)?;
        starts + multiples(self.placed.kernel[axis], self.placed.dilations[axis])?
    }

    /// For each window, the share of its taps that count in an average. What ceil mode adds never does.
    pub fn counted_shares(&self, counts_padding: bool) -> Result<Tensor> {
        (0..self.inputs.len()).try_fold(Tensor::ones([])?, |shares, axis| {
            let before = self.placed.before[axis];
            let end = before + self.inputs[axis];
            let counted =
                if counts_padding { 0..end + self.placed.after[axis] } else { before..end };
            let taps = self.taps(axis)?;
            let is_counted =
                taps.ge(counted.start as i64)?.logical_and(&taps.lt(counted.end as i64)?)?;
            shares.unsqueeze(axis)? * is_counted.floating()?.mean_over([1], false)?
        })
    }
}
