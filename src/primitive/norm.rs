//! Batch and group normalization.

use anydnn_kernels::ChannelLayout;
use anydnn_kernels::norm::{self as kernels, Affine, BackwardInputs, ChannelNorm, Gradients};

use super::Activation;
use super::bits::ByBits;
use super::common::normalization::{DEFAULT_EPSILON, checked_epsilon, declare_gradients};
use super::common::operation::{OpBuilder, OpPlan, operation};
use super::common::signature::execute;
use super::plan::{
    Backward, BlockPadding, Forward, PassKind, Plan, Planner, Primitive, Statistics,
};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// Batch or group normalization of a source `[N, C, …]`. It works in channels-last, in
/// blocks of 8 or 16 channels, and on all but tiny images in channels-first.
///
/// The statistics are a pass of their own, so that inference can bring running ones. They are f32:
/// the mean and the biased variance, each `[C]`, or `[N, groups]`. The scale and the shift are
/// optional, and f32 `[C]`.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::Norm;
///
/// let src = Buffer::from_values(&MemoryDesc::row_major([2, 1], DType::F32)?, &[1.0, 5.0])?;
/// let norm = Norm::batch(src.desc()).epsilon(0.0);
/// let statistics = norm.statistics().plan()?;
/// let mut mean = Buffer::zeros(statistics.dst_desc())?;
/// let mut variance = mean.clone();
/// statistics.execute(src.view(), mean.view_mut(), variance.view_mut())?;
///
/// let (statistics, mut dst) = ([mean.view(), variance.view()], Buffer::zeros(src.desc())?);
/// norm.forward().plan()?.execute(src.view(), statistics, [None, None], dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [-1.0, 1.0]);
///
/// let mut diff_scale = Buffer::zeros(mean.desc())?;
/// let gradients = [None, Some(diff_scale.view_mut()), None];
/// norm.backward().plan()?.execute(src.view(), dst.view(), statistics, [None, None], gradients)?;
/// assert_eq!(diff_scale.to_values()?, [2.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Norm {
    src: AsWritten,
    /// `None` for batch normalization.
    groups: Option<usize>,
    epsilon: ByBits<f32>,
    fixed: bool,
    residual: Option<Box<AsWritten>>,
    activation: Option<ByBits<Activation>>,
}

impl Norm {
    /// Each channel has statistics of its own, over the whole batch.
    pub fn batch(src: &MemoryDesc) -> Norm {
        Norm {
            src: src.into(),
            groups: None,
            epsilon: DEFAULT_EPSILON,
            fixed: false,
            residual: None,
            activation: None,
        }
    }

    /// Each of `groups` runs of channels in each image has statistics of its own. With a group for each
    /// channel, it is instance normalization.
    pub fn group(src: &MemoryDesc, groups: usize) -> Norm {
        Norm { groups: Some(groups), ..Norm::batch(src) }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Norm {
        Norm { epsilon: ByBits(epsilon), ..self }
    }

    /// Tells the backward pass that the statistics are not those of the source. The default is no.
    pub fn fixed_statistics(self, fixed: bool) -> Norm {
        Norm { fixed, ..self }
    }

    /// Adds a tensor of the source's dims, before the activation. Pass it in
    /// [`Extras::operands`](crate::primitive::Extras::operands). Only the forward pass can do this.
    pub fn residual(self, residual: &MemoryDesc) -> Norm {
        Norm { residual: Some(Box::new(residual.into())), ..self }
    }

    /// Applies a function to the result. The backward pass computes its input again.
    pub fn activation(self, function: Activation) -> Norm {
        Norm { activation: Some(ByBits(function)), ..self }
    }

    /// Starts planning the mean and the variance.
    pub fn statistics(&self) -> OpBuilder<Norm, Statistics> {
        OpBuilder::new(self, PassKind::Statistics)
    }

    /// Checks the problem.
    fn kernel(&self) -> Result<ChannelNorm> {
        let dims = self.src.dims();
        let has_channels = dims.len() >= 2 && dims[1] > 0;
        ensure!(
            has_channels,
            ShapeMismatch,
            "src",
            "dims [N, C, …] with a channel or more",
            "{dims:?}"
        );
        let batch = dims[0];
        let channels = dims[1];
        let pixels: usize = dims[2..].iter().product();
        let groups = self.groups.unwrap_or(channels);
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            InvalidArgument,
            "groups",
            "a divisor of the channels of {dims:?}",
            "{groups}"
        );
        let activation = self.activation.map(|ByBits(function)| function.lower()).transpose()?;
        // A set is the pixels that share their statistics: an image, or the whole batch.
        let per_image = self.groups.is_some();
        Ok(ChannelNorm {
            sets: if per_image { batch } else { 1 },
            rows: if per_image { pixels } else { batch * pixels },
            pixels,
            channels,
            layout: ChannelLayout::Last,
            group: channels / groups,
            epsilon: checked_epsilon(self.epsilon)?,
            activation,
        })
    }
}

operation!(Norm);

