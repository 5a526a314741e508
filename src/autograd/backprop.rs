//! The backward pass.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Tensor;
use super::graph::{Derivative, Kind, Node, State, is_recording, no_grad, recording};
use crate::error::{Error, Result, ensure, error};
use crate::primitive::{add_in_place, reorder};
use crate::runtime::context::{Label, traced};
use crate::runtime::lock;

/// A backward pass with options. [`Tensor::backward`] and [`grad`] are short for its commonest uses.
///
/// ```
/// use anydnn::{Tensor, autograd::Backprop};
///
/// // A gradient penalty: the gradient of (dy/dx)², where y = x³.
/// let x = Tensor::full([], 2.0)?.with_grad();
/// let slope = Backprop::new(&x.powf(3.0)?).create_graph().grad(&[&x])?.remove(0);
/// slope.powf(2.0)?.backward()?;
/// assert_eq!(x.grad().unwrap().item()?, 288.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Backprop<'a> {
    output: &'a Tensor,
    seed: Option<&'a Tensor>,
    retains: bool,
    records: bool,
}

impl Tensor {
    /// Adds the gradient of this one-element tensor to every leaf that it was computed from, and frees
    /// what the graph has saved. If it fails, no gradient has changed.
    pub fn backward(&self) -> Result<()> {
        Backprop::new(self).accumulate()
    }
}

/// The gradients of a one-element `output` with respect to `inputs`, and no others.
///
/// ```
/// use anydnn::{Tensor, autograd::grad};
///
/// let (a, b) = (Tensor::full([], 2.0)?.with_grad(), Tensor::full([], 5.0)?.with_grad());
/// assert_eq!(grad(&a.mul(&b)?, &[&a])?[0].item()?, 5.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn grad(output: &Tensor, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    Backprop::new(output).grad(inputs)
}

impl<'a> Backprop<'a> {
    /// Starts a backward pass from `output`.
    pub fn new(output: &'a Tensor) -> Self {
        Backprop { output, seed: None, retains: false, records: false }
    }

    /// The gradient of the output, with its dims and type. Only an output of one element needs none.
    pub fn seed(self, gradient: &'a Tensor) -> Self {
        Backprop { seed: Some(gradient), ..self }
    }

    /// Keeps what the graph has saved, for another backward pass.
    pub fn retain_graph(self) -> Self {
        Backprop { retains: true, ..self }
    }

    /// Records the pass, so that the results of [`grad`](Self::grad) have gradients too. The graph is
    /// retained. [`accumulate`](Self::accumulate) refuses this.
    pub fn create_graph(self) -> Self {
        Backprop { retains: true, records: true, ..self }
    }

    /// Adds to the gradient of every leaf. If it fails, no gradient has changed.
    pub fn accumulate(self) -> Result<()> {
        if self.records {
            return Err(error!(
                Unsupported,
                "create_graph", "it with `grad`", "it with `accumulate`"
            )
            .during("backward"));
        }
        let mut gradients = self.run(&|node| matches!(node.kind, Kind::Leaf(_)))?;
        // Sums are then made in place, so memory cannot run out once a leaf has changed.
        for (leaf, gradient) in &mut gradients {
            let is_shared = |tensor: &mut Tensor| tensor.exclusive().is_none();
            let needs_copy =
                leaf.gradient().is_some_and(|mut earlier| earlier.as_mut().is_some_and(is_shared));
            if needs_copy && is_shared(gradient) {
                let (desc, view) = (gradient.desc(), gradient.view()?);
                *gradient = Tensor::written(desc, |copy| reorder(view, copy))?;
            }
        }
        for (leaf, gradient) in gradients {
            let mut slot = leaf.gradient().expect("only leaves were asked for");
            *slot = Some(match slot.take() {
                Some(earlier) => no_grad(|| sum(earlier, gradient))?,
                None => gradient,
            });
        }
        Ok(())
    }

    /// The gradients of `inputs`, which need not be leaves. No leaf's gradient changes.
    pub fn grad(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let wanted: HashSet<u64> =
            inputs.iter().filter_map(|input| Some(input.node.as_ref()?.id)).collect();
        let reached: HashSet<u64> =
            self.output.node.iter().flat_map(history).map(|node| node.id).collect();
        let id_of = |(index, input): (usize, &&Tensor)| {
            let id = input.node.as_ref().map(|node| node.id).filter(|id| reached.contains(id));
            id.ok_or_else(|| {
                error!(
                    NoGradient,
                    "inputs",
                    "tensors that need a gradient and that the output was computed from",
                    "another at index {index}"
                )
                .during("grad")
            })
        };
        let ids = inputs.iter().enumerate().map(id_of).collect::<Result<Vec<u64>>>()?;
        let found: HashMap<u64, Tensor> = self
            .run(&|node| wanted.contains(&node.id))?
            .into_iter()
            .map(|(node, gradient)| (node.id, gradient))
            .collect();
        Ok(ids.iter().map(|id| found[id].clone()).collect())
    }

    fn checked_seed(&self) -> Result<Tensor> {
        let output = self.output.desc();
        let Some(seed) = self.seed else {
            ensure!(
                output.element_count() == 1,
                ShapeMismatch,
                "output",
                "one element, or a seed",
                "{output}"
            );
            return Tensor::ones(output.dims())?.to_dtype(output.dtype());
        };
        check_gradient("seed", seed, output).map(|()| seed.clone())
    }

