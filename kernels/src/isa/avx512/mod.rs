//! AVX-512: 32 registers of 16 lanes, masks, and optionally the BF16 instructions.

mod convert;
mod vector;

use super::avx2;
use crate::cpu::{Features, tuning};
use crate::format::bf16::Bf16;
use crate::micro::depthwise::{correlation_tiles, sliding_tiles};
use crate::micro::gemm::{Bf16Pairs, GemmKernel, dot_kernel, gemm_kernel};
use crate::micro::multiply::Widening;
use crate::micro::{F32Passes, Microkernels, TypedKernels, TypedPasses, epilogue};
use crate::simd::{Backend, Stored};
use vector::Avx512;

// The lists are generic only so that tests can run these tiles on portable vectors of 16 lanes.
// Copies are AVX2's: they wait for memory, and wider vectors would not shorten the wait.

const fn f32_kernels<S: Backend>() -> TypedKernels {
    TypedKernels {
        gemm: const {
            &[gemm_kernel! {
                S, Widening<f32>, main_vectors: 4;
                Strided:          [1 2 4 6 8 12] x 1, [1 2 3 4 5 6] x 2, [1 2 4 6] x 3,
                                  [1 2 3 4 5 6] x 4, [1] x 8;
                UnitPrefetching:  [12] x 1, [6] x 2, [6] x 3, [6] x 4;
                Unit:             [12] x 1, [6] x 2, [6] x 3, [6] x 4;
                AdjacentRows:     [12] x 1, [6] x 2, [6] x 3, [6] x 4;
                PackedB:          [12] x 1, [6] x 2, [6] x 3, [6] x 4;
            }]
        },
        dot: dot_kernel!(S, f32; [1 6] x 1, [1 6] x 2, [1 6] x 3, [1 2 3 4 5 6] x 4),
        sliding: sliding_tiles! {
            S, f32, Data;
            1 / 1: [7 4 2], 2 / 1: [7 4 2], 3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4],
            3 / 2: [7 4 2], 5 / 2: [7 4], 2 / 2: [4], 4 / 2: [4]
        },
        sliding_gradient: sliding_tiles! {
            S, f32, Gradient;
            3 / 1: [7 4 2], 5 / 1: [7 4 2], 7 / 1: [7 4], 3 / 2: [7 4 2], 5 / 2: [7 4 2],
            1 / 1: [4], 2 / 2: [4], 4 / 2: [4]
        },
        converters: avx2::F32_CONVERTERS,
        passes: TypedPasses::new::<S, f32>(),
    }
}

const fn widening_gemm<S: Backend, T: Stored<S>>() -> GemmKernel {
    gemm_kernel! {
        S, Widening<T>, main_vectors: 4;
        Strided:          [1 2 4 6] x 1, [1 2 4 6] x 2, [1 2 4 6] x 3, [1 2 4 6] x 4, [1] x 8;
        UnitPrefetching:  [6] x 2, [6] x 3, [6] x 4;
    }
}

/// `Rounding` is the instruction set of the kernels that are bound by rounding their results.
const fn bf16_kernels<S: Backend, Rounding: Backend>() -> TypedKernels
where
    Bf16: Stored<S> + Stored<Rounding>,
{
    TypedKernels {
        gemm: const { &[widening_gemm::<S, Bf16>()] },
        dot: dot_kernel!(S, Bf16; [1 6] x 1, [1 6] x 2, [1 6] x 3, [1 2 6] x 4),
        sliding: sliding_tiles! {
            Rounding, Bf16, Data;
            1 / 1: [7 4], 2 / 1: [7 4], 3 / 1: [7 4 2], 3 / 2: [7 4];
            S;
            5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [4]
        },
        sliding_gradient: sliding_tiles! {
            S, Bf16, Gradient;
            3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [7 4]
        },
        converters: avx2::BF16_CONVERTERS,
        passes: TypedPasses {
            store: epilogue::store_kernel::<Rounding, Bf16>(),
            ..TypedPasses::new::<S, Bf16>()
        },
    }
}

pub(super) const fn table<S: Backend>() -> Microkernels
where
    Bf16: Stored<S>,
{
    Microkernels {
        requires: Features::AVX512,
        tuning: tuning::avx512,
        types: [f32_kernels::<S>(), bf16_kernels::<S, S>()],
        correlation: correlation_tiles!(S; 1 2 3 4 5 6 7 8 9 10 11 12 13 14),
        movers: avx2::MOVERS,
        passes: F32Passes::new::<S>(),
    }
}

type Base = Avx512<false>;
type WithBf16 = Avx512<true>;

const PAIRS_GEMM: GemmKernel = gemm_kernel! {
    WithBf16, Bf16Pairs, main_vectors: 4;
    Strided:          [1 2 4 6 8 12] x 1, [1 2 4 6] x 2, [1 2 4 6] x 3, [1 2 4 6] x 4, [1] x 8;
    UnitPrefetching:  [12] x 1, [6] x 2, [6] x 3, [6] x 4;
    Unit:             [6] x 4;
    AdjacentRows:     [12] x 1, [6] x 2, [6] x 3, [6] x 4;
};

pub(super) static TABLE: Microkernels = table::<Base>();

pub(super) static TABLE_WITH_BF16: Microkernels = Microkernels {
    requires: Features::AVX512_BF16,
    types: [
        f32_kernels::<Base>(),
        TypedKernels {
            gemm: &[widening_gemm::<Base, Bf16>(), PAIRS_GEMM],
            ..bf16_kernels::<Base, WithBf16>()
        },
    ],
    ..table::<Base>()
};
