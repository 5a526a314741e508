//! NEON: 32 registers of 4 lanes, used in pairs, and optionally the dot products of bytes.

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
use integers::{Dot, Pairs};
use vector::Neon;

// The main tile is 4 by 16. Its 16 accumulators keep four pipes with a latency of four busy, and leave room for four
// steps of each row of A.

const F32: TypedKernels = TypedKernels {
    gemm: &[gemm_kernel! {
        Neon, Widening<f32>, main_vectors: 2;
        Strided:          [1 2 4 6] x 1, [1 2 3 4] x 2, [1] x 8;
        UnitPrefetching:  [6] x 1, [4] x 2;
        Unit:             [4] x 2;
        AdjacentRows:     [6] x 1, [4] x 2;
        PackedB:          [6] x 1, [4] x 2;
    }],
    dot: dot_kernel!(Neon, f32, f32; [1 2 4] x 1, [1 2 4] x 2, [1 2 3] x 3),
    widening_dot: None,
    sliding: sliding_tiles! {
        Neon, f32, Data;
        1 / 1: [7 4 2], 2 / 1: [7 4 2], 3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4],
        3 / 2: [7 4 2], 5 / 2: [7 4], 2 / 2: [4], 4 / 2: [4]
    },
    sliding_gradient: sliding_tiles! {
        Neon, f32, Gradient;
        3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4], 3 / 2: [7 4 2], 5 / 2: [7 4],
        1 / 1: [4], 2 / 2: [4], 4 / 2: [4]
    },
    converters: Converters::new::<Neon, f32>(),
    passes: TypedPasses::new::<Neon, f32>(),
};

const fn narrow_kernels<T: Stored<Neon>>() -> TypedKernels {
    TypedKernels {
        gemm: const {
            &[gemm_kernel! {
                Neon, Widening<T>, main_vectors: 2;
                Strided:          [1 2 4 6] x 1, [1 2 4] x 2, [1] x 8;
                UnitPrefetching:  [6] x 1, [4] x 2;
            }]
        },
        dot: dot_kernel!(Neon, T, T; [1 4] x 1, [1 4] x 2, [1 3] x 3),
        widening_dot: Some(dot_kernel!(Neon, f32, T; [1] x 1, [1] x 2, [1 3] x 3)),
        sliding: sliding_tiles! {
            Neon, T, Data;
            1 / 1: [7 4], 2 / 1: [7 4], 3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4],
            5 / 2: [7 4], 4 / 2: [4]
        },
        sliding_gradient: sliding_tiles! {
            Neon, T, Gradient;
            3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [7 4]
        },
        converters: Converters::new::<Neon, T>(),
        passes: TypedPasses::new::<Neon, T>(),
    }
}

const KERNELS: Microkernels = Microkernels {
    requires: Features::NEON,
    tuning: tuning::eight_lanes,
    types: [F32, narrow_kernels::<Bf16>(), narrow_kernels::<F16>()],
    correlation: correlation_tiles!(Neon; 1 2 3 4 5 6 7),
    integer: IntegerKernel::new::<Neon, Pairs>(
        integer_tiles!(Neon, Pairs; [1 4 6] x 1, [1 2 4] x 2),
    ),
    quantized: QuantizedPasses::new::<Neon>(),
    movers: &[Mover::new::<Neon, f32>(), Mover::new::<Neon, Bits16>()],
    wide_transposer: None,
    passes: F32Passes::new::<Neon>(),
};

pub(super) static TABLE: Microkernels = KERNELS;

pub(super) static TABLE_WITH_DOT: Microkernels = Microkernels {
    requires: Features::NEON_DOT,
    integer: IntegerKernel::with_quads::<Neon, Dot>(
        integer_tiles!(Neon, Dot; [1 4 8 12] x 1, [1 2 4 6] x 2),
    ),
    ..KERNELS
};
