//! Pooling layers.

use super::{Layer, Module, PerAxis, Visitor};
use crate::autograd::ops::pool::{Pooling, Windows};
use crate::{Result, Tensor};

macro_rules! aliases {
    ($layer:ident: $one:ident $two:ident $three:ident) => {
        #[doc = concat!("[`", stringify!($layer), "`] over `[N, C, W]`.")]
        pub type $one = $layer<1>;
        #[doc = concat!("[`", stringify!($layer), "`] over `[N, C, H, W]`.")]
        pub type $two = $layer<2>;
        #[doc = concat!("[`", stringify!($layer), "`] over `[N, C, D, H, W]`.")]
        pub type $three = $layer<3>;
    };
}
pub(super) use aliases;

aliases!(MaxPoolNd: MaxPool1d MaxPool2d MaxPool3d);
aliases!(AvgPoolNd: AvgPool1d AvgPool2d AvgPool3d);
aliases!(AdaptiveAvgPoolNd: AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d);

#[derive(Clone, Copy, Debug)]
struct WindowOptions<const D: usize> {
    kernel: [usize; D],
    stride: [usize; D],
    padding: [usize; D],
    ceil_mode: bool,
}

impl<const D: usize> WindowOptions<D> {
    fn new(kernel: [usize; D]) -> Self {
        WindowOptions { kernel, stride: kernel, padding: [0; D], ceil_mode: false }
    }

    fn to_windows(self) -> Windows {
        Windows {
            kernel: self.kernel.into(),
            stride: Some(self.stride.into()),
            padding: Some(self.padding.into()),
            ceil_mode: self.ceil_mode,
        }
    }
}

macro_rules! window_methods {
    () => {
        /// The distance between windows. The default is the kernel.
        pub fn stride(mut self, stride: impl PerAxis<D>) -> Self {
            self.windows.stride = stride.per_axis();
            self
        }

        /// The padding on both sides. The default is 0.
        pub fn padding(mut self, padding: impl PerAxis<D>) -> Self {
            self.windows.padding = padding.per_axis();
            self
        }

        /// Whether a last window that reaches past the padding makes an output too. The default is no.
        pub fn ceil_mode(mut self, ceil_mode: bool) -> Self {
            self.windows.ceil_mode = ceil_mode;
            self
        }
    };
}

/// The largest of each window.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::nn::{AdaptiveAvgPool2d, AvgPool2d, MaxPool2d, Layer, Sequential};
///
/// let pools = Sequential::new().then(MaxPool2d::new(3).stride(2).padding(1)).then(AvgPool2d::new(2));
/// let pooled = pools.forward(&Tensor::ones([1, 3, 16, 16])?)?;
/// assert_eq!(pooled.dims(), [1, 3, 4, 4]);
/// assert_eq!(AdaptiveAvgPool2d::new(1).forward(&pooled)?.dims(), [1, 3, 1, 1]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MaxPoolNd<const D: usize> {
    windows: WindowOptions<D>,
    dilation: [usize; D],
}

impl<const D: usize> MaxPoolNd<D> {
    /// Windows of this size.
    pub fn new(kernel: impl PerAxis<D>) -> Self {
        MaxPoolNd { windows: WindowOptions::new(kernel.per_axis()), dilation: [1; D] }
    }

    window_methods!();

    /// The distance between taps. The default, 1, is dense.
    pub fn dilation(self, dilation: impl PerAxis<D>) -> Self {
        MaxPoolNd { dilation: dilation.per_axis(), ..self }
    }
}

impl<const D: usize> Layer for MaxPoolNd<D> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pool(Pooling::Max {
            windows: self.windows.to_windows(),
            dilation: Some(self.dilation.into()),
        })
    }
}

impl<const D: usize> Module for MaxPoolNd<D> {
    fn visit(&self, _: &mut Visitor) {}
}

/// The average of each window. [`MaxPoolNd`] has an example.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AvgPoolNd<const D: usize> {
    windows: WindowOptions<D>,
    counts_padding: bool,
}

impl<const D: usize> AvgPoolNd<D> {
    /// Windows of this size.
    pub fn new(kernel: impl PerAxis<D>) -> Self {
        AvgPoolNd { windows: WindowOptions::new(kernel.per_axis()), counts_padding: true }
    }

    window_methods!();

    /// Whether an average counts the padding. The default is yes.
    pub fn count_include_pad(self, counts_padding: bool) -> Self {
        AvgPoolNd { counts_padding, ..self }
    }
}

impl<const D: usize> Layer for AvgPoolNd<D> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pool(Pooling::Average {
            windows: self.windows.to_windows(),
            counts_padding: self.counts_padding,
        })
    }
}

impl<const D: usize> Module for AvgPoolNd<D> {
    fn visit(&self, _: &mut Visitor) {}
}

/// Averages that bring any input to one size. [`MaxPoolNd`] has an example.
#[derive(Clone, Copy, Debug)]
pub struct AdaptiveAvgPoolNd<const D: usize>([usize; D]);

impl<const D: usize> AdaptiveAvgPoolNd<D> {
    /// Outputs of this size.
    pub fn new(output: impl PerAxis<D>) -> Self {
        AdaptiveAvgPoolNd(output.per_axis())
    }
}

impl<const D: usize> Layer for AdaptiveAvgPoolNd<D> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.adaptive_avg_pool(self.0)
    }
}

impl<const D: usize> Module for AdaptiveAvgPoolNd<D> {
    fn visit(&self, _: &mut Visitor) {}
}
