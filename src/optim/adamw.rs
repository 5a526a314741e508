//! Adam with decoupled weight decay.

use anydnn_kernels::optimizer as kernels;

use super::optimizer::{Optimizer, check_not_negative};
use super::slots::{Slots, StateBuffer, optimizer_methods};
use crate::autograd::Parameter;
use crate::error::{Result, ensure};

const STATE: [StateBuffer; 3] = [
    StateBuffer::Scalar("step"),
    StateBuffer::PerElement("exp_avg"),
    StateBuffer::PerElement("exp_avg_sq"),
];

/// Adam with decoupled weight decay. With a decay of 0 it is Adam.
///
/// ```
/// use anydnn::optim::{AdamW, Optimizer};
/// use anydnn::{Tensor, autograd::Parameter};
///
/// let weight = Parameter::new(&Tensor::full([], 3.0)?)?;
/// let mut optimizer = AdamW::builder(0.5).weight_decay(0.0).build([weight.clone()])?;
/// weight.tensor().powf(2.0)?.backward()?;
/// optimizer.step()?;
/// assert!((weight.tensor().item()? - 2.5).abs() < 1e-6);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct AdamW {
    options: AdamWBuilder,
    slots: Slots,
}

/// The options of an [`AdamW`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamWBuilder {
    rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl AdamW {
    /// Starts an optimizer with this learning rate.
    pub fn builder(learning_rate: f64) -> AdamWBuilder {
        AdamWBuilder { rate: learning_rate, betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamWBuilder {
    /// The shares that each step keeps of the mean gradient and of its mean square. The defaults are
    /// 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        AdamWBuilder { betas: [first, second], ..self }
    }

    /// What is added to the root mean square. The default is 1e-8.
    pub fn epsilon(self, epsilon: f64) -> Self {
        AdamWBuilder { epsilon, ..self }
    }

    /// The share of the weights that a step at rate 1 removes. The default is 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        AdamWBuilder { weight_decay, ..self }
    }

    /// Makes the optimizer for `parameters`.
    pub fn build(self, parameters: impl IntoIterator<Item = Parameter>) -> Result<AdamW> {
        let AdamWBuilder { rate, betas, epsilon, weight_decay } = self;
        check_not_negative("learning rate", rate)?;
        check_not_negative("weight decay", weight_decay)?;
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            InvalidArgument,
            "betas",
            "numbers from 0 and below 1",
            "{betas:?}"
        );
        // Without it, the padding of a packed weight would be 0 / 0.
        ensure!(
            (epsilon as f32).is_normal() && epsilon > 0.0,
            InvalidArgument,
            "epsilon",
            "a number above 0",
            "{epsilon}"
        );
        Ok(AdamW { options: self, slots: Slots::new(parameters, &STATE)? })
    }
}

impl Optimizer for AdamW {
    fn step(&mut self) -> Result<()> {
        let AdamWBuilder { rate, betas, epsilon, weight_decay } = self.options;
        check_not_negative("learning rate", rate)?;
        self.slots.step("adamw", |cpu, weights, gradient, buffers| {
            let [step, means, squares] = buffers else { unreachable!("they follow `STATE`") };
            let step = step.update(|step| {
                step[0] += 1.0;
                step[0].into()
            })?;
            let kernel = kernels::AdamW { rate, betas, epsilon, weight_decay, step };
            means.update(|means| {
                squares.update(|squares| kernel.step(cpu, weights, gradient, means, squares))
            })?
        })
    }

    optimizer_methods!();
}
