//! The blocks, buffers and tasks of a dense layer.

use std::ops::Range;

use super::choice::Choice;
use super::matrix::MatrixBuffers;
use super::source::SourceBuffers;
use super::task::{Buffers, Task, ZeroPoints};
use crate::conv::{Axis, Direction, Grid, Phase, Shapes};
use crate::cpu::tuning::{self, BYTE_MAX_BLOCK_COLUMNS};
use crate::gemm::BatchAxis;
use crate::micro::gemm::STRIP;
use crate::micro::integer::IntegerKernel;
use crate::micro::integer::matrix::MATRIX_SIDE;
use crate::quantized::output::Output;
use crate::quantized::panels::Panels;
use crate::quantized::problem::{Arithmetic, Inputs, Problem};
use crate::quantized::weights::Matrices;
use crate::ranges::{block, even_block, part};
use crate::{DataType, Resources, ScratchSize};

#[derive(Debug)]
pub(in crate::quantized) struct Dense {
    pub(super) problem: Problem,
    pub(super) kernel: &'static IntegerKernel,
    pub panels: Panels,
    pub(super) phases: [Vec<Phase>; 3],
    /// Whether the tiles read the source in place.
    pub(super) reads_in_place: bool,
    /// Whether a copy of it has its padding along each axis.
    pub(super) is_padded: [bool; 3],
    pub(super) has_matrix_unit: bool,
    /// Whether those are worth prefetching.
    pub(super) has_large_source: bool,
    pub(super) has_large_output: bool,
    /// A block has several whole groups, or some columns of one.
    groups_per_block: usize,
    block_columns: usize,
    /// The most pixels in a task.
    pub(super) box_pixels: usize,
}

/// The columns that are finished together.
pub(super) struct Block {
    pub groups: Range<usize>,
    /// Among the padded ones of all groups.
    pub columns: Range<usize>,
    /// The same in the destination.
    pub channels: Range<usize>,
}

impl Dense {
    pub fn new(mut problem: Problem) -> Dense {
        if problem.is_pointwise() {
            // One long row has the simplest tasks.
            let pixels = problem.shapes().dst.pixels();
            problem.geometry.batch = 1;
            problem.geometry.axes = [
                Axis::ABSENT,
                Axis::ABSENT,
                Axis { input: pixels, output: pixels, ..Axis::ABSENT },
            ];
        }
        let panels = Panels::for_integers(&problem);
        let kernel = problem.integer_kernel();
        let native = if kernel.is_signed { DataType::I8 } else { DataType::U8 };
        let phases = problem.geometry.axes.map(|axis| problem.direction.phases(axis));
        let Choice { has_matrix_unit, is_padded } = Choice::new(&problem, panels, &phases);
        let reads_in_place = problem.dtype == native
            && kernel.a_bytes == 1
            && panels.inputs.is_multiple_of(kernel.k_step())
            && is_padded == [false; 3];
        let (block_bytes, min_box_pixels) = match has_matrix_unit {
            true => (problem.cpu.tuning().block_bytes() / 2, tuning::MATRIX_MIN_BOX_PIXELS),
            false => (tuning::BYTE_BLOCK_BYTES, tuning::BYTE_MIN_BOX_PIXELS),
        };

        let Shapes { src, dst } = problem.shapes();
        let staged_columns = (tuning::BYTE_STAGED_SUMS / dst.pixels().max(1))
            .max(tuning::BYTE_BLOCK_PANELS * kernel.nr());
        // Four vectors are stored at once.
        let unit = 4 * kernel.lanes;
        let widest = (block_bytes / (panels.k() * kernel.a_bytes).max(1))
            .min(staged_columns)
            .clamp(unit, BYTE_MAX_BLOCK_COLUMNS)
            / unit
            * unit;
        let joins_groups = panels.columns == panels.outputs && panels.columns > 0;
        let groups_per_block =
            if joins_groups { even_block(panels.groups, widest / panels.columns, 1) } else { 1 };

        let src_bytes = src.len().saturating_mul(if reads_in_place { 1 } else { kernel.a_bytes })
            / dst.pixels().max(1);
        let box_pixels =
            (problem.cpu.tuning().block_bytes() / 2 / (src_bytes + dst.channels).max(1))
                .clamp(min_box_pixels, tuning::BYTE_MAX_BOX_PIXELS);
        // A copy has the gaps between dilated taps, which should not outweigh the box.
        let Axis { kernel: taps, dilation, stride, .. } = problem.geometry.axes[2];
        let box_pixels =
            box_pixels.max(if reads_in_place { 0 } else { (taps - 1) * dilation / stride });
        Dense {
            problem,
            kernel,
            panels,
            phases,
            reads_in_place,
            is_padded,
            has_matrix_unit,
            has_large_source: src.len().saturating_mul(problem.dtype.bytes())
                > problem.cpu.tuning().block_bytes(),
            has_large_output: dst.len() > problem.cpu.tuning().block_bytes(),
            groups_per_block,
            block_columns: even_block(panels.columns, widest, unit),
            box_pixels,
        }
    }

