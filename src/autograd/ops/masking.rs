//! Choosing between values by a mask.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::index::{Triangle, choose};
use anydnn_kernels::map::Function;

use super::along::computed;
use super::checks::check_same_type;
use super::operand::{Operand, promoted, sealed::Operand as _};
use super::pointwise::{joint_desc, pointwise};
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// `then` where this boolean tensor is true, and `otherwise` elsewhere: `torch.where`. Each may be a number.
    /// All broadcast, and what is not chosen may be NaN.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([-1.0, 4.0])?;
    /// assert_eq!(x.gt(0.0)?.where_(x.sqrt()?, 0.0)?.to_values()?, [0.0, 2.0]);
    /// assert_eq!(x.masked_fill(&x.lt(0.0)?, 9.0)?.to_values()?, [9.0, 4.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn where_(&self, then: impl Operand, otherwise: impl Operand) -> Result<Tensor> {
        let dtype = then.as_tensor().or(otherwise.as_tensor()).map_or(DType::I64, Tensor::dtype);
        let [then, otherwise] = promoted(&then.beside(dtype)?, &otherwise.beside(dtype)?)?;
        apply(Where, &[&then, &otherwise, self])
    }

    /// The same tensor with `value` where a boolean `mask` is true. [`where_`](Self::where_) has an example.
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        let filled = || {
            let dims = self.dims();
            let given = mask.desc();
            ensure!(
                given.broadcasts_to(dims),
                ShapeMismatch,
                "mask",
                "dims that broadcast to {dims:?}",
                "{given}"
            );
            mask.where_(value.beside(self.dtype())?.to_dtype(self.dtype())?, self)
        };
        filled().map_err(|error| error.during("masked_fill"))
    }

    /// The last two axes with zeros above a diagonal, which is that many places right of the main one.
    ///
    /// ```
    /// let ones = anydnn::Tensor::ones([2, 2])?;
    /// assert_eq!(ones.tril(0)?.to_values()?, [1.0, 0.0, 1.0, 1.0]);
    /// assert_eq!(ones.triu(1)?.to_values()?, [0.0, 1.0, 0.0, 0.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle(diagonal.saturating_add(1), true).map_err(|error| error.during("tril"))
    }

    /// The same with zeros below the diagonal.
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle(diagonal, false).map_err(|error| error.during("triu"))
    }

    /// Keeps one side of the line before a diagonal.
    fn triangle(&self, diagonal: isize, keeps_left: bool) -> Result<Tensor> {
        let dims = self.dims();
        ensure!(dims.len() >= 2, ShapeMismatch, "input", "two axes or more", "{dims:?}");
        let dims = [dims[dims.len() - 2], dims[dims.len() - 1]];
        apply(Keep(Triangle { dims, diagonal, keeps_left }), &[self])
    }
}

/// Its inputs are the values for true, those for false, and the mask.
#[derive(Debug)]
pub(crate) struct Where;

/// Chooses between any tensors that broadcast.
fn chosen(mask: &Tensor, then: &Tensor, otherwise: &Tensor) -> Result<Tensor> {
    let order = joint_desc(&joint_desc(then.desc(), otherwise.desc())?, mask.desc())?;
    let (inputs, dims) = ([mask, otherwise, then], order.dims());
    let [mask, otherwise, then] =
        inputs.map(|input| input.expand(dims)?.in_layout(&order.with_dtype(input.dtype())));
    let [mask, otherwise, then] = [mask?, otherwise?, then?];
    let [mask, from, other] =
        [mask.view()?, then.view()?, otherwise.view()?].map(|view| view.elements());
    computed("where", &order.with_dtype(then.dtype()), ScratchSize::default(), |dst, resources| {
        choose(mask.bools(), from, other, dst, resources)
    })
}

impl Op for Where {
    /// The mask.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "where"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let [then, otherwise, mask] = [inputs[0], inputs[1], inputs[2]];
        let given = mask.desc();
        ensure!(given.dtype() == DType::Bool, TypeMismatch, "mask", "booleans", "{given}");
        check_same_type(then, otherwise)?;
        let dtype = then.dtype();
        let result = if dtype != DType::I64 && then.rank() == 0 {
            pointwise(Function::FillIf(then.item()?), otherwise, mask, dtype)?
        } else if dtype != DType::I64 && otherwise.rank() == 0 {
            pointwise(Function::FillUnless(otherwise.item()?), then, mask, dtype)?
        } else {
            chosen(mask, then, otherwise)?
        };
        Ok((vec![result], mask.clone()))
    }

    fn backward(&self, mask: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradient = step.gradient();
        let zero = 0.0.beside(gradient.dtype())?;
        step.for_each_input(&|input| {
            let sides = if input == 0 { [gradient, &zero, mask] } else { [&zero, gradient, mask] };
            apply(Where, &sides)?.sum_to(step.input_dims(input))
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}

/// Zeroes all but a triangle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keep(pub Triangle);

impl Op for Keep {
    type Saved = ();

    fn name(&self) -> &'static str {
        if self.0.keeps_left { "tril" } else { "triu" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let source = inputs[0].row_major()?;
        let from = source.view()?.elements();
        let desc = MemoryDesc::row_major(source.dims(), source.dtype())?;
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            self.0.keep(from, dst, resources)
        })?;
        Ok((vec![result], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| apply(*self, &[step.gradient()]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
