//! Forward and backward-data passes over so few pixels that the weights are most of the data.
//!
//! Most of a small image is border, and its classes of pixels would be too small to fill a tile. Here each
//! tap is a product of its own, whose rows are all the pixels for which it is not padding.
//!
//! ```text
//! for each group, and each NC destination channels:           a task, whose sums stay in scratch
//!     for each tap, for each KC source channels:              read once, while the next are prefetched
//!         for each strip of pixels: tiles of MR pixels by NR channels
//! ```
//!
//! A pool with more workers than such tasks cuts them into bands of the destination's rows.

use std::ops::Range;

use super::strips::{PixelPair, Strips};
use crate::conv::geometry::{Direction, Shapes};
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::cpu::tuning::{self, WIDEST_NR};
use crate::epilogue::Sink;
use crate::format::{OutputRow, WeightFormat};
use crate::gemm::{AStrip, BPanels, KBlock, Output, Prefetch, Product, Segments, StripRows};
use crate::micro::gemm::{RowTable, STRIP, Segment, Target, Traffic, strips};
use crate::ranges::{block, blocks, even_block, inside, part, shifted};
use crate::{LINE, Resources, ScratchSize, Slice};

/// A block of the sum has a segment in each block of channels that it touches.
const MAX_SEGMENTS: usize = tuning::FEW_PIXELS_KC / (LINE / 2) + 1;

#[derive(Debug)]
pub(in crate::conv) struct FewPixels {
    problem: Problem,
    matrix: GroupMatrix,
    kc: usize,
    nc: usize,
}

/// Where the sums go.
enum Destination<'a> {
    Output(Output<'a>),
    /// After all the taps have been added up in scratch.
    Sink(Sink<'a>),
}

/// Some columns of one group.
struct ColumnTask<'a> {
    shapes: Shapes,
    input: Slice<'a>,
    /// The group's first channel in it.
    first_channel: usize,
    /// From the first of the columns on.
    weights: Slice<'a>,
    /// The columns, among the destination's channels.
    channels: Range<usize>,
    /// Whole rows of the destination.
    pixels: Range<usize>,
    /// Those of a long strip.
    max_rows: usize,
}

/// What is to be added to a strip.
struct StripProduct<'a> {
    product: &'a Product<'a>,
    a: AStrip<'a>,
    ahead: *const u8,
}

impl StripProduct<'_> {
    /// # Safety
    /// As for [`Product::multiply`].
    unsafe fn add_to(&self, target: &Target<'_>) {
        // SAFETY: the same contract.
        unsafe { self.product.multiply(self.a, self.ahead, target) }
    }
}

