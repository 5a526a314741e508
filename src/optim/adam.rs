//! Adam, with either kind of weight decay.

use anydnn_kernels::optimizer as kernels;

use super::ParameterGroup;
use super::optimizer::{Optimizer, check_not_negative};
use super::slots::{Slots, StateBuffer, optimizer_methods};
use crate::autograd::Parameter;
use crate::error::{Result, ensure};

const STATE: [StateBuffer; 3] = [
    StateBuffer::Scalar("step"),
    StateBuffer::PerElement("exp_avg"),
    StateBuffer::PerElement("exp_avg_sq"),
];

#[derive(Clone, Copy, Debug)]
struct Options {
    rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
    is_decoupled: bool,
}

impl Options {
    fn slots(self, groups: impl IntoIterator<Item = ParameterGroup>) -> Result<Slots> {
        let Options { rate, betas, epsilon, weight_decay, .. } = self;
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
        Slots::new(groups, rate, weight_decay, &STATE)
    }

    fn step(self, name: &'static str, slots: &Slots) -> Result<()> {
        let Options { rate, betas, epsilon, is_decoupled, .. } = self;
        check_not_negative("learning rate", rate)?;
        slots.step(name, |cpu, weights, gradient, buffers, group| {
            let [step, means, squares] = buffers else { unreachable!("they follow `STATE`") };
            let step = step.update(|step| {
                step[0] += 1.0;
                step[0].into()
            })?;
            let kernel = kernels::AdamW {
                rate: rate * group.rate_factor,
                betas,
                epsilon,
                weight_decay: if is_decoupled { group.weight_decay } else { 0.0 },
                l2_penalty: if is_decoupled { 0.0 } else { group.weight_decay as f32 },
                step,
            };
            means.update(|means| {
                squares.update(|squares| kernel.step(cpu, weights, gradient, means, squares))
            })?
        })
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $optimizer:ident, $builder:ident, $name:literal, $is_decoupled:literal, $weight_decay:literal) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $optimizer {
            options: Options,
            slots: Slots,
        }

        #[doc = concat!("The options of an [`", stringify!($optimizer), "`].")]
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $builder(Options);

        impl $optimizer {
            /// Starts an optimizer with this learning rate.
            pub fn builder(learning_rate: f64) -> $builder {
                $builder(Options {
                    rate: learning_rate,
                    betas: [0.9, 0.999],
                    epsilon: 1e-8,
                    weight_decay: $weight_decay,
                    is_decoupled: $is_decoupled,
                })
            }
        }

        impl $builder {
            /// The shares that each step keeps of the mean gradient and of its mean square. The defaults are
            /// 0.9 and 0.999.
            pub fn betas(self, first: f64, second: f64) -> Self {
                $builder(Options { betas: [first, second], ..self.0 })
            }

            /// What is added to the root mean square. The default is 1e-8.
            pub fn epsilon(self, epsilon: f64) -> Self {
                $builder(Options { epsilon, ..self.0 })
            }

            #[doc = concat!("The strength of the weight decay. The default is ", $weight_decay, ".")]
            pub fn weight_decay(self, weight_decay: f64) -> Self {
                $builder(Options { weight_decay, ..self.0 })
            }

            /// Makes the optimizer for `parameters`.
            pub fn build(self, parameters: impl IntoIterator<Item = Parameter>) -> Result<$optimizer> {
                self.build_groups([ParameterGroup::new(parameters)])
            }

            /// The same for groups of them. [`ParameterGroup`] has an example.
            pub fn build_groups(self, groups: impl IntoIterator<Item = ParameterGroup>) -> Result<$optimizer> {
                Ok($optimizer { options: self.0, slots: self.0.slots(groups)? })
            }
        }

        impl Optimizer for $optimizer {
            fn step(&mut self) -> Result<()> {
                self.options.step($name, &self.slots)
            }

            optimizer_methods!();
        }
    };
}

adam! {
    /// Adam with decoupled weight decay. A step at rate 1 removes that share of the weights.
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
    AdamW, AdamWBuilder, "adamw", true, 0.01
}

adam! {
    /// Adam. Its weight decay is a multiple of the weights that is added to the gradient. It is used as
    /// [`AdamW`] is.
    Adam, AdamBuilder, "adam", false, 0.0
}
