//! Functions of each element.

use super::elementwise::{Activate, Affine, Clamp, Unary};
use super::operand::Operand;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::Tensor;
use crate::primitive::{Activation, UnaryOp};

impl Tensor {
    /// Applies an activation function. Like the other functions of each element, it makes integers f32
    /// unless it can keep them.
    pub fn activation(&self, function: Activation) -> Result<Tensor> {
        apply(Activate { function }, &[&self.floating()?])
    }

    /// `max(x, 0)`.
    pub fn relu(&self) -> Result<Tensor> {
        self.activation(Activation::Relu)
    }

    /// GELU, without the tanh approximation.
    pub fn gelu(&self) -> Result<Tensor> {
        self.activation(Activation::GeluErf)
    }

    /// `x sigmoid(x)`.
    pub fn silu(&self) -> Result<Tensor> {
        self.activation(Activation::Silu)
    }

    /// `ln(1 + e^x)`.
    pub fn softplus(&self) -> Result<Tensor> {
        self.activation(Activation::Softplus(1.0))
    }

    /// `1 / (1 + e^-x)`.
    pub fn sigmoid(&self) -> Result<Tensor> {
        self.activation(Activation::Sigmoid)
    }

    /// The hyperbolic tangent.
    pub fn tanh(&self) -> Result<Tensor> {
        self.activation(Activation::Tanh)
    }

    /// `x scale + shift`.
    pub fn affine(&self, scale: f32, shift: f32) -> Result<Tensor> {
        apply(Affine { scale, shift }, &[&self.floating()?])
    }

    /// `-x`.
    pub fn neg(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.affine(-1.0, -0.0) } else { 0 - self }
    }

    /// `|x|`.
    pub fn abs(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.unary(UnaryOp::Abs) } else { self.maximum(&self.neg()?) }
    }

    /// `e^x`.
    pub fn exp(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Exp)
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Log)
    }

    /// The square root.
    pub fn sqrt(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Sqrt)
    }

    /// `x` to the power `exponent`, with the special values of [`f32::powf`].
    pub fn powf(&self, exponent: f32) -> Result<Tensor> {
        self.unary(UnaryOp::Pow(exponent))
    }

    /// `x²`.
    pub fn square(&self) -> Result<Tensor> {
        self.powf(2.0)
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Tensor> {
        self.under_number(1.0)
    }

    /// `1 / sqrt(x)`.
    pub fn rsqrt(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Rsqrt)
    }

    /// `ln(1 + x)`, accurate for small `x`.
    pub fn log1p(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Log1p)
    }

    /// `e^x - 1`, likewise.
    pub fn expm1(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Expm1)
    }

    /// The error function.
    pub fn erf(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Erf)
    }

    /// The sine.
    pub fn sin(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Sin)
    }

    /// The cosine.
    pub fn cos(&self) -> Result<Tensor> {
        self.unary(UnaryOp::Cos)
    }

    /// The nearest integer, and the even one of two. As for each rounding, the gradient is zero.
    pub fn round(&self) -> Result<Tensor> {
        self.rounded(UnaryOp::Round)
    }

    /// The largest integer that is not above `x`.
    pub fn floor(&self) -> Result<Tensor> {
        self.rounded(UnaryOp::Floor)
    }

    /// The smallest that is not below it.
    pub fn ceil(&self) -> Result<Tensor> {
        self.rounded(UnaryOp::Ceil)
    }

    /// The integer part.
    pub fn trunc(&self) -> Result<Tensor> {
        self.rounded(UnaryOp::Trunc)
    }

    /// -1, 0 or 1, with no gradient.
    pub fn sign(&self) -> Result<Tensor> {
        self.gt(0)?.to_dtype(self.dtype())? - self.lt(0)?
    }

    /// Each element, but at least `min` and at most `max`, which are numbers or tensors. An element that
    /// equals a number has its gradient.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([-2.0, 0.5, 3.0])?;
    /// assert_eq!(x.clamp(0.0, 1.0)?.to_values()?, [0.0, 0.5, 1.0]);
    /// assert_eq!(x.clamp_min(1.0)?.to_values()?, [1.0, 1.0, 3.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Result<Tensor> {
        let are_numbers = min.as_tensor().or(max.as_tensor()).is_none();
        let [min, max] = [min.beside(self.dtype())?, max.beside(self.dtype())?];
        if are_numbers && self.dtype().is_float() && min.item()? <= max.item()? {
            return apply(Clamp { min: min.item()?, max: max.item()? }, &[self]);
        }
        self.maximum(&min)
            .and_then(|raised| raised.minimum(&max))
            .map_err(|error| error.during("clamp"))
    }

    /// The same with only a lower bound.
    pub fn clamp_min(&self, min: impl Operand) -> Result<Tensor> {
        if self.dtype().is_float() {
            self.clamp(min, f32::INFINITY)
        } else {
            self.maximum(&min.beside(self.dtype())?)
        }
    }

    /// The same with only an upper bound.
    pub fn clamp_max(&self, max: impl Operand) -> Result<Tensor> {
        if self.dtype().is_float() {
            self.clamp(f32::NEG_INFINITY, max)
        } else {
            self.minimum(&max.beside(self.dtype())?)
        }
    }

    fn unary(&self, function: UnaryOp) -> Result<Tensor> {
        apply(Unary { function }, &[&self.floating()?])
    }

    fn rounded(&self, function: UnaryOp) -> Result<Tensor> {
        if self.dtype().is_float() { self.unary(function) } else { Ok(self.clone()) }
    }
}
