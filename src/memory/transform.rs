//! New descriptors for the same memory.

use anydnn_kernels::ChannelLayout;

use super::parts::Parts;
use super::{DType, MAX_RANK, MemoryDesc};
use crate::error::{Result, ensure, error};

impl MemoryDesc {
    /// Reorders the logical axes: axis `i` of the result is axis `axes[i]` of `self`, as in
    /// PyTorch. (oneDNN's `permute_axes` takes the inverse permutation.)
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let image = MemoryDesc::row_major([1, 224, 224, 3], DType::F32)?.permute([0, 3, 1, 2])?;
    /// assert_eq!((image.dims(), image.tag().as_str()), (&[1, 3, 224, 224][..], "acdb"));
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<MemoryDesc> {
        let axes = axes.as_ref();
        let rank = self.rank();
        let old = &self.parts;
        let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(is_permutation, InvalidArgument, "axes", "a permutation of 0..{rank}", "{axes:?}");
        let mut new = old.clone();
        let mut renamed = [0; MAX_RANK];
        for (to, &from) in axes.iter().enumerate() {
            (new.dims[to], new.padded[to], new.strides[to]) =
                (old.dims[from], old.padded[from], old.strides[from]);
            renamed[from] = to as u8;
        }
        let blocks = new.blocks[..old.block_count.into()].iter_mut().map(|block| &mut block.axis);
        blocks.chain(&mut new.order[..rank]).for_each(|axis| *axis = renamed[usize::from(*axis)]);
        new.finish()
    }

