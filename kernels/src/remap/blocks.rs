//! The map of a whole tensor, a few blocks at a time.

use std::ops::Range;

use super::axis::AxisMap;
use crate::copy::convert;
use crate::cpu::tuning::{self, REMAP_TASK_ELEMENTS};
use crate::micro::remap::{Spans, Tap, Terms};
use crate::{Cpu, DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

/// Building [`Terms`] takes time with the square of an output's taps, so above this many spans are used.
const MAX_PERMUTED_TAPS: usize = 64;

/// A map between dense tensors whose axes are in the same order.
#[derive(Clone, Debug)]
pub struct Remap {
    cpu: Cpu,
    /// The axes outside the cut, innermost first.
    outer: Vec<AxisMap>,
    cut: AxisMap,
    /// For the axes of a block that change anything, outermost first.
    passes: Vec<Pass>,
    /// The elements of a block of the input, and of the output.
    block: [usize; 2],
    /// The most that one has between any passes.
    widest: usize,
    /// Whether the cut and the outer axes only pick, so that the passes can read the input where it lies.
    only_picks: bool,
    fill: f32,
}

/// The map along one axis of a block, whose inputs and outputs are each `inner` adjacent elements.
#[derive(Clone, Debug)]
struct Pass {
    map: AxisMap,
    inner: usize,
    terms: Option<Terms>,
}

impl Pass {
    fn new(cpu: Cpu, map: AxisMap, inner: usize, fill: f32) -> Pass {
        let has_short_spans = inner < cpu.lanes()
            && map.output() * inner < map.spans.len() * tuning::REMAP_MIN_SPAN
            && map.max_taps() <= MAX_PERMUTED_TAPS;
        Pass { terms: has_short_spans.then(|| map.terms(inner, cpu.lanes(), fill)), map, inner }
    }

    fn run(&self, cpu: Cpu, fill: f32, from: &[f32], to: &mut [f32]) {
        match &self.terms {
            Some(terms) => (cpu.f32_passes().remap_lanes)(terms, from, to),
            None => {
                let spans = self.map.spans(0..self.map.output(), self.inner, fill);
                (cpu.typed_passes(DataType::F32).remap_spans)(&spans, Slice::F32(from), to)
            }
        }
    }
}

impl Remap {
    /// `axes` are in the order of memory, outermost first. An output with no taps along some axis is `fill`.
    pub fn new(cpu: Cpu, mut axes: Vec<AxisMap>, fill: f32) -> Remap {
        let mut remap = Remap {
            cpu,
            outer: Vec::new(),
            cut: AxisMap::new(0),
            passes: Vec::new(),
            block: [1; 2],
            widest: 1,
            only_picks: false,
            fill,
        };
        if axes.iter().any(|axis| axis.input == 0 || axis.output() == 0) {
            remap.cut.push(axes.iter().map(AxisMap::output).fold(1, usize::saturating_mul), &[]);
            return remap;
        }
        axes.dedup_by(|inner, outer| {
            let joins = outer.is_identity() && inner.is_identity();
            if joins {
                *outer = AxisMap::identity(outer.input.saturating_mul(inner.input));
            }
            joins
        });
        while let Some(axis) = axes.pop_if(|axis| remap.takes_in(axis)) {
            let [input, output] = remap.block;
            remap.block = [input.saturating_mul(axis.input), output.saturating_mul(axis.output())];
            remap.widest = remap.widest_with(&axis);
            if !axis.is_identity() {
                remap.passes.insert(0, Pass::new(cpu, axis, input, fill));
            }
        }
        remap.cut = axes.pop().unwrap_or_else(|| AxisMap::identity(1));
        remap.only_picks = axes.iter().chain([&remap.cut]).all(AxisMap::only_picks);
        remap.outer = axes.into_iter().rev().collect();
        remap
    }

    fn widest_with(&self, axis: &AxisMap) -> usize {
        self.widest.saturating_mul(axis.input.max(axis.output()))
    }

    /// Whether the next `axis` outwards joins the block.
    fn takes_in(&self, axis: &AxisMap) -> bool {
        let fits = self.widest_with(axis) <= REMAP_TASK_ELEMENTS;
        if axis.is_identity() {
            return fits;
        }
        // As the cut, an axis costs a call for each of its spans, and as a pass it may cost a copy.
        let spares_a_copy = || match self.passes.is_empty() {
            true => self.widest >= 2 * LINE && axis.output() < axis.input,
            false => {
                axis.only_picks()
                    && axis.output() * self.block[1] >= axis.spans.len() * tuning::REMAP_MIN_RUN
            }
        };
        self.widest < LINE || fits && !spares_a_copy()
    }

    fn task_blocks(&self) -> usize {
        (REMAP_TASK_ELEMENTS / self.widest).max(1)
    }

    /// The scratch that `run` needs.
    pub fn scratch(&self) -> ScratchSize {
        let len = self.task_blocks() * self.widest;
        ScratchSize::default().and_each::<f32>(len).and_each::<f32>(len).and_each::<f32>(len)
    }

    /// Computes all of `dst`.
    pub fn run(&self, src: Slice<'_>, dst: SliceMut<'_>, resources: &mut Resources<'_>) {
        let ([_, len], blocks) = (self.block, self.task_blocks());
        let cycles = (src.len() + dst.len()) / 2;
        resources.for_each_chunk(
            dst,
            blocks * len,
            cycles,
            self.scratch().per_worker(),
            &|task, mut dst, mut scratch| {
                let [first, second, staged] =
                    [(); 3].map(|()| scratch.take::<f32>(blocks * self.widest));
                let mut done = 0;
                while done * len < dst.len() {
                    let (at, along) = (task * blocks + done, self.cut.output());
                    let outputs = at % along..along.min(at % along + dst.len() / len - done);
                    let count = outputs.len();
                    match dst.reborrow().skip(done * len).head(count * len) {
                        SliceMut::F32(to) => {
                            self.compute(src, at / along, outputs, [first, second], to)
                        }
                        to => {
                            let staged = &mut staged[..to.len()];
                            self.compute(src, at / along, outputs, [first, second], staged);
                            convert(self.cpu, Slice::F32(staged), to);
                        }
                    }
                    done += count;
                }
            },
        );
    }

    /// Computes the blocks of some `outputs` of the cut, at a `place` that is counted through the outer axes.
    fn compute(
        &self,
        src: Slice<'_>,
        place: usize,
        outputs: Range<usize>,
        [first, second]: [&mut [f32]; 2],
        to: &mut [f32],
    ) {
        let [input, output] = self.block;
        match src {
            _ if self.passes.is_empty() => self.pick(src, place, outputs, to),
            Slice::F32(src) if self.only_picks => {
                let mut matrix = None;
                for_each_tap(&self.outer, place, Tap::FIRST, 1, &mut |tap| {
                    matrix = Some(tap.source)
                });
                for (run, source) in self.cut.runs(outputs.clone()) {
                    let to = &mut to[(run.start - outputs.start) * output..][..run.len() * output];
                    match matrix.zip(source) {
                        Some((matrix, source)) => {
                            let from = &src[(matrix * self.cut.input + source) * input..];
                            self.run_passes(Some(from), [first, second], to)
                        }
                        None => to.fill(self.fill),
                    }
                }
            }
            _ => {
                self.pick(src, place, outputs.clone(), &mut first[..outputs.len() * input]);
                self.run_passes(None, [first, second], to);
            }
        }
    }

    /// Takes blocks through all passes. They start in `from`, or else in the first buffer.
    fn run_passes(
        &self,
        mut from: Option<&[f32]>,
        [mut held, mut spare]: [&mut [f32]; 2],
        to: &mut [f32],
    ) {
        let (last, earlier) = self.passes.split_last().expect("it has passes");
        let mut len = to.len() / self.block[1] * self.block[0];
        for pass in earlier {
            len = len / pass.map.input * pass.map.output();
            pass.run(self.cpu, self.fill, from.take().unwrap_or(held), &mut spare[..len]);
            (held, spare) = (spare, held);
        }
        last.run(self.cpu, self.fill, from.unwrap_or(held), to);
    }

    /// Computes such blocks as they are before any pass.
    fn pick(&self, src: Slice<'_>, place: usize, outputs: Range<usize>, to: &mut [f32]) {
        let mut spans = self.cut.spans(outputs, self.block[0], self.fill);
        for_each_tap(&self.outer, place, Tap::FIRST, 1, &mut |tap| {
            let from = src.skip(tap.source * self.cut.input * self.block[0]);
            let scaled = Spans { scale: tap.weight, outputs: spans.outputs.clone(), ..spans };
            (self.cpu.typed_passes(src.dtype()).remap_spans)(&scaled, from, to);
            spans.accumulates = true;
        });
        if !spans.accumulates {
            to.fill(self.fill);
        }
    }
}

/// Visits what `axes` pick for their `output`, which is counted through them all. `so_far` is what the axes
/// inside have picked, and `stride` the inputs that those span.
fn for_each_tap(
    axes: &[AxisMap],
    output: usize,
    so_far: Tap,
    stride: usize,
    visit: &mut dyn FnMut(Tap),
) {
    let Some((axis, outside)) = axes.split_first() else { return visit(so_far) };
    for tap in axis.taps_of(output % axis.output()) {
        let both =
            Tap { source: so_far.source + tap.source * stride, weight: so_far.weight * tap.weight };
        for_each_tap(outside, output / axis.output(), both, stride * axis.input, visit);
    }
}
