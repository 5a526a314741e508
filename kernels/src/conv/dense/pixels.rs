//! Packs pixels of images, in any layout, as the rows of B.

use std::ops::Range;

use crate::format::Image;
use crate::micro::copy::{Loop, LoopNest};
use crate::ranges::blocks;
use crate::{Cpu, LINE, Slice, SliceMut};

/// Copies `channels` of `pixels`, which are counted through the batch, into zero-padded panels.
pub(super) fn pack_pixels(
    cpu: Cpu,
    data: Slice<'_>,
    shape: &Image,
    pixels: Range<usize>,
    channels: Range<usize>,
    panels: &mut [f32],
) {
    if shape.is_channels_last() {
        let from = data.skip(pixels.start * shape.pitch + channels.start);
        let pack = cpu.typed_passes(data.dtype()).pack.panels;
        return pack(from, shape.pitch, pixels.len(), channels.len(), panels);
    }
    for (channels, panel) in blocks(channels, LINE).zip(panels.chunks_mut(pixels.len() * LINE)) {
        if channels.len() < LINE {
            panel.fill(0.0);
        }
        for (own, first) in shape.adjacent_pixels(pixels.clone()) {
            let rows = Loop { count: own.len(), from: shape.pitch, to: LINE };
            let mut copy = |run: Range<usize>, step: usize| {
                let from = data.skip(first * shape.pitch + shape.blocks.offset(run.start));
                let to =
                    &mut panel[(own.start - pixels.start) * LINE + run.start - channels.start..];
                let columns = Loop { count: run.len(), from: step, to: 1 };
                LoopNest::matrix(rows, columns).copy(cpu, from, SliceMut::F32(to));
            };
            match shape.pitch {
                1 => copy(channels.clone(), shape.blocks.pitch),
                _ => shape.blocks.runs(channels.clone()).for_each(|run| copy(run, 1)),
            }
        }
    }
}
