//! Our side of `benches/operators/run`. It answers a case with the mean square of its result, and
//! `turn` with the seconds that the last case takes.

use std::time::Duration;

use anydnn::Tensor;
use anydnn::nn::{AvgPoolNd, BatchNormNd, Layer, MaxPoolNd};
use anydnn::primitive::Activation;
use anydnn_cli::timing::Samples;
use anyhow::{Context, Result, bail};

const TURN: Duration = Duration::from_millis(10);

type Function = Box<dyn Fn(&Tensor) -> anydnn::Result<Tensor>>;

struct Case {
    input: Tensor,
    function: Function,
    is_backward: bool,
}

/// The same as in `compare.py`.
fn values(dims: &[usize]) -> anydnn::Result<Tensor> {
    let value = |at: usize| (at * 7919 % 1009) as f32 / 504.0 - 1.0;
    Tensor::from_values(dims, &Vec::from_iter((0..dims.iter().product()).map(value)))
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
    Ok(match name {
        "silu" => Box::new(|x| x.activation(Activation::Silu)),
        "layer_norm" => {
            of_layer(anydnn::nn::LayerNorm::builder(&dims[dims.len() - 1..]).affine(false).build()?)
        }
        "cross_entropy" => {
            let samples = dims.iter().product::<usize>() / channels;
            let targets = Vec::from_iter((0..samples).map(|sample| sample % channels));
            Box::new(move |x| x.cross_entropy(&targets))
        }
        "mul" | "matmul" => {
            let other = values(&arguments)?;
            let other = if input.requires_grad() { other.with_grad() } else { other };
            let product = if name == "mul" { Tensor::mul } else { Tensor::matmul };
            Box::new(move |x| product(x, &other))
        }
        "sum" => Box::new(move |x| x.sum_over(&arguments, false)),
        "max" => Box::new(move |x| x.max_over(&arguments, false)),
        "softmax" => Box::new(move |x| x.softmax(arguments[0])),
        "concat" => {
            let other = input.detach().affine(0.0, 1.0)?;
            Box::new(move |x| Tensor::concat([x, &other], arguments[0]))
        }
        "group_norm" => {
            let weight = Tensor::ones([channels])?;
            Box::new(move |x| x.group_norm(arguments[0], Some(&weight), None, 1e-5))
        }
        _ => match dims.len() {
            3 => layer::<1>(name, channels, &arguments)?,
            4 => layer::<2>(name, channels, &arguments)?,
            _ => layer::<3>(name, channels, &arguments)?,
        },
    })
}

impl Case {
    fn parse(line: &str) -> Result<Case> {
        let [name, pass, order, dims, arguments] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("{line:?} is not a case");
        };
        let [order, dims, arguments] = [order, dims, arguments].map(|list| {
            Vec::<usize>::from_iter(list.split('x').filter_map(|size| size.parse().ok()))
        });
        let mut places = Vec::from_iter(0..dims.len());
        places.sort_by_key(|&place| order[place]);
        let input =
            values(&Vec::from_iter(order.iter().map(|&axis| dims[axis])))?.permute(places)?;
        let is_backward = pass == "backward";
        let input = if is_backward { input.with_grad() } else { input };
        Ok(Case { function: function(name, &input, arguments)?, input, is_backward })
    }

    fn step(&self) -> anydnn::Result<()> {
        self.input.zero_grad();
        let result = (self.function)(&self.input)?;
        if self.is_backward {
            return result.sum()?.backward();
        }
        // A result may wait to be fused with what follows, until it is looked at.
        result.view().map(drop)
    }
}

fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() != Some("serve") {
        println!("run benches/operators/run to time the operations without weights");
        return Ok(());
    }
    let mut last = None;
    for line in std::io::stdin().lines() {
        let line = line?;
        if line == "turn" {
            let case: &Case = last.as_ref().context("a case must come first")?;
            let mut samples = Samples::default();
            samples.measure(TURN, || case.step().expect("the case has run before"));
            println!("{}", samples.median() / 1e3);
        } else {
            let case = last.insert(Case::parse(&line)?);
            println!("{}", (case.function)(&case.input)?.powf(2.0)?.mean()?.item()?);
        }
    }
    Ok(())
}
