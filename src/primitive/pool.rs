//! Pooling.

use anydnn_kernels::conv::Axis;
use anydnn_kernels::pool::{PoolAxis, Pooling};
use anydnn_kernels::{ChannelLayout, LINE, ScratchSize};

use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::plan::{Backward, BlockPadding, Forward, PassKind, Plan, Planner, Primitive, Request};
use super::{Reduce, ReduceOp};
use crate::error::{Result, ensure, error};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// The largest kernel, stride, dilation or adaptive size, and the most taps in a maximum's window. The
/// kernel numbers those taps in f32, which counts exactly this far.
const MAX_SIZE: usize = 1 << 24;

/// An adaptive axis is shorter than 2 to this power, so that the product of its length and an output's
/// index, which places a window, fits in 64 bits.
const ADAPTIVE_INPUT_BITS: u32 = 36;

/// Pooling of a source `[N, C, spatial…]` in 1 to 3 dimensions, with PyTorch's rules. It works in
/// channels-last, in blocks of 8 or 16 channels, and on wide images in channels-first.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Pool;
///
/// let desc = MemoryDesc::row_major([1, 1, 4], DType::F32)?;
/// let (pool, src) = (Pool::max(&desc, [2]), View::new(&desc, &[1.0f32, 2.0, 4.0, 3.0])?);
/// let (plan, mut dst) = (pool.forward().plan()?, [0.0f32; 2]);
/// plan.execute(src, ViewMut::new(plan.dst_desc(), &mut dst)?)?;
/// assert_eq!(dst, [2.0, 4.0]);
///
/// let (diff_dst, mut diff_src) = (View::new(plan.dst_desc(), &[5.0f32, 6.0])?, [0.0f32; 4]);
/// pool.backward().plan()?.execute(Some(src), diff_dst, ViewMut::new(&desc, &mut diff_src)?)?;
/// assert_eq!(diff_src, [0.0, 5.0, 6.0, 0.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pool {
    src: AsWritten,
    kind: PoolKind,
    /// The kernel, or an adaptive pool's output.
    size: Vec<usize>,
    stride: Option<Vec<usize>>,
    padding: Option<Vec<usize>>,
    dilation: Option<Vec<usize>>,
    ceil_mode: bool,
    counts_padding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum PoolKind {
    Max,
    Average,
    Adaptive,
}

impl Pool {
    fn of(kind: PoolKind, src: &MemoryDesc, size: &[usize]) -> Pool {
        Pool {
            src: src.into(),
            kind,
            size: size.into(),
            stride: None,
            padding: None,
            dilation: None,
            ceil_mode: false,
            counts_padding: true,
        }
    }

    /// The largest of each window, or NaN if any is. The first of equal ones gets the gradient.
    pub fn max(src: &MemoryDesc, kernel: impl AsRef<[usize]>) -> Pool {
        Pool::of(PoolKind::Max, src, kernel.as_ref())
    }

    /// The average of each window.
    pub fn average(src: &MemoryDesc, kernel: impl AsRef<[usize]>) -> Pool {
        Pool::of(PoolKind::Average, src, kernel.as_ref())
    }

    /// Averages of windows that share the source evenly between the `output` positions. It takes no
    /// other option.
    pub fn adaptive_average(src: &MemoryDesc, output: impl AsRef<[usize]>) -> Pool {
        Pool::of(PoolKind::Adaptive, src, output.as_ref())
    }

