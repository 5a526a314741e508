//! Matrix products.

use super::checks::check_same_type;
use super::factors::Factors;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure, error};
use crate::memory::MemoryDesc;
use crate::primitive::{self, blas};

impl Tensor {
    /// The matrix product, with batch axes that broadcast. A vector is a row on the left and a column on
    /// the right, and its axis is then dropped.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        if self.rank() == 1 || other.rank() == 1 {
            product_with_vector(self, other)
        } else {
            apply(Matmul, &[self, other])
        }
    }

    /// The product of two matrices. Unlike [`matmul`](Self::matmul), it takes no other rank.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// assert_eq!(Tensor::ones([2, 3])?.mm(&Tensor::ones([3, 4])?)?.dims(), [2, 4]);
    /// assert!(Tensor::ones([2, 3])?.mm(&Tensor::ones([3])?).is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn mm(&self, other: &Tensor) -> Result<Tensor> {
        let checked = || {
            let [left, right] = [self.dims(), other.dims()];
            let fits = left.len() == 2 && right.len() == 2;
            ensure!(fits, ShapeMismatch, "operands", "two matrices", "{left:?} and {right:?}");
            apply(Matmul, &[self, other])
        };
        checked().map_err(|error| error.during("mm"))
    }

    /// The products of `[B, M, K]` and `[B, K, N]`. Unlike [`matmul`](Self::matmul), it does not broadcast.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// assert_eq!(Tensor::ones([5, 2, 3])?.bmm(&Tensor::ones([5, 3, 4])?)?.dims(), [5, 2, 4]);
    /// assert!(Tensor::ones([5, 2, 3])?.bmm(&Tensor::ones([1, 3, 4])?).is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn bmm(&self, other: &Tensor) -> Result<Tensor> {
        let checked = || {
            let [left, right] = [self.dims(), other.dims()];
            ensure!(
                left.len() == 3 && right.len() == 3 && left[0] == right[0],
                ShapeMismatch,
                "operands",
                "dims [B, M, K] and [B, K, N]",
                "{left:?} and {right:?}"
            );
            apply(Matmul, &[self, other])
        };
        checked().map_err(|error| error.during("bmm"))
    }

    /// `beta self + alpha a b`, for matrices `a` and `b`. This tensor broadcasts, and is not read if
    /// `beta` is 0.
    pub fn addmm(&self, a: &Tensor, b: &Tensor, beta: f32, alpha: f32) -> Result<Tensor> {
        apply(Addmm { beta, alpha }, &[self, a, b])
    }
}

fn product_with_vector(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let left = a.dims();
    let right = b.dims();
    if left.is_empty() || left.last() != right.get(right.len().saturating_sub(2)) {
        return Err(error!(
            ShapeMismatch,
            "operands",
            "as many columns on the left as rows on the right",
            "{left:?} and {right:?}"
        )
        .during("matmul"));
    }
    let as_matrix = |tensor: &Tensor, axis: usize| {
        if tensor.rank() == 1 { tensor.unsqueeze(axis) } else { Ok(tensor.clone()) }
    };
    let product = apply(Matmul, &[&as_matrix(a, 0)?, &as_matrix(b, 1)?])?;
    let rank = product.rank();
    let start = if a.rank() == 1 { rank - 2 } else { rank - 1 };
    let end = if b.rank() == 1 { rank } else { rank - 1 };
    product.replace_axes(start..end, &[])
}

/// The product of two batches of matrices.
#[derive(Debug)]
pub(crate) struct Matmul;

impl Op for Matmul {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "matmul"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Product
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let a = inputs[0];
        let b = inputs[1];
        check_same_type(a, b)?;
        let plan =
            primitive::Matmul::new(a.dims(), b.dims()).src(a.desc()).weights(b.desc()).plan()?;
        let product =
            Tensor::written(plan.dst_desc(), |dst| plan.execute(a.view()?, b.view()?, None, dst))?;
        Ok((vec![product], Factors::save(a, b)))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| match input {
            0 => left_gradient(factors, step.gradient(), step.input_dims(0)),
            _ => right_gradient(factors, step.gradient(), step.input_dims(1)),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// Its inputs are the addend and the two factors.
#[derive(Debug)]
pub(crate) struct Addmm {
    pub beta: f32,
    pub alpha: f32,
}

impl Op for Addmm {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "addmm"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::AddedProduct
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let addend = inputs[0];
        let a = inputs[1];
        let b = inputs[2];
        check_same_type(a, b)?;
        check_same_type(addend, a)?;
        let dims = primitive::Matmul::new(a.dims(), b.dims()).dst_dims()?;
        let result = Tensor::written(&MemoryDesc::row_major(dims, a.dtype())?, |dst| {
            blas::addmm_into(self.beta, addend.view()?, self.alpha, a.view()?, b.view()?, dst)
        })?;
        Ok((vec![result], Factors::save(a, b)))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            let dims = step.input_dims(input);
            let of_factor = match input {
                0 => return step.gradient().sum_to(dims)? * self.beta,
                1 => left_gradient(factors, step.gradient(), dims)?,
                _ => right_gradient(factors, step.gradient(), dims)?,
            };
            if self.alpha == 1.0 { Ok(of_factor) } else { of_factor * self.alpha }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

fn left_gradient(factors: &Factors, gradient: &Tensor, dims: &[usize]) -> Result<Tensor> {
    contract_rows(&transposed(gradient)?, &transposed(factors.right())?, dims)
}

fn right_gradient(factors: &Factors, gradient: &Tensor, dims: &[usize]) -> Result<Tensor> {
    contract_rows(factors.left(), gradient, dims)
}

/// `aᵀ b`, summed over the batch axes along which a factor of `dims` was broadcast.
fn contract_rows(a: &Tensor, b: &Tensor, dims: &[usize]) -> Result<Tensor> {
    // A matrix that the whole batch shares takes one product, with no gradient for each item.
    let is_shared = dims.iter().rev().skip(2).all(|&size| size == 1);
    if is_shared && a.rank().max(b.rank()) > 2 {
        return transposed(&stacked(a)?)?.matmul(&stacked(b)?)?.reshape(dims);
    }
    transposed(a)?.matmul(b)?.sum_to(dims)
}

fn transposed(matrices: &Tensor) -> Result<Tensor> {
    matrices.transpose(matrices.rank() - 2, matrices.rank() - 1)
}

/// One matrix with the rows of all.
fn stacked(matrices: &Tensor) -> Result<Tensor> {
    let (rows, columns) = matrices.dims().split_at(matrices.rank() - 1);
    matrices.reshape([rows.iter().product(), columns[0]])
}
