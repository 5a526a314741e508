//! Forward and backward-data passes.
//!
//! ```text
//! for each bundle of groups, some tiles, and some destination channels:       a task
//!     take the tiles' inputs to the points                                    in the second-level cache
//!     for each NC channels:
//!         for each KC source channels, for each row of 6 points:
//!             take those filters there, unless they were prepared             in the first-level cache
//!             for each point: a product whose rows are the tiles
//!         take each tile's products back, and finish its pixels
//! ```

use std::ops::Range;

use super::choice::{self, groups_per_bundle};
use super::tiles::{TILE_PIXELS, TileSource, Tiling};
use crate::conv::geometry::{Direction, Shapes};
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning::{self, WINOGRAD_NC, WINOGRAD_TILES};
use crate::epilogue::Sink;
use crate::format::{Axis, OutputRow, WeightFormat};
use crate::gemm::{AStrip, BPanels, Prefetch, Product, Segments};
use crate::micro::gemm::{STRIP, Segment};
use crate::micro::winograd::{FilterPanel, INPUT_SIDE, POINTS, Spacing};
use crate::ranges::{block, blocks, even_block, shifted};
use crate::{LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct WinogradConv {
    problem: Problem,
    matrix: GroupMatrix,
    /// The source channels whose filters are transformed together.
    kc: usize,
    groups_per_bundle: usize,
}

/// A worker's scratch.
struct PointBuffers<'a> {
    inputs: &'a mut [f32],
    products: &'a mut [f32],
    /// At one row of points.
    filters: &'a mut [f32],
    /// One tile's pixels.
    outputs: &'a mut [f32],
}

/// The filters of at most [`WINOGRAD_NC`] columns of a bundle.
struct FilterBlock<'a> {
    /// All the weights.
    weights: Slice<'a>,
    /// All the prepared filters, or nothing.
    prepared: &'a [f32],
    bundle: usize,
    columns: Range<usize>,
}

/// The size of a task.
#[derive(Clone, Copy)]
struct TaskSize {
    tiles: usize,
    columns: usize,
}

