//! What each operator computes. `table.rs` lists them, each with a function that reads a node's attributes from a
//! [`Setup`](setup::Setup) and gives its kernel.

// What operators are written with.
mod cells;
mod epilogue;
mod planned;
pub(crate) mod setup;
pub(crate) mod stage;
mod table;
pub(crate) mod values;
mod views;
mod windows;

pub(super) mod arithmetic;
mod attention;
mod control;
pub(super) mod conv;
mod detection;
mod einsum;
pub(super) mod elementwise;
mod gather;
mod logic;
pub(super) mod norms;
mod pad;
mod pool;
mod pool_windows;
mod products;
pub(super) mod quantized;
mod random;
mod rearrange;
mod recurrent;
pub(super) mod reduce;
pub(super) mod resize;
mod sampling;
mod scalar;
mod scatter;
mod sequences;
mod shapes;
mod signal;
mod softmax;

pub(crate) use table::{MICROSOFT, OpType};
