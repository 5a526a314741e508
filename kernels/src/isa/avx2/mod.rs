//! AVX2 with FMA and F16C: 16 registers of 8 lanes, and optionally VNNI.

mod convert;
mod integers;
mod vector;

use crate::cpu::{Features, tuning};
use crate::format::Bits16;
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::micro::copy::{Converters, Mover};
use crate::micro::depthwise::{correlation_tiles, sliding_tiles};
use crate::micro::gemm::{dot_kernel, gemm_kernel};
use crate::micro::integer::{IntegerKernel, QuantizedPasses, integer_tiles};
use crate::micro::multiply::Widening;
use crate::micro::{F32Passes, Microkernels, TypedKernels, TypedPasses};
use crate::simd::Stored;
use integers::{Vnni, Words};
use vector::Avx2;

pub(super) const F32_CONVERTERS: Converters = Converters::new::<Avx2, f32>();
pub(super) const BF16_CONVERTERS: Converters = Converters::new::<Avx2, Bf16>();
pub(super) const F16_CONVERTERS: Converters = Converters::new::<Avx2, F16>();
pub(super) const MOVERS: &[Mover] = &[Mover::new::<Avx2, f32>(), Mover::new::<Avx2, Bits16>()];

const F32: TypedKernels = TypedKernels {
    gemm: &[gemm_kernel! {
        Avx2, Widening<f32>, main_vectors: 2;
        Strided:          [1 2 3 4 5 6] x 1, [1 2 3 4 5 6] x 2, [1 2 3 4] x 3, [1] x 8;
        UnitPrefetching:  [6] x 1, [6] x 2, [4] x 3;
        Unit:             [6] x 2, [4] x 3;
        AdjacentRows:     [6] x 1, [6] x 2, [4] x 3;
        PackedB:          [6] x 1, [6] x 2, [4] x 3;
    }],
    dot: dot_kernel!(Avx2, f32, f32; [1 2 4] x 1, [1 2 4] x 2, [1 2 4] x 3),
    widening_dot: None,
    sliding: sliding_tiles! {
        Avx2, f32, Data;
        1 / 1: [7 4 2], 2 / 1: [7 4 2], 3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4],
        3 / 2: [7 4 2], 5 / 2: [7 4], 2 / 2: [4], 4 / 2: [4]
    },
    sliding_gradient: sliding_tiles! {
        Avx2, f32, Gradient;
        3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4], 3 / 2: [7 4 2], 5 / 2: [7 4],
        1 / 1: [4], 2 / 2: [4], 4 / 2: [4]
    },
    converters: F32_CONVERTERS,
    passes: TypedPasses::new::<Avx2, f32>(),
};

const fn narrow_kernels<T: Stored<Avx2>>() -> TypedKernels {
    TypedKernels {
        // Widening takes the last of the 16 registers, so with prefetching a tile would spill.
        gemm: const {
            &[gemm_kernel! {
                Avx2, Widening<T>, main_vectors: 2;
                Strided:  [1 2 4 6] x 1, [1 2 4 6] x 2, [1 2 4] x 3, [1] x 8;
                Unit:     [6] x 1, [6] x 2, [4] x 3;
            }]
        },
        dot: dot_kernel!(Avx2, T, T; [1 4] x 1, [1 4] x 2, [1 2 4] x 3),
        widening_dot: Some(dot_kernel!(Avx2, f32, T; [1] x 1, [1] x 2, [1 4] x 3)),
        sliding: sliding_tiles! {
            Avx2, T, Data;
            1 / 1: [7 4], 2 / 1: [7 4], 3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4],
            5 / 2: [7 4], 4 / 2: [4]
        },
        sliding_gradient: sliding_tiles! {
            Avx2, T, Gradient;
            3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [7 4]
        },
        converters: Converters::new::<Avx2, T>(),
        passes: TypedPasses::new::<Avx2, T>(),
    }
}

const KERNELS: Microkernels = Microkernels {
    requires: Features::AVX2,
    tuning: tuning::eight_lanes,
    types: [F32, narrow_kernels::<Bf16>(), narrow_kernels::<F16>()],
    correlation: correlation_tiles!(Avx2; 1 2 3 4 5 6 7),
    integer: IntegerKernel::new::<Avx2, Words<i8>>(
        integer_tiles!(Avx2, Words<i8>; [1 4 8] x 1, [1 2 4 6] x 2),
    )
    .or_widened(integer_tiles!(Avx2, Words<i16>; [1 4 8 12] x 1, [1 2 4 6] x 2)),
    quantized: QuantizedPasses::new::<Avx2>(),
    movers: MOVERS,
    wide_transposer: None,
    passes: F32Passes::new::<Avx2>(),
};

pub(super) static TABLE: Microkernels = KERNELS;

pub(super) static TABLE_WITH_VNNI: Microkernels = Microkernels {
    requires: Features::AVX2_VNNI,
    integer: IntegerKernel::with_quads::<Avx2, Vnni>(
        integer_tiles!(Avx2, Vnni; [1 4 8 12] x 1, [1 2 4 6] x 2),
    ),
    ..KERNELS
};
