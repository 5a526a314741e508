//! The memory descriptors of a verbose line.

use anydnn::memory::DType;
use anyhow::{Context, Result, bail, ensure};

use crate::case::{Case, Driver};
use crate::{layout, problem};

/// The tensors other than the bias, in the order of a case's types and tags.
const NAMES: [&str; 3] = ["src", "wei", "dst"];

/// `NAME:TYPE:PROPERTIES:FORMAT:TAG:STRIDES:FLAGS`. Older logs have `_` after the name, and the
/// oldest no strides.
struct Tensor<'a> {
    name: &'a str,
    /// `None` for a bias that is absent.
    dtype: Option<DType>,
    /// `None` if the primitive chose the layout.
    tag: Option<&'a str>,
    /// Empty if the layout is dense, or chosen.
    strides: &'a str,
    /// The axes of a matmul's bias.
    mask: Option<usize>,
}

/// Sets the types, the layouts and the bias of `case`.
pub fn read(case: &mut Case, field: &str, is_ours: bool) -> Result<()> {
    let mut strides = [None; 3];
    for text in field.split_whitespace() {
        let read_one = Tensor::parse(text, case.driver).and_then(|tensor| {
            let Some(index) = NAMES.iter().position(|&name| name == tensor.name) else {
                return read_bias(case, &tensor);
            };
            ensure!(strides[index].replace(tensor.strides).is_none(), "it is given twice");
            case.dtypes[index] = tensor.dtype.context("it has no type")?;
            // Strides alone describe a layout that has no blocks.
            let tag = tensor.tag.filter(|tag| tensor.strides.is_empty() || layout::is_blocked(tag));
            case.tags[index] = tag.map(str::to_owned);
            Ok(())
        });
        read_one.with_context(|| format!("the tensor {text:?}"))?;
    }
    let strides = match (case.driver, strides) {
        (Driver::Reorder, [Some(src), None, Some(dst)]) => vec![src, dst],
        (Driver::Reorder, _) => bail!("expected the tensors src and dst, got {field:?}"),
        (_, [Some(src), Some(weights), Some(dst)]) => vec![src, weights, dst],
        _ => bail!("expected the tensors src, wei and dst, got {field:?}"),
    };
    if strides.iter().any(|strides| !strides.is_empty()) {
        case.strides = strides.join(":");
    }
    // Our linear layer takes any number of batch axes, and logs their product. Row-major ones merge.
    if is_ours && case.driver == Driver::InnerProduct {
        for tag in case.tags.iter_mut().flatten().filter(|tag| "abcdefghijkl".starts_with(&**tag)) {
            *tag = "ab".into();
        }
    }
    Ok(())
}

fn read_bias(case: &mut Case, bias: &Tensor<'_>) -> Result<()> {
    if bias.dtype.is_none() {
        return Ok(());
    }
    ensure!(case.driver.takes("bia-dt"), "{} has no bias", case.driver.flag());
    ensure!(case.bias_dtype.is_none(), "it is given twice");
    case.bias_dtype = bias.dtype;

    let tag = bias.tag.unwrap_or("");
    let has_axis = |letter: &u8| {
        let axis = letter.wrapping_sub(b'a').into();
        bias.mask.unwrap_or(0).checked_shr(axis).is_some_and(|bits| bits & 1 == 1)
    };
    let is_row_major = !layout::is_blocked(tag) && tag.bytes().filter(has_axis).is_sorted();
    ensure!(is_row_major && bias.strides.is_empty(), "a bias must be dense and row-major");

    if case.driver == Driver::Matmul {
        // Without a mask it has a value for each column. A bad descriptor is refused when it is planned.
        let columns = || Some(1 << (problem::matmul_dims(&case.descriptor).ok()?[2].len() - 1));
        case.bias_mask = bias.mask.or_else(columns);
    }
    Ok(())
}

impl<'a> Tensor<'a> {
    fn parse(text: &'a str, driver: Driver) -> Result<Tensor<'a>> {
        let text = text.strip_prefix("diff_").unwrap_or(text);
        let (name, rest) = text.split_once(['_', ':']).context("expected a name")?;
        ensure!(!rest.starts_with("fused"), "a fused depthwise convolution is not supported");
        ensure!(name == "bia" || NAMES.contains(&name), "expected src, wei, bia or dst");
        let (rest, mask) = match rest.split_once("_mask") {
            Some((rest, mask)) => {
                ensure!(
                    name == "bia" && driver == Driver::Matmul,
                    "only a matmul's bias has a mask"
                );
                (rest, Some(mask.parse().ok().context("expected a number after _mask")?))
            }
            None => (rest, None),
        };
        let fields: Vec<&str> = rest.split(':').collect();
        let (&[dtype, properties, format, tag], tail) =
            fields.split_first_chunk().context("expected a type and a layout")?;
        if dtype == "undef" {
            return Ok(Tensor { name, dtype: None, tag: None, strides: "", mask });
        }
        let dtype = Some(dtype.parse()?);
        let (strides, flags) = match tail {
            [strides, flags @ ..] if !strides.starts_with('f') => (*strides, flags),
            flags => ("", flags),
        };
        // Weights that oneDNN laid out may have sums for its own kernels after them.
        ensure!(
            matches!(flags, [] | ["f0"]) || name == "wei" && properties.contains('a'),
            "the extra flags {:?} are not supported",
            flags.join(":")
        );

        // A reorder chooses nothing.
        let may_choose = driver != Driver::Reorder;
        let is_chosen = match format {
            "blocked" => may_choose && properties.contains('a'),
            // No program can ask for these, so they were chosen even if an old log does not say so.
            "any" | "wino" | "opaque" if may_choose => true,
            _ => bail!("the format kind {format:?} is not supported"),
        };
        if is_chosen {
            return Ok(Tensor { name, dtype, tag: None, strides: "", mask });
        }
        for property in properties.chars() {
            match property {
                // `0` is an offset of the whole tensor, whose size is not logged and changes nothing.
                'a' | '0' => {}
                'p' => ensure!(layout::is_blocked(tag), "padding without blocks is not supported"),
                'o' => bail!("padded offsets (the property o) are not supported"),
                _ => bail!("the property {property:?} is not supported"),
            }
        }
        Ok(Tensor { name, dtype, tag: Some(tag), strides, mask })
    }
}
