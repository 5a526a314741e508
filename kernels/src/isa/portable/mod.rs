//! Plain Rust on arrays of 8 lanes, for any processor.

mod vector;

use crate::cpu::Features;
use crate::format::Bits16;
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::micro::Microkernels;
use crate::micro::copy::{Converters, Mover};
use crate::micro::integer::{IntegerKernel, integer_tiles};
use vector::Words;

#[cfg(not(all(feature = "wide-portable", target_arch = "x86_64")))]
pub(super) static TABLE: Microkernels = {
    use crate::micro::depthwise::{correlation_tiles, sliding_tiles};
    use crate::micro::gemm::{dot_kernel, gemm_kernel};
    use crate::micro::integer::QuantizedPasses;
    use crate::micro::multiply::Widening;
    use crate::micro::{F32Passes, TypedKernels, TypedPasses};
    use crate::simd::Stored;
    type S = vector::Portable<8>;

    // These tiles take the compiler longest, so there are few. Windows that have no sliding tile go
    // to the packed depthwise kernel.
    const F32: TypedKernels = TypedKernels {
        gemm: &[gemm_kernel! {
            S, Widening<f32>, main_vectors: 2;
            Strided: [1 2 4] x 1, [1 2 4] x 2, [1] x 8;
        }],
        dot: dot_kernel!(S, f32, f32; [1 4] x 1, [1 4] x 2),
        widening_dot: None,
        sliding: sliding_tiles!(S, f32, Data; 1 / 1: [4], 2 / 1: [4], 3 / 1: [4], 3 / 2: [4]),
        sliding_gradient: sliding_tiles!(S, f32, Gradient; 3 / 1: [4], 3 / 2: [4]),
        converters: Converters::new::<S, f32>(),
        passes: TypedPasses::new::<S, f32>(),
    };
    const fn narrow_kernels<T: Stored<S>>() -> TypedKernels {
        TypedKernels {
            gemm: const {
                &[gemm_kernel! {
                    S, Widening<T>, main_vectors: 2;
                    Strided: [1 2 4] x 1, [1 2 4] x 2;
                }]
            },
            dot: dot_kernel!(S, T, T; [1 4] x 1, [1] x 2),
            widening_dot: Some(dot_kernel!(S, f32, T; [1] x 1, [1] x 2)),
            sliding: sliding_tiles!(S, T, Data; 3 / 1: [4]),
            sliding_gradient: sliding_tiles!(S, T, Gradient; 3 / 1: [4]),
            converters: Converters::new::<S, T>(),
            passes: TypedPasses::new::<S, T>(),
        }
    }
    Microkernels {
        requires: Features::NONE,
        tuning: crate::cpu::tuning::portable,
        types: [F32, narrow_kernels::<Bf16>(), narrow_kernels::<F16>()],
        correlation: correlation_tiles!(S; 1 2 3 4),
        integer: IntegerKernel::new::<S, Words>(integer_tiles!(S, Words; [1 4] x 1)),
        quantized: QuantizedPasses::new::<S>(),
        movers: &[Mover::new::<S, f32>(), Mover::new::<S, Bits16>()],
        wide_transposer: None,
        passes: F32Passes::new::<S>(),
    }
};

/// For tests: AVX-512's tiles and tuning, natively on a processor that lacks it.
#[cfg(all(feature = "wide-portable", target_arch = "x86_64"))]
pub(super) static TABLE: Microkernels = {
    type S = vector::Portable<16>;
    let tiles = integer_tiles!(S, Words; [1 12] x 1, [4] x 2, [2] x 3, [1 6] x 4);
    let mut table = super::avx512::table::<S>(IntegerKernel::new::<S, Words>(tiles));
    table.requires = Features::NONE;
    table.types[0].converters = Converters::new::<S, f32>();
    table.types[1].converters = Converters::new::<S, Bf16>();
    table.types[2].converters = Converters::new::<S, F16>();
    table.movers = const { &[Mover::new::<S, f32>(), Mover::new::<S, Bits16>()] };
    table
};
