//! Optimizers with PyTorch's rules, and checkpoints. [`nn`](crate::nn) has a training loop.
//!
//! A step is one pass over each parameter and its state, which share its layout.

mod adamw;
#[cfg(feature = "safetensors")]
mod checkpoint;
mod sgd;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::{Cpu, ThreadPool};

use crate::autograd::Parameter;
use crate::error::{Result, ensure};
use crate::runtime::Threads;
use crate::runtime::context::{Label, traced};
use crate::{Tensor, isa};
pub use adamw::{AdamW, AdamWBuilder};
#[cfg(feature = "safetensors")]
pub use checkpoint::{Checkpoint, Loaded};
pub use sgd::{Sgd, SgdBuilder};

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

/// Parameters, each with its buffers.
#[derive(Debug)]
struct Slots {
    /// The largest first, which shares them out evenly.
    slots: Vec<(Parameter, Vec<Parameter>)>,
    names: &'static [&'static str],
}

impl Slots {
    /// Each parameter gets zeros for each of `names`: a scalar for a step, and else one for each element.
    fn new(
        parameters: impl IntoIterator<Item = Parameter>,
        names: &'static [&'static str],
    ) -> Result<Slots> {
        let mut seen = HashSet::new();
        let with_buffers = |parameter: Parameter| {
            let zeros = |name| {
                if name == "step" {
                    Tensor::zeros([])
                } else {
                    Tensor::filled(parameter.desc(), |memory| memory.fill(0.0))
                }
            };
            let buffers = names
                .iter()
                .map(|&name| Parameter::buffer(&zeros(name)?))
                .collect::<Result<_>>()?;
            Ok((parameter, buffers))
        };
        let mut slots = parameters
            .into_iter()
            .filter(|parameter| seen.insert(parameter.id()))
            .map(with_buffers)
            .collect::<Result<Vec<_>>>()?;
        ensure!(!slots.is_empty(), InvalidArgument, "parameters", "one or more", "none");
        slots.sort_by_key(|(parameter, _)| Reverse(parameter.desc().required_len()));
        Ok(Slots { slots, names })
    }

    /// Calls `update` with the memory of each parameter that has a gradient, of that, and its buffers.
    fn step(
        &self,
        name: &'static str,
        update: impl Fn(Cpu, &mut [f32], &[f32], &[Parameter]) -> Result<()> + Sync,
    ) -> Result<()> {
        /// Fewer elements than this are not worth waking a thread for.
        const PER_WORKER: usize = 32 * 1024;
        let (cpu, next, failure) = (isa::cpu(None)?, AtomicUsize::new(0), OnceLock::new());
        // What a graph still has is copied first, so that memory cannot run out halfway.
        for (parameter, buffers) in self.slots.iter().filter(|slot| slot.0.grad().is_some()) {
            let unshared = buffers.iter().chain([parameter]).try_for_each(|own| own.update(|_| ()));
            unshared.map_err(|error| error.during(name))?;
        }
        let job = |_| {
            while let Some((parameter, buffers)) = self.slots.get(next.fetch_add(1, Relaxed)) {
                let Some(gradient) = parameter.grad() else { continue };
                if let Err(error) = gradient.memory().and_then(|gradient| {
                    parameter.update(|weights| update(cpu, weights, gradient, buffers))?
                }) {
                    failure.get_or_init(|| error.during(name));
                }
            }
        };
        let elements: usize =
            self.slots.iter().map(|(parameter, _)| parameter.desc().required_len()).sum();
        let workers = (elements / PER_WORKER).min(Threads.threads()).min(self.slots.len());
        traced(
            || Label { name: name.into(), shapes: vec![vec![elements]], kernel: None },
            || Threads.fork(workers, &job),
        );
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn zero_grad(&self) {
        self.slots.iter().for_each(|(parameter, _)| parameter.zero_grad());
    }

    fn state(&self) -> Vec<StateEntry> {
        let of_slot = |(parameter, buffers): &(Parameter, Vec<Parameter>)| {
            self.names
                .iter()
                .zip(buffers)
                .map(|(&name, buffer)| StateEntry::new(parameter, name, buffer))
                .collect::<Vec<_>>()
        };
        self.slots.iter().flat_map(of_slot).collect()
    }
}

fn check_not_negative(name: &'static str, value: f64) -> Result<()> {
    ensure!(
        value.is_finite() && value >= 0.0,
        InvalidArgument,
        name,
        "a finite number from 0",
        "{value}"
    );
    Ok(())
}

/// The methods of an optimizer with `slots`, and a `rate` among its `options`.
macro_rules! optimizer_methods {
    () => {
        fn zero_grad(&self) {
            self.slots.zero_grad();
        }

        fn learning_rate(&self) -> f64 {
            self.options.rate
        }

        fn set_learning_rate(&mut self, rate: f64) {
            self.options.rate = rate;
        }

        fn state(&self) -> Vec<super::StateEntry> {
            self.slots.state()
        }
    };
}
use optimizer_methods;
