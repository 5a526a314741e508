//! The copy from one layout and type to another.

use anydnn_kernels::copy::{StridedCopy, instruction_set};
use anydnn_kernels::{Cpu, Resources, Slice, SliceMut};

use super::loops;
use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
use crate::primitive::PlanInfo;
use crate::runtime::log::{self, LoggedTensor, Record};

/// What a reorder does, whether it is a primitive of its own or happens inside another.
#[derive(Debug)]
pub struct LayoutCopy {
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
    pub info: PlanInfo,
    elements: Vec<StridedCopy>,
    padding: BlockPadding,
}

/// The elements that fill up a layout's last blocks.
#[derive(Debug)]
pub struct BlockPadding {
    cpu: Cpu,
    /// Copies of a zero into them.
    fills: Vec<StridedCopy>,
}

impl BlockPadding {
    pub fn new(cpu: Cpu, desc: &MemoryDesc) -> Result<BlockPadding> {
        Ok(BlockPadding { cpu, fills: loops::padding(desc)? })
    }

    /// Zeroes them. The slice is whole: this skips the descriptor's offset.
    pub fn clear(&self, mut data: SliceMut<'_>, resources: &mut Resources<'_>) {
        for fill in &self.fills {
            fill.run(self.cpu, Slice::F32(&[0.0]), data.reborrow(), resources);
        }
    }
}

impl LayoutCopy {
    pub fn new(cpu: Cpu, src: &MemoryDesc, dst: &MemoryDesc) -> Result<LayoutCopy> {
        dst.check_writable("dst")?;
        let grouped_src = with_groups_of(src, dst)?;
        let grouped_dst = with_groups_of(dst, src)?;
        let from = grouped_src.as_ref().unwrap_or(src);
        let to = grouped_dst.as_ref().unwrap_or(dst);
        ensure!(from.dims() == to.dims(), ShapeMismatch, "dst", "the dims of {src}", "{dst}");
        let (elements, padding) = match loops::with_padding(from, to)? {
            Some(copies) => (copies, BlockPadding { cpu, fills: Vec::new() }),
            None => (loops::elements(from, to)?, BlockPadding::new(cpu, to)?),
        };
        Ok(LayoutCopy {
            src: src.clone(),
            dst: dst.clone(),
            info: PlanInfo::new("strided_copy", instruction_set(cpu)),
            elements,
            padding,
        })
    }

    /// The slices are whole: the copy skips its descriptors' offsets.
    pub fn run(&self, src: Slice<'_>, mut dst: SliceMut<'_>, resources: &mut Resources<'_>) {
        for copy in &self.elements {
            copy.run(self.info.cpu, src, dst.reborrow(), resources);
        }
        self.padding.clear(dst, resources);
    }

    /// Like [`run`](Self::run), with an entry of its own in the log.
    pub(super) fn run_logged(
        &self,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        log::execution(|| self.record(), || self.run(src, dst, resources));
    }

    pub fn record(&self) -> Record {
        let tensors =
            vec![LoggedTensor::new("src", &self.src), LoggedTensor::new("dst", &self.dst)];
        Record::new("reorder", &self.info, tensors, log::dims(self.dst.dims()))
    }
}

/// `flat` with a group axis, if `grouped` is the same weights with one.
fn with_groups_of(flat: &MemoryDesc, grouped: &MemoryDesc) -> Result<Option<MemoryDesc>> {
    match (flat.dims(), grouped.dims()) {
        ([channels, rest @ ..], [groups, per_group, same @ ..])
            if *channels == groups * per_group && rest == same =>
        {
            flat.with_groups(*groups).map(Some).map_err(|error| error.about("weights"))
        }
        _ => Ok(None),
    }
}
