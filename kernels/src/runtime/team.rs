//! A thread that calls kernels, and the helpers that it borrows for them.
//!
//! The caller opens a job with some seats, and starts on it at once. A helper that comes by while
//! a seat is free joins in. When the caller runs out of tasks it closes the job, and waits only for
//! the helpers that are inside. So a busy pool costs speed but never stalls a call, and the caller
//! runs nobody else's work.

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::cpu::tuning;

type Job<'a> = dyn Fn(usize) + Sync + 'a;

/// The helpers of the thread that made it.
pub struct Team {
    board: Arc<Board>,
    is_forking: Cell<bool>,
}

/// What a team's threads share.
struct Board {
    caller: ThreadId,
    spawn: fn(Helper),
    /// The seats of the open job that are free. There are none if it is not positive.
    free_seats: AtomicIsize,
    /// The helpers that have a seat or are trying for one.
    inside: AtomicUsize,
    /// Valid while a helper has a seat.
    job: UnsafeCell<Option<*const Job<'static>>>,
    /// The helpers that the open job can use, and those that have been spawned and have not left.
    wanted: AtomicUsize,
    enlisted: AtomicUsize,
    /// The latest panic of a helper. Its lock also guards the caller's sleep.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    has_panic: AtomicBool,
    caller_sleeps: AtomicBool,
    all_left: Condvar,
}

// SAFETY: all but `job` is `Send + Sync`. The caller writes that only while no helper has or can get
// a seat, helpers read it only from a seat, and what it points to is `Sync`.
unsafe impl Sync for Board {}
// SAFETY: as above.
unsafe impl Send for Board {}

impl Team {
    /// `spawn` must have another thread call [`Helper::serve`], sooner or later, or drop the helper.
    pub fn new(spawn: fn(Helper)) -> Team {
        let board = Board {
            caller: thread::current().id(),
            spawn,
            free_seats: AtomicIsize::new(0),
            inside: AtomicUsize::new(0),
            job: UnsafeCell::new(None),
            wanted: AtomicUsize::new(0),
            enlisted: AtomicUsize::new(0),
            panic: Mutex::new(None),
            has_panic: AtomicBool::new(false),
            caller_sleeps: AtomicBool::new(false),
            all_left: Condvar::new(),
        };
        Team { board: Arc::new(board), is_forking: Cell::new(false) }
    }

    /// Keeps the contract of [`ThreadPool::fork`](crate::ThreadPool::fork). A helper's panic becomes
    /// the caller's.
    pub fn fork(&self, workers: usize, job: &Job<'_>) {
        /// Closes the job even if the caller's share of it panics.
        struct Open<'a>(&'a Team);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.board.close_and_wait();
                self.0.is_forking.set(false);
            }
        }

        if workers <= 1 || self.is_forking.replace(true) {
            return job(0);
        }
        let board = &self.board;
        let open = Open(self);
        // SAFETY: the last job was closed and left, so no helper reads `job` until seats are free.
        // The lifetime may be erased because `open` outlasts every seat.
        unsafe {
            *board.job.get() = Some(std::mem::transmute::<&Job<'_>, *const Job<'static>>(job))
        };
        board.wanted.store(workers - 1, Relaxed);
        board.has_panic.store(false, Relaxed);
        board.free_seats.store(isize::try_from(workers - 1).unwrap_or(isize::MAX), SeqCst);
        board.recruit();
        job(0);
        drop(open);
        if board.has_panic.load(Relaxed)
            && let Some(panic) = board.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
        {
            resume_unwind(panic);
        }
    }
}

impl Board {
    fn is_open(&self) -> bool {
        self.free_seats.load(SeqCst) > 0
    }

    /// Spawns helpers if the open job is short of them.
    fn recruit(self: &Arc<Self>) {
        for _ in 0..tuning::RECRUITS_PER_THREAD {
            let one_more = |count: usize| (count < self.wanted.load(Relaxed)).then_some(count + 1);
            if !self.is_open() || self.enlisted.fetch_update(SeqCst, SeqCst, one_more).is_err() {
                return;
            }
            (self.spawn)(Helper { board: self.clone(), spawned: Instant::now() });
        }
    }

    /// Works on the open job, if a seat is still free.
    fn join(&self) {
        // Being counted comes first, so a caller that closes the job after this seat is taken waits.
        self.inside.fetch_add(1, SeqCst);
        let seat = self.free_seats.fetch_sub(1, SeqCst);
        // Dropping it may panic too, so that waits until this thread has left.
        let mut _earlier_panic = None;
        if seat > 0 {
            // SAFETY: the job was set before its seats were freed, and its caller does not return or
            // set another while this thread is inside.
            let job = unsafe { &*(*self.job.get()).expect("an open job is set") };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(seat.unsigned_abs()))) {
                _earlier_panic =
                    self.panic.lock().unwrap_or_else(PoisonError::into_inner).replace(panic);
                self.has_panic.store(true, Relaxed);
            }
            // A job returns when its tasks have run out, so nobody else need come.
            self.free_seats.store(0, SeqCst);
        }
        if self.inside.fetch_sub(1, SeqCst) == 1 && self.caller_sleeps.load(SeqCst) {
            let _sleep = self.panic.lock();
            self.all_left.notify_one();
        }
    }

    fn close_and_wait(&self) {
        self.free_seats.store(0, SeqCst);
        let all_left = || self.inside.load(SeqCst) == 0;
        if !spin_until(tuning::CALLER_PATIENCE, &all_left) {
            let lock = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
            self.caller_sleeps.store(true, SeqCst);
            drop(self.all_left.wait_while(lock, |_| !all_left()));
            self.caller_sleeps.store(false, SeqCst);
        }
    }
}

/// Whether `condition` came to hold within `limit`.
#[inline(never)]
fn spin_until(limit: Duration, condition: &dyn Fn() -> bool) -> bool {
    const LOOKS_PER_CLOCK_READING: usize = 16;
    let mut start = None;
    loop {
        for _ in 0..LOOKS_PER_CLOCK_READING {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited >= limit {
            return false;
        } else if waited >= tuning::SPIN_BEFORE_YIELDING {
            thread::yield_now();
        }
    }
}

/// A place in a [`Team`], for a borrowed thread to fill.
pub struct Helper {
    board: Arc<Board>,
    spawned: Instant,
}

impl Helper {
    /// Joins the team's jobs for as long as they follow one another closely.
    pub fn serve(self) {
        let board = self.board.clone();
        // A caller that waits in its own use of the pool may be handed its own helper.
        if thread::current().id() == board.caller {
            return;
        }
        let lingers = self.spawned.elapsed() < tuning::HELPER_PROMPT_START;
        while board.is_open() || lingers && spin_until(tuning::HELPER_LINGER, &|| board.is_open()) {
            board.recruit();
            board.join();
            if !lingers || self.spawned.elapsed() >= tuning::HELPER_TENURE {
                break;
            }
        }
        drop(self);
        // A job that opened just now has counted on this helper.
        board.recruit();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.board.enlisted.fetch_sub(1, SeqCst);
    }
}
