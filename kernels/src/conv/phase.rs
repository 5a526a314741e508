//! How a pass's outputs read its inputs along one axis.
//!
//! Each axis is cut into *phases* of outputs that use the same taps. Seen this way both directions are
//! a plain correlation, and no inserted zero is ever multiplied.

use std::ops::Range;

use super::geometry::Direction;
use crate::format::Axis;
use crate::ranges::inside;

impl Direction {
    /// Phases that between them hold each position of the destination along `axis` exactly once.
    pub fn phases(self, axis: Axis) -> Vec<Phase> {
        let Axis { input, output, kernel, stride, dilation, padding } = axis;
        if self == Direction::Forward {
            return vec![Phase {
                dst: Progression { first: 0, step: 1, count: output },
                origin: -(padding as isize),
                per_output: stride,
                per_tap: dilation,
                src_size: input,
                taps: kernel,
                first_tap: 0,
                tap_step: 1,
            }];
        }
        // Input position i meets tap k when i + padding - k * dilation is a multiple of the stride,
        // so positions that are equal modulo the stride share their taps.
        let tap_step = stride / gcd(stride, dilation);
        let mut phases: Vec<Phase> = (0..stride.min(input))
            .map(|first| Phase {
                dst: Progression { first, step: stride, count: (input - first).div_ceil(stride) },
                origin: 0,
                per_output: 1,
                per_tap: tap_step * dilation / stride,
                src_size: output,
                taps: 0,
                first_tap: 0,
                tap_step: -(tap_step as isize),
            })
            .collect();
        for last_tap in kernel.saturating_sub(tap_step)..kernel {
            let shift = padding as isize - (last_tap * dilation) as isize;
            let first = (-shift).rem_euclid(stride as isize);
            if let Some(phase) = phases.get_mut(first as usize) {
                phase.origin = (first + shift) / stride as isize;
                phase.taps = last_tap / tap_step + 1;
                phase.first_tap = last_tap;
            }
        }
        phases
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// `first`, `first + step`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progression {
    /// The first term.
    pub first: usize,
    /// The distance between terms.
    pub step: usize,
    /// The number of terms.
    pub count: usize,
}

impl Progression {
    /// One of the terms.
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.first + index * self.step
    }
}

/// Evenly spaced outputs along one axis that use the same taps. Its outputs and its taps are numbered
/// from 0, in the order of the positions that they read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phase {
    /// The outputs' positions in the destination.
    pub dst: Progression,
    /// The position that the first tap of the first output reads.
    pub(crate) origin: isize,
    /// How far that moves from one output to the next.
    pub(crate) per_output: usize,
    /// How far it moves from one tap to the next.
    pub(crate) per_tap: usize,
    /// Positions outside `0..src_size` are padding.
    pub(crate) src_size: usize,
    pub(crate) taps: usize,
    /// The index of the first tap in the weights, and the distance to the next.
    pub(crate) first_tap: usize,
    pub(crate) tap_step: isize,
}

/// Adjacent outputs of a phase for which the same taps are not padding.
#[derive(Clone, Debug)]
pub struct OutputRun {
    /// The outputs.
    pub outputs: Range<usize>,
    /// Those taps.
    pub taps: Range<usize>,
}

impl Phase {
    /// The position that tap `tap` of output `output` reads.
    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        self.origin + (output * self.per_output + tap * self.per_tap) as isize
    }

    /// The index of tap `tap` in the weights.
    #[inline]
    pub fn weight(&self, tap: usize) -> usize {
        self.first_tap.wrapping_add_signed(tap as isize * self.tap_step)
    }

    /// The taps whose indices in the weights are among `indices`.
    #[inline]
    pub fn taps_among(&self, indices: Range<usize>) -> Range<usize> {
        let first = match self.tap_step > 0 {
            true => self.first_tap as isize - indices.start as isize,
            false => indices.end as isize - 1 - self.first_tap as isize,
        };
        inside(first, self.tap_step.unsigned_abs(), self.taps, indices.len())
    }

    /// The most taps of one output that are not padding.
    pub fn max_taps_inside(&self) -> usize {
        self.taps.min(self.src_size.div_ceil(self.per_tap))
    }

    /// Which of `count` positions, a tap apart from output `output`'s first, are not padding.
    #[inline]
    pub fn inside(&self, output: usize, count: usize) -> Range<usize> {
        inside(self.position(output, 0), self.per_tap, count, self.src_size)
    }

    /// The outputs whose positions in the destination are among `positions`.
    #[inline]
    pub fn outputs_in(&self, positions: &Range<usize>) -> Range<usize> {
        let Progression { first, step, count } = self.dst;
        inside(first as isize - positions.start as isize, step, count, positions.len())
    }

    /// Cuts `outputs` into runs that meet the padding alike.
    pub fn runs(self, mut outputs: Range<usize>) -> impl Iterator<Item = OutputRun> {
        std::iter::from_fn(move || {
            let first = outputs.next()?;
            let taps = self.inside(first, self.taps);
            // A run ends when a tap leaves the input at its end, or another enters at its start.
            let until = |tap: Option<usize>, edge: usize| {
                tap.map_or(usize::MAX, |tap| {
                    ((edge as isize - self.position(first, tap)) as usize).div_ceil(self.per_output)
                })
            };
            let len =
                until(taps.start.checked_sub(1), 0).min(until(taps.clone().last(), self.src_size));
            outputs.start = outputs.end.min(first.saturating_add(len));
            Some(OutputRun { outputs: first..outputs.start, taps })
        })
    }

    /// The same outputs in phases whose windows start a whole number of taps apart, so that
    /// dilation is gone: each is a dense convolution over every `per_tap`th position.
    pub fn undilated(mut self) -> impl Iterator<Item = Phase> {
        if self.taps <= 1 {
            self.per_tap = self.per_output;
        }
        let parts = self.per_tap / gcd(self.per_output, self.per_tap);
        (0..parts.min(self.dst.count)).map(move |part| Phase {
            dst: Progression {
                first: self.dst.at(part),
                step: self.dst.step * parts,
                count: (self.dst.count - part).div_ceil(parts),
            },
            origin: self.position(part, 0),
            per_output: self.per_output * parts,
            ..self
        })
    }

    /// The stride of an undilated phase, counted in taps.
    pub fn stride(&self) -> usize {
        self.per_output / self.per_tap
    }
}

/// One phase for each axis. With all `phases` of each, `index` counts through every such choice, and
/// what is left of it is returned too.
pub(crate) fn choose_phases(phases: &[Vec<Phase>; 3], mut index: usize) -> ([&Phase; 3], usize) {
    let choice = phases.each_ref().map(|phases| {
        let phase = &phases[index % phases.len()];
        index /= phases.len();
        phase
    });
    (choice, index)
}

/// The number of ways to choose one of `phases` for each axis.
pub(crate) fn phase_choices(phases: &[Vec<Phase>; 3]) -> usize {
    phases.iter().map(Vec::len).product()
}
