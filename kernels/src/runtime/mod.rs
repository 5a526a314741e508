//! What a kernel runs on: borrowed threads, scratch memory, and outputs that tasks share.

mod balance;
mod region;
mod scratch;
mod shared;
mod tasks;
mod team;

pub(crate) use balance::{Side, balanced_block};
pub use region::Region;
pub(crate) use scratch::Plain;
pub use scratch::{Scratch, ScratchSize};
pub(crate) use shared::SharedOutput;
pub use tasks::{LendScratch, Resources, Serial, Tasks, ThreadPool};
pub use team::{Helper, Team};
