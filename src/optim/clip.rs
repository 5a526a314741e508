//! Limiting the size of gradients.

use std::collections::HashSet;

use crate::autograd::{Parameter, no_grad};
use crate::error::{Result, ensure};

/// Scales the gradients of `parameters` down together, if their Euclidean norm is above `max_norm`. It returns
/// the norm that they had. If that is not finite, they stay as they are.
///
/// ```
/// use anydnn::{Tensor, autograd::Parameter, optim::clip_grad_norm};
///
/// let weight = Parameter::new(&Tensor::zeros([2])?)?;
/// weight.set_grad(&Tensor::new([30.0, 40.0])?)?;
/// assert_eq!(clip_grad_norm([weight.clone()], 5.0)?, 50.0);
/// assert!((weight.grad().unwrap().norm()?.item()? - 5.0).abs() < 1e-5);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn clip_grad_norm(
    parameters: impl IntoIterator<Item = Parameter>,
    max_norm: f32,
) -> Result<f32> {
    let is_valid = max_norm >= 0.0;
    ensure!(is_valid, InvalidArgument, "max_norm", "0 or more", "{max_norm}");
    let mut seen = HashSet::new();
    let distinct = parameters.into_iter().filter(|parameter| seen.insert(parameter.id()));
    let gradients =
        Vec::from_iter(distinct.filter_map(|parameter| Some((parameter.grad()?, parameter))));
    // Padding is zero, so each gradient's memory can be summed as it lies.
    let mut squares = 0.0;
    for (gradient, _) in &gradients {
        squares += sum_of_squares(gradient.memory()?);
    }
    let norm = squares.sqrt() as f32;
    // PyTorch's margin.
    let factor = max_norm / (norm + 1e-6);
    if norm.is_finite() && factor < 1.0 {
        for (gradient, parameter) in gradients {
            parameter.set_grad(&no_grad(|| gradient * factor)?)?;
        }
    }
    Ok(norm)
}

/// In f64, which no square of an f32 overflows. Separate sums let the compiler use vectors.
fn sum_of_squares(values: &[f32]) -> f64 {
    let mut sums = [0.0; 16];
    for values in values.chunks(sums.len()) {
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    sums.iter().sum()
}
