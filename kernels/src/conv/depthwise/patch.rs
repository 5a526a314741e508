//! Packs the inputs of one line of written channels into a dense, zero-padded f32 patch.
//!
//! If a group reads several channels, the patch has a plane for each: lane `l` of plane `j` holds
//! channel `j` of the group that written channel `l` belongs to. So small groups and channel
//! multipliers are depthwise convolutions with more taps.

use std::ops::Range;

use super::correlate::ReadAhead;
use crate::conv::geometry::{Image, Phase, inside};
use crate::conv::{Offer, Problem, WeightsLayout};
use crate::parallel::{block, even_block};
use crate::simd::{Backend, Element, Simd};
use crate::{LINE, Slice, reach};

/// A patch has about this many lines, if the window allows: 24 KiB.
const PATCH_LINES: usize = 384;

/// How the channels of a problem map to lines and planes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Channels {
    /// Channels that a group reads.
    pub planes: usize,
    /// Channels that a group writes.
    per_group: usize,
    /// Channels that are written in all.
    written: usize,
    taps: usize,
}

impl Channels {
    pub fn of(problem: &Problem) -> Offer<Channels> {
        let (planes, per_group) = problem.group_channels();
        let groups = problem.geometry.groups;
        if (planes, per_group) != (1, 1) {
            return Err("a group has more than one channel");
        }
        Ok(Channels { planes, per_group, written: groups * per_group, taps: problem.geometry.taps() })
    }

    pub fn lines(&self) -> usize {
        self.written.div_ceil(LINE)
    }

    /// The written channels of line `line`.
    pub fn line(&self, line: usize) -> Range<usize> {
        block(self.written, LINE, line)
    }

    pub fn layout(&self) -> WeightsLayout {
        match (self.planes, self.per_group) {
            (1, 1) => WeightsLayout::GroupLines,
            _ => WeightsLayout::ChannelsLast,
        }
    }

    pub fn weights_len(&self) -> usize {
        match self.layout() {
            WeightsLayout::GroupLines => self.lines() * LINE * self.taps,
            _ => self.planes * self.taps * self.written,
        }
    }

    /// Where the weights of line `line` are for one plane and tap, padding included.
    pub fn weights(&self, line: usize, plane: usize, tap: usize) -> Range<usize> {
        let (start, len) = match self.layout() {
            WeightsLayout::GroupLines => ((line * self.taps + tap) * LINE, LINE),
            _ => ((plane * self.taps + tap) * self.written + line * LINE, self.line(line).len()),
        };
        start..start + len
    }

    /// The channel that written channel `written` reads in plane 0.
    fn source(&self, written: usize) -> usize {
        written / self.per_group * self.planes
    }
}

/// The shape of a patch that serves a box of outputs in undilated phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Patch {
    /// Lines along depth, height and width.
    pub size: [usize; 3],
    /// The width is dealt into this many runs, so that a strided window reads adjacent lines.
    pub deal: usize,
    pub planes: usize,
}

impl Patch {
    /// The patch for `outputs` of windows with these `taps` and `strides`.
    pub fn new(outputs: [usize; 3], taps: [usize; 3], strides: [usize; 3], deal: bool, planes: usize) -> Self {
        let mut size: [usize; 3] = std::array::from_fn(|axis| reach(outputs[axis], strides[axis], taps[axis].max(1)));
        let deal = if deal { strides[2] } else { 1 };
        size[2] = size[2].next_multiple_of(deal);
        Patch { size, deal, planes }
    }

    /// The largest box, within `counts` outputs, whose patch suits the first-level cache.
    pub fn best_box(counts: [usize; 3], taps: [usize; 3], strides: [usize; 3], planes: usize) -> [usize; 3] {
        let lines = |cell| Patch::new(cell, taps, strides, false, planes).len() / LINE;
        // A window that fills much of the cache alone would otherwise be packed mostly in vain.
        let budget = PATCH_LINES.max(lines([1, 1, 1]).saturating_mul(12));
        let mut cell = counts;
        while lines(cell) > budget {
            // Cut the axis whose overlap with the next box is the smallest share of it.
            let slack = |axis: usize| cell[axis] * strides[axis] * 16 / taps[axis].max(1) / (1 + axis / 2);
            let Some(axis) = (0..3).filter(|&axis| cell[axis] > 1).max_by_key(|&axis| slack(axis)) else { break };
            cell[axis] = even_block(counts[axis], cell[axis] - cell[axis].div_ceil(4), 1);
        }
        cell
    }

    pub fn len(&self) -> usize {
        self.size.iter().fold(self.planes * LINE, |len, &size| len.saturating_mul(size))
    }

    /// The offset of a line.
    pub fn at(&self, plane: usize, [d, h, w]: [usize; 3]) -> usize {
        let column = if self.deal == 1 { w } else { w % self.deal * (self.size[2] / self.deal) + w / self.deal };
        (((plane * self.size[0] + d) * self.size[1] + h) * self.size[2] + column) * LINE
    }
}

/// The part of an image that a patch holds.
pub(super) struct Source<'a> {
    pub data: Slice<'a>,
    pub shape: Image,
    pub image: usize,
    pub phases: [&'a Phase; 3],
    /// The box of outputs, in the phases' numbering.
    pub outputs: [Range<usize>; 3],
}

