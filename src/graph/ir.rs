//! The graph. Its nodes are ONNX's operators with their attributes, and a few of our own.

use std::collections::HashMap;

use super::Port;
use super::attributes::Attribute;
use super::operators::OpType;
use super::operators::stage::Stage;
use crate::autograd::Parameter;
use crate::error::{Result, error};
use crate::memory::DType;

/// The number of a value. Numbers are unique in a whole model, so an inner graph reads an outer value by its own.
pub(crate) type ValueId = usize;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    pub op: OpType,
    pub attributes: Vec<(String, Attribute)>,
    /// `None` stands for an optional one that is left out. Likewise the outputs.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// The nodes that have been fused into this one. Only a compiled graph has any.
    pub stages: Vec<Stage>,
}

impl Node {
    /// A node with no name and no attributes.
    pub fn new(op: OpType, inputs: &[ValueId], outputs: &[ValueId]) -> Node {
        let [inputs, outputs] =
            [inputs, outputs].map(|ids| ids.iter().copied().map(Some).collect());
        Node {
            name: String::new(),
            op,
            attributes: Vec::new(),
            inputs,
            outputs,
            stages: Vec::new(),
        }
    }

    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Node {
        self.attributes.push((name.into(), value.into()));
        self
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn output(&self, index: usize) -> Option<ValueId> {
        self.outputs.get(index).copied().flatten()
    }

    pub fn inner_graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|(_, value)| match value {
            Attribute::Graph(graph) => Some(&**graph),
            _ => None,
        })
    }

    /// Its inputs, and what its inner graphs read from outside.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let captures = self.inner_graphs().flat_map(|graph| &graph.captures);
        self.inputs.iter().flatten().chain(captures).copied()
    }

    /// What errors call it.
    pub fn place(&self) -> String {
        format!("node {:?} ({})", self.name, self.op.name())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<ValueId>,
    /// What it reads from the graphs around it. For the outermost, those are the initializers.
    pub captures: Vec<ValueId>,
    /// Each comes after those whose outputs it reads.
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

/// ONNX's number for a type of element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ElementType(pub i32);

impl ElementType {
    pub const DOUBLE: ElementType = ElementType(11);

    /// By number, from 1. Exporters leave doubles in the arithmetic on sizes, and f32 stands in for them.
    const ALL: [(&str, Option<DType>); 16] = [
        ("float", Some(DType::F32)),
        ("uint8", Some(DType::U8)),
        ("int8", Some(DType::I8)),
        ("uint16", None),
        ("int16", None),
        ("int32", Some(DType::I32)),
        ("int64", Some(DType::I64)),
        ("string", None),
        ("bool", Some(DType::Bool)),
        ("float16", Some(DType::F16)),
        ("double", Some(DType::F32)),
        ("uint32", None),
        ("uint64", None),
        ("complex64", None),
        ("complex128", None),
        ("bfloat16", Some(DType::Bf16)),
    ];

    pub fn of(dtype: DType) -> ElementType {
        let place = Self::ALL.iter().position(|row| row.1 == Some(dtype));
        ElementType(place.expect("ONNX has all our types") as i32 + 1)
    }

    /// The type that holds it.
    pub fn dtype(self) -> Result<DType> {
        let number = self.0;
        match Self::ALL.get((number as usize).wrapping_sub(1)) {
            Some((_, Some(dtype))) => Ok(*dtype),
            Some((name, None)) => {
                Err(error!(Unsupported, "type", "a type that anydnn has", "{name}"))
            }
            None => Err(error!(Unsupported, "type", "a type that anydnn has", "number {number}")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Initializer {
    pub value: ValueId,
    pub parameter: Parameter,
    /// What the graph takes it for. The parameter may have been cast since.
    pub element: ElementType,
}

/// All that a model is made from, and that an export writes.
#[derive(Debug)]
pub(crate) struct Definition {
    pub graph: Graph,
    /// The version of ONNX's operators that the nodes follow.
    pub opset: u32,
    /// By number. Those of the inputs, the outputs and the initializers are distinct.
    pub value_names: Vec<String>,
    pub initializers: Vec<Initializer>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// What the file says of the inputs and outputs of inner graphs.
    pub inner_ports: HashMap<ValueId, Port>,
    pub metadata: Vec<(String, String)>,
}

impl Definition {
    /// Whether an input, an initializer or an attribute may bring this type into the graph.
    pub fn mentions(&self, dtype: DType) -> bool {
        fn is_in(graph: &Graph, element: ElementType) -> bool {
            graph.nodes.iter().flat_map(|node| &node.attributes).any(|(name, value)| match value {
                Attribute::Int(number) => {
                    (name == "to" || name.ends_with("type")) && *number == i64::from(element.0)
                }
                Attribute::Tensor(_, own) => *own == element,
                Attribute::Graph(inner) => is_in(inner, element),
                _ => false,
            })
        }
        let element = ElementType::of(dtype);
        self.inputs.iter().any(|port| port.dtype == dtype)
            || self.initializers.iter().any(|initializer| initializer.element == element)
            || is_in(&self.graph, element)
    }
}
