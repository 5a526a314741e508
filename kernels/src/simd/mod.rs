//! The vector traits that every microkernel is written over.
//!
//! [`Simd::enter`] is the only function compiled with an instruction set's features. Whatever uses
//! vectors must be inlined into it: mark such functions and closures `#[inline(always)]`, and keep
//! vector operations out of iterator adaptors, or intrinsics turn into calls.

mod access;
mod doubled;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
mod integers;
mod macros;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) mod pieces;
mod token;
mod vector;

pub(crate) use access::{Access, Movable, Stored};
pub(crate) use doubled::Doubled;
pub(crate) use integers::{DotIntegers, DotQuads, IntegerOperand};
#[cfg(target_arch = "x86_64")]
pub(crate) use macros::arithmetic;
pub(crate) use macros::{entry, unrolled};
#[cfg(target_arch = "x86_64")]
pub(crate) use token::DotPairs;
pub(crate) use token::{Backend, Simd, Transpose};
pub use vector::Rounding;
pub(crate) use vector::Vector;
