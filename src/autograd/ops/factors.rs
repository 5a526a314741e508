//! What a product saves for the backward pass.

use crate::autograd::graph::Tensor;

/// The gradient of one factor reads only the other, so each is kept only if the other needs one.
#[derive(Default)]
pub(crate) struct Factors {
    left: Option<Tensor>,
    right: Option<Tensor>,
}

impl Factors {
    pub fn save(left: &Tensor, right: &Tensor) -> Factors {
        Factors {
            left: right.requires_grad().then(|| left.clone()),
            right: left.requires_grad().then(|| right.clone()),
        }
    }

    pub fn left(&self) -> &Tensor {
        self.left.as_ref().expect("the right factor needs a gradient")
    }

    pub fn right(&self) -> &Tensor {
        self.right.as_ref().expect("the left factor needs a gradient")
    }
}
