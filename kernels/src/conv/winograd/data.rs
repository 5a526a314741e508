//! Forward and backward-data passes.

use std::ops::Range;

use super::filters::Filters;
use super::tiles::{Source, Spacing, Tiling};
use super::{BLOCK_COLUMNS, BLOCK_TILES, bundle, suits};
use crate::conv::dense::Matrix;
use crate::conv::{DataCall, DataKernel, Direction, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::epilogue::{Row, Sink};
use crate::gemm::{Fetch, Lhs, Product, Rhs, STRIP, Segment, Segments};
use crate::parallel::{block, blocks, even_block};
use crate::{LINE, Resources, ScratchSize, Slice, SliceMut};

/// The read channels whose filters are transformed together.
const DEPTH: usize = 128;

#[derive(Debug)]
pub(in crate::conv) struct Winograd {
    problem: Problem,
    matrix: Matrix,
    depth: usize,
    /// The number of bundles of groups, and the channels that each reads and writes.
    bundles: usize,
    reads: usize,
    columns: usize,
}

impl Winograd {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let matrix = suits(problem, false)?;
        let (size, depth) = (bundle(problem), even_block(matrix.reads, DEPTH, 2));
        let (bundles, reads, columns) =
            (problem.geometry.groups / size, size * matrix.reads, size * matrix.columns);
        Ok(Box::new(Winograd { problem: *problem, matrix, depth, bundles, reads, columns }))
    }

    fn spacings(&self, tiles: usize) -> [Spacing; 2] {
        [self.reads, self.columns.min(BLOCK_COLUMNS)].map(|channels| Spacing::rows(tiles, channels))
    }

    /// The distance between the points of transformed filters.
    fn filter_pitch(&self) -> usize {
        self.depth * self.columns.next_multiple_of(LINE).min(BLOCK_COLUMNS) + LINE
    }

    /// The room for the transformed filters of one block of columns.
    fn block_len(&self) -> usize {
        self.matrix.reads.div_ceil(self.depth) * 36 * self.filter_pitch()
    }

    fn buffer_lens(&self) -> [usize; 4] {
        let covered = self.problem.direction.sides(&self.problem.geometry).written;
        let tiles = Tiling { covered }.len().min(BLOCK_TILES);
        let [inputs, products] = self.spacings(tiles).map(Spacing::len);
        [inputs, products, 6 * self.filter_pitch(), 17 * BLOCK_COLUMNS]
    }

    fn filters<'a>(
        &self,
        weights: Slice<'a>,
        bundle: usize,
        columns: &Range<usize>,
    ) -> Filters<'a> {
        Filters {
            data: weights.skip(
                self.matrix.start(bundle * (self.columns / self.matrix.columns), columns.start),
            ),
            matrix: self.matrix,
            panels: columns.len().div_ceil(LINE),
            flipped: self.problem.direction == Direction::Backward,
        }
    }

    /// Each run of read channels with each row of points, in the order of prepared filters.
    fn steps(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        blocks(0..self.matrix.reads, self.depth)
            .flat_map(|depth| (0..6).map(move |row| (depth.clone(), row)))
    }

    /// Multiplies the `inputs` of `tiles` by one block of filters, at every point.
    fn multiply(
        &self,
        tiles: usize,
        inputs: &[f32],
        (filters, (prepared, first_column)): (Filters<'_>, (&[f32], usize)),
        transformed: &mut [f32],
        products: &mut [f32],
    ) {
        let ([from, to], pitch, cpu) =
            (self.spacings(tiles), self.filter_pitch(), self.problem.cpu);
        for (step, (depth, row)) in self.steps().enumerate() {
            let transformed = if prepared.is_empty() {
                filters.evaluate(cpu, row, depth.clone(), transformed, pitch);
                &*transformed
            } else {
                &prepared[step * 6 * pitch + first_column * depth.len()..]
            };
            let (segment, panel_stride) =
                ([Segment { a: depth.start, b: 0, len: depth.len() }], depth.len() * LINE);
            let (segments, groups) =
                (Segments::new(&segment, 1, LINE), self.columns / self.matrix.columns);
            let width = filters.panels * LINE / groups;
            for (index, point) in (row * 6..row * 6 + 6).enumerate() {
                for group in 0..groups {
                    let data =
                        Slice::F32(&transformed[index * pitch + group * width * depth.len()..]);
                    let product = Product::new(
                        cpu,
                        Rhs { data, panel_stride, pairs: false },
                        segments,
                        width,
                        Fetch::Nothing,
                    );
                    let (inputs, products) = (
                        &inputs[point * from.point + group * self.matrix.reads..],
                        &mut products[point * to.point + group * width..],
                    );
                    for strip in blocks(0..tiles, STRIP) {
                        let lhs = Lhs::even(
                            Slice::F32(&inputs[strip.start * from.tile..]),
                            strip.len(),
                            from.tile,
                        );
                        product.multiply_into(
                            lhs,
                            &mut products[strip.start * to.tile..],
                            [to.tile, LINE],
                            depth.start > 0,
                        );
                    }
                }
            }
        }
    }

    /// The tiles and the columns in a task. The cuts change no sum's order.
    fn cut(&self, tiles: usize, workers: usize) -> [usize; 2] {
        let (groups, columns) = (self.bundles, self.columns);
        let mut size =
            [even_block(tiles, BLOCK_TILES, STRIP / 2), columns.next_multiple_of(BLOCK_COLUMNS)];
        loop {
            let tasks = groups * tiles.div_ceil(size[0]) * columns.div_ceil(size[1]);
            if tasks.is_multiple_of(workers) || tasks >= 8 * workers {
                return size;
            } else if size[1] > BLOCK_COLUMNS
                && (size[1] > 2 * BLOCK_COLUMNS || size[0] <= 3 * STRIP)
            {
                size[1] = even_block(columns, size[1] - BLOCK_COLUMNS, BLOCK_COLUMNS);
            } else if size[0] > STRIP {
                size[0] = even_block(tiles, size[0] - STRIP / 2, STRIP / 2);
            } else if tasks < workers && size[1] > LINE && columns == self.matrix.columns {
                size[1] /= 2;
            } else {
                return size;
            }
        }
    }
}

