//! Losses. Each is an f32 scalar, whatever the type of its input.

use crate::autograd::{Derivative, Tensor, operation};
use crate::error::{Result, ensure, error, try_collect};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// The mean cross-entropy of logits `[N, C, …]` against the class of each of their `N × …` samples.
    pub fn cross_entropy(&self, targets: &[usize]) -> Result<Tensor> {
        operation("cross_entropy", &[self], || {
            let (dims, dtype, count) = (self.dims(), self.dtype(), targets.len());
            let fits = dims.len() >= 2 && dims[0] * dims[2..].iter().product::<usize>() == count;
            ensure!(
                fits,
                ShapeMismatch,
                "targets",
                "one for each sample of logits [N, C, …] {dims:?}",
                "{count}"
            );
            if let Some(target) = targets.iter().find(|&&target| target >= dims[1]) {
                return Err(error!(
                    InvalidArgument,
                    "targets", "classes of the logits {dims:?}", "{target}"
                ));
            }
            let desc = MemoryDesc::channels_last(dims, DType::F32)?;
            let logs = self.in_layout(&desc)?.log_softmax(1)?.in_layout(&desc)?;
            let places =
                targets.iter().enumerate().map(|(sample, target)| sample * dims[1] + target);
            let places = try_collect("targets", places)?;
            let memory = logs.memory()?;
            let loss =
                -places.iter().map(|&place| f64::from(memory[place])).sum::<f64>() / count as f64;
            let derivative = Derivative::new(move |gradient, _| {
                let mut diff = logs.exp()?;
                let memory = diff.exclusive().expect("it was just computed").data.f32s();
                // Subnormal probabilities would slow down every product that the gradient enters.
                for probability in memory.iter_mut() {
                    *probability = if probability.is_subnormal() { 0.0 } else { *probability };
                }
                places.iter().for_each(|&place| memory[place] -= 1.0);
                (diff * (gradient.item()? / count as f32))?.to_dtype(dtype)
            });
            Ok((Tensor::full([], loss as f32)?, derivative))
        })
    }

    /// The mean squared difference from a `target` of the same dims.
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        let (dims, given) = (self.dims(), target.dims());
        if dims != given {
            return Err(error!(ShapeMismatch, "target", "the input's dims {dims:?}", "{given:?}")
                .during("mse_loss"));
        }
        self.to_dtype(DType::F32)?.sub(&target.to_dtype(DType::F32)?)?.powf(2.0)?.mean()
    }
}
