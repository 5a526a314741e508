//! The steps on a block of scores that both passes take.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::problem::{Attention, DenseHeads, Head, Matrix};
use crate::cpu::tuning::{ATTENTION_KEPT_KEYS, ATTENTION_KEY_BLOCK};
use crate::gemm::{BPanels, CStrip, Prefetch, Product, Segments, pack_panels};
use crate::micro::attention::Mask;
use crate::micro::attention::panel::{Draws, Scoring, mix};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::gemm::{STRIP, Segment};
use crate::ranges::blocks;
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Scratch, ScratchSize, Slice, SliceMut};

/// The length of a panel of scores. The extra line keeps panels out of each other's sets of the cache.
pub(super) const SCORE_PANEL: usize = (ATTENTION_KEY_BLOCK + 1) * LINE;

/// Tells what a thread is likely to touch after its present queries, given the keys that it has.
pub(super) type Announce<'a> = &'a dyn Fn(&KeyRows<'_>, &mut Lookahead);

/// A dense f32 copy of a head's keys or values, of which one block is in use.
pub(super) struct KeyRows<'a> {
    cpu: Cpu,
    data: &'a mut [f32],
    columns: usize,
    /// Where that block starts in `data`.
    start: usize,
    /// The head of the keys that was loaded last, and how many of its first keys `data` still has.
    kept: (usize, usize),
}

impl<'a> KeyRows<'a> {
    /// An odd number of lines, so that a column spreads over all sets of the cache.
    fn pitch(columns: usize) -> usize {
        columns.next_multiple_of(LINE) | LINE
    }

    /// Keys past those that are kept take turns in one more block.
    fn len(keys: usize, columns: usize) -> usize {
        keys.min(ATTENTION_KEPT_KEYS + ATTENTION_KEY_BLOCK).saturating_mul(Self::pitch(columns))
    }

    pub fn scratch(keys: usize, columns: usize) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(Self::len(keys, columns))
    }

    pub fn new(cpu: Cpu, keys: usize, columns: usize, scratch: &mut Scratch<'a>) -> Self {
        KeyRows {
            cpu,
            data: scratch.take(Self::len(keys, columns)),
            columns,
            start: 0,
            kept: (0, 0),
        }
    }

    /// Those of some `keys` of a head that [`load`](Self::load) would have to copy.
    pub fn missing(&self, head: usize, keys: &Range<usize>) -> Range<usize> {
        let kept = if self.kept.0 == head { self.kept.1 } else { 0 };
        kept.clamp(keys.start, keys.end)..keys.end
    }

    /// Goes on to a block of `keys` of the `matrix` of a head. A head's blocks must come in order.
    pub fn load(&mut self, head: usize, matrix: Matrix<'_>, keys: &Range<usize>) {
        let pitch = Self::pitch(self.columns);
        let first = self.missing(head, keys).start;
        let kept = if self.kept.0 == head { self.kept.1 } else { 0 };
        self.start = keys.start.min(ATTENTION_KEPT_KEYS) * pitch;
        self.kept = (head, kept.max(keys.end.min(ATTENTION_KEPT_KEYS)));
        if first < keys.end {
            let rows = Loop { count: keys.end - first, from: matrix.strides.row, to: pitch };
            let columns = Loop { count: self.columns, from: matrix.strides.column, to: 1 };
            let to = &mut self.data[self.start + (first - keys.start) * pitch..];
            LoopNest::matrix(rows, columns).copy(
                self.cpu,
                matrix.from(first, 0).data,
                SliceMut::F32(to),
            );
        }
    }

    /// Stores in panels of scores the first `keys` rows times the `transposed` rows of some `queries`.
    pub fn times(
        &self,
        keys: usize,
        transposed: &[f32],
        queries: usize,
        scores: &mut [f32],
        ahead: &mut Lookahead,
    ) {
        let segment = Segment { a: 0, b: 0, len: self.columns };
        let b = BPanels::ungrouped(Slice::F32(transposed), self.columns * LINE);
        let segments = Segments::new(segment.as_list(), 1, LINE);
        let c = CStrip { data: scores, pitch: LINE, panel_stride: SCORE_PANEL, group_stride: 0 };
        let product =
            Product::new(self.cpu, b, segments, queries.next_multiple_of(LINE), Prefetch::Nothing);
        multiply(
            &product,
            &self.data[self.start..],
            [keys, Self::pitch(self.columns)],
            c,
            false,
            ahead,
        );
    }

    /// Stores in the `transposed` rows of some `queries`, or adds to them, the transpose of the first `keys`
    /// rows times panels of `scores`.
    pub fn transposed_times(
        &self,
        keys: usize,
        scores: &[f32],
        queries: usize,
        transposed: &mut [f32],
        accumulate: bool,
        ahead: &mut Lookahead,
    ) {
        let segment = Segment { a: 0, b: 0, len: keys };
        let b = BPanels::ungrouped(Slice::F32(scores), SCORE_PANEL);
        let segments = Segments::new(segment.as_list(), Self::pitch(self.columns), LINE);
        let panel_stride = self.columns * LINE;
        let c = CStrip { data: transposed, pitch: LINE, panel_stride, group_stride: 0 };
        let product =
            Product::new(self.cpu, b, segments, queries.next_multiple_of(LINE), Prefetch::Nothing);
        multiply(&product, &self.data[self.start..], [self.columns, 1], c, accumulate, ahead);
    }
}

