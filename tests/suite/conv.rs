//! Every pass of random convolutions, against the reference.

use anydnn::Isa;
use anydnn::memory::{DType, Layout};
use anydnn::primitive::{Algorithm, Conv};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{Guarded, cases, desc, isas, values};
use crate::passes::{Outcome, Setup, all_passes};
use crate::strategies::{Recipe, dtype, post_ops};

pub fn all_passes(conv: &Conv, setup: &Setup, recipe: Option<&Recipe>, isa: Isa) -> [Outcome; 3] {
    all_passes!(
        conv,
        setup,
        recipe,
        isa,
        1,
        [conv_forward, conv_backward_data, conv_backward_weights]
    )
}

pub fn check(conv: &Conv, setup: &Setup, recipe: Option<&Recipe>) {
    isas()
        .into_iter()
        .flat_map(|isa| all_passes(conv, setup, recipe, isa))
        .for_each(|outcome| outcome.check());
}

/// Size, kernel, stride, dilation, the two paddings, and output padding.
type Axis = (usize, usize, usize, usize, [usize; 2], usize);

fn axis(size: usize, kernel: usize) -> impl Strategy<Value = Axis> {
    let step = || select(&[1, 1, 1, 1, 2, 2, 3, 5][..]);
    (1..=size, 1..=kernel, step(), step(), [0..4usize, 0..4usize], 0..5usize)
}

pub fn axes() -> impl Strategy<Value = Vec<Axis>> {
    prop_oneof![
        axis(90, 3).prop_map(|w| vec![w]),
        axis(40, 18).prop_map(|w| vec![w]),
        [axis(12, 4), axis(20, 3)].prop_map(Vec::from),
        [axis(12, 3), axis(12, 3)].prop_map(Vec::from),
        [axis(9, 6), axis(18, 8)].prop_map(Vec::from),
        [axis(4, 3), axis(4, 3), axis(6, 3)].prop_map(Vec::from),
    ]
}

/// Problems whose groups, and source and destination channels in a group, come from `channels`.
pub fn problem(
    channels: impl Strategy<Value = [usize; 3]>,
    axes: impl Strategy<Value = Vec<Axis>>,
) -> impl Strategy<Value = Conv> {
    let problem = (channels, axes, 1..=3usize, any::<bool>()).prop_map(
        |([groups, inputs, outputs], axes, batch, transposed)| {
            let each = |value: &dyn Fn(&Axis) -> usize| axes.iter().map(value).collect::<Vec<_>>();
            let src = [vec![batch, groups * inputs], each(&|axis| axis.0)].concat();
            let weights = [vec![groups * outputs, inputs], each(&|axis| axis.1)].concat();
            let conv = match transposed {
                true => Conv::transposed(src, weights)
                    .output_padding(each(&|axis| axis.5 % axis.2.max(axis.3))),
                false => Conv::new(src, weights),
            };
            let conv =
                conv.groups(groups).stride(each(&|axis| axis.2)).dilation(each(&|axis| axis.3));
            conv.padding_per_side(each(&|axis| axis.4[0]), each(&|axis| axis.4[1]))
        },
    );
    problem.prop_filter("the kernel must fit", |conv| {
        conv.dst_dims().is_ok_and(|dims| dims.iter().product::<usize>() < 60_000)
    })
}

fn setup() -> impl Strategy<Value = Setup> {
    let side = || select(&["any", "any", "axb", "abx", "aBx8b", "aBx16b", "ABx2a8b"][..]);
    let alike = select(&["any", "any", "abx", "aBx8b", "aBx16b"][..]).prop_map(|tag| [tag; 2]);
    let activations = prop_oneof![2 => alike, 1 => [side(), side()]];
    let layouts = (activations, select(&["any", "any", "abx", "xba"][..]));
    (dtype(), dtype(), prop::option::of(dtype()), layouts).prop_map(
        |(input, output, bias, ([src, dst], weights))| Setup {
            input,
            output,
            bias,
            layouts: [src, weights, dst].map(Layout::from),
        },
    )
}

fn f32_setup() -> impl Strategy<Value = Setup> {
    setup().prop_map(|setup| Setup { input: DType::F32, output: DType::F32, ..setup })
}

