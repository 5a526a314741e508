//! Softmax and its logarithm.

use anydnn_kernels::{ScratchSize, softmax};

use super::Backward;
use super::plan::{Core, Setup, Stage, execute, operation};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::Forward;

/// Softmax, or its logarithm, along one axis. It is fastest if that axis is innermost.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Softmax;
///
/// let desc = MemoryDesc::row_major([1, 2], DType::F32)?;
/// let (softmax, mut dst, mut diff_src) = (Softmax::new(&desc, 1), [0.0f32; 2], [0.0f32; 2]);
/// softmax.forward().plan()?.execute(View::new(&desc, &[7.0f32; 2])?, ViewMut::new(&desc, &mut dst)?)?;
/// assert_eq!(dst, [0.5, 0.5]);
///
/// let (dst, diff_dst) = (View::new(&desc, &dst)?, View::new(&desc, &[1.0f32, 0.0])?);
/// softmax.backward().plan()?.execute(dst, diff_dst, ViewMut::new(&desc, &mut diff_src)?)?;
/// assert_eq!(diff_src, [0.25, -0.25]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Softmax {
    src: AsWritten,
    axis: usize,
    log: bool,
}

operation!(Softmax, "softmax");

impl Softmax {
    /// Softmax along `axis` of a source in any layout.
    pub fn new(src: &MemoryDesc, axis: usize) -> Softmax {
        Softmax { src: src.into(), axis, log: false }
    }

    /// Its logarithm.
    pub fn log(src: &MemoryDesc, axis: usize) -> Softmax {
        Softmax { log: true, ..Softmax::new(src, axis) }
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (&Softmax { ref src, axis, log }, cpu, dims) = (self, setup.cpu, self.src.dims());
        ensure!(axis < dims.len(), InvalidArgument, "axis", "one of {dims:?}", "{axis}");
        let native = MemoryDesc::ordered(
            dims,
            src.dtype(),
            src.order().filter(|&other| other != axis).chain([axis]),
            &[],
        )?;
        let kernel = softmax::Softmax {
            rows: src.element_count() / dims[axis].max(1),
            len: dims[axis],
            log,
        };
        let dst = setup.resolve_dst(&native)?;
        let wide = native.widest_for(&dst);
        if setup.stage() == Stage::Forward {
            setup.input("src", src, &wide)?.output("dst", &dst, &wide)?;
            return setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
                kernel.forward(cpu, inputs[0], outputs[0].reborrow(), resources)
            });
        }
        setup
            .input("dst", &dst, &wide)?
            .input("diff_dst", &dst, &wide)?
            .diff_src(&src.densified()?, &wide)?;
        setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
            kernel.backward(cpu, [inputs[0], inputs[1]], outputs[0].reborrow(), resources)
        })
    }
}

execute! {
    /// Computes `dst`.
    Softmax, Forward, (src: View<'_>, dst: ViewMut<'_>), |_| [Some(src)], [Some(dst)]
}
execute! {
    /// Computes `diff_src` from the destination and its gradient, which share a layout.
    Softmax, Backward, (dst: View<'_>, diff_dst: View<'_>, diff_src: ViewMut<'_>),
    |_| [Some(dst), Some(diff_dst)], [Some(diff_src)]
}
