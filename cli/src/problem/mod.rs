//! benchdnn's problem descriptors.

mod conv;

use anyhow::{Context, Result, bail};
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
