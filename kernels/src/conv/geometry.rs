//! The shape of a convolution, and how its outputs read its inputs along one axis.

use std::ops::Range;

/// One spatial axis of a convolution. Whatever a window covers outside the input is zero, so the
/// right padding follows from the sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The size of the input.
    pub input: usize,
    /// The size of the output.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps; 1 is dense.
    pub dilation: usize,
    /// The padding before the input.
    pub padding: usize,
}

impl Axis {
    /// An axis that a 1-D or 2-D convolution does not have.
    pub const ABSENT: Axis =
        Axis { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };
}

/// A convolution on dense channels-last activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The number of images.
    pub batch: usize,
    /// The number of groups.
    pub groups: usize,
    /// Input channels in a group.
    pub inputs: usize,
    /// Output channels in a group.
    pub outputs: usize,
    /// Depth, height and width.
    pub axes: [Axis; 3],
}

impl Geometry {
    /// Panics unless sizes are positive and all offsets, those into the padding too, leave two bits
    /// of a `usize` spare, as the kernels assume.
    pub(crate) fn validate(&self) {
        let fits = |factors: &[usize]| {
            let product =
                factors.iter().try_fold(1usize, |product, &size| product.checked_mul(size));
            product.is_some_and(|product| product > 0 && product.leading_zeros() >= 2)
        };
        let [d, h, w] = self.axes;
        let (batch, groups) = (self.batch.max(1), self.groups);
        assert!(fits(&[batch, groups, self.inputs, d.input, h.input, w.input]));
        assert!(fits(&[batch, groups, self.outputs, d.output, h.output, w.output]));
        assert!(fits(&[
            crate::LINE,
            groups,
            self.inputs,
            self.outputs,
            d.kernel,
            h.kernel,
            w.kernel
        ]));
        let channels = groups * self.inputs.max(self.outputs);
        assert!(self.axes.iter().all(|axis| {
            fits(&[axis.output, axis.stride, channels, 2])
                && fits(&[axis.kernel, axis.dilation, channels, 2])
                && fits(&[axis.padding.max(1), channels, 2])
        }));
    }

    pub(crate) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    pub(crate) fn kernel(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.kernel)
    }

    /// About how many cycles a pass takes: 16 multiply-adds or 2 elements moved in each.
    pub(crate) fn cycles(&self) -> usize {
        let Sides { read, written } = Direction::Forward.sides(self);
        let products = written.len().saturating_mul(self.inputs * self.taps());
        products / 16 + (read.len() + written.len()) / 2
    }
}

/// Which way data flows through a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Input to output: a convolution's forward pass, and a deconvolution's backward-data.
    Forward,
    /// Output to input: a convolution's backward-data, and a deconvolution's forward pass.
    Backward,
}

/// The shape of a dense channels-last tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub batch: usize,
    pub size: [usize; 3],
    /// Of all groups together.
    pub channels: usize,
}

impl Image {
    pub fn pixels(&self) -> usize {
        self.batch * self.size.iter().product::<usize>()
    }

    pub fn len(&self) -> usize {
        self.pixels() * self.channels
    }

    #[inline]
    pub fn pixel(&self, image: usize, [d, h, w]: [usize; 3]) -> usize {
        ((image * self.size[0] + d) * self.size[1] + h) * self.size[2] + w
    }
}

/// The tensor that a pass reads and the one that it writes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sides {
    pub read: Image,
    pub written: Image,
}

impl Direction {
    pub(crate) fn sides(self, geometry: &Geometry) -> Sides {
        let Geometry { batch, groups, inputs, outputs, axes } = *geometry;
        let input = Image { batch, size: axes.map(|axis| axis.input), channels: groups * inputs };
        let output =
            Image { batch, size: axes.map(|axis| axis.output), channels: groups * outputs };
        match self {
            Direction::Forward => Sides { read: input, written: output },
            Direction::Backward => Sides { read: output, written: input },
        }
    }

