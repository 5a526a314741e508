//! The block sizes, buffers and tasks of a forward or backward-data pass.

use crate::conv::geometry::Shapes;
use crate::conv::grid::Grid;
use crate::conv::matrix::GroupMatrix;
use crate::conv::phase::{Phase, phase_choices};
use crate::conv::problem::Problem;
use crate::cpu::tuning::{self, WIDEST_NR};
use crate::format::WeightFormat;
use crate::micro::gemm::{STRIP, Segment};
use crate::ranges::even_block;
use crate::{ChannelLayout, DataType, LINE, Scratch, ScratchSize};

#[derive(Debug)]
pub(in crate::conv) struct Dense {
    pub(super) problem: Problem,
    pub(super) matrix: GroupMatrix,
    pub(super) phases: [Vec<Phase>; 3],
    /// The rows of the weights in a block of the sum.
    pub(super) kc: usize,
    /// The most columns in a task: their weights for one block stay in the second-level cache.
    nc: usize,
    /// The most groups in a task. With more than one, it has all their columns.
    pub(super) groups_per_task: usize,
    /// The most taps that one pixel uses.
    max_taps: usize,
    /// The type that the tiles read the input in.
    pub(super) tile_dtype: DataType,
}

/// A worker's scratch.
pub(super) struct Buffers<'a> {
    pub segments: &'a mut [Segment],
    /// The same segments, for windows that have been copied to `widened_strip`.
    pub strip_segments: &'a mut [Segment],
    pub widened_strip: &'a mut [f32],
    pub partial_sums: &'a mut [f32],
}

/// How a call is cut into tasks: each has a box of pixels, and up to `nc` columns of a group.
pub(super) struct Cut {
    pub grid: Grid,
    pub nc: usize,
}

impl Dense {
    pub(super) fn new(problem: &Problem) -> Dense {
        let matrix = GroupMatrix::of_weights(problem);
        let phases = problem.geometry.axes.map(|axis| problem.direction.phases(axis));
        let max_taps: usize = phases
            .iter()
            .map(|phases| phases.iter().map(Phase::max_taps_inside).max().unwrap_or(1).max(1))
            .product();
        // A pixel uses only the taps of its phase, so a block may span those of the others too.
        let max_k = max_taps * matrix.src_channels;
        let max_kc = if matrix.is_narrow() { tuning::NARROW_CONV_KC } else { tuning::CONV_KC };
        let kc_unit = if matrix.src_channels <= max_kc { matrix.src_channels } else { LINE };
        let kc =
            if max_k <= max_kc { matrix.rows } else { even_block(matrix.rows, max_kc, kc_unit) };

        let column_bytes = kc.min(max_k) * problem.dtype.bytes();
        let max_nc = (problem.cpu.tuning().block_bytes() / column_bytes)
            .clamp(WIDEST_NR, tuning::GEMM_MAX_NC);
        let nc = even_block(matrix.columns, max_nc, WIDEST_NR)
            .min(matrix.columns.next_multiple_of(LINE));
        let format = WeightFormat { dtype: problem.dtype, k_group: matrix.k_group() };
        let tile_dtype = problem.cpu.gemm(format).a;
        let Shapes { src, dst } = problem.shapes();
        let can_share = tile_dtype == problem.dtype
            && src.aligns(matrix.src_channels)
            && dst.aligns(matrix.columns)
            && !matrix.is_narrow()
            && kc == matrix.rows
            && matrix.columns < WIDEST_NR;
        let max_groups = (tuning::CONV_GROUPS_WEIGHTS / (max_k * nc))
            .min(tuning::CONV_GROUPS_CHANNELS / matrix.columns);
        let groups_per_task =
            if can_share { even_block(problem.geometry.groups, max_groups, 1) } else { 1 };
        Dense { problem: *problem, matrix, phases, kc, nc, groups_per_task, max_taps, tile_dtype }
    }

    /// The sets of groups that are tasks of their own.
    pub(super) fn group_parts(&self) -> usize {
        self.problem.geometry.groups.div_ceil(self.groups_per_task)
    }

    /// Whether the arithmetic is in f32 although the operands are not.
    fn widens(&self) -> bool {
        self.problem.dtype != self.tile_dtype
    }

    /// The room for the weights in f32, if they are few enough to widen once.
    pub(super) fn widened_weights_len(&self) -> usize {
        let len = self.matrix.start(self.problem.geometry.groups, 0);
        let max_len = match self.matrix.is_narrow() {
            true => tuning::NARROW_CONV_WIDENED_WEIGHTS,
            false => tuning::CONV_WIDENED_WEIGHTS,
        };
        if self.widens() && len <= max_len { len } else { 0 }
    }

    /// The room to copy one group's input for a box, if that pays. That way a narrow type is widened
    /// once and not for each tap. And in place, a small group's few lines of each pixel would crowd a
    /// few sets of the cache.
    pub(super) fn input_copy_len(&self) -> usize {
        let geometry = &self.problem.geometry;
        // With many channels a box would be too small.
        let has_few_channels = self.matrix.src_channels <= tuning::CONV_COPY_MAX_CHANNELS;
        let pays = match (self.widens(), self.matrix.is_narrow()) {
            // A dot product needs f32 weights too.
            (true, true) => self.widened_weights_len() > 0,
            (true, false) => has_few_channels,
            (false, _) => {
                let pixel_len = geometry.groups * self.matrix.src_channels;
                has_few_channels
                    && geometry.groups > self.groups_per_task
                    && pixel_len.is_multiple_of(tuning::CROWDING_PITCH)
            }
        };
        if pays && geometry.taps() > 1 && self.problem.src_layout == ChannelLayout::Last {
            tuning::CONV_COPY_ELEMENTS
        } else {
            0
        }
    }

