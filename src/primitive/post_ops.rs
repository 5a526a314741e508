//! Operations that are fused into a primitive's store.

use std::fmt;
use std::hash::{Hash, Hasher};

use anydnn_kernels::Resources;
use anydnn_kernels::epilogue::{self as kernel, Broadcast, Operand, PostOp};

use super::PlanInfo;
use super::reorder::Staging;
use crate::error::{Result, ensure};
use crate::memory::{MemoryDesc, View};

/// The most steps in a chain.
const MAX_POST_OPS: usize = 32;

/// A function of one element. NaN stays NaN in all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, else `x` times this slope.
    LeakyRelu(f32),
    /// `x` limited to the range from the first bound to the second. ReLU6 is `Clip(0.0, 6.0)`.
    Clip(f32, f32),
    /// `x Φ(x)`, where `Φ` is the standard normal distribution function.
    GeluErf,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x sigmoid(x)`, also called swish.
    Silu,
    /// `x clip(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

impl Activation {
    pub(crate) fn lower(self) -> Result<kernel::Activation> {
        Ok(match self {
            Activation::Relu => kernel::Activation::Clip(0.0, f32::INFINITY),
            Activation::LeakyRelu(slope) => kernel::Activation::LeakyRelu(slope),
            Activation::Clip(low, high) => {
                let ordered = low <= high;
                ensure!(
                    ordered,
                    InvalidArgument,
                    "clip",
                    "a lower bound and then an upper one",
                    "{low} and {high}"
                );
                kernel::Activation::Clip(low, high)
            }
            Activation::GeluErf => kernel::Activation::GeluErf,
            Activation::GeluTanh => kernel::Activation::GeluTanh,
            Activation::Silu => kernel::Activation::Silu,
            Activation::HardSwish => kernel::Activation::HardSwish,
            Activation::Sigmoid => kernel::Activation::Sigmoid,
            Activation::Tanh => kernel::Activation::Tanh,
        })
    }

    /// oneDNN's name and parameters for it.
    pub(super) fn spelling(self) -> (&'static str, [Option<f32>; 2]) {
        match self {
            Activation::Relu => ("eltwise_relu", [None, None]),
            Activation::LeakyRelu(slope) => ("eltwise_relu", [Some(slope), None]),
            Activation::Clip(low, high) => ("eltwise_clip", [Some(low), Some(high)]),
            Activation::GeluErf => ("eltwise_gelu_erf", [None, None]),
            Activation::GeluTanh => ("eltwise_gelu_tanh", [None, None]),
            Activation::Silu => ("eltwise_swish", [Some(1.0), None]),
            Activation::HardSwish => ("eltwise_hardswish", [Some(1.0 / 6.0), Some(0.5)]),
            Activation::Sigmoid => ("eltwise_logistic", [None, None]),
            Activation::Tanh => ("eltwise_tanh", [None, None]),
        }
    }
}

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

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Activation(Activation),
    Sum(f32),
    Add(Box<MemoryDesc>),
    Mul(Box<MemoryDesc>),
}

impl Step {
    fn spelling(&self) -> (&'static str, [Option<f32>; 2], Option<&MemoryDesc>) {
        match self {
            Step::Activation(function) => (function.spelling().0, function.spelling().1, None),
            Step::Sum(scale) => ("sum", [Some(*scale), None], None),
            Step::Add(desc) => ("binary_add", [None, None], Some(desc)),
            Step::Mul(desc) => ("binary_mul", [None, None], Some(desc)),
        }
    }

