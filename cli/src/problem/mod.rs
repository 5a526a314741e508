//! benchdnn's problem descriptors.

mod conv;

use anydnn::primitive::Matmul;
use anyhow::{Context, Result, bail, ensure};
pub use conv::{ConvAxis, ConvProblem};

/// The descriptor without its name, which starts at the first `n`.
fn without_name(descriptor: &str) -> &str {
    descriptor.split_once('n').map_or(descriptor, |(numbers, _)| numbers)
}

/// The values of `keys` in a descriptor such as `mb2ic8_oc8`. A later value replaces an earlier one.
fn values<const N: usize>(descriptor: &str, keys: [&str; N]) -> Result<[Option<i64>; N]> {
    let (mut rest, mut values) = (without_name(descriptor), [None; N]);
    while !rest.is_empty() {
        let (key, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let Some(index) = keys.iter().position(|&known| known == key) else {
            bail!("expected one of {} at {rest:?}", keys.join(" "));
        };
        let (digits, after) =
            after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
        let value = digits.parse::<u32>().ok().filter(|&value| value <= i32::MAX as u32);
        values[index] = Some(
            value
                .with_context(|| format!("expected 0 to {} after {key} at {rest:?}", i32::MAX))?
                .into(),
        );
        rest = after.strip_prefix('_').unwrap_or(after);
    }
    Ok(values)
}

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

/// The axes that a depth, a height and a width stand for: the first alone is copied to those after it.
fn spatial_axes<Axis: Copy>(given: [Option<Axis>; 3]) -> Result<Vec<Axis>> {
    Ok(match given {
        [Some(d), Some(h), Some(w)] => vec![d, h, w],
        [Some(d), None, None] => vec![d; 3],
        [Some(_), ..] => bail!("a depth needs both a height and a width, or neither"),
        [None, Some(h), w] => vec![h, w.unwrap_or(h)],
        [None, None, w] => Vec::from_iter(w),
    })
}
