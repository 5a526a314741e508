//! Matrix products.

use crate::format::LINE;

/// The widest main tile of any instruction set. Columns are cut at multiples of it where they can be.
pub(crate) const WIDEST_NR: usize = 4 * LINE;

/// Rows that are a multiple of this many bytes apart share the sets of the first-level cache.
pub(crate) const CACHE_WAY_BYTES: usize = 4096;

/// A tile that reads more such rows than this evicts its own lines, and takes 1.7 times as long.
pub(crate) const CACHE_WAYS: usize = 8;

/// The length of the sum that a tile runs before it stores.
/// Half: 0%. Double: +5%.
pub(crate) const GEMM_KC: usize = 512;

/// What packing and setting up the smallest product take.
pub(crate) const GEMM_START_CYCLES: usize = 1000;

/// The most rows in a long strip. By then the cost of a call is under 1%, however short the sum.
pub(crate) const LONG_STRIP_ROWS: usize = 384;

/// The most elements of A in a long strip that is read twice: half the first-level cache.
pub(crate) const LONG_STRIP_ELEMENTS: usize = 4096;

/// The most sums of a long strip that wait for an epilogue that tiles cannot do: about a first-level cache.
/// Half: +3%. Double: 0%. On networks with SiLU.
pub(crate) const STAGED_SUMS: usize = 8192;

/// An activation stores rows of this many sums itself, which pays for a call for each.
pub(crate) const ACTIVATION_MIN_RUN: usize = 4 * LINE;

/// The most columns in a block of B, however short the sum.
/// Half: +5%. Double: 0%.
pub(crate) const GEMM_MAX_NC: usize = 1024;

/// The most partial sums that a task keeps for an epilogue that tiles cannot do.
/// Half: +2%. Double: -1%.
pub(crate) const GEMM_PARTIAL_SUMS: usize = 96 * 1024;

/// Tasks with fewer rows are not cut to make spare ones, as each packs its own block of B.
/// Half: -11%. Double: +6%. On two threads.
pub(crate) const GEMM_SPARE_TASK_ROWS: usize = 512;

/// Up to this many rows, a product that is too small for a second worker skips the dealing of tasks.
/// Half: +4%. Double: -2%.
pub(crate) const TINY_GEMM_MAX_ROWS: usize = 96;

/// The rows of B that packing reads side by side, so that each panel gets a run of lines.
/// Half: -5%. Double: +20%.
pub(crate) const PACK_BAND_ROWS: usize = 8;

/// It prefetches the next band, or this many elements ahead if rows are short. On rows of 7 that is twice as fast.
pub(crate) const PACK_PREFETCH_ELEMENTS: usize = 512;

/// Tiles with sums up to this long are too quick to wait for their own outputs, and prefetch those of the next strip. With a
/// sum of 6 that gains 50%.
pub(crate) const SHORT_SUM: usize = 32;

/// A strip of short rows prefetches at least this many bytes ahead. With 16 channels that gains 35%.
pub(crate) const MIN_PREFETCH_DISTANCE: usize = 2048;

/// From this many bytes of A in a task, each strip prefetches the next.
/// Half: +1%. Double: 0%.
pub(crate) const GEMM_PREFETCH_BYTES: usize = 512 << 10;

/// A block with this many columns waits for rows in the last cache too rarely to pay for prefetching.
/// Half: +14%. Double: -7%.
pub(crate) const GEMM_WIDE_BLOCK_COLUMNS: usize = 8 * LINE;

/// So it prefetches only from this many bytes of A.
/// Half: -5%. Double: +4%.
pub(crate) const GEMM_WIDE_BLOCK_PREFETCH_BYTES: usize = 8 << 20;

/// Tiles stream only rows that are at most this far apart. Memory takes scattered lines slowly: with rows
/// of 256 streaming loses 12%, and with 512 and a short sum 50%.
pub(crate) const STREAMED_MAX_PITCH: usize = 8 * LINE;

/// How many bytes ahead a product with few rows prefetches its packed B.
/// Half: -3%. Double: 0%.
pub(crate) const PANEL_PREFETCH_DISTANCE: usize = 1024;

/// Up to this many rows, a product prefetches a packed B a block ahead, if that has this many elements.
pub(crate) const STREAMED_PANELS_ROWS: usize = 48;
pub(crate) const STREAMED_PANELS_ELEMENTS: usize = 128 * 1024;

/// A row-major B that spans up to this many elements is not packed for a few rows. Batches of such products gain 10 to 30%.
/// Four times as many: 0%.
pub(crate) const UNPACKED_MAX_ELEMENTS: usize = 1024;

/// The most rows for which that holds. With more, packing costs little, and its aligned lines pay for it.
pub(crate) const UNPACKED_MAX_ROWS: usize = 16;

/// With up to a strip of rows, an unpacked B of this many columns is read in place.
/// Half: +29%. Double: -24%.
pub(crate) const FEW_ROWS_MIN_COLUMNS: usize = 4 * LINE;

/// With up to this many columns, vectors run along the sum.
/// Half: +58%. Double: +1%.
pub(crate) const DOT_MAX_COLUMNS: usize = 4;

/// They do with up to this many rows too, which spares transposing B.
/// Half: +35%. Double: -16%.
pub(crate) const DOT_MAX_ROWS: usize = 8;

/// Below this, adding up a dot product's lanes costs more than they save.
/// Half: +20%. Double: -8%.
pub(crate) const DOT_MIN_K: usize = 32;

/// From this length they also pay for columns that fill half a vector.
pub(crate) const DOT_HALF_VECTOR_MIN_K: usize = 128;

/// With this many rows for each column they pay for unpacking a B that is in panels.
pub(crate) const DOT_COPY_ROWS_PER_COLUMN: usize = 2;

/// A matmul's dot products prefetch A from this many bytes on. In the last cache that costs them 25%.
pub(crate) const DOT_PREFETCH_BYTES: usize = 8 << 20;

/// How many rows ahead dot products prefetch their larger operand. From memory that is twice as fast as
/// leaving it to the hardware, or as prefetching along each row.
pub(crate) const DOT_PREFETCH_ROWS: usize = 8;

/// The most columns in a task of dot products.
/// Half: +9%. Double: -1%.
pub(crate) const DOT_NC: usize = 3 * LINE;

/// From this length, the sum of a small output is split between tasks.
/// Half: +2%. Double: -1%. On two threads.
pub(crate) const SPLIT_K_MIN_K: usize = 2048;

/// The most elements of such an output. Each split has a copy of it.
/// Half: +3%. Double: -1%. On two threads.
pub(crate) const SPLIT_K_MAX_OUTPUT: usize = 128 * 128;

/// Its most columns. More make enough tasks by themselves.
/// Half: -2%. Double: -2%. On two threads.
pub(crate) const SPLIT_K_MAX_COLUMNS: usize = 256;

/// Its most splits.
/// Half: +2%. Double: -2%. On two threads.
pub(crate) const SPLIT_K_MAX_SPLITS: usize = 32;

/// Products whose three matrices have up to this many elements get a lane each. Against tiles, that
/// is 6 times as fast for squares of 4, 2.4 times for 6, and 0.9 for 8, which have 192 elements.
pub(crate) const TINY_MAX_ELEMENTS: usize = 160;

/// They do from this many along the batch's first axis. Eight squares of 3 gain a little, and eight
/// squares of 8 lose 40%.
pub(crate) const TINY_MIN_PRODUCTS: usize = 16;

/// The products that are in lanes at a time: the largest then take 20 KiB.
pub(crate) const TINY_BATCH: usize = 32;