impl FewPixels {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        problem.check_not_channels_first()?;
        let matrix = GroupMatrix::of_weights(problem);
        let Shapes { src, dst } = problem.shapes();
        let windows = problem.geometry.shapes(Direction::Forward).dst.pixels();
        let max_windows = problem.cpu.tuning().few_pixels_max;
        if windows > max_windows || dst.pixels() > 4 * max_windows {
            return Err("there are many pixels");
        }
        let min_channels = if windows <= STRIP { LINE } else { tuning::FEW_PIXELS_MIN_CHANNELS };
        if matrix.is_narrow() || matrix.src_channels < min_channels {
            return Err("there are few channels");
        }
        let has_far_weights = matrix.columns * src.channels >= tuning::CONV_FAR_WEIGHTS;
        let has_very_few_pixels = windows <= tuning::FEW_PIXELS_POINTWISE_MAX;
        if problem.geometry.taps() == 1 && !(has_far_weights && has_very_few_pixels) {
            return Err("there is one tap, and fetching its weights takes little of the time");
        }
        let format = WeightFormat { dtype: problem.dtype, k_group: matrix.k_group() };
        if problem.cpu.gemm(format).a != problem.dtype {
            return Err("the input must be widened");
        }
        let kc = even_block(matrix.src_channels, tuning::FEW_PIXELS_KC, LINE);
        let nc =
            (tuning::FEW_PIXELS_BLOCK / kc).min(tuning::FEW_PIXELS_MAX_NC) / WIDEST_NR * WIDEST_NR;
        Ok(Box::new(FewPixels { problem: *problem, matrix, kc, nc }))
    }

    /// Along each axis, the convolution's outputs for which `tap` is not padding.
    fn outputs_of(&self, tap: [usize; 3]) -> [Range<usize>; 3] {
        std::array::from_fn(|index| {
            let axis = self.problem.geometry.axes[index];
            inside(axis.position(0, tap[index]) as isize, axis.stride, axis.output, axis.input)
        })
    }

    /// Calls `visit` with the source's and the destination's pixels of each strip that `tap` connects.
    fn for_each_strip(
        &self,
        task: &ColumnTask<'_>,
        tap: [usize; 3],
        visit: &mut dyn FnMut(&RowTable, &RowTable),
    ) {
        let ColumnTask { mut shapes, max_rows, .. } = *task;
        // The rows of the sums have no gaps between images.
        shapes.dst = shapes.dst.with_channels(1);
        let axes = &self.problem.geometry.axes;
        let is_forward = self.problem.direction == Direction::Forward;
        let pair = |input, output| match is_forward {
            true => PixelPair { window: input, own: output },
            false => PixelPair { window: output, own: input },
        };
        let (input, output) =
            if is_forward { (shapes.src, shapes.dst) } else { (shapes.dst, shapes.src) };
        let [depths, heights, columns] = self.outputs_of(tap);
        let mut strips = Strips::new(pair(axes[2].stride, 1), max_rows, visit);
        for image in 0..output.batch {
            for d in depths.clone() {
                for h in heights.clone() {
                    let first = [d, h, columns.start];
                    let read = std::array::from_fn(|i| axes[i].position(first[i], tap[i]));
                    let start = pair(input.pixel(image, read), output.pixel(image, first));
                    if task.pixels.contains(&start.own) {
                        strips.add(start, columns.len());
                    }
                }
            }
        }
        strips.finish();
    }

    /// Whether the one tap reaches every pixel, so that the sums can go straight to an [`Output`].
    fn is_pointwise(&self) -> bool {
        let geometry = &self.problem.geometry;
        let outputs: usize = self.outputs_of([0; 3]).iter().map(Range::len).product();
        let dst = self.problem.shapes().dst;
        // With blocks of channels, only the first image's pixels are numbered as the sums are.
        let has_no_gaps = dst.is_channels_last() || dst.batch == 1;
        geometry.taps() == 1 && geometry.batch * outputs == dst.pixels() && has_no_gaps
    }

    /// Calls `add` for each block of the sum and each strip of the destination's pixels, with their product.
    fn multiply(
        &self,
        task: &ColumnTask<'_>,
        list: &mut [Segment],
        add: &mut dyn FnMut(KBlock, &RowTable, &StripProduct<'_>),
    ) {
        let &ColumnTask { shapes, input, weights, .. } = task;
        let columns = task.channels.len();
        let cpu = self.problem.cpu;
        let pitch = columns.next_multiple_of(LINE);
        let panel_stride = self.matrix.rows * LINE;
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let src = shapes.src;
        for number in 0..self.problem.geometry.taps() {
            let tap_row = number / kernel_width;
            let tap = [tap_row / kernel_height, tap_row % kernel_height, number % kernel_width];
            let per_image: usize = self.outputs_of(tap).iter().map(Range::len).product();
            let rows = shapes.dst.batch * per_image;
            if rows == 0 {
                continue;
            }
            for channels in blocks(0..self.matrix.src_channels, self.kc) {
                let k = shifted(&channels, number * self.matrix.src_channels);
                let own = shifted(&channels, task.first_channel);
                let mut count = 0;
                for run in src.blocks.runs(own.clone()) {
                    let b = (k.start + run.start - own.start) * LINE;
                    list[count] = Segment { a: src.blocks.offset(run.start), b, len: run.len() };
                    count += 1;
                }
                let segments = Segments::new(&list[..count], 1, LINE);
                let b = BPanels { data: weights, panel_stride, k_group: self.matrix.k_group() };
                // After the last block comes the first of the next task, if there is one. Prefetching
                // memory that is not mapped costs a walk of the page tables each time. One row takes
                // too little time to hide a block behind.
                let next =
                    if k.end < self.matrix.rows { k.end * LINE } else { pitch * self.matrix.rows };
                let prefetch = if rows > 1 && next < weights.len() {
                    Prefetch::NextBlock { rows }
                } else {
                    Prefetch::Nothing
                };
                let product =
                    match rows == 1 && columns.is_multiple_of(cpu.gemm(b.format()).lone_row_nr()) {
                        true => Product::for_lone_row(
                            cpu,
                            b,
                            segments,
                            columns,
                            tuning::PANEL_PREFETCH_DISTANCE,
                        ),
                        false => Product::new(cpu, b, segments, columns, prefetch),
                    };
                let mut rows_done = 0;
                self.for_each_strip(task, tap, &mut |windows, pixels| {
                    let a = AStrip { data: input, table: windows, pitch: src.pitch };
                    let ahead = weights.address(next + rows_done * k.len() * LINE / rows);
                    let k_block =
                        KBlock { is_first: k.start == 0, is_last: k.end == self.matrix.rows };
                    add(k_block, pixels, &StripProduct { product: &product, a, ahead });
                    rows_done += pixels.len();
                });
            }
        }
    }
}

