use anydnn::Isa;
use anydnn::memory::{Layout, MemoryDesc};
use anydnn::primitive::{Activation, Extras, LayerNorm, Norm};
use anydnn::reference::norm::{NormGradients, Normalization, Sets};
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_gradients, dot, run, sides, tolerance, widened};
use crate::common::{Guarded, cases, desc, isas, scratch, values};
use crate::threads::assert_same_bits;

const EPSILON: f32 = 0.01;

/// The scale and the shift, those of `mask` random and the others absent.
fn affine(dims: &[usize], mask: usize) -> ([Option<Guarded>; 2], [Vec<f32>; 2]) {
    let tensors = [0, 1].map(|index| {
        (mask >> index & 1 == 1).then(|| Guarded::random(&desc(dims, "abx"), 7 + index as u64).0)
    });
    let values = [0, 1].map(|index| {
        tensors[index]
            .as_ref()
            .map_or(vec![1.0 - index as f32; dims.iter().product()], Guarded::values)
    });
    (tensors, values)
}

fn check_all(outputs: [Guarded; 4], dst: Vec<f64>, gradients: NormGradients, isa: Isa) -> Vec<f32> {
    let expected = [dst, gradients.diff_src, gradients.diff_scale, gradients.diff_shift];
    outputs
        .iter()
        .zip(&expected)
        .for_each(|(actual, expected)| actual.assert_near(expected, 3e-5, &isa));
    outputs.iter().flat_map(Guarded::values).collect()
}

fn check_norm(
    src: &MemoryDesc,
    groups: Option<usize>,
    activation: Option<Activation>,
    mask: usize,
    dst: Layout,
    isa: Isa,
) -> Vec<f32> {
    let (channels, (input, x), fixed) = (src.dims()[1], Guarded::random(src, 1), mask & 4 > 0);
    let (tensors, [scale, shift]) = affine(&[channels], mask);
    let definition = Normalization {
        sets: groups.map_or(Sets::Channels, Sets::Groups),
        src: &x,
        dims: src.dims(),
        scale: &scale,
        shift: &shift,
        epsilon: EPSILON,
        activation,
    };
    let problem = groups
        .map_or(Norm::batch(src), |groups| Norm::group(src, groups))
        .epsilon(EPSILON)
        .fixed_statistics(fixed);
    let problem = activation.into_iter().fold(problem, Norm::activation);

    let plan = problem.statistics().max_isa(isa).plan().unwrap();
    let [mut mean, mut variance] = [plan.dst_desc(); 2].map(Guarded::poisoned);
    run!(plan(input.view(), mean.view_mut(), variance.view_mut()));
    let moments = definition.moments();
    mean.assert_near(&moments.mean, 1e-5, &isa);
    variance.assert_near(&moments.variance, 1e-5, &isa);

    let residual = (mask & 8 > 0).then(|| Guarded::random(src, 3));
    let forward = residual
        .iter()
        .fold(problem.clone(), |problem, _| problem.residual(src))
        .forward()
        .dst(dst.clone())
        .max_isa(isa)
        .plan()
        .unwrap();
    let (backward, vector) =
        (problem.backward().dst(dst).max_isa(isa).plan().unwrap(), desc(&[channels], "a"));
    let (mut outputs, (diff_dst, dy)) = (
        [forward.dst_desc(), backward.diff_src_desc(), &vector, &vector].map(Guarded::poisoned),
        Guarded::random(backward.dst_desc(), 2),
    );
    let [result, gradients @ ..] = outputs.each_mut().map(Guarded::view_mut);
    let (statistics, affine) = (
        [mean.view(), variance.view()],
        tensors.each_ref().map(|tensor| tensor.as_ref().map(Guarded::view)),
    );
    let (operand, mut bytes) =
        (residual.as_ref().map(|residual| residual.0.view()), scratch(forward.info()));
    forward
        .execute_with(
            input.view(),
            statistics,
            affine,
            result,
            Extras::new().operands(operand.as_slice()).scratch(&mut bytes),
        )
        .unwrap();
    run!(backward(input.view(), diff_dst.view(), statistics, affine, gradients.map(Some)));
    let dst = definition.forward(residual.as_ref().map(|(_, values)| &values[..]));
    check_all(outputs, dst, definition.backward(&dy, fixed), isa)
}

