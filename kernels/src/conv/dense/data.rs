//! Forward and backward-data passes: their blocks, buffers and tasks.

use super::Matrix;
use super::task::{Buffers, Task};
use crate::conv::geometry::{Phase, Sides};
use crate::conv::gradient::WANTED_TASKS;
use crate::conv::grid::Grid;
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::gemm::{Output, STRIP, Segment};
use crate::parallel::{block, even_block};
use crate::{Kind, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

/// The most rows of the weights that a tile runs through before it stores.
const DEPTH: usize = 1152;

/// The most sums that wait in scratch for their epilogue.
const WAITING: usize = 128 * 1024;

/// The most elements of the input that a task copies.
const COMPACTED: usize = 64 * 1024;

#[derive(Debug)]
pub(in crate::conv) struct Dense {
    pub(super) problem: Problem,
    pub(super) matrix: Matrix,
    pub(super) phases: [Vec<Phase>; 3],
    /// The rows of the weights in a stage of the sum.
    pub(super) depth: usize,
    /// The most taps that a pixel uses.
    used: usize,
    /// The most columns in a task: their weights for one stage stay in the second-level cache.
    width: usize,
}

impl Dense {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let matrix = Matrix::of(problem, true);
        let phases = problem.geometry.axes.map(|axis| problem.direction.phases(axis));
        // A pixel uses only the taps of its phase, so a stage may span those of the others too.
        let used: usize = phases
            .iter()
            .map(|phases| phases.iter().map(Phase::most_taps_inside).max().unwrap_or(1).max(1))
            .product();
        let limit = if matrix.is_narrow() { 16 * DEPTH } else { DEPTH };
        let depth = match used * matrix.reads <= limit {
            true => matrix.rows,
            false => even_block(
                matrix.rows,
                limit,
                if matrix.reads <= limit { matrix.reads } else { LINE },
            ),
        };
        let bytes = depth.min(used * matrix.reads) * problem.kind.bytes();
        let widest = (problem.cpu.l2_bytes() / 2 / bytes).clamp(4 * LINE, 1024);
        let width =
            even_block(matrix.columns, widest, 4 * LINE).min(matrix.columns.next_multiple_of(LINE));
        Ok(Box::new(Dense { problem: *problem, matrix, phases, depth, used, width }))
    }

    /// Whether the arithmetic is in f32 although the operands are not.
    pub(super) fn widens(&self) -> bool {
        self.problem.kind == Kind::Bf16 && !self.matrix.has_pairs()
    }

    /// The room for the weights in f32, if they are few enough to widen once.
    fn widened_len(&self) -> usize {
        // A dot product has few multiplications to hide the widening behind.
        let most = if self.matrix.is_narrow() { 16 * COMPACTED } else { 2 * COMPACTED };
        Some(self.matrix.start(self.problem.geometry.groups, 0))
            .filter(|&len| self.widens() && len <= most)
            .unwrap_or(0)
    }

    /// The room for a box of one group's input. That way bf16 is widened once and not for each tap. And in
    /// place, a small group's few lines of each pixel would crowd a few sets of the cache.
    fn compacted_len(&self) -> usize {
        let geometry = &self.problem.geometry;
        let is_small_group = geometry.groups > 1 && self.matrix.reads <= 4 * LINE;
        // With many channels a box would be too small, and a dot product needs f32 weights too.
        let fits = if self.matrix.is_narrow() {
            self.widened_len() > 0
        } else {
            self.matrix.reads <= 4 * LINE
        };
        let can_widen = self.widens() && fits;
        if geometry.taps() > 1 && (can_widen || is_small_group && !self.widens()) {
            COMPACTED
        } else {
            0
        }
    }

    /// The lengths of the [`Buffers`].
    fn buffer_lens(&self) -> [usize; 3] {
        let gathered = if self.widens() && !self.matrix.is_narrow() {
            STRIP * self.depth.min(DEPTH) + LINE
        } else {
            0
        };
        let waiting = if self.depth < self.matrix.rows { WAITING } else { STRIP * self.width };
        [self.used.min(self.depth / self.matrix.reads + 2), gathered, waiting]
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> Buffers<'a> {
        let [segments, gathered, waiting] = self.buffer_lens();
        Buffers {
            segments: scratch.take(segments),
            gathered_segments: scratch.take(segments),
            gathered: scratch.take(gathered),
            waiting: scratch.take(waiting),
        }
    }

    /// The boxes, and the columns in a task. The cuts change no sum's order, unless they decide
    /// whether a box is compacted, which joins the segments of a dot product; so those are cut for
    /// many workers, however many there are.
    fn cut(&self, sides: &Sides, workers: usize, waits: bool) -> (Grid, usize) {
        let (Sides { read, written }, groups) = (sides, self.problem.geometry.groups);
        let ([d, h, w], [step_d, step_h, step_w]) =
            (written.size, self.phases.each_ref().map(|phases| phases[0].written.step));
        let phases = self.phases.iter().map(Vec::len).product::<usize>();
        // Groups and phases pass over a box one after another, so its data must stay in cache.
        let bytes = 4 * (read.len() + written.len()) / written.pixels().max(1);
        let mut pixels = match groups * phases {
            1 => 1024,
            _ => (self.problem.cpu.l2_bytes() / 2 / bytes.max(1))
                .max(phases * if groups > 1 { 96 } else { 192 }),
        };
        if self.compacted_len() > 0 {
            let per_pixel =
                (read.pixels() * self.matrix.reads).div_ceil(written.pixels().max(1)).max(1);
            pixels = pixels.min((COMPACTED / 2 / per_pixel).max(4 * STRIP * phases));
        }
        let (mut width, workers) = (
            self.width,
            if self.matrix.is_narrow() && self.compacted_len() > 0 {
                WANTED_TASKS
            } else {
                workers
            },
        );
        loop {
            let unit = if waits { [1; 4] } else { [1, step_d, step_h, step_w] };
            let most = if waits { pixels.min(WAITING / self.width) } else { pixels };
            let grid = Grid::contiguous([written.batch, d, h, w], most, unit);
            let tasks = grid.len() * groups * self.matrix.columns.div_ceil(width);
            if workers == 1
                || tasks >= 8 * workers
                || tasks >= 2 * workers && tasks.is_multiple_of(workers)
            {
                return (grid, width);
            }
            pixels = pixels.min(written.pixels());
            if width > 4 * LINE && pixels < 4 * width * phases {
                width = (width / 2).next_multiple_of(4 * LINE);
            } else if pixels >= 4 * STRIP * phases {
                pixels = pixels.div_ceil(2);
            } else if width > LINE && tasks < workers {
                width = (width / 2).next_multiple_of(LINE);
            } else {
                return (grid, width);
            }
        }
    }
}

