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
    let _ = address;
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
    #[cfg(target_arch = "x86_64")]
    {
        let mut address = pointer.addr();
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
        }
        pointer.with_addr(address)
    }
    #[cfg(not(target_arch = "x86_64"))]
    pointer
}