fn check_layer_norm(src: &MemoryDesc, axes: usize, mask: usize, dst: Layout, isa: Isa) -> Vec<f32> {
    let inner = &src.dims()[src.rank() - axes..];
    let (input, x) = Guarded::random(src, 1);
    let (tensors, [scale, shift]) = affine(inner, mask);
    let definition = Normalization {
        sets: Sets::LastAxes(axes),
        src: &x,
        dims: src.dims(),
        scale: &scale,
        shift: &shift,
        epsilon: EPSILON,
        activation: None,
    };
    let problem = LayerNorm::new(src, axes).epsilon(EPSILON);
    let (forward, backward) = (
        problem.forward().dst(dst.clone()).max_isa(isa).plan().unwrap(),
        problem.backward().dst(dst).max_isa(isa).plan().unwrap(),
    );
    let (vector, (diff_dst, dy)) = (desc(inner, "abx"), Guarded::random(backward.dst_desc(), 2));
    let mut outputs =
        [forward.dst_desc(), backward.diff_src_desc(), &vector, &vector].map(Guarded::poisoned);
    let ([result, gradients @ ..], affine) = (
        outputs.each_mut().map(Guarded::view_mut),
        tensors.each_ref().map(|tensor| tensor.as_ref().map(Guarded::view)),
    );
    run!(forward(input.view(), affine, result));
    run!(backward(input.view(), diff_dst.view(), affine[0], gradients.map(Some)));
    check_all(outputs, definition.forward(None), definition.backward(&dy, false), isa)
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn batch_and_group_norm(
        (src, dst) in sides(2..=5),
        groups in prop::option::of(1..=8usize),
        activation in prop::option::of(select(
            &[Activation::Clip(-0.51, 0.77), Activation::Silu, Activation::GeluErf][..],
        )),
        mask in 0..16usize,
    ) {
        let groups =
            groups.map(|most| (1..=most).rev().find(|groups| src.dims()[1] % groups == 0).unwrap());
        for isa in isas() {
            check_norm(&src, groups, activation, mask, dst.clone(), isa);
        }
    }

    #[test]
    fn layer_norm((src, dst) in sides(1..=4), axes in 1..=4usize, mask in 0..4usize) {
        for isa in isas() {
            check_layer_norm(&src, axes.min(src.rank()), mask, dst.clone(), isa);
        }
    }

    #[test]
    fn rms_norm((src, dst) in sides(1..=4), mask in 0..2usize) {
        let len = src.dims()[src.rank() - 1];
        let ((input, x), ([weight, _], [scale, _])) = (Guarded::random(&src, 1), affine(&[len], mask));
        let definition = |[x, scale]: &[Vec<f64>; 2]| {
            let normalized = x.chunks(len).flat_map(|row| {
                let root = (dot(row, row) / len as f64 + f64::from(EPSILON)).sqrt();
                row.iter().zip(scale).map(move |(x, scale)| x / root * scale)
            });
            Vec::from_iter(normalized)
        };
        let (exact, weight) = ([widened(&x), widened(&scale)], weight.as_ref().map(Guarded::view));
        for isa in isas() {
            let problem = LayerNorm::rms(&src, 1).epsilon(EPSILON);
            let forward = problem.forward().dst(dst.clone()).max_isa(isa).plan().unwrap();
            let backward = problem.backward().dst(dst.clone()).max_isa(isa).plan().unwrap();
            let (diff_dst, dy) = Guarded::random(backward.dst_desc(), 2);
            let [mut result, mut diff_src, mut diff_scale] =
                [forward.dst_desc(), backward.diff_src_desc(), &desc(&[len], "a")].map(Guarded::poisoned);
            run!(forward(input.view(), [weight, None], result.view_mut()));
            run!(backward(input.view(), diff_dst.view(), weight, [Some(diff_src.view_mut()), Some(diff_scale.view_mut()), None]));
            result.assert_near(&definition(&exact), 3e-5, &isa);
            let loss = |inputs: &_| dot(&definition(inputs), &widened(&dy));
            assert_gradients(loss, &exact, [Some(&diff_src), Some(&diff_scale)], 3.0 * tolerance(src.dtype()));
        }
    }
}

#[test]
fn large_norms_give_the_same_bits() {
    let (src, isa) = (desc(&[3, 40, 41, 37], "acdb"), *isas().last().unwrap());
    assert_same_bits(|| check_norm(&src, None, Some(Activation::Silu), 11, Layout::ANY, isa));
    assert_same_bits(|| check_norm(&src, Some(4), None, 3, Layout::ANY, isa));
    assert_same_bits(|| check_layer_norm(&src, 1, 3, Layout::ANY, isa));
}

