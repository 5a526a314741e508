//! The steps of a recurrent layer.

use anydnn_kernels::recurrent::{
    BackwardInputs, Cell, ForwardInputs, ForwardOutputs, Recurrence, RecurrentGradients,
};
use anydnn_kernels::{LINE, Slice, SliceMut};

use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// What each step of a [`Recurrent`] computes, with PyTorch's formulas and order of gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecurrentCell {
    /// The plain RNN with tanh.
    Tanh,
    /// The plain RNN with ReLU.
    Relu,
    /// Four gates: input, forget, candidate and output. It alone has a cell state.
    Lstm,
    /// Three gates: reset, update and candidate.
    Gru,
}

impl RecurrentCell {
    fn lower(self) -> Cell {
        match self {
            RecurrentCell::Tanh => Cell::Tanh,
            RecurrentCell::Relu => Cell::Relu,
            RecurrentCell::Lstm => Cell::Lstm,
            RecurrentCell::Gru => Cell::Gru,
        }
    }

    /// The number of gates.
    pub fn gates(self) -> usize {
        self.lower().gates()
    }
}

/// The steps of one direction of one recurrent layer, with `H` units.
///
/// The source is the input's part of the gates, `[steps, N, gates × H]`, which one
/// [`Linear`](super::Linear) computes for all steps. The destination has the hidden states,
/// `[steps, N, H]`. Between steps they stay f32.
///
/// | Other argument | Layout |
/// |---|---|
/// | Weights | `[gates, H, H]`, which is PyTorch's `weight_hh` reshaped, in the plan's `weights_desc` |
/// | Bias | f32 `[gates × H]` |
/// | States, and their gradients | Row-major `[N, H]` in the source's type. An absent one is zero |
/// | Lengths | i64 `[N]`. Past a sequence's length its results are zero, and its state stays |
/// | Gradient of the weights | Row-major f32 `[gates, H, H]` |
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::{Recurrent, RecurrentCell};
///
/// let src = Buffer::from_values(&MemoryDesc::row_major([3, 1, 1], DType::F32)?, &[1.0; 3])?;
/// let recurrent = Recurrent::new(RecurrentCell::Relu, src.desc());
/// let plan = recurrent.forward().plan()?;
/// let weights = Buffer::from_values(plan.weights_desc(), &[2.0])?;
/// let (mut dst, mut saved) = (Buffer::zeros(plan.dst_desc())?, Buffer::zeros(plan.saved_desc())?);
/// plan.execute([src.view(), weights.view()], [None; 4], dst.view_mut(), [None, None, Some(saved.view_mut())])?;
/// assert_eq!(dst.to_values()?, [1.0, 3.0, 7.0]);
///
/// let plan = recurrent.backward().plan()?;
/// let (weights, mut diff_src) = (weights.reorder_to(plan.weights_desc())?, src.clone());
/// plan.execute([weights.view(), saved.view()], [None; 3], src.view(), diff_src.view_mut(), [None, None, None, None])?;
/// assert_eq!(diff_src.to_values()?, [7.0, 3.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Recurrent {
    cell: RecurrentCell,
    src: AsWritten,
    is_reversed: bool,
}

impl Recurrent {
    /// The steps over a source in any layout.
    pub fn new(cell: RecurrentCell, src: &MemoryDesc) -> Recurrent {
        Recurrent { cell, src: src.into(), is_reversed: false }
    }

    /// Whether each sequence is taken from its last step to its first. The default is no.
    pub fn reversed(self, is_reversed: bool) -> Recurrent {
        Recurrent { is_reversed, ..self }
    }

    fn kernel(&self) -> Result<Recurrence> {
        let dims = self.src.dims();
        let gates = self.cell.gates();
        ensure!(
            dims.len() == 3 && dims[2] > 0 && dims[2].is_multiple_of(gates),
            ShapeMismatch,
            "src",
            "dims [steps, N, {gates} × H]",
            "{dims:?}"
        );
        let strides = self.src.strides();
        Ok(Recurrence {
            cell: self.cell.lower(),
            steps: dims[0],
            batch: dims[1],
            size: dims[2] / gates,
            is_batch_major: strides[1] > strides[0],
            is_reversed: self.is_reversed,
        })
    }
}

/// The layouts that both passes derive from the problem.
struct Layouts {
    kernel: Recurrence,
    /// As the caller has it.
    state: MemoryDesc,
    bias: MemoryDesc,
    lengths: MemoryDesc,
}

impl Layouts {
    /// The kernel's layout of a tensor with this many `values` for each unit of each step.
    fn sequences(&self, values: usize) -> Result<MemoryDesc> {
        let Recurrence { steps, batch, size, is_batch_major, .. } = self.kernel;
        let tag = if is_batch_major { "bac" } else { "abc" };
        MemoryDesc::new([steps, batch, values.saturating_mul(size)], DType::F32, tag)
    }

    /// Weights in panels along `axis`, which go outermost.
    fn weights(&self, axis: usize) -> Result<MemoryDesc> {
        let Recurrence { cell, size, .. } = self.kernel;
        let order = [axis, 0, 3 - axis].into_iter();
        MemoryDesc::ordered(&[cell.gates(), size, size], DType::F32, order, &[(axis, LINE as u32)])
    }

