//! The public builder and plan.

use std::marker::PhantomData;
use std::sync::Arc;

use anydnn_kernels::conv::WINOGRAD;

use super::{Algorithm, Conv};
use crate::error::{Result, error};
use crate::memory::{View, ViewMut};
use crate::primitive::common::layer_api::{
    builder_methods, forward_methods, gradient_methods, layer_execute, plan_methods,
};
use crate::primitive::plan::{self, BackwardData, BackwardWeights, Forward, Pass, Plan, Request};
use crate::primitive::quantized::{Accumulation, QuantizedLayer, QuantizedPlan};

impl Conv {
    /// Checks the problem, and gives the dims of the destination.
    pub fn dst_dims(&self) -> Result<Vec<usize>> {
        Ok(self.shape()?.dst_dims())
    }

    /// Starts planning the forward pass.
    pub fn forward(&self) -> ConvBuilder<Forward> {
        ConvBuilder::new(self)
    }

    /// Starts planning the gradient of the source.
    pub fn backward_data(&self) -> ConvBuilder<BackwardData> {
        ConvBuilder::new(self)
    }

    /// Starts planning the gradients of the weights and the bias.
    pub fn backward_weights(&self) -> ConvBuilder<BackwardWeights> {
        ConvBuilder::new(self)
    }
}

/// The types and layouts for one pass of a [`Conv`].
///
/// Activations that are *any* become channels-last, and blocks of 8 or 16 channels also run where they
/// lie. Weights that are *any* take the kernel's layout. Fixed weights may be described with or without their
/// group axis, but without it no inner block may cross the end of a group of several channels.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvBuilder<P: Pass> {
    conv: Conv,
    request: Request,
    pass: PhantomData<P>,
}

impl ConvBuilder<Forward> {
    forward_methods!();

    /// Plans it for a source of u8 or i8, and weights of one byte. See [`QuantizedPlan`].
    pub fn plan_quantized(self, accumulation: Accumulation) -> Result<QuantizedPlan> {
        let algorithm = self.conv.algorithm.allowed()?;
        if algorithm == Algorithm::Winograd {
            let error =
                error!(Unsupported, "algorithm", "a direct one, whose sums are exact", "Winograd");
            return Err(error.during(self.conv.primitive_name()));
        }
        QuantizedPlan::new(QuantizedLayer::Conv(self.conv), accumulation, self.request)
    }
}

impl ConvBuilder<BackwardWeights> {
    gradient_methods!();
}

impl<P: Pass> ConvBuilder<P> {
    fn new(conv: &Conv) -> Self {
        ConvBuilder { conv: conv.clone(), request: Request::new(P::KIND), pass: PhantomData }
    }

    builder_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(mut self) -> Result<ConvPlan<P>> {
        // The program's switch is applied first, so that it is part of the cache's key.
        self.conv.algorithm = self.conv.algorithm.allowed()?;
        Ok(ConvPlan { plan: plan::plan(self.conv, self.request)?, pass: PhantomData })
    }
}

/// One pass of a [`Conv`], ready to execute on tensors in the layouts that it reports.
#[derive(Clone, Debug)]
pub struct ConvPlan<P: Pass> {
    pub(super) plan: Arc<Plan>,
    pass: PhantomData<P>,
}

impl<P: Pass> ConvPlan<P> {
    plan_methods!();

    /// The algorithm that was chosen, which is never [`Algorithm::Auto`].
    pub fn algorithm(&self) -> Algorithm {
        if self.plan.info.kernel == WINOGRAD { Algorithm::Winograd } else { Algorithm::Direct }
    }
}

layer_execute! {
    /// Computes `dst`.
    ///
    /// ```
    /// use anydnn::memory::{Buffer, DType};
    /// use anydnn::primitive::Conv;
    ///
    /// let plan = Conv::new([1, 1, 4], [1, 1, 2]).forward().bias(DType::F32).plan()?;
    /// let src = Buffer::from_values(plan.src_desc(), &[1.0, 2.0, 3.0, 4.0])?;
    /// let weights = Buffer::from_values(plan.weights_desc(), &[1.0, 1.0])?;
    /// let bias = Buffer::from_values(plan.bias_desc().unwrap(), &[0.5])?;
    /// let mut dst = Buffer::zeros(plan.dst_desc())?;
    /// plan.execute(src.view(), weights.view(), Some(bias.view()), dst.view_mut())?;
    /// assert_eq!(dst.to_values()?, [3.5, 5.5, 7.5]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    forward for ConvPlan<Forward>
}
layer_execute! {
    /// Computes `diff_src`. [`Conv`] has an example.
    backward_data for ConvPlan<BackwardData>
}
layer_execute! {
    /// Computes `diff_weights`, and `diff_bias` if the plan has a bias.
    ///
    /// ```
    /// use anydnn::memory::Buffer;
    /// use anydnn::primitive::Conv;
    ///
    /// let plan = Conv::new([1, 1, 4], [1, 1, 2]).backward_weights().plan()?;
    /// let src = Buffer::from_values(plan.src_desc(), &[1.0, 2.0, 3.0, 4.0])?;
    /// let diff_dst = Buffer::from_values(plan.dst_desc(), &[1.0; 3])?;
    /// let mut diff_weights = Buffer::zeros(plan.weights_desc())?;
    /// plan.execute(src.view(), diff_dst.view(), diff_weights.view_mut(), None)?;
    /// assert_eq!(diff_weights.to_values()?, [6.0, 9.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    backward_weights for ConvPlan<BackwardWeights>
}
