//! Rows of a dense layer on the matrix unit.
//!
//! ```text
//! for each 32 rows, for each part of the block's columns, for each panel in it:
//!     gather the rows' windows, unless they are evenly spaced
//!     start the product; meanwhile finish some rows of the last part; store the sums
//! ```

use std::ops::Range;

use super::lookahead::Lookahead;
use super::plan::{Block, Dense};
use super::task::{Buffers, Listed, Pass, Task};
use crate::cpu::tuning::{self, BYTE_MAX_BLOCK_COLUMNS, MATRIX_PART_COLUMNS};
use crate::micro::gemm::Segment;
use crate::micro::integer::matrix::{
    GATHERED_BYTES, MATRIX_SIDE, MATRIX_TILE, MatrixProduct, MatrixRows, MatrixUnit, STEP_BYTES,
};
use crate::quantized::output::{Sums, Unfinished};
use crate::ranges::blocks;
use crate::{LINE, Scratch, ScratchSize};

/// A worker's scratch. While it lives, the thread's unit is configured.
pub(super) struct MatrixBuffers<'a> {
    unit: &'static MatrixUnit,
    /// The first `count` are those of the present class.
    steps: &'a mut [Segment],
    count: usize,
    /// For two tiles.
    gathered: &'a mut [u8],
    /// Those that are being made, and those that are being finished.
    sums: [&'a mut [f32]; 2],
    /// The unit is the thread's own.
    _not_send: std::marker::PhantomData<*const ()>,
}

const SUMS_LEN: usize = MATRIX_SIDE * BYTE_MAX_BLOCK_COLUMNS;

fn max_steps(plan: &Dense) -> usize {
    plan.panels.k() / STEP_BYTES
}

impl<'a> MatrixBuffers<'a> {
    pub fn scratch(plan: &Dense, size: ScratchSize) -> ScratchSize {
        let steps = max_steps(plan);
        size.and_each::<Segment>(steps)
            .and_each::<u8>(2 * steps * GATHERED_BYTES)
            .and_each::<f32>(SUMS_LEN)
            .and_each::<f32>(SUMS_LEN)
    }

    /// None unless the plan has the unit.
    pub fn new(plan: &Dense, scratch: &mut Scratch<'a>) -> Option<Self> {
        let unit = plan.kernel.matrix.as_ref().filter(|_| plan.has_matrix_unit)?;
        let steps = max_steps(plan);
        // SAFETY: a plan has the unit only with permission.
        unsafe { (unit.configure)() };
        Some(MatrixBuffers {
            unit,
            steps: scratch.take(steps),
            count: 0,
            gathered: scratch.take(2 * steps * GATHERED_BYTES),
            sums: [scratch.take(SUMS_LEN), scratch.take(SUMS_LEN)],
            _not_send: std::marker::PhantomData,
        })
    }

    /// Cuts a class's segments into steps.
    pub fn list_steps(&mut self, segments: &[Segment]) {
        self.count = 0;
        for segment in segments {
            for own in blocks(0..segment.len, STEP_BYTES) {
                self.steps[self.count] =
                    Segment { a: segment.a + own.start, b: segment.b + own.start, len: own.len() };
                self.count += 1;
            }
        }
    }
}

