//! Random products and linear layers, against the reference.

use anydnn::memory::{DType, Layout, MemoryDesc};
use anydnn::primitive::{Linear, Matmul, PostOps, blas};
use anydnn::{Isa, reference};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{Guarded, cases, desc, indices, isas};
use crate::passes::{Outcome, Setup, all_passes, forward};
use crate::strategies::{ACTIVATIONS, Recipe, dtype, post_ops};

pub fn product(
    a: &[usize],
    b: &[usize],
    setup: &Setup,
    recipe: Option<&Recipe>,
    isa: Isa,
) -> Outcome {
    let right = |src: &[f32], weights: &[f32], bias: Option<&[f32]>| {
        let mut sums = reference::matmul(src, a, weights, b).unwrap();
        sums.iter_mut()
            .zip(bias.into_iter().flatten().cycle())
            .for_each(|(sum, &bias)| *sum += f64::from(bias));
        sums
    };
    forward!(Matmul::new(a, b), Matmul::new(a, b).dst_dims().unwrap(), setup, recipe, isa, right)
}

pub fn linear_passes(
    linear: &Linear,
    setup: &Setup,
    recipe: Option<&Recipe>,
    isa: Isa,
) -> [Outcome; 3] {
    let channel_axis = linear.dst_dims().unwrap().len() - 1;
    all_passes!(
        linear,
        setup,
        recipe,
        isa,
        channel_axis,
        [linear_forward, linear_backward_data, linear_backward_weights]
    )
}

/// `[m, n, k]` for every route, around every tile's edge.
pub fn size() -> impl Strategy<Value = [usize; 3]> {
    prop_oneof![
        4 => [0..28usize, 0..90usize, 0..40usize],
        1 => [1..2usize, 60..300usize, 1..70usize],
        1 => [1..14usize, 60..150usize, 1..70usize],
        1 => [1..30usize, 1..6usize, 30..90usize],
        1 => [20..50usize, 1..10usize, 120..140usize],
        1 => [1..15usize, 1..36usize, 500..600usize],
        1 => [1..15usize, 1..18usize, 2040..2100usize],
    ]
}

/// Layout number `choice` for a tensor of `dims`.
fn layout(dims: &[usize], choice: usize, dtype: DType) -> MemoryDesc {
    let (rank, larger) = (dims.len(), dims.iter().map(|size| size + 3).collect::<Vec<_>>());
    let swapped = (0..rank).map(|axis| {
        char::from(
            b'a' + if rank >= 2 && axis >= rank - 2 { 2 * rank - 3 - axis } else { axis } as u8,
        )
    });
    match choice {
        0 | 1 => desc(dims, "abx"),
        2 => desc(dims, &swapped.collect::<String>()),
        3 => desc(&larger, "abx").sub_view(vec![1; rank], dims).unwrap(),
        4 => MemoryDesc::strided(
            dims,
            dtype,
            desc(dims, "abx").strides().iter().map(|stride| stride * 2).collect::<Vec<_>>(),
            0,
        )
        .unwrap(),
        _ => desc(dims, "Abx16a"),
    }
    .with_dtype(dtype)
}

fn setup() -> impl Strategy<Value = (Setup, [usize; 3])> {
    let types = (dtype(), dtype(), prop::option::of(dtype()));
    (
        types.prop_map(|(input, output, bias)| Setup {
            input,
            output,
            bias,
            layouts: Default::default(),
        }),
        [0..8usize, 0..9usize, 0..8usize],
    )
}

/// Choices past those of [`layout`] are *any*.
pub fn request(dims: &[usize], choice: usize, dtype: DType) -> Layout {
    if choice < 6 { layout(dims, choice, dtype).into() } else { Layout::ANY }
}