/// Multiplies `rows` of `a`, which are `pitch` apart: a strip at a time, for as long as there is more to prefetch.
pub(super) fn multiply(
    product: &Product<'_>,
    a: &[f32],
    [rows, pitch]: [usize; 2],
    c: CStrip<'_>,
    accumulate: bool,
    ahead: &mut Lookahead,
) {
    let mut done = 0;
    while done < rows {
        ahead.advance();
        let count = if ahead.is_empty() { rows - done } else { STRIP.min(rows - done) };
        let c = CStrip { data: &mut c.data[done * c.pitch..], ..c };
        product.multiply_rows(&a[done * pitch..], count, pitch, c, accumulate);
        done += count;
    }
}

/// Transposes the rows of `queries` into panels, in which each has a lane.
pub(super) fn transpose(
    cpu: Cpu,
    matrix: Matrix<'_>,
    queries: &Range<usize>,
    columns: usize,
    to: &mut [f32],
) {
    let from = matrix.from(queries.start, 0).data;
    pack_panels(cpu, from, matrix.strides.transposed(), [columns, queries.len()], to);
}

impl DenseHeads {
    /// Undoes [`transpose`].
    ///
    /// # Safety
    /// Nothing else may access those rows of the head.
    pub unsafe fn store_transposed(
        self,
        cpu: Cpu,
        transposed: &[f32],
        to: &SharedOutput<'_>,
        head: usize,
        queries: Range<usize>,
    ) {
        for (queries, panel) in blocks(queries, LINE).zip(transposed.chunks(self.columns * LINE)) {
            let nest = LoopNest::matrix(
                Loop { count: queries.len(), from: 1, to: self.pitch() },
                Loop { count: self.columns, from: LINE, to: 1 },
            );
            // SAFETY: the caller's promise.
            unsafe {
                nest.copy_to_shared(cpu, Slice::F32(panel), to, self.start(head, queries.start))
            };
        }
    }
}

/// Room for the mask and the dropout of a panel.
pub(super) struct Masker<'a> {
    cpu: Cpu,
    problem: &'a Attention,
    mask: &'a mut [f32],
    /// For a boolean mask, on its way there, and then for dropout.
    spare: &'a mut [f32],
}

impl<'a> Masker<'a> {
    pub fn scratch() -> ScratchSize {
        ScratchSize::default().and_each::<f32>(SCORE_PANEL).and_each::<f32>(SCORE_PANEL)
    }

    pub fn new(cpu: Cpu, problem: &'a Attention, scratch: &mut Scratch<'a>) -> Self {
        Masker { cpu, problem, mask: scratch.take(SCORE_PANEL), spare: scratch.take(SCORE_PANEL) }
    }

    /// For up to a line of `queries`.
    pub fn scoring(
        &mut self,
        head: &Head<'_>,
        queries: Range<usize>,
        keys: &Range<usize>,
    ) -> Scoring<'_> {
        let Attention { scale, diagonal, dropout, .. } = *self.problem;
        if let Some(mask) = head.mask {
            self.load_mask(mask.from(queries.start, keys.start), queries.len(), keys.len());
        }
        let factors = &mut self.spare[..if dropout > 0.0 { keys.len() * LINE } else { 0 }];
        if dropout > 0.0 {
            let first = (head.number * self.problem.queries + queries.start) as u64;
            let seeds = std::array::from_fn(|lane| row_seed(head.seed, first + lane as u64));
            let draws = Draws { seeds, first_key: keys.start, probability: dropout };
            (self.cpu.f32_passes().attention.draw)(&draws, factors);
        }
        let offset = queries.start as isize - keys.start as isize;
        Scoring {
            keys: keys.len(),
            scale,
            mask: head.mask_of(self.mask),
            diagonal: diagonal.map_or(isize::MAX, |diagonal| diagonal + offset),
            dropout: factors,
        }
    }

    fn load_mask(&mut self, mask: Matrix<'_>, queries: usize, keys: usize) {
        let Matrix { mut data, mut strides } = mask;
        if data.dtype() == DataType::Bool {
            // Bytes are converted fast only along a row.
            let rows = Loop {
                count: if strides.row == 0 { 1 } else { queries },
                from: strides.row,
                to: keys,
            };
            let columns = Loop { count: keys, from: strides.column, to: 1 };
            LoopNest::matrix(rows, columns).copy(self.cpu, data, SliceMut::F32(self.spare));
            data = Slice::F32(self.spare);
            strides.row = if strides.row == 0 { 0 } else { keys };
            strides.column = 1;
        }
        pack_panels(self.cpu, data, strides.transposed(), [keys, queries], self.mask);
    }
}

impl Head<'_> {
    /// Announces the block of keys from `first` on, and their values, unless `held` has them.
    pub fn will_load(
        &self,
        problem: &Attention,
        first: usize,
        held: &KeyRows<'_>,
        ahead: &mut Lookahead,
    ) {
        let keys =
            held.missing(self.key_head, &(first..problem.keys.min(first + ATTENTION_KEY_BLOCK)));
        ahead.will_read(self.value, keys.clone(), problem.value_depth);
        ahead.will_read(self.key, keys, problem.depth);
    }

    /// What `values`, which are some of its mask's, stand for.
    pub fn mask_of<'v>(&self, values: &'v [f32]) -> Mask<'v> {
        match self.mask {
            None => Mask::None,
            Some(mask) if mask.data.dtype() == DataType::Bool => Mask::Keeps(values),
            Some(_) => Mask::Added(values),
        }
    }
}

/// The seed of one query, which is counted through all heads.
fn row_seed(seed: u64, row: u64) -> u32 {
    let high = mix((seed >> 32) as u32 ^ mix((row >> 32) as u32));
    mix(mix(seed as u32 ^ row as u32) ^ high)
}
