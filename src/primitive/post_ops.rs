//! Operations that are fused into a primitive's store.

use std::cmp::Ordering;
use std::fmt;

use super::bits::ByBits;
use super::{Activation, BinaryOp, UnaryOp};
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
    Unary(ByBits<UnaryOp>),
    HardSwish([ByBits<f32>; 2]),
    Sum(ByBits<f32>),
    Binary(BinaryOp, Box<MemoryDesc>),
    /// Whether a result that is less, equal and greater gives 1.
    Compare([bool; 3], Box<MemoryDesc>),
    /// The condition, and the other values.
    Select(Box<[MemoryDesc; 2]>),
}

impl Step {
    pub fn operands(&self) -> &[MemoryDesc] {
        match self {
            Step::Unary(_) | Step::HardSwish(_) | Step::Sum(_) => &[],
            Step::Binary(_, operand) | Step::Compare(_, operand) => std::slice::from_ref(operand),
            Step::Select(operands) => &operands[..],
        }
    }

    /// oneDNN's name for it, followed by its parameters. What oneDNN lacks is named alike.
    fn notation(&self, rank: usize) -> String {
        let name = match *self {
            Step::Unary(ByBits(UnaryOp::Activation(function))) => function.notation(),
            Step::Unary(ByBits(UnaryOp::Affine(scale, shift))) => {
                format!("eltwise_linear:{scale}:{shift}")
            }
            Step::Unary(ByBits(UnaryOp::Pow(exponent))) => format!("eltwise_pow:1:{exponent}"),
            Step::Unary(ByBits(function)) => format!("eltwise_{function:?}").to_lowercase(),
            Step::HardSwish([ByBits(alpha), ByBits(beta)]) => {
                format!("eltwise_hardswish:{alpha}:{beta}")
            }
            Step::Sum(ByBits(scale)) => format!("sum:{scale}"),
            Step::Binary(op, _) => format!("binary_{op:?}").to_lowercase(),
            Step::Compare([less, equal, greater], _) => {
                let names = ["never", "lt", "eq", "le", "gt", "ne", "ge", "always"];
                format!(
                    "binary_{}",
                    names[usize::from(less) + 2 * usize::from(equal) + 4 * usize::from(greater)]
                )
            }
            Step::Select(ref operands) => {
                let [condition, other] =
                    operands.each_ref().map(|desc| operand_notation(desc, rank).replace(':', "."));
                return format!(
                    "binary_select:{other}:{}",
                    condition.split_once('.').unwrap_or_default().1
                );
            }
        };
        self.operands()
            .iter()
            .fold(name, |name, operand| format!("{name}:{}", operand_notation(operand, rank)))
    }
}

/// oneDNN's `type:mask:tag` for the operand of a binary step. The mask has a bit for each axis of the
/// destination along which the operand varies, so the operand first gets leading axes up to `rank`.
fn operand_notation(desc: &MemoryDesc, rank: usize) -> String {
    let dims = [&vec![1; rank.saturating_sub(desc.rank())], desc.dims()].concat();
    let mask: usize =
        dims.iter().enumerate().map(|(axis, &size)| usize::from(size > 1) << axis).sum();
    let tag = desc.reshape(dims).map_or_else(|_| desc.tag(), |whole| whole.tag());
    format!("{:#}:{mask}:{tag}", desc.dtype())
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
        self.unary(function.into())
    }

    /// Applies any other function of one element.
    pub fn unary(self, function: UnaryOp) -> Self {
        self.then(Step::Unary(ByBits(function)))
    }

    /// Applies `x clip(alpha x + beta, 0, 1)`. Like the other hidden steps, it serves benchdnn's files in the command, and is
    /// no part of the API.
    #[doc(hidden)]
    pub fn hard_swish(self, alpha: f32, beta: f32) -> Self {
        self.then(Step::HardSwish([alpha, beta].map(ByBits)))
    }

    /// Adds `scale` times what the destination held before. With a scale of 0 it is not read.
    pub fn sum(self, scale: f32) -> Self {
        if scale == 0.0 { self } else { self.then(Step::Sum(ByBits(scale))) }
    }

    /// Adds a tensor whose dims broadcast to the destination's. Pass it in
    /// [`Extras::operands`](super::Extras::operands).
    pub fn binary_add(self, operand: &MemoryDesc) -> Self {
        self.binary(BinaryOp::Add, operand)
    }

    /// Multiplies by a tensor, which is passed as for [`binary_add`](Self::binary_add).
    pub fn binary_mul(self, operand: &MemoryDesc) -> Self {
        self.binary(BinaryOp::Mul, operand)
    }

    /// Applies `op` to the result and to a tensor, which is passed likewise. It may also have integers.
    pub fn binary(self, op: BinaryOp, operand: &MemoryDesc) -> Self {
        self.then(Step::Binary(op, Box::new(operand.clone())))
    }

    /// Gives 1 where the result compares to such a tensor in one of these `ways`, and else 0. If either is NaN, the result
    /// counts as greater.
    #[doc(hidden)]
    pub fn compare(self, ways: &[Ordering], operand: &MemoryDesc) -> Self {
        let outcomes =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|way| ways.contains(&way));
        self.then(Step::Compare(outcomes, Box::new(operand.clone())))
    }

    /// Keeps the result where `condition` is not zero, and else takes `other`. Pass them in that order.
    #[doc(hidden)]
    pub fn select(self, condition: &MemoryDesc, other: &MemoryDesc) -> Self {
        self.then(Step::Select(Box::new([condition.clone(), other.clone()])))
    }

    pub(super) fn reads_output(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Sum(_)))
    }

    pub(super) fn has_operands(&self) -> bool {
        self.0.iter().any(|step| !step.operands().is_empty())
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
        Vec::from_iter(self.0.iter().map(|step| step.notation(rank))).join("+")
    }
}

/// In oneDNN's notation, such as `sum:1+eltwise_relu`.
impl fmt::Display for PostOps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.notation(0))
    }
}
