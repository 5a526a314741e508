//! The user's own operations. They are closures, so nothing but their names can be inspected.

use std::fmt;
use std::sync::Arc;

use super::apply::{Call, Outcome, run};
use super::graph::{BackwardStep, Gradient, Gradients, RecordedOp, Tensor};
use super::op::Inputs;
use crate::Result;

type GradientFunction = dyn Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// How the gradient of an [`operation`]'s result becomes those of its inputs. What it captures is
/// freed when a backward pass has used it.
#[derive(Clone)]
#[must_use]
pub struct Derivative {
    function: Option<Arc<GradientFunction>>,
    differentiable: bool,
}

impl Derivative {
    /// `gradient` gets the gradient of the result and the number of an input, and gives that input's,
    /// with its dims and type. It is called only for the inputs that need one.
    pub fn new(
        gradient: impl Fn(&Tensor, usize) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Derivative {
        Derivative::joint(move |result, needed| {
            needed
                .iter()
                .enumerate()
                .map(|(index, needed)| needed.then(|| gradient(result, index)).transpose())
                .collect()
        })
    }

    /// For gradients that share work: `gradients` is told which inputs need one, and gives an entry
    /// for every input.
    pub fn joint(
        gradients: impl Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Derivative {
        Derivative { function: Some(Arc::new(gradients)), differentiable: false }
    }

    /// Says that there is none. A backward pass that reaches the operation fails with its name.
    pub fn none() -> Derivative {
        Derivative { function: None, differentiable: false }
    }

    /// Promises that the gradients are computed from the inputs by recorded operations alone, so that
    /// they have gradients too. Otherwise asking for those is an error.
    ///
    /// Whatever `forward` computed, its result too, is a constant here: compute it again from the inputs.
    pub fn differentiable(self) -> Derivative {
        Derivative { differentiable: true, ..self }
    }

    fn into_recorded(self) -> Option<Arc<dyn RecordedOp>> {
        let function = self.function?;
        Some(Arc::new(RecordedClosure { function, differentiable: self.differentiable }))
    }
}

impl fmt::Debug for Derivative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derivative")
            .field("differentiable", &self.differentiable)
            .finish_non_exhaustive()
    }
}

struct RecordedClosure {
    function: Arc<GradientFunction>,
    differentiable: bool,
}

impl RecordedOp for RecordedClosure {
    fn backward(&self, step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradients = (self.function)(step.gradient(), step.needed)?;
        // The closure may have computed them from named tensors that it captured.
        let whole = |gradient: Tensor| Gradient::Whole(Tensor { names: None, ..gradient });
        Ok(gradients.into_iter().map(|gradient| gradient.map(whole)).collect())
    }

    fn is_twice_differentiable(&self) -> bool {
        self.differentiable
    }

    fn saves_tensors(&self) -> bool {
        true
    }
}

/// Runs an operation of your own as one node of the graph.
///
/// `forward` runs without recording, and returns the result together with its derivative. Only
/// `inputs` get gradients, so list the parameters' tensors there too. The result's axes have no names.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::autograd::{Derivative, operation};
///
/// fn cube(x: &Tensor) -> anydnn::Result<Tensor> {
///     operation("cube", &[x], || {
///         let saved = x.clone();
///         Ok((x.powf(3.0)?, Derivative::new(move |gradient, _| gradient * (saved.powf(2.0)? * 3.0)?)))
///     })
/// }
///
/// let x = Tensor::full([], 2.0)?.with_grad();
/// cube(&x)?.backward()?;
/// assert_eq!(x.grad().unwrap().item()?, 12.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[track_caller]
pub fn operation(
    name: &'static str,
    inputs: &[&Tensor],
    forward: impl FnOnce() -> Result<(Tensor, Derivative)>,
) -> Result<Tensor> {
    #[cfg(feature = "onnx")]
    super::tape::check_opaque(name)?;
    let mut forward = Some(forward);
    let forward = &mut |inputs: &Inputs<'_>| {
        let (result, derivative) = forward.take().expect("a forward pass runs once")()?;
        let recorded = if inputs.are_recorded { derivative.into_recorded() } else { None };
        Ok(Outcome { results: vec![result], recorded })
    };
    Ok(run(Call::Opaque { name, forward }, inputs)?.remove(0))
}
