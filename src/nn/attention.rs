//! Multi-head attention.

use super::module::Usage;
use super::{Causal, Init, KvCache, Layer, Linear, Mode, Module, Visitor};
use crate::autograd::{AttentionOptions, Parameter, Rng};
use crate::error::{ensure, error};
use crate::memory::DType;
use crate::{Result, Tensor, axis};

/// What a [`MultiheadAttention`] must not attend to. As in PyTorch's layers, and unlike in its
/// `scaled_dot_product_attention`, **true hides a key**. Floating-point masks are added to the scores.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Masks {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
    causal: bool,
}

impl Masks {
    /// Nothing is hidden.
    pub fn new() -> Masks {
        Masks::default()
    }

    /// A mask `[L, S]`, or `[N × heads, L, S]`.
    pub fn attn_mask<'a>(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Masks { attn_mask: mask.into().map(Tensor::without_names), ..self }
    }

    /// A mask `[N, S]`.
    pub fn key_padding_mask<'a>(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Masks { key_padding_mask: mask.into().map(Tensor::without_names), ..self }
    }

    /// Whether later keys are hidden. That needs no mask, and is faster than one. With a cache, the new queries are the
    /// last of the sequence.
    pub fn is_causal(self, causal: bool) -> Self {
        Masks { causal, ..self }
    }

    /// One mask to add to scores of `[N, heads, L, S]`.
    fn merged(&self, [batch, heads, queries, keys]: [usize; 4]) -> Result<Option<Tensor>> {
        let additive = |mask: &Tensor| match mask.dtype() {
            DType::Bool => mask.where_(f32::NEG_INFINITY, 0.0),
            dtype => dtype.check_float("mask").and_then(|()| mask.to_dtype(DType::F32)),
        };
        let mut merged = None;
        if let Some(mask) = &self.attn_mask {
            let dims = mask.dims();
            let each = [batch * heads, queries, keys];
            ensure!(
                dims == each || dims == &each[1..],
                ShapeMismatch,
                "attn_mask",
                "the last two or all of {each:?}",
                "{dims:?}"
            );
            let mask = additive(mask)?;
            merged = Some(if dims.len() == 2 { mask } else { mask.unflatten(0, [batch, heads])? });
        }
        if let Some(mask) = &self.key_padding_mask {
            let dims = mask.dims();
            let fits = dims == [batch, keys] || batch == 1 && dims == [keys];
            ensure!(fits, ShapeMismatch, "key_padding_mask", "dims [{batch}, {keys}]", "{dims:?}");
            let mask = additive(mask)?.reshape([batch, 1, 1, keys])?;
            merged = Some(merged.map_or_else(|| Ok(mask.clone()), |other: Tensor| other + &mask)?);
        }
        Ok(merged)
    }
}

/// PyTorch's `MultiheadAttention`, on sequences `[L, N, E]`, or `[N, L, E]` if the batch is first, or `[L, E]`.
///
/// ```
/// use anydnn::nn::{Masks, MultiheadAttention};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let rng = Rng::new(0);
/// let attention = MultiheadAttention::builder(32, 4).batch_first(true).build(&rng)?;
/// let (x, is_padding) = (rng.normal([1, 3, 32])?, Tensor::new([[false, false, true]])?);
/// let masks = Masks::new().key_padding_mask(&is_padding);
/// assert_eq!(attention.forward(&x, &x, &x, &masks)?.dims(), [1, 3, 32]);
/// assert_eq!(attention.attention_weights(&x, &x, &masks)?.dims(), [1, 4, 3, 3]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct MultiheadAttention {
    /// One matrix for the queries, the keys and the values, or one for each if their features differ.
    in_weights: Vec<Parameter>,
    in_bias: Option<Parameter>,
    out_proj: Linear,
    options: MultiheadAttentionBuilder,
    rng: Rng,
    mode: Mode,
}

