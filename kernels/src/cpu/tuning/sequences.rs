//! Attention and recurrent layers.

/// The keys in a block of scores.
pub(crate) const ATTENTION_KEY_BLOCK: usize = 128;

/// The keys of a head whose copies a thread keeps for its later blocks of queries. It is a multiple of the block.
pub(crate) const ATTENTION_KEPT_KEYS: usize = 4096;

/// The lines that are prefetched between two kernels. With fewer, short sequences end before all have come.
pub(crate) const ATTENTION_PREFETCH_LINES: usize = 96;

/// The most queries in a task of the forward pass, which share the copies of the keys and the values.
pub(crate) const ATTENTION_QUERY_BLOCK: usize = 256;

/// The queries in a block of the backward pass.
pub(crate) const ATTENTION_BACKWARD_QUERY_BLOCK: usize = 64;

/// With fewer heads than this, the backward pass splits their queries. Each split has a copy of the
/// gradients of its head's keys and values, so this is lower than for other sums.
pub(crate) const ATTENTION_BACKWARD_TASKS: usize = 32;

/// The fewest blocks of queries in such a split.
pub(crate) const ATTENTION_SPLIT_QUERY_BLOCKS: usize = 4;

/// Up to this many queries, each goes through the keys by itself.
pub(crate) const ATTENTION_FEW_QUERIES: usize = 4;

/// They do in splits of this many keys.
pub(crate) const ATTENTION_SPLIT_KEYS: usize = 512;

/// And prefetch this many keys ahead.
pub(crate) const ATTENTION_PREFETCH_KEYS: usize = 8;

/// The most bytes of recurrent weights that all rows of the batch multiply before the next ones.
pub(crate) const RECURRENT_BLOCK_BYTES: usize = 256 << 10;

/// With more bytes of recurrent weights than this, each thread is better off with a share of them.
pub(crate) const RECURRENT_CACHED_BYTES: usize = 512 << 10;

/// The most rows of the batch whose sums wait for their gates.
pub(crate) const RECURRENT_ROWS: usize = 48;

/// With this many rows for each thread, threads share out the batch, and never wait for each other.
pub(crate) const RECURRENT_MIN_TASK_ROWS: usize = 6;
