//! A strip of A times a block of B: checks the extents, picks the tiles, and paces their prefetching.
//!
//! ```text
//! for each band of columns: those of the main width, and then those that are left over
//!     for each MR rows of the strip:
//!         a row of tiles                                  the microkernel
//! ```

use super::operands::{AStrip, BPanels, Segments};
use crate::cpu::tuning;
use crate::format::ColumnStrides;
use crate::micro::gemm::{
    Addressing, GemmKernel, PrefetchPace, Repeats, RowTable, STRIP, Target, TileRow, Traffic,
    max_prefetch_per_step, strips,
};
use crate::ranges::reach;
use crate::{Cpu, LINE, Slice};

/// What a strip prefetches while it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prefetch {
    Nothing,
    /// This many adjacent bytes.
    Bytes(usize),
    /// As many at the offset of each segment.
    BytesPerSegment(usize),
    /// A strip's rows, which are `pitch` bytes apart and `len` bytes long.
    Rows {
        pitch: usize,
        len: usize,
    },
    /// Two lines of a row for each step, which four rows of tiles share out. The rows are `pitch` bytes apart.
    LinePairs {
        pitch: usize,
    },
    /// B itself, this many bytes ahead, because it comes from memory.
    B(usize),
    /// A block of as many panels, all side by side, of which each row of tiles fetches one of these `shares`.
    NextPanels {
        shares: usize,
    },
    /// Another block of the same panels, in shares for each of the `rows` that this one multiplies.
    NextBlock {
        rows: usize,
    },
}

/// Products of one shape.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    pub count: usize,
    /// The elements from one group to the next, in A and in B.
    pub a: usize,
    pub b: usize,
}

/// Room for the product of a strip.
pub(crate) struct CStrip<'a> {
    pub data: &'a mut [f32],
    /// The elements from one row to the next.
    pub pitch: usize,
    /// From 16 columns to the next 16.
    pub panel_stride: usize,
    /// From the product of one of the [`Groups`] to the next.
    pub group_stride: usize,
}

/// Adjacent tiles of one width.
#[derive(Clone, Copy, Default)]
struct Band {
    first_column: usize,
    end_column: usize,
    vectors: usize,
    /// The rows of its tallest tile.
    mr: usize,
}

/// A block of B that is ready to multiply strips.
pub(crate) struct Product<'a> {
    kernel: &'static GemmKernel,
    b: BPanels<'a>,
    segments: Segments<'a>,
    columns: usize,
    groups: Groups,
    /// The second may be empty.
    bands: [Band; 2],
    addressing: Addressing,
    /// The tiles across the first band.
    tiles: usize,
    prefetch: Prefetch,
    prefetch_per_tile: usize,
    prefetch_per_step: usize,
}

impl<'a> Product<'a> {
    /// `b` must hold `columns` rounded up to whole panels. If it is packed and A's step along K is not
    /// 1, A's rows must be adjacent, unless the product is made [`for_any_rows`](Self::for_any_rows).
    #[inline]
    pub fn new(
        cpu: Cpu,
        b: BPanels<'a>,
        segments: Segments<'a>,
        columns: usize,
        prefetch: Prefetch,
    ) -> Self {
        let kernel = cpu.gemm(b.format());
        // Both are powers of two, and dividing would slow the smallest products.
        let vectors = (columns + kernel.lanes - 1) >> kernel.lanes.ilog2();
        let mut tiles = vectors >> kernel.main_vectors.ilog2();
        let mut left_over = vectors & (kernel.main_vectors - 1);
        // The columns that are left over join the last tile if a tile can be that wide.
        if tiles > 0 && left_over > 0 && kernel.max_rows(kernel.main_vectors + left_over) > 0 {
            tiles -= 1;
            left_over += kernel.main_vectors;
        }
        let band = |first_column, end_column, vectors| Band {
            first_column,
            end_column,
            vectors,
            mr: kernel.max_rows(vectors),
        };
        let boundary = (tiles * kernel.nr()).min(columns);
        let last = band(boundary, columns, left_over);
        let bands = match tiles {
            0 => [last, Band::default()],
            _ => [band(0, boundary, kernel.main_vectors), last],
        };
        Product::with_bands(kernel, b, segments, bands, tiles.max(1), prefetch)
    }

