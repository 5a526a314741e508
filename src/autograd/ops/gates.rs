//! Functions in which one tensor scales another.

use super::arithmetic::{combine, side_gradient};
use super::slopes::sigmoid_slope;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::primitive::BinaryOp;

impl Tensor {
    /// `x` above zero, and else `x` times its channel's `weight`. That has one value for each index of axis 1,
    /// or one for all, and may be f32 when the input is narrower.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// assert_eq!(Tensor::new([[-4.0, 4.0]])?.prelu(&Tensor::new([0.25])?)?.to_values()?, [-1.0, 4.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        let checked = || {
            let dims = self.dims();
            let given = weight.dims();
            let count = weight.desc().element_count();
            let fits = given.len() <= 1 && (count == 1 || dims.get(1) == Some(&count));
            ensure!(
                fits,
                ShapeMismatch,
                "weight",
                "one value, or one for each channel of {dims:?}",
                "{given:?}"
            );
            let per_channel =
                Vec::from_iter((1..dims.len()).map(|axis| if axis == 1 { count } else { 1 }));
            self.prelu_of_slopes(&weight.reshape(per_channel)?)
        };
        checked().map_err(|error| error.during("prelu"))
    }

    /// The same with slopes that broadcast.
    pub(crate) fn prelu_of_slopes(&self, slopes: &Tensor) -> Result<Tensor> {
        apply(Gated::Prelu, &[self, slopes])
    }

    /// The gated linear unit: the first half along `axis`, times the sigmoid of the second.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::new([6.0, 0.0])?.glu(0)?.to_values()?, [3.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn glu(&self, axis: usize) -> Result<Tensor> {
        let checked = || {
            let len = self.size(axis)?;
            ensure!(len % 2 == 0, ShapeMismatch, "input", "an even size along the axis", "{len}");
            let halves = self.split_with_sizes([len / 2; 2], axis)?;
            apply(Gated::Sigmoid, &[&halves[0], &halves[1]])
        };
        checked().map_err(|error| error.during("glu"))
    }
}

/// Its first input is scaled by a function of both.
#[derive(Debug)]
pub(crate) enum Gated {
    Prelu,
    Sigmoid,
}

impl Gated {
    fn function(&self) -> BinaryOp {
        match self {
            Gated::Prelu => BinaryOp::PRelu,
            Gated::Sigmoid => BinaryOp::Gate,
        }
    }

    /// The slope along one input, made of operations.
    fn slope(&self, [x, y]: &[Tensor; 2], input: usize) -> Result<Tensor> {
        match (self, input) {
            (Gated::Prelu, 0) => x.gt(0.0)?.where_(1.0, y.to_dtype(x.dtype())?),
            (Gated::Prelu, _) => x.clamp_max(0.0),
            (Gated::Sigmoid, 0) => y.sigmoid(),
            (Gated::Sigmoid, _) => x * sigmoid_slope(&y.sigmoid()?),
        }
    }
}

impl Op for Gated {
    /// The inputs.
    type Saved = [Tensor; 2];

    fn name(&self) -> &'static str {
        match self {
            Gated::Prelu => "prelu",
            Gated::Sigmoid => "glu",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        inputs[0].dtype().check_float("input")?;
        Ok((
            vec![combine(self.function(), inputs[0], inputs[1])?],
            [inputs[0].clone(), inputs[1].clone()],
        ))
    }

    fn backward(&self, inputs: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| match is_recording() {
            true => {
                let terms = (step.gradient() * self.slope(inputs, input))?;
                terms.to_dtype(inputs[input].dtype())?.sum_to(step.input_dims(input))
            }
            false => side_gradient(self.function(), inputs, input, step.gradient()),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
