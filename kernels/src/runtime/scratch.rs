//! Carves typed, cache-line-aligned pieces out of the caller's bytes.

use crate::cpu::tuning;
use crate::format::{DataType, OutputRow, SliceMut};

const ALIGN: usize = 64;

/// A type for which every bit pattern is a value.
///
/// # Safety
/// The type must have no padding, no invalid patterns and an alignment of at most 64.
pub(crate) unsafe trait Plain: Copy {}
// SAFETY: a primitive number.
unsafe impl Plain for u8 {}
// SAFETY: a primitive number.
unsafe impl Plain for f32 {}
// SAFETY: a primitive number.
unsafe impl Plain for i32 {}
// SAFETY: a primitive number.
unsafe impl Plain for usize {}
// SAFETY: a primitive number.
unsafe impl Plain for i64 {}
// SAFETY: a primitive number.
unsafe impl Plain for u64 {}
// SAFETY: a primitive number.
unsafe impl Plain for u128 {}
// SAFETY: two integers.
unsafe impl Plain for OutputRow {}

/// Working memory with unknown contents.
#[derive(Debug, Default)]
pub struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    /// Uses `bytes` from its first cache-line boundary on.
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        let skip = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        Scratch(bytes.get_mut(skip..).unwrap_or_default())
    }

    /// The same memory, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }

    /// Splits off `len` elements of `dtype`.
    #[inline]
    pub fn take_elements(&mut self, dtype: DataType, len: usize) -> SliceMut<'a> {
        let lanes = len.saturating_mul(dtype.bytes()).div_ceil(size_of::<f32>());
        // An empty slice is aligned only for its own type.
        match dtype {
            DataType::I64 => SliceMut::I64(self.take(len)),
            _ => SliceMut::reinterpret(self.take(lanes), dtype).head(len),
        }
    }

    /// The bytes that are left.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Splits off `len` values, which uses up [`room::<T>(len)`](room) bytes.
    #[inline]
    pub(crate) fn take<T: Plain>(&mut self, len: usize) -> &'a mut [T] {
        if len == 0 {
            return &mut [];
        }
        let (head, rest) = std::mem::take(&mut self.0).split_at_mut(room::<T>(len));
        self.0 = rest;
        // SAFETY: `head` holds `len` values or more and starts on a cache line, because `new`
        // aligns the start and `room` is a whole number of lines. Any bytes make a `Plain` value.
        unsafe { std::slice::from_raw_parts_mut(head.as_mut_ptr().cast(), len) }
    }
}

/// The bytes that taking `len` values uses up. Saturates, so that an absurd size is refused later.
#[inline]
pub(crate) fn room<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>()).checked_next_multiple_of(ALIGN).unwrap_or(usize::MAX)
}

/// How much scratch a kernel needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScratchSize {
    shared: usize,
    per_worker: usize,
    max_workers: usize,
}

impl ScratchSize {
    /// Room for [`Scratch::take_elements`] as well.
    pub fn and_elements(self, dtype: DataType, len: usize) -> Self {
        self.and_shared::<u8>(len.saturating_mul(dtype.bytes()))
    }

    /// Room for `len` values that all workers share, as well.
    #[inline]
    pub(crate) fn and_shared<T>(self, len: usize) -> Self {
        ScratchSize { shared: self.shared.saturating_add(room::<T>(len)), ..self }
    }

    /// Room for `len` values for each worker, as well.
    #[inline]
    pub(crate) fn and_each<T>(self, len: usize) -> Self {
        let per_worker = self.per_worker.saturating_add(room::<T>(len));
        ScratchSize { per_worker, max_workers: usize::MAX, ..self }
    }

    /// Room for `other` as well.
    pub fn and(self, other: Self) -> Self {
        ScratchSize {
            shared: self.shared.saturating_add(other.shared),
            per_worker: self.per_worker.saturating_add(other.per_worker),
            max_workers: self.max_workers.max(other.max_workers),
        }
    }

    /// Room for each worker to run a kernel that needs `inner` by itself, as well.
    pub(crate) fn and_each_alone(self, inner: Self) -> Self {
        self.and_each::<u8>(inner.shared.saturating_add(inner.per_worker))
    }

    /// Room for either.
    pub fn or(self, other: Self) -> Self {
        ScratchSize {
            shared: self.shared.max(other.shared),
            per_worker: self.per_worker.max(other.per_worker),
            max_workers: self.max_workers.max(other.max_workers),
        }
    }

    /// The same, knowing that the work takes about `cycles`: small work has just one worker.
    #[inline]
    pub(crate) fn for_cycles(self, cycles: usize) -> Self {
        match cycles / tuning::CYCLES_PER_WORKER {
            0 | 1 => {
                ScratchSize::default().and_shared::<u8>(self.shared.saturating_add(self.per_worker))
            }
            _ => self,
        }
    }

    /// The same, knowing that no more than `tasks` workers will have something to do.
    pub(crate) fn for_tasks(self, tasks: usize) -> Self {
        ScratchSize { max_workers: tasks.max(1), ..self }
    }

    #[inline]
    pub(crate) fn per_worker(self) -> usize {
        self.per_worker
    }

    /// The length of a byte slice, at any address, that serves `workers` threads.
    #[inline]
    pub fn bytes(self, workers: usize) -> usize {
        let workers = workers.min(self.max_workers);
        match self.per_worker.saturating_mul(workers).saturating_add(self.shared) {
            0 => 0,
            bytes => bytes.saturating_add(ALIGN - 1),
        }
    }
}
