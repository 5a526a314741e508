//! The parts of the `anydnn` command, shared with the project's benchmarks and tests.
//!
//! **This library is internal**, and may change in any release. The command's flags and output
//! are the stable interface.

#![forbid(unsafe_code)]

pub mod arguments;
pub mod case;
pub mod check;
mod files;
mod flags;
pub mod job;
mod lacking;
mod layout;
mod log_line;
mod onnx;
mod post_ops;
pub mod problem;
mod quantization;
mod report;
pub mod run;
pub mod timing;