    /// Gives the same elements, in the same logical order, other dims.
    ///
    /// Axes of size 1 can come and go, unless they are padded. Axes can be split, and merged if
    /// they are contiguous, as long as inner blocks stay whole. Otherwise reorder first.
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let desc = MemoryDesc::new([2, 32, 7, 7], DType::F32, "aBcd16b")?;
    /// assert_eq!(desc.reshape([2, 32, 49])?.tag(), "aBc16b");
    /// assert!(desc.reshape([2, 32 * 49]).is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<MemoryDesc> {
        let dims = dims.as_ref();
        let count = self.element_count();
        let plain = MemoryDesc::row_major(dims, self.dtype())?;
        ensure!(
            plain.element_count() == count,
            ShapeMismatch,
            "dims",
            "{count} elements, as in {self}",
            "{dims:?}"
        );
        if count == 0 {
            return Ok(plain);
        }
        let reshaped = reshape(&self.parts, Parts { offset: self.offset(), ..plain.parts });
        reshaped
            .ok_or_else(|| {
                error!(
                    LayoutMismatch,
                    "dims", "ones that {self} can take without moving data", "{dims:?}"
                )
            })?
            .finish()
    }

    /// The box of `dims` that starts at index `start`.
    ///
    /// Along a blocked axis it must start on a block, and be whole blocks, less than one, or reach
    /// the end, where it inherits the padding.
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let corner = MemoryDesc::row_major([4, 6], DType::F32)?.sub_view([2, 3], [2, 3])?;
    /// assert_eq!((corner.offset(), corner.strides()), (15, &[6, 1][..]));
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn sub_view(
        &self,
        start: impl AsRef<[usize]>,
        dims: impl AsRef<[usize]>,
    ) -> Result<MemoryDesc> {
        let start = start.as_ref();
        let dims = dims.as_ref();
        let rank = self.rank();
        let fits = |axis: usize| start[axis].saturating_add(dims[axis]) <= self.dims()[axis];
        let inside = start.len() == rank && dims.len() == rank && (0..rank).all(fits);
        ensure!(
            inside,
            InvalidArgument,
            "sub-view",
            "a box inside {self}",
            "{dims:?} from {start:?}"
        );
        let mut new = self.parts.clone();
        for axis in 0..rank {
            let block = self.block_size(axis);
            let size = dims[axis];
            let reaches_end = start[axis] + size == self.dims()[axis];
            let whole =
                start[axis] % block == 0 && (size % block == 0 || size < block || reaches_end);
            ensure!(
                whole,
                LayoutMismatch,
                "sub-view",
                "whole blocks of {self}",
                "{dims:?} from {start:?}"
            );
            new.dims[axis] = size;
            new.padded[axis] = if reaches_end { new.padded[axis] - start[axis] } else { size };
            new.offset = new.offset.saturating_add(self.axis_offset(axis, start[axis]));
        }
        new.finish()
    }

    /// Repeats axes of size 1, and adds leading axes, with a stride of 0. The result is for inputs.
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let rows = MemoryDesc::row_major([3], DType::F32)?.broadcast([5, 3])?;
    /// assert_eq!(rows.strides(), [0, 1]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn broadcast(&self, dims: impl AsRef<[usize]>) -> Result<MemoryDesc> {
        let dims = dims.as_ref();
        ensure!(
            self.broadcasts_to(dims),
            ShapeMismatch,
            "dims",
            "ones that {self} broadcasts to",
            "{dims:?}"
        );
        let mut ranked = vec![1; dims.len() - self.rank()];
        ranked.extend(self.dims());
        let mut new = self.reshape(&ranked)?.parts;
        for axis in (0..dims.len()).filter(|&axis| ranked[axis] != dims[axis]) {
            ensure!(
                new.block_size(axis) == 1,
                LayoutMismatch,
                "dims",
                "to repeat no blocked axis of {self}",
                "{dims:?}"
            );
            (new.dims[axis], new.padded[axis], new.strides[axis]) = (dims[axis], dims[axis], 0);
        }
        new.derive_order();
        new.finish()
    }

    #[inline]
    pub(crate) fn broadcasts_to(&self, dims: &[usize]) -> bool {
        let mut pairs = self.dims().iter().rev().zip(dims.iter().rev());
        self.rank() <= dims.len() && pairs.all(|(&own, &wanted)| own == wanted || own == 1)
    }

    /// Weights `[OC, IC/G, k…]` as `[G, OC/G, IC/G, k…]`.
    ///
    /// ```
    /// # use anydnn::memory::{DType, MemoryDesc};
    /// let flat = MemoryDesc::new([960, 1, 3, 3], DType::F32, "Oihw16o")?;
    /// let grouped = flat.with_groups(960)?;
    /// assert_eq!(grouped.tag(), "Abcde16a");
    /// assert_eq!(grouped.without_groups()?, flat);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn with_groups(&self, groups: usize) -> Result<MemoryDesc> {
        match self.dims() {
            [outputs, rest @ ..] if groups > 0 && outputs % groups == 0 => {
                self.reshape([&[groups, outputs / groups], rest].concat())
            }
            dims => Err(error!(
                InvalidArgument,
                "groups", "a divisor of the first of {dims:?}", "{groups}"
            )),
        }
    }

    /// Weights `[G, OC/G, IC/G, k…]` as `[OC, IC/G, k…]`.
    pub fn without_groups(&self) -> Result<MemoryDesc> {
        match self.dims() {
            [groups, outputs, rest @ ..] => self.reshape([&[groups * outputs], rest].concat()),
            dims => {
                Err(error!(ShapeMismatch, "weights", "a group axis and a channel axis", "{dims:?}"))
            }
        }
    }

    /// The same layout from offset 0 if it has no inner blocks, and else the row-major one.
    pub(crate) fn unblocked(&self) -> Result<MemoryDesc> {
        if self.is_blocked() {
            MemoryDesc::row_major(self.dims(), self.dtype())
        } else {
            self.at_start()
        }
    }

    /// A dense layout that is as like this one as can be.
    pub(crate) fn densified(&self) -> Result<MemoryDesc> {
        match self.is_dense() {
            true => self.at_start(),
            // The strides of a broadcast say nothing about a good order.
            false if self.overlaps() => MemoryDesc::row_major(self.dims(), self.dtype()),
            false => MemoryDesc::ordered(self.dims(), self.dtype(), self.order(), &[]),
        }
    }

    /// The same without inner blocks. A blocked axis goes innermost.
    pub(crate) fn dense_unblocked(&self) -> Result<MemoryDesc> {
        let dense = self.densified()?;
        let mut order = Vec::from_iter(dense.order());
        order.sort_by_key(|&axis| dense.block_size(axis) > 1);
        MemoryDesc::ordered(self.dims(), self.dtype(), order.into_iter(), &[])
    }

    /// The same layout in a type that holds its own elements and those of `other`.
    pub(crate) fn widest_for(&self, other: &MemoryDesc) -> MemoryDesc {
        self.with_dtype(self.dtype().common(other.dtype()))
    }

    /// The dense layout with axis 1 innermost.
    pub(crate) fn channels_last(dims: &[usize], dtype: DType) -> Result<MemoryDesc> {
        MemoryDesc::ordered(dims, dtype, [0].into_iter().chain(2..dims.len()).chain([1]), &[])
    }

    /// The dense layout of `[N, C, …]` whose channels lie as `layout` says.
    pub(crate) fn of_images(
        dims: &[usize],
        dtype: DType,
        layout: ChannelLayout,
    ) -> Result<MemoryDesc> {
        match layout.block() {
            None => MemoryDesc::channels_last(dims, dtype),
            Some(1) => MemoryDesc::row_major(dims, dtype),
            Some(block) => MemoryDesc::ordered(dims, dtype, 0..dims.len(), &[(1, block as u32)]),
        }
    }

    /// The first of the kernels' layouts of images that this is, if it is any.
    pub(crate) fn channel_layout(&self) -> Option<ChannelLayout> {
        use ChannelLayout::*;
        [Last, First, Blocks8, Blocks16].into_iter().find(|&layout| {
            MemoryDesc::of_images(self.dims(), self.dtype(), layout)
                .is_ok_and(|native| self.has_layout_of(&native))
        })
    }

    /// Whether it is row-major images, and that is not channels-last as well.
    pub(crate) fn is_channels_first(&self) -> bool {
        // The strides rule out most others at once.
        self.rank() > 2
            && self.strides()[1] > 1
            && self.channel_layout() == Some(ChannelLayout::First)
    }

    /// The same layout from offset 0.
    pub(crate) fn at_start(&self) -> Result<MemoryDesc> {
        Parts { offset: 0, ..self.parts.clone() }.finish()
    }
}

