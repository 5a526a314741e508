//! The backward pass. It visits nodes from the newest to the oldest, so that every term of a result's
//! gradient has arrived before its node is visited.

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;

use super::apply::record;
use super::gradient_sum::GradientSum;
use super::graph::{
    BackwardStep, Gradient, Gradients, Node, NodeKind, OpState, Origin, Part, RecordedOp, Tensor,
};
use super::mode::recording;
use crate::error::{Result, ensure, error};
use crate::memory::MemoryDesc;
use crate::runtime::context::{Label, traced};
use crate::runtime::lock;

pub(super) struct BackwardPass<'a> {
    /// Whether the caller wants the gradient of a node's result with this number.
    pub is_wanted: &'a dyn Fn(&Node, usize) -> bool,
    /// Whether operations keep what they have saved.
    pub retains: bool,
    /// Whether the pass is itself recorded.
    pub records: bool,
}

/// A gradient that the caller wants.
pub(super) struct FoundGradient {
    pub of: Origin,
    pub gradient: Tensor,
}

/// A node that has yet to be visited.
struct Visit {
    /// The node's, so that searching for it follows no pointer.
    id: u64,
    node: Arc<Node>,
    /// For each input, whether its gradient is wanted or leads to one that is.
    needed: Vec<bool>,
    /// Whether any is.
    leads_on: bool,
    /// The gradient so far of each result. It is empty until the first term arrives.
    sums: Vec<GradientSum>,
}

/// The nodes that have yet to be visited, the oldest first.
struct Agenda(Vec<Visit>);

impl Agenda {
    fn visit_of(&mut self, origin: &Origin) -> &mut Visit {
        let place = self.0.binary_search_by_key(&origin.node.id, |visit| visit.id);
        &mut self.0[place.expect("a node's inputs are older than it")]
    }

    fn add(&mut self, to: &Origin, term: Gradient) -> Result<()> {
        let sums = &mut self.visit_of(to).sums;
        sums.resize_with(to.node.results.len(), GradientSum::default);
        sums[to.result].add(term, to.desc())
    }
}

/// What a node adds to the gradients of its inputs.
#[derive(Default)]
struct Terms {
    /// From its `backward`.
    gradients: Gradients,
    /// Passed through a view, to its only input.
    parts: Vec<Part>,
}

impl BackwardPass<'_> {
    /// Takes `seed`, the gradient of `output`, back to all that is wanted.
    pub fn run(&self, output: &Origin, seed: Tensor) -> Result<Vec<FoundGradient>> {
        let mut agenda = self.agenda(output)?;
        recording(self.records, || {
            agenda.add(output, Gradient::Whole(seed))?;
            let mut found = Vec::new();
            while let Some(mut visit) = agenda.0.pop() {
                self.collect_wanted(&mut visit, &mut found)?;
                if !visit.leads_on || visit.sums.is_empty() {
                    continue;
                }
                // This drops the node's gradients and what it saved, so that terms which share their
                // memory can be added to in place.
                let Visit { node, needed, sums, .. } = visit;
                let Terms { gradients, parts } =
                    self.step(&node, sums, &needed).map_err(|error| error.during(node.name))?;
                for (input, term) in node.inputs.iter().zip(gradients) {
                    if let (Some(input), Some(term)) = (input, term) {
                        agenda.add(input, term)?;
                    }
                }
                if !parts.is_empty()
                    && let Some(input) = &node.inputs[0]
                {
                    agenda.add(input, Gradient::Parts(parts))?;
                }
            }
            Ok(found)
        })
    }

    /// Finds which gradients are needed. It fails if the graph cannot give one, before anything is freed.
    fn agenda(&self, output: &Origin) -> Result<Agenda> {
        let nodes = history(&output.node);
        let mut agenda = Agenda(Vec::with_capacity(nodes.len()));
        for node in nodes {
            let mut is_needed = |input: &Origin| {
                agenda.visit_of(input).leads_on || (self.is_wanted)(&input.node, input.result)
            };
            let needed: Vec<bool> = node
                .inputs
                .iter()
                .map(|input| input.as_ref().is_some_and(&mut is_needed))
                .collect();
            let leads_on = needed.contains(&true);
            if leads_on {
                recorded_op(&node, false)?;
            }
            agenda.0.push(Visit { id: node.id, node, needed, leads_on, sums: Vec::new() });
        }
        Ok(agenda)
    }

    fn collect_wanted(&self, visit: &mut Visit, found: &mut Vec<FoundGradient>) -> Result<()> {
        for (result, sum) in visit.sums.iter_mut().enumerate() {
            let desc = &visit.node.results[result];
            if (self.is_wanted)(&visit.node, result)
                && let Some(mut gradient) = sum.total(desc)?
            {
                if !self.records {
                    gradient = gradient.in_layout(&desc.densified()?)?.evaluated()?;
                }
                found.push(FoundGradient {
                    of: Origin { node: visit.node.clone(), result },
                    gradient,
                });
            }
        }
        Ok(())
    }

    /// Takes the gradients of a node's results back through it.
    fn step(&self, node: &Arc<Node>, mut sums: Vec<GradientSum>, needed: &[bool]) -> Result<Terms> {
        let op = recorded_op(node, !self.retains)?;
        let label = || Label {
            name: format!("{} backward", node.name),
            shapes: node.results.iter().map(|result| result.dims().into()).collect(),
            kernel: None,
        };
        traced(label, || {
            let mut terms = Terms::default();
            let mut gradients = Vec::with_capacity(sums.len());
            for (result, sum) in sums.iter_mut().enumerate() {
                if let Some(parts) = sum.only_parts()
                    && let Some(parts) = parts_in_input(&*op, node, result, parts)?
                {
                    terms.parts.extend(parts);
                    gradients.push(None);
                } else {
                    gradients.push(sum.total(&node.results[result])?);
                }
            }
            if gradients.iter().any(Option::is_some) {
                let step = BackwardStep { node, gradients: &gradients, needed };
                terms.gradients = self.differentiate(&*op, &step)?;
            }
            Ok(terms)
        })
    }

    /// Calls the operation's `backward`, and checks what it gives.
    fn differentiate(&self, op: &dyn RecordedOp, step: &BackwardStep<'_>) -> Result<Gradients> {
        let hides_its_work = self.records && !op.is_twice_differentiable();
        let mut terms = if hides_its_work {
            recording(false, || op.backward(step))
        } else {
            op.backward(step)
        }?;
        let count = step.needed.len();
        let given = terms.len();
        ensure!(
            count == given,
            NoGradient,
            "derivative",
            "an entry for each of {count} inputs",
            "{given}"
        );
        for (input, term) in terms.iter_mut().enumerate() {
            match term {
                _ if !step.needed[input] => *term = None,
                None => {
                    return Err(error!(
                        NoGradient,
                        "derivative", "a gradient for input {input}", "none"
                    ));
                }
                Some(Gradient::Whole(gradient)) => {
                    check_gradient("derivative", gradient, step.input_desc(input))?;
                    if hides_its_work {
                        forbid_second_derivative(gradient, step);
                    }
                }
                Some(Gradient::Parts(parts)) if hides_its_work => {
                    for part in parts {
                        forbid_second_derivative(&mut part.values, step);
                    }
                }
                Some(Gradient::Parts(_)) => {}
            }
        }
        Ok(terms)
    }
}

