//! GPT-2.

use std::path::Path;

use anydnn::autograd::{AttentionOptions, INFER, Rng};
use anydnn::checkpoint::{Checkpoint, LoadOptions};
use anydnn::nn::{Activation, Embedding, KvCache, Layer, LayerNorm, Linear, Module, Visitor};
use anydnn::primitive::Causal;
use anydnn::{Result, Tensor};

/// The fields of `config.json` that it needs.
#[derive(serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    pub n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    layer_norm_epsilon: f32,
}

impl Config {
    fn norm(&self) -> Result<LayerNorm> {
        LayerNorm::builder([self.n_embd]).epsilon(self.layer_norm_epsilon).build()
    }
}

struct Block {
    heads: usize,
    attention_norm: LayerNorm,
    attention_input: Linear,
    attention_output: Linear,
    mlp_norm: LayerNorm,
    mlp_input: Linear,
    mlp_output: Linear,
}

impl Block {
    fn new(config: &Config, rng: &Rng) -> Result<Block> {
        let linear = |inputs, outputs| {
            Linear::builder(inputs * config.n_embd, outputs * config.n_embd).build(rng)
        };
        Ok(Block {
            heads: config.n_head,
            attention_norm: config.norm()?,
            attention_input: linear(1, 3)?,
            attention_output: linear(1, 1)?,
            mlp_norm: config.norm()?,
            mlp_input: linear(1, 4)?,
            mlp_output: linear(4, 1)?,
        })
    }

    fn forward(&self, x: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let projected = self.attention_input.forward(&self.attention_norm.forward(x)?)?;
        let parts =
            projected.unflatten(2, [3, self.heads, INFER])?.permute([2, 0, 3, 1, 4])?.unbind(0)?;
        let (keys, values) = cache.append(&parts[1], &parts[2])?;
        let options = AttentionOptions::new().causal(Causal::LowerRight);
        let attended = parts[0].scaled_dot_product_attention(&keys, &values, &options)?;
        let x = (self.attention_output.forward(&attended.transpose(1, 2)?.flatten(2)?)? + x)?;
        let hidden = self.mlp_input.forward(&self.mlp_norm.forward(&x)?)?;
        self.mlp_output.forward(&hidden.activation(Activation::GeluTanh)?)? + x
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("ln_1", &self.attention_norm)
            .module("attn.c_attn", &self.attention_input)
            .module("attn.c_proj", &self.attention_output)
            .module("ln_2", &self.mlp_norm)
            .module("mlp.c_fc", &self.mlp_input)
            .module("mlp.c_proj", &self.mlp_output);
    }
}

pub struct Gpt2 {
    words: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt2 {
    pub fn load(config: &Config, weights: &Path) -> Result<Gpt2> {
        let rng = &Rng::new(0);
        let model = Gpt2 {
            words: Embedding::builder(config.vocab_size, config.n_embd).build(rng)?,
            positions: Embedding::builder(config.n_positions, config.n_embd).build(rng)?,
            blocks: (0..config.n_layer).map(|_| Block::new(config, rng)).collect::<Result<_>>()?,
            norm: config.norm()?,
        };
        let options = LoadOptions::new()
            .strip_prefix("transformer.")
            // The file has a causal mask for each block.
            .skip(|name| name.ends_with(".attn.bias"))
            .transpose(|name| name.contains(".c_"));
        Checkpoint::new(&model).load_with(weights, &options)?;
        Ok(model)
    }

    /// One for each block.
    pub fn empty_caches(&self) -> Vec<KvCache> {
        vec![KvCache::new(); self.blocks.len()]
    }

    /// The logits of what follows the tokens `[N, L]`, which in turn follow those of the caches.
    pub fn next_logits(&self, tokens: &Tensor, caches: &mut [KvCache]) -> Result<Tensor> {
        let places =
            (Tensor::arange(tokens.size(1)?)? + caches.first().map_or(0, KvCache::len) as i64)?;
        let mut x = (self.words.forward(tokens)? + self.positions.forward(&places))?;
        for (block, cache) in self.blocks.iter().zip(caches) {
            x = block.forward(&x, cache)?;
        }
        self.norm.forward(&x.select(1, -1)?)?.linear(&self.words.weight().tensor(), None)
    }
}

impl Module for Gpt2 {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("wte", &self.words)
            .module("wpe", &self.positions)
            .module("h", &self.blocks)
            .module("ln_f", &self.norm);
    }
}
