//! ONNX's recurrent cells with all their options, a step at a time.

use super::recurrent::Weights;
use super::setup::Setup;
use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::primitive::{Activation, RecurrentCell};

/// A gate's function, with its alpha and beta if it has them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Plain(Activation),
    Affine(f32, f32),
    ScaledTanh(f32, f32),
    HardSigmoid(f32, f32),
    ThresholdedRelu(f32),
    Softsign,
}

const SIGMOID: Function = Function::Plain(Activation::Sigmoid);
const TANH: Function = Function::Plain(Activation::Tanh);
const RELU: Function = Function::Plain(Activation::Relu);

impl Function {
    /// It takes from `alphas` and `betas` those that it has.
    fn named(
        name: &str,
        alphas: &mut impl Iterator<Item = f32>,
        betas: &mut impl Iterator<Item = f32>,
    ) -> Result<Function> {
        let mut alpha = |default: f32| alphas.next().unwrap_or(default);
        let mut beta = |default: f32| betas.next().unwrap_or(default);
        Ok(match name.to_ascii_lowercase().as_str() {
            "sigmoid" => SIGMOID,
            "tanh" => TANH,
            "relu" => RELU,
            "softplus" => Function::Plain(Activation::Softplus(1.0)),
            "leakyrelu" => Function::Plain(Activation::LeakyRelu(alpha(0.01))),
            "elu" => Function::Plain(Activation::Elu(alpha(1.0))),
            "affine" => Function::Affine(alpha(1.0), beta(0.0)),
            "scaledtanh" => Function::ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => Function::HardSigmoid(alpha(0.2), beta(0.5)),
            "thresholdedrelu" => Function::ThresholdedRelu(alpha(1.0)),
            "softsign" => Function::Softsign,
            _ => {
                return Err(error!(Unsupported, "activations", "ones that ONNX lists", "{name:?}"));
            }
        })
    }

    fn of(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Function::Plain(function) => x.activation(function),
            Function::Affine(alpha, beta) => x.affine(alpha, beta),
            Function::ScaledTanh(alpha, beta) => (x * beta)?.tanh()? * alpha,
            Function::HardSigmoid(alpha, beta) => x.affine(alpha, beta)?.clamp(0.0, 1.0),
            Function::ThresholdedRelu(alpha) => x.gt(alpha)?.where_(x, 0.0),
            Function::Softsign => x / (x.abs()? + 1.0),
        }
    }
}

/// What one direction computes.
pub(super) struct Formulas {
    cell: RecurrentCell,
    /// That of the gates, that of the candidate, and an LSTM's of its cell state. A plain RNN has only one.
    functions: Vec<Function>,
    /// The bound of what they are applied to.
    clip: Option<f32>,
    /// Whether an LSTM forgets as much as it takes in.
    couples_gates: bool,
    /// Whether a GRU's reset gate applies to the state, and not to its product with the weights.
    resets_state: bool,
}

impl Formulas {
    /// One for each direction.
    pub fn read(
        setup: &Setup<'_>,
        cell: RecurrentCell,
        directions: usize,
    ) -> Result<Vec<Formulas>> {
        let usual = Formulas::usual_functions(cell);
        let mut alphas = setup.or::<Vec<f32>>("activation_alpha", Vec::new())?.into_iter();
        let mut betas = setup.or::<Vec<f32>>("activation_beta", Vec::new())?.into_iter();
        let functions = match setup.optional::<Vec<String>>("activations")? {
            Some(names) => names
                .iter()
                .map(|name| Function::named(name, &mut alphas, &mut betas))
                .collect::<Result<_>>()?,
            None => usual.repeat(directions),
        };
        // The plain RNN's default has two, whatever the directions.
        let [needed, count] = [usual.len() * directions, functions.len()];
        ensure!(
            count == needed || [needed, count] == [1, 2],
            InvalidFile,
            "activations",
            "{needed}",
            "{count}"
        );
        let clip = setup.optional("clip")?;
        let couples_gates = cell == RecurrentCell::Lstm && setup.or("input_forget", false)?;
        let resets_state =
            cell == RecurrentCell::Gru && setup.or::<i64>("linear_before_reset", 0)? == 0;
        Ok(functions
            .chunks(usual.len())
            .map(|own| Formulas { cell, functions: own.into(), clip, couples_gates, resets_state })
            .collect())
    }

