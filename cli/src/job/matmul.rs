//! Jobs for `--matmul`.

use anydnn::primitive::{Extras, Matmul};
use anydnn::reference;
use anyhow::{Result, ensure};

use super::layer::{operand_slots, slices, views};
use super::{Job, Slot};
use crate::case::Case;
use crate::post_ops::{self, Chain, Destination};
use crate::{layout, problem};

/// benchdnn's default: axis 1, which is that of the columns only if there is no batch axis.
const DEFAULT_BIAS_MASK: usize = 0b10;

pub(super) fn matmul(case: &Case) -> Result<Job> {
    let [src, weights, dst] = problem::matmul_dims(&case.descriptor)?;
    let [dtype, weights_dtype, dst_dtype] = case.dtypes;
    ensure!(
        dtype == weights_dtype,
        "the two inputs must have one type, not {dtype} and {weights_dtype}"
    );

    // The library's bias has one value for each column. Any other is added by a first post-op.
    let mask = case.bias_mask.unwrap_or(DEFAULT_BIAS_MASK);
    let is_per_column = layout::masked(&dst, mask) == layout::masked(&dst, 1 << (dst.len() - 1));
    let (column_bias, other_bias) = match is_per_column {
        true => (case.bias(), None),
        false => (None, case.bias()),
    };
    let mut steps = Vec::from_iter(other_bias.map(|dtype| format!("add:{dtype}:{mask}")));
    steps.extend((!case.post_ops.is_empty()).then(|| case.post_ops.clone()));
    let destination = Destination { dims: &dst, dtype: dst_dtype, operand_tag: "abx" };
    let Chain { steps, operands, reads_output } = post_ops::parse(&steps.join("+"), destination)?;

    let [src_layout, weights_layout, dst_layout] = case.layouts([&src, &weights, &dst])?;
    let builder =
        Matmul::new(&src, &weights).dtype(dtype).output_dtype(dst_dtype).post_ops(steps.clone());
    let builder = builder.src(src_layout).weights(weights_layout).dst(dst_layout);
    let plan = column_bias.into_iter().fold(builder, Matmul::bias).plan()?;

    let mut inputs =
        vec![Slot::new("src", plan.src_desc()), Slot::new("weights", plan.weights_desc())];
    inputs.extend(plan.bias_desc().map(|desc| Slot::new("bias", desc)));
    let first_operand = inputs.len();
    let (bias_operand, operands) = operands.split_at(usize::from(other_bias.is_some()));
    inputs.extend(bias_operand.iter().map(|desc| Slot::new("bias", desc)));
    inputs.extend(operand_slots(operands));
    Ok(Job {
        inputs,
        outputs: vec![Slot::new("dst", plan.dst_desc())],
        reads_output,
        tags: [plan.src_desc(), plan.weights_desc(), plan.dst_desc()].map(|desc| Some(desc.tag())),
        info: plan.info().clone(),
        products: plan.dst_desc().element_count() as f64 * src[src.len() - 1] as f64,
        execute: Box::new(move |inputs, outputs| {
            let (bias, operands) = (
                inputs[2..first_operand].first().map(|bias| bias.view()),
                views(&inputs[first_operand..]),
            );
            plan.execute_with(
                inputs[0].view(),
                inputs[1].view(),
                bias,
                outputs[0].view_mut(),
                Extras::new().operands(&operands),
            )
        }),
        reference: Box::new(move |inputs, before| {
            let mut product = reference::matmul(&inputs[0], &src, &inputs[1], &weights)?;
            let bias = inputs[2..first_operand].iter().flatten().cycle();
            product.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum += f64::from(bias));
            reference::post_ops(
                &steps,
                &mut product,
                &dst,
                before,
                &slices(&inputs[first_operand..]),
            )?;
            Ok(vec![product])
        }),
    })
}
