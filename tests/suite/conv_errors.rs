//! Bad convolutions get an error that names the cause.

use anydnn::ErrorKind::{self, *};
use anydnn::memory::DType;
use anydnn::primitive::{Activation, Conv, Extras, PostOps};

use proptest::prelude::*;

use crate::common::{Guarded, cases, desc};

#[track_caller]
fn assert_error<T>(result: anydnn::Result<T>, kind: ErrorKind, argument: &str) {
    let error = result.err().expect("an error");
    assert_eq!((error.kind(), error.argument()), (kind, argument), "{error}");
}

fn depthwise() -> Conv {
    Conv::new([2, 24, 5, 5], [24, 1, 3, 3]).groups(24)
}

#[test]
fn impossible_geometry() {
    for (conv, kind, argument) in [
        (depthwise().stride([1, 0]), InvalidArgument, "stride"),
        (depthwise().stride([1]), InvalidArgument, "stride"),
        (depthwise().dilation([0, 1]), InvalidArgument, "dilation"),
        (depthwise().dilation([3, 1]), ShapeMismatch, "weights"),
        (depthwise().groups(0), InvalidArgument, "groups"),
        (depthwise().groups(5), InvalidArgument, "groups"),
        (depthwise().groups(12), ShapeMismatch, "weights"),
        (depthwise().padding([1, 1, 1]), InvalidArgument, "padding"),
        (depthwise().padding([usize::MAX, 0]), TooLarge, "padding"),
        (depthwise().padding([1 << 40, 1 << 40]), TooLarge, "dst dims"),
        (
            Conv::new([1, 1 << 44, 1], [1, 1 << 44, 3]).dilation([1 << 20]).padding([1 << 20]),
            TooLarge,
            "padding",
        ),
        (depthwise().output_padding([1, 0]), InvalidArgument, "output_padding"),
        (
            Conv::transposed([1, 1, 4], [1, 1, 3]).output_padding([1]),
            InvalidArgument,
            "output_padding",
        ),
        (Conv::transposed([1, 1, 4], [1, 1, 3]).padding([3]), ShapeMismatch, "padding"),
        (Conv::new([1, 4], [1, 4]), ShapeMismatch, "src"),
        (Conv::new([1, 4, 0], [1, 4, 1]), ShapeMismatch, "src"),
        (Conv::new([1, 4, 3], [0, 4, 1]), ShapeMismatch, "weights"),
        (Conv::new([1, 4, 3], [4, 4]), ShapeMismatch, "weights"),
        (Conv::new([1, 4, 3], [2, 1, 2, 1]).groups(4), InvalidArgument, "groups"),
    ] {
        assert_error(conv.dst_dims(), kind, argument);
        assert_error(conv.backward_weights().plan(), kind, argument);
    }
}

#[test]
fn impossible_requests() {
    let (forward, dims) = (depthwise().forward(), [2, 24, 3, 3]);
    assert_error(forward.clone().src("nhw").plan(), InvalidTag, "src tag");
    assert_error(forward.clone().weights("abc").plan(), InvalidTag, "weights tag");
    assert_error(forward.clone().src(desc(&dims, "abcd")).plan(), ShapeMismatch, "src");
    assert_error(
        forward.clone().dtype(DType::Bf16).src(desc(&[2, 24, 5, 5], "abcd")).plan(),
        TypeMismatch,
        "src",
    );
    assert_error(
        forward.clone().dst(desc(&[], "").broadcast(dims).unwrap()).plan(),
        LayoutMismatch,
        "dst",
    );
    let across_groups = Conv::new([1, 32, 5], [32, 8, 3]).groups(4).forward().weights("Oiw16o");
    assert!(across_groups.plan().unwrap_err().argument().starts_with("weights"));
    let fused = |steps| forward.clone().post_ops(steps).plan();
    assert_error(
        fused(PostOps::new().binary_add(&desc(&[24], "a"))),
        ShapeMismatch,
        "post-op operand",
    );
    assert_error(
        fused(PostOps::new().activation(Activation::Clip(1.0, f32::NAN))),
        InvalidArgument,
        "clip",
    );
    assert_error(
        fused((0..33).fold(PostOps::new(), |steps, _| steps.sum(1.0))),
        TooLarge,
        "post-ops",
    );
}

