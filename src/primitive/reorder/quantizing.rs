//! A reorder that scales: a few element-wise passes, each with a value for each block of the tensor.

use anydnn_kernels::map::{Function, Map, MapAxis};
use anydnn_kernels::{Resources, ScratchSize, Slice, SliceMut};

use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc};
use crate::primitive::plan::{Plan, Planner, Primitive};
use crate::primitive::quantized::Blocks;
use crate::primitive::{ByBits, Quantization};

/// What a pass does with its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Subtract,
    /// After subtracting this.
    Multiply(ByBits<f32>),
    Divide,
    /// And then rounds, and adds this.
    Quantize(ByBits<f32>),
    Add,
}

/// The values are the plan's own, but are not part of its key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct QuantizingProblem {
    src: AsWritten,
    dst: AsWritten,
    /// Each with its blocks along every axis.
    steps: Vec<(Step, Vec<usize>)>,
}

pub(super) const MAX_STEPS: usize = 4;

impl QuantizingProblem {
    /// The problem, and the values of each of its steps.
    pub fn new(
        src: (&MemoryDesc, &Quantization),
        dst: (&MemoryDesc, &Quantization),
    ) -> Result<(QuantizingProblem, Vec<Vec<f32>>)> {
        let ((src, from), (dst, to)) = (src, dst);
        ensure!(src.dims() == dst.dims(), ShapeMismatch, "dst", "the dims of {src}", "{dst}");
        from.check(src.dims(), false).map_err(|error| error.about("src"))?;
        to.check(src.dims(), true).map_err(|error| error.about("dst"))?;
        fn pass<T: Copy>(
            step: Step,
            blocks: &Blocks<T>,
            rank: usize,
            to_f32: fn(T) -> f32,
        ) -> ((Step, Vec<usize>), Vec<f32>) {
            (
                (step, Vec::from_iter((0..rank).map(|axis| blocks.count(axis)))),
                blocks.values().iter().copied().map(to_f32).collect(),
            )
        }
        let scaling = |step, of: &Quantization| pass(step, &of.scales, src.rank(), |scale| scale);
        let shifting =
            |step, of: &Quantization| pass(step, &of.zero_points, src.rank(), |point| point as f32);
        let mut passes = Vec::new();
        match from.zero_points() {
            _ if *from == Quantization::default() => {}
            &[point] => passes.push(scaling(Step::Multiply(ByBits(point as f32)), from)),
            _ => passes.extend([
                shifting(Step::Subtract, from),
                scaling(Step::Multiply(ByBits(0.0)), from),
            ]),
        }
        match (to.zero_points(), dst.dtype().is_float()) {
            _ if *to == Quantization::default() && !passes.is_empty() => {}
            (&[point], false) => passes.push(scaling(Step::Quantize(ByBits(point as f32)), to)),
            (_, false) => {
                passes.extend([scaling(Step::Quantize(ByBits(0.0)), to), shifting(Step::Add, to)])
            }
            (_, true) => passes.extend([scaling(Step::Divide, to), shifting(Step::Add, to)]),
        }
        let (steps, values) = passes.into_iter().unzip();
        Ok((QuantizingProblem { src: src.into(), dst: dst.into(), steps }, values))
    }
}

/// `function` of `from`, and of a value for each of its blocks, of which each axis has `counts`.
fn blockwise(function: Function, from: &MemoryDesc, counts: &[usize], to: &MemoryDesc) -> Map {
    let mut axes = Vec::new();
    let mut values_stride = 1;
    for (axis, &count) in counts.iter().enumerate().rev() {
        let size = from.dims()[axis].checked_div(count).unwrap_or(0);
        let [from, to] = [from, to].map(|desc| desc.strides()[axis]);
        axes.push(MapAxis { count: size, strides: [from, 0, to] });
        axes.push(MapAxis { count, strides: [from * size, values_stride, to * size] });
        values_stride *= count;
    }
    Map::new(function, axes).expect("the destination was checked not to overlap")
}

impl Primitive for QuantizingProblem {
    fn name(&self) -> &'static str {
        "reorder"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let QuantizingProblem { src, dst, steps } = self;
        let native_src = src.unblocked()?;
        let native_dst = dst.unblocked()?;
        planner.input_of_any_type("src", src, &native_src)?;
        planner.output_of_any_type("dst", dst, &native_dst)?;
        let between = native_dst.dense_unblocked()?.with_dtype(DType::F32);
        let mut maps = Vec::new();
        for (index, (step, counts)) in steps.iter().enumerate() {
            let values = MemoryDesc::row_major([counts.iter().product()], DType::F32)?;
            planner.operand("values", &values, &values)?;
            let function = match *step {
                Step::Subtract => Function::Sub,
                Step::Multiply(ByBits(zero_point)) => Function::Dequantize(zero_point),
                Step::Divide => Function::Div,
                Step::Quantize(ByBits(zero_point)) => Function::Quantize(zero_point),
                Step::Add => Function::Add,
            };
            let from = if index == 0 { &native_src } else { &between };
            maps.push(blockwise(
                function,
                from,
                counts,
                if index + 1 == steps.len() { &native_dst } else { &between },
            ));
        }
        let lens =
            [1, 2].map(|before| if steps.len() > before { between.required_len() } else { 0 });
        let scratch = lens.iter().fold(ScratchSize::default(), |size, &len| {
            size.and_elements(DType::F32.for_kernels(), len)
        });
        let cpu = planner.cpu();
        planner.info.kernel = "quantizing";
        Ok(planner.finish(
            scratch,
            move |[src, values @ ..]: [Slice<'_>; 1 + MAX_STEPS],
                  [mut dst],
                  resources: &mut Resources<'_>| {
                let resources = &mut resources.reborrow();
                let [mut written, mut read] =
                    lens.map(|len| resources.scratch.take_elements(DType::F32.for_kernels(), len));
                for (index, (map, values)) in maps.iter().zip(values).enumerate() {
                    let from = if index == 0 { src } else { read.as_slice() };
                    let to: SliceMut<'_> =
                        if index + 1 == maps.len() { dst.reborrow() } else { written.reborrow() };
                    map.run(cpu, &[Some(from), Some(values)], to, resources);
                    std::mem::swap(&mut written, &mut read);
                }
            },
        ))
    }
}
