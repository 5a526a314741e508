//! Starting a backward pass, and handing out its gradients.

use std::collections::{HashMap, HashSet};

use super::backward::{BackwardPass, FoundGradient, check_gradient, history};
use super::gradient_sum::add_reusing_memory;
use super::graph::{Node, NodeKind, Origin, Tensor};
use super::mode::no_grad;
use crate::error::{Result, ensure, error};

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
        let mut found = self.run(&|node, _| matches!(node.kind, NodeKind::Leaf(_)))?;
        // One side of each sum must be ours to overwrite. Then the sums need no memory, which
        // therefore cannot run out once a leaf has changed.
        let is_shared = |tensor: &mut Tensor| tensor.exclusive().is_none();
        for FoundGradient { of: leaf, gradient } in &mut found {
            let earlier_is_shared = leaf
                .node
                .leaf_gradient()
                .is_some_and(|mut earlier| earlier.as_mut().is_some_and(is_shared));
            if earlier_is_shared && is_shared(gradient) {
                *gradient = gradient.copied(gradient.desc())?;
            }
        }
        for FoundGradient { of: leaf, gradient } in found {
            let mut slot = leaf.node.leaf_gradient().expect("only leaves were asked for");
            *slot = Some(match slot.take() {
                Some(earlier) => no_grad(|| add_reusing_memory(earlier, gradient))?,
                None => gradient,
            });
        }
        Ok(())
    }

    /// The gradients of `inputs`, which need not be leaves. No leaf's gradient changes.
    pub fn grad(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let mut reached = HashSet::new();
        if let Some(output) = &self.output.origin {
            reached.insert(OriginId::of(output));
            for node in history(&output.node) {
                reached.extend(node.inputs.iter().flatten().map(OriginId::of));
            }
        }
        let mut ids = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            match input.origin.as_ref().map(OriginId::of) {
                Some(id) if reached.contains(&id) => ids.push(id),
                _ => {
                    return Err(error!(
                        NoGradient,
                        "inputs",
                        "tensors that need a gradient and that the output was computed from",
                        "another at index {index}"
                    )
                    .during("grad"));
                }
            }
        }
        let wanted: HashSet<OriginId> = ids.iter().copied().collect();
        let found =
            self.run(&|node, result| wanted.contains(&OriginId { node: node.id, result }))?;
        let by_id: HashMap<OriginId, Tensor> =
            found.into_iter().map(|found| (OriginId::of(&found.of), found.gradient)).collect();
        Ok(ids.iter().map(|id| by_id[id].clone()).collect())
    }

    fn run(&self, is_wanted: &dyn Fn(&Node, usize) -> bool) -> Result<Vec<FoundGradient>> {
        let Some(output) = &self.output.origin else {
            return Err(error!(
                NoGradient,
                "output", "a tensor that needs a gradient", "one with no history"
            )
            .during("backward"));
        };
        let seed = self.checked_seed().map_err(|error| error.during("backward"))?;
        BackwardPass { is_wanted, retains: self.retains, records: self.records }.run(output, seed)
    }

    fn checked_seed(&self) -> Result<Tensor> {
        let output = self.output.desc();
        if let Some(seed) = self.seed {
            check_gradient("seed", seed, output)?;
            return Ok(seed.without_names());
        }
        let count = output.element_count();
        ensure!(count == 1, ShapeMismatch, "output", "one element, or a seed", "{output}");
        Tensor::ones(output.dims())?.to_dtype(output.dtype())
    }
}

/// Tells origins apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct OriginId {
    node: u64,
    result: usize,
}

impl OriginId {
    fn of(origin: &Origin) -> OriginId {
        OriginId { node: origin.node.id, result: origin.result }
    }
}
