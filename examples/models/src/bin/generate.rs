//! Continues a text with GPT-2.

use std::time::Instant;

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad};
use anydnn::nn::quantize;
use anydnn_models::gpt2::{Config, Gpt2};
use anydnn_models::{files::ModelFiles, options::Options};
use anyhow::{Error, Result, ensure};
use tokenizers::{DecodeOptions, EncodeOptions};

const USAGE: &str = "\
Usage: generate TEXT [OPTIONS]
  --model MODEL    a folder, or a GPT-2 model of the hub (default: distilbert/distilgpt2)
  --tokens N       the most tokens to add (default: 40)
  --temperature T  samples from the 40 likeliest tokens. With 0, the default, it takes the likeliest
  --int8           keeps the weights of the linear layers in one byte
  --seed N         of the samples (default: 0)";

const CANDIDATES: usize = 40;
const END_OF_TEXT: i64 = 50_256;

/// The next token, as `[1, 1]`.
fn choose(logits: &Tensor, temperature: f32, rng: &Rng) -> anydnn::Result<Tensor> {
    if temperature == 0.0 {
        return logits.argmax_along(1, true);
    }
    let (logits, tokens) = logits.topk(CANDIDATES, 1, true)?;
    tokens.gather(1, &rng.multinomial(&(logits / temperature)?.softmax(1)?, 1)?)
}

fn main() -> Result<()> {
    let mut options = Options::new(USAGE);
    let files = ModelFiles(options.value("--model")?.unwrap_or("distilbert/distilgpt2".into()));
    let count: usize = options.value("--tokens")?.unwrap_or(40);
    let temperature: f32 = options.value("--temperature")?.unwrap_or(0.0);
    let rng = Rng::new(options.value("--seed")?.unwrap_or(0));
    let quantizes = options.switch("--int8");
    let text = options.rest(1..=1)?.remove(0);
    ensure!(temperature >= 0.0, "the temperature must be 0 or more");

    let (config, tokenizer) = (files.config::<Config>()?, files.tokenizer()?);
    let encoded =
        tokenizer.encode(text, &EncodeOptions::default()).wait().map_err(Error::from_boxed)?;
    let mut ids = encoded[0].ids().to_vec();
    let (given, room) = (ids.len(), config.n_positions);
    ensure!(given > 0, "the text is empty");
    ensure!(
        given.saturating_add(count) <= room,
        "the model has room for {room} tokens, not {given} and {count}"
    );
    let model = Gpt2::load(&config, &files.path("model.safetensors")?)?;
    if quantizes {
        quantize::linear_weights(&model, 32)?;
    }

    let mut tokens = Tensor::new([Vec::from_iter(ids.iter().map(|&id| i64::from(id)))])?;
    let (mut caches, start) = (model.empty_caches(), Instant::now());
    for _ in 0..count {
        tokens = no_grad(|| choose(&model.next_logits(&tokens, &mut caches)?, temperature, &rng))?;
        match tokens.to_scalar()? {
            END_OF_TEXT => break,
            id => ids.push(id as u32),
        }
    }
    eprintln!("{:.1} tokens a second", (ids.len() - given) as f64 / start.elapsed().as_secs_f64());
    println!("{}", tokenizer.decode(&ids, &DecodeOptions::default()).map_err(Error::from_boxed)?);
    Ok(())
}