pub const BATCHES: &[[&[usize]; 2]] =
    &[[&[], &[]], [&[], &[]], [&[2], &[2]], [&[3], &[]], [&[2, 1], &[3]], [&[1], &[0]]];

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn matmul(
        [m, n, k] in size(),
        batch in select(BATCHES),
        (mut setup, choices) in setup(),
        recipe in post_ops(),
    ) {
        let (a, b) = ([batch[0], &[m, k]].concat(), [batch[1], &[k, n]].concat());
        let c = Matmul::new(&a, &b).dst_dims().unwrap();
        setup.layouts = [
            request(&a, choices[0], setup.input),
            request(&b, choices[1], setup.input),
            request(&c, choices[2], setup.output),
        ];
        isas().into_iter().for_each(|isa| product(&a, &b, &setup, Some(&recipe), isa).check());
    }

    #[test]
    fn tiny_products(
        [m, n, k] in [1..7usize, 1..7usize, 1..10usize],
        count in 14..40usize,
        shared in 0..4usize,
        (mut setup, choices) in setup(),
    ) {
        let batches = [[[1, count]; 2], [[2, count]; 2], [[2, 1], [2, count]], [[1, count], [2, 1]]];
        let [a, b] = batches[shared];
        let (a, b) = ([a, [m, k]].concat(), [b, [k, n]].concat());
        let c = Matmul::new(&a, &b).dst_dims().unwrap();
        setup.bias = None;
        setup.layouts = [
            request(&a, choices[0], setup.input),
            request(&b, choices[1], setup.input),
            request(&c, choices[2], setup.output),
        ];
        isas().into_iter().for_each(|isa| product(&a, &b, &setup, None, isa).check());
    }

    #[test]
    fn linear(
        [m, n, k] in size(),
        rank in 1..=3usize,
        (mut setup, choices) in setup(),
        recipe in post_ops(),
    ) {
        let batch = &[2, m.min(20)][3 - rank..];
        let (src, weights, dst) =
            ([batch, &[k.min(600)]].concat(), [n, k.min(600)], [batch, &[n]].concat());
        setup.output = setup.input;
        setup.layouts = [
            request(&src, choices[0], setup.input),
            request(&weights, choices[1], setup.input),
            request(&dst, choices[2], setup.input),
        ];
        let linear = Linear::new(src, weights);
        isas()
            .into_iter()
            .flat_map(|isa| linear_passes(&linear, &setup, Some(&recipe), isa))
            .for_each(|pass| pass.check());
    }

    #[test]
    fn one_call_forms(
        [m, n, k] in size(),
        form in 0..3usize,
        batch in 0..3usize,
        mask in 0..8usize,
        choices in [0..6usize, 0..6usize, 0..6usize, 0..6usize],
        dtypes in [dtype(), dtype(), dtype()],
        alpha in select(&[1.0f32, -0.5, 0.0][..]),
        beta in select(&[1.0f32, 2.0, 0.0][..]),
    ) {
        let batch = &[batch][..form.min(1)];
        let (a_dims, b_dims, dims) = (
            [batch, &[m, k]].concat(),
            [batch, &[k, n]].concat(),
            [&batch[..form % 2], &[m, n]].concat(),
        );
        let (a, b) = (
            Guarded::random(&layout(&a_dims, choices[0], dtypes[0]), 1),
            Guarded::random(&layout(&b_dims, choices[1], dtypes[0]), 2),
        );
        let mut sums = vec![0.0; dims.iter().product()];
        for (at, value) in
            reference::matmul(&a.1, &a_dims, &b.1, &b_dims).unwrap().into_iter().enumerate()
        {
            sums[at % dims.iter().product::<usize>()] += f64::from(alpha) * value;
        }
        let with = |c: &Guarded| {
            let value = |index: Vec<usize>| {
                c.view()
                    .get(
                        index
                            .iter()
                            .zip(c.desc.dims())
                            .map(|(at, size)| at % size)
                            .collect::<Vec<_>>(),
                    )
                    .unwrap()
            };
            indices(&dims)
                .zip(&sums)
                .map(|(index, sum)| sum + f64::from(beta * value(index)))
                .collect::<Vec<_>>()
        };

        let own: Vec<_> = (0..dims.len())
            .map(|axis| if mask >> axis & 1 == 1 { dims[axis] } else { 1 })
            .collect();
        let (c, _) = Guarded::random(&layout(&own, choices[2], dtypes[1]), 3);
        let mut out = Guarded::poisoned(&layout(&dims, choices[3], dtypes[2]));
        [blas::addmm_into, blas::baddbmm_into, blas::addbmm_into][form](
            beta,
            c.view(),
            alpha,
            a.0.view(),
            b.0.view(),
            out.view_mut(),
        )
        .unwrap();
        out.assert_near(&with(&c), 1e-5, &"into");

        let (mut target, _) = Guarded::random(&out.desc, 4);
        let expected = with(&target);
        [blas::addmm_in_place, blas::baddbmm_in_place, blas::addbmm_in_place][form](
            beta,
            target.view_mut(),
            alpha,
            a.0.view(),
            b.0.view(),
        )
        .unwrap();
        target.assert_near(&expected, 1e-5, &"in place");
    }
}

