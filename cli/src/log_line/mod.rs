//! Reads a line of oneDNN's verbose log, or of ours, as a problem. What a line says about its
//! problem is obeyed or refused; only the implementation and the time are not read.

mod attributes;
mod tensors;

use anydnn::primitive::Algorithm;
use anyhow::{Result, bail, ensure};

use crate::case::{Case, Direction, Driver};
use crate::post_ops;

const OUR_MARKER: &str = "anydnn_verbose";

/// The fields from the engine to the problem.
const FIELDS: usize = 8;

/// Whether `text` starts a line of a log.
pub fn is_start(text: &str) -> bool {
    text.split_once(',').is_some_and(|(first, _)| {
        ["onednn_verbose", "dnnl_verbose", "mkldnn_verbose", OUR_MARKER].contains(&first)
    })
}

/// What follows the operation, if the line is about a primitive that the program made or ran.
fn fields(line: &str) -> Option<Vec<&str>> {
    let all: Vec<&str> = line.split(',').map(str::trim).collect();
    // A creation says where the primitive came from, as in `create:cache_miss`.
    let is_creation = |field: &str| field.starts_with("create:") && field.contains("cache");
    let operation = all
        .iter()
        .take(5)
        .position(|&field| field == "exec" || field == "create" || is_creation(field))?;
    (!all[..operation].contains(&"graph")).then(|| all[operation + 1..].to_vec())
}

/// The number of the line's format, which oneDNN has given since its version 3.6.
fn version(line: &str) -> Option<&str> {
    line.split(',').nth(1)?.strip_prefix('v')
}

/// Whether a shell has cut the line at one of its spaces.
pub fn is_cut_short(line: &str) -> bool {
    fields(line).is_some_and(|fields| fields.len() < FIELDS)
}

/// The problem, or `None` for a line that has none, such as a header.
pub fn parse(line: &str) -> Result<Option<Case>> {
    let Some(fields) = fields(line) else { return Ok(None) };
    if let Some(version) = version(line) {
        ensure!(version == "0" || version == "1", "the log's format v{version} is not supported");
    }
    let Some(&[engine, kind, _, pass, tensors, attributes, auxiliary, problem]) =
        fields.first_chunk::<FIELDS>()
    else {
        bail!("the verbose line ends before its problem");
    };
    ensure!(engine == "cpu", "the engine {engine:?} is not supported, only cpu");
    let is_ours = line.starts_with(OUR_MARKER);
    let mut case = Case { driver: driver(kind)?, descriptor: problem.into(), ..Case::default() };
    tensors::read(&mut case, tensors, is_ours)?;
    case.direction = direction(&case, pass)?;
    attributes::read(&mut case, attributes)?;
    if version(line).is_none() {
        case.post_ops = post_ops::with_hard_swish_parameters(&case.post_ops);
    }
    for entry in auxiliary.split_whitespace() {
        read_auxiliary(&mut case, entry, is_ours)?;
    }
    Ok(Some(case))
}

fn driver(kind: &str) -> Result<Driver> {
    Ok(match kind {
        "convolution" => Driver::Conv,
        "deconvolution" => Driver::Deconv,
        "matmul" => Driver::Matmul,
        "inner_product" => Driver::InnerProduct,
        "reorder" => Driver::Reorder,
        _ => bail!(
            "the command does not run {kind:?}; keep only the lines of convolution, \
             deconvolution, matmul, inner_product and reorder"
        ),
    })
}

fn direction(case: &Case, pass: &str) -> Result<Direction> {
    let has_passes = case.driver.takes("dir");
    let has_bias = case.bias_dtype.is_some();
    Ok(match (has_passes, pass) {
        (false, "undef") => Direction::default(),
        (true, "forward_inference") => Direction::Inference,
        (true, "forward_training") if has_bias => Direction::ForwardBias,
        (true, "forward_training") => Direction::Forward,
        (true, "backward_data") => Direction::BackwardData,
        (true, "backward_weights") if has_bias => Direction::BackwardWeightsBias,
        (true, "backward_weights") => Direction::BackwardWeights,
        _ => bail!("{} has no propagation kind {pass:?}", case.driver.flag()),
    })
}

fn read_auxiliary(case: &mut Case, entry: &str, is_ours: bool) -> Result<()> {
    let (name, value) = entry.split_once(':').unwrap_or((entry, ""));
    match (name, case.driver) {
        ("alg", Driver::Conv | Driver::Deconv) => {
            case.algorithm = match value.strip_prefix("de").unwrap_or(value) {
                "convolution_winograd" => Algorithm::Winograd,
                "convolution_direct" if is_ours => Algorithm::Direct,
                // oneDNN logs "direct" for what was asked as "auto" too.
                "convolution_direct" | "convolution_auto" => Algorithm::Auto,
                _ => bail!("the algorithm {value:?} is not supported"),
            }
        }
        // An execution's line has the sizes that came at run time, and we plan for those.
        ("runtime_dims_masks", Driver::Matmul) | ("runtime-dim-mask", Driver::Reorder) => {}
        // The BLAS-like function that made the product, which is all that the line describes.
        ("call", Driver::Matmul) if is_ours => {}
        _ => bail!("the auxiliary field {entry:?} is not supported"),
    }
    Ok(())
}
