//! Putting the gradients of slices into the gradient of the whole tensor.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Part, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{Inputs, Op};
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::primitive::{Binary, BinaryOp, add_in_place, reorder};

/// The sum of `parts`, and zero elsewhere. `layout` has no blocks.
pub(crate) fn assemble(parts: Vec<Part>, layout: &MemoryDesc) -> Result<Tensor> {
    let (starts, values): (Vec<_>, Vec<_>) =
        parts.into_iter().map(|part| (part.start, part.values)).unzip();
    let op = Assemble { layout: layout.clone(), starts };
    let values: Vec<&Tensor> = values.iter().collect();
    if is_recording() { apply(op, &values) } else { op.sum(&values) }
}

/// Adds `values` to the box of `whole` that begins at `start`. `whole` has no blocks.
pub(crate) fn add_part(whole: ViewMut<'_>, start: &[usize], values: &Tensor) -> Result<()> {
    with_box(whole, start, values, |total, term| {
        if total.desc() == term.desc() && total.desc().is_dense() {
            return add_in_place(total, term);
        }
        // The kernel that adds in place takes only dense tensors of one layout.
        let plan = Binary::new(BinaryOp::Add, total.desc(), term.desc()).forward().plan()?;
        let sum = Tensor::written(plan.dst_desc(), |dst| plan.execute(total.view(), term, dst))?;
        reorder(sum.view()?, total)
    })
}

/// Copies `values` to the box of `whole` that begins at `start`. `whole` has no blocks.
pub(crate) fn write_part(whole: ViewMut<'_>, start: &[usize], values: &Tensor) -> Result<()> {
    with_box(whole, start, values, |to, from| reorder(from, to))
}

/// Gives `work` the box of `whole` that begins at `start`, and `values`, unless they are empty. Both
/// have offset 0, so that one cached plan serves all the boxes of a loop.
fn with_box(
    whole: ViewMut<'_>,
    start: &[usize],
    values: &Tensor,
    work: impl FnOnce(ViewMut<'_>, View<'_>) -> Result<()>,
) -> Result<()> {
    if values.dims().contains(&0) {
        return Ok(());
    }
    let placed = whole.desc().sub_view(start, values.dims())?;
    let target = placed.at_start()?;
    let source = values.desc().at_start()?;
    let memory = whole.with_desc(&placed)?.into_elements().head(target.required_len());
    work(
        ViewMut { desc: &target, data: memory },
        View { desc: &source, data: values.view()?.elements() },
    )
}

/// Its inputs are boxes of its result, which is zero elsewhere. Where they overlap they add up.
#[derive(Debug)]
struct Assemble {
    layout: MemoryDesc,
    /// The index in the result of each input's first element.
    starts: Vec<Vec<usize>>,
}

impl Assemble {
    fn sum(&self, parts: &[&Tensor]) -> Result<Tensor> {
        let are_disjoint = (0..self.layout.rank()).any(|axis| self.are_disjoint_along(axis, parts));
        let covered = || parts.iter().map(|part| part.desc().element_count()).sum::<usize>();
        Tensor::written(&self.layout, |mut whole| {
            if !are_disjoint || covered() < self.layout.element_count() {
                let zero = Tensor::zeros([])?;
                let zeros = zero.described(zero.desc().broadcast(self.layout.dims())?);
                reorder(zeros.view()?, whole.view_mut())?;
            }
            for (start, part) in self.starts.iter().zip(parts) {
                if are_disjoint {
                    write_part(whole.view_mut(), start, part)?;
                } else {
                    add_part(whole.view_mut(), start, part)?;
                }
            }
            Ok(())
        })
    }

    /// Whether no two parts share an index of `axis`.
    fn are_disjoint_along(&self, axis: usize, parts: &[&Tensor]) -> bool {
        let range =
            |(start, part): (&Vec<usize>, &&Tensor)| start[axis]..start[axis] + part.dims()[axis];
        let mut ranges: Vec<_> = self.starts.iter().zip(parts).map(range).collect();
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
    }
}

impl Op for Assemble {
    type Saved = ();

    fn name(&self) -> &'static str {
        "slice gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((vec![self.sum(inputs)?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        // Else each slice that cuts through a block would copy all of the gradient.
        let mut whole = step.gradient().clone();
        if whole.desc().is_blocked() {
            whole = whole.to_layout(&self.layout)?;
        }
        step.for_each_input(&|input| {
            let mut part = whole.clone();
            for (axis, &size) in step.input_dims(input).iter().enumerate() {
                if size != part.dims()[axis] {
                    let start = self.starts[input][axis];
                    part = part.slice(axis, start..start + size)?;
                }
            }
            Ok(part)
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
