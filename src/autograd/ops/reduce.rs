//! Reductions, and softmax.

use super::check_axis;
use crate::autograd::{Derivative, Tensor, operation};
use crate::error::{Result, ensure, try_collect};
use crate::primitive::{Reduce, ReduceOp, Softmax};

impl Tensor {
    fn reduce(
        &self,
        name: &'static str,
        op: ReduceOp,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Tensor> {
        operation(name, &[self], || {
            let problem = Reduce::new(op, self.desc(), axes);
            let plan = problem.forward().plan()?;
            let mut result =
                Tensor::written(plan.dst_desc(), |dst| plan.execute(self.view()?, dst))?;
            let (dims, kept) = (self.dims().to_vec(), result.dims().to_vec());
            if !keep_dims {
                let rest: Vec<usize> = (0..dims.len())
                    .filter(|axis| !axes.contains(axis))
                    .map(|axis| dims[axis])
                    .collect();
                result = result.redescribed(|desc| desc.reshape(&rest))?;
            }
            let (count, input) =
                (axes.iter().map(|&axis| dims[axis]).product::<usize>(), self.detach());
            let derivative = match op {
                ReduceOp::Sum => {
                    Derivative::linear(move |gradient, _| gradient.reshape(&kept)?.expand(&dims))
                }
                ReduceOp::Mean => Derivative::linear(move |gradient, _| {
                    (gradient / count as f32)?.reshape(&kept)?.expand(&dims)
                }),
                ReduceOp::Max | ReduceOp::Min => Derivative::new(move |gradient, _| {
                    let gradient = gradient.reshape(&kept)?;
                    let plan = problem.backward().dst(gradient.desc()).plan()?;
                    Tensor::written(plan.diff_src_desc(), |diff| {
                        plan.execute(Some(input.view()?), gradient.view()?, diff)
                    })
                }),
            };
            Ok((result, derivative))
        })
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
        self.reduce("sum", ReduceOp::Sum, axes.as_ref(), keep_dims)
    }

    /// The means along `axes`, which stay with size 1 if `keep_dims`.
    pub fn mean_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce("mean", ReduceOp::Mean, axes.as_ref(), keep_dims)
    }

    /// The largest along `axes`, which stay with size 1 if `keep_dims`. Equal ones share the gradient.
    pub fn max_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce("max", ReduceOp::Max, axes.as_ref(), keep_dims)
    }

    /// The smallest along `axes`, likewise.
    pub fn min_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.reduce("min", ReduceOp::Min, axes.as_ref(), keep_dims)
    }

    /// The index of the first largest element along `axis`, for each index of the other axes in
    /// row-major order. NaN counts as the largest.
    pub fn argmax(&self, axis: usize) -> Result<Vec<usize>> {
        let find = || {
            let dims = check_axis(self, axis).map(|()| self.dims())?;
            ensure!(
                dims[axis] > 0,
                ShapeMismatch,
                "axis",
                "one with elements",
                "{axis} of {dims:?}"
            );
            let order: Vec<usize> =
                (0..dims.len()).filter(|&other| other != axis).chain([axis]).collect();
            let first_largest = |row: &[f32]| {
                (0..row.len()).fold(0, |best, at| {
                    if row[best].is_nan() || row[at] <= row[best] { best } else { at }
                })
            };
            let values = self.described(self.desc().permute(order)?).to_values()?;
            try_collect("indices", values.chunks(dims[axis]).map(first_largest))
        };
        find().map_err(|error: crate::Error| error.during("argmax"))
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

    /// Softmax along `axis`.
    pub fn softmax(&self, axis: usize) -> Result<Tensor> {
        self.normalized_exponential("softmax", Softmax::new(self.desc(), axis))
    }

    /// The logarithm of the softmax along `axis`.
    pub fn log_softmax(&self, axis: usize) -> Result<Tensor> {
        self.normalized_exponential("log_softmax", Softmax::log(self.desc(), axis))
    }

    fn normalized_exponential(&self, name: &'static str, problem: Softmax) -> Result<Tensor> {
        operation(name, &[self], || {
            let plan = problem.forward().plan()?;
            let result = Tensor::written(plan.dst_desc(), |dst| plan.execute(self.view()?, dst))?;
            let kept = result.clone();
            let derivative = Derivative::new(move |gradient, _| {
                let (plan, gradient) =
                    (problem.backward().plan()?, gradient.in_layout(kept.desc())?);
                Tensor::written(plan.diff_src_desc(), |diff| {
                    plan.execute(kept.view()?, gradient.view()?, diff)
                })
            });
            Ok((result, derivative))
        })
    }
}
