//! A graph while the passes change it. Replacing a node takes a time that does not depend on the graph's size.

use std::collections::BTreeMap;

use super::Compiler;
use crate::autograd::recycle::with_allowance;
use crate::graph::NodeInfo;
use crate::graph::ir::{ElementType, Graph, Node, ValueId};
use crate::graph::operators::setup::{Kernel, Setup};
use crate::graph::operators::values::{Value, integers};
use crate::graph::operators::{OpType, elementwise};
use crate::graph::program::{Program, Step};
use crate::memory::{DType, MAX_RANK};
use crate::primitive::Activation;
use crate::{Result, Tensor};

/// Each reader of a value keeps its name, up to so many characters.
const MAX_SHOWN_NAME: usize = 1024;

/// A node with more outputs is not looked through each time that one of them falls out of use.
const MAX_WATCHED_OUTPUTS: usize = 64;

/// What a value changes with, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dependence {
    /// At most the dims of the graph's inputs.
    Dims,
    /// Their elements, but its own dims follow from theirs.
    Elements,
    /// Even its dims change with their elements.
    Anything,
}

pub(super) struct ValueInfo {
    /// Its number in the model, or that of the value that it was made from.
    source: ValueId,
    pub constant: Option<Tensor>,
    producer: Option<usize>,
    /// The inputs of nodes and the outputs of the graph that it is.
    uses: usize,
}