impl Source<'_> {
    /// The lines that the outputs read along `axis`.
    fn extent(&self, axis: usize) -> usize {
        reach(self.outputs[axis].len(), self.phases[axis].stride(), self.phases[axis].taps)
    }

    fn position(&self, axis: usize, index: usize) -> isize {
        self.phases[axis].position(self.outputs[axis].start, index)
    }

    /// The pixels from the patch's first to its last, at the channels of line `line`.
    pub fn read_ahead(&self, channels: &Channels, line: usize) -> ReadAhead {
        let [first, last] = [false, true].map(|last| {
            let at = std::array::from_fn(|axis| {
                let position = self.position(axis, if last { self.extent(axis).max(1) - 1 } else { 0 });
                position.clamp(0, self.shape.size[axis] as isize - 1) as usize
            });
            self.shape.pixel(self.image, at)
        });
        let (pixels, needed) = (last - first + 1, (0..3).map(|axis| self.extent(axis)).product::<usize>());
        ReadAhead {
            next: self.data.address(first * self.shape.channels + channels.source(line * LINE)),
            pitch: self.shape.channels * self.data.kind().bytes(),
            left: if line < channels.lines() && pixels <= 2 * needed { pixels } else { 0 },
        }
    }

    /// Fills `to` for line `line`. Rows whose height is in the padding are left alone unless `pad_height`.
    pub fn pack<S: Backend>(&self, simd: S, patch: &Patch, channels: &Channels, line: usize, pad_height: bool, to: &mut [f32]) {
        let (width, lanes) = (self.phases[2], Lanes::new::<S>(channels, line));
        let [depths, heights] = [0, 1].map(|axis| self.phases[axis].inside(self.outputs[axis].start, self.extent(axis)));
        let (run_len, step) = (patch.size[2] / patch.deal, width.per_tap * patch.deal);
        let plane_pitch = patch.len() / patch.planes;
        for run in 0..patch.deal.min(width.taps) {
            let count = (self.extent(2) - run).div_ceil(patch.deal);
            let columns = inside(self.position(2, run), step, count, width.read_size);
            for d in 0..self.extent(0) {
                for h in if pad_height { 0..self.extent(1) } else { heights.clone() } {
                    let real = depths.contains(&d) && heights.contains(&h) && !columns.is_empty();
                    let columns = if real { columns.clone() } else { 0..0 };
                    let to = &mut to[patch.at(0, [d, h, 0]) + run * run_len * LINE..];
                    let at = [self.position(0, d), self.position(1, h), self.position(2, run + columns.start * patch.deal)];
                    let start = if real { self.shape.pixel(self.image, at.map(|at| at as usize)) } else { 0 };
                    let row = RowCopy { lanes: &lanes, pitch: step * self.shape.channels, columns, count, plane_pitch };
                    crate::data::typed!(self.data, data => row.run(simd, &data[start * self.shape.channels..], to));
                }
            }
        }
    }
}

/// Which read channel each lane of a line takes in plane 0.
pub(super) struct Lanes {
    planes: usize,
    count: usize,
    /// Whether lane `l` simply takes channel `sources[0] + l`.
    adjacent: bool,
    sources: [usize; LINE],
    /// If each vector's sources, in all planes, lie within one vector: their places in it.
    within_vector: Option<[u32; LINE]>,
}

impl Lanes {
    /// `count` channels from `first` on, as they are.
    pub fn adjacent(channels: Range<usize>) -> Self {
        Lanes { planes: 1, count: channels.len(), adjacent: true, sources: [channels.start; LINE], within_vector: None }
    }

    fn new<S: Simd>(channels: &Channels, line: usize) -> Self {
        let written = channels.line(line);
        if channels.layout() == WeightsLayout::GroupLines {
            return Lanes::adjacent(written);
        }
        let sources: [usize; LINE] = std::array::from_fn(|lane| channels.source((written.start + lane).min(written.end - 1)));
        let places: [usize; LINE] = std::array::from_fn(|lane| sources[lane] - sources[lane / S::LANES * S::LANES]);
        let fits = places.iter().all(|place| place + channels.planes <= S::LANES);
        let within_vector = fits.then(|| places.map(|place| place as u32));
        Lanes { planes: channels.planes, count: written.len(), adjacent: false, sources, within_vector }
    }
}

/// One row of a patch: `count` lines in each plane, of which `columns` are not padding.
pub(super) struct RowCopy<'a> {
    pub lanes: &'a Lanes,
    /// The distance between the pixels that are read.
    pub pitch: usize,
    pub columns: Range<usize>,
    pub count: usize,
    pub plane_pitch: usize,
}

impl RowCopy<'_> {
    /// `from` starts at the first pixel that is read.
    pub fn run<S: Backend, T: Element>(&self, simd: S, from: &[T], to: &mut [f32]) {
        let RowCopy { lanes, pitch, count, plane_pitch, columns: Range { start, end } } = *self;
        let line = simd.line();
        simd.enter(
            #[inline(always)]
            move || {
                for plane in 0..lanes.planes {
                    let to = &mut to[plane * plane_pitch..][..count * LINE];
                    for column in (0..start).chain(end..count) {
                        line.write(&mut to[column * LINE..][..LINE], line.zero());
                    }
                    let to = to[start * LINE..end * LINE].chunks_exact_mut(LINE).enumerate();
                    if lanes.adjacent {
                        let from = &from[lanes.sources[0]..];
                        for (pixel, to) in to {
                            line.write(to, line.read(&from[pixel * pitch..][..lanes.count]));
                        }
                    } else if let Some(places) = lanes.within_vector {
                        let places = places.map(|place| place + plane as u32);
                        for (pixel, to) in to {
                            for lane in (0..LINE).step_by(S::LANES) {
                                let near = simd.read(&from[pixel * pitch + lanes.sources[lane]..]);
                                simd.write(&mut to[lane..], simd.permute(near, &places[lane..]));
                            }
                        }
                    } else {
                        for (pixel, to) in to {
                            let from = &from[pixel * pitch + plane..];
                            for (to, &source) in to.iter_mut().zip(&lanes.sources) {
                                *to = from[source].to_f32();
                            }
                        }
                    }
                }
            },
        );
    }
}
