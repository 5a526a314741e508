//! Pooling.

use super::tensor::Passes;

/// What is made of each window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolFunction {
    /// The largest element. The first of equal ones gets the gradient.
    Max,
    /// The average.
    Average {
        /// Whether the divisor includes the padding.
        counts_padding: bool,
    },
    /// The average, over windows that share the source evenly between the outputs.
    AdaptiveAverage,
}

/// How windows slide along one axis. An adaptive average ignores it.
#[derive(Clone, Copy, Debug)]
pub struct WindowAxis {
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The padding on each side.
    pub padding: usize,
    /// The distance between taps.
    pub dilation: usize,
}

/// What one output reads.
struct Taps {
    positions: Vec<usize>,
    /// What an average divides by.
    divisor: usize,
}

/// The taps of output number `index`, along an axis with `inputs` and `outputs` positions.
fn taps_along(
    function: PoolFunction,
    axis: WindowAxis,
    inputs: usize,
    outputs: usize,
    index: usize,
) -> Taps {
    if function == PoolFunction::AdaptiveAverage {
        // With the axis cut once into inputs and once into outputs, these are the pieces that overlap.
        let overlaps = |tap: &usize| {
            (tap + 1) * outputs > index * inputs && tap * outputs < (index + 1) * inputs
        };
        let positions: Vec<usize> = (0..inputs).filter(overlaps).collect();
        return Taps { divisor: positions.len(), positions };
    }
    let WindowAxis { kernel, stride, padding, dilation } = axis;
    let in_padded = (0..kernel)
        .map(|tap| index * stride + tap * dilation)
        .filter(|&tap| tap < inputs + 2 * padding);
    let positions: Vec<usize> = in_padded
        .clone()
        .filter_map(|tap| tap.checked_sub(padding))
        .filter(|&tap| tap < inputs)
        .collect();
    let counts_padding = function == PoolFunction::Average { counts_padding: true };
    Taps { divisor: if counts_padding { in_padded.count() } else { positions.len() }, positions }
}

/// Pools a source `[N, C, spatial…]` that has no NaN, with one of `axes` for each spatial axis.
pub fn pool(
    function: PoolFunction,
    axes: &[WindowAxis],
    src: &[f32],
    src_dims: &[usize],
    diff_dst: &[f32],
    dst_dims: &[usize],
) -> Passes {
    let mut dst = Vec::new();
    let mut diff_src = vec![0.0; src.len()];
    for (at, &gradient) in diff_dst.iter().enumerate() {
        let gradient = f64::from(gradient);
        let index_along = |axis: usize| at / dst_dims[axis + 1..].iter().product::<usize>();
        // The window starts as its channel of its image, and gains one spatial axis at a time.
        let mut positions = vec![index_along(1)];
        let mut divisor = 1.0;
        for (axis, &window) in (2..).zip(axes) {
            let inputs = src_dims[axis];
            let outputs = dst_dims[axis];
            let taps = taps_along(function, window, inputs, outputs, index_along(axis) % outputs);
            positions = positions
                .iter()
                .flat_map(|outer| taps.positions.iter().map(move |tap| outer * inputs + tap))
                .collect();
            divisor *= taps.divisor as f64;
        }

        if function == PoolFunction::Max {
            let larger = |best: usize, tap: usize| if src[tap] > src[best] { tap } else { best };
            let largest = positions.into_iter().reduce(larger);
            dst.push(largest.map_or(f64::NEG_INFINITY, |tap| src[tap].into()));
            if let Some(tap) = largest {
                diff_src[tap] += gradient;
            }
        } else {
            dst.push(positions.iter().map(|&tap| f64::from(src[tap])).sum::<f64>() / divisor);
            for tap in positions {
                diff_src[tap] += gradient / divisor;
            }
        }
    }
    Passes { dst, diff_src }
}
