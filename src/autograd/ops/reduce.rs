//! Reductions.

use super::checks::check_axis;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure, try_collect};
use crate::primitive::{self, ReduceOp};

impl Tensor {
    fn reduce(&self, function: ReduceOp, axes: &[usize], keep_dims: bool) -> Result<Tensor> {
        apply(Reduce { function, axes: axes.into(), keep_dims }, &[self])
    }

    /// The sum of all the elements, as a scalar.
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

    /// The index of the first largest element along `axis`, for each index of the other axes in
    /// row-major order. NaN counts as the largest.
    pub fn argmax(&self, axis: usize) -> Result<Vec<usize>> {
        argmax(self, axis).map_err(|error| error.during("argmax"))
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

fn argmax(input: &Tensor, axis: usize) -> Result<Vec<usize>> {
    check_axis(input, axis)?;
    let dims = input.dims();
    ensure!(dims[axis] > 0, ShapeMismatch, "axis", "one with elements", "{axis} of {dims:?}");
    let axis_last: Vec<usize> =
        (0..dims.len()).filter(|&other| other != axis).chain([axis]).collect();
    let first_largest = |row: &[f32]| {
        (0..row.len())
            .fold(0, |best, at| if row[best].is_nan() || row[at] <= row[best] { best } else { at })
    };
    let values = input.described(input.desc().permute(axis_last)?).to_values()?;
    try_collect("indices", values.chunks(dims[axis]).map(first_largest))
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
            ReduceOp::Max | ReduceOp::Min => {
                let gradient = gradient.reshape(kept_dims)?;
                let problem = primitive::Reduce::new(self.function, step.input_desc(0), &self.axes);
                let plan = problem.backward().dst(gradient.desc()).plan()?;
                Tensor::written(plan.diff_src_desc(), |diff| {
                    plan.execute(input.map(Tensor::view).transpose()?, gradient.view()?, diff)
                })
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
            ReduceOp::Max => "max",
            ReduceOp::Min => "min",
        }
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let input = inputs[0];
        let problem = primitive::Reduce::new(self.function, input.desc(), &self.axes);
        let plan = problem.forward().plan()?;
        let mut result = Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?;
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
        self.is_linear()
    }

    fn saves_tensors(&self) -> bool {
        !self.is_linear()
    }
}
