//! Reductions.

use super::integers;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::DType;
use crate::primitive::{self, ReduceOp};

impl Tensor {
    pub(super) fn reduce(
        &self,
        function: ReduceOp,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Tensor> {
        let op = Reduce { function, axes: Vec::new(), keep_dims };
        apply(Reduce { axes: self.axes_from_start(axes, op.name())?, ..op }, &[self])
    }

    /// The sum of all the elements, as a scalar. That of booleans is their count.
    pub fn sum(&self) -> Result<Tensor> {
        self.sum_over(Vec::from_iter(0..self.rank()), false)
    }

    /// The mean of all the elements, as a scalar.
    pub fn mean(&self) -> Result<Tensor> {
        self.mean_over(Vec::from_iter(0..self.rank()), false)
    }

    /// The sums along `axes`, which stay with size 1 if `keep_dims`.
    pub fn sum_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce(ReduceOp::Sum, axes.as_ref(), keep_dims)
    }

    /// The means along `axes`, which stay with size 1 if `keep_dims`.
    pub fn mean_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce(ReduceOp::Mean, axes.as_ref(), keep_dims)
    }

    /// The largest along `axes`, which stay with size 1 if `keep_dims`. Equal ones share the gradient.
    pub fn max_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce(ReduceOp::Max, axes.as_ref(), keep_dims)
    }

    /// The smallest along `axes`, likewise.
    pub fn min_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce(ReduceOp::Min, axes.as_ref(), keep_dims)
    }

    /// The largest of all the elements, as a scalar.
    pub fn max(&self) -> Result<Tensor> {
        self.max_over(Vec::from_iter(0..self.rank()), false)
    }

    /// The smallest of all the elements, as a scalar.
    pub fn min(&self) -> Result<Tensor> {
        self.min_over(Vec::from_iter(0..self.rank()), false)
    }

    /// Sums over the axes along which a tensor of `dims` was broadcast to this one.
    pub(super) fn sum_to(&self, dims: &[usize]) -> Result<Tensor> {
        if self.dims() == dims {
            return Ok(self.clone());
        }
        let leading = self.rank() - dims.len();
        let axes: Vec<usize> =
            (0..self.rank()).filter(|&axis| axis < leading || dims[axis - leading] == 1).collect();
        self.sum_over(axes, true)?.reshape(dims)
    }
}

#[derive(Debug)]
pub(crate) struct Reduce {
    pub function: ReduceOp,
    pub axes: Vec<usize>,
    pub keep_dims: bool,
}

impl Reduce {
    fn is_linear(&self) -> bool {
        matches!(self.function, ReduceOp::Sum | ReduceOp::Mean)
    }

    fn input_gradient(&self, input: Option<&Tensor>, step: &BackwardStep<'_>) -> Result<Tensor> {
        let dims = step.input_dims(0);
        let mut kept_dims = dims.to_vec();
        for &axis in &self.axes {
            kept_dims[axis] = 1;
        }
        let gradient = step.gradient();
        match self.function {
            ReduceOp::Sum => gradient.reshape(kept_dims)?.expand(dims),
            ReduceOp::Mean => {
                let count: usize = self.axes.iter().map(|&axis| dims[axis]).product();
                (gradient / count as f32)?.reshape(kept_dims)?.expand(dims)
            }
            ReduceOp::SumOfSquares => {
                step.as_input(0, input.expect("it was saved"))
                    * (gradient * 2.0)?.reshape(kept_dims)
            }
            ReduceOp::Max | ReduceOp::Min => {
                let gradient = gradient.reshape(kept_dims)?;
                let spread = |gradient: &Tensor| {
                    let problem =
                        primitive::Reduce::new(self.function, step.input_desc(0), &self.axes);
                    let plan = problem.backward().dst(gradient.desc()).plan()?;
                    Tensor::written(plan.diff_src_desc(), |diff| {
                        plan.execute(input.map(Tensor::view).transpose()?, gradient.view()?, diff)
                    })
                };
                // The share of the gradient that each element takes is a constant.
                if is_recording() {
                    spread(&gradient.ones_like()?) * gradient
                } else {
                    spread(&gradient)
                }
            }
        }
    }
}

impl Op for Reduce {
    /// The input, if the gradient must find the elements that were chosen.
    type Saved = Option<Tensor>;

    fn name(&self) -> &'static str {
        match self.function {
            ReduceOp::Sum => "sum",
            ReduceOp::Mean => "mean",
            ReduceOp::SumOfSquares => "sum of squares",
            ReduceOp::Max => "max",
            ReduceOp::Min => "min",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        if self.keep_dims { NameRule::LikeInput } else { NameRule::Reduced(&self.axes) }
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let input = inputs[0];
        let plan = |desc| primitive::Reduce::new(self.function, desc, &self.axes).forward().plan();
        let mut result = if input.dtype().is_float() {
            let plan = plan(input.desc())?;
            Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?
        } else {
            let checked = plan(&input.desc().with_dtype(DType::F32))?;
            integers::reduce(self.function, input, &self.axes, checked.dst_desc().dims())?
        };
        if !self.keep_dims {
            let others = (0..input.rank()).filter(|axis| !self.axes.contains(axis));
            let dims: Vec<usize> = others.map(|axis| input.dims()[axis]).collect();
            result = result.redescribed(|desc| desc.reshape(&dims))?;
        }
        Ok((vec![result], self.saves_tensors().then(|| input.detach())))
    }

    fn backward(&self, input: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| self.input_gradient(input.as_ref(), step))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn saves_tensors(&self) -> bool {
        !self.is_linear()
    }
}
