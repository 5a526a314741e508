//! The attributes field of a verbose line.

use anyhow::{Result, bail};

use crate::case::Case;

/// Sets the post-ops, the scales and the zero points. Fails on any other attribute that we would not meet.
pub fn read(case: &mut Case, field: &str) -> Result<()> {
    for attribute in split(field) {
        let (name, value) = attribute.split_once(':').unwrap_or((attribute, ""));
        match (name, value) {
            ("attr-post-ops", steps) => {
                case.post_ops = Vec::from_iter(steps.split('+').map(as_flag)).join("+")
            }
            // A log has masks and no values, so those are made up.
            ("attr-scales", entries) => case.scales = entries.into(),
            ("attr-zero-points", entries) => case.zero_points = entries.into(),
            ("post_ops", steps) => {
                case.post_ops = steps.trim_matches([';', '\'']).replace(';', "+")
            }
            // Who owns the scratch changes no result, and ours are always repeatable.
            ("attr-scratchpad" | "scratchpad_mode" | "attr-deterministic", _) => {}
            // These allow less precision than f32 without asking for it.
            ("attr-fpmath" | "attr-fpmath_mode", _) => {}
            ("attr-acc-mode" | "attr-acc", "strict" | "f32" | "s32" | "relaxed" | "any") => {}
            _ => bail!("the attribute {attribute:?} is not supported"),
        }
    }
    Ok(())
}

/// A log has colons between all the fields of a `select`, where the flag has dots.
fn as_flag(step: &str) -> String {
    match step.strip_prefix("binary_select:") {
        Some(fields) => format!("select:{}", fields.replace(':', ".")),
        None => step.into(),
    }
}

/// Spaces separate attributes. In old logs semicolons do, unless they are in quotes:
/// `scratchpad_mode:user;post_ops:'sum;eltwise_relu;';`.
fn split(field: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let separates = move |letter: char| {
        is_quoted ^= letter == '\'';
        !is_quoted && (letter == ';' || letter.is_whitespace())
    };
    field.split(separates).filter(|attribute| !attribute.is_empty())
}
