//! Functions of two tensors that broadcast.

use super::checks::check_same_type;
use super::factors::Factors;
use super::integers;
use super::operand::promoted;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{FusionRule, Inputs, Op};
use crate::memory::DType;
use crate::primitive::{Binary, BinaryOp};

impl Tensor {
    /// The sum. As for each function of two tensors, their dims broadcast. Floats must have one type,
    /// which integers and booleans beside them take.
    pub fn add(&self, other: &Tensor) -> Result<Tensor> {
        apply_promoted(Add, self, other)
    }

    /// The difference.
    pub fn sub(&self, other: &Tensor) -> Result<Tensor> {
        apply_promoted(Sub, self, other)
    }

    /// The product of each pair of elements.
    pub fn mul(&self, other: &Tensor) -> Result<Tensor> {
        apply_promoted(Mul, self, other)
    }

    /// The quotient. That of integers is f32.
    pub fn div(&self, other: &Tensor) -> Result<Tensor> {
        let [dividend, divisor] = promoted(self, other)?;
        apply(Div, &[&dividend.floating()?, &divisor.floating()?])
    }

    /// `self / divisor`. A product with the reciprocal would round twice.
    pub(super) fn over_number(&self, divisor: f32) -> Result<Tensor> {
        apply(DivByNumber { divisor }, &[&self.floating()?])
    }

    /// `number / self`.
    pub(super) fn under_number(&self, number: f32) -> Result<Tensor> {
        let divisor = self.floating()?;
        Tensor::full([], number)?.div(&divisor.to_dtype(DType::F32)?)?.to_dtype(divisor.dtype())
    }

    /// The larger of each pair of elements.
    pub fn maximum(&self, other: &Tensor) -> Result<Tensor> {
        apply_promoted(Extremum::Maximum, self, other)
    }

    /// The smaller of each pair of elements.
    pub fn minimum(&self, other: &Tensor) -> Result<Tensor> {
        apply_promoted(Extremum::Minimum, self, other)
    }
}

fn apply_promoted(op: impl Op, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    apply(op, &promoted(lhs, rhs)?.each_ref())
}

/// `function` of each pair of elements, in the type of `lhs`.
pub(super) fn combine(function: BinaryOp, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    if !lhs.dtype().is_float() {
        return integers::combine(function, lhs, rhs);
    }
    let plan = Binary::new(function, lhs.desc(), rhs.desc()).forward().plan()?;
    Tensor::written(plan.dst_desc(), |dst| plan.execute(lhs.view()?, rhs.view()?, dst))
}

/// The results of an operation on two inputs of one type.
fn results(function: BinaryOp, inputs: &Inputs<'_>) -> Result<Vec<Tensor>> {
    check_same_type(inputs[0], inputs[1])?;
    Ok(vec![combine(function, inputs[0], inputs[1])?])
}

#[derive(Debug)]
pub(crate) struct Add;

impl Op for Add {
    type Saved = ();

    fn name(&self) -> &'static str {
        "add"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((results(BinaryOp::Add, inputs)?, ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| step.gradient().sum_to(step.input_dims(input)))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn fusion_rule(&self) -> Option<&dyn FusionRule<()>> {
        Some(self)
    }
}

#[derive(Debug)]
pub(crate) struct Sub;

impl Op for Sub {
    type Saved = ();

    fn name(&self) -> &'static str {
        "sub"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((results(BinaryOp::Sub, inputs)?, ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            let gradient = step.gradient().sum_to(step.input_dims(input))?;
            if input == 0 { Ok(gradient) } else { gradient.neg() }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct Mul;

impl Op for Mul {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "mul"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        Ok((results(BinaryOp::Mul, inputs)?, Factors::save(inputs[0], inputs[1])))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            let other = if input == 0 { factors.right() } else { factors.left() };
            step.gradient().mul(other)?.sum_to(step.input_dims(input))
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct Div;

pub(crate) struct Fraction {
    /// Only the divisor's gradient reads it.
    dividend: Option<Tensor>,
    divisor: Tensor,
}

impl Op for Div {
    type Saved = Fraction;

    fn name(&self) -> &'static str {
        "div"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Fraction)> {
        let divisor = inputs[1].clone();
        let dividend = divisor.requires_grad().then(|| inputs[0].clone());
        Ok((results(BinaryOp::Div, inputs)?, Fraction { dividend, divisor }))
    }

    fn backward(&self, saved: &Fraction, step: &BackwardStep<'_>) -> Result<Gradients> {
        let Fraction { dividend, divisor } = saved;
        step.for_each_input(&|input| {
            if input == 0 {
                return step.gradient().div(divisor)?.sum_to(step.input_dims(0));
            }
            // It divides twice, as the square of the divisor might overflow.
            let quotient = dividend.as_ref().expect("the divisor needs a gradient").div(divisor)?;
            step.gradient().mul(&quotient)?.sum_to(divisor.dims())?.div(divisor)?.neg()
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct DivByNumber {
    pub divisor: f32,
}

impl Op for DivByNumber {
    type Saved = ();

    fn name(&self) -> &'static str {
        "div"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((vec![combine(BinaryOp::Div, inputs[0], &Tensor::full([], self.divisor)?)?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| step.gradient().over_number(self.divisor))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) enum Extremum {
    Maximum,
    Minimum,
}

impl Extremum {
    fn function(&self) -> BinaryOp {
        match self {
            Extremum::Maximum => BinaryOp::Max,
            Extremum::Minimum => BinaryOp::Min,
        }
    }
}

impl Op for Extremum {
    /// The inputs.
    type Saved = [Tensor; 2];

    fn name(&self) -> &'static str {
        match self {
            Extremum::Maximum => "maximum",
            Extremum::Minimum => "minimum",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        Ok((results(self.function(), inputs)?, [inputs[0].detach(), inputs[1].detach()]))
    }

    fn backward(&self, inputs: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradient = step.gradient();
        step.for_each_input(&|input| {
            if !is_recording() {
                return side_gradient(self.function(), inputs, input, gradient);
            }
            // The share of the gradient that each element takes is a constant.
            let [lhs, rhs] = inputs.each_ref().map(|side| side.expand(gradient.dims()));
            let shares =
                side_gradient(self.function(), &[lhs?, rhs?], input, &gradient.ones_like()?)?;
            gradient.mul(&shares)?.sum_to(step.input_dims(input))
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The gradient of one of the two `inputs` of `function`, with no history.
pub(super) fn side_gradient(
    function: BinaryOp,
    [lhs, rhs]: &[Tensor; 2],
    input: usize,
    gradient: &Tensor,
) -> Result<Tensor> {
    let plan =
        Binary::new(function, lhs.desc(), rhs.desc()).backward().dst(gradient.desc()).plan()?;
    Tensor::written(if input == 0 { plan.diff_src_desc() } else { plan.diff_rhs_desc() }, |diff| {
        let (diff_lhs, diff_rhs) = if input == 0 { (Some(diff), None) } else { (None, Some(diff)) };
        plan.execute(lhs.view()?, rhs.view()?, gradient.view()?, diff_lhs, diff_rhs)
    })
}
