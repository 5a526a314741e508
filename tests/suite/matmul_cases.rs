//! Small products that other libraries got wrong.

use anydnn::ErrorKind;
use anydnn::memory::{DType, View};
use anydnn::primitive::{Linear, Matmul, blas};

use crate::common::{Guarded, desc, isas};

fn full(dims: &[usize], value: f32) -> Guarded {
    Guarded::new(&desc(dims, "abx"), &vec![value; dims.iter().product()])
}

#[test]
fn broadcast_batch() {
    let (expanded, mut out) =
        (desc(&[1, 32, 32], "abx").broadcast([32; 3]).unwrap(), full(&[32; 3], f32::NAN));
    blas::bmm_into(
        View::new(&expanded, &[1.0f32; 1024]).unwrap(),
        full(&[32; 3], 1.0).view(),
        out.view_mut(),
    )
    .unwrap();
    assert_eq!(out.values(), [32.0; 32 * 32 * 32]);
}

#[test]
fn tails_read_no_other_row() {
    for (isa, k) in isas().into_iter().flat_map(|isa| [(isa, 33), (isa, 34)]) {
        let plan = Matmul::new([16, 32, k], [16, k, 64])
            .dtype(DType::Bf16)
            .weights("abx")
            .max_isa(isa)
            .plan()
            .unwrap();
        let left: Vec<_> =
            (0..16 * 32 * k).map(|at| if at / k % 32 == 0 { 1.0 } else { f32::NAN }).collect();
        let (left, right) = (
            Guarded::new(plan.src_desc(), &left),
            Guarded::new(plan.weights_desc(), &vec![1.0; 16 * k * 64]),
        );
        let mut out = Guarded::poisoned(plan.dst_desc());
        plan.execute(left.view(), right.view(), None, out.view_mut()).unwrap();
        assert!(
            out.values()
                .chunks(32 * 64)
                .all(|matrix| matrix[..64] == [k as f32; 64] && matrix[64].is_nan())
        );
    }
}

#[test]
fn a_zero_factor_does_not_read_its_nans() {
    let (a, b, nans) = (full(&[3, 4], 1.0), full(&[4, 5], 1.0), full(&[3, 5], f32::NAN));
    let (mut out, mut target) = (nans.clone(), nans.clone());
    blas::addmm_into(0.0, nans.view(), 1.0, a.view(), b.view(), out.view_mut()).unwrap();
    blas::addmm_in_place(0.0, target.view_mut(), 1.0, a.view(), b.view()).unwrap();
    blas::addmm_in_place(1.0, target.view_mut(), 0.0, full(&[3, 4], f32::NAN).view(), b.view())
        .unwrap();
    assert_eq!([out.values(), target.values()], [[4.0; 15]; 2]);
}

fn assert_bf16_ones_add_up(size: [usize; 3], weights: &str) {
    for isa in isas() {
        let [m, n, k] = size;
        let plan = Matmul::new([m, k], [k, n])
            .dtype(DType::Bf16)
            .weights(weights)
            .max_isa(isa)
            .plan()
            .unwrap();
        let [a, b] = [plan.src_desc(), plan.weights_desc()]
            .map(|desc| Guarded::new(desc, &vec![1.0; desc.element_count()]));
        let mut out = Guarded::poisoned(plan.dst_desc());
        plan.execute(a.view(), b.view(), None, out.view_mut()).unwrap();
        assert!(out.values().iter().all(|&sum| sum == k as f32));
    }
}

#[test]
fn long_bf16_sums_stay_in_f32() {
    for (size, weights) in [
        ([13, 16, 1024], "any"),
        ([2, 64, 1024], "ab"),
        ([2, 2, 1024], "ba"),
        ([13, 2, 4096], "ab"),
    ] {
        assert_bf16_ones_add_up(size, weights);
    }
}

#[test]
fn large_bf16_square_stays_in_f32() {
    assert_bf16_ones_add_up([1024; 3], "ab");
}

