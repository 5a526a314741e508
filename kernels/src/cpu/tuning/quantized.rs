//! Layers with quantized weights.

/// The most columns that are finished together.
pub(crate) const BYTE_MAX_BLOCK_COLUMNS: usize = 256;

/// A block has more than the fewest columns only if its weights then have at most this many bytes, and so stay in the
/// first-level cache.
pub(crate) const BYTE_BLOCK_BYTES: usize = 16 << 10;

/// Nor has it more panels than this, unless all its sums can wait at once. A wider one would give each call of a tile too few rows.
pub(crate) const BYTE_BLOCK_PANELS: usize = 4;

/// The most sums that wait to be finished: a third of the first-level cache.
pub(crate) const BYTE_STAGED_SUMS: usize = 3072;

/// The fewest and the most pixels in a task, unless threads need more tasks. Each task reads all its weights.
pub(crate) const BYTE_MIN_BOX_PIXELS: usize = 192;
pub(crate) const BYTE_MAX_BOX_PIXELS: usize = 4096;

/// Up to this many columns are dot products, with vectors along K.
pub(crate) const BYTE_DOT_MAX_COLUMNS: usize = 4;

/// Adding up the lanes of one takes about as long as this many groups of K do in the other tiles.
pub(crate) const BYTE_DOT_SUM_STEPS: usize = 6;

/// From this many rows it pays to widen a block of weights once, and not in each tile.
pub(crate) const BYTE_WIDENING_MIN_ROWS: usize = 36;

/// Boxes of up to this many pixels, over the square of a panel's vectors, multiply their padding. Their borders would have
/// too few sums to hide the latency.
pub(crate) const BYTE_PADDED_MAX_PIXELS: usize = 256;

/// The fewest pixels in a task for the matrix unit, unless threads need more tasks.
pub(crate) const MATRIX_MIN_BOX_PIXELS: usize = 512;

/// The columns of its sums that are finished together.
pub(crate) const MATRIX_PART_COLUMNS: usize = 64;

/// In cycles for a tile of 16 rows: a step along K, and gathering one as often as that is needed. The vector tiles take 2
/// for each byte along K.
pub(crate) const MATRIX_STEP_CYCLES: f32 = 22.0;
pub(crate) const MATRIX_GATHER_CYCLES: f32 = 20.0;

/// Rows that straddle lines load at half the speed, so for more columns than this they are gathered.
pub(crate) const MATRIX_UNALIGNED_COLUMNS: usize = 96;

/// The most bytes of weights that stay in the first-level cache beside the sums.
pub(crate) const MATRIX_NEAR_BYTES: usize = 20 << 10;

/// A tile may compute rows that nobody wants, so as not to be gathered, if those times its columns are at most this.
pub(crate) const MATRIX_SPARE_SUMS: usize = 512;

/// Configuring and releasing the unit.
pub(crate) const MATRIX_START_CYCLES: f32 = 500.0;

/// How many bytes ahead a product with few rows prefetches its weights.
pub(crate) const BYTE_PREFETCH_DISTANCE: usize = 4096;

/// Up to this many rows of f32 widen byte weights in registers. More share a block that has been dequantized.
pub(crate) const WIDENING_MAX_ROWS: usize = 6;

/// The most rows that share such a block.
pub(crate) const DEQUANTIZED_ROWS: usize = 240;

/// Its length along K.
pub(crate) const DEQUANTIZED_KC: usize = 128;

/// The most lanes that a depthwise task spreads its rows to: half the first-level cache.
pub(crate) const BYTE_DEPTHWISE_LANES: usize = 6 << 10;

/// The same if its windows have several planes, each of which it keeps whole: a part of the second-level cache.
/// Half: +26% with a stride, and else 0%.
pub(crate) const BYTE_DEPTHWISE_VOLUME_LANES: usize = 96 << 10;

/// The most outputs along each axis in such a task.
pub(crate) const BYTE_DEPTHWISE_SIDE: usize = 32;

/// With fewer channels than this, a depthwise layer runs as a dense one whose taps are joined.
pub(crate) const BYTE_DEPTHWISE_MIN_CHANNELS: usize = 4;