/// Images that keep or halve their size, or that keep it under a dilated or a deeper window.
pub fn planes_of_3x3() -> impl Strategy<Value = Vec<Axis>> {
    let side =
        |size: usize, stride| (1..=size, Just(3), Just(stride), Just(1), Just([1, 1]), 0..2usize);
    prop_oneof![
        [side(12, 1), side(12, 1)].prop_map(Vec::from),
        [side(12, 2), side(12, 2)].prop_map(Vec::from),
        (1..=12usize, 1..=12usize, 2..=5usize).prop_map(|(height, width, dilation)| {
            [height, width].map(|size| (size, 3, 1, dilation, [dilation; 2], 0)).to_vec()
        }),
        (axis(6, 5), side(4, 1), side(8, 1)).prop_map(<[Axis; 3]>::from).prop_map(Vec::from),
    ]
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn depthwise(
        conv in problem((1..=70usize).prop_map(|groups| [groups, 1, 1]), axes()),
        setup in setup(),
        recipe in post_ops(),
    ) {
        check(&conv, &setup, Some(&recipe));
    }

    #[test]
    fn depthwise_with_3x3_planes(
        conv in problem((1..=50usize).prop_map(|groups| [groups, 1, 1]), planes_of_3x3()),
        setup in prop_oneof![setup(), f32_setup()],
        recipe in post_ops(),
    ) {
        check(&conv, &setup, Some(&recipe));
    }

    #[test]
    fn depthwise_on_channels_first_activations(
        conv in problem((16..=100usize).prop_map(|groups| [groups, 1, 1]), prop_oneof![axes(), planes_of_3x3()]),
        setup in setup(),
        recipe in post_ops(),
    ) {
        let layouts = [Layout::from("abx"), setup.layouts[1].clone(), Layout::from("abx")];
        check(&conv, &Setup { layouts, ..setup }, Some(&recipe));
    }

    #[test]
    fn small_groups(
        conv in problem([1..=9usize, 1..=9, 1..=9], axes()),
        setup in setup(),
        recipe in post_ops(),
    ) {
        check(&conv, &setup, Some(&recipe));
    }
}

/// The width, or else the height, has a scheme.
fn winograd_axes() -> impl Strategy<Value = Vec<Axis>> {
    let axis = |size: usize, kernels: &'static [usize]| {
        let dilation = select(&[1, 1, 1, 2, 3][..]);
        (1..=size, select(kernels), Just(1), dilation, [0..4usize, 0..4], Just(0))
    };
    let with_scheme = |size| axis(size, &[3, 3, 5, 7]);
    prop_oneof![
        with_scheme(150).prop_map(|w| vec![w]),
        [axis(14, &[3]), axis(30, &[3])].prop_map(Vec::from),
        [axis(14, &[1, 2, 3, 5, 7]), with_scheme(14)].prop_map(Vec::from),
        [with_scheme(14), axis(14, &[1, 2, 4])].prop_map(Vec::from),
        [axis(4, &[1, 2, 3]), axis(6, &[1, 3]), with_scheme(8)].prop_map(Vec::from),
    ]
}

pub fn dense_channels() -> impl Strategy<Value = [usize; 3]> {
    let channels = || prop_oneof![1..=5usize, 6..=36usize, select(&[16, 32, 49, 64, 70, 130][..])];
    (select(&[1, 1, 1, 2, 3][..]), channels(), channels()).prop_map(<[usize; 3]>::from)
}

/// Keeps the reference quick.
pub fn is_small(conv: &Conv) -> bool {
    let plan = conv.forward().plan().unwrap();
    plan.weights_desc().element_count() * plan.dst_desc().element_count()
        / plan.dst_desc().dims()[1]
        < 3_000_000
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn dense(
        conv in problem(dense_channels(), axes()).prop_filter("small", is_small),
        setup in setup(),
        recipe in post_ops(),
    ) {
        check(&conv, &setup, Some(&recipe));
    }

    #[test]
    fn winograd(
        conv in problem(dense_channels(), winograd_axes()).prop_filter("small", is_small),
        setup in setup(),
        recipe in post_ops(),
    ) {
        check(&conv.algorithm(Algorithm::Winograd), &setup, Some(&recipe));
    }

    /// `<conv(x, w), dy> = <x, dx> = <w, dw>`, which needs no reference.
    #[test]
    fn the_passes_are_adjoint(
        conv in problem(dense_channels(), axes()).prop_filter("small", is_small),
    ) {
        let passes = all_passes(
            &conv,
            &Setup { bias: None, ..Setup::of(DType::F32) },
            None,
            *isas().last().unwrap(),
        );
        let [dst, diff_src, diff_weights] = passes.map(|pass| pass.outputs[0].0.values());
        // The seeds with which `all_passes` fills `diff_dst`, the source and the weights.
        let sums = [(&dst, 5), (&diff_src, 1), (&diff_weights, 2)]
            .map(|(output, seed)| dot(output, &values(output.len(), seed)));
        let slack = 1e-4 * dot(&dst, &dst).sqrt().max(1.0);
        prop_assert!(
            (sums[0] - sums[1]).abs() < slack && (sums[0] - sums[2]).abs() < slack,
            "{sums:?}"
        );
    }
}

