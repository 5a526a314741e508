//! Layer and RMS normalization.

use super::norm_gradient::NormFormula;
use super::scale_shift::{AffineInputs, ScaleShift};
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::primitive;

impl Tensor {
    /// Normalizes over the last axes, which have the sizes `dims`, as do the f32 weight and bias.
    pub fn layer_norm(
        &self,
        dims: impl AsRef<[usize]>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let (affine, inputs) = AffineInputs::gather(self, weight, bias);
        apply(LayerNorm { dims: dims.as_ref().into(), epsilon, affine, centres: true }, &inputs)
    }

    /// The same without subtracting the mean: each element over the root of the mean square.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::new([3.0, 3.0])?.rms_norm([2], None, 0.0)?.to_values()?, [1.0, 1.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn rms_norm(
        &self,
        dims: impl AsRef<[usize]>,
        weight: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let (affine, inputs) = AffineInputs::gather(self, weight, None);
        apply(LayerNorm { dims: dims.as_ref().into(), epsilon, affine, centres: false }, &inputs)
    }
}

#[derive(Debug)]
pub(crate) struct LayerNorm {
    pub dims: Vec<usize>,
    pub epsilon: f32,
    pub affine: AffineInputs,
    /// Whether the mean is subtracted.
    pub centres: bool,
}

pub(crate) struct LayerNormInputs {
    input: Tensor,
    affine: ScaleShift,
}

impl LayerNorm {
    fn problem(&self, input: &Tensor) -> primitive::LayerNorm {
        let problem =
            if self.centres { primitive::LayerNorm::new } else { primitive::LayerNorm::rms };
        problem(input.desc(), self.dims.len()).epsilon(self.epsilon)
    }
}

impl Op for LayerNorm {
    type Saved = LayerNormInputs;

    fn name(&self) -> &'static str {
        if self.centres { "layer_norm" } else { "rms_norm" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, LayerNormInputs)> {
        let input = inputs[0];
        let dims = &self.dims;
        let given = input.dims();
        ensure!(
            given.ends_with(dims),
            ShapeMismatch,
            "input",
            "dims that end with {dims:?}",
            "{given:?}"
        );
        let affine = self.affine.checked(inputs, dims)?;
        let plan = self.problem(input).forward().plan()?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(input.view()?, affine.views()?, dst)
        })?;
        Ok((vec![result], LayerNormInputs { input: input.detach(), affine }))
    }

    fn backward(&self, saved: &LayerNormInputs, step: &BackwardStep<'_>) -> Result<Gradients> {
        let LayerNormInputs { input, affine } = saved;
        if is_recording() {
            let formula = NormFormula {
                dims: input.dims().into(),
                axes: (input.rank() - self.dims.len()..input.rank()).collect(),
                weight_dims: self.dims.clone(),
                epsilon: self.epsilon,
                centres: self.centres,
                fixed: None,
            };
            return formula.gradients(input, affine, step);
        }
        let gradient = step.gradient();
        let plan = self.problem(input).backward().dst(gradient.desc()).plan()?;
        let [scale, _] = affine.views()?;
        affine.gradients(plan.diff_src_desc(), step.needed, |outputs| {
            plan.execute(input.view()?, gradient.view()?, scale, outputs)
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
