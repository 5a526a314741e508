//! The memory descriptor.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::DType;
use super::parts::{Digit, Parts};
use super::tag::{self, InnerBlock};
use crate::error::{Result, ensure, error};

/// Element counts and offsets stay below this, so that sizes in bytes cannot overflow.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// How a tensor's logical indices map to offsets in a slice: dims, strides, inner blocks and an
/// offset, with the element type. Strides and offsets count elements.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc};
///
/// let desc = MemoryDesc::new([2, 24, 7, 7], DType::F32, "nChw16c")?;
/// assert_eq!(desc.tag(), "aBcd16b");
/// assert_eq!(desc.padded_dims(), [2, 32, 7, 7]);
/// assert_eq!(desc.offset_of([0, 17, 0, 1])?, 7 * 7 * 16 + 16 + 1);
/// assert_eq!(desc.size_bytes(), 2 * 32 * 7 * 7 * 4);
/// # Ok::<(), anydnn::Error>(())
/// ```
///
/// Two descriptors are equal if they have the same type and dims and map every index alike,
/// padding included, however they were written:
///
/// ```
/// # use anydnn::memory::{DType, MemoryDesc};
/// let desc = |tag| MemoryDesc::new([2, 16, 7, 7], DType::F32, tag);
/// assert_eq!(desc("aBcd16b")?, desc("nhwc")?);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryDesc {
    pub(super) parts: Parts,
    /// One past the largest offset; 0 if there are no elements.
    required_len: usize,
    /// Whether two indices might share an offset.
    overlaps: bool,
}

impl Parts {
    /// Checks the sizes, and works out what follows from them.
    pub(super) fn finish(self) -> Result<MemoryDesc> {
        let rank = usize::from(self.rank);
        let dims = &self.dims[..rank];
        let padded = &self.padded[..rank];
        let volume = padded.iter().fold(1usize, |volume, &size| volume.saturating_mul(size.max(1)));
        let last = |axis: usize| Digit::offset(self.digits(axis), padded[axis].max(1) - 1);
        let end = (0..rank).fold(self.offset, |end, axis| end.saturating_add(last(axis)));
        let largest =
            self.strides.iter().fold(volume.max(end), |largest, &stride| largest.max(stride));
        ensure!(
            largest < MAX_ELEMENTS,
            TooLarge,
            "dims",
            "sizes and offsets below {MAX_ELEMENTS}",
            "{dims:?}"
        );

        // Inner blocks come only from tags, and then only a broadcast can overlap.
        let mut covered = 1;
        let overlaps = self.order[..rank].iter().rev().map(|&axis| usize::from(axis)).any(|axis| {
            let least = if self.block_count == 0 { covered } else { 1 };
            let overlaps = dims[axis] > 1 && self.strides[axis] < least;
            covered += last(axis);
            overlaps
        });
        let required_len = if dims.contains(&0) { 0 } else { end + 1 };
        Ok(MemoryDesc { overlaps: overlaps && required_len > 0, required_len, parts: self })
    }
}

impl MemoryDesc {
    /// A dense layout from a format tag.
    ///
    /// A tag names each axis once (`a` is axis 0), outermost first, in capitals if it is blocked.
    /// Inner blocks follow, outermost first: `acdb`, `aBcd16b`, `ABcd8b16a2b`. Aliases use the
    /// letters `ncdhw` or `goidhw` instead: `nhwc`, `Goihw16g`. An `x` stands for the axes that
    /// are not named, in order: `abx`, `axb`, `aBx16b`.
    pub fn new(dims: impl AsRef<[usize]>, dtype: DType, tag: &str) -> Result<Self> {
        let dims = dims.as_ref();
        let parts = Parts::with_dims(dims, dtype)?;
        let tag = tag::parse(tag, dims.len())?;
        Self::dense(parts, tag.order.into_iter(), &tag.blocks)
    }

    /// The layout in which the last axis is adjacent. With no dims it is a scalar.
    pub fn row_major(dims: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        Self::ordered(dims.as_ref(), dtype, 0..dims.as_ref().len(), &[])
    }