#[test]
fn large_dense_layers_are_cut_into_stages_blocks_and_splits() {
    let winograd = |conv: Conv| conv.padding([1, 1]).algorithm(Algorithm::Winograd);
    for conv in [
        Conv::new([2, 1200, 3, 4], [70, 1200, 1, 2]),
        Conv::new([2, 150, 6, 6], [300, 150, 3, 3]).padding([1, 1]).algorithm(Algorithm::Direct),
        Conv::transposed([2, 330, 3, 4], [20, 330, 4, 4]).stride([2, 2]),
        Conv::new([3, 10, 40, 40], [20, 10, 1, 1]),
        Conv::new([2, 8, 181, 190], [6, 8, 3, 2]).stride([3, 2]).padding([1, 0]),
        Conv::new([1, 6, 1100], [5, 6, 1000]).padding([200]),
        Conv::new([1, 40, 600], [2, 40, 500]),
        Conv::new([1, 9, 7, 8, 9], [17, 9, 7, 7, 8]).padding([1, 0, 1]),
        Conv::transposed([1, 40, 6, 7], [9, 40, 11, 13]).stride([2, 1]).dilation([1, 2]),
        winograd(Conv::new([1, 530, 5, 4], [70, 530, 3, 3])),
        winograd(Conv::new([2, 8 * 10, 9, 7], [8 * 16, 10, 3, 3]).groups(8)),
        winograd(Conv::transposed([2, 6 * 16, 5, 9], [6 * 32, 16, 3, 3]).groups(6)),
        winograd(Conv::new([3, 6, 30, 34], [9, 6, 3, 3])),
        winograd(Conv::new([2, 24, 47, 60], [8, 24, 3, 3])),
        winograd(Conv::new([1, 70, 9, 8], [20, 70, 5, 5])),
        Conv::new([1, 530, 3, 3], [70, 530, 3, 3]).padding([1, 1]),
        Conv::new([1, 300, 1, 1], [320, 300, 1, 1]),
        Conv::new([2, 256, 20, 21], [7, 256, 1, 1]),
        Conv::new([2, 1024, 16, 17], [18, 1024, 1, 1]),
        Conv::new([2, 2 * 300, 21, 22], [2 * 50, 300, 1, 1]).groups(2),
        Conv::new([1, 1024, 9, 11], [9, 1024, 2, 2]),
    ] {
        check(&conv, &Setup::of(DType::F32), None);
        check(&conv, &Setup::of(DType::Bf16), None);
    }
}

#[test]
fn large_layers_with_a_short_axis_reach_their_kernels() {
    let grouped = |groups, width, kernel| {
        Conv::new([1, groups * width, 15, 16], [groups * width, width, kernel, kernel])
            .groups(groups)
    };
    for (kernel, conv) in [
        ("depthwise_flat", Conv::new([1, 1, 150, 170], [1, 1, 3, 3]).padding([1, 1])),
        ("depthwise_flat", Conv::new([1, 1, 9000], [1, 1, 129])),
        ("depthwise_flat", Conv::new([2, 12, 40, 50], [12, 1, 5, 3]).groups(12).dilation([1, 2])),
        ("few_pixels", Conv::new([2, 2 * 70, 4, 6], [2 * 20, 70, 3, 3]).groups(2).padding([1, 1])),
        ("few_pixels", Conv::new([1, 600, 4, 5], [130, 600, 1, 1])),
        ("few_pixels", Conv::new([1, 300, 6, 7], [260, 300, 1, 1]).stride([2, 2]).padding([1, 0])),
        ("dense", grouped(32, 16, 2)),
        ("dense", grouped(7, 24, 3).stride([1, 2]).padding([1, 8])),
        ("dense", grouped(5, 44, 1)),
    ] {
        let conv = conv.algorithm(Algorithm::Direct);
        for isa in isas() {
            let plan = conv.forward().max_isa(isa).plan().unwrap();
            assert_eq!(plan.info().kernel(), kernel, "{}", plan.info());
        }
        check(&conv, &Setup::of(DType::F32), None);
        check(&conv, &Setup::of(DType::Bf16), None);
    }
}