    fn segments_len(&self) -> usize {
        let taps = self.max_taps.min(self.kc / self.matrix.src_channels + 2);
        // A tap has a segment in each block of channels that it touches.
        let block = self.problem.src_layout.block();
        taps * block.map_or(1, |block| self.matrix.src_channels.min(self.kc) / block + 2)
    }

    fn widened_strip_len(&self) -> usize {
        let is_needed = self.widens() && !self.matrix.is_narrow();
        if is_needed { STRIP * self.kc.min(tuning::CONV_KC) + LINE } else { 0 }
    }

    fn partial_sums_len(&self) -> usize {
        if self.kc < self.matrix.rows {
            tuning::CONV_PARTIAL_SUMS
        } else {
            tuning::STAGED_SUMS.max(STRIP * self.nc * self.groups_per_task)
        }
    }

    /// Room for a bias and the widened weights; and for each worker, its buffers and a copy of the input.
    pub(super) fn scratch_size(&self) -> ScratchSize {
        ScratchSize::default()
            .and_shared::<f32>(self.problem.geometry.groups * self.matrix.columns)
            .and_shared::<f32>(self.widened_weights_len())
            .and_each::<Segment>(self.segments_len())
            .and_each::<Segment>(self.segments_len())
            .and_each::<f32>(self.widened_strip_len())
            .and_each::<f32>(self.partial_sums_len())
            .and_each::<f32>(self.input_copy_len())
    }

    pub(super) fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> Buffers<'a> {
        Buffers {
            segments: scratch.take(self.segments_len()),
            strip_segments: scratch.take(self.segments_len()),
            widened_strip: scratch.take(self.widened_strip_len()),
            partial_sums: scratch.take(self.partial_sums_len()),
        }
    }

    /// The pixels in a box, however few workers there are.
    fn max_box_pixels(&self, &Shapes { src, dst }: &Shapes) -> usize {
        let groups = self.group_parts();
        let phases = phase_choices(&self.phases);
        let per_pixel = self.matrix.rows.max(LINE) * self.nc;
        let mut pixels = tuning::CONV_BOX_PIXELS.max(tuning::CONV_TASK_PRODUCTS / per_pixel);
        if groups * phases > 1 {
            // Groups and phases pass over a box one after another, so its data must stay in cache.
            let pixel_bytes = size_of::<f32>() * (src.len() + dst.len()) / dst.pixels().max(1);
            let per_phase = match groups {
                1 => tuning::CONV_MIN_PHASE_PIXELS,
                _ => tuning::GROUPED_CONV_MIN_PHASE_PIXELS,
            };
            pixels = (self.problem.cpu.tuning().block_bytes() / pixel_bytes.max(1))
                .max(phases * per_phase);
        }
        if self.input_copy_len() > 0 {
            // Half the copy is left for the rows that the box's windows reach beyond it.
            let per_pixel = (src.pixels() * self.groups_per_task * self.matrix.src_channels)
                .div_ceil(dst.pixels().max(1));
            let fitting = self.input_copy_len() / 2 / per_pixel.max(1);
            pixels = pixels.min(fitting.max(tuning::CONV_MIN_BOX_PIXELS * phases));
        }
        pixels
    }

    /// The cuts change no sum's order, unless they decide whether a box's input is copied, which joins
    /// the segments of a dot product; so those are cut for many workers, however many there are.
    pub(super) fn cut(&self, shapes: &Shapes, mut workers: usize, keeps_partial_sums: bool) -> Cut {
        if self.matrix.is_narrow() && self.input_copy_len() > 0 {
            workers = tuning::WANTED_TASKS;
        }
        let dst = shapes.dst;
        let phases = phase_choices(&self.phases);
        let (max_pixels, unit) = match keeps_partial_sums {
            true => (tuning::CONV_PARTIAL_SUMS / self.nc, [1; 3]),
            false => (usize::MAX, self.phases.each_ref().map(|phases| phases[0].dst.step)),
        };
        let mut pixels = self.max_box_pixels(shapes);
        let mut nc = self.nc;
        loop {
            let grid = Grid::contiguous(dst.batch, dst.size, pixels.min(max_pixels), unit);
            let tasks = grid.len() * self.group_parts() * self.matrix.columns.div_ceil(nc);
            let is_even = tasks >= 2 * workers && tasks.is_multiple_of(workers);
            if workers == 1 || is_even || tasks >= tuning::TASKS_PER_WORKER * workers {
                return Cut { grid, nc };
            }
            pixels = pixels.min(dst.pixels());
            if nc > WIDEST_NR && pixels * tuning::CONV_COLUMNS_PER_PIXEL < nc * phases {
                nc = (nc / 2).next_multiple_of(WIDEST_NR);
            } else if pixels >= tuning::CONV_MIN_BOX_PIXELS * phases {
                pixels = pixels.div_ceil(2);
            } else if nc > LINE && tasks < workers && self.groups_per_task == 1 {
                nc = (nc / 2).next_multiple_of(LINE);
            } else {
                return Cut { grid, nc };
            }
        }
    }
}
