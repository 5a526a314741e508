//! The types that refer to each other: a [`Tensor`] has the [`Node`] that it came from, a node has a
//! [`RecordedOp`], and that takes and gives tensors.

use std::sync::{Arc, Mutex, MutexGuard};

use super::storage::{TensorData, next_id};
use crate::Result;
use crate::memory::MemoryDesc;
use crate::runtime::lock;

/// Elements in any layout, and how they were computed if they need a gradient.
///
/// A tensor never changes, is cheap to clone, and is `Send + Sync`. Operations follow PyTorch, and
/// each chooses the layout of its result, so dims are always logical: `[N, C, H, W]` for images.
///
/// ```
/// use anydnn::{Tensor, memory::DType};
///
/// let a = Tensor::from_values([2, 2], &[1.0, 2.0, 3.0, 4.0])?;
/// let b = (a.matmul(&a.transpose(0, 1)?)? + 1.0)?.to_dtype(DType::Bf16)?;
/// assert_eq!(b.to_values()?, [6.0, 12.0, 12.0, 26.0]);
/// assert_eq!(b.slice(0, 1..2)?.mean()?.item()?, 19.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
///
/// A normalization, and without gradients a convolution layer that has no bias, is finished only
/// when its result is first read, so that what follows it can be fused in. [`view`](Self::view)
/// is the cheapest way to read.
#[derive(Clone)]
pub struct Tensor {
    pub(super) data: Arc<TensorData>,
    /// It has one exactly if it needs a gradient.
    pub(super) origin: Option<Origin>,
    /// `None` if no axis has a name.
    pub(super) names: Option<Arc<Names>>,
}

/// An entry for each axis. No name is there twice.
#[derive(Clone)]
pub(super) struct Names(pub Vec<Name>);

/// `None` stands for an unnamed axis.
pub(super) type Name = Option<Arc<str>>;

/// One result of a node: PyTorch's `grad_fn` and `output_nr`.
#[derive(Clone)]
pub(super) struct Origin {
    pub node: Arc<Node>,
    pub result: usize,
}

impl Origin {
    /// A new leaf, for a tensor in `desc`.
    pub fn leaf(desc: &MemoryDesc) -> Origin {
        let kind = NodeKind::Leaf(Mutex::default());
        Origin { node: Node::new("a leaf", Vec::new(), vec![desc.clone()], kind), result: 0 }
    }

    /// The dims, type and layout of the tensor.
    pub fn desc(&self) -> &MemoryDesc {
        &self.node.results[self.result]
    }
}

/// A leaf, or one recorded application of an operation.
pub(super) struct Node {
    /// Larger than those of its inputs.
    pub id: u64,
    pub name: &'static str,
    /// `None` stands for an input that needs no gradient.
    pub inputs: Vec<Option<Origin>>,
    pub results: Vec<MemoryDesc>,
    pub kind: NodeKind,
}

pub(super) enum NodeKind {
    /// With its gradient so far.
    Leaf(Mutex<Option<Tensor>>),
    Op(Mutex<OpState>),
}

/// Whether a backward pass can go through an operation.
pub(super) enum OpState {
    Ready(Arc<dyn RecordedOp>),
    /// An earlier pass has freed what it saved.
    Freed,
    NoDerivative,
    /// The node stands for the backward pass of an operation that is not twice differentiable.
    NoSecondDerivative,
}

impl Node {
    pub fn new(
        name: &'static str,
        inputs: Vec<Option<Origin>>,
        results: Vec<MemoryDesc>,
        kind: NodeKind,
    ) -> Arc<Node> {
        Arc::new(Node { id: next_id(), name, inputs, results, kind })
    }