#[test]
fn blocked_and_channels_first_tensors_are_normalized_where_they_lie() {
    for (dims, tag) in [
        ([3, 20, 41, 37], "aBcd8b"),
        ([3, 20, 9, 7], "aBcd16b"),
        ([3, 6, 150, 151], "abcd"),
        ([3, 32, 7, 7], "abcd"),
        ([41, 8, 15, 17], "abcd"),
        ([2, 6, 16, 20], "abcd"),
    ] {
        let src = desc(&dims, tag);
        let norm = Norm::batch(&src);
        assert!(norm.statistics().plan().unwrap().info().reorders().is_empty());
        assert!(norm.forward().dst(tag).plan().unwrap().info().reorders().is_empty());
        assert!(norm.backward().dst(tag).plan().unwrap().info().reorders().is_empty());
        for isa in isas() {
            check_norm(&src, None, Some(Activation::Sigmoid), 11, tag.into(), isa);
            check_norm(&src, Some(2), None, 3, tag.into(), isa);
        }
    }
}

#[test]
fn a_large_mean_does_not_drown_the_variance() {
    let x: Vec<f32> = (0..4000).map(|at| 10_000.0 + (at % 2) as f32).collect();
    for isa in isas() {
        let src = Guarded::new(&desc(&[4000, 1], "ab"), &x);
        let plan = Norm::batch(&src.desc).statistics().max_isa(isa).plan().unwrap();
        let [mut mean, mut variance] = [plan.dst_desc(); 2].map(Guarded::poisoned);
        run!(plan(src.view(), mean.view_mut(), variance.view_mut()));
        assert_eq!((mean.values(), variance.values()), (vec![10_000.5], vec![0.25]));
    }
}

#[test]
fn an_outlier_anywhere_does_not_drown_the_variance() {
    for (rows, noise) in [(56 * 56, 0.0), (224 * 224, 0.0), (128 * 128, 0.01)] {
        let places = [0, 15, 16, 300, rows / 2, rows - 1];
        let mut x: Vec<f32> = values(rows * places.len(), 1).iter().map(|x| x * noise).collect();
        for (channel, row) in places.iter().enumerate() {
            x[row * places.len() + channel] = 3.3;
        }
        let src = Guarded::new(&desc(&[rows, places.len()], "ab"), &x);
        for isa in isas() {
            let plan = Norm::batch(&src.desc).statistics().max_isa(isa).plan().unwrap();
            let [mut mean, mut variance] = [plan.dst_desc(); 2].map(Guarded::poisoned);
            run!(plan(src.view(), mean.view_mut(), variance.view_mut()));
            for (channel, (mean, variance)) in
                mean.values().into_iter().zip(variance.values()).enumerate()
            {
                let own = x[channel..].iter().step_by(places.len()).map(|&x| f64::from(x));
                let right = own.clone().sum::<f64>() / rows as f64;
                let spread = own.map(|x| (x - right).powi(2)).sum::<f64>() / rows as f64;
                approx::assert_abs_diff_eq!(f64::from(mean), right, epsilon = 1e-5 * spread.sqrt());
                approx::assert_relative_eq!(f64::from(variance), spread, max_relative = 1e-4);
            }
        }
    }
}

#[test]
fn statistics_have_one_layout() {
    let statistics = Norm::group(&desc(&[2, 4, 3], "abc"), 2).statistics();
    assert!(statistics.clone().dst("ab").plan().is_ok());
    assert_eq!(statistics.dst("ba").plan().unwrap_err().kind(), anydnn::ErrorKind::Unsupported);
}

#[test]
fn large_rows_keep_their_accuracy() {
    const LEN: usize = 1 << 21;
    let src = Guarded::new(&desc(&[LEN], "a"), &[0.1, 0.3].repeat(LEN / 2));
    for isa in isas() {
        let (norm, softmax) = (
            LayerNorm::new(&src.desc, 1).forward().max_isa(isa).plan().unwrap(),
            anydnn::primitive::Softmax::log(&src.desc, 0).forward().max_isa(isa).plan().unwrap(),
        );
        let mut dst = Guarded::poisoned(&src.desc);
        run!(norm(src.view(), [None, None], dst.view_mut()));
        approx::assert_abs_diff_eq!(
            dst.view().get([1]).unwrap(),
            0.1 / 0.01001f32.sqrt(),
            epsilon = 1e-4
        );
        run!(softmax(src.view(), dst.view_mut()));
        approx::assert_abs_diff_eq!(
            dst.view().get([1]).unwrap(),
            -(LEN as f32 / 2.0 * (1.0 + (-0.2f32).exp())).ln(),
            epsilon = 1e-5
        );
    }
}
