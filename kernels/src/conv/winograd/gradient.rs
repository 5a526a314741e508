//! The weight gradient. At each point it is a product whose sum runs over the tiles.
//!
//! ```text
//! for each split of the tiles, each bundle of groups, plane, and block of channels:   a task
//!     for each KC tiles:
//!         take their inputs to the points
//!         for each NC destination channels: take those gradients to the points
//!             for each MC source channels: a product at each point, and then take those back to taps
//! ```

use std::ops::Range;

use super::band::{BAND_LEN, TileSource, TileValues, sweep};
use super::choice::{self, groups_per_bundle};
use super::tiles::{Plane, Spacing, Tiling};
use crate::conv::blocks::{GradientBlock, GradientBlocks, MatrixSize, split_shape};
use crate::conv::geometry::Direction;
use crate::conv::gradient::{GradientKernel, SplitKernel, Splits};
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning::{self, WINOGRAD_GRADIENT_KC, WINOGRAD_GRADIENT_MC, WINOGRAD_NC};
use crate::gemm::{AStrip, BPanels, CStrip, Groups, Prefetch, Product, Segments};
use crate::micro::copy::Loop;
use crate::micro::gemm::{RowTable, STRIP, Segment};
use crate::micro::winograd::{Finish, Pitches, Sweep};
use crate::ranges::blocks;
use crate::{Cpu, LINE, Resources, ScratchSize, Slice};

#[derive(Debug)]
pub(in crate::conv) struct WinogradGradient {
    problem: Problem,
    matrix: GroupMatrix,
    tiling: Tiling,
    /// With more than one, a block is a whole bundle.
    groups_per_bundle: usize,
    /// See [`choice::pixel_cpu`].
    pixel_cpu: Cpu,
}

/// The distance between the taps of filters that are transformed along one axis: an odd number of lines.
const TAP_PITCH: usize = (WINOGRAD_GRADIENT_MC | 1) * LINE;

/// Some rows of one panel of a gradient, at the taps of a plane.
struct TapPanel {
    /// Of the first row at tap 0, among all the splits' copies.
    start: usize,
    plane: Plane,
    rows: usize,
    columns: usize,
}

/// Something for each operand of the products at the points.
struct AtPoints<T> {
    inputs: T,
    gradients: T,
    products: T,
}

/// A worker's scratch.
struct GradientBuffers<'a> {
    at_points: AtPoints<&'a mut [f32]>,
    /// For tiles, or filters, that are transformed along one axis.
    band: &'a mut [f32],
}

