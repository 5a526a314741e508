//! Losses, with PyTorch's options. Each is f32, whatever the type of its input.

mod classes;
mod elementwise;

use crate::error::ensure;
use crate::memory::DType;
use crate::{Result, Tensor};
pub use classes::{CrossEntropyLoss, NllLoss};
pub use elementwise::{BceLoss, BceWithLogitsLoss, HuberLoss, KlDivLoss, L1Loss, MseLoss};

/// How a loss joins its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// It gives them all.
    None,
    /// Their sum.
    Sum,
    /// Their mean. With weights for classes, their sum over that of their targets' weights.
    #[default]
    Mean,
    /// Their sum over the size of the first axis, which makes [`KlDivLoss`] the mean divergence.
    BatchMean,
}

impl Reduction {
    fn apply(self, terms: &Tensor) -> Result<Tensor> {
        match self {
            Reduction::None => Ok(terms.clone()),
            Reduction::Sum => terms.sum(),
            Reduction::Mean => terms.mean(),
            Reduction::BatchMean => terms.sum()? / *terms.dims().first().unwrap_or(&1) as f32,
        }
    }
}

/// An input and its target in f32, after checking that their dims are equal.
fn widened(input: &Tensor, target: &Tensor) -> Result<[Tensor; 2]> {
    let [dims, given] = [input.dims(), target.dims()];
    ensure!(dims == given, ShapeMismatch, "target", "the input's dims {dims:?}", "{given:?}");
    input.dtype().check_float("input")?;
    Ok([input.to_dtype(DType::F32)?, target.to_dtype(DType::F32)?])
}

/// Gives a loss, which has a field `reduction` and a method `reduced`, the methods that all have.
macro_rules! loss {
    ($loss:ident, $name:literal) => {
        impl $loss {
            /// With PyTorch's defaults.
            pub fn new() -> Self {
                Self::default()
            }

            /// How the terms are joined. The default is their mean.
            pub fn reduction(mut self, reduction: Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            /// The loss of `input` against `target`.
            pub fn forward(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
                self.reduced(input, target).map_err(|error| error.during($name))
            }
        }
    };
}
use loss;
