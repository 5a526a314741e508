//! Reductions that are made of several steps. They work in f32, and round once.

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::memory::DType;
use crate::primitive::ReduceOp;

impl Tensor {
    /// The variances along `axes`, which stay with size 1 if `keep_dims`. The squares are divided by their
    /// number less `correction`, which in PyTorch is 1 by default.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([3.0, -4.0])?;
    /// assert_eq!(x.var_over([0], 1, false)?.item()?, 24.5);
    /// assert_eq!(x.std_over([0], 0, false)?.item()?, 3.5);
    /// assert_eq!(x.norm_over([0], 2.0, false)?.item()?, 5.0);
    /// assert_eq!(x.normalize(0)?.to_values()?, [0.6, -0.8]);
    /// assert!((x.logsumexp_over([0], false)?.item()? - 3.0009).abs() < 1e-4);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn var_over(
        &self,
        axes: impl AsRef<[usize]>,
        correction: usize,
        keep_dims: bool,
    ) -> Result<Tensor> {
        self.in_f32("var", |x| x.variance(axes.as_ref(), correction, keep_dims))
    }

    /// Their roots, whose gradient is zero where they are.
    pub fn std_over(
        &self,
        axes: impl AsRef<[usize]>,
        correction: usize,
        keep_dims: bool,
    ) -> Result<Tensor> {
        self.in_f32("std", |x| x.variance(axes.as_ref(), correction, keep_dims)?.root(2.0))
    }

    /// The `p`-norms along `axes`, which stay with size 1 if `keep_dims`. `p` may be 0 or infinite. The
    /// gradient of a norm of zero is zero.
    pub fn norm_over(&self, axes: impl AsRef<[usize]>, p: f32, keep_dims: bool) -> Result<Tensor> {
        self.in_f32("norm", |x| match p {
            0.0 => x.ne(0.0)?.floating()?.sum_over(axes, keep_dims),
            _ if axes.as_ref().iter().all(|&axis| x.size(axis).is_ok_and(|size| size == 1)) => {
                let axes = x.axes_from_start(axes.as_ref(), "norm")?;
                let mut dropped =
                    (0..x.rank()).rev().filter(|axis| !keep_dims && axes.contains(axis));
                dropped.try_fold(x.abs()?, |sizes, axis| sizes.squeeze(axis))
            }
            1.0 => x.abs()?.sum_over(axes, keep_dims),
            2.0 => x.sum_of_squares(axes.as_ref(), keep_dims)?.root(p),
            f32::INFINITY => x.abs()?.max_over(axes, keep_dims),
            f32::NEG_INFINITY => x.abs()?.min_over(axes, keep_dims),
            _ => x.abs()?.powf(p)?.sum_over(axes, keep_dims)?.root(p),
        })
    }

    /// The Euclidean norm of all the elements, as a scalar.
    pub fn norm(&self) -> Result<Tensor> {
        self.norm_over(Vec::from_iter(0..self.rank()), 2.0, false)
    }

    /// Each vector along `axis` over its Euclidean norm, or over 1e-12 if that is less.
    pub fn normalize(&self, axis: usize) -> Result<Tensor> {
        self.in_f32("normalize", |x| x / x.norm_over([axis], 2.0, true)?.clamp_min(1e-12))
    }

    /// The logarithms of the sums of `e^x` along `axes`, which stay with size 1 if `keep_dims`. Nothing
    /// overflows.
    pub fn logsumexp_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        let axes = axes.as_ref();
        self.in_f32("logsumexp", |x| {
            if x.dims().contains(&0) {
                return x.sum_over(axes, keep_dims)?.log();
            }
            let largest = x.detach().max_over(axes, true)?;
            let shift = largest.isfinite()?.where_(&largest, 0.0)?;
            let logs = (x - &shift)?.exp()?.sum_over(axes, keep_dims)?.log()?;
            shift.reshape(logs.dims()) + logs
        })
    }

    fn in_f32(
        &self,
        name: &'static str,
        steps: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let checked = || {
            self.dtype().check_float("input")?;
            steps(&self.to_dtype(DType::F32)?)?.to_dtype(self.dtype())
        };
        checked().map_err(|error| error.during(name))
    }

    fn sum_of_squares(&self, axes: &[usize], keep_dims: bool) -> Result<Tensor> {
        self.reduce(ReduceOp::SumOfSquares, axes, keep_dims)
    }

    fn variance(&self, axes: &[usize], correction: usize, keep_dims: bool) -> Result<Tensor> {
        let squares = (self - self.mean_over(axes, true))?.sum_of_squares(axes, keep_dims)?;
        let count = self.desc().element_count() / squares.desc().element_count().max(1);
        squares / count.saturating_sub(correction) as f32
    }

    /// The `p`th root, with a gradient of zero in place of an infinite one.
    pub(crate) fn root(&self, p: f32) -> Result<Tensor> {
        let root = |x: &Tensor| if p == 2.0 { x.sqrt() } else { x.powf(p.recip()) };
        if !self.requires_grad() {
            return root(self);
        }
        let is_zero = self.eq(0.0)?;
        root(&self.masked_fill(&is_zero, 1.0)?)?.masked_fill(&is_zero, 0.0)
    }
}
