//! Layer normalization.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::norm::{self as kernels, Affine, Gradients};

use super::bits::ByBits;
use super::common::normalization::{DEFAULT_EPSILON, checked_epsilon, declare_gradients};
use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// Layer normalization over the last axes of a tensor. The scale and the shift are optional, f32
/// and row-major, with the dims of those axes.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::LayerNorm;
///
/// let src = Buffer::from_values(&MemoryDesc::row_major([1, 2], DType::F32)?, &[1.0, 5.0])?;
/// let (norm, mut dst) = (LayerNorm::new(src.desc(), 1).epsilon(0.0), Buffer::zeros(src.desc())?);
/// norm.forward().plan()?.execute(src.view(), [None, None], dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [-1.0, 1.0]);
///
/// let mut diff_shift = Buffer::zeros(&MemoryDesc::row_major([2], DType::F32)?)?;
/// norm.backward().plan()?.execute(src.view(), dst.view(), None, [None, None, Some(diff_shift.view_mut())])?;
/// assert_eq!(diff_shift.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct LayerNorm {
    src: AsWritten,
    axes: usize,
    epsilon: ByBits<f32>,
    centres: bool,
}

impl LayerNorm {
    /// Normalizes over the last `axes` axes of a source in any layout.
    pub fn new(src: &MemoryDesc, axes: usize) -> LayerNorm {
        LayerNorm { src: src.into(), axes, epsilon: DEFAULT_EPSILON, centres: true }
    }

    /// RMS normalization: the same without subtracting the mean.
    pub fn rms(src: &MemoryDesc, axes: usize) -> LayerNorm {
        LayerNorm { centres: false, ..LayerNorm::new(src, axes) }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> LayerNorm {
        LayerNorm { epsilon: ByBits(epsilon), ..self }
    }
}

operation!(LayerNorm);

impl Primitive for LayerNorm {
    fn name(&self) -> &'static str {
        if self.centres { "layer_normalization" } else { "rms_normalization" }
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let &LayerNorm { ref src, axes, epsilon, centres } = self;
        let dims = src.dims();
        let valid = (1..=dims.len()).contains(&axes);
        ensure!(valid, InvalidArgument, "axes", "1 to the rank of {dims:?}", "{axes}");
        let first = dims.len() - axes;
        let affine = MemoryDesc::row_major(&dims[first..], DType::F32)?;
        let len = affine.element_count();
        ensure!(len > 0, ShapeMismatch, "src", "elements to normalize", "{dims:?}");
        let kernel = kernels::LayerNorm {
            rows: dims[..first].iter().product(),
            len,
            epsilon: checked_epsilon(epsilon)?,
            centres,
        };

        let normalized_innermost =
            src.order().filter(|&axis| axis < first).chain(first..dims.len());
        let rows = MemoryDesc::ordered(dims, src.dtype(), normalized_innermost, &[])?;
        let dst = planner.resolve_dst(&rows)?;
        let native = rows.widest_for(&dst);

        let cpu = planner.cpu();
        planner.input("src", src, &native)?;
        planner.input("scale", &affine, &affine)?.optional();
        if planner.pass() == PassKind::Forward {
            planner.input("shift", &affine, &affine)?.optional();
            planner.output("dst", &dst, &native)?;
            let scratch = ScratchSize::default();
            return Ok(planner.finish(scratch, move |[src, scale, shift], [dst], resources| {
                let affine = Affine { scale: scale.f32s(), shift: shift.f32s() };
                kernel.forward(cpu, src, affine, dst, resources)
            }));
        }
        planner.input("diff_dst", &dst, &native)?;
        declare_gradients(&mut planner, src, &native, &affine)?;
        Ok(planner.finish(kernel.scratch(), move |[src, scale, diff_dst], outputs, resources| {
            let [diff_src, diff_scale, diff_shift] = outputs;
            let gradients =
                Gradients { src: diff_src, scale: diff_scale.f32s(), shift: diff_shift.f32s() };
            kernel.backward(cpu, src, diff_dst, scale.f32s(), gradients, resources)
        }))
    }
}

execute! {
    /// Computes `dst`, given the scale and the shift.
    OpPlan<LayerNorm, Forward>: fn(
        src: View<'_>,
        [scale, shift]: [Option<View<'_>>; 2],
        dst: ViewMut<'_>,
    )
    inputs [src, scale, shift] outputs [dst]
}
execute! {
    /// Computes those that are asked for of the gradients of the source, the scale and the shift.
    OpPlan<LayerNorm, Backward>: fn(
        src: View<'_>,
        diff_dst: View<'_>,
        scale: Option<View<'_>>,
        [diff_src, diff_scale, diff_shift]: [Option<ViewMut<'_>>; 3],
    )
    inputs [src, scale, diff_dst] outputs [diff_src, diff_scale, diff_shift]
}
