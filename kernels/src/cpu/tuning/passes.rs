//! Passes that are bound by memory.

/// Outputs of this many bytes would not stay in cache until their next use, so they are written
/// with streaming stores, which spare the memory bus from reading them first.
/// Half: -1%. Double: +25%. On two threads.
pub(crate) const STREAMING_BYTES: usize = 8 << 20;

/// The elements in a task of a copy: both its sides fit the second-level cache with room to spare.
/// Half: -1%. Double: -13%. On two threads.
pub(crate) const COPY_TASK_ELEMENTS: usize = 16 * 1024;

/// The rows that a task of a transposition has, so that it reads runs of a few lines.
/// Half: -3%. Double: +1%.
pub(crate) const TRANSPOSE_TASK_ROWS: usize = 64;

/// A transposition whose layers have up to this many elements prefetches a later layer.
/// Half: -4%. Double: +5%.
pub(crate) const SMALL_TRANSPOSE: usize = 4096;

/// The elements in a block of a map: its two buffers take half the first-level cache.
/// Half: +7%. Double: +4%.
pub(crate) const MAP_BLOCK_ELEMENTS: usize = 2048;

/// From this length, rows that each have one value of an input are blocks of their own.
pub(crate) const MAP_CONSTANT_MIN_COLUMNS: usize = 768;

/// The blocks in a task.
/// Half: +2%. Double: +4%. On two threads.
pub(crate) const MAP_TASK_BLOCKS: usize = 8;

/// The rows that a reduction reads side by side: few enough streams for the hardware prefetcher.
/// Half: +14%. Double: +116%.
pub(crate) const REDUCE_BAND_ROWS: usize = 16;

/// The most columns in a task of a reduction.
/// Half: +2%. Double: +1%.
pub(crate) const REDUCE_TASK_COLUMNS: usize = 512;

/// Small matrices share a task, up to this many elements.
/// Half: +2%. Double: +2%. On two threads.
pub(crate) const REDUCE_TASK_ELEMENTS: usize = 4096;

/// A split of a reduction has at least this many elements.
/// Half: -2%. Double: -10%. On two threads.
pub(crate) const REDUCE_SPLIT_ELEMENTS: usize = 16 * 1024;

/// And at least this many rows.
/// Half: +8%. Double: -4%. On two threads.
pub(crate) const REDUCE_SPLIT_ROWS: usize = 256;

/// The elements in a task that adds up splits: its running sums stay in the first-level cache.
/// Half: -7%. Double: -3%. On two threads.
pub(crate) const ADD_SPLITS_TASK_ELEMENTS: usize = 2048;

/// The elements in a task of batch or group normalization, unless a row is longer.
/// Half: +1%. Double: -3%. On two threads.
pub(crate) const NORM_TASK_ELEMENTS: usize = 32 * 1024;

/// The fewest rows in one of its splits.
/// Half: +21%. Double: -15%. On two threads.
pub(crate) const NORM_SPLIT_ROWS: usize = 64;

/// The fewest pixels of a channels-first image that is normalized where it lies.
pub(crate) const NORM_MIN_PLANE: usize = 32;

/// The most elements of its planes that share a call.
pub(crate) const NORM_BLOCK_ELEMENTS: usize = 4096;

/// The fewest. Only a power of two of planes that divides the channels can share one.
pub(crate) const NORM_MIN_BLOCK_ELEMENTS: usize = 384;

/// The rows that share a load of their channels' coefficients.
/// Half: +17%. Double: -2%.
pub(crate) const NORM_BAND_ROWS: usize = 4;

/// The same for rows of one line, which are read front to back however long the band is.
pub(crate) const NORM_LONE_COLUMN_ROWS: usize = 64;

/// The rows that share a call of an activation other than a clip.
/// Half: -2%. Double: -5%.
pub(crate) const NORM_STAGED_BAND_ROWS: usize = 16;

/// How many elements ahead rows are prefetched.
/// Half: +9%. Double: +6%.
pub(crate) const NORM_PREFETCH_ELEMENTS: usize = 2048;

/// The elements in a task of layer normalization, unless a row is longer.
/// Half: -1%. Double: -2%. On two threads.
pub(crate) const LAYER_NORM_TASK_ELEMENTS: usize = 16 * 1024;

/// A row takes at least as long as one of this many elements, as it waits for its sums and a square root.
pub(crate) const LAYER_NORM_MIN_ROW_COST: usize = 64;

