//! The elements behind a tensor and its views.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anydnn_kernels::{Slice, SliceMut};

use super::Tensor;
use super::ops::Recipe;
use super::packed::{Copies, Stamp};
use super::recycle::Block;
use crate::Result;
use crate::memory::MemoryDesc;
use crate::runtime::lock;

/// A number that is larger than any before it.
pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// How to compute a value, until that has been done.
struct Pending {
    recipe: Recipe,
    desc: MemoryDesc,
    /// Whether the recipe has already run as a part of another.
    was_fused: bool,
}

pub(super) struct Value {
    /// No other contents ever have it.
    pub id: u64,
    block: OnceLock<Block>,
    pending: Mutex<Option<Box<Pending>>>,
    stamp: OnceLock<Stamp>,
    pub copies: Copies,
}

impl Value {
    fn new(block: OnceLock<Block>, pending: Option<Box<Pending>>) -> Value {
        let (pending, copies) = (Mutex::new(pending), Copies::default());
        Value { id: next_id(), block, pending, stamp: OnceLock::new(), copies }
    }

    pub fn ready(block: Block) -> Value {
        Value::new(block.into(), None)
    }

    pub fn deferred(recipe: Recipe, desc: &MemoryDesc) -> Value {
        let pending = Pending { recipe, desc: desc.clone(), was_fused: false };
        Value::new(OnceLock::new(), Some(Box::new(pending)))
    }

    /// The recipe, if it has yet to run and is for `desc`.
    pub fn recipe(&self, desc: &MemoryDesc) -> Option<Recipe> {
        let pending = lock(&self.pending);
        Some(pending.as_ref().filter(|pending| pending.desc == *desc)?.recipe.clone())
    }

    /// The same, to run as a part of another recipe, if it `suits`. It is given only once, so no
    /// recipe runs more than twice: fused, and for its own value.
    pub fn recipe_to_fuse(&self, desc: &MemoryDesc, suits: fn(&Recipe) -> bool) -> Option<Recipe> {
        let mut pending = lock(&self.pending);
        let pending = pending.as_mut().filter(|own| own.desc == *desc && suits(&own.recipe))?;
        (!std::mem::replace(&mut pending.was_fused, true)).then(|| pending.recipe.clone())
    }

    /// Computes them if need be. Other threads that want them wait for that.
    pub fn elements(&self) -> Result<Slice<'_>> {
        if self.block.get().is_none() {
            let mut pending = lock(&self.pending);
            if let Some(Pending { recipe, desc, .. }) = pending.as_deref() {
                self.block.set(Tensor::block(desc, |view| recipe.write(view))?).ok();
                *pending = None;
            }
        }
        Ok(self.block.get().expect("a recipe is dropped only once its block is set").slice())
    }

    /// The elements, if they have been computed, as new contents.
    pub fn elements_mut(&mut self) -> Option<SliceMut<'_>> {
        self.id = next_id();
        self.stamp.take();
        self.copies.clear();
        self.block.get_mut().map(Block::slice_mut)
    }

    /// Tells whether the present contents still exist.
    pub fn stamp(&self) -> Weak<()> {
        Arc::downgrade(self.stamp.get_or_init(Stamp::default))
    }
}
