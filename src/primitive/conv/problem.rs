//! The problem as the user states it.

use super::Algorithm;

/// A convolution or deconvolution in 1 to 3 dimensions: its dims and geometry, with no types,
/// layouts or data. Mistakes are reported by [`dst_dims`](Self::dst_dims) and when planning.
///
/// ```
/// use anydnn::memory::{Buffer, DType};
/// use anydnn::primitive::Conv;
///
/// let conv = Conv::new([2, 32, 7, 7], [32, 1, 3, 3]).groups(32).padding([1, 1]);
/// let plan = conv.backward_data().dtype(DType::Bf16).activations("nhwc").plan()?;
/// assert_eq!(plan.weights_desc().tag(), "Abcde16a");
///
/// let weights = Buffer::from_values(plan.weights_desc(), &[1.0; 32 * 9])?;
/// let diff_dst = Buffer::from_values(plan.dst_desc(), &[1.0; 2 * 32 * 49])?;
/// let mut diff_src = Buffer::zeros(plan.src_desc())?;
/// plan.execute(diff_dst.view(), weights.view(), diff_src.view_mut())?;
/// assert_eq!(diff_src.view().get([0, 0, 0, 0])?, 4.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv {
    pub(crate) transposed: bool,
    pub(crate) src: Vec<usize>,
    pub(crate) weights: Vec<usize>,
    pub(crate) groups: Option<usize>,
    pub(crate) stride: Option<Vec<usize>>,
    pub(crate) dilation: Option<Vec<usize>>,
    /// Before each axis, and after it.
    pub(crate) padding: Option<[Vec<usize>; 2]>,
    pub(crate) output_padding: Option<Vec<usize>>,
    pub(crate) algorithm: Algorithm,
}

impl Conv {
    /// A convolution (a cross-correlation) of a source `[N, IC, spatial…]`. The weights are
    /// `[OC, IC/G, kernel…]`, or with a group axis `[G, OC/G, IC/G, kernel…]`.
    pub fn new(src_dims: impl AsRef<[usize]>, weights_dims: impl AsRef<[usize]>) -> Conv {
        Conv {
            transposed: false,
            src: src_dims.as_ref().into(),
            weights: weights_dims.as_ref().into(),
            groups: None,
            stride: None,
            dilation: None,
            padding: None,
            output_padding: None,
            algorithm: Algorithm::Auto,
        }
    }

    /// A deconvolution (a transposed convolution). The dims are as for [`new`](Self::new): `OC`
    /// always counts the destination's channels.
    ///
    /// PyTorch stores these weights as `[IC, OC/G, kernel…]`. That memory is the layout `iohw`, or
    /// with groups `giohw`; no tap is flipped.
    ///
    /// ```
    /// use anydnn::primitive::Conv;
    ///
    /// let up = Conv::transposed([1, 16, 8, 8], [4, 16, 3, 3]).stride([2, 2]).padding([1, 1]);
    /// assert_eq!(up.output_padding([1, 1]).dst_dims()?, [1, 4, 16, 16]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn transposed(src_dims: impl AsRef<[usize]>, weights_dims: impl AsRef<[usize]>) -> Conv {
        Conv { transposed: true, ..Conv::new(src_dims, weights_dims) }
    }

    /// The number of groups. The default is the weights' group axis, or 1.
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups: Some(groups), ..self }
    }

    /// The stride along each spatial axis. The default is 1.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Conv {
        Conv { stride: Some(stride.as_ref().into()), ..self }
    }

    /// The distance between taps along each spatial axis. The default, 1, is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Conv {
        Conv { dilation: Some(dilation.as_ref().into()), ..self }
    }

    /// The zeros on both sides of each spatial axis; for a deconvolution, what is cut from both
    /// sides of the destination. The default is 0.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Conv {
        self.padding_per_side(&padding, &padding)
    }

    /// Like [`padding`](Self::padding), with different amounts before and after each axis.
    pub fn padding_per_side(self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Conv {
        Conv { padding: Some([before.as_ref().into(), after.as_ref().into()]), ..self }
    }

    /// For a deconvolution, how much to add at the end of each spatial axis of the destination.
    /// It must be below the stride or the dilation. The default is 0.
    pub fn output_padding(self, output_padding: impl AsRef<[usize]>) -> Conv {
        Conv { output_padding: Some(output_padding.as_ref().into()), ..self }
    }

    /// The algorithm of every pass. The default is [`Algorithm::Auto`].
    ///
    /// ```
    /// use anydnn::primitive::{Algorithm, Conv};
    ///
    /// let conv = Conv::new([1, 8, 9, 9], [8, 8, 3, 3]).algorithm(Algorithm::Winograd);
    /// assert_eq!(conv.forward().plan()?.algorithm(), Algorithm::Winograd);
    /// assert!(conv.stride([2, 2]).forward().plan().is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn algorithm(self, algorithm: Algorithm) -> Conv {
        Conv { algorithm, ..self }
    }

    /// What errors and the log call it.
    pub(in crate::primitive) fn primitive_name(&self) -> &'static str {
        if self.transposed { "deconvolution" } else { "convolution" }
    }
}
