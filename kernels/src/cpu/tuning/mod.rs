//! Every block size and threshold. Those that differ between processors are in [`Tuning`].
//!
//! "Half" and "Double" give the change in time with the constant halved or doubled, and all others as they
//! are. Each is the geometric mean over one to six problems that were chosen to depend on the constant, timed
//! in turns on a Zen 3, on one thread unless it says two. Changes under 5% are within the noise. A gain there
//! may be a loss on other problems or processors, and with more threads.

mod conv;
mod depthwise;
mod gemm;
mod passes;
mod processors;
mod quantized;
mod sequences;
mod threads;

pub(crate) use conv::*;
pub(crate) use depthwise::*;
pub(crate) use gemm::*;
pub(crate) use passes::*;
pub(crate) use processors::*;
pub(crate) use quantized::*;
pub(crate) use sequences::*;
pub(crate) use threads::*;
