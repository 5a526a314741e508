//! From a model to a file's messages.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::proto::{
    AttributeProto, AttributeType, Dimension, Entry, GraphProto, ModelProto, NodeProto,
    OperatorSetId, Shape, TensorProto, TensorType, TypeProto, ValueInfo,
};
use super::source::MAX_FILE_BYTES;
use super::tensors;
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::file::unwritable;
use crate::graph::attributes::Attribute;
use crate::graph::ir::{Definition, ElementType, Graph, Node, ValueId};
use crate::graph::operators::setup::Setup;
use crate::graph::operators::{MICROSOFT, OpType};
use crate::graph::{Dim, Port};

/// Weights of more bytes go into a file of their own, which leaves the graph a generous share of the limit.
const MAX_INSIDE_BYTES: usize = MAX_FILE_BYTES as usize - (64 << 20);

/// A smaller tensor stays inside even then, as tools must see shapes to infer others.
const MIN_EXTERNAL_ELEMENTS: usize = 1024;

/// The model with its weights inside.
pub(super) fn whole(definition: &Definition) -> Result<ModelProto> {
    let bytes = weight_bytes(definition)?;
    ensure!(
        bytes <= MAX_INSIDE_BYTES,
        TooLarge,
        "weights",
        "at most {MAX_INSIDE_BYTES} bytes in one file",
        "{bytes}"
    );
    Exporter::new(definition).model(&mut inside)
}

/// Has `write` store the model at `path`, after storing its weights beside that if they are too large to be inside.
pub(super) fn with_data_beside(
    definition: &Definition,
    path: &Path,
    write: impl FnOnce(ModelProto) -> Result<()>,
) -> Result<()> {
    if weight_bytes(definition)? <= MAX_INSIDE_BYTES {
        return write(whole(definition)?);
    }
    // The earlier model's data must outlast a failure, so these get a name that no file has.
    let stem = path.file_name().unwrap_or_default().to_string_lossy();
    let mut names = (0..).map(|number| {
        if number == 0 { format!("{stem}.data") } else { format!("{stem}.{number}.data") }
    });
    let name = names.find(|name| !path.with_file_name(name).exists()).unwrap_or_default();
    let data = path.with_file_name(&name);
    let failed = |error| unwritable(&data, error);
    let mut file = File::create_new(&data).map_err(failed)?;
    let mut store = |message: &mut TensorProto, tensor: &Tensor| {
        if tensor.desc().element_count() < MIN_EXTERNAL_ELEMENTS {
            return inside(message, tensor);
        }
        let start = file.stream_position()?;
        tensors::write(tensor, ElementType(message.data_type), &mut file)?;
        let entries = [
            ("location", name.clone()),
            ("offset", start.to_string()),
            ("length", (file.stream_position()? - start).to_string()),
        ];
        message.external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
        message.data_location = 1;
        Ok(())
    };
    let message = Exporter::new(definition).model(&mut store);
    let written =
        message.and_then(|message| file.sync_all().map_err(failed).and_then(|()| write(message)));
    written.inspect_err(|_| drop(fs::remove_file(&data)))
}

fn weight_bytes(definition: &Definition) -> Result<usize> {
    definition.initializers.iter().try_fold(0usize, |bytes, initializer| {
        Ok(bytes.saturating_add(
            initializer.parameter.desc().element_count()
                * initializer.element.dtype()?.size_bytes(),
        ))
    })
}

/// Gives a tensor's message its data.
type Store<'a> = dyn FnMut(&mut TensorProto, &Tensor) -> io::Result<()> + 'a;

fn inside(message: &mut TensorProto, tensor: &Tensor) -> io::Result<()> {
    let mut bytes = Vec::new();
    tensors::write(tensor, ElementType(message.data_type), &mut bytes)?;
    message.raw_data = Some(bytes.into());
    Ok(())
}

fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn tensor(
    name: &str,
    tensor: &Tensor,
    element: ElementType,
    store: &mut Store<'_>,
) -> Result<Bytes> {
    let mut message = tensors::describe(name, tensor, element);
    store(&mut message, tensor).map_err(|error| unwritable(Path::new(name), error))?;
    Ok(encoded(message))
}