impl DataKernel for Winograd {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        self.buffer_lens().into_iter().fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
    }

    fn prepared_len(&self) -> usize {
        let len = self.bundles * self.columns.div_ceil(BLOCK_COLUMNS) * self.block_len();
        // Larger ones take longer to fetch than to make.
        if len <= 4 << 20 { len } else { 0 }
    }

    fn prepare(&self, weights: Slice<'_>, prepared: &mut [f32]) {
        let (per_group, pitch) = (self.columns.div_ceil(BLOCK_COLUMNS), self.filter_pitch());
        for (index, prepared) in prepared.chunks_exact_mut(self.block_len()).enumerate() {
            let filters = self.filters(
                weights,
                index / per_group,
                &block(self.columns, BLOCK_COLUMNS, index % per_group),
            );
            for ((depth, row), to) in self.steps().zip(prepared.chunks_exact_mut(6 * pitch)) {
                filters.evaluate(self.problem.cpu, row, depth, to, pitch);
            }
        }
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let ((geometry, sides), cpu) = (self.problem.check(&call), self.problem.cpu);
        let (&Winograd { reads, columns, .. }, tiling) = (self, Tiling { covered: sides.written });
        let DataCall { input, weights, prepared, output, epilogue, .. } = call;
        let (bias, epilogue) = epilogue.split_bias();
        let sink = Sink::new(cpu, output, epilogue);
        let origin = [1, 2].map(|axis| {
            match (self.problem.direction, geometry.axes[axis].padding as isize) {
                (Direction::Forward, padding) => -padding,
                (Direction::Backward, padding) => padding - 2,
            }
        });
        let workers = resources.workers_for(geometry.cycles() / 4);
        let [height, width] = self.cut(tiling.len(), workers);
        let (down, across) = (tiling.len().div_ceil(height), columns.div_ceil(width));
        resources.share(
            workers,
            self.bundles * down * across,
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let [inputs, products, transformed, sums] =
                    self.buffer_lens().map(|len| scratch.take::<f32>(len));
                let mut held = None;
                for task in tasks {
                    let (bundle, tiles) =
                        (task / across / down, block(tiling.len(), height, task / across % down));
                    let [from, to] = self.spacings(tiles.len());
                    if held.replace(task / across) != Some(task / across) {
                        let source = Source {
                            data: input,
                            shape: sides.read,
                            channels: bundle * reads..(bundle + 1) * reads,
                            origin,
                        };
                        tiling.inputs(cpu, &source, tiles.clone(), from, inputs);
                    }
                    for own in blocks(block(columns, width, task % across), BLOCK_COLUMNS) {
                        let index =
                            bundle * columns.div_ceil(BLOCK_COLUMNS) + own.start / BLOCK_COLUMNS;
                        let prepared = prepared.get(index * self.block_len()..).unwrap_or_default();
                        let prepared = (prepared, own.start % BLOCK_COLUMNS);
                        self.multiply(
                            tiles.len(),
                            inputs,
                            (self.filters(weights, bundle, &own), prepared),
                            transformed,
                            products,
                        );

                        let (channels, mut wide_bias) = (
                            bundle * columns + own.start..bundle * columns + own.end,
                            [0.0; BLOCK_COLUMNS],
                        );
                        if let Some(bias) = bias {
                            convert(
                                cpu,
                                bias.skip(channels.start).head(own.len()),
                                SliceMut::F32(&mut wide_bias),
                            );
                        }
                        let (bias, mut rows) =
                            (&wide_bias[..own.len().next_multiple_of(LINE)], [Row::default(); 16]);
                        for (index, tile) in tiles.clone().enumerate() {
                            let rows = tiling.outputs(
                                cpu,
                                tile,
                                (&products[index * to.tile..], to),
                                bias,
                                sums,
                                &mut rows,
                            );
                            // SAFETY: tasks differ in their tiles or their channels.
                            unsafe { sink.finish(sums, rows, channels.clone()) };
                        }
                    }
                }
            },
        );
    }
}
