//! Layers and directions of recurrent cells.

use std::marker::PhantomData;

use crate::autograd::ops::recurrent::Recurrence;
use crate::autograd::{Parameter, Rng};
use crate::error::{ensure, error};
use crate::nn::module::Usage;
use crate::nn::{Activation, Dropout, Init, Layer, Linear, Visitor};
use crate::primitive::RecurrentCell;
use crate::{Result, Tensor};

/// The options of a recurrent layer `L`.
#[derive(Debug)]
#[must_use]
pub struct RecurrentBuilder<L> {
    pub(super) options: Options,
    layer: PhantomData<L>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub cell: RecurrentCell,
    /// That of a plain RNN, which decides its cell.
    pub nonlinearity: Activation,
    inputs: usize,
    size: usize,
    layers: usize,
    directions: usize,
    bias: bool,
    batch_first: bool,
    dropout: f32,
    has_cell_names: bool,
}

// A derived one would ask that the layer be `Clone` too.
impl<L> Clone for RecurrentBuilder<L> {
    fn clone(&self) -> Self {
        RecurrentBuilder { ..*self }
    }
}

impl<L> RecurrentBuilder<L> {
    pub(super) fn new(cell: RecurrentCell, inputs: usize, size: usize) -> Self {
        let options = Options {
            cell,
            nonlinearity: Activation::Tanh,
            inputs,
            size,
            layers: 1,
            directions: 1,
            bias: true,
            batch_first: false,
            dropout: 0.0,
            has_cell_names: false,
        };
        RecurrentBuilder { options, layer: PhantomData }
    }

    /// The number of layers. The default is 1.
    pub fn layers(mut self, layers: usize) -> Self {
        self.options.layers = layers;
        self
    }

    /// Whether each layer also runs backwards, which doubles the features of its output. The default is no.
    pub fn bidirectional(mut self, bidirectional: bool) -> Self {
        self.options.directions = 1 + usize::from(bidirectional);
        self
    }

    /// Whether there are biases. The default is yes.
    pub fn bias(mut self, bias: bool) -> Self {
        self.options.bias = bias;
        self
    }

    /// Whether sequences are `[N, steps, features]`, and not `[steps, N, features]`. The default is no.
    pub fn batch_first(mut self, batch_first: bool) -> Self {
        self.options.batch_first = batch_first;
        self
    }

    /// The probability of the dropout between layers. The default is 0.
    pub fn dropout(mut self, dropout: f32) -> Self {
        self.options.dropout = dropout;
        self
    }

    /// Whether parameters are named as in PyTorch's `LSTMCell` and its like: `weight_ih` for `weight_ih_l0`.
    /// The default is no.
    pub fn cell_names(mut self, has_cell_names: bool) -> Self {
        self.options.has_cell_names = has_cell_names;
        self
    }
}

/// One direction of one layer.
#[derive(Debug)]
struct Direction {
    input: Linear,
    weight_hh: Parameter,
    bias_hh: Option<Parameter>,
}

#[derive(Debug)]
pub(super) struct Stack {
    options: Options,
    /// By layer, and forwards first.
    directions: Vec<Direction>,
    dropout: Dropout,
}

impl Stack {
    pub fn new(mut options: Options, rng: &Rng) -> Result<Stack> {
        match options.nonlinearity {
            Activation::Tanh => {}
            Activation::Relu => options.cell = RecurrentCell::Relu,
            other => return Err(error!(Unsupported, "nonlinearity", "tanh or ReLU", "{other:?}")),
        }
        let Options { cell, size, layers, directions, bias, dropout, .. } = options;
        ensure!(
            size > 0 && layers > 0,
            InvalidArgument,
            "sizes",
            "units and layers",
            "{size} and {layers}"
        );
        ensure!((0.0..=1.0).contains(&dropout), InvalidArgument, "dropout", "0 to 1", "{dropout}");
        let is_one_cell = layers == 1 && directions == 1;
        ensure!(
            is_one_cell || !options.has_cell_names,
            InvalidArgument,
            "cell_names",
            "one layer and direction",
            "more"
        );
        let bound = (size as f32).sqrt().recip();
        let init = Init::Uniform { low: -bound, high: bound };
        let gates = size.saturating_mul(cell.gates());
        let direction = |index: usize| {
            let inputs = if index < directions { options.inputs } else { directions * size };
            let input = Linear::builder(inputs, gates).bias(bias).build(rng)?;
            input
                .bias()
                .into_iter()
                .chain([input.weight()])
                .try_for_each(|parameter| init.apply(parameter, rng))?;
            let weight_hh = Parameter::new(&init.tensor([gates, size], rng)?)?;
            let bias_hh = bias.then(|| Parameter::new(&init.tensor([gates], rng)?)).transpose()?;
            Ok(Direction { input, weight_hh, bias_hh })
        };
        let directions =
            (0..layers.saturating_mul(directions)).map(direction).collect::<Result<_>>()?;
        Ok(Stack { options, directions, dropout: Dropout::new(dropout, rng) })
    }

    /// Gives the output and the last states. `states` is empty, or has as many as the cell.
    pub fn run(
        &self,
        input: &Tensor,
        states: &[&Tensor],
        lengths: Option<&[usize]>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let batch_axis = usize::from(!self.options.batch_first);
        match input.rank() {
            2 => self.without_axes(input, batch_axis, states, 1, lengths),
            _ => self.run_batch(input, states, lengths),
        }
        .map_err(|error| error.during("rnn"))
    }

