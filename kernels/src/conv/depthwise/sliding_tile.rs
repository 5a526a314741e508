//! The microkernel of the sliding data passes: a line of channels by a few pixels of one row.

use std::ops::Range;

use super::line_start;
use crate::conv::geometry::Phase;
use crate::data::Shared;
use crate::epilogue::Clip;
use crate::simd::{Backend, Element, Simd, Vector, dispatch, prefetch_far, unrolled};
use crate::{Cpu, Kind, LINE, Slice, SliceMut, reach};

/// No instruction set's tile has more pixels.
const MOST_PIXELS: usize = 8;

/// One row of a window.
#[derive(Clone, Copy, Default)]
pub(super) struct WindowRow {
    /// Where the input row starts.
    pub input: usize,
    /// Where the row's first tap is among a line's weights.
    pub weights: usize,
}

/// What one undilated phase of one output row reads.
#[derive(Clone, Copy)]
pub(super) struct RowPass<'a> {
    pub input: Slice<'a>,
    pub pixel_pitch: usize,
    /// At least a line of them.
    pub channels: usize,
    /// For each line of channels, the bias and then the taps.
    pub weights: &'a [f32],
    pub line_pitch: usize,
    pub window: &'a [WindowRow],
    pub phase: &'a Phase,
    /// The input's width, and how many of its pixels are new for each output.
    pub read_ahead: [usize; 2],
}

/// Where a row of outputs goes.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub to: &'a Shared<'a>,
    pub start: usize,
    pub pitch: usize,
    pub clip: Clip,
    /// Use streaming stores if they are aligned. The caller must fence.
    pub stream: bool,
}

impl RowPass<'_> {
    /// Computes `outputs` into rows of `sums` that are padded to whole lines.
    pub fn run_into(&self, cpu: Cpu, outputs: Range<usize>, sums: &mut [f32]) {
        let (to, pitch) = (&Shared::new(SliceMut::F32(sums)), self.channels.next_multiple_of(LINE));
        let output = Output { to, start: 0, pitch, clip: Clip::default(), stream: false };
        // SAFETY: `sums` is borrowed exclusively.
        unsafe { self.run(cpu, outputs, output) }
    }

    /// Computes `outputs` of the phase. f32 input needs f32 output.
    ///
    /// # Safety
    /// Nothing else may access those outputs' channels.
    pub unsafe fn run(&self, cpu: Cpu, outputs: Range<usize>, output: Output<'_>) {
        if outputs.is_empty() {
            return;
        }
        let phase = self.phase;
        let row_reach = reach(phase.read_size, self.pixel_pitch, self.channels);
        let last_tap = phase.first_tap.max(phase.weight(phase.taps.max(1) - 1));
        assert!(self.channels >= LINE);
        assert!(self.channels.div_ceil(LINE) * self.line_pitch <= self.weights.len());
        for row in self.window {
            assert!(row.input.saturating_add(row_reach) <= self.input.len());
            assert!(row.weights + (last_tap + 1) * LINE <= self.line_pitch);
        }
        // SAFETY: the assertions cover all that is read, and the caller grants the outputs.
        unsafe {
            match (self.input, output.to.kind()) {
                (Slice::F32(input), _) => {
                    dispatch!(cpu, simd => self.choose::<_, _, f32>(simd, input, outputs, output))
                }
                (Slice::Bf16(input), Kind::F32) => {
                    dispatch!(cpu, simd => self.choose::<_, _, f32>(simd, input, outputs, output))
                }
                (Slice::Bf16(input), Kind::Bf16) => {
                    dispatch!(bf16: cpu, simd => self.choose::<_, _, u16>(simd, input, outputs, output))
                }
            }
        }
    }

    unsafe fn choose<S: Backend, I: Element, O: Element>(
        &self,
        simd: S,
        input: &[I],
        outputs: Range<usize>,
        output: Output<'_>,
    ) {
        let pass = match (self.phase.taps, self.phase.stride()) {
            (0 | 1, 1) => Self::slide::<S, I, O, 1, 1>,
            (2, 1) => Self::slide::<S, I, O, 2, 1>,
            (2, 2) => Self::slide::<S, I, O, 2, 2>,
            (3, 1) => Self::slide::<S, I, O, 3, 1>,
            (3, 2) => Self::slide::<S, I, O, 3, 2>,
            _ => unreachable!("the kernel declines other windows"),
        };
        let window = if self.phase.taps == 0 { &[] } else { self.window };
        // SAFETY: `run` has checked the extents.
        unsafe { pass(&RowPass { window, ..*self }, simd, input.as_ptr(), outputs, output) }
    }

    /// Channels are the inner loop, so that each pixel is read and written front to back.
    unsafe fn slide<S: Backend, I: Element, O: Element, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        input: *const I,
        outputs: Range<usize>,
        output: Output<'_>,
    ) {
        let Output { start, pitch, clip, .. } = output;
        let end = start.saturating_add(reach(outputs.len(), pitch, self.channels));
        let to = output.to.pointer::<O>(start..end);
        let stream = output.stream
            && O::KIND == Kind::F32
            && to.addr() % 64 == 0
            && (pitch | self.channels) % LINE == 0;
        let RowPass { pixel_pitch, channels, line_pitch, window, phase, .. } = *self;
        let [width, new_pixels] = self.read_ahead;
        let next_row = window.last().map_or(0, |row| row.input) + width * pixel_pitch;
        let mut ahead = input.wrapping_add(next_row + outputs.start * phase.per_output * pixel_pitch);
        let (weights, line) = (self.weights.as_ptr(), simd.line());
        simd.enter(
            #[inline(always)]
            move || {
                for first in outputs.clone().step_by(S::TILES.depthwise_pixels) {
                    let pixels = (outputs.end - first).min(S::TILES.depthwise_pixels);
                    let inside = phase.inside(first, (pixels - 1) * STRIDE + TAPS);
                    let tile = Tile {
                        window,
                        columns: (1 << inside.end) - (1 << inside.start),
                        column_pitch: phase.per_tap * pixel_pitch,
                        first_tap: phase.first_tap * LINE,
                        tap_pitch: phase.tap_step * LINE as isize,
                    };
                    let from = input.wrapping_offset(phase.position(first, 0).wrapping_mul(pixel_pitch as isize));
                    let to = to.wrapping_add((first - outputs.start) * pitch);
                    for index in 0..channels.div_ceil(LINE) {
                        for _ in 0..(pixels * new_pixels.min(4) * size_of::<I>()).div_ceil(4) {
                            prefetch_far(ahead);
                            ahead = ahead.wrapping_byte_add(64);
                        }
                        let channel = line_start(index, channels);
                        // SAFETY: `run` checked the window's rows and this line's weights, and
                        // `columns` has only columns inside the row. `pointer` checked the outputs.
                        unsafe {
                            let (from, weights) = (from.wrapping_add(channel), weights.add(index * line_pitch));
                            let mut sums = tile.sum::<S, I, TAPS, STRIDE>(simd, from, weights);
                            clip.apply(line, &mut sums[..S::TILES.depthwise_pixels]);
                            let mut to = to.add(channel);
                            unrolled!(pixel < S::TILES.depthwise_pixels => {
                                if pixel < pixels {
                                    match stream {
                                        true => line.stream_f32(to.cast(), sums[pixel % MOST_PIXELS]),
                                        false => O::store(line, to, sums[pixel % MOST_PIXELS]),
                                    }
                                    to = to.wrapping_add(pitch);
                                }
                            });
                        }
                    }
                }
            },
        );
    }
}

