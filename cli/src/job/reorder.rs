//! Jobs for `--reorder`.

use anydnn::memory::MemoryDesc;
use anydnn::primitive::Reorder;
use anyhow::{Result, ensure};

use super::{Job, Slot};
use crate::case::Case;
use crate::problem;

pub(super) fn reorder(case: &Case) -> Result<Job> {
    ensure!(case.post_ops.is_empty(), "a reorder takes no post-ops");
    let dims = problem::dims(&case.descriptor)?;
    let desc = |tensor: usize| -> Result<MemoryDesc> {
        let row_major = || Ok(MemoryDesc::row_major(&dims, case.dtypes[tensor])?);
        case.fixed_desc(tensor, &dims)?.map_or_else(row_major, Ok)
    };
    let plan = Reorder::new(&desc(0)?, &desc(2)?)?;
    Ok(Job {
        inputs: vec![Slot::new("src", plan.src_desc())],
        outputs: vec![Slot::new("dst", plan.dst_desc())],
        reads_output: false,
        tags: [Some(plan.src_desc().tag()), None, Some(plan.dst_desc().tag())],
        info: plan.info().clone(),
        products: 0.0,
        execute: Box::new(move |inputs, outputs| {
            plan.execute(inputs[0].view(), outputs[0].view_mut())
        }),
        reference: Box::new(|inputs, _| {
            Ok(vec![inputs[0].iter().copied().map(f64::from).collect()])
        }),
    })
}