    /// The gradient so far, if this is a leaf.
    pub fn leaf_gradient(&self) -> Option<MutexGuard<'_, Option<Tensor>>> {
        if let NodeKind::Leaf(gradient) = &self.kind { Some(lock(gradient)) } else { None }
    }

    /// The descriptor of an input that needs a gradient.
    pub fn input_desc(&self, input: usize) -> &MemoryDesc {
        self.inputs[input].as_ref().expect("the input needs a gradient").desc()
    }

    /// For a node that is a view, how one of its results relates to its input.
    pub fn view_shape(&self, result: usize) -> ViewShape<'_> {
        let input_dims = self.input_desc(0).dims();
        ViewShape { input_dims, result, result_dims: self.results[result].dims() }
    }

    /// Drops its saved tensors, which refer to its inputs too, and hands over the inputs.
    fn dismantle(&mut self) -> impl Iterator<Item = Arc<Node>> + use<> {
        self.kind = NodeKind::Op(OpState::Freed.into());
        std::mem::take(&mut self.inputs).into_iter().flatten().map(|input| input.node)
    }
}

/// A loop, as recursion would overflow the stack on a deep graph.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans: Vec<Arc<Node>> = self.dismantle().collect();
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                orphans.extend(node.dismantle());
            }
        }
    }
}

/// An operation together with what its forward pass saved. The `Op` trait explains the methods.
pub(super) trait RecordedOp: Send + Sync {
    fn backward(&self, step: &BackwardStep<'_>) -> Result<Gradients>;

    fn part_in_input(&self, _part: &Part, _view: &ViewShape<'_>) -> Result<Option<Part>> {
        Ok(None)
    }

    fn is_twice_differentiable(&self) -> bool;

    fn saves_tensors(&self) -> bool;
}

/// What the backward pass tells an operation.
pub(crate) struct BackwardStep<'a> {
    pub(super) node: &'a Arc<Node>,
    /// The gradient of each result, or `None` for one that was not used. At least one was.
    pub gradients: &'a [Option<Tensor>],
    /// For each input, whether this pass needs its gradient.
    pub needed: &'a [bool],
}

impl BackwardStep<'_> {
    /// The gradient of the only result.
    pub fn gradient(&self) -> &Tensor {
        self.gradients[0].as_ref().expect("an operation is visited only if a result was used")
    }

    /// The descriptor of an input whose gradient is needed. Those of other inputs are not kept.
    pub fn input_desc(&self, input: usize) -> &MemoryDesc {
        self.node.input_desc(input)
    }

    /// The dims of an input whose gradient is needed.
    pub fn input_dims(&self, input: usize) -> &[usize] {
        self.input_desc(input).dims()
    }

    /// A saved `input` with its history again, for a backward pass that is recorded.
    pub fn as_input(&self, input: usize, saved: &Tensor) -> Tensor {
        Tensor { data: saved.data.clone(), origin: self.node.inputs[input].clone(), names: None }
    }

    /// The same for the saved first result, which could not keep its history without keeping itself.
    pub fn as_result(&self, saved: &Tensor) -> Tensor {
        Tensor {
            data: saved.data.clone(),
            origin: Some(Origin { node: self.node.clone(), result: 0 }),
            names: None,
        }
    }

    /// Calls `gradient_of` with the number of each input whose gradient is needed.
    pub fn for_each_input(
        &self,
        gradient_of: &dyn Fn(usize) -> Result<Tensor>,
    ) -> Result<Gradients> {
        let mut gradients = Vec::with_capacity(self.needed.len());
        for (input, &is_needed) in self.needed.iter().enumerate() {
            gradients.push(if is_needed {
                Some(Gradient::Whole(gradient_of(input)?))
            } else {
                None
            });
        }
        Ok(gradients)
    }
}

/// An entry for each input of an operation, which may be `None` if its gradient is not needed.
pub(crate) type Gradients = Vec<Option<Gradient>>;

/// What one operation adds to the gradient of one of its inputs.
pub(crate) enum Gradient {
    /// A tensor with the input's dims and type.
    Whole(Tensor),
    /// The sum of these, and zero elsewhere. This is how a slice's gradient costs only its own size.
    Parts(Vec<Part>),
}

/// A box within a larger tensor.
#[derive(Clone)]
pub(crate) struct Part {
    /// The index in the larger tensor of the box's first element.
    pub start: Vec<usize>,
    pub values: Tensor,
}

/// The dims on both sides of a view.
pub(crate) struct ViewShape<'a> {
    pub input_dims: &'a [usize],
    /// Which of the operation's results the view is.
    pub result: usize,
    pub result_dims: &'a [usize],
}
