//! Learning rates that follow the number of the step.

use std::f64::consts::PI;

/// A learning rate for each step. It has no state, so a resumed run needs only the step's number.
///
/// ```
/// use anydnn::optim::{Optimizer, Schedule, Sgd};
/// # let weights = [anydnn::autograd::Parameter::new(&anydnn::Tensor::ones([])?)?];
///
/// let schedule = Schedule::cosine(0.1, 0.0, 110).warm_up(10);
/// assert_eq!([0, 9, 60, 110].map(|step| schedule.at(step) as f32), [0.01, 0.1, 0.05, 0.0]);
///
/// let mut optimizer = Sgd::builder(0.1).build(weights)?;
/// for step in 0..110 {
///     optimizer.set_learning_rate(schedule.at(step));
///     optimizer.step()?;
/// }
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    peak: f64,
    warm_up: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug)]
enum Decay {
    Step { every: u64, factor: f64 },
    Linear { last: f64, steps: u64 },
    Cosine { last: f64, steps: u64 },
}

impl Schedule {
    /// Always `rate`.
    pub fn constant(rate: f64) -> Schedule {
        Schedule::step(rate, 1, 1.0)
    }

    /// `rate`, multiplied by `factor` after `every` so many steps, or never if that is 0: PyTorch's `StepLR`.
    pub fn step(rate: f64, every: u64, factor: f64) -> Schedule {
        Schedule { peak: rate, warm_up: 0, decay: Decay::Step { every, factor } }
    }

    /// A straight line from `rate` to `last`, which it reaches at step number `steps`, and then keeps.
    pub fn linear(rate: f64, last: f64, steps: u64) -> Schedule {
        Schedule { peak: rate, warm_up: 0, decay: Decay::Linear { last, steps } }
    }

    /// The same along half a cosine: PyTorch's `CosineAnnealingLR`.
    pub fn cosine(rate: f64, last: f64, steps: u64) -> Schedule {
        Schedule { peak: rate, warm_up: 0, decay: Decay::Cosine { last, steps } }
    }

    /// Rises evenly to the first rate in this many steps. The decay begins after them, and ends when it would have.
    pub fn warm_up(self, steps: u64) -> Schedule {
        Schedule { warm_up: steps, ..self }
    }

    /// The rate of a step, which is counted from 0.
    pub fn at(&self, step: u64) -> f64 {
        let Schedule { peak, warm_up, decay } = *self;
        let Some(since) = step.checked_sub(warm_up) else {
            return peak * (step + 1) as f64 / warm_up as f64;
        };
        let done =
            |steps: u64| if step >= steps { 1.0 } else { since as f64 / (steps - warm_up) as f64 };
        match decay {
            Decay::Step { every, factor } => {
                peak * factor.powf(since.checked_div(every).unwrap_or(0) as f64)
            }
            Decay::Linear { last, steps } => last + (peak - last) * (1.0 - done(steps)),
            Decay::Cosine { last, steps } => {
                last + (peak - last) * (1.0 + (PI * done(steps)).cos()) / 2.0
            }
        }
    }
}
