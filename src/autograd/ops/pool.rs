//! Pooling.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::op::{Inputs, Op};
use crate::memory::MemoryDesc;
use crate::primitive::Pool;

impl Tensor {
    pub(crate) fn pool(&self, pooling: Pooling) -> Result<Tensor> {
        apply(pooling, &[self])
    }

    /// The largest of each window, where windows do not overlap. The layer has more options.
    pub fn max_pool(&self, kernel: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool(Pooling::Max { windows: Windows::adjacent(kernel.as_ref()), dilation: None })
    }

    /// The average of each window, likewise.
    pub fn avg_pool(&self, kernel: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool(Pooling::Average {
            windows: Windows::adjacent(kernel.as_ref()),
            counts_padding: true,
        })
    }

    /// Averages that bring the spatial axes to the sizes `output`.
    pub fn adaptive_avg_pool(&self, output: impl AsRef<[usize]>) -> Result<Tensor> {
        self.pool(Pooling::AdaptiveAverage { output: output.as_ref().into() })
    }
}

/// Each list has a value for each spatial axis, and `None` is the primitive's default.
#[derive(Debug)]
pub(crate) enum Pooling {
    Max { windows: Windows, dilation: Option<Vec<usize>> },
    Average { windows: Windows, counts_padding: bool },
    AdaptiveAverage { output: Vec<usize> },
}

#[derive(Debug)]
pub(crate) struct Windows {
    pub kernel: Vec<usize>,
    pub stride: Option<Vec<usize>>,
    pub padding: Option<Vec<usize>>,
    pub ceil_mode: bool,
}

impl Windows {
    fn adjacent(kernel: &[usize]) -> Windows {
        Windows { kernel: kernel.into(), stride: None, padding: None, ceil_mode: false }
    }

    fn place(&self, mut problem: Pool) -> Pool {
        if let Some(stride) = &self.stride {
            problem = problem.stride(stride);
        }
        if let Some(padding) = &self.padding {
            problem = problem.padding(padding);
        }
        problem.ceil_mode(self.ceil_mode)
    }
}

impl Pooling {
    fn problem(&self, input: &MemoryDesc) -> Pool {
        match self {
            Pooling::Max { windows, dilation } => {
                let problem = windows.place(Pool::max(input, &windows.kernel));
                match dilation {
                    Some(dilation) => problem.dilation(dilation),
                    None => problem,
                }
            }
            Pooling::Average { windows, counts_padding } => windows
                .place(Pool::average(input, &windows.kernel))
                .count_include_pad(*counts_padding),
            Pooling::AdaptiveAverage { output } => Pool::adaptive_average(input, output),
        }
    }
}

impl Op for Pooling {
    /// The input, if the gradient must find the largest elements.
    type Saved = Option<Tensor>;

    fn name(&self) -> &'static str {
        match self {
            Pooling::Max { .. } => "max_pool",
            Pooling::Average { .. } => "avg_pool",
            Pooling::AdaptiveAverage { .. } => "adaptive_avg_pool",
        }
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let input = inputs[0];
        let plan = self.problem(input.desc()).forward().plan_for_images(input.desc())?;
        let result = Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?;
        Ok((vec![result], matches!(self, Pooling::Max { .. }).then(|| input.detach())))
    }

    fn backward(&self, input: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            let gradient = step.gradient();
            let plan = self.problem(step.input_desc(0)).backward().dst(gradient.desc()).plan()?;
            Tensor::written(plan.diff_src_desc(), |diff| {
                plan.execute(input.as_ref().map(Tensor::view).transpose()?, gradient.view()?, diff)
            })
        })
    }
}
