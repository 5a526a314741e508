//! Threads and tasks.

use std::time::Duration;

/// A worker must have this many cycles of work to pay for waking it (about 5 microseconds).
/// Half: -9%. Double: +19%. On two threads.
pub(crate) const CYCLES_PER_WORKER: usize = 16_000;

/// With this many tasks for each worker, an uneven end costs at most an eighth.
/// Half: -1%. Double: -1%. On two threads.
pub(crate) const TASKS_PER_WORKER: usize = 8;

/// Splits of a sum must not depend on the pool, so they aim at a task for each core of a large machine.
/// Half: -2%. Double: -4%. On two threads.
pub(crate) const WANTED_TASKS: usize = 64;

/// Tasks are dealt into at most this many queues, which live on the caller's stack. Workers beyond that
/// share them.
pub(crate) const TASK_QUEUES: usize = 16;

/// Each thread calls in at most this many helpers, which call in the rest: waking one is a system
/// call, and the caller has work to do.
pub(crate) const RECRUITS_PER_THREAD: usize = 2;

/// A thread that has waited this long offers its core to others between looks.
pub(crate) const SPIN_BEFORE_YIELDING: Duration = Duration::from_micros(20);

/// How long a helper waits for the next job. It spans the gaps between a network's kernels, and
/// waking a thread that has gone to sleep takes tens of microseconds.
pub(crate) const HELPER_LINGER: Duration = Duration::from_micros(300);

/// A helper that took longer than this to start comes from a pool with other work, and so goes back
/// after one job.
pub(crate) const HELPER_PROMPT_START: Duration = Duration::from_millis(1);

/// After this long a helper goes back between two jobs, so that its pool's other work is not starved.
pub(crate) const HELPER_TENURE: Duration = Duration::from_millis(20);

/// How long a caller waits for its helpers before it sleeps.
pub(crate) const CALLER_PATIENCE: Duration = Duration::from_millis(2);
