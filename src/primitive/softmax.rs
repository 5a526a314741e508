//! Softmax and its logarithm.

use anydnn_kernels::{ScratchSize, softmax};

use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};

/// Softmax, or its logarithm, along one axis.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Softmax;
///
/// let desc = MemoryDesc::row_major([1, 2], DType::F32)?;
/// let (softmax, mut dst, mut diff_src) = (Softmax::new(&desc, 1), [0.0f32; 2], [0.0f32; 2]);
/// softmax.forward().plan()?.execute(View::new(&desc, &[7.0f32; 2])?, ViewMut::new(&desc, &mut dst)?)?;
/// assert_eq!(dst, [0.5, 0.5]);
///
/// let (dst, diff_dst) = (View::new(&desc, &dst)?, View::new(&desc, &[1.0f32, 0.0])?);
/// softmax.backward().plan()?.execute(dst, diff_dst, ViewMut::new(&desc, &mut diff_src)?)?;
/// assert_eq!(diff_src, [0.25, -0.25]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Softmax {
    src: AsWritten,
    axis: usize,
    log: bool,
}

impl Softmax {
    /// Softmax along `axis` of a source in any layout.
    pub fn new(src: &MemoryDesc, axis: usize) -> Softmax {
        Softmax { src: src.into(), axis, log: false }
    }

    /// Its logarithm.
    pub fn log(src: &MemoryDesc, axis: usize) -> Softmax {
        Softmax { log: true, ..Softmax::new(src, axis) }
    }
}

operation!(Softmax);

impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let &Softmax { ref src, axis, log } = self;
        let dims = src.dims();
        ensure!(axis < dims.len(), InvalidArgument, "axis", "one of {dims:?}", "{axis}");
        let len = dims[axis];
        let mut order: Vec<usize> = src.order().collect();
        let inside = order.iter().rev().take_while(|&&other| other != axis);
        let mut inner = inside.map(|&other| dims[other]).fold(1, usize::saturating_mul);
        // A tensor is normalized where it lies if the axes inside fill vectors, and it is row-major or the
        // destination is to be like it. Others get the axis innermost.
        let is_alike =
            !planner.request.dst.is_any() && planner.resolve_dst(src)?.has_layout_of(src);
        if !softmax::suits_columns(len, inner)
            || src.is_blocked()
            || !(order.is_sorted() || is_alike)
        {
            order.retain(|&other| other != axis);
            order.push(axis);
            inner = 1;
        }
        let kernel =
            softmax::Softmax { rows: src.element_count() / len.max(1) / inner, len, inner, log };

        let dense = MemoryDesc::ordered(dims, src.dtype(), order.into_iter(), &[])?;
        let dst = planner.resolve_dst(&dense)?;
        let native = dense.widest_for(&dst);

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            planner.input("src", src, &native)?;
            planner.output("dst", &dst, &native)?;
            return Ok(planner.finish(ScratchSize::default(), move |[src], [dst], resources| {
                kernel.forward(cpu, src, dst, resources)
            }));
        }
        planner.input("dst", &dst, &native)?;
        planner.input("diff_dst", &dst, &native)?;
        planner.diff_src(&src.densified()?, &native)?;
        Ok(planner.finish(ScratchSize::default(), move |[dst, diff_dst], [diff_src], resources| {
            kernel.backward(cpu, dst, diff_dst, diff_src, resources)
        }))
    }
}

execute! {
    /// Computes `dst`.
    OpPlan<Softmax, Forward>: fn(src: View<'_>, dst: ViewMut<'_>)
    inputs [src] outputs [dst]
}
execute! {
    /// Computes `diff_src` from the destination and its gradient, which share a layout.
    OpPlan<Softmax, Backward>: fn(dst: View<'_>, diff_dst: View<'_>, diff_src: ViewMut<'_>)
    inputs [dst, diff_dst] outputs [diff_src]
}
