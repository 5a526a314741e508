//! The three innermost loops of a strided copy.

use super::interleave;
use crate::cpu::hints::prefetch;
use crate::cpu::tuning;
use crate::format::{LINE, Scalar};
use crate::ranges::reach;
use crate::simd::{Access, Backend, Movable, Simd, Transpose, entry};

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
    pub(crate) const ONCE: Loop = Loop::adjacent(1);

    pub(crate) const fn adjacent(count: usize) -> Loop {
        Loop { count, from: 1, to: 1 }
    }
}

/// Layers of rows of columns. It is fast when the columns are adjacent in the destination, and
/// in the source either they are too, or the rows are, or the columns are all one element.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoopNest {
    pub layers: Loop,
    pub rows: Loop,
    pub columns: Loop,
    /// The elements after each row of the destination that become zero. If there are any, the columns are
    /// adjacent there, and fill a line or half a line with them.
    pub zeros: usize,
    /// Whether both sides are known to be in the caches, so that prefetching would be a waste.
    pub is_near: bool,
}

impl LoopNest {
    /// One layer.
    #[inline]
    pub fn matrix(rows: Loop, columns: Loop) -> LoopNest {
        LoopNest { layers: Loop::ONCE, rows, columns, zeros: 0, is_near: false }
    }

    /// The copy that undoes a transposition.
    pub fn reversed(self) -> LoopNest {
        let back = |turns: Loop| Loop { from: turns.to, to: turns.from, ..turns };
        match self.rows.count {
            1 => LoopNest {
                layers: back(self.layers),
                rows: back(self.rows),
                columns: back(self.columns),
                zeros: 0,
                ..self
            },
            _ => LoopNest {
                layers: back(self.layers),
                rows: back(self.columns),
                columns: back(self.rows),
                zeros: 0,
                ..self
            },
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layers.count == 0 || self.rows.count == 0 || self.columns.count == 0
    }

    #[inline]
    fn reach_by(&self, stride: impl Fn(Loop) -> usize) -> usize {
        let row = reach(self.columns.count, stride(self.columns), 1);
        let layer = reach(self.rows.count, stride(self.rows), row);
        reach(self.layers.count, stride(self.layers), layer)
    }

    #[inline]
    pub fn source_reach(&self) -> usize {
        self.reach_by(|turns| turns.from)
    }

    #[inline]
    pub fn destination_reach(&self) -> usize {
        self.reach_by(|turns| turns.to).saturating_add(self.zeros)
    }
}

/// Copies every element of a nest that is not empty, and touches no other. Both pointers must be
/// valid for those elements, in the kernel's types.
pub(crate) type CopyFn = unsafe fn(&LoopNest, from: *const u8, to: *mut u8);

const fn kernel<S: Transpose, F: Movable<S>, T: Movable<S>>() -> CopyFn {
    entry!(unsafe S, copy::<S, F, T>, nest, from, to)
}

/// The copy of f32 that only transposes. The source's rows must be adjacent, and the destination's columns.
#[cfg(target_arch = "x86_64")]
pub(crate) const fn transposer<S: Transpose>() -> CopyFn {
    #[inline(always)]
    unsafe fn transpose_layers<S: Transpose>(
        simd: S,
        nest: &LoopNest,
        from: *const u8,
        to: *mut u8,
    ) {
        let layers = nest.layers;
        for layer in 0..layers.count {
            // SAFETY: each layer is part of the nest.
            unsafe {
                let from = from.cast::<f32>().add(layer * layers.from);
                transpose(simd, *nest, from, to.cast::<f32>().add(layer * layers.to));
            }
        }
    }
    entry!(unsafe S, transpose_layers::<S>, nest, from, to)
}

/// The copies between one type and f32.
pub(crate) struct Converters {
    pub to_f32: CopyFn,
    pub from_f32: CopyFn,
}

impl Converters {
    pub const fn new<S: Transpose, T: Movable<S>>() -> Converters {
        Converters { to_f32: kernel::<S, T, f32>(), from_f32: kernel::<S, f32, T>() }
    }

