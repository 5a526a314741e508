//! Functions of two tensors that broadcast.

use anydnn_kernels::map::{Function, Map};
use anydnn_kernels::reduce::Fold;
use anydnn_kernels::{Cpu, Kind, Resources, ScratchSize, Slice, SliceMut};

use super::plan::{Core, Setup, Stage, execute, operation};
use super::steps::{Folding, map, mapped};
use super::{Backward, OpPlan};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};
use crate::primitive::Forward;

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
}

/// The operands of a step, by their place among the kernel's inputs.
const LHS: Option<usize> = Some(0);
const RHS: Option<usize> = Some(1);
const DIFF_DST: Option<usize> = Some(2);
const SO_FAR: Option<usize> = None;

impl BinaryOp {
    fn function(self) -> Function {
        match self {
            BinaryOp::Add => Function::Add,
            BinaryOp::Sub => Function::Sub,
            BinaryOp::Mul => Function::Mul,
            BinaryOp::Div => Function::Div,
            BinaryOp::Max => Function::Max,
            BinaryOp::Min => Function::Min,
        }
    }

    /// The maps that make the gradient of one side, before it is summed.
    fn gradient(self, of_rhs: bool) -> Vec<(Function, [Option<usize>; 2])> {
        // Ties share the gradient, and both sides of a NaN get it.
        let unless_less = |operands| {
            vec![
                (Function::Compare([0.0, 0.5, 1.0]), operands),
                (Function::Masked, [SO_FAR, DIFF_DST]),
            ]
        };
        match (self, of_rhs) {
            (BinaryOp::Sub, true) => vec![(Function::Affine(-1.0, 0.0), [DIFF_DST; 2])],
            (BinaryOp::Add | BinaryOp::Sub, _) => vec![(Function::Affine(1.0, 0.0), [DIFF_DST; 2])],
            (BinaryOp::Mul, _) => vec![(Function::Mul, [if of_rhs { LHS } else { RHS }, DIFF_DST])],
            (BinaryOp::Div, false) => vec![(Function::Div, [DIFF_DST, RHS])],
            // The square of the divisor might overflow.
            (BinaryOp::Div, true) => vec![
                (Function::Div, [LHS, RHS]),
                (Function::Div, [SO_FAR, RHS]),
                (Function::ScaledPower(-1.0, 1.0), [SO_FAR, DIFF_DST]),
            ],
            (BinaryOp::Max, false) | (BinaryOp::Min, true) => unless_less([LHS, RHS]),
            (BinaryOp::Max, true) | (BinaryOp::Min, false) => unless_less([RHS, LHS]),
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
    sides: [AsWritten; 2],
}

operation!(Binary, "binary");

impl Binary {
    /// `op` of sources in any layouts.
    pub fn new(op: BinaryOp, lhs: &MemoryDesc, rhs: &MemoryDesc) -> Binary {
        Binary { op, sides: [lhs.into(), rhs.into()] }
    }

    /// The layout of a side that is not broadcast, if there is one.
    fn default_dst(&self) -> Result<MemoryDesc> {
        let [lhs, rhs] = self.sides.each_ref().map(|side| side.dims());
        let size = |dims: &[usize], from_end: usize| {
            dims.len().checked_sub(from_end).map_or(1, |axis| dims[axis])
        };
        let joined = |from_end| {
            if size(lhs, from_end) == 1 { size(rhs, from_end) } else { size(lhs, from_end) }
        };
        let dims: Vec<usize> = (1..=lhs.len().max(rhs.len())).rev().map(joined).collect();
        ensure!(
            self.sides[1].broadcasts_to(&dims),
            ShapeMismatch,
            "operands",
            "dims that broadcast",
            "{lhs:?} and {rhs:?}"
        );
        match self.sides.iter().find(|side| side.dims() == dims && !side.overlaps()) {
            Some(side) => Ok(side.densified()?.with_dtype(self.sides[0].dtype())),
            None => MemoryDesc::row_major(dims, self.sides[0].dtype()),
        }
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (Binary { op, sides: [lhs, rhs] }, cpu, default) =
            (self, setup.cpu, self.default_dst()?);
        let dst = setup.resolve_dst(&default)?;
        if setup.stage() == Stage::Forward {
            let [natives, walked] = mapped([lhs, rhs, &dst])?;
            setup.input("lhs", lhs, &natives[0])?.input("rhs", rhs, &natives[1])?.output(
                "dst",
                &dst,
                &natives[2],
            )?;
            let kernel = map(op.function(), &[&walked[0], &walked[1]], &walked[2])?;
            return setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
                kernel.run(
                    cpu,
                    &[Some(inputs[0]), Some(inputs[1])],
                    outputs[0].reborrow(),
                    resources,
                )
            });
        }
        let natives = [lhs.unblocked()?, rhs.unblocked()?, dst.unblocked()?];
        let (left, right) = (
            Gradient::new(*op, false, &natives, &default)?,
            Gradient::new(*op, true, &natives, &default)?,
        );
        setup.input("lhs", lhs, &natives[0])?.input("rhs", rhs, &natives[1])?.input(
            "diff_dst",
            &dst,
            &natives[2],
        )?;
        setup
            .diff_src(lhs, &left.desc)?
            .optional(true)
            .output("diff_rhs", &right.desc, &right.desc)?
            .optional(true);
        setup.finish(left.scratch().or(right.scratch()), move |inputs, outputs, resources| {
            for (gradient, output) in [&left, &right]
                .into_iter()
                .zip(outputs)
                .filter(|side| !side.1.as_slice().is_empty())
            {
                gradient.run(cpu, inputs, output.reborrow(), &mut resources.reborrow());
            }
        })
    }
}

