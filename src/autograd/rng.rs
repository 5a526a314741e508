//! Seeded random numbers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Tensor;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

/// SplitMix64's step.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A seeded stream of random numbers, for initialization, dropout and shuffling. Clones share the
/// stream, and a checkpoint can hold its place. It is not for secrets.
///
/// ```
/// use anydnn::autograd::Rng;
///
/// let noise = |seed| Rng::new(seed).normal([2, 3])?.to_values();
/// assert_eq!(noise(7)?, noise(7)?);
/// assert!(Rng::new(7).uniform([], 2.0, 3.0)?.item()? >= 2.0);
///
/// let mut order = [0, 1, 2, 3];
/// Rng::new(7).shuffle(&mut order);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rng(pub(crate) Arc<AtomicU64>);

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// From 0 up to but not including 1.
fn fraction(bits: u64) -> f32 {
    (bits >> 40) as f32 / (1 << 24) as f32
}

impl Rng {
    /// The stream for `seed`.
    pub fn new(seed: u64) -> Rng {
        Rng(Arc::new(mix(seed).into()))
    }

    /// Takes the next `count` numbers out of the stream.
    fn take(&self, count: usize) -> impl Iterator<Item = u64> + use<> {
        let start = self.0.fetch_add(STEP.wrapping_mul(count as u64), Relaxed);
        (0..count as u64).map(move |index| mix(start.wrapping_add(STEP.wrapping_mul(index + 1))))
    }

    fn tensor(&self, desc: &MemoryDesc, value: impl Fn(u64) -> f32) -> Result<Tensor> {
        Tensor::filled(desc, |memory| {
            self.take(memory.len()).zip(memory).for_each(|(bits, to)| *to = value(bits))
        })
    }

    /// An f32 tensor of values spread evenly from `low` to `high`.
    pub fn uniform(&self, dims: impl AsRef<[usize]>, low: f32, high: f32) -> Result<Tensor> {
        let is_range = low <= high && (high - low).is_finite();
        ensure!(is_range, InvalidArgument, "bounds", "a finite range", "{low} to {high}");
        self.tensor(&MemoryDesc::row_major(dims, DType::F32)?, |bits| {
            low + (high - low) * fraction(bits)
        })
    }

    /// An f32 tensor of values from the standard normal distribution.
    pub fn normal(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        self.tensor(&MemoryDesc::row_major(dims, DType::F32)?, |bits| {
            (-2.0 * (1.0 - fraction(bits)).ln()).sqrt()
                * (std::f32::consts::TAU * fraction(bits << 24)).cos()
        })
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&self, items: &mut [T]) {
        for (index, bits) in self.take(items.len()).enumerate() {
            items.swap(index, ((u128::from(bits) * (index as u128 + 1)) >> 64) as usize);
        }
    }

    /// Zero with `probability`, and else what keeps the mean at 1.
    pub(super) fn mask(&self, desc: &MemoryDesc, probability: f32) -> Result<Tensor> {
        let kept = 1.0 / (1.0 - probability);
        self.tensor(desc, |bits| if fraction(bits) < probability { 0.0 } else { kept })
    }
}
