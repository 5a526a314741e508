//! Writes ONNX files from text, a node to a line: `y = Conv(x, w) pads=[1,1] mode='edge' alpha=0.5`.
//!
//! A number in place of an input is a constant: a float if it has a point, and a list if it is in `[]`.

use std::collections::BTreeMap;

use anydnn::Tensor;
use anydnn::graph::{Model, Outputs};
use anydnn::memory::DType;
use prost::Message;
use prost::bytes::Bytes;

use super::proto::*;

pub fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn element_type(dtype: DType) -> i32 {
    let types = [DType::F32, DType::U8, DType::I8, DType::I32, DType::I64, DType::Bool, DType::F16];
    [1, 2, 3, 6, 7, 9, 10][types.iter().position(|&own| own == dtype).unwrap()]
}

pub fn tensor_message(name: &str, tensor: &Tensor) -> TensorProto {
    let dims = tensor.dims().iter().map(|&size| size as i64).collect();
    let message = TensorProto {
        name: name.into(),
        dims,
        data_type: element_type(tensor.dtype()),
        ..Default::default()
    };
    match tensor.dtype() {
        DType::F32 => TensorProto { float_data: tensor.to_vec().unwrap(), ..message },
        DType::I64 => TensorProto { int64_data: tensor.to_vec().unwrap(), ..message },
        _ => TensorProto {
            int32_data: tensor.to_vec::<i64>().unwrap().iter().map(|&value| value as i32).collect(),
            ..message
        },
    }
}

fn list<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.strip_prefix('[')?
        .strip_suffix(']')?
        .split_terminator(',')
        .map(|item| item.parse().ok())
        .collect()
}

fn literal(text: &str) -> Option<Tensor> {
    let scalar =
        || text.parse::<i64>().map(Tensor::new).or(text.parse::<f32>().map(Tensor::new)).ok();
    list::<i64>(text)
        .map(Tensor::new)
        .or(list::<f32>(text).map(Tensor::new))
        .or_else(scalar)
        .map(Result::unwrap)
}

#[derive(Clone)]
pub struct Text {
    pub opset: i64,
    pub lines: Vec<String>,
    pub inputs: BTreeMap<String, Tensor>,
    pub weights: BTreeMap<String, Tensor>,
    pub outputs: Vec<String>,
    /// What `@name` stands for in an attribute.
    pub graphs: BTreeMap<String, Text>,
}

/// Its output is the first of the last line. Inputs have any dims.
pub fn graph(lines: &str) -> Text {
    let lines = Vec::from_iter(
        lines.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()).map(String::from),
    );
    let outputs =
        Vec::from_iter(lines.last().map(|line| line.split([' ', ',']).next().unwrap().to_owned()));
    Text {
        opset: 20,
        lines,
        inputs: BTreeMap::new(),
        weights: BTreeMap::new(),
        outputs,
        graphs: BTreeMap::new(),
    }
}

/// A seeded tensor of its own for each name.
pub fn random(name: &str, dims: &[usize]) -> Tensor {
    let seed =
        name.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    anydnn::autograd::Rng::new(seed).uniform(dims, -1.0, 1.0).unwrap()
}

impl Text {
    pub fn given(mut self, name: &str, tensor: Tensor) -> Text {
        self.inputs.insert(name.into(), tensor);
        self
    }

    pub fn input(self, name: &str, dims: &[usize]) -> Text {
        self.given(name, random(name, dims))
    }

    pub fn stored(mut self, name: &str, tensor: Tensor) -> Text {
        self.weights.insert(name.into(), tensor);
        self
    }

    pub fn weight(self, name: &str, dims: &[usize]) -> Text {
        self.stored(name, random(name, dims))
    }

    pub fn outputs(self, names: &[&str]) -> Text {
        Text { outputs: names.iter().map(|&name| name.into()).collect(), ..self }
    }

    pub fn inner(mut self, name: &str, graph: Text) -> Text {
        self.graphs.insert(name.into(), graph);
        self
    }