    fn usual_functions(cell: RecurrentCell) -> &'static [Function] {
        match cell {
            RecurrentCell::Lstm => &[SIGMOID, TANH, TANH],
            RecurrentCell::Gru => &[SIGMOID, TANH],
            _ => &[TANH],
        }
    }

    /// The primitive's cell with the same formulas, if there is one.
    pub fn primitive_cell(&self) -> Option<RecurrentCell> {
        match self.functions[..] {
            _ if self.clip.is_some() || self.couples_gates || self.resets_state => None,
            [RELU] => Some(RecurrentCell::Relu),
            _ => (self.functions == Formulas::usual_functions(self.cell)).then_some(self.cell),
        }
    }

    /// Takes and gives what the recurrent operation does.
    pub fn run(
        &self,
        gates: &Tensor,
        weights: &Weights,
        mut states: Vec<Tensor>,
        lengths: Option<&Tensor>,
        is_reversed: bool,
    ) -> Result<Vec<Tensor>> {
        let steps = gates.dims()[0];
        // This stands for no steps at all.
        let mut outputs = vec![states[0].unsqueeze(0)?.slice(0, ..0)?];
        for index in 0..if gates.dims().contains(&0) { 0 } else { steps } {
            let step = if is_reversed { steps - 1 - index } else { index };
            let mut next = self.step(&gates.select(0, step as isize)?, weights, &states)?;
            let mut output = next[0].clone();
            if let Some(lengths) = lengths {
                let is_inside = lengths.gt(step as i64)?.unsqueeze(1)?;
                output = is_inside.where_(output, 0.0)?;
                next = next
                    .iter()
                    .zip(&states)
                    .map(|(new, old)| is_inside.where_(new, old))
                    .collect::<Result<_>>()?;
            }
            outputs.push(output.unsqueeze(0)?);
            states = next;
        }
        if is_reversed {
            outputs.reverse();
        }
        states.insert(
            0,
            Tensor::concat(&outputs, 0)?.reshape([&[steps], states[0].dims()].concat())?,
        );
        Ok(states)
    }

    fn apply(&self, function: usize, x: Result<Tensor>) -> Result<Tensor> {
        let x = x?;
        self.functions[function]
            .of(&self.clip.map_or_else(|| Ok(x.clone()), |clip| x.clamp(-clip, clip))?)
    }

    /// The next states, from the input's part of the gates.
    fn step(
        &self,
        from_input: &Tensor,
        weights: &Weights,
        states: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let hidden = &states[0];
        let size = hidden.dims()[1];
        let from_state = hidden.linear(&weights.of_state, weights.state_bias.as_ref())?;
        let gates = from_input.add(&from_state)?.split(size, 1)?;
        match self.cell {
            RecurrentCell::Lstm => {
                let peeping = |gate: &Tensor, row: isize, cell: &Tensor| match &weights.peepholes {
                    Some(peepholes) => gate + cell * peepholes.select(0, row),
                    None => Ok(gate.clone()),
                };
                let input = self.apply(0, peeping(&gates[0], 0, &states[1]))?;
                let forget = if self.couples_gates {
                    1.0 - &input
                } else {
                    self.apply(0, peeping(&gates[1], 2, &states[1]))
                };
                let cell = (forget * &states[1] + (input * self.apply(1, Ok(gates[2].clone())))?)?;
                let output = self.apply(0, peeping(&gates[3], 1, &cell))?;
                Ok(vec![(output * self.functions[2].of(&cell))?, cell])
            }
            RecurrentCell::Gru => {
                let [reset, update] =
                    [self.apply(0, Ok(gates[0].clone()))?, self.apply(0, Ok(gates[1].clone()))?];
                let recurrent = match self.resets_state {
                    true => (reset * hidden)?
                        .linear(&weights.of_state, weights.state_bias.as_ref())?
                        .slice(1, 2 * size..)?,
                    false => (reset * from_state.slice(1, 2 * size..))?,
                };
                let candidate = self.apply(1, from_input.slice(1, 2 * size..) + recurrent)?;
                Ok(vec![(&candidate + update * (hidden - &candidate))?])
            }
            _ => Ok(vec![self.apply(0, Ok(gates[0].clone()))?]),
        }
    }
}
