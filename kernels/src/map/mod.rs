//! Element-wise functions of one or two tensors with any strides.
//!
//! Work goes a block at a time. An operand that is not adjacent f32 over the block passes through a
//! buffer in the first-level cache, so each function is compiled once.

mod function;
mod power;

use crate::copy::{Loop, Plane};
use crate::data::Shared;
use crate::parallel::{block, even_block};
use crate::simd::dispatch;
use crate::{Cpu, Kind, LINE, Resources, Slice, SliceMut, reach};
pub use function::Function;

/// Elements in a block, and blocks in a task.
const BLOCK: usize = 2048;
const TASK_BLOCKS: usize = 8;

/// One axis of a map.
#[derive(Clone, Copy, Debug)]
pub struct MapAxis {
    /// Its size.
    pub count: usize,
    /// Its stride in `x`, `y` and the output.
    pub strides: [usize; 3],
}

/// A function over a loop nest.
#[derive(Clone, Debug)]
pub struct Map {
    function: Function,
    /// At least the columns and the rows, innermost first.
    axes: Vec<MapAxis>,
    /// The columns and rows of a block.
    block: [usize; 2],
}

impl Map {
    /// `None` if two elements of the output might be one.
    pub fn new(function: Function, mut axes: Vec<MapAxis>) -> Option<Map> {
        const ONCE: MapAxis = MapAxis { count: 1, strides: [1; 3] };
        if axes.iter().any(|axis| axis.count == 0) {
            axes = vec![MapAxis { count: 0, ..ONCE }];
        }
        axes.retain(|axis| axis.count != 1);
        axes.sort_unstable_by_key(|axis| axis.strides[2]);
        let mut covered = 1;
        for &MapAxis { count, strides: [.., stride] } in &axes {
            covered = Some(reach(count, stride, covered))
                .filter(|&end| stride >= covered && end < usize::MAX)?;
        }
        axes.dedup_by(|outer, inner| {
            let continues =
                inner.strides.map(|stride| stride.saturating_mul(inner.count)) == outer.strides;
            inner.count *= if continues { outer.count } else { 1 };
            continues
        });
        axes.resize(axes.len().max(2), ONCE);
        // An input that runs across the columns is transposed in squares, which need its axis as rows.
        let across = (0..2)
            .filter(|&input| axes[0].strides[input] > 1)
            .find_map(|input| axes.iter().position(|axis| axis.strides[input] == 1));
        axes.swap(1, across.unwrap_or(1));
        let width =
            even_block(axes[0].count, if across.is_some() { BLOCK / LINE } else { BLOCK }, LINE)
                .min(axes[0].count.max(1));
        Some(Map { function, block: [width, (BLOCK / width).min(axes[1].count)], axes })
    }

    /// Computes `to`. An input that is `None` is what `to` held, and a function of `x` alone has no `y`.
    pub fn run(
        &self,
        cpu: Cpu,
        inputs: &[Option<Slice<'_>>],
        to: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let size = |axis: usize| self.block.get(axis).copied().unwrap_or(1);
        let blocks: usize = self
            .axes
            .iter()
            .enumerate()
            .map(|(index, axis)| axis.count.div_ceil(size(index)))
            .product();
        let (to, elements) =
            (Shared::new(to), blocks.saturating_mul(self.block[0] * self.block[1]));
        let workers = resources.workers_for(elements / 2);
        resources.share(workers, blocks.div_ceil(TASK_BLOCKS), 0, &|tasks, _| {
            let mut buffers = Buffers([[0.0; BLOCK]; 2]);
            for mut index in tasks.flat_map(|task| block(blocks, TASK_BLOCKS, task)) {
                let (mut starts, mut counts) = ([0; 3], [1; 2]);
                for (place, axis) in self.axes.iter().enumerate() {
                    let parts = axis.count.div_ceil(size(place));
                    let own = block(axis.count, size(place), index % parts);
                    starts = std::array::from_fn(|operand| {
                        starts[operand] + own.start * axis.strides[operand]
                    });
                    counts.get_mut(place).into_iter().for_each(|count| *count = own.len());
                    index /= parts;
                }
                // SAFETY: each block is in one task, and `new` checked that blocks do not overlap.
                unsafe { self.run_block(cpu, inputs, &to, starts, counts, &mut buffers) };
            }
        });
    }

    /// # Safety
    /// Nothing else may access the block of the output.
    unsafe fn run_block(
        &self,
        cpu: Cpu,
        inputs: &[Option<Slice<'_>>],
        to: &Shared<'_>,
        starts: [usize; 3],
        [width, height]: [usize; 2],
        buffers: &mut Buffers,
    ) {
        let (len, [columns, rows]) = (width * height, [0, 1].map(|axis| self.axes[axis].strides));
        let is_adjacent = |operand: usize| {
            (width == 1 || columns[operand] == 1) && (height == 1 || rows[operand] == width)
        };
        let plane = |from: [usize; 2], to: [usize; 2]| Plane {
            layers: Loop::ONCE,
            rows: Loop { count: height, from: from[1], to: to[1] },
            columns: Loop { count: width, from: from[0], to: to[0] },
        };
        let own = [columns[2], rows[2]];
        let direct = (to.kind() == Kind::F32 && is_adjacent(2))
            .then(|| to.pointer::<f32>(starts[2]..starts[2] + len));
        let mut from = [None; 2];
        for (operand, (input, buffer)) in inputs.iter().zip(&mut buffers.0).enumerate() {
            from[operand] = match (input.map(|data| data.skip(starts[operand])), direct) {
                (Some(Slice::F32(data)), _) if is_adjacent(operand) => Some(data[..len].as_ptr()),
                (None, Some(direct)) => Some(direct.cast_const()),
                (Some(data), _) => {
                    plane([columns[operand], rows[operand]], [1, width]).copy(
                        cpu,
                        data,
                        SliceMut::F32(buffer),
                    );
                    None
                }
                (None, None) => {
                    // SAFETY: the caller's promise.
                    unsafe { plane(own, [1, width]).copy_from_shared(cpu, to, starts[2], buffer) };
                    None
                }
            };
        }
        let [first, second] = buffers.0.each_mut().map(|buffer| buffer.as_mut_ptr());
        let x = from[0].unwrap_or(first);
        let y = if inputs.len() > 1 { from[1].unwrap_or(second) } else { x };
        // SAFETY: each pointer is to `len` values that were checked, or to a buffer, which holds any
        // block. The output's are the caller's.
        unsafe {
            dispatch!(cpu, simd => self.function.apply(simd, [x, y], direct.unwrap_or(first), len));
            if direct.is_none() {
                plane([1, width], own).copy_shared(cpu, Slice::F32(&buffers.0[0]), to, starts[2]);
            }
        }
    }
}

#[repr(align(64))]
struct Buffers([[f32; BLOCK]; 2]);