impl Drop for MatrixBuffers<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` configured it, on this thread.
        unsafe { (self.unit.release)() }
    }
}

/// The distance between a tile's windows, if that is always the same.
#[inline]
fn even_pitch(windows: &[usize]) -> Option<usize> {
    let pitch = windows.get(1).map_or(Some(0), |next| next.checked_sub(windows[0]))?;
    let strays = windows
        .iter()
        .zip(&windows[1..])
        .fold(0, |bits, (last, next)| bits | next.wrapping_sub(*last) ^ pitch);
    (strays == 0).then_some(pitch)
}

impl Task<'_> {
    /// The tile of `windows` in `source`, whose steps reach `reach` bytes. It is gathered if it cannot be read in place.
    ///
    /// # Safety
    /// `source` must have each step of each window.
    #[inline]
    unsafe fn tile_of_rows(
        &self,
        unit: &MatrixUnit,
        source: &[u8],
        windows: &[usize],
        (steps, reach): (&[Segment], usize),
        gathered: &mut [u8],
    ) -> MatrixRows {
        let first = source.as_ptr().wrapping_add(windows[0]);
        let pitch = even_pitch(windows).filter(|&pitch| {
            let is_aligned = (first.addr() | pitch).is_multiple_of(STEP_BYTES);
            let is_inside =
                crate::ranges::reach(MATRIX_TILE, pitch, windows[0] + reach) <= source.len();
            is_inside
                && (is_aligned || self.plan.panels.columns <= tuning::MATRIX_UNALIGNED_COLUMNS)
        });
        if pitch.is_some() {
            return MatrixRows { first, pitch };
        }
        let first = gathered[..steps.len() * GATHERED_BYTES].as_mut_ptr();
        // SAFETY: the caller's promise, and there is room for each step.
        unsafe { (unit.gather)(source.as_ptr(), windows, steps, first) };
        MatrixRows { first, pitch }
    }

    /// Computes the rows that `buffers` lists, whose steps `matrix` has.
    ///
    /// # Safety
    /// As for [`Task::run`].
    pub(super) unsafe fn run_on_matrix_unit(
        &self,
        listed: Listed,
        ahead: Lookahead,
        pass: &Pass<'_>,
        buffers: &Buffers<'_>,
        matrix: &mut MatrixBuffers<'_>,
    ) {
        let panels = self.plan.panels;
        let MatrixBuffers { unit, steps, count, gathered, sums: [making, waiting], .. } = matrix;
        let steps = &steps[..*count];
        let Block { groups, columns, channels } = &pass.block;
        let source = |group: usize| {
            self.source
                .bytes
                .get((group - self.source.first_group) * self.source.group_stride..)
                .unwrap_or_default()
        };
        let (mut reach, shortest) = (0, source(groups.end - 1).len());
        for step in steps {
            assert!(listed.last_window.saturating_add(step.a + step.len) <= shortest);
            assert!(step.b + STEP_BYTES <= panels.k());
            reach = reach.max(step.a + STEP_BYTES);
        }

        // No part may start inside a panel.
        let are_even = groups.len() == 1
            || panels.columns == LINE
            || panels.columns.is_multiple_of(MATRIX_SIDE);
        let part_columns = if are_even { MATRIX_PART_COLUMNS } else { panels.columns };
        let all_steps = listed.windows.div_ceil(MATRIX_SIDE)
            * columns.len().div_ceil(MATRIX_SIDE)
            * steps.len();
        let streams_b = pass.pixels <= MATRIX_SIDE
            && pass.packed.len() > self.plan.problem.cpu.tuning().block_bytes();
        let ahead_lines = ahead.bytes.div_ceil(STEP_BYTES * all_steps.max(1)).min(if streams_b {
            0
        } else {
            MATRIX_SIDE
        });
        let mut ahead = ahead.start;
        let is_b_large = columns.len() * panels.k() > tuning::MATRIX_NEAR_BYTES;
        let all_panels = panels.among(columns.clone());

        // The part that `waiting` has: its rows, their first slot, and its columns.
        let mut last: Option<(Range<usize>, usize, Range<usize>)> = None;
        let mut rows = 0..0;
        for slots in blocks(0..listed.windows, MATRIX_SIDE) {
            rows = rows.end..(rows.end + slots.len()).min(listed.rows);
            while usize::from(buffers.slots[rows.end - 1]) >= slots.end {
                rows.end -= 1;
            }
            let tiles = slots.len().div_ceil(MATRIX_TILE);
            let mut a = [MatrixRows { first: gathered.as_ptr(), pitch: None }; 2];
            let (mut group, mut group_end) = (groups.start, 0);
            let mut remaining = all_panels.clone();
            for part in blocks(0..columns.len(), part_columns) {
                if self.plan.has_large_output {
                    self.output.prefetch(
                        &buffers.rows[rows.clone()],
                        channels.start + part.start,
                        part.len(),
                    );
                }
                let mut unfinished =
                    last.take().map(|last| self.start_finishing(buffers, waiting, last));
                let mut done = 0;
                while done < part.len() {
                    let panel = remaining.next().expect("parts are made of panels");
                    if panel.start >= group_end {
                        let (upper, lower) = gathered.split_at_mut(steps.len() * GATHERED_BYTES);
                        let windows = buffers.windows[slots.clone()].chunks(MATRIX_TILE);
                        for ((rows, windows), own) in a.iter_mut().zip(windows).zip([upper, lower])
                        {
                            // SAFETY: the steps were checked for the last window and the last group.
                            *rows = unsafe {
                                self.tile_of_rows(unit, source(group), windows, (steps, reach), own)
                            };
                        }
                        group += 1;
                        group_end = group * panels.columns;
                    }
                    let own = panel.start - columns.start;
                    let product = MatrixProduct {
                        a: &a[..tiles],
                        steps,
                        b: pass.packed[own * panels.k()..][..panel.len() * panels.k()].as_ptr(),
                        columns: panel.len(),
                        is_b_large,
                        streams_b,
                        start: (self.zero_points.factor != 0)
                            .then(|| buffers.start[own..][..panel.len()].as_ptr()),
                        ahead,
                        ahead_lines,
                    };
                    // SAFETY: both operands were checked for each step, and the unit is configured.
                    unsafe { (unit.multiply)(&product) };
                    if let Some(sums) = &mut unfinished {
                        let is_last = done + panel.len() >= part.len();
                        // SAFETY: the same contract.
                        unsafe { sums.finish(if is_last { MATRIX_SIDE } else { MATRIX_TILE }) };
                    }
                    ahead = ahead.wrapping_add(steps.len() * ahead_lines * STEP_BYTES);
                    let sums =
                        making[done..][..(MATRIX_SIDE - 1) * part.len() + panel.len()].as_mut_ptr();
                    // SAFETY: the sums were cut to the tiles.
                    unsafe {
                        (unit.store)([tiles, panel.len() / MATRIX_TILE], sums.cast(), part.len())
                    };
                    done += panel.len();
                }
                std::mem::swap(making, waiting);
                last = Some((rows.clone(), slots.start, part));
            }
        }
        if let Some(last) = last {
            // SAFETY: the same contract.
            unsafe { self.start_finishing(buffers, waiting, last).finish(usize::MAX) };
        }
    }

    #[inline]
    fn start_finishing<'s>(
        &'s self,
        buffers: &'s Buffers<'s>,
        values: &'s mut [f32],
        (listed, first_slot, part): (Range<usize>, usize, Range<usize>),
    ) -> Unfinished<'s> {
        let (rows, slots) =
            (&buffers.rows[listed.clone()], Some((&buffers.slots[listed], first_slot)));
        let sums =
            Sums { values, are_integers: true, rows, slots, row_scales: self.row_scales(rows) };
        self.output.start(&buffers.columns, part, sums)
    }
}
