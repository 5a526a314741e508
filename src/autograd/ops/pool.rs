//! Pooling.

use crate::Result;
use crate::autograd::{Derivative, Tensor, operation};
use crate::primitive::Pool;

impl Tensor {
    /// `problem` is for this tensor. `is_max` says that its gradient reads the input.
    pub(crate) fn pool(&self, name: &'static str, is_max: bool, problem: Pool) -> Result<Tensor> {
        operation(name, &[self], || {
            let (plan, input) = (problem.forward().plan()?, is_max.then(|| self.detach()));
            let derivative = Derivative::new(move |gradient, _| {
                let plan = problem.backward().dst(gradient.desc()).plan()?;
                Tensor::written(plan.diff_src_desc(), |diff| {
                    plan.execute(
                        input.as_ref().map(Tensor::view).transpose()?,
                        gradient.view()?,
                        diff,
                    )
                })
            });
            Ok((
                Tensor::written(plan.dst_desc(), |dst| plan.execute(self.view()?, dst))?,
                derivative,
            ))
        })
    }

    /// The largest of each window, where windows do not overlap. The layer has more options.
    pub fn max_pool(&self, kernel: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool("max_pool", true, Pool::max(self.desc(), kernel))
    }

    /// The average of each window, likewise.
    pub fn avg_pool(&self, kernel: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool("avg_pool", false, Pool::average(self.desc(), kernel))
    }

    /// Averages that bring the spatial axes to the sizes `output`.
    pub fn adaptive_avg_pool(&self, output: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool("adaptive_avg_pool", false, Pool::adaptive_average(self.desc(), output))
    }
}
