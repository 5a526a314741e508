//! Strided copies that may convert: the kernel of every reorder.
//!
//! ```text
//! for each turn of the outer loops, for each block of the three innermost:    a task
//!     copy rows, fill them, or transpose squares                              the microkernel
//! ```

use crate::cpu::tuning;
pub use crate::micro::copy::Loop;
use crate::micro::copy::{CopyFn, LoopNest};
use crate::ranges::{block, even_block, reach};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, Features, LINE, Resources, Slice, SliceMut};

/// The instruction set that copies really use when `cpu` is asked for.
pub fn instruction_set(cpu: Cpu) -> Cpu {
    Cpu::best(cpu.features().intersection(Features::AVX2))
}

/// Every type converts to and from f32, and between equal types bits are moved.
#[inline]
fn kernel(cpu: Cpu, from: DataType, to: DataType) -> CopyFn {
    if from == to {
        let mover = cpu.kernels().movers.iter().find(|mover| mover.bytes == from.bytes());
        mover.expect("every size of element has a mover").copy
    } else if from == DataType::F32 {
        cpu.typed(to).converters.from_f32
    } else {
        assert!(to == DataType::F32, "conversions go through f32");
        cpu.typed(from).converters.to_f32
    }
}

impl LoopNest {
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
        // SAFETY: both sides were checked to hold the nest.
        unsafe { kernel(cpu, from.dtype(), to.dtype())(self, from.address(0), start) }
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
        let to = to[..self.destination_reach()].as_mut_ptr();
        // SAFETY: both sides were checked to hold the nest.
        unsafe { kernel(cpu, from.dtype(), DataType::F32)(self, start, to.cast()) }
    }
}

/// Copies all of `from` to the start of `to`.
pub fn convert(cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>) {
    LoopNest::matrix(Loop::ONCE, Loop::adjacent(from.len())).copy(cpu, from, to);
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
    pub fn new(mut loops: Vec<Loop>, from_start: usize, to_start: usize) -> Option<Self> {
        loops.retain(|turns| turns.count != 1);
        loops.sort_unstable_by_key(|turns| turns.to);
        let mut covered = 1;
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
        let columns = take(|_| true);
        let transposes = columns.from > 1;
        let rows = if transposes { take(|turns| turns.from == 1) } else { take(|_| true) };
        let layers = take(|_| true);

        let elements = tuning::COPY_TASK_ELEMENTS;
        let min_rows = if transposes { rows.count.min(tuning::TRANSPOSE_TASK_ROWS) } else { 1 };
        let task_columns = even_block(columns.count, elements / min_rows, LINE).min(columns.count);
        let row_unit = if transposes { LINE } else { 1 };
        let task_rows = even_block(rows.count, elements / task_columns, row_unit).min(rows.count);
        Some(StridedCopy {
            outer: loops,
            inner: LoopNest { layers, rows, columns },
            task_layers: even_block(layers.count, elements / (task_columns * task_rows), 1),
            task_rows,
            task_columns,
            from_start,
            to_start,
        })
    }

    /// Copies from `from` to `to`.
    pub fn run(&self, cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>, resources: &mut Resources<'_>) {
        let LoopNest { layers, rows, columns } = self.inner;
        let outer_turns = self.outer.iter().map(|turns| turns.count).product::<usize>();
        let tasks = outer_turns
            * layers.count.div_ceil(self.task_layers)
            * rows.count.div_ceil(self.task_rows)
            * columns.count.div_ceil(self.task_columns);
        let last_start =
            self.outer.iter().fold(self.to_start, |end, turns| reach(turns.count, turns.to, end));
        assert!(last_start.saturating_add(self.inner.destination_reach()) <= to.len());
        let to = SharedOutput::new(to);
        let elements = outer_turns * layers.count * rows.count * columns.count;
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
