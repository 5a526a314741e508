//! Tokens: values of no size, which prove that an instruction set can run.

use super::vector::Vector;
use crate::format::LINE;

/// A token, with its operations on f32 in memory.
///
/// The loads and stores need a pointer that is valid for the lanes they touch: `count` of them for
/// the partial ones, where `count <= LANES`, else all. It must be aligned to an element, but
/// for [`load_f32`](Self::load_f32), which also reads groups of narrower elements.
pub(crate) trait Simd: Copy + 'static {
    type V: Vector;
    const LANES: usize;
    /// How many vectors fit the registers, as far as that is known.
    const REGISTERS: usize;
    /// Whether an FMA can take one lane of a register as a factor for all, so that one load serves four steps.
    const MULTIPLIES_BY_LANE: bool = false;

    /// # Safety
    /// This processor must have the instruction set.
    unsafe fn assume() -> Self;

    /// Calls `body` in a function of its own that may use this instruction set.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    fn splat(self, value: f32) -> Self::V;

    unsafe fn load_f32(self, from: *const f32) -> Self::V;
    /// The other lanes are zero.
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> Self::V;
    unsafe fn store_f32(self, to: *mut f32, value: Self::V);
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: Self::V);

    /// Four values, in the form that [`splat_lane`](Self::splat_lane) takes. Only an instruction set that
    /// [multiplies by lane](Self::MULTIPLIES_BY_LANE) has these two.
    #[inline(always)]
    unsafe fn load_quad(self, _from: *const f32) -> Self::V {
        unreachable!("it does not multiply by lane")
    }

    /// One of those four, in every lane.
    #[inline(always)]
    fn splat_lane(self, _quad: Self::V, _lane: usize) -> Self::V {
        unreachable!("it does not multiply by lane")
    }

    /// Stores the first `count` lanes, fewer than all, of each of several vectors.
    #[inline(always)]
    unsafe fn store_f32_tails<const N: usize>(
        self,
        to: [*mut f32; N],
        count: usize,
        values: [Self::V; N],
    ) {
        for i in 0..N {
            // SAFETY: the caller grants `count` elements at each.
            unsafe { self.store_f32_partial(to[i], count, values[i]) };
        }
    }

    /// Stores past the caches. `to` must be aligned to a vector, and a
    /// [`Fence`](crate::cpu::hints::Fence) must follow before anything else accesses the memory.
    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: Self::V) {
        // SAFETY: the caller's promise covers an ordinary store.
        unsafe { self.store_f32(to, value) }
    }

    #[inline(always)]
    fn zero(self) -> Self::V {
        self.splat(0.0)
    }

    /// `value` in the first `count` lanes, and `padding` in any others.
    #[inline(always)]
    fn first_lanes(self, count: usize, value: Self::V, padding: Self::V) -> Self::V {
        const NUMBERS: [f32; LINE] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if count >= Self::LANES {
            return value;
        }
        assert!(Self::LANES <= LINE);
        // SAFETY: the array has that many.
        let numbers = unsafe { self.load_f32(NUMBERS.as_ptr()) };
        numbers.if_less(self.splat(count as f32), value, padding)
    }
}

/// The token of an instruction set at the width of its registers.
pub(crate) trait Backend: Simd {
    /// The same instructions on [`LINE`] lanes.
    type Line: Simd;

    fn line(self) -> Self::Line;

    /// Lane `i` of the result is lane `lanes[i]` of `value`. Each must be below `LANES`.
    fn permute(self, value: Self::V, lanes: &[u32]) -> Self::V;
}

/// An instruction set that can transpose a square of `LANES` vectors.
pub(crate) trait Transpose: Backend {
    /// Transposes the first `LANES` vectors of `rows`.
    fn transpose(self, rows: &mut [Self::V; LINE]);
}

/// An instruction set that multiplies lanes which each hold two bf16 values.
#[cfg(target_arch = "x86_64")]
pub(crate) trait DotPairs: Backend {
    /// Adds the two products in each lane to `sum`.
    fn dot_pairs(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V;

    /// Widens the first or the `second` value in each lane.
    fn half_of_pairs(self, pairs: Self::V, second: bool) -> Self::V;
}
