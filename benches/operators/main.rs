//! Our side of `benches/operators/run`.

#[path = "../serve.rs"]
mod serve;

use anydnn::Tensor;
use anydnn::autograd::axis;
use anydnn::nn::{
    AvgPoolNd, BatchNormNd, BceLoss, BceWithLogitsLoss, CrossEntropyLoss, HuberLoss, KlDivLoss,
    L1Loss, Layer, MaxPoolNd, NllLoss, Reduction,
};
use anydnn::primitive::{Activation, Interpolation, PadMode};
use anyhow::{Result, bail};
use serve::{Step, serve, sizes, values};

type Function = Box<dyn Fn(&Tensor) -> anydnn::Result<Tensor>>;

/// Integers below `bound`, the same as in `compare.py`.
fn indices(dims: &[usize], bound: usize) -> anydnn::Result<Tensor> {
    (Tensor::arange(dims.iter().product())? * 7919)?.remainder(bound as i64)?.reshape(dims)
}

fn of_each_element(name: &str) -> Option<fn(&Tensor) -> anydnn::Result<Tensor>> {
    Some(match name {
        "silu" => Tensor::silu,
        "elu" => |x| x.activation(Activation::Elu(1.0)),
        "softplus" => Tensor::softplus,
        "mish" => |x| x.activation(Activation::Mish),
        "hardsigmoid" => |x| x.activation(Activation::HardSigmoid),
        "sin" => Tensor::sin,
        "cos" => Tensor::cos,
        "erf" => Tensor::erf,
        "expm1" => Tensor::expm1,
        "round" => Tensor::round,
        "log1p" => |x| x.abs()?.log1p(),
        "rsqrt" => |x| (x + 2.0)?.rsqrt(),
        "clamp" => |x| x.clamp(-0.5, 0.5),
        "greater" => |x| x.gt(0.25),
        "tril" => |x| x.tril(1),
        _ => return None,
    })
}

/// The operations along one axis.
fn along(name: &str, input: &Tensor, axis: usize) -> Result<Function> {
    let (dims, len) = (input.dims(), input.size(axis)?);
    let other = input.detach().affine(0.0, 1.0)?;
    Ok(match name {
        "softmax" => Box::new(move |x| x.softmax(axis)),
        "concat" => Box::new(move |x| Tensor::concat([x, &other], axis)),
        "stack" => Box::new(move |x| Tensor::stack([x, &other], axis)),
        "glu" => Box::new(move |x| x.glu(axis)),
        "cumsum" => Box::new(move |x| x.cumsum(axis)),
        "topk" => Box::new(move |x| Ok(x.topk(len.min(5), axis, true)?.0)),
        "sort" => Box::new(move |x| Ok(x.sort(axis, false)?.0)),
        "max_along" => Box::new(move |x| Ok(x.max_along(axis, false)?.0)),
        "flip" => Box::new(move |x| x.flip([axis])),
        "roll" => Box::new(move |x| x.roll(1, axis)),
        "slice_step" => Box::new(move |x| x.slice_step(axis, .., 2)? * 2.0),
        "var" => Box::new(move |x| x.var_over([axis], 0, false)),
        "norm" => Box::new(move |x| x.norm_over([axis], 2.0, false)),
        "logsumexp" => Box::new(move |x| x.logsumexp_over([axis], false)),
        "repeat" => {
            let counts = Vec::from_iter((0..dims.len()).map(|at| 1 + usize::from(at == axis)));
            Box::new(move |x| x.repeat(&counts))
        }
        "index_select" => {
            let index = indices(&[len], len)?;
            Box::new(move |x| x.index_select(axis, &index))
        }
        "gather" | "scatter_add" => {
            let index = indices(dims, len)?;
            match name {
                "gather" => Box::new(move |x| x.gather(axis, &index)),
                _ => Box::new(move |x| other.scatter_add(axis, &index, x)),
            }
        }
        _ => bail!("there is no operation {name:?} along an axis"),
    })
}

fn loss(name: &str, input: &Tensor) -> Result<Function> {
    let dims = input.dims();
    let shares = input.detach().affine(-0.4, 0.5)?;
    let classes = indices(&[&dims[..1], &dims[2..]].concat(), dims[1])?;
    Ok(match name {
        "l1_loss" => Box::new(move |x| L1Loss::new().forward(x, &shares)),
        "huber_loss" => Box::new(move |x| HuberLoss::new().forward(x, &shares)),
        "bce_loss" => Box::new(move |x| BceLoss::new().forward(&x.sigmoid()?, &shares)),
        "bce_logits_loss" => Box::new(move |x| BceWithLogitsLoss::new().forward(x, &shares)),
        "kl_loss" => {
            Box::new(move |x| KlDivLoss::new().reduction(Reduction::Sum).forward(x, &shares))
        }
        "nll_loss" => Box::new(move |x| NllLoss::new().forward(x, &classes)? + 1.0),
        "smoothed_loss" => {
            Box::new(move |x| CrossEntropyLoss::new().label_smoothing(0.1).forward(x, &classes))
        }
        "soft_loss" => Box::new(move |x| CrossEntropyLoss::new().forward(x, &shares)),
        _ => bail!("there is no loss {name:?}"),
    })
}

fn of_layer(layer: impl Layer + 'static) -> Function {
    Box::new(move |x| layer.forward(x))
}

