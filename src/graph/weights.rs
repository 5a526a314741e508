//! What each initializer is for. One that a kernel wants packed is stored so from the start, and is then its only copy.

use std::collections::BTreeMap;

use super::ir::{Graph, Node, ValueId};
use super::operators::OpType;
use super::operators::conv::ConvAttributes;
use super::operators::setup::Setup;
use crate::autograd::ops::conv::packed_layout;
use crate::autograd::{Parameter, Role};
use crate::memory::{DType, MemoryDesc};
use crate::{Result, Tensor, primitive};

/// The nodes that read each value, in any graph, with the number of the input.
pub(crate) struct Readers<'a> {
    of: BTreeMap<ValueId, Vec<(&'a Node, usize)>>,
    opset: u32,
}

impl<'a> Readers<'a> {
    /// Lists the readers of the values for which `is_wanted` holds, and of their transposes.
    pub fn new(graph: &'a Graph, opset: u32, wanted: impl Iterator<Item = ValueId>) -> Readers<'a> {
        let mut readers = Readers { of: wanted.map(|value| (value, Vec::new())).collect(), opset };
        readers.visit(graph);
        readers
    }

    fn visit(&mut self, graph: &'a Graph) {
        for node in &graph.nodes {
            for (index, input) in node.inputs.iter().enumerate() {
                if let Some(readers) = input.and_then(|input| self.of.get_mut(&input)) {
                    readers.push((node, index));
                    if let (OpType::Transpose, Some(output)) = (node.op, node.output(0)) {
                        self.of.insert(output, Vec::new());
                    }
                }
            }
            node.inner_graphs().for_each(|inner| self.visit(inner));
        }
    }

    /// The layout that all the readers of a tensor want, or else row-major.
    pub fn layout(&self, value: ValueId, dims: &[usize], dtype: DType) -> Result<MemoryDesc> {
        let packed = if dtype.is_float() && !dims.contains(&0) {
            self.shared_layout(value, dims, dtype, true)
        } else {
            None
        };
        let plain = MemoryDesc::row_major(dims, dtype)?;
        // Padding to whole blocks can make a narrow matrix many times larger.
        Ok(packed
            .filter(|packed| {
                packed.dims() == dims && packed.required_len() / 2 <= plain.required_len()
            })
            .unwrap_or(plain))
    }

    fn shared_layout(
        &self,
        value: ValueId,
        dims: &[usize],
        dtype: DType,
        may_transpose: bool,
    ) -> Option<MemoryDesc> {
        let of_linear = |dims: [usize; 2]| {
            Some(
                primitive::Linear::new([dims[1]], dims)
                    .forward()
                    .dtype(dtype)
                    .plan()
                    .ok()?
                    .weights_desc()
                    .clone(),
            )
        };
        let mut layouts = self.of[&value].iter().map(|&(node, index)| {
            let setup = Setup::new(node, self.opset);
            match (node.op, index, dims) {
                (OpType::Gemm, 1, &[outputs, inputs]) if setup.or("transB", false).ok()? => {
                    of_linear([outputs, inputs])
                }
                (OpType::Gemm | OpType::MatMul, 1, &[inputs, outputs]) => {
                    of_linear([outputs, inputs])?.permute([1, 0]).ok()
                }
                (OpType::Transpose, 0, &[rows, columns]) if may_transpose => self
                    .shared_layout(node.output(0)?, &[columns, rows], dtype, false)?
                    .permute([1, 0])
                    .ok(),
                (OpType::Conv | OpType::ConvTranspose, 1, [_, _, _, ..]) if dtype == DType::F32 => {
                    let op = ConvAttributes::read(&setup, node.op == OpType::ConvTranspose)
                        .ok()?
                        .op_without_padding(dims)
                        .ok()?;
                    packed_layout(op.transposed, dims, &op.options).ok()?
                }
                _ => None,
            }
        });
        let first = layouts.next()??;
        layouts.all(|layout| layout.as_ref() == Some(&first)).then_some(first)
    }

    /// The parameter for an initializer. It is a weight if it is floats with axes that some node can learn.
    pub fn parameter(&self, value: ValueId, tensor: &Tensor) -> Parameter {
        let is_setting = |&(node, index): &(&Node, usize)| match node.op {
            OpType::BatchNormalization => index >= 3,
            OpType::QuantizeLinear
            | OpType::DequantizeLinear
            | OpType::Clip
            | OpType::Pow
            | OpType::Dropout => index >= 1,
            OpType::STFT | OpType::Pad if index == 2 => false,
            OpType::Where => tensor.desc().element_count() == 1,
            op => index >= op.schema().shaped_by && node.inner_graphs().next().is_none(),
        };
        let is_weight = tensor.dtype().is_float()
            && tensor.rank() > 0
            && !self.of[&value].iter().any(is_setting);
        Parameter::holding(tensor, if is_weight { Role::Weight } else { Role::Buffer })
    }
}
