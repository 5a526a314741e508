//! What benchdnn's descriptors have in common.

use anyhow::{Context, Result, bail};

/// The descriptor without its name, which starts at the first `n`.
pub(super) fn without_name(descriptor: &str) -> &str {
    descriptor.split_once('n').map_or(descriptor, |(numbers, _)| numbers)
}

/// The values of `keys` in a descriptor such as `mb2ic8_oc8`. A later value replaces an earlier one.
pub(crate) fn values<const N: usize>(
    descriptor: &str,
    keys: [&str; N],
) -> Result<[Option<i64>; N]> {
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

/// The axes that a depth, a height and a width stand for: the first alone is copied to those after it.
pub(super) fn spatial_axes<Axis: Copy>(given: [Option<Axis>; 3]) -> Result<Vec<Axis>> {
    Ok(match given {
        [Some(d), Some(h), Some(w)] => vec![d, h, w],
        [Some(d), None, None] => vec![d; 3],
        [Some(_), ..] => bail!("a depth needs both a height and a width, or neither"),
        [None, Some(h), w] => vec![h, w.unwrap_or(h)],
        [None, None, w] => Vec::from_iter(w),
    })
}
