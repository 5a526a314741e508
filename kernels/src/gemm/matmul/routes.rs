//! What one task of a matmul does, on each route.

use std::ops::Range;

use super::{Matmul, MatmulShape, Route, Strides, Weights};
use crate::copy::{Loop, Plane};
use crate::epilogue::Row;
use crate::gemm::pack::pack;
use crate::gemm::{
    DotProduct, Fetch, Lhs, Output, Product, Rhs, RowTable, STRIP, Segment, Segments, Stage,
    StripRows,
};
use crate::parallel::blocks;
use crate::simd::Tiles;
use crate::{Kind, LINE, Scratch, Slice, SliceMut};

/// A block of one product's output.
pub(super) struct Task<'a> {
    pub matmul: &'a Matmul,
    pub a: Slice<'a>,
    pub b: Slice<'a>,
    pub output: &'a Output<'a>,
    /// The product's row 0.
    pub first: Row,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The part of the sum to do.
    pub depth: Range<usize>,
}

/// A block of the sum.
struct Term<'a> {
    a: Slice<'a>,
    b: Slice<'a>,
    depth: Range<usize>,
    stage: Stage,
}

impl Task<'_> {
    /// # Safety
    /// As for each method below: nothing else may access the task's block of the output.
    #[inline]
    pub unsafe fn run(&self, mut packed: Scratch<'_>) {
        let waiting = packed.take::<f32>(self.matmul.waiting_rows() * self.matmul.width);
        let gathered = packed.take::<f32>(STRIP * self.matmul.depth);
        let Matmul {
            cpu, route, depth, shape: MatmulShape { b: layout, size: [_, _, k], .. }, ..
        } = *self.matmul;
        let Range { start, end } = self.columns;
        // SAFETY: each call stays inside the task's block.
        unsafe {
            match (route, layout) {
                (Route::Dot, Weights::Strided(b)) => self.dot(b, waiting),
                (Route::FewRows, Weights::Strided(b)) => {
                    let whole = start + (end - start) / LINE * LINE;
                    let Tiles { streams, memory_bound_rows, .. } = Tiles::of(cpu);
                    let most_rows = if self.b.kind() == Kind::F32 { memory_bound_rows } else { 1 };
                    let (streams, ahead) = streams[usize::from(self.rows.len() > most_rows)];
                    self.for_each_term(streams, |term| {
                        for columns in self.by_tile_width(start..whole) {
                            let rhs = Rhs {
                                data: term.b.skip(b.at(term.depth.start, columns.start)),
                                panel_stride: LINE,
                                pairs: false,
                            };
                            self.multiply(
                                term,
                                rhs,
                                b.row,
                                Some(ahead),
                                columns.clone(),
                                &mut waiting[columns.start - start..],
                                gathered,
                            );
                        }
                    });
                    self.packed(whole..end, waiting, gathered, packed.reborrow());
                }
                (Route::FewRows, Weights::Panels { .. }) => {
                    let tiles = Tiles::of(cpu);
                    let width = if self.rows.len() == 1 {
                        Product::lone_row_width(cpu)
                    } else {
                        tiles.gemm_vectors * tiles.lanes
                    };
                    for columns in blocks(start..end, width) {
                        self.for_each_term(depth, |term| {
                            // A second pass finds the block in cache, so two must fetch the next whole.
                            let ahead = if self.rows.len() > tiles.gemm_rows[1] {
                                depth * LINE * term.b.kind().bytes()
                            } else {
                                1024
                            };
                            self.multiply(
                                term,
                                self.panels(term, &columns, k * LINE),
                                LINE,
                                Some(ahead),
                                columns.clone(),
                                waiting,
                                gathered,
                            );
                        });
                    }
                }
                (_, Weights::Panels { .. }) => self.for_each_term(depth, |term| {
                    self.multiply(
                        term,
                        self.panels(term, &self.columns, k * LINE),
                        LINE,
                        None,
                        start..end,
                        waiting,
                        gathered,
                    );
                }),
                _ => self.packed(start..end, waiting, gathered, packed.reborrow()),
            }
        }
    }

    /// `columns`, cut where a lone row's wide tiles end.
    fn by_tile_width(&self, columns: Range<usize>) -> [Range<usize>; 2] {
        let width =
            if self.rows.len() == 1 { Product::lone_row_width(self.matmul.cpu) } else { LINE };
        let cut = columns.end - columns.len() % width;
        [columns.start..cut, cut..columns.end]
    }

    fn panels<'t>(&self, term: &Term<'t>, columns: &Range<usize>, panel_stride: usize) -> Rhs<'t> {
        let data = term.b.skip(columns.start / LINE * panel_stride + term.depth.start * LINE);
        Rhs { data, panel_stride, pairs: self.matmul.pairs }
    }

    /// Calls `visit` for each block of the sum. An empty sum has one empty block.
    #[inline]
    fn for_each_term(&self, size: usize, mut visit: impl FnMut(&Term<'_>)) {
        let summed = self.matmul.shape.summed;
        if summed.count == 0 || self.depth.is_empty() {
            return visit(&Term { a: self.a, b: self.b, depth: 0..0, stage: Stage::WHOLE });
        }
        for index in 0..summed.count {
            let (a, b) = (self.a.skip(index * summed.a), self.b.skip(index * summed.b));
            for depth in blocks(self.depth.clone(), size) {
                let first = index == 0 && depth.start == self.depth.start;
                let last = index + 1 == summed.count && depth.end == self.depth.end;
                visit(&Term { a, b, depth, stage: Stage { first, last } });
            }
        }
    }

    #[inline]
    fn output_rows(&self, strip: &Range<usize>) -> StripRows<'static> {
        let pitch = self.matmul.shape.c_row;
        let first = Row {
            index: self.first.index + strip.start,
            offset: self.first.offset + strip.start * pitch,
        };
        StripRows { first, table: RowTable::counting(strip.len()), pitch }
    }

    #[inline]
    unsafe fn packed(
        &self,
        columns: Range<usize>,
        waiting: &mut [f32],
        gathered: &mut [f32],
        mut packed: Scratch<'_>,
    ) {
        let Matmul { cpu, shape, pairs, depth, .. } = *self.matmul;
        self.for_each_term(depth, |term| {
            let rhs = pack(
                cpu,
                (term.b, shape.b),
                term.depth.clone(),
                columns.clone(),
                pairs,
                packed.reborrow(),
            );
            // SAFETY: the caller's promise.
            unsafe { self.multiply(term, rhs, LINE, None, columns.clone(), waiting, gathered) };
        });
    }

    /// Adds `term` to `columns` of all the task's rows.
    #[allow(clippy::too_many_arguments)]
    unsafe fn multiply(
        &self,
        term: &Term<'_>,
        rhs: Rhs<'_>,
        rhs_step: usize,
        stream: Option<usize>,
        columns: Range<usize>,
        waiting: &mut [f32],
        gathered: &mut [f32],
    ) {
        if columns.is_empty() {
            return;
        }
        let (cpu, a, len) = (self.matmul.cpu, self.matmul.shape.a, term.depth.len());
        let segment = [Segment { a: 0, b: 0, len }];
        let kind = if rhs.pairs { Kind::Bf16 } else { Kind::F32 };
        let in_place = (a.column == 1 || len <= 1) && term.a.kind() == kind;
        let [pitch, row_bytes] =
            [a.row, len].map(|elements| elements.wrapping_mul(term.a.kind().bytes()));
        let fetch = match stream {
            Some(bytes) => Fetch::Weights(bytes),
            None if a.column != 1 || self.rows.len().saturating_mul(pitch) < 1 << 19 => {
                Fetch::Nothing
            }
            // Wide blocks wait for rows in the last cache too rarely to pay for the instructions.
            None if columns.len() >= 8 * LINE
                && self.rows.len().saturating_mul(pitch) < 2 * crate::PREFETCH_BYTES =>
            {
                Fetch::Nothing
            }
            None if a.row == len => Fetch::Run(STRIP * pitch),
            None => Fetch::Rows { pitch, len: row_bytes },
        };
        let segments = Segments::new(&segment[..len.min(1)], 1, rhs_step);
        let product = match stream {
            Some(ahead)
                if self.rows.len() == 1
                    && columns.len().is_multiple_of(Product::lone_row_width(cpu)) =>
            {
                Product::for_lone_row(cpu, rhs, segments, columns.len(), ahead)
            }
            _ => Product::new(cpu, rhs, segments, columns.len(), fetch),
        };
        let one_stage = term.stage.first && term.stage.last || self.output.is_direct();
        for strip in blocks(self.rows.clone(), STRIP) {
            let from = term.a.skip(a.at(strip.start, term.depth.start));
            let (data, pitch) = if in_place {
                (from, a.row)
            } else {
                (gather(self.matmul, from, [strip.len(), len], kind, gathered), len)
            };
            let lhs = Lhs::even(data, strip.len(), pitch);
            let waiting = &mut waiting[if one_stage {
                0
            } else {
                (strip.start - self.rows.start) * columns.len().next_multiple_of(LINE)
            }..];
            // SAFETY: the caller owns these rows and columns, and so the target for them.
            unsafe {
                self.output.add_stage(
                    self.output_rows(&strip),
                    columns.clone(),
                    term.stage,
                    waiting,
                    |target| product.multiply(lhs, from.address(STRIP.wrapping_mul(a.row)), target),
                );
            }
        }
    }

    unsafe fn dot(&self, b: Strides, waiting: &mut [f32]) {
        /// Sums are cut here, so that rounding errors stay small however long they are.
        const LONGEST: usize = 1 << 14;
        let Matmul { cpu, shape: MatmulShape { a, .. }, .. } = *self.matmul;
        for strip in blocks(self.rows.clone(), STRIP) {
            let rows = self.output_rows(&strip);
            self.for_each_term(LONGEST, |term| {
                let segment =
                    [Segment { a: term.depth.start, b: term.depth.start, len: term.depth.len() }];
                let weights = term.b.skip(self.columns.start * b.column);
                let product = DotProduct::new(
                    cpu,
                    weights,
                    b.column,
                    self.columns.len(),
                    &segment[..term.depth.len().min(1)],
                );
                let lhs = Lhs::even(term.a.skip(strip.start * a.row), strip.len(), a.row);
                // SAFETY: the caller owns these rows and columns, and so the target for them.
                unsafe {
                    self.output.add_stage(
                        rows,
                        self.columns.clone(),
                        term.stage,
                        waiting,
                        |target| product.multiply(lhs, target),
                    )
                };
            });
        }
    }
}

/// Copies `[rows, len]` of the left operand into dense rows of `kind`.
fn gather<'a>(
    matmul: &Matmul,
    from: Slice<'_>,
    [rows, len]: [usize; 2],
    kind: Kind,
    to: &'a mut [f32],
) -> Slice<'a> {
    let a = matmul.shape.a;
    let mut to = if kind == Kind::F32 {
        SliceMut::F32(to)
    } else {
        SliceMut::Bf16(crate::scratch::as_halves(to))
    };
    let (rows, columns) =
        (Loop { count: rows, from: a.row, to: len }, Loop { count: len, from: a.column, to: 1 });
    Plane { layers: Loop::ONCE, rows, columns }.copy(matmul.cpu, from, to.reborrow());
    to.into_slice()
}