    /// Like [`new`](Self::new), for strips of one row, and columns that fill the kernel's widest tiles.
    /// B is prefetched `distance` bytes ahead.
    pub fn for_lone_row(
        cpu: Cpu,
        b: BPanels<'a>,
        segments: Segments<'a>,
        columns: usize,
        distance: usize,
    ) -> Self {
        let kernel = cpu.gemm(b.format());
        let nr = kernel.lone_row_nr();
        assert!(columns.is_multiple_of(nr));
        let band =
            Band { first_column: 0, end_column: columns, vectors: kernel.lone_row_vectors, mr: 1 };
        let bands = [band, Band::default()];
        Product::with_bands(kernel, b, segments, bands, columns / nr, Prefetch::B(distance))
    }

    #[inline]
    fn with_bands(
        kernel: &'static GemmKernel,
        b: BPanels<'a>,
        segments: Segments<'a>,
        bands: [Band; 2],
        tiles: usize,
        prefetch: Prefetch,
    ) -> Self {
        let columns = bands[0].end_column.max(bands[1].end_column);
        let b_reach = reach(columns.div_ceil(LINE), b.panel_stride, LINE);
        assert!(
            segments.list.is_empty() || segments.b_last.saturating_add(b_reach) <= b.data.len()
        );
        if b.k_group > 1 {
            // The reaches count single steps, so they cover a group unless a step is 0.
            assert!(segments.a_step >= 1 && segments.b_step == LINE);
            assert!(segments.list.iter().all(|segment| segment.len.is_multiple_of(b.k_group)));
        }
        let addressing = match (segments.a_step, segments.b_step, prefetch) {
            (_, _, Prefetch::B(_) | Prefetch::NextPanels { .. }) => Addressing::Strided,
            (1, LINE, Prefetch::Nothing) => Addressing::Unit,
            (1, LINE, _) => Addressing::UnitPrefetching,
            (_, LINE, _) => Addressing::AdjacentRows,
            _ => Addressing::Strided,
        };
        let over_all_steps = |bytes: usize| {
            let steps = (segments.k() >> b.k_group.ilog2()).max(1);
            bytes.div_ceil(steps).min(max_prefetch_per_step(bands[0].mr))
        };
        let share_of_tile =
            |bytes: usize| bytes.div_ceil(tiles * STRIP.div_ceil(bands[0].mr.max(1)));
        let (prefetch_per_tile, prefetch_per_step) = match prefetch {
            Prefetch::Nothing => (0, 0),
            Prefetch::Bytes(bytes) => {
                let per_tile = share_of_tile(bytes);
                (per_tile, over_all_steps(per_tile))
            }
            Prefetch::BytesPerSegment(bytes) => {
                let per_tile = share_of_tile(bytes);
                (per_tile, over_all_steps(per_tile * segments.list.len()))
            }
            Prefetch::Rows { pitch, len } => (pitch, over_all_steps(len)),
            Prefetch::LinePairs { pitch } => (pitch, pitch),
            Prefetch::NextBlock { rows } => {
                let size = b.data.dtype().bytes();
                let panels = (bands[0].vectors * kernel.lanes).div_ceil(LINE);
                let share = segments.k() * LINE * size * bands[0].mr / rows;
                (panels * b.panel_stride * size, over_all_steps(share))
            }
            Prefetch::NextPanels { shares } => {
                (0, (LINE * b.k_group * b.data.dtype().bytes()).div_ceil(shares))
            }
            Prefetch::B(_) => {
                let size = b.data.dtype().bytes();
                let panels = bands[0].vectors * kernel.lanes / LINE;
                (panels * b.panel_stride * size, segments.b_step * b.k_group * size)
            }
        };
        Product {
            kernel,
            b,
            segments,
            columns,
            groups: Groups { count: 1, a: 0, b: 0 },
            bands,
            addressing,
            tiles,
            prefetch,
            prefetch_per_tile,
            prefetch_per_step,
        }
    }

    /// The same, for rows of A that need not be adjacent.
    #[inline]
    pub fn for_any_rows(self) -> Self {
        match self.addressing {
            Addressing::AdjacentRows => Product { addressing: Addressing::PackedB, ..self },
            _ => self,
        }
    }

    /// The same for each of `groups`, which one call of a tile then goes through. Strips cannot be long.
    #[inline]
    pub fn for_groups(self, groups: Groups) -> Self {
        let b_reach = reach(self.columns.div_ceil(LINE), self.b.panel_stride, LINE);
        let b_reach = reach(groups.count, groups.b, b_reach).saturating_add(self.segments.b_last);
        assert!(
            groups.count > 0 && (self.segments.list.is_empty() || b_reach <= self.b.data.len())
        );
        Product {
            groups,
            segments: self.segments.reaching_further(reach(groups.count, groups.a, 0)),
            ..self
        }
    }

