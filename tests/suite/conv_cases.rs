//! Small convolutions that other libraries got wrong.

use anydnn::memory::{DType, MemoryDesc, View};
use anydnn::primitive::{Activation, Algorithm, Conv, PostOps};

use crate::common::{Guarded, desc, isas, on_threads, values};
use crate::conv::check;
use crate::passes::Setup;

fn filled(desc: &MemoryDesc, values: &[f32]) -> Guarded {
    Guarded::new(
        desc,
        &values.iter().copied().cycle().take(desc.element_count()).collect::<Vec<_>>(),
    )
}

/// Asserts `dst`, `diff_src` and `diff_weights` with `diff_bias`, where given, on every ISA and in
/// both types. `diff_dst` is all ones, and each list of values repeats to fill its tensor.
#[track_caller]
fn expect(conv: &Conv, src: &[f32], weights: &[f32], results: [&[f32]; 4]) {
    for (isa, dtype) in isas().into_iter().flat_map(|isa| [(isa, DType::F32), (isa, DType::Bf16)]) {
        let forward = conv.forward().dtype(dtype).max_isa(isa).plan().unwrap();
        let data = conv.backward_data().dtype(dtype).max_isa(isa).plan().unwrap();
        let gradient =
            conv.backward_weights().dtype(dtype).bias(dtype).max_isa(isa).plan().unwrap();
        let (src, ones) = (filled(forward.src_desc(), src), filled(forward.dst_desc(), &[1.0]));
        let mut outputs = [
            forward.dst_desc(),
            data.src_desc(),
            gradient.weights_desc(),
            gradient.bias_desc().unwrap(),
        ]
        .map(Guarded::poisoned);
        let [dst, diff_src, diff_weights, diff_bias] = &mut outputs;
        forward
            .execute(
                src.view(),
                filled(forward.weights_desc(), weights).view(),
                None,
                dst.view_mut(),
            )
            .unwrap();
        data.execute(ones.view(), filled(data.weights_desc(), weights).view(), diff_src.view_mut())
            .unwrap();
        gradient
            .execute(src.view(), ones.view(), diff_weights.view_mut(), Some(diff_bias.view_mut()))
            .unwrap();
        for (output, expected) in outputs.iter().zip(results).filter(|pair| !pair.1.is_empty()) {
            assert_eq!(output.values(), filled(&output.desc, expected).values(), "{isa} {dtype}");
        }
    }
}

#[test]
fn block_tails() {
    for channels in [23, 24, 25] {
        let conv = Conv::new([1, channels, 6, 6], [channels, 1, 3, 3])
            .groups(channels)
            .stride([2, 2])
            .padding([1, 1]);
        expect(
            &conv,
            &[1.0],
            &[1.0],
            [&[], &[], &[4.0, 6.0, 6.0, 6.0, 9.0, 9.0, 6.0, 9.0, 9.0], &[9.0]],
        );
    }
}

#[test]
fn fewer_channels_than_a_block() {
    let conv = Conv::new([32, 4, 32, 32], [8, 4, 1, 1]).stride([2, 2]);
    for threads in [1, 3] {
        on_threads(threads, || expect(&conv, &[1.0], &[1.0], [&[4.0], &[], &[8192.0], &[8192.0]]));
    }
}

#[test]
fn the_layout_is_never_guessed_from_strides() {
    let conv = Conv::new([1, 4, 4, 4], [2, 4, 3, 3]).padding([1, 1]);
    for tag in ["abcd", "acdb"] {
        check(
            &conv,
            &Setup { layouts: [tag.into(), "any".into(), tag.into()], ..Setup::of(DType::F32) },
            None,
        );
    }
}

#[test]
fn axes_of_size_one_with_huge_padding() {
    let conv = Conv::new([2, 64, 1, 1], [1, 64, 125, 1]).stride([2, 2]).padding([63, 63]);
    assert_eq!(conv.dst_dims().unwrap(), [2, 1, 2, 64]);
    let src = MemoryDesc::strided([2, 64, 1, 1], DType::F32, [64, 1, 64, 64], 0).unwrap();
    check(
        &conv,
        &Setup { layouts: [src.into(), "any".into(), "any".into()], ..Setup::of(DType::F32) },
        None,
    );
}

#[test]
fn padding_beyond_the_kernel() {
    let conv = Conv::new([5, 2, 11, 14], [3, 2, 3, 3]).padding([4, 4]);
    assert_eq!(conv.dst_dims().unwrap(), [5, 3, 17, 20]);
    check(&conv, &Setup::of(DType::F32), None);
    check(&conv.algorithm(Algorithm::Winograd), &Setup::of(DType::F32), None);
}

