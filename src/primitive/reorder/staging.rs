//! Reorders inside a plan, between a layout that the caller fixed and the one a kernel needs.

use std::ops::Range;

use anydnn_kernels::{Resources, Slice, SliceMut};

use super::Reorder;
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::{InnerReorder, PlanInfo};

/// Brings one whole tensor to a kernel, or back from it. If the layouts agree it does nothing.
#[derive(Debug)]
pub(in crate::primitive) struct Staging {
    /// Where the tensor starts in the caller's slice.
    offset: usize,
    inward: Option<Reorder>,
    outward: Option<Reorder>,
}

/// Which way a tensor's elements must travel.
#[derive(Clone, Copy)]
struct Flow {
    read: bool,
    written: bool,
}

impl Staging {
    /// For a tensor that the kernel takes as it is.
    #[inline]
    pub fn in_place(desc: &MemoryDesc) -> Self {
        Staging { offset: desc.offset(), inward: None, outward: None }
    }

    /// For an input. Notes the reorder and its scratch in `info`.
    pub fn input(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        Staging::noted(name, given, native, Flow { read: true, written: false }, info)
    }

    /// For an output, which the kernel also reads if `accumulates`.
    pub fn output(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        accumulates: bool,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        given.check_writable(name)?;
        Staging::noted(name, given, native, Flow { read: accumulates, written: true }, info)
    }

    fn noted(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        flow: Flow,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        if Staging::is_needed(given, native) {
            note(name, given, native, native, info);
            return Staging::between(given, native, flow, info);
        }
        Ok(Staging::in_place(given))
    }

    fn between(
        given: &MemoryDesc,
        native: &MemoryDesc,
        flow: Flow,
        info: &PlanInfo,
    ) -> Result<Self> {
        let inward = flow.read.then(|| Reorder::build(info.cpu, given, native)).transpose()?;
        let outward = flow.written.then(|| Reorder::build(info.cpu, native, given)).transpose()?;
        Ok(Staging { offset: given.offset(), inward, outward })
    }

    pub fn is_needed(given: &MemoryDesc, native: &MemoryDesc) -> bool {
        given.dtype() != native.dtype() || !given.has_layout_of(native)
    }

    /// The elements that a kernel gets of an input that is given as `desc`.
    pub fn len(&self, desc: &MemoryDesc) -> usize {
        match &self.inward {
            Some(inward) => inward.dst_desc().required_len(),
            None => desc.required_len().saturating_sub(self.offset),
        }
    }

    /// The caller's `data` in the kernel's layout.
    #[inline]
    pub fn read<'a>(&self, data: Slice<'a>, resources: &mut Resources<'a>) -> Slice<'a> {
        let Some(inward) = &self.inward else { return data.skip(self.offset) };
        let mut staged = take(inward.dst_desc(), resources);
        inward.run(data, staged.reborrow(), resources);
        staged.into_slice()
    }

    /// Lets `kernel` write the tensor in its layout, and leaves the result in the caller's `data`.
    pub fn write(
        &self,
        data: SliceMut<'_>,
        resources: &mut Resources<'_>,
        kernel: impl FnOnce(SliceMut<'_>, &mut Resources<'_>),
    ) {
        let Some(outward) = &self.outward else { return kernel(data.skip(self.offset), resources) };
        let resources = &mut resources.reborrow();
        let mut staged = take(outward.src_desc(), resources);
        if let Some(inward) = &self.inward {
            inward.run(data.as_slice(), staged.reborrow(), resources);
        }
        kernel(staged.reborrow(), resources);
        outward.run(staged.as_slice(), data, resources);
    }
}

fn take<'a>(desc: &MemoryDesc, resources: &mut Resources<'a>) -> SliceMut<'a> {
    resources.scratch.take_elements(desc.dtype().kind(), desc.required_len())
}

fn note(
    tensor: &'static str,
    given: &MemoryDesc,
    native: &MemoryDesc,
    staged: &MemoryDesc,
    info: &mut PlanInfo,
) {
    info.reorders.push(InnerReorder { tensor, given: given.clone(), native: native.clone() });
    info.scratch = info.scratch.and_elements(staged.dtype().kind(), staged.required_len());
}

/// Stages activations a few images at a time, so that scratch does not grow with the batch.
#[derive(Debug)]
pub(in crate::primitive) struct BatchStaging {
    given: MemoryDesc,
    /// For every chunk but the last, as if it were the first.
    earlier: Option<Staging>,
    /// For the last chunk, which may be shorter and has the padding.
    last: Option<Staging>,
}

impl BatchStaging {
    /// Images go `chunk` at a time, which must be whole blocks of `given`'s first axis.
    /// `accumulates` is `None` for an input.
    pub fn new(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        chunk: usize,
        accumulates: Option<bool>,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        let flow = Flow { read: accumulates.unwrap_or(true), written: accumulates.is_some() };
        if flow.written {
            given.check_writable(name)?;
        }
        let (batch, mut earlier, mut last) = (given.dims()[0], None, None);
        if Staging::is_needed(given, native) && batch > 0 {
            let images = |desc: &MemoryDesc, first: usize, count: usize| {
                let (mut start, mut dims) = (vec![0; desc.rank()], desc.dims().to_vec());
                (start[0], dims[0]) = (first, count);
                desc.sub_view(start, dims)
            };
            note(name, given, native, &images(native, 0, chunk.min(batch))?, info);
            let stage = |first, count| {
                Staging::between(
                    &images(given, first, count)?,
                    &images(native, 0, count)?,
                    flow,
                    info,
                )
            };
            let last_start = (batch - 1) / chunk * chunk;
            earlier = (last_start > 0).then(|| stage(0, chunk)).transpose()?;
            last = Some(stage(last_start, batch - last_start)?);
        }
        Ok(BatchStaging { given: given.clone(), earlier, last })
    }

    /// How to stage `images`, if they need it, and how much of the caller's slice to skip first.
    fn select(&self, images: &Range<usize>) -> (Option<&Staging>, usize) {
        let skipped = self.given.axis_offset(0, images.start);
        match (&self.last, images.end == self.given.dims()[0]) {
            (None, _) => (None, self.given.offset() + skipped),
            (last, true) => (last.as_ref(), 0),
            (_, false) => (self.earlier.as_ref(), skipped),
        }
    }

    /// One chunk of the caller's `data`, in the kernel's layout.
    pub fn read<'a>(
        &self,
        images: &Range<usize>,
        data: Slice<'a>,
        resources: &mut Resources<'a>,
    ) -> Slice<'a> {
        match self.select(images) {
            // A broadcast batch makes every chunk the same, and scratch is dealt out alike for each.
            (Some(Staging { inward: Some(inward), .. }), _)
                if self.given.strides()[0] == 0
                    && images.start > 0
                    && images.end < self.given.dims()[0] =>
            {
                take(inward.dst_desc(), resources).into_slice()
            }
            (Some(staging), skipped) => staging.read(data.skip(skipped), resources),
            (None, skipped) => data.skip(skipped),
        }
    }

    /// Lets `kernel` write one chunk of the caller's `data`.
    pub fn write(
        &self,
        images: &Range<usize>,
        data: SliceMut<'_>,
        resources: &mut Resources<'_>,
        kernel: impl FnOnce(SliceMut<'_>, &mut Resources<'_>),
    ) {
        match self.select(images) {
            (Some(staging), skipped) => staging.write(data.skip(skipped), resources, kernel),
            (None, skipped) => kernel(data.skip(skipped), resources),
        }
    }
}
