//! Where the sums of a product go.

use std::ops::Range;

use super::rows::{RowPointers, RowTable, STRIP};
use crate::copy::convert;
use crate::epilogue::{Broadcast, Clip, Epilogue, Operand, PostOp, Row, Sink};
use crate::simd::{Simd, Vector, prefetch, tabulate};
use crate::{Cpu, Kind, LINE, STREAMING_BYTES, Scratch, Slice, SliceMut};

/// What a microkernel does in registers: `row = clip(scale * sums + addend_scale * addend)`.
pub(crate) struct Target<'a> {
    rows: RowPointers<'a, f32>,
    /// The distance from 16 columns to the next 16.
    panel_stride: usize,
    scale: f32,
    addend: Option<(RowPointers<'a, f32>, f32)>,
    clip: Clip,
    traffic: Traffic,
}

/// What to do about an output that is not in the nearest caches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Traffic {
    Cached,
    /// A tile prefetches its rows before it starts.
    Prefetched,
    /// Whole, aligned lines are stored past the caches.
    Streamed,
}

impl Target<'static> {
    /// Stores the sums in `count` rows that are `pitch` apart from `start` on, or adds them if
    /// `accumulate`. From 16 columns to the next is `panel_stride`.
    #[inline]
    pub fn plain(
        start: *mut f32,
        count: usize,
        pitch: usize,
        panel_stride: usize,
        accumulate: bool,
    ) -> Self {
        let rows = RowPointers { start, table: RowTable::counting(count), pitch };
        Target {
            rows,
            panel_stride,
            scale: 1.0,
            addend: accumulate.then_some((rows, 1.0)),
            clip: Clip::default(),
            traffic: if accumulate { Traffic::Prefetched } else { Traffic::Cached },
        }
    }
}

impl<'a> Target<'a> {
    /// Rows `first..first + ROWS`.
    #[inline(always)]
    pub(super) fn tile<const ROWS: usize>(&'a self, first: usize) -> TileTarget<'a, ROWS> {
        let rows = self.rows.get(first);
        TileTarget {
            target: self,
            rows,
            addends: self.addend.as_ref().map_or(rows, |addend| addend.0.get(first)),
        }
    }
}

/// The rows of a [`Target`] that one row of tiles has.
pub(super) struct TileTarget<'a, const ROWS: usize> {
    target: &'a Target<'a>,
    rows: [*mut f32; ROWS],
    addends: [*mut f32; ROWS],
}

