//! Padding.

use std::hash::Hash;
use std::mem;

use anydnn_kernels::remap::{AxisMap, Tap};

use super::{AxisRules, check_listed};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc};
use crate::primitive::bits::{Bits, ByBits};

/// What the padding of `1 2 3` by two on each side is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// This value: `0 0 1 2 3 0 0`.
    Constant(f32),
    /// `3 2 1 2 3 2 1`. The padding must be shorter than the axis.
    Reflect,
    /// `1 1 1 2 3 3 3`.
    Replicate,
    /// `2 3 1 2 3 1 2`. The padding must not be longer than the axis.
    Circular,
}

impl Bits for PadMode {
    fn bits(self) -> impl Eq + Hash {
        (
            mem::discriminant(&self),
            if let PadMode::Constant(value) = self { value.to_bits() } else { 0 },
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Padding {
    /// Before and after each axis, from the last.
    pub amounts: Vec<isize>,
    pub mode: ByBits<PadMode>,
}

impl Padding {
    pub fn new(amounts: &[isize], mode: PadMode) -> Padding {
        Padding { amounts: amounts.into(), mode: ByBits(mode) }
    }

    /// The same, with zero as the value if that is a constant.
    #[cfg(feature = "autograd")]
    pub fn with_zeros(&self) -> Padding {
        match self.mode {
            ByBits(PadMode::Constant(_)) => Padding::new(&self.amounts, PadMode::Constant(0.0)),
            _ => self.clone(),
        }
    }

    /// If it only adds a constant: for each axis from the last, how many come before the input.
    #[cfg(feature = "autograd")]
    pub fn constants_before(&self) -> Option<Vec<usize>> {
        let only_adds = matches!(self.mode, ByBits(PadMode::Constant(_)))
            && self.amounts.iter().all(|&amount| amount >= 0);
        only_adds.then(|| self.amounts.iter().step_by(2).map(|&amount| amount as usize).collect())
    }

    fn map(&self, len: usize, before: isize, after: isize) -> Result<AxisMap> {
        let ByBits(mode) = self.mode;
        let [cut_before, cut_after] = [before, after].map(|amount| amount.min(0).unsigned_abs());
        let [added_before, added_after] =
            [before, after].map(|amount| amount.max(0).unsigned_abs());
        let kept = len.checked_sub(cut_before.saturating_add(cut_after));
        let added = added_before.max(added_after);
        let fits = kept.is_some_and(|kept| match mode {
            _ if added == 0 => true,
            PadMode::Constant(_) => true,
            PadMode::Reflect => added < len,
            PadMode::Replicate => len > 0,
            PadMode::Circular => added <= kept,
        });
        ensure!(
            fits,
            InvalidArgument,
            "padding",
            "what {mode:?} allows on an axis of {len}",
            "{before} and {after}"
        );
        let kept = kept.unwrap_or(0);
        check_listed("padding", added)?;

        let mut map = AxisMap::new(len);
        let copy = |source| [Tap { source, weight: 1.0 }];
        match mode {
            PadMode::Constant(_) => map.push(added_before, &[]),
            PadMode::Reflect => {
                (1..=added_before).rev().for_each(|source| map.push(1, &copy(source)))
            }
            PadMode::Replicate => (0..added_before).for_each(|_| map.push(1, &copy(0))),
            PadMode::Circular => map.push(added_before, &copy(kept - added_before)),
        }
        map.push(kept, &copy(cut_before));
        match mode {
            PadMode::Constant(_) => map.push(added_after, &[]),
            PadMode::Reflect => {
                (0..added_after).for_each(|step| map.push(1, &copy(len - 2 - step)))
            }
            PadMode::Replicate => (0..added_after).for_each(|_| map.push(1, &copy(len - 1))),
            PadMode::Circular => map.push(added_after, &copy(cut_before)),
        }
        Ok(map)
    }
}

impl AxisRules for Padding {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn maps(&self, dims: &[usize]) -> Result<Vec<AxisMap>> {
        let amounts = &self.amounts;
        let (pairs, rest) = amounts.as_chunks();
        ensure!(
            rest.is_empty() && pairs.len() <= dims.len(),
            InvalidArgument,
            "padding",
            "a pair for each of the last axes of {dims:?}",
            "{amounts:?}"
        );
        let of_axis = |axis: usize| match pairs.get(dims.len() - 1 - axis) {
            Some(&[before, after]) => self.map(dims[axis], before, after),
            None => Ok(AxisMap::identity(dims[axis])),
        };
        (0..dims.len()).map(of_axis).collect()
    }

    fn fill(&self) -> f32 {
        if let ByBits(PadMode::Constant(value)) = self.mode { value } else { 0.0 }
    }
}

/// Padding of the last axes of a tensor in any layout.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::{Pad, PadMode};
///
/// let src = Buffer::from_values(&MemoryDesc::row_major([3], DType::F32)?, &[1.0, 2.0, 3.0])?;
/// let pad = Pad::new(src.desc(), [2, 1], PadMode::Reflect);
/// let plan = pad.forward().plan()?;
/// let (mut dst, mut diff_src) = (Buffer::zeros(plan.dst_desc())?, src.clone());
/// plan.execute(src.view(), dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
///
/// pad.backward().plan()?.execute(dst.view(), diff_src.view_mut())?;
/// assert_eq!(diff_src.to_values()?, [1.0, 6.0, 6.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pad {
    src: AsWritten,
    rules: Padding,
}

impl Pad {
    /// As in PyTorch, `padding` has the amounts before and after the last axis, then those of the axis before
    /// it, and so on. A negative amount cuts. None may be above 2²⁴.
    pub fn new(src: &MemoryDesc, padding: impl AsRef<[isize]>, mode: PadMode) -> Pad {
        Pad { src: src.into(), rules: Padding::new(padding.as_ref(), mode) }
    }
}

super::remapping!(Pad);
