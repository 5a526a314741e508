//! Writing nodes as expressions.

use std::cell::{Cell, RefCell};

use crate::Tensor;
use crate::graph::attributes::Attribute;
use crate::graph::ir::{ElementType, Node, ValueId};
use crate::graph::operators::OpType::{self, *};
use crate::memory::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Value {
    pub id: ValueId,
    pub dtype: DType,
}

/// A list of nodes that grows. Its methods take `&self`, so that calls can nest.
pub(super) struct Builder {
    nodes: RefCell<Vec<Node>>,
    value_count: Cell<usize>,
    /// The name of the operation that new nodes are a part of.
    operation: RefCell<String>,
}

/// A node that can still be given attributes.
#[must_use]
pub(super) struct Draft<'a> {
    graph: &'a Builder,
    node: Node,
    dtype: DType,
}

impl Builder {
    /// New values get the numbers from `value_count` on.
    pub fn new(value_count: usize) -> Builder {
        Builder {
            nodes: RefCell::default(),
            value_count: value_count.into(),
            operation: RefCell::default(),
        }
    }

    pub fn set_operation(&self, name: &str) {
        self.operation.replace(name.into());
    }

    pub fn value_count(&self) -> usize {
        self.value_count.get()
    }

    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes.into_inner()
    }

    pub fn new_value(&self, dtype: DType) -> Value {
        Value { id: self.value_count.replace(self.value_count() + 1), dtype }
    }

    pub fn push(&self, node: Node) {
        self.nodes.borrow_mut().push(node);
    }

    /// An input of `None` is an optional one that is left out.
    pub fn node(
        &self,
        op: OpType,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Draft<'_> {
        let mut inputs: Vec<Option<Value>> = inputs.into_iter().map(Into::into).collect();
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        let type_of =
            |index| inputs.iter().flatten().nth(index).map_or(DType::F32, |own| own.dtype);
        let dtype = match op {
            Equal | Less | LessOrEqual | Greater | GreaterOrEqual | IsNaN => DType::Bool,
            ArgMax | NonZero | Shape => DType::I64,
            Where => type_of(1),
            _ => type_of(0),
        };
        let node = Node {
            name: self.operation.borrow().clone(),
            inputs: inputs.iter().map(|input| input.map(|value| value.id)).collect(),
            ..Node::new(op, &[], &[])
        };
        Draft { graph: self, node, dtype }
    }

    /// A node with one output and no attributes.
    pub fn op(&self, op: OpType, inputs: impl IntoIterator<Item = Value>) -> Value {
        self.node(op, inputs).output()
    }

    fn constant(&self, form: &str, value: impl Into<Attribute>, dtype: DType) -> Value {
        Draft { dtype, ..self.node(Constant, [None]) }.with(form, value).output()
    }

    pub fn tensor(&self, tensor: &Tensor) -> Value {
        self.constant("value", tensor.without_names(), tensor.dtype())
    }

    pub fn float(&self, number: f32) -> Value {
        self.constant("value_float", number, DType::F32)
    }

    pub fn floats(&self, list: Vec<f32>) -> Value {
        self.constant("value_floats", list, DType::F32)
    }

    pub fn integer(&self, number: i64) -> Value {
        self.constant("value_int", number, DType::I64)
    }

    pub fn integers(&self, list: impl IntoIterator<Item = i64>) -> Value {
        self.constant("value_ints", Vec::from_iter(list), DType::I64)
    }

    /// A list of sizes, axes or indices.
    pub fn sizes(&self, list: &[usize]) -> Value {
        self.integers(list.iter().map(|&size| size as i64))
    }

    pub fn full(&self, dims: &[usize], number: f32) -> Value {
        self.op(Expand, [self.float(number), self.sizes(dims)])
    }

    pub fn cast(&self, value: Value, dtype: DType) -> Value {
        if value.dtype == dtype {
            return value;
        }
        Draft { dtype, ..self.node(Cast, [value]) }.with("to", ElementType::of(dtype)).output()
    }

    pub fn reshape(&self, value: Value, dims: &[usize]) -> Value {
        self.node(Reshape, [value, self.sizes(dims)]).with("allowzero", true).output()
    }

    pub fn squeeze(&self, value: Value, axis: usize) -> Value {
        self.op(Squeeze, [value, self.sizes(&[axis])])
    }

    pub fn unsqueeze(&self, value: Value, axis: usize) -> Value {
        self.op(Unsqueeze, [value, self.sizes(&[axis])])
    }

    pub fn permute(&self, value: Value, axes: Vec<usize>) -> Value {
        self.node(Transpose, [value]).with("perm", axes).output()
    }

    /// Swaps `axis` with the last of `rank`.
    pub fn swap_with_last(&self, value: Value, axis: usize, rank: usize) -> Value {
        let mut axes = Vec::from_iter(0..rank);
        axes.swap(axis, rank - 1);
        if axes.is_sorted() { value } else { self.permute(value, axes) }
    }

    pub fn concat(&self, values: impl IntoIterator<Item = Value>, axis: usize) -> Value {
        self.node(Concat, values).with("axis", axis).output()
    }

    /// `end` may be past the axis.
    pub fn slice(&self, value: Value, axis: usize, start: i64, end: i64, step: i64) -> Value {
        let lists = [start, end, axis as i64, step].map(|number| self.integers([number]));
        self.op(Slice, [value].into_iter().chain(lists))
    }
}

impl Draft<'_> {
    pub fn with(self, name: &str, value: impl Into<Attribute>) -> Self {
        Draft { node: self.node.with(name, value), ..self }
    }

    pub fn with_optional(self, name: &str, value: Option<impl Into<Attribute>>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// Adds the node, with `count` outputs of one type.
    pub fn outputs(self, count: usize) -> Vec<Value> {
        let values = Vec::from_iter((0..count).map(|_| self.graph.new_value(self.dtype)));
        let outputs = values.iter().map(|value| Some(value.id)).collect();
        self.graph.push(Node { outputs, ..self.node });
        values
    }

    pub fn output(self) -> Value {
        self.outputs(1)[0]
    }
}

/// The type to compute in. Our kernels widen likewise, ONNX has no arithmetic on booleans, and runtimes have little on
/// narrow types.
pub(super) fn wide_type(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { DType::I64 }
}
