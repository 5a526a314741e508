//! The attributes that a caller gives a convolution.

use crate::primitive::{Algorithm, Conv};

/// The options of [`Tensor::conv`] and [`Tensor::conv_transpose`]. Each list has a value for each
/// spatial axis, and the defaults are those of a [`Conv`].
///
/// ```
/// use anydnn::{Tensor, autograd::ConvOptions};
///
/// let options = ConvOptions::new().stride([2, 2]).padding([1, 1]).groups(8);
/// let (x, weight) = (Tensor::ones([1, 8, 9, 9])?, Tensor::ones([8, 1, 3, 3])?);
/// let y = x.conv(&weight, None, &options)?;
/// assert_eq!(y.dims(), [1, 8, 5, 5]);
/// assert_eq!(y.conv_transpose(&weight, None, &options)?.dims(), x.dims());
/// # Ok::<(), anydnn::Error>(())
/// ```
///
/// [`Tensor::conv`]: crate::Tensor::conv
/// [`Tensor::conv_transpose`]: crate::Tensor::conv_transpose
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConvOptions {
    pub(crate) stride: Option<Vec<usize>>,
    pub(crate) padding: Option<Padding>,
    pub(crate) dilation: Option<Vec<usize>>,
    pub(crate) output_padding: Option<Vec<usize>>,
    pub(crate) groups: Option<usize>,
    pub(crate) algorithm: Option<Algorithm>,
}

#[derive(Clone, Debug)]
pub(crate) struct Padding {
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        ConvOptions::default()
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        ConvOptions { stride: Some(stride.as_ref().into()), ..self }
    }

    /// The zeros on both sides.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        self.padding_per_side(&padding, &padding)
    }

    /// Different amounts before and after.
    pub fn padding_per_side(self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Self {
        let padding = Padding { before: before.as_ref().into(), after: after.as_ref().into() };
        ConvOptions { padding: Some(padding), ..self }
    }

    /// The distance between taps; 1 is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        ConvOptions { dilation: Some(dilation.as_ref().into()), ..self }
    }

    /// What a transposed convolution adds at the end of each axis.
    pub fn output_padding(self, output_padding: impl AsRef<[usize]>) -> Self {
        ConvOptions { output_padding: Some(output_padding.as_ref().into()), ..self }
    }

    /// The number of groups.
    pub fn groups(self, groups: usize) -> Self {
        ConvOptions { groups: Some(groups), ..self }
    }

    /// How to multiply.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        ConvOptions { algorithm: Some(algorithm), ..self }
    }

    /// `problem` with those of the options that have been set.
    pub(super) fn configure(&self, mut problem: Conv) -> Conv {
        if let Some(stride) = &self.stride {
            problem = problem.stride(stride);
        }
        if let Some(Padding { before, after }) = &self.padding {
            problem = problem.padding_per_side(before, after);
        }
        if let Some(dilation) = &self.dilation {
            problem = problem.dilation(dilation);
        }
        if let Some(output_padding) = &self.output_padding {
            problem = problem.output_padding(output_padding);
        }
        if let Some(groups) = self.groups {
            problem = problem.groups(groups);
        }
        if let Some(algorithm) = self.algorithm {
            problem = problem.algorithm(algorithm);
        }
        problem
    }
}
