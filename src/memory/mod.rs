//! Describing tensors in memory, and borrowing or owning their elements.
//!
//! A [`MemoryDesc`] maps logical indices to offsets. A [`View`] or [`ViewMut`] pairs one with a
//! slice. A [`Layout`] asks a primitive for a layout, or leaves the choice to it.

mod aligned;
#[cfg(feature = "buffer")]
mod buffer;
mod desc;
mod dtype;
mod layout;
mod parts;
mod tag;
mod transform;
mod view;

#[cfg(feature = "buffer")]
pub use buffer::Buffer;
pub use desc::MemoryDesc;
pub(crate) use dtype::Storage;
#[cfg(any(feature = "safetensors", feature = "onnx"))]
pub(crate) use dtype::sealed::Sealed as AnyElement;
pub use dtype::{DType, Element, Integer};
pub(crate) use layout::AsWritten;
pub use layout::Layout;
pub(crate) use parts::Digit;
pub use tag::MAX_RANK;
pub use view::{View, ViewMut};
