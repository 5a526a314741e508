//! A forward pass that owns its weights.

use std::fmt;

use anydnn_kernels::Resources;

use super::ConvPlan;
use super::engine::DataEngine;
use crate::Result;
use crate::memory::{DType, Storage, View, ViewMut};
use crate::primitive::common::layer::DataSlices;
use crate::primitive::plan::{CheckedCall, Extras, Forward, Kernel};
use crate::primitive::reorder::reorder;

/// A forward plan with weights that have had all their packing and transforming done, for inference.
///
/// It is for its plan's one input size. For changing sizes, keep the weights in the layout of
/// [`ConvPlan::weights_desc`], which does not depend on the size, and plan for each input.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc, View};
/// use anydnn::primitive::Conv;
///
/// let plan = Conv::new([1, 32, 12, 12], [32, 32, 3, 3]).forward().plan()?;
/// let plain = MemoryDesc::row_major([32, 32, 3, 3], DType::F32)?;
/// let layer = plan.prepare(View::new(&plain, &[0.5f32; 32 * 32 * 9])?)?;
///
/// let src = Buffer::from_values(plan.src_desc(), &[1.0; 32 * 144])?;
/// let mut dst = Buffer::zeros(plan.dst_desc())?;
/// layer.execute(src.view(), None, dst.view_mut())?;
/// assert!((dst.view().get([0, 0, 0, 0])? - 144.0).abs() < 1e-2);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone)]
pub struct PreparedConv {
    plan: ConvPlan<Forward>,
    /// In the kernel's layout.
    weights: Storage,
    /// What the kernel has made of them.
    transformed: Storage,
}

impl ConvPlan<Forward> {
    /// Takes a copy of `weights`, which may have any layout and type. See [`PreparedConv`].
    pub fn prepare(&self, weights: View<'_>) -> Result<PreparedConv> {
        let engine = self.plan.kernel::<DataEngine>();
        let prepare = || -> Result<PreparedConv> {
            let desc = &engine.native_weights;
            let mut packed = Storage::zeros(desc.dtype(), desc.required_len())?;
            reorder(weights, ViewMut { desc, data: packed.slice_mut() })
                .map_err(|error| error.about("weights"))?;
            let mut transformed = Storage::zeros(DType::F32, engine.kernel.prepared_len())?;
            engine.kernel.prepare(packed.slice(), transformed.slice_mut().f32s());
            Ok(PreparedConv { plan: self.clone(), weights: packed, transformed })
        };
        prepare().map_err(|error| error.during(self.plan.name))
    }
}

impl PreparedConv {
    /// The plan, which tells the layouts.
    pub fn plan(&self) -> &ConvPlan<Forward> {
        &self.plan
    }

    /// Computes `dst`.
    pub fn execute(&self, src: View<'_>, bias: Option<View<'_>>, dst: ViewMut<'_>) -> Result<()> {
        self.execute_with(src, bias, dst, Extras::new())
    }

    /// Like [`execute`](Self::execute), with post-op operands or the caller's scratch.
    pub fn execute_with(
        &self,
        src: View<'_>,
        bias: Option<View<'_>>,
        dst: ViewMut<'_>,
        extras: Extras<'_>,
    ) -> Result<()> {
        // The plan checks only the descriptor of the weights, and only `run` below reads their data,
        // so it does no harm that the two may differ in layout.
        let weights = View { desc: self.plan.weights_desc(), data: self.weights.slice() };
        self.plan.plan.execute_on(self, &[Some(src), Some(weights), bias], &mut [Some(dst)], extras)
    }
}

impl Kernel for PreparedConv {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let engine = self.plan.plan.kernel::<DataEngine>();
        engine.convolve(DataSlices::of(call), Some(self.transformed.slice().f32s()), resources);
    }
}

impl fmt::Debug for PreparedConv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedConv").field("plan", &self.plan).finish_non_exhaustive()
    }
}
