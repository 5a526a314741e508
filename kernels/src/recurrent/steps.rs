//! The sizes of a recurrence, and the order of its work.

use std::ops::Range;

use crate::cpu::tuning::{self, RECURRENT_ROWS, WIDEST_NR};
use crate::gemm::{AStrip, BPanels, CStrip, Prefetch, Product, Segments};
use crate::micro::gemm::STRIP;
use crate::micro::gemm::Segment;
use crate::micro::recurrent::{Cell, Units};
use crate::ranges::{block, blocks, part};
use crate::{Cpu, LINE, Resources, ScratchSize, Slice};

/// Sequences of one length, unless a pass is given their lengths. A *row* is one step of one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Recurrence {
    /// What each step computes.
    pub cell: Cell,
    /// The number of steps.
    pub steps: usize,
    /// The number of sequences.
    pub batch: usize,
    /// The number of units. It is not 0.
    pub size: usize,
    /// Whether each sequence's rows are adjacent, and not each step's.
    pub is_batch_major: bool,
    /// Whether the last step comes first.
    pub is_reversed: bool,
}

/// Weights in panels, with `columns` for each unit.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub cpu: Cpu,
    pub data: &'a [f32],
    pub depth: usize,
    pub columns: usize,
}

/// Some units of some sequences, at one turn.
pub(super) struct Piece<'a> {
    /// Counted in the order in which steps are taken.
    pub turn: usize,
    pub sequences: Range<usize>,
    pub units: Range<usize>,
    /// Room for the sums of each sequence.
    pub sums: &'a mut [f32],
}

impl Weights<'_> {
    /// The distance between the sums of two sequences.
    pub fn pitch(&self, units: &Range<usize>) -> usize {
        units.len().next_multiple_of(LINE) * self.columns
    }

    /// Computes the piece's sums from a row of `a` for each sequence.
    pub fn multiply(&self, a: &[f32], pitch: usize, piece: &mut Piece<'_>) {
        let Weights { cpu, depth, .. } = *self;
        let rows = piece.sequences.len();
        let columns = self.pitch(&piece.units);
        let segment = Segment { a: 0, b: 0, len: depth };
        let segments = Segments::new(segment.as_list(), 1, LINE);
        let data = &self.data[piece.units.start * self.columns * depth..];
        let b = BPanels::ungrouped(Slice::F32(data), depth * LINE);
        // Weights that are too many for the cache come from afar at every step, so each piece fetches the next one's.
        let is_far = size_of_val(self.data) > cpu.tuning().l2_bytes;
        let next = data.get(columns * depth..2 * columns * depth).filter(|_| is_far);
        let product = match next {
            _ if rows == 1 && size_of_val(self.data) <= cpu.tuning().lone_row_cached_bytes => {
                Product::new(cpu, b, segments, columns, Prefetch::Nothing)
            }
            _ if rows == 1 && columns.is_multiple_of(cpu.gemm(b.format()).lone_row_nr()) => {
                Product::for_lone_row(cpu, b, segments, columns, tuning::PANEL_PREFETCH_DISTANCE)
            }
            Some(_) => Product::new(
                cpu,
                b,
                segments,
                columns,
                Prefetch::NextPanels { shares: rows.div_ceil(STRIP / 2) },
            ),
            None => Product::new(cpu, b, segments, columns, Prefetch::Nothing),
        };
        let next = next.unwrap_or(data).as_ptr();
        for strip in blocks(0..rows, STRIP) {
            let a = AStrip::even(Slice::F32(&a[strip.start * pitch..]), strip.len(), pitch);
            let data = &mut piece.sums[strip.start * columns..];
            let ahead =
                next.wrapping_add(depth * LINE * strip.start / rows.next_multiple_of(STRIP / 2));
            product.multiply_fetching(
                a,
                ahead.cast(),
                CStrip { data, pitch: columns, panel_stride: LINE, group_stride: 0 },
                false,
            );
        }
    }
}

impl Recurrence {
    /// Saturates.
    pub(super) fn rows(&self) -> usize {
        self.steps.saturating_mul(self.batch)
    }

    /// The elements of a tensor that has `values` for each unit of each row. Saturates.
    pub(super) fn len(&self, values: usize) -> usize {
        self.rows().saturating_mul(self.size).saturating_mul(values)
    }

    pub(super) fn state_len(&self) -> usize {
        self.batch.saturating_mul(self.size)
    }