fn value_info(name: &str, port: Option<&Port>) -> Bytes {
    let dimension = |dim: &Dim| match dim {
        Dim::Fixed(size) => Dimension { dim_value: Some(*size as i64), dim_param: None },
        Dim::Named(name) => Dimension { dim_value: None, dim_param: Some(name.clone()) },
        Dim::Unknown => Dimension::default(),
    };
    let tensor_type = |port: &Port| TensorType {
        elem_type: ElementType::of(port.dtype).0,
        shape: port.dims().map(|dims| Shape { dim: dims.iter().map(dimension).collect() }),
    };
    encoded(ValueInfo {
        name: name.into(),
        r#type: port.map(|port| TypeProto { tensor_type: Some(tensor_type(port)) }),
    })
}

struct Exporter<'a> {
    definition: &'a Definition,
    /// By value, and all distinct.
    names: Vec<String>,
    taken: HashSet<String>,
    node_names: HashSet<String>,
    uses_microsoft: bool,
}

/// `name`, with an ending if that is taken. `number` must differ between calls, for the search to be short.
fn distinct(name: &str, number: usize, taken: &mut HashSet<String>) -> String {
    let mut name = name.to_owned();
    while name.is_empty() || !taken.insert(name.clone()) {
        name += &format!("_{number}");
    }
    name
}

