//! Strided copies that convert between f32 and bf16: the kernel of every reorder.

mod plane;

use crate::data::Shared;
use crate::parallel::{block, even_block};
use crate::{Cpu, LINE, Resources, Slice, SliceMut, reach};
pub(crate) use plane::Plane;

/// One loop of a copy: how often it runs, and how far each turn moves on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The number of turns.
    pub count: usize,
    /// The stride in the source.
    pub from: usize,
    /// The stride in the destination.
    pub to: usize,
}

impl Loop {
    pub(crate) const ONCE: Loop = Loop { count: 1, from: 1, to: 1 };
}

/// Elements in a task: both sides of it fit the second-level cache with room to spare.
const TASK_ELEMENTS: usize = 16 * 1024;

/// A loop nest that copies each element once.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    /// Loops that count tasks, innermost first.
    outer: Vec<Loop>,
    plane: Plane,
    /// The share of the plane's layers, rows and columns that a task takes.
    task: [usize; 3],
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
        // is becomes the rows, and the plane is a transposition.
        let mut take = |prefer: fn(&Loop) -> bool| match loops.is_empty() {
            true => Loop::ONCE,
            false => loops.remove(loops.iter().position(prefer).unwrap_or(0)),
        };
        let columns = take(|_| true);
        let rows = if columns.from > 1 { take(|turns| turns.from == 1) } else { take(|_| true) };
        let layers = take(|_| true);

        let widest =
            if columns.from > 1 { TASK_ELEMENTS / rows.count.min(64) } else { TASK_ELEMENTS };
        let width = even_block(columns.count, widest, LINE).min(columns.count);
        let row_unit = if columns.from > 1 { LINE } else { 1 };
        let height = even_block(rows.count, TASK_ELEMENTS / width, row_unit).min(rows.count);
        let depth = even_block(layers.count, TASK_ELEMENTS / (width * height), 1);
        let (plane, task) = (Plane { layers, rows, columns }, [depth, height, width]);
        Some(StridedCopy { outer: loops, plane, task, from_start, to_start })
    }

    /// Copies from `from` to `to`.
    pub fn run(&self, cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>, resources: &mut Resources<'_>) {
        let Plane { layers, rows, columns } = self.plane;
        let cut = [(columns, self.task[2]), (rows, self.task[1]), (layers, self.task[0])];
        let outer = self.outer.iter().map(|turns| turns.count).product::<usize>();
        let tasks =
            cut.iter().fold(outer, |tasks, (turns, size)| tasks * turns.count.div_ceil(*size));
        let end =
            self.outer.iter().fold(self.to_start, |end, turns| reach(turns.count, turns.to, end));
        assert!(end.saturating_add(self.plane.to_reach()) <= to.as_slice().len());
        let to = Shared::new(to);
        let workers = resources.workers_for(outer * layers.count * rows.count * columns.count / 2);
        resources.share(workers, tasks, 0, &|tasks, _| {
            for mut task in tasks {
                let (mut from_start, mut to_start) = (self.from_start, self.to_start);
                let mut next = |turns: Loop, size: usize| {
                    let parts = turns.count.div_ceil(size);
                    let part = block(turns.count, size, task % parts);
                    task /= parts;
                    from_start += part.start * turns.from;
                    to_start += part.start * turns.to;
                    Loop { count: part.len(), ..turns }
                };
                let [columns, rows, layers] = cut.map(|(turns, size)| next(turns, size));
                for &turns in &self.outer {
                    next(turns, 1);
                }
                let plane = Plane { layers, rows, columns };
                // SAFETY: tasks take different turns of the loops, and `new` checked that
                // different turns write different elements.
                unsafe { plane.copy_shared(cpu, from.skip(from_start), &to, to_start) };
            }
        });
    }
}

/// Copies all of `from` to the start of `to`.
pub fn convert(cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>) {
    let columns = Loop { count: from.len(), ..Loop::ONCE };
    Plane { layers: Loop::ONCE, rows: Loop::ONCE, columns }.copy(cpu, from, to);
}
