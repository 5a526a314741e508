//! What a caller asks of a plan besides the problem.

use super::PassKind;
use crate::error::error;
use crate::memory::{DType, Layout};
use crate::primitive::PostOps;
use crate::{Isa, Result};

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
    /// That of the weights of a forward pass, if it is another.
    pub weights_dtype: Option<DType>,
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
            weights_dtype: None,
            output_dtype: None,
            bias: None,
            post_ops: PostOps::new(),
            max_isa: None,
        }
    }

    /// Fails if it names a type that is not floating-point, or quantized if the primitive `takes_quantized` ones.
    pub(super) fn check_types(&self, takes_quantized: bool) -> Result<()> {
        let named = [
            ("src", self.src.dtype()),
            ("weights", self.weights.dtype()),
            ("dst", self.dst.dtype()),
            ("dtype", self.dtype),
            ("weights_dtype", self.weights_dtype),
            ("output_dtype", self.output_dtype),
            ("bias", self.bias),
        ];
        named.into_iter().try_for_each(|(name, dtype)| match dtype {
            Some(dtype) if dtype.is_quantized() && !takes_quantized => Err(error!(
                TypeMismatch,
                name, "a floating-point type (layers take integers in `plan_quantized`)", "{dtype}"
            )),
            Some(dtype) if !dtype.is_quantized() => dtype.check_float(name),
            _ => Ok(()),
        })
    }
}
