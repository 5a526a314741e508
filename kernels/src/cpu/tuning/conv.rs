//! Dense convolutions, direct and by Winograd.

use crate::format::LINE;

/// The most rows of the weights that a tile runs through before it stores: a 3x3 window of 128 channels.
/// Half: 0%. Double: 0%.
pub(crate) const CONV_KC: usize = 1152;

/// The same for dot products, whose few columns leave the cache room for more.
/// Half: +2%. Double: +1%.
pub(crate) const NARROW_CONV_KC: usize = 16 * 1152;

/// A group with few destination channels is dot products if its source channels fill a vector.
/// Half: -10%. Double: +27%.
pub(crate) const NARROW_CONV_MIN_CHANNELS: usize = 8;

/// And if its sum is this long, so that adding up the lanes of each output costs little. A sum of 16
/// takes twice as long as with tiles.
pub(crate) const NARROW_CONV_MIN_K: usize = 64;

/// The fewest source channels of a group for which each tap is a product of its own, as the sums are
/// loaded and stored for each. With 32 on a 7x7 image that loses 10%.
pub(crate) const FEW_PIXELS_MIN_CHANNELS: usize = 64;

/// The most pixels for which a 1x1 layer goes that way. At 14x14, workers that share out the pixels
/// instead of the columns gain up to 15%.
pub(crate) const FEW_PIXELS_POINTWISE_MAX: usize = 100;

/// The most source channels in a block of its weights.
pub(crate) const FEW_PIXELS_KC: usize = 512;

/// The most weights in a block. With the next one, they take half of a second-level cache of 512 KiB.
pub(crate) const FEW_PIXELS_BLOCK: usize = FEW_PIXELS_KC * 4 * LINE;

/// The most destination channels, which bounds the sums.
pub(crate) const FEW_PIXELS_MAX_NC: usize = 16 * LINE;

/// The fewest pixels of an image for which a 1x1 layer's vectors run along channels-first rows.
pub(crate) const CHANNELS_FIRST_MIN_PIXELS: usize = 3 * LINE;

/// The most source channels that it packs at a time.
pub(crate) const CHANNELS_FIRST_KC: usize = 256;

/// This many weights are unlikely to be in the second-level cache when a call starts.
pub(crate) const CONV_FAR_WEIGHTS: usize = 64 * 1024;

/// A gradient with few columns reads its input in place if a pixel has this many channels.
pub(crate) const NARROW_GRADIENT_MIN_CHANNELS: usize = 4 * LINE;

/// It reads this many pixels side by side. An input in memory prefers 16, and one in cache 48.
pub(crate) const NARROW_GRADIENT_KC: usize = 32;

/// The most partial sums that a task keeps for an epilogue that tiles cannot do.
/// Half: -1%. Double: 0%.
pub(crate) const CONV_PARTIAL_SUMS: usize = 128 * 1024;

/// The most pixels in a task that passes over them once.
/// Half: -1%. Double: 0%.
pub(crate) const CONV_BOX_PIXELS: usize = 1024;

/// Unless those make fewer multiply-adds than this. With 16 channels and 2, that gains 10%.
pub(crate) const CONV_TASK_PRODUCTS: usize = 1 << 20;

/// A box with fewer pixels than this for each phase, four strips, is not halved.
/// Half: +1%. Double: -2%. On two threads.
pub(crate) const CONV_MIN_BOX_PIXELS: usize = 48;

/// Workers share out the pixels until there are this many columns for each. That way a worker reads what it
/// wrote in the layer before, and no two write to neighbouring lines. Between distant cores it gains 10 to 20%.
pub(crate) const CONV_COLUMNS_PER_PIXEL: usize = 4;

/// A box that several phases pass over has at least this many pixels for each, whatever the cache.
/// Half: +1%. Double: 0%.
pub(crate) const CONV_MIN_PHASE_PIXELS: usize = 192;

/// The same for a box that several groups pass over.
/// Half: 0%. Double: -6%.
pub(crate) const GROUPED_CONV_MIN_PHASE_PIXELS: usize = 96;

/// Small groups share a task, and each call of a tile, up to this many weights with their padding.
/// Half is slower, and one group at a time takes 2 to 3 times as long on 6 strided groups of 8.
pub(crate) const CONV_GROUPS_WEIGHTS: usize = 32 * 1024;

/// And up to this many destination channels. Other values make little difference.
pub(crate) const CONV_GROUPS_CHANNELS: usize = 16 * LINE;

/// Pixels that are a multiple of this many elements apart crowd a few sets of the first-level cache.
pub(crate) const CROWDING_PITCH: usize = 256;

/// The most elements of the input that a task copies.
/// Half: +1%. Double: +2%.
pub(crate) const CONV_COPY_ELEMENTS: usize = 64 * 1024;

/// The most channels of a group whose input is copied.
/// Half: +3%. Double: +3%.
pub(crate) const CONV_COPY_MAX_CHANNELS: usize = 4 * LINE;

/// The most weights of a narrow type that are widened once for a call, and not in each tile.
/// Half: +2%. Double: -2%.
pub(crate) const CONV_WIDENED_WEIGHTS: usize = 128 * 1024;

/// The same for dot products, which have few multiplications to hide the widening behind.
/// Half: -6%. Double: +7%.
pub(crate) const NARROW_CONV_WIDENED_WEIGHTS: usize = 1024 * 1024;

/// From this many bytes of input, windows that overlap little are prefetched.
/// Half: +2%. Double: +2%.
pub(crate) const CONV_PREFETCH_BYTES: usize = 1 << 20;

