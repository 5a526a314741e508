//! The table that an instruction set fills in, and that drivers call through.

use super::copy::{Converters, CopyFn, Mover};
use super::depthwise::{CorrelationTile, SlidingTile, flat, gather, rolling};
use super::gemm::{DotKernel, GemmKernel, lanes, pack};
use super::integer::{IntegerKernel, QuantizedPasses};
use super::{
    attention, cast, epilogue, extreme, map, norm, optimizer, pool, recurrent, reduce, remap,
    reverse, rotary, softmax, windows, winograd,
};
use crate::cpu::tuning::Tuning;
use crate::cpu::{Features, Processor};
use crate::format::DataType;
use crate::simd::{Backend, Stored};

/// All the microkernels of one instruction set.
pub struct Microkernels {
    /// What the processor must have.
    pub requires: Features,
    pub(crate) tuning: fn(&Processor) -> Tuning,
    /// The kernels that read each type, in the order of [`DataType::FLOATS`].
    pub types: [TypedKernels; DataType::FLOATS.len()],
    /// The tiles of the packed depthwise passes, with 1, 2, 3 and more accumulators.
    pub correlation: &'static [CorrelationTile],
    /// The tiles that multiply bytes.
    pub integer: IntegerKernel,
    pub(crate) quantized: QuantizedPasses,
    /// Copies that keep the bits, one for each size of element.
    pub(crate) movers: &'static [Mover],
    /// For f32 transpositions of at least a line each way, if the movers have shorter vectors.
    pub(crate) wide_transposer: Option<CopyFn>,
    pub(crate) passes: F32Passes,
}

/// The microkernels that read one data type.
pub struct TypedKernels {
    /// One for each format of weights of this type. The first has a K group of 1.
    pub gemm: &'static [GemmKernel],
    /// For products with few columns.
    pub dot: DotKernel,
    /// The same for an A of f32, unless that is this type.
    pub widening_dot: Option<DotKernel>,
    /// The sliding depthwise tiles of the forward and backward-data passes.
    pub sliding: &'static [SlidingTile],
    /// Those of the weight gradient.
    pub sliding_gradient: &'static [SlidingTile],
    pub(crate) converters: Converters,
    pub(crate) passes: TypedPasses,
}

/// The microkernels that have no tile to choose, and that work on f32 alone.
pub(crate) struct F32Passes {
    pub map: map::MapFn,
    pub map_constant_rows: map::rows::ConstantRowsFn,
    pub multiply_lanes: lanes::MultiplyLanesFn,
    pub scale_and_shift: epilogue::ScaleAndShiftFn,
    pub flat_depthwise: flat::FlatKernels,
    pub rolling_depthwise: rolling::RollingKernels,
    /// The same for less than a vector of channels.
    pub partial_rolling_depthwise: rolling::RollingKernels,
    pub winograd: winograd::FromPoints,
    pub optimizer: optimizer::Kernels,
    pub attention: attention::panel::Kernels,
    pub recurrent: recurrent::Kernels,
    pub remap_lanes: remap::SumTermsFn,
    pub reverse: reverse::ReverseFn,
    pub rotate: rotary::RotateFn,
    pub find_largest: extreme::LargestFn,
    /// Finds the copy from one type to another, if either is i64 or bool and there is a direct one.
    pub cast: fn(DataType, DataType) -> Option<CopyFn>,
}

impl F32Passes {
    pub const fn new<S: Backend>() -> F32Passes {
        F32Passes {
            map: map::kernel::<S>(),
            map_constant_rows: map::rows::kernel::<S>(),
            multiply_lanes: lanes::kernel::<S>(),
            scale_and_shift: epilogue::scale_and_shift_kernel::<S>(),
            flat_depthwise: flat::FlatKernels::new::<S>(),
            rolling_depthwise: rolling::RollingKernels::new::<S, false>(),
            partial_rolling_depthwise: rolling::RollingKernels::new::<S, true>(),
            winograd: winograd::FromPoints::new::<S>(),
            optimizer: optimizer::Kernels::new::<S>(),
            attention: attention::panel::Kernels::new::<S>(),
            recurrent: recurrent::Kernels::new::<S>(),
            remap_lanes: remap::terms_kernel::<S>(),
            reverse: reverse::kernel::<S>(),
            rotate: rotary::kernel::<S>(),
            find_largest: extreme::kernel::<S>(),
            cast: cast::kernel::<S>,
        }
    }
}

/// The microkernels that have no tile to choose, and that a type's converters are enough for.
pub(crate) struct TypedPasses {
    pub pack: pack::Kernels,
    pub copy_windows: windows::CopyWindowsFn,
    pub gather: gather::Kernels,
    pub winograd: winograd::ToPoints,
    pub combine: epilogue::CombineFn,
    pub store: epilogue::StoreFn,
    pub fold_rows: reduce::FoldRowsFn,
    pub fold_matrices: reduce::FoldMatricesFn,
    pub channel_norm: norm::channels::Kernels,
    pub layer_norm: norm::layer::Kernels,
    pub pool: pool::Kernels,
    pub softmax: softmax::Kernels,
    pub attend_row: attention::row::AttendFn,
    pub remap_spans: remap::SumSpansFn,
}

impl TypedPasses {
    pub const fn new<S: Backend, T: Stored<S>>() -> TypedPasses {
        TypedPasses {
            pack: pack::Kernels::new::<S, T>(),
            copy_windows: windows::kernel::<S, T>(),
            gather: gather::Kernels::new::<S, T>(),
            winograd: winograd::ToPoints::new::<S, T>(),
            combine: epilogue::combine_kernel::<S, T>(),
            store: epilogue::store_kernel::<S, T>(),
            fold_rows: reduce::kernel::<S, T>(),
            fold_matrices: reduce::matrices_kernel::<S, T>(),
            channel_norm: norm::channels::Kernels::new::<S, T>(),
            layer_norm: norm::layer::Kernels::new::<S, T>(),
            pool: pool::Kernels::new::<S, T>(),
            softmax: softmax::Kernels::new::<S, T>(),
            attend_row: attention::row::kernel::<S, T>(),
            remap_spans: remap::spans_kernel::<S, T>(),
        }
    }
}
