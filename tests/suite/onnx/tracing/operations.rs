//! Every operation that can be exported, run on another input than it was traced with.

use anydnn::autograd::{AttentionOptions, ConvOptions};
use anydnn::graph::Tracer;
use anydnn::memory::DType;
use anydnn::nn::{self, Activation, Causal, Interpolation, Layer, PadMode};
use anydnn::{INFER, Result, Tensor};

use super::{check, normal};

type Case = (&'static str, fn(&Tensor) -> Result<Vec<Tensor>>);

/// Rows of a name and the outputs for `$x`, which is `[batch, 4, length, 6]`.
macro_rules! cases {
    ($x:ident; $($name:literal: $($output:expr),+;)*) => {
        &[$(($name, |$x| Ok(vec![$($output?),+]))),*]
    };
}

fn integers(x: &Tensor) -> Result<Tensor> {
    (x * 5.0)?.to_dtype(DType::I64)
}

fn activations(x: &Tensor) -> Result<Tensor> {
    use Activation::*;
    let plain = [Relu, GeluErf, GeluTanh, Silu, HardSwish, Sigmoid, Tanh, Mish, HardSigmoid];
    let others = [LeakyRelu(0.2), Clip(-0.5, 1.0), Elu(0.7), Softplus(1.0), Softplus(2.0)];
    let results = plain.into_iter().chain(others).map(|function| x.activation(function));
    Tensor::stack(&results.collect::<Result<Vec<_>>>()?, 0)
}

fn resampled(resample: impl Fn(Interpolation) -> Result<Tensor>) -> Result<Tensor> {
    use Interpolation::*;
    let modes = [Nearest, NearestExact, Linear, LinearAligned, Cubic, CubicAligned];
    Tensor::stack(&modes.into_iter().map(resample).collect::<Result<Vec<_>>>()?, 0)
}

fn attend(query: &Tensor, key: &Tensor, options: AttentionOptions) -> Result<Tensor> {
    query.scaled_dot_product_attention(key, &key.cos()?, &options)
}

fn strided() -> ConvOptions {
    ConvOptions::new().stride([2, 1]).dilation([1, 2]).padding_per_side([1, 0], [2, 1]).groups(2)
}

fn narrow(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let x = x.to_dtype(dtype)?.conv(&normal([4, 4, 1, 1]), None, &ConvOptions::new())?;
    let x = x.layer_norm([6], Some(&normal([6])), None, 1e-5)?.linear(&normal([2, 6]), None)?;
    (x.max_pool([1, 2])?.sin()? * 0.5)?.expand([INFER, 4, INFER, 3])?.to_dtype(DType::F32)
}

const CASES: &[Case] = cases! { x;
    "arithmetic": x + x.cos()?, x - normal([6]), x * x, x / x.exp()?, x / 3.0, 2.0 / x.exp()?, 1.0 - x,
        x.maximum(&x.sin()?), x.minimum(&x.sin()?), x.affine(2.0, 1.0), x.neg();
    "integers": integers(x)? + 2, integers(x)? * integers(x)?, integers(x)?.abs(), integers(x)?.sum_over([1], false),
        integers(x)?.max_over([2], true), integers(x)?.cumsum(2), integers(x)?.clamp(-1, 2);
    "booleans": x.gt(0.0)? + x.gt(1.0)?, x.gt(0.0)?.sum(), x.gt(0.0)?.cumsum(0), x.gt(0.0)?.eq(x.gt(1.0)?),
        x.gt(0.0)?.where_(x.gt(1.0)?, x.lt(-1.0)?), x.gt(0.0)?.tril(0), x.gt(0.0)?.any_over([1], false);
    "modulo": x.remainder(0.75), x.remainder(-0.75), x.floor_divide(0.75), integers(x)?.remainder(-3),
        integers(x)?.floor_divide(3);
    "comparisons": x.round()?.eq(0.0), x.round()?.ne(0.0), x.lt(0.1), x.round()?.le(0.0), x.round()?.ge(0.0),
        x.log()?.isnan(), x.isfinite(), x.gt(0.0)? & x.lt(1.0)?, x.gt(1.0)? | x.lt(0.0)?, x.relu()?.logical_not();
    "functions": x.abs()?.log(), x.abs()?.sqrt(), x.abs()?.powf(1.5), x.exp()?.rsqrt(), x.abs()?.log1p(), x.expm1(),
        x.erf(), x.floor(), x.ceil(), x.trunc(), x.sign(), x.clamp_min(0.1), activations(x);
    "gates": x.prelu(&normal([4])), x.glu(1), x.masked_fill(&x.lt(0.0)?, 2.0), x.triu(1), x.tril(-1);
    "losses": x.mse_loss(&x.sin()?), nn::HuberLoss::new().delta(0.5).forward(x, &x.cos()?),
        nn::BceLoss::new().forward(&x.sigmoid()?, &x.cos()?.abs()?);
    "views": x.reshape([INFER, 6]), x.flatten(1), x.permute([2, 0, 3, 1]), x.unsqueeze(1)?.squeeze(1),
        x.unflatten(3, [2, 3]), x.repeat([1, 2, 2, 1]), x.to_layout("nhwc"), x.pixel_shuffle(2), x.to_dtype(DType::F32);
    "slices": x.slice(2, 1..), x.slice(2, ..x.dims()[2] / 2), x.slice_step(3, 1.., 2), x.select(2, -1), x.flip([0, 3]),
        x.roll(1, 2), Tensor::concat(x.chunk(2, 2)?.iter().rev(), 2), Tensor::concat(&x.split(4, 3)?[1..], 0),
        Tensor::stack(&x.unbind(1)?, 3);
    "indices": x.index_select(3, &Tensor::new([[5, 0], [1, 1]])?), x.gather(2, &x.argsort(2, false)?),
        x.scatter(3, &x.argsort(3, true)?, x.cos()?), x.scatter_add(1, &x.argmax_along(1, true)?, 1.0),
        x.argmax_along(3, false)?.one_hot(6), x.argmax_along(3, false)?.embedding(&normal([6, 2]), None);
    "found": x.gt(1.0)?.nonzero(), x.masked_select(&x.gt(0.0)?), x.masked_select(&x.lt(0.3)?)?.var_over([0], 1, false);
    "sorting": x.topk(2, 3, false).map(|(values, _)| values), x.min_along(2, false).map(|(_, indices)| indices),
        integers(x)?.argsort(3, true);
    "reductions": x.sum(), x.mean_over([0, 2], true), x.min_over([1], false), x.sum_over([], false), x.norm(),
        x.var_over([0, 2], 1, false), x.logsumexp_over([2], false), x.softmax(1), x.log_softmax(2), x.cumsum(2);
    "products": x.linear(&normal([3, 6]), Some(&normal([3]))), x.matmul(&x.transpose(2, 3)?), x.matmul(&normal([6])),
        normal([2]).addmm(&x.reshape([INFER, 6])?, &normal([6, 2]), 0.5, 2.0);
    "convolutions": x.conv(&normal([6, 2, 3, 2]), Some(&normal([6])), &strided()),
        x.conv_transpose(&normal([4, 3, 3, 2]), None, &strided().output_padding([1, 0])),
        x.flatten(2)?.conv(&normal([2, 4, 4]), None, &ConvOptions::new().same_padding().padding_mode(PadMode::Reflect));
    "pools": x.max_pool([2, 2]), x.avg_pool([2, 3]), x.adaptive_avg_pool([3, 4]), x.adaptive_avg_pool([1, 1]),
        x.transpose(1, 2)?.adaptive_avg_pool([2, 2]),
        nn::MaxPool2d::new(3).stride(2).padding(1).dilation([1, 2]).ceil_mode(true).forward(x),
        nn::AvgPool2d::new(3).stride(2).padding(1).count_include_pad(false).forward(x);
    "norms": x.layer_norm([6], Some(&normal([6])), Some(&normal([6])), 1e-3),
        x.layer_norm(&x.dims()[2..], None, None, 1e-5),
        x.rms_norm([6], Some(&normal([6])), 1e-5), x.group_norm(2, Some(&normal([4])), Some(&normal([4])), 1e-5),
        x.instance_norm(None, None, 1e-5);
    "padding": x.pad([1, -1, 2, 0], PadMode::Constant(1.5)), x.pad([2, 1], PadMode::Reflect),
        x.pad([0, 1, 3, 0], PadMode::Replicate), x.pad([1, 2], PadMode::Circular),
        integers(x)?.pad([1, 0], PadMode::Constant(3.0));
    "resampling": resampled(|mode| x.interpolate([5, 7], mode)), resampled(|mode| x.interpolate_by([2.0, 1.5], mode)),
        resampled(|mode| x.select(2, 0)?.interpolate_by([2.0], mode));
    "attention": attend(x, x, AttentionOptions::new().causal(Causal::UpperLeft)),
        attend(x, &x.slice(1, ..2)?.slice(2, 2..)?, AttentionOptions::new().causal(Causal::LowerRight).scale(0.3)),
        attend(x, &x.slice(1, ..1)?, AttentionOptions::new().mask(&x.slice(3, ..1)?.gt(0.0)?)),
        attend(x, x, AttentionOptions::new().mask(&x.matmul(&x.transpose(2, 3)?)?));
    "rotary": nn::RotaryEmbedding::new(6, 100.0)?.forward(x, x.dims()[0]),
        nn::RotaryEmbedding::new(4, 100.0)?.interleaved(true).forward(x, 3);
    "sizes": x + Tensor::full([x.dims()[2], 1], 0.5)?, Tensor::arange_step(3, 2 * x.dims()[2] as i64, 2),
        x * (x.dims()[0] + x.dims()[2]) as f32, Tensor::full([x.dims()[0] * x.dims()[2]], x.dims()[0] as f32);
    "casts": x.to_dtype(DType::Bool), integers(x)?.to_dtype(DType::I8)?.transpose(0, 1)?.to_dtype(DType::F32);
    "f16": narrow(x, DType::F16);
    "bf16": narrow(x, DType::Bf16);
};

fn check_all(kind: &str, tracer: &Tracer, input: Tensor) {
    let inputs = [vec![input]];
    let failures = Vec::from_iter(CASES.iter().filter_map(|(name, forward)| {
        let checked = check(&format!("{kind}-{name}"), tracer, &inputs, |x| forward(&x[0]));
        checked.err().map(|error| format!("{name}: {error}"))
    }));
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn every_operation_is_exported_with_dynamic_axes() {
    let tracer = Tracer::default().input("x", &normal([2, 4, 4, 6]));
    let tracer = tracer.dynamic_axis("x", 0, "batch").dynamic_axis("x", 2, "length");
    check_all("dynamic", &tracer, normal([7, 4, 11, 6]));
}

#[test]
fn every_operation_is_exported_with_fixed_axes() -> Result<()> {
    let x = normal([1, 4, 6, 6]);
    check_all("fixed", &Tracer::default().input("x", &(&x + 0.4)?), x);
    Ok(())
}