/// Its values have numbers of their own, from 0. A node with inner graphs has their captures as its last inputs.
pub(super) struct Rewriter<'a> {
    pub compiler: &'a Compiler<'a>,
    /// In an order in which they can run. `None` has been removed.
    nodes: Vec<Option<Node>>,
    pub values: Vec<ValueInfo>,
    inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// Whether it is a branch or a body.
    pub is_inner: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new(
        compiler: &'a Compiler<'a>,
        graph: &Graph,
        constants: &[Option<Tensor>],
    ) -> Rewriter<'a> {
        // Nodes that are close have close numbers, so a tree misses the cache less often than a hash table.
        let mut numbers = BTreeMap::new();
        let mut values = Vec::new();
        let mut own = |source: ValueId| {
            *numbers.entry(source).or_insert_with(|| {
                values.push(ValueInfo { source, constant: None, producer: None, uses: 0 });
                values.len() - 1
            })
        };
        let inputs =
            Vec::from_iter(graph.inputs.iter().chain(&graph.captures).map(|&value| own(value)));
        let nodes = Vec::from_iter(graph.nodes.iter().map(|source| {
            let mut node = source.clone();
            node.inputs.extend(
                source.inner_graphs().flat_map(|inner| inner.captures.iter().copied().map(Some)),
            );
            node.inputs
                .iter_mut()
                .chain(&mut node.outputs)
                .flatten()
                .for_each(|value| *value = own(*value));
            node
        }));
        let outputs = Vec::from_iter(graph.outputs.iter().map(|&value| own(value)));
        for (&value, constant) in inputs[graph.inputs.len()..].iter().zip(constants) {
            values[value].constant.clone_from(constant);
        }
        outputs.iter().for_each(|&value| values[value].uses += 1);
        let mut rewriter = Rewriter {
            compiler,
            nodes: vec![None; nodes.len()],
            values,
            inputs,
            outputs,
            is_inner: !std::ptr::eq(graph, &compiler.definition.graph),
        };
        nodes.into_iter().enumerate().for_each(|(place, node)| rewriter.put(place, node));
        (0..rewriter.len()).rev().for_each(|place| rewriter.remove_if_unused(place));
        rewriter
    }

    /// One more than the last place of a node.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, place: usize) -> Option<&Node> {
        self.nodes[place].as_ref()
    }

    pub fn setup<'n>(&self, node: &'n Node) -> Setup<'n> {
        Setup::new(node, self.compiler.definition.opset)
    }

    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        self.values[value].constant.as_ref()
    }

    /// A constant without axes, which cannot change the dims of what it is combined with.
    pub fn number(&self, value: ValueId) -> Option<f32> {
        self.constant(value).filter(|tensor| tensor.rank() == 0)?.item().ok()
    }

    /// The same if it is a float.
    pub fn scalar(&self, value: ValueId) -> Option<f32> {
        self.constant(value)
            .filter(|tensor| tensor.dtype().is_float())
            .and_then(|_| self.number(value))
    }

    /// The activation that a node is.
    pub fn activation(&self, node: &Node) -> Option<Activation> {
        if node.op != OpType::Clip {
            return elementwise::activation(&self.setup(node)).ok()?;
        }
        let bound = |index: usize, default: f32| {
            node.input(index).map_or(Some(default), |bound| self.scalar(bound))
        };
        let [low, high] = [bound(1, f32::NEG_INFINITY)?, bound(2, f32::INFINITY)?];
        (low <= high).then_some(Activation::Clip(low, high))
    }

    pub fn is_cast_to_f32(&self, node: &Node) -> bool {
        node.op == OpType::Cast
            && self.setup(node).required("to").ok() == Some(ElementType::of(DType::F32))
    }

    pub fn uses(&self, value: ValueId) -> usize {
        self.values[value].uses
    }

    /// The place of the node whose first output `value` is.
    pub fn place_of(&self, value: ValueId) -> Option<usize> {
        self.values[value]
            .producer
            .filter(|&place| self.node(place).is_some_and(|node| node.output(0) == Some(value)))
    }

    /// That node.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.node(self.place_of(value)?)
    }

    /// That node, if it is an `op`.
    pub fn made_by(&self, op: OpType, value: ValueId) -> Option<&Node> {
        self.producer(value).filter(|node| node.op == op)
    }

    /// What `value` is a reduction of by `op`, and the axes, which it keeps.
    pub fn reduced(&self, op: OpType, value: ValueId) -> Option<(ValueId, Vec<i64>)> {
        let node = self.made_by(op, value)?;
        let setup = self.setup(node);
        let listed =
            || self.constant(node.input(1)?).filter(|list| list.desc().element_count() <= MAX_RANK);
        let axes = setup.optional("axes").ok()?.or_else(|| integers(listed()?).ok())?;
        (setup.or("keepdims", true).ok()? && (1..=MAX_RANK).contains(&axes.len()))
            .then_some((node.input(0)?, axes))
    }

    /// A new value, which takes its name from `like`.
    pub fn add_value(&mut self, like: ValueId) -> ValueId {
        self.values.push(ValueInfo {
            source: self.values[like].source,
            constant: None,
            producer: None,
            uses: 0,
        });
        self.values.len() - 1
    }

    /// The same for a constant.
    pub fn add_constant(&mut self, tensor: Tensor, like: ValueId) -> ValueId {
        let value = self.add_value(like);
        self.values[value].constant = Some(tensor);
        value
    }

    /// Has a node read `value` in place of one of its inputs, which a node that is yet to be inserted reads.
    pub fn redirect(&mut self, place: usize, input: usize, value: ValueId) {
        if let Some(old) =
            self.nodes[place].as_mut().and_then(|node| node.inputs[input].replace(value))
        {
            self.values[old].uses -= 1;
            self.values[value].uses += 1;
        }
    }

    /// Puts each of the `new` nodes before a place. All places change.
    pub fn insert(&mut self, mut new: Vec<(usize, Node)>) {
        new.iter()
            .flat_map(|(_, node)| node.inputs.iter().flatten())
            .for_each(|&value| self.values[value].uses += 1);
        new.extend(
            self.nodes.drain(..).enumerate().filter_map(|(place, node)| Some((place, node?))),
        );
        new.sort_by_key(|(place, _)| *place);
        for (place, (_, node)) in new.into_iter().enumerate() {
            node.outputs
                .iter()
                .flatten()
                .for_each(|&value| self.values[value].producer = Some(place));
            self.nodes.push(Some(node));
        }
    }

    fn put(&mut self, place: usize, node: Node) {
        node.inputs.iter().flatten().for_each(|&value| self.values[value].uses += 1);
        node.outputs.iter().flatten().for_each(|&value| self.values[value].producer = Some(place));
        self.nodes[place] = Some(node);
    }

    /// Puts `node` in the place of another, whose outputs it must have. What only that one read is removed.
    pub fn replace(&mut self, place: usize, node: Node) {
        let old = self.nodes[place].take();
        self.put(place, node);
        self.release(old.into_iter().flat_map(|old| old.inputs).flatten().collect());
    }

    /// Replaces each node for which `rule` gives another. That gets the outputs, and if it has no name the name.
    pub fn rewrite(&mut self, rule: impl Fn(&Self, &Node) -> Option<Node>) {
        for place in 0..self.len() {
            if let Some(old) = self.node(place).filter(|node| node.outputs.len() == 1)
                && let Some(new) = rule(self, old)
            {
                let name = if new.name.is_empty() { old.name.clone() } else { new.name };
                self.replace(place, Node { name, outputs: old.outputs.clone(), ..new });
            }
        }
    }

    /// Removes a node whose outputs have become constants, or will no longer be read.
    pub fn remove(&mut self, place: usize) {
        let old = self.nodes[place].take();
        self.release(old.into_iter().flat_map(|old| old.inputs).flatten().collect());
    }

    fn is_unused(&self, place: usize) -> bool {
        self.node(place)
            .is_some_and(|node| node.outputs.iter().flatten().all(|&value| self.uses(value) == 0))
    }

    fn remove_if_unused(&mut self, place: usize) {
        if self.is_unused(place) {
            self.remove(place);
        }
    }

    /// Takes one use from each of `values`, and removes what is then unused.
    fn release(&mut self, mut values: Vec<ValueId>) {
        while let Some(value) = values.pop() {
            let info = &mut self.values[value];
            info.uses -= 1;
            if info.uses == 0 {
                info.constant = None;
                let producer = info.producer.filter(|&place| {
                    self.node(place).is_some_and(|node| node.outputs.len() <= MAX_WATCHED_OUTPUTS)
                });
                if let Some(place) = producer.filter(|&place| self.is_unused(place)) {
                    values.extend(
                        self.nodes[place].take().into_iter().flat_map(|node| node.inputs).flatten(),
                    );
                }
            }
        }
    }

    /// Counts the uses of `old` as those of `new`. [`rename`](Self::rename) must then change each.
    pub fn transfer_uses(&mut self, old: ValueId, new: ValueId) {
        self.values[new].uses += std::mem::take(&mut self.values[old].uses);
    }

    pub fn rename(&mut self, place: usize, names: &[ValueId]) {
        let inputs = self.nodes[place].iter_mut().flat_map(|node| &mut node.inputs).flatten();
        inputs.for_each(|value| *value = names[*value]);
    }

    /// By value.
    pub fn dependences(&self) -> Vec<Dependence> {
        let mut all = vec![Dependence::Dims; self.values.len()];
        self.inputs
            .iter()
            .filter(|&&value| self.constant(value).is_none())
            .for_each(|&value| all[value] = Dependence::Elements);
        for node in self.nodes.iter().flatten() {
            let schema = node.op.schema();
            let of_input = |(index, input): (usize, &Option<ValueId>)| match input
                .map_or(Dependence::Dims, |value| all[value])
            {
                Dependence::Elements
                    if matches!(node.op, OpType::Shape | OpType::Size | OpType::ProductShape) =>
                {
                    Dependence::Dims
                }
                Dependence::Elements
                    if index >= schema.shaped_by
                        || node.stages.iter().any(|stage| stage.is_shaped_by(index)) =>
                {
                    Dependence::Anything
                }
                dependence => dependence,
            };
            let least = match (schema.is_repeatable, node.inner_graphs().next()) {
                (true, _) => Dependence::Dims,
                (false, None) => Dependence::Elements,
                (false, Some(_)) => Dependence::Anything,
            };
            let dependence =
                node.inputs.iter().enumerate().map(of_input).fold(least, Dependence::max);
            node.outputs.iter().flatten().for_each(|&value| all[value] = dependence);
        }
        all
    }

    /// The kernel of a node, which may prepare the inputs that are constant.
    pub fn kernel(&self, node: &Node) -> Result<Kernel> {
        let constants =
            Vec::from_iter(node.inputs.iter().map(|input| self.constant((*input)?).cloned()));
        let compile =
            |graph: &Graph, constants: &[Option<Tensor>]| self.compiler.program(graph, constants);
        let mut setup = self.setup(node);
        setup.constants = &constants;
        setup.compile = Some(&compile);
        setup.build()
    }

    pub fn finish(mut self) -> Result<Program> {
        let dependences = self.dependences();
        let mut steps = Vec::new();
        for place in 0..self.len() {
            let Some(node) = self.nodes[place].take() else { continue };
            let names = |values: &[Option<ValueId>]| {
                values
                    .iter()
                    .flatten()
                    .map(|&value| {
                        let name = &self.compiler.definition.value_names[self.values[value].source];
                        name.chars().take(MAX_SHOWN_NAME).collect()
                    })
                    .collect()
            };
            let own = (node.op != OpType::Elementwise).then(|| node.op.name());
            let operator =
                Vec::from_iter(own.into_iter().chain(node.stages.iter().map(|stage| stage.name())))
                    .join("+");
            // An inner graph is compiled within the allowance on its own.
            let kernel = match node.inner_graphs().next() {
                Some(_) => self.kernel(&node),
                None => with_allowance(&self.compiler.allowance, || self.kernel(&node)),
            }?;
            steps.push(Step {
                kernel,
                follows_dims: node
                    .outputs
                    .iter()
                    .flatten()
                    .all(|&value| dependences[value] == Dependence::Dims),
                info: NodeInfo {
                    inputs: names(&node.inputs),
                    outputs: names(&node.outputs),
                    name: node.name,
                    operator,
                },
                inputs: node.inputs,
                outputs: node.outputs,
            });
        }
        let constants = self
            .values
            .into_iter()
            .map(|value| value.constant.filter(|_| value.uses > 0).map(Value::Tensor));
        Ok(Program::new(steps, constants.collect(), self.inputs, self.outputs))
    }
}
