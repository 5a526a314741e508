//! Printing a tensor as PyTorch does.

use std::fmt::{self, Write};

use super::graph::Tensor;
use super::mode::untraced;
use crate::Result;
use crate::memory::DType;

/// A tensor with more elements shows only the ends of its axes.
const MAX_ELEMENTS: usize = 1000;

/// The indices that are then shown at each end.
const EDGE: usize = 3;

const LINE_WIDTH: usize = 80;
const PREFIX: &str = "tensor(";

/// The texts of floats, all in the one style that suits them.
fn float_texts(values: &[f32], precision: usize) -> (Vec<String>, usize) {
    let is_ordinary = |value: f32| value.is_finite() && value != 0.0;
    let sizes =
        values.iter().filter(|&&value| is_ordinary(value)).map(|value| f64::from(value.abs()));
    let smallest = sizes.clone().fold(f64::INFINITY, f64::min);
    let largest = sizes.clone().fold(0.0, f64::max);
    let are_whole = sizes.clone().all(|size| size.fract() == 0.0);
    let is_scientific = largest / smallest > 1000.0 || largest > 1e8 || smallest < 1e-4;
    let text = |&value: &f32| match value {
        _ if value.is_nan() => "nan".into(),
        _ if value.is_infinite() => value.to_string(),
        _ if is_scientific => {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            format!("{digits}e{:+03}", exponent.parse().unwrap_or(0))
        }
        _ if are_whole => format!("{value:.0}."),
        _ => format!("{value:.precision$}"),
    };
    let texts = Vec::from_iter(values.iter().map(text));
    let ordinary = texts.iter().zip(values).filter(|(_, value)| is_ordinary(**value));
    let width = ordinary.map(|(text, _)| text.len()).max().unwrap_or(1);
    (texts, width)
}

/// The elements that are shown.
struct Shown {
    texts: Vec<String>,
    width: usize,
    /// Whether long axes have only their ends.
    is_shortened: bool,
}

impl Shown {
    fn of(tensor: &Tensor, precision: usize) -> Result<Shown> {
        let is_shortened = tensor.desc().element_count() > MAX_ELEMENTS;
        let mut shown = tensor.detach();
        for (axis, &len) in tensor.dims().iter().enumerate() {
            if is_shortened && len > 2 * EDGE {
                shown = Tensor::concat(
                    [&shown.slice(axis, ..EDGE)?, &shown.slice(axis, len - EDGE..)?],
                    axis,
                )?;
            }
        }
        let texts: Vec<String> = match tensor.dtype() {
            DType::Bool => shown
                .to_vec()?
                .into_iter()
                .map(|is_true| if is_true { "True" } else { "False" }.into())
                .collect(),
            dtype if !dtype.is_float() => shown.to_vec()?.iter().map(i64::to_string).collect(),
            _ => {
                let (texts, width) = float_texts(&shown.to_values()?, precision);
                return Ok(Shown { texts, width, is_shortened });
            }
        };
        let width = texts.iter().map(String::len).max().unwrap_or(1);
        Ok(Shown { texts, width, is_shortened })
    }

    /// The `texts` of a part with `dims`, whose bracket is in column `indent`.
    fn nested(&self, texts: &[String], dims: &[usize], indent: usize) -> String {
        let Some((&len, inner)) = dims.split_first() else {
            return format!("{:>1$}", texts[0], self.width);
        };
        let has_gap = self.is_shortened && len > 2 * EDGE;
        let parts = texts.chunks(texts.len() / if has_gap { 2 * EDGE } else { len });
        let mut items = Vec::from_iter(parts.map(|part| self.nested(part, inner, indent + 1)));
        if has_gap {
            items.insert(EDGE, if inner.is_empty() { " ..." } else { "..." }.into());
        }
        if inner.is_empty() {
            let per_line = (LINE_WIDTH.saturating_sub(indent) / (self.width + 2)).max(1);
            items = items.chunks(per_line).map(|line| line.join(", ")).collect();
        }
        let separator = format!(",{}{}", "\n".repeat(inner.len().max(1)), " ".repeat(indent + 1));
        format!("[{}]", items.join(&separator))
    }
}

/// As in PyTorch. More than 1,000 elements are shortened, and the default precision is 4.
///
/// ```
/// let x = anydnn::Tensor::new([[1.0, -2.5], [3.0, 4.0]])?;
/// assert_eq!(x.to_string(), "tensor([[ 1.0000, -2.5000],\n        [ 3.0000,  4.0000]])");
/// assert_eq!(format!("{:.1}", x.sum()?), "tensor(5.5)");
/// # Ok::<(), anydnn::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.dims();
        f.write_str(PREFIX)?;
        if dims.contains(&0) {
            write!(f, "[], size={dims:?}")?;
        } else {
            match untraced(|| Shown::of(self, f.precision().unwrap_or(4))) {
                Ok(shown) => f.write_str(&shown.nested(&shown.texts, dims, PREFIX.len()))?,
                Err(error) => write!(f, "<{error}>")?,
            }
        }
        let dtype = self.dtype();
        if dtype != DType::F32 && (dtype.is_float() || dtype.is_quantized() || dims.contains(&0)) {
            write!(f, ", dtype={dtype}")?;
        }
        match &self.origin {
            Some(origin) if origin.node.inputs.is_empty() => f.write_str(", requires_grad=True")?,
            Some(origin) => write!(f, ", grad_fn=<{}>", origin.node.name)?,
            None => {}
        }
        if let Some(names) = &self.names {
            write!(f, ", names={names}")?;
        }
        f.write_char(')')
    }
}