#[test]
fn empty_sums() {
    let mut out = full(&[2, 2], f32::NAN);
    blas::addmm_into(
        2.0,
        full(&[2, 2], 1.0).view(),
        1.0,
        full(&[2, 0], 0.0).view(),
        full(&[0, 2], 0.0).view(),
        out.view_mut(),
    )
    .unwrap();
    assert_eq!(out.values(), [2.0; 4]);

    let plan = Linear::new([2, 0], [2, 0]).forward().bias(DType::F32).plan().unwrap();
    let [src, weights] = [plan.src_desc(), plan.weights_desc()].map(Guarded::poisoned);
    plan.execute(
        src.view(),
        weights.view(),
        Some(Guarded::new(&desc(&[2], "a"), &[5.0, 6.0]).view()),
        out.view_mut(),
    )
    .unwrap();
    assert_eq!(out.values(), [5.0, 6.0, 5.0, 6.0]);
}

#[test]
fn an_empty_batch_has_zero_gradients() {
    let plan = Linear::new([0, 3], [2, 3]).backward_weights().bias(DType::F32).plan().unwrap();
    let [src, diff_dst, mut weights, mut bias] =
        [plan.src_desc(), plan.dst_desc(), plan.weights_desc(), plan.bias_desc().unwrap()]
            .map(Guarded::poisoned);
    plan.execute(src.view(), diff_dst.view(), weights.view_mut(), Some(bias.view_mut())).unwrap();
    assert_eq!((weights.values(), bias.values()), (vec![0.0; 6], vec![0.0; 2]));
}

#[test]
fn mismatches_give_both_shapes() {
    let assert_names = |result: anydnn::Result<()>, shapes: [&str; 2]| {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::ShapeMismatch
                && shapes.iter().all(|shape| error.to_string().contains(shape)),
            "{error}"
        );
    };
    let (a, b, mut out) = (full(&[2, 3], 1.0), full(&[3, 5], 1.0), full(&[1, 5], f32::NAN));
    assert_names(
        blas::mm_into(a.view(), full(&[4, 5], 1.0).view(), out.view_mut()),
        ["[2, 3]", "[4, 5]"],
    );
    assert_names(
        blas::addmm_in_place(1.0, out.view_mut(), 1.0, a.view(), b.view()),
        ["[1, 5]", "[2, 5]"],
    );
    assert_names(
        blas::addmm_into(1.0, a.view(), 1.0, a.view(), b.view(), out.view_mut()),
        ["[2, 3]", "[2, 5]"],
    );
    assert_names(blas::bmm_into(a.view(), b.view(), out.view_mut()), ["[2, 3]", "[3, 5]"]);
    assert_names(Matmul::new([2, 1, 3], [3, 3, 5]).plan().map(drop), ["[2, 1, 3]", "[3, 3, 5]"]);
    assert_names(Linear::new([2, 3], [5, 4]).forward().plan().map(drop), ["[2, 3]", "[5, 4]"]);
    assert!(out.is_untouched());
}

#[test]
fn gemm_takes_slices_in_any_order() {
    let (a, b, mut c) =
        ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1.0f32, 0.0, 2.0, 1.0, 0.0, 3.0], [1.0f32; 4]);
    blas::gemm([2, 2, 3], 1.0, (&a, [3, 1]), (&b, [1, 3]), 10.0, (&mut c, [1, 2])).unwrap();
    assert_eq!(c, [17.0, 26.0, 20.0, 32.0]);
    let error =
        blas::gemm([2, 2, 4], 1.0, (&a, [4, 1]), (&b, [1, 3]), 0.0, (&mut c, [1, 2])).unwrap_err();
    assert_eq!((error.kind(), error.argument()), (ErrorKind::BufferTooSmall, "a data"));
}

#[test]
fn empty_bf16_sums_over_many_columns() {
    let setup = crate::passes::Setup {
        layouts: ["ab", "ab", "ab"].map(Into::into),
        ..crate::passes::Setup::of(DType::Bf16)
    };
    for isa in crate::common::isas() {
        crate::matmul::product(&[13, 0], &[0, 2000], &setup, None, isa).check();
        crate::matmul::linear_passes(
            &anydnn::primitive::Linear::new([0, 2000], [20, 2000]),
            &setup,
            None,
            isa,
        )
        .iter()
        .for_each(|pass| pass.check());
    }
}

#[test]
fn an_empty_product_needs_no_scratch() {
    let plan = anydnn::primitive::Matmul::new([0, 0], [0, 1 << 32]).weights("ab").plan().unwrap();
    assert_eq!(plan.info().scratch_bytes(), 0);
}
