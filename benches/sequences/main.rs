//! Our side of `benches/sequences/run`. A case is `KIND PASS DIMS FOLDER`, where the folder has the weights.

#[allow(dead_code)]
#[path = "../../examples/models/src/bert.rs"]
mod bert;
#[allow(dead_code)]
#[path = "../../examples/models/src/gpt2.rs"]
mod gpt2;
#[path = "../serve.rs"]
mod serve;

use std::path::Path;

use anydnn::Tensor;
use anydnn::autograd::{AttentionOptions, Backprop, Parameter, Rng, no_grad};
use anydnn::checkpoint::Checkpoint;
use anydnn::nn::{
    Activation, CrossEntropyLoss, Embedding, Gru, Layer, Linear, Lstm, Masks, Module,
    TransformerEncoderLayer, Visitor, quantize,
};
use anydnn::optim::{AdamW, Optimizer};
use anydnn::primitive::Causal;
use anyhow::{Result, bail};
use serve::{Step, serve, sizes, values};

const VOCABULARY: usize = 4000;

/// The same as in `compare.py`.
fn tokens(dims: &[usize]) -> anydnn::Result<Tensor> {
    (Tensor::arange(dims.iter().product())? * 7919)?.remainder(VOCABULARY as i64)?.reshape(dims)
}

fn attention(dims: [usize; 5], is_causal: bool, is_backward: bool) -> Result<Step> {
    let [batch, heads, queries, keys, depth] = dims;
    let rows = |len| values(&[batch, len, heads, depth])?.transpose(1, 2);
    let (seed, inputs) = (rows(queries)?, [rows(queries)?, rows(keys)?, rows(keys)?]);
    let inputs = inputs.map(|input| if is_backward { input.with_grad() } else { input });
    let options = AttentionOptions::new().causal(is_causal.then_some(Causal::UpperLeft));
    Ok(Box::new(move || {
        let result = inputs[0].scaled_dot_product_attention(&inputs[1], &inputs[2], &options)?;
        if is_backward {
            Backprop::new(&result).seed(&seed).grad(&inputs.each_ref())?;
        }
        Ok(result)
    }))
}

fn recurrent<M: Module + 'static>(
    layer: M,
    forward: fn(&M, &Tensor) -> anydnn::Result<Tensor>,
    dims: &[usize],
    is_training: bool,
    weights: &Path,
) -> Result<Step> {
    Checkpoint::new(&layer).load(weights)?;
    let (input, parameters) = (values(dims)?, layer.parameters());
    Ok(Box::new(move || {
        if !is_training {
            return no_grad(|| forward(&layer, &input));
        }
        parameters.iter().for_each(Parameter::zero_grad);
        let result = forward(&layer, &input)?;
        result.sum()?.backward()?;
        // An optimizer would leave the packed copies of the weights out of date.
        parameters.iter().try_for_each(|weight| weight.set(&weight.tensor()))?;
        Ok(result)
    }))
}

struct LanguageModel {
    words: Embedding,
    blocks: Vec<TransformerEncoderLayer>,
    head: Linear,
}

impl Module for LanguageModel {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("words", &self.words)
            .module("blocks", &self.blocks)
            .module("head", &self.head);
    }
}

/// A step of AdamW. Its result is the loss.
fn transformer([batch, len, features, layers]: [usize; 4], weights: &Path) -> Result<Step> {
    let rng = &Rng::new(0);
    let block = |_| {
        let block =
            TransformerEncoderLayer::builder(features, features / 64).feedforward(4 * features);
        block
            .dropout(0.0)
            .activation(Activation::GeluErf)
            .batch_first(true)
            .norm_first(true)
            .build(rng)
    };
    let model = LanguageModel {
        words: Embedding::builder(VOCABULARY, features).build(rng)?,
        blocks: (0..layers).map(block).collect::<Result<_, _>>()?,
        head: Linear::builder(features, VOCABULARY).build(rng)?,
    };
    Checkpoint::new(&model).load(weights)?;
    let (mut optimizer, text) =
        (AdamW::builder(1e-5).build(model.parameters())?, tokens(&[batch, len + 1])?);
    Ok(Box::new(move || {
        optimizer.zero_grad();
        let mut x = model.words.forward(&text.slice(1, ..len)?)?;
        for block in &model.blocks {
            x = block.forward_masked(&x, &Masks::new().is_causal(true))?;
        }
        let logits = model.head.forward(&x)?.reshape([batch * len, VOCABULARY])?;
        let loss = CrossEntropyLoss::new().forward(&logits, &text.slice(1, 1..)?.flatten(0)?)?;
        loss.backward()?;
        optimizer.step().map(|()| loss)
    }))
}

/// Greedy decoding. Its result is the last logits.
fn generation(model: gpt2::Gpt2, given: usize, added: usize) -> Step {
    let generate = move || {
        let mut caches = model.empty_caches();
        let first = model.next_logits(&tokens(&[1, given])?, &mut caches)?;
        (1..added).try_fold(first, |logits, _| {
            model.next_logits(&logits.argmax_along(1, true)?, &mut caches)
        })
    };
    Box::new(move || no_grad(&generate))
}

fn parse(line: &str) -> Result<Step> {
    let [kind, pass, dims, folder] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        bail!("{line:?} is not a case");
    };
    let (dims, is_training, rng) = (sizes(dims), pass == "train", &Rng::new(0));
    let weights = &Path::new(folder).join("model.safetensors");
    let config = || std::fs::read(Path::new(folder).join("config.json"));
    match (kind, &dims[..]) {
        ("attention" | "causal", dims) => {
            attention(dims.try_into()?, kind == "causal", is_training)
        }
        ("lstm", &[.., inputs, size]) => {
            let layer = Lstm::builder(inputs, size).build(rng)?;
            recurrent(layer, |layer, x| Ok(layer.forward(x)?.0), &dims[..3], is_training, weights)
        }
        ("gru", &[.., inputs, size]) => {
            let layer = Gru::builder(inputs, size).build(rng)?;
            recurrent(layer, |layer, x| Ok(layer.forward(x)?.0), &dims[..3], is_training, weights)
        }
        ("transformer", dims) => transformer(dims.try_into()?, weights),
        ("minilm", dims) => {
            let model = bert::Bert::load(&serde_json::from_slice(&config()?)?, weights)?;
            if pass == "int8" {
                quantize::linear_layers(&model)?;
            }
            let (text, is_token) = (tokens(dims)?, tokens(dims)?.ge(0)?);
            Ok(Box::new(move || no_grad(|| model.forward(&text, &is_token))))
        }
        ("distilgpt2", &[given, added]) => Ok(generation(
            gpt2::Gpt2::load(&serde_json::from_slice(&config()?)?, weights)?,
            given,
            added,
        )),
        _ => bail!("{line:?} is not a case"),
    }
}

fn main() -> Result<()> {
    serve("sequences", parse)
}
