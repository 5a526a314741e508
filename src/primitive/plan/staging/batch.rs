//! Staging activations a chunk of images at a time, so that scratch does not grow with the batch.

use std::ops::Range;

use anydnn_kernels::{Resources, Slice, SliceMut};

use super::whole::add_reorder;
use super::{Access, StagedOutput, Staging};
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::PlanInfo;

/// A [`Staging`] for each chunk of a tensor's first axis.
#[derive(Debug)]
pub struct BatchStaging {
    given: MemoryDesc,
    /// For every chunk but the last, as if it were the first. `None` if there is only one chunk.
    earlier: Option<Staging>,
    /// For the last chunk, which may be shorter and has the padding. `None` if nothing is reordered.
    last: Option<Staging>,
}

/// `count` images of `desc`, from number `first` on.
fn images_of(desc: &MemoryDesc, first: usize, count: usize) -> Result<MemoryDesc> {
    let mut start = vec![0; desc.rank()];
    start[0] = first;
    let mut dims = desc.dims().to_vec();
    dims[0] = count;
    desc.sub_view(start, dims)
}

impl BatchStaging {
    /// Images go `chunk` at a time, which must be whole blocks of `given`'s first axis.
    pub fn new(
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
        chunk: usize,
        access: Access,
        info: &mut PlanInfo,
    ) -> Result<BatchStaging> {
        access.check(name, given)?;
        let batch = given.dims()[0];
        if !Staging::is_needed(given, native) || batch == 0 {
            return Ok(BatchStaging { given: given.clone(), earlier: None, last: None });
        }
        let scratch_len = images_of(native, 0, chunk.min(batch))?.required_len();
        add_reorder(info, name, given, native, scratch_len);
        let stage = |first, count| {
            let given = images_of(given, first, count)?;
            Staging::through_scratch(info.cpu, &given, &images_of(native, 0, count)?, access)
        };
        let last_start = (batch - 1) / chunk * chunk;
        Ok(BatchStaging {
            given: given.clone(),
            earlier: (last_start > 0).then(|| stage(0, chunk)).transpose()?,
            last: Some(stage(last_start, batch - last_start)?),
        })
    }

    fn is_last(&self, images: &Range<usize>) -> bool {
        images.end == self.given.dims()[0]
    }

    /// How to stage `images`, if they need it, and how much of the caller's slice to skip first.
    fn select(&self, images: &Range<usize>) -> (Option<&Staging>, usize) {
        let skipped = self.given.axis_offset(0, images.start);
        match &self.last {
            None => (None, self.given.offset() + skipped),
            Some(last) if self.is_last(images) => (Some(last), 0),
            Some(_) => (self.earlier.as_ref(), skipped),
        }
    }

    /// One chunk of the caller's `data`, in the kernel's layout. Chunks must be read in order, each
    /// with the scratch in the same state.
    pub fn read<'a>(
        &self,
        images: &Range<usize>,
        data: Slice<'a>,
        resources: &mut Resources<'a>,
    ) -> Slice<'a> {
        let (staging, skipped) = self.select(images);
        let Some(staging) = staging else { return data.skip(skipped) };
        // If the batch is a broadcast, the chunk before has left the same values in the same scratch.
        let repeats = self.given.strides()[0] == 0 && images.start > 0 && !self.is_last(images);
        if repeats && let Some(staged) = staging.reuse(resources) {
            return staged;
        }
        staging.read(data.skip(skipped), resources)
    }

    /// Memory in the kernel's layout that stands for one chunk of the caller's `data`.
    pub fn open<'a>(
        &'a self,
        images: &Range<usize>,
        data: SliceMut<'a>,
        resources: &mut Resources<'a>,
    ) -> StagedOutput<'a> {
        match self.select(images) {
            (Some(staging), skipped) => staging.open(data.skip(skipped), resources),
            (None, skipped) => StagedOutput::in_place(data.skip(skipped)),
        }
    }
}
