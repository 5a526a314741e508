//! Functions of two tensors that broadcast.

use anydnn_kernels::epilogue::Activation;
use anydnn_kernels::map::{Function, Map};
use anydnn_kernels::reduce::Fold;
use anydnn_kernels::{Cpu, DataType, Resources, ScratchSize, Slice, SliceMut};

use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::common::steps::{Folding, MapWalk, map};
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// The function of a [`Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// The sum.
    Add,
    /// The difference.
    Sub,
    /// The product.
    Mul,
    /// The quotient.
    Div,
    /// The larger, or NaN if either is. Equal ones share the gradient.
    Max,
    /// The smaller, likewise.
    Min,
    /// PReLU: the left side above zero, and else the product.
    PRelu,
    /// The left side times the sigmoid of the right, as in a gated linear unit.
    Gate,
}

#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

/// What a step of a gradient reads.
#[derive(Clone, Copy)]
enum GradientTerm {
    Lhs,
    Rhs,
    DiffDst,
    /// The result of the step before.
    SoFar,
}

/// The inputs of a backward pass, as descriptors or as slices.
#[derive(Clone, Copy)]
struct BackwardInputs<T> {
    lhs: T,
    rhs: T,
    diff_dst: T,
}

impl<T> BackwardInputs<T> {
    /// `None` stands for what the step's output holds, as it does for [`Map::run`].
    fn get(self, term: GradientTerm) -> Option<T> {
        match term {
            GradientTerm::Lhs => Some(self.lhs),
            GradientTerm::Rhs => Some(self.rhs),
            GradientTerm::DiffDst => Some(self.diff_dst),
            GradientTerm::SoFar => None,
        }
    }
}

impl BinaryOp {
    pub(super) fn function(self) -> Function {
        match self {
            BinaryOp::Add => Function::Add,
            BinaryOp::Sub => Function::Sub,
            BinaryOp::Mul => Function::Mul,
            BinaryOp::Div => Function::Div,
            BinaryOp::Max => Function::Max,
            BinaryOp::Min => Function::Min,
            BinaryOp::PRelu => Function::Prelu,
            BinaryOp::Gate => Function::Gate,
        }
    }

    /// The functions that make the gradient of one side before it is summed, each with its `x` and `y`.
    fn gradient(self, side: Side) -> Vec<(Function, [GradientTerm; 2])> {
        use BinaryOp::{Add, Div, Gate, Max, Min, Mul, PRelu, Sub};
        use GradientTerm::{DiffDst, Lhs, Rhs, SoFar};
        use Side::{Left, Right};
        // All of the gradient, but none if `x < y` and half if they tie. Both sides of a NaN get it.
        let unless_less = |x, y| {
            vec![(Function::Compare([0.0, 0.5, 1.0]), [x, y]), (Function::Masked, [SoFar, DiffDst])]
        };
        match (self, side) {
            (Add, _) | (Sub, Left) => vec![(Function::Affine(1.0, 0.0), [DiffDst; 2])],
            (Sub, Right) => vec![(Function::Affine(-1.0, 0.0), [DiffDst; 2])],
            (Mul, Left) => vec![(Function::Mul, [Rhs, DiffDst])],
            (Mul, Right) => vec![(Function::Mul, [Lhs, DiffDst])],
            (Div, Left) => vec![(Function::Div, [DiffDst, Rhs])],
            // It divides twice, because the square of the divisor might overflow.
            (Div, Right) => vec![
                (Function::Div, [Lhs, Rhs]),
                (Function::Div, [SoFar, Rhs]),
                (Function::ScaledPower(-1.0, 1.0), [SoFar, DiffDst]),
            ],
            (Max, Left) | (Min, Right) => unless_less(Lhs, Rhs),
            (Max, Right) | (Min, Left) => unless_less(Rhs, Lhs),
            (PRelu, Left) => {
                vec![(Function::PreluSlope, [Lhs, Rhs]), (Function::Mul, [SoFar, DiffDst])]
            }
            (PRelu, Right) => vec![
                (Function::Activation(Activation::Clip(f32::NEG_INFINITY, 0.0)), [Lhs; 2]),
                (Function::Masked, [SoFar, DiffDst]),
            ],
            (Gate, Left) => vec![(Function::Gate, [DiffDst, Rhs])],
            (Gate, Right) => vec![
                (Function::Mul, [Lhs, DiffDst]),
                (Function::ActivationGradient(Activation::Sigmoid), [Rhs, SoFar]),
            ],
        }
    }
}

