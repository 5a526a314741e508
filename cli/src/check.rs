//! Holds a job's results against the reference.

use anydnn::memory::{Buffer, DType, MemoryDesc};
use anyhow::Result;

use crate::job::{Data, Job};

/// The error that f32 sums may have, as a share of the largest output.
const SUM_TOLERANCE: f64 = 2e-5;

/// Runs `job` once. Returns what is wrong with its results, if anything.
pub fn check(job: &Job, data: &mut Data) -> Result<Option<String>> {
    let inputs = job.inputs.iter().zip(&data.inputs);
    let inputs = inputs.map(|(slot, input)| logical_values(&slot.desc, input.memory()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let before = match job.reads_output {
        true => logical_values(&job.outputs[0].desc, &data.outputs[0])?,
        false => Vec::new(),
    };
    data.execute(job)?;
    let expected = (job.reference)(&inputs, &before)?;

    // A sum may cancel, so a small output is judged by the size that such sums usually have.
    let typical_term: f64 = inputs.iter().take(2).map(|values| root_mean_square(values)).product();
    let terms = job.products / expected[0].len().max(1) as f64;
    for ((slot, buffer), expected) in job.outputs.iter().zip(&data.outputs).zip(&expected) {
        let finite = expected.iter().filter(|value| value.is_finite());
        let scale = finite.fold(typical_term * terms.sqrt(), |scale, value| scale.max(value.abs()));
        // Only a reorder, with its one input, is exact. A bias gradient is a sum even of no products.
        let slack = if inputs.len() > 1 { SUM_TOLERANCE * scale } else { 0.0 };
        let rounding = if slot.desc.dtype() == DType::Bf16 { 0.5f64.powi(8) } else { 0.0 };
        let actual = logical_values(&slot.desc, buffer)?;
        let agrees = |actual: f64, expected: f64| {
            actual == expected
                || actual.is_nan() && expected.is_nan()
                || expected.is_finite()
                    && (actual - expected).abs() <= slack + rounding * (expected.abs() + slack)
        };
        let mut wrong = (0..expected.len()).filter(|&at| !agrees(actual[at].into(), expected[at]));
        if let Some(at) = wrong.next() {
            let (name, count, len) = (&slot.name, 1 + wrong.count(), expected.len());
            return Ok(Some(format!(
                "{count} of {len} values of {name} are wrong; number {at} is {}, not {}",
                actual[at], expected[at]
            )));
        }
        // Whatever is not zero must be one of the elements.
        if nonzero(&stored_values(buffer)?) != nonzero(&actual) {
            return Ok(Some(format!("the padding or the gaps of {} are not zero", slot.name)));
        }
    }
    Ok(None)
}

fn nonzero(values: &[f32]) -> usize {
    values.iter().filter(|&&value| value != 0.0).count()
}

fn root_mean_square(values: &[f32]) -> f64 {
    let squares =
        values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value).powi(2));
    (squares.sum::<f64>() / values.len().max(1) as f64).sqrt()
}

fn stored_values(buffer: &Buffer) -> Result<std::borrow::Cow<'_, [f32]>> {
    Ok(match buffer.as_slice::<f32>() {
        Ok(values) => values.into(),
        Err(_) => buffer.as_slice::<half::bf16>()?.iter().map(|value| value.to_f32()).collect(),
    })
}

/// The elements in row-major order. It goes by the descriptor's offsets, because a check of a
/// reorder cannot rest on one.
fn logical_values(desc: &MemoryDesc, memory: &Buffer) -> Result<Vec<f32>> {
    let (stored, mut values) = (stored_values(memory)?, Vec::new());
    if desc.element_count() == 0 {
        return Ok(values);
    }
    let mut axes = Vec::new();
    for axis in 0..desc.rank() {
        let mut index = vec![0; desc.rank()];
        let offsets = (0..desc.dims()[axis]).map(|at| {
            index[axis] = at;
            Ok(desc.offset_of(&index)? - desc.offset())
        });
        axes.push(offsets.collect::<Result<Vec<usize>>>()?);
    }
    values.try_reserve_exact(desc.element_count())?;
    gather(&stored[desc.offset()..], &axes, &mut values);
    Ok(values)
}

fn gather(stored: &[f32], axes: &[Vec<usize>], values: &mut Vec<f32>) {
    match axes {
        [] => values.push(stored[0]),
        [last] => values.extend(last.iter().map(|&offset| stored[offset])),
        [first, rest @ ..] => {
            first.iter().for_each(|&offset| gather(&stored[offset..], rest, values))
        }
    }
}
