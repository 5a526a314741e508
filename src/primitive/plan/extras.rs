//! The optional arguments of an execution.

use std::fmt;

use crate::memory::View;
use crate::primitive::quantized::QuantizedOperands;

/// The optional arguments of an execution.
///
/// ```
/// use anydnn::memory::{View, ViewMut};
/// use anydnn::primitive::{Conv, Extras};
///
/// let plan = Conv::new([1, 1, 3], [1, 1, 2]).forward().activations("ncw").weights("oiw").plan()?;
/// let mut scratch = vec![0; plan.info().scratch_bytes()];
/// let mut dst = [0.0f32; 2];
/// plan.execute_with(
///     View::new(plan.src_desc(), &[1.0f32, 2.0, 3.0])?,
///     View::new(plan.weights_desc(), &[1.0f32, 1.0])?,
///     None,
///     ViewMut::new(plan.dst_desc(), &mut dst)?,
///     Extras::new().scratch(&mut scratch),
/// )?;
/// assert_eq!(dst, [3.0, 5.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Extras<'a> {
    pub(super) operands: &'a [View<'a>],
    pub(super) scratch: Option<&'a mut [u8]>,
    pub(super) quantized: Option<&'a QuantizedOperands<'a>>,
}

impl<'a> Extras<'a> {
    /// No operands, and scratch that the library keeps between executions.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tensors of the binary [post-ops](crate::primitive::PostOps), in their order.
    pub fn operands(self, operands: &'a [View<'a>]) -> Self {
        Extras { operands, ..self }
    }

    /// Working memory of the caller's, with any contents and alignment. See
    /// [`PlanInfo::scratch_bytes`](crate::primitive::PlanInfo::scratch_bytes) for its size.
    pub fn scratch(self, bytes: &'a mut [u8]) -> Self {
        Extras { scratch: Some(bytes), ..self }
    }

    pub(in crate::primitive) fn quantized(self, operands: &'a QuantizedOperands<'a>) -> Self {
        Extras { quantized: Some(operands), ..self }
    }
}

impl fmt::Debug for Extras<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch_bytes = self.scratch.as_ref().map(|bytes| bytes.len());
        f.debug_struct("Extras")
            .field("operands", &self.operands)
            .field("scratch_bytes", &scratch_bytes)
            .finish()
    }
}
