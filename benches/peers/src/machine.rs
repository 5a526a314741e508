//! The limits of this machine, on the threads of the current pool.

use std::hint::black_box;
use std::time::Duration;

use anydnn::Isa;
use anydnn_cli::timing::Samples;
use rayon::prelude::*;

const DURATION: Duration = Duration::from_millis(200);
const ROUNDS: usize = 500_000;
const CHAINS: usize = 12;

/// What bounds a kernel's speed.
#[derive(Clone, Copy)]
pub struct Roofline {
    /// f32 GFLOP/s, or NaN without AVX2.
    pub fma_peak: f64,
    /// GB/s, read plus written.
    pub copy_bandwidth: f64,
}

impl Roofline {
    pub fn measure() -> Roofline {
        Roofline { fma_peak: fma_peak(), copy_bandwidth: copy_bandwidth() }
    }

    /// The larger share of either limit that a kernel reaches. It passes 1 with Winograd, which is
    /// credited with the direct algorithm's products, and with tensors that stay in cache.
    pub fn share(&self, gflops: f64, gigabytes: f64) -> f64 {
        (gflops / self.fma_peak).max(gigabytes / self.copy_bandwidth)
    }
}

/// Defines a function that runs `ROUNDS` rounds of `CHAINS` independent FMAs.
macro_rules! fma_loop {
    ($name:ident, $features:literal, $splat:ident, $fma:ident) => {
        #[target_feature(enable = $features)]
        fn $name() {
            use std::arch::x86_64::{$fma, $splat};
            let (factor, mut sums) = (black_box($splat(1e-3)), black_box([$splat(1.0); CHAINS]));
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = $fma(factor, factor, *sum);
                }
            }
            black_box(sums);
        }
    };
}
fma_loop!(fma_avx2, "avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps);
fma_loop!(fma_avx512, "avx512f", _mm512_set1_ps, _mm512_fmadd_ps);

/// The f32 values in a vector of the current instruction set, if that is AVX2 or AVX-512.
pub fn lanes() -> Option<usize> {
    match Isa::current() {
        Ok(Isa::Avx2 | Isa::Avx2Vnni) => Some(8),
        Ok(Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16 | Isa::Avx512Amx) => Some(16),
        _ => None,
    }
}

fn fma_peak() -> f64 {
    let (lanes, run): (usize, unsafe fn()) = match lanes() {
        Some(8) => (8, fma_avx2),
        Some(16) => (16, fma_avx512),
        _ => return f64::NAN,
    };
    let mut samples = Samples::default();
    // SAFETY: the instruction set was detected just above.
    samples.measure(DURATION, || drop(rayon::broadcast(|_| unsafe { run() })));
    (2 * ROUNDS * CHAINS * lanes * rayon::current_num_threads()) as f64 / samples.median() / 1e6
}

/// In copying a tensor of the headline's size.
fn copy_bandwidth() -> f64 {
    let from = vec![1.0f32; 96 * 960 * 49];
    let (mut to, mut samples) = (from.clone(), Samples::default());
    let share = from.len().div_ceil(rayon::current_num_threads());
    samples.measure(DURATION, || {
        to.par_chunks_mut(share)
            .zip(from.par_chunks(share))
            .for_each(|(to, from)| to.copy_from_slice(from))
    });
    (2 * size_of_val(&from[..])) as f64 / samples.median() / 1e6
}
