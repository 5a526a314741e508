//! Fusion: a normalization, an addition and an activation make one pass over memory, or in inference
//! none besides the convolution's.
//!
//! An operation that may begin such a chain defers its result: the tensor's storage holds a recipe, and
//! is computed when it is first read. A later operation that finds the recipe can run it as a part of
//! its own pass.
//!
//! Only elements are fused. The graph keeps a node for each operation, so every intermediate tensor
//! can still be read and differentiated. The longest chain is convolution, normalization, addition and
//! activation, so recipes do not nest deeply.

mod folding;
mod recipes;
mod rules;