impl<'a> Exporter<'a> {
    fn new(definition: &'a Definition) -> Exporter<'a> {
        let Definition { graph, value_names, .. } = definition;
        let mut names = vec![String::new(); value_names.len()];
        let mut taken = HashSet::new();
        // The names that users see come first, and so stay as they are.
        for value in graph
            .inputs
            .iter()
            .chain(&graph.outputs)
            .chain(&graph.captures)
            .copied()
            .chain(0..names.len())
        {
            if names[value].is_empty() {
                names[value] = distinct(&value_names[value], value, &mut taken);
            }
        }
        Exporter { definition, names, taken, node_names: HashSet::new(), uses_microsoft: false }
    }

    fn model(mut self, store: &mut Store<'_>) -> Result<ModelProto> {
        let Definition { graph, opset, initializers, inputs, outputs, metadata, .. } =
            self.definition;
        let mut message = self.graph(graph)?;
        [message.input, message.output] = [inputs, outputs]
            .map(|ports| ports.iter().map(|port| value_info(&port.name, Some(port))).collect());
        for initializer in initializers {
            message.initializer.push(tensor(
                &self.names[initializer.value],
                &initializer.parameter.tensor().detach(),
                initializer.element,
                store,
            )?);
        }
        let mut opset_import =
            vec![OperatorSetId { domain: String::new(), version: (*opset).into() }];
        opset_import.extend(
            self.uses_microsoft.then(|| OperatorSetId { domain: MICROSOFT.into(), version: 1 }),
        );
        // The oldest version of the format that has the opset, so that as many runtimes as can be take the file.
        let ir_version =
            7 + [15, 19, 21, 23, 24, 25, 28].iter().filter(|&first| opset >= first).count() as i64;
        let model = ModelProto {
            ir_version,
            producer_name: env!("CARGO_PKG_NAME").into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(message),
            opset_import,
            metadata_props: metadata
                .iter()
                .map(|(key, value)| Entry { key: key.clone(), value: value.clone() })
                .collect(),
            functions: Vec::new(),
        };
        let len = model.encoded_len() as u64;
        ensure!(len <= MAX_FILE_BYTES, TooLarge, "graph", "one of less than 2 GiB", "{len} bytes");
        Ok(model)
    }

    fn graph(&mut self, graph: &Graph) -> Result<GraphProto> {
        let mut message = GraphProto { name: "graph".into(), ..GraphProto::default() };
        for node in &graph.nodes {
            let parts = if node.op == OpType::Linear {
                &self.decomposed(node)?
            } else {
                std::slice::from_ref(node)
            };
            for part in parts {
                message.node.push(self.node(part)?);
            }
        }
        let ports = &self.definition.inner_ports;
        message.input = graph
            .inputs
            .iter()
            .map(|value| value_info(&self.names[*value], ports.get(value)))
            .collect();
        let is_inner = !std::ptr::eq(graph, &self.definition.graph);
        for &output in &graph.outputs {
            let mut own = output;
            // An inner graph must compute its outputs itself.
            if is_inner && graph.captures.contains(&output) {
                own = self.new_value("output");
                message.node.push(self.node(&Node::new(OpType::Identity, &[output], &[own]))?);
            }
            message.output.push(value_info(&self.names[own], ports.get(&output)));
        }
        Ok(message)
    }

    fn new_value(&mut self, name: &str) -> ValueId {
        self.names.push(distinct(name, self.names.len(), &mut self.taken));
        self.names.len() - 1
    }

    /// A linear layer in ONNX's operators. `Gemm` takes only matrices.
    fn decomposed(&mut self, linear: &Node) -> Result<Vec<Node>> {
        let inputs = Vec::from_iter(linear.inputs.iter().flatten().copied());
        let outputs = Vec::from_iter(linear.outputs.iter().flatten().copied());
        if Setup::new(linear, self.definition.opset).required::<usize>("rank")? == 2 {
            return Ok(vec![Node::new(OpType::Gemm, &inputs, &outputs).with("transB", true)]);
        }
        let transposed = self.new_value("transposed");
        let product = if inputs.len() > 2 { self.new_value("product") } else { outputs[0] };
        let mut nodes = vec![
            Node::new(OpType::Transpose, &inputs[1..2], &[transposed]),
            Node::new(OpType::MatMul, &[inputs[0], transposed], &[product]),
        ];
        nodes.extend(inputs.get(2).map(|&bias| Node::new(OpType::Add, &[product, bias], &outputs)));
        Ok(nodes)
    }

    fn node(&mut self, node: &Node) -> Result<Bytes> {
        let domain =
            node.op.schema().domain.expect("our other operators are only in compiled graphs");
        self.uses_microsoft |= domain == MICROSOFT;
        let [input, output] = [&node.inputs, &node.outputs].map(|values| {
            values
                .iter()
                .map(|value| value.map_or(String::new(), |value| self.names[value].clone()))
                .collect()
        });
        let name = distinct(
            if node.name.is_empty() { node.op.name() } else { &node.name },
            self.node_names.len(),
            &mut self.node_names,
        );
        let attribute = node
            .attributes
            .iter()
            .map(|(name, value)| self.attribute(name, value))
            .collect::<Result<_>>()?;
        Ok(encoded(NodeProto {
            input,
            output,
            name,
            op_type: node.op.name().into(),
            attribute,
            domain: domain.into(),
            overload: String::new(),
        }))
    }

    fn attribute(&mut self, name: &str, value: &Attribute) -> Result<Bytes> {
        let of = |kind: AttributeType| AttributeProto {
            name: name.into(),
            r#type: kind.into(),
            ..AttributeProto::default()
        };
        Ok(encoded(match value {
            Attribute::Int(number) => AttributeProto { i: Some(*number), ..of(AttributeType::Int) },
            Attribute::Ints(list) => {
                AttributeProto { ints: list.clone(), ..of(AttributeType::Ints) }
            }
            Attribute::Float(number) => {
                AttributeProto { f: Some(*number), ..of(AttributeType::Float) }
            }
            Attribute::Floats(list) => {
                AttributeProto { floats: list.clone(), ..of(AttributeType::Floats) }
            }
            Attribute::Text(text) => {
                AttributeProto { s: Some(text.clone().into()), ..of(AttributeType::String) }
            }
            Attribute::Texts(list) => AttributeProto {
                strings: list.iter().cloned().map(Vec::from).collect(),
                ..of(AttributeType::Strings)
            },
            Attribute::Tensor(value, element) => AttributeProto {
                t: Some(tensor("", value, *element, &mut inside)?),
                ..of(AttributeType::Tensor)
            },
            Attribute::Graph(graph) => {
                AttributeProto { g: Some(encoded(self.graph(graph)?)), ..of(AttributeType::Graph) }
            }
        }))
    }
}
