//! BERT's encoder, which MiniLM is.

use std::path::Path;

use anydnn::autograd::{AttentionOptions, INFER, Rng, axis};
use anydnn::checkpoint::{Checkpoint, LoadOptions};
use anydnn::nn::{Embedding, Layer, LayerNorm, Linear, Module, Visitor};
use anydnn::{Result, Tensor};

/// The fields of `config.json` that it needs.
#[derive(serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    type_vocab_size: usize,
    pub max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f32,
}

impl Config {
    fn norm(&self) -> Result<LayerNorm> {
        LayerNorm::builder([self.hidden_size]).epsilon(self.layer_norm_eps).build()
    }
}

struct Block {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Block {
    fn new(config: &Config, rng: &Rng) -> Result<Block> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let linear = |inputs, outputs| Linear::builder(inputs, outputs).build(rng);
        Ok(Block {
            heads: config.num_attention_heads,
            query: linear(hidden, hidden)?,
            key: linear(hidden, hidden)?,
            value: linear(hidden, hidden)?,
            attention_output: linear(hidden, hidden)?,
            attention_norm: config.norm()?,
            intermediate: linear(hidden, wide)?,
            output: linear(wide, hidden)?,
            output_norm: config.norm()?,
        })
    }

    fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
        let heads =
            |layer: &Linear| layer.forward(x)?.unflatten(2, [self.heads, INFER])?.transpose(1, 2);
        let attended = heads(&self.query)?.scaled_dot_product_attention(
            &heads(&self.key)?,
            &heads(&self.value)?,
            options,
        )?;
        let attended = self.attention_output.forward(&attended.transpose(1, 2)?.flatten(2)?)?;
        let x = self.attention_norm.forward(&(attended + x)?)?;
        let transformed = self.output.forward(&self.intermediate.forward(&x)?.gelu()?)?;
        self.output_norm.forward(&(transformed + x)?)
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("attention.self.query", &self.query)
            .module("attention.self.key", &self.key)
            .module("attention.self.value", &self.value)
            .module("attention.output.dense", &self.attention_output)
            .module("attention.output.LayerNorm", &self.attention_norm)
            .module("intermediate.dense", &self.intermediate)
            .module("output.dense", &self.output)
            .module("output.LayerNorm", &self.output_norm);
    }
}

pub struct Bert {
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    blocks: Vec<Block>,
}

impl Bert {
    pub fn load(config: &Config, weights: &Path) -> Result<Bert> {
        let rng = &Rng::new(0);
        let table = |rows| Embedding::builder(rows, config.hidden_size).build(rng);
        let model = Bert {
            words: table(config.vocab_size)?,
            positions: table(config.max_position_embeddings)?,
            token_types: table(config.type_vocab_size)?,
            norm: config.norm()?,
            blocks: (0..config.num_hidden_layers)
                .map(|_| Block::new(config, rng))
                .collect::<Result<_>>()?,
        };
        // Files also have a pooler, or the head of some task.
        Checkpoint::new(&model)
            .load_with(weights, &LoadOptions::new().strip_prefix("bert.").allow_extra(true))?;
        Ok(model)
    }

    /// The hidden states of the tokens `[N, L]`. `is_token` is false where they are padding.
    pub fn forward(&self, tokens: &Tensor, is_token: &Tensor) -> Result<Tensor> {
        let places = self.positions.forward(&Tensor::arange(tokens.size(1)?)?)?;
        let places = (places + self.token_types.forward(&Tensor::new(0)?))?;
        let x = self.norm.forward(&(self.words.forward(tokens)? + places)?)?;
        let options = AttentionOptions::new().mask(&is_token.unsqueeze(1)?.unsqueeze(1)?);
        self.blocks.iter().try_fold(x, |x, block| block.forward(&x, &options))
    }

    /// A unit vector for each sentence: the direction of its tokens' mean.
    pub fn embed(&self, tokens: &Tensor, is_token: &Tensor) -> Result<Tensor> {
        let states = is_token.unsqueeze(axis(-1))?.where_(self.forward(tokens, is_token)?, 0.0)?;
        states.sum_over([1], false)?.normalize(1)
    }
}

impl Module for Bert {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("embeddings.word_embeddings", &self.words)
            .module("embeddings.position_embeddings", &self.positions)
            .module("embeddings.token_type_embeddings", &self.token_types)
            .module("embeddings.LayerNorm", &self.norm)
            .module("encoder.layer", &self.blocks);
    }
}
