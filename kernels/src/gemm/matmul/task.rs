//! What one task of a matmul does, on each route.

use std::ops::Range;

use super::plan::{Matmul, MatmulShape, Route};
use crate::cpu::tuning;
use crate::format::{OutputRow, Strides, WeightFormat};
use crate::gemm::pack::BBlock;
use crate::gemm::{
    AStrip, BLayout, BPanels, DotProduct, KBlock, Output, Prefetch, Product, Segments, StripRows,
};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::gemm::{GemmKernel, RowTable, STRIP, Segment, strips};
use crate::ranges::{blocks, reach};
use crate::{DataType, LINE, Scratch, Slice, SliceMut};

/// A dot product's sum is cut here, so that rounding errors stay small however long it is.
const DOT_KC: usize = 1 << 14;

/// A block of one product's output.
pub(super) struct Task<'a> {
    pub matmul: &'a Matmul,
    pub a: Slice<'a>,
    pub b: Slice<'a>,
    pub output: &'a Output<'a>,
    /// The product's row 0.
    pub first_row: OutputRow,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The part of the sum to do.
    pub k: Range<usize>,
}

/// A block of the sum, in one of the products that are added up.
struct Term<'a> {
    a: Slice<'a>,
    b: Slice<'a>,
    k: Range<usize>,
    k_block: KBlock,
}

/// A term's block of B, for some of the task's columns.
struct BSource<'a> {
    panels: BPanels<'a>,
    /// The distance between its rows.
    step: usize,
    columns: Range<usize>,
    /// What to prefetch, if it comes from memory.
    ahead: Option<Ahead>,
}

impl<'a> BSource<'a> {
    /// Of a B whose columns are adjacent.
    #[inline]
    fn in_place(
        term: &Term<'a>,
        strides: Strides,
        columns: Range<usize>,
        ahead: Option<Ahead>,
    ) -> Self {
        let data = term.b.skip(strides.at(term.k.start, columns.start));
        BSource { panels: BPanels::ungrouped(data, LINE), step: strides.row, columns, ahead }
    }
}

#[derive(Clone, Copy)]
enum Ahead {
    /// The same rows, this many bytes on.
    Distance(usize),
    /// The block of panels that starts here.
    Block(*const u8),
}

