//! The tensor: making one, and reading it.

use std::fmt;
use std::sync::Arc;

use super::graph::Node;
use super::ops::Recipe;
use super::packed::{Key, Owned};
use super::recycle::Block;
use super::value::Value;
use crate::error::{Result, ensure};
use crate::memory::{Buffer, DType, MemoryDesc, View, ViewMut};
use crate::primitive::reorder;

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
    data: Arc<Data>,
    pub(super) node: Option<Arc<Node>>,
}

/// What goes into a copy besides the elements.
#[derive(Default)]
pub(super) struct Ingredients<'a> {
    pub tensors: Vec<Option<&'a Tensor>>,
    pub numbers: Vec<u64>,
}

struct Data {
    desc: MemoryDesc,
    value: Arc<Value>,
    copies: Owned,
}

impl Drop for Data {
    fn drop(&mut self) {
        self.value.copies.forget(&mut self.copies);
    }
}

impl Tensor {
    fn of(desc: MemoryDesc, value: Arc<Value>) -> Tensor {
        Tensor { data: Arc::new(Data { desc, value, copies: Owned::default() }), node: None }
    }

    pub(super) fn block(
        desc: &MemoryDesc,
        write: impl FnOnce(ViewMut<'_>) -> Result<()>,
    ) -> Result<Block> {
        let mut block = Block::new(desc.dtype(), desc.required_len())?;
        write(ViewMut { desc, data: block.slice_mut().head(desc.required_len()) })?;
        Ok(block)
    }

    /// A tensor of which `write` writes every element.
    pub(crate) fn written(
        desc: &MemoryDesc,
        write: impl FnOnce(ViewMut<'_>) -> Result<()>,
    ) -> Result<Tensor> {
        Ok(Tensor::of(desc.clone(), Arc::new(Value::ready(Tensor::block(desc, write)?))))
    }

    /// An f32 tensor whose memory `fill` fills.
    pub(crate) fn filled(desc: &MemoryDesc, fill: impl FnOnce(&mut [f32])) -> Result<Tensor> {
        let mut block = Block::new(DType::F32, desc.required_len())?;
        fill(&mut block.slice_mut().f32s()[..desc.required_len()]);
        Ok(Tensor::of(desc.with_dtype(DType::F32), Arc::new(Value::ready(block))))
    }

    /// Like [`written`](Self::written), for a tensor that may not be wanted.
    pub(super) fn written_if(
        wanted: bool,
        desc: &MemoryDesc,
        write: impl FnOnce(Option<ViewMut<'_>>) -> Result<()>,
    ) -> Result<Option<Tensor>> {
        if wanted {
            Tensor::written(desc, |view| write(Some(view))).map(Some)
        } else {
            write(None).map(|()| None)
        }
    }

    /// Like [`written`](Self::written), for a tensor and perhaps a second.
    pub(super) fn written_pair(
        first: &MemoryDesc,
        second: Option<&MemoryDesc>,
        write: impl FnOnce(ViewMut<'_>, Option<ViewMut<'_>>) -> Result<()>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let mut other = None;
        let tensor = Tensor::written(first, |view| {
            Tensor::written_if(second.is_some(), second.unwrap_or(first), |second| {
                write(view, second)
            })
            .map(|second| other = second)
        })?;
        Ok((tensor, other))
    }

    /// A tensor that is computed when it is first read.
    pub(super) fn deferred(recipe: Recipe, desc: &MemoryDesc) -> Tensor {
        Tensor::of(desc.clone(), Arc::new(Value::deferred(recipe, desc)))
    }

    /// An f32 tensor from values in row-major order.
    pub fn from_values(dims: impl AsRef<[usize]>, values: &[f32]) -> Result<Tensor> {
        let (desc, dims, len) =
            (MemoryDesc::row_major(&dims, DType::F32)?, dims.as_ref(), values.len());
        let needed = desc.element_count();
        ensure!(len == needed, ShapeMismatch, "values", "{needed} of them for {dims:?}", "{len}");
        Tensor::filled(&desc, |memory| memory.copy_from_slice(values))
    }

    /// An f32 tensor with `value` everywhere. With no dims it is a scalar.
    pub fn full(dims: impl AsRef<[usize]>, value: f32) -> Result<Tensor> {
        Tensor::filled(&MemoryDesc::row_major(dims, DType::F32)?, |memory| memory.fill(value))
    }

    /// An f32 tensor of zeros.
    pub fn zeros(dims: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::full(dims, 0.0)
    }

    /// An f32 tensor of ones.
    pub fn ones(dims: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::full(dims, 1.0)
    }

    /// The layout and the type.
    pub fn desc(&self) -> &MemoryDesc {
        &self.data.desc
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.desc().dims()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.desc().rank()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.desc().dtype()
    }

    /// The elements, for a primitive to read.
    pub fn view(&self) -> Result<View<'_>> {
        Ok(View {
            desc: self.desc(),
            data: self.value().elements()?.head(self.desc().required_len()),
        })
    }

    /// The elements as f32, in row-major order.
    pub fn to_values(&self) -> Result<Vec<f32>> {
        self.view()?.to_values()
    }

    /// The value of a tensor with one element.
    pub fn item(&self) -> Result<f32> {
        let dims = self.dims();
        ensure!(
            self.desc().element_count() == 1,
            ShapeMismatch,
            "item",
            "a tensor of one element",
            "{dims:?}"
        );
        self.view()?.get(vec![0; self.rank()])
    }

    /// The same elements, with no history.
    #[must_use]
    pub fn detach(&self) -> Tensor {
        Tensor { data: self.data.clone(), node: None }
    }

    /// The same elements, as the start of a graph: [`backward`](Self::backward) adds to its
    /// [`grad`](Self::grad).
    #[must_use]
    pub fn with_grad(&self) -> Tensor {
        Tensor { data: self.data.clone(), node: Some(Node::leaf(self.desc())) }
    }

    /// Whether it is, or was computed from, a tensor that needs a gradient.
    pub fn requires_grad(&self) -> bool {
        self.node.is_some()
    }

    /// The gradient so far of a tensor that [`with_grad`](Self::with_grad) made.
    pub fn grad(&self) -> Option<Tensor> {
        self.node.as_ref()?.gradient()?.clone()
    }

    /// Forgets the gradient.
    pub fn zero_grad(&self) {
        self.node
            .iter()
            .filter_map(|node| node.gradient())
            .for_each(|mut gradient| *gradient = None);
    }

    pub(super) fn value(&self) -> &Value {
        &self.data.value
    }

    /// The same memory through another descriptor, with no history.
    pub(super) fn described(&self, desc: MemoryDesc) -> Tensor {
        Tensor::of(desc, self.data.value.clone())
    }

    /// The same, once it has been computed.
    pub(super) fn evaluated(&self) -> Result<Tensor> {
        self.view().map(|_| self.detach())
    }

    /// The elements in `desc`, with no history. They are copied only if they must be.
    pub(crate) fn in_layout(&self, desc: &MemoryDesc) -> Result<Tensor> {
        match self.desc() == desc {
            true => Ok(self.detach()),
            false => Tensor::written(desc, |copy| reorder(self.view()?, copy)),
        }
    }

    /// The copy of `view` in `desc`, which `make` makes unless it has been [kept](super::packed) for
    /// this tensor. `view` is this tensor as a kernel sees it.
    pub(super) fn kept_copy(
        &self,
        view: &Tensor,
        desc: &MemoryDesc,
        ingredients: &Ingredients<'_>,
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (value, source_len) = (view.value(), view.value().elements()?.len());
        let owner = if value.id == self.value().id { self } else { view };
        let sources = || ingredients.tensors.iter().map(|tensor| tensor.map(Tensor::value));
        let ids = sources().map(|source| source.map_or(0, |source| source.id));
        let numbers = ids.chain(ingredients.numbers.iter().copied());
        let key =
            Key { from: view.desc().clone(), to: desc.clone(), ingredients: numbers.collect() };
        value.copies.get_or_make(key, &owner.data.copies, source_len, || {
            Ok((make()?, sources().flatten().map(Value::stamp).collect()))
        })
    }

    /// The memory of a dense f32 tensor.
    pub(crate) fn memory(&self) -> Result<&[f32]> {
        Ok(self.view()?.elements().f32s())
    }

    /// The elements to write, if no one else can see them.
    pub(super) fn exclusive(&mut self) -> Option<ViewMut<'_>> {
        let Data { desc, value, .. } = Arc::get_mut(&mut self.data)?;
        Some(ViewMut { desc, data: Arc::get_mut(value)?.elements_mut()?.head(desc.required_len()) })
    }
}

/// Takes over the buffer's memory and layout.
impl From<Buffer> for Tensor {
    fn from(buffer: Buffer) -> Tensor {
        let (desc, storage) = buffer.into_parts();
        Tensor::of(desc, Arc::new(Value::ready(Block::Own(storage))))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}", self.desc())?;
        if self.desc().element_count() <= 32
            && let Ok(values) = self.to_values()
        {
            write!(f, ", {values:?}")?;
        }
        self.node.iter().try_for_each(|node| write!(f, ", from {}", node.name))?;
        write!(f, ")")
    }
}
