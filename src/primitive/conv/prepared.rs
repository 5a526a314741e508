//! A forward pass that owns its weights.

use std::fmt;

use super::ConvPlan;
use super::engine::Weights;
use crate::Result;
use crate::memory::{Storage, View, ViewMut};
use crate::primitive::{Extras, Forward, reorder};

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
    weights: Storage,
    transformed: Storage,
}

impl ConvPlan<Forward> {
    /// Takes a copy of `weights`, which may have any layout and type. See [`PreparedConv`].
    pub fn prepare(&self, weights: View<'_>) -> Result<PreparedConv> {
        let engine = self.plan.data_engine();
        let prepare = || -> Result<PreparedConv> {
            let desc = &engine.native_weights;
            let mut packed = Storage::zeros(desc.dtype(), desc.required_len())?;
            reorder(weights, ViewMut { desc, data: packed.slice_mut() })
                .map_err(|error| error.about("weights"))?;
            let mut transformed =
                Storage::zeros(crate::memory::DType::F32, engine.kernel.prepared_len())?;
            engine.kernel.prepare(packed.slice(), transformed.slice_mut().f32s());
            Ok(PreparedConv { plan: self.clone(), weights: packed, transformed })
        };
        prepare().map_err(|error| error.during(self.plan.name()))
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
        let (plan, operands) = (&self.plan.plan, extras.operands);
        plan.execute(
            [src.desc, &plan.descs.weights, dst.desc],
            bias.map(|bias| bias.desc),
            extras,
            |resources| {
                let weights =
                    Weights::Prepared(self.weights.slice(), self.transformed.slice().f32s());
                plan.data_engine().run(
                    src.data,
                    weights,
                    bias.map(|bias| bias.elements()),
                    operands,
                    dst.data,
                    resources,
                );
            },
        )
    }
}

impl fmt::Debug for PreparedConv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedConv").field("plan", &self.plan).finish_non_exhaustive()
    }
}