    /// Phases that between them hold each written position of `axis` exactly once.
    pub(crate) fn phases(self, axis: Axis) -> Vec<Phase> {
        let Axis { input, output, kernel, stride, dilation, padding } = axis;
        if self == Direction::Forward {
            return vec![Phase {
                written: Progression { first: 0, step: 1, count: output },
                origin: -(padding as isize),
                per_output: stride,
                per_tap: dilation,
                read_size: input,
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
                written: Progression {
                    first,
                    step: stride,
                    count: (input - first).div_ceil(stride),
                },
                origin: 0,
                per_output: 1,
                per_tap: tap_step * dilation / stride,
                read_size: output,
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
                (phase.taps, phase.first_tap) = (last_tap / tap_step + 1, last_tap);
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
pub(crate) struct Progression {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Progression {
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.first + index * self.step
    }
}

/// Evenly spaced outputs along one axis that use the same taps. Seen this way both directions are
/// a plain correlation, and no inserted zero is ever multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Phase {
    pub written: Progression,
    /// The position that the first tap of the first output reads.
    pub origin: isize,
    pub per_output: usize,
    pub per_tap: usize,
    /// Positions outside `0..read_size` are padding.
    pub read_size: usize,
    pub taps: usize,
    /// The index of the first tap in the weights.
    pub first_tap: usize,
    pub tap_step: isize,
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
    pub fn most_taps_inside(&self) -> usize {
        self.taps.min(self.read_size.div_ceil(self.per_tap))
    }

    /// Which of `count` positions, a tap apart from output `output`'s first, are not padding.
    #[inline]
    pub fn inside(&self, output: usize, count: usize) -> Range<usize> {
        inside(self.position(output, 0), self.per_tap, count, self.read_size)
    }

    /// The outputs whose positions are among `written`.
    #[inline]
    pub fn outputs_in(&self, written: &Range<usize>) -> Range<usize> {
        let Progression { first, step, count } = self.written;
        inside(first as isize - written.start as isize, step, count, written.len())
    }

    /// Cuts `outputs` into runs whose taps that are not padding are the same, and gives both.
    pub fn spans(self, mut outputs: Range<usize>) -> impl Iterator<Item = [Range<usize>; 2]> {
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
                until(taps.start.checked_sub(1), 0).min(until(taps.clone().last(), self.read_size));
            outputs.start = outputs.end.min(first.saturating_add(len));
            Some([first..outputs.start, taps])
        })
    }

    /// The same outputs in phases whose windows start a whole number of taps apart, so that
    /// dilation is gone: each is a dense convolution over every `per_tap`th position.
    pub fn undilated(mut self) -> impl Iterator<Item = Phase> {
        if self.taps <= 1 {
            self.per_tap = self.per_output;
        }
        let parts = self.per_tap / gcd(self.per_output, self.per_tap);
        (0..parts.min(self.written.count)).map(move |part| Phase {
            written: Progression {
                first: self.written.at(part),
                step: self.written.step * parts,
                count: (self.written.count - part).div_ceil(parts),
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

/// Which of `first`, `first + step`, ... (`count` in all) lie in `0..size`.
#[inline]
pub(crate) fn inside(first: isize, step: usize, count: usize, size: usize) -> Range<usize> {
    let steps_to = |position: isize| {
        let distance = (position - first).max(0) as usize;
        if step == 1 { distance } else { distance.div_ceil(step) }.min(count)
    };
    steps_to(0)..steps_to(size as isize)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every (written position, read position, tap) that `phases` multiplies.
    fn products(phases: &[Phase], written: usize) -> Vec<[usize; 3]> {
        let (mut products, mut positions) = (Vec::new(), Vec::new());
        for phase in phases {
            let spans = phase.spans(0..phase.written.count);
            for (output, taps) in
                spans.flat_map(|[outputs, taps]| outputs.map(move |at| (at, taps.clone())))
            {
                let at = phase.written.at(output);
                positions.push(at);
                for tap in taps {
                    products.push([at, phase.position(output, tap) as usize, phase.weight(tap)]);
                }
            }
        }
        positions.sort();
        assert!(positions.into_iter().eq(0..written), "each position has exactly one owner");
        products.sort();
        products
    }

    #[test]
    fn phases_cover_each_product_and_each_output_once() {
        for case in 0..4 * 4 * 4 * 4 * 4 * 4usize {
            let digit = |place: u32| case / 4usize.pow(place) % 4;
            let (input, output, kernel) = (1 + 3 * digit(0), 1 + 2 * digit(1), 1 + digit(2));
            let (stride, dilation, padding) = (1 + digit(3), 1 + digit(4), 2 * digit(5));
            let axis = Axis { input, output, kernel, stride, dilation, padding };
            let forward: Vec<[usize; 3]> = (0..output * kernel)
                .filter_map(|at| {
                    let (o, k) = (at / kernel, at % kernel);
                    let i = (o * stride + k * dilation).checked_sub(padding)?;
                    (i < input).then_some([o, i, k])
                })
                .collect();
            let mut backward: Vec<_> = forward.iter().map(|&[o, i, k]| [i, o, k]).collect();
            backward.sort();
            for (direction, expected, written) in
                [(Direction::Forward, forward, output), (Direction::Backward, backward, input)]
            {
                let phases = direction.phases(axis);
                let undilated: Vec<_> = phases.iter().flat_map(|phase| phase.undilated()).collect();
                assert_eq!(products(&phases, written), expected, "{axis:?}");
                assert_eq!(products(&undilated, written), expected, "{axis:?}");
            }
        }
    }
}
