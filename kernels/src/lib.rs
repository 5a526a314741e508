//! The SIMD kernels behind [anydnn](https://docs.rs/anydnn).
//!
//! **This crate is internal.** Anything in it may change in any release; depend on `anydnn`.
//!
//! It holds all of anydnn's `unsafe` code, behind entry points that are safe for any arguments: a
//! slice that is too short gives a panic or a wrong result, and never a stray access. `anydnn`
//! validates first, so that its users get errors instead. Offsets are computed with ordinary
//! arithmetic and checked where they become pointers.
//!
//! The modules are declared from the bottom up, and each group uses only those before it.

mod ranges;

pub mod cpu;
pub mod format;

pub mod runtime;
mod simd;

pub mod micro;

mod isa;

// The drivers: blocking, packing order and threading, for any instruction set and data type.
pub mod attention;
pub mod conv;
pub mod copy;
pub mod epilogue;
pub mod gemm;
pub mod index;
pub mod map;
pub mod norm;
pub mod optimizer;
pub mod pool;
pub mod quantized;
pub mod recurrent;
pub mod reduce;
pub mod remap;
pub mod rotary;
pub mod softmax;

pub use cpu::Features;
pub use format::{ChannelLayout, DataType, LINE, Slice, SliceMut, bf16, f16};
pub use isa::Cpu;
pub use runtime::{
    Helper, LendScratch, Region, Resources, Scratch, ScratchSize, Serial, Team, ThreadPool,
};
