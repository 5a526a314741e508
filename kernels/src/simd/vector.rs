//! Arithmetic on vectors.

use std::ops::{Add, Div, Mul, Sub};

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
    fn rounded(self, rounding: Rounding) -> Self;
    /// For a positive normal number, its mantissa, from 1 to 2, and its exponent.
    fn split_exponent(self) -> (Self, Self);
    /// The bits shifted left by 23, which moves the lowest ones into the exponent.
    fn low_bits_to_exponent(self) -> Self;
    /// The values of lanes whose bits are 32-bit integers.
    fn integers_to_floats(self) -> Self;
    /// The sum of the lanes, in a fixed order.
    fn sum(self) -> f32;

    /// `self`, but some NaN where `other` is one.
    #[inline(always)]
    fn or_nan_of(self, other: Self) -> Self {
        other.if_equal(other, self, other)
    }

    /// The same value, which the compiler must have computed before any load that follows. A tile that
    /// needs every register calls it between its rows, or an early load makes it spill. Calls also keep
    /// their order, so chains that are written side by side stay so.
    #[inline(always)]
    fn settled(self) -> Self {
        self
    }
}

/// A way to round to an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, and to the even one of two.
    Nearest,
    /// Towards minus infinity.
    Down,
    /// Towards infinity.
    Up,
    /// Towards zero.
    Inwards,
}
