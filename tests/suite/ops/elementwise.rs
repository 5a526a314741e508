use anydnn::ErrorKind;
use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Binary, BinaryOp, Concat, Conv, Eltwise, UnaryOp};
use anydnn::reference::elementwise::{binary, unary};
use proptest::prelude::*;
use proptest::sample::select;

use super::{any_tag, dims, run, sides, tensor};
use crate::common::{Guarded, cases, desc, isas, values};
use crate::strategies::{ACTIVATIONS, BINARY_OPS, FUNCTIONS, dtype};

fn unary_ops() -> Vec<UnaryOp> {
    let powers = [0.0, 1.0, 2.0, 3.0, -1.0, 0.5, -1.5, 0.3, 21.0].map(UnaryOp::Pow);
    let others = FUNCTIONS.into_iter().chain([UnaryOp::Affine(-2.0, 0.5)]);
    ACTIVATIONS.map(UnaryOp::Activation).into_iter().chain(others).chain(powers).collect()
}

/// Two tensors that broadcast, and the dims of their result.
fn operands() -> impl Strategy<Value = (MemoryDesc, MemoryDesc, Vec<usize>)> {
    (dims(0..=4), 0..81usize, 0..3usize, any::<bool>()).prop_flat_map(
        |(dims, kinds, dropped, swapped)| {
            let side =
                |kind: usize| {
                    (0..dims.len())
                        .map(|axis| {
                            if kinds / 3usize.pow(axis as u32) % 3 == kind { 1 } else { dims[axis] }
                        })
                        .collect::<Vec<_>>()
                };
            let (mut first, mut second) = (side(1), side(2));
            for axis in 0..dropped.min(dims.len()) {
                (first[axis], _) = (dims[axis], second.remove(0));
            }
            let (lhs, rhs) = if swapped { (second, first) } else { (first, second) };
            (tensor(lhs), tensor(rhs), Just(dims))
        },
    )
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn eltwise(op in select(unary_ops()), (src, dst) in sides(0..=4), output in dtype()) {
        // Odd multiples of 1/16 are exact in bf16, and are at no function's corner.
        let x: Vec<f32> = values(src.element_count(), 1)
            .iter()
            .map(|x| (x * 28.0).floor() / 8.0 + 0.0625)
            .collect();
        let (input, problem) = (Guarded::new(&src, &x), Eltwise::new(op, &src));
        for isa in isas() {
            let plan = problem
                .forward()
                .dst(dst.clone())
                .output_dtype(output)
                .max_isa(isa)
                .plan()
                .unwrap();
            let mut result = Guarded::poisoned(plan.dst_desc());
            run!(plan(input.view(), result.view_mut()));
            result.assert_near(
                &x.iter().map(|&x| unary(op, x.into())).collect::<Vec<_>>(),
                1e-5,
                plan.info(),
            );

            let plan = problem.backward().dst(plan.dst_desc()).max_isa(isa).plan().unwrap();
            let ((diff_dst, dy), mut diff_src) =
                (Guarded::random(plan.dst_desc(), 2), Guarded::poisoned(plan.diff_src_desc()));
            run!(plan(input.view(), diff_dst.view(), diff_src.view_mut()));
            let slope = |x: f64| (unary(op, x + 1e-6) - unary(op, x - 1e-6)) / 2e-6;
            let slope = |x: f64| match op {
                UnaryOp::Log => 1.0 / x,
                UnaryOp::Log1p => 1.0 / (1.0 + x),
                _ => slope(x),
            };
            diff_src.assert_near(
                &x.iter()
                    .zip(dy)
                    .map(|(&x, dy)| slope(x.into()) * f64::from(dy))
                    .collect::<Vec<_>>(),
                1e-5,
                plan.info(),
            );
        }
    }

    #[test]
    fn binaries(
        op in select(&BINARY_OPS[..]),
        (lhs, rhs, dims) in operands(),
    ) {
        let ((left, a), (right, b), dy) =
            (Guarded::random(&lhs, 1), Guarded::random(&rhs, 2), values(dims.iter().product(), 3));
        let expected = binary(op, &a, lhs.dims(), &b, rhs.dims(), &dy, &dims);
        for isa in isas() {
            let problem = Binary::new(op, &lhs, &rhs);
            let (forward, backward) = (
                problem.forward().max_isa(isa).plan().unwrap(),
                problem.backward().max_isa(isa).plan().unwrap(),
            );
            let [mut dst, mut diff_lhs, mut diff_rhs] =
                [forward.dst_desc(), backward.diff_src_desc(), backward.diff_rhs_desc()]
                    .map(Guarded::poisoned);
            run!(forward(left.view(), right.view(), dst.view_mut()));
            run!(backward(
                left.view(),
                right.view(),
                Guarded::new(backward.dst_desc(), &dy).view(),
                Some(diff_lhs.view_mut()),
                Some(diff_rhs.view_mut())
            ));
            dst.assert_near(&expected.dst, 3e-5, forward.info());
            diff_lhs.assert_near(&expected.diff_lhs, 3e-5, backward.info());
            diff_rhs.assert_near(&expected.diff_rhs, 3e-5, backward.info());
        }
    }

    #[test]
    fn concat(
        (parts, axis, tag) in (dims(1..=4), 0..4usize, prop::collection::vec(0..20usize, 1..4))
            .prop_flat_map(|(dims, axis, sizes)| {
                let axis = axis % dims.len();
                let part = |size| tensor([&dims[..axis], &[size], &dims[axis + 1..]].concat());
                (
                    sizes.into_iter().map(part).collect::<Vec<_>>(),
                    Just(axis),
                    prop::option::of(any_tag(dims.len())),
                )
            }),
    ) {
        let plan = Concat::new(&parts, axis).dst(tag.as_deref().unwrap_or("any")).plan().unwrap();
        let (sources, mut dst): (Vec<_>, _) = (
            parts.iter().zip(1..).map(|(part, seed)| Guarded::random(part, seed)).collect(),
            Guarded::poisoned(plan.dst_desc()),
        );
        plan.execute(
            &sources.iter().map(|source| source.0.view()).collect::<Vec<_>>(),
            dst.view_mut(),
        )
        .unwrap();
        let outer: usize = parts[0].dims()[..axis].iter().product();
        let expected: Vec<f32> = (0..outer)
            .flat_map(|row| {
                sources.iter().flat_map(move |(_, all)| {
                    all[row * all.len() / outer..][..all.len() / outer].to_vec()
                })
            })
            .collect();
        prop_assert_eq!(dst.values(), expected);
        for (index, (source, expected)) in sources.iter().enumerate() {
            let mut diff_src = Guarded::poisoned(&source.desc);
            plan.backward(index, dst.view(), diff_src.view_mut()).unwrap();
            prop_assert_eq!(&diff_src.values(), expected);
        }
    }
}

