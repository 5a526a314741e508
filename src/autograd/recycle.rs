//! Keeps the memory of dropped tensors for the next ones. Fresh pages cost more than most passes
//! over them.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::memory::{DType, Storage};

/// The allocator itself reuses smaller blocks well.
const SMALLEST_BYTES: usize = 32 << 10;

/// The most blocks that wait, which bounds the search.
const MOST_BLOCKS: usize = 2048;

struct Bin {
    /// The oldest first.
    free: VecDeque<Storage>,
    free_bytes: usize,
    used_bytes: usize,
    most_used_bytes: usize,
    capacity: usize,
}

static BIN: Mutex<Bin> = Mutex::new(Bin {
    free: VecDeque::new(),
    free_bytes: 0,
    used_bytes: 0,
    most_used_bytes: 0,
    capacity: usize::MAX,
});

/// Caps the bytes of dropped tensors that are kept for reuse, and frees the rest; 0 frees them all.
///
/// Whatever the cap, kept and live tensors together stay within 1.5 times the most that were ever
/// live at once. At first that is the only limit.
///
/// ```
/// anydnn::autograd::set_buffer_pool_capacity(256 << 20);
/// ```
pub fn set_buffer_pool_capacity(bytes: usize) {
    let mut bin = lock();
    bin.capacity = bytes;
    bin.trim();
}

fn lock() -> MutexGuard<'static, Bin> {
    BIN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes(storage: &Storage) -> usize {
    storage.slice().len() * storage.slice().kind().bytes()
}

impl Bin {
    fn trim(&mut self) {
        let limit = self
            .capacity
            .min(self.most_used_bytes / 2 * 3 - self.used_bytes.min(self.most_used_bytes));
        while self.free_bytes > limit || self.free.len() > MOST_BLOCKS {
            self.free_bytes -= self.free.pop_front().as_ref().map_or(0, bytes);
        }
    }

    /// The smallest block that is not much too large, and of those the one likeliest to be in cache.
    fn take(&mut self, dtype: DType, len: usize) -> Option<Storage> {
        let fits = |storage: &Storage| {
            storage.slice().kind() == dtype.kind()
                && (len..=len + len / 8).contains(&storage.slice().len())
        };
        let (index, _) = self
            .free
            .iter()
            .enumerate()
            .rev()
            .filter(|entry| fits(entry.1))
            .min_by_key(|entry| bytes(entry.1))?;
        let storage = self.free.remove(index)?;
        self.free_bytes -= bytes(&storage);
        Some(storage)
    }
}

/// Elements that go back to the bin when they are dropped.
pub(super) struct Block(pub Storage);

impl Block {
    /// At least `len` elements, with any values.
    pub fn new(dtype: DType, len: usize) -> Result<Block> {
        let recycled =
            (len * dtype.size_bytes() >= SMALLEST_BYTES).then(|| lock().take(dtype, len)).flatten();
        let fresh = || {
            Storage::zeros(dtype, len).or_else(|_| {
                let mut bin = lock();
                (bin.free, bin.free_bytes) = Default::default();
                drop(bin);
                Storage::zeros(dtype, len)
            })
        };
        recycled.map_or_else(fresh, Ok).map(Block::adopt)
    }

    pub fn adopt(storage: Storage) -> Block {
        if bytes(&storage) >= SMALLEST_BYTES {
            let mut bin = lock();
            bin.used_bytes += bytes(&storage);
            bin.most_used_bytes = bin.most_used_bytes.max(bin.used_bytes);
            bin.trim();
        }
        Block(storage)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let size = bytes(&self.0);
        if size >= SMALLEST_BYTES
            && let Ok(empty) = Storage::zeros(DType::F32, 0)
        {
            let mut bin = lock();
            (bin.used_bytes, bin.free_bytes) = (bin.used_bytes - size, bin.free_bytes + size);
            bin.free.push_back(std::mem::replace(&mut self.0, empty));
            bin.trim();
        }
    }
}
