use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The system's allocator, with counters. It can be told to run out.
pub struct Counting {
    calls: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
    large_left: AtomicUsize,
}

impl Default for Counting {
    fn default() -> Self {
        Counting::new()
    }
}

impl Counting {
    /// The size from which [`grant_large`](Self::grant_large) counts an allocation.
    pub const LARGE_BYTES: usize = 64 << 10;

    /// With all counters at zero.
    pub const fn new() -> Counting {
        Counting {
            calls: AtomicUsize::new(0),
            live: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            large_left: AtomicUsize::new(usize::MAX),
        }
    }

    /// Refuses all large allocations but the next `count`.
    pub fn grant_large(&self, count: usize) {
        self.large_left.store(count, Relaxed);
    }

    /// The allocations so far.
    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    /// The bytes that are allocated now.
    pub fn live_bytes(&self) -> usize {
        self.live.load(Relaxed)
    }

    /// The most bytes that were allocated at once since the last call.
    pub fn take_peak_bytes(&self) -> usize {
        self.peak.swap(self.live_bytes(), Relaxed)
    }
}

// SAFETY: it hands every call to the system's allocator, or refuses it.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let take_one =
            || self.large_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        if layout.size() >= Self::LARGE_BYTES && take_one().is_err() {
            return std::ptr::null_mut();
        }
        // SAFETY: the same contract.
        let memory = unsafe { System.alloc(layout) };
        self.calls.fetch_add(1, Relaxed);
        let bytes = if memory.is_null() { 0 } else { layout.size() };
        self.peak.fetch_max(self.live.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        self.live.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
