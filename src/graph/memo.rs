//! The values that depend only on the inputs' dims, for the dims that came last.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::operators::values::Value;
use crate::runtime::lock;

/// Enough for a server's usual batches. One that sees more computes the values again, which costs little.
const MAX_ENTRIES: usize = 16;

/// Masks grow with the square of a sequence.
const MAX_BYTES: usize = 32 << 20;

struct Entry {
    key: Vec<usize>,
    values: Arc<[Value]>,
    bytes: usize,
}

/// The entry that was used last comes first.
#[derive(Default)]
pub(super) struct Memo(Mutex<VecDeque<Entry>>);

/// The types and dims of `inputs`, unless one is a sequence.
pub(super) fn key(inputs: &[Value]) -> Option<Vec<usize>> {
    let mut key = Vec::new();
    for input in inputs {
        let Value::Tensor(tensor) = input else { return None };
        key.extend([tensor.dtype() as usize, tensor.rank()]);
        key.extend(tensor.dims());
    }
    Some(key)
}

impl Memo {
    pub fn get(&self, key: &[usize]) -> Option<Arc<[Value]>> {
        let mut entries = lock(&self.0);
        let place = entries.iter().position(|entry| entry.key == key)?;
        let entry = entries.remove(place)?;
        entries.push_front(entry);
        Some(entries[0].values.clone())
    }

    pub fn insert(&self, key: Vec<usize>, values: Arc<[Value]>) {
        let tensors = values.iter().flat_map(|value| match value {
            Value::Tensor(tensor) => std::slice::from_ref(tensor),
            Value::Sequence(tensors) => tensors,
        });
        let bytes = tensors
            .map(|tensor| tensor.desc().required_len() * tensor.dtype().size_bytes())
            .fold(0, usize::saturating_add);
        let mut entries = lock(&self.0);
        if bytes <= MAX_BYTES && entries.iter().all(|entry| entry.key != key) {
            entries.push_front(Entry { key, values, bytes });
        }
        while entries.len() > MAX_ENTRIES
            || entries.iter().map(|entry| entry.bytes).sum::<usize>() > MAX_BYTES
        {
            entries.pop_back();
        }
    }
}
