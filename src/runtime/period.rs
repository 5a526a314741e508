//! The clock by which unused memory expires.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;

use crate::runtime::clock::Instant;

/// Memory that goes unused for a whole period is given back. Touching it anew costs about half a
/// second for each gigabyte, so a shorter one would slow down training with long steps.
const LENGTH: Duration = Duration::from_secs(10);

/// Tells the users of some memory when to give back what has gone unused. No thread watches it.
pub struct Period {
    start: Mutex<Option<Instant>>,
}

/// True for a thread's first call, and then one in 32: reading the clock at every call would slow
/// tiny products. Stepping by the golden ratio keeps a loop from always picking the same caller.
#[inline]
fn is_sampled() -> bool {
    thread_local!(static PHASE: Cell<u32> = const { Cell::new(0) });
    PHASE.replace(PHASE.get().wrapping_add(0x9e37_79b9)) < u32::MAX / 32
}

impl Period {
    pub const fn new() -> Period {
        Period { start: Mutex::new(None) }
    }

    /// True for one caller in each period, soon after its end. That starts the next.
    #[inline]
    pub fn has_ended(&self) -> bool {
        is_sampled() && self.ends_at(Instant::now())
    }

    fn ends_at(&self, now: Instant) -> bool {
        let Ok(mut start) = self.start.try_lock() else { return false };
        let has_ended = now - *start.get_or_insert(now) >= LENGTH;
        if has_ended {
            *start = Some(now);
        }
        has_ended
    }
}

#[test]
fn a_period_ends_once() {
    let period = Period::new();
    let start = Instant::now();
    let ends = [0, 9, 10, 11, 19, 45].map(|at| period.ends_at(start + Duration::from_secs(at)));
    assert_eq!(ends, [false, false, true, false, false, true]);
}