#[test]
fn large_3x3_depthwise_layers_are_cut_into_bands() {
    for (kernel, channels, stride, dilation) in [
        ("depthwise_masked", 3, 2, 1),
        ("depthwise_masked", 12, 1, 1),
        ("depthwise_masked", 8, 1, 3),
        ("depthwise", 20, 1, 5),
        ("depthwise", 200, 2, 1),
    ] {
        let conv = Conv::new([2, channels, 75, 61], [channels, 1, 3, 3]).groups(channels);
        let conv = conv.stride([stride; 2]).dilation([dilation; 2]).padding([dilation; 2]);
        for isa in isas() {
            let forward = conv.forward().max_isa(isa).plan().unwrap();
            let backward_data = conv.backward_data().max_isa(isa).plan().unwrap();
            let backward_weights = conv.backward_weights().max_isa(isa).plan().unwrap();
            for info in [forward.info(), backward_data.info(), backward_weights.info()] {
                assert_eq!(info.kernel(), kernel, "{info}");
            }
        }
        check(&conv, &Setup::of(DType::F32), None);
        check(&conv, &Setup { output: DType::Bf16, ..Setup::of(DType::F32) }, None);
    }
}

#[test]
fn blocked_activations_need_no_reorder() {
    let layer = |groups: usize, channels: usize, kernel, side| {
        let weights = [channels, channels / groups, kernel, kernel];
        Conv::new([2, channels, side, side + 1], weights).groups(groups).padding([kernel / 2; 2])
    };
    for conv in [
        layer(1, 40, 1, 16),
        layer(1, 20, 3, 15).stride([2, 1]).dilation([1, 2]),
        layer(1, 72, 3, 9).algorithm(Algorithm::Winograd),
        layer(1, 70, 3, 2).algorithm(Algorithm::Direct),
        layer(3, 72, 2, 8),
        layer(4, 64, 2, 8),
        layer(6, 24, 3, 9),
        layer(58, 58, 3, 20),
        layer(24, 24, 3, 67),
        layer(24, 24, 3, 99).stride([2, 2]),
        layer(40, 40, 9, 9),
        Conv::transposed([2, 24, 9, 8], [20, 24, 4, 4]).stride([2, 2]),
        Conv::transposed([2, 40, 9, 8], [40, 1, 4, 4]).groups(40).stride([2, 2]),
    ] {
        for tag in ["aBcd8b", "aBcd16b"] {
            let forward = conv.forward().activations(tag).plan().unwrap();
            let backward_data = conv.backward_data().activations(tag).plan().unwrap();
            let backward_weights = conv.backward_weights().activations(tag).plan().unwrap();
            for info in [forward.info(), backward_data.info(), backward_weights.info()] {
                assert!(info.reorders().is_empty(), "{tag} {conv:?}: {info}");
            }
            let layouts = [tag, "any", tag].map(Layout::from);
            check(&conv, &Setup { layouts, ..Setup::of(DType::F32) }, None);
        }
    }
}

fn pointwise() -> impl Strategy<Value = Conv> {
    let channels = || prop_oneof![1..=40usize, select(&[64, 130, 270][..])];
    let axis = |size| (size, Just(1), Just(1), Just(1), Just([0, 0]), Just(0));
    let axes = prop_oneof![
        axis(48..=1100usize).prop_map(|w| vec![w]),
        [axis(7..=12), axis(7..=12)].prop_map(Vec::from)
    ];
    problem((1..=2usize, channels(), channels()).prop_map(<[usize; 3]>::from), axes)
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn pointwise_layers_on_channels_first_activations(
        conv in pointwise().prop_filter("small", is_small),
        setup in setup(),
        recipe in post_ops(),
    ) {
        let layouts = ["abx", "any", "abx"].map(Layout::from);
        check(&conv, &Setup { layouts, ..setup }, Some(&recipe));
    }
}

#[test]
fn a_depthwise_layer_on_channels_first_activations_needs_no_reorder() {
    // The portable kernels slide no window wider than 3.
    let side = if Isa::current().unwrap() == Isa::Portable { 3 } else { 5 };
    let conv = Conv::new([4, 40, 14, 14], [40, 1, side, side]).groups(40).padding([side / 2; 2]);
    assert!(conv.forward().src("abx").dst("abx").plan().unwrap().info().reorders().is_empty());
    assert!(
        conv.backward_data().src("abx").dst("abx").plan().unwrap().info().reorders().is_empty()
    );
    assert!(
        conv.backward_weights().src("abx").dst("abx").plan().unwrap().info().reorders().is_empty()
    );
}

