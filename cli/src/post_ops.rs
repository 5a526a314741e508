//! benchdnn's notation for post-ops.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Activation, PostOps};
use anyhow::{Context, Result, bail, ensure};

use crate::layout;

/// `hardswish` with the parameters that make it the usual function.
const HARD_SWISH: &str = "hardswish:0.166667:0.5";

/// Post-ops, with what they read besides the pass's own inputs.
#[derive(Clone, Default)]
pub struct Chain {
    pub steps: PostOps,
    pub operands: Vec<MemoryDesc>,
    pub reads_output: bool,
}

/// The tensor that post-ops act on.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub dims: &'a [usize],
    pub dtype: DType,
    /// The layout of an operand that has no tag.
    pub operand_tag: &'static str,
}

/// The steps of `text`. A `+` before a digit belongs to an exponent, as in `1e+06`.
fn steps(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |at: &usize| !text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
    let ends = text.match_indices('+').map(|(at, _)| at).filter(is_separator);
    let mut start = 0;
    ends.chain((!text.is_empty()).then_some(text.len()))
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// `text` with the parameters of a bare `swish` or `hardswish` written out. benchdnn takes them as
/// 0, which gives `x / 2` and 0. We take the usual functions, and so print what runs.
pub fn with_usual_parameters(text: &str) -> String {
    let steps = steps(text).map(|step| match step.to_ascii_lowercase().as_str() {
        "swish" => "swish:1",
        "hardswish" => HARD_SWISH,
        _ => step,
    });
    Vec::from_iter(steps).join("+")
}

/// `text` from a log that may be oneDNN 2's, whose `hardswish` had no parameters.
pub fn with_hard_swish_parameters(text: &str) -> String {
    let steps = steps(text).map(|step| if step == "eltwise_hardswish" { HARD_SWISH } else { step });
    Vec::from_iter(steps).join("+")
}

pub fn parse(text: &str, dst: Destination<'_>) -> Result<Chain> {
    steps(text).try_fold(Chain::default(), |chain, step| {
        append(chain, step, dst).with_context(|| format!("the post-op {step:?}"))
    })
}

fn append(mut chain: Chain, step: &str, dst: Destination<'_>) -> Result<Chain> {
    let fields: Vec<&str> = step.split(':').collect();
    let parameters = &fields[1..];
    match fields[0].to_ascii_lowercase().as_str() {
        "sum" => {
            chain.steps = chain.steps.sum(sum_scale(parameters, dst.dtype)?);
            chain.reads_output = true;
        }
        name @ ("add" | "binary_add" | "mul" | "binary_mul") => {
            let desc = operand(parameters, dst)?;
            let binary =
                if name.ends_with("add") { PostOps::binary_add } else { PostOps::binary_mul };
            chain.steps = binary(chain.steps, &desc);
            chain.operands.push(desc);
        }
        name => {
            let name = name.strip_prefix("eltwise_").unwrap_or(name);
            chain.steps = chain.steps.activation(activation(name, parameters)?);
        }
    }
    Ok(chain)
}

/// The parameter at `index`, or `default` if there are not so many.
fn number(parameters: &[&str], index: usize, default: f32) -> Result<f32> {
    let Some(text) = parameters.get(index) else { return Ok(default) };
    text.parse().ok().with_context(|| format!("expected a number, got {text:?}"))
}

/// Reads `[SCALE[:ZERO_POINT[:TYPE]]]`.
fn sum_scale(parameters: &[&str], dtype: DType) -> Result<f32> {
    ensure!(parameters.len() <= 3, "expected at most SCALE:ZERO_POINT:TYPE after it");
    ensure!(number(parameters, 1, 0.0)? == 0.0, "a zero point is not supported");
    ensure!(
        parameters.get(2).is_none_or(|name| name.parse().ok() == Some(dtype)),
        "a type other than the destination's, {dtype}, is not supported"
    );
    number(parameters, 0, 1.0)
}

/// Reads `[ALPHA[:BETA[:SCALE]]]`. As in oneDNN, a function ignores an alpha or beta that it lacks.
fn activation(name: &str, parameters: &[&str]) -> Result<Activation> {
    let alpha = || number(parameters, 0, 0.0);
    let beta = || number(parameters, 1, 0.0);
    let function = match name {
        "relu" if alpha()? == 0.0 => Activation::Relu,
        "relu" => Activation::LeakyRelu(alpha()?),
        "clip" | "clip_v2" => Activation::Clip(alpha()?, beta()?),
        "gelu_erf" => Activation::GeluErf,
        "gelu_tanh" => Activation::GeluTanh,
        "logistic" | "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "silu" if parameters.is_empty() => Activation::Silu,
        "swish" | "silu" => {
            ensure!(alpha()? == 1.0, "only an alpha of 1 is supported, not {}", alpha()?);
            Activation::Silu
        }
        "hardswish" => {
            // Logs have six digits.
            let is_usual = (alpha()? - 1.0 / 6.0).abs() < 1e-6 && beta()? == 0.5;
            ensure!(is_usual, "only {HARD_SWISH} is supported");
            Activation::HardSwish
        }
        _ => bail!("it is not supported; see --help"),
    };
    ensure!(parameters.len() <= 3, "expected at most ALPHA:BETA:SCALE after it");
    alpha().and(beta())?;
    ensure!(number(parameters, 2, 1.0)? == 1.0, "a scale is not supported");
    Ok(function)
}

/// Reads `TYPE[:MASK[:TAG[:STRIDES]]]`.
fn operand(fields: &[&str], dst: Destination<'_>) -> Result<MemoryDesc> {
    ensure!((1..=4).contains(&fields.len()), "expected TYPE[:MASK[:TAG[:STRIDES]]] after it");
    let mask = match fields.get(1).unwrap_or(&"common").to_ascii_lowercase().as_str() {
        "common" => 0,
        "per_dim_0" => 0b1,
        // Axis 1 even of a batched matmul, where that is not the axis of the channels.
        "per_oc" | "per_dim_1" => 0b10,
        "per_dim_01" => 0b11,
        "per_dim_2" => 0b100,
        "per_dim_3" => 0b1000,
        "per_tensor" => usize::MAX,
        mask => mask.parse().ok().with_context(|| {
            format!("expected common, per_oc, per_dim_N, per_tensor or a number, got {mask:?}")
        })?,
    };
    let tag = fields.get(2).filter(|&&tag| tag != "any").unwrap_or(&dst.operand_tag);
    let strides = fields.get(3).unwrap_or(&"");
    layout::desc(&layout::masked(dst.dims, mask), fields[0].parse()?, tag, strides)
}
