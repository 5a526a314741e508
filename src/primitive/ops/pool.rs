//! Pooling.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::conv::Axis;
use anydnn_kernels::pool::{PoolAxis, Pooling};

use super::Backward;
use super::plan::{Core, Setup, Stage, execute, operation};
use crate::error::{Result, ensure, error};
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::Forward;

/// The largest kernel, stride, dilation or adaptive size, and the most taps in a maximum's window.
const MAX_SIZE: usize = 1 << 24;

/// Pooling of a source `[N, C, spatial…]` in 1 to 3 dimensions, with PyTorch's rules. It works in
/// channels-last.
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
    kind: Kind,
    /// The kernel, or an adaptive pool's output.
    size: Vec<usize>,
    stride: Option<Vec<usize>>,
    padding: Option<Vec<usize>>,
    dilation: Option<Vec<usize>>,
    ceil_mode: bool,
    counts_padding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Max,
    Average,
    Adaptive,
}

operation!(Pool, "pooling");

impl Pool {
    fn of(kind: Kind, src: &MemoryDesc, size: &[usize]) -> Pool {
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
        Pool::of(Kind::Max, src, kernel.as_ref())
    }

    /// The average of each window.
    pub fn average(src: &MemoryDesc, kernel: impl AsRef<[usize]>) -> Pool {
        Pool::of(Kind::Average, src, kernel.as_ref())
    }

    /// Averages of windows that share the source evenly between the `output` positions. It takes no
    /// other option.
    pub fn adaptive_average(src: &MemoryDesc, output: impl AsRef<[usize]>) -> Pool {
        Pool::of(Kind::Adaptive, src, output.as_ref())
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

    fn axis(&self, index: usize) -> Result<PoolAxis> {
        let (rank, input) = (self.src.rank() - 2, self.src.dims()[2 + index]);
        let option = |name: &'static str,
                      values: Option<&Vec<usize>>,
                      least: usize,
                      default: usize| match values {
            None => Ok(default),
            Some(values) if values.len() == rank && (least..=MAX_SIZE).contains(&values[index]) => {
                Ok(values[index])
            }
            Some(values) => Err(error!(
                InvalidArgument,
                name, "{rank} value(s) from {least} to {MAX_SIZE}", "{values:?}"
            )),
        };
        if self.kind == Kind::Adaptive {
            let plain = self.stride.is_none() && self.padding.is_none() && self.dilation.is_none();
            ensure!(
                plain,
                InvalidArgument,
                "options",
                "none for an adaptive pool",
                "a stride, padding or dilation"
            );
            ensure!(input as u64 >> 36 == 0, TooLarge, "src", "axes below 2^36", "{input}");
            let output = option("output", Some(&self.size), 1, 1)?;
            return Ok(PoolAxis {
                axis: Axis { input, output, ..Axis::ABSENT },
                adaptive: true,
                counted: None,
            });
        }
        let kernel = option("kernel", Some(&self.size), 1, 1)?;
        let (stride, padding) = (
            option("stride", self.stride.as_ref(), 1, kernel)?,
            option("padding", self.padding.as_ref(), 0, 0)?,
        );
        let dilation = option("dilation", self.dilation.as_ref(), 1, 1)?;
        ensure!(
            dilation == 1 || self.kind == Kind::Max,
            InvalidArgument,
            "dilation",
            "1 for an average",
            "{dilation}"
        );
        ensure!(
            padding <= kernel / 2,
            InvalidArgument,
            "padding",
            "at most half the kernel {kernel}",
            "{padding}"
        );
        let (padded, window) =
            (input + 2 * padding, (kernel - 1).saturating_mul(dilation).saturating_add(1));
        let Some(room) = (padded + if self.ceil_mode { stride - 1 } else { 0 }).checked_sub(window)
        else {
            let dims = self.src.dims();
            return Err(error!(
                ShapeMismatch,
                "kernel", "one that fits in {dims:?} with its padding", "one of {window}"
            ));
        };
        // A last window that starts after the input makes no output.
        let output = (room / stride + 1).min((input + padding).div_ceil(stride));
        Ok(PoolAxis {
            axis: Axis { input, output, kernel, stride, dilation, padding },
            adaptive: false,
            counted: self.counts_padding.then_some(padded),
        })
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (src, cpu, dims) = (&*self.src, setup.cpu, self.src.dims());
        let fits = (3..=5).contains(&dims.len()) && !dims[1..].contains(&0);
        ensure!(
            fits,
            ShapeMismatch,
            "src",
            "dims [N, C] and 1 to 3 spatial ones, of which only N may be 0",
            "{dims:?}"
        );
        let (mut axes, mut dst_dims) = (
            [PoolAxis { axis: Axis::ABSENT, adaptive: false, counted: None }; 3],
            dims[..2].to_vec(),
        );
        for (index, axis) in axes[5 - dims.len()..].iter_mut().enumerate() {
            *axis = self.axis(index)?;
            dst_dims.push(axis.axis.output);
        }
        let (kernel, size) = (
            Pooling { batch: dims[0], channels: dims[1], axes, max: self.kind == Kind::Max },
            &self.size,
        );
        let taps = size.iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
        ensure!(
            !kernel.max || taps <= MAX_SIZE,
            TooLarge,
            "kernel",
            "at most {MAX_SIZE} taps",
            "{size:?}"
        );
        let pooled = MemoryDesc::channels_last(&dst_dims, src.dtype())?;
        let dst = setup.resolve_dst(&pooled)?;
        let (whole, pooled) = (
            MemoryDesc::channels_last(dims, src.dtype())?.widest_for(&dst),
            pooled.widest_for(&dst),
        );
        if setup.stage() == Stage::Forward {
            setup.input("src", src, &whole)?.output("dst", &dst, &pooled)?;
            return setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
                kernel.forward(cpu, inputs[0], outputs[0].reborrow(), resources)
            });
        }
        setup
            .input("src", src, &whole)?
            .optional(!kernel.max)
            .input("diff_dst", &dst, &pooled)?
            .diff_src(src, &whole)?;
        setup.finish(kernel.scratch(whole.dtype().kind()), move |inputs, outputs, resources| {
            kernel.backward(
                cpu,
                [inputs[usize::from(!kernel.max)], inputs[1]],
                outputs[0].reborrow(),
                resources,
            )
        })
    }
}

execute! {
    /// Computes `dst`.
    Pool, Forward, (src: View<'_>, dst: ViewMut<'_>), |_| [Some(src)], [Some(dst)]
}
execute! {
    /// Computes `diff_src`. Only a maximum needs `src`.
    Pool, Backward, (src: Option<View<'_>>, diff_dst: View<'_>, diff_src: ViewMut<'_>),
    |_| [src, Some(diff_dst)], [Some(diff_src)]
}