impl WinogradConv {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let matrix = choice::offer(problem, GroupMatrix::of_weights(problem), false)?;
        let kc = even_block(matrix.src_channels, tuning::WINOGRAD_KC, 2);
        let groups_per_bundle = groups_per_bundle(problem);
        Ok(Box::new(WinogradConv { problem: *problem, matrix, kc, groups_per_bundle }))
    }

    fn bundles(&self) -> usize {
        self.problem.geometry.groups / self.groups_per_bundle
    }

    fn bundle_src_channels(&self) -> usize {
        self.groups_per_bundle * self.matrix.src_channels
    }

    fn bundle_columns(&self) -> usize {
        self.groups_per_bundle * self.matrix.columns
    }

    fn input_spacing(&self, tiles: usize) -> Spacing {
        Spacing::rows(tiles, self.bundle_src_channels())
    }

    fn product_spacing(&self, tiles: usize) -> Spacing {
        Spacing::rows(tiles, self.bundle_columns().min(WINOGRAD_NC))
    }

    /// The distance between the points of transformed filters.
    fn filter_pitch(&self) -> usize {
        self.kc * self.bundle_columns().next_multiple_of(LINE).min(WINOGRAD_NC) + LINE
    }

    /// The room for the prepared filters of one block of columns.
    fn prepared_block_len(&self) -> usize {
        self.matrix.src_channels.div_ceil(self.kc) * POINTS * self.filter_pitch()
    }

    /// The lengths of the [`PointBuffers`], in their order.
    fn buffer_lens(&self) -> [usize; 4] {
        let tiles = Tiling { covered: self.problem.shapes().dst }.len().min(WINOGRAD_TILES);
        [
            self.input_spacing(tiles).len(),
            self.product_spacing(tiles).len(),
            INPUT_SIDE * self.filter_pitch(),
            (TILE_PIXELS + 1) * WINOGRAD_NC,
        ]
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> PointBuffers<'a> {
        let [inputs, products, filters, outputs] = self.buffer_lens().map(|len| scratch.take(len));
        PointBuffers { inputs, products, filters, outputs }
    }

    /// Each block of source channels with each row of points, in the order of prepared filters.
    fn steps(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        blocks(0..self.matrix.src_channels, self.kc)
            .flat_map(|k| (0..INPUT_SIDE).map(move |row| (k.clone(), row)))
    }

    /// Evaluates the source channels `k` of a block's filters at one `row` of points.
    fn transform_filters(
        &self,
        block: &FilterBlock<'_>,
        k: Range<usize>,
        row: usize,
        to: &mut [f32],
    ) {
        let format = WeightFormat { dtype: block.weights.dtype(), k_group: self.matrix.k_group() };
        let transform = self.problem.cpu.gemm(format).winograd_filters;
        for (index, columns) in blocks(block.columns.clone(), LINE).enumerate() {
            let start = self.matrix.start(block.bundle * self.groups_per_bundle, columns.start);
            let panel = FilterPanel {
                data: block.weights.skip(start),
                channels: self.matrix.src_channels,
                flipped: self.problem.direction == Direction::Backward,
            };
            transform(
                &panel,
                row,
                k.clone(),
                &mut to[index * k.len() * LINE..],
                self.filter_pitch(),
            );
        }
    }

    /// Multiplies the inputs of `tiles` by one block of filters, at every point.
    fn multiply(&self, tiles: usize, block: &FilterBlock<'_>, buffers: &mut PointBuffers<'_>) {
        let from = self.input_spacing(tiles);
        let to = self.product_spacing(tiles);
        let pitch = self.filter_pitch();
        let group_width = block.columns.len().next_multiple_of(LINE) / self.groups_per_bundle;
        let blocks_before = block.bundle * self.bundle_columns().div_ceil(WINOGRAD_NC)
            + block.columns.start / WINOGRAD_NC;
        for (step, (k, row)) in self.steps().enumerate() {
            let filters = if block.prepared.is_empty() {
                self.transform_filters(block, k.clone(), row, buffers.filters);
                &*buffers.filters
            } else {
                let start = blocks_before * self.prepared_block_len() + step * INPUT_SIDE * pitch;
                &block.prepared[start + block.columns.start % WINOGRAD_NC * k.len()..]
            };
            let segment = Segment { a: k.start, b: 0, len: k.len() };
            let segments = Segments::new(segment.as_list(), 1, LINE);
            for column in 0..INPUT_SIDE {
                let point = row * INPUT_SIDE + column;
                for group in 0..self.groups_per_bundle {
                    let filters =
                        Slice::F32(&filters[column * pitch + group * group_width * k.len()..]);
                    let b = BPanels::ungrouped(filters, k.len() * LINE);
                    let product =
                        Product::new(self.problem.cpu, b, segments, group_width, Prefetch::Nothing);
                    let inputs =
                        &buffers.inputs[point * from.point + group * self.matrix.src_channels..];
                    let products = &mut buffers.products[point * to.point + group * group_width..];
                    for strip in blocks(0..tiles, STRIP) {
                        let inputs = Slice::F32(&inputs[strip.start * from.tile..]);
                        let a = AStrip::even(inputs, strip.len(), from.tile);
                        let c = &mut products[strip.start * to.tile..];
                        product.multiply_into(a, c, to.tile, LINE, k.start > 0);
                    }
                }
            }
        }
    }

    /// The inputs of a bundle.
    fn source<'a>(&self, input: Slice<'a>, shapes: &Shapes, bundle: usize) -> TileSource<'a> {
        let [_, height, width] = self.problem.geometry.axes;
        let origin = |axis: Axis| match self.problem.direction {
            Direction::Forward => -(axis.padding as isize),
            Direction::Backward => axis.padding as isize - 2,
        };
        let channels = self.bundle_src_channels();
        TileSource {
            data: input,
            shape: shapes.src,
            channels: bundle * channels..(bundle + 1) * channels,
            top: origin(height),
            left: origin(width),
        }
    }

    /// Takes the products of `tiles` back from the points, and stores them at `channels`.
    ///
    /// # Safety
    /// Nothing else may access those elements of the output.
    unsafe fn finish(
        &self,
        sink: &Sink<'_>,
        tiling: Tiling,
        tiles: Range<usize>,
        channels: Range<usize>,
        bias: Option<Slice<'_>>,
        buffers: &mut PointBuffers<'_>,
    ) {
        let cpu = self.problem.cpu;
        let wide_bias = &mut [0.0; WINOGRAD_NC][..channels.len().next_multiple_of(LINE)];
        if let Some(bias) = bias {
            convert(cpu, bias.skip(channels.start).head(channels.len()), SliceMut::F32(wide_bias));
        }
        let spacing = self.product_spacing(tiles.len());
        let mut rows = [OutputRow::default(); TILE_PIXELS];
        for (index, tile) in tiles.enumerate() {
            let products = &buffers.products[index * spacing.tile..];
            let rows =
                tiling.outputs(cpu, tile, products, spacing, wide_bias, buffers.outputs, &mut rows);
            // SAFETY: the caller's promise.
            unsafe { sink.finish(buffers.outputs, rows, channels.clone()) };
        }
    }

    /// Tasks that fill the workers. The cuts change no sum's order.
    fn cut(&self, all_tiles: usize, workers: usize) -> TaskSize {
        const TILE_UNIT: usize = STRIP / 2;
        let all_columns = self.bundle_columns();
        let mut tiles = even_block(all_tiles, WINOGRAD_TILES, TILE_UNIT);
        let mut columns = all_columns.next_multiple_of(WINOGRAD_NC);
        loop {
            let tasks = self.bundles() * all_tiles.div_ceil(tiles) * all_columns.div_ceil(columns);
            if tasks.is_multiple_of(workers) || tasks >= tuning::TASKS_PER_WORKER * workers {
                break;
            }
            // Cutting the columns repeats the inputs' transform, and cutting the tiles the filters'.
            if columns > 2 * WINOGRAD_NC || columns > WINOGRAD_NC && tiles <= 3 * STRIP {
                columns = even_block(all_columns, columns - WINOGRAD_NC, WINOGRAD_NC);
            } else if tiles > STRIP {
                tiles = even_block(all_tiles, tiles - TILE_UNIT, TILE_UNIT);
            } else if tasks < workers && columns > LINE && self.groups_per_bundle == 1 {
                columns /= 2;
            } else {
                break;
            }
        }
        TaskSize { tiles, columns }
    }
}

