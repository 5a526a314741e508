//! The three innermost loops of a copy.

use super::Loop;
use crate::data::{Shared, typed};
use crate::simd::{Backend, Element, Simd, Transpose, dispatch, prefetch};
use crate::{Cpu, Kind, LINE, Slice, SliceMut, reach};

/// Layers of rows of columns. It is fast when the columns are adjacent in the destination, and
/// in the source either they are too, or the rows are, or the columns are all one element.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plane {
    pub layers: Loop,
    pub rows: Loop,
    pub columns: Loop,
}

impl Plane {
    fn reach_by(&self, stride: fn(&Loop) -> usize) -> usize {
        let loops = [self.columns, self.rows, self.layers];
        loops.iter().fold(1, |inner, turns| reach(turns.count, stride(turns), inner))
    }

    pub(super) fn to_reach(self) -> usize {
        self.reach_by(|turns| turns.to)
    }

    /// Copies on the calling thread.
    pub fn copy(&self, cpu: Cpu, from: Slice<'_>, to: SliceMut<'_>) {
        // SAFETY: `to` is borrowed exclusively.
        unsafe { self.copy_shared(cpu, from, &Shared::new(to), 0) }
    }

    /// # Safety
    /// Nothing else may access the elements that the plane covers from `to_start` on.
    pub unsafe fn copy_shared(&self, cpu: Cpu, from: Slice<'_>, to: &Shared<'_>, to_start: usize) {
        if self.layers.count == 0 || self.rows.count == 0 || self.columns.count == 0 {
            return;
        }
        assert!(self.reach_by(|turns| turns.from) <= from.len());
        let range = to_start..to_start.saturating_add(self.to_reach());
        // Copies wait for memory, and AVX-512 would not shorten the wait.
        // SAFETY: both sides were checked to hold the plane.
        dispatch!(narrow: cpu, simd => typed!(from, from => unsafe {
            match to.kind() {
                Kind::F32 => self.run(simd, from.as_ptr(), to.pointer::<f32>(range)),
                Kind::Bf16 => self.run(simd, from.as_ptr(), to.pointer::<u16>(range)),
            }
        }))
    }

    /// Copies out of an output, from `from_start` on, into f32.
    ///
    /// # Safety
    /// Nothing else may write the elements that the plane covers.
    pub unsafe fn copy_from_shared(
        &self,
        cpu: Cpu,
        from: &Shared<'_>,
        from_start: usize,
        to: &mut [f32],
    ) {
        if self.layers.count == 0 || self.rows.count == 0 || self.columns.count == 0 {
            return;
        }
        let range = from_start..from_start.saturating_add(self.reach_by(|turns| turns.from));
        let to = to[..self.to_reach()].as_mut_ptr();
        // SAFETY: both sides are checked to hold the plane.
        dispatch!(narrow: cpu, simd => unsafe {
            match from.kind() {
                Kind::F32 => self.run(simd, from.pointer::<f32>(range), to),
                Kind::Bf16 => self.run(simd, from.pointer::<u16>(range), to),
            }
        })
    }

