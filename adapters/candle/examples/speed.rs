//! Times forward passes beside candle's, in turns, from row-major tensors to row-major tensors.

use std::time::Instant;

use candle_core::{Device, Module, Result, Tensor, bail};
use candle_nn::Conv2dConfig;

const ROUNDS: usize = 7;

/// The name, then the batch, the two channel counts, the side, the kernel, the stride and the groups.
const LAYERS: &[(&str, [usize; 7])] = &[
    ("headline", [96, 960, 960, 7, 3, 1, 960]),
    ("resnet50:stem", [8, 3, 64, 224, 7, 2, 1]),
    ("resnet50:3x3_56", [8, 64, 64, 56, 3, 1, 1]),
    ("resnet50:3x3_28", [8, 128, 128, 28, 3, 1, 1]),
    ("resnet50:3x3_14", [8, 256, 256, 14, 3, 1, 1]),
    ("resnet50:3x3_7", [8, 512, 512, 7, 3, 1, 1]),
    ("resnet50:3x3s2", [8, 128, 128, 56, 3, 2, 1]),
    ("resnet50:1x1_expand", [8, 64, 256, 56, 1, 1, 1]),
    ("resnet50:1x1_reduce", [8, 1024, 256, 14, 1, 1, 1]),
    ("resnet50:1x1s2", [8, 256, 512, 56, 1, 2, 1]),
];

/// The milliseconds of the best of three calls.
fn turn(layer: &dyn Module, input: &Tensor) -> Result<f64> {
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        layer.forward(input).map(|_| best.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn main() -> Result<()> {
    println!("{:22} {:>10} {:>10} {:>7}", "layer", "candle ms", "anydnn ms", "ratio");
    for &(name, [batch, inputs, outputs, side, kernel, stride, groups]) in LAYERS {
        let random = |dims: &[usize]| Tensor::randn(0f32, 1.0, dims, &Device::Cpu);
        let config = Conv2dConfig { padding: kernel / 2, stride, groups, ..Default::default() };
        let theirs = candle_nn::Conv2d::new(
            random(&[outputs, inputs / groups, kernel, kernel])?,
            None,
            config,
        );
        let (ours, input) =
            (anydnn_candle::Conv2d::from(theirs.clone()), random(&[batch, inputs, side, side])?);
        let (right, largest) =
            (theirs.forward(&input)?, |tensor: Tensor| tensor.abs()?.max_all()?.to_scalar::<f32>());
        if largest((ours.forward(&input)? - &right)?)? > 1e-4 * largest(right)? {
            bail!("the results of {name} differ");
        }
        let mut rounds = (0..ROUNDS)
            .map(|_| Ok([turn(&theirs, &input)?, turn(&ours, &input)?]))
            .collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
        let [theirs, ours] = rounds[ROUNDS / 2];
        println!("{name:22} {theirs:10.2} {ours:10.2} {:7.2}", theirs / ours);
    }
    Ok(())
}
