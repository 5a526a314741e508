//! A [`LayoutCopy`] as a primitive of its own.

use std::sync::Arc;

use anydnn_kernels::Resources;

use crate::Result;
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::plan::{
    self, Argument, CheckedCall, Extras, Kernel, LayoutCopy, PassKind, Plan, PlanInfo, Planner,
    Primitive, Request,
};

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
pub struct Reorder {
    plan: Arc<Plan>,
}

impl Reorder {
    /// Plans the copy from `src` to `dst`.
    pub fn new(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Reorder> {
        let problem = ReorderProblem { src: src.into(), dst: dst.into() };
        Ok(Reorder { plan: plan::plan(problem, Request::new(PassKind::Forward))? })
    }

    /// The layout that is read.
    pub fn src_desc(&self) -> &MemoryDesc {
        self.plan.arguments.inputs[0].desc()
    }

    /// The layout that is written.
    pub fn dst_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[0].desc()
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.plan.info
    }

    /// Copies `src` into `dst`.
    pub fn execute(&self, src: View<'_>, dst: ViewMut<'_>) -> Result<()> {
        self.plan.execute(&[Some(src)], &mut [Some(dst)], Extras::new())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ReorderProblem {
    src: AsWritten,
    dst: AsWritten,
}

impl Primitive for ReorderProblem {
    fn name(&self) -> &'static str {
        "reorder"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let copy = LayoutCopy::new(planner.cpu(), &self.src, &self.dst)?;
        planner.arguments.inputs = vec![Argument::new("src", Some(copy.src.clone()))];
        planner.arguments.outputs = vec![Argument::new("dst", Some(copy.dst.clone()))];
        planner.info = copy.info.clone();
        planner.describe(|plan| plan.kernel::<LayoutCopy>().record());
        Ok(planner.finish_unstaged(Box::new(copy)))
    }
}

impl Kernel for LayoutCopy {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let ([Some(src)], [Some(dst)]) = (call.inputs, call.outputs) else {
            unreachable!("the call has been checked")
        };
        LayoutCopy::run(self, src.data, dst.data.reborrow(), resources);
    }
}