impl WinogradGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let (matrix, tiling) = choice::offer(problem, GroupMatrix::of_gradient(problem), true)?;
        let groups_per_bundle =
            if matrix.src_channels <= WINOGRAD_NC { groups_per_bundle(problem) } else { 1 };
        let pixel_cpu = choice::pixel_cpu(problem, groups_per_bundle)?;
        let kernel =
            WinogradGradient { problem: *problem, matrix, tiling, groups_per_bundle, pixel_cpu };
        // A source channel is four times the work of a row of the direct kernel's.
        let shape = split_shape(
            problem,
            &matrix,
            4 * tiling.planes() * matrix.src_channels,
            kernel.scratch(),
        );
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn spacings(&self, tiles: usize) -> AtPoints<Spacing> {
        let src_channels = self.groups_per_bundle * self.matrix.src_channels;
        let columns = (self.groups_per_bundle * self.matrix.columns).min(WINOGRAD_NC);
        AtPoints {
            inputs: Spacing::panels(tiles, src_channels.min(tuning::WINOGRAD_GRADIENT_TASK_ROWS)),
            gradients: Spacing::panels(tiles, columns),
            products: Spacing::panels(WINOGRAD_GRADIENT_MC, columns),
        }
    }

    /// The lengths of the inputs, the gradients, the products and the band.
    fn buffer_lens(&self) -> [usize; 4] {
        let AtPoints { inputs, gradients, products } = self.spacings(WINOGRAD_GRADIENT_KC);
        let points = self.tiling.points();
        let taps = self.tiling.height().points() * self.tiling.width().taps * TAP_PITCH;
        [
            points * inputs.point,
            points * gradients.point,
            points * products.point,
            taps.max(BAND_LEN),
        ]
    }

    fn scratch(&self) -> ScratchSize {
        self.buffer_lens().into_iter().fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
    }

    /// Adds the products of `tiles` to `block`, or starts it with them if `is_first`.
    ///
    /// # Safety
    /// Nothing else may access the block.
    unsafe fn add(
        &self,
        splits: &Splits<'_>,
        block: &GradientBlock,
        tiles: Range<usize>,
        is_first: bool,
        GradientBuffers { at_points, band }: &mut GradientBuffers<'_>,
    ) {
        let Splits { cpu, shapes, .. } = *splits;
        let spacings = self.spacings(tiles.len());
        let plane = self.tiling.plane(block.group % self.tiling.planes(), Direction::Forward);
        let first_group = block.group / self.tiling.planes() * self.groups_per_bundle;
        let last_group = first_group + self.groups_per_bundle - 1;
        let in_bundle = |channels: &Range<usize>, per_group: usize| {
            first_group * per_group + channels.start..last_group * per_group + channels.end
        };
        let inputs = TileSource {
            cpu: self.pixel_cpu,
            data: splits.input,
            shape: shapes.src,
            channels: in_bundle(&block.rows, self.matrix.src_channels),
            values: TileValues::Inputs(plane),
        };
        self.tiling.to_points(cpu, &inputs, tiles.clone(), spacings.inputs, band, at_points.inputs);
        for columns in blocks(block.columns.clone(), WINOGRAD_NC) {
            let gradients = TileSource {
                cpu: self.pixel_cpu,
                data: splits.output,
                shape: shapes.dst,
                channels: in_bundle(&columns, self.matrix.columns),
                values: TileValues::OutputGradients,
            };
            self.tiling.to_points(
                cpu,
                &gradients,
                tiles.clone(),
                spacings.gradients,
                band,
                at_points.gradients,
            );
            for group in 0..self.groups_per_bundle {
                for rows in blocks(block.rows.clone(), WINOGRAD_GRADIENT_MC) {
                    let first_input =
                        group * self.matrix.src_channels + rows.start - block.rows.start;
                    let inputs = first_input..first_input + rows.len();
                    self.multiply(
                        tiles.len(),
                        inputs,
                        group * self.matrix.columns,
                        columns.len(),
                        at_points,
                    );
                    for (index, columns) in blocks(columns.clone(), LINE).enumerate() {
                        let start = block.split * splits.weights_len
                            + self.matrix.start(first_group + group, columns.start)
                            + rows.start * LINE;
                        let panel =
                            TapPanel { start, plane, rows: rows.len(), columns: columns.len() };
                        let products = &at_points.products[index * spacings.products.line..];
                        // SAFETY: these rows, columns and taps are the block's.
                        unsafe { self.add_taps(splits, products, &panel, is_first, band) };
                    }
                }
            }
        }
    }

    /// Takes the `products` of a panel back from the points.
    ///
    /// # Safety
    /// Nothing else may access the panel.
    unsafe fn add_taps(
        &self,
        splits: &Splits<'_>,
        products: &[f32],
        panel: &TapPanel,
        is_first: bool,
        band: &mut [f32],
    ) {
        let (height, width) = (self.tiling.height(), self.tiling.width());
        let kernels = &splits.cpu.f32_passes().winograd.tap_gradients;
        let point = self.spacings(0).products.point;
        let len = panel.rows * LINE;
        let band_row = width.taps * TAP_PITCH;
        let rows = Loop { count: height.points(), from: width.points() * point, to: band_row };
        let across =
            sweep(rows, len, Pitches { from: point, to: TAP_PITCH }, width.points(), width.taps);
        kernels[width].run(&across, Slice::F32(products), band);
        if panel.columns < LINE {
            // No product was computed there, and the gradient's padding must be zero. Masks spare a call of
            // `memset` for each line.
            let masks: [u32; LINE] =
                std::array::from_fn(|lane| if lane < panel.columns { u32::MAX } else { 0 });
            for line in band[..height.points() * band_row].as_chunks_mut::<LINE>().0 {
                *line = std::array::from_fn(|i| f32::from_bits(line[i].to_bits() & masks[i]));
            }
        }

        let tap = self.matrix.src_channels * LINE;
        let columns = Loop { count: width.taps, from: TAP_PITCH, to: tap };
        let pitches = Pitches { from: band_row, to: self.tiling.kernel_width() * tap };
        let finish = if is_first { Finish::Store } else { Finish::Add };
        let down = Sweep { finish, ..sweep(columns, len, pitches, height.points(), height.taps) };
        let start = panel.start + panel.plane.first_tap * tap;
        // SAFETY: the caller's promise.
        unsafe {
            kernels[height]
                .run_into(&down, Slice::F32(band), |len| splits.weights.pointer(start..start + len))
        };
    }

    /// At every point, multiplies some channels of the transformed `inputs` by `columns` channels of the
    /// transformed gradients, from `first_column` on.
    fn multiply(
        &self,
        tiles: usize,
        inputs: Range<usize>,
        first_column: usize,
        columns: usize,
        buffers: &mut AtPoints<&mut [f32]>,
    ) {
        let AtPoints { inputs: a_spacing, gradients: b_spacing, products: c_spacing } =
            self.spacings(tiles);
        let mut strips = [RowTable::default(); WINOGRAD_GRADIENT_MC / STRIP];
        let strips = &mut strips[..inputs.len().div_ceil(STRIP)];
        for (index, channel) in inputs.enumerate() {
            let offset = channel / LINE * a_spacing.line + channel % LINE;
            strips[index / STRIP].extend(offset, 0, 1);
        }
        let segment = Segment { a: 0, b: 0, len: tiles };
        let segments = Segments::new(segment.as_list(), LINE, LINE);

        let gradients = &buffers.gradients[first_column / LINE * b_spacing.line..];
        let b = BPanels::ungrouped(Slice::F32(gradients), b_spacing.line);
        let points = Groups { count: self.tiling.points(), a: a_spacing.point, b: b_spacing.point };
        let product = Product::new(self.problem.cpu, b, segments, columns, Prefetch::Nothing)
            .for_any_rows()
            .for_groups(points);
        for (index, table) in strips.iter().enumerate() {
            let a = AStrip { data: Slice::F32(buffers.inputs), table, pitch: 1 };
            let c = CStrip {
                data: &mut buffers.products[index * STRIP * LINE..],
                pitch: LINE,
                panel_stride: c_spacing.line,
                group_stride: c_spacing.point,
            };
            product.multiply_into(a, c, false);
        }
    }
}