/// The inputs of a few neighbouring outputs.
struct Tile<'a> {
    window: &'a [WindowRow],
    /// A bit for each input column that is needed and is not padding.
    columns: u32,
    column_pitch: usize,
    first_tap: usize,
    tap_pitch: isize,
}

impl Tile<'_> {
    /// Each input is loaded once and meets all its taps. Padding is skipped by branches, which
    /// repeat for every row and line and so are predicted.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn sum<S: Backend, I: Element, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        input: *const I,
        weights: *const f32,
    ) -> [<S::Line as Simd>::V; MOST_PIXELS] {
        let line = simd.line();
        // SAFETY: the caller grants the weights, and the window's rows at the marked columns.
        unsafe {
            let mut sums = [line.load_f32(weights); MOST_PIXELS];
            for row in self.window {
                let mut taps = [line.zero(); TAPS];
                for tap in 0..TAPS {
                    let first = weights.add(row.weights + self.first_tap);
                    taps[tap] = line.load_f32(first.offset(tap as isize * self.tap_pitch));
                }
                let from = input.wrapping_add(row.input);
                unrolled!(column < (S::TILES.depthwise_pixels - 1) * STRIDE + TAPS => {
                    if self.columns & 1 << column != 0 {
                        let value = I::load(line, from.wrapping_add(column.wrapping_mul(self.column_pitch)));
                        for tap in 0..TAPS {
                            let offset = column.wrapping_sub(tap);
                            if offset % STRIDE == 0 && offset / STRIDE < S::TILES.depthwise_pixels {
                                let sum = &mut sums[offset / STRIDE];
                                *sum = value.mul_add(taps[tap], *sum);
                            }
                        }
                    }
                });
            }
            sums
        }
    }
}