/// The fewest rows in a split of its backward pass, each of which has two rows of sums.
/// Half: +2%. Double: -1%. On two threads.
pub(crate) const LAYER_NORM_SPLIT_ROWS: usize = 8;

/// The input elements in a task of pooling, unless a row is longer.
/// Half: -2%. Double: -4%. On two threads.
pub(crate) const POOL_TASK_ELEMENTS: usize = 16 * 1024;

/// The fewest rows in a task of its backward pass, which searches the windows at its edges twice.
/// Half: +8%. Double: -3%.
pub(crate) const POOL_BACKWARD_MIN_ROWS: usize = 8;

/// The inputs of a row that pooling with few channels takes at a time: its two buffers take 8 KiB.
pub(crate) const POOL_FLAT_ELEMENTS: usize = 1024;

/// The backward pass does so for up to this many channels.
pub(crate) const POOL_BACKWARD_FLAT_MAX_CHANNELS: usize = 4;

/// And from this many windows in a row.
pub(crate) const POOL_BACKWARD_FLAT_MIN_OUTPUTS: usize = 12;

/// The most taps along an axis for which it does so. Plain sums of that many stay accurate.
pub(crate) const POOL_FLAT_MAX_TAPS: usize = 64;

/// The most taps that the windows of a row list once, instead of each finding its own. They are few enough for a plain sum.
pub(crate) const POOL_LISTED_TAPS: usize = 32;

/// The fewest outputs in a row for which channels-first tensors are pooled where they lie.
pub(crate) const POOL_CHANNELS_FIRST_MIN_WIDTH: usize = 48;

/// The elements in a task of softmax, unless a row is longer.
/// Half: -2%. Double: +6%. On two threads.
pub(crate) const SOFTMAX_TASK_ELEMENTS: usize = 4096;

/// From this size of the inner axis, softmax gives each set of values a lane where it lies.
/// Against moving the axis innermost, that takes about the same time at 4, and half at 8.
pub(crate) const SOFTMAX_MIN_INNER: usize = 8;

/// It does so for sets of up to this many values. Longer ones leave the first-level cache between
/// their three readings: 1,000 take about the same time either way, and 2,048 a quarter more.
pub(crate) const SOFTMAX_MAX_COLUMN: usize = 512;

/// Adjacent sets of up to this many values are transposed, so that they have a lane too.
/// That is 1.8 times as fast for 10 values, 1.2 for 16, 0.95 for 24 and 0.6 for 32.
pub(crate) const SOFTMAX_SHORT_ROW: usize = 16;

/// They are from this many sets. For 8 sets of 10, the copies cost more than they save.
pub(crate) const SOFTMAX_MIN_SHORT_ROWS: usize = 32;

/// The sets that are transposed at a time: with the longest, two blocks take 8 KiB.
pub(crate) const SOFTMAX_BLOCK_COLUMNS: usize = 64;

/// Matrices of up to this many elements are reduced many in a call, and each in one run of additions.
/// Sums of rows are 18 times as fast that way at 49 values, and twice at 1,024. The limit keeps the
/// run short enough to stay accurate. Adjacent values share it between vectors, and may be eight times as many.
pub(crate) const REDUCE_SMALL_MATRIX: usize = 1024;

/// From this length, two inputs with gaps between their rows are mapped where they lie, and not gathered.
pub(crate) const MAP_DIRECT_ROW: usize = 32;

/// The elements in a task of resampling or padding, at its widest stage, unless a row is longer.
pub(crate) const REMAP_TASK_ELEMENTS: usize = 8 * 1024;

/// Rows whose spans are shorter than this on average are computed by permuting vectors.
pub(crate) const REMAP_MIN_SPAN: usize = 32;

/// How many elements ahead both sides are prefetched. Rows are not written front to back, and a pass over a buffer comes
/// between reading and writing, so the hardware does not foresee them.
pub(crate) const REMAP_PREFETCH_ELEMENTS: usize = 1024;

/// A run of this many outputs is worth a call of its own.
pub(crate) const REMAP_MIN_RUN: usize = 256;

/// The elements in a task of indexing, scanning or ranking, unless a row is longer.
pub(crate) const INDEX_TASK_ELEMENTS: usize = 16 * 1024;

/// The elements that pass through f32 at a time, between two types that have no direct copy.
pub(crate) const CONVERSION_BLOCK: usize = 1024;
