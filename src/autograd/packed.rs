//! Copies of weights in a kernel's layout or type, which are kept so that they are made once.
//!
//! A copy belongs to the tensor that it was made for, and goes when that and its clones are dropped.
//! But code such as `x.linear(&w.slice(0, head)?)` makes the same view anew at each call. So when a
//! second view asks for the same copy, it passes to the elements that both share, and goes with those.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use super::recycle::TensorMemory;
use crate::Result;
use crate::memory::{MemoryDesc, View};
use crate::runtime::lock;

/// The copies of some elements may have this many times as many: enough for the layouts of two passes
/// in two types, or for a weight that several normalizations are folded into.
const MAX_COPIES_PER_ELEMENT: usize = 8;

/// The most dropped copies of some elements that are remembered. Without a bound, views that never
/// recur would leak a hash each.
const MAX_REMEMBERED: usize = 4096;

/// Every table that may have copies.
static TABLES: Mutex<Vec<Weak<Mutex<Table>>>> = Mutex::new(Vec::new());

/// Stands for some contents, and is dropped when they change or go.
pub(super) type Stamp = Arc<()>;

/// What tells apart the copies of some elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CopyKey {
    pub from: MemoryDesc,
    pub to: MemoryDesc,
    /// Numbers for whatever else went into the copy.
    pub ingredients: Vec<u64>,
}

/// Elements in the layout and type that a kernel needs.
pub(crate) struct PackedCopy {
    pub desc: MemoryDesc,
    pub(super) memory: TensorMemory,
    /// Of the ingredients. Once one of them is gone, nobody can ask for this copy again.
    pub stamps: Vec<Weak<()>>,
}

impl PackedCopy {
    pub fn view(&self) -> View<'_> {
        View { desc: &self.desc, data: self.memory.slice().head(self.desc.required_len()) }
    }
}

struct Entry {
    copy: Arc<PackedCopy>,
    /// Whether it has passed from a view to the elements.
    recurs: bool,
    last_use: u64,
}

#[derive(Default)]
struct Table {
    entries: HashMap<CopyKey, Entry>,
    /// The elements that the entries are copies of, added up.
    len: usize,
    /// The hashes of the keys whose copies went with their views.
    dropped: HashSet<u64>,
    clock: u64,
}

/// The copies that have been made of some elements.
#[derive(Default)]
pub(super) struct StorageCopies(OnceLock<Arc<Mutex<Table>>>);

/// The copies that were made for one view.
#[derive(Default)]
pub(super) struct ViewCopies(Mutex<Vec<CopyKey>>);

impl StorageCopies {
    /// The copy that a view asks for, of elements that are `source_len` in all. If there is none `make`
    /// makes it, and other threads wait for that.
    pub fn get_or_make(
        &self,
        key: CopyKey,
        view: &ViewCopies,
        source_len: usize,
        make: impl FnOnce() -> Result<PackedCopy>,
    ) -> Result<Arc<PackedCopy>> {
        let table = &mut *lock(self.0.get_or_init(new_table));
        let mut owned = lock(&view.0);
        table.clock += 1;
        if let Some(entry) = table.entries.get_mut(&key) {
            entry.last_use = table.clock;
            entry.recurs |= !owned.contains(&key);
            return Ok(entry.copy.clone());
        }
        let len = key.from.element_count();
        if !key.ingredients.is_empty() {
            table.retain(|entry| entry.copy.stamps.iter().all(|stamp| stamp.strong_count() > 0));
        }
        while table.len + len > source_len.max(len).saturating_mul(MAX_COPIES_PER_ELEMENT) {
            let oldest = table.entries.values().map(|entry| entry.last_use).min();
            table.retain(|entry| Some(entry.last_use) != oldest);
        }
        let copy = Arc::new(make()?);
        let recurs = table.dropped.contains(&table.entries.hasher().hash_one(&key));
        owned.retain(|key| table.entries.contains_key(key));
        owned.push(key.clone());
        table.entries.insert(key, Entry { copy: copy.clone(), recurs, last_use: table.clock });
        table.len += len;
        Ok(copy)
    }

    /// Drops the copies that belong to a view, which is going.
    pub fn forget(&self, view: &mut ViewCopies) {
        let owned = view.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let Some(table) = self.0.get().filter(|_| !owned.is_empty()) else { return };
        let table = &mut *lock(table);
        if table.dropped.len() >= MAX_REMEMBERED {
            table.dropped.clear();
        }
        for key in owned.iter() {
            if table.entries.get(key).is_some_and(|entry| !entry.recurs) {
                table.entries.remove(key);
                table.len -= key.from.element_count();
                table.dropped.insert(table.entries.hasher().hash_one(key));
            }
        }
    }

    /// Drops all the copies, because the elements change.
    pub fn clear(&self) {
        if let Some(table) = self.0.get() {
            lock(table).retain(|_| false);
        }
    }
}

impl Table {
    fn retain(&mut self, keeps: impl Fn(&Entry) -> bool) {
        self.entries.retain(|_, entry| keeps(entry));
        self.len = self.entries.keys().map(|key| key.from.element_count()).sum();
    }
}

fn new_table() -> Arc<Mutex<Table>> {
    let table = Arc::default();
    let mut tables = lock(&TABLES);
    // Pruning only when the list is full keeps this cheap on average.
    if tables.len() == tables.capacity() {
        tables.retain(|table| table.strong_count() > 0);
        let live = tables.len();
        tables.reserve(live);
    }
    tables.push(Arc::downgrade(&table));
    table
}

fn tables() -> Vec<Arc<Mutex<Table>>> {
    lock(&TABLES).iter().filter_map(Weak::upgrade).collect()
}

pub fn held_bytes() -> usize {
    let bytes = |table: &Table| table.entries.keys().map(|key| key.to.size_bytes()).sum::<usize>();
    tables().iter().map(|table| bytes(&lock(table))).sum()
}

pub fn release() {
    tables().iter().for_each(|table| *lock(table) = Table::default());
}
