//! benchdnn's problem descriptors.

mod conv;
mod grammar;

use anydnn::primitive::Matmul;
use anyhow::{Context, Result, ensure};
pub use conv::{ConvAxis, ConvProblem};
pub(crate) use grammar::values;
use grammar::{spatial_axes, without_name};

/// The dims in a descriptor such as `2x3x4`.
pub fn dims(descriptor: &str) -> Result<Vec<usize>> {
    let text = without_name(descriptor);
    let sizes = text.strip_suffix('_').unwrap_or(text).split('x');
    sizes
        .map(|size| {
            size.parse().ok().with_context(|| format!("expected dims such as 2x3x4, got {text:?}"))
        })
        .collect()
}

/// The dims of the source, the weights and the destination in a descriptor such as `8x3:3x5`.
pub fn matmul_dims(descriptor: &str) -> Result<[Vec<usize>; 3]> {
    let tensors = without_name(descriptor).split(':').map(dims).collect::<Result<Vec<_>>>()?;
    ensure!(
        (2..=3).contains(&tensors.len()),
        "expected MxK:KxN, with optional batch axes and an optional :MxN"
    );
    let dst = Matmul::new(&tensors[0], &tensors[1]).dst_dims()?;
    ensure!(
        tensors.get(2).is_none_or(|given| *given == dst),
        "the product has dims {dst:?}, not {:?}",
        tensors[2]
    );
    Ok([tensors[0].clone(), tensors[1].clone(), dst])
}

/// The dims of the source, the weights and the destination in a descriptor such as `mb8ic3ih2oc5`.
/// A `batch` other than 0 replaces its own.
pub fn inner_product_dims(descriptor: &str, batch: usize) -> Result<[Vec<usize>; 3]> {
    let [own_batch, inputs, outputs, spatial @ ..] =
        values(descriptor, ["mb", "ic", "oc", "id", "ih", "iw"])?
            .map(|value| value.map(|value| value as usize));
    let (inputs, outputs) = inputs.zip(outputs).context("ic and oc must be given")?;
    let batch = if batch > 0 { batch } else { own_batch.unwrap_or(2) };
    let spatial = spatial_axes(spatial.map(|size| size.filter(|&size| size > 0)))?;
    Ok([
        [&[batch, inputs], &spatial[..]].concat(),
        [&[outputs, inputs], &spatial[..]].concat(),
        vec![batch, outputs],
    ])
}
