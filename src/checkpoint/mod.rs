//! Saving and loading in the safetensors format: checkpoints, other people's models, and plain tensors.

mod contents;
mod elements;

mod format;
mod matching;
mod options;
mod quantized;
mod reader;
mod shards;
mod tensors;
mod tiles;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use safetensors::Dtype;

use crate::autograd::{Parameter, Rng, Role};
use crate::error::{Result, ensure, error};
use crate::file;
use crate::nn::Module;
use crate::optim::Optimizer;
use contents::{Contents, Payload, stored_type};
use format::{LEARNING_RATE, OPTIMIZER, PREFIX, RNG, STEP};
use matching::Matcher;
pub use options::LoadOptions;
use shards::Shards;
pub use tensors::{load_tensors, load_tensors_bytes, save_tensors};

/// A model, and whatever else resuming needs, to be saved as a safetensors file or loaded from one.
///
/// Tensors are row-major under PyTorch's names, so a file with only a model is a `state_dict`.
/// Loading takes any floating-point or integer type.
///
/// ```
/// use anydnn::nn::{Linear, Module};
/// use anydnn::optim::{AdamW, Checkpoint};
/// use anydnn::autograd::Rng;
///
/// let path = std::env::temp_dir().join(format!("model-{}.safetensors", std::process::id()));
/// let rng = Rng::new(0);
/// let model = Linear::builder(4, 2).build(&rng)?;
/// let mut optimizer = AdamW::builder(1e-3).build(model.parameters())?;
/// Checkpoint::new(&model).optimizer(&mut optimizer).rng(&rng).step(500).save(&path)?;
///
/// let loaded = Checkpoint::new(&model).optimizer(&mut optimizer).rng(&rng).load(&path)?;
/// assert_eq!(loaded.step(), Some(500));
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), anydnn::Error>(())
/// ```
#[must_use]
pub struct Checkpoint<'a> {
    model: &'a dyn Module,
    optimizers: Vec<&'a mut dyn Optimizer>,
    rngs: Vec<&'a Rng>,
    step: Option<u64>,
}

/// What a loaded file says besides its tensors, and where it differs from the model.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    step: Option<u64>,
    missing: Vec<String>,
    extra: Vec<String>,
    misshapen: Vec<String>,
}

impl Loaded {
    /// What was given to [`Checkpoint::step`].
    pub fn step(&self) -> Option<u64> {
        self.step
    }

    /// The parameters that the file lacks.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// The tensors that the model lacks, by their names in the file.
    pub fn extra(&self) -> &[String] {
        &self.extra
    }

    /// The parameters for which the file has other dims.
    pub fn misshapen(&self) -> &[String] {
        &self.misshapen
    }
}

impl<'a> Checkpoint<'a> {
    /// The weights and buffers of `model`.
    pub fn new(model: &'a dyn Module) -> Self {
        Checkpoint { model, optimizers: Vec::new(), rngs: Vec::new(), step: None }
    }

    /// Adds the state and the learning rate of an optimizer of the model's parameters. If there are
    /// several, add them in the same order to save and to load.
    pub fn optimizer(mut self, optimizer: &'a mut dyn Optimizer) -> Self {
        self.optimizers.push(optimizer);
        self
    }

    /// Adds the place in a random stream. There may be several, as of optimizers.
    pub fn rng(mut self, rng: &'a Rng) -> Self {
        self.rngs.push(rng);
        self
    }

    /// Adds a number of yours that says how far training has come.
    pub fn step(self, step: u64) -> Self {
        Checkpoint { step: Some(step), ..self }
    }

