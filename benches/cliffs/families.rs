//! The kinds of problems, and how each is drawn.

use anydnn_cli::arguments::Arguments;
use anydnn_cli::job::{Data, Job};
use anyhow::Result;

use crate::passes;

/// A planned problem with its operands.
pub struct Problem {
    pub name: String,
    pub run: Box<dyn FnMut()>,
}

/// Problems that differ in one size.
pub struct Sweep {
    /// Rising.
    pub sizes: &'static [usize],
    pub problem: Box<dyn Fn(usize) -> Result<Problem>>,
}

#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    pub draw: fn(&mut Draw) -> Sweep,
}

pub const FAMILIES: [Family; 13] = [
    Family { name: "conv", draw: |draw| dense(draw, "--conv") },
    Family { name: "deconv", draw: |draw| dense(draw, "--deconv") },
    Family { name: "grouped", draw: grouped },
    Family { name: "depthwise", draw: depthwise },
    Family { name: "matmul", draw: matmul },
    Family { name: "reorder", draw: reorder },
    Family { name: "eltwise", draw: |draw| on_a_tensor(draw, passes::eltwise) },
    Family { name: "binary", draw: |draw| on_a_tensor(draw, passes::binary) },
    Family { name: "reduce", draw: |draw| on_a_tensor(draw, passes::reduce) },
    Family { name: "pool", draw: |draw| on_a_tensor(draw, passes::pool) },
    Family { name: "norm", draw: |draw| on_a_tensor(draw, passes::norm) },
    Family { name: "layer_norm", draw: |draw| on_a_tensor(draw, passes::layer_norm) },
    Family { name: "softmax", draw: |draw| on_a_tensor(draw, passes::softmax) },
];

/// Around every multiple of a vector and of a tile.
const CHANNELS: &[usize] = &[
    1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 16, 17, 20, 24, 28, 32, 36, 40, 48, 56, 64, 72, 80, 96, 120,
    128,
];
const GROUP_WIDTHS: &[usize] = &[1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32];
const WIDTHS: &[usize] = &[3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15, 16, 17, 19, 21, 24, 27, 28, 32];
const BATCHES: &[usize] = &[1, 2, 3, 4, 5, 6, 8];

/// Seeded choices.
pub struct Draw(u64);

impl Draw {
    pub fn new(seed: u64) -> Draw {
        Draw(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        // The generator of Knuth's MMIX, whose high bits are the good ones.
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        options[(self.0 >> 33) as usize % options.len()]
    }

    /// Draws each size from its options, and then sweeps one of them through all of its own.
    fn sweep<const N: usize>(
        &mut self,
        options: [&'static [usize]; N],
        problem: impl Fn([usize; N]) -> Result<Problem> + 'static,
    ) -> Sweep {
        let drawn = options.map(|sizes| self.pick(sizes));
        let swept = self.pick(&Vec::from_iter(0..N));
        let with_size = move |size| {
            let mut sizes = drawn;
            sizes[swept] = size;
            problem(sizes)
        };
        Sweep { sizes: options[swept], problem: Box::new(with_size) }
    }

    fn pass(&mut self) -> &'static str {
        self.pick(&["FWD_B", "BWD_D", "BWD_WB"])
    }
}

/// The problem that these arguments of the command name.
fn command(arguments: String) -> Result<Problem> {
    let words: Vec<String> = arguments.split(' ').map(String::from).collect();
    let job = Job::plan(&Arguments::parse(&words)?.cases[0])?;
    let mut data = Data::random(&job)?;
    let name = format!("{arguments} ({})", job.info.kernel());
    Ok(Problem {
        name,
        run: Box::new(move || data.execute(&job).expect("the job made its buffers")),
    })
}

/// The rest of a descriptor, for a square window over images of `height` rows.
fn window(draw: &mut Draw, kernels: &[usize]) -> impl Fn(usize) -> String + use<> {
    let height = draw.pick(&[7, 14, 28, 56]);
    let kernel = draw.pick(kernels);
    let stride = draw.pick(&[1, 1, 2]);
    move |width| {
        format!("ih{height}iw{width}kh{kernel}kw{kernel}sh{stride}sw{stride}ph{0}pw{0}", kernel / 2)
    }
}

fn dense(draw: &mut Draw, driver: &'static str) -> Sweep {
    let pass = draw.pass();
    let window = window(draw, &[1, 1, 3, 3, 5]);
    draw.sweep([BATCHES, CHANNELS, CHANNELS, WIDTHS], move |[batch, inputs, outputs, width]| {
        command(format!("{driver} --dir={pass} mb{batch}ic{inputs}oc{outputs}{}", window(width)))
    })
}

fn grouped(draw: &mut Draw) -> Sweep {
    let pass = draw.pass();
    let window = window(draw, &[1, 3, 3]);
    draw.sweep(
        [&[2, 3, 4, 6, 8, 12, 16], GROUP_WIDTHS, WIDTHS],
        move |[groups, per_group, width]| {
            let channels = groups * per_group;
            command(format!(
                "--conv --dir={pass} g{groups}mb2ic{channels}oc{channels}{}",
                window(width)
            ))
        },
    )
}

fn depthwise(draw: &mut Draw) -> Sweep {
    let pass = draw.pass();
    let window = window(draw, &[3, 3, 5, 7]);
    draw.sweep([BATCHES, CHANNELS, WIDTHS], move |[batch, channels, width]| {
        command(format!(
            "--conv --dir={pass} g{channels}mb{batch}ic{channels}oc{channels}{}",
            window(width)
        ))
    })
}

fn matmul(draw: &mut Draw) -> Sweep {
    let [a, b] = [(); 2].map(|()| draw.pick(&["abc", "abc", "acb"]));
    // One size is long, or there would be only the cost of a call to see.
    let long = draw.pick(&[0, 1, 2, 3]);
    draw.sweep([BATCHES, CHANNELS, CHANNELS, CHANNELS], move |mut sizes| {
        sizes[long] *= 24;
        let [batch, m, n, k] = sizes;
        command(format!(
            "--matmul --stag={a} --wtag={b} --dtag=abc {batch}x{m}x{k}:{batch}x{k}x{n}"
        ))
    })
}

fn reorder(draw: &mut Draw) -> Sweep {
    let [from, to] = [(); 2].map(|()| draw.pick(&["abcd", "acdb", "aBcd16b"]));
    draw.sweep([BATCHES, CHANNELS, WIDTHS], move |[batch, channels, width]| {
        command(format!("--reorder --stag={from} --dtag={to} {batch}x{channels}x28x{width}"))
    })
}

/// A primitive without weights, on a batch of images.
fn on_a_tensor(draw: &mut Draw, plan: passes::Planner) -> Sweep {
    let tag = draw.pick(&["abcd", "acdb"]);
    let options = passes::Options {
        axis: draw.pick(&[0, 1, 1, 3, 3]),
        is_backward: draw.pick(&[false, true]),
    };
    draw.sweep([BATCHES, CHANNELS, WIDTHS], move |[batch, channels, width]| {
        passes::problem(plan, [batch, channels, 56, width], tag, options)
    })
}
