//! Batch, group and layer normalization.

use anydnn_kernels::norm::{self as kernels, Affine, ChannelNorm, Gradients};
use anydnn_kernels::{ScratchSize, Slice, SliceMut};

use super::plan::{Core, Setup, Stage, execute, operation};
use super::steps::Keyed;
use super::{Backward, OpBuilder, Statistics};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};
use crate::primitive::{Activation, Forward};

/// Batch or group normalization of a source `[N, C, …]`. It works in channels-last.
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
    groups: Option<usize>,
    epsilon: Keyed<f32>,
    fixed: bool,
    residual: Option<Box<AsWritten>>,
    activation: Option<Keyed<Activation>>,
}

operation!(Norm, "normalization");

fn gradients<'a>(outputs: &'a mut [SliceMut<'_>]) -> Gradients<'a> {
    let [src, scale, shift] = outputs else { unreachable!("a backward pass has three outputs") };
    Gradients {
        src: src.reborrow(),
        scale: scale.reborrow().f32s(),
        shift: shift.reborrow().f32s(),
    }
}

fn declare_gradients(setup: &mut Setup<'_>, [src, native, affine]: [&MemoryDesc; 3]) -> Result<()> {
    setup.diff_src(src, native)?.optional(true);
    ["diff_scale", "diff_shift"].into_iter().try_for_each(|name| {
        setup.output(name, affine, affine).map(|setup| _ = setup.optional(true))
    })
}

fn checked_epsilon(Keyed(epsilon): Keyed<f32>) -> Result<f32> {
    let valid = epsilon >= 0.0;
    ensure!(valid, InvalidArgument, "epsilon", "0 or more", "{epsilon}");
    Ok(epsilon)
}

impl Norm {
    /// Each channel has statistics of its own, over the whole batch.
    pub fn batch(src: &MemoryDesc) -> Norm {
        Norm {
            src: src.into(),
            groups: None,
            epsilon: Keyed(1e-5),
            fixed: false,
            residual: None,
            activation: None,
        }
    }

    /// Each of `groups` runs of channels in each image has statistics of its own.
    pub fn group(src: &MemoryDesc, groups: usize) -> Norm {
        Norm { groups: Some(groups), ..Norm::batch(src) }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Norm {
        Norm { epsilon: Keyed(epsilon), ..self }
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
        Norm { activation: Some(Keyed(function)), ..self }
    }

    /// Starts planning the mean and the variance.
    pub fn statistics(&self) -> OpBuilder<Norm, Statistics> {
        OpBuilder::new(self, Stage::Statistics)
    }

    fn kernel(&self) -> Result<ChannelNorm> {
        let dims = self.src.dims();
        ensure!(
            dims.len() >= 2 && dims[1] > 0,
            ShapeMismatch,
            "src",
            "dims [N, C, …] with a channel or more",
            "{dims:?}"
        );
        let (channels, pixels, groups) =
            (dims[1], dims[2..].iter().product::<usize>(), self.groups.unwrap_or(dims[1]));
        ensure!(
            groups > 0 && channels % groups == 0,
            InvalidArgument,
            "groups",
            "a divisor of the channels of {dims:?}",
            "{groups}"
        );
        let (sets, rows) =
            if self.groups.is_some() { (dims[0], pixels) } else { (1, dims[0] * pixels) };
        let activation = self.activation.map(|Keyed(function)| function.lower()).transpose()?;
        Ok(ChannelNorm {
            sets,
            rows,
            channels,
            group: channels / groups,
            epsilon: checked_epsilon(self.epsilon)?,
            activation,
        })
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (src, cpu, fixed, kernel) = (&*self.src, setup.cpu, self.fixed, self.kernel()?);
        let (mut native, affine) = (
            MemoryDesc::channels_last(src.dims(), src.dtype())?,
            MemoryDesc::row_major([kernel.channels], DType::F32)?,
        );
        let statistics = self.groups.map_or(Ok(affine.clone()), |groups| {
            MemoryDesc::row_major([kernel.sets, groups], DType::F32)
        })?;
        if setup.stage() == Stage::Statistics {
            let dst = setup.resolve_dst(&statistics)?;
            ensure!(dst == statistics, Unsupported, "dst", "{statistics}", "{dst}");
            setup.input("src", src, &native)?.output("mean", &statistics, &statistics)?.output(
                "variance",
                &statistics,
                &statistics,
            )?;
            return setup.finish(kernel.scratch(), move |inputs, outputs, resources| {
                let [mean, variance] = outputs else { unreachable!("two outputs were declared") };
                kernel.statistics(
                    cpu,
                    inputs[0],
                    [mean.reborrow().f32s(), variance.reborrow().f32s()],
                    resources,
                )
            });
        }

        let dst = setup.resolve_dst(&native)?;
        native = self
            .residual
            .iter()
            .fold(native.widest_for(&dst), |native, residual| native.widest_for(residual));
        setup.input("src", src, &native)?.input("mean", &statistics, &statistics)?.input(
            "variance",
            &statistics,
            &statistics,
        )?;
        setup
            .input("scale", &affine, &affine)?
            .optional(true)
            .input("shift", &affine, &affine)?
            .optional(true);
        fn shared<'a>(inputs: &[Slice<'a>]) -> ([&'a [f32]; 2], Affine<'a>) {
            (
                [inputs[1].f32s(), inputs[2].f32s()],
                Affine { scale: inputs[3].f32s(), shift: inputs[4].f32s() },
            )
        }
        if setup.stage() == Stage::Forward {
            if let Some(residual) = self.residual.as_deref().map(|residual| &**residual) {
                ensure!(
                    residual.dims() == src.dims(),
                    ShapeMismatch,
                    "residual",
                    "the dims of {src}",
                    "{residual}"
                );
                setup.input("residual", residual, &native)?;
            }
            setup.output("dst", &dst, &native)?;
            return setup.finish(kernel.scratch(), move |inputs, outputs, resources| {
                let (statistics, affine) = shared(inputs);
                kernel.forward(
                    cpu,
                    [inputs[0], inputs[5]],
                    statistics,
                    affine,
                    outputs[0].reborrow(),
                    resources,
                )
            });
        }
        ensure!(self.residual.is_none(), Unsupported, "residual", "none in a backward pass", "one");
        declare_gradients(setup.input("diff_dst", &dst, &native)?, [src, &native, &affine])?;
        setup.finish(kernel.scratch(), move |inputs, outputs, resources| {
            let (statistics, affine) = shared(inputs);
            kernel.backward(
                cpu,
                [inputs[0], inputs[5]],
                statistics,
                fixed,
                affine,
                gradients(outputs),
                resources,
            )
        })
    }
}

execute! {
    /// Computes the mean and the biased variance.
    Norm, Statistics, (src: View<'_>, mean: ViewMut<'_>, variance: ViewMut<'_>),
    |_| [Some(src)], [Some(mean), Some(variance)]
}
execute! {
    /// Computes `dst`, given the mean and the variance, and the scale and the shift.
    Norm, Forward, (
        src: View<'_>,
        statistics: [View<'_>; 2],
        affine: [Option<View<'_>>; 2],
        dst: ViewMut<'_>
    ),
    |operands| [
        Some(src),
        Some(statistics[0]),
        Some(statistics[1]),
        affine[0],
        affine[1],
        operands.first().copied(),
    ],
    [Some(dst)]
}
execute! {
    /// Computes those that are asked for of the gradients of the source, the scale and the shift.
    Norm, Backward, (
        src: View<'_>,
        diff_dst: View<'_>,
        statistics: [View<'_>; 2],
        affine: [Option<View<'_>>; 2],
        gradients: [Option<ViewMut<'_>>; 3]
    ),
    |_| [
        Some(src),
        Some(statistics[0]),
        Some(statistics[1]),
        affine[0],
        affine[1],
        Some(diff_dst),
    ],
    gradients
}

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
    epsilon: Keyed<f32>,
}

operation!(LayerNorm, "layer_normalization");

impl LayerNorm {
    /// Normalizes over the last `axes` axes of a source in any layout.
    pub fn new(src: &MemoryDesc, axes: usize) -> LayerNorm {
        LayerNorm { src: src.into(), axes, epsilon: Keyed(1e-5) }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> LayerNorm {
        LayerNorm { epsilon: Keyed(epsilon), ..self }
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (src, axes, cpu, dims) = (&*self.src, self.axes, setup.cpu, self.src.dims());
        ensure!(
            (1..=dims.len()).contains(&axes),
            InvalidArgument,
            "axes",
            "1 to the rank of {dims:?}",
            "{axes}"
        );
        let first = dims.len() - axes;
        let affine = MemoryDesc::row_major(&dims[first..], DType::F32)?;
        ensure!(
            affine.element_count() > 0,
            ShapeMismatch,
            "src",
            "elements to normalize",
            "{dims:?}"
        );
        let kernel = kernels::LayerNorm {
            rows: dims[..first].iter().product(),
            len: affine.element_count(),
            epsilon: checked_epsilon(self.epsilon)?,
        };
        let native = MemoryDesc::ordered(
            dims,
            src.dtype(),
            src.order().filter(|&axis| axis < first).chain(first..dims.len()),
            &[],
        )?;
        let dst = setup.resolve_dst(&native)?;
        let native = native.widest_for(&dst);
        setup.input("src", src, &native)?.input("scale", &affine, &affine)?.optional(true);
        if setup.stage() == Stage::Forward {
            setup.input("shift", &affine, &affine)?.optional(true).output("dst", &dst, &native)?;
            return setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
                kernel.forward(
                    cpu,
                    inputs[0],
                    Affine { scale: inputs[1].f32s(), shift: inputs[2].f32s() },
                    outputs[0].reborrow(),
                    resources,
                )
            });
        }
        declare_gradients(setup.input("diff_dst", &dst, &native)?, [src, &native, &affine])?;
        setup.finish(kernel.scratch(), move |inputs, outputs, resources| {
            kernel.backward(
                cpu,
                [inputs[0], inputs[2]],
                inputs[1].f32s(),
                gradients(outputs),
                resources,
            )
        })
    }
}

execute! {
    /// Computes `dst`, given the scale and the shift.
    LayerNorm, Forward, (src: View<'_>, affine: [Option<View<'_>>; 2], dst: ViewMut<'_>),
    |_| [Some(src), affine[0], affine[1]], [Some(dst)]
}
execute! {
    /// Computes those that are asked for of the gradients of the source, the scale and the shift.
    LayerNorm, Backward, (
        src: View<'_>,
        diff_dst: View<'_>,
        scale: Option<View<'_>>,
        gradients: [Option<ViewMut<'_>>; 3]
    ),
    |_| [Some(src), scale, Some(diff_dst)], gradients
}
