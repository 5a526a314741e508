//! Nodes that compute a constant that differs between runs, from the sizes that it follows.

use super::builder::{Builder, Value, wide_type};
use super::sizes::{Size, Sizes};
use crate::graph::operators::OpType::{Expand, Range};
use crate::{Result, Tensor};

pub(super) fn is_same(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(a.identity() == b.identity()
        || a.dims() == b.dims() && a.dtype() == b.dtype() && bits(a)? == bits(b)?)
}

/// The elements as numbers that are equal only if the elements are alike, NaN included.
fn bits(tensor: &Tensor) -> Result<Vec<i64>> {
    if !tensor.dtype().is_float() {
        return tensor.to_vec();
    }
    Ok(tensor.to_values()?.into_iter().map(|value| value.to_bits().into()).collect())
}

/// The elements, if they are all whole numbers.
fn whole_numbers(tensor: &Tensor) -> Result<Option<Vec<i64>>> {
    let are_whole =
        !tensor.dtype().is_float() || tensor.to_values()?.iter().all(|value| value.fract() == 0.0);
    are_whole.then(|| tensor.to_vec()).transpose()
}

/// A value that is each of `versions` in its run. If `may_infer`, it is the dims of a `Reshape`.
pub(super) fn generalize(
    versions: &[Tensor],
    may_infer: bool,
    sizes: &Sizes,
    graph: &Builder,
) -> Result<Option<Value>> {
    let first = &versions[0];
    if versions.iter().any(|other| other.rank() != first.rank() || other.dtype() != first.dtype()) {
        return Ok(None);
    }
    let numbers = versions.iter().map(whole_numbers).collect::<Result<Option<Vec<_>>>>()?;
    let has_fixed_dims = versions.iter().all(|other| other.dims() == first.dims());
    let value = match &numbers {
        Some(lists) if has_fixed_dims && first.rank() <= 1 => {
            let list = list(lists, may_infer, sizes, graph);
            list.map(|list| if first.rank() == 0 { graph.squeeze(list, 0) } else { list })
        }
        Some(lists) if first.rank() == 1 && lists.iter().any(|list| !is_uniform(list)) => {
            range(lists, sizes, graph)
        }
        _ => uniform(versions, sizes, graph)?,
    };
    Ok(value.map(|value| graph.cast(value, first.dtype())))
}

fn is_uniform(list: &[i64]) -> bool {
    list.iter().all(|&number| number == list[0])
}

/// A vector of integers, whose length is fixed.
fn list(lists: &[Vec<i64>], may_infer: bool, sizes: &Sizes, graph: &Builder) -> Option<Value> {
    let signature = |place| Vec::from_iter(lists.iter().map(|list: &Vec<i64>| list[place]));
    let mut entries: Vec<_> =
        (0..lists[0].len()).map(|place| sizes.explain(&signature(place))).collect();
    if may_infer && lists.iter().flatten().all(|&size| size > 0) {
        // What a reshape infers is sure to be right, so it takes the least sure of the sizes.
        let doubt = |entry: &Option<Size>| entry.as_ref().map_or(usize::MAX, Size::doubt);
        let least_sure = entries.iter_mut().max_by_key(|entry| doubt(entry));
        if let Some(entry) = least_sure.filter(|entry| doubt(entry) > 0) {
            *entry = Some(Size::Fixed(-1));
        }
    }
    let entries = entries.into_iter().collect::<Option<Vec<_>>>()?;
    let parts = Vec::from_iter(entries.iter().map(|size| size.build(graph)));
    Some(if let [only] = parts[..] { only } else { graph.concat(parts, 0) })
}

/// Integers with a fixed step between them.
fn range(lists: &[Vec<i64>], sizes: &Sizes, graph: &Builder) -> Option<Value> {
    let longest = lists.iter().max_by_key(|list| list.len())?;
    let step = longest[1].checked_sub(longest[0]).filter(|&step| step != 0)?;
    let mut pairs = lists.iter().flat_map(|list| list.windows(2));
    if !pairs.all(|pair| pair[0].checked_add(step) == Some(pair[1])) {
        return None;
    }
    let starts: Option<Vec<_>> = lists.iter().map(|list| list.first().copied()).collect();
    let ends: Option<Vec<_>> = lists.iter().map(|list| list.last()?.checked_add(step)).collect();
    let bounds = [sizes.explain(&starts?)?, sizes.explain(&ends?)?];
    let [start, end] = bounds.map(|bound| graph.squeeze(bound.build(graph), 0));
    Some(graph.op(Range, [start, end, graph.integer(step)]))
}

/// One number everywhere.
fn uniform(versions: &[Tensor], sizes: &Sizes, graph: &Builder) -> Result<Option<Value>> {
    let mut fills = Vec::new();
    for version in versions {
        if version.rank() == 0 || version.dims().contains(&0) || !is_uniform(&bits(version)?) {
            return Ok(None);
        }
        fills.push(version.flatten(0)?.select(0, 0)?.row_major()?);
    }
    let fill_bits = fills.iter().map(bits).collect::<Result<Vec<_>>>()?;
    let fill = match is_uniform(&fill_bits.concat()) {
        true => Some(graph.tensor(&fills[0].to_dtype(wide_type(fills[0].dtype()))?)),
        false => generalize(&fills, false, sizes, graph)?,
    };
    let dims = |version: &Tensor| version.dims().iter().map(|&size| size as i64).collect();
    let dims = list(&Vec::from_iter(versions.iter().map(dims)), false, sizes, graph);
    Ok(fill.zip(dims).map(|(fill, dims)| graph.op(Expand, [fill, dims])))
}
