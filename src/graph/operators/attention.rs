//! To be written.

use super::setup::{Kernel, Setup};
use crate::error::{Result, error};

pub(super) fn attention(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn rotary_embedding(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn fused(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}