impl DataKernel for WinogradConv {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        self.buffer_lens().into_iter().fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
    }

    fn prepared_len(&self) -> usize {
        let blocks = self.bundles() * self.bundle_columns().div_ceil(WINOGRAD_NC);
        let len = blocks * self.prepared_block_len();
        if len <= tuning::WINOGRAD_MAX_PREPARED { len } else { 0 }
    }

    fn prepare(&self, weights: Slice<'_>, prepared: &mut [f32]) {
        let per_bundle = self.bundle_columns().div_ceil(WINOGRAD_NC);
        for (index, to) in prepared.chunks_exact_mut(self.prepared_block_len()).enumerate() {
            let columns = block(self.bundle_columns(), WINOGRAD_NC, index % per_bundle);
            let block = FilterBlock { weights, prepared: &[], bundle: index / per_bundle, columns };
            for ((k, row), to) in
                self.steps().zip(to.chunks_exact_mut(INPUT_SIDE * self.filter_pitch()))
            {
                self.transform_filters(&block, k, row, to);
            }
        }
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let shapes = self.problem.check(&call);
        let cpu = self.problem.cpu;
        let DataCall { batch, input, weights, prepared, output, epilogue } = call;
        let (bias, epilogue) = epilogue.split_bias();
        let sink = Sink::new(cpu, output, epilogue);
        let transform = cpu.typed_passes(input.dtype()).winograd.inputs;

        let tiling = Tiling { covered: shapes.dst };
        let workers = resources.workers_for(self.problem.with_batch(batch).cycles() / 4);
        let size = self.cut(tiling.len(), workers);
        let tile_parts = tiling.len().div_ceil(size.tiles);
        let column_parts = self.bundle_columns().div_ceil(size.columns);
        let tasks = self.bundles() * tile_parts * column_parts;
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            let mut buffers = self.buffers(&mut scratch);
            let mut transformed_inputs = None;
            for task in tasks {
                let inputs = task / column_parts;
                let bundle = inputs / tile_parts;
                let tiles = block(tiling.len(), size.tiles, inputs % tile_parts);
                if transformed_inputs.replace(inputs) != Some(inputs) {
                    let source = self.source(input, &shapes, bundle);
                    let spacing = self.input_spacing(tiles.len());
                    tiling.to_points(transform, &source, tiles.clone(), spacing, buffers.inputs);
                }
                let own_columns = block(self.bundle_columns(), size.columns, task % column_parts);
                for columns in blocks(own_columns, WINOGRAD_NC) {
                    let channels = shifted(&columns, bundle * self.bundle_columns());
                    let filters = FilterBlock { weights, prepared, bundle, columns };
                    self.multiply(tiles.len(), &filters, &mut buffers);
                    // SAFETY: tasks differ in their tiles or their channels.
                    unsafe {
                        self.finish(&sink, tiling, tiles.clone(), channels, bias, &mut buffers)
                    };
                }
            }
        });
    }
}
