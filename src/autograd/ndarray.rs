//! Conversions between tensors and `ndarray`'s arrays.

use ndarray::{Array, ArrayD, ArrayView, Dimension};

use super::graph::Tensor;
use super::values::Scalar;
use crate::error::{Error, Result, error, try_collect};

/// An array in the standard layout gives up its memory, and any other is copied.
///
/// ```
/// use anydnn::Tensor;
/// use ndarray::{Array2, array};
///
/// let tensor = Tensor::try_from(array![[1.0f32, 2.0], [3.0, 4.0]])?;
/// assert_eq!(Array2::<f32>::try_from(&tensor.transpose(0, 1)?)?, array![[1.0, 3.0], [2.0, 4.0]]);
/// # Ok::<(), anydnn::Error>(())
/// ```
impl<T: Scalar, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Tensor> {
        if !array.is_standard_layout() {
            return array.view().try_into();
        }
        let dims = array.shape().to_vec();
        let len = array.len();
        // An array that has been sliced in place has more memory than elements.
        let (mut values, offset) = array.into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        values.truncate(len);
        Tensor::from_vec(dims, values)
    }
}

/// The elements are copied.
impl<T: Scalar, D: Dimension> TryFrom<ArrayView<'_, T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: ArrayView<'_, T, D>) -> Result<Tensor> {
        Tensor::from_vec(array.shape(), try_collect("values", array.iter().copied())?)
    }
}

/// The elements are converted as by [`Tensor::to_vec`]. It fails if the array has another rank.
impl<T: Scalar, D: Dimension> TryFrom<&Tensor> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Array<T, D>> {
        let dims = tensor.dims();
        let rank = D::NDIM.unwrap_or(dims.len());
        ArrayD::from_shape_vec(dims, tensor.to_vec()?)
            .and_then(ArrayD::into_dimensionality)
            .map_err(|_| error!(ShapeMismatch, "tensor", "{rank} axes", "{dims:?}"))
    }
}