/// A function of two tensors whose dims broadcast, as in NumPy. Their types may differ.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::{Binary, BinaryOp};
///
/// let (matrix, row) = (MemoryDesc::row_major([2, 2], DType::F32)?, MemoryDesc::row_major([2], DType::F32)?);
/// let (lhs, rhs) = (View::new(&matrix, &[1.0f32, 2.0, 3.0, 4.0])?, View::new(&row, &[10.0f32, 100.0])?);
/// let (product, mut dst) = (Binary::new(BinaryOp::Mul, &matrix, &row), [0.0f32; 4]);
/// product.forward().plan()?.execute(lhs, rhs, ViewMut::new(&matrix, &mut dst)?)?;
/// assert_eq!(dst, [10.0, 200.0, 30.0, 400.0]);
///
/// let (ones, mut diff_rhs) = (View::new(&matrix, &[1.0f32; 4])?, [0.0f32; 2]);
/// product.backward().plan()?.execute(lhs, rhs, ones, None, Some(ViewMut::new(&row, &mut diff_rhs)?))?;
/// assert_eq!(diff_rhs, [4.0, 6.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Binary {
    op: BinaryOp,
    lhs: AsWritten,
    rhs: AsWritten,
}

impl Binary {
    /// `op` of sources in any layouts.
    pub fn new(op: BinaryOp, lhs: &MemoryDesc, rhs: &MemoryDesc) -> Binary {
        Binary { op, lhs: lhs.into(), rhs: rhs.into() }
    }

    /// Checks the dims. The result has the layout of a side that is not broadcast, if there is one.
    pub(crate) fn default_dst(&self) -> Result<MemoryDesc> {
        let lhs = self.lhs.dims();
        let rhs = self.rhs.dims();
        let size = |dims: &[usize], from_end: usize| {
            dims.len().checked_sub(from_end).map_or(1, |axis| dims[axis])
        };
        let joined = |from_end| {
            if size(lhs, from_end) == 1 { size(rhs, from_end) } else { size(lhs, from_end) }
        };
        let dims: Vec<usize> = (1..=lhs.len().max(rhs.len())).rev().map(joined).collect();
        let fits = self.rhs.broadcasts_to(&dims);
        ensure!(fits, ShapeMismatch, "operands", "dims that broadcast", "{lhs:?} and {rhs:?}");
        let dtype = self.lhs.dtype();
        match [&self.lhs, &self.rhs].iter().find(|side| side.dims() == dims && !side.overlaps()) {
            Some(side) => Ok(side.densified()?.with_dtype(dtype)),
            None => MemoryDesc::row_major(dims, dtype),
        }
    }
}

operation!(Binary);

impl Primitive for Binary {
    fn name(&self) -> &'static str {
        "binary"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let Binary { op, lhs, rhs } = self;
        let default_dst = self.default_dst()?;
        let dst = planner.resolve_dst(&default_dst)?;

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            let walk = MapWalk::over(&[lhs, rhs, &dst]);
            planner.input("lhs", lhs, &walk.native(lhs)?)?;
            planner.input("rhs", rhs, &walk.native(rhs)?)?;
            planner.output("dst", &dst, &walk.native(&dst)?)?;
            let kernel = walk.map(op.function(), &[lhs, rhs], &dst)?;
            return Ok(planner.finish(
                ScratchSize::default(),
                move |[lhs, rhs], [dst], resources| {
                    kernel.run(cpu, &[Some(lhs), Some(rhs)], dst, resources)
                },
            ));
        }
        let natives = BackwardInputs {
            lhs: &lhs.unblocked()?,
            rhs: &rhs.unblocked()?,
            diff_dst: &dst.unblocked()?,
        };
        let left = SideGradient::new(*op, Side::Left, natives, &default_dst)?;
        let right = SideGradient::new(*op, Side::Right, natives, &default_dst)?;
        planner.input("lhs", lhs, natives.lhs)?;
        planner.input("rhs", rhs, natives.rhs)?;
        planner.input("diff_dst", &dst, natives.diff_dst)?;
        planner.diff_src(lhs, &left.desc)?.optional();
        planner.output("diff_rhs", &right.desc, &right.desc)?.optional();
        let scratch = left.scratch().or(right.scratch());
        Ok(planner.finish(scratch, move |[lhs, rhs, diff_dst], [diff_lhs, diff_rhs], resources| {
            let inputs = BackwardInputs { lhs, rhs, diff_dst };
            left.run(cpu, inputs, diff_lhs, resources);
            right.run(cpu, inputs, diff_rhs, resources);
        }))
    }
}