#[test]
fn a_pointwise_layer_on_channels_first_activations_needs_no_reorder() {
    let conv = Conv::new([2, 24, 14, 14], [40, 24, 1, 1]);
    let forward = conv.forward().activations("abcd").plan().unwrap();
    let backward_data = conv.backward_data().activations("abcd").plan().unwrap();
    let backward_weights = conv.backward_weights().activations("abcd").plan().unwrap();
    for info in [forward.info(), backward_data.info(), backward_weights.info()] {
        assert!(info.reorders().is_empty(), "{info}");
    }
    assert_eq!(forward.weights_desc(), conv.forward().plan().unwrap().weights_desc());
}

#[test]
fn winograd_errs_by_less_than_1e_5_of_the_largest_output() {
    for (size, kernel) in [(24, [3, 3]), (12, [5, 5]), (12, [7, 7]), (24, [3, 5]), (12, [1, 7])] {
        let conv = Conv::new([1, 128, size, size], [16, 128, kernel[0], kernel[1]]);
        let [winograd, direct] = [Algorithm::Winograd, Algorithm::Direct].map(|algorithm| {
            let plan = conv.clone().algorithm(algorithm).forward().plan().unwrap();
            let (src, _) = Guarded::random(plan.src_desc(), 1);
            let (weights, _) = Guarded::random(plan.weights_desc(), 2);
            let mut dst = Guarded::poisoned(plan.dst_desc());
            plan.execute(src.view(), weights.view(), None, dst.view_mut()).unwrap();
            dst.values()
        });
        let largest = direct.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for (winograd, direct) in winograd.iter().zip(direct) {
            assert!((winograd - direct).abs() < 1e-5 * largest, "{kernel:?}: {winograd} {direct}");
        }
    }
}

#[test]
fn prepared_weights_give_the_same_bits() {
    for (isa, algorithm) in
        isas().into_iter().flat_map(|isa| [(isa, Algorithm::Direct), (isa, Algorithm::Winograd)])
    {
        let conv =
            Conv::new([1, 2 * 140, 5, 6], [2 * 70, 140, 3, 3]).groups(2).algorithm(algorithm);
        let plan = conv.forward().max_isa(isa).plan().unwrap();
        let (src, (weights, taps)) =
            (Guarded::random(plan.src_desc(), 1).0, Guarded::random(plan.weights_desc(), 2));
        let [mut expected, mut actual] = [(); 2].map(|()| Guarded::poisoned(plan.dst_desc()));
        plan.execute(src.view(), weights.view(), None, expected.view_mut()).unwrap();
        let prepared =
            plan.prepare(Guarded::new(&desc(&[140, 140, 3, 3], "oihw"), &taps).view()).unwrap();
        prepared.execute(src.view(), None, actual.view_mut()).unwrap();
        assert_eq!(actual.values(), expected.values());
    }
}

#[test]
fn any_needs_no_reorder_and_weights_suit_every_input_size() {
    for dtype in [DType::F32, DType::Bf16] {
        for (weights, groups) in [
            ([64, 1, 3, 3], 64),
            ([96, 64, 1, 1], 1),
            ([64, 64, 3, 3], 1),
            ([64, 4, 3, 3], 16),
            ([3, 64, 3, 3], 1),
        ] {
            let conv = |size| Conv::new([2, 64, size, size], weights).groups(groups);
            macro_rules! assert_plans {
                ($($pass:ident),*) => {$(
                    let [small, large] = [3, 60].map(|size| conv(size).$pass().dtype(dtype).plan().unwrap());
                    assert_eq!([large.src_desc().tag(), large.dst_desc().tag()], ["acdb"; 2]);
                    assert!(large.info().reorders().is_empty());
                    assert_eq!(small.weights_desc(), large.weights_desc());
                )*};
            }
            assert_plans!(forward, backward_data, backward_weights);
        }
    }
}

