//! Operations that are fused into a primitive's store.

use std::fmt;

use super::Activation;
use super::bits::ByBits;
use crate::memory::MemoryDesc;

/// Up to 32 steps that a forward pass applies to each result, in order and in f32, after the bias
/// and before the one rounding to the destination's type.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::{Activation, Conv, Extras, PostOps};
///
/// let shortcut = MemoryDesc::new([1, 1, 2], DType::F32, "nwc")?;
/// let post_ops = PostOps::new().binary_add(&shortcut).activation(Activation::Relu);
/// let plan = Conv::new([1, 1, 2], [1, 1, 1]).forward().post_ops(post_ops).plan()?;
///
/// let src = Buffer::from_values(plan.src_desc(), &[1.0, -4.0])?;
/// let weights = Buffer::from_values(plan.weights_desc(), &[2.0])?;
/// let shortcut = Buffer::from_values(&shortcut, &[5.0, 5.0])?;
/// let mut dst = Buffer::zeros(plan.dst_desc())?;
/// let operands = [shortcut.view()];
/// plan.execute_with(src.view(), weights.view(), None, dst.view_mut(), Extras::new().operands(&operands))?;
/// assert_eq!(dst.to_values()?, [7.0, 0.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct PostOps(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Activation(ByBits<Activation>),
    Sum(ByBits<f32>),
    Add(Box<MemoryDesc>),
    Mul(Box<MemoryDesc>),
}

/// oneDNN's `type:mask:tag` for the operand of a binary step. The mask has a bit for each axis of the
/// destination along which the operand varies, so the operand first gets leading axes up to `rank`.
fn operand_notation(desc: &MemoryDesc, rank: usize) -> String {
    let dims = [&vec![1; rank.saturating_sub(desc.rank())], desc.dims()].concat();
    let mask: usize =
        dims.iter().enumerate().map(|(axis, &size)| usize::from(size > 1) << axis).sum();
    let tag = desc.reshape(dims).map_or_else(|_| desc.tag(), |whole| whole.tag());
    format!("{}:{mask}:{tag}", desc.dtype())
}

impl PostOps {
    /// No steps.
    pub fn new() -> Self {
        Self::default()
    }

    fn then(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }

    /// Applies a function.
    pub fn activation(self, function: Activation) -> Self {
        self.then(Step::Activation(ByBits(function)))
    }

    /// Adds `scale` times what the destination held before. With a scale of 0 it is not read.
    pub fn sum(self, scale: f32) -> Self {
        if scale == 0.0 { self } else { self.then(Step::Sum(ByBits(scale))) }
    }

    /// Adds a tensor whose dims broadcast to the destination's. Pass it in
    /// [`Extras::operands`](super::Extras::operands).
    pub fn binary_add(self, operand: &MemoryDesc) -> Self {
        self.then(Step::Add(Box::new(operand.clone())))
    }

    /// Multiplies by a tensor, which is passed as for [`binary_add`](Self::binary_add).
    pub fn binary_mul(self, operand: &MemoryDesc) -> Self {
        self.then(Step::Mul(Box::new(operand.clone())))
    }

    pub(super) fn reads_output(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Sum(_)))
    }

    pub(super) fn has_operands(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Add(_) | Step::Mul(_)))
    }

    /// The attributes field of a line of the log, for a destination of `rank` axes.
    pub(super) fn attribute(&self, rank: usize) -> String {
        if self.0.is_empty() {
            String::new()
        } else {
            format!("attr-post-ops:{}", self.notation(rank))
        }
    }

    fn notation(&self, rank: usize) -> String {
        let steps = self.0.iter().map(|step| match step {
            Step::Activation(ByBits(function)) => function.notation(),
            Step::Sum(ByBits(scale)) => format!("sum:{scale}"),
            Step::Add(desc) => format!("binary_add:{}", operand_notation(desc, rank)),
            Step::Mul(desc) => format!("binary_mul:{}", operand_notation(desc, rank)),
        });
        Vec::from_iter(steps).join("+")
    }
}

/// In oneDNN's notation, such as `sum:1+eltwise_relu`.
impl fmt::Display for PostOps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.notation(0))
    }
}
