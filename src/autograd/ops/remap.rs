//! Resampling and padding.

use super::along::resized;
use super::operand::sealed::Operand;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
use crate::primitive::remap::any::{Remapping, Rules};
#[cfg(feature = "onnx")]
use crate::primitive::remap::resize::Resizing;
use crate::primitive::remap::{AxisRules, Padding, Resampling};
use crate::primitive::{Interpolation, PadMode};

impl Tensor {
    /// Resamples the spatial axes of `[N, C, …]` to a `size` for each, or to one for them all.
    ///
    /// ```
    /// use anydnn::{Tensor, nn::Interpolation};
    ///
    /// let x = Tensor::new([[[0.0, 4.0]]])?;
    /// assert_eq!(x.interpolate([3], Interpolation::LinearAligned)?.to_values()?, [0.0, 2.0, 4.0]);
    /// assert_eq!(x.interpolate_by([2.0], Interpolation::Nearest)?.to_values()?, [0.0, 0.0, 4.0, 4.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn interpolate(&self, size: impl AsRef<[usize]>, mode: Interpolation) -> Result<Tensor> {
        apply(Remap(Rules::Resample(Resampling::to_sizes(size.as_ref(), mode))), &[self])
    }

    /// The same by factors. Sizes are rounded down.
    pub fn interpolate_by(&self, scale: impl AsRef<[f64]>, mode: Interpolation) -> Result<Tensor> {
        apply(Remap(Rules::Resample(Resampling::by_scales(scale.as_ref(), mode))), &[self])
    }

    /// Pads the last axes. As in PyTorch, `padding` has the amounts before and after the last axis, then those
    /// of the axis before it, and so on. A negative amount cuts.
    ///
    /// ```
    /// use anydnn::{Tensor, nn::PadMode};
    ///
    /// let x = Tensor::new([1.0, 2.0, 3.0])?;
    /// assert_eq!(x.pad([1, -1], PadMode::Constant(0.0))?.to_values()?, [0.0, 1.0, 2.0]);
    /// assert_eq!(x.pad([0, 2], PadMode::Circular)?.to_values()?, [1.0, 2.0, 3.0, 1.0, 2.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn pad(&self, padding: impl AsRef<[isize]>, mode: PadMode) -> Result<Tensor> {
        apply(Remap(Rules::Pad(Padding::new(padding.as_ref(), mode))), &[self])
    }

    /// ONNX's Resize. `resizing` must be for this tensor's dims.
    #[cfg(feature = "onnx")]
    pub(crate) fn resize(&self, resizing: &Resizing) -> Result<Tensor> {
        apply(Remap(Rules::Resize(resizing.clone())), &[self])
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Remap(pub Rules);

impl Remap {
    fn problem(&self, input: &MemoryDesc) -> Remapping {
        Remapping { src: input.into(), rules: self.0.clone() }
    }

    /// Integers must not pass through f32, so they are picked by index, an axis at a time.
    fn pick(&self, input: &Tensor) -> Result<Tensor> {
        let dtype = input.dtype();
        let mut result = input.clone();
        for (axis, map) in
            self.0.maps(input.dims())?.iter().enumerate().filter(|(_, map)| !map.is_identity())
        {
            let len = input.dims()[axis];
            let copies = (0..map.output()).all(|output| map.taps_of(output).len() <= 1);
            ensure!(copies, TypeMismatch, "input", "a floating-point type", "{dtype}");
            let indices = Tensor::of_integers(&[map.output()], |indices| {
                for (output, index) in indices.iter_mut().enumerate() {
                    *index = map.taps_of(output).next().map_or(len, |tap| tap.source) as i64;
                }
            })?;
            let fill = self.0.fill().beside(dtype)?.to_dtype(dtype)?.expand(resized(
                result.dims(),
                axis,
                1,
            ))?;
            result = Tensor::concat([&result, &fill], axis)?.index_select(axis, &indices)?;
        }
        Ok(result)
    }
}

impl Op for Remap {
    type Saved = ();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        if !input.dtype().is_float() {
            return Ok((vec![self.pick(input)?], ()));
        }
        let plan = self.problem(input.desc()).forward().plan()?;
        Ok((vec![Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            if let Rules::Pad(padding) = &self.0
                && let Some(starts) = padding.constants_before()
            {
                let mut axes = step.input_dims(0).iter().enumerate().rev().zip(starts);
                return axes.try_fold(step.gradient().clone(), |part, ((axis, len), start)| {
                    part.slice(axis, start..start + len)
                });
            }
            apply(
                RemapGradient { of: self.clone(), input: step.input_desc(0).clone() },
                &[step.gradient()],
            )
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The backward pass of a [`Remap`] of a tensor in this layout.
#[derive(Debug)]
struct RemapGradient {
    of: Remap,
    input: MemoryDesc,
}

impl Op for RemapGradient {
    type Saved = ();

    fn name(&self) -> &'static str {
        "input gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let gradient = inputs[0];
        let plan = self.of.problem(&self.input).backward().dst(gradient.desc()).plan()?;
        Ok((
            vec![Tensor::written(plan.diff_src_desc(), |diff| {
                plan.execute(gradient.view()?, diff)
            })?],
            (),
        ))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        // A constant's padding is no function of the input.
        let rules = match &self.of.0 {
            Rules::Pad(padding) => Rules::Pad(padding.with_zeros()),
            other => other.clone(),
        };
        step.for_each_input(&|_| apply(Remap(rules.clone()), &[step.gradient()]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
