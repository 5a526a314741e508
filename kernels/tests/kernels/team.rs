//! A caller and its helpers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anydnn_kernels::{Helper, Team};

/// About as long as a caller waits for its helpers before it sleeps.
const PATIENCE: Duration = Duration::from_millis(2);

fn on_a_new_thread(helper: Helper) {
    thread::spawn(|| helper.serve());
}

/// Lets nobody through until `count` threads have come.
fn meet(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    let start = Instant::now();
    while arrived.load(SeqCst) < count {
        assert!(start.elapsed() < Duration::from_secs(60));
        thread::yield_now();
    }
}

#[test]
fn every_seat_is_filled_once_and_the_caller_has_the_first() {
    let (team, caller) = (Team::new(on_a_new_thread), thread::current().id());
    for workers in [2, 9, 3, 1, 20] {
        let (arrived, seats) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        team.fork(workers, &|seat| {
            meet(&arrived, workers);
            assert_eq!(seat == 0, thread::current().id() == caller);
            // The caller must sleep through this.
            thread::sleep(if seat == 1 { 5 * PATIENCE } else { Duration::ZERO });
            seats.lock().unwrap().push(seat);
        });
        let mut seats = seats.into_inner().unwrap();
        seats.sort();
        assert_eq!(seats, Vec::from_iter(0..workers));
    }
}

#[test]
fn helpers_that_never_start_neither_stall_nor_pile_up() {
    static QUEUE: Mutex<Vec<Helper>> = Mutex::new(Vec::new());
    let (team, calls) =
        (Team::new(|helper| QUEUE.lock().unwrap().push(helper)), &AtomicUsize::new(0));
    (0..100).for_each(|_| team.fork(8, &|_| _ = calls.fetch_add(1, SeqCst)));
    let queue = std::mem::take(&mut *QUEUE.lock().unwrap());
    assert_eq!(queue.len(), 7);
    thread::spawn(|| queue.into_iter().for_each(Helper::serve)).join().unwrap();
    assert_eq!(calls.load(SeqCst), 100);
}

#[test]
fn a_panic_on_either_side_reaches_the_caller_after_all_have_left() {
    let team = Team::new(on_a_new_thread);
    for failing in [0, 1, 2] {
        let (arrived, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            team.fork(2, &|seat| {
                meet(&arrived, 2);
                assert!(seat != failing);
                thread::sleep(PATIENCE);
                finished.fetch_add(1, SeqCst);
            })
        }));
        let expected = if failing < 2 { (true, 1) } else { (false, 2) };
        assert_eq!((outcome.is_err(), finished.into_inner()), expected);
    }
}

#[test]
fn a_fork_inside_a_fork_runs_alone() {
    thread_local!(static TEAM: Team = Team::new(drop));
    let calls = AtomicUsize::new(0);
    let inner = |_| _ = calls.fetch_add(1, SeqCst);
    TEAM.with(|team| team.fork(4, &|_| TEAM.with(|team| team.fork(4, &inner))));
    assert_eq!(calls.into_inner(), 1);
}
