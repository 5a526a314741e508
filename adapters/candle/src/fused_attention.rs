//! Fused scaled dot-product attention.

use std::sync::OnceLock;

use anydnn::memory::{View, ViewMut};
use anydnn::primitive::{Attention, Causal, Forward, OpPlan};
use candle_core::{CpuStorage, CustomOp3, Error, Layout, Result, Shape, Tensor};

use crate::mask::Mask;
use crate::storage::{Operand, Output, describe, restore_axes};

/// The masks and the scale of [`scaled_dot_product_attention`]. By default every query sees every key.
///
/// ```
/// use anydnn_candle::functional::{AttentionOptions, scaled_dot_product_attention};
/// use candle_core::{Device, Tensor};
///
/// let values = Tensor::new(&[[2f32], [4.0], [9.0]], &Device::Cpu)?;
/// let is_token = Tensor::new(&[1u8, 1, 0], &Device::Cpu)?;
/// // With a scale of 0, each query takes the mean of the values that it sees.
/// let options = AttentionOptions::default().mask(&is_token).scale(0.0);
/// let means = scaled_dot_product_attention(&values, &values, &values, &options)?;
/// assert_eq!(means.to_vec2::<f32>()?, [[3.0]; 3]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    causal: Option<Causal>,
    scale: Option<f32>,
}

impl AttentionOptions {
    /// A mask that broadcasts to `[…, heads, L, S]`. One of f32, bf16 or f16 is added to the scores,
    /// whatever the queries' type. In one of u8, **0 hides** a key, as false does in PyTorch.
    ///
    /// A mask gets no gradient, so attention refuses one that would need it.
    pub fn mask(self, mask: &Tensor) -> Self {
        AttentionOptions { mask: Some(mask.clone()), ..self }
    }

    /// Hides later keys, as well as what a mask hides, and skips their work. [`Causal::UpperLeft`] is
    /// PyTorch's `is_causal`. Keys from a cache need [`Causal::LowerRight`].
    pub fn causal(self, causal: Causal) -> Self {
        AttentionOptions { causal: Some(causal), ..self }
    }

    /// The factor of the products. The default is `1 / sqrt(E)`.
    pub fn scale(self, scale: f32) -> Self {
        AttentionOptions { scale: Some(scale), ..self }
    }
}

/// `softmax(scale Q Kᵀ + mask) V`, like PyTorch's function of this name without dropout. Neither pass
/// stores the scores.
///
/// Queries are `[…, heads, L, E]`, keys `[…, key heads, S, E]` and values `[…, key heads, S, Ev]`, with one
/// type and the same batch axes. If there are fewer key heads, adjacent heads of the queries share one, as
/// with PyTorch's `enable_gqa`. The result is `[…, heads, L, Ev]`. A query that sees no key gets zeros.
///
/// The operands are read where they lie, whatever their strides. If the queries' heads were split off by a
/// transpose, the result is a transposed view too, so that joining its heads copies nothing.
///
/// ```
/// use anydnn_candle::functional::{AttentionOptions, Causal, scaled_dot_product_attention};
/// use candle_core::{Device, Var};
///
/// // 10 tokens, each with 4 heads of queries, 2 of keys and 2 of values.
/// let projected = Var::randn(0f32, 1.0, (1, 10, 8, 16), &Device::Cpu)?;
/// let heads = |first, count| projected.narrow(2, first, count)?.transpose(1, 2);
/// let options = AttentionOptions::default().causal(Causal::UpperLeft);
/// let output = scaled_dot_product_attention(&heads(0, 4)?, &heads(4, 2)?, &heads(6, 2)?, &options)?;
/// assert_eq!(output.dims(), [1, 4, 10, 16]);
/// assert!(output.transpose(1, 2)?.is_contiguous());
/// assert!(output.sum_all()?.backward()?.get(&projected).is_some());
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
///
/// If the shapes or types do not fit, if a tensor is not on the CPU, or if an additive mask depends on a
/// variable.
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: &AttentionOptions,
) -> Result<Tensor> {
    let mask = options.mask.as_ref().map(Mask::new).transpose()?;
    let mut problem = Attention::new(&describe(query)?, &describe(key)?, &describe(value)?);
    if let Some(mask) = &mask {
        problem = problem.mask(&mask.operand()?.desc);
    }
    if let Some(causal) = options.causal {
        problem = problem.causal(causal);
    }
    if let Some(scale) = options.scale {
        problem = problem.scale(scale);
    }
    let plan = problem.forward().plan().map_err(Error::wrap)?;
    let dst = plan.dst_desc().clone();
    let call = Call { problem, plan, mask, log_sum_exp: OnceLock::new() };
    restore_axes(&query.apply_op3(key, value, call)?, &dst)
}

