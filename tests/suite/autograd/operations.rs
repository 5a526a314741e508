//! The operations whose results PyTorch gave.

use anydnn::autograd::{AttentionOptions, ConvOptions, INFER, axis};
use anydnn::nn::{
    Activation, AvgPool2d, AvgPool3d, BatchNorm2d, BceLoss, BceWithLogitsLoss, CrossEntropyLoss,
    HuberLoss, KlDivLoss, L1Loss, Layer, MaxPool1d, MaxPool2d, NllLoss, Reduction,
};
use anydnn::primitive::{Causal, Interpolation, PadMode};
use anydnn::{Result, Tensor};

pub type Operation = fn(&[Tensor]) -> Result<Tensor>;

fn options() -> ConvOptions {
    ConvOptions::new()
}

fn attention() -> AttentionOptions {
    AttentionOptions::new()
}

/// True at every third element.
fn thirds(dims: &[usize]) -> Result<Tensor> {
    Tensor::arange(dims.iter().product())?.reshape(dims)?.remainder(3)?.eq(0)
}

fn ramp(len: usize) -> Result<Tensor> {
    Tensor::linspace(0.5, 2.0, len)
}

pub fn index() -> Result<Tensor> {
    Tensor::new([[4, 0, 4], [2, 3, 1]])
}