impl Primitive for Norm {
    fn name(&self) -> &'static str {
        "normalization"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let src = &*self.src;
        let mut kernel = self.kernel()?;
        let suits_channels_first = kernel.suits_channels_first();
        let suited = |layout| match layout {
            ChannelLayout::First if !suits_channels_first => ChannelLayout::Last,
            layout => layout,
        };
        let affine = MemoryDesc::row_major([kernel.channels], DType::F32)?;
        let statistics = match self.groups {
            Some(groups) => MemoryDesc::row_major([kernel.sets, groups], DType::F32)?,
            None => affine.clone(),
        };

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Statistics {
            let dst = planner.resolve_dst(&statistics)?;
            ensure!(dst == statistics, Unsupported, "dst", "{statistics}", "{dst}");
            kernel.layout = src.channel_layout().map_or(ChannelLayout::Last, suited);
            planner.input(
                "src",
                src,
                &MemoryDesc::of_images(src.dims(), src.dtype(), kernel.layout)?,
            )?;
            planner.output("mean", &dst, &statistics)?;
            planner.output("variance", &dst, &statistics)?;
            return Ok(planner.finish(
                kernel.scratch(),
                move |[src], [mean, variance], resources| {
                    kernel.statistics(cpu, src, mean.f32s(), variance.f32s(), resources)
                },
            ));
        }

        let (dst, layout) = planner.resolve_images(src, src.dims())?;
        kernel.layout = suited(layout);
        let mut native =
            MemoryDesc::of_images(src.dims(), src.dtype(), kernel.layout)?.widest_for(&dst);
        let padding = BlockPadding::new(cpu, &native)?;
        let residual: Option<&MemoryDesc> = self.residual.as_deref().map(|residual| &**residual);
        if let Some(residual) = residual {
            native = native.widest_for(residual);
        }
        planner.input("src", src, &native)?;
        planner.input("mean", &statistics, &statistics)?;
        planner.input("variance", &statistics, &statistics)?;
        planner.input("scale", &affine, &affine)?.optional();
        planner.input("shift", &affine, &affine)?.optional();
        if planner.pass() == PassKind::Forward {
            if let Some(residual) = residual {
                let fits = residual.dims() == src.dims();
                ensure!(fits, ShapeMismatch, "residual", "the dims of {src}", "{residual}");
                planner.operand("residual", residual, &native)?;
            }
            planner.output("dst", &dst, &native)?;
            return Ok(planner.finish(kernel.scratch(), move |inputs, [mut dst], resources| {
                let [src, mean, variance, scale, shift, residual] = inputs;
                let statistics =
                    kernels::Statistics { mean: mean.f32s(), variance: variance.f32s() };
                let affine = Affine { scale: scale.f32s(), shift: shift.f32s() };
                let residual = Some(residual).filter(|residual| !residual.is_empty());
                kernel.forward(cpu, src, residual, statistics, affine, dst.reborrow(), resources);
                padding.clear(dst, resources);
            }));
        }

        ensure!(residual.is_none(), Unsupported, "residual", "none in a backward pass", "one");
        planner.input("diff_dst", &dst, &native)?;
        declare_gradients(&mut planner, src, &native, &affine)?;
        let statistics_are_fixed = self.fixed;
        Ok(planner.finish(kernel.scratch(), move |inputs, outputs, resources| {
            let [src, mean, variance, scale, shift, diff_dst] = inputs;
            let [diff_src, diff_scale, diff_shift] = outputs;
            let statistics = kernels::Statistics { mean: mean.f32s(), variance: variance.f32s() };
            let affine = Affine { scale: scale.f32s(), shift: shift.f32s() };
            let gradients =
                Gradients { src: diff_src, scale: diff_scale.f32s(), shift: diff_shift.f32s() };
            let inputs = BackwardInputs { src, diff_dst, statistics, statistics_are_fixed, affine };
            kernel.backward(cpu, inputs, gradients, resources)
        }))
    }
}

execute! {
    /// Computes the mean and the biased variance.
    OpPlan<Norm, Statistics>: fn(src: View<'_>, mean: ViewMut<'_>, variance: ViewMut<'_>)
    inputs [src] outputs [mean, variance]
}
execute! {
    /// Computes `dst`, given the mean and the variance, and the scale and the shift.
    OpPlan<Norm, Forward>: fn(
        src: View<'_>,
        [mean, variance]: [View<'_>; 2],
        [scale, shift]: [Option<View<'_>>; 2],
        dst: ViewMut<'_>,
    )
    inputs [src, mean, variance, scale, shift] outputs [dst]
}
execute! {
    /// Computes those that are asked for of the gradients of the source, the scale and the shift.
    OpPlan<Norm, Backward>: fn(
        src: View<'_>,
        diff_dst: View<'_>,
        [mean, variance]: [View<'_>; 2],
        [scale, shift]: [Option<View<'_>>; 2],
        [diff_src, diff_scale, diff_shift]: [Option<ViewMut<'_>>; 3],
    )
    inputs [src, mean, variance, scale, shift, diff_dst] outputs [diff_src, diff_scale, diff_shift]
}
