//! Hints to the caches and to the compiler, which change no value.

/// Asks for the line at `address` to be brought into the nearest cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], into the second-level cache, for data that is needed later.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// Prefetches for a loop that reads far more than the caches hold, and has just moved on to `address` by `step` bytes, at
/// most 256. It takes four pages in turn, as memory serves several streams half again as fast as one.
#[inline(always)]
pub(crate) fn prefetch_stream<T>(address: *const T, step: usize) {
    const PAGE: usize = 4096;
    const PAGES: usize = 4;
    let at = address.addr();
    if at % (PAGES * 64) < step {
        let line = (at % (PAGES * PAGE) / PAGES) & !63;
        let first = address
            .cast::<u8>()
            .with_addr(at & !(PAGES * PAGE - 1))
            .wrapping_add(PAGES * PAGE + line);
        for page in 0..PAGES {
            prefetch_far(first.wrapping_add(page * PAGE));
        }
    }
}

/// Stops the compiler from moving loads across this point. It emits no instruction, and keeps a
/// tile that fills the registers from spilling.
#[inline(always)]
pub(crate) fn keep_order() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// When it is dropped, even by a panic, it orders this thread's streaming stores before whatever
/// follows. Every job that [`Resources`](crate::Resources) runs has one.
pub(crate) struct Fence;

impl Drop for Fence {
    #[inline(always)]
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// The same pointer, with its origin hidden from the optimizer. A loop that steps through many rows then
/// keeps one pointer in a register, and not one for each row on the stack.
#[inline(always)]
pub(crate) fn opaque<T>(pointer: *const T) -> *const T {
    pointer.with_addr(opaque_offset(pointer.addr()))
}

/// The same for an offset that many rows share. The optimizer would add its terms to each row ahead of the loop, and spill the sums.
#[inline(always)]
pub(crate) fn opaque_offset(offset: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    {
        let mut offset = offset;
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
        }
        offset
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    offset
}
