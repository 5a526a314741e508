//! The microkernels of layers with quantized weights. Wide tiles scale their sums and store the commonest types of output
//! themselves. Otherwise they leave exact sums in the first-level cache, and `finish` takes them from there.

pub(crate) mod depthwise;
mod dot;
pub(crate) mod finish;
mod kernel;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) mod matrix;
pub(crate) mod operand;
mod tile;
pub(crate) mod widening;

use super::copy::Converters;
use super::pool;
use crate::format::DataType;
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::simd::{Backend, Stored};
use finish::FinishFn;
pub(crate) use kernel::integer_tiles;
pub use kernel::{IntegerKernel, IntegerTile};
pub(crate) use tile::finishes_in_tiles;
pub use tile::{IntegerTiles, QUAD, ResultRows, STREAMING_ROWS};

/// The microkernels that do not depend on how integers are multiplied.
pub(crate) struct QuantizedPasses {
    /// In the order of [`DataType::QUANTIZED`].
    pub converters: [Converters; DataType::QUANTIZED.len()],
    /// For each of [`DataType::FLOATS`], and then of those.
    pub finish: [FinishFn; DataType::FLOATS.len() + DataType::QUANTIZED.len()],
    pub pool_u8: pool::ForwardFn,
    pub pool_i8: pool::ForwardFn,
    pub operand: operand::Kernels,
    pub widening: widening::Kernels,
    /// With one tap in each lane, as f32.
    pub depthwise: depthwise::Kernels,
}

impl QuantizedPasses {
    pub const fn new<S: Backend>() -> QuantizedPasses
    where
        Bf16: Stored<S>,
        F16: Stored<S>,
        u8: Stored<S>,
        i8: Stored<S>,
        i32: Stored<S>,
    {
        QuantizedPasses {
            converters: [
                Converters::of_rows::<S, u8>(),
                Converters::of_rows::<S, i8>(),
                Converters::of_rows::<S, i32>(),
            ],
            finish: [
                finish::kernel::<S, f32>(),
                finish::kernel::<S, Bf16>(),
                finish::kernel::<S, F16>(),
                finish::kernel::<S, u8>(),
                finish::kernel::<S, i8>(),
                finish::kernel::<S, i32>(),
            ],
            pool_u8: pool::forward_kernel::<S, u8>(),
            pool_i8: pool::forward_kernel::<S, i8>(),
            operand: operand::Kernels::new::<S>(),
            widening: widening::Kernels::new::<S>(),
            depthwise: depthwise::Kernels::of_floats::<S>(),
        }
    }
}
