//! Prefetching what a thread will copy next. A head's rows are short and far apart, so the hardware cannot
//! foresee them, and a copy that waits for them takes a sixth of the time.

use std::ops::Range;

use super::problem::{DenseHeads, Matrix};
use crate::cpu::hints::prefetch_far;
use crate::cpu::tuning::ATTENTION_PREFETCH_LINES;
use crate::runtime::SharedOutput;

const LINE_BYTES: usize = 64;

/// Some rows of a matrix. Any addresses will do.
#[derive(Clone, Copy, Default)]
struct Rows {
    start: *const u8,
    count: usize,
    /// In bytes, as is the length.
    pitch: usize,
    len: usize,
}

/// A stack of rows to prefetch, a few between every two kernels.
#[derive(Default)]
pub(super) struct Lookahead {
    waiting: [Rows; 8],
    count: usize,
}

impl Lookahead {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Forgets what is too late to fetch.
    pub fn clear(&mut self) {
        self.count = 0;
    }

    fn push(&mut self, rows: Rows) {
        if rows.count > 0 && self.count < self.waiting.len() {
            self.waiting[self.count] = rows;
            self.count += 1;
        }
    }

    pub fn will_read(&mut self, matrix: Matrix<'_>, rows: Range<usize>, columns: usize) {
        let (Matrix { data, strides }, size) = (matrix, matrix.data.dtype().bytes());
        if strides.column == 1 {
            let start = data.address(strides.at(rows.start, 0));
            self.push(Rows {
                start,
                count: rows.len(),
                pitch: strides.row.wrapping_mul(size),
                len: columns * size,
            });
        }
    }

    pub fn will_write(
        &mut self,
        output: &SharedOutput<'_>,
        layout: DenseHeads,
        head: usize,
        rows: Range<usize>,
    ) {
        let (start, size) =
            (output.address(layout.start(head, rows.start)), output.dtype().bytes());
        self.push(Rows {
            start,
            count: rows.len(),
            pitch: layout.pitch() * size,
            len: layout.columns * size,
        });
    }

    pub fn advance(&mut self) {
        let mut lines = 0;
        while lines < ATTENTION_PREFETCH_LINES
            && let Some(rows) = self.waiting[..self.count].last_mut()
        {
            for offset in (0..rows.len).step_by(LINE_BYTES) {
                prefetch_far(rows.start.wrapping_add(offset));
                lines += 1;
            }
            rows.start = rows.start.wrapping_add(rows.pitch);
            rows.count -= 1;
            self.count -= usize::from(rows.count == 0);
        }
    }
}
