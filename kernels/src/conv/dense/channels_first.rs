//! Forward and backward-data passes of a 1x1 layer on channels-first activations. Each image is a
//! matrix product as it lies: the weights are A, and the image's channels are the rows of B and C.
//!
//! ```text
//! for each image, group, NC pixels, and some destination channels:        a task
//!     for each KC source channels:
//!         pack their pixels into panels                                   in the second-level cache
//!         for each strip of 12 destination channels: tiles of MR channels by NR pixels
//! ```

use std::ops::Range;

use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning::{self, WIDEST_NR};
use crate::format::OutputRow;
use crate::gemm::{AStrip, BPanels, KBlock, Output, Prefetch, Product, Segments, StripRows};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::gemm::{RowTable, STRIP, Segment};
use crate::ranges::{block, blocks, even_block};
use crate::{DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct ChannelsFirst {
    problem: Problem,
    /// In the layout that the same layer has on any other activations.
    matrix: GroupMatrix,
    kc: usize,
    /// The most pixels in a task.
    nc: usize,
}

/// Some pixels, and some destination channels, of one group of one image.
struct PixelTask<'a> {
    /// From the group's first channel in the image on.
    input: Slice<'a>,
    /// The group's, in f32.
    weights: Slice<'a>,
    /// The group's first channel in the image.
    first_row: OutputRow,
    channels: Range<usize>,
    pixels: Range<usize>,
}

impl ChannelsFirst {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        if !problem.is_channels_first() {
            return Err("the activations are not channels-first");
        }
        let mut axes = problem.geometry.axes.iter();
        if !axes.all(|axis| {
            (axis.kernel, axis.stride, axis.padding) == (1, 1, 0) && axis.input == axis.output
        }) {
            return Err("the window is not one pixel that moves by one");
        }
        let matrix = GroupMatrix::of_weights(problem);
        let pixels = problem.shapes().dst.pixels_per_image();
        if pixels < tuning::CHANNELS_FIRST_MIN_PIXELS {
            return Err("an image has too few pixels to fill the vectors");
        }
        if matrix.k_group() > 1 {
            return Err("the weights have a K group");
        }
        let kc = even_block(matrix.rows, tuning::CHANNELS_FIRST_KC, 1);
        let max_nc = (problem.cpu.tuning().block_bytes() / 2 / (kc * size_of::<f32>()))
            .min(tuning::GEMM_MAX_NC);
        let nc = even_block(pixels, max_nc, LINE);
        Ok(Box::new(ChannelsFirst { problem: *problem, matrix, kc, nc }))
    }

    fn widened_weights_len(&self) -> usize {
        let len = self.matrix.start(self.problem.geometry.groups, 0);
        if self.problem.dtype == DataType::F32 { 0 } else { len }
    }

    /// The most destination channels whose sums can wait in scratch for the next block of the sum.
    fn max_staged_rows(&self) -> usize {
        (tuning::GEMM_PARTIAL_SUMS / self.nc / STRIP).max(1) * STRIP
    }

    fn partial_sums_len(&self) -> usize {
        self.nc * if self.kc < self.matrix.rows { self.max_staged_rows() } else { STRIP }
    }

    /// # Safety
    /// Nothing else may access the task's channels of its pixels.
    unsafe fn compute(
        &self,
        task: &PixelTask<'_>,
        output: &Output<'_>,
        panels: &mut [f32],
        partial_sums: &mut [f32],
    ) {
        let ChannelsFirst { problem: Problem { cpu, .. }, matrix, .. } = *self;
        let PixelTask { input, channels, pixels, .. } = task;
        let pitch = self.problem.shapes().dst.pixels_per_image();
        for k in blocks(0..matrix.rows, self.kc) {
            let pack = cpu.typed_passes(input.dtype()).pack.panels;
            pack(input.skip(k.start * pitch + pixels.start), pitch, k.len(), pixels.len(), panels);
            let b = BPanels::ungrouped(Slice::F32(panels), k.len() * LINE);
            let segment = Segment { a: k.start * matrix.row_step(), b: 0, len: k.len() };
            let segments = Segments::new(segment.as_list(), matrix.row_step(), LINE);
            let product =
                Product::new(cpu, b, segments, pixels.len(), Prefetch::Nothing).for_any_rows();
            let k_block = KBlock { is_first: k.start == 0, is_last: k.end == matrix.rows };
            let sums_pitch = match output.keeps_partial_sums(k_block) {
                true => pixels.len().next_multiple_of(LINE),
                false => 0,
            };
            for strip in blocks(channels.clone(), STRIP) {
                let mut table = RowTable::default();
                for channel in strip.clone() {
                    let lane = channel % matrix.row_step();
                    table.extend(matrix.start(0, channel - lane) + lane, 0, 1);
                }
                let a = AStrip { data: task.weights, table: &table, pitch: 1 };
                let first = task.first_row.after(strip.start, pitch);
                let rows = StripRows { first, table: RowTable::counting(strip.len()), pitch };
                let sums = &mut partial_sums[(strip.start - channels.start) * sums_pitch..];
                // SAFETY: the caller owns these rows and columns, and so the target for them.
                unsafe {
                    output.add_k_block(rows, pixels.clone(), k_block, sums, |target| {
                        product.multiply(a, std::ptr::null(), target)
                    });
                }
            }
        }
    }
}

