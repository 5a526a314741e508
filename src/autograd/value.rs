//! The elements behind a tensor and its views.
//!
//! No lock is held while a kernel runs, because a thread that waits in rayon may start a task that
//! needs the same value. Two threads may then compute it, and one result is kept.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anydnn_kernels::{Slice, SliceMut};

use super::Tensor;
use super::ops::Recipe;
use super::recycle::Block;
use crate::Result;
use crate::memory::MemoryDesc;

/// Enough for the layouts of two passes in two types, and a folded copy.
const MOST_DERIVED: usize = 6;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that is larger than any before it.
pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// What tells apart the copies that have been made of a value.
#[derive(PartialEq)]
pub(super) struct DerivedKey {
    pub from: MemoryDesc,
    pub to: MemoryDesc,
    /// Whatever else went into the copy.
    pub ingredients: Vec<u64>,
}

pub(super) struct Value {
    /// No other contents ever have it.
    pub id: u64,
    block: OnceLock<Block>,
    /// How to fill the block, in which layout, until that has been done.
    recipe: Mutex<Option<Arc<(Recipe, MemoryDesc)>>>,
    derived: Mutex<Vec<(DerivedKey, Tensor)>>,
}

impl Value {
    pub fn ready(block: Block) -> Value {
        Value {
            id: next_id(),
            block: block.into(),
            recipe: Mutex::default(),
            derived: Mutex::default(),
        }
    }

    pub fn deferred(recipe: Recipe, desc: &MemoryDesc) -> Value {
        Value {
            id: next_id(),
            block: OnceLock::new(),
            recipe: Mutex::new(Some(Arc::new((recipe, desc.clone())))),
            derived: Mutex::default(),
        }
    }

    /// The recipe, if it has yet to run and is for `desc`.
    pub fn recipe(&self, desc: &MemoryDesc) -> Option<Recipe> {
        lock(&self.recipe)
            .as_ref()
            .filter(|pending| pending.1 == *desc)
            .map(|pending| pending.0.clone())
    }

    pub fn elements(&self) -> Result<Slice<'_>> {
        if self.block.get().is_none() {
            let pending = lock(&self.recipe).clone();
            if let Some((recipe, desc)) = pending.as_deref() {
                self.block.set(Tensor::block(desc, |view| recipe.write(view))?).ok();
                lock(&self.recipe).take();
            }
        }
        Ok(self.block.get().expect("a recipe is dropped only once its block is set").slice())
    }

    /// The elements, if they have been computed, as new contents.
    pub fn elements_mut(&mut self) -> Option<SliceMut<'_>> {
        self.id = next_id();
        lock(&self.derived).clear();
        self.block.get_mut().map(Block::slice_mut)
    }

    /// The copy for `key`, which `make` makes the first time.
    pub fn derived(
        &self,
        key: DerivedKey,
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        if let Some((_, copy)) = lock(&self.derived).iter().find(|entry| entry.0 == key) {
            return Ok(copy.clone());
        }
        let copy = make()?;
        let mut derived = lock(&self.derived);
        derived.retain(|(old, _)| {
            (&old.from, &old.to, old.ingredients.len())
                != (&key.from, &key.to, key.ingredients.len())
        });
        derived.truncate(MOST_DERIVED - 1);
        derived.insert(0, (key, copy.clone()));
        Ok(copy)
    }
}
