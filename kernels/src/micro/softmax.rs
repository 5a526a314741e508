//! Softmax and its logarithm. Each set of values is read three times, from the cache: for its maximum,
//! for the sum of its exponentials, and for the results. An f32 output keeps the exponentials meanwhile.
//!
//! Where a set is adjacent, vectors run along it. Where sets are side by side, each has a lane.

use super::math::{self, LongSum};
use crate::format::{DataType, LINE, Slice, SliceMut};
use crate::simd::{Backend, Simd, Stored, Vector, entry};

/// Softmax along the middle axis of dense tensors of one type.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// The size of the outer axis.
    pub rows: usize,
    /// The number of values that are normalized together.
    pub len: usize,
    /// The size of the inner axis.
    pub inner: usize,
    /// Whether the result is the logarithm.
    pub log: bool,
}

/// Some columns of matrices in the kernel's type, whose rows are the values of a set.
pub(crate) struct SoftmaxColumns {
    /// The source of a forward pass, or the destination for a backward pass.
    pub input: *const u8,
    /// Only a backward pass reads it.
    pub diff_dst: *const u8,
    /// It may be equal to an input.
    pub output: *mut u8,
    pub len: usize,
    pub columns: usize,
    /// The elements between rows.
    pub pitch: usize,
    pub log: bool,
}

/// Needs memory that is valid for all that the columns describe.
pub(crate) type SoftmaxColumnsFn = unsafe fn(&SoftmaxColumns);

pub(crate) struct Kernels {
    /// These two need an inner axis of 1, and compute as many rows as their output has.
    pub forward: fn(Softmax, src: Slice<'_>, dst: SliceMut<'_>),
    pub backward: fn(Softmax, dst: Slice<'_>, diff_dst: Slice<'_>, diff_src: SliceMut<'_>),
    pub forward_columns: SoftmaxColumnsFn,
    pub backward_columns: SoftmaxColumnsFn,
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            forward: entry!(S, forward::<S, T>, problem, src, dst),
            backward: entry!(S, backward::<S, T>, problem, dst, diff_dst, diff_src),
            forward_columns: entry!(unsafe S, forward_columns::<S, T>, block),
            backward_columns: entry!(unsafe S, backward_columns::<S, T>, block),
        }
    }
}

/// `2 e^x`, which is zero only where `e^x` is too small for a normal number.
#[inline(always)]
fn twice_exp<S: Simd>(simd: S, x: S::V) -> S::V {
    math::scaled_exp::<S, 1>(simd, x)
}

#[inline(always)]
fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    Softmax { len, log, .. }: Softmax,
    src: Slice<'_>,
    dst: SliceMut<'_>,
) {
    let lowest = simd.splat(f32::NEG_INFINITY);
    let keeps_powers = !log && T::DTYPE == DataType::F32;
    for (src, dst) in T::of(src).chunks_exact(len).zip(T::of_mut(dst).chunks_exact_mut(len)) {
        let mut maxima = lowest;
        for src in src.chunks(S::LANES) {
            maxima = maxima.at_least(T::read_or(simd, src, lowest));
        }
        let maximum = simd.splat(math::largest_lane(simd, maxima));

        let mut sum = LongSum::new(simd);
        for (src, dst) in src.chunks(S::LANES).zip(dst.chunks_mut(S::LANES)) {
            let power = twice_exp(simd, T::read_or(simd, src, lowest) - maximum);
            sum.add(power);
            if keeps_powers {
                T::write(simd, dst, power);
            }
        }
        let sum = sum.total().sum();

        let normalizer = simd.splat(if log { (0.5 * sum).ln() } else { sum.recip() });
        for (src, dst) in src.chunks(S::LANES).zip(dst.chunks_mut(S::LANES)) {
            if keeps_powers {
                T::write(simd, dst, T::read(simd, dst) * normalizer);
                continue;
            }
            let shifted = T::read(simd, src) - maximum;
            let result =
                if log { shifted - normalizer } else { twice_exp(simd, shifted) * normalizer };
            T::write(simd, dst, result);
        }
    }
}

