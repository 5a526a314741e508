//! Times convolutions and attention beside candle's, in turns, and prints a Markdown table.
//!
//! With an argument, it runs only the rows whose names contain that.

use std::time::Instant;

use anydnn_candle::functional::{AttentionOptions, Causal, scaled_dot_product_attention};
use candle_core::DType::{self, F16, F32};
use candle_core::{D, Device, Module, Result, Tensor, Var, bail};
use candle_nn::Conv2dConfig;
use candle_nn::attention::{AttnMask, flash_attn};
use candle_nn::ops::{softmax, softmax_last_dim};

const ROUNDS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Passes {
    Forward,
    /// Forward and backward, with a gradient for every input.
    Training,
}

/// A type, and the passes to time in it.
type Mode = (DType, Passes);

const F32_ONLY: &[Mode] = &[(F32, Passes::Forward)];
const WITH_F16: &[Mode] = &[(F32, Passes::Forward), (F16, Passes::Forward)];
const ALL: &[Mode] = &[(F32, Passes::Forward), (F16, Passes::Forward), (F32, Passes::Training)];

/// The name, then the batch, the two channel counts, the side, the kernel, the stride and the groups.
const CONVOLUTIONS: &[(&str, [usize; 7], &[Mode])] = &[
    ("headline", [96, 960, 960, 7, 3, 1, 960], F32_ONLY),
    ("resnet50:stem", [8, 3, 64, 224, 7, 2, 1], F32_ONLY),
    ("resnet50:3x3_56", [8, 64, 64, 56, 3, 1, 1], F32_ONLY),
    ("resnet50:3x3_28", [8, 128, 128, 28, 3, 1, 1], WITH_F16),
    ("resnet50:3x3_14", [8, 256, 256, 14, 3, 1, 1], F32_ONLY),
    ("resnet50:3x3_7", [8, 512, 512, 7, 3, 1, 1], F32_ONLY),
    ("resnet50:3x3s2", [8, 128, 128, 56, 3, 2, 1], F32_ONLY),
    ("resnet50:1x1_expand", [8, 64, 256, 56, 1, 1, 1], ALL),
    ("resnet50:1x1_reduce", [8, 1024, 256, 14, 1, 1, 1], ALL),
    ("resnet50:1x1_7", [8, 512, 2048, 7, 1, 1, 1], F32_ONLY),
    ("resnet50:1x1s2", [8, 256, 512, 56, 1, 2, 1], F32_ONLY),
    ("mobilenet_v2:1x1_expand", [8, 24, 144, 56, 1, 1, 1], F32_ONLY),
    ("mobilenet_v2:1x1_project", [8, 576, 96, 14, 1, 1, 1], F32_ONLY),
];

const CAUSAL: Option<Causal> = Some(Causal::LowerRight);

/// The name, then the batch, the heads, the key heads, the queries, the keys and the size of a head.
type AttentionRow = (&'static str, [usize; 6], Option<Causal>, &'static [Mode]);

const ATTENTION: &[AttentionRow] = &[
    ("attention:bert_128", [8, 12, 12, 128, 128, 64], None, ALL),
    ("attention:vit_197", [1, 12, 12, 197, 197, 64], None, F32_ONLY),
    ("attention:gpt2_causal_1024", [1, 12, 12, 1024, 1024, 64], CAUSAL, ALL),
    ("attention:llama_causal_512", [1, 32, 8, 512, 512, 128], CAUSAL, F32_ONLY),
    ("attention:llama_decode_2048", [1, 32, 8, 1, 2048, 128], None, WITH_F16),
];

type Run = Box<dyn Fn() -> Result<Tensor>>;

