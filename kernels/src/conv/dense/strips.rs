//! Deals rows of pixels into strips.

use crate::micro::gemm::{RowTable, STRIP};

/// A number for the input, where a pixel's window starts, and one for the output.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PixelPair {
    pub window: usize,
    pub own: usize,
}

/// Joins rows that continue each other, makes long strips of what is long enough, and collects the rest.
pub(super) struct Strips<'a> {
    /// From one pixel of a row to the next.
    steps: PixelPair,
    max_rows: usize,
    /// Gets the windows and the pixels of each strip.
    visit: &'a mut dyn FnMut(&RowTable, &RowTable),
    /// The evenly spaced pixels that are in no strip yet.
    first: PixelPair,
    count: usize,
    /// The strip that is being filled.
    windows: RowTable,
    pixels: RowTable,
}

impl<'a> Strips<'a> {
    /// `max_rows` must be whole strips.
    #[inline]
    pub fn new(
        steps: PixelPair,
        max_rows: usize,
        visit: &'a mut dyn FnMut(&RowTable, &RowTable),
    ) -> Self {
        let empty = RowTable::default();
        let first = PixelPair::default();
        Strips { steps, max_rows, visit, first, count: 0, windows: empty, pixels: empty }
    }

    /// Adds `count` pixels from `first` on.
    #[inline]
    pub fn add(&mut self, first: PixelPair, count: usize) {
        if first != self.after(self.count) {
            self.deal();
            self.first = first;
        }
        self.count += count;
    }

    /// Visits all that is left.
    #[inline]
    pub fn finish(&mut self) {
        self.deal();
        if self.pixels.len() > 0 {
            (self.visit)(&self.windows, &self.pixels);
        }
    }

    #[inline]
    fn after(&self, count: usize) -> PixelPair {
        PixelPair {
            window: self.first.window + count * self.steps.window,
            own: self.first.own + count * self.steps.own,
        }
    }

    #[inline]
    fn deal(&mut self) {
        let PixelPair { window: window_step, own: step } = self.steps;
        while self.count > 0 {
            let PixelPair { window, own } = self.first;
            let count;
            if self.pixels.len() == 0 && self.count >= STRIP {
                count = self.count.min(self.max_rows) / STRIP * STRIP;
                let windows = RowTable::even(window, window_step, count);
                (self.visit)(&windows, &RowTable::even(own, step, count));
            } else {
                count = self.count.min(STRIP - self.pixels.len());
                self.windows.extend(window, window_step, count);
                self.pixels.extend(own, step, count);
                if self.pixels.len() == STRIP {
                    (self.visit)(&self.windows, &self.pixels);
                    self.windows.clear();
                    self.pixels.clear();
                }
            }
            self.first = self.after(count);
            self.count -= count;
        }
    }
}
