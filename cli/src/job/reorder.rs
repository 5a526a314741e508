//! Jobs for `--reorder`.

use std::sync::OnceLock;

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::Reorder;
use anyhow::Result;

use super::planned::Finish;
use super::quantized::Attributes;
use super::{Job, Slot};
use crate::case::Case;
use crate::lacking::need;
use crate::problem;

pub(super) fn reorder(case: &Case) -> Result<Job> {
    need!(case.post_ops.is_empty(), "a reorder takes no post-ops");
    let dims = problem::dims(&case.descriptor)?;
    let desc = |tensor: usize| -> Result<MemoryDesc> {
        let row_major = || Ok(MemoryDesc::row_major(&dims, case.dtypes[tensor])?);
        case.fixed_desc(tensor, &dims)?.map_or_else(row_major, Ok)
    };
    let (src, dst) = (desc(0)?, desc(2)?);
    let info = Reorder::new(&src, &dst)?.info().clone();
    let attributes = Attributes::of(case, [&dims, &[], &dims])?;
    let slot = Slot::new("src", &src);
    // Floats for integers should reach beyond a byte.
    let mut inputs = vec![if src.dtype().is_float() && !dst.dtype().is_float() {
        slot.within(-300.0, 300.0)
    } else {
        slot
    }];
    let from = attributes.scaling(0, DType::F32, 1.0, &mut inputs)?;
    let to = attributes.scaling(2, DType::F32, 1.0, &mut inputs)?;
    let finish: Finish = Box::new({
        let to = to.clone();
        move |values, inputs, _| {
            to.quantize(inputs, values);
            Ok(())
        }
    });
    let of_reference = from.clone();
    // It keeps the scales and the zero points of its first call.
    let plan = OnceLock::new();
    Ok(Job {
        inputs,
        outputs: vec![Slot::new("dst", &dst)],
        reads_output: false,
        tags: [Some(src.tag()), None, Some(dst.tag())],
        info,
        products: 0.0,
        execute: Box::new(move |inputs, outputs| {
            let new = || {
                Reorder::quantizing(
                    (&src, &from.quantization(inputs)?),
                    (&dst, &to.quantization(inputs)?),
                )
            };
            plan.get_or_init(new)
                .as_ref()
                .map_err(Clone::clone)?
                .execute(inputs[0].view(), outputs[0].view_mut())
        }),
        reference: Box::new(move |inputs| {
            of_reference.dequantize(inputs, 0);
            Ok(vec![inputs[0].iter().copied().map(f64::from).collect()])
        }),
        finish: (!attributes.is_empty()).then_some(finish),
        is_exact: attributes.is_empty(),
        next: None,
    })
}
