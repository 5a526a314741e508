//! benchdnn's notation for post-ops.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Activation, PostOps};
use anyhow::{Context, Result, bail, ensure};

/// Post-ops, with what they read besides the pass's own inputs.
#[derive(Clone, Default)]
pub struct Chain {
    pub steps: PostOps,
    pub operands: Vec<MemoryDesc>,
    pub reads_output: bool,
}

/// Reads `text` for a destination of `dims` whose channels are along `channel_axis`.
pub fn parse(text: &str, dims: &[usize], channel_axis: usize) -> Result<Chain> {
    let mut chain = Chain::default();
    for step in text.split('+').filter(|_| !text.is_empty()) {
        chain = append(chain, step, dims, channel_axis)
            .with_context(|| format!("the post-op {step:?}"))?;
    }
    Ok(chain)
}

fn append(mut chain: Chain, step: &str, dims: &[usize], channel_axis: usize) -> Result<Chain> {
    let fields: Vec<&str> = step.split(':').collect();
    let name = fields[0].trim_start_matches("eltwise_").trim_start_matches("binary_");
    if name == "add" || name == "mul" {
        let desc = operand(&fields[1..], dims, channel_axis)?;
        chain.steps = if name == "add" {
            chain.steps.binary_add(&desc)
        } else {
            chain.steps.binary_mul(&desc)
        };
        chain.operands.push(desc);
        return Ok(chain);
    }
    let number = |field: &&str| {
        field.parse::<f32>().ok().with_context(|| format!("expected a number, got {field:?}"))
    };
    let mut numbers = fields[1..].iter().map(number).collect::<Result<Vec<f32>>>()?;
    // An activation's third number is a scale.
    if let [_, _, 1.0] = numbers[..] {
        numbers.pop();
    }
    let function = match (name, &numbers[..]) {
        ("sum", [] | [_] | [_, 0.0]) => {
            return Ok(Chain {
                steps: chain.steps.sum(*numbers.first().unwrap_or(&1.0)),
                reads_output: true,
                ..chain
            });
        }
        ("relu", [] | [0.0] | [0.0, _]) => Activation::Relu,
        ("relu", &[slope] | &[slope, _]) => Activation::LeakyRelu(slope),
        ("clip" | "clip_v2", &[low, high]) => Activation::Clip(low, high),
        ("gelu_erf" | "gelu", [] | [_] | [_, _]) => Activation::GeluErf,
        ("gelu_tanh", [] | [_] | [_, _]) => Activation::GeluTanh,
        ("swish" | "silu", [] | [1.0] | [1.0, _]) => Activation::Silu,
        ("hardswish", []) => Activation::HardSwish,
        ("hardswish", &[alpha, 0.5]) if (alpha - 1.0 / 6.0).abs() < 1e-3 => Activation::HardSwish,
        ("logistic" | "sigmoid", [] | [_] | [_, _]) => Activation::Sigmoid,
        ("tanh", [] | [_] | [_, _]) => Activation::Tanh,
        _ => bail!("it is unknown, or takes other parameters; see --help"),
    };
    Ok(Chain { steps: chain.steps.activation(function), ..chain })
}

fn operand(fields: &[&str], dims: &[usize], channel_axis: usize) -> Result<MemoryDesc> {
    ensure!((1..=3).contains(&fields.len()), "expected TYPE[:MASK[:TAG]] after it");
    let dtype: DType = fields[0].parse()?;
    let mask = match fields.get(1).copied() {
        None | Some("common") => 0,
        Some("per_oc") => 1 << channel_axis,
        Some("per_tensor") => usize::MAX,
        Some(mask) => mask.parse().ok().with_context(|| {
            format!("expected common, per_oc, per_tensor or a number, got {mask:?}")
        })?,
    };
    let dims: Vec<usize> =
        (0..dims.len()).map(|axis| if mask >> axis & 1 == 1 { dims[axis] } else { 1 }).collect();
    let channels_last = if channel_axis == 1 { "axb" } else { "abx" };
    Ok(MemoryDesc::new(
        dims,
        dtype,
        fields.get(2).filter(|&&tag| tag != "any").unwrap_or(&channels_last),
    )?)
}
