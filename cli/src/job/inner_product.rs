//! benchdnn's inner product, which may have spatial axes, as the library's linear layer.

use std::cmp::Reverse;

use anydnn::memory::{Layout, MemoryDesc};
use anyhow::{Context, Result, ensure};

use crate::case::Case;
use crate::problem;

/// The problem with its channels and spatial axes merged into one axis of input features.
pub(super) struct Flattened {
    pub batch: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// Those of the source, the weights and the destination.
    pub layouts: [Layout; 3],
}

impl Flattened {
    pub fn new(case: &Case) -> Result<Flattened> {
        let dims = problem::inner_product_dims(&case.descriptor, case.batch)?;
        let inputs = dims[0][1..]
            .iter()
            .try_fold(1usize, |product, &size| product.checked_mul(size))
            .context("there are too many input features")?;
        let src = case.fixed_desc(0, &dims[0])?;
        let weights = case.fixed_desc(1, &dims[1])?;
        let dst = case.fixed_desc(2, &dims[2])?;

        // The order of the features does not matter to their sum, if both factors have the same.
        if let (Some(src), Some(weights)) = (&src, &weights) {
            ensure!(
                feature_axes(src) == feature_axes(weights),
                "src {} and weights {} must have their channels and spatial axes in one order",
                src.tag(),
                weights.tag()
            );
        }
        let matrix = |name: &str, desc: Option<MemoryDesc>| -> Result<Layout> {
            let Some(desc) = desc else { return Ok(Layout::ANY) };
            let mut axes = [vec![0], feature_axes(&desc)].concat();
            axes.extend((1..desc.rank()).filter(|&axis| desc.dims()[axis] <= 1));
            let merged = desc.permute(axes)?.reshape([desc.dims()[0], inputs]);
            merged.map(Layout::from).with_context(|| {
                format!("the channels and spatial axes of {name} {} are not one run", desc.tag())
            })
        };
        Ok(Flattened {
            batch: dims[2][0],
            inputs,
            outputs: dims[2][1],
            layouts: [
                matrix("src", src)?,
                matrix("weights", weights)?,
                dst.map_or(Layout::ANY, Layout::from),
            ],
        })
    }
}

/// The axes after the first that have several elements, the outermost first.
fn feature_axes(desc: &MemoryDesc) -> Vec<usize> {
    let mut axes = Vec::from_iter((1..desc.rank()).filter(|&axis| desc.dims()[axis] > 1));
    axes.sort_by_key(|&axis| Reverse(desc.strides()[axis]));
    axes
}
