//! `+`, `-`, `*` and `/`. Each gives a `Result`, as the methods do.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::Result;
use crate::autograd::Tensor;

macro_rules! operators {
    ($($trait:ident $method:ident |$tensor:ident, $number:ident| $with_number:expr;)*) => {$(
        operators!(@ $trait $method Tensor, |$tensor, $number| $with_number);
        operators!(@ $trait $method &Tensor, |$tensor, $number| $with_number);
    )*};
    (@ $trait:ident $method:ident $left:ty, |$tensor:ident, $number:ident| $with_number:expr) => {
        impl $trait<Tensor> for $left {
            type Output = Result<Tensor>;

            fn $method(self, other: Tensor) -> Result<Tensor> {
                Tensor::$method(&self, &other)
            }
        }

        impl $trait<&Tensor> for $left {
            type Output = Result<Tensor>;

            fn $method(self, other: &Tensor) -> Result<Tensor> {
                Tensor::$method(&self, other)
            }
        }

        impl $trait<f32> for $left {
            type Output = Result<Tensor>;

            fn $method(self, $number: f32) -> Result<Tensor> {
                let $tensor = self;
                $with_number
            }
        }
    };
}

operators! {
    Add add |tensor, number| tensor.affine(1.0, number);
    Sub sub |tensor, number| tensor.affine(1.0, -number);
    Mul mul |tensor, number| tensor.affine(number, 0.0);
    Div div |tensor, number| tensor.affine(number.recip(), 0.0);
}

impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(&self)
    }
}

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}
