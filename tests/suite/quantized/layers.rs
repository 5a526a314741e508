//! Random convolutions and products.

use anydnn::memory::{DType, Layout, MemoryDesc};
use anydnn::primitive::{Accumulation, Conv, Extras, Linear, Matmul, PostOps, QuantizedPlan};
use anydnn::{Isa, reference};
use proptest::prelude::*;
use proptest::sample::select;

use super::{Scaling, along, bytes};
use crate::common::{Guarded, bits, cases, integer_isas, magnitude, on_threads, scratch, values};
use crate::conv::{axes, dense_channels, is_small, planes_of_3x3, problem};
use crate::matmul::{BATCHES, request, size};
use crate::strategies::{Recipe, dtype, post_ops};

#[derive(Clone, Debug)]
enum Layer {
    Conv(Conv),
    Linear([Vec<usize>; 2]),
    Matmul([Vec<usize>; 2]),
}

/// How many scales or zero points a tensor has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Count {
    None,
    One,
    PerChannel,
}

#[derive(Clone, Debug)]
struct Setup {
    sums: Accumulation,
    /// These lists go by the source, the weights and the destination.
    dtypes: [DType; 3],
    zero_points: [Count; 3],
    scales: [Count; 3],
    /// The parts of the sum that have scales of their own.
    k_groups: usize,
    bias: Option<DType>,
    post_ops: Option<Recipe>,
    layouts: [Layout; 2],
    is_extreme: bool,
}

impl Setup {
    fn exact() -> Setup {
        Setup {
            sums: Accumulation::Integer,
            dtypes: [DType::U8, DType::I8, DType::I32],
            zero_points: [Count::One, Count::None, Count::None],
            scales: [Count::None; 3],
            k_groups: 1,
            bias: None,
            post_ops: None,
            layouts: Default::default(),
            is_extreme: false,
        }
    }
}

impl Layer {
    /// The dims of the source, the weights and the destination, each with the axis of its channels.
    fn tensors(&self) -> [(Vec<usize>, usize); 3] {
        let last = |dims: Vec<usize>| (dims.clone(), dims.len() - 1);
        match self {
            Layer::Conv(conv) => {
                let plan = conv.forward().plan().unwrap();
                let (src, mut weights) =
                    (plan.src_desc().dims(), plan.weights_desc().dims().to_vec());
                if weights.len() > src.len() {
                    weights[0] *= weights.remove(1);
                }
                [(src.to_vec(), 1), (weights, 0), (conv.dst_dims().unwrap(), 1)]
            }
            Layer::Linear([src, weights]) => {
                let dst = Linear::new(src, weights).dst_dims().unwrap();
                [last(src.clone()), (weights.clone(), 0), last(dst)]
            }
            Layer::Matmul([src, weights]) => {
                [src.clone(), weights.clone(), Matmul::new(src, weights).dst_dims().unwrap()]
                    .map(last)
            }
        }
    }

    fn plan(&self, setup: &Setup, steps: &PostOps, isa: Isa) -> QuantizedPlan {
        let ([src_dtype, weights_dtype, dst_dtype], [src, dst]) =
            (setup.dtypes, setup.layouts.clone());
        macro_rules! plan {
            ($builder:expr) => {{
                let builder =
                    $builder.dtype(src_dtype).weights_dtype(weights_dtype).output_dtype(dst_dtype);
                let builder = builder.src(src).dst(dst).post_ops(steps.clone()).max_isa(isa);
                let builder =
                    setup.bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype));
                builder.plan_quantized(setup.sums).unwrap()
            }};
        }
        match self {
            Layer::Conv(conv) => plan!(conv.forward()),
            Layer::Linear([src, weights]) => plan!(Linear::new(src, weights).forward()),
            Layer::Matmul([src, weights]) => plan!(Matmul::new(src, weights)),
        }
    }

    fn reference(&self, src: &[f32], weights: &[f32], bias: Option<&[f32]>) -> Vec<f64> {
        match self {
            Layer::Conv(conv) => reference::conv_forward(conv, src, weights, bias).unwrap(),
            Layer::Linear([a, b]) => {
                reference::linear_forward(&Linear::new(a, b), src, weights, bias).unwrap()
            }
            Layer::Matmul([a, b]) => {
                let mut sums = reference::matmul(src, a, weights, b).unwrap();
                let bias = bias.into_iter().flatten().cycle();
                sums.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum += f64::from(bias));
                sums
            }
        }
    }
}