    /// Compares parameters by their bits, so that every step equals itself.
    fn identity(&self) -> impl Eq + Hash {
        let (name, parameters, operand) = self.spelling();
        (name, parameters.map(|parameter| parameter.map(f32::to_bits)), operand)
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Step {}

impl Hash for Step {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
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
        self.then(Step::Activation(function))
    }

    /// Adds `scale` times what the destination held before. With a scale of 0 it is not read.
    pub fn sum(self, scale: f32) -> Self {
        if scale == 0.0 { self } else { self.then(Step::Sum(scale)) }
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

    /// The attributes field of a verbose line, for a destination of `rank` axes.
    pub(super) fn attribute(&self, rank: usize) -> String {
        if self.0.is_empty() {
            String::new()
        } else {
            format!("attr-post-ops:{}", self.notation(rank))
        }
    }

    /// Operands get leading axes up to `rank`, as a mask counts those of the destination.
    fn notation(&self, rank: usize) -> String {
        let steps = self.0.iter().map(|step| {
            let (name, parameters, operand) = step.spelling();
            let mut text = name.to_owned();
            parameters.iter().flatten().for_each(|parameter| text += &format!(":{parameter}"));
            if let Some(desc) = operand {
                let dims = [&vec![1; rank.saturating_sub(desc.rank())], desc.dims()].concat();
                let mask: usize = dims
                    .iter()
                    .enumerate()
                    .map(|(axis, &size)| usize::from(size > 1) << axis)
                    .sum();
                let tag = desc.reshape(dims).map_or_else(|_| desc.tag(), |whole| whole.tag());
                text += &format!(":{}:{mask}:{tag}", desc.dtype());
            }
            text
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

/// Post-ops, checked against a destination and put in the kernels' terms.
#[derive(Debug)]
pub(super) struct Fused {
    pub ops: Vec<PostOp>,
    operands: Vec<FusedOperand>,
}

#[derive(Debug)]
struct FusedOperand {
    desc: MemoryDesc,
    staging: Staging,
    rows: Vec<(usize, usize)>,
    column: usize,
}

impl Fused {
    /// The kernel's columns run along `column_axis` of `dims`, and its rows along all the others.
    pub fn new(
        post_ops: &PostOps,
        dims: &[usize],
        column_axis: usize,
        info: &mut PlanInfo,
    ) -> Result<Fused> {
        let count = post_ops.0.len();
        ensure!(count <= MAX_POST_OPS, TooLarge, "post-ops", "at most {MAX_POST_OPS}", "{count}");
        let mut fused = Fused { ops: Vec::new(), operands: Vec::new() };
        for step in &post_ops.0 {
            fused.ops.push(match step {
                Step::Activation(function) => PostOp::Activation(function.lower()?),
                Step::Sum(scale) => PostOp::Sum(*scale),
                Step::Add(_) => PostOp::Add,
                Step::Mul(_) => PostOp::Mul,
            });
            let (Step::Add(desc) | Step::Mul(desc)) = step else { continue };
            ensure!(
                desc.broadcasts_to(dims),
                ShapeMismatch,
                "post-op operand",
                "dims that broadcast to {dims:?}",
                "{desc}"
            );
            let native = desc.unblocked()?;
            let staging = Staging::input("post-op operand", desc, &native, info)?;
            let spread = native.broadcast(dims)?;
            let row_axes =
                (0..dims.len()).rev().filter(|&axis| axis != column_axis && dims[axis] > 1);
            let mut rows: Vec<_> =
                row_axes.map(|axis| (dims[axis], spread.strides()[axis])).collect();
            rows.dedup_by(|outer, inner| {
                let continues = outer.1 == inner.0 * inner.1;
                inner.0 *= if continues { outer.0 } else { 1 };
                continues
            });
            fused.operands.push(FusedOperand {
                desc: (**desc).clone(),
                staging,
                rows,
                column: spread.strides()[column_axis],
            });
        }
        Ok(fused)
    }

    pub fn has_operands(&self) -> bool {
        !self.operands.is_empty()
    }

    #[inline]
    pub fn check(&self, operands: &[View<'_>]) -> Result<()> {
        let (needed, given) = (self.operands.len(), operands.len());
        ensure!(
            needed == given,
            InvalidArgument,
            "operands",
            "{needed}, one for each binary post-op",
            "{given}"
        );
        operands
            .iter()
            .zip(&self.operands)
            .try_for_each(|(view, own)| view.desc.check_is(&own.desc, "post-op operand"))
    }

    /// Calls `run` with the checked `operands` in the kernels' terms.
    #[inline]
    pub fn with_operands(
        &self,
        operands: &[View<'_>],
        resources: &mut Resources<'_>,
        run: impl FnOnce(&[Operand<'_>], &mut Resources<'_>),
    ) {
        if operands.is_empty() {
            return run(&[], resources);
        }
        let resources = &mut resources.reborrow();
        let mut lowered = [Operand::bias(operands[0].data); MAX_POST_OPS];
        for ((to, view), own) in lowered.iter_mut().zip(operands).zip(&self.operands) {
            let broadcast = Broadcast { rows: &own.rows, column: own.column };
            *to = Operand { data: own.staging.read(view.data, resources), broadcast };
        }
        run(&lowered[..operands.len()], resources);
    }
}
