//! A task's listed rows on the vector tiles, a panel at a time.

use super::lookahead::Lookahead;
use super::plan::Block;
use super::task::{Buffers, Listed, Pass, Task};
use crate::format::Element;
use crate::micro::gemm::{STRIP, Segment};
use crate::micro::integer::finish::TileFinish;
use crate::micro::integer::{
    IntegerTile, IntegerTiles, QUAD, ResultRows, STREAMING_ROWS, finishes_in_tiles,
};
use crate::quantized::output::Sums;
use crate::ranges::{overlap, shifted};
use crate::{DataType, LINE, SliceMut};

/// One panel times some windows.
struct PanelProduct<'a> {
    tiles: &'static [IntegerTile],
    group: usize,
    segments: &'a [Segment],
    /// As long as the panel is wide.
    start: &'a [i32],
    b: &'a [u8],
    ahead: Lookahead,
    streams_b: bool,
    results: ResultRows,
    finish: Option<TileFinish<'a>>,
}

fn as_integers(lanes: &mut [f32]) -> &mut [i32] {
    i32::of_mut(SliceMut::reinterpret(lanes, DataType::I32))
}

impl Task<'_> {
    /// Whether the sums go from the tiles' registers to the destination.
    #[inline]
    pub(super) fn finishes_in_tiles(&self) -> bool {
        finishes_in_tiles(self.plan.kernel.lanes)
            && self.weights.zero_points.is_empty()
            && self.output.suits_tiles()
    }

    /// Computes the rows that `buffers` lists.
    ///
    /// # Safety
    /// Here and in `multiply`, nothing else may access those rows of the destination at the pass's block.
    pub(super) unsafe fn run_rows(
        &self,
        listed: Listed,
        segments: usize,
        ahead: Lookahead,
        pass: &Pass<'_>,
        buffers: &mut Buffers<'_>,
    ) {
        let kernel = self.plan.kernel;
        let panels = self.plan.panels;
        let Block { columns, channels, .. } = &pass.block;
        let pitch = channels.len().next_multiple_of(LINE);
        let count = listed.rows;
        buffers.windows[count..count + STRIP].fill(listed.last_window);
        let segments = &buffers.segments[..segments];
        let rows = &buffers.rows[..count];
        let row_scales = self.row_scales(rows);
        let finishes_in_tiles = self.finishes_in_tiles();
        for panel in panels.among(columns.clone()) {
            let own = panel.start - columns.start..panel.end - columns.start;
            let bytes = own.start * panels.k()..own.end * panels.k();
            let packed = &pass.packed[bytes.clone()];
            let (tiles, b) = match pass.is_widened {
                true => (kernel.widened_tiles, &buffers.widened[2 * bytes.start..2 * bytes.end]),
                false => (kernel.tiles, packed),
            };
            let group = if panels.groups == 1 { 0 } else { panel.start / panels.columns };
            let product = PanelProduct {
                tiles,
                group,
                segments,
                start: &buffers.start[own.clone()],
                b,
                ahead: ahead.share(own.clone(), columns.len()),
                streams_b: pass.pixels <= STREAMING_ROWS,
                finish: finishes_in_tiles
                    .then(|| self.output.in_tiles(&buffers.columns, own.clone(), rows, row_scales)),
                results: self.output.result_rows(
                    rows,
                    channels.start + own.start,
                    if self.plan.has_large_output { own.len() } else { 0 },
                ),
            };
            // SAFETY: the same contract.
            unsafe {
                self.multiply(
                    &product,
                    buffers.windows,
                    listed,
                    &mut buffers.sums[own.start..],
                    pitch,
                )
            };
        }
        if finishes_in_tiles {
            return;
        }
        if !self.weights.zero_points.is_empty() {
            self.subtract_row_sums(&pass.block, listed, segments.len(), buffers);
        }
        let rows = &buffers.rows[..count];
        // SAFETY: the same contract.
        unsafe {
            self.output.finish(
                &buffers.columns,
                Sums { values: buffers.sums, are_integers: true, rows, slots: None, row_scales },
            )
        };
    }

    /// Stores the sums of the `listed` windows in rows that are `pitch` apart, unless the product finishes them. The windows
    /// and the rows must go on for a strip.
    unsafe fn multiply(
        &self,
        product: &PanelProduct<'_>,
        windows: &[usize],
        Listed { rows: count, last_window, .. }: Listed,
        sums: &mut [f32],
        pitch: usize,
    ) {
        let PanelProduct {
            tiles,
            group,
            segments,
            start,
            b,
            ahead,
            streams_b,
            mut results,
            mut finish,
        } = *product;
        let kernel = self.plan.kernel;
        let first_channel = (group - self.source.first_group) * self.source.group_stride;
        let a = self.source.bytes.get(first_channel * kernel.a_bytes..).unwrap_or_default();
        let b_bytes = if std::ptr::eq(tiles, kernel.tiles) { 1 } else { size_of::<i16>() };
        let mut quads = 0;
        for segment in segments {
            assert!(
                last_window.saturating_add(segment.a).saturating_add(segment.len)
                    <= a.len() / kernel.a_bytes
            );
            assert!(
                (segment.b + segment.len) * start.len() * b_bytes <= b.len()
                    && segment.len & (kernel.k_step() - 1) == 0
            );
            quads += segment.len / QUAD;
        }
        let fitting = tiles.iter().filter(|tile| tile.vectors * kernel.lanes == start.len());
        let tallest = fitting.clone().next_back().expect("a kernel has tiles of every width");
        let ahead_step = ahead
            .bytes
            .div_ceil((quads * count.div_ceil(tallest.mr)).max(1))
            .min(start.len().max(LINE) * QUAD);
        let mut ahead = ahead.start;
        let mut done = 0;
        while done < count {
            let left = count - done;
            let tile = if left >= tallest.mr {
                tallest
            } else {
                fitting.clone().find(|tile| tile.mr >= left).unwrap_or(tallest)
            };
            let rows = (left / tile.mr).max(1) * tile.mr;
            assert!(finish.is_none() || finishes_in_tiles(kernel.lanes));
            let sums = match finish {
                Some(_) => &mut [],
                None => &mut sums[done * pitch..][..(rows - 1) * pitch + start.len()],
            };
            let column = IntegerTiles {
                a: a.as_ptr(),
                windows: &windows[done..done + rows],
                segments,
                b: b.as_ptr(),
                start: start.as_ptr(),
                sums: sums.as_mut_ptr().cast(),
                finish,
                pitch,
                ahead,
                ahead_step,
                streams_b,
                results,
            };
            // SAFETY: both operands were checked for each segment, and the sums were cut to the tiles. The caller owns
            // the results.
            unsafe { (tile.run)(&column) };
            ahead = ahead.wrapping_add(rows / tile.mr * quads * ahead_step);
            results.first = results.first.wrapping_add(rows * results.pitch);
            if let Some(finish) = &mut finish {
                finish.skip(rows);
            }
            done += rows;
        }
    }

    /// Cancels the weights' zero points in the `listed` rows of the sums.
    fn subtract_row_sums(
        &self,
        block: &Block,
        listed: Listed,
        segments: usize,
        buffers: &mut Buffers<'_>,
    ) {
        let kernel = self.plan.kernel;
        let panels = self.plan.panels;
        let add_multiple = self.plan.problem.cpu.kernels().quantized.operand.add_multiple;
        let segments = &buffers.segments[..segments];
        let zero_points = &self.weights.zero_points[self.matrix * panels.groups * panels.outputs..];
        let pitch = block.channels.len().next_multiple_of(LINE);
        let own_outputs = panels.outputs / panels.merged;
        for group in block.groups.clone() {
            let start = &mut [0; LINE][..kernel.lanes];
            self.compensate(
                segments,
                &self.zero_points.counts[group * self.zero_points.group_stride..],
                kernel.lanes,
                start,
            );
            let b = self.weights.ones.bytes();
            let ones = PanelProduct {
                tiles: kernel.tiles,
                group,
                segments,
                start,
                b,
                ahead: Lookahead::after(b, 0, 0),
                streams_b: false,
                results: ResultRows { first: b.as_ptr(), pitch: 0, bytes: 0 },
                finish: None,
            };
            // SAFETY: it stores no result.
            unsafe { self.multiply(&ones, buffers.windows, listed, buffers.row_sums, LINE) };
            for part in 0..panels.merged {
                let own = shifted(&(0..own_outputs), group * panels.outputs + part * own_outputs);
                let own = overlap(&own, block.channels.clone());
                let rows = as_integers(buffers.sums)
                    .chunks_exact_mut(pitch)
                    .zip(as_integers(buffers.row_sums).chunks_exact(LINE));
                for (sums, row_sums) in rows.take(listed.rows) {
                    let sums = &mut sums[own.start - block.channels.start..][..own.len()];
                    add_multiple(&zero_points[own.start..], row_sums[part].wrapping_neg(), sums);
                }
            }
        }
    }
}
