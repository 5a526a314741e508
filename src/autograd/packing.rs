//! Getting a tensor in a kernel's layout and type, through the [copies that are kept](super::packed).

use std::sync::Arc;

use super::graph::Tensor;
use super::packed::{CopyKey, PackedCopy};
use super::recycle::TensorMemory;
use crate::Result;
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::primitive::reorder;

/// What goes into a copy besides the elements. If any of it changes, the copy is made again.
#[derive(Default)]
pub(super) struct Ingredients<'a> {
    pub tensors: &'a [Option<&'a Tensor>],
    pub numbers: &'a [f32],
}

/// Weights as a kernel needs them.
pub(crate) enum KernelWeights {
    AsGiven(Tensor),
    Packed(Arc<PackedCopy>),
}

impl KernelWeights {
    pub fn view(&self) -> Result<View<'_>> {
        match self {
            KernelWeights::AsGiven(weights) => weights.view(),
            KernelWeights::Packed(copy) => Ok(copy.view()),
        }
    }
}

impl Tensor {
    /// `source` in `desc`. If that takes a copy, it is kept for this tensor. `source` is this tensor
    /// with the dims that the kernel expects.
    pub(crate) fn packed(&self, source: &Tensor, desc: &MemoryDesc) -> Result<KernelWeights> {
        if source.desc() == desc {
            return Ok(KernelWeights::AsGiven(source.detach()));
        }
        let write = |copy: ViewMut<'_>| reorder(source.view()?, copy);
        self.kept_copy(source, desc, &Ingredients::default(), &write).map(KernelWeights::Packed)
    }

    /// What `write` makes of `source` and `ingredients` in `desc`. It is kept for this tensor, and
    /// `write` is called only if it is not there yet.
    pub(super) fn kept_copy(
        &self,
        source: &Tensor,
        desc: &MemoryDesc,
        ingredients: &Ingredients<'_>,
        write: &dyn Fn(ViewMut<'_>) -> Result<()>,
    ) -> Result<Arc<PackedCopy>> {
        let storage = source.storage();
        let storage_len = storage.elements()?.len();
        // If the kernel's dims took a copy already, only that copy can own the packed one.
        let owner = if storage.id == self.storage().id { self } else { source };
        let others = || ingredients.tensors.iter().map(|tensor| tensor.map(Tensor::storage));
        let ids = others().map(|other| other.map_or(0, |other| other.id));
        let numbers = ingredients.numbers.iter().map(|number| u64::from(number.to_bits()));
        let key = CopyKey {
            from: source.desc().clone(),
            to: desc.clone(),
            ingredients: ids.chain(numbers).collect(),
        };
        storage.copies.get_or_make(key, &owner.data.copies, storage_len, || {
            let mut memory = TensorMemory::new(desc)?;
            write(memory.view_mut(desc))?;
            let stamps = others().flatten().map(|other| other.stamp()).collect();
            Ok(PackedCopy { desc: desc.clone(), memory, stamps })
        })
    }
}
