//! Strided copies that may convert: the kernel of every reorder.
//!
//! ```text
//! for each turn of the outer loops, for each block of the three innermost:    a task
//!     copy rows, fill them, or transpose squares                              the microkernel
//! ```

use crate::cpu::tuning;
pub use crate::micro::copy::Loop;
use crate::micro::copy::{CopyFn, LoopNest, move_byte_rows};
use crate::ranges::{block, blocks, even_block, reach};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, Features, LINE, Resources, Slice, SliceMut};

/// The instruction set that copies really use when `cpu` is asked for.
pub fn instruction_set(cpu: Cpu) -> Cpu {
    Cpu::best(cpu.features().intersection(Features::AVX2.union(Features::NEON)))
}

/// The kernel that copies in one step, if there is one. Every type converts to and from f32, and between equal
/// types bits are moved.
#[inline]
fn kernel(cpu: Cpu, from: DataType, to: DataType) -> Option<CopyFn> {
    let has_converters = |dtype: DataType| dtype.is_float() || dtype.is_quantized();
    if !has_converters(from) || !has_converters(to) {
        (cpu.f32_passes().cast)(from, to)
    } else if from == to {
        cpu.kernels()
            .movers
            .iter()
            .find(|mover| mover.bytes == from.bytes())
            .map(|mover| mover.copy)
    } else if from == DataType::F32 {
        Some(cpu.converters(to).from_f32)
    } else {
        (to == DataType::F32).then(|| cpu.converters(from).to_f32)
    }
}

/// One side of a copy.
#[derive(Clone, Copy)]
struct Side {
    dtype: DataType,
    start: *mut u8,
}

impl Side {
    fn at(self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset * self.dtype.bytes())
    }
}

impl LoopNest {
    /// # Safety
    /// As for [`CopyFn`].
    #[inline]
    unsafe fn run(&self, cpu: Cpu, from: Side, to: Side) {
        let is_adjacent = (self.columns.from, self.columns.to) == (1, 1);
        let converts_rows_only =
            from.dtype != to.dtype && (from.dtype.is_quantized() || to.dtype.is_quantized());
        let has_squares = self.transposes()
            && (self.columns.to, self.zeros) == (1, 0)
            && self.rows.count.min(self.columns.count) >= LINE
            && [from.dtype, to.dtype] == [DataType::F32; 2];
        let transposer = cpu.kernels().wide_transposer.filter(|_| has_squares);
        // SAFETY: the same contract.
        unsafe {
            match transposer.or_else(|| kernel(cpu, from.dtype, to.dtype)) {
                Some(_)
                    if converts_rows_only
                        && self.transposes()
                        && [from.dtype, to.dtype].contains(&DataType::F32) =>
                {
                    self.run_through_f32(cpu, from, to)
                }
                Some(kernel) => kernel(self, from.start, to.start),
                None if from.dtype == to.dtype && is_adjacent => {
                    move_byte_rows(self, from.start, to.start)
                }
                None => self.run_through_f32(cpu, from, to),
            }
        }
    }

    fn transposes(&self) -> bool {
        self.rows.from == 1 && self.rows.count > 1 && self.columns.from > 1
    }

