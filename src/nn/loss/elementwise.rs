//! Losses with a term for each element. The target has the input's dims.

use super::{Reduction, loss, widened};
use crate::autograd::ops::loss_terms::LossTerms;
use crate::autograd::untraced;
use crate::error::ensure;
use crate::memory::DType;
use crate::{Result, Tensor};

/// The size of the difference.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::nn::{HuberLoss, L1Loss, MseLoss, Reduction};
///
/// let (x, target) = (Tensor::new([1.0, -3.0])?, Tensor::zeros([2])?);
/// assert_eq!(L1Loss::new().forward(&x, &target)?.item()?, 2.0);
/// assert_eq!(MseLoss::new().reduction(Reduction::Sum).forward(&x, &target)?.item()?, 10.0);
/// assert_eq!(HuberLoss::new().reduction(Reduction::None).forward(&x, &target)?.to_values()?, [0.5, 2.5]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct L1Loss {
    reduction: Reduction,
}

loss!(L1Loss, "l1_loss");

impl L1Loss {
    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let [input, target] = widened(input, target)?;
        self.reduction.apply(&(input - target)?.abs()?)
    }
}

/// The square of the difference. [`L1Loss`] has an example.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MseLoss {
    reduction: Reduction,
}

loss!(MseLoss, "mse_loss");

impl MseLoss {
    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let [input, target] = widened(input, target)?;
        self.reduction.apply(&(input - target)?.square()?)
    }
}

/// Half the square of a small difference, and linear for a large one. With the default it is also PyTorch's
/// `SmoothL1Loss`. [`L1Loss`] has an example.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HuberLoss {
    delta: Option<f32>,
    reduction: Reduction,
}

loss!(HuberLoss, "huber_loss");

impl HuberLoss {
    /// The difference from which it is linear. The default is 1.
    pub fn delta(self, delta: f32) -> Self {
        HuberLoss { delta: Some(delta), ..self }
    }

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let delta = self.delta.unwrap_or(1.0);
        let is_valid = delta > 0.0;
        ensure!(is_valid, InvalidArgument, "delta", "a number above 0", "{delta}");
        let [input, target] = widened(input, target)?;
        self.reduction.apply(&LossTerms::Huber { delta }.of(&input, &target)?)
    }
}

/// `terms` times the option `name`, if that is set.
fn weighted(terms: Tensor, name: &'static str, weight: Option<&Tensor>) -> Result<Tensor> {
    let Some(weight) = weight else { return Ok(terms) };
    let [dims, given] = [terms.dims(), weight.dims()];
    ensure!(
        weight.desc().broadcasts_to(dims),
        ShapeMismatch,
        name,
        "dims that broadcast to {dims:?}",
        "{given:?}"
    );
    terms * weight.to_dtype(DType::F32)
}

/// Binary cross-entropy of probabilities. As in PyTorch, a logarithm counts as at least -100.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::nn::{BceLoss, BceWithLogitsLoss};
///
/// let (logits, target) = (Tensor::new([2.0, -1.0])?, Tensor::new([1.0, 0.0])?);
/// let of_probabilities = BceLoss::new().forward(&logits.sigmoid()?, &target)?.item()?;
/// assert!((BceWithLogitsLoss::new().forward(&logits, &target)?.item()? - of_probabilities).abs() < 1e-6);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceLoss {
    weight: Option<Tensor>,
    reduction: Reduction,
}

loss!(BceLoss, "binary_cross_entropy");

impl BceLoss {
    /// Factors of the terms, which broadcast.
    pub fn weight(self, weight: &Tensor) -> Self {
        BceLoss { weight: Some(weight.clone()), ..self }
    }

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let [input, target] = widened(input, target)?;
        if !input.dims().contains(&0) {
            let extremes = || -> Result<_> {
                Ok([input.detach().min()?.item()?, input.detach().max()?.item()?])
            };
            for extreme in untraced(extremes)? {
                ensure!(
                    (0.0..=1.0).contains(&extreme),
                    InvalidArgument,
                    "input",
                    "probabilities from 0 to 1",
                    "{extreme}"
                );
            }
        }
        let terms = LossTerms::BinaryCrossEntropy.of(&input, &target)?;
        self.reduction.apply(&weighted(terms, "weight", self.weight.as_ref())?)
    }
}

/// The same of logits, which stays accurate for large ones. [`BceLoss`] has an example.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceWithLogitsLoss {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    reduction: Reduction,
}

loss!(BceWithLogitsLoss, "binary_cross_entropy_with_logits");

impl BceWithLogitsLoss {
    /// Factors of the terms, which broadcast.
    pub fn weight(self, weight: &Tensor) -> Self {
        BceWithLogitsLoss { weight: Some(weight.clone()), ..self }
    }

    /// Factors of the part that positive targets make, which broadcast.
    pub fn pos_weight(self, pos_weight: &Tensor) -> Self {
        BceWithLogitsLoss { pos_weight: Some(pos_weight.clone()), ..self }
    }

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let [logits, target] = widened(input, target)?;
        let if_positive = logits.neg()?.softplus()?;
        let terms = match &self.pos_weight {
            None => (if_positive + (1.0 - target) * logits)?,
            Some(weight) => {
                let positive = weighted((&target * if_positive)?, "pos_weight", Some(weight))?;
                (positive + (1.0 - target) * logits.softplus()?)?
            }
        };
        self.reduction.apply(&weighted(terms, "weight", self.weight.as_ref())?)
    }
}

/// The Kullback-Leibler divergence of the target's probabilities from the input, which has logarithms.
///
/// ```
/// use anydnn::Tensor;
/// use anydnn::nn::{KlDivLoss, Reduction};
///
/// let (logs, target) = (Tensor::zeros([1, 2])?.log_softmax(1)?, Tensor::new([[1.0, 0.0]])?);
/// let divergence = KlDivLoss::new().reduction(Reduction::BatchMean).forward(&logs, &target)?;
/// assert!((divergence.item()? - 2f32.ln()).abs() < 1e-6);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KlDivLoss {
    log_target: bool,
    reduction: Reduction,
}

loss!(KlDivLoss, "kl_div");

impl KlDivLoss {
    /// Whether the target has logarithms too. The default is no.
    pub fn log_target(self, log_target: bool) -> Self {
        KlDivLoss { log_target, ..self }
    }

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let [logs, target] = widened(input, target)?;
        let terms = match self.log_target {
            true => target.exp() * (target - logs)?,
            // A probability of zero adds nothing.
            false => &target * (target.masked_fill(&target.eq(0.0)?, 1.0)?.log() - logs),
        };
        self.reduction.apply(&terms?)
    }
}