/// Gives `new`, which has the wanted dims, the strides and blocks of `old`. Works from the last
/// axis, matching runs of old and new axes that have as many elements.
fn reshape(old: &Parts, mut new: Parts) -> Option<Parts> {
    (new.blocks, new.block_count) = (old.blocks, old.block_count);
    let (mut from, mut to) = (usize::from(old.rank), usize::from(new.rank));
    // The stride for a new axis of size 1: any would do, and this one keeps the tag natural.
    let mut outside = old.blocks().iter().map(|block| block.size as usize).product::<usize>();
    let is_unit = |axis: usize| old.dims[axis] == 1 && old.block_size(axis) == 1;
    while from > 0 || to > 0 {
        let old_size = from.checked_sub(1).map(|axis| old.dims[axis]);
        let new_size = to.checked_sub(1).map(|axis| new.dims[axis]);
        if old_size != new_size && new_size == Some(1) {
            to -= 1;
            new.strides[to] = outside;
            continue;
        }
        if old_size != new_size && from > 0 && is_unit(from - 1) {
            from -= 1;
            continue;
        }
        // A blocked axis of size 1 further out needs the new one that this would use up.
        let spare_units = || new.dims[..to].iter().filter(|&&size| size == 1).count();
        let needed_units =
            || (0..from).filter(|&axis| old.dims[axis] == 1 && !is_unit(axis)).count();
        if from > 0 && is_unit(from - 1) && spare_units() <= needed_units() && needed_units() > 0 {
            from -= 1;
            continue;
        }

        // The innermost axes of the two runs: only they may be blocked.
        (from, to) = (from.checked_sub(1)?, to.checked_sub(1)?);
        let block = old.block_size(from);
        for (new_block, old_block) in new.blocks.iter_mut().zip(old.blocks()) {
            if usize::from(old_block.axis) == from {
                new_block.axis = to as u8;
            }
        }
        let mut old_count = old.dims[from];
        let mut new_count = new.dims[to];
        if old_count == new_count {
            new.padded[to] = old.padded[from];
        } else if old.padded[from] != old_count
            || !old_count.is_multiple_of(block)
            || !new_count.is_multiple_of(block)
        {
            return None;
        }
        let stride = old.strides[from];
        let stride_after = |count: usize| stride.checked_mul(count.div_ceil(block));
        new.strides[to] = stride;
        while old_count != new_count {
            if old_count < new_count {
                from = from.checked_sub(1)?;
                let contiguous =
                    old.block_size(from) == 1 && Some(old.strides[from]) == stride_after(old_count);
                (contiguous || is_unit(from)).then_some(())?;
                old_count *= old.dims[from];
            } else {
                to = to.checked_sub(1)?;
                new.strides[to] = stride_after(new_count)?;
                new_count *= new.dims[to];
            }
        }
        outside = stride_after(new_count)?;
    }
    // A block of 1 changes nothing, and its axis may be gone.
    new.block_count = 0;
    for block in std::mem::take(&mut new.blocks).into_iter().filter(|block| block.size > 1) {
        new.blocks[usize::from(new.block_count)] = block;
        new.block_count += 1;
    }
    new.derive_order();
    Some(new)
}
