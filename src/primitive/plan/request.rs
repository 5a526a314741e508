//! What a caller asks of a plan besides the problem.

use super::PassKind;
use crate::Isa;
use crate::memory::{DType, Layout};
use crate::primitive::PostOps;

/// What a builder has been told. A field that a builder has no setter for keeps its default, and
/// options that only one primitive has belong to that primitive's problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub pass: PassKind,
    /// The layout of the source, or of its gradient. Likewise the next two.
    pub src: Layout,
    pub weights: Layout,
    pub dst: Layout,
    /// The type of what the pass reads.
    pub dtype: Option<DType>,
    /// The type of what it writes.
    pub output_dtype: Option<DType>,
    /// The type of the bias, if there is one.
    pub bias: Option<DType>,
    pub post_ops: PostOps,
    pub max_isa: Option<Isa>,
}

impl Request {
    /// Leaves every choice to the primitive.
    pub fn new(pass: PassKind) -> Request {
        Request {
            pass,
            src: Layout::ANY,
            weights: Layout::ANY,
            dst: Layout::ANY,
            dtype: None,
            output_dtype: None,
            bias: None,
            post_ops: PostOps::new(),
            max_isa: None,
        }
    }
}
