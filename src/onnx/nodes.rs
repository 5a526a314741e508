//! Reading nodes: their attributes, the functions that they call, and their order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use prost::Message;
use prost::bytes::Bytes;

use super::import::{Importer, MAX_INLINED_BYTES, MAX_NESTING, MAX_NODES, Scope, opset};
use super::proto::{AttributeProto, AttributeType, FunctionProto, NodeProto, TensorProto};
use super::source::decode;
use super::tensors;
use crate::error::{Result, ensure, error};
use crate::graph::attributes::Attribute;
use crate::graph::ir::{ElementType, Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::setup::MAX_ATTRIBUTES;
use crate::memory::MemoryDesc;

/// Where some nodes are: how deep in graphs and calls, and with which attributes of the innermost call.
#[derive(Clone, Default)]
pub(super) struct Calls {
    depth: usize,
    attributes: Arc<[(String, Attribute)]>,
}

impl Calls {
    pub fn deeper(&self) -> Result<Calls> {
        ensure!(
            self.depth < MAX_NESTING,
            TooLarge,
            "graphs and functions",
            "at most {MAX_NESTING} inside each other",
            "more"
        );
        Ok(Calls { depth: self.depth + 1, attributes: self.attributes.clone() })
    }
}

impl Importer<'_> {
    /// Reads nodes into the innermost scope. A call gives way to the function's nodes.
    pub fn nodes(&mut self, messages: &[Bytes], calls: &Calls) -> Result<Vec<Node>> {
        self.node_count += messages.len();
        ensure!(self.node_count <= MAX_NODES, TooLarge, "nodes", "at most {MAX_NODES}", "more");
        // All outputs come first, as a node may be listed before those that it reads. Messages are decoded twice,
        // as keeping them all would take several times the file's memory.
        let mut all_outputs = Vec::with_capacity(messages.len());
        for message in decoded(messages) {
            let message = message?;
            let outputs = message
                .output
                .iter()
                .map(|name| (!name.is_empty()).then(|| self.define(name)).transpose());
            let outputs = outputs
                .collect::<Result<Vec<_>>>()
                .map_err(|error| error.within(place(&message)))?;
            all_outputs.push(outputs);
        }
        let mut nodes = Vec::with_capacity(messages.len());
        for (message, outputs) in decoded(messages).zip(all_outputs) {
            let message = message?;
            self.node(&message, outputs, calls, &mut nodes)
                .map_err(|error| error.within(place(&message)))?;
        }
        Ok(nodes)
    }

    fn node(
        &mut self,
        message: &NodeProto,
        outputs: Vec<Option<ValueId>>,
        calls: &Calls,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let inputs = message
            .input
            .iter()
            .map(|name| self.optional_input(name))
            .collect::<Result<Vec<_>>>()?;
        let functions = self.functions;
        let key = || [&message.domain, &message.op_type, &message.overload].map(String::clone);
        if !functions.is_empty()
            && let Some(function) = functions.get(&key())
        {
            let mut attributes = self.attributes(&message.attribute, calls)?;
            attributes.extend(self.attributes(&function.attribute_proto, calls)?);
            return self.call(
                function,
                &inputs,
                &outputs,
                &Calls { attributes: attributes.into(), ..calls.deeper()? },
                nodes,
            );
        }
        let Some(op) = self.operator(&message.domain, &message.op_type) else {
            // An inner graph may have more operators that we lack. Nothing else matters, as the model will be refused.
            let depth = self.scopes.len();
            self.attributes(&message.attribute, calls).ok();
            self.scopes.truncate(depth);
            return Ok(());
        };
        let attributes = self.attributes(&message.attribute, calls)?;
        nodes.push(Node {
            name: message.name.clone(),
            op,
            attributes,
            inputs,
            outputs,
            stages: Vec::new(),
        });
        Ok(())
    }

    /// An empty name stands for an input that is left out, as does a function's name for one that its call left out.
    pub fn optional_input(&self, name: &str) -> Result<Option<ValueId>> {
        Ok(if name.is_empty() {
            None
        } else {
            Some(self.find(name)?).filter(|&value| value != LEFT_OUT)
        })
    }

    fn call(
        &mut self,
        function: &FunctionProto,
        inputs: &[Option<ValueId>],
        outputs: &[Option<ValueId>],
        calls: &Calls,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let [own, model] = [opset(&function.opset_import)?.unwrap_or(self.opset), self.opset];
        // Softmax changed its meaning there, and no other operator has without a change to its inputs or attributes.
        ensure!(
            (own < 13) == (model < 13),
            Unsupported,
            "function",
            "one of the model's opset, {model}",
            "{own}"
        );
        let counts = [inputs.len(), outputs.len()];
        let most = [function.input.len(), function.output.len()];
        ensure!(
            counts[0] <= most[0] && counts[1] <= most[1],
            InvalidFile,
            "inputs and outputs",
            "at most {most:?}",
            "{counts:?}"
        );
        self.node_count += most[0] + most[1];
        self.count_inlined(function.encoded_len())?;
        let given =
            inputs.iter().map(|input| input.unwrap_or(LEFT_OUT)).chain(std::iter::repeat(LEFT_OUT));
        let outer = std::mem::replace(
            &mut self.scopes,
            vec![Scope::from_iter(
                function.input.iter().map(|name| name.as_str().into()).zip(given),
            )],
        );
        let mut inline = || {
            nodes.extend(self.nodes(&function.node, calls)?);
            for (name, output) in
                function.output.iter().zip(outputs).filter(|pair| pair.1.is_some())
            {
                nodes.push(Node {
                    inputs: vec![self.optional_input(name)?],
                    outputs: vec![*output],
                    ..Node::new(OpType::Identity, &[], &[])
                });
            }
            Ok(())
        };
        let result = inline();
        self.scopes = outer;
        result
    }

    fn count_inlined(&mut self, bytes: usize) -> Result<()> {
        self.inlined_bytes = self.inlined_bytes.saturating_add(bytes);
        ensure!(
            self.inlined_bytes <= MAX_INLINED_BYTES,
            TooLarge,
            "functions",
            "at most {MAX_INLINED_BYTES} bytes when each call is written out",
            "more"
        );
        Ok(())
    }

    fn attributes(
        &mut self,
        messages: &[Bytes],
        calls: &Calls,
    ) -> Result<Vec<(String, Attribute)>> {
        let count = messages.len();
        ensure!(
            count <= MAX_ATTRIBUTES,
            TooLarge,
            "attributes",
            "at most {MAX_ATTRIBUTES}",
            "{count}"
        );
        let mut attributes = Vec::new();
        for bytes in messages {
            let mut message: AttributeProto = decode(bytes.clone(), || "attribute".into())?;
            let name = std::mem::take(&mut message.name);
            if message.ref_attr_name.is_empty() {
                let value = self
                    .attribute(message, calls)
                    .map_err(|error| error.within(format!("attribute {name:?}")))?;
                attributes.push((name, value));
            } else if let Some((_, value)) =
                calls.attributes.iter().find(|(own, _)| *own == message.ref_attr_name)
            {
                let bytes = match value {
                    Attribute::Graph(_) => {
                        return Err(error!(
                            Unsupported,
                            format!("attribute {name:?}"),
                            "a graph of its own",
                            "a caller's"
                        ));
                    }
                    Attribute::Ints(list) => size_of_val(&list[..]),
                    Attribute::Floats(list) => size_of_val(&list[..]),
                    Attribute::Text(text) => text.len(),
                    Attribute::Texts(list) => {
                        list.iter().map(|text| size_of::<String>() + text.len()).sum()
                    }
                    _ => 0,
                };
                self.count_inlined(bytes)?;
                attributes.push((name, value.clone()));
            }
        }
        Ok(attributes)
    }

    fn attribute(&mut self, message: AttributeProto, calls: &Calls) -> Result<Attribute> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let number = message.r#type;
        Ok(match AttributeType::try_from(number).unwrap_or_default() {
            AttributeType::Float => Attribute::Float(message.f()),
            AttributeType::Int => Attribute::Int(message.i()),
            AttributeType::String => Attribute::Text(text(&message.s.unwrap_or_default())),
            AttributeType::Floats => Attribute::Floats(message.floats),
            AttributeType::Ints => Attribute::Ints(message.ints),
            AttributeType::Strings => Attribute::Texts(message.strings.iter().map(text).collect()),
            AttributeType::Graph => {
                Attribute::Graph(Arc::new(self.inner_graph(message.g.unwrap_or_default(), calls)?))
            }
            AttributeType::Tensor => {
                let tensor: TensorProto =
                    decode(message.t.unwrap_or_default(), || "tensor".into())?;
                let element = ElementType(tensor.data_type);
                Attribute::Tensor(
                    tensors::read(tensor, self.folder.as_mut(), |dims, dtype| {
                        MemoryDesc::row_major(dims, dtype)
                    })?,
                    element,
                )
            }
            AttributeType::Undefined => {
                return Err(error!(
                    Unsupported,
                    "type", "a type that anydnn has", "number {number}"
                ));
            }
        })
    }
}

