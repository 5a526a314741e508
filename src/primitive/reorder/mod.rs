//! Copying between layouts and types.

#[cfg(feature = "buffer")]
mod allocating;
mod loops;
mod staging;

use std::sync::Arc;

use anydnn_kernels::copy::StridedCopy;
use anydnn_kernels::{self as kernels, Cpu, Resources, Slice, SliceMut};

use super::PlanInfo;
use super::cache::Cache;
use super::verbose::{self, Fields};
use crate::error::{Result, ensure};
use crate::isa;
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::runtime;
pub(super) use staging::{BatchStaging, Staging};

/// Copies `src` into `dst`, whatever their layouts and types. See [`Reorder`].
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
///
/// let plain = MemoryDesc::new([2, 2], DType::F32, "ab")?;
/// let transposed = MemoryDesc::new([2, 2], DType::Bf16, "ba")?;
/// let mut bits = [0u16; 4];
/// anydnn::primitive::reorder(
///     View::new(&plain, &[1.0f32, 2.0, 0.0, -1.0])?,
///     ViewMut::new(&transposed, &mut bits)?,
/// )?;
/// assert_eq!(bits, [0x3f80, 0, 0x4000, 0xbf80]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn reorder(src: View<'_>, dst: ViewMut<'_>) -> Result<()> {
    Reorder::new(src.desc, dst.desc)?.execute(src, dst)
}

/// A plan to copy between two layouts, converting the type on the way and zeroing the padding.
///
/// The dims must be equal, except that one side may be weights with a group axis and the other
/// the same weights without, in a layout that [`MemoryDesc::with_groups`] takes.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Reorder;
///
/// let plain = MemoryDesc::new([1, 3, 2], DType::F32, "ncw")?;
/// let blocked = MemoryDesc::new([1, 3, 2], DType::F32, "nCw4c")?;
/// let plan = Reorder::new(&plain, &blocked)?;
/// let (src, mut dst) = ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [f32::NAN; 8]);
/// plan.execute(View::new(&plain, &src)?, ViewMut::new(&blocked, &mut dst)?)?;
/// assert_eq!(dst, [1.0, 3.0, 5.0, 0.0, 2.0, 4.0, 6.0, 0.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reorder(Arc<Plan>);

#[derive(Debug)]
struct Plan {
    src: MemoryDesc,
    dst: MemoryDesc,
    info: PlanInfo,
    elements: Vec<StridedCopy>,
    padding: Vec<StridedCopy>,
}

impl Reorder {
    /// Plans the copy from `src` to `dst`.
    pub fn new(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Reorder> {
        static CACHE: Cache<(AsWritten, AsWritten, Cpu), Reorder> = Cache::new();
        let cpu = isa::cpu(None)?;
        let plan =
            CACHE.get_or_build((src.into(), dst.into(), cpu), |_| Reorder::build(cpu, src, dst));
        plan.map_err(|error| error.during("reorder"))
    }

    pub(super) fn build(cpu: Cpu, src: &MemoryDesc, dst: &MemoryDesc) -> Result<Reorder> {
        dst.check_writable("dst")?;
        let regroup = |flat: &MemoryDesc, grouped: &MemoryDesc| match (flat.dims(), grouped.dims())
        {
            ([all, rest @ ..], [groups, each, same @ ..])
                if *all == groups * each && rest == same =>
            {
                flat.with_groups(*groups).map(Some).map_err(|error| error.about("weights"))
            }
            _ => Ok(None),
        };
        let (from, to) = (regroup(src, dst)?, regroup(dst, src)?);
        let (from, to) = (from.as_ref().unwrap_or(src), to.as_ref().unwrap_or(dst));
        ensure!(from.dims() == to.dims(), ShapeMismatch, "dst", "the dims of {src}", "{dst}");
        let (elements, padding) = (loops::elements(from, to)?, loops::padding(to)?);
        let info = PlanInfo::new("strided_copy", cpu.at_most(kernels::Isa::Avx2));
        Ok(Reorder(Arc::new(Plan { src: src.clone(), dst: dst.clone(), info, elements, padding })))
    }

    /// Calls `job` with scratch in the layout `desc`.
    pub(super) fn through(
        desc: &MemoryDesc,
        job: impl FnOnce(ViewMut<'_>) -> Result<()>,
    ) -> Result<()> {
        let (kind, len, mut result) = (desc.dtype().kind(), desc.required_len(), Ok(()));
        runtime::with_resources(
            kernels::ScratchSize::default().and_elements(kind, len),
            None,
            |resources| {
                result = job(ViewMut { desc, data: resources.scratch.take_elements(kind, len) })
            },
        )?;
        result
    }

    /// The layout that is read.
    pub fn src_desc(&self) -> &MemoryDesc {
        &self.0.src
    }

    /// The layout that is written.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.0.dst
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.0.info
    }

    /// Copies `src` into `dst`.
    pub fn execute(&self, src: View<'_>, dst: ViewMut<'_>) -> Result<()> {
        let checked =
            src.desc.check_is(&self.0.src, "src").and(dst.desc.check_is(&self.0.dst, "dst"));
        checked.map_err(|error| error.during("reorder"))?;
        runtime::with_resources(self.0.info.scratch, None, |resources| {
            self.run(src.data, dst.data, resources)
        })
    }

    pub(super) fn run(&self, src: Slice<'_>, mut dst: SliceMut<'_>, resources: &mut Resources<'_>) {
        let Plan { info, elements, padding, .. } = &*self.0;
        verbose::execution(
            || self.fields(),
            || {
                for (copies, src) in [(elements, src), (padding, Slice::F32(&[0.0]))] {
                    copies
                        .iter()
                        .for_each(|copy| copy.run(info.cpu, src, dst.reborrow(), resources));
                }
            },
        );
    }

    fn fields(&self) -> Fields {
        let Plan { src, dst, info, .. } = &*self.0;
        Fields {
            primitive: "reorder",
            implementation: info.to_string(),
            pass: "undef",
            tensors: vec![
                verbose::tensor("src", Some(src), false),
                verbose::tensor("dst", Some(dst), false),
            ],
            problem: verbose::dims(dst.dims()),
            ..Fields::default()
        }
    }
}