    /// Far less code, which is fast only if the columns are adjacent on both sides.
    pub const fn of_rows<S: Simd, T: Access<S>>() -> Converters {
        Converters {
            to_f32: entry!(unsafe S, convert_rows::<S, T, f32>, nest, from, to),
            from_f32: entry!(unsafe S, convert_rows::<S, f32, T>, nest, from, to),
        }
    }
}

/// The copy that keeps the bits of any type of one size.
pub(crate) struct Mover {
    pub bytes: usize,
    pub copy: CopyFn,
}

impl Mover {
    pub const fn new<S: Transpose, T: Movable<S>>() -> Mover {
        Mover { bytes: size_of::<T>(), copy: kernel::<S, T, T>() }
    }
}

/// # Safety
/// As for each function below: see [`CopyFn`].
#[inline(always)]
unsafe fn copy<S: Transpose, F: Movable<S>, T: Movable<S>>(
    simd: S,
    nest: &LoopNest,
    from: *const u8,
    to: *mut u8,
) {
    let nest = *nest;
    let LoopNest { layers, rows, columns, .. } = nest;
    for layer in 0..layers.count {
        // SAFETY: each layer is part of the nest.
        unsafe {
            let from = from.cast::<F>().add(layer * layers.from);
            let to = to.cast::<T>().add(layer * layers.to);
            match (columns.to, columns.from, rows.from) {
                _ if nest.zeros > 0 => copy_padded(simd, nest, from, to),
                (1, 1, _) => copy_rows(simd, nest, from, to),
                (1, 0, _) => fill_rows(simd, nest, from, to),
                (1, 2, step) if step != 1 || rows.count == 1 => copy_every_other(nest, from, to),
                _ if rows.count == 1 => copy_singly(&nest, from, to),
                (1, _, 1) if interleave::suits(&nest, S::LANES) => {
                    interleave::copy(simd, nest, from, to)
                }
                (1, _, 1) => transpose(simd, nest, from, to),
                _ => copy_singly(&nest, from, to),
            }
        }
    }
}

#[inline(always)]
unsafe fn convert_rows<S: Simd, F: Access<S>, T: Access<S>>(
    simd: S,
    nest: &LoopNest,
    from: *const u8,
    to: *mut u8,
) {
    let LoopNest { layers, mut rows, mut columns, zeros, .. } = *nest;
    // The short rows on one side of a transposition, such as pixels of three colours, are one long row.
    if (columns.from, columns.to, zeros) == (1, 1, 0) && [rows.from, rows.to] == [columns.count; 2]
    {
        (columns.count, rows.count) = (columns.count * rows.count, 1);
    }
    for layer in 0..layers.count {
        for row in 0..rows.count {
            // SAFETY: each row is part of the nest, and its zeros follow its adjacent columns.
            unsafe {
                let from = from.cast::<F>().add(layer * layers.from + row * rows.from);
                let to = to.cast::<T>().add(layer * layers.to + row * rows.to);
                if zeros > 0 {
                    to.add(columns.count).write_bytes(0, zeros);
                }
                if (columns.from, columns.to) != (1, 1) {
                    copy_singly(&LoopNest::matrix(Loop::ONCE, columns), from, to);
                    continue;
                }
                let mut at = 0;
                while at + 4 * S::LANES <= columns.count {
                    let mut four = [simd.zero(); 4];
                    for v in 0..4 {
                        four[v] = F::load(simd, from.add(at + v * S::LANES));
                    }
                    T::store_four(simd, to.add(at), four);
                    at += 4 * S::LANES;
                }
                while at < columns.count {
                    let rest = columns.count - at;
                    T::store_up_to(simd, to.add(at), rest, F::load_up_to(simd, from.add(at), rest));
                    at += S::LANES;
                }
            }
        }
    }
}

/// The [`CopyFn`] for bytes whose columns are adjacent on both sides.
pub(crate) unsafe fn move_byte_rows(nest: &LoopNest, from: *const u8, to: *mut u8) {
    let LoopNest { layers, rows, columns, zeros, .. } = *nest;
    for layer in 0..layers.count {
        for row in 0..rows.count {
            // SAFETY: each row is part of the nest, and its zeros follow it.
            unsafe {
                let to = to.add(layer * layers.to + row * rows.to);
                to.copy_from_nonoverlapping(
                    from.add(layer * layers.from + row * rows.from),
                    columns.count,
                );
                to.add(columns.count).write_bytes(0, zeros);
            }
        }
    }
}

/// How many rows of less than a vector can be moved as whole ones, because later rows follow without a gap.
/// What such a store spoils of those, they put right.
#[inline(always)]
fn rows_with_a_whole_vector<S: Backend>(rows: usize, pitch: usize, len: usize) -> usize {
    if pitch == len && len < S::LANES { rows.saturating_sub((S::LANES - 1) / len) } else { 0 }
}

#[inline(always)]
unsafe fn copy_rows<S: Backend, F: Movable<S>, T: Movable<S>>(
    simd: S,
    LoopNest { rows, columns, .. }: LoopNest,
    from: *const F,
    to: *mut T,
) {
    let line = simd.line();
    let len = columns.count;
    let whole_loads = rows_with_a_whole_vector::<S>(rows.count, rows.from, len);
    let whole_stores = rows_with_a_whole_vector::<S>(rows.count, rows.to, len);
    for row in 0..rows.count {
        // SAFETY: every vector lies in one row of the nest, or in several without gaps.
        unsafe {
            let from = from.add(row * rows.from);
            let to = to.add(row * rows.to);
            if len < S::LANES {
                let value = match row < whole_loads {
                    true => F::load(simd, from),
                    false => F::load_partial(simd, from, len),
                };
                match row < whole_stores {
                    true => T::store(simd, to, value),
                    false => T::store_partial(simd, to, len, value),
                }
                continue;
            }
            let mut at = 0;
            while at + LINE <= len {
                T::store(line, to.add(at), F::load(line, from.add(at)));
                at += LINE;
            }
            // The last vector overlaps the one before instead of being partial.
            while at < len {
                let own = at.min(len - S::LANES);
                T::store(simd, to.add(own), F::load(simd, from.add(own)));
                at += S::LANES;
            }
        }
    }
}

/// Writes whole blocks. Partial loads leave zeros in the other lanes, and so do the absent rows of a square.
#[inline(always)]
unsafe fn copy_padded<S: Transpose, F: Movable<S>, T: Movable<S>>(
    simd: S,
    nest: LoopNest,
    from: *const F,
    to: *mut T,
) {
    let LoopNest { rows, columns, zeros, .. } = nest;
    let line = simd.line();
    let block = columns.count + zeros;
    let mut done = 0;
    // SAFETY: loads stay in the columns of the nest's rows, and stores in their blocks.
    unsafe {
        if columns.from == 1 {
            for row in 0..rows.count {
                let value = F::load_partial(line, from.add(row * rows.from), columns.count);
                T::store_up_to(line, to.add(row * rows.to), block, value);
            }
            return;
        }
        while rows.from == 1 && done + S::LANES <= rows.count {
            for left in (0..block).step_by(S::LANES) {
                let mut square = [simd.zero(); LINE];
                for index in 0..S::LANES {
                    if left + index < columns.count {
                        square[index] =
                            F::load(simd, from.add(done + (left + index) * columns.from));
                    }
                }
                if left < columns.count {
                    simd.transpose(&mut square);
                }
                for row in 0..S::LANES {
                    T::store_up_to(simd, to.add((done + row) * rows.to + left), block, square[row]);
                }
            }
            done += S::LANES;
        }
        for row in done..rows.count {
            let to = to.add(row * rows.to);
            T::store_up_to(line, to, block, line.zero());
            copy_singly(&LoopNest::matrix(Loop::ONCE, columns), from.add(row * rows.from), to);
        }
    }
}

#[inline(always)]
unsafe fn fill_rows<S: Backend, F: Movable<S>, T: Movable<S>>(
    simd: S,
    LoopNest { rows, columns, .. }: LoopNest,
    from: *const F,
    to: *mut T,
) {
    let len = columns.count;
    let whole_stores = rows_with_a_whole_vector::<S>(rows.count, rows.to, len);
    for row in 0..rows.count {
        // SAFETY: one element on one side, and on the other one row of the nest, or several without gaps.
        unsafe {
            let value = from.add(row * rows.from).read().to_f32();
            let to = to.add(row * rows.to);
            if size_of::<T>() == size_of::<f32>() && row < whole_stores {
                T::store(simd, to, simd.splat(value));
                continue;
            }
            if size_of::<T>() < size_of::<f32>() || len < S::LANES {
                std::slice::from_raw_parts_mut(to, len).fill(T::from_f32(value));
                continue;
            }
            for vector in 0..len / S::LANES {
                T::store(simd, to.add(vector * S::LANES), simd.splat(value));
            }
            T::store(simd, to.add(len - S::LANES), simd.splat(value));
        }
    }
}

/// The compiler vectorizes this.
#[inline(always)]
unsafe fn copy_every_other<F: Scalar, T: Scalar>(
    LoopNest { rows, columns, .. }: LoopNest,
    from: *const F,
    to: *mut T,
) {
    for row in 0..rows.count {
        for column in 0..columns.count {
            // SAFETY: an element of the nest.
            unsafe {
                let value = from.add(row * rows.from + 2 * column).read().to_f32();
                to.add(row * rows.to + column).write(T::from_f32(value));
            }
        }
    }
}

/// It needs no vectors, so all instruction sets share it.
#[inline(never)]
unsafe fn copy_singly<F: Scalar, T: Scalar>(
    &LoopNest { rows, columns, .. }: &LoopNest,
    from: *const F,
    to: *mut T,
) {
    for row in 0..rows.count {
        for column in 0..columns.count {
            // SAFETY: an element of the nest.
            unsafe {
                let value = from.add(row * rows.from + column * columns.from).read().to_f32();
                to.add(row * rows.to + column * columns.to).write(T::from_f32(value));
            }
        }
    }
}

/// Goes by bands a cache line high, so that both sides use each line while they have it.
#[inline(always)]
unsafe fn transpose<S: Transpose, F: Access<S>, T: Access<S>>(
    simd: S,
    nest: LoopNest,
    from: *const F,
    to: *mut T,
) {
    let LoopNest { layers, rows, columns, .. } = nest;
    let height = rows.count.min(S::LANES);
    let width = columns.count.min(S::LANES);
    // The hardware cannot foresee strided lines, so those of a later layer or band are fetched.
    let is_small = layers.count > 1 && rows.count * columns.count <= tuning::SMALL_TRANSPOSE;
    let from_ahead =
        from.wrapping_add(if is_small { layers.from.wrapping_mul(2) } else { 4 * LINE });
    let to_ahead = to.wrapping_add(match rows.count {
        _ if is_small => layers.to.wrapping_mul(2),
        // There may be no later band, and what is not mapped costs a walk of the page tables each time.
        ..tuning::TRANSPOSE_TASK_ROWS => 4 * LINE,
        _ => rows.to.wrapping_mul(2 * LINE),
    });
    // The few streams of a side that is shorter than a vector need no help.
    let prefetches = !nest.is_near && (is_small || height.min(width) == S::LANES);
    let mut band = 0;
    while band < rows.count {
        let mut column = 0;
        while column < columns.count {
            // The last square overlaps its neighbour instead of being partial.
            let left = column.min(columns.count - width);
            for index in 0..if prefetches { S::LANES } else { 0 } {
                let source_line = (left + index).wrapping_mul(columns.from).wrapping_add(band);
                prefetch(from_ahead.wrapping_add(source_line));
                let row = (band + column % LINE + index).min(rows.count - 1);
                prefetch(to_ahead.wrapping_add(row * rows.to + column / LINE * LINE));
            }
            let mut row = band;
            while row < rows.count.min(band + LINE) {
                let top = row.min(rows.count - height);
                // SAFETY: `height` rows and `width` columns from here are inside the nest.
                unsafe {
                    let from = from.add(top + left * columns.from);
                    let to = to.add(top * rows.to + left);
                    match height == S::LANES && width == S::LANES {
                        true => square(simd, nest, from, to, S::LANES, S::LANES),
                        false => square(simd, nest, from, to, height, width),
                    }
                }
                row += S::LANES;
            }
            column += S::LANES;
        }
        band += LINE;
    }
}

#[inline(always)]
unsafe fn square<S: Transpose, F: Access<S>, T: Access<S>>(
    simd: S,
    LoopNest { rows, columns, .. }: LoopNest,
    from: *const F,
    to: *mut T,
    height: usize,
    width: usize,
) {
    let mut square = [simd.zero(); LINE];
    // SAFETY: the caller grants `height` rows and `width` columns.
    unsafe {
        for column in 0..width {
            square[column] = F::load_up_to(simd, from.add(column * columns.from), height);
        }
        simd.transpose(&mut square);
        for row in 0..height {
            T::store_up_to(simd, to.add(row * rows.to), width, square[row]);
        }
    }
}