#[test]
fn expanded_weights() {
    let expanded = desc(&[1, 1, 1, 1], "abcd").broadcast([2, 1, 1, 1]).unwrap();
    let plan = Conv::new([1, 1, 1, 1], [2, 1, 1, 1]).forward().weights(&expanded).plan().unwrap();
    let mut dst = Guarded::poisoned(plan.dst_desc());
    plan.execute(
        filled(plan.src_desc(), &[1.0]).view(),
        View::new(&expanded, &[1.0f32]).unwrap(),
        None,
        dst.view_mut(),
    )
    .unwrap();
    assert_eq!(dst.values(), [1.0, 1.0]);
}

#[cfg(target_pointer_width = "64")]
#[test]
fn sizes_past_32_bits() {
    let wide = Conv::new([1, 28, 514, 514, 256], [12, 28, 1, 1, 1]);
    assert_eq!(wide.forward().plan().unwrap().src_desc().size_bytes(), 28 * 514 * 514 * 256 * 4);
    let long = Conv::new([10, 32, 81, 980], [32, 32, 21, 11]).stride([2, 1]).padding([10, 5]);
    assert_eq!(long.forward().plan().unwrap().dst_desc().size_bytes(), 10 * 32 * 41 * 980 * 4);
    for conv in [wide, long] {
        let scratch = on_threads(2, || {
            [
                conv.forward().plan().unwrap().info().scratch_bytes(),
                conv.backward_data().plan().unwrap().info().scratch_bytes(),
                conv.backward_weights().plan().unwrap().info().scratch_bytes(),
            ]
        });
        assert!(scratch.iter().all(|&bytes| bytes < 4 << 20), "{scratch:?}");
    }
}

#[test]
fn unused_trailing_input() {
    let diff_src = [vec![1.0; 1600], vec![0.0; 3]].concat();
    expect(
        &Conv::new([1, 1, 1603], [1, 1, 4]).stride([4]),
        &[1.0],
        &[1.0],
        [&[4.0], &diff_src, &[400.0], &[400.0]],
    );
}

#[test]
fn one_sided_padding() {
    let conv = Conv::new([1, 1, 1, 1, 4], [1, 1, 1, 1, 2]).padding_per_side([0; 3], [0, 0, 1]);
    expect(
        &conv,
        &[1.0, 2.0, 3.0, 4.0],
        &[1.0],
        [&[3.0, 5.0, 7.0, 4.0], &[1.0, 2.0, 2.0, 2.0], &[10.0, 9.0], &[4.0]],
    );
}

#[test]
fn dilated_deconvolution() {
    let conv = Conv::transposed([1, 1, 3, 3], [1, 1, 3, 3])
        .stride([2, 2])
        .padding([2, 2])
        .dilation([2, 2]);
    assert_eq!(conv.dst_dims().unwrap(), [1, 1, 5, 5]);
    let (taps, mut dst, mut centre) =
        ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], [0.0; 25], [0.0; 9]);
    centre[4] = 1.0;
    (0..9).for_each(|tap| dst[tap / 3 * 10 + tap % 3 * 2] = taps[tap]);
    expect(&conv, &centre, &taps, [&dst, &[], &[1.0], &[25.0]]);
}

#[test]
fn output_padding_at_stride_one() {
    let conv = Conv::transposed([1, 1, 4], [1, 1, 3]).dilation([2]).output_padding([1]);
    assert_eq!(conv.dst_dims().unwrap(), [1, 1, 9]);
    expect(
        &conv,
        &[1.0],
        &[1.0],
        [&[1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 1.0, 1.0, 0.0], &[3.0], &[4.0], &[9.0]],
    );
}

#[test]
fn long_bf16_sums_stay_in_f32() {
    for (groups, taps) in [(16, 1), (16, 5), (3, 1)] {
        let conv = Conv::new([4, groups, 255 + taps], [groups, 1, taps]).groups(groups);
        expect(&conv, &[1.0], &[1.0], [&[], &[], &[1024.0], &[1024.0]]);
    }
    expect(
        &Conv::new([1, 2, 1024], [2, 1, 1024]).groups(2),
        &[1.0],
        &[1.0],
        [&[1024.0], &[1.0], &[1.0], &[1.0]],
    );
}

#[test]
fn an_empty_batch_has_zero_gradients() {
    for (groups, kernel) in [(20, 3), (20, 5), (1, 3), (5, 1)] {
        let conv = Conv::new([0, 20, 6, 6], [20, 20 / groups, kernel, kernel]).groups(groups);
        expect(&conv, &[1.0], &[1.0], [&[1.0], &[1.0], &[0.0], &[0.0]]);
        check(
            &conv,
            &Setup {
                layouts: ["abx".into(), "abx".into(), "aBx16b".into()],
                ..Setup::of(DType::F32)
            },
            None,
        );
    }
}

#[test]
fn every_option_differs_on_every_axis() {
    for (groups, transposed) in [(18, false), (18, true), (2, false), (2, true)] {
        let (src, weights) = ([2, 18, 7, 9, 11], [18, 18 / groups, 2, 3, 4]);
        let conv = if transposed {
            Conv::transposed(src, weights).output_padding([2, 1, 0])
        } else {
            Conv::new(src, weights)
        };
        let conv = conv
            .groups(groups)
            .stride([3, 1, 2])
            .dilation([1, 2, 3])
            .padding_per_side([0, 1, 2], [3, 4, 5]);
        check(&conv, &Setup::of(DType::F32), None);
    }
}

