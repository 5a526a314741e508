//! A strip of rows times a block of weights: checks the extents, and picks the tiles.

use super::output::Target;
use super::rows::{RowPointers, RowTable, STRIP};
use super::tile::{
    ADJACENT_ROWS, ANY_STEPS, Ahead, LINE_STEPS, LONE_ROW_VECTORS, Pairs, TileFn, TileRow,
    UNIT_STEPS, UNIT_STEPS_FETCHING, select,
};
use crate::data::typed;
use crate::simd::{Backend, Element, Simd, Tiles, dispatch};
use crate::{Cpu, Kind, LINE, Slice, reach};

/// A run of the inner dimension.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Segment {
    /// Added to each row's offset in the left operand.
    pub a: usize,
    /// Its offset in the right operand.
    pub b: usize,
    /// At least 1.
    pub len: usize,
}

impl Segment {
    /// Appends it to the first `len` of `list`, or joins it to the last if it continues that with
    /// these `steps`. Returns the new length.
    #[inline]
    pub fn join(self, list: &mut [Segment], len: usize, steps: [usize; 2]) -> usize {
        match list[..len].last_mut() {
            Some(last)
                if [self.a, self.b]
                    == [last.a + last.len * steps[0], last.b + last.len * steps[1]] =>
            {
                last.len += self.len;
                len
            }
            _ => {
                list[len] = self;
                len + 1
            }
        }
    }
}

// SAFETY: three integers.
unsafe impl crate::scratch::Plain for Segment {}

/// Segments with the steps along them, and how far they reach on either side.
#[derive(Clone, Copy)]
pub(crate) struct Segments<'a> {
    pub(super) list: &'a [Segment],
    a_step: usize,
    b_step: usize,
    pub(super) a_reach: usize,
    /// The offset of the last step.
    pub(super) b_last: usize,
}

impl<'a> Segments<'a> {
    #[inline]
    pub fn new(list: &'a [Segment], a_step: usize, b_step: usize) -> Self {
        let mut segments = Segments { list, a_step, b_step, a_reach: 0, b_last: 0 };
        for &Segment { a, b, len } in list {
            segments.a_reach = segments.a_reach.max(reach(len, a_step, a.saturating_add(1)));
            segments.b_last = segments.b_last.max(reach(len, b_step, b));
        }
        segments
    }

    /// The length of the whole sum.
    pub fn depth(&self) -> usize {
        self.list.iter().fold(0, |depth, segment| depth.saturating_add(segment.len))
    }

    /// Copies `lhs`, whose step must be 1, to f32 rows of `to` that are [`depth`](Self::depth) long.
    pub fn gather(&self, cpu: Cpu, lhs: Lhs<'_>, to: &mut [f32]) {
        assert!(self.a_step == 1);
        dispatch!(cpu, simd => typed!(lhs.data, data => self.gather_typed(
            simd.line(),
            data,
            lhs,
            to
        )));
    }

    fn gather_typed<S: Simd, T: Element>(&self, line: S, data: &[T], lhs: Lhs<'_>, to: &mut [f32]) {
        let (list, reach, rows) = (self.list, self.a_reach, lhs.table.numbers());
        let mut to =
            to[..rows.len().saturating_mul(self.depth()).saturating_add(LINE)].as_mut_ptr();
        line.enter(
            #[inline(always)]
            move || {
                for &row in rows {
                    let row = &data[row * lhs.pitch..];
                    assert!(reach <= row.len());
                    for segment in list {
                        // Whole lines may run past the segment. The next one overwrites the excess.
                        let (from, whole) = (
                            row.as_ptr().wrapping_add(segment.a),
                            segment.len.next_multiple_of(LINE),
                        );
                        // SAFETY: reads stay in `row`, and `to` has a spare line at its end.
                        unsafe {
                            if segment.a + whole <= row.len() {
                                for index in 0..whole / LINE {
                                    line.store_f32(
                                        to.add(index * LINE),
                                        T::load(line, from.add(index * LINE)),
                                    );
                                }
                            } else {
                                (0..segment.len)
                                    .for_each(|at| *to.add(at) = (*from.add(at)).to_f32());
                            }
                            to = to.add(segment.len);
                        }
                    }
                }
            },
        );
    }
}