    /// Converts a block at a time to f32, and that to the destination's type.
    ///
    /// # Safety
    /// As for [`CopyFn`].
    #[inline(never)]
    unsafe fn run_through_f32(&self, cpu: Cpu, from: Side, to: Side) {
        const BLOCK: usize = tuning::CONVERSION_BLOCK;
        let LoopNest { layers, rows, columns, zeros, .. } = *self;
        let step = |from, to| kernel(cpu, from, to).expect("every type converts to and from f32");
        let widen = step(from.dtype, DataType::F32);
        let narrow = step(DataType::F32, to.dtype);
        let width = columns.count.min(if self.transposes() {
            (BLOCK / rows.count).max(4 * LINE)
        } else {
            BLOCK
        });
        let mut buffers = [[0f32; BLOCK]; 2];
        let [buffer, transposed] =
            buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast::<u8>());
        for layer in 0..layers.count {
            for own_rows in blocks(0..rows.count, BLOCK / width) {
                for own_columns in blocks(0..columns.count, width) {
                    let [height, width] = [own_rows.len(), own_columns.len()];
                    let nest = |[rows_from, rows_to]: [usize; 2], [from, to]: [usize; 2]| {
                        LoopNest::matrix(
                            Loop { count: height, from: rows_from, to: rows_to },
                            Loop { count: width, from, to },
                        )
                    };
                    let source = from.at(layer * layers.from
                        + own_rows.start * rows.from
                        + own_columns.start * columns.from);
                    let target = to.at(layer * layers.to
                        + own_rows.start * rows.to
                        + own_columns.start * columns.to);
                    // SAFETY: the block is part of the nest, and fits each buffer. A nest with zeros has one block of columns.
                    unsafe {
                        if self.transposes() && !from.dtype.is_float() {
                            let lines = Loop { count: width, from: columns.from, to: height };
                            widen(
                                &LoopNest::matrix(lines, Loop::adjacent(height)),
                                source,
                                transposed,
                            );
                            step(DataType::F32, DataType::F32)(
                                &nest([1, width], [height, 1]),
                                transposed,
                                buffer,
                            );
                        } else {
                            widen(&nest([rows.from, width], [columns.from, 1]), source, buffer);
                        }
                        narrow(
                            &LoopNest { zeros, ..nest([width, rows.to], [1, columns.to]) },
                            buffer,
                            target,
                        );
                    }
                }
            }
        }
    }

    /// Copies on the calling thread.
    pub(crate) fn copy(&self, cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>) {
        // SAFETY: `to` is borrowed exclusively.
        unsafe { self.copy_to_shared(cpu, from, &SharedOutput::new(to), 0) }
    }

    /// # Safety
    /// Nothing else may access the elements that the nest covers from `to_start` on.
    pub(crate) unsafe fn copy_to_shared(
        &self,
        cpu: Cpu,
        from: Slice<'_>,
        to: &SharedOutput<'_>,
        to_start: usize,
    ) {
        if self.is_empty() {
            return;
        }
        assert!(self.source_reach() <= from.len());
        let start = to.checked_address(to_start..to_start.saturating_add(self.destination_reach()));
        let from = Side { dtype: from.dtype(), start: from.address(0).cast_mut() };
        // SAFETY: both sides were checked to hold the nest.
        unsafe { self.run(cpu, from, Side { dtype: to.dtype(), start }) }
    }

    /// Copies out of an output, from `from_start` on, into f32.
    ///
    /// # Safety
    /// Nothing else may write the elements that the nest covers.
    pub(crate) unsafe fn copy_from_shared(
        &self,
        cpu: Cpu,
        from: &SharedOutput<'_>,
        from_start: usize,
        to: &mut [f32],
    ) {
        if self.is_empty() {
            return;
        }
        let start =
            from.checked_address(from_start..from_start.saturating_add(self.source_reach()));
        let to = Side {
            dtype: DataType::F32,
            start: to[..self.destination_reach()].as_mut_ptr().cast(),
        };
        // SAFETY: both sides were checked to hold the nest.
        unsafe { self.run(cpu, Side { dtype: from.dtype(), start }, to) }
    }
}

/// Copies all of `from` to the start of `to`.
pub fn convert(cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>) {
    LoopNest::matrix(Loop::ONCE, Loop::adjacent(from.len())).copy(cpu, from, to);
}

/// Stores `value` in all of `to`.
pub fn fill(cpu: Cpu, value: f32, to: SliceMut<'_>) {
    let columns = Loop { count: to.len(), from: 0, to: 1 };
    LoopNest::matrix(Loop::ONCE, columns).copy(cpu, Slice::F32(&[value]), to);
}

/// A loop nest that copies each element once.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    /// Loops that count tasks, innermost first.
    outer: Vec<Loop>,
    inner: LoopNest,
    /// The share of the inner loops that a task takes.
    task_layers: usize,
    task_rows: usize,
    task_columns: usize,
    from_start: usize,
    to_start: usize,
}

impl StridedCopy {
    /// The copy whose first element goes from `from_start` to `to_start`. `None` if a loop is
    /// empty, or if loops might write the same element.
    pub fn new(loops: Vec<Loop>, from_start: usize, to_start: usize) -> Option<Self> {
        StridedCopy::with_columns(loops, None, 0, from_start, to_start)
    }

    /// Whether [`padded`](Self::padded) can fill up blocks of this size.
    pub fn pads(block: usize) -> bool {
        block == LINE || block == LINE / 2
    }

    /// Like [`new`](Self::new), with one more loop, `columns`, which fills the start of a `block` of the
    /// destination. The rest of that becomes zero.
    pub fn padded(
        loops: Vec<Loop>,
        columns: Loop,
        block: usize,
        from_start: usize,
        to_start: usize,
    ) -> Option<Self> {
        assert!(StridedCopy::pads(block) && (1..block).contains(&columns.count) && columns.to == 1);
        StridedCopy::with_columns(loops, Some(columns), block - columns.count, from_start, to_start)
    }