#[test]
fn views_give_the_results_of_copies() {
    let conv = Conv::new([2, 20, 5, 5], [20, 1, 3, 3]).groups(20);
    let sliced = |dims: &[usize], tag| {
        desc(&dims.iter().map(|size| size + 1).collect::<Vec<_>>(), tag)
            .sub_view([1; 4], dims)
            .unwrap()
    };
    let later_images = desc(&[3, 20, 5, 5], "acdb").sub_view([1, 0, 0, 0], [2, 20, 5, 5]).unwrap();
    for src in [sliced(&[2, 20, 5, 5], "acdb"), later_images] {
        let layouts =
            [src, sliced(&[20, 1, 3, 3], "bacd"), sliced(&[2, 20, 3, 3], "abcd")].map(Into::into);
        check(&conv, &Setup { layouts, ..Setup::of(DType::F32) }, None);
    }

    let expanded = desc(&[], "").broadcast([2, 20, 3, 3]).unwrap();
    let plan = conv.backward_data().dst(&expanded).plan().unwrap();
    let (weights, taps) = Guarded::random(plan.weights_desc(), 1);
    let mut diff_src = Guarded::poisoned(plan.src_desc());
    plan.execute(View::new(&expanded, &[0.5f32]).unwrap(), weights.view(), diff_src.view_mut())
        .unwrap();
    diff_src.assert_near(
        &anydnn::reference::conv_backward_data(&conv, &[0.5; 360], &taps).unwrap(),
        1e-6,
        plan.info(),
    );
}

#[test]
fn an_activation_leaves_the_padding_zero() {
    let conv = Conv::new([1, 1, 4, 4], [1, 1, 1, 1]);
    let sigmoid = PostOps::new().activation(Activation::Sigmoid);
    let plan = conv.forward().activations("aBcd16b").post_ops(sigmoid).plan().unwrap();
    let (src, mut dst) =
        (Guarded::new(plan.src_desc(), &values(16, 1)), Guarded::poisoned(plan.dst_desc()));
    plan.execute(src.view(), filled(plan.weights_desc(), &[0.0]).view(), None, dst.view_mut())
        .unwrap();
    assert_eq!(dst.values(), [0.5; 16]);
}

#[test]
fn nan_reaches_only_the_windows_that_hold_it() {
    for (isa, kernel) in isas().into_iter().flat_map(|isa| [(isa, 3), (isa, 5)]) {
        let conv = Conv::new([2, 19, 9], [19, 1, kernel]).groups(19).padding([kernel / 2]);
        let relu = PostOps::new().activation(Activation::Relu);
        let plan = conv.forward().dtype(DType::Bf16).post_ops(relu).max_isa(isa).plan().unwrap();
        let mut src = vec![1.0; 2 * 19 * 9];
        src[18 * 9 + 8] = f32::NAN;
        let (src, mut dst) =
            (Guarded::new(plan.src_desc(), &src), Guarded::poisoned(plan.dst_desc()));
        plan.execute(src.view(), filled(plan.weights_desc(), &[1.0]).view(), None, dst.view_mut())
            .unwrap();
        let nans = dst
            .values()
            .into_iter()
            .enumerate()
            .filter(|(_, value)| value.is_nan())
            .map(|(at, _)| at);
        assert!(nans.eq(18 * 9 + 8 - kernel / 2..19 * 9));
    }
}

#[test]
fn large_batches_that_are_broadcast() {
    let conv = Conv::new([7, 16, 120, 120], [16, 1, 1, 2]).groups(16);
    let (image, dy) = Guarded::random(&desc(&[1, 16, 120, 119], "abcd"), 1);
    let expanded = image.desc.broadcast([7, 16, 120, 119]).unwrap();
    let plan = conv.backward_weights().src("abcd").dst(&expanded).plan().unwrap();
    let ((src, x), mut diff_weights) =
        (Guarded::random(plan.src_desc(), 2), Guarded::poisoned(plan.weights_desc()));
    plan.execute(
        src.view(),
        image.view().with_desc(&expanded).unwrap(),
        diff_weights.view_mut(),
        None,
    )
    .unwrap();
    diff_weights.assert_near(
        &anydnn::reference::conv_backward_weights(&conv, &x, &dy.repeat(7)).unwrap(),
        1e-5,
        plan.info(),
    );
}

#[test]
fn a_huge_stride_needs_little_scratch() {
    for stride in [1 << 13, 1 << 20] {
        let conv = Conv::new([1, 16, 3, 3], [16, 1, 3, 3]).groups(16).stride([1, stride]);
        assert!(on_threads(1, || conv.forward().plan().unwrap().info().scratch_bytes()) < 1 << 20);
        check(&conv, &Setup::of(DType::F32), None);
    }
}