/// Up to [`STRIP`] rows of the left operand.
#[derive(Clone, Copy)]
pub(crate) struct Lhs<'a> {
    pub data: Slice<'a>,
    pub table: &'a RowTable,
    pub pitch: usize,
}

impl<'a> Lhs<'a> {
    /// `count` rows that are `pitch` apart.
    #[inline]
    pub fn even(data: Slice<'a>, count: usize, pitch: usize) -> Self {
        Lhs { data, table: RowTable::counting(count), pitch }
    }

    /// The rows' addresses, after checking that they hold `segments`.
    #[inline]
    pub(super) fn checked(&self, segments: &Segments<'_>) -> RowPointers<'a, u8> {
        assert!(
            segments.list.is_empty()
                || self.table.reach(self.pitch, segments.a_reach) <= self.data.len()
        );
        RowPointers {
            start: self.data.address(0).cast_mut(),
            table: self.table,
            pitch: self.pitch.wrapping_mul(self.data.kind().bytes()),
        }
    }
}

/// The right operand, in panels of 16 adjacent columns.
#[derive(Clone, Copy)]
pub(crate) struct Rhs<'a> {
    pub data: Slice<'a>,
    pub panel_stride: usize,
    /// Each row and column has two steps side by side. Then both operands are bf16, and else the left
    /// is f32.
    pub pairs: bool,
}

/// What a strip prefetches while it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetch {
    Nothing,
    /// This many adjacent bytes.
    Run(usize),
    /// A strip's rows, which are `pitch` bytes apart and `len` bytes long.
    Rows {
        pitch: usize,
        len: usize,
    },
    /// The weights that are this many bytes ahead, because they come from memory.
    Weights(usize),
}

/// Tiles of one width.
#[derive(Clone, Copy)]
struct Band {
    columns: [usize; 2],
    vectors: usize,
    tallest: usize,
    /// The kernel for the tallest tiles, which nearly every strip uses.
    kernel: Option<TileFn>,
}

/// A block of weights that is ready to multiply strips.
pub(crate) struct Product<'a> {
    cpu: Cpu,
    rhs: Rhs<'a>,
    segments: Segments<'a>,
    columns: usize,
    bands: [Band; 2],
    steps: u8,
    /// The tiles in one pass over the first band that has any.
    tiles: usize,
    fetch: Fetch,
    /// The bytes of `fetch` for each tile and for each step.
    pace: (usize, usize),
}

