//! From a file's messages to a model.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use prost::bytes::Bytes;

use super::nodes::{Calls, sorted};
use super::proto::{
    Dimension, FunctionProto, GraphProto, ModelProto, OperatorSetId, TensorProto, ValueInfo,
};
use super::source::decode;
use super::tensors;
use crate::error::{Result, ensure, error};
use crate::graph::ir::{Definition, ElementType, Graph, Initializer, ValueId};
use crate::graph::operators::OpType;
use crate::graph::weights::Readers;
use crate::graph::{Dim, Model, Port};

/// The newest opset that our operators have been checked against. A later one might change what they mean.
const MAX_OPSET: i64 = 29;

/// In all graphs together, with functions written out where they are called. Large language models have 20,000 nodes.
pub(super) const MAX_NODES: usize = 1 << 20;
const MAX_VALUES: usize = 4 * MAX_NODES;

/// Of the functions' nodes and attributes, counted for each call.
pub(super) const MAX_INLINED_BYTES: usize = 1 << 28;

/// Of graphs inside nodes, and of calls.
pub(super) const MAX_NESTING: usize = 32;

/// The values that a graph or a function has under each name. It shares the names, as freeing them in a map's order would
/// scatter all later allocations.
pub(super) type Scope = HashMap<Rc<str>, ValueId>;

pub(super) struct Importer<'a> {
    pub opset: u32,
    pub folder: Option<tensors::Folder<'a>>,
    pub functions: &'a HashMap<[String; 3], FunctionProto>,
    /// The outermost first.
    pub scopes: Vec<Scope>,
    pub value_names: Vec<Rc<str>>,
    pub node_count: usize,
    /// What writing out the functions has copied.
    pub inlined_bytes: usize,
    /// The operators that we lack.
    pub missing: BTreeSet<String>,
    /// Those of all graphs. They are read last, when it is known what they are for.
    initializers: Vec<(ValueId, TensorProto)>,
    inner_ports: HashMap<ValueId, Port>,
}

/// The highest version of ONNX's own operators among `imports`.
pub(super) fn opset(imports: &[OperatorSetId]) -> Result<Option<u32>> {
    let own = imports.iter().filter(|import| matches!(&*import.domain, "" | "ai.onnx"));
    let Some(version) = own.map(|import| import.version).max() else {
        return Ok(None);
    };
    ensure!(
        (1..=MAX_OPSET).contains(&version),
        Unsupported,
        "opset",
        "one up to {MAX_OPSET}",
        "{version}"
    );
    Ok(Some(version as u32))
}

pub(super) fn model(message: ModelProto, folder: Option<&Path>) -> Result<Model> {
    let count = message.functions.len();
    ensure!(count <= MAX_NODES, TooLarge, "functions", "at most {MAX_NODES}", "{count}");
    let mut functions = HashMap::new();
    for (index, bytes) in message.functions.into_iter().enumerate() {
        let function: FunctionProto = decode(bytes, || format!("function {index}"))?;
        functions.insert(
            [&function.domain, &function.name, &function.overload].map(String::clone),
            function,
        );
    }
    let of_functions = || {
        functions
            .values()
            .find_map(|function| opset(&function.opset_import).transpose())
            .transpose()
    };
    let mut importer = Importer {
        opset: opset(&message.opset_import)?
            .map_or_else(of_functions, |opset| Ok(Some(opset)))?
            .unwrap_or(MAX_OPSET as u32),
        folder: folder.map(tensors::Folder::new),
        functions: &functions,
        scopes: Vec::new(),
        value_names: Vec::new(),
        node_count: 0,
        inlined_bytes: 0,
        missing: BTreeSet::new(),
        initializers: Vec::new(),
        inner_ports: HashMap::new(),
    };
    let (mut graph, [inputs, outputs]) =
        importer.graph(message.graph.unwrap_or_default(), &Calls::default())?;
    let missing =
        Vec::from_iter(importer.missing.iter().map(|name| name.escape_debug().to_string()))
            .join(", ");
    ensure!(
        importer.missing.is_empty(),
        Unsupported,
        "model",
        "operators that anydnn has",
        "{missing}"
    );
    ensure!(!outputs.is_empty(), InvalidFile, "graph", "an output", "none");
    let [inputs, outputs] =
        [inputs, outputs].map(|infos| infos.iter().map(port).collect::<Result<Vec<_>>>());
    let [inputs, outputs] = [inputs?, outputs?];
    let initializers = importer.read_initializers(&graph)?;
    graph.captures = initializers.iter().map(|initializer| initializer.value).collect();
    let Importer { opset, value_names, inner_ports, .. } = importer;
    let metadata =
        message.metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect();
    Model::new(Definition {
        graph,
        opset,
        value_names: value_names.iter().map(|name| name.to_string()).collect(),
        initializers,
        inputs,
        outputs,
        inner_ports,
        metadata,
    })
}

fn port(info: &ValueInfo) -> Result<Port> {
    let checked = || {
        let tensor = info.r#type.as_ref().and_then(|of| of.tensor_type.as_ref());
        let tensor = tensor.ok_or_else(|| {
            error!(Unsupported, "type", "a type that anydnn has", "one that is no tensor")
        })?;
        let element = ElementType(tensor.elem_type);
        ensure!(
            element != ElementType::DOUBLE,
            Unsupported,
            "type",
            "a type that anydnn has",
            "double"
        );
        let dim = |dim: &Dimension| match (
            dim.dim_value.and_then(|size| size.try_into().ok()),
            &dim.dim_param,
        ) {
            (Some(size), _) => Dim::Fixed(size),
            (None, Some(name)) if !name.is_empty() => Dim::Named(name.clone()),
            _ => Dim::Unknown,
        };
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
        Ok(Port { name: info.name.clone(), dtype: element.dtype()?, dims })
    };
    checked().map_err(|error| error.within(format!("value {:?}", info.name)))
}

