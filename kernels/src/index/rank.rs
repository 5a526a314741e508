//! The largest or smallest of each row, in order.
//!
//! Each value and its index make one integer key, which compares without branches and has no ties. Keys
//! that cannot be among the first are dropped as they come, so a few of many cost about one comparison each.

use std::ops::Not;

use super::{Along, unrolling};
use crate::cpu::tuning::INDEX_TASK_ELEMENTS;
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::extreme::{BAND, Columns, ordered};
use crate::runtime::Plain;
use crate::{Cpu, Resources, ScratchSize, Slice, SliceMut};

/// Finds the first `count` of each dense row. NaN is the largest, and equal values keep their order.
#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    /// The length of a row.
    pub len: usize,
    /// At most `len`.
    pub count: usize,
    /// Whether the largest come first.
    pub is_descending: bool,
}

/// The candidates that are gathered, beyond twice the count, before the worse half is dropped.
const SLACK: usize = 32;

/// Up to this count, each key finds its place among the best so far at once.
const FEW: usize = 8;

/// In rows that are longer, so few keys get a place that a branch is the faster way to pass the others over.
const SHORT_ROW: usize = 16;

/// Rows up to this length are transposed, to find their largest values.
const TRANSPOSED_ROW: usize = 64;

impl Along {
    /// Stores for each column of each matrix the first row with its largest value. The axis
    /// must have from 1 to `u32::MAX` elements.
    pub fn find_largest(
        self,
        cpu: Cpu,
        src: &[f32],
        places: &mut [i64],
        resources: &mut Resources<'_>,
    ) {
        let Along { outer, len, inner } = self;
        let results = Along { outer, len: inner, inner: 1 };
        let task_len = (INDEX_TASK_ELEMENTS / len).max(if inner > 1 { 256 } else { 1 });
        let kernel = cpu.f32_passes().find_largest;
        results.for_each_part(
            inner,
            task_len,
            SliceMut::I64(places),
            src.len() / 2,
            resources,
            &|matrix, columns, places| {
                let src = &src[matrix * len * inner + columns.start..];
                if inner > 1 || len > TRANSPOSED_ROW {
                    return kernel(
                        Columns { rows: len, columns: columns.len(), pitch: inner },
                        src,
                        places.i64s(),
                    );
                }
                // Each short row gets a lane.
                let lanes = &mut [0.0; TRANSPOSED_ROW * BAND / 2];
                for (places, src) in
                    places.i64s().chunks_mut(BAND / 2).zip(src.chunks(len * BAND / 2))
                {
                    let count = places.len();
                    LoopNest::matrix(
                        Loop { count: len, from: 1, to: count },
                        Loop { count, from: len, to: 1 },
                    )
                    .copy(cpu, Slice::F32(src), SliceMut::F32(lanes));
                    kernel(Columns { rows: len, columns: count, pitch: count }, lanes, places);
                }
            },
        );
    }
}

impl Ranking {
    fn candidates(&self) -> usize {
        self.len.min(2 * self.count + SLACK)
    }

    /// The scratch that `run` needs.
    pub fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_each::<u128>(self.candidates())
    }

    /// Stores the indices for each row of `src`, which is f32 or i64.
    pub fn run(&self, src: Slice<'_>, indices: &mut [i64], resources: &mut Resources<'_>) {
        let Ranking { len, count, is_descending } = *self;
        assert!(count <= len);
        let task_rows = (INDEX_TASK_ELEMENTS / len.max(1)).max(1);
        let cycles = src.len().saturating_mul(2) + indices.len().saturating_mul(32);
        let bytes = self.scratch().per_worker();
        let flip = if is_descending { u64::MAX } else { 0 };
        resources.for_each_chunk(
            SliceMut::I64(indices),
            task_rows * count,
            cycles,
            bytes,
            &|task, to, mut scratch| {
                let wide =
                    |order: u64, index: usize| u128::from(order ^ flip) << 64 | index as u128;
                let of_wide = |key: u128| key as i64;
                match src.skip(task * task_rows * len) {
                    Slice::I64(src) => {
                        let key = |value: i64, index| wide(value as u64 ^ 1 << 63, index);
                        self.rank(src, key, of_wide, scratch.take(self.candidates()), to.i64s())
                    }
                    src if u32::try_from(len).is_ok() => {
                        let key =
                            |value, index| (u64::from(ordered(value)) ^ flip) << 32 | index as u64;
                        let index = |key: u64| i64::from(key as u32);
                        self.rank(
                            src.f32s(),
                            key,
                            index,
                            scratch.take(self.candidates()),
                            to.i64s(),
                        )
                    }
                    src => {
                        let key = |value, index| wide(ordered(value).into(), index);
                        self.rank(
                            src.f32s(),
                            key,
                            of_wide,
                            scratch.take(self.candidates()),
                            to.i64s(),
                        )
                    }
                }
            },
        );
    }

    fn rank<T: Copy, K: Plain + Ord + Not<Output = K> + From<u8>>(
        &self,
        src: &[T],
        key_of: impl Fn(T, usize) -> K,
        index_of: impl Fn(K) -> i64,
        keys: &mut [K],
        indices: &mut [i64],
    ) {
        let Ranking { len, count, .. } = *self;
        let last = !K::from(0);
        for (row, indices) in src.chunks_exact(len).zip(indices.chunks_exact_mut(count)) {
            let mut all = row.iter().enumerate().map(|(index, &value)| key_of(value, index));
            if count <= FEW {
                unrolling!(count in 1 2 3 4 5 6 7 8 => {
                    let mut best = [last; FEW];
                    for mut key in all {
                        if len <= SHORT_ROW || key < best[count - 1] {
                            for held in &mut best[..count] {
                                (*held, key) = (key.min(*held), key.max(*held));
                            }
                        }
                    }
                    indices[..count].iter_mut().zip(best).for_each(|(index, key)| *index = index_of(key));
                });
                continue;
            }
            keys.iter_mut().zip(&mut all).for_each(|(to, key)| *to = key);
            let mut held = keys.len();
            while held > count {
                let (_, &mut limit, _) = keys[..held].select_nth_unstable(count - 1);
                held = count;
                for (to, key) in
                    keys[count..].iter_mut().zip(all.by_ref().filter(|&key| key < limit))
                {
                    *to = key;
                    held += 1;
                }
            }
            keys[..count].sort_unstable();
            indices.iter_mut().zip(&*keys).for_each(|(index, &key)| *index = index_of(key));
        }
    }
}