    /// The last states after one step, on `[N, features]`, with states `[N, size]`.
    pub fn step(&self, input: &Tensor, states: &[&Tensor]) -> Result<Vec<Tensor>> {
        let checked = || {
            let count = self.directions.len();
            ensure!(count == 1, InvalidArgument, "layer", "one layer and direction", "{count}");
            Ok(self.without_axes(input, self.options.batch_first.into(), states, 0, None)?.1)
        };
        checked().map_err(|error| error.during("rnn"))
    }

    /// Runs on an input and states that each lack an axis of size 1.
    fn without_axes(
        &self,
        input: &Tensor,
        input_axis: usize,
        states: &[&Tensor],
        state_axis: usize,
        lengths: Option<&[usize]>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let states: Vec<Tensor> =
            states.iter().map(|state| state.unsqueeze(state_axis)).collect::<Result<_>>()?;
        let (output, last) =
            self.run_batch(&input.unsqueeze(input_axis)?, &Vec::from_iter(&states), lengths)?;
        Ok((
            output.squeeze(input_axis)?,
            last.iter().map(|state| state.squeeze(state_axis)).collect::<Result<_>>()?,
        ))
    }

    /// Checks the arguments, and gives the lengths as a tensor.
    fn check(
        &self,
        input: &Tensor,
        states: &[&Tensor],
        lengths: Option<&[usize]>,
    ) -> Result<Option<Tensor>> {
        let Options { inputs, size, batch_first, .. } = self.options;
        let dims = input.dims();
        ensure!(
            dims.len() == 3 && dims[2] == inputs,
            ShapeMismatch,
            "input",
            "sequences of {inputs} features",
            "{dims:?}"
        );
        let [steps, batch] = if batch_first { [dims[1], dims[0]] } else { [dims[0], dims[1]] };
        let wanted = [self.directions.len(), batch, size];
        for state in states {
            let given = state.dims();
            ensure!(given == wanted, ShapeMismatch, "state", "dims {wanted:?}", "{given:?}");
        }
        let Some(lengths) = lengths else { return Ok(None) };
        let fits = lengths.len() == batch && lengths.iter().all(|&length| length <= steps);
        ensure!(fits, InvalidArgument, "lengths", "{batch} of at most {steps}", "{lengths:?}");
        Tensor::new(Vec::from_iter(lengths.iter().map(|&length| length as i64))).map(Some)
    }

    fn run_batch(
        &self,
        input: &Tensor,
        states: &[&Tensor],
        lengths: Option<&[usize]>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let Options { cell, directions, bias, batch_first, .. } = self.options;
        let lengths = self.check(input, states, lengths)?;
        let swapped = |x: Tensor| if batch_first { x.transpose(0, 1) } else { Ok(x) };
        let mut x = input.clone();
        let mut last_states = [Vec::new(), Vec::new()];
        for (layer, own) in self.directions.chunks(directions).enumerate() {
            x = if layer > 0 { self.dropout.forward(&x)? } else { x };
            let mut outputs = Vec::new();
            for (side, direction) in own.iter().enumerate() {
                let mut inputs =
                    vec![swapped(direction.input.forward(&x)?)?, direction.weight_hh.tensor()];
                inputs.extend(direction.bias_hh.as_ref().map(Parameter::tensor));
                for state in states {
                    inputs.push(
                        state
                            .select(0, (layer * directions + side) as isize)?
                            .to_dtype(x.dtype())?,
                    );
                }
                inputs.extend(lengths.clone());
                let op = Recurrence {
                    cell,
                    is_reversed: side == 1,
                    has_bias: bias,
                    has_state: !states.is_empty(),
                    has_lengths: lengths.is_some(),
                };
                let mut results = op.run(&Vec::from_iter(&inputs))?;
                outputs.push(swapped(results.remove(0))?);
                last_states.iter_mut().zip(results).for_each(|(all, state)| all.push(state));
            }
            x = if directions > 1 { Tensor::concat(&outputs, 2)? } else { outputs.remove(0) };
        }
        let stacked =
            last_states.iter().filter(|all| !all.is_empty()).map(|all| Tensor::stack(all, 0));
        Ok((x, stacked.collect::<Result<_>>()?))
    }

    pub fn visit(&self, visitor: &mut Visitor) {
        let Options { directions, has_cell_names, .. } = self.options;
        for (index, Direction { input, weight_hh, bias_hh }) in self.directions.iter().enumerate() {
            let side = ["", "_reverse"][index % directions];
            let suffix = if has_cell_names {
                String::new()
            } else {
                format!("_l{}{side}", index / directions)
            };
            visitor
                .parameter_for(Usage::Linear, &format!("weight_ih{suffix}"), Some(input.weight()))
                // The steps multiply in f32.
                .parameter_for(Usage::AlwaysF32, &format!("weight_hh{suffix}"), Some(weight_hh))
                .parameter(&format!("bias_ih{suffix}"), input.bias())
                .parameter(&format!("bias_hh{suffix}"), bias_hh);
        }
        visitor.module("dropout", &self.dropout);
    }
}
