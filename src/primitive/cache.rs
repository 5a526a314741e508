//! The plan caches: one for each primitive, keyed by its request.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use crate::Result;
use crate::runtime::lock;

static CAPACITY: AtomicUsize = AtomicUsize::new(1024);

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

/// Every cache that has been used.
static CACHES: Mutex<Vec<&'static dyn AnyCache>> = Mutex::new(Vec::new());

trait AnyCache: Sync {
    fn len(&self) -> usize;
    fn clear(&self);
}

impl<K: Send, V: Send> AnyCache for Cache<K, V> {
    fn len(&self) -> usize {
        lock(&self.0).as_ref().map_or(0, |entries| entries.plans.len())
    }

    fn clear(&self) {
        if let Some(entries) = &mut *lock(&self.0) {
            entries.plans = HashMap::new();
        }
    }
}

pub fn plan_count() -> usize {
    let caches = lock(&CACHES).clone();
    caches.iter().map(|cache| cache.len()).sum()
}

pub fn release() {
    let caches = lock(&CACHES).clone();
    caches.iter().for_each(|cache| cache.clear());
}

pub struct Cache<K, V>(Mutex<Option<Entries<K, V>>>);

struct Entries<K, V> {
    /// Each plan with the time of its last use.
    plans: HashMap<K, (V, u64)>,
    clock: u64,
}

impl<K: Hash + Eq + Send, V: Clone + Send> Cache<K, V> {
    pub const fn new() -> Self {
        Cache(Mutex::new(None))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Entries<K, V>>> {
        lock(&self.0)
    }

    /// The plan for `key`. The lock is not held while `build` runs, so builds can nest and
    /// overlap; two threads may then build the same plan, and one is kept.
    pub fn get_or_build(&'static self, key: K, build: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        self.get_or_build_within(CAPACITY.load(Relaxed), key, build)
    }

    fn get_or_build_within(
        &'static self,
        capacity: usize,
        key: K,
        build: impl FnOnce(&K) -> Result<V>,
    ) -> Result<V> {
        if let Some(entries) = &mut *self.lock() {
            entries.trim(capacity);
            entries.clock += 1;
            if let Some((plan, used)) = entries.plans.get_mut(&key) {
                *used = entries.clock;
                return Ok(plan.clone());
            }
        }
        let plan = build(&key)?;
        let mut entries = self.lock();
        let entries = entries.get_or_insert_with(|| {
            lock(&CACHES).push(self);
            Entries { plans: HashMap::new(), clock: 0 }
        });
        entries.clock += 1;
        entries.plans.insert(key, (plan.clone(), entries.clock));
        entries.trim(capacity);
        Ok(plan)
    }
}

impl<K, V> Entries<K, V> {
    /// Evicts an eighth more than it must, so that the scan is rare.
    fn trim(&mut self, capacity: usize) {
        if self.plans.len() > capacity {
            let mut uses: Vec<u64> = self.plans.values().map(|entry| entry.1).collect();
            let evicted = uses.len() - (capacity - capacity / 8);
            let newest_evicted = *uses.select_nth_unstable(evicted - 1).1;
            self.plans.retain(|_, entry| entry.1 > newest_evicted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_bounded_and_keeps_what_is_in_use() {
        let cache = &*Box::leak(Box::new(Cache::new()));
        cache.get_or_build_within(16, 0, |_| Ok(-1)).unwrap();
        for key in 1..1000 {
            assert_eq!(cache.get_or_build_within(16, key, |&key| Ok(key)).unwrap(), key);
            assert_eq!(cache.get_or_build_within(16, 0, |_| Ok(0)).unwrap(), -1);
            assert!(cache.lock().as_ref().unwrap().plans.len() <= 16);
        }
        assert_eq!(cache.get_or_build_within(0, 0, |_| Ok(7)).unwrap(), 7);
        assert!(cache.lock().as_ref().unwrap().plans.is_empty());
    }

    #[test]
    fn the_lock_is_free_while_a_plan_is_built() {
        let cache = &*Box::leak(Box::new(Cache::new()));
        let built = cache.get_or_build(1, |_| {
            assert!(cache.0.try_lock().is_ok());
            cache.get_or_build(2, |_| Ok("inner"))
        });
        assert_eq!(built.unwrap(), "inner");
    }
}
