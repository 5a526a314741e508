//! The SIMD kernels behind [anydnn](https://docs.rs/anydnn).
//!
//! **This crate is internal.** Anything in it may change in any release; depend on `anydnn`.
//!
//! It holds all of anydnn's `unsafe` code, behind entry points that are safe for any arguments: a
//! slice that is too short gives a panic or a wrong result, and never a stray access. `anydnn`
//! validates first, so that its users get errors instead. Offsets are computed with ordinary
//! arithmetic and checked where they become pointers.

pub mod bf16;
pub mod conv;
pub mod copy;
mod cpu;
mod data;
pub mod epilogue;
pub mod gemm;
pub mod map;
pub mod norm;
pub mod optimizer;
mod parallel;
mod partials;
pub mod pool;
pub mod reduce;
mod region;
mod scratch;
mod simd;
pub mod softmax;
mod team;

pub use cpu::{Cpu, Isa};
pub use data::{Kind, Slice, SliceMut};
pub use parallel::{LendScratch, Resources, Serial, ThreadPool};
pub use region::Region;
pub use scratch::{Scratch, ScratchSize};
pub use simd::LINE;
pub use team::{Helper, Team};

/// Inputs of this many bytes are slow enough to arrive that prefetching them pays for its
/// instructions. At 3.6 MB it costs depthwise layers up to 25%, and at 12 MB it doubles their speed.
const PREFETCH_BYTES: usize = 4 << 20;

/// Outputs of this many bytes would not stay in cache until their next use, so they are written
/// with streaming stores, which spare the memory bus from reading them first.
const STREAMING_BYTES: usize = 8 << 20;

/// The number of elements that `count` items reach when they are `stride` apart and each spans
/// `inner`. Saturates, so that a bounds check fails instead of wrapping.
#[inline(always)]
fn reach(count: usize, stride: usize, inner: usize) -> usize {
    count.saturating_sub(1).saturating_mul(stride).saturating_add(inner)
}
