//! To be written.

use super::setup::{Kernel, Setup};
use crate::error::{Result, error};

pub(super) fn dft(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn stft(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn hann_window(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn hamming_window(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn blackman_window(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}
