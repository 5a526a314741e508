//! Finds the lines of a file whose meaning is nearest to a question's.

use anydnn::Tensor;
use anydnn::autograd::no_grad;
use anydnn::nn::quantize;
use anydnn_models::bert::{Bert, Config};
use anydnn_models::{files::ModelFiles, options::Options};
use anyhow::{Context, Error, Result, ensure};
use tokenizers::{EncodeOptions, PaddingParams, TruncationParams};

const USAGE: &str = "\
Usage: search FILE QUESTION [OPTIONS]
  FILE           has a sentence on each line
  --model MODEL  a folder, or a BERT model of the hub (default: sentence-transformers/all-MiniLM-L6-v2)
  --int8         quantizes the linear layers
  --embeddings   prints the embeddings of the lines, and then of the question, as JSON";

const BATCH: usize = 32;

fn main() -> Result<()> {
    let mut options = Options::new(USAGE);
    let files = ModelFiles(
        options.value("--model")?.unwrap_or("sentence-transformers/all-MiniLM-L6-v2".into()),
    );
    let prints_embeddings = options.switch("--embeddings");
    let quantizes = options.switch("--int8");
    let arguments = options.rest(2..=2)?;
    let text = std::fs::read_to_string(&arguments[0])
        .with_context(|| format!("cannot read {:?}", arguments[0]))?;
    let lines = Vec::from_iter(
        text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()),
    );
    ensure!(!lines.is_empty(), "{:?} has no sentence", arguments[0]);

    let (config, tokenizer) = (files.config::<Config>()?, files.tokenizer()?);
    let model = Bert::load(&config, &files.path("model.safetensors")?)?;
    if quantizes {
        quantize::linear_layers(&model)?;
    }
    let mut encoding = EncodeOptions::default();
    encoding.padding = PaddingParams::default().into();
    encoding.truncation = TruncationParams::new(config.max_position_embeddings).into();
    let embed = |sentences: &[&str]| {
        let batch = tokenizer.encode(sentences, &encoding).wait().map_err(Error::from_boxed)?;
        let rows =
            batch.iter().map(|row| Vec::from_iter(row.ids().iter().map(|&id| i64::from(id))));
        let tokens = Tensor::new(Vec::from_iter(rows))?;
        anyhow::Ok(no_grad(|| model.embed(&tokens, &tokens.ne(0)?))?)
    };
    let sentences =
        Tensor::concat(&lines.chunks(BATCH).map(embed).collect::<Result<Vec<_>>>()?, 0)?;
    let question = embed(&[&arguments[1]])?;

    if prints_embeddings {
        println!("{:?}", Tensor::concat([&sentences, &question], 0)?.to_values()?);
        return Ok(());
    }
    let (scores, best) = question.linear(&sentences, None)?.topk(lines.len().min(5), 1, true)?;
    for (score, line) in scores.to_values()?.into_iter().zip(best.to_vec::<i64>()?) {
        println!("{score:6.3}  {}", lines[line as usize]);
    }
    Ok(())
}
