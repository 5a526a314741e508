//! AVX-512: 32 registers of 16 lanes, masks, and optionally VNNI, the BF16 instructions and AMX.

mod amx;
mod convert;
mod integers;
mod vector;

use super::avx2;
use crate::cpu::{Features, tuning};
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::micro::copy::{Converters, transposer};
use crate::micro::depthwise::{correlation_tiles, sliding_tiles};
use crate::micro::gemm::{Bf16Pairs, GemmKernel, dot_kernel, gemm_kernel};
use crate::micro::integer::{IntegerKernel, QuantizedPasses, integer_tiles};
use crate::micro::multiply::Widening;
use crate::micro::{F32Passes, Microkernels, TypedKernels, TypedPasses, epilogue};
use crate::simd::{Backend, Stored, Transpose};
use integers::{Vnni, Words};
use vector::Avx512;

// The lists are generic only so that tests can run these tiles on portable vectors of 16 lanes.
// Copies other than large transpositions are AVX2's: they wait for memory, and wider vectors would not shorten the wait.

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
        dot: dot_kernel!(S, f32, f32; [1 6] x 1, [1 6] x 2, [1 6] x 3, [1 2 3 4 5 6] x 4),
        widening_dot: None,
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
const fn narrow_kernels<S: Backend, Rounding: Backend, T: Stored<S> + Stored<Rounding>>(
    converters: Converters,
) -> TypedKernels {
    TypedKernels {
        gemm: const { &[widening_gemm::<S, T>()] },
        dot: dot_kernel!(S, T, T; [1 6] x 1, [1 6] x 2, [1 6] x 3, [1 2 6] x 4),
        widening_dot: Some(dot_kernel!(S, f32, T; [1] x 1, [1] x 2, [1] x 3, [1 4] x 4)),
        sliding: sliding_tiles! {
            Rounding, T, Data;
            1 / 1: [7 4], 2 / 1: [7 4], 3 / 1: [7 4 2], 3 / 2: [7 4];
            S;
            5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [4]
        },
        sliding_gradient: sliding_tiles! {
            S, T, Gradient;
            3 / 1: [7 4 2], 3 / 2: [7 4], 5 / 1: [7 4], 7 / 1: [7 4], 5 / 2: [7 4], 4 / 2: [7 4]
        },
        converters,
        passes: TypedPasses {
            store: epilogue::store_kernel::<Rounding, T>(),
            ..TypedPasses::new::<S, T>()
        },
    }
}

pub(super) const fn table<S: Transpose>(integer: IntegerKernel) -> Microkernels
where
    Bf16: Stored<S>,
    F16: Stored<S>,
    u8: Stored<S>,
    i8: Stored<S>,
    i32: Stored<S>,
{
    Microkernels {
        requires: Features::AVX512,
        tuning: tuning::avx512,
        types: [
            f32_kernels::<S>(),
            narrow_kernels::<S, S, Bf16>(avx2::BF16_CONVERTERS),
            narrow_kernels::<S, S, F16>(avx2::F16_CONVERTERS),
        ],
        correlation: correlation_tiles!(S; 1 2 3 4 5 6 7 8 9 10 11 12 13 14),
        integer,
        quantized: QuantizedPasses::new::<S>(),
        movers: avx2::MOVERS,
        wide_transposer: Some(transposer::<S>()),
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

const WORDS: IntegerKernel = IntegerKernel::new::<Base, Words<i8>>(
    integer_tiles!(Base, Words<i8>; [1 6] x 1, [1 6] x 2, [1 6] x 3, [1 2 4 6] x 4),
)
.or_widened(integer_tiles!(Base, Words<i16>; [4 12] x 1, [4 12] x 2, [2 6] x 3, [2 4 6] x 4));

const VNNI: IntegerKernel = IntegerKernel::with_quads::<Base, Vnni>(integer_tiles! {
    Base, Vnni;
    [1 4 8 12] x 1, [1 2 4 8] x 2, [1 2 4 6] x 3, [1 2 3 4 5 6] x 4
});

pub(super) static TABLE: Microkernels = table::<Base>(WORDS);

pub(super) static TABLE_WITH_VNNI: Microkernels =
    Microkernels { requires: Features::AVX512_VNNI, ..table::<Base>(VNNI) };

const WITH_BF16: Microkernels = {
    let mut table = table::<Base>(VNNI);
    table.requires = Features::AVX512_BF16;
    table.types[1] = TypedKernels {
        gemm: const { &[widening_gemm::<Base, Bf16>(), PAIRS_GEMM] },
        ..narrow_kernels::<Base, WithBf16, Bf16>(avx2::BF16_CONVERTERS)
    };
    table
};

pub(super) static TABLE_WITH_BF16: Microkernels = WITH_BF16;

/// Panels are as wide as the unit's sums. VNNI takes the layers that are too small for that.
pub(super) static TABLE_WITH_AMX: Microkernels = Microkernels {
    requires: Features::AMX,
    integer: IntegerKernel {
        tiles: integer_tiles!(Base, Vnni; [1 4 8 12] x 1, [1 2 4 8] x 2),
        matrix: Some(amx::UNIT),
        ..VNNI
    },
    ..WITH_BF16
};