/// The operations that are layers over `D` spatial axes.
fn layer<const D: usize>(name: &str, channels: usize, arguments: &[usize]) -> Result<Function> {
    Ok(match (name, arguments) {
        ("batch_norm", []) => of_layer(BatchNormNd::<D>::builder(channels).affine(false).build()?),
        ("max_pool", &[kernel, stride]) => of_layer(MaxPoolNd::<D>::new(kernel).stride(stride)),
        ("avg_pool", &[kernel, stride]) => of_layer(AvgPoolNd::<D>::new(kernel).stride(stride)),
        ("global_pool", []) => Box::new(|x| x.adaptive_avg_pool([1; D])),
        _ => bail!("there is no operation {name:?} of {arguments:?}"),
    })
}

fn function(name: &str, input: &Tensor, arguments: Vec<usize>) -> Result<Function> {
    let dims = input.dims();
    let channels = dims[1];
    let last = dims[dims.len() - 1];
    let trained = |tensor: Tensor| if input.requires_grad() { tensor.with_grad() } else { tensor };
    let resampled = |mode| -> Function {
        let scale = arguments[0] as f64 / 100.0;
        Box::new(move |x| x.interpolate_by([scale], mode))
    };
    let padded = |mode| -> Function {
        let amounts = vec![2; 2 * (dims.len() - 2)];
        Box::new(move |x| x.pad(&amounts, mode))
    };
    if let Some(function) = of_each_element(name) {
        return Ok(Box::new(function));
    }
    Ok(match name {
        "nearest" => resampled(Interpolation::Nearest),
        "linear" => resampled(Interpolation::Linear),
        "cubic" => resampled(Interpolation::Cubic),
        "pad_constant" => padded(PadMode::Constant(0.0)),
        "pad_reflect" => padded(PadMode::Reflect),
        "pad_replicate" => padded(PadMode::Replicate),
        "pad_circular" => padded(PadMode::Circular),
        "pixel_shuffle" => Box::new(|x| x.pixel_shuffle(2)),
        "pixel_unshuffle" => Box::new(|x| x.pixel_unshuffle(2)),
        "instance_norm" => Box::new(|x| x.instance_norm(None, None, 1e-5)),
        "rms_norm" => {
            let weight = trained(Tensor::ones([last])?);
            Box::new(move |x| x.rms_norm([last], Some(&weight), 1e-5))
        }
        "prelu" => {
            let weight = trained(values(&[channels])?);
            Box::new(move |x| x.prelu(&weight))
        }
        "rotary" => {
            let angles = values(&[input.size(axis(-2))?, last / 2])?;
            let (cos, sin) = (angles.cos()?, angles.sin()?);
            Box::new(move |x| x.rotary(&cos, &sin, false))
        }
        "where" => {
            let (mask, other) = (input.gt(0.25)?, input.detach().affine(0.0, 1.0)?);
            Box::new(move |x| mask.where_(x, &other))
        }
        "masked_fill" => {
            let mask = values(&[last])?.gt(0.25)?;
            Box::new(move |x| x.masked_fill(&mask, 0.0))
        }
        "embedding" => {
            let index = indices(&arguments, dims[0])?;
            Box::new(move |x| index.embedding(x, None))
        }
        "one_hot" => {
            let index = indices(&dims[..1], last)?;
            Box::new(move |_| index.one_hot(last))
        }
        "layer_norm" => {
            of_layer(anydnn::nn::LayerNorm::builder(&dims[dims.len() - 1..]).affine(false).build()?)
        }
        "cross_entropy" => {
            let samples = dims.iter().product::<usize>() / channels;
            let targets = Vec::from_iter((0..samples).map(|sample| sample % channels));
            Box::new(move |x| x.cross_entropy(&targets))
        }
        "mul" | "matmul" => {
            let other = trained(values(&arguments)?);
            let product = if name == "mul" { Tensor::mul } else { Tensor::matmul };
            Box::new(move |x| product(x, &other))
        }
        "sum" => Box::new(move |x| x.sum_over(&arguments, false)),
        "max" => Box::new(move |x| x.max_over(&arguments, false)),
        "group_norm" => {
            let weight = Tensor::ones([channels])?;
            Box::new(move |x| x.group_norm(arguments[0], Some(&weight), None, 1e-5))
        }
        _ if name.ends_with("_loss") => loss(name, input)?,
        _ if arguments.len() == 1 => along(name, input, arguments[0])?,
        _ => match dims.len() {
            3 => layer::<1>(name, channels, &arguments)?,
            4 => layer::<2>(name, channels, &arguments)?,
            _ => layer::<3>(name, channels, &arguments)?,
        },
    })
}

fn parse(line: &str) -> Result<Step> {
    let [name, pass, order, dims, arguments] = line.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{line:?} is not a case");
    };
    let [order, dims, arguments] = [order, dims, arguments].map(sizes);
    let mut places = Vec::from_iter(0..dims.len());
    places.sort_by_key(|&place| order[place]);
    let input = values(&Vec::from_iter(order.iter().map(|&axis| dims[axis])))?.permute(places)?;
    let input = if pass == "backward" { input.with_grad() } else { input };
    let function = function(name, &input, arguments)?;
    Ok(Box::new(move || {
        input.zero_grad();
        let result = function(&input)?;
        if input.requires_grad() {
            result.sum()?.backward()?;
        }
        Ok(result)
    }))
}

fn main() -> Result<()> {
    serve("operators", parse)
}