    /// The stride along each spatial axis. The default is the kernel.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Pool {
        Pool { stride: Some(stride.as_ref().into()), ..self }
    }

    /// The padding on both sides of each spatial axis, at most half the kernel. The default is 0.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Pool {
        Pool { padding: Some(padding.as_ref().into()), ..self }
    }

    /// For a maximum, the distance between taps. The default, 1, is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Pool {
        Pool { dilation: Some(dilation.as_ref().into()), ..self }
    }

    /// Whether a last window that reaches past the padding makes an output too. The default is no.
    pub fn ceil_mode(self, ceil_mode: bool) -> Pool {
        Pool { ceil_mode, ..self }
    }

    /// Whether an average counts the padding. The default is yes.
    pub fn count_include_pad(self, counts_padding: bool) -> Pool {
        Pool { counts_padding, ..self }
    }

    /// What the option `name`, which has `values` if it is set, says about spatial axis `index`.
    fn option(
        &self,
        name: &'static str,
        values: Option<&[usize]>,
        index: usize,
        minimum: usize,
    ) -> Result<Option<usize>> {
        let Some(values) = values else { return Ok(None) };
        let rank = self.src.rank() - 2;
        let valid = values.len() == rank && (minimum..=MAX_SIZE).contains(&values[index]);
        ensure!(
            valid,
            InvalidArgument,
            name,
            "{rank} value(s) from {minimum} to {MAX_SIZE}",
            "{values:?}"
        );
        Ok(Some(values[index]))
    }

    fn adaptive_axis(&self, index: usize) -> Result<PoolAxis> {
        let input = self.src.dims()[2 + index];
        ensure!(
            self.stride.is_none() && self.padding.is_none() && self.dilation.is_none(),
            InvalidArgument,
            "options",
            "none for an adaptive pool",
            "a stride, padding or dilation"
        );
        let fits = input as u64 >> ADAPTIVE_INPUT_BITS == 0;
        ensure!(fits, TooLarge, "src", "axes below 2^{ADAPTIVE_INPUT_BITS}", "{input}");
        let output = self.option("output", Some(&self.size), index, 1)?.unwrap_or(1);
        Ok(PoolAxis { axis: Axis { input, output, ..Axis::ABSENT }, adaptive: true, counted: None })
    }

    fn sliding_axis(&self, index: usize) -> Result<PoolAxis> {
        let dims = self.src.dims();
        let input = dims[2 + index];
        let kernel = self.option("kernel", Some(&self.size), index, 1)?.unwrap_or(1);
        let stride = self.option("stride", self.stride.as_deref(), index, 1)?.unwrap_or(kernel);
        let padding = self.option("padding", self.padding.as_deref(), index, 0)?.unwrap_or(0);
        let dilation = self.option("dilation", self.dilation.as_deref(), index, 1)?.unwrap_or(1);
        let may_dilate = dilation == 1 || self.kind == PoolKind::Max;
        ensure!(may_dilate, InvalidArgument, "dilation", "1 for an average", "{dilation}");
        let fits = padding <= kernel / 2;
        ensure!(fits, InvalidArgument, "padding", "at most half the kernel {kernel}", "{padding}");

        let padded = input + 2 * padding;
        let window = (kernel - 1).saturating_mul(dilation).saturating_add(1);
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        let last_start = (padded + overhang).checked_sub(window).ok_or_else(|| {
            error!(
                ShapeMismatch,
                "kernel", "one that fits in {dims:?} with its padding", "one of {window}"
            )
        })?;
        // A last window that starts after the input makes no output.
        let output = (last_start / stride + 1).min((input + padding).div_ceil(stride));
        Ok(PoolAxis {
            axis: Axis { input, output, kernel, stride, dilation, padding },
            adaptive: false,
            counted: self.counts_padding.then_some(padded),
        })
    }

    /// Checks the problem. The kernel has three spatial axes, of which the source's are the last.
    fn kernel(&self) -> Result<Pooling> {
        let dims = self.src.dims();
        ensure!(
            (3..=5).contains(&dims.len()) && !dims[1..].contains(&0),
            ShapeMismatch,
            "src",
            "dims [N, C] and 1 to 3 spatial ones, of which only N may be 0",
            "{dims:?}"
        );
        let mut axes = [PoolAxis { axis: Axis::ABSENT, adaptive: false, counted: None }; 3];
        for (index, axis) in axes[5 - dims.len()..].iter_mut().enumerate() {
            *axis = match self.kind {
                PoolKind::Adaptive => self.adaptive_axis(index)?,
                PoolKind::Max | PoolKind::Average => self.sliding_axis(index)?,
            };
        }
        let max = self.kind == PoolKind::Max;
        let size = &self.size;
        let taps = size.iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
        ensure!(
            !max || taps <= MAX_SIZE,
            TooLarge,
            "kernel",
            "at most {MAX_SIZE} taps",
            "{size:?}"
        );
        Ok(Pooling { batch: dims[0], channels: dims[1], axes, max })
    }
}

