//! Convolution and deconvolution.

use super::epilogue::{Epilogue, Sums};
use super::planned::{Layer, Planned};
use super::setup::{Kernel, Setup, kernel};
use super::stage::{Stage, apply_all};
use super::values::Inputs;
use super::windows::{AutoPad, Placed, Windows};
use crate::Tensor;
use crate::autograd::ops::conv::Convolution;
use crate::autograd::{ConvOptions, is_recording};
use crate::error::{Result, ensure};
use crate::primitive::{ConvPlan, Extras, Forward};

#[derive(Clone, Debug)]
pub(crate) struct ConvAttributes {
    windows: Windows,
    pub groups: usize,
    pub transposed: bool,
    output_padding: Option<Vec<usize>>,
    output_shape: Option<Vec<usize>>,
}

impl ConvAttributes {
    pub fn read(setup: &Setup<'_>, transposed: bool) -> Result<ConvAttributes> {
        let of_output =
            |name: &'static str| if transposed { setup.optional(name) } else { Ok(None) };
        Ok(ConvAttributes {
            windows: Windows::read(setup)?,
            groups: setup.or("group", 1)?,
            transposed,
            output_padding: of_output("output_padding")?,
            output_shape: of_output("output_shape")?,
        })
    }

    /// The operation for an input and weights of these dims.
    pub fn op(&self, input: &[usize], weights: &[usize]) -> Result<Convolution> {
        let kernel = weights.get(2..).unwrap_or_default();
        let mut placed = self.windows.place(input, kernel)?;
        let mut options = ConvOptions::new().groups(self.groups);
        if self.transposed {
            options = options.output_padding(self.fit_output(&input[2..], &mut placed)?);
        }
        Ok(self.with_windows(options, placed))
    }

    /// The same for an input of unknown size, which serves to choose the weights' layout.
    pub fn op_without_padding(&self, weights: &[usize]) -> Result<Convolution> {
        let placed = self.windows.explicit(weights.get(2..).unwrap_or_default())?;
        Ok(self.with_windows(ConvOptions::new().groups(self.groups), placed))
    }

    fn with_windows(&self, options: ConvOptions, placed: Placed) -> Convolution {
        let options = options
            .stride(placed.strides)
            .dilation(placed.dilations)
            .padding_per_side(placed.before, placed.after);
        Convolution { transposed: self.transposed, options, expects_norm: false }
    }

    /// Sets the padding that gives a deconvolution the output that is asked for, and returns its output padding.
    fn fit_output(&self, sizes: &[usize], placed: &mut Placed) -> Result<Vec<usize>> {
        let rank = sizes.len();
        let mut extra = self.output_padding.clone().unwrap_or_else(|| vec![0; rank]);
        // Some exporters give the batch and the channels too.
        let asked = self
            .output_shape
            .as_deref()
            .map(|dims| &dims[if dims.len() == rank + 2 { 2 } else { 0 }..]);
        let fits = extra.len() == rank && asked.is_none_or(|dims| dims.len() == rank);
        ensure!(
            fits,
            InvalidArgument,
            "output_padding and output_shape",
            "{rank} of each",
            "{extra:?} and {asked:?}"
        );
        if asked.is_some() || self.windows.auto_pad != AutoPad::Explicit {
            for (axis, &size) in sizes.iter().enumerate() {
                let stride = placed.strides[axis];
                let wanted = asked.map_or(size.saturating_mul(stride), |dims| dims[axis]);
                let whole = size
                    .saturating_sub(1)
                    .saturating_mul(stride)
                    .saturating_add(placed.extent(axis))
                    .saturating_add(extra[axis]);
                extra[axis] = extra[axis].saturating_add(wanted.saturating_sub(whole));
                placed.pad(axis, whole.saturating_sub(wanted), self.windows.auto_pad);
            }
        }
        Ok(extra)
    }
}

pub(super) fn conv(setup: &Setup<'_>) -> Result<Kernel> {
    layer(setup, false)
}

pub(super) fn conv_transpose(setup: &Setup<'_>) -> Result<Kernel> {
    layer(setup, true)
}

fn layer(setup: &Setup<'_>, transposed: bool) -> Result<Kernel> {
    let attributes = ConvAttributes::read(setup, transposed)?;
    let layer = Layer::new(setup);
    kernel(move |inputs| {
        let op = || attributes.op(inputs[0].dims(), inputs[1].dims());
        if is_recording() {
            let result =
                inputs[0].convolve(transposed, &inputs[1], inputs.get(2), &op()?.options, false)?;
            return apply_all(&layer.stages, result, inputs);
        }
        layer.run(
            inputs,
            || plan(&op()?, &layer.stages, inputs),
            |Planned { plan, weights, epilogue }| {
                let operands = epilogue.operand_views(inputs)?;
                Tensor::written(plan.dst_desc(), |dst| {
                    plan.execute_with(
                        inputs[0].view()?,
                        weights.view()?,
                        epilogue.bias_view(inputs)?,
                        dst,
                        Extras::new().operands(&operands),
                    )
                })
            },
        )
    })
}

fn plan(
    op: &Convolution,
    stages: &[Stage],
    inputs: &Inputs<'_>,
) -> Result<Planned<ConvPlan<Forward>>> {
    let [input, weights] = [&inputs[0], &inputs[1]];
    let problem = op.checked_problem(input, weights)?;
    let epilogue = Epilogue::new(
        stages,
        inputs,
        2,
        Sums { dims: &problem.dst_dims()?, dtype: input.dtype(), channel_axis: 1 },
    )?;
    let mut builder = problem.forward().src(input.desc()).post_ops(epilogue.post_ops.clone());
    if let Some(dtype) = epilogue.bias_dtype() {
        builder = builder.bias(dtype);
    }
    let plan = builder.plan()?;
    Ok(Planned { weights: op.pack(weights, plan.weights_desc())?, plan, epilogue })
}
