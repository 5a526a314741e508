//! Channels-last images, and windows that slide over them.

/// One spatial axis of a convolution or a pooling. Whatever a window covers outside the input is
/// padding, so the right padding follows from the sizes.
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
    /// An axis that a 1-D or 2-D problem does not have.
    pub const ABSENT: Axis =
        Axis { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };

    /// The input position that a tap of an output reads. In the padding before the input it wraps,
    /// so that one comparison with the input's size finds all padding.
    #[inline(always)]
    pub(crate) fn position(&self, output: usize, tap: usize) -> usize {
        (output * self.stride + tap * self.dilation).wrapping_sub(self.padding)
    }
}

/// The shape of a dense channels-last tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub batch: usize,
    /// Depth, height and width.
    pub size: [usize; 3],
    /// Of all groups together.
    pub channels: usize,
}

impl Image {
    #[inline]
    pub fn height(&self) -> usize {
        self.size[1]
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.size[2]
    }

    /// The elements in one row of pixels.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.width() * self.channels
    }

    #[inline]
    pub fn pixels(&self) -> usize {
        self.batch * self.size[0] * self.size[1] * self.size[2]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pixels() * self.channels
    }

    /// The index of a pixel among those of the whole batch.
    #[inline]
    pub fn pixel(&self, image: usize, [d, h, w]: [usize; 3]) -> usize {
        ((image * self.size[0] + d) * self.size[1] + h) * self.size[2] + w
    }
}
