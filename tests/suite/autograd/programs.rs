//! Random chains of operations, with arguments that need not be valid. Views, layouts, fusion and
//! sums in place must change nothing, so each chain is held against itself with every result and
//! gradient copied to a plain tensor.

use anydnn::autograd::{ConvOptions, Derivative, Rng, no_grad, operation};
use anydnn::nn::{Activation, AvgPool2d, BatchNorm2d, Conv2d, Layer, Module};
use anydnn::{ErrorKind, Result, Tensor};
use proptest::prelude::*;
use proptest::sample::select;

use super::assert_close;
use crate::common::cases;

/// Large, so that normalizing a constant does not magnify rounding.
const EPSILON: f32 = 0.5;

const OPERATIONS: usize = 30;

/// An operation, how far back its two inputs are, and two small numbers for it.
type Step = (usize, [usize; 2], [usize; 2]);

fn plain(tensor: &Tensor) -> Result<Tensor> {
    let copy = |tensor: &Tensor| Tensor::from_values(tensor.dims(), &tensor.to_values()?);
    operation("plain", &[tensor], || {
        Ok((copy(tensor)?, Derivative::new(move |gradient, _| copy(gradient))))
    })
}

struct Program {
    rng: Rng,
    leaves: Vec<Tensor>,
}

impl Program {
    fn leaf(&mut self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        self.leaves.push(self.rng.uniform(dims, -0.5, 0.5)?.with_grad());
        Ok(self.leaves.last().unwrap().clone())
    }

    fn layer(&mut self, layer: impl Layer, input: &Tensor) -> Result<Tensor> {
        self.leaves.extend(layer.parameters().iter().map(|parameter| parameter.tensor()));
        layer.forward(input)
    }

    fn apply(
        &mut self,
        operation: usize,
        [x, y]: [&Tensor; 2],
        [i, j]: [usize; 2],
    ) -> Result<Tensor> {
        let (dims, size) = (x.dims(), |axis: usize| x.dims().get(axis).copied().unwrap_or(1));
        let (channels, last) = (size(1), dims.last().copied().unwrap_or(1));
        match operation {
            0 | 1 => x + y,
            2 => x - y,
            3 => x * y,
            4 => x / (y.powf(2.0)? + 1.0)?,
            5 | 6 => x.activation(Activation::Silu),
            7 => x.tanh()? / 3.0,
            8 => x.transpose(i, j),
            9 => x.slice(i, j.min(size(i))..),
            10 => x.unsqueeze(i),
            11 => x.flatten(i),
            12 => x.reshape(y.dims()),
            13 => x.expand(y.dims()),
            14 => x.to_layout(["abx", "axb", "aBx16b", "aBx3b"][i]),
            15 => Tensor::concat([x, y], i),
            16 if !dims.contains(&0) => x.mean_over([i, j], true),
            16 | 17 => x.sum_over([i], j > 0),
            18 => x.softmax(i),
            19 => x.matmul(&y.transpose(y.rank().saturating_sub(2), y.rank().saturating_sub(1))?),
            20 => x.linear(&self.leaf([j + 1, last])?, Some(&self.leaf([j + 1])?)),
            21 => {
                let groups = if j > 1 { channels } else { 1 };
                let conv = Conv2d::builder(channels, channels, 3).padding(1).groups(groups);
                self.layer(conv.bias(i == 0).packed(j > 0).build(&self.rng)?, x)
            }
            22 => {
                let weight = self.leaf([channels, 1 + i, 2, 2])?;
                x.conv_transpose(&weight, None, &ConvOptions::new().stride([1, j]))
            }
            23 | 24 => {
                let norm = BatchNorm2d::builder(channels).epsilon(EPSILON).build()?;
                norm.running_mean().set(&self.rng.normal([channels])?)?;
                if i > 1 {
                    norm.eval()
                } else {
                    norm.train()
                }
                self.layer(norm, x)
            }
            25 => x.group_norm(i, Some(&self.leaf([channels])?), None, EPSILON),
            26 => x.layer_norm(&dims[i.min(dims.len())..], None, None, EPSILON),
            27 => AvgPool2d::new(i).stride(j).padding(i / 2).forward(x),
            28 => x.adaptive_avg_pool([i, j]),
            _ => x * self.leaf(&dims[i.min(dims.len())..])?,
        }
    }
}

/// The outcome of each step, and then the last two results and every leaf's gradient.
fn run(
    dims: [usize; 4],
    steps: &[Step],
    settle: fn(&Tensor) -> Result<Tensor>,
) -> Result<(Vec<Option<ErrorKind>>, Vec<Tensor>)> {
    let mut program = Program { rng: Rng::new(0), leaves: Vec::new() };
    let (mut results, mut outcomes) = (vec![program.leaf(dims)?, program.leaf(dims)?], Vec::new());
    for &(operation, back, numbers) in steps {
        let inputs = back.map(|back| &results[(results.len() - 1).saturating_sub(back)]);
        let result = program.apply(operation, inputs, numbers);
        outcomes.push(result.as_ref().err().map(anydnn::Error::kind));
        if let Some(result) = result.ok().filter(|result| result.desc().element_count() < 5000) {
            results.push(settle(&result)?);
        }
    }
    let mut results = results.split_off(results.len() - 2);
    let weighted = |result: &Tensor| (result * program.rng.normal(result.dims())?)?.sum();
    let loss = (weighted(&results[0])? + weighted(&results[1])?)?;
    if anydnn::autograd::is_recording() {
        loss.backward()?;
    }
    results.extend(program.leaves.iter().filter_map(Tensor::grad));
    Ok((outcomes, results))
}

proptest! {
    #![proptest_config(cases(600))]

    #[test]
    fn any_chain_equals_its_plain_copy(
        batch in select(&[0, 1, 2, 2, 3][..]),
        channels in select(&[0, 1, 3, 6, 16, 18][..]),
        [height, width] in prop::array::uniform2(1..=5usize),
        steps in prop::collection::vec(
            (
                0..OPERATIONS,
                prop::array::uniform2(select(&[0, 0, 0, 1, 2][..])),
                prop::array::uniform2(0..4usize),
            ),
            1..12,
        ),
        records: bool,
    ) {
        let run = |settle| {
            let run = || run([batch, channels, height, width], &steps, settle).unwrap();
            if records { run() } else { no_grad(run) }
        };
        let (free, copied) = (run(|tensor| Ok(tensor.clone())), run(plain));
        assert_eq!((free.0, free.1.len()), (copied.0, copied.1.len()));
        for (index, (free, copied)) in free.1.iter().zip(&copied.1).enumerate() {
            assert_close(free, copied, 2e-3, &format!("tensor {index}"));
        }
    }
}