impl DataKernel for ChannelsFirst {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_shared::<f32>(self.problem.shapes().dst.channels * LINE)
            .and_shared::<f32>(self.widened_weights_len())
            .and_each::<f32>(self.kc * self.nc)
            .and_each::<f32>(self.partial_sums_len())
    }

    /// Panics if the epilogue has more than a bias and post-ops without operands.
    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let ChannelsFirst { problem, matrix, .. } = self;
        let shapes = problem.check(&call);
        let DataCall { batch, input, mut weights, output, epilogue, .. } = call;
        let resources = &mut resources.reborrow();
        let (bias, epilogue) = epilogue.split_bias();
        assert!(epilogue.ignores_places());
        let bias_lines =
            resources.scratch.take::<f32>(bias.map_or(0, |_| shapes.dst.channels * LINE));
        if let Some(bias) = bias {
            let channels = Loop { count: shapes.dst.channels, from: 1, to: LINE };
            let lanes = Loop { count: LINE, from: 0, to: 1 };
            LoopNest::matrix(channels, lanes).copy(problem.cpu, bias, SliceMut::F32(bias_lines));
        }
        let output = Output::with_row_bias(problem.cpu, output, epilogue, bias_lines);
        if let len @ 1.. = self.widened_weights_len() {
            let widened = resources.scratch.take::<f32>(len);
            convert(problem.cpu, weights.head(len), SliceMut::F32(widened));
            weights = Slice::F32(widened);
        }

        // The cuts change no sum's order.
        let pixels = shapes.dst.pixels_per_image();
        let groups = problem.geometry.groups;
        let workers = resources.workers_for(problem.with_batch(batch).cycles());
        let stages_sums = self.kc < matrix.rows && !output.is_direct();
        let max_mc = if stages_sums { self.max_staged_rows() } else { usize::MAX };
        let mut mc = even_block(matrix.columns, max_mc, STRIP);
        let mut nc = self.nc;
        let tasks = |mc, nc| batch * groups * pixels.div_ceil(nc) * matrix.columns.div_ceil(mc);
        while !tasks(mc, nc).is_multiple_of(workers)
            && tasks(mc, nc) < tuning::TASKS_PER_WORKER * workers
        {
            if nc > WIDEST_NR && 2 * nc > mc {
                nc = even_block(pixels, nc - LINE, LINE);
            } else if mc > 2 * STRIP {
                mc = even_block(matrix.columns, mc - STRIP, STRIP);
            } else {
                break;
            }
        }
        let channel_parts = matrix.columns.div_ceil(mc);
        let pixel_parts = pixels.div_ceil(nc);
        resources.share(
            workers,
            tasks(mc, nc),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let panels = scratch.take::<f32>(self.kc * self.nc);
                let partial_sums = scratch.take::<f32>(self.partial_sums_len());
                for task in tasks {
                    // Counted through the groups of all images.
                    let product = task / channel_parts / pixel_parts;
                    let group = product % groups;
                    let task = PixelTask {
                        input: input.skip(product * matrix.rows * pixels),
                        weights: weights.skip(matrix.start(group, 0)),
                        first_row: OutputRow {
                            index: group * matrix.columns,
                            offset: product * matrix.columns * pixels,
                        },
                        channels: block(matrix.columns, mc, task % channel_parts),
                        pixels: block(pixels, nc, task / channel_parts % pixel_parts),
                    };
                    // SAFETY: tasks differ in their image, their channels or their pixels.
                    unsafe { self.compute(&task, &output, panels, partial_sums) };
                }
            },
        );
    }
}
