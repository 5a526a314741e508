//! The working memory that is kept between executions.
//!
//! A call borrows one buffer, and so does each helper that joins it. No buffer belongs to a thread,
//! so there are only as many as have been in use at once. A thread tries the one that it had last
//! first, because that is likely still in its cache.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread::LocalKey;

use anydnn_kernels::Region;

use super::period::Period;
use crate::error::{Error, Result};

/// A larger buffer is freed as soon as its execution ends.
const MAX_KEPT_BYTES: usize = 256 << 20;

// A call's buffer also has what its workers share, so helpers would waste the large ones.
static CALLS: BufferSlot = BufferSlot::new();
static HELPERS: BufferSlot = BufferSlot::new();

type LastSlot = Cell<Option<&'static BufferSlot>>;

thread_local! {
    static LAST_AS_CALLER: LastSlot = const { Cell::new(None) };
    static LAST_AS_HELPER: LastSlot = const { Cell::new(None) };
}

/// A place for a buffer, in a list that only grows. Whoever has its lock has the buffer.
#[repr(align(64))]
struct BufferSlot {
    buffer: Mutex<KeptBuffer>,
    next: OnceLock<Box<BufferSlot>>,
}

struct KeptBuffer {
    region: Option<Region>,
    /// The largest loan in this period.
    recent_bytes: usize,
}

impl KeptBuffer {
    fn len(&self) -> usize {
        self.region.as_ref().map_or(0, Region::bytes)
    }

    fn free(&mut self) {
        if let Some(mut region) = self.region.take() {
            // The allocator might keep the pages for itself.
            region.discard(0, region.bytes());
        }
    }

    fn end_period(&mut self) {
        if std::mem::take(&mut self.recent_bytes) < self.len() / 2 {
            self.free();
        }
    }
}

impl BufferSlot {
    const fn new() -> BufferSlot {
        BufferSlot {
            buffer: Mutex::new(KeptBuffer { region: None, recent_bytes: 0 }),
            next: OnceLock::new(),
        }
    }

    fn try_claim(&self) -> Option<MutexGuard<'_, KeptBuffer>> {
        match self.buffer.try_lock() {
            Ok(buffer) => Some(buffer),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The buffer that this thread had `last`, or else the first free one from this slot on.
    fn claim(&'static self, last: &'static LocalKey<LastSlot>) -> MutexGuard<'static, KeptBuffer> {
        if let Some(buffer) = last.get().and_then(BufferSlot::try_claim) {
            return buffer;
        }
        let mut slot = self;
        loop {
            if let Some(buffer) = slot.try_claim() {
                last.set(Some(slot));
                return buffer;
            }
            slot = slot.next.get_or_init(|| Box::new(BufferSlot::new()));
        }
    }
}

/// A buffer that is in use.
pub struct Loan {
    buffer: MutexGuard<'static, KeptBuffer>,
    len: usize,
}

impl Loan {
    fn new(mut buffer: MutexGuard<'static, KeptBuffer>, len: usize) -> Option<Loan> {
        if buffer.len() < len {
            buffer.free();
            buffer.region = Some(Region::allocate(len)?);
        }
        buffer.recent_bytes = buffer.recent_bytes.max(len);
        Some(Loan { buffer, len })
    }

    /// They start on a cache line, and have any values.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.buffer.region.as_mut().map_or(&mut [], |region| &mut region.as_bytes_mut()[..self.len])
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.buffer.len() > MAX_KEPT_BYTES {
            self.buffer.free();
        }
    }
}

/// Memory for the calling thread, and for what all workers share.
pub fn for_call(len: usize) -> Result<Loan> {
    Loan::new(CALLS.claim(&LAST_AS_CALLER), len).ok_or_else(|| Error::out_of_memory("scratch", len))
}

/// Calls `work` with memory for a helper. If there is none, the other workers take its tasks.
pub fn for_helper(len: usize, work: &mut dyn FnMut(&mut [u8])) {
    if let Some(mut loan) = Loan::new(HELPERS.claim(&LAST_AS_HELPER), len) {
        work(loan.bytes());
    }
}

/// The buffers that are not in use.
fn idle() -> impl Iterator<Item = MutexGuard<'static, KeptBuffer>> {
    let from = |first| {
        std::iter::successors(Some(first), |slot: &&BufferSlot| slot.next.get().map(|next| &**next))
    };
    from(&CALLS).chain(from(&HELPERS)).filter_map(BufferSlot::try_claim)
}

/// Once in each period, frees the buffers that have been too large for all of it.
#[inline]
pub fn expire() {
    static PERIOD: Period = Period::new();
    if PERIOD.has_ended() {
        idle().for_each(|mut buffer| buffer.end_period());
    }
}

pub fn held_bytes() -> usize {
    idle().map(|buffer| buffer.len()).sum()
}

pub fn release() {
    idle().for_each(|mut buffer| buffer.free());
}

#[test]
fn a_buffer_outlasts_its_last_large_loan_by_one_period() {
    static SLOT: BufferSlot = BufferSlot::new();
    let len_after_period = |loan: usize| {
        drop(Loan::new(SLOT.claim(&LAST_AS_CALLER), loan));
        let mut buffer = SLOT.claim(&LAST_AS_CALLER);
        buffer.end_period();
        buffer.len()
    };
    assert_eq!([4096, 3000, 640, 640].map(len_after_period), [4096, 4096, 0, 640]);
}