#[allow(clippy::needless_range_loop)]
impl<const ROWS: usize> TileTarget<'_, ROWS> {
    #[inline(always)]
    fn place(&self, column: usize) -> usize {
        column / LINE * self.target.panel_stride + column % LINE
    }

    #[inline(always)]
    pub fn prefetch<S: Simd, const VECTORS: usize>(&self, column: usize) {
        if self.target.traffic == Traffic::Prefetched {
            for line in (0..VECTORS * S::LANES).step_by(LINE) {
                let at = self.place(column / LINE * LINE + line);
                self.rows.iter().for_each(|row| prefetch(row.wrapping_add(at)));
            }
        }
    }

    /// Finishes a tile that starts a panel and has up to `width` columns.
    ///
    /// # Safety
    /// Those columns of the rows, and of their addends, must be valid and the caller's.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::V; VECTORS]; ROWS],
        column: usize,
        width: usize,
    ) {
        let Target { scale, addend, clip, .. } = self.target;
        let places: [usize; VECTORS] =
            tabulate(|v| self.place(column / LINE * LINE) + self.place(v * S::LANES));
        let (last, lanes) = (VECTORS - 1, width - (VECTORS - 1) * S::LANES);
        macro_rules! each {
            ($vectors:expr, |$i:ident, $v:ident| $body:expr) => {
                for $i in 0..ROWS {
                    for $v in $vectors {
                        $body;
                    }
                }
            };
        }
        if *scale != 1.0 {
            each!(0..VECTORS, |i, v| sums[i][v] = sums[i][v] * simd.splat(*scale));
        }
        // SAFETY: the caller's promise. Only the last vector can be partial.
        unsafe {
            if let Some((_, factor)) = *addend {
                let (factor, at) = (simd.splat(factor), |i: usize, v: usize| {
                    self.addends[i].wrapping_add(places[v])
                });
                each!(0..last, |i, v| sums[i][v] =
                    simd.load_f32(at(i, v)).mul_add(factor, sums[i][v]));
                if lanes >= S::LANES {
                    each!(last..VECTORS, |i, v| sums[i][v] =
                        simd.load_f32(at(i, v)).mul_add(factor, sums[i][v]));
                } else {
                    each!(last..VECTORS, |i, v| sums[i][v] =
                        simd.load_f32_partial(at(i, v), lanes).mul_add(factor, sums[i][v]));
                }
            }
            clip.apply(simd, sums.as_flattened_mut());
            if self.target.traffic == Traffic::Streamed {
                each!(0..VECTORS, |i, v| simd
                    .stream_f32(self.rows[i].wrapping_add(places[v]), sums[i][v]));
                return;
            }
            each!(0..last, |i, v| simd.store_f32(self.rows[i].wrapping_add(places[v]), sums[i][v]));
            if lanes >= S::LANES {
                each!(last..VECTORS, |i, v| simd
                    .store_f32(self.rows[i].wrapping_add(places[v]), sums[i][v]));
            } else {
                let tails: [S::V; ROWS] = tabulate(|i| sums[i][last]);
                simd.store_f32_partials(
                    tabulate(|i| self.rows[i].wrapping_add(places[last])),
                    lanes,
                    tails,
                );
            }
        }
    }

    /// Finishes a tile of single sums.
    ///
    /// # Safety
    /// As for [`store`](Self::store).
    #[inline(always)]
    pub unsafe fn store_singly<const COLUMNS: usize>(
        &self,
        sums: [[f32; COLUMNS]; ROWS],
        first_column: usize,
    ) {
        let Target { scale, addend, clip, .. } = *self.target;
        let places: [usize; COLUMNS] = tabulate(|j| self.place(first_column + j));
        for i in 0..ROWS {
            for j in 0..COLUMNS {
                let (at, mut value) = (places[j], sums[i][j] * scale);
                // SAFETY: the caller's promise.
                unsafe {
                    if let Some((_, factor)) = addend {
                        value += factor * *self.addends[i].wrapping_add(at);
                    }
                    *self.rows[i].wrapping_add(at) = clip.apply_to_one(value);
                }
            }
        }
    }
}

/// Rows of an output.
#[derive(Clone, Copy)]
pub(crate) struct StripRows<'a> {
    /// The row that the table counts from.
    pub first: Row,
    pub table: &'a RowTable,
    pub pitch: usize,
}

/// Whether a block of the inner dimension is the first or last of its sums.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub first: bool,
    pub last: bool,
}

impl Stage {
    pub const WHOLE: Stage = Stage { first: true, last: true };
}

/// An output, with its epilogue divided between the registers and the [`Sink`].
pub(crate) struct Output<'a> {
    /// Has what the registers leave.
    pub sink: Sink<'a>,
    scale: f32,
    /// Its values from the first row on, the distance between its rows, and its factor.
    addend: Option<(&'a [f32], usize, f32)>,
    /// If the registers do it all and sums go straight to the output: the factor of what that held
    /// before, and the clip.
    direct: Option<(f32, Clip)>,
    bytes: usize,
}

