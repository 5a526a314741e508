//! Packs the inputs of one line of written channels into a dense, zero-padded f32 patch.
//!
//! If a group reads several channels, the patch has a plane for each: lane `l` of plane `j` holds
//! channel `j` of the group that written channel `l` belongs to. So small groups and channel
//! multipliers are depthwise convolutions with more taps.

use std::ops::Range;

use super::correlate::ReadAhead;
use crate::conv::geometry::{Image, Phase, inside};
use crate::conv::{Offer, Problem, WeightsLayout};
use crate::data::typed;
use crate::parallel::{block, even_block};
use crate::simd::{Backend, Element, Simd, Vector};
use crate::{LINE, Slice, reach};

/// A patch has about this many lines, if the window allows: 24 KiB.
const PATCH_LINES: usize = 384;

/// Groups that read more channels are faster as dense layers.
const MOST_PLANES: usize = 8;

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
        let small_groups = groups > 1 && planes <= MOST_PLANES && per_group <= 8;
        if planes > 1 && !small_groups || per_group >= 2 * LINE {
            return Err("the groups are large enough to be dense layers");
        }
        super::check_steps(problem)?;
        Ok(Channels {
            planes,
            per_group,
            written: groups * per_group,
            taps: problem.geometry.taps(),
        })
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
    pub fn new(
        outputs: [usize; 3],
        taps: [usize; 3],
        strides: [usize; 3],
        deal: bool,
        planes: usize,
    ) -> Self {
        let mut size: [usize; 3] =
            std::array::from_fn(|axis| reach(outputs[axis], strides[axis], taps[axis].max(1)));
        let deal = if deal && outputs[2] > 1 { strides[2] } else { 1 };
        size[2] = size[2].next_multiple_of(deal);
        Patch { size, deal, planes }
    }

    /// The largest box, within `counts` outputs, whose patch suits the first-level cache.
    pub fn best_box(
        counts: [usize; 3],
        taps: [usize; 3],
        strides: [usize; 3],
        planes: usize,
    ) -> [usize; 3] {
        let lines = |cell| Patch::new(cell, taps, strides, false, planes).len() / LINE;
        // A window that fills much of the cache alone would otherwise be packed mostly in vain.
        let budget = PATCH_LINES.max(lines([1, 1, 1]).saturating_mul(12));
        let mut cell = counts;
        while lines(cell) > budget {
            // Cut the axis whose overlap with the next box is the smallest share of it.
            let slack =
                |axis: usize| cell[axis] * strides[axis] * 16 / taps[axis].max(1) / (1 + axis / 2);
            let Some(axis) = (0..3).filter(|&axis| cell[axis] > 1).max_by_key(|&axis| slack(axis))
            else {
                break;
            };
            cell[axis] = even_block(counts[axis], cell[axis] - cell[axis].div_ceil(4), 1);
        }
        cell
    }

    pub fn len(&self) -> usize {
        self.size.iter().fold(self.planes * LINE, |len, &size| len.saturating_mul(size))
    }

    /// The most [`Span`]s that filling it takes.
    pub fn spans(&self) -> usize {
        self.size[0] * self.size[1] * self.deal
    }

    /// The offset of a line.
    pub fn at(&self, plane: usize, [d, h, w]: [usize; 3]) -> usize {
        let column = if self.deal == 1 {
            w
        } else {
            w % self.deal * (self.size[2] / self.deal) + w / self.deal
        };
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
                let position =
                    self.position(axis, if last { self.extent(axis).max(1) - 1 } else { 0 });
                position.clamp(0, self.shape.size[axis] as isize - 1) as usize
            });
            self.shape.pixel(self.image, at)
        });
        let (pixels, needed) =
            (last - first + 1, (0..3).map(|axis| self.extent(axis)).product::<usize>());
        // After the last line comes the first of the next box, which is likely the same one further on.
        let (first, line) =
            match (line < channels.lines(), self.outputs[2].end < self.phases[2].written.count) {
                (true, _) => (first, line),
                (false, true) => (first + self.outputs[2].len() * self.phases[2].per_output, 0),
                (false, false) => (last + 1, 0),
            };
        let pitch = self.shape.channels * self.data.kind().bytes();
        let (row, rows) = if pixels <= 2 * needed {
            (pixels, 1)
        } else {
            (self.extent(2) * self.phases[2].per_tap, self.extent(1))
        };
        ReadAhead {
            next: self.data.address(first * self.shape.channels + channels.source(line * LINE)),
            pitch,
            row,
            row_gap: (self.shape.size[2] * self.phases[1].per_tap)
                .wrapping_sub(row)
                .wrapping_mul(pitch),
            left: row,
            count: if row * rows <= 2 * needed { row * rows } else { 0 },
        }
    }

    /// Lists in `spans` what is to be copied into `to`, and zeroes its padding, which stays the same
    /// for every line. Rows whose height is in the padding are never read, and are left alone.
    pub fn lay_out<'s>(&self, patch: &Patch, to: &mut [f32], spans: &'s mut [Span]) -> Gather<'s> {
        let (width, mut len) = (self.phases[2], 0);
        let [depths, heights] = [0, 1]
            .map(|axis| self.phases[axis].inside(self.outputs[axis].start, self.extent(axis)));
        let (step, plane_pitch) = (width.per_tap * patch.deal, patch.len() / patch.planes);
        for run in 0..patch.deal.min(width.taps) {
            let count = (self.extent(2) - run).div_ceil(patch.deal);
            let columns = inside(self.position(2, run), step, count, width.read_size);
            let first = patch.at(0, [0, 0, run]);
            for d in 0..self.extent(0) {
                let Range { start, end } = if depths.contains(&d) { columns.clone() } else { 0..0 };
                for h in heights.clone() {
                    let row = first + (d * patch.size[1] + h) * patch.size[2] * LINE;
                    for plane in to.chunks_exact_mut(plane_pitch).filter(|_| end - start < count) {
                        plane[row..][..start * LINE].fill(0.0);
                        plane[row..][end * LINE..count * LINE].fill(0.0);
                    }
                    if start < end {
                        let at = [
                            self.position(0, d),
                            self.position(1, h),
                            self.position(2, run + start * patch.deal),
                        ];
                        let from = self.shape.pixel(self.image, at.map(|at| at as usize))
                            * self.shape.channels;
                        spans[len] = Span { from, to: row + start * LINE, count: end - start };
                        len += 1;
                    }
                }
            }
        }
        Gather { spans: &spans[..len], pitch: step * self.shape.channels, plane_pitch }
    }
}