/// The most pixels that a weight gradient's tile runs through before it adds to the gradient.
/// Half: -4%. Double: +2%.
pub(crate) const GRADIENT_KC: usize = 192;

/// The values that it copies from each window at a time: the least that is whole lines and whole strips.
pub(crate) const WINDOW_CHUNK: usize = 48;

/// The most rows of a weight gradient in a task.
/// Half: -1%. Double: -2%.
pub(crate) const GRADIENT_MC: usize = 24 * 48;

/// The most columns.
/// Half: +2%. Double: -2%.
pub(crate) const GRADIENT_NC: usize = 16 * LINE;

/// The fewest rows with which a block still multiplies at full speed.
/// Half: +4%. Double: +1%. On two threads.
pub(crate) const GRADIENT_MIN_BLOCK_ROWS: usize = 96;

/// What a block spends on copying or transforming one value, in multiply-adds.
pub(crate) const GRADIENT_BLOCK_OVERHEAD: usize = 24;

/// A split has this many pixels, so that adding up the splits costs under 2%.
/// Half: -3%. Double: -2%. On two threads.
pub(crate) const GRADIENT_SPLIT_PIXELS: usize = 1024;

/// To make this many tasks, it may have a third of those.
/// Half: 0%. Double: +1%. On two threads.
pub(crate) const GRADIENT_MIN_TASKS: usize = 12;

/// Windows that are more elements apart than this crowd a few sets of the cache, and are copied.
/// Half: +1%. Double: -2%.
pub(crate) const GRADIENT_IN_PLACE_MAX_STEP: usize = 256;

/// Unless fewer columns than this would share the copy. In place, 16 or 24 columns gain 25 to 55%.
pub(crate) const GRADIENT_COPY_MIN_COLUMNS: usize = 3 * LINE;

/// Or there are fewer pixels than this, of which the padding would be a large share. A 5x5 image gains 20%.
pub(crate) const GRADIENT_COPY_MIN_PIXELS: usize = 3 * LINE;

/// This many pixels of a 1x1 layer are near, wherever they are read from.
pub(crate) const GRADIENT_FEW_PIXELS: usize = 64;

/// So they are copied only for this many tiles across. With fewer, reading in place gains 5%.
pub(crate) const GRADIENT_FEW_PIXELS_COPY_MIN_TILES: usize = 5;

/// Winograd is not considered for fewer source channels in a group. With 6 it gains up to 33%.
pub(crate) const WINOGRAD_MIN_CHANNELS: usize = 6;

/// The tiles that Winograd transforms together.
/// Half: +8%. Double: -4%.
pub(crate) const WINOGRAD_TILES: usize = 48;

/// The destination channels that it multiplies together.
/// Half: +3%. Double: 0%.
pub(crate) const WINOGRAD_NC: usize = 4 * LINE;

/// The most elements of a run of tiles between its two sweeps.
/// Half: +5%. Double: 0%.
pub(crate) const WINOGRAD_BAND: usize = 8 * 1024;

/// Up to this many transformed filters are made once for a call of many tasks, and not in each. With half
/// the tiles in a task, which that allows, it gains about 10% on 64 and 128 channels.
pub(crate) const WINOGRAD_SHARED_FILTERS: usize = 1 << 20;

/// The source channels whose filters it transforms together.
/// Half: +7%. Double: -3%.
pub(crate) const WINOGRAD_KC: usize = 128;

/// More prepared filters than this many elements take longer to fetch than to make.
/// Half: -11%. Double: +2%.
pub(crate) const WINOGRAD_MAX_PREPARED: usize = 4 << 20;

/// The most tiles that its weight gradient sums before the products go back from the points.
/// Half: +4%. Double: +2%.
pub(crate) const WINOGRAD_GRADIENT_KC: usize = 96;

/// The source channels whose products it holds at all the points: whole strips.
/// Half: 0%. Double: +2%.
pub(crate) const WINOGRAD_GRADIENT_MC: usize = 24;

/// The most source channels in a task.
/// Half: -6%. Double: +2%.
pub(crate) const WINOGRAD_GRADIENT_TASK_ROWS: usize = 512;

/// The most destination channels.
/// Half: +1%. Double: -1%.
pub(crate) const WINOGRAD_GRADIENT_TASK_COLUMNS: usize = 1024;

/// In multiply-adds of the direct algorithm, fitted to 27 layers of 3 to 512 channels, with every scheme.
pub(crate) mod winograd_costs {
    /// A multiply-add at a point.
    pub const PRODUCT: f64 = 1.1;
    /// Taking one filter to one point.
    pub const FILTER: f64 = 6.0;
    /// Taking its gradient back from there.
    pub const FILTER_GRADIENT: f64 = 15.0;
    /// A factor for windows of one row or column, whose transforms have one axis.
    pub const ONE_AXIS: f64 = 0.85;
    /// What the direct algorithm spends on an output besides its sum.
    pub const DIRECT_OUTPUT: f64 = 16.0;
    /// What its weight gradient spends on each value of a window, if a tap has less than a line of them.
    pub const DIRECT_SHORT_TAP: f64 = 8.0;
    /// A direct multiply-add in a kernel with a K group.
    pub const DIRECT_WITH_K_GROUP: f64 = 0.55;
    /// One in a group of a line or two.
    pub const DIRECT_WITH_SMALL_GROUPS: f64 = 1.6;
    /// Winograd is less exact, so it must gain something.
    pub const MAX_SHARE_OF_DIRECT: f64 = 0.9;
}
