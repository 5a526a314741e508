//! The vector trait that every kernel is written over, and its back ends.
//!
//! [`Simd::enter`] is the only function compiled with an instruction set's features. Whatever uses
//! vectors must be inlined into it: mark such functions and closures `#[inline(always)]`, and keep
//! vector operations out of iterator adaptors, or intrinsics turn into calls.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "x86_64")]
mod doubled;
mod element;
pub(crate) mod math;
pub(crate) mod portable;

use std::ops::{Add, Div, Mul, Sub};

pub(crate) use element::Element;

/// The f32 values in a cache line: the channel block of every packed layout, on every ISA.
pub const LINE: usize = 16;

/// f32 lanes in a register. A value exists only where its instructions can run.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `self * factor + addend`, fused where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The larger of `self` and `floor`. A NaN in `self` stays.
    fn at_least(self, floor: Self) -> Self;
    /// The smaller of `self` and `ceiling`. A NaN in `self` stays.
    fn at_most(self, ceiling: Self) -> Self;
    /// `then` where `self < other`, else `otherwise`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// `then` where `self == other`, else `otherwise`.
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn sqrt(self) -> Self;
    /// For a positive normal number, its mantissa, from 1 to 2, and its exponent.
    fn split_exponent(self) -> (Self, Self);
    /// The bits shifted left by 23, which moves the lowest ones into the exponent.
    fn low_bits_to_exponent(self) -> Self;
    /// The sum of the lanes, in a fixed order.
    fn sum(self) -> f32;
}

/// A token that proves that an instruction set can run, with its memory operations.
///
/// The `unsafe` methods need a pointer that is valid for the lanes they touch: `count` of them for
/// the partial ones, where `count <= LANES`, else all. It must be aligned to an element, but
/// for [`load_f32`](Self::load_f32), which also reads pairs of bf16.
pub(crate) trait Simd: Copy {
    type V: Vector;
    const LANES: usize;

    /// Calls `body` in a function of its own that may use this instruction set.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    fn splat(self, value: f32) -> Self::V;

    unsafe fn load_f32(self, from: *const f32) -> Self::V;
    unsafe fn load_bf16(self, from: *const u16) -> Self::V;
    /// The other lanes are zero.
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> Self::V;
    /// The other lanes are zero.
    unsafe fn load_bf16_partial(self, from: *const u16, count: usize) -> Self::V;
    unsafe fn store_f32(self, to: *mut f32, value: Self::V);
    unsafe fn store_bf16(self, to: *mut u16, value: Self::V);
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: Self::V);
    unsafe fn store_bf16_partial(self, to: *mut u16, count: usize, value: Self::V);

    /// Stores the same part, less than all, of several vectors, which spares some ISAs repeated branches.
    #[inline(always)]
    unsafe fn store_f32_partials<const N: usize>(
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

    /// Stores two vectors in a row, which some ISAs round more cheaply together.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn store_bf16_pair(self, to: *mut u16, low: Self::V, high: Self::V) {
        // SAFETY: the caller grants room for both.
        unsafe {
            self.store_bf16(to, low);
            self.store_bf16(to.add(Self::LANES), high);
        }
    }

    /// Stores past the caches. `to` must be aligned to a vector, and a [`Fence`] must follow before
    /// anything else accesses the memory.
    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: Self::V) {
        // SAFETY: the caller's promise covers an ordinary store.
        unsafe { self.store_f32(to, value) }
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    #[inline(always)]
    fn zero(self) -> Self::V {
        self.splat(0.0)
    }

    /// The first lanes from the start of `from`, and zeros past its end.
    #[inline(always)]
    fn read<T: Element>(self, from: &[T]) -> Self::V {
        // SAFETY: no more lanes are read than the slice has.
        unsafe { T::load_up_to(self, from.as_ptr(), from.len()) }
    }

    /// Like [`read`](Self::read), with `padding` past the end.
    #[inline(always)]
    fn read_or<T: Element>(self, from: &[T], padding: Self::V) -> Self::V {
        if from.len() >= Self::LANES {
            return self.read(from);
        }
        let lanes: [f32; LINE] = std::array::from_fn(|lane| lane as f32);
        self.read(&lanes).if_less(self.splat(from.len() as f32), self.read(from), padding)
    }

    /// Writes as many lanes as fit at the start of `to`.
    #[inline(always)]
    fn write<T: Element>(self, to: &mut [T], value: Self::V) {
        // SAFETY: no more lanes are written than the slice has.
        unsafe { T::store_up_to(self, to.as_mut_ptr(), to.len(), value) }
    }
}

/// An instruction set as the kernels see it: its vectors, and the tiles that fit its registers.
pub(crate) trait Backend: Simd {
    /// The same instructions on [`LINE`] lanes.
    type Line: Simd;
    const TILES: Tiles;

    /// Panics if `cpu` does not have this instruction set.
    fn new(cpu: crate::Cpu) -> Self;

    fn line(self) -> Self::Line;

    /// Lane `i` of the result is lane `lanes[i]` of `value`. Each must be below `LANES`.
    fn permute(self, value: Self::V, lanes: &[u32]) -> Self::V;

    /// Adds the two products of the bf16 pairs in each lane to `sum`, given that
    /// [`Tiles::bf16_pairs`] is set.
    #[inline(always)]
    fn dot_pairs(self, _a: Self::V, _b: Self::V, _sum: Self::V) -> Self::V {
        unreachable!("this instruction set has no bf16 dot product")
    }