    fn with_columns(
        mut loops: Vec<Loop>,
        columns: Option<Loop>,
        zeros: usize,
        from_start: usize,
        to_start: usize,
    ) -> Option<Self> {
        loops.retain(|turns| turns.count != 1);
        loops.sort_unstable_by_key(|turns| turns.to);
        let mut covered = columns.map_or(1, |columns| columns.count + zeros);
        for turns in &loops {
            if turns.count == 0 || turns.to < covered {
                return None;
            }
            covered = (turns.count - 1).checked_mul(turns.to)?.checked_add(covered)?;
        }
        loops.dedup_by(|outer, inner| {
            let continues = inner.to.checked_mul(inner.count) == Some(outer.to)
                && inner.from.checked_mul(inner.count) == Some(outer.from);
            if continues {
                inner.count *= outer.count;
            }
            continues
        });

        // Columns are adjacent in the destination. If they are not in the source, the loop that
        // is becomes the rows, and the nest is a transposition.
        let mut take = |prefer: fn(&Loop) -> bool| match loops.is_empty() {
            true => Loop::ONCE,
            false => loops.remove(loops.iter().position(prefer).unwrap_or(0)),
        };
        let columns = columns.unwrap_or_else(|| take(|_| true));
        let transposes = columns.from > 1;
        let rows = if transposes { take(|turns| turns.from == 1) } else { take(|_| true) };
        // A task costs more than a few tiny layers do.
        let is_tiny = columns.count.saturating_mul(rows.count) < LINE;
        let layers = if is_tiny { take(|turns| turns.count > 4) } else { take(|_| true) };

        let elements = tuning::COPY_TASK_ELEMENTS;
        let min_rows = if transposes { rows.count.min(tuning::TRANSPOSE_TASK_ROWS) } else { 1 };
        let task_columns = even_block(columns.count, elements / min_rows, LINE).min(columns.count);
        let row_unit = if transposes { LINE } else { 1 };
        let task_rows = even_block(rows.count, elements / task_columns, row_unit).min(rows.count);
        Some(StridedCopy {
            outer: loops,
            inner: LoopNest { layers, rows, columns, zeros, is_near: false },
            task_layers: even_block(layers.count, elements / (task_columns * task_rows), 1),
            task_rows,
            task_columns,
            from_start,
            to_start,
        })
    }

    /// Copies from `from` to `to`.
    pub fn run(&self, cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>, resources: &mut Resources<'_>) {
        let LoopNest { layers, rows, columns, zeros, .. } = self.inner;
        // A copy of one chunk of a batch gets all the rest of it too, which tells how far that is.
        let bytes = (from.len() * from.dtype().bytes()).max(to.len() * to.dtype().bytes());
        let is_near = bytes <= cpu.tuning().near_bytes;
        let outer_turns = self.outer.iter().map(|turns| turns.count).product::<usize>();
        let tasks = outer_turns
            * layers.count.div_ceil(self.task_layers)
            * rows.count.div_ceil(self.task_rows)
            * columns.count.div_ceil(self.task_columns);
        let last_start =
            self.outer.iter().fold(self.to_start, |end, turns| reach(turns.count, turns.to, end));
        assert!(last_start.saturating_add(self.inner.destination_reach()) <= to.len());
        let to = SharedOutput::new(to);
        let elements = outer_turns * layers.count * rows.count * (columns.count + zeros);
        resources.share(resources.workers_for(elements / 2), tasks, 0, &|tasks, _| {
            for mut task in tasks {
                let mut from_start = self.from_start;
                let mut to_start = self.to_start;
                // Takes the next digit of the task's number, which picks a block of `turns`.
                let mut own_part = |turns: Loop, size: usize| {
                    let parts = turns.count.div_ceil(size);
                    let part = block(turns.count, size, task % parts);
                    task /= parts;
                    from_start += part.start * turns.from;
                    to_start += part.start * turns.to;
                    Loop { count: part.len(), ..turns }
                };
                let nest = LoopNest {
                    columns: own_part(columns, self.task_columns),
                    rows: own_part(rows, self.task_rows),
                    layers: own_part(layers, self.task_layers),
                    zeros,
                    is_near,
                };
                for &turns in &self.outer {
                    own_part(turns, 1);
                }
                // SAFETY: tasks take different turns of the loops, and `new` checked that
                // different turns write different elements.
                unsafe { nest.copy_to_shared(cpu, from.skip(from_start), &to, to_start) };
            }
        });
    }
}