    /// The gradient of each node that is `wanted`.
    fn run(&self, wanted: &dyn Fn(&Node) -> bool) -> Result<Vec<(Arc<Node>, Tensor)>> {
        let root = self.output.node.as_ref().ok_or_else(|| {
            error!(NoGradient, "output", "a tensor that needs a gradient", "one with no history")
        });
        let (root, seed) = root
            .and_then(|root| Ok((root, self.checked_seed()?)))
            .map_err(|error| error.during("backward"))?;
        let (mut nodes, mut needed) = (history(root), HashSet::new());
        for node in &nodes {
            let passes_on = node.inputs.iter().flatten().any(|input| needed.contains(&input.id));
            if passes_on {
                derivative(node, false).map(drop)?;
            }
            if passes_on || wanted(node) {
                needed.insert(node.id);
            }
        }
        recording(self.records, || {
            let (mut pending, mut results) = (HashMap::from([(root.id, seed.clone())]), Vec::new());
            while let Some(node) = nodes.pop() {
                let Some(gradient) = pending.remove(&node.id) else { continue };
                if wanted(&node) {
                    let own = if self.records {
                        gradient.clone()
                    } else {
                        gradient.in_layout(&node.desc.densified()?)?.evaluated()?
                    };
                    results.push((node.clone(), own));
                }
                let needs: Vec<bool> = node
                    .inputs
                    .iter()
                    .map(|input| input.as_ref().is_some_and(|input| needed.contains(&input.id)))
                    .collect();
                if needs.contains(&true) {
                    for (input, term) in self
                        .step(&node, gradient, &needs)
                        .map_err(|error| error.during(node.name))?
                    {
                        let total = match pending.remove(&input) {
                            Some(earlier) => sum(earlier, term)?,
                            None => term,
                        };
                        pending.insert(input, total);
                    }
                }
            }
            Ok(results)
        })
    }

    /// The gradient of each input of `node` that `needs` one, with the input's id.
    fn step(&self, node: &Node, gradient: Tensor, needs: &[bool]) -> Result<Vec<(u64, Tensor)>> {
        let Derivative { function, differentiable, .. } = derivative(node, !self.retains)?;
        let function = function.expect("a ready derivative has its function");
        let label = || Label {
            name: format!("{} backward", node.name),
            shapes: vec![gradient.dims().into()],
            kernel: None,
        };
        let terms = traced(label, || {
            recording(self.records && differentiable, || function(&gradient, needs))
        })?;
        let (count, given) = (needs.len(), terms.len());
        ensure!(
            count == given,
            NoGradient,
            "derivative",
            "an entry for each of {count} inputs",
            "{given}"
        );
        let inputs = node.inputs.iter().zip(terms).enumerate().filter(|(index, _)| needs[*index]);
        inputs
            .map(|(index, (input, term))| {
                let (Some(input), Some(mut term)) = (input, term) else {
                    return Err(error!(
                        NoGradient,
                        "derivative", "a gradient for input {index}", "none"
                    ));
                };
                check_gradient("derivative", &term, &input.desc)?;
                if self.records && !differentiable {
                    let sources = node.inputs.iter().chain([&gradient.node]).cloned().collect();
                    term.node =
                        Some(Node::new(node.name, term.desc(), sources, State::FirstOrderOnly));
                }
                Ok((input.id, term))
            })
            .collect()
    }
}

fn check_gradient(
    name: &'static str,
    gradient: &Tensor,
    of: &crate::memory::MemoryDesc,
) -> Result<()> {
    let (dims, dtype, given) = (of.dims(), of.dtype(), gradient.desc());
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

/// `root` and all that it was computed from, inputs first.
fn history(root: &Arc<Node>) -> Vec<Arc<Node>> {
    let (mut nodes, mut seen, mut next) = (vec![root.clone()], HashSet::from([root.id]), 0);
    while let Some(node) = nodes.get(next).cloned() {
        nodes.extend(node.inputs.iter().flatten().filter(|input| seen.insert(input.id)).cloned());
        next += 1;
    }
    nodes.sort_unstable_by_key(|node| node.id);
    nodes
}

/// The derivative of `node`, which lets go of it if `frees`.
fn derivative(node: &Node, frees: bool) -> Result<Derivative, Error> {
    let Kind::Operation(state) = &node.kind else { unreachable!("a leaf has no inputs") };
    let mut state = lock(state);
    let error = match state.clone() {
        State::Ready(derivative) => {
            if frees && !derivative.reusable {
                *state = State::Freed;
            }
            return Ok(derivative);
        }
        State::Freed => error!(
            NoGradient,
            "graph", "one that was retained", "one that an earlier backward pass has freed"
        ),
        State::Missing => {
            error!(NoGradient, "backward", "an operation with a derivative", "one that has none")
        }
        State::FirstOrderOnly => error!(
            NoGradient,
            "backward",
            "an operation whose gradient has a gradient",
            "one with only a first derivative"
        ),
    };
    Err(error.during(node.name))
}

/// `a + b`, in the memory of either if no one else can see it.
fn sum(mut a: Tensor, mut b: Tensor) -> Result<Tensor> {
    if !is_recording() && a.desc() == b.desc() && a.desc().is_dense() && a.desc().offset() == 0 {
        a.view().and(b.view())?;
        if let Some(total) = a.exclusive() {
            return add_in_place(total, b.view()?).map(|()| a);
        }
        if let Some(total) = b.exclusive() {
            return add_in_place(total, a.view()?).map(|()| b);
        }
    }
    a.add(&b)
}
