//! The shape of a convolution.

use crate::format::{Axis, ChannelLayout, Image, LINE};

/// The sizes of a convolution.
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

/// Which way data flows through a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Input to output: a convolution's forward pass, and a deconvolution's backward-data.
    Forward,
    /// Output to input: a convolution's backward-data, and a deconvolution's forward pass.
    Backward,
}

/// The tensor that a pass reads and the one that it writes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shapes {
    pub src: Image,
    pub dst: Image,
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
        let Geometry { groups, inputs, outputs, axes: [d, h, w], .. } = *self;
        let batch = self.batch.max(1);
        assert!(fits(&[batch, groups, inputs, d.input, h.input, w.input]));
        assert!(fits(&[batch, groups, outputs, d.output, h.output, w.output]));
        assert!(fits(&[LINE, groups, inputs, outputs, d.kernel, h.kernel, w.kernel]));
        let channels = groups * inputs.max(outputs);
        assert!(self.axes.iter().all(|axis| {
            fits(&[axis.output, axis.stride, channels, 2])
                && fits(&[axis.kernel, axis.dilation, channels, 2])
                && fits(&[axis.padding.max(1), channels, 2])
        }));
    }

    pub(crate) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// Whether windows skip pixels along any axis.
    pub(super) fn has_stride(&self) -> bool {
        self.axes.iter().any(|axis| axis.stride != 1)
    }

    pub(crate) fn kernel(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.kernel)
    }

    /// Those of a pass on channels-last activations.
    pub(crate) fn shapes(&self, direction: Direction) -> Shapes {
        let Geometry { batch, groups, inputs, outputs, axes } = *self;
        let image = |size, channels| Image::new(batch, size, channels, ChannelLayout::Last);
        let input = image(axes.map(|axis| axis.input), groups * inputs);
        let output = image(axes.map(|axis| axis.output), groups * outputs);
        match direction {
            Direction::Forward => Shapes { src: input, dst: output },
            Direction::Backward => Shapes { src: output, dst: input },
        }
    }

    /// About how many cycles a pass takes: 16 multiply-adds or 2 elements moved in each.
    pub(crate) fn cycles(&self) -> usize {
        let Shapes { src, dst } = self.shapes(Direction::Forward);
        let products = dst.len().saturating_mul(self.inputs * self.taps());
        let weights = self.groups * self.inputs * self.outputs * self.taps();
        products / 16 + (src.len() + dst.len() + weights) / 2
    }
}