#[test]
fn a_bad_call_leaves_the_output_alone() {
    let plan = depthwise().forward().src("abcd").bias(DType::F32).plan().unwrap();
    let [src, weights, bias] = [plan.src_desc(), plan.weights_desc(), plan.bias_desc().unwrap()]
        .map(|desc| Guarded::random(desc, 1).0);
    let mut dst = Guarded::poisoned(plan.dst_desc());
    let mut call =
        |src: &Guarded, weights: &Guarded, bias: Option<&Guarded>, extras: Extras<'_>| {
            plan.execute_with(
                src.view(),
                weights.view(),
                bias.map(Guarded::view),
                dst.view_mut(),
                extras,
            )
        };
    let other = |dims: &[usize], tag, dtype| Guarded::poisoned(&desc(dims, tag).with_dtype(dtype));
    let none = Extras::new;
    assert_error(
        call(&other(&[2, 24, 5, 5], "acdb", DType::F32), &weights, Some(&bias), none()),
        LayoutMismatch,
        "src",
    );
    assert_error(
        call(&other(&[2, 24, 5, 5], "abcd", DType::Bf16), &weights, Some(&bias), none()),
        TypeMismatch,
        "src",
    );
    assert_error(
        call(&other(&[1, 24, 5, 5], "abcd", DType::F32), &weights, Some(&bias), none()),
        ShapeMismatch,
        "src",
    );
    assert_error(
        call(&src, &other(&[24, 1, 1, 3, 3], "abx", DType::F32), Some(&bias), none()),
        LayoutMismatch,
        "weights",
    );
    assert_error(call(&src, &weights, None, none()), InvalidArgument, "bias");
    assert_error(
        call(&src, &weights, Some(&other(&[23], "a", DType::F32)), none()),
        ShapeMismatch,
        "bias",
    );
    assert_error(
        call(&src, &weights, Some(&bias), none().scratch(&mut [0; 100])),
        BufferTooSmall,
        "scratch",
    );
    assert_error(
        call(&src, &weights, Some(&bias), none().operands(&[bias.view()])),
        InvalidArgument,
        "operands",
    );
    assert!(dst.is_untouched());
}

#[test]
fn a_huge_window_that_no_output_uses_needs_no_memory() {
    let conv = Conv::new([1, 16, 1], [16, 1, 1 << 40]).groups(16).stride([2]).dilation([2]);
    let plan = conv.padding([(1 << 40) - 1]).backward_data().plan().unwrap();
    assert_eq!(plan.dst_desc().dims(), [1, 16, 1]);
}

/// Mostly small, and else around a power of two up to `2^bits`.
fn extreme(bits: u32) -> impl Strategy<Value = usize> {
    let huge = (2..=bits, 0..3usize).prop_map(|(bits, above)| (1 << bits) - 1 + above);
    prop_oneof![3 => 1..=3usize, 1 => Just(16usize), 1 => huge]
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn any_sizes_are_planned_or_refused(
        [batch, groups, inputs, outputs] in prop::array::uniform4(extreme(50)),
        axes in prop::collection::vec(
            (prop::array::uniform3(extreme(60)), prop::array::uniform2(extreme(14))),
            1..=3,
        ),
        transposed: bool,
    ) {
        let each = |value: fn([usize; 3], [usize; 2]) -> usize| {
            Vec::from_iter(axes.iter().map(|&(sizes, steps)| value(sizes, steps)))
        };
        let src = [vec![batch, groups.saturating_mul(inputs)], each(|sizes, _| sizes[0])].concat();
        let weights = [vec![groups, outputs, inputs], each(|sizes, _| sizes[1])].concat();
        // About half of the window, so that most problems have outputs.
        let padding = each(|[_, kernel, extra], [_, dilation]| {
            ((kernel - 1).saturating_mul(dilation) / 2).saturating_add(extra - 1)
        });
        let conv = if transposed { Conv::transposed(src, weights) } else { Conv::new(src, weights) };
        let conv =
            conv.stride(each(|_, steps| steps[0])).dilation(each(|_, steps| steps[1])).padding(padding);
        let planned = [
            conv.forward().plan().map(drop),
            conv.backward_data().dtype(DType::Bf16).plan().map(drop),
            conv.backward_weights().plan().map(drop),
        ];
        for result in planned {
            match conv.dst_dims() {
                Ok(_) => assert!(result.err().is_none_or(|error| error.kind() == TooLarge)),
                Err(error) => assert_error(result, error.kind(), error.argument()),
            }
        }
    }
}