/// The options of a [`MultiheadAttention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MultiheadAttentionBuilder {
    features: usize,
    heads: usize,
    key_features: usize,
    value_features: usize,
    dropout: f32,
    bias: bool,
    batch_first: bool,
}

impl MultiheadAttentionBuilder {
    /// The share of the probabilities that are dropped while training. The default is 0.
    pub fn dropout(self, dropout: f32) -> Self {
        MultiheadAttentionBuilder { dropout, ..self }
    }

    /// Whether the projections have biases. The default is yes.
    pub fn bias(self, bias: bool) -> Self {
        MultiheadAttentionBuilder { bias, ..self }
    }

    /// Whether sequences are `[N, L, E]`. The default is no.
    pub fn batch_first(self, batch_first: bool) -> Self {
        MultiheadAttentionBuilder { batch_first, ..self }
    }

    /// The features of the keys and of the values, which are PyTorch's `kdim` and `vdim`. The default is the
    /// queries'.
    pub fn key_value_features(self, key_features: usize, value_features: usize) -> Self {
        MultiheadAttentionBuilder { key_features, value_features, ..self }
    }

    /// Draws the parameters from `rng`, and later the dropout.
    pub fn build(self, rng: &Rng) -> Result<MultiheadAttention> {
        let MultiheadAttentionBuilder { features, heads, dropout, bias, .. } = self;
        let divides = heads > 0 && features > 0 && features.is_multiple_of(heads);
        ensure!(
            divides,
            InvalidArgument,
            "heads",
            "a divisor of the {features} features",
            "{heads}"
        );
        ensure!((0.0..=1.0).contains(&dropout), InvalidArgument, "dropout", "0 to 1", "{dropout}");
        let weight = |inputs: usize, outputs: usize| {
            let weight = Linear::builder(inputs, outputs).bias(false).build(rng)?.weight().clone();
            Init::XavierUniform { gain: 1.0 }.apply(&weight, rng).map(|()| weight)
        };
        let inputs = [features, self.key_features, self.value_features];
        let all_outputs = features.saturating_mul(3);
        let in_weights = match inputs == [features; 3] {
            true => vec![weight(features, all_outputs)?],
            false => {
                inputs.into_iter().map(|inputs| weight(inputs, features)).collect::<Result<_>>()?
            }
        };
        let out_proj = Linear::builder(features, features).bias(bias).build(rng)?;
        out_proj.bias().map_or(Ok(()), |bias| Init::Constant(0.0).apply(bias, rng))?;
        let in_bias = bias.then(|| Parameter::new(&Tensor::zeros([all_outputs])?)).transpose()?;
        Ok(MultiheadAttention {
            in_weights,
            in_bias,
            out_proj,
            options: self,
            rng: rng.clone(),
            mode: Mode::default(),
        })
    }
}

impl MultiheadAttention {
    /// Starts a layer whose `features` are shared out among `heads`.
    pub fn builder(features: usize, heads: usize) -> MultiheadAttentionBuilder {
        MultiheadAttentionBuilder {
            features,
            heads,
            key_features: features,
            value_features: features,
            dropout: 0.0,
            bias: true,
            batch_first: false,
        }
    }

    /// The result, with the dims of `query`. If all three are the same reference, one product projects them.
    pub fn forward(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &Masks,
    ) -> Result<Tensor> {
        let [queries, keys, values] = self.project_all(query, key, value)?;
        let options = self.options(&queries, &keys, masks, Causal::UpperLeft)?;
        self.join_heads(
            &queries.scaled_dot_product_attention(&keys, &values, &options)?,
            query.rank(),
        )
    }

    /// Self-attention of the next positions of a sequence, whose earlier ones are in `cache`. Masks cover those
    /// too.
    pub fn forward_cached(
        &self,
        input: &Tensor,
        masks: &Masks,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        let [queries, keys, values] = self.project_all(input, input, input)?;
        let earlier = cache.len();
        let (keys, values) = cache.append(&keys, &values)?;
        self.options(&queries, &keys, masks, Causal::LowerRight)
            .and_then(|options| queries.scaled_dot_product_attention(&keys, &values, &options))
            .and_then(|heads| self.join_heads(&heads, input.rank()))
            .inspect_err(|_| cache.truncate(earlier))
    }

