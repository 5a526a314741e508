//! What all three sliding passes decide ahead of time: their phases, tiles, boxes and order.

use std::ops::Range;

use super::channels::check_steps;
use crate::conv::geometry::Shapes;
use crate::conv::grid::Grid;
use crate::conv::phase::Phase;
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning::{self, PREFETCH_BYTES, SLIDING_BOX_COLUMNS, SLIDING_BOX_ROWS};
use crate::format::Image;
use crate::micro::depthwise::{SlidingTile, Window};
use crate::ranges::{even_block, part};
use crate::{DataType, LINE};

/// Part `index` of `channels` cut into `parts` runs of whole lines. The last takes the odd channels
/// too, so each has a line or more if `parts` does not exceed the whole lines.
pub(super) fn channel_block(channels: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let lines = part(channels.len() / LINE, parts, index);
    let end = if index + 1 == parts { channels.end } else { channels.start + lines.end * LINE };
    channels.start + lines.start * LINE..end
}

/// Whether the rows under a window have few pixels.
fn has_small_rows(problem: &Problem) -> bool {
    let [_, height, width] = problem.geometry.axes;
    height.kernel * width.input <= tuning::sliding_walk_channels::SMALL_WINDOW_ROWS_PIXELS
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    /// Forward or backward-data.
    Data,
    Gradient,
}

/// An undilated phase along the width.
#[derive(Debug)]
pub(super) struct WidthPhase {
    pub phase: Phase,
    /// Those for its window, from the most pixels down to one.
    pub tiles: Vec<SlidingTile>,
}

#[derive(Debug)]
pub(super) struct SlidingPlan {
    pub problem: Problem,
    pub pass: Pass,
    pub prefetches: bool,
    /// Whether the caches hold the tensors.
    pub is_near: bool,
    /// See [`Tuning::slides_whole_pixels`](crate::cpu::tuning::Tuning::slides_whole_pixels).
    pub takes_whole_pixels: bool,
    pub depth: Vec<Phase>,
    pub height: Vec<Phase>,
    pub width: Vec<WidthPhase>,
    /// The place of each column of taps in a row of a line's weights, where those of a phase are
    /// adjacent and in the order of their inputs. Taps that no output uses have none.
    pub tap_slots: Vec<Option<usize>>,
}

impl SlidingPlan {
    pub fn new(problem: &Problem, pass: Pass) -> Offer<SlidingPlan> {
        let geometry = &problem.geometry;
        if geometry.inputs != 1 || geometry.outputs != 1 {
            return Err("a group has more than one channel");
        }
        let Shapes { src, dst } = problem.shapes();
        if src.padded_channels() != dst.padded_channels() {
            return Err("only one side has padding in its last block");
        }
        if src.padded_channels() < LINE {
            return Err("there are fewer than 16 channels");
        }
        let problem = &Problem { cpu: problem.cpu_for_blocks()?, ..*problem };
        check_steps(problem)?;
        let kernels = problem.cpu.typed(problem.dtype);
        let tiles = if pass == Pass::Data { kernels.sliding } else { kernels.sliding_gradient };
        let widest = tiles.iter().filter_map(|tile| Some(tile.window?.taps)).max();
        let widest = widest.ok_or("this instruction set has no sliding tiles for the type")?;

        let [depth, height, width] = geometry.axes.map(|axis| problem.direction.phases(axis));
        let max_taps = |phases: &[Phase]| phases.iter().map(|phase| phase.taps).max().unwrap_or(0);
        let [_, _, width_axis] = geometry.axes;
        // Taps that no output uses count too, as `tap_slots` has an entry for each.
        let columns = max_taps(&width).max(width_axis.kernel.div_ceil(width_axis.stride));
        if columns > widest
            || max_taps(&height) > tuning::SLIDING_MAX_WINDOW_ROWS
            || max_taps(&depth) > tuning::SLIDING_MAX_WINDOW_PLANES
        {
            return Err("the window is too large for the registers");
        }
        let mut tap_slots = vec![None; width_axis.kernel];
        let in_order = width.iter().flat_map(|phase| (0..phase.taps).map(|tap| phase.weight(tap)));
        for (slot, tap) in in_order.enumerate() {
            tap_slots[tap] = Some(slot);
        }
        let mut undilated = Vec::new();
        for phase in width.into_iter().flat_map(Phase::undilated) {
            let window = Window { taps: phase.taps.max(1), stride: phase.stride() };
            let suits = |tile: &SlidingTile| tile.window.is_none_or(|own| own == window);
            let tiles: Vec<SlidingTile> = tiles.iter().copied().filter(suits).collect();
            if tiles.len() < 2 {
                return Err("no tile has this width and stride");
            }
            undilated.push(WidthPhase { phase, tiles });
        }

        let tuning = problem.cpu.tuning();
        let fetches_dst = tuning.slides_whole_pixels || pass == Pass::Gradient;
        let longest =
            problem.whole_src_len().max(if fetches_dst { problem.whole_dst_len() } else { 0 });
        let bytes = longest.saturating_mul(problem.dtype.bytes());
        let prefetches = bytes >= PREFETCH_BYTES;
        let [_, height_axis, _] = geometry.axes;
        let is_bound_by_memory = prefetches
            && height_axis.kernel <= tuning::SLIDING_LOW_WINDOW_ROWS
            && src.pitch > 2 * LINE
            && !has_small_rows(problem);
        Ok(SlidingPlan {
            problem: *problem,
            pass,
            prefetches,
            is_near: !prefetches || bytes <= tuning.near_bytes,
            takes_whole_pixels: tuning.slides_whole_pixels || is_bound_by_memory,
            depth,
            height,
            width: undilated,
            tap_slots,
        })
    }

    /// The elements of a line's weights: the bias, and then the taps.
    pub fn weights_per_line(&self) -> usize {
        (self.problem.geometry.taps() + 1) * LINE
    }

    /// The elements of a task's weights. It may have a line more than its share of the channels.
    pub fn weights_per_task(&self) -> usize {
        let channels = self.problem.geometry.groups.min(tuning::SLIDING_TASK_CHANNELS + LINE);
        channels.div_ceil(LINE) * self.weights_per_line()
    }

    /// The most channels to take through a box at a time. With few, a row of the input is still in
    /// the first-level cache for each window that needs it.
    pub fn channels_per_walk(&self) -> usize {
        use tuning::sliding_walk_channels::*;
        let [_, height, _] = self.problem.geometry.axes;
        let src = self.problem.shapes().src;
        if !src.is_channels_last() {
            // Small planes share a call, and are still read nearly front to back.
            return (tuning::SLIDING_BLOCKED_LINES / src.pixels_per_image()).max(1) * LINE;
        }

        let is_far = self.problem.whole_src_len() >= FAR_ELEMENTS;
        let rows_are_used_once =
            height.dilation > 1 || height.input == 1 || height.stride > 1 && is_far;
        if self.takes_whole_pixels || rows_are_used_once {
            usize::MAX
        } else if self.problem.dtype != DataType::F32 && height.kernel <= 3 {
            NARROW_TYPE
        } else if has_small_rows(&self.problem) {
            SMALL_IMAGE
        } else {
            DEFAULT
        }
    }

    /// Boxes of at most `rows` rows.
    pub fn grid(&self, dst: Image, rows: usize) -> Grid {
        let rows = even_block(dst.height(), rows.min(SLIDING_BOX_ROWS), 1);
        let columns = even_block(dst.width(), SLIDING_BOX_COLUMNS, 1);
        Grid::per_image(dst.batch, dst.size, [1, rows, columns])
    }
}