/// Those whose gradients have gradients. In both lists, the test of bf16 leaves out some cases by the
/// start of their names.
pub const SECOND_ORDER: &[(&str, Operation)] = &[
    ("add", |x| &x[0] + &x[1]),
    ("sub", |x| &x[0] - &x[1]),
    ("mul", |x| &x[0] * &x[1]),
    ("div", |x| &x[0] / (x[1].abs()? + 1.0)?),
    ("affine", |x| (-((&x[0] * 3.0)? + 2.0)?)? / 4.0),
    ("abs", |x| x[0].abs()),
    ("exp", |x| x[0].exp()),
    ("log", |x| ((&x[0] * &x[0])? + 0.5)?.log()),
    ("sqrt", |x| ((&x[0] * &x[0])? + 0.5)?.sqrt()),
    ("powf", |x| x[0].powf(3.0)? + (x[0].abs()? + 1.0)?.powf(-1.3)?),
    ("relu", |x| x[0].relu()),
    ("leaky_relu", |x| x[0].activation(Activation::LeakyRelu(0.2))),
    ("clip", |x| x[0].activation(Activation::Clip(-0.5, 0.75))),
    ("sum", |x| x[0].sum_over([0, 2], false)? + x[0].sum()?),
    ("mean", |x| x[0].mean_over([2, 3], true)? * x[0].mean()?),
    ("views", |x| {
        x[0].permute([2, 0, 3, 1])?
            .slice(0, 1..4)?
            .reshape([6, 1, 24])?
            .expand([2, 6, 3, 24])?
            .flatten(2)
    }),
    ("concat", |x| Tensor::concat([&x[0], &x[1], &x[0]], 1)),
    ("matmul", |x| x[0].matmul(&x[1])),
    ("matmul_vectors", |x| x[0].matmul(&x[1])?.matmul(&x[2])),
    ("addmm", |x| x[0].addmm(&x[1], &x[2], 0.5, -2.0)),
    ("linear", |x| x[0].linear(&x[1], x.get(2))),
    ("linear_vector", |x| x[0].linear(&x[1], None)),
    ("conv1d", |x| {
        x[0].conv(&x[1], x.get(2), &options().stride([2]).padding([2]).dilation([2]).groups(2))
    }),
    ("conv2d", |x| x[0].conv(&x[1], x.get(2), &options().stride([2, 1]).padding([1, 0]))),
    ("conv3d", |x| x[0].conv(&x[1], None, &options().padding([1, 1, 1]))),
    ("depthwise", |x| x[0].conv(&x[1], None, &options().padding([1, 1]).groups(18))),
    ("conv_transpose1d", |x| {
        x[0].conv_transpose(
            &x[1],
            x.get(2),
            &options().stride([3]).padding([1]).output_padding([2]),
        )
    }),
    ("conv_transpose2d", |x| {
        x[0].conv_transpose(&x[1], x.get(2), &options().stride([2, 2]).groups(2))
    }),
    ("conv_transpose3d", |x| x[0].conv_transpose(&x[1], None, &options().dilation([2, 2, 2]))),
    ("mse_loss", |x| x[0].mse_loss(&x[1])),
    ("maximum", |x| x[0].maximum(&x[1])),
    ("minimum", |x| x[0].minimum(&x[1])),
    ("gelu", |x| x[0].gelu()),
    ("gelu_tanh", |x| x[0].activation(Activation::GeluTanh)),
    ("silu", |x| x[0].activation(Activation::Silu)),
    ("hard_swish", |x| (&x[0] * 2.5)?.activation(Activation::HardSwish)),
    ("sigmoid", |x| x[0].sigmoid()),
    ("tanh", |x| x[0].tanh()),
    ("max", |x| x[0].max_over([1, 3], false)),
    ("min", |x| x[0].min_over([0], true)),
    ("softmax", |x| x[0].softmax(1)),
    ("log_softmax", |x| x[0].log_softmax(1)),
    ("max_pool", |x| MaxPool2d::new(3).stride(2).padding(1).ceil_mode(true).forward(&x[0])),
    ("max_pool_dilated", |x| MaxPool1d::new(3).stride(2).dilation(2).forward(&x[0])),
    ("avg_pool", |x| AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true).forward(&x[0])),
    ("avg_pool_uncounted", |x| {
        AvgPool3d::new(3).stride(2).padding(1).count_include_pad(false).forward(&x[0])
    }),
    ("adaptive_avg_pool", |x| x[0].adaptive_avg_pool([3, 6])),
    ("batch_norm", |x| BatchNorm2d::builder(6).affine(false).build()?.forward(&x[0])),
    ("group_norm", |x| x[0].group_norm(2, x.get(1), x.get(2), 1e-5)),
    ("group_norm_silu", |x| {
        x[0].group_norm(3, x.get(1), x.get(2), 1e-5)?.activation(Activation::Silu)
    }),
    ("norm_residual", |x| (x[0].group_norm(1, None, None, 1e-5)? + &x[1])?.tanh()),
    ("layer_norm", |x| x[0].layer_norm([5, 4], x.get(1), x.get(2), 1e-5)),
    ("cross_entropy", |x| x[0].cross_entropy(&[4, 0, 2, 2])),
    ("elu", |x| x[0].activation(Activation::Elu(0.7))),
    ("softplus", |x| x[0].activation(Activation::Softplus(2.0))),
    ("mish", |x| x[0].activation(Activation::Mish)),
    ("hard_sigmoid", |x| (&x[0] * 2.5)?.activation(Activation::HardSigmoid)),
    ("prelu", |x| x[0].prelu(&x[1])),
    ("glu", |x| x[0].glu(1)),
    ("glu_last", |x| x[0].glu(axis(-1))),
    ("sin_cos", |x| (&x[0] * 2.0)?.sin()? + x[0].cos()),
    ("erf", |x| x[0].erf()),
    ("rsqrt", |x| (x[0].square()? + 0.5)?.rsqrt()? + (&x[0] + 3.0)?.reciprocal()),
    ("log1p_expm1", |x| x[0].square()?.log1p()? + x[0].expm1()),
    ("round", |x| {
        &x[0]
            * (x[0].round()?
                + x[0].floor()? * 2.0
                + &(x[0].ceil()? * 3.0)?
                + x[0].trunc()?
                + x[0].sign()?)
    }),
    ("rotary", |x| x[0].rotary(&x[1], &x[2], false)),
    ("rotary_interleaved", |x| x[0].rotary(&x[1], &x[2], true)),
    ("rms_norm", |x| x[0].rms_norm([5, 4], x.get(1), 1e-5)),
    ("instance_norm", |x| x[0].instance_norm(x.get(1), x.get(2), 1e-5)),
    ("where", |x| thirds(&[3, 19])?.where_(&x[0], &x[1])),
    ("masked_fill", |x| x[0].masked_fill(&thirds(&[5, 4])?, -1.5)),
    ("clip_between", |x| x[0].clamp(-1.0, 1.0)? + x[0].clamp_min(&x[1])),
    ("triangles", |x| x[0].tril(-1)? + x[0].triu(2)? * 2.0),
    ("gather", |x| x[0].gather(1, &index()?)),
    ("gather_first", |x| x[0].gather(0, &index()?)),
    ("scatter", |x| x[0].scatter(1, &index()?.slice(1, ..2)?, &x[1])),
    ("scatter_add", |x| x[0].scatter_add(1, &index()?, &x[1])),
    ("index_select", |x| x[0].index_select(2, &index()?.select(0, 0)?)),
    ("index_add", |x| x[0].index_add(1, &index()?.select(0, 0)?, &x[1])),
    ("embedding", |x| index()?.embedding(&x[0], None)),
    ("masked_select", |x| x[0].masked_select(&thirds(&[3, 19])?)),
    ("cumsum", |x| x[0].cumsum(1)? + x[0].cumsum(2)),
    ("max_topk", |x| x[0].topk(4, 1, true)?.0 * x[0].topk(4, 1, false)?.0),
    ("max_sort", |x| x[0].sort(0, true)?.0 + x[0].sort(1, false)?.0),
    ("max_along", |x| x[0].max_along(1, true)?.0 + x[0].min_along(0, false)?.0),
    ("stack", |x| Tensor::stack([&x[0].squeeze(1)?, &x[1]], axis(-1))?.unflatten(1, [2, INFER])),
    ("repeat", |x| x[0].repeat([2, 1, 3])?.repeat_interleave(2, 1)),
    ("flip_roll", |x| x[0].flip([1, 3])?.roll(-7, 2)),
    ("slice_step", |x| x[0].slice_step(1, 1.., 2)?.slice_step(3, .., 3)),
    ("pixel_shuffle", |x| x[0].pixel_shuffle(2)),
    ("pixel_unshuffle", |x| x[0].pixel_unshuffle(3)),
    ("variance", |x| x[0].var_over([0, 2], 1, true)? + x[0].std_over([3], 0, true)),
    ("norms", |x| {
        x[0].norm_over([0], 3.0, false)?
            + x[0].norm_over([1], 1.0, true)?
            + (x[0].norm()? * x[0].normalize(1))?
    }),
    ("logsumexp", |x| x[0].logsumexp_over([1, 3], false)),
    ("nearest", |x| x[0].interpolate([7, 3], Interpolation::Nearest)),
    ("nearest_exact", |x| x[0].interpolate_by([1.6], Interpolation::NearestExact)),
    ("resample_linear", |x| x[0].interpolate_by([2.3], Interpolation::Linear)),
    ("bilinear", |x| x[0].interpolate([3, 9], Interpolation::Linear)),
    ("trilinear", |x| x[0].interpolate([3, 5, 2], Interpolation::LinearAligned)),
    ("bicubic", |x| x[0].interpolate_by([1.5, 0.8], Interpolation::Cubic)),
    ("bicubic_aligned", |x| x[0].interpolate([7, 6], Interpolation::CubicAligned)),
    ("pad_constant", |x| x[0].pad([2, -1, 0, 1, 1, 0], PadMode::Constant(0.5))),
    ("pad_reflect", |x| x[0].pad([3, 1, -1, 2], PadMode::Reflect)),
    ("pad_replicate", |x| x[0].pad([5, -1, 1, 2], PadMode::Replicate)),
    ("pad_circular", |x| x[0].pad([4, 1, -1, 2], PadMode::Circular)),
    ("conv_same", |x| x[0].conv(&x[1], None, &options().same_padding().dilation([3, 1]))),
    ("conv_reflect", |x| {
        x[0].conv(&x[1], None, &options().padding([1, 2]).padding_mode(PadMode::Reflect))
    }),
    ("l1_loss", |x| L1Loss::new().reduction(Reduction::Sum).forward(&x[0], &x[1])),
    ("huber_loss", |x| {
        HuberLoss::new().delta(1.3).reduction(Reduction::None).forward(&x[0], &x[1])
    }),
    ("bce_loss", |x| BceLoss::new().weight(&ramp(19)?).forward(&x[0].sigmoid()?, &x[1].sigmoid()?)),
    ("bce_logits_loss", |x| {
        BceWithLogitsLoss::new()
            .pos_weight(&ramp(19)?)
            .reduction(Reduction::Sum)
            .forward(&x[0], &x[1].sigmoid()?)
    }),
    ("kl_loss", |x| {
        KlDivLoss::new().reduction(Reduction::BatchMean).forward(&x[0], &x[1].softmax(1)?)
    }),
    ("kl_log_loss", |x| {
        KlDivLoss::new().log_target(true).reduction(Reduction::None).forward(&x[0], &x[1])
    }),
    ("nll_loss", |x| NllLoss::new().weight(&ramp(5)?).ignore_index(4).forward(&x[0], &index()?)),
    ("cross_entropy_ignoring", |x| {
        CrossEntropyLoss::new().forward(&x[0], &Tensor::new([1, -100, 4])?)
    }),
    ("cross_entropy_smoothed", |x| {
        CrossEntropyLoss::new()
            .weight(&ramp(5)?)
            .ignore_index(2)
            .label_smoothing(0.2)
            .forward(&x[0], &index()?)
    }),
    ("cross_entropy_each", |x| {
        CrossEntropyLoss::new()
            .reduction(Reduction::None)
            .label_smoothing(0.1)
            .forward(&x[0], &index()?)
    }),
    ("cross_entropy_soft", |x| {
        CrossEntropyLoss::new()
            .weight(&ramp(5)?)
            .label_smoothing(0.1)
            .forward(&x[0], &x[1].softmax(1)?)
    }),
    ("attention_weights", |x| {
        x[0].attention_weights(&x[1], &attention().scale(0.3).mask(&(!thirds(&[5, 7])?)?))
    }),
    ("attention_biased", |x| {
        x[0].scaled_dot_product_attention(&x[1], &x[2], &attention().mask(&x[3]))
    }),
];

/// Those that refuse a second derivative. The error names the operation, and so must the case.
pub const FIRST_ORDER: &[(&str, Operation)] = &[
    ("attention", |x| x[0].scaled_dot_product_attention(&x[1], &x[2], &attention())),
    ("attention_causal", |x| {
        x[0].scaled_dot_product_attention(
            &x[1],
            &x[2],
            &attention().causal(Causal::UpperLeft).scale(0.2),
        )
    }),
    ("attention_cached", |x| {
        x[0].scaled_dot_product_attention(&x[1], &x[2], &attention().causal(Causal::LowerRight))
    }),
    ("attention_masked", |x| {
        x[0].scaled_dot_product_attention(
            &x[1],
            &x[2],
            &attention().mask(&(!thirds(&[2, 1, 1, 7])?)?),
        )
    }),
];

pub fn all() -> impl Iterator<Item = (&'static str, Operation)> {
    SECOND_ORDER.iter().chain(FIRST_ORDER).copied()
}
