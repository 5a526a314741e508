//! Whether the thread records a graph.

use crate::runtime::context::Context;

/// Whether operations on this thread are being recorded for a backward pass.
pub fn is_recording() -> bool {
    !Context::current().no_grad
}

/// Runs `work` without recording a graph on this thread, which saves time and memory.
///
/// ```
/// use anydnn::{Tensor, autograd::no_grad};
///
/// let x = Tensor::ones([2])?.with_grad();
/// assert!(!no_grad(|| x.exp())?.requires_grad());
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn no_grad<R>(work: impl FnOnce() -> R) -> R {
    recording(false, work)
}

/// Runs `work` with a graph being recorded on this thread, even inside [`no_grad`] or a derivative.
///
/// ```
/// use anydnn::{Tensor, autograd::{enable_grad, no_grad}};
///
/// let x = Tensor::ones([2])?.with_grad();
/// assert!(no_grad(|| enable_grad(|| x.exp()))?.requires_grad());
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn enable_grad<R>(work: impl FnOnce() -> R) -> R {
    recording(true, work)
}

/// Runs `work` with recording turned on or off.
pub(super) fn recording<R>(on: bool, work: impl FnOnce() -> R) -> R {
    Context { no_grad: !on, ..Context::current() }.enter(work)
}

/// Runs `work` where no tracer sees it, so that it may read traced tensors. That suits printing and checking them,
/// which steer nothing.
pub(crate) fn untraced<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(feature = "onnx")]
    let work = || Context { is_off_tape: true, ..Context::current() }.enter(work);
    work()
}