    fn attribute(&self, text: &str) -> Bytes {
        let (name, value) = text.split_once('=').unwrap();
        let of = |kind: AttributeType| AttributeProto {
            name: name.into(),
            r#type: kind.into(),
            ..Default::default()
        };
        encoded(if let Some(name) = value.strip_prefix('@') {
            AttributeProto {
                g: Some(encoded(self.graphs[name].graph())),
                ..of(AttributeType::Graph)
            }
        } else if let Some(name) = value.strip_prefix('$') {
            AttributeProto { ref_attr_name: name.into(), ..of(AttributeType::Float) }
        } else if let Some(ints) = list(value) {
            AttributeProto { ints, ..of(AttributeType::Ints) }
        } else if let Ok(number) = value.parse() {
            AttributeProto { i: Some(number), ..of(AttributeType::Int) }
        } else if let Ok(number) = value.parse() {
            AttributeProto { f: Some(number), ..of(AttributeType::Float) }
        } else {
            AttributeProto { s: Some(value.trim_matches('\'').into()), ..of(AttributeType::String) }
        })
    }

    fn node(&self, line: &str) -> NodeProto {
        let (outputs, call) = line.split_once(" = ").unwrap();
        let (operator, rest) = call.split_once('(').unwrap();
        let (inputs, attributes) = rest.split_once(')').unwrap();
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let [input, output] =
            [inputs, outputs].map(|names| names.split_terminator(", ").map(String::from).collect());
        let attribute = attributes.split_whitespace().map(|text| self.attribute(text)).collect();
        NodeProto {
            input,
            output,
            op_type: op_type.into(),
            domain: domain.into(),
            attribute,
            ..Default::default()
        }
    }

    pub fn graph(&self) -> GraphProto {
        let nodes = Vec::from_iter(self.lines.iter().map(|line| self.node(line)));
        let mut weights = self.weights.clone();
        weights.extend(
            nodes
                .iter()
                .flat_map(|node| &node.input)
                .filter_map(|name| Some((name.clone(), literal(name)?))),
        );
        let info = |name: &String, dtype: DType| {
            let tensor_type = Some(TensorType { elem_type: element_type(dtype), shape: None });
            encoded(ValueInfo { name: name.clone(), r#type: Some(TypeProto { tensor_type }) })
        };
        GraphProto {
            node: nodes.into_iter().map(encoded).collect(),
            initializer: weights
                .iter()
                .map(|(name, tensor)| encoded(tensor_message(name, tensor)))
                .collect(),
            input: self.inputs.iter().map(|(name, tensor)| info(name, tensor.dtype())).collect(),
            output: self.outputs.iter().map(|name| info(name, DType::F32)).collect(),
            ..Default::default()
        }
    }

    pub fn message(&self) -> ModelProto {
        let opset_import = vec![OperatorSetId { domain: String::new(), version: self.opset }];
        ModelProto { ir_version: 9, graph: Some(self.graph()), opset_import, ..Default::default() }
    }

    pub fn load(&self) -> anydnn::Result<Model> {
        anydnn::onnx::load_bytes(&self.message().encode_to_vec())
    }

    pub fn run(&self) -> anydnn::Result<Outputs> {
        self.load()?.run(&self.inputs)
    }

    /// The outputs when each node is a model of its own, with no constants, so that no pass can do anything.
    pub fn run_node_by_node(&self) -> anydnn::Result<Vec<Tensor>> {
        let mut values =
            BTreeMap::from_iter(self.inputs.clone().into_iter().chain(self.weights.clone()));
        for line in &self.lines {
            let NodeProto { input, output, .. } = self.node(line);
            let inputs = input
                .iter()
                .filter_map(|name| Some((name.clone(), values.get(name)?.clone())))
                .collect();
            let alone = Text {
                lines: vec![line.clone()],
                inputs,
                weights: BTreeMap::new(),
                outputs: output,
                ..self.clone()
            };
            values.extend(
                alone.run()?.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())),
            );
        }
        Ok(self.outputs.iter().map(|name| values[name].clone()).collect())
    }
}