/// All of `parts` as parts of the node's input, if the node is a view that can pass them on.
fn parts_in_input(
    op: &dyn RecordedOp,
    node: &Node,
    result: usize,
    parts: &[Part],
) -> Result<Option<Vec<Part>>> {
    if node.inputs.len() != 1 {
        return Ok(None);
    }
    let view = node.view_shape(result);
    parts.iter().map(|part| op.part_in_input(part, &view)).collect()
}

/// Gives `gradient` a history that fails by name, where no history would give a silent zero.
fn forbid_second_derivative(gradient: &mut Tensor, step: &BackwardStep<'_>) {
    let of_results = step.gradients.iter().flatten().map(|gradient| gradient.origin.clone());
    let sources = step.node.inputs.iter().cloned().chain(of_results).collect();
    record(step.node.name, OpState::NoSecondDerivative, sources, slice::from_mut(gradient));
}

/// Fails unless `gradient` has the dims and the type of the tensor that it is the gradient `of`.
pub(super) fn check_gradient(name: &'static str, gradient: &Tensor, of: &MemoryDesc) -> Result<()> {
    let dims = of.dims();
    let dtype = of.dtype();
    let given = gradient.desc();
    ensure!(given.dims() == dims, ShapeMismatch, name, "a gradient of dims {dims:?}", "{given}");
    ensure!(
        given.dtype() == dtype,
        TypeMismatch,
        name,
        "a gradient of {dtype} {dims:?}",
        "{given}"
    );
    Ok(())
}

/// `root` and all that it was computed from, the oldest first.
pub(super) fn history(root: &Arc<Node>) -> Vec<Arc<Node>> {
    let mut nodes = vec![root.clone()];
    let mut seen = HashSet::from([root.id]);
    let mut next = 0;
    while let Some(node) = nodes.get(next).cloned() {
        let inputs = node.inputs.iter().flatten().map(|input| &input.node);
        nodes.extend(inputs.filter(|input| seen.insert(input.id)).cloned());
        next += 1;
    }
    nodes.sort_unstable_by_key(|node| node.id);
    nodes
}

/// The operation of `node`. If `frees`, the node lets go of it and of what it has saved.
fn recorded_op(node: &Node, frees: bool) -> Result<Arc<dyn RecordedOp>> {
    let NodeKind::Op(state) = &node.kind else { unreachable!("a leaf has no inputs") };
    let mut state = lock(state);
    let error = match &*state {
        OpState::Ready(op) => {
            let op = op.clone();
            if frees && op.saves_tensors() {
                *state = OpState::Freed;
            }
            return Ok(op);
        }
        OpState::Freed => error!(
            NoGradient,
            "graph", "one that was retained", "one that an earlier backward pass has freed"
        ),
        OpState::NoDerivative => {
            error!(NoGradient, "backward", "an operation with a derivative", "one that has none")
        }
        OpState::NoSecondDerivative => error!(
            NoGradient,
            "backward",
            "an operation whose gradient has a gradient",
            "one with only a first derivative"
        ),
    };
    Err(error.during(node.name))
}
