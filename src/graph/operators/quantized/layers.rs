//! The operators that are a quantized [`Layer`]. Each puts its inputs in that one's order.

use super::layer::{Layer, Operation, slot};
use super::parameters::{Parameters, check_byte, dequantize, is_single, quantize};
use crate::graph::operators::arithmetic::Arithmetic;
use crate::graph::operators::conv::ConvAttributes;
use crate::graph::operators::products::product_dims;
use crate::graph::operators::setup::{Kernel, Setup, kernel};
use crate::graph::operators::stage::Stage;
use crate::graph::operators::values::{Inputs, cast, wide};
use crate::memory::DType;
use crate::{Result, Tensor, axis};

/// The weights with their scale and zero point, among the inputs of the operators that have scales.
const WEIGHTS: [usize; 3] = [slot::WEIGHTS, slot::WEIGHTS_SCALE, slot::WEIGHTS_SCALE + 1];

/// The same for `MatMulInteger` and `ConvInteger`.
const UNSCALED_WEIGHTS: [usize; 2] = [1, 3];

/// The inputs of those two, by slot.
fn unscaled<'a>(inputs: &Inputs<'a>) -> Inputs<'a> {
    Inputs(vec![inputs.get(0), None, inputs.get(2), inputs.get(1), None, inputs.get(3)])
}

