//! The elements behind a tensor and its views, which may not have been computed yet.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anydnn_kernels::Slice;

use super::packed::{Stamp, StorageCopies, ViewCopies};
use super::recycle::TensorMemory;
use crate::Result;
use crate::memory::{MemoryDesc, ViewMut};
use crate::runtime::lock;

/// A number that is larger than any before it.
pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// How to compute elements that were deferred, so that later operations could be fused with them.
pub(super) trait Recipe: Any + Send + Sync {
    fn write(&self, dst: ViewMut<'_>) -> Result<()>;
}

/// A recipe that has not run for its own storage.
struct Pending {
    recipe: Arc<dyn Recipe>,
    desc: MemoryDesc,
    /// Whether the recipe has already run as a part of another.
    was_fused: bool,
}

impl Pending {
    fn recipe<R: Recipe>(&self, desc: &MemoryDesc) -> Option<Arc<R>> {
        let recipe: Arc<dyn Any + Send + Sync> = self.recipe.clone();
        recipe.downcast().ok().filter(|_| self.desc == *desc)
    }
}

/// The elements that a tensor and its views share.
pub(super) struct TensorStorage {
    /// Identifies the contents. It changes when they do.
    pub id: u64,
    memory: OnceLock<TensorMemory>,
    pending: Mutex<Option<Box<Pending>>>,
    stamp: OnceLock<Stamp>,
    pub copies: StorageCopies,
    /// That of the trace from whose inputs the elements derive.
    #[cfg(feature = "onnx")]
    pub recorder: OnceLock<Weak<super::tape::Recorder>>,
}

impl TensorStorage {
    fn new(memory: OnceLock<TensorMemory>, pending: Option<Box<Pending>>) -> TensorStorage {
        TensorStorage {
            id: next_id(),
            memory,
            pending: Mutex::new(pending),
            stamp: OnceLock::new(),
            copies: StorageCopies::default(),
            #[cfg(feature = "onnx")]
            recorder: OnceLock::new(),
        }
    }

    pub fn computed(memory: TensorMemory) -> TensorStorage {
        TensorStorage::new(memory.into(), None)
    }

    pub fn deferred(recipe: Arc<dyn Recipe>, desc: &MemoryDesc) -> TensorStorage {
        let pending = Pending { recipe, desc: desc.clone(), was_fused: false };
        TensorStorage::new(OnceLock::new(), Some(Box::new(pending)))
    }

    /// The recipe, if it is an `R` that has yet to run, and `desc` sees all its result as it is.
    pub fn recipe<R: Recipe>(&self, desc: &MemoryDesc) -> Option<Arc<R>> {
        lock(&self.pending).as_ref()?.recipe(desc)
    }

    /// The same, to run as a part of another recipe. It is given only once, so no recipe runs more
    /// than twice: fused, and for its own storage.
    pub fn recipe_to_fuse<R: Recipe>(&self, desc: &MemoryDesc) -> Option<Arc<R>> {
        let mut pending = lock(&self.pending);
        let pending = pending.as_mut().filter(|pending| !pending.was_fused)?;
        let recipe = pending.recipe(desc)?;
        pending.was_fused = true;
        Some(recipe)
    }

    /// Computes them if need be. Other threads that want them wait for that.
    pub fn elements(&self) -> Result<Slice<'_>> {
        if self.memory.get().is_none() {
            let mut pending = lock(&self.pending);
            if let Some(Pending { recipe, desc, .. }) = pending.as_deref() {
                let mut memory = TensorMemory::new(desc)?;
                recipe.write(memory.view_mut(desc))?;
                self.memory.set(memory).ok();
                *pending = None;
            }
        }
        Ok(self.memory.get().expect("a recipe is dropped only once it has run").slice())
    }

    /// The memory, if it has been computed, to be given new contents.
    fn memory_mut(&mut self) -> Option<&mut TensorMemory> {
        let memory = self.memory.get_mut()?;
        self.id = next_id();
        self.stamp.take();
        self.copies.clear();
        Some(memory)
    }

    /// Tells whether the present contents still exist.
    pub fn stamp(&self) -> Weak<()> {
        Arc::downgrade(self.stamp.get_or_init(Stamp::default))
    }
}

/// A storage as one descriptor sees it: what a tensor shares with its clones.
pub(super) struct TensorData {
    pub desc: MemoryDesc,
    pub storage: Arc<TensorStorage>,
    pub copies: ViewCopies,
    /// Set once a trace has asked for it.
    #[cfg(feature = "onnx")]
    pub identity: OnceLock<u64>,
}

impl TensorData {
    pub fn new(desc: MemoryDesc, storage: Arc<TensorStorage>) -> TensorData {
        TensorData {
            desc,
            storage,
            copies: ViewCopies::default(),
            #[cfg(feature = "onnx")]
            identity: OnceLock::new(),
        }
    }

    /// The elements to write, if they have been computed and no other view shares them.
    pub fn exclusive(&mut self) -> Option<ViewMut<'_>> {
        Some(Arc::get_mut(&mut self.storage)?.memory_mut()?.view_mut(&self.desc))
    }
}

impl Drop for TensorData {
    fn drop(&mut self) {
        self.storage.copies.forget(&mut self.copies);
    }
}
