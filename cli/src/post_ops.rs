//! benchdnn's notation for post-ops.

use std::cmp::Ordering::{Equal, Greater, Less};

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Activation, BinaryOp, PostOps, UnaryOp};
use anyhow::{Context, Result, bail, ensure};

use crate::job::Slot;
use crate::lacking::{self, need};
use crate::layout;

/// `hardswish` with the parameters that make it the usual function.
const HARD_SWISH: &str = "hardswish:0.166667:0.5";

/// Post-ops, with what they read besides the pass's own inputs.
#[derive(Clone, Default)]
pub struct Chain {
    pub steps: PostOps,
    /// They are named `operand0`, `operand1` and so on.
    pub operands: Vec<Slot>,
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
pub fn steps(text: &str) -> impl Iterator<Item = &str> {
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

impl Chain {
    /// The same with the steps of `text` after it.
    pub fn then(self, text: &str, dst: Destination<'_>) -> Result<Chain> {
        steps(text).try_fold(self, |chain, step| {
            chain.append(step, dst).with_context(|| format!("the post-op {step:?}"))
        })
    }

    /// The same with `op` on a tensor of the job's own after it.
    pub fn then_binary(mut self, op: BinaryOp, operand: Slot) -> Chain {
        self.steps = self.steps.binary(op, &operand.desc);
        self.operands.push(operand);
        self
    }

    /// The same with `scale x + shift` after it.
    pub fn then_affine(self, scale: f32, shift: f32) -> Chain {
        if (scale, shift) == (1.0, 0.0) {
            self
        } else {
            self.then_unary(UnaryOp::Affine(scale, shift))
        }
    }

    fn then_unary(self, function: impl Into<UnaryOp>) -> Chain {
        Chain { steps: self.steps.unary(function.into()), ..self }
    }

    /// A slot for the next operand, which is small if it has integers.
    fn slot(&self, desc: &MemoryDesc) -> Slot {
        let count = self.operands.iter().filter(|slot| slot.name.starts_with("operand")).count();
        let slot = Slot::new(&format!("operand{count}"), desc);
        if desc.dtype().is_float() { slot } else { slot.within(-4.0, 4.0) }
    }

    fn append(mut self, step: &str, dst: Destination<'_>) -> Result<Chain> {
        let fields: Vec<&str> = step.split(':').collect();
        let parameters = &fields[1..];
        let name = fields[0].to_ascii_lowercase();
        let name = name.strip_prefix("binary_").or(name.strip_prefix("eltwise_")).unwrap_or(&name);
        if let Some(&(_, op)) = BINARY.iter().find(|entry| entry.0 == name) {
            let slot = self.slot(&operand(parameters, dst)?);
            // A divisor near zero would drown every other result.
            return Ok(self
                .then_binary(op, if op == BinaryOp::Div { slot.within(1.0, 4.0) } else { slot }));
        }
        if let Some((_, ways)) = COMPARISONS.iter().find(|entry| entry.0 == name) {
            let slot = self.slot(&operand(parameters, dst)?);
            self.steps = self.steps.compare(ways, &slot.desc);
            self.operands.push(slot);
            return Ok(self);
        }
        match name {
            "sum" => self.append_sum(parameters, dst.dtype),
            "prelu" => {
                let slot = self.slot(&operand(&[&["f32"], parameters].concat(), dst)?);
                Ok(self.then_binary(BinaryOp::PRelu, slot))
            }
            "select" => self.append_select(parameters, dst),
            name => self.append_function(name, parameters),
        }
    }

    /// Reads `[SCALE[:ZERO_POINT[:TYPE]]]`.
    fn append_sum(self, parameters: &[&str], dtype: DType) -> Result<Chain> {
        ensure!(parameters.len() <= 3, "expected at most SCALE:ZERO_POINT:TYPE after it");
        let (scale, zero_point) = (number(parameters, 0, 1.0)?, number(parameters, 1, 0.0)?);
        let own = parameters.get(2).map(|name| lacking::dtype(name)).transpose()?;
        need!(
            own.is_none_or(|own| own == dtype),
            "a type other than the destination's, {dtype}, is not supported"
        );
        let chain = self.then_affine(1.0, -scale * zero_point);
        Ok(Chain { steps: chain.steps.sum(scale), reads_output: true, ..chain })
    }

    /// Reads `TYPE[.MASK[.TAG]][:MASK[.TAG]]`, for the other values and then for the condition.
    fn append_select(mut self, parameters: &[&str], dst: Destination<'_>) -> Result<Chain> {
        ensure!(
            (1..=2).contains(&parameters.len()),
            "expected TYPE[.MASK[.TAG]][:MASK[.TAG]] after it"
        );
        let other = operand(&Vec::from_iter(parameters[0].split('.')), dst)?;
        let of_condition = parameters.get(1).unwrap_or(&"per_tensor").split('.');
        let condition = operand(&Vec::from_iter(["s8"].into_iter().chain(of_condition)), dst)?;
        self.steps = self.steps.select(&condition, &other);
        self.operands.push(self.slot(&condition).within(0.0, 1.0));
        self.operands.push(self.slot(&other));
        Ok(self)
    }

    /// Reads `[ALPHA[:BETA[:SCALE]]]`. As in oneDNN, a function ignores an alpha or beta that it lacks.
    fn append_function(self, name: &str, parameters: &[&str]) -> Result<Chain> {
        ensure!(parameters.len() <= 3, "expected at most ALPHA:BETA:SCALE after it");
        let (alpha, beta, scale) =
            (number(parameters, 0, 0.0)?, number(parameters, 1, 0.0)?, number(parameters, 2, 1.0)?);
        // Logs have six digits.
        let is_usual = (alpha - 1.0 / 6.0).abs() < 1e-6 && beta == 0.5;
        // These names only say what a backward pass would read.
        let chain = match name.trim_end_matches("_use_dst_for_bwd").trim_end_matches("_dst") {
            "abs" => self.then_unary(UnaryOp::Abs),
            "clip" | "clip_v2" => {
                need!(alpha <= beta, "its bounds {alpha} and {beta} are not in order");
                self.then_unary(Activation::Clip(alpha, beta))
            }
            "elu" => self.then_unary(Activation::Elu(alpha)),
            "exp" => self.then_unary(UnaryOp::Exp),
            "gelu_erf" => self.then_unary(Activation::GeluErf),
            "gelu_tanh" => self.then_unary(Activation::GeluTanh),
            "hardsigmoid" if is_usual => self.then_unary(Activation::HardSigmoid),
            "hardsigmoid" => self.then_affine(alpha, beta).then_unary(Activation::Clip(0.0, 1.0)),
            "hardswish" if is_usual => self.then_unary(Activation::HardSwish),
            "hardswish" => Chain { steps: self.steps.hard_swish(alpha, beta), ..self },
            "linear" => self.then_affine(alpha, beta),
            "log" => self.then_unary(UnaryOp::Log),
            "logistic" | "sigmoid" => self.then_unary(Activation::Sigmoid),
            "mish" => self.then_unary(Activation::Mish),
            "pow" => self.then_unary(UnaryOp::Pow(beta)).then_affine(alpha, 0.0),
            "relu" if alpha == 0.0 => self.then_unary(Activation::Relu),
            "relu" => self.then_unary(Activation::LeakyRelu(alpha)),
            "round" => self.then_unary(UnaryOp::Round),
            "silu" if parameters.is_empty() => self.then_unary(Activation::Silu),
            "soft_relu" | "srelu" => {
                need!(alpha != 0.0, "it divides by its alpha, which is 0");
                let sign = alpha.signum();
                self.then_affine(sign, 0.0)
                    .then_unary(Activation::Softplus(alpha.abs()))
                    .then_affine(sign, 0.0)
            }
            "sqrt" => self.then_unary(UnaryOp::Sqrt),
            "square" => self.then_unary(UnaryOp::Pow(2.0)),
            "swish" | "silu" if alpha == 0.0 => self.then_affine(0.5, 0.0),
            "swish" | "silu" => self
                .then_affine(alpha, 0.0)
                .then_unary(Activation::Silu)
                .then_affine(alpha.recip(), 0.0),
            "tanh" => self.then_unary(Activation::Tanh),
            _ => bail!("there is no such post-op; see --help"),
        };
        Ok(chain.then_affine(scale, 0.0))
    }
}

const BINARY: [(&str, BinaryOp); 6] = [
    ("add", BinaryOp::Add),
    ("sub", BinaryOp::Sub),
    ("mul", BinaryOp::Mul),
    ("div", BinaryOp::Div),
    ("max", BinaryOp::Max),
    ("min", BinaryOp::Min),
];

const COMPARISONS: [(&str, &[std::cmp::Ordering]); 6] = [
    ("lt", &[Less]),
    ("le", &[Less, Equal]),
    ("eq", &[Equal]),
    ("ne", &[Less, Greater]),
    ("ge", &[Equal, Greater]),
    ("gt", &[Greater]),
];

/// The parameter at `index`, or `default` if there are not so many.
fn number(parameters: &[&str], index: usize, default: f32) -> Result<f32> {
    let Some(text) = parameters.get(index) else { return Ok(default) };
    text.parse()
        .or(text.trim_end_matches('f').parse())
        .ok()
        .with_context(|| format!("expected a number, got {text:?}"))
}

/// The axes of a policy or a number, with a bit for each.
pub fn mask(policy: &str) -> Result<usize> {
    Ok(match policy.to_ascii_lowercase().as_str() {
        "common" => 0,
        "per_dim_0" => 0b1,
        // Axis 1 even of a batched matmul, where that is not the axis of the channels.
        "per_oc" | "per_dim_1" => 0b10,
        "per_dim_01" | "per_ocic" => 0b11,
        "per_dim_2" => 0b100,
        "per_dim_3" => 0b1000,
        "per_tensor" => usize::MAX,
        mask => mask.parse().ok().with_context(|| {
            format!("expected common, per_oc, per_dim_N, per_tensor or a number, got {mask:?}")
        })?,
    })
}

/// Reads `TYPE[:MASK[:TAG[:STRIDES]]]`.
fn operand(fields: &[&str], dst: Destination<'_>) -> Result<MemoryDesc> {
    ensure!((1..=4).contains(&fields.len()), "expected TYPE[:MASK[:TAG[:STRIDES]]] after it");
    let mask = mask(fields.get(1).unwrap_or(&"common"))?;
    let tag = fields.get(2).filter(|&&tag| tag != "any").unwrap_or(&dst.operand_tag);
    let strides = fields.get(3).unwrap_or(&"");
    layout::desc(&layout::masked(dst.dims, mask), lacking::dtype(fields[0])?, tag, strides)
}