/// Rows of floats whose largest magnitude is 127 steps, each with a step of its own, so that rounding them is exact.
fn whole_steps(dims: &[usize]) -> Vec<f32> {
    let mut steps = values(dims.iter().product(), 1);
    for (index, row) in steps.chunks_mut(dims[dims.len() - 1].max(1)).enumerate() {
        row[index % row.len()] = if index % 2 == 0 { 1.0 } else { -1.0 };
        let step = [1.0 / 128.0, 1.0 / 512.0, 0.0, 1.0 / 64.0][index % 4];
        row.iter_mut().for_each(|value| *value = (127.0 * *value).round() * step);
    }
    steps
}

/// Runs the layer on each instruction set, checks it, and returns the last kernel's name and results.
fn check(layer: &Layer, setup: &Setup) -> (String, Vec<f32>) {
    let tensors = layer.tensors();
    let [src_dims, weights_dims, dst_dims] = tensors.each_ref().map(|tensor| &tensor.0[..]);
    let scalings: [Scaling; 3] = std::array::from_fn(|tensor| {
        let ((dims, axis), dtype) = (&tensors[tensor], setup.dtypes[tensor]);
        let blocks = |count: Count| {
            let mut counts = if count == Count::PerChannel { along(dims, *axis) } else { vec![] };
            if tensor == 1 && setup.k_groups > 1 {
                counts.resize(dims.len(), 1);
                counts[if *axis == 0 { 1 } else { axis - 1 }] = setup.k_groups;
            }
            (count != Count::None).then_some(counts)
        };
        let mut scaling = Scaling::none();
        if let Some(counts) = blocks(setup.scales[tensor]) {
            scaling = scaling.scales(counts, [1.0 / 128.0, 1.0 / 256.0, 1.0 / 32.0][tensor], 6);
        }
        match blocks(setup.zero_points[tensor]).filter(|_| dtype.size_bytes() == 1) {
            Some(counts) => scaling.zero_points(counts, dtype, setup.is_extreme, 7 + tensor as u64),
            None => scaling,
        }
    });
    let integers = |dims: &[usize], tensor: usize| {
        bytes(dims.iter().product(), setup.dtypes[tensor], setup.is_extreme, tensor as u64)
    };
    let src =
        if setup.dtypes[0].is_float() { whole_steps(src_dims) } else { integers(src_dims, 0) };
    let weights = integers(weights_dims, 1);
    let (steps, operands, reads_output) =
        setup.post_ops.as_ref().map(|recipe| recipe.build(dst_dims)).unwrap_or_default();
    let operands =
        Vec::from_iter(operands.iter().zip(10..).map(|(desc, seed)| Guarded::random(desc, seed)));
    let random = |len: usize, dtype: DType, seed| match dtype.is_float() {
        true => values(len, seed),
        false => bytes(len, dtype, false, seed),
    };
    let bias = setup.bias.map(|dtype| random(dst_dims[tensors[2].1], dtype, 3));
    let before = random(dst_dims.iter().product(), setup.dtypes[2], 4);

    let mut expected = layer.reference(
        &scalings[0].dequantize(src_dims, &src),
        &scalings[1].dequantize(weights_dims, &weights),
        bias.as_deref(),
    );
    // Neither a clip nor a zero point shrinks the errors of the sums.
    let error = 1e-5 * magnitude(&expected) / f64::from(scalings[2].scales.1[0] / 3.0).min(1.0);
    let operand_values = Vec::from_iter(operands.iter().map(|operand| &operand.1[..]));
    reference::post_ops(&steps, &mut expected, dst_dims, &before, &operand_values).unwrap();
    scalings[2].quantize(dst_dims, &mut expected);

    let weights =
        Guarded::new(&MemoryDesc::row_major(weights_dims, setup.dtypes[1]).unwrap(), &weights);
    let [src_scaling, weights_scaling, dst_scaling] =
        scalings.map(|scaling| scaling.quantization());
    let run = |isa: Isa| {
        let plan = layer.plan(setup, &steps, isa);
        assert_eq!(plan.info().isa(), isa);
        let weights = plan.prepare(weights.view(), &weights_scaling).unwrap();
        let src = Guarded::new(plan.src_desc(), &src);
        let bias = plan.bias_desc().zip(bias.as_ref()).map(|(desc, bias)| Guarded::new(desc, bias));
        let mut dst = match reads_output {
            true => Guarded::new(plan.dst_desc(), &before),
            false => Guarded::poisoned(plan.dst_desc()),
        };
        let views = Vec::from_iter(operands.iter().map(|operand| operand.0.view()));
        plan.execute_with(
            (src.view(), &src_scaling),
            &weights,
            bias.as_ref().map(Guarded::view),
            (dst.view_mut(), &dst_scaling),
            Extras::new().operands(&views).scratch(&mut scratch(plan.info())),
        )
        .unwrap();
        if setup.post_ops.is_none() && setup.scales == [Count::None; 3] {
            assert!(dst.exact_values() == expected, "{} is not exact", plan.info());
        }
        dst.assert_near(&expected, error / magnitude(&expected) + 1e-6, plan.info());
        (plan.info().kernel().to_owned(), dst.values())
    };
    integer_isas().into_iter().map(run).reduce(|_, last| last).unwrap()
}

