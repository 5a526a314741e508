//! Running sums.

use super::{Along, Summand, unrolling, with_elements};
use crate::cpu::tuning::INDEX_TASK_ELEMENTS;
use crate::ranges::blocks;
use crate::{Resources, Slice, SliceMut};

/// The columns whose sums run side by side.
const COLUMNS: usize = 512;

/// Those whose sums stay in registers.
const FEW_COLUMNS: usize = 7;

impl Along {
    /// Each element of `dst` is the sum of `src` along the axis up to it, or from it on if `is_reversed`.
    /// The type is f32, which is summed in f64 as PyTorch does, or i64.
    pub fn cumulative_sum(
        self,
        src: Slice<'_>,
        is_reversed: bool,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let task_len = INDEX_TASK_ELEMENTS.next_multiple_of((self.len * self.inner).max(1));
        let cycles = dst.len();
        resources.for_each_chunk(dst, task_len, cycles, 0, &|task, dst, _| {
            let src = src.skip(task * task_len);
            with_elements!([F32, I64], src, dst => self.sum_matrices(src, is_reversed, dst))
        });
    }

    fn sum_matrices<T: Summand>(self, src: &[T], is_reversed: bool, dst: &mut [T]) {
        let Along { len, inner, .. } = self;
        let step = |total: &mut T::Wide, from: &T, to: &mut T| {
            *total = from.add_to(*total);
            *to = T::narrowed(*total);
        };
        let matrices = src.chunks_exact(len * inner).zip(dst.chunks_exact_mut(len * inner));
        if inner == 1 {
            for (from, to) in matrices {
                let (mut total, pairs) = (T::Wide::default(), from.iter().zip(to));
                match is_reversed {
                    true => pairs.rev().for_each(|(from, to)| step(&mut total, from, to)),
                    false => pairs.for_each(|(from, to)| step(&mut total, from, to)),
                }
            }
            return;
        } else if inner <= FEW_COLUMNS {
            return unrolling!(inner in 2 3 4 5 6 7 => for (from, to) in matrices {
                let mut totals = [T::Wide::default(); FEW_COLUMNS];
                for turn in 0..len {
                    let start = inner * if is_reversed { len - 1 - turn } else { turn };
                    (0..inner).for_each(|at| step(&mut totals[at], &from[start + at], &mut to[start + at]));
                }
            });
        }
        let mut totals = [T::Wide::default(); COLUMNS];
        for (from, to) in matrices {
            for columns in blocks(0..inner, COLUMNS) {
                let totals = &mut totals[..columns.len()];
                totals.fill(T::Wide::default());
                for turn in 0..len {
                    let start =
                        columns.start + inner * if is_reversed { len - 1 - turn } else { turn };
                    let pairs = from[start..].iter().zip(&mut to[start..]);
                    totals
                        .iter_mut()
                        .zip(pairs)
                        .for_each(|(total, (from, to))| step(total, from, to));
                }
            }
        }
    }
}