/// In a function's scope, an input that its call does not give.
const LEFT_OUT: ValueId = ValueId::MAX;

/// A node without a name gets that of its first output.
fn decoded(messages: &[Bytes]) -> impl Iterator<Item = Result<NodeProto>> {
    messages.iter().enumerate().map(|(index, bytes)| {
        let mut message: NodeProto = decode(bytes.clone(), || format!("node {index}"))?;
        if message.name.is_empty() {
            message.name = message.output.first().cloned().unwrap_or_default();
        }
        Ok(message)
    })
}

fn place(message: &NodeProto) -> String {
    format!("node {:?} ({})", message.name, message.op_type.escape_debug())
}

/// The nodes in an order in which they can run, as close as can be to the one that they have.
pub(super) fn sorted(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(place, node)| node.outputs.iter().flatten().map(move |&value| (value, place)));
    let producers = BTreeMap::<ValueId, usize>::from_iter(outputs);
    let sources =
        |place: usize| nodes[place].reads().filter_map(|value| producers.get(&value).copied());
    if (0..nodes.len()).all(|place| sources(place).all(|source| source < place)) {
        return Ok(nodes);
    }
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waiting = vec![0; nodes.len()];
    for (place, count) in waiting.iter_mut().enumerate() {
        *count = sources(place).inspect(|&source| readers[source].push(place)).count();
    }
    let mut ready =
        BinaryHeap::from_iter((0..nodes.len()).filter(|&place| waiting[place] == 0).map(Reverse));
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(place)) = ready.pop() {
        order.push(place);
        for &reader in &readers[place] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some(mut place) = waiting.iter().position(|&count| count > 0) {
        // Going back through nodes that still wait leads into a cycle.
        let mut is_visited = vec![false; nodes.len()];
        while !std::mem::replace(&mut is_visited[place], true) {
            place = sources(place).find(|&source| waiting[source] > 0).unwrap_or(place);
        }
        return Err(error!(
            InvalidFile,
            nodes[place].place(),
            "inputs that do not depend on its outputs",
            "a cycle"
        ));
    }
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    Ok(order.into_iter().filter_map(|place| nodes[place].take()).collect())
}
