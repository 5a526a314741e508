//! Functions of two tensors that broadcast.

use super::{check_same_type, saved};
use crate::Result;
use crate::autograd::{Derivative, Rng, Tensor, operation};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{Binary, BinaryOp};

impl Tensor {
    /// The value alone, in this tensor's type.
    fn combined(&self, op: BinaryOp, other: &Tensor) -> Result<Tensor> {
        let plan = Binary::new(op, self.desc(), other.desc()).forward().plan()?;
        Tensor::written(plan.dst_desc(), |dst| plan.execute(self.view()?, other.view()?, dst))
    }

    /// The sum. As for each function of two tensors, they have one type, and their dims broadcast.
    pub fn add(&self, other: &Tensor) -> Result<Tensor> {
        operation("add", &[self, other], || {
            check_same_type(self, other)?;
            let dims = [self, other].map(|side| side.dims().to_vec());
            let sum =
                self.fused_sum(other)?.map_or_else(|| self.combined(BinaryOp::Add, other), Ok)?;
            Ok((sum, Derivative::linear(move |gradient, side| gradient.sum_to(&dims[side]))))
        })
    }

    /// The difference.
    pub fn sub(&self, other: &Tensor) -> Result<Tensor> {
        operation("sub", &[self, other], || {
            check_same_type(self, other)?;
            let dims = [self, other].map(|side| side.dims().to_vec());
            let derivative = Derivative::linear(move |gradient, side| match side {
                0 => gradient.sum_to(&dims[0]),
                _ => gradient.sum_to(&dims[1])?.neg(),
            });
            Ok((self.combined(BinaryOp::Sub, other)?, derivative))
        })
    }

    /// The product of each pair of elements.
    pub fn mul(&self, other: &Tensor) -> Result<Tensor> {
        operation("mul", &[self, other], || {
            check_same_type(self, other)?;
            let sides = [(self, other), (other, self)].map(|(own, factor)| {
                (own.dims().to_vec(), own.requires_grad().then(|| factor.clone()))
            });
            let derivative = Derivative::new(move |gradient, side| {
                gradient.mul(saved(&sides[side].1))?.sum_to(&sides[side].0)
            });
            Ok((self.combined(BinaryOp::Mul, other)?, derivative.differentiable()))
        })
    }

    /// The quotient.
    pub fn div(&self, other: &Tensor) -> Result<Tensor> {
        operation("div", &[self, other], || {
            check_same_type(self, other)?;
            let (dims, top, bottom) =
                (self.dims().to_vec(), other.requires_grad().then(|| self.clone()), other.clone());
            let derivative = Derivative::new(move |gradient, side| match side {
                0 => gradient.div(&bottom)?.sum_to(&dims),
                _ => gradient
                    .mul(&saved(&top).div(&bottom)?)?
                    .sum_to(bottom.dims())?
                    .div(&bottom)?
                    .neg(),
            });
            Ok((self.combined(BinaryOp::Div, other)?, derivative.differentiable()))
        })
    }

    /// `self / number`. A product with the reciprocal would round twice.
    pub(super) fn over_number(&self, number: f32) -> Result<Tensor> {
        operation("div", &[self], || {
            let derivative = Derivative::linear(move |gradient, _| gradient.over_number(number));
            Ok((self.combined(BinaryOp::Div, &Tensor::full([], number)?)?, derivative))
        })
    }

    /// `number / self`.
    pub(super) fn under_number(&self, number: f32) -> Result<Tensor> {
        Tensor::full([], number)?.div(&self.to_dtype(DType::F32)?)?.to_dtype(self.dtype())
    }

    /// The larger of each pair of elements.
    pub fn maximum(&self, other: &Tensor) -> Result<Tensor> {
        self.extreme("maximum", BinaryOp::Max, other)
    }

    /// The smaller of each pair of elements.
    pub fn minimum(&self, other: &Tensor) -> Result<Tensor> {
        self.extreme("minimum", BinaryOp::Min, other)
    }

    fn extreme(&self, name: &'static str, op: BinaryOp, other: &Tensor) -> Result<Tensor> {
        operation(name, &[self, other], || {
            check_same_type(self, other)?;
            let (lhs, rhs) = (self.detach(), other.detach());
            let derivative = Derivative::new(move |gradient, side| {
                let plan = Binary::new(op, lhs.desc(), rhs.desc())
                    .backward()
                    .dst(gradient.desc())
                    .plan()?;
                let (lhs, rhs, gradient) = (lhs.view()?, rhs.view()?, gradient.view()?);
                match side {
                    0 => Tensor::written(plan.diff_src_desc(), |diff| {
                        plan.execute(lhs, rhs, gradient, Some(diff), None)
                    }),
                    _ => Tensor::written(plan.diff_rhs_desc(), |diff| {
                        plan.execute(lhs, rhs, gradient, None, Some(diff))
                    }),
                }
            });
            Ok((self.combined(op, other)?, derivative))
        })
    }

    /// Zeroes each element with `probability`, and scales the others to keep the mean. Which are zeroed
    /// depends on the dims and on `rng`, and not on the layout or the type.
    pub fn dropout(&self, probability: f32, rng: &Rng) -> Result<Tensor> {
        if !(0.0..=1.0).contains(&probability) {
            return Err(crate::error::error!(
                InvalidArgument,
                "probability",
                "0 to 1",
                "{probability}"
            )
            .during("dropout"));
        }
        let desc =
            MemoryDesc::ordered(self.dims(), DType::F32, self.desc().densified()?.order(), &[])?;
        self.masked("dropout", &rng.mask(&desc, probability)?)
    }

    /// The product with a constant of any type.
    fn masked(&self, name: &'static str, mask: &Tensor) -> Result<Tensor> {
        operation(name, &[self], || {
            let kept = mask.clone();
            Ok((
                self.combined(BinaryOp::Mul, mask)?,
                Derivative::new(move |gradient, _| gradient.masked(name, &kept)).differentiable(),
            ))
        })
    }
}
