#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(feature = "autograd")]
pub mod autograd;
mod error;
mod isa;
pub mod memory;
#[cfg(feature = "autograd")]
pub mod nn;
#[cfg(feature = "autograd")]
pub mod optim;
pub mod primitive;
pub mod reference;

#[cfg(feature = "autograd")]
pub use autograd::Tensor;
pub use error::{Error, ErrorKind, Result};
pub use isa::{Isa, set_max_isa};