    fn blocks_per_group(&self) -> usize {
        self.panels.columns.div_ceil(self.block_columns)
    }

    fn blocks(&self) -> usize {
        self.panels.groups.div_ceil(self.groups_per_block) * self.blocks_per_group()
    }

    pub(super) fn block(&self, index: usize) -> Block {
        let Panels { columns, outputs, .. } = self.panels;
        let groups =
            block(self.panels.groups, self.groups_per_block, index / self.blocks_per_group());
        let own = block(columns, self.block_columns, index % self.blocks_per_group());
        let (first, last) = (groups.start, groups.end - 1);
        Block {
            groups,
            columns: first * columns + own.start..last * columns + own.end,
            channels: first * outputs + own.start..last * outputs + own.end.min(outputs),
        }
    }

    /// The bytes of the widest block's weights as i16, if the tiles gain by that.
    pub(super) fn widened_block_bytes(&self) -> usize {
        let columns = self.groups_per_block * self.block_columns.min(self.panels.columns);
        let bytes = self.panels.k().saturating_mul(columns * size_of::<i16>());
        let pays = !self.kernel.widened_tiles.is_empty()
            && self.problem.shapes().dst.pixels() >= tuning::BYTE_WIDENING_MIN_ROWS;
        if pays && bytes <= self.problem.cpu.tuning().l2_bytes { bytes } else { 0 }
    }

    /// The rows that are best multiplied together.
    #[inline]
    pub(super) fn strip(&self) -> usize {
        if self.has_matrix_unit { MATRIX_SIDE } else { STRIP }
    }

    fn grid(&self, pixels: usize) -> Grid {
        let dst = self.problem.shapes().dst;
        let mut unit =
            self.phases.each_ref().map(|phases| phases.first().map_or(1, |phase| phase.dst.step));
        if self.problem.is_pointwise() {
            unit[2] = self.strip();
        }
        Grid::contiguous(dst.batch, dst.size, pixels, unit)
    }

    /// The most pixels of the source that a box reads.
    pub(super) fn box_source_pixels(&self) -> usize {
        let [images, size @ ..] = self.grid(self.box_pixels).box_size();
        let src = self.problem.shapes().src;
        (0..3).fold(images, |pixels, index| {
            let Axis { kernel, stride, dilation, .. } = self.problem.geometry.axes[index];
            let window = (kernel - 1) * dilation;
            let extent = match self.problem.direction {
                Direction::Forward => (size[index] - 1) * stride + window + 1,
                Direction::Backward => (size[index] + window) / stride + 1,
            };
            pixels.saturating_mul(if self.is_padded[index] {
                extent
            } else {
                extent.min(src.size[index])
            })
        })
    }

    /// The sums of the weights, each times its channel's zero point, for those that have a zero point for each.
    fn weighted_sums_len(&self) -> [usize; 2] {
        let runs =
            if self.problem.arithmetic == Arithmetic::Integers { self.panels.runs } else { 0 };
        [
            self.problem.matrices * runs * self.panels.all_columns(),
            self.panels.groups * runs * self.kernel.lanes,
        ]
    }

    pub fn scratch(&self) -> ScratchSize {
        let shared = self
            .weighted_sums_len()
            .into_iter()
            .fold(ScratchSize::default(), ScratchSize::and_shared::<i32>);
        let size = SourceBuffers::scratch(self, Buffers::scratch(self, shared));
        if self.has_matrix_unit { MatrixBuffers::scratch(self, size) } else { size }
    }

    /// Boxes, and the number of parts of the blocks. Sums are exact, so no cut can change them.
    fn cut(&self, workers: usize, products: usize) -> (Grid, usize) {
        let dst = self.problem.shapes().dst;
        let mut pixels = self.box_pixels;
        let mut parts = 1;
        loop {
            let grid = self.grid(pixels);
            let tasks = products * grid.len() * parts;
            let is_even = tasks.is_multiple_of(workers)
                && (parts == 1 || self.blocks().is_multiple_of(parts));
            if workers == 1 || is_even || tasks >= tuning::TASKS_PER_WORKER * workers {
                return (grid, parts);
            }
            // Each box reads all its weights, and each part all its input, unless it has groups of its own.
            pixels = pixels.min(dst.pixels());
            let weights = self.panels.all_columns() / parts * self.panels.runs;
            if parts < self.blocks()
                && (parts < self.panels.groups || weights > 2 * pixels || pixels < 2 * self.strip())
            {
                parts += 1;
            } else if pixels >= 2 * self.strip() {
                pixels = dst.pixels().div_ceil(grid.len() + 1).min(pixels - 1);
            } else {
                return (grid, parts);
            }
        }
    }

