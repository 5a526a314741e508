//! Making a tensor, and reading it. Nothing here is an operation: nothing is recorded.

use std::fmt;
use std::sync::Arc;

use super::graph::{Origin, Tensor};
use super::mode::untraced;
use super::recycle::TensorMemory;
use super::storage::{Recipe, TensorData, TensorStorage};
use crate::error::{ErrorKind, Result, ensure};
use crate::memory::{Buffer, DType, MemoryDesc, View, ViewMut};
use crate::primitive::reorder;

impl Tensor {
    /// An f32 tensor from values in row-major order.
    pub fn from_values(dims: impl AsRef<[usize]>, values: &[f32]) -> Result<Tensor> {
        let dims = dims.as_ref();
        let desc = MemoryDesc::row_major(dims, DType::F32)?;
        let len = values.len();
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
    #[track_caller]
    pub fn view(&self) -> Result<View<'_>> {
        #[cfg(feature = "onnx")]
        self.check_readable()?;
        Ok(View {
            desc: self.desc(),
            data: self.storage().elements()?.head(self.desc().required_len()),
        })
    }

    /// The elements as f32, in row-major order.
    #[track_caller]
    pub fn to_values(&self) -> Result<Vec<f32>> {
        super::recycle::charge(self.desc().element_count().saturating_mul(size_of::<f32>()))?;
        self.view()?.to_values()
    }

    /// The value of a tensor with one element. For an exact integer, see [`to_scalar`](Self::to_scalar).
    #[track_caller]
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
        Tensor { data: self.data.clone(), origin: None, names: self.names.clone() }
    }

    /// The same elements, as the start of a graph: [`backward`](Self::backward) adds to its
    /// [`grad`](Self::grad). Integers and booleans never need a gradient.
    #[must_use]
    pub fn with_grad(&self) -> Tensor {
        Tensor {
            data: self.data.clone(),
            origin: self.dtype().is_float().then(|| Origin::leaf(self.desc())),
            names: self.names.clone(),
        }
    }

    /// Whether it is, or was computed from, a tensor that needs a gradient.
    pub fn requires_grad(&self) -> bool {
        self.origin.is_some()
    }

    /// The gradient so far of a tensor that [`with_grad`](Self::with_grad) made.
    pub fn grad(&self) -> Option<Tensor> {
        self.origin.as_ref()?.node.leaf_gradient()?.clone()
    }

    /// Forgets the gradient.
    pub fn zero_grad(&self) {
        if let Some(origin) = &self.origin
            && let Some(mut gradient) = origin.node.leaf_gradient()
        {
            *gradient = None;
        }
    }
}

/// For operations to make their results with. None of these tensors has a history.
impl Tensor {
    fn of_storage(desc: MemoryDesc, storage: Arc<TensorStorage>) -> Tensor {
        Tensor { data: Arc::new(TensorData::new(desc, storage)), origin: None, names: None }
    }

    pub(super) fn from_memory(desc: MemoryDesc, memory: TensorMemory) -> Tensor {
        Tensor::of_storage(desc, Arc::new(TensorStorage::computed(memory)))
    }

