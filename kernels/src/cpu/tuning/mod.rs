//! Every block size and threshold. Those that differ between processors are in [`Tuning`].

mod conv;
mod depthwise;
mod gemm;
mod passes;
mod processors;
mod threads;

pub(crate) use conv::*;
pub(crate) use depthwise::*;
pub(crate) use gemm::*;
pub(crate) use passes::*;
pub(crate) use processors::*;
pub(crate) use threads::*;
