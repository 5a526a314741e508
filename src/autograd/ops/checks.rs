//! Checks of arguments that many operations make.

use crate::autograd::graph::Tensor;
use crate::error::{Result, ensure};

pub(super) fn check_same_type(a: &Tensor, b: &Tensor) -> Result<()> {
    let a = a.desc();
    let b = b.desc();
    ensure!(a.dtype() == b.dtype(), TypeMismatch, "operands", "one type", "{a} and {b}");
    Ok(())
}
