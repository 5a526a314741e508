//! Models as graphs: [traced](Tracer) from your code, or [loaded](crate::onnx::load) from ONNX.
//!
//! A [`Model`] is fused and prepared once, and then serves any number of threads.

// Each group imports only from itself and from the groups before it, except that a node with an inner graph, such as
// a loop, has that compiled.

// What a graph is.
pub(crate) mod attributes;
pub(crate) mod ir;
mod port;

// What its nodes compute.
pub(crate) mod operators;

// From a graph to a program, and running that.
mod memo;
mod passes;
mod program;
pub(crate) mod weights;

mod cut;
mod model;

// From code to a model.
mod trace;

pub use model::{Model, Outputs};
pub use port::{Dim, Port};
pub use program::NodeInfo;
pub use trace::Tracer;
