//! Resampling and padding. Each is a linear map along every axis, so they share a kernel and a plan.

#[cfg(feature = "autograd")]
pub(crate) mod any;
mod pad;
mod resample;
#[cfg(feature = "onnx")]
pub(crate) mod resize;

use std::fmt::Debug;
use std::hash::Hash;

use anydnn_kernels::remap::{AxisMap, Remap};

use super::plan::{PassKind, Plan, Planner};
use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
#[cfg(feature = "autograd")]
pub(crate) use pad::Padding;
pub use pad::{Pad, PadMode};
#[cfg(feature = "autograd")]
pub(crate) use resample::Resampling;
pub use resample::{Interpolation, Resample};

/// The most outputs along an axis that can each have taps of their own, which a plan lists.
const MAX_LISTED: usize = 1 << 24;

fn check_listed(name: &'static str, outputs: usize) -> Result<()> {
    ensure!(
        outputs <= MAX_LISTED,
        TooLarge,
        name,
        "at most {MAX_LISTED} along an axis",
        "{outputs}"
    );
    Ok(())
}

/// The options of such a primitive.
pub(crate) trait AxisRules: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Checks them against the source's `dims`, and gives the map of each axis.
    fn maps(&self, dims: &[usize]) -> Result<Vec<AxisMap>>;

    /// The value of an output that has no taps.
    fn fill(&self) -> f32 {
        0.0
    }
}

/// Plans either pass. The kernel keeps the source's order of axes.
fn negotiate(rules: &impl AxisRules, src: &MemoryDesc, mut planner: Planner<'_>) -> Result<Plan> {
    let maps = rules.maps(src.dims())?;
    let order = Vec::from_iter(src.dense_unblocked()?.order());
    let ordered =
        |dims: &[usize], dtype| MemoryDesc::ordered(dims, dtype, order.iter().copied(), &[]);
    let dims = Vec::from_iter(maps.iter().map(AxisMap::output));
    let dst = planner.resolve_dst(&ordered(&dims, src.dtype())?)?;
    let native_src = ordered(src.dims(), src.dtype())?;
    let native_dst = ordered(&dims, dst.dtype())?;
    let maps = order.iter().map(|&axis| &maps[axis]);
    let kernel = if planner.pass() == PassKind::Forward {
        planner.input("src", src, &native_src)?;
        planner.output("dst", &dst, &native_dst)?;
        Remap::new(planner.cpu(), maps.cloned().collect(), rules.fill())
    } else {
        planner.input("diff_dst", &dst, &native_dst)?;
        planner.diff_src(src, &native_src)?;
        Remap::new(planner.cpu(), maps.map(AxisMap::transposed).collect(), 0.0)
    };
    let scratch = kernel.scratch();
    Ok(planner.finish(scratch, move |[from], [to], resources| kernel.run(from, to, resources)))
}

/// Makes `$type`, which has the fields `src` and `rules`, an operation.
macro_rules! remapping {
    ($type:ident) => {
        use $crate::memory::{View, ViewMut};
        use $crate::primitive::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
        use $crate::primitive::common::{operation::operation, signature::execute};

        operation!($type);

        impl Primitive for $type {
            fn name(&self) -> &'static str {
                self.rules.name()
            }

            fn negotiate(&self, planner: Planner<'_>) -> $crate::Result<Plan> {
                super::negotiate(&self.rules, &self.src, planner)
            }
        }

        execute! {
            /// Computes `dst`.
            $crate::primitive::OpPlan<$type, Forward>: fn(src: View<'_>, dst: ViewMut<'_>)
            inputs [src] outputs [dst]
        }
        execute! {
            /// Computes `diff_src`.
            $crate::primitive::OpPlan<$type, Backward>: fn(diff_dst: View<'_>, diff_src: ViewMut<'_>)
            inputs [diff_dst] outputs [diff_src]
        }
    };
}
use remapping;
