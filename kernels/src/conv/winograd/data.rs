//! Forward and backward-data passes.
//!
//! ```text
//! for each bundle of groups, some tiles, and some destination channels:       a task
//!     take the tiles' inputs to the points                                    in the second-level cache
//!     for each NC channels:
//!         for each plane, KC source channels, and row of points:
//!             take those filters there, unless they were prepared             in the first-level cache
//!             for each point: a product whose rows are the tiles
//!         take each tile's products back, and finish its pixels
//! ```

use std::ops::Range;

use super::band::{BAND_LEN, TileSource, TileTarget, TileValues};
use super::choice::{self, groups_per_bundle};
use super::tiles::{Spacing, Tiling};
use crate::conv::geometry::Direction;
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning::{self, WINOGRAD_NC, WINOGRAD_TILES};
use crate::epilogue::Sink;
use crate::format::{Image, WeightFormat};
use crate::gemm::{AStrip, BPanels, CStrip, Groups, Prefetch, Product, Segments};
use crate::micro::gemm::{RowTable, STRIP, Segment, strips};
use crate::micro::winograd::{FilterRow, MAX_POINTS, Scheme};
use crate::ranges::{block, blocks, even_block, shifted};
use crate::runtime::{Side, balanced_block};
use crate::{Cpu, DataType, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct WinogradConv {
    problem: Problem,
    matrix: GroupMatrix,
    tiling: Tiling,
    /// The source channels whose filters are transformed together.
    kc: usize,
    groups_per_bundle: usize,
    /// See [`choice::pixel_cpu`].
    pixel_cpu: Cpu,
}

/// A worker's scratch.
struct PointBuffers<'a> {
    inputs: &'a mut [f32],
    products: &'a mut [f32],
    /// At one row of points.
    filters: &'a mut [f32],
    bands: &'a mut [f32],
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

/// Some source channels of a plane, at one row of points.
struct Step {
    plane: usize,
    k: Range<usize>,
    row: usize,
}

/// The size of a task.
#[derive(Clone, Copy)]
struct TaskSize {
    tiles: usize,
    columns: usize,
}

impl WinogradConv {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let (matrix, tiling) = choice::offer(problem, GroupMatrix::of_weights(problem), false)?;
        // Shorter sums err less, which makes up for the transforms with the most points.
        let max_kc =
            tuning::WINOGRAD_KC / if tiling.points() == MAX_POINTS * MAX_POINTS { 2 } else { 1 };
        let kc = even_block(matrix.src_channels, max_kc, 2);
        let groups_per_bundle = groups_per_bundle(problem);
        let pixel_cpu = choice::pixel_cpu(problem, groups_per_bundle)?;
        Ok(Box::new(WinogradConv {
            problem: *problem,
            matrix,
            tiling,
            kc,
            groups_per_bundle,
            pixel_cpu,
        }))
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

    /// The distance between the planes of a tile's inputs.
    fn plane_pitch(&self) -> usize {
        self.bundle_src_channels().next_multiple_of(LINE)
    }

    fn input_spacing(&self, tiles: usize) -> Spacing {
        Spacing::rows(tiles, self.tiling.planes() * self.plane_pitch())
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
        self.steps() * self.filter_row_len()
    }

    fn all_filters_len(&self) -> usize {
        self.bundles() * self.bundle_columns().div_ceil(WINOGRAD_NC) * self.prepared_block_len()
    }

    /// Whether the filters are so few, and the tasks so many, that they are best transformed once.
    fn prepares_in_each_call(&self) -> bool {
        let tiles = self.tiling.len(self.problem.geometry.batch);
        tiles >= 4 * WINOGRAD_TILES && self.all_filters_len() <= tuning::WINOGRAD_SHARED_FILTERS
    }

    /// The lengths of the [`PointBuffers`], in their order.
    fn buffer_lens(&self) -> [usize; 4] {
        let tiles = self.tiling.len(self.problem.geometry.batch).min(WINOGRAD_TILES);
        [
            self.tiling.points() * self.input_spacing(tiles).point,
            self.tiling.points() * self.product_spacing(tiles).point,
            self.filter_row_len(),
            2 * BAND_LEN,
        ]
    }

    /// The schemes from one row of points to the next, and along each. A lone column counts as a row.
    fn filter_schemes(&self) -> (Scheme, Scheme) {
        match (self.tiling.height(), self.tiling.width()) {
            (height, Scheme::DIRECT) => (Scheme::DIRECT, height),
            schemes => schemes,
        }
    }

    /// The room for the filters of a [`Step`].
    fn filter_row_len(&self) -> usize {
        self.filter_schemes().1.points() * self.filter_pitch()
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> PointBuffers<'a> {
        let [inputs, products, filters, bands] = self.buffer_lens().map(|len| scratch.take(len));
        PointBuffers { inputs, products, filters, bands }
    }

    /// The steps in a block of columns.
    fn steps(&self) -> usize {
        let k_blocks = self.matrix.src_channels.div_ceil(self.kc);
        self.tiling.planes() * k_blocks * self.filter_schemes().0.points()
    }

    fn step(&self, index: usize) -> Step {
        let rows = self.filter_schemes().0.points();
        let k_blocks = self.matrix.src_channels.div_ceil(self.kc);
        let k = block(self.matrix.src_channels, self.kc, index / rows % k_blocks);
        Step { plane: index / rows / k_blocks, k, row: index % rows }
    }

    /// Evaluates a block's filters for one step.
    fn transform_filters(&self, block: &FilterBlock<'_>, step: &Step, to: &mut [f32]) {
        let format = WeightFormat { dtype: block.weights.dtype(), k_group: self.matrix.k_group() };
        let (down, along) = self.filter_schemes();
        let transform = self.problem.cpu.gemm(format).winograd_filters[along];
        let flipped = self.problem.direction == Direction::Backward;
        let tap_step =
            if self.tiling.width() == Scheme::DIRECT { self.tiling.kernel_width() } else { 1 };
        let first_tap = self.tiling.plane(step.plane, self.problem.direction).first_tap;
        let mut terms = [(0, 0.0); MAX_POINTS];
        let mut count = 0;
        for tap in 0..down.taps {
            let factor = down.tap_factor(step.row, tap);
            let stored = if flipped { down.taps - 1 - tap } else { tap };
            terms[count] = (first_tap + stored * self.tiling.kernel_width(), factor);
            count += usize::from(factor != 0.0);
        }
        for (index, columns) in blocks(block.columns.clone(), LINE).enumerate() {
            let start = self.matrix.start(block.bundle * self.groups_per_bundle, columns.start);
            let data = block.weights.skip(start);
            let row = FilterRow {
                data,
                channels: self.matrix.src_channels,
                terms: &terms[..count],
                tap_step,
                flipped,
            };
            let to = &mut to[index * step.k.len() * LINE..];
            transform(&row, step.k.clone(), to, self.filter_pitch());
        }
    }

    /// Makes the prepared filters of one step, which are numbered through all blocks.
    fn prepare_step(&self, weights: Slice<'_>, index: usize, to: &mut [f32]) {
        let per_bundle = self.bundle_columns().div_ceil(WINOGRAD_NC);
        let number = index / self.steps();
        let columns = block(self.bundle_columns(), WINOGRAD_NC, number % per_bundle);
        let block = FilterBlock { weights, prepared: &[], bundle: number / per_bundle, columns };
        self.transform_filters(&block, &self.step(index % self.steps()), to);
    }

    /// Multiplies the inputs of `tiles` by one block of filters, at every point.
    fn multiply(&self, tiles: usize, block: &FilterBlock<'_>, buffers: &mut PointBuffers<'_>) {
        let from = self.input_spacing(tiles);
        let to = self.product_spacing(tiles);
        let pitch = self.filter_pitch();
        let group_width = block.columns.len().next_multiple_of(LINE) / self.groups_per_bundle;
        let blocks_before = block.bundle * self.bundle_columns().div_ceil(WINOGRAD_NC)
            + block.columns.start / WINOGRAD_NC;
        let mut strips = strips(0..tiles, tuning::LONG_STRIP_ROWS)
            .map(|strip| (strip.start, RowTable::even(0, 1, strip.len())));
        let tables = [strips.next(), strips.next()];
        let points_in_row = self.filter_schemes().1.points();
        let columns = block.columns.len() / self.groups_per_bundle;
        let columns = columns
            .next_multiple_of(self.problem.cpu.gemm(WeightFormat::ungrouped(DataType::F32)).lanes);
        // Where there is no long strip, one call of a tile goes through a row of points instead.
        let count = if tiles < 2 * STRIP { points_in_row } else { 1 };
        let points = Groups { count, a: from.point, b: pitch };
        for index in 0..self.steps() {
            let step = self.step(index);
            let Step { plane, ref k, row } = step;
            let filters = if block.prepared.is_empty() {
                self.transform_filters(block, &step, buffers.filters);
                &*buffers.filters
            } else {
                let start =
                    blocks_before * self.prepared_block_len() + index * self.filter_row_len();
                &block.prepared[start + block.columns.start % WINOGRAD_NC * k.len()..]
            };
            let segment = Segment { a: plane * self.plane_pitch() + k.start, b: 0, len: k.len() };
            let segments = Segments::new(segment.as_list(), 1, LINE);
            for column in (0..points_in_row).step_by(points.count) {
                let point = row * points_in_row + column;
                for group in 0..self.groups_per_bundle {
                    let filters =
                        Slice::F32(&filters[column * pitch + group * group_width * k.len()..]);
                    let b = BPanels::ungrouped(filters, k.len() * LINE);
                    let product =
                        Product::new(self.problem.cpu, b, segments, columns, Prefetch::Nothing)
                            .for_groups(points);
                    let inputs =
                        &buffers.inputs[point * from.point + group * self.matrix.src_channels..];
                    let products = &mut buffers.products[point * to.point + group * group_width..];
                    for (first, table) in tables.iter().flatten() {
                        let data = Slice::F32(&inputs[first * from.tile..]);
                        let a = AStrip { data, table, pitch: from.tile };
                        let c = CStrip {
                            data: &mut products[first * to.tile..],
                            pitch: to.tile,
                            panel_stride: LINE,
                            group_stride: to.point,
                        };
                        product.multiply_into(a, c, plane > 0 || k.start > 0);
                    }
                }
            }
        }
    }

    /// Takes the inputs of a bundle's `tiles` to the points.
    fn transform_inputs(
        &self,
        data: Slice<'_>,
        shape: Image,
        bundle: usize,
        tiles: Range<usize>,
        buffers: &mut PointBuffers<'_>,
    ) {
        let channels = block(shape.channels, self.bundle_src_channels(), bundle);
        let spacing = self.input_spacing(tiles.len());
        for plane in 0..self.tiling.planes() {
            let values = TileValues::Inputs(self.tiling.plane(plane, self.problem.direction));
            let source =
                TileSource { cpu: self.pixel_cpu, data, shape, channels: channels.clone(), values };
            let to = &mut buffers.inputs[plane * self.plane_pitch()..];
            self.tiling.to_points(
                self.problem.cpu,
                &source,
                tiles.clone(),
                spacing,
                buffers.bands,
                to,
            );
        }
    }

    /// Tasks that fill the workers. The cuts change no sum's order.
    fn cut(&self, all_tiles: usize, workers: usize, is_prepared: bool) -> TaskSize {
        const TILE_UNIT: usize = STRIP / 2;
        let all_columns = self.bundle_columns();
        // Many tiles share the cost of transforming the filters, or of fetching them from far.
        let [inputs, products, ..] = self.buffer_lens();
        let overflows = (inputs + products) * size_of::<f32>() > self.problem.cpu.tuning().l2_bytes;
        let has_cheap_filters =
            is_prepared && self.all_filters_len() <= tuning::WINOGRAD_SHARED_FILTERS;
        let max_tiles = WINOGRAD_TILES / if overflows && has_cheap_filters { 2 } else { 1 };

        // Cutting the columns repeats the inputs' transform, and cutting the tiles the filters'.
        let tile_cost = self.problem.cpu.tuning().winograd_tile_cost as usize;
        let sides = [
            Side { len: all_tiles, max: max_tiles, unit: TILE_UNIT, overhead: tile_cost },
            Side {
                len: all_columns,
                max: usize::MAX,
                unit: WINOGRAD_NC,
                overhead: tuning::winograd_costs::FILTER as usize,
            },
        ];
        let [tiles, mut columns] = balanced_block(sides, self.bundles(), workers);
        let tile_tasks = self.bundles() * all_tiles.div_ceil(tiles);
        while self.groups_per_bundle == 1
            && (LINE + 1..=WINOGRAD_NC).contains(&columns)
            && tile_tasks * all_columns.div_ceil(columns) < workers
        {
            columns /= 2;
        }
        TaskSize { tiles, columns }
    }
}

impl DataKernel for WinogradConv {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        let filters = if self.prepares_in_each_call() { self.prepared_len() } else { 0 };
        let shared = ScratchSize::default().and_shared::<f32>(filters);
        self.buffer_lens().into_iter().fold(shared, ScratchSize::and_each::<f32>)
    }

    fn prepared_len(&self) -> usize {
        let len = self.all_filters_len();
        if len <= tuning::WINOGRAD_MAX_PREPARED { len } else { 0 }
    }

    fn prepare(&self, weights: Slice<'_>, prepared: &mut [f32]) {
        for (index, to) in prepared.chunks_exact_mut(self.filter_row_len()).enumerate() {
            self.prepare_step(weights, index, to);
        }
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let shapes = self.problem.check(&call);
        let cpu = self.problem.cpu;
        let DataCall { batch, input, weights, mut prepared, output, epilogue } = call;
        let resources = &mut resources.reborrow();
        if prepared.is_empty() && self.prepares_in_each_call() {
            let filters = resources.scratch.take(self.prepared_len());
            let (len, cycles) = (self.filter_row_len(), filters.len() / 2);
            resources.for_each_chunk(SliceMut::F32(filters), len, cycles, 0, &|index, to, _| {
                self.prepare_step(weights, index, to.f32s())
            });
            prepared = filters;
        }
        let (bias, epilogue) = epilogue.split_bias();
        let sink = Sink::new(cpu, output, epilogue).in_blocks(shapes.dst.blocks);

        let all_tiles = self.tiling.len(batch);
        let workers = resources.workers_for(self.problem.with_batch(batch).cycles() / 4);
        let size = self.cut(all_tiles, workers, !prepared.is_empty());
        let tile_parts = all_tiles.div_ceil(size.tiles);
        let column_parts = self.bundle_columns().div_ceil(size.columns);
        let tasks = self.bundles() * tile_parts * column_parts;
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            let mut buffers = self.buffers(&mut scratch);
            let mut transformed_inputs = None;
            for task in tasks {
                let inputs = task / column_parts;
                let bundle = inputs / tile_parts;
                let tiles = block(all_tiles, size.tiles, inputs % tile_parts);
                if transformed_inputs.replace(inputs) != Some(inputs) {
                    self.transform_inputs(input, shapes.src, bundle, tiles.clone(), &mut buffers);
                }
                let own_columns = block(self.bundle_columns(), size.columns, task % column_parts);
                for columns in blocks(own_columns, WINOGRAD_NC) {
                    let channels = shifted(&columns, bundle * self.bundle_columns());
                    let filters = FilterBlock { weights, prepared, bundle, columns };
                    self.multiply(tiles.len(), &filters, &mut buffers);
                    let wide_bias = &mut [0.0; WINOGRAD_NC];
                    if let Some(bias) = bias {
                        convert(
                            cpu,
                            bias.skip(channels.start).head(channels.len()),
                            SliceMut::F32(wide_bias),
                        );
                    }
                    let target = TileTarget {
                        cpu: self.pixel_cpu,
                        sink: &sink,
                        shape: shapes.dst,
                        channels,
                        bias: wide_bias,
                    };
                    let spacing = self.product_spacing(tiles.len());
                    // SAFETY: tasks differ in their tiles or their channels.
                    unsafe {
                        self.tiling.finish(
                            buffers.products,
                            spacing,
                            tiles.clone(),
                            buffers.bands,
                            &target,
                        )
                    };
                }
            }
        });
    }
}
