//! candle's storage as anydnn's views.

use std::cmp::Reverse;

use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use candle_core::backend::BackendStorage;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, Error, Layout, Result, Shape, Storage, StorageRef, Tensor, bail};
use half::{bf16, f16};

/// anydnn's name for `dtype`, if the operations take it.
fn float_type(dtype: candle_core::DType) -> Option<DType> {
    match dtype {
        candle_core::DType::F32 => Some(DType::F32),
        candle_core::DType::BF16 => Some(DType::Bf16),
        candle_core::DType::F16 => Some(DType::F16),
        _ => None,
    }
}

/// Whether the operations take `tensor`.
pub fn is_supported(tensor: &Tensor) -> bool {
    tensor.device().is_cpu() && float_type(tensor.dtype()).is_some()
}

/// The descriptor of a tensor as it lies, with its strides and offset.
pub fn describe(tensor: &Tensor) -> Result<MemoryDesc> {
    if !tensor.device().is_cpu() {
        bail!("anydnn takes tensors on the CPU, and this one is on {:?}", tensor.device());
    }
    describe_layout(tensor.layout(), tensor.dtype())
}

fn describe_layout(layout: &Layout, dtype: candle_core::DType) -> Result<MemoryDesc> {
    let dims = layout.dims();
    let Some(dtype) = float_type(dtype) else {
        bail!("anydnn takes f32, bf16 and f16, and this tensor of {dims:?} is {}", dtype.as_str());
    };
    MemoryDesc::strided(dims, dtype, layout.stride(), layout.start_offset()).map_err(Error::wrap)
}

/// An input of a primitive.
pub struct Operand<'a> {
    elements: Elements<'a>,
    pub desc: MemoryDesc,
}

enum Elements<'a> {
    Borrowed(&'a CpuStorage),
    Locked(StorageRef<'a>),
    Bools(&'a [bool]),
}

impl<'a> Operand<'a> {
    /// An argument of a custom operation, whose storage candle has locked.
    pub fn new(storage: &'a CpuStorage, layout: &Layout) -> Result<Self> {
        let desc = describe_layout(layout, storage.dtype())?;
        Ok(Operand { elements: Elements::Borrowed(storage), desc })
    }

    /// Any other tensor. It cannot be written until this is dropped.
    pub fn lock(tensor: &'a Tensor) -> Result<Self> {
        let desc = describe(tensor)?;
        Ok(Operand { elements: Elements::Locked(tensor.storage_and_layout().0), desc })
    }

    pub fn of_bools(desc: &MemoryDesc, values: &'a [bool]) -> Self {
        Operand { elements: Elements::Bools(values), desc: desc.clone() }
    }

    pub fn view(&self) -> anydnn::Result<View<'_>> {
        let storage = match &self.elements {
            Elements::Borrowed(storage) => *storage,
            Elements::Locked(guard) => match &**guard {
                Storage::Cpu(storage) => storage,
                _ => unreachable!("`describe` checked the device"),
            },
            Elements::Bools(values) => return View::from_bools(&self.desc, values),
        };
        match storage {
            CpuStorage::F32(data) => View::new(&self.desc, data),
            CpuStorage::BF16(data) => View::new(&self.desc, data),
            CpuStorage::F16(data) => View::new(&self.desc, data),
            _ => unreachable!("`describe_layout` checked the type"),
        }
    }
}

/// An output of a primitive, on its way to being a tensor.
pub struct Output {
    storage: CpuStorage,
    desc: MemoryDesc,
}

impl Output {
    /// Zeros for `desc`, which must be dense and of an operand's type.
    pub fn new(desc: &MemoryDesc) -> Output {
        let len = desc.required_len();
        let storage = match desc.dtype() {
            DType::Bf16 => CpuStorage::BF16(vec![bf16::ZERO; len]),
            DType::F16 => CpuStorage::F16(vec![f16::ZERO; len]),
            _ => CpuStorage::F32(vec![0.0; len]),
        };
        Output { storage, desc: desc.clone() }
    }

    /// What `write` makes of a new one.
    pub fn written(
        desc: &MemoryDesc,
        write: impl FnOnce(ViewMut<'_>) -> anydnn::Result<()>,
    ) -> anydnn::Result<Output> {
        let mut output = Output::new(desc);
        write(output.view_mut()?)?;
        Ok(output)
    }

    pub fn view_mut(&mut self) -> anydnn::Result<ViewMut<'_>> {
        match &mut self.storage {
            CpuStorage::F32(data) => ViewMut::new(&self.desc, data),
            CpuStorage::BF16(data) => ViewMut::new(&self.desc, data),
            CpuStorage::F16(data) => ViewMut::new(&self.desc, data),
            _ => unreachable!("`new` makes no other type"),
        }
    }

    /// The result of a custom operation. candle takes that to be row-major, so the shape has the axes in
    /// their order in memory. [`restore_axes`] undoes that.
    pub fn into_parts(self) -> (CpuStorage, Shape) {
        let dims = memory_order(&self.desc).into_iter().map(|axis| self.desc.dims()[axis]);
        (self.storage, Vec::from_iter(dims).into())
    }

    /// A tensor that autograd does not track.
    pub fn into_tensor(self) -> Result<Tensor> {
        let desc = self.desc.clone();
        let (storage, shape) = self.into_parts();
        let stored = Tensor::from_storage(Storage::Cpu(storage), shape, BackpropOp::none(), false);
        restore_axes(&stored, &desc)
    }
}

/// The axes of a dense layout, outermost first.
fn memory_order(desc: &MemoryDesc) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..desc.rank());
    axes.sort_by_key(|&axis| Reverse(desc.strides()[axis]));
    axes
}

/// A view with the dims of `desc`, of a tensor that has those axes in their order in memory.
pub fn restore_axes(stored: &Tensor, desc: &MemoryDesc) -> Result<Tensor> {
    let order = memory_order(desc);
    if order.is_sorted() {
        // Even a permutation that moves nothing would cost candle's backward pass a copy.
        return Ok(stored.clone());
    }
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&place| order[place]);
    stored.permute(inverse)
}
