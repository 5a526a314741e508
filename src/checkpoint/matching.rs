//! Finds the tensor of a file that each parameter loads.

use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Seek};

use super::reader::{Reader, Stored};
use crate::Result;
use crate::autograd::{Parameter, Role};

/// Elements that are compared at once.
const COMPARED: usize = 2048;

/// Pairs each of `parameters` with its tensor, once, however many names it has. No tensor whose name
/// `must_be_used` may be left over.
pub(super) fn pair(
    file: &mut Reader<impl Read + Seek>,
    parameters: &BTreeMap<String, Parameter>,
    must_be_used: impl Fn(&str) -> bool,
) -> Result<Vec<(Parameter, Stored)>> {
    let mut tied = BTreeMap::new();
    for (name, parameter) in parameters {
        tied.entry(parameter.id()).or_insert((parameter, Vec::new())).1.push(name.as_str());
    }
    let mut pairs = Vec::new();
    let mut used = HashSet::new();
    for (parameter, names) in tied.into_values() {
        let mut copies = copies(file, &names, parameter.desc().dims())?.into_iter();
        let Some(first) = copies.next() else {
            // Batch norm had no counter before PyTorch 0.4.1, and PyTorch still loads such files.
            if parameter.role() == Role::Counter {
                continue;
            }
            return Err(file.missing(names[0]));
        };
        for copy in copies {
            check_equal(file, &first, &copy)?;
            used.insert(copy.name);
        }
        used.insert(first.name.clone());
        pairs.push((parameter.clone(), first));
    }
    let extras = file.names().into_iter().filter(|name| must_be_used(name) && !used.contains(name));
    match extras.min() {
        Some(extra) => Err(file.invalid(
            "only the tensors that are being loaded",
            format_args!("an extra one, {extra:?}"),
        )),
        None => Ok(pairs),
    }
}

/// The distinct tensors that the file has for `names`. Each must have `dims`.
fn copies(file: &Reader<impl Read + Seek>, names: &[&str], dims: &[usize]) -> Result<Vec<Stored>> {
    let mut copies: Vec<Stored> = Vec::new();
    for &name in names {
        // safetensors' `save_model` keeps one name of a shared tensor, and maps the others to it in
        // the metadata.
        let mut candidates = [Some(name), file.metadata(name)].into_iter().flatten();
        let Some(kept) = candidates.find(|candidate| file.has(candidate)) else { continue };
        let tensor = file.tensor(kept)?;
        // PyTorch had no scalars before 0.4, and still takes a vector of one for one.
        let is_old_scalar = dims.is_empty() && tensor.dims == [1];
        if tensor.dims != dims && !is_old_scalar {
            let place = if kept == name { String::new() } else { format!(" under {kept:?}") };
            return Err(file.invalid(
                format_args!("dims {dims:?} for {name:?}"),
                format_args!("{:?}{place}", tensor.dims),
            ));
        }
        if copies.iter().all(|copy| copy.name != kept) {
            copies.push(tensor);
        }
    }
    Ok(copies)
}

/// Copies that differ come from a model that did not tie them, and to load either would lose the other.
fn check_equal(file: &mut Reader<impl Read + Seek>, first: &Stored, second: &Stored) -> Result<()> {
    let count: usize = first.dims.iter().product();
    let [mut left, mut right] = [[0.0; COMPARED]; 2];
    for start in (0..count).step_by(COMPARED) {
        let len = COMPARED.min(count - start);
        file.read_values(first, start, &mut left[..len])?;
        file.read_values(second, start, &mut right[..len])?;
        if left.map(f32::to_bits) != right.map(f32::to_bits) {
            return Err(file.invalid(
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
