//! What several primitives share on top of [`plan`](super::plan): their public builders and plans,
//! and parts of their negotiation.

pub mod fused;
pub mod layer;
pub mod layer_api;
pub mod normalization;
pub mod operation;
pub mod signature;
pub mod steps;
