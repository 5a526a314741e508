//! The tensors of a job.

use anydnn::ErrorKind;
use anydnn::memory::{Buffer, MemoryDesc, View};
use anyhow::Result;

/// A tensor that a job reads or writes.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its name in files.
    pub name: String,
    /// Its layout.
    pub desc: MemoryDesc,
}

impl Slot {
    pub(super) fn new(name: &str, desc: &MemoryDesc) -> Slot {
        Slot { name: name.into(), desc: desc.clone() }
    }
}

/// A tensor that is only read. Unlike those of a [`Buffer`], its elements may share memory, as
/// they do along an axis with a stride of 0.
pub struct Input {
    desc: MemoryDesc,
    memory: Buffer,
}

impl Input {
    /// Takes its row-major elements from `values`, or, if they overlap, its memory as a vector.
    pub(super) fn new(
        slot: &Slot,
        mut values: impl FnMut(&Slot) -> Result<Vec<f32>>,
    ) -> Result<Input> {
        let desc = slot.desc.clone();
        let overlaps = !desc.is_dense()
            && Buffer::zeros(&desc).is_err_and(|error| error.kind() == ErrorKind::LayoutMismatch);
        let mut stored = slot.clone();
        if overlaps {
            stored.desc = MemoryDesc::row_major([desc.required_len()], desc.dtype())?;
        }
        Ok(Input { desc, memory: Buffer::from_values(&stored.desc, &values(&stored)?)? })
    }

    /// The buffer that holds it.
    pub fn memory(&self) -> &Buffer {
        &self.memory
    }

    /// The tensor.
    pub fn view(&self) -> View<'_> {
        self.memory.view().with_desc(&self.desc).expect("the memory was made for this descriptor")
    }
}
