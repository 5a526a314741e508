//! Matrix products.

use super::{check_same_type, saved};
use crate::autograd::{Derivative, Tensor, operation};
use crate::error::{Result, error};
use crate::memory::MemoryDesc;
use crate::primitive::{Matmul, blas};

fn transposed(matrices: &Tensor) -> Result<Tensor> {
    matrices.transpose(matrices.rank() - 2, matrices.rank() - 1)
}

/// One matrix with the rows of all.
fn stacked(matrices: &Tensor) -> Result<Tensor> {
    let (rows, columns) = matrices.dims().split_at(matrices.rank() - 1);
    matrices.reshape([rows.iter().product(), columns[0]])
}

/// The gradient of either factor of a product.
fn factor_gradients(a: &Tensor, b: &Tensor) -> impl Fn(&Tensor, usize) -> Result<Tensor> + use<> {
    let sides = [(a, b), (b, a)]
        .map(|(own, other)| (own.dims().to_vec(), own.requires_grad().then(|| other.clone())));
    move |gradient, side| {
        let (dims, other) = (&sides[side].0, saved(&sides[side].1));
        // Either gradient sums over the rows of these two.
        let [left, right] = match side {
            0 => [transposed(gradient)?, transposed(other)?],
            _ => [other.clone(), gradient.clone()],
        };
        // A matrix that the whole batch shares takes one product, with no gradient for each item.
        if dims.iter().rev().skip(2).all(|&size| size == 1) && gradient.rank() > 2 {
            return transposed(&stacked(&left)?)?.matmul(&stacked(&right)?)?.reshape(dims);
        }
        transposed(&left)?.matmul(&right)?.sum_to(dims)
    }
}

impl Tensor {
    /// The matrix product, with batch axes that broadcast. A vector is a row on the left and a column on
    /// the right, and its axis is then dropped.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        let (left, right) = (self.dims(), other.dims());
        if left.len() == 1 || right.len() == 1 {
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
            let product = as_matrix(self, 0)?.matmul(&as_matrix(other, 1)?)?;
            let (batch, matrix) = product.dims().split_at(product.rank() - 2);
            return product.reshape(
                [batch, &matrix[usize::from(left.len() == 1)..2 - usize::from(right.len() == 1)]]
                    .concat(),
            );
        }
        operation("matmul", &[self, other], || {
            check_same_type(self, other)?;
            let plan = Matmul::new(left, right).src(self.desc()).weights(other.desc()).plan()?;
            let product = Tensor::written(plan.dst_desc(), |dst| {
                plan.execute(self.view()?, other.view()?, None, dst)
            })?;
            Ok((product, Derivative::new(factor_gradients(self, other)).differentiable()))
        })
    }

    /// `beta self + alpha a b`, for matrices `a` and `b`. This tensor broadcasts, and is not read if
    /// `beta` is 0.
    pub fn addmm(&self, a: &Tensor, b: &Tensor, beta: f32, alpha: f32) -> Result<Tensor> {
        operation("addmm", &[self, a, b], || {
            check_same_type(a, b).and(check_same_type(self, a))?;
            let desc =
                MemoryDesc::row_major(Matmul::new(a.dims(), b.dims()).dst_dims()?, a.dtype())?;
            let result = Tensor::written(&desc, |dst| {
                blas::addmm_into(beta, self.view()?, alpha, a.view()?, b.view()?, dst)
            })?;
            let (dims, factors) = (self.dims().to_vec(), factor_gradients(a, b));
            let derivative = Derivative::new(move |gradient, index| match index {
                0 => gradient.sum_to(&dims)? * beta,
                _ if alpha == 1.0 => factors(gradient, index - 1),
                _ => factors(gradient, index - 1)? * alpha,
            });
            Ok((result, derivative.differentiable()))
        })
    }
}
