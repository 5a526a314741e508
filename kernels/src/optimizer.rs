//! Optimizer steps, each in one pass over its tensors, which all have one length.
//!
//! Where the gradient stays zero, running means and decaying weights shrink until rounding holds them
//! at a subnormal number, and each product with one costs an Intel core over a hundred cycles. So they
//! become zero before they get there.

use crate::Cpu;
use crate::simd::{Simd, Vector, dispatch, math};

/// The smallest mean gradient, velocity or decaying weight that is kept. Its product with a learning
/// rate or a weight decay is still a normal number.
const MIN_KEPT: f32 = 1e-30;

/// The smallest mean square that is kept. Only a beta multiplies it, and its root is what counts, so it
/// goes as low as it can.
const MIN_KEPT_SQUARE: f32 = 2.0 * f32::MIN_POSITIVE;

/// `x`, or zero if its magnitude is below `minimum`.
#[inline(always)]
fn flushed<S: Simd>(simd: S, x: S::V, minimum: f32) -> S::V {
    math::abs(simd, x).if_less(simd.splat(minimum), simd.zero(), x)
}

/// A step of stochastic gradient descent.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    /// The learning rate.
    pub rate: f32,
    /// The factor of the velocity so far.
    pub momentum: f32,
    /// The multiple of the weights that is added to the gradient.
    pub weight_decay: f32,
    /// Whether to step from where the velocity leads.
    pub nesterov: bool,
}

impl Sgd {
    /// Updates `weights`, and `velocity` unless it is empty.
    pub fn step(self, cpu: Cpu, weights: &mut [f32], gradient: &[f32], velocity: &mut [f32]) {
        assert!(weights.len() == gradient.len());
        dispatch!(cpu, simd => simd.enter(
            #[inline(always)]
            move || {
                let (lanes, momentum) = (simd.lanes(), simd.splat(self.momentum));
                let mut velocities = velocity.chunks_mut(lanes);
                for (weights, gradient) in weights.chunks_mut(lanes).zip(gradient.chunks(lanes)) {
                    let (mut old, mut step) = (simd.read(weights), simd.read(gradient));
                    if self.weight_decay != 0.0 {
                        old = flushed(simd, old, MIN_KEPT);
                        step = old.mul_add(simd.splat(self.weight_decay), step);
                    }
                    if let Some(velocity) = velocities.next() {
                        let new = simd.read(velocity).mul_add(momentum, step);
                        simd.write(velocity, flushed(simd, new, MIN_KEPT));
                        step = if self.nesterov { new.mul_add(momentum, step) } else { new };
                    }
                    simd.write(weights, step.mul_add(simd.splat(-self.rate), old));
                }
            }
        ));
    }
}

/// A step of Adam with decoupled weight decay.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    /// The learning rate.
    pub rate: f64,
    /// The factors of the two running means.
    pub betas: [f64; 2],
    /// Added to the root of the second.
    pub epsilon: f64,
    /// The share of the weights that a step at rate 1 removes.
    pub weight_decay: f64,
    /// The number of this step, from 1.
    pub step: f64,
}

impl AdamW {
    /// Updates `weights`, and the running means of the gradient and of its square.
    pub fn step(
        self,
        cpu: Cpu,
        weights: &mut [f32],
        gradient: &[f32],
        [means, squares]: [&mut [f32]; 2],
    ) {
        assert!([gradient.len(), means.len(), squares.len()] == [weights.len(); 3]);
        let [first, second] = self.betas.map(|beta| 1.0 - beta.powf(self.step));
        let [kept, size, root_scale, epsilon, first_share, second_share, second_kept] = [
            1.0 - self.rate * self.weight_decay,
            -self.rate / first,
            second.sqrt().recip(),
            self.epsilon,
            1.0 - self.betas[0],
            1.0 - self.betas[1],
            self.betas[1],
        ]
        .map(|value| value as f32);
        let min_weight = if kept < 1.0 { MIN_KEPT } else { 0.0 };
        dispatch!(cpu, simd => simd.enter(
            #[inline(always)]
            move || {
                let lanes = simd.lanes();
                let state = means.chunks_mut(lanes).zip(squares.chunks_mut(lanes));
                for ((weights, gradient), (means, squares)) in
                    weights.chunks_mut(lanes).zip(gradient.chunks(lanes)).zip(state)
                {
                    let (gradient, mean, square) =
                        (simd.read(gradient), simd.read(means), simd.read(squares));
                    let mean = (gradient - mean).mul_add(simd.splat(first_share), mean);
                    let square =
                        (gradient * simd.splat(second_share)).mul_add(gradient, square * simd.splat(second_kept));
                    let min_square = simd.splat(MIN_KEPT_SQUARE);
                    simd.write(means, flushed(simd, mean, MIN_KEPT));
                    simd.write(squares, square.if_less(min_square, simd.zero(), square));
                    // With a tiny epsilon, a mean square that was dropped must not make the step huge.
                    let root = square.at_least(min_square).sqrt();
                    let step = mean / root.mul_add(simd.splat(root_scale), simd.splat(epsilon));
                    let new = step.mul_add(simd.splat(size), simd.read(weights) * simd.splat(kept));
                    simd.write(weights, flushed(simd, new, min_weight));
                }
            }
        ));
    }
}
