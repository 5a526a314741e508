//! Recurrent layers.

mod stack;

use super::{Activation, Module, Visitor};
use crate::autograd::Rng;
use crate::primitive::RecurrentCell;
use crate::{Result, Tensor};
pub use stack::RecurrentBuilder;
use stack::Stack;

/// PyTorch's `LSTM`. Its state is the hidden state and the cell state, each `[layers × directions, N, size]`.
///
/// ```
/// use anydnn::{autograd::Rng, nn::Lstm};
///
/// let rng = Rng::new(0);
/// let lstm = Lstm::builder(8, 16).layers(2).bidirectional(true).batch_first(true).build(&rng)?;
/// let (output, state) = lstm.forward(&rng.normal([3, 10, 8])?)?;
/// assert_eq!((output.dims(), state.0.dims()), (&[3, 10, 32][..], &[4, 3, 16][..]));
///
/// let (output, _) = lstm.forward_with(&rng.normal([3, 10, 8])?, Some(&state), Some(&[10, 4, 7]))?;
/// assert_eq!(output.select(0, 1)?.slice(0, 4..)?.norm()?.item()?, 0.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Lstm(Stack);

/// PyTorch's `GRU`. Its state is `[layers × directions, N, size]`.
///
/// ```
/// use anydnn::{autograd::Rng, nn::Gru};
///
/// let rng = Rng::new(0);
/// let gru = Gru::builder(8, 16).build(&rng)?;
/// assert_eq!(gru.forward(&rng.normal([10, 3, 8])?)?.0.dims(), [10, 3, 16]);
/// let first = gru.step(&rng.normal([3, 8])?, None)?;
/// assert_eq!(gru.step(&rng.normal([3, 8])?, Some(&first))?.dims(), [3, 16]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Gru(Stack);

/// PyTorch's `RNN`. Its state is `[layers × directions, N, size]`.
///
/// ```
/// use anydnn::nn::{Activation, Rnn};
///
/// let rng = anydnn::autograd::Rng::new(0);
/// let rnn = Rnn::builder(8, 16).nonlinearity(Activation::Relu).build(&rng)?;
/// assert_eq!(rnn.forward(&rng.normal([10, 8])?)?.0.dims(), [10, 16]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Rnn(Stack);

/// The tensors that a cell carries from step to step.
trait State: Sized {
    fn parts(&self) -> Vec<&Tensor>;
    fn from_parts(parts: Vec<Tensor>) -> Self;
}

impl State for Tensor {
    fn parts(&self) -> Vec<&Tensor> {
        vec![self]
    }

    fn from_parts(mut parts: Vec<Tensor>) -> Tensor {
        parts.remove(0)
    }
}

impl State for (Tensor, Tensor) {
    fn parts(&self) -> Vec<&Tensor> {
        vec![&self.0, &self.1]
    }

    fn from_parts(mut parts: Vec<Tensor>) -> Self {
        (parts.remove(0), parts.remove(0))
    }
}

macro_rules! recurrent_layer {
    ($layer:ident, $cell:ident, $state:ty) => {
        impl $layer {
            /// Starts a layer for this many features of the input, with `size` units.
            pub fn builder(inputs: usize, size: usize) -> RecurrentBuilder<Self> {
                RecurrentBuilder::new(RecurrentCell::$cell, inputs, size)
            }

            /// The last layer's output at each step, and the last state. It starts from zeros. A single sequence
            /// needs no batch axis.
            pub fn forward(&self, input: &Tensor) -> Result<(Tensor, $state)> {
                self.forward_with(input, None, None)
            }

            /// The same from a `state`, or for padded sequences of these `lengths`, in any order. As with
            /// PyTorch's packed sequences, padding gives zeros, and no direction sees it.
            pub fn forward_with(
                &self,
                input: &Tensor,
                state: Option<&$state>,
                lengths: Option<&[usize]>,
            ) -> Result<(Tensor, $state)> {
                let (output, last) =
                    self.0.run(input, &state.map(State::parts).unwrap_or_default(), lengths)?;
                Ok((output, State::from_parts(last)))
            }

            /// One step of a single layer and direction, as PyTorch's cells take it: from `[N, features]` and a
            /// state of `[N, size]` to the next.
            pub fn step(&self, input: &Tensor, state: Option<&$state>) -> Result<$state> {
                self.0
                    .step(input, &state.map(State::parts).unwrap_or_default())
                    .map(State::from_parts)
            }
        }

        impl RecurrentBuilder<$layer> {
            /// Draws the parameters from `rng`, and later the dropout.
            pub fn build(self, rng: &Rng) -> Result<$layer> {
                Stack::new(self.options, rng).map($layer)
            }
        }

        impl Module for $layer {
            fn visit(&self, visitor: &mut Visitor) {
                self.0.visit(visitor);
            }
        }
    };
}

recurrent_layer!(Lstm, Lstm, (Tensor, Tensor));
recurrent_layer!(Gru, Gru, Tensor);
recurrent_layer!(Rnn, Tanh, Tensor);

impl RecurrentBuilder<Rnn> {
    /// The activation: tanh, which is the default, or ReLU. `build` refuses any other.
    pub fn nonlinearity(mut self, nonlinearity: Activation) -> Self {
        self.options.nonlinearity = nonlinearity;
        self
    }
}
