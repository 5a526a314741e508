//! The plan cache. Each primitive has a section of its own, so that none evicts another's plans.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Plan;
use crate::Result;
use crate::runtime::lock;

/// Room for every layer of a deep network in each pass, in a few megabytes.
const DEFAULT_CAPACITY: usize = 1024;

/// A section that is too full loses one in this many plans more than it must, so that the search for
/// the oldest ones is rare.
const EVICTED_ONE_IN: usize = 8;

static CAPACITY: AtomicUsize = AtomicUsize::new(DEFAULT_CAPACITY);
static PLANS: Cache<Arc<Plan>> = Cache::new();

/// Sets how many plans of each primitive are kept for reuse: 1024 at first, and 0 for none.
///
/// The plans that were used longest ago go first. A cache shrinks the next time it is used.
///
/// ```
/// anydnn::primitive::set_plan_cache_capacity(64);
/// ```
pub fn set_plan_cache_capacity(plans: usize) {
    CAPACITY.store(plans, Relaxed);
}

pub fn plan_count() -> usize {
    PLANS.len()
}

pub fn release() {
    lock(&PLANS.sections).clear();
}

/// The plan for `key`, from the section for keys of its type.
pub(super) fn get_or_build<K: CacheKey>(
    key: K,
    build: impl FnOnce(&K) -> Result<Arc<Plan>>,
) -> Result<Arc<Plan>> {
    PLANS.get_or_build(CAPACITY.load(Relaxed), key, build)
}

/// `Hash + Eq` for a trait object, so that the cache is compiled once for all primitives.
pub(super) trait CacheKey: Any + Send {
    fn fingerprint(&self) -> u64;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K: Hash + Eq + Send + 'static> CacheKey for K {
    fn fingerprint(&self) -> u64 {
        let mut hasher = WordHasher::default();
        self.hash(&mut hasher);
        hasher.finish()
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Hash for dyn CacheKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint());
    }
}

impl PartialEq for dyn CacheKey {
    fn eq(&self, other: &dyn CacheKey) -> bool {
        self.equals(other)
    }
}

impl Eq for dyn CacheKey {}

/// Hashes with one multiplication a word. Every tensor operation looks up a plan, so this is part of
/// the cost of tiny ones. Keys that collide on purpose can do little harm in a table of bounded size.
#[derive(Default)]
struct WordHasher(u64);

impl Hasher for WordHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        /// 2^64 divided by the golden ratio.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let (words, tail) = bytes.as_chunks();
        let words = words.iter().map(|&word| u64::from_ne_bytes(word));
        for word in words.chain(tail.iter().map(|&byte| u64::from(byte))) {
            // The best mixed bits of a product are its highest, and the table reads the lowest.
            self.0 = (self.0 ^ word).wrapping_mul(MULTIPLIER).rotate_left(32);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

struct Cache<V> {
    sections: Mutex<Vec<Section<V>>>,
}

struct Section<V> {
    key_type: TypeId,
    entries: HashMap<Box<dyn CacheKey>, Cached<V>, BuildHasherDefault<WordHasher>>,
    /// Counts the uses of the section.
    clock: u64,
}

struct Cached<V> {
    value: V,
    last_used: u64,
}

impl<V: Clone> Cache<V> {
    const fn new() -> Self {
        Cache { sections: Mutex::new(Vec::new()) }
    }

    fn len(&self) -> usize {
        lock(&self.sections).iter().map(|section| section.entries.len()).sum()
    }

    /// The lock is not held while `build` runs, so builds can nest and overlap. Two threads may then
    /// build the same value, and one is kept.
    fn get_or_build<K: CacheKey>(
        &self,
        capacity: usize,
        key: K,
        build: impl FnOnce(&K) -> Result<V>,
    ) -> Result<V> {
        if let Some(value) = self.get(capacity, TypeId::of::<K>(), &key) {
            return Ok(value);
        }
        let value = build(&key)?;
        self.insert(capacity, TypeId::of::<K>(), Box::new(key), value.clone());
        Ok(value)
    }

    fn get(&self, capacity: usize, key_type: TypeId, key: &dyn CacheKey) -> Option<V> {
        let mut sections = lock(&self.sections);
        let section = Section::select(&mut sections, key_type);
        section.trim(capacity);
        let entry = section.entries.get_mut(key)?;
        entry.last_used = section.clock;
        Some(entry.value.clone())
    }

    fn insert(&self, capacity: usize, key_type: TypeId, key: Box<dyn CacheKey>, value: V) {
        let mut sections = lock(&self.sections);
        let section = Section::select(&mut sections, key_type);
        section.entries.insert(key, Cached { value, last_used: section.clock });
        section.trim(capacity);
    }
}

impl<V> Section<V> {
    /// Finds or adds the section for `key_type`, and advances its clock.
    fn select(sections: &mut Vec<Self>, key_type: TypeId) -> &mut Self {
        let found = sections.iter().position(|section| section.key_type == key_type);
        let index = found.unwrap_or_else(|| {
            sections.push(Section { key_type, entries: HashMap::default(), clock: 0 });
            sections.len() - 1
        });
        sections[index].clock += 1;
        &mut sections[index]
    }

    fn trim(&mut self, capacity: usize) {
        if self.entries.len() > capacity {
            let mut uses: Vec<u64> = self.entries.values().map(|entry| entry.last_used).collect();
            let evicted = uses.len() - (capacity - capacity / EVICTED_ONE_IN);
            let (_, &mut newest_evicted, _) = uses.select_nth_unstable(evicted - 1);
            self.entries.retain(|_, entry| entry.last_used > newest_evicted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_bounded_and_keeps_what_is_in_use() {
        let cache = Cache::new();
        cache.get_or_build(16, 0, |_| Ok(-1)).unwrap();
        for key in 1..1000 {
            assert_eq!(cache.get_or_build(16, key, |&key| Ok(key)).unwrap(), key);
            assert_eq!(cache.get_or_build(16, 0, |_| Ok(0)).unwrap(), -1);
            assert!(cache.len() <= 16);
        }
        assert_eq!(cache.get_or_build(0, 0, |_| Ok(7)).unwrap(), 7);
        assert_eq!(cache.len(), 0);
    }

    #[test]
    fn each_type_of_key_has_its_own_capacity() {
        let cache = Cache::new();
        cache.get_or_build(4, 1u32, |_| Ok("first")).unwrap();
        for key in 0..100i32 {
            assert_eq!(cache.get_or_build(4, key, |_| Ok("other")).unwrap(), "other");
        }
        assert_eq!(cache.get_or_build(4, 1u32, |_| Ok("again")).unwrap(), "first");
    }

    #[test]
    fn the_lock_is_free_while_a_plan_is_built() {
        let cache = Cache::new();
        let built = cache.get_or_build(16, 1, |_| {
            assert!(cache.sections.try_lock().is_ok());
            cache.get_or_build(16, 2, |_| Ok("inner"))
        });
        assert_eq!(built.unwrap(), "inner");
    }
}
