//! How values lie in memory: data types, slices of them, and the shapes that kernels share.

pub mod bf16;
mod columns;
mod data_type;
mod element;
pub mod f16;
mod image;
mod matrix;
mod operand;

pub(crate) use columns::ColumnBlocks;
pub use columns::{ChannelLayout, ColumnStrides};
pub use data_type::{DataType, Slice, SliceMut};
pub(crate) use element::{Bits16, Element, Narrow, Scalar};
pub use image::Axis;
pub(crate) use image::Image;
pub use matrix::{Strides, WeightFormat};
pub(crate) use operand::OutputRow;
pub use operand::{Broadcast, Operand};

/// The f32 values in a cache line: the channel block of every packed layout, and the width of every
/// panel, on every instruction set.
pub const LINE: usize = 16;