impl<'a> Product<'a> {
    /// `rhs` must hold `columns` rounded up to whole panels. Unless the left operand's step is 1,
    /// or a line with nothing to fetch, its rows must be adjacent.
    #[inline]
    pub fn new(
        cpu: Cpu,
        rhs: Rhs<'a>,
        segments: Segments<'a>,
        columns: usize,
        fetch: Fetch,
    ) -> Self {
        let Tiles { lanes, gemm_vectors, gemm_rows, bf16_pairs, .. } = Tiles::of(cpu);
        let panel_reach = reach(columns.div_ceil(LINE), rhs.panel_stride, LINE);
        assert!(
            segments.list.is_empty()
                || segments.b_last.saturating_add(panel_reach) <= rhs.data.len()
        );
        if rhs.pairs {
            // The reaches count single steps, so they cover a pair unless a step is 0.
            assert!(
                bf16_pairs
                    && rhs.data.kind() == Kind::Bf16
                    && segments.a_step >= 1
                    && segments.b_step == LINE
            );
            assert!(segments.list.iter().all(|segment| segment.len % 2 == 0));
        }
        // The columns that are left over join the last tile if a tile can be that wide.
        let vectors = (columns + lanes - 1) >> lanes.ilog2();
        let (mut tiles, mut rest) = (vectors >> gemm_vectors.ilog2(), vectors & (gemm_vectors - 1));
        if tiles > 0
            && rest > 0
            && gemm_rows.get(gemm_vectors + rest - 1).is_some_and(|&rows| rows > 0)
        {
            (tiles, rest) = (tiles - 1, rest + gemm_vectors);
        }
        let split = (tiles * gemm_vectors * lanes).min(columns);
        let band = |columns, vectors: usize| Band {
            columns,
            vectors,
            tallest: gemm_rows[vectors.max(1) - 1],
            kernel: None,
        };
        let bands = match tiles {
            0 => [band([0, columns], rest), band([0, 0], 0)],
            _ => [band([0, split], gemm_vectors), band([split, columns], rest)],
        };
        let steps = match (segments.a_step, segments.b_step, fetch) {
            (_, _, Fetch::Weights(_)) => ANY_STEPS,
            (1, LINE, Fetch::Nothing) => UNIT_STEPS,
            (1, LINE, _) => UNIT_STEPS_FETCHING,
            (LINE, LINE, Fetch::Nothing) => LINE_STEPS,
            (_, LINE, _) => ADJACENT_ROWS,
            _ => ANY_STEPS,
        };
        let (tiles, pair) = (tiles.max(1), usize::from(rhs.pairs));
        let spread = |bytes: usize| bytes.div_ceil((segments.depth() >> pair).max(1)).min(32);
        let pace = match fetch {
            Fetch::Nothing => (0, 0),
            Fetch::Run(bytes) => {
                let per_tile = bytes.div_ceil(tiles * STRIP.div_ceil(bands[0].tallest));
                (per_tile, spread(per_tile))
            }
            Fetch::Rows { pitch, len } => (pitch, spread(len)),
            Fetch::Weights(_) => {
                let size = rhs.data.kind().bytes();
                (
                    gemm_vectors * lanes / LINE * rhs.panel_stride * size,
                    (segments.b_step * size) << pair,
                )
            }
        };
        let mut product = Product { cpu, rhs, segments, columns, bands, steps, tiles, fetch, pace };
        for (index, band) in bands.iter().enumerate().filter(|band| band.1.vectors > 0) {
            product.bands[index].kernel = Some(product.kernel(band.tallest, band.vectors));
        }
        product
    }

    /// The columns of a tile for a lone row.
    pub fn lone_row_width(cpu: Cpu) -> usize {
        LONE_ROW_VECTORS * Tiles::of(cpu).lanes
    }

    /// Like [`new`](Self::new), for strips of one row and columns that fill their wide tiles.
    pub fn for_lone_row(
        cpu: Cpu,
        rhs: Rhs<'a>,
        segments: Segments<'a>,
        columns: usize,
        ahead: usize,
    ) -> Self {
        let (mut product, width) = (
            Product::new(cpu, rhs, segments, columns, Fetch::Weights(ahead)),
            Self::lone_row_width(cpu),
        );
        assert!(columns.is_multiple_of(width));
        let kernel = Some(product.kernel(1, LONE_ROW_VECTORS));
        product.bands[0] =
            Band { columns: [0, columns], vectors: LONE_ROW_VECTORS, tallest: 1, kernel };
        (product.tiles, product.pace.0) =
            (columns / width, width / LINE * rhs.panel_stride * rhs.data.kind().bytes());
        product
    }

    #[inline]
    fn kernel(&self, rows: usize, vectors: usize) -> TileFn {
        let steps = self.steps;
        match (self.rhs.data.kind(), self.rhs.pairs) {
            (Kind::F32, _) => {
                dispatch!(self.cpu, simd => select::<_, f32>(simd, steps, rows, vectors))
            }
            (Kind::Bf16, false) => {
                dispatch!(self.cpu, simd => select::<_, u16>(simd, steps, rows, vectors))
            }
            (Kind::Bf16, true) => {
                dispatch!(bf16: self.cpu, simd => select_pairs(simd, steps, rows, vectors))
            }
        }
    }