    /// The probabilities `[N, heads, L, S]` that the layer gives each key.
    pub fn attention_weights(&self, query: &Tensor, key: &Tensor, masks: &Masks) -> Result<Tensor> {
        let [queries, keys] = [self.project(query, 0)?, self.project(key, 1)?];
        queries.attention_weights(&keys, &self.options(&queries, &keys, masks, Causal::UpperLeft)?)
    }

    fn options(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        masks: &Masks,
        causal: Causal,
    ) -> Result<AttentionOptions> {
        let dims = queries.dims();
        let mask = masks
            .merged([dims[0], dims[1], dims[2], keys.dims()[2]])
            .map_err(|error| error.during("attention"))?;
        let dropout = if self.mode.is_training() { self.options.dropout } else { 0.0 };
        Ok(AttentionOptions::new()
            .mask(&mask)
            .causal(masks.causal.then_some(causal))
            .dropout(dropout, &self.rng))
    }

    fn project_all(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Result<[Tensor; 3]> {
        if let [weight] = &self.in_weights[..]
            && std::ptr::eq(query, key)
            && std::ptr::eq(key, value)
        {
            let bias = self.in_bias.as_ref().map(Parameter::tensor);
            let parts = query.linear(&weight.tensor(), bias.as_ref())?.chunk(3, axis(-1))?;
            return Ok([
                self.split_heads(&parts[0])?,
                self.split_heads(&parts[1])?,
                self.split_heads(&parts[2])?,
            ]);
        }
        Ok([self.project(query, 0)?, self.project(key, 1)?, self.project(value, 2)?])
    }

    /// The heads of the queries, the keys or the values, by their `place` in that order.
    fn project(&self, input: &Tensor, place: usize) -> Result<Tensor> {
        let features = self.options.features;
        let own = |all: &Parameter| all.tensor().slice(0, place * features..(place + 1) * features);
        let weight = match &self.in_weights[..] {
            [joint] => own(joint)?,
            separate => separate[place].tensor(),
        };
        self.split_heads(
            &input.linear(&weight, self.in_bias.as_ref().map(own).transpose()?.as_ref())?,
        )
    }

    /// A view `[N, heads, L, E / heads]`.
    fn split_heads(&self, sequences: &Tensor) -> Result<Tensor> {
        let MultiheadAttentionBuilder { features, heads, batch_first, .. } = self.options;
        let split = sequences.unflatten(axis(-1), [heads, features / heads])?;
        match sequences.rank() {
            2 => split.transpose(0, 1)?.unsqueeze(0),
            3 => split.permute(if batch_first { [0, 2, 1, 3] } else { [1, 2, 0, 3] }),
            rank => {
                Err(error!(ShapeMismatch, "input", "2 or 3 axes", "{rank}").during("attention"))
            }
        }
    }

    fn join_heads(&self, heads: &Tensor, rank: usize) -> Result<Tensor> {
        let sequences = match rank {
            2 => heads.squeeze(0)?.transpose(0, 1)?,
            _ => {
                heads.permute(if self.options.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] })?
            }
        };
        self.out_proj.forward(&sequences.flatten(axis(-2))?)
    }
}

impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor) {
        let names: &[&str] = match self.in_weights.len() {
            1 => &["in_proj_weight"],
            _ => &["q_proj_weight", "k_proj_weight", "v_proj_weight"],
        };
        for (name, weight) in names.iter().zip(&self.in_weights) {
            visitor.parameter_for(Usage::Linear, name, Some(weight));
        }
        visitor
            .parameter("in_proj_bias", &self.in_bias)
            .module("out_proj", &self.out_proj)
            .mode(&self.mode);
    }
}