#[test]
fn large_products_are_cut_into_blocks() {
    for (a, b) in [
        ([700, 520], [520, 150]),
        ([30, 40], [40, 1100]),
        ([3, 40], [40, 2100]),
        ([5000, 30], [30, 20]),
        ([400, 1500], [1500, 7]),
        ([30, 5000], [5000, 3]),
        ([41, 1024], [1024, 10]),
    ] {
        for (dtype, weights) in [(DType::F32, "abx"), (DType::Bf16, "abx"), (DType::Bf16, "any")] {
            let setup =
                Setup { layouts: ["abx", weights, "abx"].map(Layout::from), ..Setup::of(dtype) };
            isas().into_iter().for_each(|isa| product(&a, &b, &setup, None, isa).check());
        }
    }
}

#[test]
fn a_few_dozen_rows_stream_packed_weights() {
    for (rows, dtype) in [(9, DType::F32), (16, DType::F32), (47, DType::F32), (29, DType::Bf16)] {
        let setup = Setup { layouts: ["abx", "any", "abx"].map(Layout::from), ..Setup::of(dtype) };
        isas()
            .into_iter()
            .for_each(|isa| product(&[rows, 700], &[700, 203], &setup, None, isa).check());
    }
}

#[test]
fn few_columns_are_dot_products_in_any_layout() {
    for weights in ["any", "ab", "ba"] {
        for isa in isas() {
            let matmul = Matmul::new([64, 512], [512, 2]);
            let plan = matmul.weights(weights).max_isa(isa).plan().unwrap();
            assert_eq!(plan.info().kernel(), "gemm_dot", "{}", plan.info());
        }
    }
}

#[test]
fn activations_are_accurate_everywhere() {
    let mut inputs: Vec<f32> = (-400..=400).map(|step| step as f32 * 0.031).collect();
    inputs.extend(
        [1e-20, 1e-4, 30.0, 87.0, 89.0, 200.0, 1e15]
            .into_iter()
            .flat_map(|size| [size, -size])
            .chain([f32::NAN]),
    );
    for (isa, function) in
        isas().into_iter().flat_map(|isa| ACTIVATIONS.map(|function| (isa, function)))
    {
        let plan = Matmul::new([1, 1], [1, inputs.len()])
            .post_ops(PostOps::new().activation(function))
            .max_isa(isa)
            .plan()
            .unwrap();
        let (one, weights) =
            (Guarded::new(plan.src_desc(), &[1.0]), Guarded::new(plan.weights_desc(), &inputs));
        let mut dst = Guarded::poisoned(plan.dst_desc());
        plan.execute(one.view(), weights.view(), None, dst.view_mut()).unwrap();
        for (&x, y) in inputs.iter().zip(dst.values()) {
            let right = reference::activation(function, x.into());
            let close = (f64::from(y) - right).abs()
                <= 1e-6 * right.abs() + 1e-7 * f64::from(x.abs().min(1.0));
            assert!(
                close || x.is_nan() && y.is_nan(),
                "{function:?} of {x} on {isa} is {y}, not {right}"
            );
        }
    }
}
