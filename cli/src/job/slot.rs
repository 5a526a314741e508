//! The tensors of a job.

use std::sync::Arc;

use anydnn::ErrorKind;
use anydnn::memory::{Buffer, DType, MemoryDesc, View};
use anyhow::Result;

/// A tensor that a job reads or writes.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its name in files.
    pub name: String,
    /// Its layout.
    pub desc: MemoryDesc,
    /// The smallest and the largest value that is made up for it.
    pub range: (f32, f32),
}

impl Slot {
    pub(crate) fn new(name: &str, desc: &MemoryDesc) -> Slot {
        let range = match desc.dtype() {
            DType::U8 => (0.0, 255.0),
            DType::I8 => (-128.0, 127.0),
            DType::I32 => (-1000.0, 1000.0),
            _ => (-1.0, 1.0),
        };
        Slot { name: name.into(), desc: desc.clone(), range }
    }

    /// The same with made-up values from `low` to `high`, as far as its type has them.
    pub(crate) fn within(self, low: f32, high: f32) -> Slot {
        let (min, max) = if self.desc.dtype().size_bytes() == 1 { self.range } else { (low, high) };
        // Unlike `clamp`, this lets NaN through to the library, which refuses it as a scale.
        Slot { range: (low.max(min).min(max), high.max(min).min(max)), ..self }
    }
}

/// A tensor that is only read. Unlike those of a [`Buffer`], its elements may share memory, as
/// they do along an axis with a stride of 0.
#[derive(Clone)]
pub struct Input {
    desc: MemoryDesc,
    memory: Arc<Buffer>,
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
        Ok(Input::of(&desc, Buffer::from_values(&stored.desc, &values(&stored)?)?))
    }

    pub(super) fn of(desc: &MemoryDesc, memory: Buffer) -> Input {
        Input { desc: desc.clone(), memory: Arc::new(memory) }
    }

    /// Trades its memory for another buffer of the same layout.
    pub(super) fn swap_memory(&mut self, other: &mut Buffer) {
        std::mem::swap(Arc::get_mut(&mut self.memory).expect("no job keeps its inputs"), other);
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
