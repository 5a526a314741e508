//! Pooling.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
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
#[derive(Clone, Debug)]
pub(crate) enum Pooling {
    Max { windows: Windows, dilation: Option<Vec<usize>> },
    Average { windows: Windows, counts_padding: bool },
    AdaptiveAverage { output: Vec<usize> },
}

#[derive(Clone, Debug)]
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

    /// The element of `values` where each window has the first maximum of `input`. The result has `dims`.
    pub fn at_maxima(
        &self,
        dilation: Option<&[usize]>,
        input: &Tensor,
        values: &Tensor,
        dims: &[usize],
    ) -> Result<Tensor> {
        let mut maxima = input.clone();
        let mut picked = values.clone();
        for (index, &kernel) in self.kernel.iter().enumerate().rev() {
            let axis = 2 + index;
            let stride = self.stride.as_ref().map_or(kernel, |stride| stride[index]);
            let padding = self.padding.as_ref().map_or(0, |padding| padding[index]);
            let dilation = dilation.map_or(1, |dilation| dilation[index]);
            let taps = Tensor::of_integers(&[dims[axis], kernel], |taps| {
                for (window, taps) in taps.chunks_mut(kernel).enumerate() {
                    let positions = (0..kernel)
                        .filter_map(|tap| (window * stride + tap * dilation).checked_sub(padding));
                    // Taps in the padding give way to later copies of the others.
                    let inside = positions.filter(|&position| position < input.dims()[axis]);
                    taps.fill(0);
                    taps.iter_mut()
                        .zip(inside.cycle())
                        .for_each(|(tap, position)| *tap = position as i64);
                }
            })?;
            let chosen;
            (maxima, chosen) = maxima.index_select(axis, &taps)?.max_along(axis + 1, false)?;
            picked = picked
                .index_select(axis, &taps)?
                .gather(axis + 1, &chosen.unsqueeze(axis + 1)?)?
                .squeeze(axis + 1)?;
        }
        Ok(picked)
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

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        matches!(self, Pooling::Max { .. })
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let input = inputs[0];
        let plan = self.problem(input.desc()).forward().plan_for_images(input.desc())?;
        let result = Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?;
        Ok((vec![result], matches!(self, Pooling::Max { .. }).then(|| input.detach())))
    }

    fn backward(&self, input: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            let op = PoolGradient { of: self.clone(), input: step.input_desc(0).clone() };
            match is_recording() {
                true => apply(op, &Vec::from_iter([step.gradient()].into_iter().chain(input))),
                false => op.compute(step.gradient(), input.as_ref()),
            }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The backward pass of a pooling of a tensor in this layout. That of a maximum has the tensor as a second input.
#[derive(Debug)]
struct PoolGradient {
    of: Pooling,
    input: MemoryDesc,
}

impl PoolGradient {
    fn compute(&self, gradient: &Tensor, input: Option<&Tensor>) -> Result<Tensor> {
        let plan = self.of.problem(&self.input).backward().dst(gradient.desc()).plan()?;
        Tensor::written(plan.diff_src_desc(), |diff| {
            plan.execute(input.map(Tensor::view).transpose()?, gradient.view()?, diff)
        })
    }
}

impl Op for PoolGradient {
    /// The input of a maximum.
    type Saved = Option<Tensor>;

    fn name(&self) -> &'static str {
        "input gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let input = inputs.get(1).copied();
        Ok((vec![self.compute(inputs[0], input)?], input.cloned()))
    }

    fn backward(&self, input: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| match (&self.of, input) {
            (Pooling::Max { windows, dilation }, Some(input)) => {
                windows.at_maxima(dilation.as_deref(), input, step.gradient(), step.input_dims(0))
            }
            _ => step.gradient().pool(self.of.clone()),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        matches!(self.of, Pooling::Max { .. }).into()
    }
}
