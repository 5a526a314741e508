//! ONNX Runtime's operators that dequantize their inputs, do what one of ONNX's does, and quantize the result.

use super::parameters::{Parameters, check_byte, dequantize, quantize, requantize};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::graph::attributes::{Attribute, AttributeValue};
use crate::graph::ir::Node;
use crate::graph::operators::OpType;
use crate::graph::operators::setup::{Kernel, Setup, kernel};
use crate::graph::operators::values::{Value, axis_of};
use crate::memory::DType;

/// An operand, its scale and its zero point.
const INPUTS_PER_OPERAND: usize = 3;

/// The operator on floats, and how the quantized one differs from it.
struct Inner<'a> {
    setup: &'a Setup<'a>,
    node: Node,
    opset: u32,
    channels_last: bool,
}

impl<'a> Inner<'a> {
    fn new(setup: &'a Setup<'a>, op: OpType, operands: usize) -> Inner<'a> {
        let node = Node::new(op, &Vec::from_iter(0..operands), &[operands]);
        let node = Node { name: setup.node.name.clone(), ..node };
        Inner { setup, node, opset: setup.opset, channels_last: false }
    }

    /// Hands on those of these attributes that are given.
    fn inheriting<T>(mut self, names: &[&'static str]) -> Result<Self>
    where
        T: AttributeValue + Into<Attribute>,
    {
        for name in names {
            if let Some(value) = self.setup.optional::<T>(name)? {
                self.node = self.node.with(name, value);
            }
        }
        Ok(self)
    }

    fn of_images(self) -> Result<Self> {
        Ok(Inner { channels_last: self.setup.or("channels_last", false)?, ..self })
    }

    fn kernel(self) -> Result<Kernel> {
        let Inner { setup, node, opset, channels_last } = self;
        let output_scale = node.inputs.len() * INPUTS_PER_OPERAND;
        // Only the zero points may be left out.
        let is_zero_point = |number: usize| number % INPUTS_PER_OPERAND == 2;
        for number in (0..=output_scale).filter(|&number| !is_zero_point(number)) {
            let is_given = setup.node.input(number).is_some();
            ensure!(is_given, InvalidFile, "inputs", "an input {number}", "none");
        }
        let inner = Setup::new(&node, opset).build()?;
        kernel(move |inputs| {
            let mut operands = Vec::new();
            for number in (0..output_scale).step_by(INPUTS_PER_OPERAND) {
                let from = Parameters::at(inputs, number + 1).per_tensor()?;
                let x = dequantize(&inputs[number], &from, DType::F32)?;
                operands.push(Value::Tensor(if channels_last { channels_first(&x)? } else { x }));
            }
            let mut results = Vec::new();
            inner.run(operands.iter().map(Some), |_, result| results.push(result))?;
            let to = Parameters::at(inputs, output_scale).per_tensor()?;
            let y = quantize(results[0].tensor()?, inputs[0].dtype(), &to)?;
            if channels_last {
                y.permute(Vec::from_iter([0].into_iter().chain(2..y.rank()).chain([1])))
            } else {
                Ok(y)
            }
        })
    }
}

/// Moves the last axis to after the first.
fn channels_first(images: &Tensor) -> Result<Tensor> {
    let last = images.rank().saturating_sub(1);
    images.permute(Vec::from_iter([0, last].into_iter().chain(1..last)))
}

pub(crate) fn qlinear_add(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::Add, 2).kernel()
}

pub(crate) fn qlinear_mul(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::Mul, 2).kernel()
}

pub(crate) fn qlinear_sigmoid(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::Sigmoid, 1).kernel()
}

pub(crate) fn qlinear_leaky_relu(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::LeakyRelu, 1).inheriting::<f32>(&["alpha"])?.kernel()
}

pub(crate) fn qlinear_softmax(setup: &Setup<'_>) -> Result<Kernel> {
    let mut softmax = Inner::new(setup, OpType::Softmax, 1);
    softmax.node = softmax.node.with("axis", setup.or("axis", -1i64)?);
    softmax.opset = setup.required::<usize>("opset")? as u32;
    softmax.kernel()
}

pub(crate) fn qlinear_average_pool(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::AveragePool, 1)
        .inheriting::<Vec<usize>>(&["kernel_shape", "strides", "pads"])?
        .inheriting::<bool>(&["ceil_mode", "count_include_pad"])?
        .inheriting::<String>(&["auto_pad"])?
        .of_images()?
        .kernel()
}

pub(crate) fn qlinear_global_average_pool(setup: &Setup<'_>) -> Result<Kernel> {
    Inner::new(setup, OpType::GlobalAveragePool, 1).of_images()?.kernel()
}

/// The output's scale and zero point come first. Each part goes straight to those.
pub(crate) fn qlinear_concat(setup: &Setup<'_>) -> Result<Kernel> {
    const FIRST: usize = 2;
    let axis = setup.required("axis")?;
    let count = setup.node.inputs.len();
    let is_whole = count % INPUTS_PER_OPERAND == FIRST;
    ensure!(is_whole, InvalidFile, "inputs", "two, and three for each part", "{count}");
    kernel(move |inputs| {
        let dtype = inputs[1].dtype();
        check_byte(dtype)?;
        let to = Parameters::at(inputs, 0).per_tensor()?;
        let part = |number: usize| match Parameters::at(inputs, number + 1).per_tensor()? {
            from if from == to && inputs[number].dtype() == dtype => Ok(inputs[number].clone()),
            from => requantize(&inputs[number], &from, dtype, &to),
        };
        let parts: Vec<Tensor> =
            (FIRST..count).step_by(INPUTS_PER_OPERAND).map(part).collect::<Result<_>>()?;
        Tensor::concat(&parts, axis_of(axis, inputs[FIRST].rank())?)
    })
}
