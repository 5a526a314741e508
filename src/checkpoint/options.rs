//! How to load a file that was not written for the model.

use std::fmt;
use std::sync::Arc;

type Renaming = dyn Fn(&str) -> Option<String> + Send + Sync;
type Choice = dyn Fn(&str) -> bool + Send + Sync;

/// The options of [`Checkpoint::load_with`](super::Checkpoint::load_with). By default names and dims must match
/// exactly. Those that change or skip names apply in the order in which they were given.
///
/// ```
/// use anydnn::checkpoint::{Checkpoint, LoadOptions, save_tensors};
/// use anydnn::nn::{Linear, Sequential};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let path = std::env::temp_dir().join(format!("other-{}.safetensors", std::process::id()));
/// let ones = Tensor::ones([4, 8])?;
/// save_tensors([("gpt.dense.weight", &ones), ("gpt.head.weight", &ones), ("gpt.mask", &ones)], &path)?;
///
/// let linear = |inputs, outputs| Linear::builder(inputs, outputs).bias(false).build(&Rng::new(0));
/// let model = Sequential::new().then_named("body", linear(4, 8)?).then_named("head", linear(8, 2)?);
/// let options = LoadOptions::new()
///     .strip_prefix("gpt.")
///     .rename(|name| name.replace("dense.", "body."))
///     .skip(|name| name == "mask")
///     .transpose(|name| name == "body.weight")
///     .allow_misshapen(true);
/// assert_eq!(Checkpoint::new(&model).load_with(&path, &options)?.misshapen(), ["head.weight"]);
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct LoadOptions {
    renamings: Vec<Arc<Renaming>>,
    transposed: Vec<Arc<Choice>>,
    pub(super) allows_missing: bool,
    pub(super) allows_extra: bool,
    pub(super) allows_misshapen: bool,
}

impl LoadOptions {
    /// Strict loading.
    pub fn new() -> LoadOptions {
        LoadOptions::default()
    }

    /// Whether a parameter that the file lacks keeps its value. [`Loaded`](super::Loaded) lists them.
    pub fn allow_missing(self, allows_missing: bool) -> Self {
        LoadOptions { allows_missing, ..self }
    }

    /// Whether the file may have tensors that the model lacks. Both this and the above are PyTorch's
    /// `strict=False`.
    pub fn allow_extra(self, allows_extra: bool) -> Self {
        LoadOptions { allows_extra, ..self }
    }

    /// Whether a parameter keeps its value if the file has other dims for it, as a new head should.
    pub fn allow_misshapen(self, allows_misshapen: bool) -> Self {
        LoadOptions { allows_misshapen, ..self }
    }

    /// Changes each name of the file.
    pub fn rename(mut self, rename: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.renamings.push(Arc::new(move |name| Some(rename(name))));
        self
    }

    /// Takes `prefix` off the names that start with it, for a model that is a part of the file's.
    pub fn strip_prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.rename(move |name| name.strip_prefix(&prefix).unwrap_or(name).into())
    }

    /// Puts `prefix` before each name, for a model that has the file's as a part.
    pub fn add_prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.rename(move |name| format!("{prefix}{name}"))
    }

    /// Passes over the tensors with these names, as if the file did not have them.
    pub fn skip(mut self, skips: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.renamings.push(Arc::new(move |name| (!skips(name)).then(|| name.into())));
        self
    }

    /// Transposes the matrices for the parameters with these names, such as the weights of GPT-2's `Conv1D`.
    /// Tensors of other ranks stay as they are.
    pub fn transpose(mut self, transposes: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.transposed.push(Arc::new(transposes));
        self
    }

    /// What the model calls a tensor of the file, unless that is skipped.
    pub(super) fn name_in_model(&self, name: &str) -> Option<String> {
        self.renamings.iter().try_fold(name.to_owned(), |name, rename| rename(&name))
    }

    pub(super) fn transposes(&self, name: &str) -> bool {
        self.transposed.iter().any(|transposes| transposes(name))
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions")
            .field("allows_missing", &self.allows_missing)
            .field("allows_extra", &self.allows_extra)
            .field("allows_misshapen", &self.allows_misshapen)
            .finish_non_exhaustive()
    }
}
