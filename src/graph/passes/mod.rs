//! From a graph to a program.

mod activations;
mod attention;
mod fold;
mod layouts;
mod linear;
mod norms;
mod quantized;
mod rewriter;
mod softmax;
mod stages;

use std::cell::Cell;

use super::ir::{Definition, Graph};
use super::operators::setup::Setup;
use super::program::Program;
use crate::autograd::{Parameter, Role};
use crate::memory::DType;
use crate::{Result, Tensor};
use rewriter::Rewriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Inference,
    /// The weights are inputs, and every node has gradients.
    Training,
}

impl Purpose {
    pub fn takes_for_constant(self, parameter: &Parameter) -> bool {
        self == Purpose::Inference || parameter.role() != Role::Weight
    }
}

/// What the graphs of one model share while they are compiled.
pub(super) struct Compiler<'a> {
    definition: &'a Definition,
    purpose: Purpose,
    /// Whether no tensor can be a narrower float.
    has_only_f32: bool,
    /// The bytes that folding constants may still write.
    allowance: Cell<usize>,
}

impl Compiler<'_> {
    /// Has every node's operator read its attributes, also where the passes would remove the node.
    pub fn check(definition: &Definition) -> Result<()> {
        fn check(graph: &Graph, opset: u32) -> Result<()> {
            graph.nodes.iter().try_for_each(|node| {
                Setup::new(node, opset).build()?;
                node.inner_graphs().try_for_each(|inner| check(inner, opset))
            })
        }
        check(&definition.graph, definition.opset)
    }

    pub fn compile(definition: &Definition, purpose: Purpose) -> Result<Program> {
        let mut constants = Vec::new();
        let mut bytes = 0usize;
        for initializer in &definition.initializers {
            let parameter = &initializer.parameter;
            bytes = bytes.saturating_add(parameter.desc().size_bytes());
            let constant = || parameter.tensor().detach().to_dtype(initializer.element.dtype()?);
            constants.push(purpose.takes_for_constant(parameter).then(constant).transpose()?);
        }
        let has_only_f32 = !definition.mentions(DType::F16) && !definition.mentions(DType::Bf16);
        Compiler { definition, purpose, has_only_f32, allowance: Cell::new(fold::allowance(bytes)) }
            .program(&definition.graph, &constants)
    }

    /// `constants` has an entry for each of the graph's captures.
    fn program(&self, graph: &Graph, constants: &[Option<Tensor>]) -> Result<Program> {
        let mut graph = Rewriter::new(self, graph, constants);
        fold::simplify(&mut graph, fold::Dequantizing::Stays)?;
        if self.purpose == Purpose::Inference {
            quantized::fuse(&mut graph)?;
        }
        fold::simplify(&mut graph, fold::Dequantizing::IsFolded)?;
        activations::fuse(&mut graph);
        norms::find_formulas(&mut graph);
        softmax::find_formulas(&mut graph);
        attention::fuse(&mut graph);
        linear::find(&mut graph);
        norms::fold_into_layers(&mut graph);
        stages::fuse(&mut graph);
        if self.purpose == Purpose::Inference {
            layouts::share_reorders(&mut graph);
        }
        graph.finish()
    }
}
