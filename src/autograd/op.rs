//! What a built-in operation is.

use std::fmt::Debug;
use std::ops::Deref;

use super::graph::{BackwardStep, Gradients, Part, Tensor, ViewShape};
use super::names::NameRule;
use crate::Result;

/// An operation on tensors, as a value whose fields are its attributes: `Softmax { axis, .. }`.
/// It holds no tensor, and nothing that depends on its inputs.
///
/// It is PyTorch's `autograd.Function`, and `ops/softmax.rs` is a short example. A method of
/// [`Tensor`] makes the value, and hands it to `apply` with the inputs.
pub(crate) trait Op: Debug + Send + Sync + 'static {
    /// What `backward` needs of the forward pass. It is kept only if the operation is recorded, and
    /// freed by the backward pass.
    ///
    /// [`BackwardStep`] has the dims, type and layout of each input that needs a gradient.
    type Saved: Send + Sync;

    /// The name in errors and profiles.
    fn name(&self) -> &'static str;

    /// How the results' axes are named. `forward` and `backward` never see a name.
    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unnamed
    }

    /// Checks the inputs, and computes the results. Nothing that it does is recorded, so it may be
    /// made of other operations.
    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)>;

    /// The gradients of the inputs that need one, each with its input's dims and type.
    fn backward(&self, saved: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients>;

    /// Promises that `backward`, while a graph is being recorded, applies only operations, and only to
    /// the gradient and to saved tensors that have their histories. Otherwise second derivatives are an error.
    fn is_twice_differentiable(&self) -> bool {
        false
    }

    /// Whether `Saved` may hold a tensor. If not, it is never freed, so any number of backward passes
    /// can go through the operation.
    fn saves_tensors(&self) -> bool {
        size_of::<Self::Saved>() > 0
    }

    /// Whether its inputs may be u8, i8 or i32, as they may if it only moves elements.
    fn takes_quantized(&self) -> bool {
        false
    }

    /// How many of the last inputs never get a gradient, such as running statistics. `backward` has no
    /// entry for them, and a profile does not list them.
    fn constant_inputs(&self) -> usize {
        0
    }

    /// How many of the last results never have a gradient, such as a batch's statistics.
    fn constant_results(&self) -> usize {
        0
    }

    /// For a view: what `part` of a result's gradient adds to the input's, if that is a box too. The
    /// backward pass then calls this and not `backward`, so that a slice of a view needs no gradient
    /// as large as the view.
    fn part_in_input(&self, _part: &Part, _view: &ViewShape<'_>) -> Result<Option<Part>> {
        Ok(None)
    }

    /// `Some(self)`, if `fusion/rules.rs` has a rule for this operation.
    fn fusion_rule(&self) -> Option<&dyn FusionRule<Self::Saved>> {
        None
    }
}

/// Faster passes for an [`Op`], which apply when it meets certain others. They are tried first, and
/// `None` means that the operation's own pass runs.
pub(crate) trait FusionRule<Saved> {
    fn fused_forward(&self, inputs: &Inputs<'_>) -> Result<Option<(Vec<Tensor>, Saved)>>;

    fn fused_backward(
        &self,
        _saved: &Saved,
        _step: &BackwardStep<'_>,
    ) -> Result<Option<Gradients>> {
        Ok(None)
    }
}

/// The inputs of a forward pass, which index like a slice.
pub(crate) struct Inputs<'a> {
    pub tensors: &'a [&'a Tensor],
    /// Whether the operation is being recorded, so that a backward pass may follow.
    pub are_recorded: bool,
}

impl<'a> Deref for Inputs<'a> {
    type Target = [&'a Tensor];

    fn deref(&self) -> &[&'a Tensor] {
        self.tensors
    }
}
