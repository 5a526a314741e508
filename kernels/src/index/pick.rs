//! Picking elements by index, and putting them back. Sums go in the order of the indices, on any threads.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Along, Summand, unrolling, with_elements};
use crate::cpu::tuning::INDEX_TASK_ELEMENTS;
use crate::ranges::block;
use crate::runtime::SharedOutput;
use crate::{Cpu, LINE, Resources, Slice, SliceMut};

impl Along {
    /// `dst[o][j][i] = src[o][indices[j]][i]`, for any type.
    pub fn select(
        self,
        src: Slice<'_>,
        indices: &[i64],
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Along { len, inner, .. } = self;
        let cycles = dst.len() / inner.clamp(1, 4);
        self.for_each_part(indices.len(), INDEX_TASK_ELEMENTS, dst, cycles, resources, &|matrix, rows, dst| {
            let (src, indices, count) = (src.skip(matrix * len * inner), &indices[rows.clone()], rows.len());
            with_elements!([F32, Bf16 | F16, I64, I32, I8, U8 | Bool], src, dst => match inner {
                1 => unrolling!(count => copy_rows(src, len, indices[..count].iter().map(|&row| row as usize), 1, dst)),
                _ => unrolling!(inner in 2 3 4 5 6 7 8 => copy_rows(src, len, indices.iter().map(|&row| row as usize), inner, dst)),
            })
        });
    }

    /// `dst[o][j][i] = src[o][len - 1 - j][i]`, for any type.
    pub fn reverse(
        self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Along { len, inner, .. } = self;
        let cycles = dst.len() / 4;
        self.for_each_part(
            len,
            INDEX_TASK_ELEMENTS,
            dst,
            cycles,
            resources,
            &|matrix, rows, dst| {
                let (src, count) = (src.skip((matrix * len + len - rows.end) * inner), rows.len());
                match (src, dst) {
                    (Slice::F32(src), SliceMut::F32(dst)) if inner <= cpu.lanes() => {
                        (cpu.f32_passes().reverse)([count, inner], src, dst)
                    }
                    (src, dst) => with_elements!([F32, Bf16 | F16, I64, Bool], src, dst => {
                        unrolling!(inner in 1 => reverse_rows(src, count, inner, dst))
                    }),
                }
            },
        );
    }

    /// The gradient of [`select`](Self::select): `dst[o][k][i]` is the sum of `src[o][j][i]` for which
    /// `indices[j]` is `k`, unless that is `skipped`.
    pub fn add_selected(
        self,
        src: &[f32],
        indices: &[i64],
        skipped: Option<usize>,
        dst: &mut [f32],
        resources: &mut Resources<'_>,
    ) {
        let Along { outer, len, inner } = self;
        let cycles = (src.len() + dst.len()) / 2;
        // Each part of a matrix goes through all the indices, so there are no more than the threads need.
        let parts = resources.workers_for(cycles).div_ceil(outer.max(1));
        let whole = (INDEX_TASK_ELEMENTS / (len * inner).max(1)).max(1) * len;
        let task_rows = if parts > 1 { len.div_ceil(parts) } else { whole };
        resources.for_each_chunk(
            SliceMut::F32(dst),
            task_rows * inner,
            cycles,
            0,
            &|task, dst, _| {
                let dst = dst.f32s();
                dst.fill(0.0);
                let rows = task * task_rows..task * task_rows + dst.len() / inner;
                for matrix in rows.start / len..rows.end.div_ceil(len) {
                    let from = &src[matrix * indices.len() * inner..];
                    unrolling!(inner in 1 2 3 => for (from, &index) in from.chunks_exact(inner).zip(indices) {
                        let row = matrix * len + index as usize;
                        if rows.contains(&row) && skipped != Some(index as usize) {
                            let to = &mut dst[(row - rows.start) * inner..][..inner];
                            to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
                        }
                    })
                }
            },
        );
    }

    /// `dst[o][j][i] = src[o][indices[o][j][i]][i]`, for any type.
    pub fn gather(
        self,
        src: Slice<'_>,
        indices: &[i64],
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) -> InRange {
        let Along { outer, len, inner } = self;
        let count = indices.len() / (outer * inner).max(1);
        let in_range = AtomicBool::new(true);
        self.for_each_part(count, INDEX_TASK_ELEMENTS, dst, indices.len(), resources, &|matrix, rows, dst| {
            let src = src.skip(matrix * len * inner);
            let (indices, count) = (&indices[(matrix * count + rows.start) * inner..], rows.len());
            let done = with_elements!([F32, Bf16 | F16, I64, Bool], src, dst => match inner {
                1 => unrolling!(count in 1 => gather_rows(src, [len, count, 1], indices, dst)),
                _ => unrolling!(inner in 2 3 4 => gather_rows(src, [len, count, inner], indices, dst)),
            });
            in_range.fetch_and(done.is_some(), Relaxed);
        });
        in_range.into_inner()
    }

