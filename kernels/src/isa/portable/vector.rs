//! Arrays for vectors, which the compiler maps to whatever the target has.
//!
//! Lanes are written out, and inlining is only hinted, so that each operation is simplified once,
//! and not again in every kernel. That saves a tenth of the crate's build time.

use crate::format::{LINE, Narrow, Scalar};
use crate::simd::{Access, Backend, DotIntegers, Rounding, Simd, Transpose, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Portable<const N: usize>;

#[derive(Clone, Copy)]
pub(crate) struct Lanes<const N: usize>([f32; N]);

/// A vector whose lane `$lane` is `$value`.
macro_rules! lanes {
    ($lane:ident => $value:expr) => {
        lanes!(@ $lane, $value, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@ $lane:ident, $value:expr, $($index:literal)*) => {{
        let mut lanes = [0.0; N];
        $(if const { $index < N } {
            let $lane: usize = const { $index % N };
            lanes[$lane] = $value;
        })*
        Lanes(lanes)
    }};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<const N: usize> std::ops::$trait for Lanes<N> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                lanes!(i => self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<const N: usize> Vector for Lanes<N> {
    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Without the instruction, `f32::mul_add` is a slow library call.
        if cfg!(any(target_feature = "fma", target_arch = "aarch64")) {
            lanes!(i => self.0[i].mul_add(factor.0[i], addend.0[i]))
        } else {
            self * factor + addend
        }
    }

    #[inline]
    fn at_least(self, floor: Self) -> Self {
        self.if_less(floor, floor, self)
    }

    #[inline]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_less(self, ceiling, self)
    }

    #[inline]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanes!(i => if self.0[i] < other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanes!(i => if self.0[i] == other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn rounded(self, rounding: Rounding) -> Self {
        match rounding {
            Rounding::Nearest => lanes!(i => self.0[i].round_ties_even()),
            Rounding::Down => lanes!(i => self.0[i].floor()),
            Rounding::Up => lanes!(i => self.0[i].ceil()),
            Rounding::Inwards => lanes!(i => self.0[i].trunc()),
        }
    }

    #[inline]
    fn sqrt(self) -> Self {
        lanes!(i => self.0[i].sqrt())
    }

    #[inline]
    fn split_exponent(self) -> (Self, Self) {
        let mantissa = lanes!(i => f32::from_bits(self.0[i].to_bits() & 0x007f_ffff | 0x3f80_0000));
        (mantissa, lanes!(i => ((self.0[i].to_bits() >> 23) as i32 - 127) as f32))
    }

    #[inline]
    fn low_bits_to_exponent(self) -> Self {
        lanes!(i => f32::from_bits(self.0[i].to_bits() << 23))
    }

    #[inline]
    fn integers_to_floats(self) -> Self {
        lanes!(i => self.0[i].to_bits() as i32 as f32)
    }

    #[inline]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }
}

impl<const N: usize> Portable<N> {
    /// Not inlined: tails are rare, and their loops would bloat every kernel. So would a long conversion.
    #[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
    #[inline(never)]
    fn load_tail<T: Scalar>(from: &[T]) -> Lanes<N> {
        if let Some(whole) = from.first_chunk::<N>() {
            return lanes!(i => whole[i].to_f32());
        }
        lanes!(i => from.get(i).map_or(0.0, |value| value.to_f32()))
    }

    #[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
    #[inline(never)]
    fn store_tail<T: Scalar>(to: &mut [T], value: Lanes<N>) {
        to.iter_mut().zip(value.0).for_each(|(to, lane)| *to = T::from_f32(lane));
    }
}

impl<const N: usize> Simd for Portable<N> {
    type V = Lanes<N>;
    const LANES: usize = N;
    const REGISTERS: usize = 64 / N;

    #[inline]
    unsafe fn assume() -> Self {
        Portable
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // WebAssembly has no detection at run time. Every engine in use has had SIMD128 since 2023.
        #[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
        #[inline(never)]
        fn portably<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        portably(body)
    }

    #[inline]
    fn splat(self, value: f32) -> Lanes<N> {
        Lanes([value; N])
    }

    #[inline]
    unsafe fn load_f32(self, from: *const f32) -> Lanes<N> {
        // SAFETY: the caller grants `N` elements.
        Lanes(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> Lanes<N> {
        // SAFETY: the caller grants `count` elements.
        Self::load_tail(unsafe { std::slice::from_raw_parts(from, count) })
    }

    #[inline]
    unsafe fn store_f32(self, to: *mut f32, value: Lanes<N>) {
        // SAFETY: the caller grants `N` elements.
        unsafe { to.cast::<[f32; N]>().write(value.0) }
    }

    #[inline]
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: Lanes<N>) {
        // SAFETY: the caller grants `count` elements.
        Self::store_tail(unsafe { std::slice::from_raw_parts_mut(to, count) }, value);
    }
}

/// The converters: every type's own, lane by lane.
impl<const N: usize, T: Narrow> Access<Portable<N>> for T {
    #[inline]
    unsafe fn load(simd: Portable<N>, from: *const T) -> Lanes<N> {
        if const { !T::IS_SIMPLE } {
            // SAFETY: the caller grants `N` elements.
            return unsafe { T::load_partial(simd, from, N) };
        }
        // SAFETY: the caller grants `N` elements.
        let elements = unsafe { from.cast::<[T; N]>().read() };
        lanes!(i => elements[i].to_f32())
    }

    #[inline]
    unsafe fn load_partial(_: Portable<N>, from: *const T, count: usize) -> Lanes<N> {
        // SAFETY: the caller grants `count` elements.
        Portable::load_tail(unsafe { std::slice::from_raw_parts(from, count) })
    }

    #[inline]
    unsafe fn store(simd: Portable<N>, to: *mut T, value: Lanes<N>) {
        if const { !T::IS_SIMPLE } {
            // SAFETY: the caller grants `N` elements.
            return unsafe { T::store_partial(simd, to, N, value) };
        }
        // SAFETY: the caller grants `N` elements.
        unsafe { to.cast::<[T; N]>().write(value.0.map(T::from_f32)) }
    }

    #[inline]
    unsafe fn store_partial(_: Portable<N>, to: *mut T, count: usize, value: Lanes<N>) {
        // SAFETY: the caller grants `count` elements.
        Portable::store_tail(unsafe { std::slice::from_raw_parts_mut(to, count) }, value);
    }
}

impl<const N: usize> Backend for Portable<N> {
    type Line = Portable<LINE>;

    #[inline]
    fn line(self) -> Self::Line {
        Portable
    }

    #[inline]
    fn permute(self, value: Lanes<N>, lanes: &[u32]) -> Lanes<N> {
        lanes!(i => value.0[lanes[i] as usize % N])
    }
}

impl<const N: usize> Transpose for Portable<N> {
    #[inline]
    fn transpose(self, rows: &mut [Lanes<N>; LINE]) {
        let before = *rows;
        for (column, row) in rows.iter_mut().enumerate().take(N) {
            *row = lanes!(i => before[i].0[column]);
        }
    }
}

/// Pairs of 16-bit integers.
pub(crate) struct Words;

impl<const N: usize> DotIntegers<Portable<N>> for Words {
    type A = i16;
    type B = i8;
    const K_GROUP: usize = 2;

    #[inline]
    unsafe fn load(simd: Portable<N>, b: *const i8) -> Lanes<N> {
        // SAFETY: the caller grants a pair for each lane, and the widened pairs are a vector.
        unsafe {
            let words = b.cast::<[[i8; 2]; N]>().read().map(|pair| pair.map(i16::from));
            simd.load_f32(words.as_ptr().cast())
        }
    }

    #[inline]
    unsafe fn multiply_add(_: Portable<N>, a: Lanes<N>, b: Lanes<N>, sum: Lanes<N>) -> Lanes<N> {
        let product = |i: usize, shift: u32| {
            i32::from((a.0[i].to_bits() >> shift) as i16)
                * i32::from((b.0[i].to_bits() >> shift) as i16)
        };
        lanes!(i => f32::from_bits(sum.0[i].to_bits().wrapping_add_signed(product(i, 0).wrapping_add(product(i, 16)))))
    }
}
