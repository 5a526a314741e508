//! The vector traits that every microkernel is written over.
//!
//! [`Simd::enter`] is the only function compiled with an instruction set's features. Whatever uses
//! vectors must be inlined into it: mark such functions and closures `#[inline(always)]`, and keep
//! vector operations out of iterator adaptors, or intrinsics turn into calls.

mod access;
mod doubled;
mod macros;
mod token;
mod vector;

pub(crate) use access::{Access, Movable, Stored};
pub(crate) use doubled::Doubled;
#[cfg(target_arch = "x86_64")]
pub(crate) use macros::arithmetic;
pub(crate) use macros::{entry, unrolled};
#[cfg(target_arch = "x86_64")]
pub(crate) use token::DotPairs;
pub(crate) use token::{Backend, Simd, Transpose};
pub(crate) use vector::Vector;
