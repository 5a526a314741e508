//! The cost of a tiny product, where checks and dispatch could outweigh the arithmetic.

use std::hint::black_box;

use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn::primitive::blas;
use anydnn_cli::timing::median;
use anyhow::Result;

use crate::contest::{TURN, measure};

/// Times a 20x40 by 40x10 `addmm_into` beside the `gemm` crate's bare product.
pub fn run() -> Result<()> {
    let matrix = |dims: [usize; 2]| {
        Buffer::from_values(
            &MemoryDesc::row_major(dims, DType::F32)?,
            &vec![0.5; dims[0] * dims[1]],
        )
    };
    let (a, b, c, mut out) =
        (matrix([20, 40])?, matrix([40, 10])?, matrix([20, 10])?, matrix([20, 10])?);
    let (mut ours, mut ratios) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let time = measure(TURN, || {
            blas::addmm_into(0.5, c.view(), 2.0, black_box(a.view()), b.view(), out.view_mut())
                .unwrap()
        })
        .median();
        let (a, b, out) = (a.as_slice()?, b.as_slice()?, out.as_mut_slice()?);
        ratios.push(
            measure(TURN, || crate::blas::gemm_crate(black_box([20, 10, 40]), a, b, out, false))
                .median()
                / time,
        );
        ours.push(time);
    }
    println!(
        "\noverhead: addmm_into takes {:.3} microseconds; the gemm crate's product over that is {:.2}",
        median(ours) * 1e3,
        median(ratios)
    );
    Ok(())
}