fn byte() -> impl Strategy<Value = DType> {
    select(&[DType::U8, DType::I8][..])
}

fn count() -> impl Strategy<Value = Count> {
    select(&[Count::None, Count::One, Count::PerChannel][..])
}

/// Those whose results are the integer sums.
fn exact_setup() -> impl Strategy<Value = Setup> {
    let of_weights = prop_oneof![Just(Count::None), count()];
    (byte(), prop_oneof![Just(DType::I8), byte()], count(), of_weights, any::<bool>()).prop_map(
        |(src, weights, of_src, of_weights, is_extreme)| Setup {
            dtypes: [src, weights, DType::I32],
            zero_points: [of_src, of_weights, Count::None],
            is_extreme,
            ..Setup::exact()
        },
    )
}

fn scaled_setup() -> impl Strategy<Value = Setup> {
    let any_type = || prop_oneof![2 => dtype(), 2 => byte(), 1 => Just(DType::I32)];
    let of_weights = select(&[Count::One, Count::PerChannel][..]);
    (
        exact_setup(),
        any_type(),
        prop::option::of(any_type()),
        of_weights,
        count(),
        count(),
        post_ops(),
    )
        .prop_map(|(mut setup, dst, bias, of_weights, of_dst, dst_zero_points, post_ops)| {
            setup.dtypes[2] = dst;
            setup.zero_points[2] = dst_zero_points;
            Setup {
                scales: [Count::One, of_weights, of_dst],
                bias,
                post_ops: Some(post_ops),
                ..setup
            }
        })
}

fn setup() -> impl Strategy<Value = Setup> {
    prop_oneof![exact_setup(), scaled_setup()]
}

fn conv_setup() -> impl Strategy<Value = Setup> {
    let side = || select(&["any", "any", "any", "axb", "abx", "aBx8b"][..]).prop_map(Layout::from);
    (setup(), [side(), side()]).prop_map(|(setup, layouts)| Setup { layouts, ..setup })
}

