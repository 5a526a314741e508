//! Floating-point options as parts of a cache key.

use std::hash::{Hash, Hasher};

/// A value with floating-point numbers in it.
pub trait Bits: Copy {
    /// What tells it from every other value, with each number as its bits.
    fn bits(self) -> impl Eq + Hash;
}

impl Bits for f32 {
    fn bits(self) -> impl Eq + Hash {
        self.to_bits()
    }
}

/// Compares a value by its [`Bits`], so that NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Debug)]
pub struct ByBits<T>(pub T);

impl<T: Bits> PartialEq for ByBits<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.bits() == other.0.bits()
    }
}

impl<T: Bits> Eq for ByBits<T> {}

impl<T: Bits> Hash for ByBits<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.bits().hash(state);
    }
}