/// One call, with what its backward pass needs. candle's custom operations have at most three arguments
/// and one result, so the mask and the second result are kept here.
struct Call {
    problem: Attention,
    plan: OpPlan<Attention, Forward>,
    mask: Option<Mask>,
    /// Of each query's scores. The backward pass recomputes the probabilities from it.
    log_sum_exp: OnceLock<Vec<f32>>,
}

/// What both passes read.
struct Inputs<'a> {
    query: Operand<'a>,
    key: Operand<'a>,
    value: Operand<'a>,
    mask: Option<Operand<'a>>,
}

impl Inputs<'_> {
    fn views(&self) -> anydnn::Result<[View<'_>; 3]> {
        Ok([self.query.view()?, self.key.view()?, self.value.view()?])
    }

    /// Only dropout has a seed.
    fn mask_and_seed(&self) -> anydnn::Result<[Option<View<'_>>; 2]> {
        Ok([self.mask.as_ref().map(Operand::view).transpose()?, None])
    }
}

impl Call {
    fn forward(&self, inputs: &Inputs<'_>) -> anydnn::Result<Output> {
        let plan = &self.plan;
        let mut log_sum_exp = vec![0.0; plan.log_sum_exp_desc().required_len()];
        let output = Output::written(plan.dst_desc(), |dst| {
            let log_sum_exp = ViewMut::new(plan.log_sum_exp_desc(), &mut log_sum_exp)?;
            plan.execute(inputs.views()?, inputs.mask_and_seed()?, dst, Some(log_sum_exp))
        })?;
        self.log_sum_exp.get_or_init(|| log_sum_exp);
        Ok(output)
    }

    fn backward(
        &self,
        inputs: &Inputs<'_>,
        output: Operand<'_>,
        gradient: Operand<'_>,
    ) -> anydnn::Result<[Output; 3]> {
        let log_sum_exp = self.log_sum_exp.get().expect("the forward pass has run");
        let plan = self.problem.backward().dst(self.plan.dst_desc()).plan()?;
        let descs = [plan.diff_src_desc(), plan.diff_key_desc(), plan.diff_value_desc()];
        let [mut of_query, mut of_key, mut of_value] = descs.map(Output::new);
        plan.execute(
            inputs.views()?,
            inputs.mask_and_seed()?,
            [output.view()?, View::new(self.plan.log_sum_exp_desc(), log_sum_exp)?],
            gradient.view()?,
            [of_query.view_mut()?, of_key.view_mut()?, of_value.view_mut()?],
        )?;
        Ok([of_query, of_key, of_value])
    }
}

impl CustomOp3 for Call {
    fn name(&self) -> &'static str {
        "anydnn-attention"
    }

    fn cpu_fwd(
        &self,
        query: &CpuStorage,
        query_layout: &Layout,
        key: &CpuStorage,
        key_layout: &Layout,
        value: &CpuStorage,
        value_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let inputs = Inputs {
            query: Operand::new(query, query_layout)?,
            key: Operand::new(key, key_layout)?,
            value: Operand::new(value, value_layout)?,
            mask: self.mask.as_ref().map(Mask::operand).transpose()?,
        };
        self.forward(&inputs).map(Output::into_parts).map_err(Error::wrap)
    }

    fn bwd(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let inputs = Inputs {
            query: Operand::lock(query)?,
            key: Operand::lock(key)?,
            value: Operand::lock(value)?,
            mask: self.mask.as_ref().map(Mask::operand).transpose()?,
        };
        // The primitive wants the output and its gradient in one layout.
        let output = restore_axes(output, self.plan.dst_desc())?;
        let gradient = restore_axes(&gradient.contiguous()?, self.plan.dst_desc())?;
        let [of_query, of_key, of_value] = self
            .backward(&inputs, Operand::lock(&output)?, Operand::lock(&gradient)?)
            .map_err(Error::wrap)?;
        let if_tracked = |input: &Tensor, gradient: Output| {
            input.track_op().then(|| gradient.into_tensor()).transpose()
        };
        Ok((if_tracked(query, of_query)?, if_tracked(key, of_key)?, if_tracked(value, of_value)?))
    }
}
