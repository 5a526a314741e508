//! Tasks are handed out exactly once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::{LendScratch, Resources, Scratch, ThreadPool};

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
                assert!(scratch.bytes() >= 64);
                tasks.for_each(|task| _ = runs[task].fetch_add(1, Relaxed));
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }
}
