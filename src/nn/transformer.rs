//! The layers of a transformer. A stack of them is a `Vec`, which is a [`Module`].

use std::marker::PhantomData;

use super::{
    Activation, Dropout, KvCache, Layer, LayerNorm, Linear, Masks, Module, MultiheadAttention,
    Visitor,
};
use crate::autograd::Rng;
use crate::{Result, Tensor};

/// The options of a transformer layer `L`.
#[derive(Debug)]
#[must_use]
pub struct TransformerLayerBuilder<L> {
    features: usize,
    heads: usize,
    feedforward: usize,
    dropout: f32,
    activation: Activation,
    epsilon: f32,
    batch_first: bool,
    norm_first: bool,
    bias: bool,
    layer: PhantomData<L>,
}

// A derived one would ask that the layer be `Clone` too.
impl<L> Clone for TransformerLayerBuilder<L> {
    fn clone(&self) -> Self {
        TransformerLayerBuilder { ..*self }
    }
}

impl<L> TransformerLayerBuilder<L> {
    fn new(features: usize, heads: usize) -> Self {
        TransformerLayerBuilder {
            features,
            heads,
            feedforward: 2048,
            dropout: 0.1,
            activation: Activation::Relu,
            epsilon: 1e-5,
            batch_first: false,
            norm_first: false,
            bias: true,
            layer: PhantomData,
        }
    }

    /// The features inside the feed-forward block. The default is 2,048.
    pub fn feedforward(self, feedforward: usize) -> Self {
        TransformerLayerBuilder { feedforward, ..self }
    }

    /// The probability of each dropout. The default is 0.1.
    pub fn dropout(self, dropout: f32) -> Self {
        TransformerLayerBuilder { dropout, ..self }
    }

    /// That of the feed-forward block. The default is ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        TransformerLayerBuilder { activation, ..self }
    }

    /// That of the normalizations. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        TransformerLayerBuilder { epsilon, ..self }
    }

    /// Whether sequences are `[N, L, E]`, and not `[L, N, E]`. The default is no.
    pub fn batch_first(self, batch_first: bool) -> Self {
        TransformerLayerBuilder { batch_first, ..self }
    }

    /// Whether each block normalizes its input, and not its sum with that. The default is no.
    pub fn norm_first(self, norm_first: bool) -> Self {
        TransformerLayerBuilder { norm_first, ..self }
    }

    /// Whether the linear layers and the normalizations have biases. The default is yes.
    pub fn bias(self, bias: bool) -> Self {
        TransformerLayerBuilder { bias, ..self }
    }

    fn attention(&self, rng: &Rng) -> Result<MultiheadAttention> {
        let builder = MultiheadAttention::builder(self.features, self.heads);
        builder.dropout(self.dropout).bias(self.bias).batch_first(self.batch_first).build(rng)
    }

    fn blocks(&self, count: usize, rng: &Rng) -> Result<Blocks> {
        let norm =
            |_| LayerNorm::builder([self.features]).epsilon(self.epsilon).bias(self.bias).build();
        Ok(Blocks {
            linear1: Linear::builder(self.features, self.feedforward).bias(self.bias).build(rng)?,
            linear2: Linear::builder(self.feedforward, self.features).bias(self.bias).build(rng)?,
            norms: (0..count).map(norm).collect::<Result<_>>()?,
            dropout: Dropout::new(self.dropout, rng),
            activation: self.activation,
            norm_first: self.norm_first,
        })
    }
}

/// All of a layer but its attention.
#[derive(Debug)]
struct Blocks {
    linear1: Linear,
    linear2: Linear,
    /// One for each block. The feed-forward block is the last.
    norms: Vec<LayerNorm>,
    dropout: Dropout,
    activation: Activation,
    norm_first: bool,
}

impl Blocks {
    /// Block number `index`: adds what `branch` makes of `x` to it.
    fn residual(
        &self,
        index: usize,
        x: &Tensor,
        branch: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let norm = &self.norms[index];
        if self.norm_first {
            x + self.dropout.forward(&branch(&norm.forward(x)?)?)
        } else {
            norm.forward(&(x + self.dropout.forward(&branch(x)?))?)
        }
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        self.residual(self.norms.len() - 1, x, |x| {
            let hidden = self.linear1.forward(x)?.activation(self.activation)?;
            self.linear2.forward(&self.dropout.forward(&hidden)?)
        })
    }

    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("linear1", &self.linear1)
            .module("linear2", &self.linear2)
            .module("dropout", &self.dropout);
        for (number, norm) in (1..).zip(&self.norms) {
            visitor.module(format_args!("norm{number}"), norm);
        }
    }
}