/// The same inputs, with some replaced.
fn with<'a>(inputs: &Inputs<'a>, changes: &[(usize, Option<&'a Tensor>)]) -> Inputs<'a> {
    let mut tensors = inputs.0.clone();
    for &(number, tensor) in changes {
        tensors.resize(tensors.len().max(number + 1), None);
        tensors[number] = tensor;
    }
    Inputs(tensors)
}

/// The type of a layer's result, from its inputs by slot.
fn output_dtype(inputs: &Inputs<'_>) -> Result<DType> {
    let Parameters { scale: Some(_), zero_point } = Parameters::at(inputs, slot::OUTPUT_SCALE)
    else {
        return Ok(DType::F32);
    };
    let dtype = zero_point.unwrap_or(&inputs[slot::INPUT]).dtype();
    check_byte(dtype).map(|()| dtype)
}

/// The floats that a bias of integers stands for. Its scale is that of the layer's sums.
fn float_bias(bias: &Tensor, input_scale: &Tensor, weights_scale: &Tensor) -> Result<Tensor> {
    let scales = weights_scale.to_dtype(DType::F32)?.affine(input_scale.item()?, 0.0)?;
    bias.to_dtype(DType::F32)?.mul(&scales.reshape([scales.desc().element_count()])?)
}

/// `product` of the two factors among `inputs`, which it gets as matrices where they are vectors.
fn of_matrices(
    inputs: &Inputs<'_>,
    product: impl FnOnce(&Inputs<'_>) -> Result<Tensor>,
) -> Result<Tensor> {
    let [a, b] = [&inputs[slot::INPUT], &inputs[slot::WEIGHTS]];
    let dims = product_dims(a.dims(), b.dims())?;
    let rows = if a.rank() == 1 { a.unsqueeze(0)? } else { a.clone() };
    let columns = if b.rank() == 1 { b.unsqueeze(1)? } else { b.clone() };
    product(&with(inputs, &[(slot::INPUT, Some(&rows)), (slot::WEIGHTS, Some(&columns))]))?
        .reshape(dims)
}

pub(crate) fn matmul_integer(setup: &Setup<'_>) -> Result<Kernel> {
    let layer = Layer::new(setup, Operation::Matmul, &UNSCALED_WEIGHTS)?;
    kernel(move |inputs| of_matrices(&unscaled(inputs), |inputs| exact_product(&layer, inputs)))
}

/// The primitive has no zero points by the row. They contribute their products with the sums of the weights' columns.
fn exact_product(layer: &Layer, inputs: &Inputs<'_>) -> Result<Tensor> {
    let zero_point = slot::INPUT_SCALE + 1;
    let Some(points) = inputs.get(zero_point).filter(|points| !is_single(points)) else {
        return layer.run(inputs, &[], DType::I32);
    };
    let sums_of = |rows: &Tensor| {
        let inputs = with(inputs, &[(slot::INPUT, Some(rows)), (zero_point, None)]);
        wide(&layer.run(&inputs, &[], DType::I32)?)
    };
    let rows = &inputs[slot::INPUT];
    let ones = Tensor::ones([1, rows.size(axis(-1))?])?.to_dtype(rows.dtype())?;
    let points = if points.rank() == 1 { points.unsqueeze(1)? } else { points.clone() };
    let points = points.expand([&rows.dims()[..rows.rank() - 1], &[1]].concat())?;
    cast(&sums_of(rows)?.sub(&wide(&points)?.mul(&sums_of(&ones)?)?)?, DType::I32)
}

pub(crate) fn conv_integer(setup: &Setup<'_>) -> Result<Kernel> {
    let operation = Operation::Conv(ConvAttributes::read(setup, false)?);
    let layer = Layer::new(setup, operation, &UNSCALED_WEIGHTS)?;
    kernel(move |inputs| layer.run(&unscaled(inputs), &[], DType::I32))
}

pub(crate) fn qlinear_matmul(setup: &Setup<'_>) -> Result<Kernel> {
    let layer = Layer::new(setup, Operation::Matmul, &WEIGHTS)?;
    kernel(move |inputs| {
        of_matrices(inputs, |inputs| {
            let dtype = output_dtype(inputs)?;
            let [left, right, output] =
                [slot::INPUT_SCALE, slot::WEIGHTS_SCALE, slot::OUTPUT_SCALE]
                    .map(|scale| Parameters::at(inputs, scale));
            if left.is_per_tensor() && output.is_per_tensor() {
                return layer.run(inputs, &[], dtype);
            }
            // The primitive has no scales by the row.
            let [a, b] = [&inputs[slot::INPUT], &inputs[slot::WEIGHTS]];
            let a = dequantize(a, &left.of_matrices(a.dims(), 2)?, DType::F32)?;
            let b = dequantize(b, &right.of_matrices(b.dims(), 1)?, DType::F32)?;
            let product = a.matmul(&b)?;
            quantize(&product, dtype, &output.of_matrices(product.dims(), 2)?)
        })
    })
}

pub(crate) fn qlinear_conv(setup: &Setup<'_>) -> Result<Kernel> {
    let layer = Layer::new(setup, Operation::Conv(ConvAttributes::read(setup, false)?), &WEIGHTS)?;
    let bias = setup.prepared(&[slot::BIAS, slot::INPUT_SCALE, slot::WEIGHTS_SCALE], |inputs| {
        let floats =
            |bias| float_bias(bias, &inputs[slot::INPUT_SCALE], &inputs[slot::WEIGHTS_SCALE]);
        inputs.get(slot::BIAS).map(floats).transpose()
    })?;
    kernel(move |inputs| {
        let bias = bias.get(inputs)?;
        layer.run(&with(inputs, &[(slot::BIAS, Option::as_ref(&bias))]), &[], output_dtype(inputs)?)
    })
}

/// Its addend, which may differ between rows too, comes before the output's scale and zero point.
pub(crate) fn qgemm(setup: &Setup<'_>) -> Result<Kernel> {
    const ADDEND: usize = 6;
    let alpha = setup.or("alpha", 1.0)?;
    let transposes_a = setup.or("transA", false)?;
    let transposes_b = setup.or("transB", false)?;
    let layer = Layer::new(setup, Operation::Linear, &WEIGHTS)?;
    let scaled =
        setup.prepared(&[ADDEND, slot::INPUT_SCALE, slot::WEIGHTS_SCALE], move |inputs| {
            let scale = inputs[slot::INPUT_SCALE].affine(alpha, 0.0)?;
            let floats = |addend| float_bias(addend, &scale, &inputs[slot::WEIGHTS_SCALE]);
            Ok((inputs.get(ADDEND).map(floats).transpose()?, scale))
        })?;
    kernel(move |inputs| {
        let matrix = |number: usize, transposes: bool| {
            inputs[number].permute(if transposes { [1, 0] } else { [0, 1] })
        };
        let a = matrix(slot::INPUT, transposes_a)?;
        let b = matrix(slot::WEIGHTS, !transposes_b)?;
        let (addend, scale) = &*scaled.get(inputs)?;
        let changes = [
            (slot::INPUT, Some(&a)),
            (slot::INPUT_SCALE, Some(scale)),
            (slot::WEIGHTS, Some(&b)),
            (slot::OUTPUT_SCALE, inputs.get(ADDEND + 1)),
            (slot::OUTPUT_SCALE + 1, inputs.get(ADDEND + 2)),
            (slot::BIAS, None),
            (slot::COUNT, addend.as_ref()),
        ];
        let inputs = with(inputs, &changes);
        let add = Stage::Arithmetic { function: Arithmetic::Add, operand: slot::COUNT };
        layer.run(&inputs, addend.is_some().then_some(add).as_slice(), output_dtype(&inputs)?)
    })
}

/// It has the attributes of `Conv`, or those of `ConvTranspose` if `transposed` is set.
pub(crate) fn quantized_conv(setup: &Setup<'_>) -> Result<Kernel> {
    let attributes = ConvAttributes::read(setup, setup.or("transposed", false)?)?;
    with_stages(setup, Operation::Conv(attributes))
}

pub(crate) fn quantized_linear(setup: &Setup<'_>) -> Result<Kernel> {
    with_stages(setup, Operation::Linear)
}

/// A layer that gives bytes has no stages but activations.
fn with_stages(setup: &Setup<'_>, operation: Operation) -> Result<Kernel> {
    let layer = Layer::new(setup, operation, &WEIGHTS)?;
    let stages = setup.stages();
    kernel(move |inputs| layer.run(inputs, &stages, output_dtype(inputs)?))
}
