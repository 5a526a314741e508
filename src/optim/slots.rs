//! The parameters of a built-in optimizer, the state that it keeps for each, and a step over them all.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::{Cpu, ThreadPool};

use super::groups::GroupOptions;
use super::{ParameterGroup, StateEntry};
use crate::autograd::Parameter;
use crate::error::{Result, ensure};
use crate::runtime::Threads;
use crate::runtime::context::{Label, traced};
use crate::{Tensor, isa};

/// Fewer elements than this are not worth waking a thread for.
const MIN_ELEMENTS_PER_WORKER: usize = 32 * 1024;

/// A buffer that an optimizer keeps for each parameter, by its name in PyTorch. It starts as zeros.
#[derive(Clone, Copy, Debug)]
pub(super) enum StateBuffer {
    Scalar(&'static str),
    /// In the parameter's layout.
    PerElement(&'static str),
}

impl StateBuffer {
    fn name(self) -> &'static str {
        let (StateBuffer::Scalar(name) | StateBuffer::PerElement(name)) = self;
        name
    }

    fn zeros_for(self, parameter: &Parameter) -> Result<Parameter> {
        let zeros = match self {
            StateBuffer::Scalar(_) => Tensor::zeros([]),
            StateBuffer::PerElement(_) => {
                Tensor::filled(parameter.desc(), |memory| memory.fill(0.0))
            }
        };
        Parameter::buffer(&zeros?)
    }
}

#[derive(Debug)]
struct ParameterSlot {
    parameter: Parameter,
    /// One for each of [`Slots::state`].
    buffers: Vec<Parameter>,
    options: GroupOptions,
}

impl ParameterSlot {
    fn len(&self) -> usize {
        self.parameter.desc().required_len()
    }
}

/// Parameters, each with its buffers.
#[derive(Debug)]
pub(super) struct Slots {
    /// The largest first, which shares them out evenly between threads.
    slots: Vec<ParameterSlot>,
    state: &'static [StateBuffer],
}

impl Slots {
    /// A parameter that a group has twice gets one slot. `rate` and `weight_decay` are the optimizer's.
    pub fn new(
        groups: impl IntoIterator<Item = ParameterGroup>,
        rate: f64,
        weight_decay: f64,
        state: &'static [StateBuffer],
    ) -> Result<Slots> {
        let mut group_of = HashMap::new();
        let mut slots = Vec::new();
        for (index, group) in groups.into_iter().enumerate() {
            let options = group.options(rate, weight_decay)?;
            for parameter in group.parameters {
                if let Some(earlier) = group_of.insert(parameter.id(), index) {
                    ensure!(
                        earlier == index,
                        InvalidArgument,
                        "groups",
                        "each parameter in only one, even if parts of the model share it",
                        "{parameter:?} in {earlier} and {index}"
                    );
                    continue;
                }
                let buffers = state
                    .iter()
                    .map(|buffer| buffer.zeros_for(&parameter))
                    .collect::<Result<_>>()?;
                slots.push(ParameterSlot { parameter, buffers, options });
            }
        }
        ensure!(!slots.is_empty(), InvalidArgument, "parameters", "one or more", "none");
        slots.sort_by_key(|slot| Reverse(slot.len()));
        Ok(Slots { slots, state })
    }

    /// Calls `update` for each parameter that has a gradient, with its values, its gradient, its
    /// buffers and its group's options.
    pub fn step(
        &self,
        name: &'static str,
        update: impl Fn(Cpu, &mut [f32], &[f32], &[Parameter], GroupOptions) -> Result<()> + Sync,
    ) -> Result<()> {
        let cpu = isa::cpu(None)?;
        // Values that a graph still holds are copied first, so that memory cannot run out halfway.
        for slot in self.slots.iter().filter(|slot| slot.parameter.grad().is_some()) {
            for written in slot.buffers.iter().chain([&slot.parameter]) {
                written.update(|_| ()).map_err(|error| error.during(name))?;
            }
        }
        let next = AtomicUsize::new(0);
        let failure = OnceLock::new();
        let job = |_| {
            while let Some(ParameterSlot { parameter, buffers, options }) =
                self.slots.get(next.fetch_add(1, Relaxed))
            {
                let Some(gradient) = parameter.grad() else { continue };
                if let Err(error) = gradient.memory().and_then(|gradient| {
                    parameter.update(|weights| update(cpu, weights, gradient, buffers, *options))?
                }) {
                    failure.get_or_init(|| error.during(name));
                }
            }
        };
        let elements: usize = self.slots.iter().map(ParameterSlot::len).sum();
        let workers =
            (elements / MIN_ELEMENTS_PER_WORKER).min(Threads.threads()).min(self.slots.len());
        traced(
            || Label { name: name.into(), shapes: vec![vec![elements]], kernel: None },
            || Threads.fork(workers, &job),
        );
        failure.into_inner().map_or(Ok(()), Err)
    }

    pub fn zero_grad(&self) {
        self.slots.iter().for_each(|slot| slot.parameter.zero_grad());
    }

    pub fn state(&self) -> Vec<StateEntry> {
        let mut entries = Vec::new();
        for slot in &self.slots {
            for (kind, buffer) in self.state.iter().zip(&slot.buffers) {
                entries.push(StateEntry::new(&slot.parameter, kind.name(), buffer));
            }
        }
        entries
    }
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
pub(super) use optimizer_methods;
