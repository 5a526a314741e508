//! What an execution needs besides its operands: threads, scratch, the log, and the thread's context.

pub mod clock;
#[cfg(feature = "autograd")]
pub mod context;
pub mod log;
mod period;
pub mod scratch;
mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anydnn_kernels::{Resources, Scratch, ScratchSize, ThreadPool};

use crate::error::{Result, ensure};
#[cfg(feature = "autograd")]
pub use period::Period;
pub use threads::Threads;

/// Locks `mutex` even if a thread has panicked with it: no lock here guards a half-made change.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The scratch that keeps every thread of the current pool busy.
#[inline]
pub fn scratch_bytes(size: ScratchSize) -> usize {
    if size.bytes(0) == size.bytes(1) { size.bytes(0) } else { size.bytes(Threads.threads()) }
}

/// Calls `run` with the current pool, and the caller's scratch or else the library's.
#[inline(always)]
pub fn with_resources(
    size: ScratchSize,
    given: Option<&mut [u8]>,
    run: impl FnOnce(&mut Resources<'_>),
) -> Result<()> {
    let minimum = size.bytes(1);
    let mut loan = None;
    let (bytes, helper_scratch) = match given {
        Some(bytes) => {
            let len = bytes.len();
            ensure!(len >= minimum, BufferTooSmall, "scratch", "{minimum} bytes or more", "{len}");
            (bytes, None)
        }
        None if minimum == 0 => (&mut [][..], None),
        None => (loan.insert(scratch::for_call(minimum)?).bytes(), Some(scratch::for_helper as _)),
    };
    run(&mut Resources { pool: &Threads, scratch: Scratch::new(bytes), helper_scratch });
    drop(loan);
    scratch::expire();
    Ok(())
}
