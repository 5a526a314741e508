//! Two vectors as one, so that 8-lane instruction sets can work on whole cache lines, and so that
//! long chains of dependent operations go side by side.

use crate::format::Narrow;
use crate::simd::{Access, Rounding, Simd, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Doubled<S>(pub S);

#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(V, V);

/// Implements each method by calling it on both halves.
macro_rules! on_both {
    ($($method:ident($($argument:ident),*)),*) => {$(
        #[inline(always)]
        fn $method(self $(, $argument: Self)*) -> Self {
            Pair(self.0.$method($($argument.0),*), self.1.$method($($argument.1),*))
        }
    )*};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Vector> std::ops::$trait for Pair<V> {
            type Output = Self;
            on_both!($method(other));
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Vector for Pair<V> {
    on_both!(mul_add(factor, addend), at_least(floor), at_most(ceiling), or_nan_of(other));
    on_both!(if_less(other, then, otherwise), if_equal(other, then, otherwise));
    on_both!(sqrt(), low_bits_to_exponent(), integers_to_floats(), settled());

    #[inline(always)]
    fn rounded(self, rounding: Rounding) -> Self {
        Pair(self.0.rounded(rounding), self.1.rounded(rounding))
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let (low_mantissa, low_exponent) = self.0.split_exponent();
        let (high_mantissa, high_exponent) = self.1.split_exponent();
        (Pair(low_mantissa, high_mantissa), Pair(low_exponent, high_exponent))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0 + self.1).sum()
    }
}

impl<S: Simd> Doubled<S> {
    #[inline(always)]
    unsafe fn load_partial<T: Access<S>>(self, from: *const T, count: usize) -> Pair<S::V> {
        let Doubled(half) = self;
        // SAFETY: the halves add up to the `count` elements that the caller grants.
        unsafe {
            match count.checked_sub(S::LANES) {
                None => Pair(T::load_partial(half, from, count), half.zero()),
                Some(rest) => {
                    Pair(T::load(half, from), T::load_partial(half, from.add(S::LANES), rest))
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store_partial<T: Access<S>>(
        self,
        mut to: *mut T,
        mut count: usize,
        value: Pair<S::V>,
    ) {
        let mut rest = value.0;
        // SAFETY: the halves add up to the `count` elements that the caller grants.
        unsafe {
            if count >= S::LANES {
                T::store(self.0, to, value.0);
                to = to.add(S::LANES);
                count -= S::LANES;
                rest = value.1;
            }
            T::store_partial(self.0, to, count, rest);
        }
    }
}

impl<S: Simd> Simd for Doubled<S> {
    type V = Pair<S::V>;
    const LANES: usize = 2 * S::LANES;
    const REGISTERS: usize = S::REGISTERS / 2;

    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: the same contract.
        Doubled(unsafe { S::assume() })
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.enter(body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::V {
        Pair(self.0.splat(value), self.0.splat(value))
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const f32) -> Self::V {
        // SAFETY: the caller grants both halves.
        unsafe { Pair(self.0.load_f32(from), self.0.load_f32(from.add(S::LANES))) }
    }

    #[inline(always)]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> Self::V {
        // SAFETY: the same contract.
        unsafe { self.load_partial(from, count) }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: *mut f32, value: Self::V) {
        // SAFETY: the caller grants both halves.
        unsafe {
            self.0.store_f32(to, value.0);
            self.0.store_f32(to.add(S::LANES), value.1);
        }
    }

    #[inline(always)]
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: Self::V) {
        // SAFETY: the same contract.
        unsafe { self.store_partial(to, count, value) }
    }

    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: Self::V) {
        // SAFETY: the caller grants both halves, aligned, and fences.
        unsafe {
            self.0.stream_f32(to, value.0);
            self.0.stream_f32(to.add(S::LANES), value.1);
        }
    }
}

impl<S: Simd, T: Narrow + Access<S>> Access<Doubled<S>> for T {
    #[inline(always)]
    unsafe fn load(Doubled(half): Doubled<S>, from: *const T) -> Pair<S::V> {
        // SAFETY: the caller grants both halves.
        unsafe { Pair(T::load(half, from), T::load(half, from.add(S::LANES))) }
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Doubled<S>, from: *const T, count: usize) -> Pair<S::V> {
        // SAFETY: the same contract.
        unsafe { simd.load_partial(from, count) }
    }

    #[inline(always)]
    unsafe fn store(Doubled(half): Doubled<S>, to: *mut T, value: Pair<S::V>) {
        // SAFETY: the caller grants both halves.
        unsafe { T::store_two(half, to, value.0, value.1) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Doubled<S>, to: *mut T, count: usize, value: Pair<S::V>) {
        // SAFETY: the same contract.
        unsafe { simd.store_partial(to, count, value) }
    }
}