    /// A tensor of which `write` writes every element.
    pub(crate) fn written(
        desc: &MemoryDesc,
        write: impl FnOnce(ViewMut<'_>) -> Result<()>,
    ) -> Result<Tensor> {
        let mut tensor = Unwritten::new(desc)?;
        write(tensor.view_mut())?;
        Ok(tensor.finish())
    }

    /// An f32 tensor whose memory `fill` fills.
    pub(crate) fn filled(desc: &MemoryDesc, fill: impl FnOnce(&mut [f32])) -> Result<Tensor> {
        let desc = desc.with_dtype(DType::F32);
        let mut memory = TensorMemory::new(&desc)?;
        fill(memory.view_mut(&desc).data.f32s());
        Ok(Tensor::from_memory(desc, memory))
    }

    /// A tensor that is computed when it is first read.
    pub(super) fn deferred(recipe: Arc<dyn Recipe>, desc: &MemoryDesc) -> Tensor {
        Tensor::of_storage(desc.clone(), Arc::new(TensorStorage::deferred(recipe, desc)))
    }

    /// The same tensor, computed now if it was deferred.
    pub(crate) fn evaluated(&self) -> Result<Tensor> {
        self.view()?;
        Ok(self.detach())
    }

    /// The same memory through another descriptor.
    pub(crate) fn described(&self, desc: MemoryDesc) -> Tensor {
        Tensor::of_storage(desc, self.data.storage.clone())
    }

    /// The same memory through `describe`, or that of a row-major copy if the layout does not allow it.
    pub(super) fn redescribed(
        &self,
        describe: impl Fn(&MemoryDesc) -> Result<MemoryDesc>,
    ) -> Result<Tensor> {
        match describe(self.desc()) {
            Err(error) if error.kind() == ErrorKind::LayoutMismatch => {
                let plain = self.row_major()?;
                Ok(plain.described(describe(plain.desc())?))
            }
            desc => Ok(self.described(desc?)),
        }
    }

    /// A copy of the elements in `desc`.
    pub(super) fn copied(&self, desc: &MemoryDesc) -> Result<Tensor> {
        Tensor::written(desc, |copy| reorder(self.view()?, copy))
    }

    /// The elements in `desc`, with no names. They are copied only if they must be.
    pub(crate) fn in_layout(&self, desc: &MemoryDesc) -> Result<Tensor> {
        if self.desc() == desc {
            Ok(Tensor { data: self.data.clone(), origin: None, names: None })
        } else {
            self.copied(desc)
        }
    }

    /// The elements in row-major order, likewise.
    pub(crate) fn row_major(&self) -> Result<Tensor> {
        let desc = MemoryDesc::row_major(self.dims(), self.dtype())?;
        // An equal descriptor may be written with blocks, which restrict its views.
        if *self.desc() == desc { Ok(self.described(desc)) } else { self.copied(&desc) }
    }

    pub(super) fn storage(&self) -> &TensorStorage {
        &self.data.storage
    }

    /// Whether one is a view of the other, or both of a third.
    #[cfg(feature = "onnx")]
    pub(crate) fn shares_memory_with(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.data.storage, &other.data.storage)
    }

    /// The memory of a dense f32 tensor.
    pub(crate) fn memory(&self) -> Result<&[f32]> {
        Ok(self.view()?.elements().f32s())
    }

    /// The elements to write, if they have been computed and no one else can see them.
    pub(crate) fn exclusive(&mut self) -> Option<ViewMut<'_>> {
        Arc::get_mut(&mut self.data)?.exclusive()
    }
}

/// The memory of a tensor that has yet to be written. It serves where one kernel writes several
/// tensors, and else [`Tensor::written`] is shorter.
pub(super) struct Unwritten<'a> {
    desc: &'a MemoryDesc,
    memory: TensorMemory,
}

impl<'a> Unwritten<'a> {
    pub fn new(desc: &'a MemoryDesc) -> Result<Self> {
        Ok(Unwritten { desc, memory: TensorMemory::new(desc)? })
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.memory.view_mut(self.desc)
    }

    /// Every element must have been written.
    pub fn finish(self) -> Tensor {
        Tensor::from_memory(self.desc.clone(), self.memory)
    }
}

/// Takes over the buffer's memory and layout.
impl From<Buffer> for Tensor {
    fn from(buffer: Buffer) -> Tensor {
        let (desc, storage) = buffer.into_parts();
        Tensor::from_memory(desc, TensorMemory::Own(storage))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// More values than this would bury the rest of a message.
        const MAX_VALUES_SHOWN: usize = 32;
        write!(f, "Tensor({}", self.desc())?;
        if self.desc().element_count() <= MAX_VALUES_SHOWN
            && let Ok(values) = untraced(|| self.to_values())
        {
            write!(f, ", {values:?}")?;
        }
        if let Some(origin) = &self.origin {
            write!(f, ", from {}", origin.node.name)?;
        }
        write!(f, ")")
    }
}