/// PyTorch's `TransformerEncoderLayer`: self-attention, and a feed-forward block. As a [`Layer`] it has no masks.
///
/// ```
/// use anydnn::autograd::{Rng, no_grad};
/// use anydnn::nn::{KvCache, Masks, Module, TransformerEncoderLayer};
///
/// let rng = Rng::new(0);
/// let layer = TransformerEncoderLayer::builder(32, 4).feedforward(64).batch_first(true).build(&rng)?;
/// layer.eval();
/// let (x, causal) = (rng.normal([2, 5, 32])?, Masks::new().is_causal(true));
/// let whole = layer.forward_masked(&x, &causal)?;
///
/// let mut cache = KvCache::new();
/// no_grad(|| layer.forward_cached(&x.slice(1, ..4)?, &causal, &mut cache))?;
/// let last = no_grad(|| layer.forward_cached(&x.slice(1, 4..)?, &causal, &mut cache))?;
/// assert!((last - whole.slice(1, 4..))?.norm()?.item()? < 1e-4);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct TransformerEncoderLayer {
    self_attn: MultiheadAttention,
    blocks: Blocks,
}

impl TransformerLayerBuilder<TransformerEncoderLayer> {
    /// Draws the parameters from `rng`, and later the dropout.
    pub fn build(self, rng: &Rng) -> Result<TransformerEncoderLayer> {
        Ok(TransformerEncoderLayer {
            self_attn: self.attention(rng)?,
            blocks: self.blocks(2, rng)?,
        })
    }
}

impl TransformerEncoderLayer {
    /// Starts a layer whose `features` are shared out among `heads`.
    pub fn builder(features: usize, heads: usize) -> TransformerLayerBuilder<Self> {
        TransformerLayerBuilder::new(features, heads)
    }

    /// The result, with some positions hidden from others.
    pub fn forward_masked(&self, input: &Tensor, masks: &Masks) -> Result<Tensor> {
        self.blocks.feed_forward(
            &self.blocks.residual(0, input, |x| self.self_attn.forward(x, x, x, masks))?,
        )
    }

    /// The same for the next positions of a sequence, whose earlier ones are in this layer's `cache`.
    pub fn forward_cached(
        &self,
        input: &Tensor,
        masks: &Masks,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        self.blocks.feed_forward(
            &self.blocks.residual(0, input, |x| self.self_attn.forward_cached(x, masks, cache))?,
        )
    }
}

impl Layer for TransformerEncoderLayer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_masked(input, &Masks::new())
    }
}

impl Module for TransformerEncoderLayer {
    fn visit(&self, visitor: &mut Visitor) {
        self.blocks.visit(visitor.module("self_attn", &self.self_attn));
    }
}

/// PyTorch's `TransformerDecoderLayer`: self-attention, attention to an encoder's *memory*, and a feed-forward
/// block.
///
/// ```
/// use anydnn::nn::{Masks, TransformerDecoderLayer};
///
/// let rng = anydnn::autograd::Rng::new(0);
/// let layer = TransformerDecoderLayer::builder(32, 4).feedforward(64).build(&rng)?;
/// let (target, memory) = (rng.normal([5, 2, 32])?, rng.normal([9, 2, 32])?);
/// assert_eq!(layer.forward(&target, &memory, &Masks::new().is_causal(true), &Masks::new())?.dims(), [5, 2, 32]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct TransformerDecoderLayer {
    self_attn: MultiheadAttention,
    multihead_attn: MultiheadAttention,
    blocks: Blocks,
}

impl TransformerLayerBuilder<TransformerDecoderLayer> {
    /// Draws the parameters from `rng`, and later the dropout.
    pub fn build(self, rng: &Rng) -> Result<TransformerDecoderLayer> {
        Ok(TransformerDecoderLayer {
            self_attn: self.attention(rng)?,
            multihead_attn: self.attention(rng)?,
            blocks: self.blocks(3, rng)?,
        })
    }
}

impl TransformerDecoderLayer {
    /// Starts a layer whose `features` are shared out among `heads`.
    pub fn builder(features: usize, heads: usize) -> TransformerLayerBuilder<Self> {
        TransformerLayerBuilder::new(features, heads)
    }

    /// The result, with the dims of `target`.
    pub fn forward(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &Masks,
        memory_masks: &Masks,
    ) -> Result<Tensor> {
        let x =
            self.blocks.residual(0, target, |x| self.self_attn.forward(x, x, x, target_masks))?;
        self.attend_to_memory(&x, memory, memory_masks)
    }

    /// The same for the next positions of the target, whose earlier ones are in this layer's `cache`.
    pub fn forward_cached(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &Masks,
        memory_masks: &Masks,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        let earlier = cache.len();
        let x = self
            .blocks
            .residual(0, target, |x| self.self_attn.forward_cached(x, target_masks, cache))?;
        self.attend_to_memory(&x, memory, memory_masks).inspect_err(|_| cache.truncate(earlier))
    }

    fn attend_to_memory(&self, x: &Tensor, memory: &Tensor, masks: &Masks) -> Result<Tensor> {
        self.blocks.feed_forward(
            &self
                .blocks
                .residual(1, x, |x| self.multihead_attn.forward(x, memory, memory, masks))?,
        )
    }
}

impl Module for TransformerDecoderLayer {
    fn visit(&self, visitor: &mut Visitor) {
        self.blocks.visit(
            visitor
                .module("self_attn", &self.self_attn)
                .module("multihead_attn", &self.multihead_attn),
        );
    }
}
