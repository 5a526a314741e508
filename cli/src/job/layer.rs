//! Jobs for the primitives that have weights, a bias and three passes.

use std::sync::OnceLock;

use anydnn::memory::{Buffer, Layout, View, ViewMut};
use anydnn::primitive::{ConvPlan, Extras, Forward, Linear, LinearPlan};
use anydnn::reference;
use anyhow::{Result, ensure};

use super::inner_product::Flattened;
use super::{Input, Job, Slot};
use crate::case::{Case, Direction, Driver};
use crate::post_ops::{self, Chain, Destination};
use crate::problem::ConvProblem;

const CHANNEL_AXIS: usize = 1;

/// Plans `$layer`'s pass for `$case`.
macro_rules! layer_job {
    ($case:expr, $layer:expr, $dst_dims:expr, $layouts:expr, $products:expr,
     [$forward:path, $backward_data:path, $backward_weights:path], $executor:expr) => {{
        let (case, layer, dims): (&Case, _, Vec<usize>) = ($case, $layer, $dst_dims);
        let [src, weights, dst]: [Layout; 3] = $layouts;
        let written = case.direction.written();
        let (dtype, other) = (case.dtypes[(written + 1) % 3], case.dtypes[(written + 2) % 3]);
        ensure!(
            dtype == other,
            "the pass's two inputs must have one type, not {dtype} and {other}"
        );
        ensure!(written == 2 || case.post_ops.is_empty(), "only a forward pass takes post-ops");
        let bias = case.bias();
        let destination = Destination { dims: &dims, dtype: case.dtypes[2], operand_tag: "axb" };
        let Chain { steps, operands, reads_output } = post_ops::parse(&case.post_ops, destination)?;
        macro_rules! configured {
            ($builder:expr) => {{
                let builder = $builder.dtype(dtype).output_dtype(case.dtypes[written]);
                builder.src(src).weights(weights).dst(dst)
            }};
        }
        macro_rules! with_bias {
            ($builder:expr) => {
                bias.into_iter().fold(configured!($builder), |builder, dtype| builder.bias(dtype))
            };
        }
        macro_rules! job {
            ($plan:ident, $inputs:expr, $outputs:expr, $execute:expr, $reference:expr) => {
                Job {
                    inputs: $inputs,
                    outputs: $outputs,
                    reads_output,
                    tags: [$plan.src_desc(), $plan.weights_desc(), $plan.dst_desc()]
                        .map(|desc| Some(desc.tag())),
                    info: $plan.info().clone(),
                    products: $products,
                    execute: Box::new($execute),
                    reference: Box::new($reference),
                }
            };
        }
        Ok(match written {
            0 => {
                let plan = configured!(layer.backward_data()).plan()?;
                job!(
                    plan,
                    vec![
                        Slot::new("diff_dst", plan.dst_desc()),
                        Slot::new("weights", plan.weights_desc())
                    ],
                    vec![Slot::new("diff_src", plan.src_desc())],
                    move |inputs, outputs| plan.execute(
                        inputs[0].view(),
                        inputs[1].view(),
                        outputs[0].view_mut()
                    ),
                    move |inputs, _| Ok(vec![$backward_data(&layer, &inputs[0], &inputs[1])?])
                )
            }
            1 => {
                let plan = with_bias!(layer.backward_weights()).plan()?;
                let diff_bias = plan.bias_desc().map(|desc| Slot::new("diff_bias", desc));
                job!(
                    plan,
                    vec![Slot::new("src", plan.src_desc()), Slot::new("diff_dst", plan.dst_desc())],
                    [Slot::new("diff_weights", plan.weights_desc())]
                        .into_iter()
                        .chain(diff_bias)
                        .collect(),
                    move |inputs, outputs| {
                        let (weights, bias) = outputs.split_at_mut(1);
                        plan.execute(
                            inputs[0].view(),
                            inputs[1].view(),
                            weights[0].view_mut(),
                            bias.first_mut().map(Buffer::view_mut),
                        )
                    },
                    move |inputs, _| {
                        let diff_bias =
                            bias.map(|_| reference::bias_gradient(&inputs[1], &dims, CHANNEL_AXIS));
                        [$backward_weights(&layer, &inputs[0], &inputs[1])]
                            .into_iter()
                            .chain(diff_bias)
                            .collect()
                    }
                )
            }
            _ => {
                let plan = with_bias!(layer.forward()).post_ops(steps.clone()).plan()?;
                let mut inputs = vec![
                    Slot::new("src", plan.src_desc()),
                    Slot::new("weights", plan.weights_desc()),
                ];
                inputs.extend(plan.bias_desc().map(|desc| Slot::new("bias", desc)));
                let first_operand = inputs.len();
                inputs.extend(operand_slots(&operands));
                let execute = $executor(plan.clone());
                job!(
                    plan,
                    inputs,
                    vec![Slot::new("dst", plan.dst_desc())],
                    move |inputs, outputs| {
                        let (bias, operands) =
                            (bias.map(|_| inputs[2].view()), views(&inputs[first_operand..]));
                        let extras = Extras::new().operands(&operands);
                        execute(
                            [inputs[0].view(), inputs[1].view()],
                            bias,
                            outputs[0].view_mut(),
                            extras,
                        )
                    },
                    move |inputs, before| {
                        let mut dst =
                            $forward(&layer, &inputs[0], &inputs[1], bias.map(|_| &inputs[2][..]))?;
                        reference::post_ops(
                            &steps,
                            &mut dst,
                            &dims,
                            before,
                            &slices(&inputs[first_operand..]),
                        )?;
                        Ok(vec![dst])
                    }
                )
            }
        })
    }};
}