#[inline(always)]
fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    Softmax { len, log, .. }: Softmax,
    dst: Slice<'_>,
    diff_dst: Slice<'_>,
    diff_src: SliceMut<'_>,
) {
    for (row, diff_src) in T::of_mut(diff_src).chunks_exact_mut(len).enumerate() {
        let dst = &T::of(dst)[row * len..][..len];
        let diff_dst = &T::of(diff_dst)[row * len..][..len];
        let mut sum = LongSum::new(simd);
        for (y, dy) in dst.chunks(S::LANES).zip(diff_dst.chunks(S::LANES)) {
            let dy = T::read(simd, dy);
            sum.add(if log { dy } else { dy * T::read(simd, y) });
        }
        let sum = simd.splat(sum.total().sum() * if log { 0.5 } else { 1.0 });
        for (index, dx) in diff_src.chunks_mut(S::LANES).enumerate() {
            let y = T::read(simd, &dst[index * S::LANES..]);
            let dy = T::read(simd, &diff_dst[index * S::LANES..]);
            T::write(simd, dx, if log { dy - twice_exp(simd, y) * sum } else { y * (dy - sum) });
        }
    }
}

#[inline(always)]
unsafe fn forward_columns<S: Backend, T: Stored<S>>(simd: S, block: &SoftmaxColumns) {
    let SoftmaxColumns { len, columns, pitch, log, .. } = *block;
    let keeps_powers = !log && T::DTYPE == DataType::F32;
    // Rows that are far apart may share a set of the cache, so each line is used whole.
    let simd = simd.line();
    for vector in 0..columns.div_ceil(LINE) {
        let column = vector * LINE;
        let lanes = columns - column;
        // SAFETY: the caller grants these columns of every row.
        unsafe {
            let src = block.input.cast::<T>().add(column);
            let dst = block.output.cast::<T>().add(column);
            let mut maximum = simd.splat(f32::NEG_INFINITY);
            for row in 0..len {
                maximum = maximum.at_least(T::load_up_to(simd, src.add(row * pitch), lanes));
            }
            let mut sum = LongSum::new(simd);
            for row in 0..len {
                let power =
                    twice_exp(simd, T::load_up_to(simd, src.add(row * pitch), lanes) - maximum);
                sum.add(power);
                if keeps_powers {
                    T::store_up_to(simd, dst.add(row * pitch), lanes, power);
                }
            }
            let normalizer = match log {
                true => math::ln(simd, sum.total() * simd.splat(0.5)),
                false => simd.splat(1.0) / sum.total(),
            };
            for row in 0..len {
                if keeps_powers {
                    let power = T::load_up_to(simd, dst.add(row * pitch), lanes);
                    T::store_up_to(simd, dst.add(row * pitch), lanes, power * normalizer);
                    continue;
                }
                let shifted = T::load_up_to(simd, src.add(row * pitch), lanes) - maximum;
                let result =
                    if log { shifted - normalizer } else { twice_exp(simd, shifted) * normalizer };
                T::store_up_to(simd, dst.add(row * pitch), lanes, result);
            }
        }
    }
}

#[inline(always)]
unsafe fn backward_columns<S: Backend, T: Stored<S>>(simd: S, block: &SoftmaxColumns) {
    let SoftmaxColumns { len, columns, pitch, log, .. } = *block;
    let simd = simd.line();
    for vector in 0..columns.div_ceil(LINE) {
        let column = vector * LINE;
        let lanes = columns - column;
        // SAFETY: the caller grants these columns of every row.
        unsafe {
            let dst = block.input.cast::<T>().add(column);
            let diff_dst = block.diff_dst.cast::<T>().add(column);
            let diff_src = block.output.cast::<T>().add(column);
            let mut sum = LongSum::new(simd);
            for row in 0..len {
                let dy = T::load_up_to(simd, diff_dst.add(row * pitch), lanes);
                sum.add(if log {
                    dy
                } else {
                    dy * T::load_up_to(simd, dst.add(row * pitch), lanes)
                });
            }
            let sum = sum.total() * simd.splat(if log { 0.5 } else { 1.0 });
            for row in 0..len {
                let y = T::load_up_to(simd, dst.add(row * pitch), lanes);
                let dy = T::load_up_to(simd, diff_dst.add(row * pitch), lanes);
                let dx = if log { dy - twice_exp(simd, y) * sum } else { y * (dy - sum) };
                T::store_up_to(simd, diff_src.add(row * pitch), lanes, dx);
            }
        }
    }
}
