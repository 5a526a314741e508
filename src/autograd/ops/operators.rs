//! `+`, `-`, `*` and `/`. Each gives a `Result`, as the methods do.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::Result;
use crate::autograd::graph::Tensor;

macro_rules! operators {
    ($(
        $trait:ident $method:ident |$tensor:ident, $number:ident| $before:expr, $after:expr;
    )*) => {$(
        operators!(@ $trait $method Tensor, |$tensor, $number| $before, $after);
        operators!(@ $trait $method &Tensor, |$tensor, $number| $before, $after);
    )*};
    (@ $trait:ident $method:ident $side:ty, |$tensor:ident, $number:ident| $before:expr, $after:expr) => {
        impl $trait<Tensor> for $side {
            type Output = Result<Tensor>;

            fn $method(self, other: Tensor) -> Result<Tensor> {
                Tensor::$method(&self, &other)
            }
        }

        impl $trait<&Tensor> for $side {
            type Output = Result<Tensor>;

            fn $method(self, other: &Tensor) -> Result<Tensor> {
                Tensor::$method(&self, other)
            }
        }

        impl $trait<f32> for $side {
            type Output = Result<Tensor>;

            fn $method(self, $number: f32) -> Result<Tensor> {
                let $tensor = self;
                $before
            }
        }

        impl $trait<$side> for f32 {
            type Output = Result<Tensor>;

            fn $method(self, $tensor: $side) -> Result<Tensor> {
                let $number = self;
                $after
            }
        }
    };
}

// The tensor before the number, and then after it. Adding -0 keeps the sign of a zero.
operators! {
    Add add |tensor, number| tensor.affine(1.0, number), tensor.affine(1.0, number);
    Sub sub |tensor, number| tensor.affine(1.0, -number), tensor.affine(-1.0, number);
    Mul mul |tensor, number| tensor.affine(number, -0.0), tensor.affine(number, -0.0);
    Div div |tensor, number| tensor.over_number(number), tensor.under_number(number);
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