pub(super) fn operand_slots(operands: &[anydnn::memory::MemoryDesc]) -> impl Iterator<Item = Slot> {
    operands.iter().enumerate().map(|(index, desc)| Slot::new(&format!("operand{index}"), desc))
}

pub(super) fn views(inputs: &[Input]) -> Vec<View<'_>> {
    inputs.iter().map(Input::view).collect()
}

pub(super) fn slices(values: &[Vec<f32>]) -> Vec<&[f32]> {
    values.iter().map(Vec::as_slice).collect()
}

/// Runs a forward pass on the source and the weights, the bias and the destination.
trait Executor:
    Fn([View<'_>; 2], Option<View<'_>>, ViewMut<'_>, Extras<'_>) -> anydnn::Result<()>
{
}

impl<F: Fn([View<'_>; 2], Option<View<'_>>, ViewMut<'_>, Extras<'_>) -> anydnn::Result<()>> Executor
    for F
{
}

/// If it `prepares`, it keeps the weights of its first call.
fn conv_executor(plan: ConvPlan<Forward>, prepares: bool) -> impl Executor {
    let prepared = OnceLock::new();
    move |[src, weights]: [View<'_>; 2],
          bias: Option<View<'_>>,
          dst: ViewMut<'_>,
          extras: Extras<'_>| match prepares {
        true => prepared
            .get_or_init(|| plan.prepare(weights))
            .as_ref()
            .map_err(Clone::clone)?
            .execute_with(src, bias, dst, extras),
        false => plan.execute_with(src, weights, bias, dst, extras),
    }
}

fn linear_executor(plan: LinearPlan<Forward>) -> impl Executor {
    move |[src, weights]: [View<'_>; 2],
          bias: Option<View<'_>>,
          dst: ViewMut<'_>,
          extras: Extras<'_>| plan.execute_with(src, weights, bias, dst, extras)
}

pub(super) fn conv(case: &Case) -> Result<Job> {
    let problem = ConvProblem::parse(&case.descriptor, case.driver == Driver::Deconv, case.batch)?;
    layer_job!(
        case,
        problem.to_conv().algorithm(case.algorithm),
        problem.to_conv().dst_dims()?,
        case.layouts(problem.dims().each_ref().map(Vec::as_slice))?,
        problem.products(),
        [reference::conv_forward, reference::conv_backward_data, reference::conv_backward_weights],
        |plan| conv_executor(plan, case.direction == Direction::Inference)
    )
}

pub(super) fn inner_product(case: &Case) -> Result<Job> {
    let Flattened { batch, inputs, outputs, layouts } = Flattened::new(case)?;
    layer_job!(
        case,
        Linear::new([batch, inputs], [outputs, inputs]),
        vec![batch, outputs],
        layouts,
        batch as f64 * inputs as f64 * outputs as f64,
        [
            reference::linear_forward,
            reference::linear_backward_data,
            reference::linear_backward_weights
        ],
        linear_executor
    )
}
