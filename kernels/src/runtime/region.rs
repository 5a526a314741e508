//! Owned pieces of a large allocation, which can be split and joined.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::format::{DataType, Slice, SliceMut};

/// Regions start on a cache line, and are whole lines long.
const UNIT: usize = 64;

struct Allocation {
    memory: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it only frees its memory; regions do all the reading and writing.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `Region::allocate` got the memory with this layout, and no region is left.
        unsafe { dealloc(self.memory.as_ptr(), self.layout) }
    }
}

/// Initialized bytes that no other region has.
pub struct Region {
    allocation: Arc<Allocation>,
    start: usize,
    len: usize,
}

impl Region {
    /// At least `bytes` of new zeros. The system provides large ones only as they are touched.
    pub fn allocate(bytes: usize) -> Option<Region> {
        // Asking for the alignment instead would make the allocator write the zeros itself.
        let len = bytes.checked_next_multiple_of(UNIT)?;
        let layout = Layout::from_size_align(len.checked_add(UNIT)?, 1).ok()?;
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc_zeroed(layout) })?;
        Some(Region {
            allocation: Arc::new(Allocation { memory, layout }),
            start: memory.addr().get().wrapping_neg() % UNIT,
            len,
        })
    }

    /// Its length.
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// Whether it is all of its allocation, so that dropping it frees that.
    pub fn is_whole(&self) -> bool {
        self.len + UNIT == self.allocation.layout.size()
    }

    /// Where it starts in its allocation.
    pub fn offset(&self) -> usize {
        self.start
    }

    /// Takes at least `bytes` from its start.
    pub fn split_front(&mut self, bytes: usize) -> Region {
        assert!(bytes <= self.len);
        let front = Region {
            allocation: self.allocation.clone(),
            start: self.start,
            len: bytes.next_multiple_of(UNIT),
        };
        self.start += front.len;
        self.len -= front.len;
        front
    }

    /// Moves the bytes of `next` to its end, if that is where they are.
    pub fn absorb(&mut self, next: &mut Region) {
        if Arc::ptr_eq(&self.allocation, &next.allocation) && self.start + self.len == next.start {
            self.len += next.len;
            next.start += next.len;
            next.len = 0;
        }
    }

    fn address(&self) -> *mut u8 {
        self.allocation.memory.as_ptr().wrapping_add(self.start)
    }

    /// Lets the system take back the whole pages among its bytes from `start` to `end`, which then
    /// have any values. Only Linux is told; elsewhere pages stay until their allocation is freed.
    pub fn discard(&mut self, start: usize, end: usize) {
        advise(&mut self.as_bytes_mut()[start..end], Advice::Discard);
    }

    /// Asks Linux for pages of 2 MiB, which many of its systems give only on request. In a virtual machine, the first write to
    /// them takes a third of the time, and networks run 2% faster.
    pub fn prefer_huge_pages(&mut self) {
        advise(self.as_bytes_mut(), Advice::HugePages);
    }

    /// The bytes, to write.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialized and this region's, and it is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.len) }
    }

    /// The bytes as elements.
    pub fn slice(&self, dtype: DataType) -> Slice<'_> {
        // SAFETY: the bytes are aligned, initialized and this region's, and any bits are a number.
        unsafe { Slice::from_raw_parts(dtype, self.address(), self.len / dtype.bytes()) }
    }

    /// The bytes as elements to write.
    pub fn slice_mut(&mut self, dtype: DataType) -> SliceMut<'_> {
        // SAFETY: as in `slice`, and the region is borrowed exclusively.
        unsafe { SliceMut::from_raw_parts(dtype, self.address(), self.len / dtype.bytes()) }
    }
}

/// With Linux's numbers for `MADV_DONTNEED` and `MADV_HUGEPAGE`.
enum Advice {
    Discard = 4,
    HugePages = 14,
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn advise(bytes: &mut [u8], advice: Advice) {
    use std::ffi::{c_int, c_void};

    // SAFETY: these are the functions' signatures in the system library that `std` links.
    unsafe extern "C" {
        safe fn getpagesize() -> c_int;
        fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int;
    }
    let page = getpagesize() as usize;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % page;
    let pages = bytes.get_mut(skipped..).unwrap_or_default();
    if pages.len() >= page {
        // SAFETY: the pages lie within `bytes`, which is borrowed exclusively, and the call acts at most as a
        // write to them: discarded ones read as zeros afterwards, or as their file. If it fails they stay.
        unsafe { madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, advice as c_int) };
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn advise(_: &mut [u8], _: Advice) {}