    pub(super) fn step_at(&self, turn: usize) -> usize {
        if self.is_reversed { self.steps - 1 - turn } else { turn }
    }

    pub(super) fn row(&self, step: usize, sequence: usize) -> usize {
        if self.is_batch_major {
            sequence * self.steps + step
        } else {
            step * self.batch + sequence
        }
    }

    pub(super) fn units(&self, units: &Range<usize>) -> Units {
        Units { cell: self.cell, count: units.len(), size: self.size }
    }

    /// The most units in a piece, if each has this many `columns` of weights.
    fn block_units(&self, columns: usize) -> usize {
        let unit_bytes = self.cell.gates() * self.size * size_of::<f32>();
        let whole_tiles = if columns > 1 { LINE } else { WIDEST_NR };
        let fitting = (tuning::RECURRENT_BLOCK_BYTES / unit_bytes).max(whole_tiles);
        let widest = if self.batch == 1 { 4 * WIDEST_NR } else { WIDEST_NR };
        (1 << fitting.ilog2()).min(widest)
    }

    pub(super) fn sums_scratch(&self, columns: usize) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(self.sums_len(columns))
    }

    fn sums_len(&self, columns: usize) -> usize {
        RECURRENT_ROWS.min(self.batch) * self.block_units(columns) * columns
    }

    /// Calls `job` once for each unit of each sequence at each of `turns`. A sequence's turn begins when all
    /// calls for its previous one have returned.
    pub(super) fn for_each_piece(
        &self,
        turns: usize,
        columns: usize,
        resources: &mut Resources<'_>,
        job: &(dyn Fn(&mut Piece<'_>) + Sync),
    ) {
        let bytes = self.sums_scratch(columns).per_worker();
        let weights = self.cell.gates() * self.size * self.size;
        // A few rows wait for the weights as long as four would.
        let step_cycles = weights.saturating_mul(self.batch.max(4)) / 16;
        let run = |turn: usize, sequences: &Range<usize>, units: Range<usize>, sums: &mut [f32]| {
            for sequences in blocks(sequences.clone(), RECURRENT_ROWS) {
                job(&mut Piece { turn, sequences, units: units.clone(), sums });
            }
        };
        let step_workers = resources.workers_for(step_cycles);
        let groups = resources
            .workers_for(step_cycles.saturating_mul(turns))
            .min(self.batch / tuning::RECURRENT_MIN_TASK_ROWS)
            .max(1);
        let mut size = self.block_units(columns);
        let is_cached = weights.saturating_mul(size_of::<f32>()) <= tuning::RECURRENT_CACHED_BYTES;
        if step_workers == 1 || groups >= step_workers && is_cached {
            let count = self.size.div_ceil(size);
            return resources.share(groups, groups, bytes, &|tasks, mut scratch| {
                let sums = scratch.take::<f32>(self.sums_len(columns));
                for sequences in tasks.map(|task| part(self.batch, groups, task)) {
                    for turn in 0..turns {
                        // Going to and fro finds the last blocks still in the cache.
                        for index in (0..count)
                            .map(|index| if turn % 2 == 0 { index } else { count - 1 - index })
                        {
                            run(turn, &sequences, block(self.size, size, index), sums);
                        }
                    }
                }
            });
        }
        size = size.min(self.size.div_ceil(step_workers).next_multiple_of(LINE));
        for turn in 0..turns {
            resources.share(
                step_workers,
                self.size.div_ceil(size),
                bytes,
                &|tasks, mut scratch| {
                    let sums = scratch.take::<f32>(self.sums_len(columns));
                    for task in tasks {
                        run(turn, &(0..self.batch), block(self.size, size, task), sums);
                    }
                },
            );
        }
    }
}

/// Whether a sequence has this `step`. Empty `lengths` say that all have.
pub(super) fn is_active(lengths: &[i64], sequence: usize, step: usize) -> bool {
    lengths.get(sequence).is_none_or(|&length| (step as i64) < length)
}

/// Starts `state` from `values`, or from zeros if that is empty.
pub(super) fn start_from(state: &mut [f32], values: &[f32]) {
    if values.is_empty() { state.fill(0.0) } else { state.copy_from_slice(values) }
}

/// Copies `state` to `output`, unless that is empty.
pub(super) fn hand_over(state: &[f32], output: &mut [f32]) {
    output.copy_from_slice(&state[..output.len()]);
}
