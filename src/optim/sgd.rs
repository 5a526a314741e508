//! Stochastic gradient descent.

use anydnn_kernels::optimizer as kernels;

use super::ParameterGroup;
use super::optimizer::{Optimizer, check_not_negative};
use super::slots::{Slots, StateBuffer, optimizer_methods};
use crate::autograd::Parameter;
use crate::error::{Result, ensure};

/// Stochastic gradient descent, with momentum if asked. [`nn`](crate::nn) has an example.
#[derive(Debug)]
pub struct Sgd {
    options: SgdBuilder,
    slots: Slots,
}

/// The options of an [`Sgd`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SgdBuilder {
    rate: f64,
    momentum: f64,
    weight_decay: f64,
    nesterov: bool,
}

impl Sgd {
    /// Starts an optimizer with this learning rate.
    pub fn builder(learning_rate: f64) -> SgdBuilder {
        SgdBuilder { rate: learning_rate, momentum: 0.0, weight_decay: 0.0, nesterov: false }
    }
}

impl SgdBuilder {
    /// The share of the velocity that each step keeps. The default is 0.
    pub fn momentum(self, momentum: f64) -> Self {
        SgdBuilder { momentum, ..self }
    }

    /// The multiple of the weights that is added to the gradient. The default is 0.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        SgdBuilder { weight_decay, ..self }
    }

    /// Whether the momentum is Nesterov's. The default is no.
    pub fn nesterov(self, nesterov: bool) -> Self {
        SgdBuilder { nesterov, ..self }
    }

    /// Makes the optimizer for `parameters`.
    pub fn build(self, parameters: impl IntoIterator<Item = Parameter>) -> Result<Sgd> {
        self.build_groups([ParameterGroup::new(parameters)])
    }

    /// The same for groups of them. [`ParameterGroup`] has an example.
    pub fn build_groups(self, groups: impl IntoIterator<Item = ParameterGroup>) -> Result<Sgd> {
        check_not_negative("momentum", self.momentum)?;
        let has_momentum = self.momentum > 0.0;
        ensure!(
            has_momentum || !self.nesterov,
            InvalidArgument,
            "momentum",
            "more than 0, for Nesterov's",
            "0"
        );
        let state: &[_] =
            if has_momentum { &[StateBuffer::PerElement("momentum_buffer")] } else { &[] };
        Ok(Sgd { options: self, slots: Slots::new(groups, self.rate, self.weight_decay, state)? })
    }
}

impl Optimizer for Sgd {
    fn step(&mut self) -> Result<()> {
        let SgdBuilder { rate, momentum, nesterov, .. } = self.options;
        check_not_negative("learning rate", rate)?;
        self.slots.step("sgd", |cpu, weights, gradient, buffers, group| {
            let kernel = kernels::Sgd {
                rate: (rate * group.rate_factor) as f32,
                momentum: momentum as f32,
                weight_decay: group.weight_decay as f32,
                nesterov,
            };
            let [velocity] = buffers else {
                kernel.step(cpu, weights, gradient, &mut []);
                return Ok(());
            };
            velocity.update(|velocity| kernel.step(cpu, weights, gradient, velocity))
        })
    }

    optimizer_methods!();
}