impl Task<'_> {
    /// # Safety
    /// As for each method below: nothing else may access the task's block of the output.
    #[inline]
    pub unsafe fn run(&self, mut scratch: Scratch<'_>) {
        let matmul = self.matmul;
        let sums = scratch.take::<f32>(matmul.partial_sums_len());
        let strip = scratch.take::<f32>(STRIP * matmul.kc);
        // SAFETY: each call stays inside the task's block.
        unsafe {
            match (matmul.route, matmul.shape.b) {
                (Route::Dot, _) => self.dot(sums, scratch),
                (Route::Blocked, BLayout::Strided(b)) if self.is_too_small_to_pack(b) => self
                    .for_each_term(matmul.kc, |term| {
                        let source = BSource::in_place(term, b, self.columns.clone(), None);
                        self.multiply(term, source, sums, strip)
                    }),
                (Route::FewRows, BLayout::Strided(b)) => {
                    let whole_lines = self.columns.end - self.columns.len() % LINE;
                    self.stream_rows(b, self.columns.start..whole_lines, sums, strip);
                    self.pack_and_multiply(whole_lines..self.columns.end, sums, strip, scratch);
                }
                (Route::FewRows, BLayout::Panels { .. }) => self.stream_panels(sums, strip),
                (_, BLayout::Panels { .. }) if self.waits_for_weights() => {
                    self.stream_panels(sums, strip)
                }
                (_, BLayout::Panels { .. }) => self.for_each_term(matmul.kc, |term| {
                    self.multiply(term, self.panels(term, self.columns.clone()), sums, strip)
                }),
                _ => self.pack_and_multiply(self.columns.clone(), sums, strip, scratch),
            }
        }
    }

    /// Whether a row-major B is best read where it lies. Tiles read whole lines of it, so those must be in the slice.
    #[inline]
    fn is_too_small_to_pack(&self, b: Strides) -> bool {
        let MatmulShape { size: [m, n, k], summed, .. } = self.matmul.shape;
        let lines_reach = reach(k, b.row, n.next_multiple_of(LINE));
        (b.column, self.b.dtype()) == (1, DataType::F32)
            && m <= tuning::UNPACKED_MAX_ROWS
            && lines_reach <= tuning::UNPACKED_MAX_ELEMENTS
            && reach(summed.count, summed.b, lines_reach) <= self.b.len()
    }

    /// Whether the rows are too few to hide the time that a large packed B takes to arrive.
    fn waits_for_weights(&self) -> bool {
        let [m, n, k] = self.matmul.shape.size;
        m <= tuning::STREAMED_PANELS_ROWS && n.saturating_mul(k) >= tuning::STREAMED_PANELS_ELEMENTS
    }

    /// The kernel that reads B as it lies.
    fn kernel_in_place(&self) -> &'static GemmKernel {
        self.matmul.cpu.gemm(WeightFormat { dtype: self.b.dtype(), k_group: self.matmul.k_group })
    }

    /// Calls `visit` for each block of the sum. An empty sum has one empty block.
    #[inline]
    fn for_each_term(&self, kc: usize, mut visit: impl FnMut(&Term<'_>)) {
        let summed = self.matmul.shape.summed;
        if summed.count == 0 || self.k.is_empty() {
            return visit(&Term { a: self.a, b: self.b, k: 0..0, k_block: KBlock::WHOLE });
        }
        for index in 0..summed.count {
            let a = self.a.skip(index * summed.a);
            let b = self.b.skip(index * summed.b);
            for k in blocks(self.k.clone(), kc) {
                let is_first = index == 0 && k.start == self.k.start;
                let is_last = index + 1 == summed.count && k.end == self.k.end;
                visit(&Term { a, b, k, k_block: KBlock { is_first, is_last } });
            }
        }
    }

    /// The term's block of a B that is packed already.
    fn panels<'t>(&self, term: &Term<'t>, columns: Range<usize>) -> BSource<'t> {
        let [_, _, k] = self.matmul.shape.size;
        let panel_stride = k * LINE;
        let data = term.b.skip(columns.start / LINE * panel_stride + term.k.start * LINE);
        let panels = BPanels { data, panel_stride, k_group: self.matmul.k_group };
        BSource { panels, step: LINE, columns, ahead: None }
    }

    #[inline]
    unsafe fn pack_and_multiply(
        &self,
        columns: Range<usize>,
        sums: &mut [f32],
        strip: &mut [f32],
        mut scratch: Scratch<'_>,
    ) {
        let Matmul { cpu, shape, k_group, kc, .. } = *self.matmul;
        self.for_each_term(kc, |term| {
            let block = BBlock {
                data: term.b,
                layout: shape.b,
                rows: term.k.clone(),
                columns: columns.clone(),
            };
            let panels = block.pack(cpu, k_group, scratch.reborrow());
            let b = BSource { panels, step: LINE, columns: block.columns, ahead: None };
            // SAFETY: the caller's promise.
            unsafe { self.multiply(term, b, sums, strip) };
        });
    }

    /// Reads a few rows of an unpacked B side by side, from one end of `columns` to the other.
    unsafe fn stream_rows(
        &self,
        strides: Strides,
        columns: Range<usize>,
        sums: &mut [f32],
        strip: &mut [f32],
    ) {
        let tuning = self.matmul.cpu.tuning();
        // Widening is arithmetic too, so with narrow weights it bounds the product from two rows on.
        let max_rows = if self.b.dtype() == DataType::F32 { tuning.memory_bound_rows } else { 1 };
        let streams = match self.rows.len() <= max_rows {
            true => tuning.memory_bound_streams,
            false => tuning.few_rows_streams,
        };
        let nr = if self.rows.len() == 1 { self.kernel_in_place().lone_row_nr() } else { LINE };
        let wide_tiles_end = columns.end - columns.len() % nr;
        self.for_each_term(streams.rows, |term| {
            for part in [columns.start..wide_tiles_end, wide_tiles_end..columns.end] {
                let sums = &mut sums[part.start - columns.start..];
                let ahead = Some(Ahead::Distance(streams.prefetch_distance));
                let b = BSource::in_place(term, strides, part, ahead);
                // SAFETY: the caller's promise.
                unsafe { self.multiply(term, b, sums, strip) };
            }
        });
    }

    /// Reads each tile's panels of a packed B from one end of the sum to the other.
    unsafe fn stream_panels(&self, sums: &mut [f32], strip: &mut [f32]) {
        let kernel = self.kernel_in_place();
        let kc = self.matmul.kc;
        let nr = match self.rows.len() {
            1 => kernel.lone_row_nr().min(self.matmul.cpu.tuning().lone_row_panels * LINE),
            _ => kernel.nr(),
        };
        // Later rows of tiles find a block in cache, so all of them together must fetch the next one whole.
        let fetches_blocks = self.rows.len() > kernel.max_rows(kernel.main_vectors);
        let [_, _, k] = self.matmul.shape.size;
        for columns in blocks(self.columns.clone(), nr) {
            self.for_each_term(kc, |term| {
                let next = match term.k.end < self.k.end {
                    true => columns.start * k + term.k.end * LINE,
                    false => columns.end * k + self.k.start * LINE,
                };
                // Prefetching memory that is not mapped costs a walk of the page tables each time.
                let ahead = match fetches_blocks {
                    true => (next < term.b.len()).then(|| Ahead::Block(term.b.address(next))),
                    false => Some(Ahead::Distance(tuning::PANEL_PREFETCH_DISTANCE)),
                };
                let b = BSource { ahead, ..self.panels(term, columns.clone()) };
                // SAFETY: the caller's promise.
                unsafe { self.multiply(term, b, sums, strip) };
            });
        }
    }

    #[inline]
    fn output_rows<'t>(&self, first: usize, table: &'t RowTable) -> StripRows<'t> {
        let pitch = self.matmul.shape.c_row;
        StripRows { first: self.first_row.after(first, pitch), table, pitch }
    }

    /// How each strip prefetches the next one's `k` elements of A.
    fn prefetch_of_a(&self, k: usize, columns: usize) -> Prefetch {
        let a = self.matmul.shape.a;
        let size = self.a.dtype().bytes();
        let pitch = a.row.wrapping_mul(size);
        let min_bytes = match columns >= tuning::GEMM_WIDE_BLOCK_COLUMNS {
            true => tuning::GEMM_WIDE_BLOCK_PREFETCH_BYTES,
            false => tuning::GEMM_PREFETCH_BYTES,
        };
        if a.column != 1 || self.rows.len().saturating_mul(pitch) < min_bytes {
            Prefetch::Nothing
        } else if a.row == k {
            Prefetch::Bytes(STRIP * pitch)
        } else {
            Prefetch::Rows { pitch, len: k * size }
        }
    }

    /// Adds `term` to the columns of `b`, in all the task's rows. `strip` has room to copy one of A.
    unsafe fn multiply(
        &self,
        term: &Term<'_>,
        b: BSource<'_>,
        sums: &mut [f32],
        strip: &mut [f32],
    ) {
        let BSource { panels, step, columns, ahead } = b;
        if columns.is_empty() {
            return;
        }
        let cpu = self.matmul.cpu;
        let kernel = cpu.gemm(panels.format());
        let strides = self.matmul.shape.a;
        let k = term.k.len();
        let segment = Segment { a: 0, b: 0, len: k };
        let segments = Segments::new(segment.as_list(), 1, step);
        let (width, mr) = (columns.len(), kernel.max_rows(kernel.main_vectors));
        let product = match ahead {
            Some(Ahead::Distance(distance))
                if self.rows.len() == 1 && width.is_multiple_of(kernel.lone_row_nr()) =>
            {
                Product::for_lone_row(cpu, panels, segments, width, distance)
            }
            _ => {
                let prefetch = match ahead {
                    Some(Ahead::Distance(distance)) => Prefetch::B(distance),
                    Some(Ahead::Block(_)) => {
                        Prefetch::NextPanels { shares: self.rows.len().div_ceil(mr) }
                    }
                    None => self.prefetch_of_a(k, width),
                };
                Product::new(cpu, panels, segments, width, prefetch)
            }
        };
        let reads_a_in_place = (strides.column == 1 || k <= 1) && term.a.dtype() == kernel.a;
        let sums_pitch = match self.output.keeps_partial_sums(term.k_block) {
            true => width.next_multiple_of(LINE),
            false => 0,
        };
        let max_rows = match self.rows.len() > STRIP && reads_a_in_place {
            true => product.long_strip_rows().min(self.output.long_strip_rows(width)),
            false => STRIP,
        };
        let pitch_bytes = strides.row.saturating_mul(term.a.dtype().bytes());
        let rows_ahead = if pitch_bytes < tuning::MIN_PREFETCH_DISTANCE / STRIP
            && self.rows.len() > tuning::LONG_STRIP_ROWS
        {
            tuning::MIN_PREFETCH_DISTANCE / pitch_bytes.max(1)
        } else {
            STRIP
        };
        for rows in strips(self.rows.clone(), max_rows) {
            let table = &*RowTable::counting_long(rows.len());
            let from = term.a.skip(strides.at(rows.start, term.k.start));
            let a = if reads_a_in_place {
                AStrip { data: from, table, pitch: strides.row }
            } else {
                let mut copy = SliceMut::reinterpret(strip, kernel.a);
                let nest = LoopNest::matrix(
                    Loop { count: rows.len(), from: strides.row, to: k },
                    Loop { count: k, from: strides.column, to: 1 },
                );
                nest.copy(cpu, from, copy.reborrow());
                AStrip::even(copy.into_slice(), rows.len(), k)
            };
            let ahead = match ahead {
                Some(Ahead::Block(next)) => {
                    let panel_bytes = k * LINE * panels.data.dtype().bytes();
                    let done = (rows.start - self.rows.start) / mr;
                    next.wrapping_add(panel_bytes * done / self.rows.len().div_ceil(mr))
                }
                _ => from.address(rows_ahead.wrapping_mul(strides.row)),
            };
            let sums = &mut sums[(rows.start - self.rows.start) * sums_pitch..];
            let rows = self.output_rows(rows.start, table);
            // SAFETY: the caller owns these rows and columns, and so the target for them.
            unsafe {
                self.output.add_k_block(rows, columns.clone(), term.k_block, sums, |target| {
                    product.multiply(a, ahead, target)
                });
            }
        }
    }

    /// Copies the term's block of B, in at most one panel, so that each column is adjacent.
    fn transpose_b(&self, term: &Term<'_>, to: SliceMut<'_>) {
        let (strides, k_group) = match self.matmul.shape.b {
            BLayout::Strided(strides) => (strides, 1),
            BLayout::Panels { k_group } => (Strides { row: LINE, column: k_group }, k_group),
            BLayout::TransposedPanels { .. } => unreachable!("it is never read by dot products"),
        };
        let k = term.k.len();
        let columns = Loop { count: self.columns.len(), from: strides.column, to: k };
        let groups = Loop { count: k / k_group, from: strides.row * k_group, to: k_group };
        let nest =
            LoopNest { layers: Loop::adjacent(k_group), ..LoopNest::matrix(columns, groups) };
        nest.copy(self.matmul.cpu, term.b.skip(strides.at(term.k.start, self.columns.start)), to);
    }

    unsafe fn dot(&self, sums: &mut [f32], mut scratch: Scratch<'_>) {
        let Matmul { cpu, shape, kc, .. } = *self.matmul;
        let a_pitch = shape.a.row;
        let columns = &self.columns;
        let (pitch_in_place, copy_len, term_len) = match shape.b {
            BLayout::Strided(Strides { row: 1, column }) => (Some(column), 0, DOT_KC),
            _ => (None, LINE * kc, kc * (LINE / columns.len())),
        };
        let mut copy = scratch.take_elements(shape.b_dtype, copy_len);
        let mut copied = None;
        // Few rows meet weights, which are far however few they are if a model has many such.
        let [m, n, k] = shape.size;
        let prefetches = n > m || m * k >= tuning::DOT_PREFETCH_BYTES / shape.a_dtype.bytes();
        let max_rows = self.output.long_strip_rows(columns.len());
        for rows in strips(self.rows.clone(), max_rows) {
            let table = &RowTable::even(0, 1, rows.len());
            self.for_each_term(term_len, |term| {
                let k = term.k.len();
                let (b, pitch) = match pitch_in_place {
                    Some(pitch) => (term.b.skip(columns.start * pitch + term.k.start), pitch),
                    None => {
                        let block = (term.b.address(0), term.k.start);
                        if copied.replace(block) != Some(block) {
                            self.transpose_b(term, copy.reborrow());
                        }
                        (copy.reborrow().into_slice(), k)
                    }
                };
                let segment = Segment { a: term.k.start, b: 0, len: k };
                let product = DotProduct::new(cpu, b, pitch, columns.len(), segment.as_list())
                    .prefetching(prefetches);
                let a = AStrip { data: term.a.skip(rows.start * a_pitch), table, pitch: a_pitch };
                let rows = self.output_rows(rows.start, a.table);
                // SAFETY: the caller owns these rows and columns, and so the target for them.
                unsafe {
                    self.output.add_k_block(rows, columns.clone(), term.k_block, sums, |target| {
                        product.multiply(a, target)
                    });
                }
            });
        }
    }
}