operation!(Pool);

impl Primitive for Pool {
    fn name(&self) -> &'static str {
        "pooling"
    }

    fn takes_quantized(&self, request: &Request) -> bool {
        request.pass == PassKind::Forward
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let src = &self.src;
        let mut kernel = self.kernel()?;
        let mut dst_dims = vec![kernel.batch, kernel.channels];
        dst_dims.extend(kernel.axes[5 - src.rank()..].iter().map(|pooled| pooled.axis.output));

        let is_global = self.kind == PoolKind::Adaptive && self.size.iter().all(|&size| size == 1);
        let has_bytes = |desc: &MemoryDesc| desc.dtype().byte_range().is_some();
        if is_global
            && !src.is_blocked()
            && !has_bytes(src)
            && planner
                .request
                .output_dtype
                .or(planner.request.dst.dtype())
                .is_none_or(DType::is_float)
            && (kernel.channels < LINE || src.is_channels_first())
        {
            // The vectors of a mean can run along the pixels.
            return Reduce::new(ReduceOp::Mean, src, Vec::from_iter(2..src.rank()))
                .negotiate(planner);
        }
        let (dst, mut layout) = planner.resolve_images(src, &dst_dims)?;
        if layout == ChannelLayout::First && !kernel.suits_channels_first() {
            layout = ChannelLayout::Last;
        }
        let native_src = MemoryDesc::of_images(src.dims(), src.dtype(), layout)?.widest_for(&dst);
        let native_dst = MemoryDesc::of_images(&dst_dims, src.dtype(), layout)?.widest_for(&dst);
        if let Some(block) = layout.block() {
            // Each block is a channels-last image of its own.
            kernel.batch *= kernel.channels.div_ceil(block);
            kernel.channels = block;
        }

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            for (name, desc) in [("src", &**src), ("dst", &dst)] {
                ensure!(
                    desc.dtype().is_float() || has_bytes(desc),
                    TypeMismatch,
                    name,
                    "a floating-point type, u8 or i8",
                    "{desc}"
                );
            }
            planner.input_of_any_type("src", src, &native_src)?;
            planner.output_of_any_type("dst", &dst, &native_dst)?;
            // A dilated window may miss the input, and then its maximum is not that of zeros.
            let padding = BlockPadding::new(cpu, &native_dst)?;
            return Ok(planner.finish(
                ScratchSize::default(),
                move |[src], [mut dst], resources| {
                    kernel.forward(cpu, src, dst.reborrow(), resources);
                    padding.clear(dst, resources);
                },
            ));
        }
        planner.input("src", src, &native_src)?.optional_if(!kernel.max);
        planner.input("diff_dst", &dst, &native_dst)?;
        planner.diff_src(src, &native_src)?;
        let scratch = kernel.scratch(native_src.dtype().for_kernels());
        Ok(planner.finish(scratch, move |[src, diff_dst], [diff_src], resources| {
            // An average does not read the source, but the kernel wants a slice of its type.
            let src = if kernel.max { src } else { diff_dst };
            kernel.backward(cpu, src, diff_dst, diff_src, resources)
        }))
    }
}

execute! {
    /// Computes `dst`.
    OpPlan<Pool, Forward>: fn(src: View<'_>, dst: ViewMut<'_>)
    inputs [src] outputs [dst]
}
execute! {
    /// Computes `diff_src`. Only a maximum needs `src`.
    OpPlan<Pool, Backward>: fn(src: Option<View<'_>>, diff_dst: View<'_>, diff_src: ViewMut<'_>)
    inputs [src, diff_dst] outputs [diff_src]
}
