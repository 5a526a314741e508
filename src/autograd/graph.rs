//! Recording operations with their derivatives.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use super::Tensor;
use super::value::next_id;
use crate::Result;
use crate::memory::MemoryDesc;
use crate::runtime::context::{Context, Label, traced};
use crate::runtime::lock;

/// Whether operations on this thread are being recorded for a backward pass.
pub fn is_recording() -> bool {
    !Context::current().no_grad
}

/// Runs `work` without recording a graph on this thread, which saves time and memory.
///
/// ```
/// use anydnn::{Tensor, autograd::no_grad};
///
/// let x = Tensor::ones([2])?.with_grad();
/// assert!(!no_grad(|| x.exp())?.requires_grad());
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn no_grad<R>(work: impl FnOnce() -> R) -> R {
    recording(false, work)
}

/// Runs `work` with a graph being recorded on this thread, even inside [`no_grad`] or a derivative.
///
/// ```
/// use anydnn::{Tensor, autograd::{enable_grad, no_grad}};
///
/// let x = Tensor::ones([2])?.with_grad();
/// assert!(no_grad(|| enable_grad(|| x.exp()))?.requires_grad());
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn enable_grad<R>(work: impl FnOnce() -> R) -> R {
    recording(true, work)
}

pub(super) fn recording<R>(on: bool, work: impl FnOnce() -> R) -> R {
    Context { no_grad: !on, ..Context::current() }.enter(work)
}

/// Whether an operation on `inputs` would be recorded.
pub(super) fn records(inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.requires_grad()) && is_recording()
}

type Function = dyn Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// How the gradient of an [`operation`]'s result becomes those of its inputs. What it captures is
/// freed when a backward pass has used it.
#[derive(Clone)]
#[must_use]
pub struct Derivative {
    pub(super) function: Option<Arc<Function>>,
    pub(super) differentiable: bool,
    /// It holds no tensor, so it need not be freed.
    pub(super) reusable: bool,
}

impl Derivative {
    /// `gradient` gets the gradient of the result and the number of an input, and gives that input's,
    /// with its dims and type. It is called only for the inputs that need one.
    pub fn new(
        gradient: impl Fn(&Tensor, usize) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Derivative {
        Derivative::joint(move |result, needed| {
            needed
                .iter()
                .enumerate()
                .map(|(index, needed)| needed.then(|| gradient(result, index)).transpose())
                .collect()
        })
    }

    /// For gradients that share work: `gradients` is told which inputs need one, and gives an entry
    /// for every input.
    pub fn joint(
        gradients: impl Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Derivative {
        Derivative { function: Some(Arc::new(gradients)), differentiable: false, reusable: false }
    }

    /// Says that there is none. A backward pass that reaches the operation fails with its name.
    pub fn none() -> Derivative {
        Derivative { function: None, differentiable: false, reusable: true }
    }

    /// Promises that the gradients are computed from the inputs by recorded operations alone, so that
    /// they have gradients too. Otherwise asking for those is an error.
    ///
    /// Whatever `forward` computed, its result too, is a constant here: compute it again from the inputs.
    pub fn differentiable(self) -> Derivative {
        Derivative { differentiable: true, ..self }
    }

    /// For a linear operation, which needs no tensor.
    pub(super) fn linear(
        gradient: impl Fn(&Tensor, usize) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Derivative {
        Derivative { reusable: true, ..Derivative::new(gradient).differentiable() }
    }
}

impl fmt::Debug for Derivative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derivative")
            .field("differentiable", &self.differentiable)
            .finish_non_exhaustive()
    }
}

/// Runs an operation as one node of the graph. Every built-in operation is made this way.
///
/// `forward` runs without recording, and returns the result together with its derivative. Only
/// `inputs` get gradients, so list the parameters' tensors there too.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::autograd::{Derivative, operation};
///
/// fn cube(x: &Tensor) -> anydnn::Result<Tensor> {
///     operation("cube", &[x], || {
///         let saved = x.clone();
///         Ok((x.powf(3.0)?, Derivative::new(move |gradient, _| gradient * (saved.powf(2.0)? * 3.0)?)))
///     })
/// }
///
/// let x = Tensor::full([], 2.0)?.with_grad();
/// cube(&x)?.backward()?;
/// assert_eq!(x.grad().unwrap().item()?, 12.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn operation(
    name: &'static str,
    inputs: &[&Tensor],
    forward: impl FnOnce() -> Result<(Tensor, Derivative)>,
) -> Result<Tensor> {
    let (result, derivative) =
        span(name, inputs, || no_grad(forward)).map_err(|error| error.during(name))?;
    let mut result = result.detach();
    if records(inputs) {
        let state =
            if derivative.function.is_some() { State::Ready(derivative) } else { State::Missing };
        result.node = Some(Node::new(
            name,
            result.desc(),
            inputs.iter().map(|input| input.node.clone()).collect(),
            state,
        ));
    }
    Ok(result)
}

/// Runs `work` as an event of the current profile.
pub(super) fn span<R>(name: impl fmt::Display, inputs: &[&Tensor], work: impl FnOnce() -> R) -> R {
    traced(
        || Label {
            name: name.to_string(),
            shapes: inputs.iter().map(|input| input.dims().into()).collect(),
            kernel: None,
        },
        work,
    )
}

/// Whether a backward pass can go through an operation.
#[derive(Clone)]
pub(super) enum State {
    Ready(Derivative),
    Freed,
    Missing,
    /// The node stands for a gradient whose own derivative is missing.
    FirstOrderOnly,
}

pub(super) enum Kind {
    /// With its gradient so far.
    Leaf(Mutex<Option<Tensor>>),
    Operation(Mutex<State>),
}

/// The origin of a tensor that needs a gradient.
pub(super) struct Node {
    /// Larger than those of its inputs.
    pub id: u64,
    pub name: &'static str,
    pub desc: MemoryDesc,
    pub inputs: Vec<Option<Arc<Node>>>,
    pub kind: Kind,
}

impl Node {
    pub fn new(
        name: &'static str,
        desc: &MemoryDesc,
        inputs: Vec<Option<Arc<Node>>>,
        state: State,
    ) -> Arc<Node> {
        Arc::new(Node {
            id: next_id(),
            name,
            desc: desc.clone(),
            inputs,
            kind: Kind::Operation(state.into()),
        })
    }

    pub fn leaf(desc: &MemoryDesc) -> Arc<Node> {
        Arc::new(Node {
            id: next_id(),
            name: "a leaf",
            desc: desc.clone(),
            inputs: Vec::new(),
            kind: Kind::Leaf(Mutex::default()),
        })
    }

    /// The gradient of a leaf.
    pub fn gradient(&self) -> Option<MutexGuard<'_, Option<Tensor>>> {
        if let Kind::Leaf(gradient) = &self.kind { Some(lock(gradient)) } else { None }
    }

    /// Lets go of its saved tensors, which refer to its inputs too, and hands those over.
    fn dismantle(&mut self) -> impl Iterator<Item = Arc<Node>> + use<> {
        self.kind = Kind::Operation(State::Freed.into());
        std::mem::take(&mut self.inputs).into_iter().flatten()
    }
}

/// A loop, as recursion would overflow the stack on a deep graph.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending: Vec<Arc<Node>> = self.dismantle().collect();
        while let Some(node) = pending.pop() {
            pending.extend(Arc::into_inner(node).iter_mut().flat_map(Node::dismantle));
        }
    }
}
