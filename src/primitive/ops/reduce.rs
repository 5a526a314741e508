//! Sums, means and extremes along axes.

use anydnn_kernels::map::Function;
use anydnn_kernels::reduce::{Fold, Reduction};
use anydnn_kernels::{Kind, ScratchSize};

use super::Backward;
use super::plan::{Core, Setup, Stage, execute, operation};
use super::steps::{Folding, map};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::Forward;

/// What a [`Reduce`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The mean, which is NaN if there are no elements.
    Mean,
    /// The largest, or NaN if any is. Equal ones share the gradient.
    Max,
    /// The smallest, likewise.
    Min,
}

/// A reduction along some axes, which stay in the destination with size 1.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::{Reduce, ReduceOp};
///
/// let desc = MemoryDesc::row_major([2, 2], DType::F32)?;
/// let (max, src) = (Reduce::new(ReduceOp::Max, &desc, [1]), View::new(&desc, &[1.0f32, 2.0, 4.0, 3.0])?);
/// let (plan, mut dst) = (max.forward().plan()?, [0.0f32; 2]);
/// plan.execute(src, ViewMut::new(plan.dst_desc(), &mut dst)?)?;
/// assert_eq!(dst, [2.0, 4.0]);
///
/// let (diff_dst, mut diff_src) = (View::new(plan.dst_desc(), &[1.0f32; 2])?, [0.0f32; 4]);
/// max.backward().plan()?.execute(Some(src), diff_dst, ViewMut::new(&desc, &mut diff_src)?)?;
/// assert_eq!(diff_src, [0.0, 1.0, 1.0, 0.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Reduce {
    op: ReduceOp,
    src: AsWritten,
    axes: Vec<usize>,
}

operation!(Reduce, "reduction");

impl Reduce {
    /// `op` along `axes` of a source in any layout.
    pub fn new(op: ReduceOp, src: &MemoryDesc, axes: impl AsRef<[usize]>) -> Reduce {
        Reduce { op, src: src.into(), axes: axes.as_ref().into() }
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (Reduce { op, src, axes }, cpu, dims) = (self, setup.cpu, self.src.dims());
        let distinct = axes
            .iter()
            .enumerate()
            .all(|(index, axis)| *axis < dims.len() && !axes[..index].contains(axis));
        ensure!(distinct, InvalidArgument, "axes", "distinct axes of {dims:?}", "{axes:?}");
        let count: usize = axes.iter().map(|&axis| dims[axis]).product();
        let fold = match op {
            ReduceOp::Sum => Fold::Sum(1.0),
            ReduceOp::Mean => Fold::Sum(count as f32),
            ReduceOp::Max => Fold::Max,
            ReduceOp::Min => Fold::Min,
        };
        ensure!(
            count > 0 || matches!(fold, Fold::Sum(_)),
            ShapeMismatch,
            "src",
            "elements along axes {axes:?}",
            "{dims:?}"
        );
        let Folding { kernel, src: whole, dst: folded } =
            Folding::new(fold, &src.densified()?, |axis| axes.contains(&axis), src.dtype())?;
        let dst = setup.resolve_dst(&folded)?;
        if setup.stage() == Stage::Forward {
            setup.input("src", src, &whole)?.output(
                "dst",
                &dst,
                &folded.with_dtype(dst.dtype()),
            )?;
            return setup.finish(kernel.scratch(), move |inputs, outputs, resources| {
                kernel.run(cpu, inputs[0], outputs[0].reborrow(), resources)
            });
        }

        let diff_dst = dst.unblocked()?;
        setup
            .input("src", src, &whole)?
            .optional(matches!(fold, Fold::Sum(_)))
            .input("diff_dst", &dst, &diff_dst)?
            .diff_src(src, &whole)?;
        if let Fold::Sum(divisor) = fold {
            let spread = map(Function::Affine(1.0 / divisor, 0.0), &[&diff_dst], &whole)?;
            return setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
                spread.run(cpu, &[Some(inputs[1])], outputs[0].reborrow(), resources)
            });
        }
        let mark = map(Function::Compare([0.0, 1.0, 0.0]), &[&whole, &folded], &whole)?;
        let (share, spread) = (
            map(Function::Div, &[&diff_dst, &folded], &folded)?,
            map(Function::Mul, &[&whole, &folded], &whole)?,
        );
        let len = folded.element_count();
        setup.finish(
            kernel.scratch().and_elements(Kind::F32, len),
            move |inputs, outputs, resources| {
                let (resources, marks) = (&mut resources.reborrow(), &mut outputs[0]);
                let mut each = resources.scratch.take_elements(Kind::F32, len);
                kernel.run(cpu, inputs[0], each.reborrow(), resources);
                mark.run(
                    cpu,
                    &[Some(inputs[0]), Some(each.as_slice())],
                    marks.reborrow(),
                    resources,
                );
                Reduction { fold: Fold::Sum(1.0), ..kernel }.run(
                    cpu,
                    marks.as_slice(),
                    each.reborrow(),
                    resources,
                );
                share.run(cpu, &[Some(inputs[1]), None], each.reborrow(), resources);
                spread.run(cpu, &[None, Some(each.as_slice())], marks.reborrow(), resources);
            },
        )
    }
}

execute! {
    /// Computes `dst`.
    Reduce, Forward, (src: View<'_>, dst: ViewMut<'_>), |_| [Some(src)], [Some(dst)]
}
execute! {
    /// Computes `diff_src`. Only the largest and the smallest need `src`.
    Reduce, Backward, (src: Option<View<'_>>, diff_dst: View<'_>, diff_src: ViewMut<'_>),
    |_| [src, Some(diff_dst)], [Some(diff_src)]
}
