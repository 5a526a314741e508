//! Calls one form of a 20x40 by 40x10 `addmm` many times, so that its instructions can be counted:
//! `scripts/addmm-instructions`.

use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn::primitive::blas;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: addmm_cost allocating|into|in_place CALLS";
    let mut arguments = std::env::args().skip(1);
    let (form, calls) = arguments.next().zip(arguments.next()).ok_or(usage)?;
    let matrix = |dims: [usize; 2]| {
        Buffer::from_values(
            &MemoryDesc::row_major(dims, DType::F32)?,
            &vec![0.5; dims[0] * dims[1]],
        )
    };
    let (a, b, c, mut out) =
        (matrix([20, 40])?, matrix([40, 10])?, matrix([20, 10])?, matrix([20, 10])?);
    for _ in 0..calls.parse::<u32>()? {
        match form.as_str() {
            "allocating" => out = blas::addmm(0.5, c.view(), 2.0, a.view(), b.view())?,
            "into" => blas::addmm_into(0.5, c.view(), 2.0, a.view(), b.view(), out.view_mut())?,
            "in_place" => blas::addmm_in_place(0.5, out.view_mut(), 2.0, a.view(), b.view())?,
            _ => return Err(usage.into()),
        }
    }
    println!("{}", out.view().get([0, 0])?);
    Ok(())
}
