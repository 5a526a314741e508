//! To be written.

use super::setup::{Kernel, Setup};
use crate::error::{Result, error};

pub(super) fn sequence_construct(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sequence_empty(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sequence_at(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sequence_insert(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sequence_erase(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sequence_length(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn split_to_sequence(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn concat_from_sequence(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}