    /// Stores the product in `to`, or adds it. Its rows are `pitch` apart, and its runs of 16
    /// columns `panel_stride`.
    #[inline]
    pub fn multiply_into(
        &self,
        lhs: Lhs<'_>,
        to: &mut [f32],
        [pitch, panel_stride]: [usize; 2],
        accumulate: bool,
    ) {
        let (rows, panels) = (lhs.table.len(), self.columns.div_ceil(LINE));
        let last_panel = self.columns - panels.saturating_sub(1) * LINE;
        assert!(
            panel_stride >= LINE
                && reach(rows, pitch, reach(panels, panel_stride, last_panel)) <= to.len()
        );
        let target = Target::plain(to.as_mut_ptr(), rows, pitch, panel_stride, accumulate);
        // SAFETY: `to` is borrowed exclusively, and holds all the rows and columns.
        unsafe { self.multiply(lhs, std::ptr::null(), &target) }
    }

    /// Multiplies `lhs`, and prefetches from `ahead` on unless it is the weights that are fetched.
    ///
    /// # Safety
    /// `target` must be valid, and the caller's, for `lhs`'s rows and the block's columns.
    #[inline]
    pub unsafe fn multiply(&self, lhs: Lhs<'_>, ahead: *const u8, target: &Target<'_>) {
        let (Segments { list, a_step, b_step, .. }, count) = (self.segments, lhs.table.len());
        assert!(lhs.data.kind() == if self.rhs.pairs { Kind::Bf16 } else { Kind::F32 });
        let is_adjacent = lhs.pitch == 1 + usize::from(self.rhs.pairs)
            && std::ptr::eq(lhs.table, RowTable::counting(count));
        assert!(self.steps != ADJACENT_ROWS || is_adjacent);
        let a = lhs.checked(&self.segments);
        let (b, (per_tile, per_step)) = (self.rhs.data.address(0), self.pace);
        let mut ahead = match self.fetch {
            Fetch::Nothing => Ahead { start: ahead, per_tile, per_step, tiles: 0 },
            Fetch::Run(_) => Ahead { start: ahead, per_tile, per_step, tiles: usize::MAX },
            Fetch::Rows { .. } => Ahead { start: ahead, per_tile, per_step, tiles: STRIP },
            Fetch::Weights(bytes) => {
                Ahead { start: b.wrapping_add(bytes), per_tile, per_step, tiles: self.tiles }
            }
        };
        let mut pass_pitch = self.tiles.wrapping_mul(per_tile);
        if matches!(self.fetch, Fetch::Weights(_))
            && b_step == LINE
            && count > self.bands[0].tallest
        {
            // Packed weights are one stream, of which each of two passes fetches half.
            (ahead.per_step, ahead.tiles, pass_pitch) = (
                per_step / 2,
                2 * self.tiles,
                self.segments.b_last * self.rhs.data.kind().bytes() / 2,
            );
        }
        let (panel_stride, segments) = (self.rhs.panel_stride, list);
        let mut row = TileRow {
            a,
            a_step,
            b,
            b_step,
            panel_stride,
            segments,
            columns: [0, 0],
            ahead,
            target,
            first_row: 0,
        };
        for band in &self.bands {
            let Some(tallest_kernel) = band.kernel else { break };
            (row.columns, row.first_row) = (band.columns, 0);
            while row.first_row < count {
                // The last two passes share their rows evenly, as a low tile waits on its few sums.
                let left = count - row.first_row;
                let rows = if left <= band.tallest && !matches!(left, 7 | 9..=11) {
                    left
                } else {
                    left.div_ceil(2).min(band.tallest)
                };
                let kernel = if rows == band.tallest {
                    tallest_kernel
                } else {
                    self.kernel(rows, band.vectors)
                };
                // SAFETY: `new` checked the weights, the assertions the rows, and the caller the target.
                unsafe { kernel(self.cpu, &row) };
                row.first_row += rows;
                (row.ahead.start, row.ahead.tiles) = (
                    row.ahead.start.wrapping_add(pass_pitch),
                    row.ahead.tiles.saturating_sub(self.tiles),
                );
            }
            row.ahead.tiles = 0;
        }
    }
}

fn select_pairs<S: Backend>(simd: S, steps: u8, rows: usize, vectors: usize) -> TileFn {
    if const { S::TILES.bf16_pairs } {
        select::<S, Pairs>(simd, steps, rows, vectors)
    } else {
        unreachable!("`new` checked this")
    }
}
