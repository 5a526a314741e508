//! Losses over classes. The input is `[N, C, …]`, or `[C]` for one sample.

use super::{Reduction, loss, widened};
use crate::error::ensure;
use crate::memory::DType;
use crate::{Result, Tensor};

/// PyTorch's default.
const IGNORE_INDEX: i64 = -100;

/// What both losses can be told about the classes.
#[derive(Clone, Debug, Default)]
struct Classes {
    weight: Option<Tensor>,
    ignore_index: Option<i64>,
    smoothing: f32,
}

/// The axis of the classes.
fn class_axis(input: &Tensor) -> usize {
    usize::from(input.rank() > 1)
}

impl Classes {
    /// The weights in f32, after checking that there is one for each class.
    fn weight(&self, classes: usize) -> Result<Option<Tensor>> {
        let Some(weight) = &self.weight else { return Ok(None) };
        let given = weight.dims();
        ensure!(
            given == [classes],
            ShapeMismatch,
            "weight",
            "one for each of {classes} classes",
            "{given:?}"
        );
        weight.without_names().to_dtype(DType::F32).map(Some)
    }

    /// For each sample, the sum of `values` over the classes, each times its weight.
    fn weighted_sums(&self, values: &Tensor) -> Result<Tensor> {
        let axis = class_axis(values);
        let Some(weight) = self.weight(values.dims()[axis])? else {
            return values.sum_over([axis], false);
        };
        let mut dims = vec![1; values.rank()];
        dims[axis] = values.dims()[axis];
        (values * weight.reshape(dims))?.sum_over([axis], false)
    }

    /// The loss of the f32 logarithms of probabilities, against the index of a class for each sample.
    fn of_indices(&self, logs: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let axis = class_axis(logs);
        let classes = logs.size(axis)?;
        let samples = [&logs.dims()[..axis], &logs.dims()[axis + 1..]].concat();
        let (dims, given) = (logs.dims(), target.desc());
        ensure!(given.dtype() == DType::I64, TypeMismatch, "target", "i64 classes", "{given}");
        ensure!(
            given.dims() == samples,
            ShapeMismatch,
            "target",
            "dims {samples:?}, as the classes of the input {dims:?} are along axis {axis}",
            "{given}"
        );
        let ignored = self.ignore_index.unwrap_or(IGNORE_INDEX);
        let target = target.row_major()?;
        let ignored_count = target.integers()?.iter().filter(|&&class| class == ignored).count();
        let count = given.element_count() - ignored_count;
        let counts = (ignored_count > 0).then(|| target.ne(ignored)).transpose()?;
        let counted = |values: Tensor| match &counts {
            Some(counts) => counts.where_(values, 0),
            None => Ok(values),
        };
        let target = counted(target)?;

        let picked =
            logs.gather(axis, &target.unsqueeze(axis)?).map_err(|error| error.about("target"))?;
        let mut terms = picked.squeeze(axis)?;
        let mut total_weight = None;
        if let Some(weight) = self.weight(classes)? {
            let weights = counted(weight.index_select(0, &target)?)?;
            total_weight = Some(weights.sum()?);
            terms = (terms * weights)?;
        }
        if self.smoothing > 0.0 {
            terms = (terms * (1.0 - self.smoothing)
                + (self.weighted_sums(logs)? * (self.smoothing / classes as f32))?)?;
        }
        let terms = counted(terms)?;
        match (reduction, total_weight) {
            (Reduction::Mean, Some(total_weight)) => terms.sum() / total_weight.neg()?,
            (Reduction::Mean, None) => terms.sum()? / -(count as f32),
            _ => 0.0 - reduction.apply(&terms)?,
        }
    }
}

macro_rules! class_options {
    () => {
        /// A factor for each class, `[C]`.
        pub fn weight(mut self, weight: &Tensor) -> Self {
            self.classes.weight = Some(weight.clone());
            self
        }

        /// The target of samples that add nothing, and do not count in a mean. The default is -100.
        pub fn ignore_index(mut self, index: i64) -> Self {
            self.classes.ignore_index = Some(index);
            self
        }
    };
}

/// The negative log-likelihood, of logarithms of probabilities `[N, C, …]` against i64 classes `[N, …]`.
///
/// ```
/// use anydnn::{Tensor, nn::NllLoss};
///
/// assert_eq!(NllLoss::new().forward(&Tensor::new([[-0.5, -2.0]])?, &Tensor::new([1])?)?.item()?, 2.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NllLoss {
    classes: Classes,
    reduction: Reduction,
}

loss!(NllLoss, "nll_loss");

impl NllLoss {
    class_options!();

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        input.dtype().check_float("input")?;
        self.classes.of_indices(&input.to_dtype(DType::F32)?, target, self.reduction)
    }
}

/// The cross-entropy of logits `[N, C, …]`, against i64 classes `[N, …]` or probabilities `[N, C, …]`.
///
/// ```
/// use anydnn::{Tensor, nn::CrossEntropyLoss};
///
/// let loss = CrossEntropyLoss::new().label_smoothing(0.1);
/// let logits = Tensor::zeros([3, 2])?;
/// assert!((loss.forward(&logits, &Tensor::new([1, -100, 0])?)?.item()? - 2f32.ln()).abs() < 1e-6);
/// assert!((loss.forward(&logits, &logits.softmax(1)?)?.item()? - 2f32.ln()).abs() < 1e-6);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropyLoss {
    classes: Classes,
    reduction: Reduction,
}

loss!(CrossEntropyLoss, "cross_entropy");

impl CrossEntropyLoss {
    class_options!();

    /// The share of each target that is spread evenly over all classes. The default is 0.
    pub fn label_smoothing(mut self, share: f32) -> Self {
        self.classes.smoothing = share;
        self
    }

    fn reduced(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let smoothing = self.classes.smoothing;
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            InvalidArgument,
            "label_smoothing",
            "0 to 1",
            "{smoothing}"
        );
        input.dtype().check_float("input")?;
        let axis = class_axis(input);
        let logs = input.to_dtype(DType::F32)?.log_softmax(axis)?;
        if !target.dtype().is_float() {
            return self.classes.of_indices(&logs, target, self.reduction);
        }
        let [logs, target] = widened(&logs, target)?;
        let shares = target.affine(smoothing - 1.0, -smoothing / logs.dims()[axis] as f32)?;
        self.reduction.apply(&self.classes.weighted_sums(&(shares * logs)?)?)
    }
}
