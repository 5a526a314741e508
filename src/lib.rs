#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod isa;
pub mod memory;
pub mod primitive;
pub mod reference;

pub use error::{Error, ErrorKind, Result};
pub use isa::{Isa, set_max_isa};
