//! Python's `//` and `%`. For floats both come from the exact remainder, as a rounded quotient may be one too large.

use super::integers;
use super::operand::{Operand, promoted};
use super::pointwise::joint_desc;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};

impl Tensor {
    /// The quotient, rounded down: Python's `//`. Integers stay integers, and must not be divided by zero.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([-7, 7])?;
    /// assert_eq!(x.floor_divide(2)?.to_vec::<i64>()?, [-4, 3]);
    /// assert_eq!(x.remainder(3)?.to_vec::<i64>()?, [2, 1]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn floor_divide(&self, divisor: impl Operand) -> Result<Tensor> {
        Modulo::Quotient.of(self, &divisor.beside(self.dtype())?)
    }

    /// What [`floor_divide`](Self::floor_divide) leaves, which has the divisor's sign: Python's `%`.
    pub fn remainder(&self, divisor: impl Operand) -> Result<Tensor> {
        Modulo::Remainder.of(self, &divisor.beside(self.dtype())?)
    }
}

/// One of the two results of a division that rounds down.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Modulo {
    Quotient,
    Remainder,
}

impl Modulo {
    fn of(self, dividend: &Tensor, divisor: &Tensor) -> Result<Tensor> {
        let checked = || {
            let [dividend, divisor] = promoted(dividend, divisor)?;
            apply(self, &[&dividend, &divisor])
        };
        checked().map_err(|error| error.during(self.name()))
    }

    fn of_integers(self, a: i64, b: i64) -> i64 {
        let quotient = a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0));
        match self {
            Modulo::Quotient => quotient,
            Modulo::Remainder => a.wrapping_sub(quotient.wrapping_mul(b)),
        }
    }

    fn of_floats(self, a: f64, b: f64) -> f64 {
        let rest = a % b;
        let borrows = rest != 0.0 && (rest < 0.0) != (b < 0.0);
        match self {
            Modulo::Quotient if b == 0.0 => a / b,
            Modulo::Quotient => ((a - rest) / b).round() - f64::from(borrows),
            Modulo::Remainder if borrows => rest + b,
            Modulo::Remainder => rest,
        }
    }
}

impl Op for Modulo {
    /// The inputs.
    type Saved = [Tensor; 2];

    fn name(&self) -> &'static str {
        match self {
            Modulo::Quotient => "floor_divide",
            Modulo::Remainder => "remainder",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let saved = [inputs[0].detach(), inputs[1].detach()];
        if !inputs[0].dtype().is_float() {
            let has_zero = inputs[1].to_vec::<i64>()?.contains(&0);
            ensure!(!has_zero, InvalidArgument, "divisor", "integers but 0", "0");
            let result = integers::zip(inputs[0], inputs[1], |a, b| self.of_integers(a, b))?;
            return Ok((vec![result], saved));
        }
        let desc = joint_desc(inputs[0].desc(), inputs[1].desc())?;
        let [a, b] = saved.each_ref().map(|side| side.expand(desc.dims())?.to_values());
        let values = a?.into_iter().zip(b?).map(|(a, b)| self.of_floats(a.into(), b.into()) as f32);
        let result = Tensor::new(Vec::from_iter(values))?
            .reshape(desc.dims())?
            .to_dtype(inputs[0].dtype())?;
        Ok((vec![result], saved))
    }

    fn backward(&self, [a, b]: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradient = step.gradient();
        step.for_each_input(&|input| {
            let own = match (self, input) {
                (Modulo::Quotient, _) => gradient.zeros_like()?,
                (Modulo::Remainder, 0) => gradient.clone(),
                (Modulo::Remainder, _) => (gradient * (a.floor_divide(b)? * -1.0))?,
            };
            own.sum_to(step.input_dims(input))
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
