//! The gradients of a normalization, made of operations, so that they have gradients in turn.

use super::scale_shift::ScaleShift;
use crate::Result;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::memory::DType;

/// Any of the normalizations, on its input reshaped so that statistics run along whole axes.
pub(super) struct NormFormula<'a> {
    pub dims: Vec<usize>,
    /// Those along which elements share their statistics.
    pub axes: Vec<usize>,
    /// The dims with which the weight broadcasts.
    pub weight_dims: Vec<usize>,
    pub epsilon: f32,
    pub centres: bool,
    /// A mean and a variance that do not depend on the input. They broadcast as the weight does.
    pub fixed: Option<[&'a Tensor; 2]>,
}

impl NormFormula<'_> {
    pub fn gradients(
        &self,
        input: &Tensor,
        affine: &ScaleShift,
        step: &BackwardStep<'_>,
    ) -> Result<Gradients> {
        let widened = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.reshape(&self.dims);
        let mean = |tensor: &Tensor| tensor.mean_over(&self.axes, true);
        let x = widened(&step.as_input(0, input))?;
        let gradient = widened(step.gradient())?;

        let (centred, variance) = match self.fixed {
            Some([mean, variance]) => {
                ((&x - mean.reshape(&self.weight_dims))?, variance.reshape(&self.weight_dims)?)
            }
            None => {
                let centred = if self.centres { (&x - mean(&x))? } else { x };
                let variance = mean(&centred.square()?)?;
                (centred, variance)
            }
        };
        let inverse = (variance + self.epsilon)?.rsqrt()?;
        let normalized = (centred * &inverse)?;
        step.for_each_input(&|index| {
            if index > 0 {
                let is_weight = index == 1 && affine.scale.is_some();
                let terms = if is_weight { (&gradient * &normalized)? } else { gradient.clone() };
                return terms.sum_to(&self.weight_dims)?.reshape(step.input_dims(index));
            }
            let mut total = match &affine.scale {
                Some(scale) => (&gradient * step.as_input(1, scale).reshape(&self.weight_dims))?,
                None => gradient.clone(),
            };
            if self.fixed.is_none() {
                let through_variance = &normalized * mean(&(&total * &normalized)?);
                total = if self.centres { (&total - mean(&total))? } else { total };
                total = (total - through_variance)?;
            }
            (total * &inverse)?.reshape(input.dims())?.to_dtype(input.dtype())
        })
    }
}
