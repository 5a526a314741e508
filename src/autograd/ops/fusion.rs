//! Values that wait to be read, so that a normalization, an addition and an activation make one pass
//! over memory, or in inference none besides the convolution's.
//!
//! Only values are fused. The graph keeps a node for each operation, so every intermediate tensor can
//! still be read and differentiated. A recipe holds no other recipe's result, but for the input of
//! an activation, so they do not nest deeply.

use std::sync::Arc;

use super::conv::ConvPasses;
use super::elementwise::write_gradient;
use super::norm::Normalization;
use crate::Result;
use crate::autograd::Tensor;
use crate::autograd::graph::{no_grad, span};
use crate::memory::ViewMut;
use crate::primitive::Activation;

/// What follows a normalization, in this order.
#[derive(Clone, Default)]
pub(in crate::autograd) struct Tail {
    pub residual: Option<Tensor>,
    pub activation: Option<Activation>,
}

#[derive(Clone)]
pub(in crate::autograd) enum Recipe {
    /// A convolution of an input and weights, with a fixed normalization folded in.
    Conv {
        passes: Arc<ConvPasses>,
        operands: [Tensor; 2],
        norm: Option<Arc<Normalization>>,
        tail: Tail,
    },
    Norm {
        input: Tensor,
        norm: Arc<Normalization>,
        tail: Tail,
    },
    /// `gradient`, taken back through an activation whose `input` a normalization can make again.
    Gradient {
        function: Activation,
        input: Tensor,
        gradient: Tensor,
    },
}

impl Recipe {
    pub fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        no_grad(|| match self {
            Recipe::Conv { passes, operands: [input, weights], norm, tail } => {
                span("deferred conv", &[input, weights], || {
                    passes.write_fused([input, weights], norm.as_deref(), tail, dst)
                })
            }
            Recipe::Norm { input, norm, tail } => {
                span("deferred norm", &[input], || norm.write(input, tail, dst))
            }
            Recipe::Gradient { function, input, gradient } => {
                write_gradient((*function).into(), input, gradient, dst)
            }
        })
    }

    /// The tail, if there is a normalization. A bare convolution may be read again, and costs too much
    /// to repeat.
    fn tail(&mut self) -> Option<&mut Tail> {
        match self {
            Recipe::Conv { norm: Some(_), tail, .. } | Recipe::Norm { tail, .. } => Some(tail),
            _ => None,
        }
    }
}

impl Tensor {
    pub(super) fn recipe(&self) -> Option<Recipe> {
        self.value().recipe(self.desc())
    }

    /// Whether it is a normalization and no more, yet to be computed.
    pub(super) fn is_pending_norm(&self) -> bool {
        matches!(self.recipe(), Some(Recipe::Norm { tail: Tail { residual: None, .. }, .. }))
    }

    /// The sum, if either side can take the other as its residual.
    pub(super) fn fused_sum(&self, other: &Tensor) -> Result<Option<Tensor>> {
        for (main, residual) in
            [(self, other), (other, self)].into_iter().filter(|_| self.dims() == other.dims())
        {
            if let Some(mut recipe) = main.recipe()
                && let Some(Tail { residual: slot @ None, .. }) = recipe.tail()
            {
                *slot = Some(residual.evaluated()?);
                return Ok(Some(Tensor::deferred(recipe, main.desc())));
            }
        }
        Ok(None)
    }

    /// The activation, if it can be computed together with this tensor.
    pub(super) fn fused_activation(&self, function: Activation) -> Result<Option<Tensor>> {
        let Some(mut recipe) = self.recipe() else { return Ok(None) };
        let Some(tail) = recipe.tail() else { return Ok(None) };
        tail.activation = Some(function);
        Tensor::written(self.desc(), |dst| recipe.write(dst)).map(Some)
    }
}
