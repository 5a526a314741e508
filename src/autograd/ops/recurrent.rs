//! The steps of one direction of a recurrent layer.

use crate::Result;
use crate::autograd::apply::apply_multiple;
use crate::autograd::graph::{BackwardStep, Gradient, Gradients, Tensor};
use crate::autograd::op::{Inputs, Op};
use crate::autograd::packing::KernelWeights;
use crate::autograd::tensor::Unwritten;
use crate::memory::{DType, MemoryDesc, View};
use crate::primitive::{self, RecurrentCell};

/// Its inputs are the input's part of the gates `[steps, N, gates × H]`, the weights `[gates × H, H]`, the
/// bias, the initial states, and the lengths. Its results are the hidden states, and then the last states.
/// Only an LSTM has a second state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recurrence {
    pub cell: RecurrentCell,
    pub is_reversed: bool,
    pub has_bias: bool,
    pub has_state: bool,
    pub has_lengths: bool,
}

/// The inputs of a [`Recurrence`] after the first, or something for each.
struct ByInput<T> {
    weights: Option<T>,
    bias: Option<T>,
    states: [Option<T>; 2],
    lengths: Option<T>,
}

pub(crate) struct Recurred {
    problem: primitive::Recurrent,
    weights: Tensor,
    lengths: Option<Tensor>,
    saved: Option<Tensor>,
}

impl Recurrence {
    pub fn run(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        apply_multiple(self, inputs)
    }

    fn states(self) -> usize {
        1 + usize::from(self.cell == RecurrentCell::Lstm)
    }

    /// Gives `items`, which are in the order of the inputs, their names.
    fn named<T>(self, items: impl IntoIterator<Item = T>) -> ByInput<T> {
        let mut items = items.into_iter().skip(1);
        let mut next = |is_there: bool| if is_there { items.next() } else { None };
        ByInput {
            weights: next(true),
            bias: next(self.has_bias),
            states: [0, 1].map(|state| next(self.has_state && state < self.states())),
            lengths: next(self.has_lengths),
        }
    }
}

/// `weights` in a plan's layout.
fn packed(weights: &Tensor, desc: &MemoryDesc) -> Result<KernelWeights> {
    weights.packed(&weights.redescribed(|own| own.reshape(desc.dims()))?, desc)
}

fn row_major(tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
    tensor.map(Tensor::row_major).transpose()
}

fn view(tensor: &Option<Tensor>) -> Result<Option<View<'_>>> {
    tensor.as_ref().map(Tensor::view).transpose()
}

fn unwritten(desc: &MemoryDesc, is_wanted: bool) -> Result<Option<Unwritten<'_>>> {
    is_wanted.then(|| Unwritten::new(desc)).transpose()
}

impl Op for Recurrence {
    type Saved = Recurred;

    fn name(&self) -> &'static str {
        "rnn"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Recurred)> {
        let ByInput { bias, states: [hidden, cell], lengths, .. } =
            self.named(inputs.iter().copied());
        let [src, weights] = [inputs[0], inputs[1]];
        let problem = primitive::Recurrent::new(self.cell, src.desc()).reversed(self.is_reversed);
        let plan = problem.forward().plan()?;
        let packed = packed(weights, plan.weights_desc())?;
        let [bias, hidden, cell, lengths] =
            [row_major(bias)?, row_major(hidden)?, row_major(cell)?, row_major(lengths)?];
        let state = MemoryDesc::row_major(&plan.dst_desc().dims()[1..], src.dtype())?;
        let mut outputs = [
            unwritten(&state, true)?,
            unwritten(&state, self.states() > 1)?,
            unwritten(plan.saved_desc(), inputs.are_recorded)?,
        ];
        let result = Tensor::written(plan.dst_desc(), |dst| {
            let options = [view(&bias)?, view(&hidden)?, view(&cell)?, view(&lengths)?];
            let outputs = outputs.each_mut().map(|output| output.as_mut().map(Unwritten::view_mut));
            plan.execute([src.view()?, packed.view()?], options, dst, outputs)
        })?;
        let [hidden, cell, saved] = outputs.map(|output| output.map(Unwritten::finish));
        let results = [result].into_iter().chain(hidden).chain(cell).collect();
        Ok((results, Recurred { problem, weights: weights.detach(), lengths, saved }))
    }

    fn backward(&self, saved: &Recurred, step: &BackwardStep<'_>) -> Result<Gradients> {
        let Recurred { problem, weights, lengths, saved } = saved;
        let result = &step.node.results[0];
        let gradient = step.gradients[0]
            .clone()
            .map_or_else(|| Tensor::repeated_zero(result.dims(), result.dtype()), Ok)?;
        let plan = problem.backward().dst(gradient.desc()).plan()?;
        let packed = packed(weights, plan.weights_desc())?;
        let of_state =
            |state: usize| row_major(step.gradients.get(1 + state).and_then(Option::as_ref));
        let [of_hidden, of_cell] = [of_state(0)?, of_state(1)?];

        let needed = self.named(step.needed.iter().copied());
        let state = &step.node.results[1];
        let weights_desc = MemoryDesc::row_major(plan.weights_desc().dims(), DType::F32)?;
        let bias_desc = MemoryDesc::row_major(&weights.dims()[..1], DType::F32)?;
        let mut outputs = [
            unwritten(state, needed.states[0] == Some(true))?,
            unwritten(state, needed.states[1] == Some(true))?,
            unwritten(&weights_desc, needed.weights == Some(true))?,
            unwritten(&bias_desc, needed.bias == Some(true))?,
        ];
        let of_src = Tensor::written(plan.diff_src_desc(), |diff_src| {
            let inputs = [packed.view()?, view(saved)?.expect("the pass was recorded")];
            let options = [view(&of_hidden)?, view(&of_cell)?, view(lengths)?];
            let outputs = outputs.each_mut().map(|output| output.as_mut().map(Unwritten::view_mut));
            plan.execute(inputs, options, gradient.view()?, diff_src, outputs)
        })?;
        let [of_hidden, of_cell, of_weights, of_bias] =
            outputs.map(|output| output.map(Unwritten::finish));
        let of_weights = of_weights.map(|gradient| gradient.reshape(weights.dims())).transpose()?;
        let mut gradients = vec![Some(of_src), of_weights];
        gradients.extend(self.has_bias.then_some(of_bias));
        gradients.extend([of_hidden, of_cell]);
        gradients.truncate(step.needed.len());
        Ok(gradients.into_iter().map(|gradient| gradient.map(Gradient::Whole)).collect())
    }

    fn constant_inputs(&self) -> usize {
        self.has_lengths.into()
    }
}
