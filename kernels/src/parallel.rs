//! Spreads tasks over borrowed threads.
//!
//! A [`ThreadPool`] only lends threads. Tasks and scratch are handed out here, each exactly once, so the
//! kernels' disjoint writes do not depend on the pool behaving well.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::SliceMut;
use crate::data::Shared;
use crate::scratch::{Scratch, room};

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

/// A worker must have this many cycles of work to pay for waking it (about 5 microseconds).
pub(crate) const CYCLES_PER_WORKER: usize = 16_000;

/// Tasks are dealt into at most this many queues. Workers beyond that share them.
const QUEUES: usize = 16;

#[derive(Default)]
#[repr(align(64))]
struct Queue(AtomicUsize);

impl Resources<'_> {
    /// The same resources, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Resources<'_> {
        Resources { scratch: self.scratch.reborrow(), ..*self }
    }

    /// How many threads are worth using on about `cycles` of work.
    #[inline]
    pub(crate) fn workers_for(&self, cycles: usize) -> usize {
        match cycles / CYCLES_PER_WORKER {
            0 | 1 => 1,
            most => most.min(self.pool.threads()).max(1),
        }
    }

    /// Runs `job` on up to `workers` threads, each with `bytes` of scratch of its own. Between them
    /// the jobs' [`Tasks`] yield every number below `tasks` exactly once.
    pub(crate) fn share(
        &mut self,
        workers: usize,
        tasks: usize,
        bytes: usize,
        job: &(dyn Fn(Tasks<'_>, Scratch<'_>) + Sync),
    ) {
        let job = |tasks: Tasks<'_>, scratch: Scratch<'_>| {
            let _fence = crate::simd::Fence;
            job(tasks, scratch);
        };
        let bytes = room::<u8>(bytes);
        let lender = self.helper_scratch;
        let fitting = self.scratch.len().checked_div(bytes).filter(|_| lender.is_none());
        let workers = workers.min(tasks).min(fitting.unwrap_or(usize::MAX));
        if workers <= 1 {
            if tasks > 0 {
                job(Tasks::Alone(0..tasks), self.scratch.reborrow());
            }
            return;
        }
        let queues: [Queue; QUEUES] = Default::default();
        let queues = &queues[..workers.min(QUEUES)];
        let unclaimed = Mutex::new(self.scratch.reborrow());
        self.pool.fork(workers, &|worker| {
            let visits = worker % workers..worker % workers + queues.len();
            let mut work = |bytes: &mut [u8]| {
                job(
                    Tasks::Dealt(Dealt { queues, tasks, visits: visits.clone() }),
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
}

impl Resources<'_> {
    /// Cuts `output` into runs of `size`, and calls `job` with the number and the elements of each.
    /// The work is about `cycles`, and each call has `bytes` of scratch.
    pub(crate) fn for_each_run(
        &mut self,
        output: SliceMut<'_>,
        size: usize,
        [cycles, bytes]: [usize; 2],
        job: &(dyn Fn(usize, SliceMut<'_>, Scratch<'_>) + Sync),
    ) {
        let (len, size, output) = (output.as_slice().len(), size.max(1), Shared::new(output));
        self.share(self.workers_for(cycles), len.div_ceil(size), bytes, &|tasks, mut scratch| {
            for task in tasks {
                // SAFETY: each task has a run of its own.
                job(task, unsafe { output.part(block(len, size, task)) }, scratch.reborrow());
            }
        });
    }
}

/// The tasks that one worker gets.
pub(crate) enum Tasks<'a> {
    Alone(Range<usize>),
    Dealt(Dealt<'a>),
}

/// Each queue is a run of neighbouring tasks, so a worker streams through memory. When its own
/// queue is empty it helps with the others.
pub(crate) struct Dealt<'a> {
    queues: &'a [Queue],
    tasks: usize,
    visits: Range<usize>,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let Dealt { queues, tasks, visits } = match self {
            Tasks::Alone(tasks) => return tasks.next(),
            Tasks::Dealt(dealt) => dealt,
        };
        while visits.start < visits.end {
            let queue = visits.start % queues.len();
            let mut run = part(*tasks, queues.len(), queue);
            if let Some(task) = run.nth(queues[queue].0.fetch_add(1, Relaxed)) {
                return Some(task);
            }
            visits.start += 1;
        }
        None
    }
}

/// Part `index` of `0..len` cut into `parts` runs whose lengths differ by at most one.
#[inline]
pub(crate) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, longer) = (len / parts, len % parts);
    let start = index * size + index.min(longer);
    start..start + size + usize::from(index < longer)
}

/// Block `index` of `0..len` cut into runs of `size`.
#[inline]
pub(crate) fn block(len: usize, size: usize, index: usize) -> Range<usize> {
    (index * size).min(len)..((index + 1) * size).min(len)
}

/// `range` cut into runs of `size`.
#[inline]
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let run = start..range.end.min(start.saturating_add(size));
        start = run.end;
        (!run.is_empty()).then_some(run)
    })
}

/// The smallest multiple of `unit` that cuts `len` into as few blocks as `limit` does.
pub(crate) fn even_block(len: usize, limit: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs every other one of the workers that it is asked for.
    struct Patchy;

    impl ThreadPool for Patchy {
        fn threads(&self) -> usize {
            64
        }

        fn fork(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
            std::thread::scope(|scope| {
                (0..workers).step_by(2).for_each(|worker| drop(scope.spawn(move || job(worker))))
            });
        }
    }

    #[test]
    fn every_task_runs_once_whoever_comes_and_whatever_memory_they_get() {
        let lenders: [Option<LendScratch>; 3] =
            [None, Some(|bytes, work| work(&mut vec![0; bytes + 63])), Some(|_, _| ())];
        for helper_scratch in lenders {
            for (workers, tasks) in [(2, 1), (2, 7), (5, 100), (20, 33)] {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                let mut bytes = vec![0; if helper_scratch.is_some() { 127 } else { 64 * 21 }];
                let scratch = Scratch::new(&mut bytes);
                let mut resources = Resources { pool: &Patchy, scratch, helper_scratch };
                resources.share(workers, tasks, 64, &|tasks, scratch| {
                    assert!(scratch.len() >= 64);
                    tasks.for_each(|task| _ = runs[task].fetch_add(1, Relaxed));
                });
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        }
    }
}
