//! What every optimizer offers.

use crate::autograd::Parameter;
use crate::error::{Result, ensure};

/// Something that updates parameters from their gradients.
pub trait Optimizer: Send + Sync {
    /// Updates each parameter that has a gradient. If a built-in optimizer fails, none has changed.
    fn step(&mut self) -> Result<()>;

    /// Forgets the gradients.
    fn zero_grad(&self);

    /// The learning rate.
    fn learning_rate(&self) -> f64;

    /// Sets the learning rate, as a schedule does. The next step refuses a negative or infinite one, or NaN.
    fn set_learning_rate(&mut self, rate: f64);

    /// What a checkpoint must hold.
    fn state(&self) -> Vec<StateEntry>;
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<O: Optimizer + ?Sized> Optimizer for $pointer {
            fn step(&mut self) -> Result<()> {
                (**self).step()
            }

            fn zero_grad(&self) {
                (**self).zero_grad();
            }

            fn learning_rate(&self) -> f64 {
                (**self).learning_rate()
            }

            fn set_learning_rate(&mut self, rate: f64) {
                (**self).set_learning_rate(rate);
            }

            fn state(&self) -> Vec<StateEntry> {
                (**self).state()
            }
        }
    )*};
}
through_pointer!(&mut O, Box<O>);

/// A buffer that an [`Optimizer`] keeps for one parameter.
#[derive(Clone, Debug)]
pub struct StateEntry {
    parameter: Parameter,
    name: String,
    buffer: Parameter,
}

impl StateEntry {
    /// Says that `buffer` is what `parameter` has under `name`.
    pub fn new(parameter: &Parameter, name: impl Into<String>, buffer: &Parameter) -> StateEntry {
        StateEntry { parameter: parameter.clone(), name: name.into(), buffer: buffer.clone() }
    }

    /// The parameter that it is for.
    pub fn parameter(&self) -> &Parameter {
        &self.parameter
    }

    /// Its name, such as `momentum_buffer`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its values.
    pub fn buffer(&self) -> &Parameter {
        &self.buffer
    }
}

pub(super) fn check_not_negative(name: &'static str, value: f64) -> Result<()> {
    ensure!(
        value.is_finite() && value >= 0.0,
        InvalidArgument,
        name,
        "a finite number from 0",
        "{value}"
    );
    Ok(())
}
