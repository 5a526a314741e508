//! Optimizer steps, each in one pass over its tensors, which all have one length.

use crate::Cpu;
pub use crate::micro::optimizer::{AdamW, Sgd};

impl Sgd {
    /// Updates `weights`, and `velocity` unless it is empty.
    pub fn step(self, cpu: Cpu, weights: &mut [f32], gradient: &[f32], velocity: &mut [f32]) {
        assert!(weights.len() == gradient.len());
        (cpu.f32_passes().optimizer.sgd)(self, weights, gradient, velocity);
    }
}

impl AdamW {
    /// Updates `weights`, and the running means of the gradient and of its square.
    pub fn step(
        self,
        cpu: Cpu,
        weights: &mut [f32],
        gradient: &[f32],
        means: &mut [f32],
        squares: &mut [f32],
    ) {
        (cpu.f32_passes().optimizer.adamw)(&self, weights, gradient, means, squares);
    }
}
