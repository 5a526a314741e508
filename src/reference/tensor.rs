//! Tensors as slices in row-major order.

use std::ops::Range;

use crate::error::{Error, Result, ensure};

pub(super) fn check_len<T>(name: &'static str, values: &[T], dims: &[usize]) -> Result<()> {
    let needed = dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let len = values.len();
    ensure!(Some(len) == needed, ShapeMismatch, name, "the elements of {dims:?}", "{len}");
    Ok(())
}

pub(super) fn zeros(dims: &[usize]) -> Result<Vec<f64>> {
    let len = dims.iter().fold(1usize, |len, &size| len.saturating_mul(size));
    let mut values = Vec::new();
    values
        .try_reserve_exact(len)
        .map_err(|_| Error::out_of_memory("result", len.saturating_mul(size_of::<f64>())))?;
    values.resize(len, 0.0);
    Ok(values)
}

/// Cuts `values` into a run of whole rows for each thread, and calls `work` with the numbers and the elements of each.
pub(super) fn on_all_threads(
    values: &mut [f64],
    row_len: usize,
    work: &(dyn Fn(Range<usize>, &mut [f64]) + Sync),
) {
    let row_len = row_len.max(1);
    #[cfg(feature = "rayon")]
    {
        use rayon::prelude::*;
        let rows = (values.len() / row_len).div_ceil(rayon::current_num_threads()).max(1);
        let runs = values.par_chunks_mut(rows * row_len).enumerate();
        runs.for_each(|(index, run)| work(index * rows..index * rows + run.len() / row_len, run));
    }
    #[cfg(not(feature = "rayon"))]
    work(0..values.len() / row_len, values);
}

/// The row-major position, in a tensor of dims `from`, of what is broadcast to position `at` of `to`.
pub(super) fn broadcast_position(mut at: usize, to: &[usize], from: &[usize]) -> usize {
    let mut position = 0;
    let mut stride = 1;
    for (&to_size, &from_size) in to.iter().rev().zip(from.iter().rev()) {
        position += at % to_size % from_size * stride;
        at /= to_size;
        stride *= from_size;
    }
    position
}

/// Both passes of a primitive that has one source and no weights.
#[derive(Clone, Debug)]
pub struct Passes {
    /// The result of the forward pass.
    pub dst: Vec<f64>,
    /// The result of the backward pass.
    pub diff_src: Vec<f64>,
}

// The tests spend most of their time in the loops below. Iterators would be several times slower in
// their lightly optimized build.

/// Each matrix of `rows` by `columns` in `values`, transposed.
pub(super) fn transposed<T: Copy + Into<f64>>(
    values: &[T],
    rows: usize,
    columns: usize,
) -> Result<Vec<f64>> {
    let mut result = zeros(&[values.len()])?;
    let mut at = 0;
    while at < values.len() {
        let row = at / columns % rows;
        let matrix = at - row * columns;
        let mut column = 0;
        while column < columns {
            result[matrix + column * rows + row] = values[at + column].into();
            column += 1;
        }
        at += columns;
    }
    Ok(result)
}

#[inline(always)]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut sum = 0.0;
    let mut at = 0;
    while at < a.len() {
        sum += a[at] * b[at];
        at += 1;
    }
    sum
}

#[inline(always)]
pub(super) fn add_scaled<T: Copy + Into<f64>>(sums: &mut [f64], factor: f64, terms: &[T]) {
    let mut at = 0;
    while at < sums.len() {
        sums[at] += factor * terms[at].into();
        at += 1;
    }
}