impl Importer<'_> {
    /// A new value in the innermost scope.
    pub fn define(&mut self, name: &str) -> Result<ValueId> {
        let value = self.value_names.len();
        ensure!(value < MAX_VALUES, TooLarge, "values", "at most {MAX_VALUES}", "more");
        let scope = self.scopes.last_mut().expect("a graph is being read");
        let name = Rc::<str>::from(name);
        ensure!(
            scope.insert(name.clone(), value).is_none(),
            InvalidFile,
            format!("value {name:?}"),
            "one definition",
            "two"
        );
        self.value_names.push(name);
        Ok(value)
    }

    pub fn find(&self, name: &str) -> Result<ValueId> {
        let value = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        value.copied().ok_or_else(|| {
            error!(
                InvalidFile,
                format!("value {name:?}"),
                "a node, an input or an initializer that gives it",
                "none"
            )
        })
    }

    /// A graph inside a node.
    pub fn inner_graph(&mut self, bytes: Bytes, calls: &Calls) -> Result<Graph> {
        let (graph, infos) = self.graph(decode(bytes, || "graph".into())?, &calls.deeper()?)?;
        let values = graph.inputs.iter().chain(&graph.outputs);
        self.inner_ports.extend(
            values
                .zip(infos.iter().flatten())
                .filter_map(|(&value, info)| Some((value, port(info).ok()?))),
        );
        Ok(graph)
    }

    /// Gives the graph, and what it says of its inputs and its outputs.
    fn graph(
        &mut self,
        message: GraphProto,
        calls: &Calls,
    ) -> Result<(Graph, [Vec<ValueInfo>; 2])> {
        ensure!(
            message.sparse_initializer.is_empty(),
            Unsupported,
            "initializers",
            "dense ones",
            "sparse ones"
        );
        let count = message.initializer.len() + message.input.len() + message.output.len();
        ensure!(
            count <= MAX_NODES,
            TooLarge,
            "initializers, inputs and outputs",
            "at most {MAX_NODES}",
            "{count}"
        );
        self.scopes.push(Scope::with_capacity(count + message.node.len().min(MAX_NODES)));
        for (index, bytes) in message.initializer.into_iter().enumerate() {
            let tensor: TensorProto = decode(bytes, || format!("initializer {index}"))?;
            let value = self.define(&tensor.name)?;
            self.initializers.push((value, tensor));
        }
        let infos = |list: Vec<Bytes>| {
            list.into_iter()
                .map(|bytes| decode(bytes, || "input or output".into()))
                .collect::<Result<Vec<ValueInfo>>>()
        };
        let [mut inputs, outputs] = [infos(message.input)?, infos(message.output)?];
        // Older files list the initializers as inputs too.
        let initialized = &self.scopes[self.scopes.len() - 1];
        inputs.retain(|input| !initialized.contains_key(&*input.name));
        let mut graph = Graph {
            inputs: inputs.iter().map(|input| self.define(&input.name)).collect::<Result<_>>()?,
            ..Graph::default()
        };
        graph.nodes = sorted(self.nodes(&message.node, calls)?)?;
        let output = |info: &ValueInfo| {
            self.optional_input(&info.name)?.ok_or_else(|| {
                error!(InvalidFile, format!("output {:?}", info.name), "a value", "one left out")
            })
        };
        graph.outputs = outputs.iter().map(output).collect::<Result<_>>()?;
        self.scopes.pop();
        if !self.scopes.is_empty() {
            let defined = graph
                .nodes
                .iter()
                .flat_map(|node| node.outputs.iter().flatten())
                .chain(&graph.inputs);
            let mut known = HashSet::<ValueId>::from_iter(defined.copied());
            let read = graph
                .nodes
                .iter()
                .flat_map(|node| node.reads())
                .chain(graph.outputs.iter().copied());
            graph.captures = read.filter(|&value| known.insert(value)).collect();
        }
        Ok((graph, [inputs, outputs]))
    }

    fn read_initializers(&mut self, graph: &Graph) -> Result<Vec<Initializer>> {
        let readers =
            Readers::new(graph, self.opset, self.initializers.iter().map(|(value, _)| *value));
        let mut names = HashSet::<Rc<str>>::from_iter(
            graph.inputs.iter().map(|&value| self.value_names[value].clone()),
        );
        let mut initializers = Vec::new();
        for (value, message) in std::mem::take(&mut self.initializers) {
            // Those of inner graphs become the model's, so each needs a name of its own.
            while !names.insert(self.value_names[value].clone()) {
                self.value_names[value] = format!("{}_{value}", self.value_names[value]).into();
            }
            let element = ElementType(message.data_type);
            let tensor = tensors::read(message, self.folder.as_mut(), |dims, dtype| {
                readers.layout(value, dims, dtype)
            })?;
            initializers.push(Initializer {
                value,
                parameter: readers.parameter(value, &tensor),
                element,
            });
        }
        Ok(initializers)
    }

    /// The operator that a node names, after noting it if we lack it.
    pub fn operator(&mut self, domain: &str, name: &str) -> Option<OpType> {
        let domain = if domain == "ai.onnx" { "" } else { domain };
        let description = match OpType::named(name).filter(|op| op.schema().domain == Some(domain))
        {
            Some(op) if op.schema().since <= self.opset => return Some(op),
            Some(_) => format!("{name} of opset {}", self.opset),
            None if name.is_empty() => "one without a name".into(),
            None if domain.is_empty() => name.into(),
            None => format!("{domain}.{name}"),
        };
        self.missing.insert(description);
        None
    }
}