    pub fn run(&self, inputs: Inputs<'_>, output: &Output<'_>, resources: &mut Resources<'_>) {
        let Shapes { src, dst } = self.problem.shapes();
        let resources = &mut resources.reborrow();
        let zero_points = self.zero_points(&inputs, resources);
        let products = dst
            .pixels()
            .max(4)
            .saturating_mul(self.panels.all_columns())
            .saturating_mul(self.panels.k().max(16));
        let IntegerKernel { lanes, k_group, .. } = *self.kernel;
        let per_cycle = lanes * k_group * if self.has_matrix_unit { 4 } else { 1 };
        let cycles = (products / per_cycle
            + (src.len() + 4 * dst.len()) / self.problem.cpu.lanes())
        .saturating_mul(inputs.products);
        let workers = resources.workers_for(cycles);
        let (grid, parts) = self.cut(workers, inputs.products);
        let boxes = grid.len();
        resources.share(
            workers,
            inputs.products * parts * boxes,
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let mut buffers = Buffers::new(self, &mut scratch);
                let mut source_buffers = SourceBuffers::new(self, &mut scratch);
                // The unit has no sums of rows, for the weights' zero points.
                let mut matrix = MatrixBuffers::new(self, &mut scratch)
                    .filter(|_| inputs.weights.zero_points.is_empty());
                for task in tasks {
                    let product = task / boxes / parts;
                    let start = BatchAxis::offsets(inputs.batch, product);
                    let pixels = grid.get(task % boxes);
                    let blocks = part(self.blocks(), parts, task / boxes % parts);
                    let groups = self.block(blocks.start).groups.start
                        ..self.block(blocks.end - 1).groups.end;
                    let source = source_buffers.read(
                        self,
                        inputs.src.skip(start.a),
                        inputs.zero_points,
                        &pixels,
                        groups,
                    );
                    let first_row = product * dst.pixels();
                    let task = Task {
                        plan: self,
                        source,
                        weights: inputs.weights,
                        matrix: start.b,
                        zero_points,
                        output,
                        first_row,
                        pixels,
                    };
                    // SAFETY: tasks differ in their product, box or blocks.
                    unsafe { task.run(blocks, &mut buffers, matrix.as_mut()) };
                }
            },
        );
    }

    fn zero_points<'a>(
        &self,
        inputs: &Inputs<'a>,
        resources: &mut Resources<'a>,
    ) -> ZeroPoints<'a> {
        let weights = inputs.weights;
        if let [only] = *inputs.zero_points {
            let factor = only + self.problem.operand_offset();
            return ZeroPoints {
                factor,
                sums: &weights.matrices.sums,
                counts: &weights.ones.sums,
                group_stride: 0,
            };
        }
        let [sums, counts] = self.weighted_sums_len().map(|len| resources.scratch.take::<i32>(len));
        let panels = self.panels;
        for (matrix, sums) in sums.chunks_exact_mut(panels.runs * panels.all_columns()).enumerate()
        {
            self.weigh(panels, &weights.matrices, matrix, inputs.zero_points, sums);
        }
        let group_stride = panels.runs * self.kernel.lanes;
        for (group, counts) in counts
            .chunks_exact_mut(group_stride)
            .enumerate()
            .filter(|_| !weights.zero_points.is_empty())
        {
            let own = &inputs.zero_points[group * panels.inputs..];
            self.weigh(panels.for_row_sums(), &weights.ones, 0, own, counts);
        }
        ZeroPoints { factor: 1, sums, counts, group_stride }
    }

    /// Sums each run of each column of a matrix, with each weight times the zero point of its channel.
    fn weigh(
        &self,
        panels: Panels,
        matrices: &Matrices,
        matrix: usize,
        zero_points: &[i32],
        sums: &mut [i32],
    ) {
        let all_columns = panels.all_columns();
        let bytes = &matrices.bytes()[matrix * all_columns * panels.k()..];
        sums.fill(0);
        for panel in panels.among(0..all_columns) {
            let zero_points =
                &zero_points[panel.start / panels.columns * panels.inputs..][..panels.inputs];
            for (run, sums) in sums.chunks_exact_mut(all_columns).enumerate() {
                let along_run =
                    zero_points.iter().cycle().take(panels.taps_per_run * panels.inputs);
                for (k, zero_point) in (run * panels.run_pitch..).zip(along_run) {
                    let row = bytes[panels.place(&panel, panel.start, k)..]
                        .iter()
                        .step_by(panels.k_group);
                    for (sum, &weight) in sums[panel.clone()].iter_mut().zip(row) {
                        *sum = sum.wrapping_add(
                            (zero_point + self.problem.operand_offset()) * i32::from(weight as i8),
                        );
                    }
                }
            }
        }
    }
}
