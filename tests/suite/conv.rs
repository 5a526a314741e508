//! Every pass of random convolutions, against the reference.

use anydnn::memory::{DType, Layout};
use anydnn::primitive::{Conv, Extras, PlanInfo};
use anydnn::{Isa, reference};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{Guarded, cases, desc, isas, scratch};
use crate::strategies::{Recipe, dtype, post_ops};

/// How to run a problem.
#[derive(Clone, Debug)]
pub struct Setup {
    pub input: DType,
    pub output: DType,
    pub bias: Option<DType>,
    /// Of the source, the weights and the destination.
    pub layouts: [Layout; 3],
}

impl Setup {
    pub fn of(dtype: DType) -> Setup {
        Setup { input: dtype, output: dtype, bias: Some(dtype), layouts: Default::default() }
    }
}

macro_rules! configured {
    ($builder:expr, $setup:expr, $isa:expr) => {{
        let [src, weights, dst] = $setup.layouts.clone();
        $builder
            .dtype($setup.input)
            .output_dtype($setup.output)
            .src(src)
            .weights(weights)
            .dst(dst)
            .max_isa($isa)
    }};
}

/// One pass's outputs, each with its right values.
pub struct Outcome {
    pub info: PlanInfo,
    pub outputs: Vec<(Guarded, Vec<f64>)>,
}

impl Outcome {
    #[track_caller]
    pub fn check(&self) {
        self.outputs
            .iter()
            .for_each(|(actual, expected)| actual.assert_near(expected, 1e-5, &self.info));
    }
}

pub fn forward(conv: &Conv, setup: &Setup, recipe: Option<&Recipe>, isa: Isa) -> Outcome {
    let dims = conv.dst_dims().unwrap();
    let (steps, operands, sums) = recipe.map(|recipe| recipe.build(&dims)).unwrap_or_default();
    let builder = configured!(conv.forward(), setup, isa).post_ops(steps.clone());
    let plan =
        setup.bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype)).plan().unwrap();
    assert_eq!(plan.info().isa(), isa);
    let (src, weights) =
        (Guarded::random(plan.src_desc(), 1), Guarded::random(plan.weights_desc(), 2));
    let bias = plan.bias_desc().map(|desc| Guarded::random(desc, 3));
    let operands: Vec<_> =
        operands.iter().zip(10..).map(|(desc, seed)| Guarded::random(desc, seed)).collect();
    let (mut dst, before) = if sums {
        Guarded::random(plan.dst_desc(), 4)
    } else {
        (Guarded::poisoned(plan.dst_desc()), vec![])
    };
    let (views, mut scratch) =
        (operands.iter().map(|operand| operand.0.view()).collect::<Vec<_>>(), scratch(plan.info()));
    let extras = Extras::new().operands(&views).scratch(&mut scratch);
    plan.execute_with(
        src.0.view(),
        weights.0.view(),
        bias.as_ref().map(|bias| bias.0.view()),
        dst.view_mut(),
        extras,
    )
    .unwrap();

    let mut expected =
        reference::conv_forward(conv, &src.1, &weights.1, bias.as_ref().map(|bias| &bias.1[..]))
            .unwrap();
    let operands: Vec<_> = operands.iter().map(|operand| &operand.1[..]).collect();
    reference::post_ops(&steps, &mut expected, &dims, &before, &operands).unwrap();
    Outcome { info: plan.info().clone(), outputs: vec![(dst, expected)] }
}

pub fn backward_data(conv: &Conv, setup: &Setup, isa: Isa) -> Outcome {
    let plan = configured!(conv.backward_data(), setup, isa).plan().unwrap();
    let (diff_dst, weights) =
        (Guarded::random(plan.dst_desc(), 5), Guarded::random(plan.weights_desc(), 2));
    let (mut diff_src, mut scratch) = (Guarded::poisoned(plan.src_desc()), scratch(plan.info()));
    plan.execute_with(
        diff_dst.0.view(),
        weights.0.view(),
        diff_src.view_mut(),
        Extras::new().scratch(&mut scratch),
    )
    .unwrap();
    let expected = reference::conv_backward_data(conv, &diff_dst.1, &weights.1).unwrap();
    Outcome { info: plan.info().clone(), outputs: vec![(diff_src, expected)] }
}

pub fn backward_weights(conv: &Conv, setup: &Setup, isa: Isa) -> Outcome {
    let builder = configured!(conv.backward_weights(), setup, isa);
    let plan =
        setup.bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype)).plan().unwrap();
    let (src, diff_dst) =
        (Guarded::random(plan.src_desc(), 1), Guarded::random(plan.dst_desc(), 5));
    let (mut diff_weights, mut diff_bias) =
        (Guarded::poisoned(plan.weights_desc()), plan.bias_desc().map(Guarded::poisoned));
    let mut scratch = scratch(plan.info());
    let (bias, extras) =
        (diff_bias.as_mut().map(Guarded::view_mut), Extras::new().scratch(&mut scratch));
    plan.execute_with(src.0.view(), diff_dst.0.view(), diff_weights.view_mut(), bias, extras)
        .unwrap();
    let mut outputs =
        vec![(diff_weights, reference::conv_backward_weights(conv, &src.1, &diff_dst.1).unwrap())];
    outputs.extend(diff_bias.map(|bias| {
        (bias, reference::bias_gradient(&diff_dst.1, plan.dst_desc().dims(), 1).unwrap())
    }));
    Outcome { info: plan.info().clone(), outputs }
}

pub fn all_passes(conv: &Conv, setup: &Setup, recipe: Option<&Recipe>, isa: Isa) -> [Outcome; 3] {
    [
        forward(conv, setup, recipe, isa),
        backward_data(conv, setup, isa),
        backward_weights(conv, setup, isa),
    ]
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

fn axes() -> impl Strategy<Value = Vec<Axis>> {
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
fn problem(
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
    let activations = || select(&["any", "any", "any", "axb", "abx", "aBx16b", "ABx2a8b"][..]);
    let layouts = (activations(), select(&["any", "any", "abx", "xba"][..]), activations());
    (dtype(), dtype(), prop::option::of(dtype()), layouts).prop_map(
        |(input, output, bias, (src, weights, dst))| Setup {
            input,
            output,
            bias,
            layouts: [src, weights, dst].map(Layout::from),
        },
    )
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn depthwise(conv in problem((1..=70usize).prop_map(|groups| [groups, 1, 1]), axes()), setup in setup(), recipe in post_ops()) {
        check(&conv, &setup, Some(&recipe));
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
    for isa in isas() {
        let plan = Conv::new([1, 32, 70_000], [32, 1, 1])
            .groups(32)
            .forward()
            .max_isa(isa)
            .plan()
            .unwrap();
        let (mut src, mut dst) =
            (Buffer::zeros(plan.src_desc()).unwrap(), Buffer::zeros(plan.dst_desc()).unwrap());
        src.as_mut_slice().unwrap().iter_mut().zip(0..).for_each(|(value, at)| *value = at as f32);
        let weights = Buffer::from_values(plan.weights_desc(), &[2.0; 32]).unwrap();
        plan.execute(src.view(), weights.view(), None, dst.view_mut()).unwrap();
        assert!(
            dst.as_slice::<f32>()
                .unwrap()
                .iter()
                .zip(0..)
                .all(|(&value, at)| value == 2.0 * at as f32)
        );
    }
}