    /// A layout from strides, whose first element is at `offset`.
    ///
    /// Strides that make elements share memory, such as 0, are for inputs only.
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let columns_2_to_5 = MemoryDesc::strided([4, 3], DType::F32, [10, 1], 2)?;
    /// assert_eq!(columns_2_to_5.offset_of([1, 1])?, 13);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn strided(
        dims: impl AsRef<[usize]>,
        dtype: DType,
        strides: impl AsRef<[usize]>,
        offset: usize,
    ) -> Result<Self> {
        let mut parts = Parts::with_dims(dims.as_ref(), dtype)?;
        let strides = strides.as_ref();
        let rank = usize::from(parts.rank);
        ensure!(strides.len() == rank, ShapeMismatch, "strides", "{rank} of them", "{strides:?}");
        parts.strides[..rank].copy_from_slice(strides);
        parts.offset = offset;
        parts.derive_order();
        parts.finish()
    }

    /// A dense layout from the axes, and the inner blocks' axes and sizes, both outermost first.
    pub(crate) fn ordered(
        dims: &[usize],
        dtype: DType,
        order: impl Iterator<Item = usize>,
        blocks: &[(usize, u32)],
    ) -> Result<Self> {
        let blocks: Vec<InnerBlock> =
            blocks.iter().map(|&(axis, size)| InnerBlock { axis: axis as u8, size }).collect();
        Self::dense(Parts::with_dims(dims, dtype)?, order, &blocks)
    }

    fn dense(
        mut parts: Parts,
        order: impl Iterator<Item = usize>,
        blocks: &[InnerBlock],
    ) -> Result<Self> {
        parts.order.iter_mut().zip(order).for_each(|(to, axis)| *to = axis as u8);
        parts.blocks[..blocks.len()].copy_from_slice(blocks);
        parts.block_count = blocks.len() as u8;
        let mut stride =
            blocks.iter().fold(1usize, |size, block| size.saturating_mul(block.size as usize));
        for place in (0..parts.rank.into()).rev() {
            let axis = usize::from(parts.order[place]);
            let block = parts.block_size(axis);
            let outer = parts.dims[axis].div_ceil(block);
            (parts.padded[axis], parts.strides[axis]) = (outer.saturating_mul(block), stride);
            stride = stride.saturating_mul(outer.max(1));
        }
        parts.finish()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.parts.rank.into()
    }

    /// The size of each axis, in logical order.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.parts.dims[..self.rank()]
    }

    /// The dims rounded up to whole inner blocks. Inputs must hold zeros in the padding, and every
    /// primitive writes zeros there.
    pub fn padded_dims(&self) -> &[usize] {
        &self.parts.padded[..self.rank()]
    }

    /// The stride of each axis; for a blocked axis, from one block to the next.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.parts.strides[..self.rank()]
    }

    /// The axis and size of each inner block, outermost first.
    pub fn inner_blocks(&self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        self.parts.blocks().iter().map(|block| (block.axis.into(), block.size as usize))
    }

    /// The offset of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.parts.offset
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.parts.dtype
    }

    /// The number of logical elements.
    pub fn element_count(&self) -> usize {
        self.dims().iter().product()
    }

    /// The length that a slice needs: one past the largest offset, padding included.
    #[inline]
    pub fn required_len(&self) -> usize {
        self.required_len
    }

    /// The size in bytes as oneDNN counts it: with padding and the gaps that strides leave, and
    /// without the offset.
    pub fn size_bytes(&self) -> usize {
        if self.required_len == 0 {
            return 0;
        }
        let outer = (0..self.rank()).map(|axis| {
            (self.parts.padded[axis].div_ceil(self.block_size(axis)), self.strides()[axis])
        });
        let extents = outer.filter(|&(count, _)| count > 1).map(|(count, stride)| count * stride);
        extents.fold(self.required_len - self.offset(), usize::max) * self.dtype().size_bytes()
    }

    /// Whether the elements and their padding fill a run of memory, with no gap and no overlap.
    pub fn is_dense(&self) -> bool {
        self.required_len == 0
            || !self.overlaps
                && self.required_len - self.offset() == self.padded_dims().iter().product::<usize>()
    }

    /// The offset of the element at `index`, which may lie in the padding.
    pub fn offset_of(&self, index: impl AsRef<[usize]>) -> Result<usize> {
        let index = index.as_ref();
        let padded = self.padded_dims();
        if index.len() != padded.len() || index.iter().zip(padded).any(|(at, size)| at >= size) {
            return Err(error!(InvalidArgument, "index", "one inside {padded:?}", "{index:?}"));
        }
        Ok(self.offset()
            + (0..self.rank()).map(|axis| self.axis_offset(axis, index[axis])).sum::<usize>())
    }

    /// The format tag, in the letters `a` to `l`. If the layout is not [dense](Self::is_dense) the
    /// tag gives only the order of its axes.
    pub fn tag(&self) -> String {
        tag::print(&self.parts.order[..self.rank()], self.parts.blocks())
    }

    /// The same layout for another element type.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> MemoryDesc {
        MemoryDesc { parts: Parts { dtype, ..self.parts.clone() }, ..*self }
    }

    #[inline]
    pub(crate) fn overlaps(&self) -> bool {
        self.overlaps
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.parts.block_count > 0
    }

    /// The axes, outermost first.
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        self.parts.order[..self.rank()].iter().map(|&axis| axis.into())
    }

    pub(crate) fn block_size(&self, axis: usize) -> usize {
        self.parts.block_size(axis)
    }

    pub(crate) fn axis_offset(&self, axis: usize, index: usize) -> usize {
        Digit::offset(self.parts.digits(axis), index)
    }

    /// The fewest digits that map the indices of `axis`, padding included, least significant
    /// first. They depend only on the mapping.
    pub(crate) fn digits(&self, axis: usize) -> impl Iterator<Item = Digit> {
        let mut left = self.parts.padded[axis];
        let varying =
            self.parts.digits(axis).filter(|digit| digit.radix > 1).map_while(move |digit| {
                let radix = if digit.radix >= left { usize::MAX } else { digit.radix };
                let varies = left > 1;
                left = left.div_ceil(radix);
                varies.then_some(Digit { radix, ..digit })
            });
        let mut varying = varying.peekable();
        std::iter::from_fn(move || {
            let mut digit = varying.next()?;
            while let Some(next) =
                varying.next_if(|next| digit.radix.checked_mul(digit.stride) == Some(next.stride))
            {
                digit.radix = digit.radix.saturating_mul(next.radix);
            }
            Some(digit)
        })
    }

    /// Whether the two are equal but for their types and offsets.
    pub(crate) fn has_layout_of(&self, other: &MemoryDesc) -> bool {
        let a = &self.parts;
        let b = &other.parts;
        let as_written = || self.strides() == other.strides() && a.blocks() == b.blocks();
        let by_mapping = || (0..self.rank()).all(|axis| self.digits(axis).eq(other.digits(axis)));
        self.dims() == other.dims()
            && (self.required_len == 0
                || self.padded_dims() == other.padded_dims() && (as_written() || by_mapping()))
    }
}

impl PartialEq for MemoryDesc {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.dtype() == other.dtype()
                && self.required_len == other.required_len
                && self.has_layout_of(other)
    }
}

impl Eq for MemoryDesc {}

impl Hash for MemoryDesc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype(), self.dims(), self.required_len).hash(state);
    }
}

/// For example `f32 [2, 24, 7, 7] aBcd16b`.
impl fmt::Display for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {}", self.dtype(), self.dims(), self.tag())?;
        if !self.is_dense() {
            write!(f, " with strides {:?}", self.strides())?;
        }
        if self.offset() > 0 {
            write!(f, " at offset {}", self.offset())?;
        }
        Ok(())
    }
}

impl fmt::Debug for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryDesc({self})")
    }
}