impl DataKernel for Dense {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        let [segments, gathered, waiting] = self.buffer_lens();
        ScratchSize::default()
            .and_shared::<f32>(self.problem.geometry.groups * self.matrix.columns)
            .and_shared::<f32>(self.widened_len())
            .and_each::<Segment>(segments)
            .and_each::<Segment>(segments)
            .and_each::<f32>(gathered)
            .and_each::<f32>(waiting)
            .and_each::<f32>(self.compacted_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let (geometry, sides) = self.problem.check(&call);
        let (resources, Matrix { reads, rows, columns, .. }) =
            (&mut resources.reborrow(), self.matrix);
        let DataCall { input, weights, output, epilogue, .. } = call;
        let output = Output::new(
            self.problem.cpu,
            output,
            epilogue,
            sides.written.channels,
            &mut resources.scratch,
        );
        let widened = resources.scratch.take::<f32>(self.widened_len());
        convert(self.problem.cpu, weights.head(widened.len()), SliceMut::F32(widened));
        let (widened, workers) = (Slice::F32(widened), resources.workers_for(geometry.cycles()));
        let (grid, width) = self.cut(&sides, workers, self.depth < rows && !output.is_direct());
        let parts = columns.div_ceil(width);
        // Whichever of the weights and the input is larger is walked only once.
        let columns_outermost = rows * columns > sides.read.len();
        let inner = if columns_outermost { grid.len() } else { geometry.groups * parts };
        let (count, bytes) = (grid.len() * geometry.groups * parts, self.scratch().per_worker());
        resources.share(workers, count, bytes, &|tasks, mut scratch| {
            let mut buffers = self.buffers(&mut scratch);
            let mut compacted = scratch.take_elements(
                if self.widens() { Kind::F32 } else { self.problem.kind },
                self.compacted_len(),
            );
            for task in tasks {
                let (cell, part) = if columns_outermost {
                    (task % inner, task / inner)
                } else {
                    (task / inner, task % inner)
                };
                let (group, own) = (part / parts, block(columns, width, part % parts));
                let mut task = Task {
                    kernel: self,
                    sides,
                    input: input.skip(group * reads),
                    first_pixel: 0,
                    weights: weights.skip(self.matrix.start(group, own.start)),
                    output: &output,
                    channels: group * columns + own.start..group * columns + own.end,
                    cell: grid.get(cell),
                };
                task.compact(compacted.reborrow());
                // A dot product needs both its operands in one type.
                if !widened.is_empty()
                    && (task.input.kind() == Kind::F32 || !self.matrix.is_narrow())
                {
                    task.weights = widened.skip(self.matrix.start(group, own.start));
                }
                // SAFETY: tasks differ in their box or their channels.
                unsafe { task.run(&mut buffers) };
            }
        });
    }
}
