//! Holds a job's results against the reference.

use anydnn::memory::{Buffer, DType, MemoryDesc};
use anyhow::Result;
use half::{bf16, f16};

use crate::job::{Data, Job};

/// The error that f32 sums may have, as a share of the largest output.
const SUM_TOLERANCE: f64 = 2e-5;

/// Runs `job` once. Returns what is wrong with its results, if anything.
pub fn check(job: &Job, data: &mut Data) -> Result<Option<String>> {
    let single = |values: Vec<f64>| Vec::from_iter(values.into_iter().map(|value| value as f32));
    let inputs = job.inputs.iter().zip(&data.inputs);
    let inputs = inputs.map(|(slot, input)| logical_values(&slot.desc, input.memory()).map(single));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    let before = match job.reads_output {
        true => single(logical_values(&job.outputs[0].desc, &data.outputs[0])?),
        false => Vec::new(),
    };
    (job.execute)(&data.inputs, &mut data.outputs)?;
    let sums = (job.reference)(&mut inputs)?;

    // A sum may cancel, so a small output is judged by the size that such sums usually have.
    let typical_term: f64 = inputs.iter().take(2).map(|values| root_mean_square(values)).product();
    let typical_sum = typical_term * (job.products / sums[0].len().max(1) as f64).sqrt();
    for ((slot, buffer), sums) in job.outputs.iter().zip(&data.outputs).zip(&sums) {
        let tolerance = if job.is_exact { 0.0 } else { SUM_TOLERANCE };
        let slack = tolerance * largest(sums).max(typical_sum);
        // What follows the sums may be steep or have steps, so it is applied to both ends of what they may be.
        let results = |error: f64| -> Result<Vec<f64>> {
            let mut values = Vec::from_iter(sums.iter().map(|sum| sum + error));
            job.finish.as_ref().map_or(Ok(()), |finish| finish(&mut values, &inputs, &before))?;
            Ok(values)
        };
        let [low, expected, high] = [results(-slack)?, results(0.0)?, results(slack)?];
        let dtype = slot.desc.dtype();
        let own_slack = match job.finish {
            Some(_) => tolerance * largest(&expected).min(range(dtype).1),
            None => 0.0,
        };
        let actual = logical_values(&slot.desc, buffer)?;
        let mut wrong = (0..expected.len())
            .filter(|&at| !agrees(actual[at], [low[at], expected[at], high[at]], own_slack, dtype));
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
    data.with_next(job, check).unwrap_or(Ok(None))
}

/// Runs `job` on two copies of some data. Returns where the results differ, if they do.
pub fn repeat(job: &Job, data: &mut Data, mut copy: Data) -> Result<Option<String>> {
    data.execute(job)?;
    copy.execute(job)?;
    for ((slot, first), second) in job.last().outputs.iter().zip(data.results()).zip(copy.results())
    {
        let bits = |buffer| {
            stored_values(buffer).map(|values| Vec::from_iter(values.into_iter().map(f64::to_bits)))
        };
        if bits(first)? != bits(second)? {
            return Ok(Some(format!("a second run gives other bits for {}", slot.name)));
        }
    }
    Ok(None)
}

/// The smallest and the largest finite value of a type.
fn range(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::U8 => (0.0, 255.0),
        DType::I8 => (-128.0, 127.0),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::F16 => (f16::MIN.into(), f16::MAX.into()),
        _ => (f32::MIN.into(), f32::MAX.into()),
    }
}

/// Whether `actual` is what storing any number among the `possible` ones, give or take `slack`, may give.
fn agrees(actual: f64, possible: [f64; 3], slack: f64, dtype: DType) -> bool {
    let (min, max) = range(dtype);
    let has_nan = possible.iter().any(|value| value.is_nan());
    let low = possible.into_iter().fold(f64::INFINITY, f64::min) - slack;
    let high = possible.into_iter().fold(f64::NEG_INFINITY, f64::max) + slack;
    if has_nan && (actual.is_nan() || low <= high) {
        // At the edge of a function's domain anything may come out.
        return true;
    } else if !dtype.is_float() {
        let stored = |value: f64| value.round_ties_even().clamp(min, max);
        return if has_nan {
            actual == min
        } else {
            (stored(low)..=stored(high)).contains(&actual)
        };
    }
    let (relative, smallest) = match dtype {
        DType::Bf16 => (0.5f64.powi(8), 0.0),
        DType::F16 => (0.5f64.powi(11), 0.5f64.powi(25)),
        _ => (0.0, 0.0),
    };
    let rounding =
        |value: f64| if value.is_finite() { (relative * value.abs()).max(smallest) } else { 0.0 };
    (low - rounding(low)..=high + rounding(high)).contains(&actual)
        || actual == f64::INFINITY && high > max
        || actual == f64::NEG_INFINITY && low < min
}

fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

fn nonzero(values: &[f64]) -> usize {
    values.iter().filter(|&&value| value != 0.0).count()
}

fn root_mean_square(values: &[f32]) -> f64 {
    let squares =
        values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value).powi(2));
    (squares.sum::<f64>() / values.len().max(1) as f64).sqrt()
}

fn stored_values(buffer: &Buffer) -> Result<Vec<f64>> {
    fn widened<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
        values.iter().map(|&value| value.into()).collect()
    }
    Ok(match buffer.desc().dtype() {
        DType::Bf16 => widened(buffer.as_slice::<bf16>()?),
        DType::F16 => widened(buffer.as_slice::<f16>()?),
        DType::U8 => widened(buffer.as_integers::<u8>()?),
        DType::I8 => widened(buffer.as_integers::<i8>()?),
        DType::I32 => widened(buffer.as_integers::<i32>()?),
        _ => widened(buffer.as_slice::<f32>()?),
    })
}

/// The elements in row-major order. It goes by the descriptor's offsets, because a check of a
/// reorder cannot rest on one.
pub(crate) fn logical_values(desc: &MemoryDesc, memory: &Buffer) -> Result<Vec<f64>> {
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

fn gather(stored: &[f64], axes: &[Vec<usize>], values: &mut Vec<f64>) {
    match axes {
        [] => values.push(stored[0]),
        [last] => values.extend(last.iter().map(|&offset| stored[offset])),
        [first, rest @ ..] => {
            first.iter().for_each(|&offset| gather(&stored[offset..], rest, values))
        }
    }
}
