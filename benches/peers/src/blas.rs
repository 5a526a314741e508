//! OpenBLAS and the Rust GEMM crates as contenders, on row-major operands.

use std::ffi::c_int;
use std::time::Duration;

use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn_cli::timing::Samples;
use anyhow::Result;

use crate::contest::{Contender, measure, rest};

#[link(name = "openblas")]
unsafe extern "C" {
    fn cblas_sgemm(
        order: c_int,
        transpose_a: c_int,
        transpose_b: c_int,
        m: c_int,
        n: c_int,
        k: c_int,
        alpha: f32,
        a: *const f32,
        a_pitch: c_int,
        b: *const f32,
        b_pitch: c_int,
        beta: f32,
        c: *mut f32,
        c_pitch: c_int,
    );
}

/// `c = a b` for sizes `[m, n, k]`, on several threads if the flag is set.
pub type Multiply = fn([usize; 3], &[f32], &[f32], &mut [f32], bool);

fn openblas(size: [usize; 3], a: &[f32], b: &[f32], c: &mut [f32], _: bool) {
    const ROW_MAJOR: c_int = 101;
    const AS_IS: c_int = 111;
    let [m, n, k] = size.map(|size| size as c_int);
    // SAFETY: the slices hold matrices of these sizes.
    unsafe {
        cblas_sgemm(
            ROW_MAJOR,
            AS_IS,
            AS_IS,
            m,
            n,
            k,
            1.0,
            a.as_ptr(),
            k,
            b.as_ptr(),
            n,
            0.0,
            c.as_mut_ptr(),
            n,
        )
    }
}

pub fn gemm_crate([m, n, k]: [usize; 3], a: &[f32], b: &[f32], c: &mut [f32], threads: bool) {
    let parallelism = if threads { gemm::Parallelism::Rayon(0) } else { gemm::Parallelism::None };
    let (c, a, b, [n_pitch, k_pitch]) =
        (c.as_mut_ptr(), a.as_ptr(), b.as_ptr(), [n as isize, k as isize]);
    // SAFETY: the slices hold matrices of these sizes.
    unsafe {
        gemm::gemm(
            m,
            n,
            k,
            c,
            1,
            n_pitch,
            false,
            a,
            1,
            k_pitch,
            b,
            1,
            n_pitch,
            0.0,
            1.0,
            false,
            false,
            false,
            parallelism,
        )
    }
}

fn faer([m, n, k]: [usize; 3], a: &[f32], b: &[f32], c: &mut [f32], threads: bool) {
    let (a, b) =
        (faer::MatRef::from_row_major_slice(a, m, k), faer::MatRef::from_row_major_slice(b, k, n));
    let parallelism = if threads { faer::Par::rayon(0) } else { faer::Par::Seq };
    faer::linalg::matmul::matmul(
        faer::MatMut::from_row_major_slice_mut(c, m, n),
        faer::Accum::Replace,
        a,
        b,
        1.0,
        parallelism,
    );
}

fn matrixmultiply([m, n, k]: [usize; 3], a: &[f32], b: &[f32], c: &mut [f32], _: bool) {
    let [n_pitch, k_pitch] = [n as isize, k as isize];
    // SAFETY: the slices hold matrices of these sizes.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            1.0,
            a.as_ptr(),
            k_pitch,
            1,
            b.as_ptr(),
            n_pitch,
            1,
            0.0,
            c.as_mut_ptr(),
            n_pitch,
            1,
        )
    }
}

/// Each library, and whether it takes its threads from rayon.
const LIBRARIES: [(&str, Multiply, bool); 4] = [
    ("OpenBLAS", openblas, false),
    ("gemm", gemm_crate, true),
    ("faer", faer, true),
    ("matrixmultiply", matrixmultiply, false),
];

/// OpenBLAS's idle threads spin for about this long.
const OPENBLAS_REST: Duration = Duration::from_millis(120);

struct Library {
    name: &'static str,
    multiply: Multiply,
    uses_rayon: bool,
    size: [usize; 3],
    /// The two factors and the product, aligned like ours.
    matrices: [Buffer; 3],
}

/// The libraries, for factors of `dims` whose batches are equal.
pub fn contenders(dims: &[Vec<usize>; 3], inputs: &[Vec<f32>]) -> Result<Vec<Box<dyn Contender>>> {
    let plain = |tensor: usize| MemoryDesc::row_major(&dims[tensor], DType::F32);
    let matrices = [
        Buffer::from_values(&plain(0)?, &inputs[0])?,
        Buffer::from_values(&plain(1)?, &inputs[1])?,
        Buffer::zeros(&plain(2)?)?,
    ];
    let rank = dims[2].len();
    let size = [dims[2][rank - 2], dims[2][rank - 1], dims[0][rank - 1]];
    let library = |(name, multiply, uses_rayon)| {
        Box::new(Library { name, multiply, uses_rayon, size, matrices: matrices.clone() }) as _
    };
    Ok(LIBRARIES.map(library).into())
}

impl Contender for Library {
    fn name(&self) -> String {
        self.name.into()
    }

    fn run(&mut self) {
        use rayon::prelude::*;
        let ([m, n, k], [a, b, c], multiply) = (self.size, &mut self.matrices, self.multiply);
        let (a, b, c) = (a.as_slice().unwrap(), b.as_slice().unwrap(), c.as_mut_slice().unwrap());
        let one = |(index, c): (usize, &mut [f32]), threads| {
            multiply(
                [m, n, k],
                &a[index * m * k..][..m * k],
                &b[index * k * n..][..k * n],
                c,
                threads,
            )
        };
        let threads = rayon::current_num_threads() > 1;
        // A batch goes fastest with a product on each thread.
        if self.uses_rayon && threads && c.len() > m * n {
            c.par_chunks_mut(m * n).enumerate().for_each(|product| one(product, false));
        } else {
            c.chunks_mut(m * n).enumerate().for_each(|product| one(product, threads));
        }
    }

    fn results(&self) -> Result<Vec<Vec<f32>>> {
        Ok(vec![self.matrices[2].to_values()?])
    }

    fn take_turn(&mut self, turn: Duration) -> Samples {
        if self.uses_rayon {
            return rayon::scope(|_| measure(turn, || self.run()));
        }
        let samples = measure(turn, || self.run());
        rest(if self.name == "OpenBLAS" { OPENBLAS_REST } else { Duration::from_millis(2) });
        samples
    }
}
