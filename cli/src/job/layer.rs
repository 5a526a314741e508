//! Jobs for the primitives that have weights, a bias and three passes.

use anydnn::memory::{Buffer, Layout, MemoryDesc};
use anydnn::primitive::Linear;
use anydnn::reference;
use anyhow::Result;

use super::forward::{Forward, Layer};
use super::{Job, Slot};
use crate::case::{Case, Driver};
use crate::lacking::need;
use crate::layout;
use crate::problem::ConvProblem;

const CHANNEL_AXIS: usize = 1;

/// Plans a backward pass of `$layer` for `$case`.
macro_rules! backward_job {
    ($case:expr, $layer:expr, $dst_dims:expr, $layouts:expr, $products:expr, [$backward_data:path, $backward_weights:path]) => {{
        let (case, layer, dims): (&Case, _, Vec<usize>) = ($case, $layer, $dst_dims);
        let [src, weights, dst]: [Layout; 3] = $layouts;
        let written = case.direction.written();
        let (dtype, other) = (case.dtypes[(written + 1) % 3], case.dtypes[(written + 2) % 3]);
        need!(dtype == other, "the pass's two inputs must have one type, not {dtype} and {other}");
        need!(case.post_ops.is_empty(), "only a forward pass takes post-ops");
        need!(
            case.scales.is_empty() && case.zero_points.is_empty(),
            "only a forward pass takes scales or zero points"
        );
        let bias = case.bias();
        macro_rules! configured {
            ($builder:expr) => {
                $builder
                    .dtype(dtype)
                    .output_dtype(case.dtypes[written])
                    .src(src)
                    .weights(weights)
                    .dst(dst)
            };
        }
        macro_rules! job {
            ($plan:ident, $inputs:expr, $outputs:expr, $execute:expr, $reference:expr) => {
                Job {
                    inputs: $inputs,
                    outputs: $outputs,
                    reads_output: false,
                    tags: [$plan.src_desc(), $plan.weights_desc(), $plan.dst_desc()]
                        .map(|desc| Some(desc.tag())),
                    info: $plan.info().clone(),
                    products: $products,
                    execute: Box::new($execute),
                    reference: Box::new($reference),
                    finish: None,
                    is_exact: false,
                    next: None,
                }
            };
        }
        if written == 0 {
            let plan = configured!(layer.backward_data()).plan()?;
            return Ok(job!(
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
                move |inputs| Ok(vec![$backward_data(&layer, &inputs[0], &inputs[1])?])
            ));
        }
        let builder = configured!(layer.backward_weights());
        let plan = bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype)).plan()?;
        let diff_bias = plan.bias_desc().map(|desc| Slot::new("diff_bias", desc));
        Ok(job!(
            plan,
            vec![Slot::new("src", plan.src_desc()), Slot::new("diff_dst", plan.dst_desc())],
            [Slot::new("diff_weights", plan.weights_desc())].into_iter().chain(diff_bias).collect(),
            move |inputs, outputs| {
                let (weights, bias) = outputs.split_at_mut(1);
                let bias = bias.first_mut().map(Buffer::view_mut);
                plan.execute(inputs[0].view(), inputs[1].view(), weights[0].view_mut(), bias)
            },
            move |inputs| {
                let diff_bias =
                    bias.map(|_| reference::bias_gradient(&inputs[1], &dims, CHANNEL_AXIS));
                [$backward_weights(&layer, &inputs[0], &inputs[1])]
                    .into_iter()
                    .chain(diff_bias)
                    .collect()
            }
        ))
    }};
}

pub(super) fn conv(case: &Case) -> Result<Job> {
    let problem = ConvProblem::parse(&case.descriptor, case.driver == Driver::Deconv, case.batch)?;
    let conv = problem.to_conv().algorithm(case.algorithm);
    let dst_dims = conv.dst_dims()?;
    let dims = problem.dims();
    let layouts = case.layouts(dims.each_ref().map(Vec::as_slice))?;
    if case.direction.written() != 2 {
        return backward_job!(
            case,
            conv,
            dst_dims,
            layouts,
            problem.products(),
            [reference::conv_backward_data, reference::conv_backward_weights]
        );
    }
    let fixed_weights = &|| {
        // A tag may leave out the group axis.
        let flat = || [&[problem.output_channels], &dims[1][2..]].concat();
        case.fixed_desc(1, &dims[1]).or_else(|error| match problem.groups {
            Some(groups) => Ok(case
                .fixed_desc(1, &flat())
                .or(Err(error))?
                .map(|desc| desc.with_groups(groups))
                .transpose()?),
            None => Err(error),
        })
    };
    let bias_dims = layout::masked(&dst_dims, 1 << CHANNEL_AXIS);
    Forward {
        case,
        layer: Layer::Conv(conv),
        dims: dims.clone(),
        layouts,
        fixed_weights,
        bias_dims,
        products: problem.products(),
    }
    .job()
}

/// For a source, weights and a destination that are matrices of `dims`, and whose layouts may be `fixed`.
pub(super) fn linear(
    case: &Case,
    dims: [Vec<usize>; 3],
    fixed: [Option<MemoryDesc>; 3],
) -> Result<Job> {
    let linear = Linear::new(&dims[0], &dims[1]);
    let products = dims[2].iter().chain(dims[0].last()).map(|&size| size as f64).product();
    let layouts = fixed.clone().map(|desc| desc.map_or(Layout::ANY, Layout::from));
    if case.direction.written() != 2 {
        return backward_job!(
            case,
            linear,
            dims[2].clone(),
            layouts,
            products,
            [reference::linear_backward_data, reference::linear_backward_weights]
        );
    }
    let (bias_dims, fixed_weights) = (vec![1, dims[2][1]], &|| Ok(fixed[1].clone()));
    Forward {
        case,
        layer: Layer::Linear(linear),
        dims,
        layouts,
        fixed_weights,
        bias_dims,
        products,
    }
    .job()
}
