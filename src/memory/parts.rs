//! The fields of a descriptor, before they are checked.

use super::DType;
use super::tag::{InnerBlock, MAX_RANK};
use crate::error::{Result, ensure};

/// A descriptor as it was written. Entries past `rank` and `block_count` are zero.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Parts {
    pub dtype: DType,
    pub rank: u8,
    pub block_count: u8,
    /// The axes, outermost first. It settles the tag where strides tie.
    pub order: [u8; MAX_RANK],
    pub offset: usize,
    pub dims: [usize; MAX_RANK],
    /// The dims, rounded up to whole inner blocks.
    pub padded: [usize; MAX_RANK],
    pub strides: [usize; MAX_RANK],
    /// Outermost first.
    pub blocks: [InnerBlock; MAX_RANK],
}

/// One digit of an index along an axis, read as a mixed-radix number. In `aBcd16b` a channel has two
/// digits: its place in a block, with radix 16 and stride 1, and the number of that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digit {
    /// [`usize::MAX`] for the most significant digit.
    pub radix: usize,
    pub stride: usize,
}

impl Digit {
    /// The offset of `index` along an axis with these digits, least significant first.
    pub fn offset(digits: impl IntoIterator<Item = Digit>, mut index: usize) -> usize {
        digits.into_iter().fold(0, |offset: usize, digit| {
            let value = index % digit.radix;
            index /= digit.radix;
            offset.saturating_add(value.saturating_mul(digit.stride))
        })
    }
}

impl Parts {
    pub fn with_dims(dims: &[usize], dtype: DType) -> Result<Parts> {
        let rank = dims.len();
        ensure!(rank <= MAX_RANK, TooLarge, "dims", "at most {MAX_RANK} axes", "{rank}");
        let mut parts = Parts { dtype, rank: rank as u8, ..Parts::default() };
        parts.dims[..rank].copy_from_slice(dims);
        parts.padded = parts.dims;
        Ok(parts)
    }

    pub fn blocks(&self) -> &[InnerBlock] {
        &self.blocks[..self.block_count.into()]
    }

    /// The product of the inner blocks of `axis`.
    pub fn block_size(&self, axis: usize) -> usize {
        let blocks = self.blocks().iter().filter(|block| usize::from(block.axis) == axis);
        blocks.fold(1, |size, block| size.saturating_mul(block.size as usize))
    }

    /// Orders the axes by their strides. Of two with one stride, an axis that never steps is inner.
    pub fn derive_order(&mut self) {
        let mut order: [u8; MAX_RANK] = std::array::from_fn(|axis| axis as u8);
        let rank = usize::from(self.rank);
        order[..rank].sort_unstable_by_key(|&axis| {
            let at = usize::from(axis);
            (std::cmp::Reverse(self.strides[at]), self.padded[at] <= self.block_size(at), axis)
        });
        order[rank..].fill(0);
        self.order = order;
    }

    /// The digits of `axis` as they were written, least significant first.
    pub fn digits(&self, axis: usize) -> impl Iterator<Item = Digit> {
        let mut stride = 1usize;
        let inner = self.blocks().iter().rev().filter_map(move |block| {
            let digit = Digit { radix: block.size as usize, stride };
            stride = stride.saturating_mul(digit.radix);
            (usize::from(block.axis) == axis).then_some(digit)
        });
        inner.chain([Digit { radix: usize::MAX, stride: self.strides[axis] }])
    }
}
