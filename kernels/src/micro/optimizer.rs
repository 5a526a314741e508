//! Optimizer steps, each in one pass over its tensors, which all have one length.
//!
//! Where the gradient stays zero, running means and decaying weights shrink until rounding holds them
//! at a subnormal number, and each product with one costs an Intel core over a hundred cycles. So they
//! become zero before they get there.

use super::math::flushed;
use crate::simd::{Access, Simd, Vector, entry};

/// The smallest mean gradient, velocity or decaying weight that is kept. Its product with a learning
/// rate or a weight decay is still a normal number.
const MIN_KEPT: f32 = 1e-30;

/// The smallest mean square that is kept. Only a beta multiplies it, and its root is what counts, so it
/// goes as low as it can.
const MIN_KEPT_SQUARE: f32 = 2.0 * f32::MIN_POSITIVE;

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

/// A step of Adam.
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
    /// The multiple of the weights that is added to the gradient.
    pub l2_penalty: f32,
    /// The number of this step, from 1.
    pub step: f64,
}

/// Each updates the weights and its state in place. SGD's velocity may be empty.
pub(crate) struct Kernels {
    pub sgd: fn(Sgd, weights: &mut [f32], gradient: &[f32], velocity: &mut [f32]),
    pub adamw: AdamWFn,
}

type AdamWFn =
    fn(&AdamW, weights: &mut [f32], gradient: &[f32], means: &mut [f32], squares: &mut [f32]);

impl Kernels {
    pub const fn new<S: Simd>() -> Kernels {
        Kernels {
            sgd: entry!(S, sgd::<S>, step, weights, gradient, velocity),
            adamw: entry!(S, adamw::<S>, step, weights, gradient, means, squares),
        }
    }
}

#[inline(always)]
fn sgd<S: Simd>(simd: S, sgd: Sgd, weights: &mut [f32], gradient: &[f32], velocity: &mut [f32]) {
    let momentum = simd.splat(sgd.momentum);
    let mut velocities = velocity.chunks_mut(S::LANES);
    for (weights, gradient) in weights.chunks_mut(S::LANES).zip(gradient.chunks(S::LANES)) {
        let mut old = f32::read(simd, weights);
        let mut step = f32::read(simd, gradient);
        if sgd.weight_decay != 0.0 {
            old = flushed(simd, old, MIN_KEPT);
            step = old.mul_add(simd.splat(sgd.weight_decay), step);
        }
        if let Some(velocity) = velocities.next() {
            let new = f32::read(simd, velocity).mul_add(momentum, step);
            f32::write(simd, velocity, flushed(simd, new, MIN_KEPT));
            step = if sgd.nesterov { new.mul_add(momentum, step) } else { new };
        }
        f32::write(simd, weights, step.mul_add(simd.splat(-sgd.rate), old));
    }
}

#[inline(always)]
fn adamw<S: Simd>(
    simd: S,
    adam: &AdamW,
    weights: &mut [f32],
    gradient: &[f32],
    means: &mut [f32],
    squares: &mut [f32],
) {
    let [beta1, beta2] = adam.betas;
    let kept = (1.0 - adam.rate * adam.weight_decay) as f32;
    let min_weight = if kept < 1.0 || adam.l2_penalty != 0.0 { MIN_KEPT } else { 0.0 };
    let step_size = simd.splat((-adam.rate / (1.0 - beta1.powf(adam.step))) as f32);
    let root_scale = simd.splat((1.0 - beta2.powf(adam.step)).sqrt().recip() as f32);
    let epsilon = simd.splat(adam.epsilon as f32);
    let mean_share = simd.splat((1.0 - beta1) as f32);
    let square_share = simd.splat((1.0 - beta2) as f32);
    let square_kept = simd.splat(beta2 as f32);
    let min_square = simd.splat(MIN_KEPT_SQUARE);

    let len = weights.len();
    assert!([gradient.len(), means.len(), squares.len()] == [len; 3]);
    for vector in 0..len.div_ceil(S::LANES) {
        let at = vector * S::LANES;
        let lanes = len - at;
        // SAFETY: all four slices have `lanes` elements from `at` on.
        unsafe {
            let weights = weights.as_mut_ptr().add(at);
            let means = means.as_mut_ptr().add(at);
            let squares = squares.as_mut_ptr().add(at);
            let mut gradient = f32::load_up_to(simd, gradient.as_ptr().add(at), lanes);
            let weight = f32::load_up_to(simd, weights, lanes) * simd.splat(kept);
            if adam.l2_penalty != 0.0 {
                gradient = weight.mul_add(simd.splat(adam.l2_penalty), gradient);
            }
            let mean = f32::load_up_to(simd, means, lanes);
            let square = f32::load_up_to(simd, squares, lanes) * square_kept;

            let mean = (gradient - mean).mul_add(mean_share, mean);
            let square = (gradient * square_share).mul_add(gradient, square);
            // With a tiny epsilon, a mean square that was dropped must not make the step huge.
            let step = mean / square.at_least(min_square).sqrt().mul_add(root_scale, epsilon);
            let weight = step.mul_add(step_size, weight);

            f32::store_up_to(simd, weights, lanes, flushed(simd, weight, min_weight));
            f32::store_up_to(simd, means, lanes, flushed(simd, mean, MIN_KEPT));
            f32::store_up_to(simd, squares, lanes, square.if_less(min_square, simd.zero(), square));
        }
    }
}
