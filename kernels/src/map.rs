//! Element-wise functions of one or two tensors with any strides.
//!
//! Work goes a block at a time. An operand that is not adjacent f32 over the block passes through a
//! buffer in the first-level cache, so each function is compiled once.

use crate::cpu::tuning::{
    MAP_BLOCK_ELEMENTS, MAP_CONSTANT_MIN_COLUMNS, MAP_DIRECT_ROW, MAP_TASK_BLOCKS,
};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::map::rows::ConstantRows;
pub use crate::micro::map::{Function, Rounding};
use crate::ranges::{block, even_block, reach, shifted};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Resources, Slice, SliceMut};

/// One axis of a map.
#[derive(Clone, Copy, Debug)]
pub struct MapAxis {
    /// Its size.
    pub count: usize,
    /// Its stride in each operand: `x`, `y` and the output.
    pub strides: [usize; 3],
}

/// The output's place among the operands.
const OUTPUT: usize = 2;

/// A function over a loop nest.
#[derive(Clone, Debug)]
pub struct Map {
    function: Function,
    /// At least the columns and the rows, innermost first.
    axes: Vec<MapAxis>,
    block_columns: usize,
    block_rows: usize,
}

/// Some rows and columns of a map.
struct MapBlock {
    /// Where it starts in each operand.
    starts: [usize; 3],
    rows: usize,
    columns: usize,
}

/// One for each input.
#[repr(C, align(64))]
struct Buffers {
    values: [[f32; MAP_BLOCK_ELEMENTS]; 2],
    /// What each has been filled with. An input that is broadcast often needs the same again.
    held: [Option<Held>; 2],
}

/// A block of one input.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Held {
    start: usize,
    rows: usize,
    columns: usize,
}

impl Map {
    /// `None` if two elements of the output might be one.
    pub fn new(function: Function, mut axes: Vec<MapAxis>) -> Option<Map> {
        const ONCE: MapAxis = MapAxis { count: 1, strides: [1; 3] };
        if axes.iter().any(|axis| axis.count == 0) {
            axes = vec![MapAxis { count: 0, ..ONCE }];
        }
        axes.retain(|axis| axis.count != 1);
        axes.sort_unstable_by_key(|axis| axis.strides[OUTPUT]);
        let mut covered = 1;
        for axis in &axes {
            let end = reach(axis.count, axis.strides[OUTPUT], covered);
            if axis.strides[OUTPUT] < covered || end == usize::MAX {
                return None;
            }
            covered = end;
        }
        axes.dedup_by(|outer, inner| {
            let continues =
                inner.strides.map(|stride| stride.saturating_mul(inner.count)) == outer.strides;
            inner.count *= if continues { outer.count } else { 1 };
            continues
        });
        axes.resize(axes.len().max(2), ONCE);
        // An input that runs across the columns is transposed in squares, which need its axis as rows.
        let across = (0..OUTPUT).filter(|&input| axes[0].strides[input] > 1).find_map(|input| {
            axes.iter().position(|axis| axis.strides[input] == 1 && axis.count > 1)
        });
        axes.swap(1, across.unwrap_or(1));
        let max_columns = MAP_BLOCK_ELEMENTS / if across.is_some() { LINE } else { 1 };
        let block_columns = even_block(axes[0].count, max_columns, LINE).min(axes[0].count.max(1));
        // A long row with a constant of its own is a block, which spares filling a buffer with it.
        let has_row_constants = block_columns >= MAP_CONSTANT_MIN_COLUMNS
            && function.with_constant(false, 0.0).is_some()
            && (0..OUTPUT).any(|input| axes[0].strides[input] == 0 && axes[1].strides[input] != 0);
        let max_rows = if has_row_constants { 1 } else { MAP_BLOCK_ELEMENTS / block_columns };
        // Blocks of whole lines have no rest, and keep their operands aligned.
        let unit = LINE >> block_columns.trailing_zeros().min(LINE.ilog2());
        let max_rows = if max_rows >= unit { max_rows / unit * unit } else { max_rows };
        let block_rows = max_rows.min(axes[1].count);
        Some(Map { function, axes, block_columns, block_rows })
    }

    /// Each axis, with how much of it a block has.
    fn blocked_axes(&self, columns: usize) -> impl Iterator<Item = (&MapAxis, usize)> {
        self.axes.iter().enumerate().map(move |(index, axis)| match index {
            0 => (axis, columns),
            1 => (axis, self.block_rows),
            _ => (axis, 1),
        })
    }