    /// # Safety
    /// As for each method below: both pointers must be valid for the whole plane.
    unsafe fn run<S, F, T>(self, simd: S, from: *const F, to: *mut T)
    where
        S: Backend + Transpose,
        F: Element,
        T: Element,
    {
        let Plane { layers, rows, columns } = self;
        simd.enter(
            #[inline(always)]
            move || {
                for layer in 0..layers.count {
                    // SAFETY: each layer is part of the plane.
                    unsafe {
                        let (from, to) = (from.add(layer * layers.from), to.add(layer * layers.to));
                        match (columns.to, columns.from, rows.from) {
                            (1, 1, _) => self.copy_rows(simd.line(), from, to),
                            (1, 0, _) => self.fill_rows(from, to),
                            (1, _, 1) => self.transpose(simd, from, to),
                            _ => self.copy_singly(from, to),
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn copy_rows<S: Simd, F: Element, T: Element>(
        self,
        line: S,
        from: *const F,
        to: *mut T,
    ) {
        let Plane { rows, columns, .. } = self;
        let (whole, rest) = (columns.count / LINE * LINE, columns.count % LINE);
        for row in 0..rows.count {
            // SAFETY: the lines and the rest add up to one row of the plane.
            unsafe {
                let (from, to) = (from.add(row * rows.from), to.add(row * rows.to));
                for line_index in 0..whole / LINE {
                    let at = line_index * LINE;
                    T::store(line, to.add(at), F::load(line, from.add(at)));
                }
                if rest > 0 {
                    let tail = F::load_partial(line, from.add(whole), rest);
                    T::store_partial(line, to.add(whole), rest, tail);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn fill_rows<F: Element, T: Element>(self, from: *const F, to: *mut T) {
        let Plane { rows, columns, .. } = self;
        for row in 0..rows.count {
            // SAFETY: one element on one side, and one row of the plane on the other.
            unsafe {
                let value = T::from_f32(from.add(row * rows.from).read().to_f32());
                std::slice::from_raw_parts_mut(to.add(row * rows.to), columns.count).fill(value);
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_singly<F: Element, T: Element>(self, from: *const F, to: *mut T) {
        let Plane { rows, columns, .. } = self;
        for row in 0..rows.count {
            for column in 0..columns.count {
                // SAFETY: an element of the plane.
                unsafe {
                    let value = from.add(row * rows.from + column * columns.from).read().to_f32();
                    to.add(row * rows.to + column * columns.to).write(T::from_f32(value));
                }
            }
        }
    }

    /// Goes by bands a cache line high, so that both sides use each line while they have it.
    #[inline(always)]
    unsafe fn transpose<S: Transpose, F: Element, T: Element>(
        self,
        simd: S,
        from: *const F,
        to: *mut T,
    ) {
        let Plane { rows, columns, .. } = self;
        let (height, width) = (rows.count.min(S::LANES), columns.count.min(S::LANES));
        // The hardware cannot foresee strided lines, so those of a later layer or band are fetched.
        let [from_ahead, to_ahead] =
            match self.layers.count > 1 && rows.count * columns.count <= 4096 {
                true => [self.layers.from, self.layers.to].map(|stride| stride.wrapping_mul(2)),
                false => [4 * LINE, rows.to.wrapping_mul(2 * LINE)],
            };
        for band in (0..rows.count).step_by(LINE) {
            for column in (0..columns.count).step_by(S::LANES) {
                for index in 0..S::LANES {
                    let row = band + column % LINE + index;
                    prefetch(
                        from.wrapping_add(
                            (column + index)
                                .wrapping_mul(columns.from)
                                .wrapping_add(band)
                                .wrapping_add(from_ahead),
                        ),
                    );
                    prefetch(
                        to.wrapping_add(
                            row.wrapping_mul(rows.to)
                                .wrapping_add(column / LINE * LINE)
                                .wrapping_add(to_ahead),
                        ),
                    );
                }
                for row in (band..rows.count.min(band + LINE)).step_by(S::LANES) {
                    // The last square overlaps its neighbour instead of being partial.
                    let (row, column) =
                        (row.min(rows.count - height), column.min(columns.count - width));
                    // SAFETY: `height` rows and `width` columns from here are inside the plane.
                    unsafe {
                        let from = from.add(row + column * columns.from);
                        let to = to.add(row * rows.to + column);
                        match height == S::LANES && width == S::LANES {
                            true => self.square(simd, from, to, S::LANES, S::LANES),
                            false => self.square(simd, from, to, height, width),
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn square<S: Transpose, F: Element, T: Element>(
        self,
        simd: S,
        from: *const F,
        to: *mut T,
        height: usize,
        width: usize,
    ) {
        let mut square = [simd.zero(); LINE];
        // SAFETY: the caller grants `height` rows and `width` columns.
        unsafe {
            for column in 0..width {
                square[column] = F::load_up_to(simd, from.add(column * self.columns.from), height);
            }
            simd.transpose(&mut square);
            for row in 0..height {
                T::store_up_to(simd, to.add(row * self.rows.to), width, square[row]);
            }
        }
    }
}