/// A product in the layouts numbered by `choices`. It is a linear layer if its weights are one matrix and `is_linear`.
fn check_product(
    [m, n, k]: [usize; 3],
    batch: [&[usize]; 2],
    is_linear: bool,
    choices: [usize; 2],
    setup: Setup,
) {
    let src = [batch[0], &[m, k]].concat();
    let layer = match is_linear && batch[1].is_empty() {
        true => Layer::Linear([src, vec![n, k]]),
        false => Layer::Matmul([src, [batch[1], &[k, n]].concat()]),
    };
    let [(src, _), _, (dst, _)] = layer.tensors();
    let layouts =
        [request(&src, choices[0], setup.dtypes[0]), request(&dst, choices[1], setup.dtypes[2])];
    check(&layer, &Setup { layouts, ..setup });
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn dense(conv in problem(dense_channels(), axes()).prop_filter("small", is_small), setup in conv_setup()) {
        check(&Layer::Conv(conv), &setup);
    }

    #[test]
    fn few_columns(
        conv in problem([1..=1usize, 8..=140, 1..=4], axes()).prop_filter("small", is_small),
        size in [1..=40usize, 1..=4, 8..=300],
        batch in select(BATCHES),
        setup in setup(),
    ) {
        check(&Layer::Conv(conv), &setup);
        check_product(size, batch, false, [0, 0], setup);
    }

    #[test]
    fn small_groups(conv in problem([1..=9usize, 1..=9, 1..=9], axes()), setup in conv_setup()) {
        check(&Layer::Conv(conv), &setup);
    }

    #[test]
    fn depthwise(
        conv in problem((1..=90usize).prop_map(|groups| [groups, 1, 1]), prop_oneof![axes(), planes_of_3x3()]),
        setup in conv_setup(),
    ) {
        check(&Layer::Conv(conv), &setup);
    }

    #[test]
    fn products(
        size in size(),
        batch in select(BATCHES),
        is_linear: bool,
        choices in [0..12usize, 0..12usize],
        setup in setup(),
    ) {
        check_product(size, batch, is_linear, choices, setup);
    }

    #[test]
    fn products_of_floats(
        [m, n, k] in size(),
        batch in select(BATCHES),
        is_linear: bool,
        choices in [0..12usize, 0..12usize],
        mut setup in scaled_setup(),
        dtype in dtype(),
        // Without any, the rows are rounded.
        k_groups in prop::option::of(1..5usize),
    ) {
        setup.dtypes[0] = dtype;
        setup.sums = if k_groups.is_some() { Accumulation::Float } else { Accumulation::Integer };
        setup.k_groups = k_groups.unwrap_or(1);
        check_product([m, n, k.next_multiple_of(setup.k_groups)], batch, is_linear, choices, setup);
    }
}

#[test]
fn large_layers_are_cut_into_tasks_and_give_the_same_bits_on_any_pool() {
    let same = |conv: Conv, kernel: usize| Layer::Conv(conv.padding([kernel / 2; 2]));
    let scaled = Setup {
        dtypes: [DType::I8, DType::I8, DType::U8],
        scales: [Count::One, Count::PerChannel, Count::One],
        bias: Some(DType::F32),
        ..Setup::exact()
    };
    for (kernel, layer) in [
        ("int8", same(Conv::new([2, 70, 17, 19], [300, 70, 3, 3]), 3)),
        ("int8", same(Conv::new([2, 128, 15, 9], [80, 128, 3, 3]), 3)),
        ("int8", same(Conv::new([1, 3, 120, 131], [24, 3, 7, 7]).stride([2, 2]), 7)),
        ("int8", same(Conv::new([3, 16, 50, 47], [40, 16, 1, 1]), 1)),
        ("int8", same(Conv::new([2, 128, 20, 21], [128, 4, 3, 3]).groups(32), 3)),
        ("int8", same(Conv::transposed([2, 40, 20, 21], [24, 40, 4, 4]).stride([2, 2]), 2)),
        ("int8_depthwise", same(Conv::new([2, 300, 37, 41], [300, 1, 3, 3]).groups(300), 3)),
        (
            "int8_depthwise",
            same(Conv::new([1, 24, 99, 80], [24, 1, 5, 5]).groups(24).stride([2, 2]), 5),
        ),
        ("int8", Layer::Linear([vec![300, 700], vec![130, 700]])),
        ("int8", Layer::Linear([vec![3001, 256], vec![3, 256]])),
        ("int8", Layer::Linear([vec![1, 2000], vec![1100, 2000]])),
        ("int8", Layer::Matmul([vec![5, 70, 64], vec![5, 64, 90]])),
    ] {
        assert_eq!(check(&layer, &Setup { is_extreme: true, ..Setup::exact() }).0, kernel);
        let [alone, shared] =
            [1, 13].map(|threads| on_threads(threads, || check(&layer, &scaled).1));
        assert!(bits(&alone) == bits(&shared), "{layer:?}");
    }
    for (rows, sums, k_groups) in [
        (2, Accumulation::Float, 5),
        (300, Accumulation::Float, 2),
        (300, Accumulation::Integer, 1),
    ] {
        let layer = Layer::Linear([vec![rows, 640], vec![200, 640]]);
        let setup =
            Setup { sums, k_groups, dtypes: [DType::F32, DType::I8, DType::F32], ..scaled.clone() };
        let [alone, shared] =
            [1, 13].map(|threads| on_threads(threads, || check(&layer, &setup).1));
        assert!(bits(&alone) == bits(&shared), "{setup:?}");
    }
}
