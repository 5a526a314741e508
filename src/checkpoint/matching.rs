//! Finds the tensor of a file that each parameter loads.

use std::collections::{BTreeMap, HashSet};

use super::format::{OPTIMIZER, PREFIX};
use super::reader::Stored;
use super::shards::Shards;
use super::{LoadOptions, Loaded};
use crate::Result;
use crate::autograd::{Parameter, Role};

/// Elements that are compared at once.
const COMPARED: usize = 2048;

/// A parameter with its tensor.
pub(super) struct Pair {
    pub parameter: Parameter,
    pub tensor: Stored,
    pub is_transposed: bool,
}

pub(super) struct Matcher<'a, 'f> {
    files: &'a mut Shards<'f>,
    options: &'a LoadOptions,
    /// The files' name for each of the model's.
    names: BTreeMap<String, String>,
    /// Those of the files' names that a parameter has asked for.
    used: HashSet<String>,
    report: Loaded,
}

impl<'a, 'f> Matcher<'a, 'f> {
    /// Only if `has_optimizers` does their state count.
    pub fn new(
        files: &'a mut Shards<'f>,
        options: &'a LoadOptions,
        has_optimizers: bool,
    ) -> Result<Self> {
        let mut names = BTreeMap::new();
        for stored in files.places.keys() {
            let name = match stored.strip_prefix(OPTIMIZER).and_then(|rest| rest.rsplit_once('/')) {
                Some((owner, kind)) if has_optimizers => {
                    options.name_in_model(owner).map(|owner| format!("{OPTIMIZER}{owner}/{kind}"))
                }
                _ if stored.starts_with(PREFIX) => None,
                _ => options.name_in_model(stored),
            };
            if let Some(name) = name
                && let Some(other) = names.insert(name.clone(), stored.clone())
            {
                return Err(files.invalid(
                    format_args!("one tensor for {name:?}"),
                    format_args!("{other:?} and {stored:?}"),
                ));
            }
        }
        Ok(Matcher { files, options, names, used: HashSet::new(), report: Loaded::default() })
    }

    /// The tensor that the files have for one of the model's names.
    pub fn stored(&mut self, name: &str) -> Result<Option<Stored>> {
        self.names.get(name).map(|kept| self.files.reader_of(kept).tensor(kept)).transpose()
    }

    /// Pairs each of `parameters` with its tensor, once, however many names it has, and says what is left over.
    pub fn pair(mut self, parameters: &BTreeMap<String, Parameter>) -> Result<(Vec<Pair>, Loaded)> {
        let mut tied = BTreeMap::new();
        for (name, parameter) in parameters {
            tied.entry(parameter.id()).or_insert((parameter, Vec::new())).1.push(name.as_str());
        }
        let mut pairs = Vec::new();
        for (parameter, names) in tied.into_values() {
            let misshapen = self.report.misshapen.len();
            let mut copies = self.copies(&names, parameter)?.into_iter();
            match copies.next() {
                Some(first) => {
                    copies.try_for_each(|copy| self.check_equal(&first.tensor, &copy.tensor))?;
                    pairs.push(first);
                }
                // Batch norm had no counter before PyTorch 0.4.1, and PyTorch still loads such files.
                None if parameter.role() == Role::Counter
                    || self.report.misshapen.len() > misshapen => {}
                None => self.report.missing.push(names[0].into()),
            }
        }
        self.report.extra =
            self.names.values().filter(|name| !self.used.contains(*name)).cloned().collect();
        let Loaded { missing, extra, .. } = &self.report;
        match (missing.first(), extra.first()) {
            (Some(name), other) if !self.options.allows_missing => {
                let hint = other
                    .map(|other| format!(", but one that the model lacks, {other:?}"))
                    .unwrap_or_default();
                Err(self
                    .files
                    .invalid(format_args!("a tensor {name:?}"), format_args!("none{hint}")))
            }
            (_, Some(name)) if !self.options.allows_extra => Err(self.files.invalid(
                "only the tensors that are being loaded",
                format_args!(
                    "an extra one, {name:?}. `LoadOptions` can skip it, or allow extra ones"
                ),
            )),
            _ => Ok((pairs, self.report)),
        }
    }

    /// The distinct tensors that the files have for `names`, and that fit `parameter`.
    fn copies(&mut self, names: &[&str], parameter: &Parameter) -> Result<Vec<Pair>> {
        let dims = parameter.desc().dims();
        let mut copies: Vec<Pair> = Vec::new();
        for &name in names {
            let Some(kept) = self.names.get(name).cloned().or_else(|| self.alias_of(name)) else {
                continue;
            };
            let tensor = self.files.reader_of(&kept).tensor(&kept)?;
            self.used.insert(kept.clone());
            let is_transposed = dims.len() == 2 && self.options.transposes(name);
            let wanted = if is_transposed { vec![dims[1], dims[0]] } else { dims.to_vec() };
            // PyTorch had no scalars before 0.4, and still takes a vector of one for one.
            let is_old_scalar = dims.is_empty() && tensor.dims == [1];
            if tensor.dims == wanted || is_old_scalar {
                if copies.iter().all(|copy| copy.tensor.name != kept) {
                    copies.push(Pair { parameter: parameter.clone(), tensor, is_transposed });
                }
            } else if self.options.allows_misshapen {
                self.report.misshapen.push(name.into());
            } else {
                let place = if kept == name { String::new() } else { format!(" under {kept:?}") };
                return Err(self.files.invalid(
                    format_args!("dims {wanted:?} for {name:?}"),
                    format_args!("{:?}{place}", tensor.dims),
                ));
            }
        }
        Ok(copies)
    }

    /// safetensors' `save_model` keeps one name of a shared tensor, and maps the others to it in the metadata.
    fn alias_of(&self, name: &str) -> Option<String> {
        let entries = self.files.readers.iter().flat_map(|reader| reader.all_metadata());
        let aliases = entries.filter(|(_, kept)| self.files.places.contains_key(*kept));
        let own = aliases.filter(|(alias, _)| {
            self.options.name_in_model(alias).is_some_and(|alias| alias == name)
        });
        own.map(|(_, kept)| kept).min().cloned()
    }

    /// Copies that differ come from a model that did not tie them, and to load either would lose the other.
    fn check_equal(&mut self, first: &Stored, second: &Stored) -> Result<()> {
        let count: usize = first.dims.iter().product();
        let [mut left, mut right] = [[0.0; COMPARED]; 2];
        for start in (0..count).step_by(COMPARED) {
            let len = COMPARED.min(count - start);
            self.files.reader_of(&first.name).read_values(first, start, &mut left[..len])?;
            self.files.reader_of(&second.name).read_values(second, start, &mut right[..len])?;
            if left.map(f32::to_bits) != right.map(f32::to_bits) {
                return Err(self.files.invalid(
                    format_args!(
                        "the same values for {:?} and {:?}, which are one parameter",
                        first.name, second.name
                    ),
                    "different ones",
                ));
            }
        }
        Ok(())
    }
}