    fn state_inputs(
        &self,
        planner: &mut Planner<'_>,
        [hidden, cell]: [&'static str; 2],
    ) -> Result<()> {
        let native = self.state.with_dtype(DType::F32);
        planner.input(hidden, &self.state, &native)?.optional();
        match self.kernel.cell {
            Cell::Lstm => planner.input(cell, &self.state, &native)?.optional(),
            _ => planner.absent_input(cell),
        }
        planner.input_of_any_type("lengths", &self.lengths, &self.lengths)?.optional();
        Ok(())
    }

    fn state_outputs(
        &self,
        planner: &mut Planner<'_>,
        [hidden, cell]: [&'static str; 2],
    ) -> Result<()> {
        let native = self.state.with_dtype(DType::F32);
        planner.output(hidden, &self.state, &native)?.optional();
        match self.kernel.cell {
            Cell::Lstm => planner.output(cell, &self.state, &native)?.optional(),
            _ => planner.absent_output(cell),
        }
        Ok(())
    }
}

fn lengths_of(lengths: Slice<'_>) -> &[i64] {
    if lengths.is_empty() { &[] } else { lengths.i64s() }
}

operation!(Recurrent);

impl Primitive for Recurrent {
    fn name(&self) -> &'static str {
        "rnn"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let src = &*self.src;
        let kernel = self.kernel()?;
        let Recurrence { cell, batch, size, .. } = kernel;
        let layouts = Layouts {
            kernel,
            state: MemoryDesc::row_major([batch, size], src.dtype())?,
            bias: MemoryDesc::row_major([cell.gates() * size], DType::F32)?,
            lengths: MemoryDesc::row_major([batch], DType::I64)?,
        };
        let gates = layouts.sequences(cell.gates())?;
        let hidden = layouts.sequences(1)?;
        let saved = layouts.sequences(cell.saved())?;
        let dst = planner.resolve_dst(&hidden.with_dtype(src.dtype()))?;

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            let weights = layouts.weights(1)?;
            planner.input("weights", &weights, &weights)?;
            planner.input("src", src, &gates)?;
            planner.input("bias", &layouts.bias, &layouts.bias)?.optional();
            layouts.state_inputs(&mut planner, ["hidden", "cell"])?;
            planner.output("dst", &dst, &hidden)?;
            layouts.state_outputs(&mut planner, ["last_hidden", "last_cell"])?;
            planner.output("saved", &saved, &saved)?.optional();
            return Ok(planner.finish(
                kernel.forward_scratch(),
                move |inputs, outputs, resources| {
                    let [inputs @ .., lengths]: [_; 6] = inputs;
                    let [weights, src, bias, state @ ..] = inputs.map(Slice::f32s);
                    let inputs =
                        ForwardInputs { src, weights, bias, state, lengths: lengths_of(lengths) };
                    let [dst, hidden, cell, saved] = outputs.map(SliceMut::f32s);
                    kernel.forward(
                        cpu,
                        inputs,
                        ForwardOutputs { dst, state: [hidden, cell], saved },
                        resources,
                    )
                },
            ));
        }

        let weights = layouts.weights(2)?;
        planner.input("weights", &weights, &weights)?;
        planner.input("saved", &saved, &saved)?;
        layouts.state_inputs(&mut planner, ["diff_last_hidden", "diff_last_cell"])?;
        planner.input("diff_dst", &dst, &hidden)?;
        planner.diff_src(src, &gates)?;
        layouts.state_outputs(&mut planner, ["diff_hidden", "diff_cell"])?;
        let diff_weights = MemoryDesc::row_major(weights.dims(), DType::F32)?;
        planner.output("diff_weights", &diff_weights, &diff_weights)?.optional();
        planner.output("diff_bias", &layouts.bias, &layouts.bias)?.optional();
        Ok(planner.finish(kernel.backward_scratch(cpu), move |inputs, outputs, resources| {
            let [weights, saved, hidden, cell, lengths, diff_dst] = inputs;
            let inputs = BackwardInputs {
                weights: weights.f32s(),
                saved: saved.f32s(),
                lengths: lengths_of(lengths),
                diff_dst: diff_dst.f32s(),
                diff_state: [hidden.f32s(), cell.f32s()],
            };
            let [src, hidden, cell, weights, bias] = outputs.map(SliceMut::f32s);
            kernel.backward(
                cpu,
                inputs,
                RecurrentGradients { src, state: [hidden, cell], weights, bias },
                resources,
            )
        }))
    }
}

impl<P> OpPlan<Recurrent, P> {
    /// The packed layout in which this pass takes the weights. Reorder them once, for all executions.
    pub fn weights_desc(&self) -> &MemoryDesc {
        self.plan.arguments.inputs[0].desc()
    }
}

impl OpPlan<Recurrent, Forward> {
    /// The layout of what is saved for the backward pass. Its contents may change between releases.
    pub fn saved_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[3].desc()
    }
}

execute! {
    /// Computes `dst`, and those of the other results that are asked for.
    OpPlan<Recurrent, Forward>: fn(
        [src, weights]: [View<'_>; 2],
        [bias, hidden, cell, lengths]: [Option<View<'_>>; 4],
        dst: ViewMut<'_>,
        [last_hidden, last_cell, saved]: [Option<ViewMut<'_>>; 3],
    )
    inputs [weights, src, bias, hidden, cell, lengths] outputs [dst, last_hidden, last_cell, saved]
}
execute! {
    /// Computes `diff_src`, and those of the other gradients that are asked for.
    OpPlan<Recurrent, Backward>: fn(
        [weights, saved]: [View<'_>; 2],
        [diff_last_hidden, diff_last_cell, lengths]: [Option<View<'_>>; 3],
        diff_dst: View<'_>,
        diff_src: ViewMut<'_>,
        [diff_hidden, diff_cell, diff_weights, diff_bias]: [Option<ViewMut<'_>>; 4],
    )
    inputs [weights, saved, diff_last_hidden, diff_last_cell, lengths, diff_dst]
    outputs [diff_src, diff_hidden, diff_cell, diff_weights, diff_bias]
}
