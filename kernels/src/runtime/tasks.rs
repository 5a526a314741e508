//! Spreads tasks over borrowed threads.
//!
//! A [`ThreadPool`] only lends threads. Tasks and scratch are handed out here, each exactly once, so the
//! kernels' disjoint writes do not depend on the pool behaving well.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::scratch::{Scratch, room};
use super::shared::SharedOutput;
use crate::cpu::hints::Fence;
use crate::cpu::tuning;
use crate::format::SliceMut;
use crate::ranges::{block, part};

/// A source of threads.
pub trait ThreadPool: Sync {
    /// How many threads can work at once.
    fn threads(&self) -> usize;

    /// Calls `job(0)` on this thread, and meanwhile `job` with some of `1..workers` on others. Returns
    /// when all calls have. Any one call must be able to do all the work that the others leave.
    fn fork(&self, workers: usize, job: &(dyn Fn(usize) + Sync));
}

/// The calling thread alone.
#[derive(Debug)]
pub struct Serial;

impl ThreadPool for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn fork(&self, _workers: usize, job: &(dyn Fn(usize) + Sync)) {
        job(0);
    }
}

/// Calls its second argument with that many bytes from a cache line on, unless memory has run out.
pub type LendScratch = fn(usize, &mut dyn FnMut(&mut [u8]));

/// What one call of a kernel may use.
pub struct Resources<'a> {
    /// Where threads come from.
    pub pool: &'a dyn ThreadPool,
    /// Working memory: what all workers share, and then the caller's own.
    pub scratch: Scratch<'a>,
    /// Where a helper gets its working memory as it joins. Without this all come out of `scratch`,
    /// and no more workers run than that has room for.
    pub helper_scratch: Option<LendScratch>,
}

/// How many tasks have been taken from a run of them.
#[derive(Default)]
#[repr(align(64))]
struct Queue(AtomicUsize);

impl<'a> Resources<'a> {
    /// The calling thread, and `scratch`.
    pub fn alone(scratch: Scratch<'a>) -> Self {
        Resources { pool: &Serial, scratch, helper_scratch: None }
    }

    /// The same resources, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Resources<'_> {
        Resources { scratch: self.scratch.reborrow(), ..*self }
    }

    /// How many threads are worth using on about `cycles` of work.
    #[inline]
    pub(crate) fn workers_for(&self, cycles: usize) -> usize {
        match cycles / tuning::CYCLES_PER_WORKER {
            0 | 1 => 1,
            useful => useful.min(self.pool.threads()).max(1),
        }
    }

    /// Runs `job` on up to `workers` threads, each with `bytes` of scratch of its own. Between them
    /// the jobs' [`Tasks`] yield every number below `tasks` exactly once.
    pub fn share(
        &mut self,
        workers: usize,
        tasks: usize,
        bytes: usize,
        job: &(dyn Fn(Tasks<'_>, Scratch<'_>) + Sync),
    ) {
        let job = |tasks: Tasks<'_>, scratch: Scratch<'_>| {
            let _fence = Fence;
            job(tasks, scratch);
        };
        let bytes = room::<u8>(bytes);
        let lender = self.helper_scratch;
        let fitting = self.scratch.bytes().checked_div(bytes).filter(|_| lender.is_none());
        let workers = workers.min(tasks).min(fitting.unwrap_or(usize::MAX));
        if workers <= 1 {
            if tasks > 0 {
                job(Tasks(Supply::Alone(0..tasks)), self.scratch.reborrow());
            }
            return;
        }
        let queues: [Queue; tuning::TASK_QUEUES] = Default::default();
        let queues = &queues[..workers.min(tuning::TASK_QUEUES)];
        let unclaimed = Mutex::new(self.scratch.reborrow());
        self.pool.fork(workers, &|worker| {
            let visits = worker % workers..worker % workers + queues.len();
            let mut work = |bytes: &mut [u8]| {
                job(
                    Tasks(Supply::Dealt { queues, tasks, visits: visits.clone() }),
                    Scratch::new(bytes),
                )
            };
            match lender {
                _ if bytes == 0 => work(&mut []),
                Some(lend) if worker > 0 => lend(bytes, &mut work),
                _ => {
                    let own = unclaimed.lock().unwrap_or_else(PoisonError::into_inner).take(bytes);
                    work(own);
                }
            }
        });
    }

    /// Cuts `output` into chunks of `chunk_len`, and calls `job` with the number and the elements of
    /// each. The whole work is about `cycles`, and each call has `scratch_bytes`.
    pub(crate) fn for_each_chunk(
        &mut self,
        output: SliceMut<'_>,
        chunk_len: usize,
        cycles: usize,
        scratch_bytes: usize,
        job: &(dyn Fn(usize, SliceMut<'_>, Scratch<'_>) + Sync),
    ) {
        let len = output.len();
        let chunk_len = chunk_len.max(1);
        let output = SharedOutput::new(output);
        let workers = self.workers_for(cycles);
        self.share(workers, len.div_ceil(chunk_len), scratch_bytes, &|tasks, mut scratch| {
            for task in tasks {
                // SAFETY: each task has a chunk of its own.
                job(task, unsafe { output.part(block(len, chunk_len, task)) }, scratch.reborrow());
            }
        });
    }
}

/// The tasks that one worker gets.
pub struct Tasks<'a>(Supply<'a>);

enum Supply<'a> {
    Alone(Range<usize>),
    /// Each queue is a run of neighbouring tasks, so a worker streams through memory. When its own
    /// queue is empty it helps with the others.
    Dealt {
        queues: &'a [Queue],
        tasks: usize,
        /// The queues that this worker has still to empty, modulo their number.
        visits: Range<usize>,
    },
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        match &mut self.0 {
            Supply::Alone(tasks) => tasks.next(),
            Supply::Dealt { queues, tasks, visits } => {
                while visits.start < visits.end {
                    let queue = visits.start % queues.len();
                    let taken = queues[queue].0.fetch_add(1, Relaxed);
                    if let Some(task) = part(*tasks, queues.len(), queue).nth(taken) {
                        return Some(task);
                    }
                    visits.start += 1;
                }
                None
            }
        }
    }
}
