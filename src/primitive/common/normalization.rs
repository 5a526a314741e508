//! What the normalizations share.

use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
use crate::primitive::bits::ByBits;
use crate::primitive::plan::Planner;

/// PyTorch's default.
pub const DEFAULT_EPSILON: ByBits<f32> = ByBits(1e-5);

pub fn checked_epsilon(ByBits(epsilon): ByBits<f32>) -> Result<f32> {
    let valid = epsilon >= 0.0;
    ensure!(valid, InvalidArgument, "epsilon", "0 or more", "{epsilon}");
    Ok(epsilon)
}

/// Declares the three optional outputs of a backward pass. `affine` describes the scale and the shift.
pub fn declare_gradients(
    planner: &mut Planner<'_>,
    src: &MemoryDesc,
    native: &MemoryDesc,
    affine: &MemoryDesc,
) -> Result<()> {
    planner.diff_src(src, native)?.optional();
    planner.output("diff_scale", affine, affine)?.optional();
    planner.output("diff_shift", affine, affine)?.optional();
    Ok(())
}
