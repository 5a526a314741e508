//! The attributes that a caller gives a convolution.

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::primitive::{Algorithm, Conv, PadMode};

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
    pub(crate) is_same: bool,
    pub(crate) padding_mode: Option<PadMode>,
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
        ConvOptions { padding: Some(padding), is_same: false, ..self }
    }

    /// The padding that keeps the input's size: PyTorch's `same`. If it is odd, more goes after. With a stride
    /// it is TensorFlow's, which makes the size the input's over the stride, rounded up.
    pub fn same_padding(self) -> Self {
        ConvOptions { padding: None, is_same: true, ..self }
    }

    /// What the padding holds, in place of zeros. A transposed convolution takes neither this nor
    /// [`same_padding`](Self::same_padding).
    pub fn padding_mode(self, mode: PadMode) -> Self {
        ConvOptions { padding_mode: (mode != PadMode::Constant(0.0)).then_some(mode), ..self }
    }

    /// Whether the padding is more than a number of zeros on each side.
    pub(crate) fn has_special_padding(&self) -> bool {
        self.is_same || self.padding_mode.is_some()
    }

    /// An input and options that give the same result with plain padding.
    pub(super) fn with_plain_padding(
        &self,
        input: &Tensor,
        weight: &[usize],
    ) -> Result<(Tensor, ConvOptions)> {
        let mut plain = ConvOptions { is_same: false, padding_mode: None, ..self.clone() };
        let sizes = input.dims().get(2..).unwrap_or_default();
        if self.is_same {
            let option = |values: &Option<Vec<usize>>, axis: usize| {
                values.as_ref().and_then(|values| values.get(axis)).map_or(1, |&value| value.max(1))
            };
            let totals = sizes.iter().zip(weight.iter().skip(2)).enumerate().map(
                |(axis, (&size, &kernel))| {
                    let last_window = size.saturating_sub(1) % option(&self.stride, axis);
                    kernel
                        .saturating_sub(1)
                        .saturating_mul(option(&self.dilation, axis))
                        .saturating_sub(last_window)
                },
            );
            let (before, after) = totals.map(|total| (total / 2, total - total / 2)).unzip();
            plain.padding = Some(Padding { before, after });
        }
        // A mistake in the number of axes is left for the convolution to report.
        let fits = |padding: &mut Padding| {
            self.padding_mode.is_some()
                && [padding.before.len(), padding.after.len()] == [sizes.len(); 2]
        };
        match (self.padding_mode, plain.padding.take_if(fits)) {
            (Some(mode), Some(Padding { before, after })) => {
                let amounts =
                    before.iter().zip(&after).rev().flat_map(|(&before, &after)| [before, after]);
                let amounts =
                    Vec::from_iter(amounts.map(|amount| amount.try_into().unwrap_or(isize::MAX)));
                Ok((input.pad(amounts, mode)?, plain))
            }
            _ => Ok((input.clone(), plain)),
        }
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
