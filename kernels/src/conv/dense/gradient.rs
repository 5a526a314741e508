//! The weight gradient: for a run of pixels at a time, a few values of each window times the
//! output's gradient, both copied to where the first-level cache can hold them.

use std::cell::Cell;
use std::ops::Range;

use super::Matrix;
use super::windows::{CHUNK, Windows};
use crate::conv::blocks::{Block, Blocks, split_shape};
use crate::conv::gradient::{Share, SplitKernel, Splits};
use crate::conv::{GradientKernel, Offer, Problem};
use crate::data::typed;
use crate::gemm::{
    Fetch, Lhs, Product, Rhs, STRIP, Segment, Segments, Target, copy_rows, pair_rows,
};
use crate::parallel::{blocks, even_block, part};
use crate::scratch::as_halves;
use crate::simd::{Backend, dispatch};
use crate::{Kind, LINE, Resources, ScratchSize, Slice};

/// The most pixels that a tile runs through before it adds to the gradient.
const PIXELS: usize = 192;

/// The most rows and columns in a task.
const LARGEST: [usize; 2] = [24 * CHUNK, 16 * LINE];

#[derive(Debug)]
pub(in crate::conv) struct DenseGradient {
    problem: Problem,
    matrix: Matrix,
}

impl DenseGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = DenseGradient { problem: *problem, matrix: Matrix::of(problem, false) };
        let shape = split_shape(problem, &kernel.matrix, kernel.matrix.rows, kernel.scratch());
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    /// Whether each two pixels are multiplied as a bf16 pair.
    fn pairs_pixels(&self) -> bool {
        let Problem { cpu, kind, .. } = self.problem;
        kind == Kind::Bf16 && cpu.has_fast_pairs() && !self.matrix.is_narrow()
    }

    fn panels_len(&self) -> usize {
        PIXELS * self.matrix.columns.next_multiple_of(LINE).min(LARGEST[1])
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(PIXELS * CHUNK).and_each::<f32>(self.panels_len())
    }

    /// Adds the products of `pixels` to `block`, or starts it with them if `first`.
    ///
    /// # Safety
    /// Nothing else may access the block.
    unsafe fn add(
        &self,
        splits: &Splits<'_>,
        block: &Block,
        pixels: Range<usize>,
        first: bool,
        [values, panels]: [&mut [f32]; 2],
    ) {
        let (DenseGradient { problem: Problem { cpu, geometry, .. }, matrix }, pitch) =
            (self, splits.sides.written.channels);
        let (cpu, count, columns) = (*cpu, pixels.len(), block.columns.len());
        let pairs = self.pairs_pixels();
        if count > 0 {
            let from = splits
                .output
                .skip(pixels.start * pitch + block.group * matrix.columns + block.columns.start);
            dispatch!(cpu, simd => typed!(from, from => copy_rows(
                simd.line(),
                from,
                pitch,
                [count, columns],
                panels
            )));
            if pairs {
                let filled = panels.chunks_mut(count * LINE).take(columns.div_ceil(LINE));
                filled.for_each(|panel| pair_rows(cpu, panel, LINE));
            }
        }
        let windows = Windows {
            cpu,
            geometry,
            input: splits.input,
            shape: splits.sides.read,
            group: block.group,
        };
        // The elements in the place of one f32.
        let per_lane = 1 + usize::from(pairs);
        let segment =
            &[Segment { a: 0, b: 0, len: count.next_multiple_of(per_lane) }][..count.min(1)];
        let start = block.split * matrix.start(geometry.groups, 0)
            + matrix.start(block.group, block.columns.start);
        let rhs =
            Rhs { data: operand(panels, pairs), panel_stride: count * LINE * per_lane, pairs };
        // The strips share out the fetching of the next pixels' gradients, if those are adjacent.
        let size = splits.output.kind().bytes();
        let share = (count * pitch * size).div_ceil(block.rows.len().div_ceil(STRIP));
        let is_far = columns == pitch && splits.sides.written.len() * size >= cpu.l2_bytes();
        let fetch = if is_far { Fetch::Run(share) } else { Fetch::Nothing };
        let ahead = Cell::new(splits.output.address(pixels.end * pitch));
        // Multiplies the rows of `data` that `product`'s segments describe.
        let add_rows = |product: &Product<'_>, data: Slice<'_>, all: Range<usize>| {
            for rows in blocks(all.clone(), STRIP) {
                let last_panel = start + (columns - 1) / LINE * LINE * matrix.rows;
                let to =
                    splits.weights.pointer(start + rows.start * LINE..last_panel + rows.end * LINE);
                let target = Target::plain(to, rows.len(), LINE, matrix.rows * LINE, !first);
                // SAFETY: `pointer` checked the range, and the elements that are written are the block's.
                unsafe {
                    if first && columns % LINE > 0 {
                        splits
                            .weights
                            .f32_part(last_panel + rows.start * LINE..last_panel + rows.end * LINE)
                            .fill(0.0);
                    }
                    product.multiply(
                        Lhs::even(
                            data.skip((rows.start - all.start) * per_lane),
                            rows.len(),
                            per_lane,
                        ),
                        ahead.replace(ahead.get().wrapping_add(share)),
                        &target,
                    );
                }
            }
        };
        if self.reads_in_place(windows.step()) {
            let mut list = [Segment::default(); PIXELS];
            for tap in block.rows.start / matrix.reads..block.rows.end.div_ceil(matrix.reads) {
                let rows = block.rows.start.max(tap * matrix.reads)
                    ..block.rows.end.min((tap + 1) * matrix.reads);
                let segments = Segments::new(
                    windows.segments(pixels.clone(), tap, &mut list),
                    windows.step(),
                    LINE,
                );
                add_rows(
                    &Product::new(cpu, rhs, segments, columns, fetch),
                    splits.input.skip(rows.start % matrix.reads),
                    rows,
                );
            }
            return;
        }
        for chunk in blocks(block.rows.clone(), CHUNK) {
            windows.copy(pixels.clone(), chunk.clone(), values);
            if pairs {
                pair_rows(cpu, &mut values[..count * CHUNK], CHUNK);
            }
            if !matrix.is_narrow() {
                add_rows(
                    &Product::new(cpu, rhs, Segments::new(segment, CHUNK, LINE), columns, fetch),
                    operand(values, pairs),
                    chunk,
                );
                continue;
            }
            // The few channels of the output are the rows, and the vectors run along the window.
            let (lhs, rhs) = (
                Lhs::even(rhs.data, columns, 1),
                Rhs { data: Slice::F32(values), panel_stride: LINE, pairs: false },
            );
            let product = Product::new(
                cpu,
                rhs,
                Segments::new(segment, LINE, CHUNK),
                chunk.len(),
                Fetch::Nothing,
            );
            let to = splits
                .weights
                .pointer(start + chunk.start..start + (columns - 1) * matrix.rows + chunk.end);
            // SAFETY: as above.
            unsafe {
                product.multiply(
                    lhs,
                    std::ptr::null(),
                    &Target::plain(to, columns, matrix.rows, LINE, !first),
                )
            };
        }
    }

    /// Whether windows that are `step` apart are best not copied. Long steps crowd a few sets of the
    /// cache, and short rows make short segments.
    fn reads_in_place(&self, step: usize) -> bool {
        let Problem { kind, geometry, .. } = self.problem;
        let long_runs = geometry.axes[2].output >= STRIP || geometry.taps() == 1;
        kind == Kind::F32
            && !self.matrix.is_narrow()
            && self.matrix.reads >= LINE
            && long_runs
            && step <= 256
    }
}

