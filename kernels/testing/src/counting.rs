use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The system's allocator, with counters.
#[derive(Default)]
pub struct Counting {
    calls: AtomicUsize,
    live: AtomicUsize,
}

impl Counting {
    /// With both counters at zero.
    pub const fn new() -> Counting {
        Counting { calls: AtomicUsize::new(0), live: AtomicUsize::new(0) }
    }

    /// The allocations so far.
    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    /// The bytes that are allocated now.
    pub fn live_bytes(&self) -> usize {
        self.live.load(Relaxed)
    }
}

// SAFETY: it hands every call to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract.
        let memory = unsafe { System.alloc(layout) };
        self.calls.fetch_add(1, Relaxed);
        self.live.fetch_add(if memory.is_null() { 0 } else { layout.size() }, Relaxed);
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        self.live.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