impl<'a> Output<'a> {
    /// Takes room for `columns` f32 values from `scratch` if the bias is bf16.
    #[inline]
    pub fn new(
        cpu: Cpu,
        output: SliceMut<'a>,
        mut epilogue: Epilogue<'a>,
        columns: usize,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let scale = std::mem::replace(&mut epilogue.scale, 1.0);
        if let Some((Operand { data: data @ Slice::Bf16(_), broadcast }, _)) = &mut epilogue.addend
            && broadcast.rows.is_empty()
            && broadcast.column == 1
        {
            let wide = scratch.take::<f32>(columns);
            convert(cpu, data.head(columns), SliceMut::F32(wide));
            *data = Slice::F32(wide);
        }
        let addend =
            epilogue.addend.and_then(|(operand, factor)| match (operand.data, operand.broadcast) {
                (Slice::F32(data), Broadcast { rows: [], column: 1 }) => Some((data, 0, factor)),
                // A lone digit that is the whole row index is a constant stride.
                (Slice::F32(data), Broadcast { rows: &[(_, pitch)], column: 1 }) => {
                    Some((data.get(epilogue.first_row * pitch..)?, pitch, factor))
                }
                _ => None,
            });
        epilogue.addend = epilogue.addend.filter(|_| addend.is_none());
        let direct = match *epilogue.ops {
            _ if epilogue.addend.is_some() || output.as_slice().kind() != Kind::F32 => None,
            [PostOp::Sum(factor), ref rest @ ..] if addend.is_none() => {
                Clip::of(rest).map(|clip| (factor, clip))
            }
            ref ops => Clip::of(ops).map(|clip| (0.0, clip)),
        };
        let bytes = output.as_slice().len() * 4;
        Output { sink: Sink::new(cpu, output, epilogue), scale, addend, direct, bytes }
    }

    /// Whether sums need no room of their own between stages.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// Lets `multiply` add one stage to `columns` of up to [`STRIP`] `rows`; the target's column 0 is
    /// the first of them. Unless the output is direct, `partials` keeps the sums between stages, in
    /// rows that are padded to whole lines.
    ///
    /// # Safety
    /// Nothing else may access those elements of the output. `multiply` gets a target that is valid
    /// for those rows and columns. The task must end with a [`Fence`](crate::simd::Fence).
    #[inline]
    pub unsafe fn add_stage(
        &self,
        rows: StripRows<'_>,
        columns: Range<usize>,
        stage: Stage,
        partials: &mut [f32],
        multiply: impl FnOnce(&Target<'_>),
    ) {
        let (StripRows { first, table, pitch }, start, width) =
            (rows, columns.start, columns.len());
        let to = if self.is_direct() {
            let start = first.offset + start;
            RowPointers {
                start: self.sink.output.pointer(start..table.reach(pitch, start + width)),
                table,
                pitch,
            }
        } else {
            let pitch = width.next_multiple_of(LINE);
            RowPointers {
                start: partials[..table.len() * pitch].as_mut_ptr(),
                table: RowTable::counting(table.len()),
                pitch,
            }
        };
        let (before, clip) = self.direct.unwrap_or_default();
        let addend = match self.addend {
            _ if !stage.first => Some((to, 1.0)),
            Some((data, pitch, factor)) => {
                let start = data[first.index * pitch + start..][..table.reach(pitch, width)]
                    .as_ptr()
                    .cast_mut();
                Some((RowPointers { start, table, pitch }, factor))
            }
            None => (before != 0.0).then_some((to, before)),
        };
        let clip = if stage.last { clip } else { Clip::default() };
        let whole_lines = to.start.addr() % 64 == 0 && (pitch | width) % LINE == 0;
        let traffic = match self.bytes {
            _ if !stage.first => Traffic::Prefetched,
            bytes if bytes < self.sink.cpu.l2_bytes() || !self.is_direct() => Traffic::Cached,
            bytes if bytes >= STREAMING_BYTES && stage.last && before == 0.0 && whole_lines => {
                Traffic::Streamed
            }
            _ => Traffic::Prefetched,
        };
        multiply(&Target {
            rows: to,
            panel_stride: LINE,
            scale: self.scale,
            addend,
            clip,
            traffic,
        });
        if stage.last && !self.is_direct() {
            let mut rows = [first; STRIP];
            for (row, number) in rows.iter_mut().zip(table.numbers()) {
                *row = Row { index: first.index + number, offset: first.offset + number * pitch };
            }
            // SAFETY: the caller's promise.
            unsafe { self.sink.finish(partials, &rows[..table.len()], columns) };
        }
    }
}