#[test]
fn extreme_inputs() {
    let x = [
        0.0,
        1e-42,
        1e-30,
        0.999_999_9,
        1.0,
        88.0,
        1e30,
        f32::MAX,
        f32::INFINITY,
        -1.0,
        -80.0,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    for (isa, op) in isas().into_iter().flat_map(|isa| {
        [UnaryOp::Log, UnaryOp::Exp, UnaryOp::Sqrt, UnaryOp::Abs].map(|op| (isa, op))
    }) {
        let (src, mut dst) =
            (Guarded::new(&desc(&[13], "a"), &x), Guarded::poisoned(&desc(&[13], "a")));
        Eltwise::new(op, &src.desc)
            .forward()
            .max_isa(isa)
            .plan()
            .unwrap()
            .execute(src.view(), dst.view_mut())
            .unwrap();
        for (x, actual) in x.into_iter().zip(dst.values()) {
            let right = unary(op, x.into()) as f32;
            assert!(
                approx::relative_eq!(actual, right, epsilon = 0.0, max_relative = 1e-6)
                    || actual.is_nan() && right.is_nan(),
                "{op:?} of {x} is {actual} on {isa}"
            );
        }
    }
}

#[test]
fn blocked_padding_stays_clean_for_a_convolution() {
    let blocked = desc(&[1, 1, 3, 3], "aBcd16b");
    let (zeros, [mut ones, mut quotient]) =
        (Guarded::new(&blocked, &[0.0; 9]), [&blocked; 2].map(Guarded::poisoned));
    Eltwise::new(UnaryOp::Exp, &blocked)
        .forward()
        .plan()
        .unwrap()
        .execute(zeros.view(), ones.view_mut())
        .unwrap();
    Binary::new(BinaryOp::Div, &blocked, &blocked)
        .forward()
        .plan()
        .unwrap()
        .execute(ones.view(), ones.view(), quotient.view_mut())
        .unwrap();
    assert_eq!((ones.values(), quotient.values()), (vec![1.0; 9], vec![1.0; 9]));
    let plan = Conv::new([1, 1, 3, 3], [1, 1, 3, 3]).forward().src(&blocked).plan().unwrap();
    let mut dst = Guarded::poisoned(plan.dst_desc());
    plan.execute(
        quotient.view(),
        Guarded::new(plan.weights_desc(), &[1.0; 9]).view(),
        None,
        dst.view_mut(),
    )
    .unwrap();
    assert_eq!(dst.values(), [9.0]);
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let (a, b) = (desc(&[2, 3], "ab"), desc(&[4, 5], "ab"));
    let error = Binary::new(BinaryOp::Add, &a, &b).forward().plan().unwrap_err();
    assert_eq!(
        error.to_string(),
        "binary: operands: expected dims that broadcast, got [2, 3] and [4, 5]"
    );
    assert_eq!(Concat::new([&a, &b], 0).plan().unwrap_err().kind(), ErrorKind::ShapeMismatch);
    let (plan, mut dst) =
        (Eltwise::new(UnaryOp::Exp, &a).forward().plan().unwrap(), Guarded::poisoned(&a));
    let error = plan
        .execute(Guarded::random(&a.with_dtype(DType::Bf16), 1).0.view(), dst.view_mut())
        .unwrap_err();
    assert!(
        (error.kind(), error.argument()) == (ErrorKind::TypeMismatch, "src") && dst.is_untouched()
    );
}

/// Every kernel stores bf16 through the same few functions.
#[test]
fn results_round_to_nearest_even() {
    let bits =
        [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x3f81_7fff, 0xbf80_8000, 0x7f7f_8000, 0x3fff_ffff];
    let right = [0x3f80, 0x3f82, 0x3f81, 0x3f81, 0xbf80, 0x7f80, 0x4000]
        .map(|bits| f32::from_bits(bits << 16));
    for (isa, groups) in isas().into_iter().flat_map(|isa| [(isa, 35), (isa, 7)]) {
        let plan = Conv::new([1, groups, 1], [groups, 1, 1])
            .groups(groups)
            .forward()
            .dtype(DType::Bf16)
            .bias(DType::F32)
            .max_isa(isa)
            .plan()
            .unwrap();
        let [src, weights] = [plan.src_desc(), plan.weights_desc()]
            .map(|desc| Guarded::new(desc, &vec![0.0; groups]));
        let (bias, mut dst) = (
            Guarded::new(&desc(&[groups], "a"), &bits.map(f32::from_bits).repeat(groups / 7)),
            Guarded::poisoned(plan.dst_desc()),
        );
        plan.execute(src.view(), weights.view(), Some(bias.view()), dst.view_mut()).unwrap();
        assert_eq!(dst.values(), right.repeat(groups / 7), "{isa}");
    }
}

#[test]
fn a_clip_has_no_slope_at_its_bounds() {
    let (vector, clip) = (desc(&[4], "a"), anydnn::primitive::Activation::Clip(0.0, 6.0));
    for isa in isas() {
        let (src, diff_dst, mut diff_src) = (
            Guarded::new(&vector, &[0.0, 3.0, 6.0, f32::NAN]),
            Guarded::new(&vector, &[2.0; 4]),
            Guarded::poisoned(&vector),
        );
        Eltwise::new(clip, &vector)
            .backward()
            .max_isa(isa)
            .plan()
            .unwrap()
            .execute(src.view(), diff_dst.view(), diff_src.view_mut())
            .unwrap();
        assert_eq!(diff_src.values(), [0.0, 2.0, 0.0, 2.0]);
    }
}

#[test]
fn the_size_of_either_zero_is_positive() {
    let src = Guarded::new(&desc(&[2], "a"), &[-0.0, 0.0]);
    for isa in isas() {
        let plan = Eltwise::new(UnaryOp::Abs, &src.desc).forward().max_isa(isa).plan().unwrap();
        let mut dst = Guarded::poisoned(&src.desc);
        run!(plan(src.view(), dst.view_mut()));
        assert_eq!(crate::common::bits(&dst.values()), [0, 0]);
    }
}

#[test]
fn a_divisor_has_a_gradient_even_if_its_square_overflows() {
    let vector = |values: [f32; 3]| Guarded::new(&desc(&[3], "a"), &values);
    let [lhs, rhs, ones] = [[1e-20, 0.0, 1e20], [1e-20, 1e-20, 1e20], [1.0; 3]].map(vector);
    let plan = Binary::new(BinaryOp::Div, &lhs.desc, &rhs.desc).backward().plan().unwrap();
    let mut diff_rhs = Guarded::poisoned(&rhs.desc);
    run!(plan(lhs.view(), rhs.view(), ones.view(), None, Some(diff_rhs.view_mut())));
    assert_eq!(diff_rhs.values(), [-1.0 / 1e-20, 0.0, -1.0 / 1e20]);
}

#[test]
fn rows_with_a_constant_each_are_exact() {
    let functions = [
        (BinaryOp::Add, (|x, y| x + y) as fn(f32, f32) -> f32),
        (BinaryOp::Sub, |x, y| x - y),
        (BinaryOp::Mul, |x, y| x * y),
        (BinaryOp::Div, |x, y| x / y),
    ];
    // Row-major rows are read where they lie, and the others are overwritten in a buffer.
    for (dims, tag) in [([3, 20_001], "ab"), ([101, 49], "ab"), ([300, 16], "ab"), ([70, 37], "ba")]
    {
        let rows = Guarded::random(&desc(&dims, tag), 1);
        let constants = Guarded::random(&desc(&[dims[0], 1], "ab"), 2);
        for (isa, (op, function)) in isas().into_iter().flat_map(|isa| functions.map(|f| (isa, f)))
        {
            for [(lhs, x), (rhs, y)] in [[&rows, &constants], [&constants, &rows]] {
                let builder = Binary::new(op, &lhs.desc, &rhs.desc).forward().dst("ab");
                let plan = builder.max_isa(isa).plan().unwrap();
                let mut dst = Guarded::poisoned(plan.dst_desc());
                run!(plan(lhs.view(), rhs.view(), dst.view_mut()));
                let at = |values: &[f32], index: usize| values[index * values.len() / rows.1.len()];
                let right = (0..rows.1.len()).map(|index| function(at(x, index), at(y, index)));
                assert!(dst.values().into_iter().eq(right), "{op:?} of {dims:?} on {isa}");
            }
        }
    }
}
