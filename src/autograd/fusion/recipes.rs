//! The results that can be deferred, and how each is computed when it is read.

use std::sync::Arc;

use super::folding::ConvPass;
use crate::Result;
use crate::autograd::apply::profiled;
use crate::autograd::graph::Tensor;
use crate::autograd::ops::conv::Convolution;
use crate::autograd::ops::elementwise::write_gradient;
use crate::autograd::ops::norm::{Epilogue, PreparedNorm};
use crate::autograd::storage::Recipe;
use crate::memory::ViewMut;
use crate::primitive::{self, Activation, Binary, BinaryOp};

impl Tensor {
    /// The recipe of this tensor, if it is an `R` that has yet to run.
    pub(super) fn recipe<R: Recipe>(&self) -> Option<Arc<R>> {
        self.storage().recipe(self.desc())
    }

    /// The same, to run as a part of another pass. Only the first caller gets it.
    pub(super) fn recipe_to_fuse<R: Recipe>(&self) -> Option<Arc<R>> {
        self.storage().recipe_to_fuse(self.desc())
    }
}

/// A convolution with no bias.
pub(super) struct DeferredConv {
    pub op: Convolution,
    pub problem: primitive::Conv,
    pub input: Tensor,
    pub weights: Tensor,
}

impl DeferredConv {
    fn write_with(
        &self,
        norm: Option<&PreparedNorm>,
        epilogue: Epilogue<'_>,
        dst: ViewMut<'_>,
    ) -> Result<()> {
        let DeferredConv { op, problem, input, weights } = self;
        let pass = ConvPass { op, problem, input, weights, norm, epilogue };
        profiled("deferred conv", &[input, weights], || pass.write(dst))
    }
}

impl Recipe for DeferredConv {
    fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        self.write_with(None, Epilogue::default(), dst)
    }
}

pub(super) struct DeferredNorm {
    /// It is deferred too only if it is a convolution that the normalization can be folded into.
    pub input: Tensor,
    pub norm: Arc<PreparedNorm>,
}

impl DeferredNorm {
    pub fn write_with(&self, epilogue: Epilogue<'_>, dst: ViewMut<'_>) -> Result<()> {
        let DeferredNorm { input, norm } = self;
        match input.recipe_to_fuse::<DeferredConv>() {
            Some(conv) => conv.write_with(Some(norm), epilogue, dst),
            None => profiled("deferred norm", &[input], || norm.write(input, epilogue, dst)),
        }
    }
}

impl Recipe for DeferredNorm {
    fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        self.write_with(Epilogue::default(), dst)
    }
}

/// The sum of a residual and a normalization, which was deferred when they were added.
pub(super) struct DeferredSum {
    pub normalized: Tensor,
    pub residual: Tensor,
}

impl Recipe for DeferredSum {
    fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        let DeferredSum { normalized, residual } = self;
        if let Some(norm) = normalized.recipe_to_fuse::<DeferredNorm>() {
            return norm.write_with(Epilogue { residual: Some(residual), activation: None }, dst);
        }
        let problem = Binary::new(BinaryOp::Add, normalized.desc(), residual.desc());
        let plan = problem.forward().dst(dst.desc()).plan()?;
        plan.execute(normalized.view()?, residual.view()?, dst)
    }
}

/// `gradient`, taken back through an activation whose `input` a normalization can compute again.
pub(super) struct DeferredGradient {
    pub function: Activation,
    pub input: Tensor,
    pub gradient: Tensor,
}

impl Recipe for DeferredGradient {
    fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        write_gradient(self.function.into(), &self.input, &self.gradient, dst)
    }
}