    /// Stores the product in `c`, or adds it.
    #[inline]
    pub fn multiply_into(&self, a: AStrip<'_>, c: CStrip<'_>, accumulate: bool) {
        self.multiply_fetching(a, std::ptr::null(), c, accumulate)
    }

    /// The same, prefetching from `ahead` on.
    #[inline]
    pub fn multiply_fetching(
        &self,
        a: AStrip<'_>,
        ahead: *const u8,
        c: CStrip<'_>,
        accumulate: bool,
    ) {
        let CStrip { data, pitch, panel_stride, group_stride } = c;
        let rows = a.table.len();
        let panels = self.columns.div_ceil(LINE);
        let last_panel = self.columns - panels.saturating_sub(1) * LINE;
        let group_reach = reach(rows, pitch, reach(panels, panel_stride, last_panel));
        assert!(panel_stride >= LINE);
        assert!(reach(self.groups.count, group_stride, group_reach) <= data.len());
        let table = if a.table.is_counting() { a.table } else { RowTable::counting(rows) };
        let target = Target::plain(data.as_mut_ptr(), table, pitch, panel_stride, accumulate);
        let repeats = Repeats { c: group_stride, addend: group_stride, ..self.group_repeats(a) };
        // SAFETY: `data` is borrowed exclusively, and holds all the rows and columns of each group.
        unsafe { self.run_tiles(a, ahead, &target, repeats) }
    }

    /// The same for any number of `rows` of A, which are `pitch` apart.
    pub fn multiply_rows(
        &self,
        a: &[f32],
        rows: usize,
        pitch: usize,
        c: CStrip<'_>,
        accumulate: bool,
    ) {
        for strip in strips(0..rows, self.long_strip_rows()) {
            let table = &RowTable::counting_long(strip.len());
            let a = AStrip { data: Slice::F32(a).skip(strip.start * pitch), table, pitch };
            let c = CStrip { data: &mut c.data[strip.start * c.pitch..], ..c };
            self.multiply_into(a, c, accumulate);
        }
    }

    /// How A and B move from one group to the next.
    #[inline]
    fn group_repeats(&self, a: AStrip<'_>) -> Repeats {
        let Groups { count, a: a_stride, b } = self.groups;
        assert!(count == 1 || !a.table.is_long());
        Repeats { count, a: a_stride.wrapping_mul(a.data.dtype().bytes()), b, ..Repeats::default() }
    }

    /// The most rows that a long strip should have.
    #[inline]
    pub fn long_strip_rows(&self) -> usize {
        if self.groups.count > 1 {
            return STRIP;
        }
        if self.bands[1].vectors == 0 {
            return tuning::LONG_STRIP_ROWS;
        }
        // The second band reads the rows again.
        let fitting = tuning::LONG_STRIP_ELEMENTS / self.segments.k().max(1);
        fitting.clamp(STRIP, tuning::LONG_STRIP_ROWS) / STRIP * STRIP
    }

    /// What the first row of tiles prefetches.
    #[inline]
    fn first_prefetch(&self, ahead: *const u8, rows: usize) -> PrefetchPace {
        let mr = self.bands[0].mr;
        let mut pace = PrefetchPace {
            start: ahead,
            per_tile: self.prefetch_per_tile,
            per_row: self.tiles.wrapping_mul(self.prefetch_per_tile),
            per_step: self.prefetch_per_step,
            tiles: self.tiles,
            follows_segments: false,
            output_lead: 0,
        };
        match self.prefetch {
            Prefetch::Nothing => pace.tiles = 0,
            Prefetch::Bytes(_) => {}
            Prefetch::BytesPerSegment(_) => pace.follows_segments = true,
            Prefetch::Rows { pitch, .. } => {
                pace.per_row = mr.wrapping_mul(pitch);
                pace.tiles = mr;
            }
            Prefetch::LinePairs { pitch } => {
                pace.per_row = pitch;
                pace.tiles = 1;
            }
            Prefetch::NextPanels { .. } => {
                pace.per_row = pace.per_step * (self.segments.k() >> self.b.k_group.ilog2())
            }
            Prefetch::NextBlock { .. } => pace.per_row = pace.per_step * self.segments.k(),
            Prefetch::B(distance) => {
                let first = self.segments.list.first().map_or(0, |segment| segment.b);
                pace.start = self.b.data.address(first).wrapping_add(distance);
                if self.segments.b_step == LINE && rows > mr {
                    // A packed panel is one stream, of which each of two rows of tiles fetches half.
                    pace.per_step /= 2;
                    pace.per_row = self.segments.b_last * self.b.data.dtype().bytes() / 2;
                } else {
                    pace.per_row = 0;
                }
            }
        }
        pace
    }

