//! benchdnn's notation for scales and zero points: `TENSOR:POLICY[:VALUE][:TYPE][:GROUPS]`, joined by `+`.

use anydnn::memory::DType;
use anyhow::{Context, Result, bail, ensure};

use crate::case::Driver;
use crate::lacking::{self, need};
use crate::{layout, post_ops, problem};

/// The scales or the zero points of one tensor.
#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    /// One value, which the flag gives.
    Common(f32),
    /// A tensor of them, which is an input of the job.
    Blocks { dims: Vec<usize>, dtype: DType },
}

/// The entries of `text`, each as its tensor and its other fields.
pub fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    post_ops::steps(text).map(|entry| entry.split_once(':').unwrap_or((entry, "")))
}

/// Those of the source, the weights and the destination, which have these `dims`. Values have `default_dtype` unless an
/// entry gives another.
pub fn parse(
    text: &str,
    driver: Driver,
    dims: [&[usize]; 3],
    default_dtype: DType,
) -> Result<[Option<Attribute>; 3]> {
    let mut attributes = [const { None }; 3];
    for (name, fields) in entries(text) {
        let tensor = match name.to_ascii_lowercase().as_str() {
            "src" | "src0" => 0,
            "wei" if driver != Driver::Reorder => 1,
            "dst" => 2,
            // They are for a fused depthwise convolution, if there is one.
            "attr_post_op_dw_wei" | "attr_post_op_dw_dst" => continue,
            _ => bail!("expected src, wei or dst, got {name:?}"),
        };
        let channel_mask = match (driver, tensor) {
            (Driver::Matmul, _) => 1 << (dims[tensor].len() - 1),
            (Driver::Conv | Driver::Deconv, 1) if dims[1].len() > dims[0].len() => 0b11,
            (_, 1) => 0b1,
            _ => 0b10,
        };
        let attribute = attribute(fields, driver, dims[tensor], channel_mask, default_dtype);
        attributes[tensor] = Some(attribute.with_context(|| format!("the entry {name}:{fields}"))?);
    }
    Ok(attributes)
}

fn attribute(
    fields: &str,
    driver: Driver,
    dims: &[usize],
    channel_mask: usize,
    default_dtype: DType,
) -> Result<Attribute> {
    let mut fields = fields.split(':').peekable();
    let policy = fields.next().unwrap_or_default().to_ascii_lowercase();
    let mut value = None;
    let is_number = |text: &&str| text.starts_with(|first: char| !first.is_alphabetic());
    let mask = match policy.as_str() {
        // A log has the mask alone.
        "0" if !fields.peek().is_some_and(is_number) => 0,
        "common" | "host_scalar" | "0" => {
            // Old files mark with a star what comes at run time.
            let text = fields
                .next()
                .context("expected a value after the policy")?
                .trim_end_matches(['*', 'f']);
            value = Some(
                text.parse().ok().with_context(|| format!("expected a number, got {text:?}"))?,
            );
            0
        }
        "per_oc" => channel_mask,
        "per_dim_1" if driver == Driver::Matmul => channel_mask,
        "per_ocic" if driver == Driver::Reorder => 0b11,
        "per_ocic" if channel_mask == 1 << (dims.len() - 1) => channel_mask | channel_mask >> 1,
        "per_ocic" => channel_mask << 1 | channel_mask,
        "mx" | "dynamic_fp" => {
            return Err(lacking::Lacking(format!("the policy {policy} is not supported")).into());
        }
        policy => post_ops::mask(policy)?,
    };
    let dtype = fields
        .next()
        .filter(|name| !name.is_empty())
        .map(lacking::dtype)
        .transpose()?
        .unwrap_or(default_dtype);
    // It only says where oneDNN kept the value.
    fields.next_if_eq(&"host_scalar");
    let groups = fields.next().map(problem::dims).transpose()?.unwrap_or_default();
    ensure!(fields.next().is_none(), "expected at most TYPE:GROUPS at its end");
    if let Some(value) = value {
        return Ok(Attribute::Common(value));
    }
    need!(
        mask == usize::MAX || mask >> dims.len() == 0,
        "the mask {mask} has more axes than {dims:?}"
    );
    let mut counts = layout::masked(dims, mask);
    for (count, &group) in
        counts.iter_mut().rev().zip(groups.iter().rev()).filter(|(count, _)| **count > 1)
    {
        need!(
            group > 0 && count.is_multiple_of(group),
            "the groups {groups:?} do not divide the last of {dims:?}"
        );
        *count /= group;
    }
    Ok(Attribute::Blocks { dims: counts, dtype })
}
