//! benchdnn's inner product, which may have spatial axes, as the library's linear layer.

use std::cmp::Reverse;

use anydnn::memory::{Buffer, MemoryDesc};
use anydnn::primitive::reorder;
use anyhow::{Context, Result};

use super::{Input, Job, layer};
use crate::case::Case;
use crate::problem;

pub(super) fn inner_product(case: &Case) -> Result<Job> {
    let dims = problem::inner_product_dims(&case.descriptor, case.batch)?;
    let features = dims[0][1..].iter().try_fold(1usize, |product, &size| product.checked_mul(size));
    let features = features.context("there are too many input features")?;
    let matrices = [vec![dims[0][0], features], vec![dims[1][0], features], dims[2].clone()];
    let given = [case.fixed_desc(0, &dims[0])?, case.fixed_desc(1, &dims[1])?];
    let dst = case.fixed_desc(2, &dims[2])?;

    // The order of the features does not matter to their sum, if both factors have the same.
    let has_one_order =
        !matches!(&given, [Some(src), Some(weights)] if feature_axes(src) != feature_axes(weights));
    let merged =
        given.each_ref().map(|desc| desc.as_ref().map(|desc| merged(desc, features)).transpose());
    if let ([Ok(src), Ok(weights)], true) = (merged, has_one_order) {
        return layer::linear(case, matrices, [src, weights, dst]);
    }
    let plain = |tensor: usize| {
        given[tensor]
            .as_ref()
            .map(|desc| MemoryDesc::row_major(&matrices[tensor], desc.dtype()))
            .transpose()
    };
    let mut job = layer::linear(case, matrices.clone(), [plain(0)?, plain(1)?, dst])?;
    for (tensor, name) in ["src", "weights"].into_iter().enumerate() {
        if let Some(desc) = &given[tensor] {
            job.tags[tensor] = Some(desc.tag());
            job = reordering(job, name, desc)?;
        }
    }
    Ok(job)
}

/// The same memory as a matrix, if its channels and spatial axes are one run.
fn merged(desc: &MemoryDesc, features: usize) -> anydnn::Result<MemoryDesc> {
    let mut axes = [vec![0], feature_axes(desc)].concat();
    axes.extend((1..desc.rank()).filter(|&axis| desc.dims()[axis] <= 1));
    desc.permute(axes)?.reshape([desc.dims()[0], features])
}

/// `job`, with its row-major tensor of this `name`, or the gradient of that, in the layout `given`. Each execution
/// reorders it.
fn reordering(mut job: Job, name: &str, given: &MemoryDesc) -> Result<Job> {
    let plain = MemoryDesc::row_major(given.dims(), given.dtype())?;
    let inner = job.execute;
    if let Some(index) = job.inputs.iter().position(|slot| slot.name == name) {
        let matrix = std::mem::replace(&mut job.inputs[index].desc, given.clone());
        job.execute = Box::new(move |inputs, outputs| {
            let mut inputs = inputs.to_vec();
            inputs[index] = Input::of(&matrix, inputs[index].view().reorder_to(&plain)?);
            inner(&inputs, outputs)
        });
    } else {
        let matrix = std::mem::replace(&mut job.outputs[0].desc, given.clone());
        job.execute = Box::new(move |inputs, outputs| {
            let mut own = std::mem::replace(&mut outputs[0], Buffer::zeros(&matrix)?);
            let done = inner(inputs, outputs)
                .and_then(|()| reorder(outputs[0].view().with_desc(&plain)?, own.view_mut()));
            outputs[0] = own;
            done
        });
    }
    Ok(job)
}

/// The axes after the first that have several elements, the outermost first.
fn feature_axes(desc: &MemoryDesc) -> Vec<usize> {
    let mut axes = Vec::from_iter((1..desc.rank()).filter(|&axis| desc.dims()[axis] > 1));
    axes.sort_by_key(|&axis| Reverse(desc.strides()[axis]));
    axes
}
