//! The weight gradient. At each point it is a product whose sum runs over the tiles.
//!
//! ```text
//! for each split of the tiles, each bundle of groups, and each block of channels:     a task
//!     for each KC tiles:
//!         take their inputs to the points
//!         for each NC destination channels: take those gradients to the points
//!             for each MC source channels: a product at each point, and then take those back to taps
//! ```

use std::ops::Range;

use super::choice::{self, groups_per_bundle};
use super::tiles::{TileSource, Tiling};
use crate::conv::blocks::{GradientBlock, GradientBlocks, MatrixSize, split_shape};
use crate::conv::gradient::{GradientKernel, SplitKernel, Splits};
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning::{self, WINOGRAD_GRADIENT_KC, WINOGRAD_GRADIENT_MC, WINOGRAD_NC};
use crate::gemm::{AStrip, BPanels, Prefetch, Product, Segments};
use crate::micro::gemm::{RowTable, STRIP, Segment};
use crate::micro::winograd::{POINTS, Spacing};
use crate::ranges::blocks;
use crate::{LINE, Resources, ScratchSize, Slice};

#[derive(Debug)]
pub(in crate::conv) struct WinogradGradient {
    problem: Problem,
    matrix: GroupMatrix,
    /// With more than one, a block is a whole bundle.
    groups_per_bundle: usize,
}

/// Something for each operand of the products at the points.
struct AtPoints<T> {
    inputs: T,
    gradients: T,
    products: T,
}

impl WinogradGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let matrix = choice::offer(problem, GroupMatrix::of_gradient(problem), true)?;
        let groups_per_bundle =
            if matrix.src_channels <= WINOGRAD_NC { groups_per_bundle(problem) } else { 1 };
        let kernel = WinogradGradient { problem: *problem, matrix, groups_per_bundle };
        // A source channel is four times the work of a row of the direct kernel's.
        let shape = split_shape(problem, &matrix, 4 * matrix.src_channels, kernel.scratch());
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

    fn scratch(&self) -> ScratchSize {
        let spacings = self.spacings(WINOGRAD_GRADIENT_KC);
        ScratchSize::default()
            .and_each::<f32>(spacings.inputs.len())
            .and_each::<f32>(spacings.gradients.len())
            .and_each::<f32>(spacings.products.len())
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
        buffers: &mut AtPoints<&mut [f32]>,
    ) {
        let [_, height, width] = self.problem.geometry.axes;
        let transforms = &splits.cpu.typed_passes(splits.input.dtype()).winograd;
        let tiling = Tiling { covered: splits.shapes.dst };
        let spacings = self.spacings(tiles.len());
        let first_group = block.group * self.groups_per_bundle;
        let last_group = first_group + self.groups_per_bundle - 1;
        let in_bundle = |channels: &Range<usize>, per_group: usize| {
            first_group * per_group + channels.start..last_group * per_group + channels.end
        };
        let inputs = TileSource {
            data: splits.input,
            shape: splits.shapes.src,
            channels: in_bundle(&block.rows, self.matrix.src_channels),
            top: -(height.padding as isize),
            left: -(width.padding as isize),
        };
        tiling.to_points(
            transforms.inputs,
            &inputs,
            tiles.clone(),
            spacings.inputs,
            buffers.inputs,
        );
        for columns in blocks(block.columns.clone(), WINOGRAD_NC) {
            let channels = in_bundle(&columns, self.matrix.columns);
            let gradients = TileSource {
                data: splits.output,
                shape: splits.shapes.dst,
                channels,
                top: 0,
                left: 0,
            };
            let transform = transforms.output_gradients;
            tiling.to_points(
                transform,
                &gradients,
                tiles.clone(),
                spacings.gradients,
                buffers.gradients,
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
                        buffers,
                    );
                    for (index, panel) in blocks(columns.clone(), LINE).enumerate() {
                        let start =
                            self.matrix.start(first_group + group, panel.start) + rows.start * LINE;
                        let mut taps = std::array::from_fn(|tap| {
                            let start = start + tap * self.matrix.src_channels * LINE;
                            // SAFETY: these are the block's, and each tap has a range of its own.
                            unsafe {
                                splits.weights_of(block.split, start..start + rows.len() * LINE)
                            }
                        });
                        let Spacing { line, point, .. } = spacings.products;
                        let to_taps = splits.cpu.f32_passes().winograd_tap_gradients;
                        to_taps(&buffers.products[index * line..], point, &mut taps, !is_first);
                        if panel.len() < LINE {
                            clear_padding(taps, panel.len());
                        }
                    }
                }
            }
        }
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
            // With no tiles the panels are empty, but the rows' numbers must still rise.
            let offset = channel / LINE * a_spacing.line.max(LINE) + channel % LINE;
            strips[index / STRIP].extend(offset, 0, 1);
        }
        let segment = Segment { a: 0, b: 0, len: tiles };
        let segments = Segments::new(segment.as_list(), LINE, LINE);
        let columns = columns.next_multiple_of(LINE);
        for point in 0..POINTS {
            let gradients = &buffers.gradients
                [point * b_spacing.point + first_column / LINE * b_spacing.line..];
            let b = BPanels::ungrouped(Slice::F32(gradients), b_spacing.line);
            let product = Product::new(self.problem.cpu, b, segments, columns, Prefetch::Nothing);
            let data = Slice::F32(&buffers.inputs[point * a_spacing.point..]);
            for (index, table) in strips.iter().enumerate() {
                let c = &mut buffers.products[point * c_spacing.point + index * STRIP * LINE..];
                product.multiply_into(
                    AStrip { data, table, pitch: 1 },
                    c,
                    LINE,
                    c_spacing.line,
                    false,
                );
            }
        }
    }
}

/// Zeroes all but the first `columns` of each line, which NaN in the input would otherwise reach.
fn clear_padding<const TAPS: usize>(taps: [&mut [f32]; TAPS], columns: usize) {
    for tap in taps {
        tap.chunks_exact_mut(LINE).for_each(|line| line[columns..].fill(0.0));
    }
}

impl SplitKernel for WinogradGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let dst = splits.shapes.dst;
        let tiles = Tiling { covered: dst }.len();
        let workers = resources.workers_for(self.problem.with_batch(dst.batch).cycles() / 4);
        let bundles = self.problem.geometry.groups / self.groups_per_bundle;
        let whole = MatrixSize { rows: self.matrix.src_channels, columns: self.matrix.columns };
        let max = MatrixSize {
            rows: tuning::WINOGRAD_GRADIENT_TASK_ROWS,
            columns: tuning::WINOGRAD_GRADIENT_TASK_COLUMNS,
        };
        let row_unit = if self.groups_per_bundle > 1 { whole.rows } else { 2 * LINE };
        let cut = GradientBlocks::new(bundles, whole, max, row_unit, splits.count, workers);
        let bytes = self.scratch().per_worker();
        resources.share(workers, splits.count * cut.len(), bytes, &|tasks, mut scratch| {
            let spacings = self.spacings(WINOGRAD_GRADIENT_KC);
            let mut buffers = AtPoints {
                inputs: scratch.take(spacings.inputs.len()),
                gradients: scratch.take(spacings.gradients.len()),
                products: scratch.take(spacings.products.len()),
            };
            for task in tasks {
                let block = cut.get(task);
                // SAFETY: each task has a block of its own.
                unsafe {
                    block.for_each_run(
                        splits,
                        tiles,
                        WINOGRAD_GRADIENT_KC,
                        &mut |tiles, is_first| {
                            self.add(splits, &block, tiles, is_first, &mut buffers)
                        },
                    );
                }
            }
        });
    }
}