/// The ways to compute one row's result.
struct Contest {
    ours: Run,
    /// candle's, by name. The table has the fastest.
    theirs: Vec<(&'static str, Run)>,
    /// In training, the input whose gradient is compared.
    input: Tensor,
}

fn random(dims: &[usize], (dtype, passes): Mode) -> Result<Tensor> {
    let values = Tensor::randn(0f32, 1.0, dims, &Device::Cpu)?.to_dtype(dtype)?;
    match passes {
        Passes::Forward => Ok(values),
        Passes::Training => Ok(Var::from_tensor(&values)?.into_inner()),
    }
}

/// From row-major tensors to row-major tensors.
fn convolution(sizes: [usize; 7], mode: Mode) -> Result<Contest> {
    let [batch, inputs, outputs, side, kernel, stride, groups] = sizes;
    let input = random(&[batch, inputs, side, side], mode)?;
    let weight = random(&[outputs, inputs / groups, kernel, kernel], mode)?;
    let config = Conv2dConfig { padding: kernel / 2, stride, groups, ..Default::default() };
    let theirs = candle_nn::Conv2d::new(weight, None, config);
    let ours = anydnn_candle::Conv2d::from(theirs.clone());
    let run = |layer: Box<dyn Module>| -> Run {
        let input = input.clone();
        Box::new(move || layer.forward(&input))
    };
    Ok(Contest {
        ours: run(Box::new(ours)),
        theirs: vec![("conv2d", run(Box::new(theirs)))],
        input,
    })
}

/// Each of candle's ways gets its mask, and operands in the layout that it wants, before the clock starts.
fn attention(sizes: [usize; 6], causal: Option<Causal>, mode: Mode) -> Result<Contest> {
    let [batch, heads, key_heads, queries, keys, head_size] = sizes;
    let (dtype, passes) = mode;
    let input = random(&[batch, heads, queries, head_size], mode)?;
    let key = random(&[batch, key_heads, keys, head_size], mode)?;
    let value = random(key.dims(), mode)?;
    let operands = [input.clone(), key, value];
    let scale = (head_size as f32).sqrt().recip();

    let mut options = AttentionOptions::default();
    let mut additive_mask = None;
    let mut flash_mask = AttnMask::None;
    if let Some(causal) = causal {
        options = options.causal(causal);
        let seen = Tensor::tril2(keys, F32, &Device::Cpu)?.narrow(0, keys - queries, queries)?;
        additive_mask = Some(seen.log()?.repeat((heads / key_heads, 1))?);
        flash_mask = AttnMask::causal_with_offset(keys - queries);
    }

    let composed_in = |product_type| -> Run {
        let operands = operands.clone();
        let mask = additive_mask.clone();
        Box::new(move || composed(&operands, scale, mask.as_ref(), product_type, passes))
    };
    let mut theirs = vec![("matmul, softmax", composed_in(dtype))];
    if dtype != F32 {
        theirs.push(("matmul, softmax in f32", composed_in(F32)));
    }
    // It has no backward pass.
    if passes == Passes::Forward {
        let [query, key, value] = operands.each_ref().map(|x| x.transpose(1, 2)?.contiguous());
        let (query, key, value) = (query?, key?, value?);
        let flash = if dtype == F16 { flash_attn::<half::f16> } else { flash_attn::<f32> };
        let run = move || flash(&query, &key, &value, scale, flash_mask.clone(), None, None);
        theirs.push(("flash_attn", Box::new(run)));
    }
    let [query, key, value] = operands;
    let ours = Box::new(move || scaled_dot_product_attention(&query, &key, &value, &options));
    Ok(Contest { ours, theirs, input })
}

/// Attention from candle's operations. The softmax is in f32, as its sums need.
fn composed(
    [query, key, value]: &[Tensor; 3],
    scale: f32,
    mask: Option<&Tensor>,
    product_type: DType,
    passes: Passes,
) -> Result<Tensor> {
    // Heads that share keys become more rows, which spares repeating the keys and the values.
    let (batch, key_heads, _, head_size) = key.dims4()?;
    let rows = query.to_dtype(product_type)?.reshape((batch, key_heads, (), head_size))?;
    let scores = (rows * f64::from(scale))?.matmul(&key.to_dtype(product_type)?.t()?)?;
    let mut scores = scores.to_dtype(F32)?;
    if let Some(mask) = mask {
        scores = scores.broadcast_add(mask)?;
    }
    let probabilities = match passes {
        // The faster of the two has no backward pass.
        Passes::Forward => softmax_last_dim(&scores)?,
        Passes::Training => softmax(&scores, D::Minus1)?,
    };
    let output = probabilities.to_dtype(product_type)?.matmul(&value.to_dtype(product_type)?)?;
    output.reshape(query.shape())?.to_dtype(query.dtype())
}

impl Contest {
    /// The output, or in training the input's gradient.
    fn result(&self, run: &Run, passes: Passes) -> Result<Tensor> {
        match passes {
            Passes::Forward => run(),
            Passes::Training => Ok(run()?.backward()?.remove(&self.input).expect("a variable")),
        }
    }

    /// The milliseconds of the best of three calls.
    fn turn(&self, run: &Run, passes: Passes) -> Result<f64> {
        (0..3).try_fold(f64::INFINITY, |best, _| {
            let start = Instant::now();
            self.result(run, passes).map(|_| best.min(start.elapsed().as_secs_f64() * 1e3))
        })
    }

    /// Checks that all agree, and prints the round with the median ratio.
    fn report(&self, name: &str, (dtype, passes): Mode) -> Result<()> {
        let largest = |tensor: &Tensor| tensor.abs()?.max_all()?.to_scalar::<f32>();
        let tolerance = if dtype == F32 { 1e-4 } else { 2e-2 };
        let ours = self.result(&self.ours, passes)?.to_dtype(F32)?;
        let mut rivals = Vec::new();
        for (way, run) in &self.theirs {
            let theirs = self.result(run, passes)?.to_dtype(F32)?;
            if largest(&(&ours - &theirs)?)? > tolerance * largest(&theirs)? {
                bail!("the results of {name} in {dtype:?} differ from those of {way}");
            }
            rivals.push((self.turn(run, passes)?, way, run));
        }
        rivals.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (_, way, fastest) = rivals[0];

        let mut rounds = (0..ROUNDS)
            .map(|_| Ok([self.turn(fastest, passes)?, self.turn(&self.ours, passes)?]))
            .collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
        let [theirs, ours] = rounds[ROUNDS / 2];
        let dtype = dtype.as_str();
        let passes = if passes == Passes::Forward { "forward" } else { "forward, backward" };
        let ratio = theirs / ours;
        println!("| {name} | {dtype} | {passes} | {way} | {theirs:.2} | {ours:.2} | {ratio:.2} |");
        Ok(())
    }
}

fn main() -> Result<()> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    println!("| Layer | Type | Passes | candle's way | candle, ms | anydnn, ms | Ratio |");
    println!("|---|---|---|---|---:|---:|---:|");
    for &(name, sizes, modes) in CONVOLUTIONS.iter().filter(|row| row.0.contains(&filter)) {
        for &mode in modes {
            convolution(sizes, mode)?.report(name, mode)?;
        }
    }
    for &(name, sizes, causal, modes) in ATTENTION.iter().filter(|row| row.0.contains(&filter)) {
        for &mode in modes {
            attention(sizes, causal, mode)?.report(name, mode)?;
        }
    }
    Ok(())
}