    /// Widens the first or the `second` of the bf16 pair in each lane, on the same condition.
    #[inline(always)]
    fn half_of_pairs(self, _pairs: Self::V, _second: bool) -> Self::V {
        unreachable!("this instruction set has no bf16 pairs")
    }
}

/// The register tiles of one instruction set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiles {
    /// The lanes of a vector.
    pub lanes: usize,
    /// The most columns that the window of a sliding depthwise kernel can have.
    pub sliding_taps: usize,
    /// The most line-wide sums that the packed depthwise kernel keeps.
    pub line_sums: usize,
    /// The width, in vectors, of the main GEMM tile.
    pub gemm_vectors: usize,
    /// The most rows of a GEMM tile that is 1, 2, 3 or 4 vectors wide; 0 if there is no such tile.
    pub gemm_rows: [usize; 4],
    /// How many rows of unpacked weights are read side by side, and how many bytes ahead they are
    /// fetched: for a product that memory bounds, and for one with a few more rows.
    pub streams: [(usize, usize); 2],
    /// The most rows of an f32 product that memory bounds.
    pub memory_bound_rows: usize,
    /// The rows and columns of the dot-product tile.
    pub dot_tile: (usize, usize),
    /// Whether [`Backend::dot_pairs`] exists.
    pub bf16_pairs: bool,
}

impl Tiles {
    /// For 16 registers of 8 lanes.
    const NARROW: Tiles = Tiles {
        lanes: 8,
        sliding_taps: 7,
        line_sums: 7,
        gemm_vectors: 2,
        gemm_rows: [6, 6, 4, 0],
        streams: [(8, 0), (16, 192)],
        memory_bound_rows: 4,
        dot_tile: (4, 3),
        bf16_pairs: false,
    };

    /// For 32 registers of 16 lanes.
    const WIDE: Tiles = Tiles {
        lanes: 16,
        sliding_taps: 7,
        line_sums: 14,
        gemm_vectors: 4,
        gemm_rows: [12, 6, 6, 6],
        streams: [(32, 512), (16, 1024)],
        memory_bound_rows: 1,
        dot_tile: (6, 4),
        bf16_pairs: false,
    };

    #[inline]
    pub fn of(cpu: crate::Cpu) -> Tiles {
        fn tiles<S: Backend>(_: S) -> Tiles {
            S::TILES
        }
        dispatch!(bf16: cpu, simd => tiles(simd))
    }
}

/// Evaluates `$body` with `$simd` bound to the token of a [`Cpu`](crate::Cpu).
///
/// Only the `bf16:` form tells AVX-512 BF16 from AVX-512, so f32 code is not compiled for both.
macro_rules! dispatch {
    (bf16: $cpu:expr, $simd:ident => $body:expr) => {
        match $cpu {
            #[cfg(target_arch = "x86_64")]
            cpu if cpu.isa() == $crate::Isa::Avx512Bf16 => {
                let $simd = <$crate::simd::avx512::Avx512<true> as $crate::simd::Backend>::new(cpu);
                $body
            }
            cpu => $crate::simd::dispatch!(cpu, $simd => $body),
        }
    };
    (narrow: $cpu:expr, $simd:ident => $body:expr) => {
        match $cpu {
            #[cfg(target_arch = "x86_64")]
            cpu if cpu.isa() >= $crate::Isa::Avx2 => {
                let $simd = <$crate::simd::avx2::Avx2 as $crate::simd::Backend>::new(cpu);
                $body
            }
            _ => {
                let $simd = $crate::simd::portable::BASELINE;
                $body
            }
        }
    };
    ($cpu:expr, $simd:ident => $body:expr) => {
        match $cpu {
            #[cfg(target_arch = "x86_64")]
            cpu if cpu.isa() >= $crate::Isa::Avx512 => {
                let $simd = <$crate::simd::avx512::Avx512<false> as $crate::simd::Backend>::new(cpu);
                $body
            }
            cpu => $crate::simd::dispatch!(narrow: cpu, $simd => $body),
        }
    };
}
pub(crate) use dispatch;

/// Repeats `$body` with the constant `$index` going from 0 to 31, as far as it is below `$count`.
/// Tiles stay in registers only if every index is a constant, and the optimizer gives up on
/// unrolling loops that are this long.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        $crate::simd::unrolled!(@ $index, $count, $body,
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    (@ $index:ident, $count:expr, $body:block, $($value:literal)*) => {{
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body
        })*
    }};
}
pub(crate) use unrolled;

/// Like `std::array::from_fn`, which takes long to compile and is not always inlined.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn tabulate<T: Copy, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [value(0); N];
    for index in 1..N {
        values[index] = value(index);
    }
    values
}

/// Implements `+`, `-`, `*` and `/` for a wrapper of an x86 vector.
#[cfg(target_arch = "x86_64")]
macro_rules! arithmetic {
    ($vector:ident: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector exists only where its instructions do.
                $vector(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use arithmetic;

/// Asks for the line at `address` to be brought into the nearest cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}

/// Like [`prefetch`], into the second-level cache, for data that is needed later.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}

/// Stops the compiler from moving loads across this point. It emits no instruction, and keeps a
/// tile that fills the registers from spilling.
#[inline(always)]
pub(crate) fn keep_order() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// When it is dropped, even by a panic, it orders this thread's streaming stores before whatever
/// follows. Every job that [`Resources`](crate::Resources) runs has one.
pub(crate) struct Fence;

impl Drop for Fence {
    #[inline(always)]
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// A back end that can transpose a square of `LANES` vectors.
pub(crate) trait Transpose: Simd {
    /// Transposes the first `LANES` vectors of `rows`.
    fn transpose(self, rows: &mut [Self::V; LINE]);
}