/// The gradient of one side: maps over the destination's dims, then a sum over the broadcast axes.
struct SideGradient {
    steps: Vec<(Map, [GradientTerm; 2])>,
    sum: Folding,
    /// Whether the maps write the result themselves: there is nothing to sum, and no step would read
    /// a rounded value. Otherwise they work in f32 scratch.
    is_direct: bool,
    /// The layout of the result.
    desc: MemoryDesc,
}

impl SideGradient {
    fn new(
        op: BinaryOp,
        side: Side,
        natives: BackwardInputs<&MemoryDesc>,
        dst: &MemoryDesc,
    ) -> Result<SideGradient> {
        let own = match side {
            Side::Left => natives.lhs,
            Side::Right => natives.rhs,
        };
        let is_broadcast = |axis: usize| {
            (axis + own.rank()).checked_sub(dst.rank()).is_none_or(|axis| own.dims()[axis] == 1)
        };
        let sum = Folding::new(Fold::Sum(1.0), dst, &is_broadcast, own.dtype())?;
        let mut steps = Vec::new();
        for (function, terms) in op.gradient(side) {
            let inputs = terms.map(|term| natives.get(term).unwrap_or(&sum.src));
            steps.push((map(function, &inputs, &sum.src)?, terms));
        }
        let is_direct = sum.kernel.rows == 1 && (steps.len() == 1 || own.dtype() == DType::F32);
        Ok(SideGradient { steps, is_direct, desc: sum.dst.reshape(own.dims())?, sum })
    }

    fn scratch(&self) -> ScratchSize {
        let len = if self.is_direct { 0 } else { self.sum.src.element_count() };
        self.sum.kernel.scratch().and_elements(DataType::F32, len)
    }

    /// An empty `output` was not asked for.
    fn run(
        &self,
        cpu: Cpu,
        inputs: BackwardInputs<Slice<'_>>,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        if output.as_slice().is_empty() {
            return;
        }
        let resources = &mut resources.reborrow();
        let run_maps = |mut result: SliceMut<'_>, resources: &mut Resources<'_>| {
            for (map, terms) in &self.steps {
                map.run(cpu, &terms.map(|term| inputs.get(term)), result.reborrow(), resources);
            }
        };
        if self.is_direct {
            return run_maps(output, resources);
        }
        let mut unsummed =
            resources.scratch.take_elements(DataType::F32, self.sum.src.element_count());
        run_maps(unsummed.reborrow(), resources);
        self.sum.kernel.run(cpu, unsummed.as_slice(), output, resources);
    }
}

impl OpPlan<Binary, Backward> {
    /// The layout of the gradient of the right side.
    pub fn diff_rhs_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[1].desc()
    }
}

execute! {
    /// Computes `dst`.
    OpPlan<Binary, Forward>: fn(lhs: View<'_>, rhs: View<'_>, dst: ViewMut<'_>)
    inputs [lhs, rhs] outputs [dst]
}
execute! {
    /// Computes the gradients that are asked for.
    OpPlan<Binary, Backward>: fn(
        lhs: View<'_>,
        rhs: View<'_>,
        diff_dst: View<'_>,
        diff_lhs: Option<ViewMut<'_>>,
        diff_rhs: Option<ViewMut<'_>>,
    )
    inputs [lhs, rhs, diff_dst] outputs [diff_lhs, diff_rhs]
}
