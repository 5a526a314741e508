//! Measures how long a call takes.

use std::time::{Duration, Instant};

/// Calls that are shorter than this are timed several at once, so that the clock does not count.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(20);

/// The times of single calls, in milliseconds.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Calls `call` to warm up, and then for about `duration` and at least three times.
    pub fn measure(&mut self, duration: Duration, mut call: impl FnMut()) {
        let mut time = |calls: u32| {
            let start = Instant::now();
            (0..calls).for_each(|_| call());
            start.elapsed()
        };
        time(1);
        let mut calls = 1;
        while time(calls) < SHORTEST_SAMPLE {
            calls *= 2;
        }
        let (start, before) = (Instant::now(), self.0.len());
        while start.elapsed() < duration || self.0.len() < before + 3 {
            self.0.push(time(calls).as_secs_f64() * 1e3 / f64::from(calls));
        }
    }

    /// Times each of `count` calls.
    pub fn measure_calls(&mut self, count: usize, mut call: impl FnMut()) {
        self.0.extend((0..count).map(|_| {
            let start = Instant::now();
            call();
            start.elapsed().as_secs_f64() * 1e3
        }));
    }

    /// How many times there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The shortest time.
    pub fn min(&self) -> f64 {
        self.0.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// The median time.
    pub fn median(&self) -> f64 {
        median(self.0.clone())
    }
}

/// The median of `values`, or NaN if there are none.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        len => (values[(len - 1) / 2] + values[len / 2]) / 2.0,
    }
}
