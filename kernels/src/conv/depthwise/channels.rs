//! How the channels of a problem map to lines and planes.
//!
//! If a group reads several channels, a patch has a *plane* for each: lane `l` of plane `j` holds
//! channel `j` of the group that destination channel `l` belongs to. So small groups and channel
//! multipliers are depthwise convolutions with more taps.

use std::ops::Range;

use crate::conv::problem::{Offer, Problem, WeightsLayout};
use crate::cpu::tuning;
use crate::micro::depthwise::gather::Gather;
use crate::ranges::block;
use crate::{ChannelLayout, Cpu, LINE, Slice};

/// Both families keep a table entry for each step of the stride times the dilation.
pub(super) fn check_steps(problem: &Problem) -> Offer<()> {
    const MAX_STEPS: usize = 1 << 14;
    let mut axes = problem.geometry.axes.iter();
    match axes.all(|axis| axis.stride.saturating_mul(axis.dilation) <= MAX_STEPS) {
        true => Ok(()),
        false => Err("the stride or the dilation is huge"),
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Channels {
    /// The channels that a group reads.
    pub planes: usize,
    /// The channels that a group writes.
    per_group: usize,
    /// The channels that are written in all.
    dst_channels: usize,
    taps: usize,
}

impl Channels {
    pub fn of(problem: &Problem) -> Offer<Channels> {
        let planes = problem.group_src_channels();
        let per_group = problem.group_dst_channels();
        let groups = problem.geometry.groups;
        let has_small_groups = groups > 1 && planes.max(per_group) <= tuning::MAX_PATCH_PLANES;
        if planes > 1 && !has_small_groups || per_group > tuning::MAX_CHANNEL_MULTIPLIER {
            return Err("the groups are large enough to be dense layers");
        }
        check_steps(problem)?;
        // Then each vector reads the channels that it writes.
        let stays_in_block = planes == per_group && planes.is_power_of_two();
        if !stays_in_block && problem.src_layout != ChannelLayout::Last {
            return Err("the sources of a vector may cross a block of channels");
        }
        let taps = problem.geometry.taps();
        Ok(Channels { planes, per_group, dst_channels: groups * per_group, taps })
    }

    pub fn lines(&self) -> usize {
        self.dst_channels.div_ceil(LINE)
    }

    /// The destination channels of a line.
    pub fn of_line(&self, line: usize) -> Range<usize> {
        block(self.dst_channels, LINE, line)
    }

    pub fn is_depthwise(&self) -> bool {
        self.planes == 1 && self.per_group == 1
    }

    pub fn layout(&self) -> WeightsLayout {
        if self.is_depthwise() { WeightsLayout::GroupLines } else { WeightsLayout::ChannelsLast }
    }

    pub fn weights_len(&self) -> usize {
        match self.is_depthwise() {
            true => self.lines() * LINE * self.taps,
            false => self.planes * self.taps * self.dst_channels,
        }
    }

    /// Where the weights of a line are for one plane and tap, padding included.
    pub fn weights(&self, line: usize, plane: usize, tap: usize) -> Range<usize> {
        if self.is_depthwise() {
            let start = (line * self.taps + tap) * LINE;
            return start..start + LINE;
        }
        let start = (plane * self.taps + tap) * self.dst_channels + line * LINE;
        start..start + self.of_line(line).len()
    }

    /// The source channel that a destination channel reads in plane 0.
    pub fn source(&self, dst_channel: usize) -> usize {
        dst_channel / self.per_group * self.planes
    }

    /// Fills every plane of `patch` with the inputs of a line.
    pub fn fill_patch(
        &self,
        cpu: Cpu,
        gather: &Gather<'_>,
        from: Slice<'_>,
        line: usize,
        patch: &mut [f32],
    ) {
        let own = self.of_line(line);
        if self.is_depthwise() {
            return gather_line(cpu, gather, from, own, patch);
        }
        let sources = std::array::from_fn(|lane| self.source((own.start + lane).min(own.end - 1)));
        (cpu.typed_passes(from.dtype()).gather.spread)(gather, from, &sources, self.planes, patch);
    }
}

/// Copies up to a line of `channels` from each pixel, and zeroes the other lanes.
pub(super) fn gather_line(
    cpu: Cpu,
    gather: &Gather<'_>,
    from: Slice<'_>,
    channels: Range<usize>,
    to: &mut [f32],
) {
    let kernel = cpu.typed_passes(from.dtype()).gather.adjacent;
    kernel(gather, from.skip(gather.blocks.offset(channels.start)), channels.len(), to);
}
