//! Matrix products.

use super::epilogue::{Epilogue, Sums};
use super::planned::{Layer, Planned};
use super::setup::{Kernel, Setup, kernel};
use super::shapes::listed;
use super::stage::{Stage, apply_all};
use super::values::{Inputs, broadcast_dims, cast, wide};
use crate::autograd::is_recording;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{self, Extras, Forward, LinearPlan};
use crate::{Tensor, axis};

/// The product as NumPy has it. That of integers is exact.
pub(super) fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.dtype().is_float() {
        return a.matmul(b);
    }
    let dims = product_dims(a.dims(), b.dims())?;
    let rows = if a.rank() == 1 { a.unsqueeze(0)? } else { a.clone() };
    let columns = if b.rank() == 1 { b.unsqueeze(1)? } else { b.clone() };
    let terms = wide(&rows)?.unsqueeze(axis(-1))?.mul(&wide(&columns)?.unsqueeze(axis(-3))?)?;
    cast(&terms.sum_over([axis(-2)], false)?.reshape(dims)?, a.dtype())
}

pub(super) fn product_dims(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let [(left_batch, left), (right_batch, right)] =
        [a, b].map(|dims| dims.split_at(dims.len().saturating_sub(2)));
    let fits = !left.is_empty() && left.last() == right.first();
    ensure!(
        fits,
        ShapeMismatch,
        "operands",
        "as many columns on the left as rows on the right",
        "{a:?} and {b:?}"
    );
    Ok([&broadcast_dims(left_batch, right_batch)?, &left[..left.len() - 1], &right[1..]].concat())
}

pub(super) fn matmul(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| product(&inputs[0], &inputs[1]))
}

/// The dims of a product, without computing it.
pub(super) fn product_shape(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| listed(&product_dims(inputs[0].dims(), inputs[1].dims())?))
}

pub(super) fn gemm(setup: &Setup<'_>) -> Result<Kernel> {
    let [alpha, beta] = [setup.or("alpha", 1.0)?, setup.or("beta", 1.0)?];
    let transposes = [setup.or("transA", 0i64)? != 0, setup.or("transB", 0i64)? != 0];
    kernel(move |inputs| {
        let [a, b] = [0, 1].map(|side| {
            if transposes[side] {
                inputs[side].transpose(axis(-2), axis(-1))
            } else {
                Ok(inputs[side].clone())
            }
        });
        let scaled = |x: Tensor, factor: f32| {
            if factor == 1.0 { Ok(x) } else { cast(&(wide(&x)? * factor)?, x.dtype()) }
        };
        let result = scaled(product(&a?, &b?)?, alpha)?;
        match inputs.get(2).filter(|_| beta != 0.0) {
            Some(addend) => {
                super::arithmetic::Arithmetic::Add.of(&result, &scaled(addend.clone(), beta)?)
            }
            None => Ok(result),
        }
    })
}

/// Its inputs are those of [`Tensor::linear`]. The attribute `rank` is the input's, for an export.
pub(super) fn linear(setup: &Setup<'_>) -> Result<Kernel> {
    setup.optional::<usize>("rank")?;
    let layer = Layer::new(setup);
    kernel(move |inputs| {
        if is_recording() {
            return apply_all(&layer.stages, inputs[0].linear(&inputs[1], inputs.get(2))?, inputs);
        }
        layer.run(
            inputs,
            || plan(&layer.stages, inputs),
            |Planned { plan, weights, epilogue }| {
                let input = inputs[0].in_layout(plan.src_desc())?;
                let operands = epilogue.operand_views(inputs)?;
                Tensor::written(plan.dst_desc(), |dst| {
                    plan.execute_with(
                        input.view()?,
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

fn plan(stages: &[Stage], inputs: &Inputs<'_>) -> Result<Planned<LinearPlan<Forward>>> {
    let [input, weights] = [&inputs[0], &inputs[1]];
    let problem = primitive::Linear::new(input.dims(), weights.dims());
    let dims = problem.dst_dims()?;
    let epilogue = Epilogue::new(
        stages,
        inputs,
        2,
        Sums { dims: &dims, dtype: input.dtype(), channel_axis: dims.len() - 1 },
    )?;
    let mut builder =
        problem.forward().src(as_one_matrix(input.desc())?).post_ops(epilogue.post_ops.clone());
    if input.dtype() == DType::F32 {
        builder = builder.weights_dtype(weights.dtype());
    }
    if let Some(dtype) = epilogue.bias_dtype() {
        builder = builder.bias(dtype);
    }
    let plan = builder.plan()?;
    Ok(Planned { weights: weights.packed(weights, plan.weights_desc())?, plan, epilogue })
}

/// A layout with evenly spaced rows. A copy costs less than reading the weights again for each run of rows.
fn as_one_matrix(desc: &MemoryDesc) -> Result<MemoryDesc> {
    let (rows, columns) = desc.dims().split_at(desc.rank() - 1);
    match desc.reshape([rows.iter().product(), columns[0]]) {
        Ok(_) => Ok(desc.clone()),
        Err(_) => MemoryDesc::row_major(desc.dims(), desc.dtype()),
    }
}
