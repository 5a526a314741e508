//! Reads a line of oneDNN's verbose log, or of ours, as a problem.

use anyhow::{Context, Result, bail, ensure};

use crate::case::{Case, Direction, Driver};

/// The fields from the primitive's kind to its problem.
const FIELDS: usize = 7;

/// Whether `text` starts a line of a log.
pub fn is_start(text: &str) -> bool {
    text.split_once(',').is_some_and(|(first, _)| {
        ["onednn_verbose", "dnnl_verbose", "mkldnn_verbose", "anydnn_verbose"].contains(&first)
    })
}

/// What follows the engine, if the line is about a primitive that was made or run.
fn fields(line: &str) -> Option<Vec<&str>> {
    let all: Vec<&str> = line.split(',').map(str::trim).collect();
    let operation = all.iter().take(5).position(|&field| {
        field == "exec" || field == "create" || field.starts_with("create:cache")
    })?;
    (!all[..operation].contains(&"graph"))
        .then(|| all.get(operation + 2..).unwrap_or_default().to_vec())
}

/// Whether a shell has cut the line at one of its spaces.
pub fn is_cut_short(line: &str) -> bool {
    fields(line).is_some_and(|fields| fields.len() < FIELDS)
}

/// The problem, or `None` for a line that has none, such as a header.
pub fn parse(line: &str) -> Result<Option<Case>> {
    let Some(fields) = fields(line) else { return Ok(None) };
    let Some(&[kind, _, pass, tensors, attributes, auxiliary, problem]) =
        fields.first_chunk::<FIELDS>()
    else {
        bail!("the verbose line ends before its problem");
    };
    let driver = match kind {
        "convolution" => Driver::Conv,
        "deconvolution" => Driver::Deconv,
        "matmul" => Driver::Matmul,
        "inner_product" => Driver::InnerProduct,
        "reorder" => Driver::Reorder,
        _ => bail!(
            "the command does not run {kind:?}; keep only the lines of convolution, \
             deconvolution, matmul, inner_product and reorder"
        ),
    };
    let mut case = Case { driver, descriptor: problem.into(), ..Case::default() };
    for tensor in tensors.split_whitespace() {
        read_tensor(&mut case, tensor).with_context(|| format!("the tensor {tensor:?}"))?;
    }
    case.direction = match (pass, case.bias_dtype.is_some()) {
        ("backward_data", _) => Direction::BackwardData,
        ("backward_weights", true) => Direction::BackwardWeightsBias,
        ("backward_weights", false) => Direction::BackwardWeights,
        ("forward_inference", false) => Direction::Inference,
        ("forward_training", false) => Direction::Forward,
        _ => Direction::ForwardBias,
    };
    // oneDNN logs "direct" for what was asked as "auto" too.
    if auxiliary.ends_with("winograd") {
        case.set("alg", "winograd")?;
    }
    // Spatial axes of an inner product are flattened, so their tags no longer apply.
    if driver == Driver::InnerProduct && problem.contains("iw") {
        case.tags = Default::default();
    }
    for attribute in attributes.split_whitespace() {
        if let Some(steps) = attribute.strip_prefix("attr-post-ops:") {
            case.post_ops = steps.into();
        } else if let Some((_, steps)) = attribute.split_once("post_ops:'") {
            case.post_ops = steps.trim_end_matches([';', '\'']).replace(';', "+");
        } else {
            let is_harmless = ["scratchpad", "fpmath", "deterministic"]
                .iter()
                .any(|name| attribute.contains(name));
            ensure!(is_harmless, "the attribute {attribute:?} is not supported");
        }
    }
    Ok(Some(case))
}

/// Reads `src:f32:a:blocked:acdb::f0`, or the older `src_f32:a:blocked:acdb:f0`.
fn read_tensor(case: &mut Case, text: &str) -> Result<()> {
    let (name, rest) =
        text.trim_start_matches("diff_").split_once(['_', ':']).context("expected a name")?;
    let [dtype, properties, format, tag, ..] = rest.split(':').collect::<Vec<_>>()[..] else {
        bail!("expected a type and a layout")
    };
    let index = match name {
        "src" => 0,
        "wei" => 1,
        "dst" => 2,
        "bia" => return case.set("bia-dt", dtype).map(drop),
        _ => bail!("expected src, wei, bia or dst"),
    };
    let is_fixed =
        format == "blocked" && (!properties.contains('a') || case.driver == Driver::Reorder);
    (case.dtypes[index], case.tags[index]) = (dtype.parse()?, is_fixed.then(|| tag.into()));
    Ok(())
}
