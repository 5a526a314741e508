//! Views, copies and casts.

use std::ops::{Bound, RangeBounds};

use super::{check_axis, check_same_type};
use crate::autograd::{Derivative, Tensor, operation};
use crate::error::{ErrorKind, Result, ensure};
use crate::memory::{DType, Layout, MemoryDesc};
use crate::primitive::Concat;

impl Tensor {
    /// The same memory through `describe`, or that of a row-major copy if the layout does not allow it.
    pub(super) fn redescribed(
        &self,
        describe: impl Fn(&MemoryDesc) -> Result<MemoryDesc>,
    ) -> Result<Tensor> {
        match describe(self.desc()) {
            Err(error) if error.kind() == ErrorKind::LayoutMismatch => {
                let plain = MemoryDesc::row_major(self.dims(), self.dtype())?;
                Ok(self.in_layout(&plain)?.described(describe(&plain)?))
            }
            desc => Ok(self.described(desc?)),
        }
    }

    /// The same elements, in row-major order, with other dims. It is a view if the layout allows.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        operation("reshape", &[self], || {
            let old = self.dims().to_vec();
            Ok((
                self.redescribed(|desc| desc.reshape(&dims))?,
                Derivative::linear(move |gradient, _| gradient.reshape(&old)),
            ))
        })
    }

    /// Joins the axes from `first` on into one.
    pub fn flatten(&self, first: usize) -> Result<Tensor> {
        check_axis(self, first).map_err(|error| error.during("flatten"))?;
        let (kept, joined) = self.dims().split_at(first);
        self.reshape([kept, &[joined.iter().product()]].concat())
    }

    /// A view with a new axis of size 1 before `axis`, or after the last.
    pub fn unsqueeze(&self, axis: usize) -> Result<Tensor> {
        if axis != self.rank() {
            check_axis(self, axis).map_err(|error| error.during("unsqueeze"))?;
        }
        self.reshape([&self.dims()[..axis], &[1], &self.dims()[axis..]].concat())
    }

    /// A view whose axis `i` is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Tensor> {
        operation("permute", &[self], || {
            let (axes, mut inverse) = (axes.as_ref(), (0..self.rank()).collect::<Vec<_>>());
            let result = self.described(self.desc().permute(axes)?);
            inverse.sort_by_key(|&axis| axes[axis]);
            Ok((result, Derivative::linear(move |gradient, _| gradient.permute(&inverse))))
        })
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Tensor> {
        check_axis(self, first.max(second)).map_err(|error| error.during("transpose"))?;
        let mut axes: Vec<usize> = (0..self.rank()).collect();
        axes.swap(first, second);
        self.permute(axes)
    }

    /// A view of `range` along `axis`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Tensor> {
        operation("slice", &[self], || {
            check_axis(self, axis)?;
            let (whole, size) = (self.dims(), self.dims()[axis]);
            let bound = |bound: Bound<&usize>, past_included: usize, open: usize| match bound {
                Bound::Included(at) => at.saturating_add(past_included),
                Bound::Excluded(at) => at.saturating_add(1 - past_included),
                Bound::Unbounded => open,
            };
            let (start, end) =
                (bound(range.start_bound(), 0, 0), bound(range.end_bound(), 1, size));
            ensure!(
                start <= end && end <= size,
                InvalidArgument,
                "range",
                "one inside axis {axis} of {whole:?}",
                "{start}..{end}"
            );
            let (mut corner, mut dims) = (vec![0; self.rank()], whole.to_vec());
            (corner[axis], dims[axis]) = (start, end - start);
            let result = self.redescribed(|desc| desc.sub_view(&corner, &dims))?;
            let derivative = Derivative::linear(move |gradient, _| {
                let zeros = |len: usize| {
                    Tensor::zeros([])?
                        .to_dtype(gradient.dtype())?
                        .expand([&dims[..axis], &[len], &dims[axis + 1..]].concat())
                };
                Tensor::concat([&zeros(start)?, gradient, &zeros(size - end)?], axis)
            });
            Ok((result, derivative))
        })
    }

    /// A view that repeats axes of size 1, and has new leading ones.
    pub fn expand(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        operation("expand", &[self], || {
            let old = self.dims().to_vec();
            Ok((
                self.redescribed(|desc| desc.broadcast(&dims))?,
                Derivative::linear(move |gradient, _| gradient.sum_to(&old)),
            ))
        })
    }

    /// The elements in another type. Rounding to bf16 is to nearest even.
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        let old = self.dtype();
        if old == dtype {
            return Ok(self.clone());
        }
        operation("to_dtype", &[self], || {
            Ok((
                self.in_layout(&self.desc().densified()?.with_dtype(dtype))?,
                Derivative::linear(move |gradient, _| gradient.to_dtype(old)),
            ))
        })
    }

    /// The elements in a layout, such as `"nhwc"`, or `"abx"` for row-major. No operation needs this.
    pub fn to_layout(&self, layout: impl Into<Layout>) -> Result<Tensor> {
        operation("to_layout", &[self], || {
            let desc = layout.into().fixed("layout", self.dims(), self.dtype())?;
            Ok((
                self.in_layout(desc.as_ref().unwrap_or(self.desc()))?,
                Derivative::linear(|gradient, _| Ok(gradient.clone())),
            ))
        })
    }

    /// Joins tensors of one type along `axis`.
    pub fn concat<'a>(
        tensors: impl IntoIterator<Item = &'a Tensor>,
        axis: usize,
    ) -> Result<Tensor> {
        let tensors = Vec::from_iter(tensors);
        operation("concat", &tensors, || {
            let plan = Concat::new(tensors.iter().map(|tensor| tensor.desc()), axis).plan()?;
            let views = tensors
                .iter()
                .map(|tensor| check_same_type(tensors[0], tensor).and_then(|()| tensor.view()))
                .collect::<Result<Vec<_>>>()?;
            let parts: Vec<_> = tensors
                .iter()
                .scan(0, |end, tensor| {
                    Some(std::mem::replace(end, *end + tensor.dims()[axis])..*end)
                })
                .collect();
            let derivative = Derivative::linear(move |gradient, index| {
                gradient.slice(axis, parts[index].clone())
            });
            Ok((Tensor::written(plan.dst_desc(), |dst| plan.execute(&views, dst))?, derivative))
        })
    }
}
