//! A bias and post-ops as a kernel's epilogue.

use anydnn_kernels::epilogue::{Broadcast, Epilogue, Operand, PostOp};
use anydnn_kernels::map::Function;
use anydnn_kernels::{Resources, Slice};

use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::bits::ByBits;
use crate::primitive::plan::{ExtraOperands, Planner};
use crate::primitive::post_ops::Step;
use crate::primitive::{BinaryOp, UnaryOp};

/// The most steps in a chain. An execution lists their operands on the stack, to allocate nothing.
const MAX_POST_OPS: usize = 32;

/// A request's post-ops, checked against a destination and put in the kernels' terms.
pub struct FusedPostOps {
    ops: Vec<PostOp>,
    operands: Vec<OperandStrides>,
}

/// A kernel's columns.
#[derive(Clone, Copy)]
pub struct Columns {
    /// The destination's axis that they run along. Rows run along all the others.
    pub axis: usize,
    /// The blocks that they are in. Row numbers count those too, in the place of that axis.
    pub blocks: usize,
}

/// The owned form of a [`Broadcast`].
struct OperandStrides {
    rows: Vec<(usize, usize)>,
    column: usize,
}

impl OperandStrides {
    /// For an operand that has been broadcast to the destination's dims.
    fn new(operand: &MemoryDesc, Columns { axis: column_axis, blocks }: Columns) -> OperandStrides {
        let mut rows: Vec<(usize, usize)> = Vec::new();
        for axis in (0..operand.rank()).rev() {
            let (size, stride) = match axis == column_axis {
                true => (blocks, 0),
                false => (operand.dims()[axis], operand.strides()[axis]),
            };
            if size <= 1 {
                continue;
            }
            match rows.last_mut() {
                // Axes that continue one another in memory are merged, which saves a division.
                Some((inner_size, inner_stride)) if stride == *inner_size * *inner_stride => {
                    *inner_size *= size
                }
                _ => rows.push((size, stride)),
            }
        }
        OperandStrides { rows, column: operand.strides()[column_axis] }
    }
}

impl FusedPostOps {
    /// Declares the operands to `planner`. `dims` are the destination's.
    pub fn new(planner: &mut Planner<'_>, dims: &[usize], columns: Columns) -> Result<Self> {
        const NAME: &str = "post-op operand";
        let steps = &planner.request.post_ops.0;
        let count = steps.len().max(steps.iter().flat_map(Step::operands).count());
        ensure!(count <= MAX_POST_OPS, TooLarge, "post-ops", "at most {MAX_POST_OPS}", "{count}");
        let mut fused = FusedPostOps { ops: Vec::new(), operands: Vec::new() };
        for step in steps {
            fused.ops.push(match *step {
                Step::Unary(ByBits(UnaryOp::Activation(function))) => {
                    PostOp::Activation(function.lower()?)
                }
                Step::Unary(ByBits(function)) => PostOp::Unary(function.function()?),
                Step::HardSwish([ByBits(alpha), ByBits(beta)]) => {
                    PostOp::Unary(Function::HardSwish(alpha, beta))
                }
                Step::Sum(ByBits(scale)) => PostOp::Sum(scale),
                Step::Binary(BinaryOp::Add, _) => PostOp::Add,
                Step::Binary(BinaryOp::Mul, _) => PostOp::Mul,
                Step::Binary(op, _) => PostOp::Binary(op.function()),
                Step::Compare(outcomes, _) => {
                    PostOp::Binary(Function::Compare(outcomes.map(f32::from)))
                }
                Step::Select(_) => PostOp::Select,
            });
        }
        for desc in steps.iter().flat_map(Step::operands) {
            let fits = desc.broadcasts_to(dims);
            ensure!(fits, ShapeMismatch, NAME, "dims that broadcast to {dims:?}", "{desc}");
            let dtype = if desc.dtype().is_float() { desc.dtype() } else { DType::F32 };
            let native = match desc.is_blocked() && columns.axis == 1 && desc.rank() == dims.len() {
                true => MemoryDesc::channels_last(desc.dims(), dtype)?,
                false if dtype == desc.dtype() => desc.unblocked()?,
                false => desc.dense_unblocked()?.with_dtype(dtype),
            };
            planner.operand(NAME, desc, &native)?;
            fused.operands.push(OperandStrides::new(&native.broadcast(dims)?, columns));
        }
        Ok(fused)
    }

    pub fn has_operands(&self) -> bool {
        !self.operands.is_empty()
    }

    /// Stages a call's `operands`, and calls `run` with the epilogue that adds `bias` and then applies
    /// the post-ops.
    #[inline]
    pub fn with_epilogue(
        &self,
        bias: Option<Slice<'_>>,
        operands: ExtraOperands<'_>,
        resources: &mut Resources<'_>,
        run: impl FnOnce(Epilogue<'_>, &mut Resources<'_>),
    ) {
        let addend = bias.map(|bias| (Operand::bias(bias), 1.0));
        let epilogue = Epilogue { addend, ops: &self.ops, ..Epilogue::NONE };
        if !self.has_operands() {
            return run(epilogue, resources);
        }
        let resources = &mut resources.reborrow();
        let mut staged = [Operand::bias(Slice::F32(&[])); MAX_POST_OPS];
        for (index, OperandStrides { rows, column }) in self.operands.iter().enumerate() {
            let broadcast = Broadcast { rows, column: *column };
            staged[index] = Operand { data: operands.read(index, resources), broadcast };
        }
        run(Epilogue { operands: &staged[..self.operands.len()], ..epilogue }, resources);
    }
}