impl SplitKernel for WinogradGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let dst = splits.shapes.dst;
        let tiles = self.tiling.len(dst.batch);
        let workers = resources.workers_for(self.problem.with_batch(dst.batch).cycles() / 4);
        let bundles = self.problem.geometry.groups / self.groups_per_bundle;
        let whole = MatrixSize { rows: self.matrix.src_channels, columns: self.matrix.columns };
        let max = MatrixSize {
            rows: tuning::WINOGRAD_GRADIENT_TASK_ROWS,
            columns: tuning::WINOGRAD_GRADIENT_TASK_COLUMNS,
        };
        let row_unit = if self.groups_per_bundle > 1 { whole.rows } else { 2 * LINE };
        let cut = GradientBlocks::new(
            bundles * self.tiling.planes(),
            whole,
            max,
            row_unit,
            splits.count,
            workers,
        );
        let bytes = self.scratch().per_worker();
        resources.share(workers, splits.count * cut.len(), bytes, &|tasks, mut scratch| {
            let [inputs, gradients, products, band] =
                self.buffer_lens().map(|len| scratch.take(len));
            let mut buffers =
                GradientBuffers { at_points: AtPoints { inputs, gradients, products }, band };
            for task in tasks {
                let block = cut.get(task);
                block.for_each_run(splits, tiles, WINOGRAD_GRADIENT_KC, &mut |run, is_first| {
                    // SAFETY: each task has a block of its own.
                    unsafe {
                        self.add(splits, &block, run.clone(), is_first, &mut buffers);
                        block.sum_bias(splits, run, tiles, is_first);
                    }
                });
            }
        });
    }
}
