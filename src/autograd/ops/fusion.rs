//! Values that wait to be read, so that a normalization, an addition and an activation make one pass
//! over memory, or in inference none besides the convolution's.
//!
//! Only values are fused. The graph keeps a node for each operation, so every intermediate tensor can
//! still be read and differentiated. The longest chain is convolution, normalization, addition and
//! activation, so recipes do not nest deeply.

use std::sync::Arc;

use super::conv::ConvPasses;
use super::elementwise::write_gradient;
use super::norm::Normalization;
use crate::Result;
use crate::autograd::Tensor;
use crate::autograd::graph::{no_grad, span};
use crate::memory::ViewMut;
use crate::primitive::{Activation, Binary, BinaryOp};

/// What follows a normalization, in this order.
#[derive(Clone, Copy, Default)]
pub(in crate::autograd) struct Tail<'a> {
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Activation>,
}

#[derive(Clone)]
pub(in crate::autograd) struct PendingConv {
    pub passes: Arc<ConvPasses>,
    pub input: Tensor,
    pub weights: Tensor,
}

#[derive(Clone)]
pub(in crate::autograd) struct PendingNorm {
    /// It waits too only if it is a convolution that the normalization can be folded into.
    pub input: Tensor,
    pub norm: Arc<Normalization>,
}

/// An operation that has yet to run.
#[derive(Clone)]
pub(in crate::autograd) enum Recipe {
    Conv(PendingConv),
    Norm(PendingNorm),
    /// The sum of a normalization and a residual.
    Sum {
        input: Tensor,
        residual: Tensor,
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
            Recipe::Conv(conv) => conv.write(None, Tail::default(), dst),
            Recipe::Norm(norm) => norm.write(Tail::default(), dst),
            Recipe::Sum { input, residual } => match input.norm_to_fuse() {
                Some(norm) => norm.write(Tail { residual: Some(residual), activation: None }, dst),
                None => {
                    let problem = Binary::new(BinaryOp::Add, input.desc(), residual.desc());
                    let plan = problem.forward().dst(dst.desc).plan()?;
                    plan.execute(input.view()?, residual.view()?, dst)
                }
            },
            Recipe::Gradient { function, input, gradient } => {
                write_gradient((*function).into(), input, gradient, dst)
            }
        })
    }
}

impl PendingConv {
    fn write(&self, norm: Option<&Normalization>, tail: Tail<'_>, dst: ViewMut<'_>) -> Result<()> {
        let operands = [&self.input, &self.weights];
        span("deferred conv", &operands, || self.passes.write_fused(operands, norm, tail, dst))
    }
}

impl PendingNorm {
    fn write(&self, tail: Tail<'_>, dst: ViewMut<'_>) -> Result<()> {
        let PendingNorm { input, norm } = self;
        match input.recipe_to_fuse(|recipe| matches!(recipe, Recipe::Conv(_))) {
            Some(Recipe::Conv(conv)) => conv.write(Some(norm), tail, dst),
            _ => span("deferred norm", &[input], || norm.write(input, tail, dst)),
        }
    }
}

impl Tensor {
    pub(super) fn recipe(&self) -> Option<Recipe> {
        self.value().recipe(self.desc())
    }

    fn recipe_to_fuse(&self, suits: fn(&Recipe) -> bool) -> Option<Recipe> {
        self.value().recipe_to_fuse(self.desc(), suits)
    }

    fn norm_to_fuse(&self) -> Option<PendingNorm> {
        match self.recipe_to_fuse(|recipe| matches!(recipe, Recipe::Norm(_)))? {
            Recipe::Norm(norm) => Some(norm),
            _ => None,
        }
    }

    /// Whether it is a normalization and no more, yet to be computed.
    pub(super) fn is_pending_norm(&self) -> bool {
        matches!(self.recipe(), Some(Recipe::Norm(_)))
    }

    /// The sum, if either side can take the other as its residual.
    pub(super) fn fused_sum(&self, other: &Tensor) -> Result<Option<Tensor>> {
        for (input, residual) in [(self, other), (other, self)] {
            if input.dims() == residual.dims() && input.is_pending_norm() {
                let recipe = Recipe::Sum { input: input.detach(), residual: residual.evaluated()? };
                return Ok(Some(Tensor::deferred(recipe, input.desc())));
            }
        }
        Ok(None)
    }

    /// The activation, if it can be computed together with this tensor. A bare convolution is left
    /// alone: it may be read again, and costs too much to repeat.
    pub(super) fn fused_activation(&self, function: Activation) -> Result<Option<Tensor>> {
        let (input, residual) =
            match self.recipe_to_fuse(|recipe| matches!(recipe, Recipe::Sum { .. })) {
                Some(Recipe::Sum { input, residual }) => (input, Some(residual)),
                _ => (self.detach(), None),
            };
        let tail = Tail { residual: residual.as_ref(), activation: Some(function) };
        let write = |norm: PendingNorm| Tensor::written(self.desc(), |dst| norm.write(tail, dst));
        input.norm_to_fuse().map(write).transpose()
    }
}