/// Each computes a task. `sums` has a row of whole lines for each pixel.
impl FewPixels {
    /// # Safety
    /// Nothing else may access the task's channels of its pixels.
    unsafe fn add_pointwise(
        &self,
        task: &ColumnTask<'_>,
        output: &Output<'_>,
        sums: &mut [f32],
        list: &mut [Segment],
    ) {
        let pitch = task.shapes.dst.pitch;
        self.multiply(task, list, &mut |k_block, table, product| {
            let first_row = if output.keeps_partial_sums(k_block) { table.number(0) } else { 0 };
            let sums = &mut sums[first_row * task.channels.len().next_multiple_of(LINE)..];
            let strip = StripRows { first: OutputRow::default(), table, pitch };
            // SAFETY: the channels are the caller's, and so the target for them.
            unsafe {
                output.add_k_block(strip, task.channels.clone(), k_block, sums, |target| {
                    product.add_to(target)
                })
            };
        });
    }

    /// # Safety
    /// Nothing else may access the task's channels of its pixels.
    unsafe fn add_taps(
        &self,
        task: &ColumnTask<'_>,
        sink: &Sink<'_>,
        sums: &mut [f32],
        list: &mut [Segment],
    ) {
        let dst = task.shapes.dst;
        let pitch = task.channels.len().next_multiple_of(LINE);
        sums[task.pixels.start * pitch..task.pixels.end * pitch].fill(0.0);
        self.multiply(task, list, &mut |_, pixels, product| {
            let start = sums[..pixels.reach(pitch, pitch)].as_mut_ptr();
            let target = Target::plain(start, pixels, pitch, LINE, true);
            // SAFETY: `sums` is borrowed exclusively, and was cut to these pixels.
            unsafe { product.add_to(&Target { traffic: Traffic::Cached, ..target }) };
        });
        for (pixels, first) in dst.adjacent_pixels(task.pixels.clone()) {
            for rows in strips(0..pixels.len(), tuning::LONG_STRIP_ROWS) {
                let table = &RowTable::even(first + rows.start, 1, rows.len());
                let strip = StripRows { first: OutputRow::default(), table, pitch: dst.pitch };
                let sums = &mut sums[(pixels.start + rows.start) * pitch..];
                // SAFETY: the caller's promise.
                unsafe { strip.finish(sink, sums, task.channels.clone()) };
            }
        }
    }
}

impl DataKernel for FewPixels {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        let dst = self.problem.shapes().dst;
        ScratchSize::default()
            .and_shared::<f32>(dst.channels)
            .and_each::<f32>(dst.pixels() * self.nc)
            .and_each::<Segment>(MAX_SEGMENTS)
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let FewPixels { problem, matrix, .. } = self;
        let shapes = problem.check(&call);
        let DataCall { batch, input, weights, output, epilogue, .. } = call;
        let resources = &mut resources.reborrow();
        let dst = shapes.dst;
        let destination = match self.is_pointwise() {
            true => Destination::Output(
                Output::new(problem.cpu, output, epilogue, dst.channels, &mut resources.scratch)
                    .in_blocks(dst.blocks, dst.aligns(matrix.columns)),
            ),
            false => {
                Destination::Sink(Sink::new(problem.cpu, output, epilogue).in_blocks(dst.blocks))
            }
        };
        let groups = problem.geometry.groups;
        let pixels = shapes.dst.pixels();
        // Reading a weight takes about as long as four multiply-adds.
        let cycles = problem.with_batch(batch).cycles().max(matrix.start(groups, 0) / 4);
        let workers = resources.workers_for(cycles);
        let mut nc = even_block(matrix.columns, self.nc, LINE);
        let tasks = |nc: usize| groups * matrix.columns.div_ceil(nc);
        while nc > LINE
            && !tasks(nc).is_multiple_of(workers)
            && tasks(nc) < tuning::TASKS_PER_WORKER * workers
        {
            nc = even_block(matrix.columns, nc - LINE, LINE);
        }
        let parts = matrix.columns.div_ceil(nc);
        let width = shapes.dst.width();
        let dst_rows = pixels / width;
        let bands = (workers / (groups * parts)).min(pixels / STRIP).min(dst_rows).max(1);
        resources.share(
            workers,
            groups * parts * bands,
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let sums = scratch.take::<f32>(pixels * nc);
                let list = scratch.take::<Segment>(MAX_SEGMENTS);
                for task in tasks {
                    let (task, band) = (task / bands, part(dst_rows, bands, task % bands));
                    let group = task / parts;
                    let columns = block(matrix.columns, nc, task % parts);
                    let task = ColumnTask {
                        shapes,
                        input,
                        first_channel: group * matrix.src_channels,
                        weights: weights.skip(matrix.start(group, columns.start)),
                        channels: shifted(&columns, group * matrix.columns),
                        pixels: band.start * width..band.end * width,
                        max_rows: match &destination {
                            Destination::Output(output) => output.long_strip_rows(columns.len()),
                            Destination::Sink(_) => tuning::LONG_STRIP_ROWS,
                        },
                    };
                    // SAFETY: tasks differ in their channels or their pixels.
                    unsafe {
                        match &destination {
                            Destination::Output(output) => {
                                self.add_pointwise(&task, output, sums, list)
                            }
                            Destination::Sink(sink) => self.add_taps(&task, sink, sums, list),
                        }
                    }
                }
            },
        );
    }
}