fn operand(lanes: &mut [f32], pairs: bool) -> Slice<'_> {
    if pairs { Slice::Bf16(as_halves(lanes)) } else { Slice::F32(lanes) }
}

impl SplitKernel for DenseGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (Matrix { rows, columns, .. }, written) = (self.matrix, splits.sides.written);
        let workers = resources.workers_for(self.problem.with_batch(written.batch).cycles());
        let cut = Blocks::new(
            self.problem.geometry.groups,
            [rows, columns],
            [LARGEST[0], LARGEST[1]],
            CHUNK,
            [splits.count, workers],
        );
        resources.share(
            workers,
            splits.count * cut.len(),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let (values, panels) =
                    (scratch.take(PIXELS * CHUNK), scratch.take(self.panels_len()));
                for block in tasks.map(|task| cut.get(task)) {
                    let own = part(written.pixels(), splits.count, block.split);
                    let runs = blocks(own.clone(), even_block(own.len(), PIXELS, 1));
                    for pixels in runs.chain(own.is_empty().then(|| own.clone())) {
                        let first = pixels.start == own.start;
                        // SAFETY: each task has a block of its own.
                        unsafe {
                            self.add(splits, &block, pixels.clone(), first, [values, panels]);
                            block.sum_bias(
                                splits,
                                Share { part: pixels, whole: written.pixels() },
                                first,
                            );
                        }
                    }
                }
            },
        );
    }
}
