//! Scaled dot-product attention.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::axes::axis;
use crate::autograd::graph::{BackwardStep, Gradient, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{Inputs, Op};
use crate::autograd::rng::Rng;
use crate::autograd::tensor::Unwritten;
use crate::memory::{DType, View};
use crate::primitive::{self, Causal};

/// The options of [`Tensor::scaled_dot_product_attention`], which has an example.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    causal: Option<Causal>,
    scale: Option<f32>,
    dropout: Option<(f32, Rng)>,
}

impl AttentionOptions {
    /// No mask and no dropout.
    pub fn new() -> Self {
        AttentionOptions::default()
    }

    /// A mask that broadcasts to `[…, heads, L, S]`. Floating-point values are added to the scores, and of
    /// booleans, false hides a key.
    pub fn mask<'a>(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        AttentionOptions { mask: mask.into().map(Tensor::without_names), ..self }
    }

    /// Hides later keys too. PyTorch's `is_causal` is [`Causal::UpperLeft`].
    pub fn causal(self, causal: impl Into<Option<Causal>>) -> Self {
        AttentionOptions { causal: causal.into(), ..self }
    }

    /// The factor of the products. The default is `1 / sqrt(E)`.
    pub fn scale(self, scale: f32) -> Self {
        AttentionOptions { scale: Some(scale), ..self }
    }

    /// Drops each probability with this one, drawing from `rng`'s stream. Give 0 when not training.
    pub fn dropout(self, probability: f32, rng: &Rng) -> Self {
        AttentionOptions {
            dropout: (probability != 0.0).then(|| (probability, rng.clone())),
            ..self
        }
    }

    fn op(&self) -> Attention {
        let dropout = self.dropout.as_ref().map_or(0.0, |(probability, _)| *probability);
        Attention { causal: self.causal, scale: self.scale, dropout, has_mask: self.mask.is_some() }
    }
}

impl Tensor {
    /// `softmax(scale Q Kᵀ + mask) V`, where this tensor is Q, in memory that is linear in the lengths.
    ///
    /// Queries are `[…, heads, L, E]`, keys `[…, key heads, S, E]` and values `[…, key heads, S, Ev]`. Axes before
    /// the heads broadcast, and adjacent heads of the queries share a head of the keys if those are fewer.
    /// Splitting heads off before, and joining them after, copies nothing. A query that sees no key gets zeros.
    ///
    /// Only for a mask that needs a gradient are the scores stored, and only then is there a second derivative.
    ///
    /// ```
    /// use anydnn::autograd::{AttentionOptions, Rng};
    /// use anydnn::{INFER, nn::Causal};
    ///
    /// let x = Rng::new(0).normal([2, 10, 64])?;
    /// let heads = x.reshape([2, 10, 4, INFER])?.transpose(1, 2)?;
    /// let options = AttentionOptions::new().causal(Causal::UpperLeft);
    /// let y = heads.scaled_dot_product_attention(&heads, &heads, &options)?.transpose(1, 2)?.flatten(2)?;
    /// assert!((y.select(1, 0)? - x.select(1, 0)?)?.norm()?.item()? < 1e-5);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn scaled_dot_product_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: &AttentionOptions,
    ) -> Result<Tensor> {
        let checked = || {
            let [query, key, value] = with_one_batch([self, key, value])?;
            if is_recording() && options.mask.as_ref().is_some_and(Tensor::requires_grad) {
                options
                    .op()
                    .problem(&[&query, &key, &value], options.mask.as_ref())
                    .score_dims()?;
                let weights = query.attention_weights(&key, options)?;
                return weights.matmul(&value.for_heads_of(&query)?);
            }
            let seed = options.dropout.as_ref().map(|(_, rng)| rng.seed()).transpose()?;
            let inputs = [&query, &key, &value].into_iter().chain(&options.mask).chain(&seed);
            apply(options.op(), &Vec::from_iter(inputs))
        };
        checked().map_err(|error| error.during("attention"))
    }

    /// The probabilities `[…, heads, L, S]` that attention gives each key, by separate operations.
    pub fn attention_weights(&self, key: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
        self.weights_of_keys(key, options).map_err(|error| error.during("attention"))
    }

    fn weights_of_keys(&self, key: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
        let [query, key] = with_one_batch([self, key])?;
        let dims =
            options.op().problem(&[&query, &key, &key], options.mask.as_ref()).score_dims()?;
        let [queries, keys] = [dims[dims.len() - 2], dims[dims.len() - 1]];
        let scale = options.scale.unwrap_or((query.size(axis(-1))? as f32).sqrt().recip());
        let key = key.for_heads_of(&query)?.to_dtype(DType::F32)?.transpose(axis(-2), axis(-1))?;
        let mut scores = (query.to_dtype(DType::F32)?.matmul(&key)? * scale)?;
        match &options.mask {
            Some(mask) if mask.dtype() == DType::Bool => {
                scores = mask.where_(scores, f32::NEG_INFINITY)?
            }
            Some(mask) => scores = (scores + mask.to_dtype(DType::F32))?,
            None => {}
        }
        if let Some(causal) = options.causal {
            let diagonal = causal.diagonal(queries, keys);
            scores = Tensor::new(true)?
                .expand([queries, keys])?
                .tril(diagonal)?
                .where_(scores, f32::NEG_INFINITY)?;
        }
        let sees_none = scores.eq(f32::NEG_INFINITY)?.all_over([axis(-1)], true)?;
        let mut weights =
            scores.masked_fill(&sees_none, 0.0)?.softmax(axis(-1))?.masked_fill(&sees_none, 0.0)?;
        if let Some((probability, rng)) = &options.dropout {
            weights = weights.dropout(*probability, rng)?;
        }
        weights.to_dtype(self.dtype())
    }

    /// These keys or values, with each head repeated for the heads of `query` that share it.
    fn for_heads_of(&self, query: &Tensor) -> Result<Tensor> {
        match self.rank().checked_sub(3) {
            Some(heads) => {
                self.repeat_interleave(query.dims()[heads] / self.dims()[heads].max(1), heads)
            }
            None => Ok(self.clone()),
        }
    }
}

