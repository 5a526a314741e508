//! Seeded random numbers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::axes::axis;
use super::graph::Tensor;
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

/// From 0 up to but not including `limit`.
fn below(bits: u64, limit: u64) -> u64 {
    ((u128::from(bits) * u128::from(limit)) >> 64) as u64
}

fn advanced(state: u64, step: u64, count: usize) -> u64 {
    state.wrapping_add(step.wrapping_mul(count as u64))
}

/// An axis of a tensor, with the difference between the states of neighbours along it.
struct Axis {
    size: usize,
    step: u64,
}

/// Fills `memory`, whose `axes` are listed from the outermost, and whose first element has state `first`.
fn fill(memory: &mut [f32], axes: &[Axis], first: u64, value: &impl Fn(u64) -> f32) {
    match axes {
        _ if memory.is_empty() => {}
        [] => memory[0] = value(mix(first)),
        [axis] => {
            for (index, element) in memory.iter_mut().enumerate() {
                *element = value(mix(advanced(first, axis.step, index)));
            }
        }
        [axis, inner @ ..] => {
            for (index, part) in memory.chunks_exact_mut(memory.len() / axis.size).enumerate() {
                fill(part, inner, advanced(first, axis.step, index), value);
            }
        }
    }
}

impl Rng {
    /// The stream for `seed`.
    pub fn new(seed: u64) -> Rng {
        Rng(Arc::new(mix(seed).into()))
    }

    /// Takes the next `count` numbers out of the stream, and returns the state that gives the first.
    fn reserve(&self, count: usize) -> u64 {
        self.0.fetch_add(STEP.wrapping_mul(count as u64), Relaxed).wrapping_add(STEP)
    }

    /// A tensor in the dense, unblocked `desc`. Whatever the order of its axes, the elements get the
    /// stream's numbers in row-major order.
    fn tensor(&self, desc: &MemoryDesc, value: impl Fn(u64) -> f32) -> Result<Tensor> {
        let row_major = MemoryDesc::row_major(desc.dims(), DType::F32)?;
        let mut axes = Vec::from_iter(desc.order().map(|axis| Axis {
            size: desc.dims()[axis],
            step: STEP.wrapping_mul(row_major.strides()[axis] as u64),
        }));
        // Fewer axes make longer inner loops.
        axes.retain(|axis| axis.size != 1);
        axes.dedup_by(|inner, outer| {
            let continues = outer.step == inner.step.wrapping_mul(inner.size as u64);
            if continues {
                *outer = Axis { size: outer.size * inner.size, step: inner.step };
            }
            continues
        });
        Tensor::filled(desc, |memory| fill(memory, &axes, self.reserve(memory.len()), &value))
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

    /// The same with the dims and the type of `other`, like `torch.randn_like`.
    pub fn normal_like(&self, other: &Tensor) -> Result<Tensor> {
        other.dtype().check_float("other")?;
        self.normal(other.dims())?.to_dtype(other.dtype())
    }

    /// Values from 0 to 1 with the dims and the type of `other`, like `torch.rand_like`.
    pub fn uniform_like(&self, other: &Tensor) -> Result<Tensor> {
        other.dtype().check_float("other")?;
        self.uniform(other.dims(), 0.0, 1.0)?.to_dtype(other.dtype())
    }

    /// An i64 tensor of values spread evenly over `range`, like `torch.randint`.
    ///
    /// ```
    /// let dice = anydnn::autograd::Rng::new(7).integers([100], 1..7)?.to_vec::<i64>()?;
    /// assert!(dice.contains(&1) && dice.contains(&6) && !dice.contains(&7));
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn integers(&self, dims: impl AsRef<[usize]>, range: Range<i64>) -> Result<Tensor> {
        ensure!(!range.is_empty(), InvalidArgument, "range", "one with values", "{range:?}");
        Tensor::of_integers(dims.as_ref(), |values| {
            let first = self.reserve(values.len());
            for (index, value) in values.iter_mut().enumerate() {
                let offset =
                    below(mix(advanced(first, STEP, index)), range.end.abs_diff(range.start));
                *value = range.start.wrapping_add_unsigned(offset);
            }
        })
    }

    /// Draws `count` different indices along the last axis of `weights`, with chances in proportion to them,
    /// like `torch.multinomial`.
    ///
    /// ```
    /// let weights = anydnn::Tensor::new([[0.0, 0.3, 0.0]])?;
    /// assert_eq!(anydnn::autograd::Rng::new(7).multinomial(&weights, 1)?.to_vec::<i64>()?, [1]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    #[track_caller]
    pub fn multinomial(&self, weights: &Tensor, count: usize) -> Result<Tensor> {
        let weights = weights.detach().to_dtype(DType::F32)?;
        // Each index waits a time with its weight as the rate, and the first to arrive are drawn.
        let desc = MemoryDesc::row_major(weights.dims(), DType::F32)?;
        let waits = self.tensor(&desc, |bits| {
            -(((bits >> 11) as f64 + 0.5) / (1u64 << 53) as f64).ln() as f32
        })?;
        let (speeds, indices) = weights.div(&waits)?.topk(count, axis(-1), true)?;
        let is_valid = |weight: &f32| weight.is_finite() && *weight >= 0.0;
        let has_choices =
            weights.to_values()?.iter().all(is_valid) && !speeds.to_values()?.contains(&0.0);
        ensure!(
            has_choices,
            InvalidArgument,
            "weights",
            "finite ones from 0, with {count} above 0 in each row",
            "others"
        );
        Ok(indices)
    }

    /// The next number, as an i64 scalar that seeds a kernel.
    pub(super) fn seed(&self) -> Result<Tensor> {
        Tensor::new(mix(self.reserve(1)) as i64)
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&self, items: &mut [T]) {
        let first = self.reserve(items.len());
        for index in 0..items.len() {
            let bits = mix(advanced(first, STEP, index));
            items.swap(index, below(bits, index as u64 + 1) as usize);
        }
    }

    /// Zero with `probability`, and else what keeps the mean at 1.
    pub(super) fn mask(&self, desc: &MemoryDesc, probability: f32) -> Result<Tensor> {
        let kept = 1.0 / (1.0 - probability);
        self.tensor(desc, |bits| if fraction(bits) < probability { 0.0 } else { kept })
    }
}
