//! The names and limits of the file format.

/// The only entry of the metadata, so that equal checkpoints are equal files.
pub(super) const VERSION_KEY: &str = "anydnn_format";
pub(super) const VERSION: &str = "1";

/// Readers of safetensors refuse a longer header.
pub(super) const MAX_HEADER_BYTES: usize = 100_000_000;

/// What the names of all tensors but the model's start with.
pub(super) const PREFIX: &str = "anydnn/";
pub(super) const OPTIMIZER: &str = "anydnn/optimizer/";
pub(super) const LEARNING_RATE: &str = "anydnn/learning_rate";
pub(super) const RNG: &str = "anydnn/rng";
pub(super) const STEP: &str = "anydnn/step";