/// The tensors with the axes before their heads broadcast, if they have one rank.
fn with_one_batch<const N: usize>(tensors: [&Tensor; N]) -> Result<[Tensor; N]> {
    // Queries and keys often share the name of their positions, which the scores would have twice.
    let mut results = tensors.map(Tensor::without_names);
    let rank = tensors[0].rank();
    if tensors.iter().all(|tensor| tensor.rank() == rank) {
        for result in &mut results {
            let mut dims = result.dims().to_vec();
            for (axis, size) in dims[..rank.saturating_sub(3)]
                .iter_mut()
                .enumerate()
                .filter(|(_, size)| **size == 1)
            {
                *size = tensors
                    .iter()
                    .map(|tensor| tensor.dims()[axis])
                    .find(|&size| size != 1)
                    .unwrap_or(1);
            }
            if dims != result.dims() {
                *result = result.expand(dims)?;
            }
        }
    }
    Ok(results)
}

/// Its inputs are the queries, the keys and the values, then perhaps a mask, and with dropout a seed.
#[derive(Debug)]
pub(crate) struct Attention {
    pub causal: Option<Causal>,
    pub scale: Option<f32>,
    pub dropout: f32,
    pub has_mask: bool,
}

pub(crate) struct Attended {
    inputs: Vec<Tensor>,
    result: Tensor,
    log_sum_exp: Option<Tensor>,
}

impl Attention {
    fn problem(&self, inputs: &[&Tensor], mask: Option<&Tensor>) -> primitive::Attention {
        let mut problem =
            primitive::Attention::new(inputs[0].desc(), inputs[1].desc(), inputs[2].desc());
        if let Some(mask) = mask {
            problem = problem.mask(mask.desc());
        }
        if let Some(causal) = self.causal {
            problem = problem.causal(causal);
        }
        if let Some(scale) = self.scale {
            problem = problem.scale(scale);
        }
        problem.dropout(self.dropout)
    }

    fn arguments<'a>(&self, inputs: &[&'a Tensor]) -> Result<Arguments<'a>> {
        let mask = self.has_mask.then(|| inputs[3]);
        let seed = inputs.get(3 + usize::from(self.has_mask));
        Ok(Arguments {
            problem: self.problem(inputs, mask),
            operands: [inputs[0].view()?, inputs[1].view()?, inputs[2].view()?],
            options: [
                mask.map(Tensor::view).transpose()?,
                seed.map(|seed| seed.view()).transpose()?,
            ],
        })
    }
}

/// What both passes give the primitive.
struct Arguments<'a> {
    problem: primitive::Attention,
    operands: [View<'a>; 3],
    options: [Option<View<'a>>; 2],
}

impl Op for Attention {
    type Saved = Attended;

    fn name(&self) -> &'static str {
        "attention"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Attended)> {
        let Arguments { problem, operands, options } = self.arguments(inputs)?;
        let plan = problem.forward().plan()?;
        let mut sums =
            inputs.are_recorded.then(|| Unwritten::new(plan.log_sum_exp_desc())).transpose()?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(operands, options, dst, sums.as_mut().map(Unwritten::view_mut))
        })?;
        let inputs = inputs.iter().map(|input| input.detach()).collect();
        Ok((
            vec![result.clone()],
            Attended { inputs, result, log_sum_exp: sums.map(Unwritten::finish) },
        ))
    }

    fn backward(&self, saved: &Attended, step: &BackwardStep<'_>) -> Result<Gradients> {
        let Attended { inputs, result, log_sum_exp } = saved;
        let Arguments { problem, operands, options } = self.arguments(&Vec::from_iter(inputs))?;
        let plan = problem.backward().dst(result.desc()).plan()?;
        let gradient = step.gradient().in_layout(result.desc())?;
        let results =
            [result.view()?, log_sum_exp.as_ref().expect("the pass was recorded").view()?];
        let [query, key, value] =
            [plan.diff_src_desc(), plan.diff_key_desc(), plan.diff_value_desc()]
                .map(Unwritten::new);
        let mut outputs = [query?, key?, value?];
        plan.execute(
            operands,
            options,
            results,
            gradient.view()?,
            outputs.each_mut().map(Unwritten::view_mut),
        )?;
        Ok(outputs.map(|output| Some(Gradient::Whole(output.finish()))).into())
    }

    fn constant_inputs(&self) -> usize {
        usize::from(self.has_mask) + usize::from(self.dropout != 0.0)
    }
}
