//! Keeping some elements, of any type.

use super::with_elements;
use crate::cpu::tuning::INDEX_TASK_ELEMENTS;
use crate::{Resources, Slice, SliceMut};

/// Each element of `dst` is that of `then` where `mask` is not 0, and else that of `otherwise`.
pub fn choose(
    mask: &[u8],
    then: Slice<'_>,
    otherwise: Slice<'_>,
    dst: SliceMut<'_>,
    resources: &mut Resources<'_>,
) {
    fn zipped<T: Copy>(mask: &[u8], then: &[T], otherwise: &[T], dst: &mut [T]) {
        for ((to, &flag), (&then, &otherwise)) in
            dst.iter_mut().zip(mask).zip(then.iter().zip(otherwise))
        {
            *to = std::hint::select_unpredictable(flag != 0, then, otherwise);
        }
    }
    resources.for_each_chunk(dst, INDEX_TASK_ELEMENTS, mask.len() / 2, 0, &|task, dst, _| {
        let first = task * INDEX_TASK_ELEMENTS;
        let (mask, then, otherwise) = (&mask[first..], then.skip(first), otherwise.skip(first));
        with_elements!([F32, Bf16 | F16, I64, Bool], then | otherwise, dst => zipped(mask, then, otherwise, dst))
    });
}

/// Fills `dst` with a row of `classes` for each of `indices`, which is 1 at that index and else 0.
pub fn one_hot(indices: &[i64], classes: usize, dst: SliceMut<'_>, resources: &mut Resources<'_>) {
    let (task_rows, cycles) = ((INDEX_TASK_ELEMENTS / classes.max(1)).max(1), dst.len() / 2);
    resources.for_each_chunk(dst, task_rows * classes, cycles, 0, &|task, dst, _| {
        let rows = dst.i64s();
        rows.fill(0);
        for (row, &index) in rows.chunks_exact_mut(classes).zip(&indices[task * task_rows..]) {
            row[index as usize] = 1;
        }
    });
}

/// One side of a diagonal, in each of some dense matrices.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// The rows and the columns of a matrix.
    pub dims: [usize; 2],
    /// The left side of row `i` ends before column `i` plus this.
    pub diagonal: isize,
    /// Whether that side is kept, and not the other.
    pub keeps_left: bool,
}

impl Triangle {
    /// Copies that side, and stores zeros in the other.
    pub fn keep(self, src: Slice<'_>, dst: SliceMut<'_>, resources: &mut Resources<'_>) {
        let task_rows = (INDEX_TASK_ELEMENTS / self.dims[1].max(1)).max(1);
        let (task_len, cycles) = (task_rows * self.dims[1], dst.len() / 4);
        resources.for_each_chunk(dst, task_len, cycles, 0, &|task, dst, _| {
            let src = src.skip(task * task_len);
            with_elements!([F32, Bf16 | F16, I64, Bool], src, dst => self.keep_rows(task * task_rows, src, dst))
        });
    }

    fn keep_rows<T: Copy + Default>(self, first_row: usize, src: &[T], dst: &mut [T]) {
        let [rows, columns] = self.dims;
        dst.fill(T::default());
        let numbers = (first_row % rows..rows).chain((0..rows).cycle());
        for ((to, from), row) in
            dst.chunks_exact_mut(columns).zip(src.chunks_exact(columns)).zip(numbers)
        {
            let boundary = row.saturating_add_signed(self.diagonal).min(columns);
            let kept = if self.keeps_left { 0..boundary } else { boundary..columns };
            to[kept.clone()].copy_from_slice(&from[kept]);
        }
    }
}
