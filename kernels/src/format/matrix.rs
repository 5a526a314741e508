//! The layouts of a matrix product's operands.

use super::data_type::DataType;

/// The strides of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// From one row to the next.
    pub row: usize,
    /// From one column to the next.
    pub column: usize,
}

impl Strides {
    #[inline]
    pub(crate) fn at(self, row: usize, column: usize) -> usize {
        row * self.row + column * self.column
    }

    /// The strides of the transpose.
    #[inline]
    pub fn transposed(self) -> Strides {
        Strides { row: self.column, column: self.row }
    }
}

/// How a GEMM kernel takes B: in zero-padded panels of 16 columns, as
/// `[n / 16][k / k_group][16][k_group]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightFormat {
    /// The element type.
    pub dtype: DataType,
    /// How many neighbours along K share a 32-bit lane, because one instruction multiplies them all
    /// and adds the products: 2 for `vdpbf16ps`, and 1 for an FMA.
    pub k_group: usize,
}

impl WeightFormat {
    /// Panels of `dtype` for an FMA.
    pub const fn ungrouped(dtype: DataType) -> WeightFormat {
        WeightFormat { dtype, k_group: 1 }
    }
}
