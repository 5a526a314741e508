//! LSTM, GRU and RNN. With PyTorch's formulas they run on the recurrent primitive, and else a step at a time.

use super::cells::Formulas;
use super::setup::{Kernel, Setup, kernel_of_several};
use super::values::{Inputs, integers};
use crate::autograd::ops::recurrent::Recurrence;
use crate::error::{Result, ensure};
use crate::memory::DType;
use crate::primitive::{self, RecurrentCell};
use crate::{INFER, Tensor};

// The numbers of the inputs after the sequences.
const INPUT_WEIGHTS: usize = 1;
const STATE_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;

/// The weights of one direction, with the gates in PyTorch's order.
pub(super) struct Weights {
    pub of_input: Tensor,
    pub of_state: Tensor,
    pub input_bias: Option<Tensor>,
    pub state_bias: Option<Tensor>,
    /// For the input, output and forget gates.
    pub peepholes: Option<Tensor>,
}

pub(super) fn lstm(setup: &Setup<'_>) -> Result<Kernel> {
    layer(setup, RecurrentCell::Lstm)
}

pub(super) fn gru(setup: &Setup<'_>) -> Result<Kernel> {
    layer(setup, RecurrentCell::Gru)
}

pub(super) fn rnn(setup: &Setup<'_>) -> Result<Kernel> {
    layer(setup, RecurrentCell::Tanh)
}

fn layer(setup: &Setup<'_>, cell: RecurrentCell) -> Result<Kernel> {
    let choices: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let reversed = setup.choice("direction", &choices)?;
    let size: Option<usize> = setup.optional("hidden_size")?;
    let is_batch_first = setup.or("layout", false)?;
    let formulas = Formulas::read(setup, cell, reversed.len())?;
    let read = [INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, PEEPHOLES];
    let weights =
        setup.prepared(&read, move |inputs| weights(inputs, cell, reversed.len(), size))?;
    kernel_of_several(move |inputs| {
        let swapped = |x: &Tensor| if is_batch_first { x.transpose(0, 1) } else { Ok(x.clone()) };
        let x = swapped(&inputs[0])?.to_layout("abc")?;
        let [steps, batch] = [x.dims()[0], x.dims()[1]];
        let lengths = inputs
            .get(LENGTHS)
            .map(|lengths| checked_lengths(lengths, steps, batch))
            .transpose()?;
        let mut outputs = Vec::new();
        let mut last_states = vec![Vec::new(); if cell == RecurrentCell::Lstm { 2 } else { 1 }];
        for (side, weights) in weights.get(inputs)?.iter().enumerate() {
            let size = weights.of_state.dims()[1];
            let state = |index: usize| match inputs.get(FIRST_STATE + index) {
                Some(state) => swapped(state)?.select(0, side as isize)?.expand([batch, size]),
                None => Tensor::repeated_zero(&[batch, size], x.dtype()),
            };
            let states = (0..last_states.len()).map(state).collect::<Result<Vec<_>>>()?;
            let gates = x.linear(&weights.of_input, weights.input_bias.as_ref())?;
            let mut results = match formulas[side]
                .primitive_cell()
                .filter(|_| weights.peepholes.is_none())
            {
                Some(cell) => {
                    let bias = weights
                        .state_bias
                        .as_ref()
                        .map(|bias| bias.to_dtype(DType::F32))
                        .transpose()?;
                    let op = Recurrence {
                        cell,
                        is_reversed: reversed[side],
                        has_bias: bias.is_some(),
                        has_state: true,
                        has_lengths: lengths.is_some(),
                    };
                    op.run(&Vec::from_iter(
                        [&gates, &weights.of_state]
                            .into_iter()
                            .chain(&bias)
                            .chain(&states)
                            .chain(&lengths),
                    ))?
                }
                None => {
                    formulas[side].run(&gates, weights, states, lengths.as_ref(), reversed[side])?
                }
            };
            outputs.push(results.remove(0));
            last_states.iter_mut().zip(results).for_each(|(all, state)| all.push(state));
        }
        // Exporters go on to put the directions side by side, which is then a view.
        let size = outputs[0].dims()[2];
        let joined =
            if outputs.len() > 1 { Tensor::concat(&outputs, 2)? } else { outputs.remove(0) };
        let output = joined.unflatten(2, [reversed.len(), size])?.permute(if is_batch_first {
            [1, 0, 2, 3]
        } else {
            [0, 2, 1, 3]
        });
        [output]
            .into_iter()
            .chain(last_states.iter().map(|all| Tensor::stack(all, is_batch_first.into())))
            .collect()
    })
}

fn checked_lengths(lengths: &Tensor, steps: usize, batch: usize) -> Result<Tensor> {
    let lengths = integers(lengths)?;
    let fit = lengths.len() == batch
        && lengths.iter().all(|&length| (0..=steps as i64).contains(&length));
    ensure!(fit, InvalidArgument, "sequence_lens", "{batch} from 0 to {steps}", "{lengths:?}");
    Tensor::new(lengths)
}

fn weights(
    inputs: &Inputs<'_>,
    cell: RecurrentCell,
    directions: usize,
    size: Option<usize>,
) -> Result<Vec<Weights>> {
    let size = size.map_or_else(|| inputs[STATE_WEIGHTS].size(2), Ok)?;
    let rows = cell.gates() * size;
    let expected: [(usize, &str, &[usize]); 4] = [
        (INPUT_WEIGHTS, "W", &[directions, rows, inputs[INPUT_WEIGHTS].size(2)?]),
        (STATE_WEIGHTS, "R", &[directions, rows, size]),
        (BIASES, "B", &[directions, 2 * rows]),
        (PEEPHOLES, "P", &[directions, 3 * size]),
    ];
    for (index, name, dims) in expected {
        let given = inputs.get(index).map_or(dims, Tensor::dims);
        ensure!(
            given == dims && size > 0,
            ShapeMismatch,
            name,
            "dims {dims:?}, with a unit or more",
            "{given:?}"
        );
    }
    // ONNX has an LSTM's as input, output, forget and candidate, and a GRU's update gate first.
    let order = Tensor::new::<&[i64]>(match cell {
        RecurrentCell::Lstm => &[0, 2, 3, 1],
        RecurrentCell::Gru => &[1, 0, 2],
        _ => &[0],
    })?;
    let reordered = |x: Tensor| {
        x.unflatten(0, [cell.gates(), size])?.index_select(0, &order)?.reshape(x.dims())
    };
    let direction = |side: usize| {
        let own =
            |index: usize| inputs.get(index).map(|all| all.select(0, side as isize)).transpose();
        let bias = |half: usize| {
            own(BIASES)?
                .map(|both| reordered(both.slice(0, half * rows..(half + 1) * rows)?))
                .transpose()
        };
        let of_input = reordered(inputs[INPUT_WEIGHTS].select(0, side as isize)?)?;
        let plan = primitive::Linear::new(&of_input.dims()[1..], of_input.dims())
            .forward()
            .dtype(of_input.dtype())
            .plan()?;
        Ok(Weights {
            of_input: of_input.to_layout(plan.weights_desc())?,
            of_state: reordered(inputs[STATE_WEIGHTS].select(0, side as isize)?)?,
            input_bias: bias(0)?,
            state_bias: bias(1)?,
            peepholes: own(PEEPHOLES)?.map(|all| all.reshape([3, INFER])).transpose()?,
        })
    };
    (0..directions).map(direction).collect()
}
