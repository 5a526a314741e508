//! Our side of `benches/networks/run`, which starts it and tells it when to take a turn.
//!
//! Arguments: `NETWORK train|infer f32|bf16 DIMS WEIGHTS`. It prints the first loss, and then answers
//! each line of its input: `turn` with the seconds of a step, `memory` with its peak bytes, and
//! `profile` with a table on stderr.

mod gated;
mod models;
#[path = "../../examples/common/resnet.rs"]
mod resnet;
mod shufflenet;

use std::time::{Duration, Instant};

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad, profile};
use anydnn::nn::{Layer, Module};
use anydnn::optim::{Checkpoint, Optimizer, Sgd};
use anyhow::{Context, Result, bail};

const TURN: Duration = Duration::from_millis(250);

/// A line of the process's status, in bytes.
fn memory(field: &str) -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"))
        .context("no such field")?;
    Ok(kib.parse::<usize>()? * 1024)
}

/// The same channels-last values as in `pytorch.py`.
fn input(dims: &[usize]) -> anydnn::Result<Tensor> {
    let values: Vec<f32> = (0..dims.iter().product())
        .map(|at: usize| (at * 7919 % 1009) as f32 / 504.0 - 1.0)
        .collect();
    Tensor::from_values([dims[0], dims[2], dims[3], dims[1]], &values)?.permute([0, 3, 1, 2])
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [network, task, dtype, dims, weights] = &arguments[..] else {
        println!("run benches/networks/run to time whole networks");
        return Ok(());
    };
    let (at_start, rng) = (memory("VmRSS:")?, Rng::new(0));
    let model = match network.as_str() {
        "mobilenet_v2" => models::mobilenet_v2(&rng),
        "resnet18" => resnet::resnet18(1000, &rng),
        "convnext_stage" => models::convnext_stage(&rng),
        "dcgan_generator" => models::dcgan_generator(&rng),
        "efficientnet_b0" => gated::efficientnet_b0(&rng),
        "mobilenet_v3_large" => gated::mobilenet_v3_large(&rng),
        "regnet_y_400mf" => gated::regnet_y_400mf(&rng),
        "shufflenet_v2_x1_0" => shufflenet::shufflenet_v2_x1_0(&rng),
        "headline" => models::headline(&rng),
        _ => bail!("there is no network {network:?}"),
    }?;
    Checkpoint::new(&model).load(weights)?;
    let dims = dims.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let (input, labels) = (input(&dims)?.to_dtype(dtype.parse()?)?, Vec::from_iter(0..dims[0]));
    let input = if network == "headline" { input.with_grad() } else { input };
    let loss = |output: &Tensor| match network.as_str() {
        "headline" => output.mean(),
        _ if output.rank() == 2 => output.cross_entropy(&labels),
        _ => output.powf(2.0)?.mean(),
    };

    let mut optimizer = (task == "train")
        .then(|| Sgd::builder(1e-3).momentum(0.9).build(model.parameters()))
        .transpose()?;
    if optimizer.is_none() {
        model.eval();
    }
    let mut step = || -> anydnn::Result<Tensor> {
        let Some(optimizer) = &mut optimizer else {
            let output = no_grad(|| model.forward(&input))?;
            output.view()?;
            return Ok(output);
        };
        optimizer.zero_grad();
        input.zero_grad();
        let loss = loss(&model.forward(&input)?)?;
        loss.backward()?;
        optimizer.step().map(|()| loss)
    };
    let first = step()?;
    println!("{}", if task == "train" { first } else { loss(&first)? }.item()?);
    for line in std::io::stdin().lines() {
        match line?.as_str() {
            "memory" => println!("{}", memory("VmHWM:")? - at_start),
            "profile" => eprintln!("{}", profile(&mut step).1),
            _ => {
                let (start, mut times) = (Instant::now(), Vec::new());
                while times.len() < 2 || start.elapsed() < TURN {
                    let start = Instant::now();
                    step()?;
                    times.push(start.elapsed());
                }
                times.sort();
                println!("{}", times[(times.len() - 1) / 2].as_secs_f64());
            }
        }
    }
    Ok(())
}