    /// `dst[o][indices[o][j][i]][i] += src[o][j][i]`, for f32 or i64. Unless it `adds`, it assigns, and the
    /// last one stays.
    pub fn scatter(
        self,
        src: Slice<'_>,
        indices: &[i64],
        adds: bool,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) -> InRange {
        let Along { outer, len, inner } = self;
        if indices.is_empty() {
            return true;
        }
        let count = indices.len() / (outer * inner);
        let task_matrices = (INDEX_TASK_ELEMENTS / (count * inner)).max(1);
        let groups = outer.div_ceil(task_matrices);
        // Columns never meet, so with few matrices the threads share those out.
        let workers = resources.workers_for(indices.len());
        let width = inner.div_ceil(workers.div_ceil(groups)).next_multiple_of(LINE);
        let bands = inner.div_ceil(width);
        assert!(src.dtype() == dst.dtype());
        let dst = SharedOutput::new(dst);
        let in_range = AtomicBool::new(true);
        resources.share(workers, groups * bands, 0, &|tasks, _| {
            for task in tasks {
                let part = Scattering {
                    dims: [len, count, inner],
                    matrices: block(outer, task_matrices, task / bands),
                    columns: block(inner, width, task % bands),
                    indices,
                    dst: &dst,
                };
                // SAFETY: each task has its own columns of its own matrices, and the types are equal.
                let done = unsafe {
                    match (src, adds) {
                        (Slice::F32(src), true) => part.run(src, Summand::plus),
                        (Slice::F32(src), false) => part.run(src, |_, new| new),
                        (src, true) => part.run(src.i64s(), Summand::plus),
                        (src, false) => part.run(src.i64s(), |_, new| new),
                    }
                };
                in_range.fetch_and(done.is_some(), Relaxed);
            }
        });
        in_range.into_inner()
    }
}

/// Whether all indices were in range. If not, the destination is left half done. The axis must not be empty.
pub type InRange = bool;

#[inline(always)]
fn checked(index: i64, len: usize) -> Option<usize> {
    ((index as u64) < len as u64).then_some(index as usize)
}

/// Copies those `rows` of each matrix of `src`, which has `len`.
#[inline(always)]
fn copy_rows<T: Copy>(
    src: &[T],
    len: usize,
    rows: impl ExactSizeIterator<Item = usize> + Clone,
    inner: usize,
    dst: &mut [T],
) {
    for (to, matrix) in dst.chunks_exact_mut(rows.len() * inner).zip(src.chunks_exact(len * inner))
    {
        for (to, row) in to.chunks_exact_mut(inner).zip(rows.clone()) {
            to.copy_from_slice(&matrix[row * inner..][..inner]);
        }
    }
}

#[inline(always)]
fn reverse_rows<T: Copy>(src: &[T], rows: usize, inner: usize, dst: &mut [T]) {
    for (to, from) in dst.chunks_exact_mut(rows * inner).zip(src.chunks_exact(rows * inner)) {
        for (to, from) in to.chunks_exact_mut(inner).zip(from.chunks_exact(inner).rev()) {
            to.copy_from_slice(from);
        }
    }
}

/// Matrices have `len` rows in `src`, and `count` in the others.
#[inline(always)]
fn gather_rows<T: Copy>(
    src: &[T],
    [len, count, inner]: [usize; 3],
    indices: &[i64],
    dst: &mut [T],
) -> Option<()> {
    let matrices = dst.chunks_exact_mut(count * inner).zip(indices.chunks_exact(count * inner));
    for ((to, indices), matrix) in matrices.zip(src.chunks_exact(len * inner)) {
        for (to, indices) in to.chunks_exact_mut(inner).zip(indices.chunks_exact(inner)) {
            for (column, (to, &index)) in to.iter_mut().zip(indices).enumerate() {
                *to = matrix[checked(index, len)? * inner + column];
            }
        }
    }
    Some(())
}

/// Some columns of some matrices of a scatter.
struct Scattering<'a> {
    /// The rows of a matrix in `dst`, those in the others, and the columns.
    dims: [usize; 3],
    matrices: Range<usize>,
    columns: Range<usize>,
    indices: &'a [i64],
    dst: &'a SharedOutput<'a>,
}

impl Scattering<'_> {
    /// # Safety
    /// Nothing else may access those elements of `dst`, whose type must be `T`.
    #[inline(always)]
    unsafe fn run<T: Copy>(&self, src: &[T], join: impl Fn(T, T) -> T) -> Option<()> {
        let [len, count, inner] = self.dims;
        let size = len.checked_mul(inner).expect("a matrix fits in memory");
        for matrix in self.matrices.clone() {
            let own = matrix * count * inner..(matrix + 1) * count * inner;
            let (from, indices) = (&src[own.clone()], &self.indices[own]);
            let start = matrix.saturating_mul(size);
            let to = self.dst.checked_address(start..start.saturating_add(size)).cast::<T>();
            let put = |value: T, index: i64, column: usize| {
                // SAFETY: the matrix was checked to be in `dst`, and the row and the column to be in it.
                unsafe {
                    let to = to.add(checked(index, len)? * inner + column);
                    *to = join(*to, value);
                }
                Some(())
            };
            if inner == 1 {
                from.iter().zip(indices).try_for_each(|(&value, &index)| put(value, index, 0))?;
                continue;
            }
            for (from, indices) in from.chunks_exact(inner).zip(indices.chunks_exact(inner)) {
                self.columns
                    .clone()
                    .try_for_each(|column| put(from[column], indices[column], column))?;
            }
        }
        Some(())
    }
}
