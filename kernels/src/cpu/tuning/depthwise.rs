//! Depthwise convolutions, and small groups.

use crate::format::LINE;

/// Tensors of this many bytes are slow enough to arrive that prefetching them pays for its
/// instructions. At 3.6 MB it costs depthwise layers up to 25%, and at 12 MB it doubles their speed.
pub(crate) const PREFETCH_BYTES: usize = 4 << 20;

/// Taller windows go to the packed kernels.
/// Half: +15%. Double: -15%.
pub(crate) const SLIDING_MAX_WINDOW_ROWS: usize = 9;

/// So do deeper ones, which bounds a task's copy of the weights.
pub(crate) const SLIDING_MAX_WINDOW_PLANES: usize = 7;

/// Windows of up to this many rows wait for memory if their tensors are far, and so read those front to back.
pub(crate) const SLIDING_LOW_WINDOW_ROWS: usize = 4;

/// The most rows of a box.
/// Half: -3%. Double: -6%. On two threads.
pub(crate) const SLIDING_BOX_ROWS: usize = 16;

/// Its most columns.
/// Half: +5%. Double: -7%.
pub(crate) const SLIDING_BOX_COLUMNS: usize = 64;

/// The most channels in a task, which bounds its copy of the weights. Whole pixels stream best.
/// Half: +16%. Double: +9%.
pub(crate) const SLIDING_TASK_CHANNELS: usize = 1024;

/// With up to this many pixels the weights are much of the data, so workers share out the channels and
/// each copies only its own. That gains 18% at 7x7, and loses as much at 14x14.
pub(crate) const SLIDING_FEW_PIXELS: usize = 64;

/// Their tasks have at least this many channels.
pub(crate) const SLIDING_MIN_TASK_CHANNELS: usize = 4 * LINE;

/// An epilogue that tiles cannot do gets this many channels at a time.
/// Half: +10%. Double: -10%.
pub(crate) const SLIDING_STAGED_CHANNELS: usize = 64;

/// A split of a weight gradient has at least this many pixels, so that adding up the splits costs little.
/// Half: +10%. Double: -1%. On two threads.
pub(crate) const SLIDING_SPLIT_PIXELS: usize = 192;

/// A weight gradient's boxes are low enough that there are this many to make splits of.
/// Half: -11%. Double: -3%. On two threads.
pub(crate) const SLIDING_GRADIENT_MIN_BOXES: usize = 8;

/// A weight gradient of more elements than this has half the splits, which bounds their copies.
/// Half: +1%. Double: -8%. On two threads.
pub(crate) const SMALL_DEPTHWISE_GRADIENT: usize = 4096;

/// With blocks of channels, the planes that go through a box together have up to this many lines.
pub(crate) const SLIDING_BLOCKED_LINES: usize = 200;

/// Planes of up to this many bytes are prefetched while those before them are walked.
pub(crate) const SLIDING_NEXT_PLANES_BYTES: usize = 256 << 10;

/// Larger ones are prefetched this far ahead, which gains up to 40%.
pub(crate) const SLIDING_PLANE_PREFETCH_BYTES: usize = 8 << 10;

/// The rolling kernel gains up to 180% on channels-last pixels, unless its windows are a multiple of this
/// many elements apart. Their lines then share two sets of the first-level cache.
pub(crate) const ROLLING_CROWDING_STEP: usize = 512;

/// Up to this many channels, its tasks take whole pixels. Two workers that write neighbouring lines
/// take three times as long.
pub(crate) const ROLLING_WHOLE_PIXEL_CHANNELS: usize = 12 * LINE;

/// With stride 1 and fewer channels than this, vectors across the pixels beat masked ones.
pub(crate) const MASKED_MIN_CHANNELS: usize = 5;

/// Unless an image has at most this many pixels, and its padding would be much of the work.
pub(crate) const MASKED_SMALL_IMAGE_PIXELS: usize = 20 * 20;