/// The gradient of one side: maps over the destination's dims, then a sum over the broadcast axes.
struct Gradient {
    steps: Vec<(Map, [Option<usize>; 2])>,
    sum: Folding,
    /// Whether the maps can write the result themselves.
    direct: bool,
    desc: MemoryDesc,
}

impl Gradient {
    fn new(
        op: BinaryOp,
        of_rhs: bool,
        natives: &[MemoryDesc; 3],
        dst: &MemoryDesc,
    ) -> Result<Gradient> {
        let side = &natives[usize::from(of_rhs)];
        let is_broadcast = |axis: usize| {
            (axis + side.rank()).checked_sub(dst.rank()).is_none_or(|own| side.dims()[own] == 1)
        };
        let sum = Folding::new(Fold::Sum(1.0), dst, is_broadcast, side.dtype())?;
        let step = |(function, operands): (Function, [Option<usize>; 2])| {
            Ok((
                map(
                    function,
                    &operands.map(|operand| operand.map_or(&sum.src, |index| &natives[index])),
                    &sum.src,
                )?,
                operands,
            ))
        };
        let steps: Vec<_> = op.gradient(of_rhs).into_iter().map(step).collect::<Result<_>>()?;
        let direct = sum.kernel.rows == 1 && (steps.len() == 1 || side.dtype() == DType::F32);
        Ok(Gradient { steps, direct, desc: sum.dst.reshape(side.dims())?, sum })
    }

    fn scratch(&self) -> ScratchSize {
        self.sum
            .kernel
            .scratch()
            .and_elements(Kind::F32, if self.direct { 0 } else { self.sum.src.element_count() })
    }

    fn run(
        &self,
        cpu: Cpu,
        inputs: &[Slice<'_>],
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (mut terms, total) = match self.direct {
            true => (output, None),
            false => (
                resources.scratch.take_elements(Kind::F32, self.sum.src.element_count()),
                Some(output),
            ),
        };
        for (map, operands) in &self.steps {
            map.run(
                cpu,
                &operands.map(|operand| operand.map(|index| inputs[index])),
                terms.reborrow(),
                resources,
            );
        }
        total
            .into_iter()
            .for_each(|total| self.sum.kernel.run(cpu, terms.as_slice(), total, resources));
    }
}

impl OpPlan<Binary, Backward> {
    /// The layout of the gradient of the right side.
    pub fn diff_rhs_desc(&self) -> &MemoryDesc {
        &self.core.outputs[1].desc
    }
}

execute! {
    /// Computes `dst`.
    Binary, Forward, (lhs: View<'_>, rhs: View<'_>, dst: ViewMut<'_>),
    |_| [Some(lhs), Some(rhs)], [Some(dst)]
}
execute! {
    /// Computes the gradients that are asked for.
    Binary, Backward, (
        lhs: View<'_>,
        rhs: View<'_>,
        diff_dst: View<'_>,
        diff_lhs: Option<ViewMut<'_>>,
        diff_rhs: Option<ViewMut<'_>>
    ),
    |_| [Some(lhs), Some(rhs), Some(diff_dst)], [diff_lhs, diff_rhs]
}

/// Adds `term` to `total`, padding and all. They have one dense layout.
#[cfg(feature = "autograd")]
pub(crate) fn add_in_place(total: ViewMut<'_>, term: View<'_>) -> Result<()> {
    use crate::{primitive::verbose, runtime};
    let (cpu, flat) =
        (crate::isa::cpu(None)?, MemoryDesc::row_major([total.desc.required_len()], DType::F32)?);
    let (kernel, desc) = (map(Function::Add, &[&flat], &flat)?, total.desc);
    let fields = || verbose::Fields {
        primitive: "sum",
        implementation: crate::primitive::PlanInfo::new("binary", cpu).to_string(),
        pass: "undef",
        tensors: vec![verbose::tensor("dst", Some(desc), false)],
        problem: verbose::dims(desc.dims()),
        ..Default::default()
    };
    runtime::with_resources(ScratchSize::default(), None, |resources| {
        verbose::execution(fields, || {
            kernel.run(cpu, &[None, Some(term.data)], total.data, resources)
        })
    })
}
