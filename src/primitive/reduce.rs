//! Sums, means and extremes along axes.

use anydnn_kernels::map::Function;
use anydnn_kernels::reduce::{Fold, Reduction};
use anydnn_kernels::{DataType, ScratchSize};

use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::common::steps::{Folding, map};
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};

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
    /// The sum of the squares.
    SumOfSquares,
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

impl Reduce {
    /// `op` along `axes` of a source in any layout.
    pub fn new(op: ReduceOp, src: &MemoryDesc, axes: impl AsRef<[usize]>) -> Reduce {
        Reduce { op, src: src.into(), axes: axes.as_ref().into() }
    }

    /// Checks the axes.
    fn fold(&self) -> Result<Fold> {
        let Reduce { op, src, axes } = self;
        let dims = src.dims();
        let distinct = axes
            .iter()
            .enumerate()
            .all(|(index, axis)| *axis < dims.len() && !axes[..index].contains(axis));
        ensure!(distinct, InvalidArgument, "axes", "distinct axes of {dims:?}", "{axes:?}");
        let count: usize = axes.iter().map(|&axis| dims[axis]).product();
        let is_defined = count > 0 || !matches!(op, ReduceOp::Max | ReduceOp::Min);
        ensure!(is_defined, ShapeMismatch, "src", "elements along axes {axes:?}", "{dims:?}");
        Ok(match op {
            ReduceOp::Sum => Fold::Sum(1.0),
            ReduceOp::Mean => Fold::Sum(count as f32),
            ReduceOp::SumOfSquares => Fold::Squares,
            ReduceOp::Max => Fold::Max,
            ReduceOp::Min => Fold::Min,
        })
    }
}

operation!(Reduce);

impl Primitive for Reduce {
    fn name(&self) -> &'static str {
        "reduction"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let Reduce { src, axes, .. } = self;
        let fold = self.fold()?;
        let folding =
            Folding::new(fold, &src.densified()?, &|axis| axes.contains(&axis), src.dtype())?;
        let dst = planner.resolve_dst(&folding.dst)?;

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            planner.input("src", src, &folding.src)?;
            planner.output("dst", &dst, &folding.dst.with_dtype(dst.dtype()))?;
            let kernel = folding.kernel;
            return Ok(planner.finish(kernel.scratch(), move |[src], [dst], resources| {
                kernel.run(cpu, src, dst, resources)
            }));
        }
        let diff_dst = dst.unblocked()?;
        planner.input("src", src, &folding.src)?.optional_if(matches!(fold, Fold::Sum(_)));
        planner.input("diff_dst", &dst, &diff_dst)?;
        planner.diff_src(src, &folding.src)?;
        if fold == Fold::Squares {
            let product = map(Function::Mul, &[&folding.src, &diff_dst], &folding.src)?;
            let double = map(Function::Affine(2.0, 0.0), &[&folding.src], &folding.src)?;
            return Ok(planner.finish(
                ScratchSize::default(),
                move |[src, diff_dst], [mut diff_src], resources| {
                    product.run(cpu, &[Some(src), Some(diff_dst)], diff_src.reborrow(), resources);
                    double.run(cpu, &[None], diff_src, resources)
                },
            ));
        }
        let Fold::Sum(divisor) = fold else {
            return finish_extreme_gradient(planner, &folding, &diff_dst);
        };
        let spread = map(Function::Affine(1.0 / divisor, 0.0), &[&diff_dst], &folding.src)?;
        Ok(planner.finish(ScratchSize::default(), move |[_, diff_dst], [diff_src], resources| {
            spread.run(cpu, &[Some(diff_dst)], diff_src, resources)
        }))
    }
}

/// The gradient of a maximum or minimum. It finds the extremes again, marks the elements that equal
/// theirs with a 1 in `diff_src`, counts those, and gives each an equal share of `diff_dst`.
fn finish_extreme_gradient(
    planner: Planner<'_>,
    folding: &Folding,
    diff_dst: &MemoryDesc,
) -> Result<Plan> {
    let &Folding { kernel: find, src: ref whole, dst: ref folded } = folding;
    let mark = map(Function::Compare([0.0, 1.0, 0.0]), &[whole, folded], whole)?;
    let count = Reduction { fold: Fold::Sum(1.0), ..find };
    let share = map(Function::Div, &[diff_dst, folded], folded)?;
    let spread = map(Function::Mul, &[whole, folded], whole)?;

    let cpu = planner.cpu();
    let len = folded.element_count();
    let scratch = find.scratch().and_elements(DataType::F32, len);
    Ok(planner.finish(scratch, move |[src, diff_dst], [mut diff_src], resources| {
        let resources = &mut resources.reborrow();
        // It holds the extremes, then the counts, and then the shares. To a map, an input of `None` is
        // what its output held.
        let mut per_result = resources.scratch.take_elements(DataType::F32, len);
        find.run(cpu, src, per_result.reborrow(), resources);
        mark.run(cpu, &[Some(src), Some(per_result.as_slice())], diff_src.reborrow(), resources);
        count.run(cpu, diff_src.as_slice(), per_result.reborrow(), resources);
        share.run(cpu, &[Some(diff_dst), None], per_result.reborrow(), resources);
        spread.run(cpu, &[None, Some(per_result.as_slice())], diff_src, resources);
    }))
}

execute! {
    /// Computes `dst`.
    OpPlan<Reduce, Forward>: fn(src: View<'_>, dst: ViewMut<'_>)
    inputs [src] outputs [dst]
}
execute! {
    /// Computes `diff_src`. Only the largest and the smallest need `src`.
    OpPlan<Reduce, Backward>: fn(src: Option<View<'_>>, diff_dst: View<'_>, diff_src: ViewMut<'_>)
    inputs [src, diff_dst] outputs [diff_src]
}