/// The outputs in a task of the rolling kernel, in lines.
pub(crate) const ROLLING_TASK_LINES: usize = 2048;

/// How far ahead it prefetches a large tensor. That gains up to 30%.
pub(crate) const ROLLING_PREFETCH_ELEMENTS: usize = 512;

/// With blocks of channels, rows up to this wide share a call of a tile. Wider ones are faster one by one.
pub(crate) const SLIDING_JOINED_ROW_PIXELS: usize = 32;

/// The channels that go through a box at a time, on processors that do not take whole pixels.
pub(crate) mod sliding_walk_channels {
    use super::LINE;

    /// Then the rows under a window fit the first-level cache.
    pub const DEFAULT: usize = 4 * LINE;
    /// If those rows have at most [`SMALL_WINDOW_ROWS_PIXELS`] pixels.
    pub const SMALL_IMAGE: usize = 8 * LINE;
    pub const SMALL_WINDOW_ROWS_PIXELS: usize = 48;
    /// The fewest if an activation follows, which is called for each run of adjacent outputs.
    pub const ACTIVATED: usize = 16 * LINE;
    /// For a type narrower than f32, under a window of up to three rows.
    pub const NARROW_TYPE: usize = 32 * LINE;
    /// With a stride, an input of this many elements comes from memory, and is read front to back.
    pub const FAR_ELEMENTS: usize = 2 << 20;
}

/// A task transposes channels-first images that have up to this many pixels on both sides together.
pub(crate) const TRANSPOSED_MAX_PIXELS: usize = 2 * 128 * 128;

/// It takes more than a line of channels of smaller ones, up to this many lines in all.
/// Half: -5%. Double: 0%.
pub(crate) const TRANSPOSED_TASK_LINES: usize = 1024;

/// And up to this many channels.
pub(crate) const TRANSPOSED_MAX_WIDTH: usize = 16 * LINE;

/// A patch has about this many lines, if the window allows: 24 KiB, within any first-level cache.
/// Half: +4%. Double: -3%.
pub(crate) const PATCH_LINES: usize = 384;

/// It is at least this many times its window, which would otherwise be packed mostly in vain.
/// Half: +5%. Double: -2%.
pub(crate) const MIN_PATCH_WINDOWS: usize = 12;

/// Groups that read or write more channels are faster as dense layers.
/// Half: +61%. Double: +3%.
pub(crate) const MAX_PATCH_PLANES: usize = 8;

/// So are groups that read one channel and write more than this.
/// Half: +31%. Double: -2%.
pub(crate) const MAX_CHANNEL_MULTIPLIER: usize = 31;

/// What a vector of a packed data pass costs, in those of a dense layer. Fitted on a Zen 1, to 3x3 windows on
/// 1 to 12 groups of 1 to 7 channels.
pub(crate) mod packed_costs {
    pub const VECTOR: f64 = 1.4;
    /// A factor for groups that read one channel, whose dense sums are short.
    pub const ONE_SOURCE: f64 = 0.65;
    /// One for groups whose size is no power of two, which are gathered from several vectors.
    pub const ODD_GROUPS: f64 = 1.7;
    /// One for a forward pass with a stride, which gathers several pixels for each output.
    pub const STRIDE: f64 = 2.0;
}

/// A task of a packed weight gradient takes lines whose sums have at most this many elements, or else
/// one line.
/// Half: +1%. Double: -1%.
pub(crate) const PACKED_GRADIENT_TASK_SUMS: usize = 16 * 1024;

/// Its splits have at least this many pixels.
/// Half: +1%. Double: -7%. On two threads.
pub(crate) const PACKED_GRADIENT_SPLIT_PIXELS: usize = 256;

/// The outputs in a box of the flat kernel.
/// Half: +10%.
pub(crate) const FLAT_BOX_ELEMENTS: usize = 8192;

/// The most elements that its window may span, which bounds its patch.
pub(crate) const FLAT_MAX_WINDOW: usize = 64 * 1024;