    fn block(&self, columns: usize, mut index: usize) -> MapBlock {
        let mut own = MapBlock { starts: [0; 3], rows: 1, columns: 1 };
        for (place, (axis, size)) in self.blocked_axes(columns).enumerate() {
            let parts = axis.count.div_ceil(size);
            let part = block(axis.count, size, index % parts);
            index /= parts;
            for (start, stride) in own.starts.iter_mut().zip(axis.strides) {
                *start += part.start * stride;
            }
            match place {
                0 => own.columns = part.len(),
                1 => own.rows = part.len(),
                _ => {}
            }
        }
        own
    }

    /// Computes `to`. An input that is `None` is what `to` held, and a function of `x` alone has no `y`.
    pub fn run(
        &self,
        cpu: Cpu,
        inputs: &[Option<Slice<'_>>],
        to: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        assert!(matches!(inputs.len(), 1 | 2));
        // What needs no buffer goes in longer blocks, which saves a tenth of the time in the last cache.
        let joined = if self.needs_no_buffer(inputs, to.dtype()) { MAP_TASK_BLOCKS } else { 1 };
        let columns = self.block_columns * joined;
        let task_blocks = (MAP_TASK_BLOCKS * self.block_columns
            / columns.min(self.axes[0].count).max(1))
        .clamp(1, MAP_TASK_BLOCKS);
        let blocks: usize =
            self.blocked_axes(columns).map(|(axis, size)| axis.count.div_ceil(size)).product();
        let to = SharedOutput::new(to);
        let elements = self.axes.iter().fold(1usize, |all, axis| all.saturating_mul(axis.count));
        let workers = resources.workers_for(elements / 2);
        resources.share(workers, blocks.div_ceil(task_blocks), 0, &|tasks, _| {
            let mut buffers = Buffers { values: [[0.0; MAP_BLOCK_ELEMENTS]; 2], held: [None; 2] };
            for task in tasks {
                for index in block(blocks, task_blocks, task) {
                    let own = self.block(columns, index);
                    // SAFETY: each block is in one task, and `new` checked that blocks do not overlap.
                    unsafe { self.run_block(cpu, inputs, &to, &own, &mut buffers) };
                }
            }
        });
    }

    /// Whether blocks are single rows, in which each operand is adjacent f32 or a constant of the function.
    fn needs_no_buffer(&self, inputs: &[Option<Slice<'_>>], output: DataType) -> bool {
        let strides = self.axes[0].strides;
        // It must fold whatever the constant is, and on either side.
        let folds = inputs.len() == 2
            && [false, true]
                .iter()
                .all(|&is_x| self.function.with_constant(is_x, f32::NAN).is_some())
            && strides[0] != strides[1];
        self.block_rows == 1 && self.has_f32_rows(inputs, output, folds)
    }

    /// Whether each operand's rows are adjacent f32, or are constants if the function `folds` those.
    fn has_f32_rows(&self, inputs: &[Option<Slice<'_>>], output: DataType, folds: bool) -> bool {
        let strides = self.axes[0].strides;
        let is_direct = |(input, stride): (&Option<Slice<'_>>, usize)| {
            input.is_none_or(|data| {
                data.dtype() == DataType::F32 && (stride == 1 || stride == 0 && folds)
            })
        };
        output == DataType::F32 && strides[OUTPUT] == 1 && inputs.iter().zip(strides).all(is_direct)
    }

    /// # Safety
    /// Nothing else may access the block of the output. If it is larger than a buffer, it must need none.
    unsafe fn run_block(
        &self,
        cpu: Cpu,
        inputs: &[Option<Slice<'_>>],
        to: &SharedOutput<'_>,
        &MapBlock { starts, rows, columns }: &MapBlock,
        buffers: &mut Buffers,
    ) {
        let len = rows * columns;
        let column_strides = self.axes[0].strides;
        let row_strides = self.axes[1].strides;
        let is_adjacent = |operand: usize| {
            (columns == 1 || column_strides[operand] == 1)
                && (rows == 1 || row_strides[operand] == columns)
        };
        // A call for each row costs more than gathering one input, but less than gathering two.
        let has_gaps = inputs.len() == 2
            && rows > 1
            && row_strides[..2].iter().all(|&stride| stride > columns);
        if has_gaps
            && columns >= MAP_DIRECT_ROW
            && columns.is_multiple_of(LINE)
            && self.has_f32_rows(inputs, to.dtype(), false)
        {
            for row in 0..rows {
                let own = |operand: usize| {
                    shifted(&(0..columns), starts[operand] + row * row_strides[operand])
                };
                let output = to.pointer::<f32>(own(OUTPUT));
                let [x, y] = [0, 1].map(|at| {
                    inputs[at].map_or(output.cast_const(), |data| data.f32s()[own(at)].as_ptr())
                });
                // SAFETY: each pointer is to a row that was checked, and the output's is the caller's.
                unsafe { apply(cpu, &self.function, x, y, output, columns) };
            }
            return;
        }
        let into_buffer = |operand: usize| {
            LoopNest::matrix(
                Loop { count: rows, from: row_strides[operand], to: columns },
                Loop { count: columns, from: column_strides[operand], to: 1 },
            )
        };
        let direct_output = (to.dtype() == DataType::F32 && is_adjacent(OUTPUT))
            .then(|| to.pointer::<f32>(starts[OUTPUT]..starts[OUTPUT] + len));
        let mut in_place = [None; 2];
        let is_constant = |operand: usize| {
            inputs.len() == 2
                && column_strides[operand] == 0
                && (rows == 1 || row_strides[operand] == 0)
        };
        let folded = inputs.iter().enumerate().find_map(|(operand, input)| {
            let Some(Slice::F32(data)) = input.filter(|_| is_constant(operand)) else {
                return None;
            };
            Some((operand, self.function.with_constant(operand == 0, data[starts[operand]])?))
        });
        let row_constants = (0..inputs.len()).find_map(|operand| {
            let Some(Slice::F32(data)) = inputs[operand] else { return None };
            let suits = folded.is_none()
                && inputs.len() == 2
                && column_strides[operand] == 0
                && columns >= LINE;
            (suits && self.function.has_constant_rows(operand == 0))
                .then(|| (operand, &data[starts[operand]..]))
        });
        let unbuffered =
            folded.map(|(operand, _)| operand).or(row_constants.map(|(operand, _)| operand));
        for (operand, (input, buffer)) in inputs.iter().zip(&mut buffers.values).enumerate() {
            if unbuffered == Some(operand) {
                continue;
            }
            match (input.map(|data| data.skip(starts[operand])), direct_output) {
                (Some(Slice::F32(data)), _) if is_adjacent(operand) => {
                    in_place[operand] = Some(data[..len].as_ptr())
                }
                (Some(data), _) => {
                    let wanted = Held { start: starts[operand], rows, columns };
                    if buffers.held[operand].replace(wanted) != Some(wanted) {
                        into_buffer(operand).copy(cpu, data, SliceMut::F32(buffer));
                    }
                }
                (None, Some(output)) => in_place[operand] = Some(output.cast_const()),
                // SAFETY: the caller's promise.
                (None, None) => unsafe {
                    into_buffer(OUTPUT).copy_from_shared(cpu, to, starts[OUTPUT], buffer)
                },
            }
        }
        let [x_buffer, y_buffer] = buffers.values.each_mut().map(|buffer| buffer.as_mut_ptr());
        let x = in_place[0].unwrap_or(x_buffer);
        let y = if inputs.len() > 1 { in_place[1].unwrap_or(y_buffer) } else { x };
        let (function, x, y) = match folded {
            None => (self.function, x, y),
            Some((0, function)) => (function, y, y),
            Some((_, function)) => (function, x, x),
        };
        // SAFETY: each pointer is to `len` values that were checked, or to a buffer, which holds the
        // block. The output's are the caller's.
        unsafe {
            let output = direct_output.unwrap_or(x_buffer);
            match row_constants {
                None => apply(cpu, &function, x, y, output, len),
                Some((operand, constants)) => {
                    let (x, y_step) = ([y, x][operand], row_strides[operand]);
                    let own = ConstantRows { x, to: output, rows, columns, y: constants, y_step };
                    (cpu.f32_passes().map_constant_rows)(&function, &own)
                }
            }
            if direct_output.is_none() {
                buffers.held[0] = None;
                let from_buffer = LoopNest::matrix(
                    Loop { count: rows, from: columns, to: row_strides[OUTPUT] },
                    Loop { count: columns, from: 1, to: column_strides[OUTPUT] },
                );
                from_buffer.copy_to_shared(cpu, Slice::F32(&buffers.values[0]), to, starts[OUTPUT]);
            }
        }
    }
}

/// The microkernel takes whole lines, so the rest goes through a line on the stack.
///
/// # Safety
/// Each pointer must be valid for `len` values. `to` may be equal to an input.
unsafe fn apply(
    cpu: Cpu,
    function: &Function,
    x: *const f32,
    y: *const f32,
    to: *mut f32,
    len: usize,
) {
    let kernel = cpu.f32_passes().map;
    let whole = len / LINE * LINE;
    let rest = len % LINE;
    // SAFETY: the whole lines and the rest add up to `len`.
    unsafe {
        kernel(function, x, y, to, whole);
        if rest > 0 {
            let mut lines = [[0.0; LINE]; 2];
            let [last_x, last_y] = lines.each_mut().map(|line| line.as_mut_ptr());
            last_x.copy_from_nonoverlapping(x.add(whole), rest);
            last_y.copy_from_nonoverlapping(y.add(whole), rest);
            kernel(function, last_x, last_y, last_x, LINE);
            to.add(whole).copy_from_nonoverlapping(last_x, rest);
        }
    }
}
