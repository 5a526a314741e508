//! Images, and windows that slide over them.

use std::ops::Range;

use super::columns::{ChannelLayout, ColumnBlocks};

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

/// The shape of a dense tensor of images. An element is at `pixel * pitch + blocks.offset(channel)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub batch: usize,
    /// Depth, height and width.
    pub size: [usize; 3],
    /// Of all groups together.
    pub channels: usize,
    /// The distance between the pixels of a row, which is also the size of a block of channels.
    pub pitch: usize,
    pub blocks: ColumnBlocks,
    /// The blocks in an image.
    pub block_count: usize,
}

impl Image {
    #[inline(always)]
    pub fn new(batch: usize, size: [usize; 3], channels: usize, layout: ChannelLayout) -> Image {
        let blocks = ColumnBlocks::ADJACENT;
        let last = Image { batch, size, channels, pitch: channels, blocks, block_count: 1 };
        layout.block().map_or(last, |pitch| last.in_blocks(pitch))
    }

    /// The same sizes, with the channels in blocks of `pitch`, which is a power of two.
    #[inline(always)]
    pub fn in_blocks(self, pitch: usize) -> Image {
        let blocks = ColumnBlocks::new(pitch, self.pixels_per_image() * pitch);
        Image { pitch, blocks, block_count: self.channels.div_ceil(pitch), ..self }
    }

    /// The same pixels, channels-last.
    #[inline]
    pub fn with_channels(&self, channels: usize) -> Image {
        Image::new(self.batch, self.size, channels, ChannelLayout::Last)
    }

    #[inline]
    pub fn is_channels_last(&self) -> bool {
        self.blocks.are_adjacent()
    }

    /// With those that fill up the last block.
    #[inline]
    pub fn padded_channels(&self) -> usize {
        self.block_count * self.pitch
    }

    /// Whether runs of `channels` each start a block, or are the only one.
    #[inline]
    pub fn aligns(&self, channels: usize) -> bool {
        self.is_channels_last() || channels == self.channels || channels.is_multiple_of(self.pitch)
    }

    #[inline]
    pub fn height(&self) -> usize {
        self.size[1]
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.size[2]
    }

    /// The distance between rows of pixels.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.width() * self.pitch
    }

    #[inline(always)]
    pub fn pixels_per_image(&self) -> usize {
        self.size[0] * self.size[1] * self.size[2]
    }

    #[inline]
    pub fn pixels(&self) -> usize {
        self.batch * self.pixels_per_image()
    }

    /// Saturates.
    #[inline]
    pub fn len(&self) -> usize {
        self.pixels().saturating_mul(self.padded_channels())
    }

    /// The number of a pixel. Each block of an image takes up a number for each of its pixels, so only
    /// channels-last has no gaps between images.
    #[inline]
    pub fn pixel(&self, image: usize, [d, h, w]: [usize; 3]) -> usize {
        ((image * self.block_count * self.size[0] + d) * self.size[1] + h) * self.size[2] + w
    }

    /// Cuts `pixels`, which are counted through the batch without gaps, into runs of adjacent ones.
    /// Each comes with the number of its first.
    #[inline]
    pub fn adjacent_pixels(
        &self,
        mut pixels: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let per_image = self.pixels_per_image();
        let gap = (self.block_count - 1) * per_image;
        std::iter::from_fn(move || {
            let start = pixels.start;
            if start >= pixels.end {
                return None;
            }
            let image = if gap == 0 { 0 } else { start / per_image };
            pixels.start =
                if gap == 0 { pixels.end } else { pixels.end.min((image + 1) * per_image) };
            Some((start..pixels.start, start + image * gap))
        })
    }
}