    /// Writes the file. Whatever happens meanwhile, `path` holds the old file or the new, whole.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.contents()
            .and_then(|contents| file::replace(path, |file| contents.write(file)))
            .map_err(|error| error.during("save"))
    }

    /// Reads the file. It must have each tensor of the model, with its dims, and no other but
    /// what else a checkpoint may hold. If it fails, nothing has changed.
    ///
    /// `path` may also be the index of a sharded model, or a folder with a `model.safetensors` or its index.
    ///
    /// A parameter with several names needs only one of them, and copies under the others must be equal.
    /// Batch norm's `num_batches_tracked` may be missing. Layers that are [quantized](crate::nn::quantize) in the file become so.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Loaded> {
        self.load_with(path, &LoadOptions::new())
    }

    /// The same for a file whose names or tensors differ from the model's. [`LoadOptions`] has an example.
    pub fn load_with(self, path: impl AsRef<Path>, options: &LoadOptions) -> Result<Loaded> {
        Shards::open(path.as_ref())
            .and_then(|files| self.restore(files, options))
            .map_err(|error| error.during("load"))
    }

    /// Like [`load`](Self::load), for a file that is in memory.
    pub fn load_bytes(self, bytes: &[u8]) -> Result<Loaded> {
        self.load_bytes_with(bytes, &LoadOptions::new())
    }

    /// Like [`load_with`](Self::load_with), for a file that is in memory.
    pub fn load_bytes_with(self, bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
        Shards::of_bytes(bytes)
            .and_then(|files| self.restore(files, options))
            .map_err(|error| error.during("load"))
    }

    /// Each parameter that the file has, by its name there.
    fn parameters(&self) -> Result<BTreeMap<String, Parameter>> {
        let mut all = self.model.state();
        let mut names = HashMap::new();
        for (name, parameter) in &all {
            ensure!(
                !name.starts_with(PREFIX) && name != "__metadata__",
                InvalidArgument,
                "model",
                "names that are not reserved",
                "{name:?}"
            );
            names.entry(parameter.id()).or_insert(name.clone());
        }
        for entry in self.optimizers.iter().flat_map(|optimizer| optimizer.state()) {
            let owner = entry.parameter();
            let kind = entry.name();
            let name = names.get(&owner.id()).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "optimizer", "parameters of the model", "another, {owner:?}"
                )
            })?;
            all.push((format!("{OPTIMIZER}{name}/{kind}"), entry.buffer().clone()));
        }
        let mut parameters = BTreeMap::new();
        for (name, parameter) in all {
            ensure!(
                !parameters.contains_key(&name),
                InvalidArgument,
                "model",
                "a name of its own for each parameter",
                "{name:?} twice"
            );
            parameters.insert(name, parameter);
        }
        Ok(parameters)
    }

    fn contents(&self) -> Result<Contents> {
        let tensors = self.parameters()?.into_iter().map(|(name, parameter)| {
            let dtype = if parameter.role() == Role::Counter {
                Dtype::I64
            } else {
                stored_type(parameter.desc().dtype())
            };
            (name, dtype, Payload::Tensor(parameter.tensor().detach()))
        });
        let rates = self.optimizers.iter().map(|optimizer| optimizer.learning_rate().to_bits());
        let lists: [(&str, Dtype, Vec<u64>); 3] = [
            (LEARNING_RATE, Dtype::F64, rates.collect()),
            (RNG, Dtype::I64, self.rngs.iter().map(|rng| rng.0.load(Relaxed)).collect()),
            (STEP, Dtype::I64, self.step.into_iter().collect()),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, _, words)| !words.is_empty())
            .map(|(name, dtype, words)| (name.into(), dtype, Payload::Words(words)));
        Contents::new(tensors.chain(lists).collect())
    }

    fn restore(self, mut files: Shards<'_>, options: &LoadOptions) -> Result<Loaded> {
        let mut matcher = Matcher::new(&mut files, options, !self.optimizers.is_empty())?;
        let mut parameters = self.parameters()?;
        let quantized = quantized::substitute(self.model, &mut matcher, &mut parameters)?;
        let (pairs, report) = matcher.pair(&parameters)?;
        // A layer cannot keep its own values for what the file lacks, as it would have had none.
        let loaded = HashSet::<u64>::from_iter(pairs.iter().map(|pair| pair.parameter.id()));
        if let Some((name, _)) = quantized
            .iter()
            .flat_map(|(_, own)| own.named())
            .find(|(_, parameter)| !loaded.contains(&parameter.id()))
        {
            return Err(files.invalid(
                format_args!("a fitting {name:?} for each quantized layer"),
                "one without",
            ));
        }
        let has_step = files.places.contains_key(STEP);
        let mut words = |name, dtype, count| files.reader_of(name).read_words(name, dtype, count);
        let rates = words(LEARNING_RATE, Dtype::F64, self.optimizers.len())?;
        let places = words(RNG, Dtype::I64, self.rngs.len())?;
        let step = words(STEP, Dtype::I64, has_step.into())?.pop();
        let values = tiles::read_all(&mut files, &pairs)?;

        // Nothing has changed so far, and nothing fails from here on.
        pairs.iter().zip(values).for_each(|(pair, value)| pair.parameter.replace(value));
        crate::nn::quantize::install(self.model, quantized);
        for (optimizer, rate) in self.optimizers.into_iter().zip(rates) {
            optimizer.set_learning_rate(f64::from_bits(rate));
        }
        self.rngs.iter().zip(places).for_each(|(rng, place)| rng.0.store(place, Relaxed));
        Ok(Loaded { step, ..report })
    }
}

impl fmt::Debug for Checkpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("step", &self.step).finish_non_exhaustive()
    }
}