/// Pixels of one row that go to adjacent lines.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub from: usize,
    pub to: usize,
    pub count: usize,
}

// SAFETY: three integers.
unsafe impl crate::scratch::Plain for Span {}

/// The copies that fill a patch.
pub(super) struct Gather<'a> {
    pub spans: &'a [Span],
    /// The distance between the pixels of a span.
    pub pitch: usize,
    pub plane_pitch: usize,
}

impl Gather<'_> {
    /// Copies `channels` of each pixel as they are, and zeroes the other lanes.
    pub fn adjacent<S: Backend>(
        &self,
        simd: S,
        from: Slice<'_>,
        channels: Range<usize>,
        to: &mut [f32],
    ) {
        typed!(from, from => self.adjacent_typed(
            simd.line(),
            &from[channels.start..],
            channels.len(),
            to
        ));
    }

    fn adjacent_typed<S: Simd, T: Element>(
        &self,
        line: S,
        from: &[T],
        lanes: usize,
        to: &mut [f32],
    ) {
        let pitch = self.pitch;
        line.enter(
            #[inline(always)]
            move || {
                for span in self.spans {
                    let from = from[span.from..][..reach(span.count, pitch, lanes)].as_ptr();
                    let to = to[span.to..][..span.count * LINE].chunks_exact_mut(LINE).enumerate();
                    // SAFETY: `from` was cut to `lanes` of each pixel.
                    unsafe {
                        if lanes >= LINE {
                            for (pixel, to) in to {
                                line.write(to, T::load(line, from.add(pixel * pitch)));
                            }
                        } else {
                            for (pixel, to) in to {
                                line.write(
                                    to,
                                    T::load_partial(line, from.add(pixel * pitch), lanes),
                                );
                            }
                        }
                    }
                }
            },
        );
    }

    /// Fills every plane for line `line`.
    pub fn planes<S: Backend>(
        &self,
        simd: S,
        from: Slice<'_>,
        channels: &Channels,
        line: usize,
        to: &mut [f32],
    ) {
        let written = channels.line(line);
        if channels.layout() == WeightsLayout::GroupLines {
            return self.adjacent(simd, from, written, to);
        }
        let sources = std::array::from_fn(|lane| {
            channels.source((written.start + lane).min(written.end - 1))
        });
        typed!(from, from => self.spread(simd, from, &sources, channels.planes, to));
    }

    /// Gives lane `l` of plane `j` channel `sources[l] + j`.
    fn spread<S: Backend, T: Element>(
        &self,
        simd: S,
        from: &[T],
        sources: &[usize; LINE],
        planes: usize,
        to: &mut [f32],
    ) {
        let Gather { spans, pitch, plane_pitch } = *self;
        simd.enter(
            #[inline(always)]
            move || {
                for lane in (0..LINE).step_by(S::LANES) {
                    let sources = &sources[lane..lane + S::LANES];
                    let from = &from[sources[0]..];
                    let parts = (sources[S::LANES - 1] + planes - sources[0]).div_ceil(S::LANES);
                    // For each plane, the vector that each lane comes from, and its place there.
                    let (mut owners, mut places) =
                        ([[0.0; LINE]; MOST_PLANES], [[0; LINE]; MOST_PLANES]);
                    for (plane, (owners, places)) in
                        owners.iter_mut().zip(&mut places).enumerate().take(planes)
                    {
                        for (lane, source) in
                            sources.iter().map(|source| source - sources[0] + plane).enumerate()
                        {
                            (owners[lane], places[lane]) =
                                ((source / S::LANES) as f32, (source % S::LANES) as u32);
                        }
                    }
                    for span in spans {
                        let from = &from[span.from..];
                        let len = reach(planes, plane_pitch, reach(span.count, LINE, S::LANES));
                        let to = to[span.to + lane..][..len].as_mut_ptr();
                        let is_near =
                            parts == 1 && reach(span.count, pitch, S::LANES) <= from.len();
                        macro_rules! within_one_vector {
                            ($planes:literal) => {
                                if is_near && planes == $planes {
                                    for pixel in 0..span.count {
                                        // SAFETY: `is_near` leaves a vector at each pixel, and
                                        // `to` is as below.
                                        unsafe {
                                            let near =
                                                T::load(simd, from.as_ptr().add(pixel * pitch));
                                            for plane in 0..$planes {
                                                let at = plane * plane_pitch + pixel * LINE;
                                                let value = simd.permute(near, &places[plane]);
                                                simd.store_f32(to.add(at), value);
                                            }
                                        }
                                    }
                                    continue;
                                }
                            };
                        }
                        within_one_vector!(1);
                        within_one_vector!(2);
                        within_one_vector!(4);
                        within_one_vector!(8);
                        for pixel in 0..span.count {
                            let from = &from[pixel * pitch..];
                            let first = simd.read(from);
                            for (plane, (owners, places)) in
                                owners.iter().zip(&places).enumerate().take(planes)
                            {
                                let mut value = simd.permute(first, places);
                                for part in 1..parts {
                                    let later = simd.read(&from[part * S::LANES..]);
                                    let (owners, part) =
                                        (simd.read(owners), simd.splat(part as f32));
                                    value =
                                        owners.if_less(part, value, simd.permute(later, places));
                                }
                                let at = plane * plane_pitch + pixel * LINE;
                                // SAFETY: `to` was cut to a vector for each pixel of each plane.
                                unsafe { simd.store_f32(to.add(at), value) };
                            }
                        }
                    }
                }
            },
        );
    }
}
