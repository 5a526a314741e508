//! Resampling and padding, against a matrix for each axis. The fixtures have PyTorch's results.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Interpolation, Pad, PadMode, Resample};
use proptest::prelude::*;
use proptest::sample::select;

use super::{run, sides, widened};
use crate::common::{Guarded, cases, desc, isas};
use crate::threads::assert_same_bits;

/// A weight for each output and each input of an axis.
type Matrix = Vec<Vec<f64>>;

/// Applies a matrix, or its transpose, along each of the last axes.
fn apply(matrices: &[Matrix], mut values: Vec<f64>, is_transposed: bool) -> Vec<f64> {
    let mut inner = 1;
    for matrix in matrices.iter().rev() {
        let sizes = [matrix[0].len(), matrix.len()];
        let [from, to] = if is_transposed { [sizes[1], sizes[0]] } else { sizes };
        let mut mapped = vec![0.0; values.len() / from * to];
        for (output, input) in
            (0..sizes[1]).flat_map(|row| (0..sizes[0]).map(move |column| (row, column)))
        {
            let weight = matrix[output][input];
            let (output, input) = if is_transposed { (input, output) } else { (output, input) };
            for at in (0..values.len() / from).take_while(|_| weight != 0.0) {
                let (outer, at) = (at / inner, at % inner);
                mapped[(outer * to + output) * inner + at] +=
                    weight * values[(outer * from + input) * inner + at];
            }
        }
        (values, inner) = (mapped, inner * to);
    }
    values
}

fn resampling(mode: Interpolation, from: usize, to: usize) -> Matrix {
    use Interpolation::*;
    // Positions are f32, as in PyTorch.
    let step = from as f32 / to as f32;
    let row = |output: f32| {
        let position = match mode {
            Nearest => (output * step).floor(),
            NearestExact => ((output + 0.5) * step).floor(),
            Linear | Cubic => (output + 0.5) * step - 0.5,
            _ => output * (from - 1) as f32 / (to - 1).max(1) as f32,
        };
        let mut weights = vec![0.0; from];
        for input in position as isize - 2..position as isize + 3 {
            let distance = (input as f64 - f64::from(position)).abs();
            weights[input.clamp(0, from as isize - 1) as usize] += match mode {
                Cubic | CubicAligned if distance < 1.0 => {
                    1.0 - (2.25 - 1.25 * distance) * distance * distance
                }
                Cubic | CubicAligned if distance < 2.0 => {
                    -0.75 * (distance - 1.0) * (distance - 2.0).powi(2)
                }
                _ => (1.0 - distance).max(0.0),
            };
        }
        weights
    };
    (0..to).map(|output| row(output as f32)).collect()
}

fn padding(mode: PadMode, len: isize, [before, after]: [isize; 2]) -> Matrix {
    let source = |at: isize| match mode {
        PadMode::Reflect => len - 1 - (len - 1 - at.abs()).abs(),
        PadMode::Replicate => at.clamp(0, len - 1),
        PadMode::Circular => at.rem_euclid(len),
        _ => at,
    };
    (-before..len + after)
        .map(|at| (0..len).map(|input| f64::from(input == source(at))).collect())
        .collect()
}

/// Checks both passes of a `Resample` or a `Pad`, and gives their results.
macro_rules! check {
    ($problem:expr, $src:expr, $dst:expr, $matrices:expr, $isa:expr) => {{
        let forward = $problem.forward().dst($dst).max_isa($isa).plan().unwrap();
        let backward = $problem.backward().dst(forward.dst_desc()).max_isa($isa).plan().unwrap();
        let ((src, x), (diff_dst, dy)) =
            (Guarded::random($src, 1), Guarded::random(forward.dst_desc(), 2));
        let [mut dst, mut diff_src] =
            [forward.dst_desc(), backward.diff_src_desc()].map(Guarded::poisoned);
        run!(forward(src.view(), dst.view_mut()));
        run!(backward(diff_dst.view(), diff_src.view_mut()));
        dst.assert_near(&apply($matrices, widened(&x), false), 1e-4, forward.info());
        diff_src.assert_near(&apply($matrices, widened(&dy), true), 1e-4, backward.info());
        [dst.values(), diff_src.values()].concat()
    }};
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn resample(
        (src, dst) in sides(3..=5),
        percents in prop::array::uniform3(prop_oneof![20..300usize, Just(200), Just(100), Just(50)]),
        mode in select(&{ use Interpolation::*; [Nearest, NearestExact, Linear, LinearAligned, Cubic, CubicAligned] }[..]),
    ) {
        let from = &src.dims()[2..];
        let size = Vec::from_iter(from.iter().zip(percents).map(|(len, percent)| (len * percent).div_ceil(100)));
        let matrices = Vec::from_iter(from.iter().zip(&size).map(|(&from, &to)| resampling(mode, from, to)));
        for isa in isas() {
            check!(Resample::to_size(&src, &size, mode), &src, dst.clone(), &matrices, isa);
        }
    }

    #[test]
    fn pad(
        (src, dst) in sides(1..=4),
        amounts in prop::collection::vec(prop::array::uniform2(prop_oneof![0..3isize, 0..20isize]), 0..=3),
        mode in select(&[PadMode::Constant(0.0), PadMode::Reflect, PadMode::Replicate, PadMode::Circular][..]),
    ) {
        let lens = src.dims().iter().rev().map(|&len| len as isize);
        let axes = Vec::from_iter(lens.zip(amounts).map(|(len, pair)| (len, pair.map(|amount| amount % len))));
        let amounts = Vec::from_iter(axes.iter().flat_map(|axis| axis.1));
        let matrices = Vec::from_iter(axes.iter().rev().map(|&(len, pair)| padding(mode, len, pair)));
        for isa in isas() {
            check!(Pad::new(&src, &amounts, mode), &src, dst.clone(), &matrices, isa);
        }
    }
}

#[test]
fn large_images_give_the_same_bits() {
    let isa = *isas().last().unwrap();
    let matrices =
        [resampling(Interpolation::Cubic, 90, 170), resampling(Interpolation::Cubic, 200, 75)];
    for src in [
        desc(&[1, 5, 90, 200], "abcd"),
        MemoryDesc::new([1, 5, 90, 200], DType::Bf16, "acdb").unwrap(),
    ] {
        assert_same_bits(|| {
            check!(
                Resample::to_size(&src, [170, 75], Interpolation::Cubic),
                &src,
                "any",
                &matrices,
                isa
            )
        });
    }
}
