//! Staging a whole tensor at once.

use anydnn_kernels::{Cpu, Resources, Slice, SliceMut};

use super::LayoutCopy;
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::{InnerReorder, PlanInfo};

/// What a kernel does with a tensor, and so which way its elements must be copied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

impl Access {
    /// For an output, which the kernel also reads if it `accumulates`.
    pub fn output(accumulates: bool) -> Access {
        if accumulates { Access::ReadWrite } else { Access::Write }
    }

    pub(super) fn check(self, name: &'static str, given: &MemoryDesc) -> Result<()> {
        if self == Access::Read { Ok(()) } else { given.check_writable(name) }
    }
}

/// Brings a tensor to a kernel through scratch, or back from it. If the layouts agree it only skips
/// the tensor's offset.
#[derive(Debug)]
pub struct Staging {
    /// Where the tensor starts in the caller's slice, if it is used in place.
    offset: usize,
    /// From the caller's memory to scratch.
    inward: Option<Box<LayoutCopy>>,
    /// From scratch to the caller's memory.
    outward: Option<Box<LayoutCopy>>,
}

impl Staging {
    /// For a tensor that the kernel takes as it is, from `offset` on.
    #[inline]
    pub fn in_place(offset: usize) -> Staging {
        Staging { offset, inward: None, outward: None }
    }

    /// Adds the reorder to `info`, with its scratch, if one is needed.
    pub fn new(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        access: Access,
        info: &mut PlanInfo,
    ) -> Result<Staging> {
        access.check(name, given)?;
        if !Staging::is_needed(given, native) {
            return Ok(Staging::in_place(given.offset()));
        }
        add_reorder(info, name, given, native, native.required_len());
        Staging::through_scratch(info.cpu, given, native, access)
    }

    pub(super) fn through_scratch(
        cpu: Cpu,
        given: &MemoryDesc,
        native: &MemoryDesc,
        access: Access,
    ) -> Result<Staging> {
        let copy = |from, to| LayoutCopy::new(cpu, from, to).map(Box::new);
        let inward = (access != Access::Write).then(|| copy(given, native)).transpose()?;
        let outward = (access != Access::Read).then(|| copy(native, given)).transpose()?;
        Ok(Staging { offset: given.offset(), inward, outward })
    }

    pub fn is_needed(given: &MemoryDesc, native: &MemoryDesc) -> bool {
        given.dtype() != native.dtype() || !given.has_layout_of(native)
    }

    /// The caller's `data` in the kernel's layout.
    #[inline]
    pub fn read<'a>(&self, data: Slice<'a>, resources: &mut Resources<'a>) -> Slice<'a> {
        let Some(inward) = &self.inward else { return data.skip(self.offset) };
        let mut staged = take_scratch(&inward.dst, resources);
        inward.run_logged(data, staged.reborrow(), resources);
        staged.into_slice()
    }

    /// The scratch that [`read`](Self::read) would fill, as it is.
    pub(super) fn reuse<'a>(&self, resources: &mut Resources<'a>) -> Option<Slice<'a>> {
        Some(take_scratch(&self.inward.as_ref()?.dst, resources).into_slice())
    }

    /// Memory in the kernel's layout that stands for the caller's `data`.
    #[inline]
    pub fn open<'a>(
        &'a self,
        data: SliceMut<'a>,
        resources: &mut Resources<'a>,
    ) -> StagedOutput<'a> {
        let Some(outward) = &self.outward else {
            return StagedOutput::in_place(data.skip(self.offset));
        };
        let mut staged = take_scratch(&outward.src, resources);
        if let Some(inward) = &self.inward {
            inward.run_logged(data.as_slice(), staged.reborrow(), resources);
        }
        StagedOutput { native: staged, way_back: Some((outward, data)) }
    }
}

/// An output while a kernel writes it.
#[must_use = "the caller gets the result only from `write_back`"]
pub struct StagedOutput<'a> {
    native: SliceMut<'a>,
    /// If `native` is scratch: the copy out of it, and the caller's memory.
    way_back: Option<(&'a LayoutCopy, SliceMut<'a>)>,
}

impl<'a> StagedOutput<'a> {
    #[inline]
    pub fn in_place(data: SliceMut<'a>) -> Self {
        StagedOutput { native: data, way_back: None }
    }

    /// What the kernel writes.
    #[inline]
    pub fn data(&mut self) -> SliceMut<'_> {
        self.native.reborrow()
    }

    /// Leaves the result in the caller's memory.
    #[inline]
    pub fn write_back(&mut self, resources: &mut Resources<'_>) {
        if let Some((outward, given)) = &mut self.way_back {
            outward.run_logged(self.native.as_slice(), given.reborrow(), resources);
        }
    }
}

fn take_scratch<'a>(desc: &MemoryDesc, resources: &mut Resources<'a>) -> SliceMut<'a> {
    resources.scratch.take_elements(desc.dtype().for_kernels(), desc.required_len())
}

/// Lists a reorder in `info`, and makes room for `scratch_len` of its elements.
pub(super) fn add_reorder(
    info: &mut PlanInfo,
    tensor: &'static str,
    given: &MemoryDesc,
    native: &MemoryDesc,
    scratch_len: usize,
) {
    info.reorders.push(InnerReorder { tensor, given: given.clone(), native: native.clone() });
    info.scratch = info.scratch.and_elements(native.dtype().for_kernels(), scratch_len);
}
