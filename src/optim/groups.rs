//! Parameters with options of their own.

use super::optimizer::check_not_negative;
use crate::autograd::Parameter;
use crate::error::{Result, ensure};

/// Some of an optimizer's parameters, with a learning rate or a weight decay of their own.
///
/// ```
/// use anydnn::nn::{Linear, Module, Sequential};
/// use anydnn::optim::{AdamW, ParameterGroup};
///
/// let layer = || Linear::builder(4, 4).build(&anydnn::autograd::Rng::new(0));
/// let model = Sequential::new().then_named("body", layer()?).then_named("head", layer()?);
/// let optimizer = AdamW::builder(1e-3).build_groups([
///     ParameterGroup::new(model.parameters_of("body")?).learning_rate(1e-5),
///     ParameterGroup::new(model.parameters_of("head")?).weight_decay(0.0),
/// ])?;
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ParameterGroup {
    pub(super) parameters: Vec<Parameter>,
    rate: Option<f64>,
    weight_decay: Option<f64>,
}

/// What a group changes in a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct GroupOptions {
    /// Its rate over the optimizer's.
    pub rate_factor: f64,
    pub weight_decay: f64,
}

impl ParameterGroup {
    /// With the optimizer's options.
    pub fn new(parameters: impl IntoIterator<Item = Parameter>) -> ParameterGroup {
        ParameterGroup {
            parameters: parameters.into_iter().collect(),
            rate: None,
            weight_decay: None,
        }
    }

    /// Its learning rate at first. When the optimizer's is set, as by a schedule, this changes in proportion.
    pub fn learning_rate(self, rate: f64) -> Self {
        ParameterGroup { rate: Some(rate), ..self }
    }

    /// Its weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        ParameterGroup { weight_decay: Some(weight_decay), ..self }
    }

    /// Checks its options, and fills in the optimizer's.
    pub(super) fn options(&self, rate: f64, weight_decay: f64) -> Result<GroupOptions> {
        check_not_negative("learning rate", rate)?;
        check_not_negative("learning rate", self.rate.unwrap_or(rate))?;
        let has_ratio = rate > 0.0 || self.rate.is_none();
        ensure!(
            has_ratio,
            InvalidArgument,
            "learning rate",
            "one above 0, as a group has its own",
            "0"
        );
        let weight_decay = self.weight_decay.unwrap_or(weight_decay);
        check_not_negative("weight decay", weight_decay)?;
        Ok(GroupOptions { rate_factor: self.rate.map_or(1.0, |own| own / rate), weight_decay })
    }
}