#[test]
fn scratch_does_not_grow_with_the_batch() {
    for (weights, groups) in
        [([64, 1, 3, 3], 64), ([64, 1, 7, 7], 64), ([96, 64, 1, 1], 1), ([64, 64, 3, 3], 1)]
    {
        for tag in ["acdb", "abcd"] {
            let scratch = |batch| {
                let conv = Conv::new([batch, 64, 56, 56], weights).groups(groups);
                [
                    conv.forward().activations(tag).plan().unwrap().info().scratch_bytes(),
                    conv.backward_data().activations(tag).plan().unwrap().info().scratch_bytes(),
                    conv.backward_weights().activations(tag).plan().unwrap().info().scratch_bytes(),
                ]
            };
            assert_eq!(scratch(32), scratch(3200));
        }
    }
}

#[test]
fn the_headline_resolves_as_promised() {
    for conv in [
        Conv::new([96, 960, 7, 7], [960, 1, 3, 3]),
        Conv::transposed([96, 960, 7, 7], [960, 1, 3, 3]),
    ] {
        let conv = conv.groups(960).padding([1, 1]);
        for dtype in [DType::F32, DType::Bf16] {
            macro_rules! assert_plan {
                ($($pass:ident),*) => {$(
                    let plan = conv.$pass().dtype(dtype).activations("acdb").plan().unwrap();
                    assert_eq!((plan.weights_desc().tag().as_str(), plan.info().kernel()), ("Abcde16a", "depthwise"));
                    assert!(plan.info().reorders().is_empty());
                    let scratch = crate::common::on_threads(2, || plan.info().scratch_bytes());
                    assert!(scratch < desc(&[96, 960, 7, 7], "acdb").size_bytes() / 10, "{scratch}");
                )*};
            }
            assert_plan!(forward, backward_data, backward_weights);
        }
    }
}

#[test]
fn large_depthwise_layers_are_cut_into_slabs_cells_and_chunks() {
    let plain =
        Setup { layouts: ["abx", "abx", "aBx16b"].map(Layout::from), ..Setup::of(DType::Bf16) };
    for (conv, setup) in [
        (
            Conv::new([1, 1045, 3, 4], [1045, 1, 3, 3]).groups(1045).padding([1, 1]),
            Setup::of(DType::F32),
        ),
        (
            Conv::new([1, 17, 37, 70], [17, 1, 5, 5]).groups(17).padding([2, 2]),
            Setup::of(DType::F32),
        ),
        (Conv::new([5, 24, 90, 130], [24, 1, 1, 2]).groups(24), plain),
    ] {
        check(&conv, &setup, None);
    }
}

#[cfg(feature = "buffer")]
#[test]
fn large_aligned_outputs_are_streamed() {
    use anydnn::memory::Buffer;
    use anydnn::primitive::Norm;

    use crate::common::indices;
    const PIXELS: usize = 70_000;
    let mut src = Buffer::zeros(&desc(&[1, 32, PIXELS], "nwc")).unwrap();
    src.as_mut_slice().unwrap().iter_mut().zip(0..).for_each(|(value, at)| *value = at as f32);
    let assert_doubles = |write: &dyn Fn(anydnn::memory::ViewMut<'_>) -> anydnn::Result<()>| {
        let mut dst = Buffer::zeros(src.desc()).unwrap();
        write(dst.view_mut()).unwrap();
        assert!(
            dst.as_slice::<f32>()
                .unwrap()
                .iter()
                .zip(0..)
                .all(|(&value, at)| value == 2.0 * at as f32)
        );
    };
    for isa in isas() {
        for (groups, kernel) in [(32, 1), (32, 9), (1, 1)] {
            let plan = Conv::new([1, 32, PIXELS], [32, 32 / groups, kernel])
                .groups(groups)
                .padding([kernel / 2])
                .forward()
                .max_isa(isa)
                .plan()
                .unwrap();
            let dims = [32, 32 / groups, kernel];
            let doubling = indices(&dims).map(|at| {
                if at[1] == at[0] % (32 / groups) && at[2] == kernel / 2 { 2.0 } else { 0.0 }
            });
            let weights =
                Buffer::from_values(plan.weights_desc(), &doubling.collect::<Vec<f32>>()).unwrap();
            assert_doubles(&|dst| plan.execute(src.view(), weights.view(), None, dst));
        }
        let [mean, variance] =
            [0.0, 0.25].map(|value| Buffer::from_values(&desc(&[32], "a"), &[value; 32]).unwrap());
        let plan = Norm::batch(src.desc()).epsilon(0.0).forward().max_isa(isa).plan().unwrap();
        assert_doubles(&|dst| {
            plan.execute(src.view(), [mean.view(), variance.view()], [None, None], dst)
        });
    }
}
