use std::alloc::{Layout, alloc, dealloc};
use std::ops::{Deref, DerefMut};

/// A whole number of pages on any system.
const GUARD: usize = 64 * 1024;

/// An end of a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before its first element.
    Start,
    /// After its last.
    End,
}

/// A slice between two guard pages, one of which it touches. On Unix any access to them faults.
pub struct Fenced<T> {
    memory: *mut u8,
    layout: Layout,
    start: *mut T,
    len: usize,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for Fenced<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Fenced<T> {}

impl<T: Copy> Fenced<T> {
    /// `len` copies of `value`, which touch the guard on `side`.
    pub fn new(value: T, len: usize, side: Side) -> Fenced<T> {
        let bytes = Layout::array::<T>(len).unwrap().size();
        let layout =
            Layout::from_size_align(bytes.next_multiple_of(GUARD) + 2 * GUARD, GUARD).unwrap();
        assert!(align_of::<T>() <= GUARD);
        // SAFETY: the layout is not empty, and the elements lie aligned between its guards.
        let fenced = unsafe {
            let memory = alloc(layout);
            assert!(!memory.is_null());
            let start = memory
                .add(if side == Side::Start { GUARD } else { layout.size() - GUARD - bytes })
                .cast::<T>();
            // Copying what is filled, again and again, is fast even in an unoptimized build.
            let mut filled = len.min(1);
            start.copy_from_nonoverlapping(&value, filled);
            while filled < len {
                let count = filled.min(len - filled);
                start.add(filled).copy_from_nonoverlapping(start, count);
                filled += count;
            }
            Fenced { memory, layout, start, len }
        };
        fenced.allow_guards(false);
        fenced
    }
}

impl<T> Fenced<T> {
    fn allow_guards(&self, allowed: bool) {
        #[cfg(unix)]
        for offset in [0, self.layout.size() - GUARD] {
            unsafe extern "C" {
                fn mprotect(address: *mut u8, len: usize, protection: i32) -> i32;
            }
            const READ_WRITE: i32 = 3;
            // SAFETY: the guards are whole pages of this allocation, and hold nothing.
            let status = unsafe {
                mprotect(self.memory.add(offset), GUARD, if allowed { READ_WRITE } else { 0 })
            };
            assert!(status == 0);
        }
        let _ = allowed;
    }
}

impl<T> Drop for Fenced<T> {
    fn drop(&mut self) {
        self.allow_guards(true);
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.memory, self.layout) }
    }
}

impl<T> Deref for Fenced<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `new` wrote these elements.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Fenced<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `new` wrote these elements, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}