    /// Multiplies `a`, and prefetches from `ahead` on unless it is B that is prefetched.
    ///
    /// # Safety
    /// `target` must be valid, and the caller's, for the strip's rows and the columns of all the
    /// groups, which follow each other. It must have as many rows as the strip.
    #[inline]
    pub unsafe fn multiply(&self, a: AStrip<'_>, ahead: *const u8, target: &Target<'_>) {
        let unstreamed;
        let mut target = target;
        let mut repeats = self.group_repeats(a);
        if repeats.count > 1 {
            // Each group's columns must lie as the first one's do.
            let pitch = |columns: ColumnStrides| {
                let is_halves = columns.panel == 2 * columns.half;
                let unit = if is_halves { LINE / 2 } else { LINE };
                assert!(columns == ColumnStrides::ADJACENT || self.columns.is_multiple_of(unit));
                columns.offset(self.columns)
            };
            let addend = target.addend.map_or(0, |addend| pitch(addend.columns));
            repeats = Repeats { c: pitch(target.columns), addend, bias: self.columns, ..repeats };
            if target.traffic == Traffic::Streamed {
                // A group need not be whole lines.
                unstreamed = Target { traffic: Traffic::Prefetched, ..*target };
                target = &unstreamed;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_tiles(a, ahead, target, repeats) }
    }

    /// # Safety
    /// `repeats` must move A and B as the groups do. `target` must have as many rows as the strip, and be
    /// valid and the caller's wherever `repeats` moves it.
    #[inline]
    unsafe fn run_tiles(
        &self,
        a: AStrip<'_>,
        ahead: *const u8,
        target: &Target<'_>,
        repeats: Repeats,
    ) {
        let rows = a.table.len();
        assert!(a.data.dtype() == self.kernel.a);
        if self.addressing == Addressing::AdjacentRows {
            assert!(a.pitch == self.b.k_group && a.table.is_counting());
        }
        let mut row = TileRow {
            a: a.checked(&self.segments),
            a_step: self.segments.a_step,
            b: self.b.data.address(0),
            b_step: self.segments.b_step,
            panel_stride: self.b.panel_stride,
            segments: self.segments.list,
            first_row: 0,
            repeats,
            first_column: 0,
            end_column: 0,
            prefetch: self.first_prefetch(ahead, rows),
            target,
        };
        if a.table.is_long() && self.segments.k() <= tuning::SHORT_SUM {
            row.prefetch.output_lead = target.rows.distance(STRIP);
        }
        for band in &self.bands {
            if band.vectors == 0 {
                break;
            }
            let is_crowded = band.mr > STRIP / 2
                && rows > tuning::CACHE_WAYS
                && row.a.distance(1).is_multiple_of(tuning::CACHE_WAY_BYTES);
            let mr = if is_crowded { STRIP / 2 } else { band.mr };
            row.first_row = 0;
            row.first_column = band.first_column;
            row.end_column = band.end_column;
            while row.first_row < rows {
                // The last two rows of tiles share their rows evenly, as a low tile waits on its few sums.
                let mut rows_left = rows - row.first_row;
                if a.table.is_long() {
                    row.repeats = Repeats {
                        count: rows / mr,
                        a: row.a.distance(mr),
                        c: target.rows.distance(mr),
                        addend: target.addend.map_or(0, |addend| addend.rows.distance(mr)),
                        ..Repeats::default()
                    };
                    rows_left = mr;
                }
                let tile = |rows: usize| self.kernel.tile(self.addressing, rows, band.vectors);
                let whole = tile(rows_left).filter(|_| rows_left <= mr);
                let tile = whole.or_else(|| tile(rows_left.div_ceil(2).min(mr)));
                let tile = tile.expect("a kernel has tiles for half a strip");
                // Standing in for another tile, it would also prefetch whole panels beyond what was asked.
                if tile.addressing == Addressing::Strided
                    && band.vectors * self.kernel.lanes > LINE
                    && !matches!(
                        self.prefetch,
                        Prefetch::B(_) | Prefetch::NextBlock { .. } | Prefetch::NextPanels { .. }
                    )
                {
                    row.prefetch.tiles = 0;
                }
                // SAFETY: B was checked when this was made, A above, and the target by the caller. A
                // tile that is one row too tall is `Strided`, and finds the last row twice in the tables.
                // The tallest tile divides a strip, and so a long one.
                unsafe { (tile.run)(&row) };
                row.first_row += if a.table.is_long() { rows } else { tile.mr };
                row.prefetch.start = row.prefetch.start.wrapping_add(row.prefetch.per_row);
            }
            row.prefetch.tiles = 0;
        }
    }
}
