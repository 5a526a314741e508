//! `+`, `-`, `*` and `/`, and `&`, `|` and `!` for booleans. Each gives a `Result`, as the methods do, and
//! takes one on either side of a tensor, so that a chain needs one `?`.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::operand::sealed::Operand;
use crate::Result;
use crate::autograd::graph::Tensor;

/// Implements an operator between tensors, by the method `$function`.
macro_rules! between_tensors {
    ($trait:ident $method:ident $function:ident) => {
        between_tensors!(@ $trait $method $function Tensor);
        between_tensors!(@ $trait $method $function &Tensor);
    };
    (@ $trait:ident $method:ident $function:ident $side:ty) => {
        operator!($trait $method |left: $side, right: Tensor| Tensor::$function(&left, &right));
        operator!($trait $method |left: $side, right: &Tensor| Tensor::$function(&left, right));
        operator!($trait $method |left: $side, right: Result<Tensor>| Tensor::$function(&left, &right?));
        operator!($trait $method |left: Result<Tensor>, right: $side| Tensor::$function(&left?, &right));
    };
}

macro_rules! operator {
    ($trait:ident $method:ident |$left:ident: $left_type:ty, $right:ident: $right_type:ty| $result:expr) => {
        impl $trait<$right_type> for $left_type {
            type Output = Result<Tensor>;

            fn $method(self, $right: $right_type) -> Result<Tensor> {
                let $left = self;
                $result
            }
        }
    };
}

macro_rules! operators {
    ($(
        $trait:ident $method:ident |$tensor:ident, $number:ident| $before:expr, $after:expr;
    )*) => {$(
        between_tensors!($trait $method $method);
        operators!(@ $trait $method Tensor, |$tensor, $number| $before, $after);
        operators!(@ $trait $method &Tensor, |$tensor, $number| $before, $after);
    )*};
    (@ $trait:ident $method:ident $side:ty, |$tensor:ident, $number:ident| $before:expr, $after:expr) => {
        operator!($trait $method |$tensor: $side, $number: f32| $before);
        operator!($trait $method |$number: f32, $tensor: $side| $after);
        operator!($trait $method |tensor: $side, number: i64| {
            Tensor::$method(&tensor, &number.beside(tensor.dtype())?)
        });
        operator!($trait $method |number: i64, tensor: $side| {
            Tensor::$method(&number.beside(tensor.dtype())?, &tensor)
        });
    };
}

between_tensors!(BitAnd bitand logical_and);
between_tensors!(BitOr bitor logical_or);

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

impl Not for Tensor {
    type Output = Result<Tensor>;

    fn not(self) -> Result<Tensor> {
        self.logical_not()
    }
}

impl Not for &Tensor {
    type Output = Result<Tensor>;

    fn not(self) -> Result<Tensor> {
        self.logical_not()
    }
}
