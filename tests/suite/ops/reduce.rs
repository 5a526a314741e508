use anydnn::memory::{DType, Layout, MemoryDesc};
use anydnn::primitive::{Reduce, ReduceOp, Softmax};
use anydnn::{Isa, reference};
use proptest::prelude::*;
use proptest::sample::select;

use super::{run, sides, tolerance};
use crate::common::{Guarded, cases, desc, isas};
use crate::threads::assert_same_bits;

const OPS: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min, ReduceOp::SumOfSquares];

fn check_reduce(op: ReduceOp, src: &MemoryDesc, axes: &[usize], dst: Layout, isa: Isa) -> Vec<f32> {
    let (problem, (input, x)) = (Reduce::new(op, src, axes), Guarded::random(src, 1));
    let (forward, backward) = (
        problem.forward().dst(dst.clone()).max_isa(isa).plan().unwrap(),
        problem.backward().dst(dst).max_isa(isa).plan().unwrap(),
    );
    let ([mut result, mut diff_src], (diff_dst, dy)) = (
        [forward.dst_desc(), backward.diff_src_desc()].map(Guarded::poisoned),
        Guarded::random(backward.dst_desc(), 2),
    );
    run!(forward(input.view(), result.view_mut()));
    run!(backward(Some(input.view()), diff_dst.view(), diff_src.view_mut()));
    let expected = reference::reduce::reduce(op, &x, src.dims(), axes, &dy);
    result.assert_near(&expected.dst, 1e-5, forward.info());
    diff_src.assert_near(&expected.diff_src, 1e-5, backward.info());
    result.values()
}

fn check_softmax(src: &MemoryDesc, axis: usize, log: bool, dst: Layout, isa: Isa) -> Vec<f32> {
    let (input, x) = Guarded::random(src, 1);
    let problem = if log { Softmax::log(src, axis) } else { Softmax::new(src, axis) };
    let forward = problem.forward().dst(dst.clone()).max_isa(isa).plan().unwrap();
    let backward = problem.backward().dst(dst).max_isa(isa).plan().unwrap();
    let [mut result, mut diff_src] =
        [forward.dst_desc(), backward.diff_src_desc()].map(Guarded::poisoned);
    let (diff_dst, dy) = Guarded::random(backward.dst_desc(), 2);
    run!(forward(input.view(), result.view_mut()));
    run!(backward(result.view(), diff_dst.view(), diff_src.view_mut()));
    let expected = reference::reduce::softmax(&x, src.dims(), axis, log, &dy);
    result.assert_near(&expected.dst, 1e-5, forward.info());
    diff_src.assert_near(&expected.diff_src, tolerance(src.dtype()), backward.info());
    result.values()
}

proptest! {
    #![proptest_config(cases(250))]

    #[test]
    fn reduce(op in select(&OPS[..]), (src, dst) in sides(0..=4), mask in 0..16usize) {
        let axes: Vec<usize> = (0..src.rank()).filter(|axis| mask >> axis & 1 == 1).collect();
        for isa in isas() {
            check_reduce(op, &src, &axes, dst.clone(), isa);
        }
    }

    #[test]
    fn softmax((src, dst) in sides(1..=4), axis in 0..4usize, log: bool) {
        for isa in isas() {
            check_softmax(&src, axis % src.rank(), log, dst.clone(), isa);
        }
    }
}

#[test]
fn short_axes_and_many_small_matrices() {
    let shapes: [(&[usize], usize); 7] = [
        (&[150, 2], 1),
        (&[70, 16], 1),
        (&[70, 49], 1),
        (&[3, 2, 67], 1),
        (&[40, 5, 9], 1),
        (&[2, 300, 35], 1),
        (&[3, 2100], 0),
    ];
    for isa in isas() {
        for (index, (dims, axis)) in shapes.into_iter().enumerate() {
            let src = desc(dims, "abx").with_dtype([DType::F32, DType::Bf16][index % 2]);
            for log in [false, true] {
                check_softmax(&src, axis, log, Layout::ANY, isa);
            }
            for op in OPS {
                check_reduce(op, &src, &[axis], Layout::ANY, isa);
            }
        }
    }
}

#[test]
fn a_nan_in_a_short_row_reaches_that_row_alone() {
    for (isa, op) in isas().into_iter().flat_map(|isa| OPS.map(|op| (isa, op))) {
        // Row `i` has its NaN in column `i`, and the last has none.
        let value = |at: usize| if at / 19 == at % 19 { f32::NAN } else { -1.0 };
        let src = Guarded::new(&desc(&[20, 19], "ab"), &Vec::from_iter((0..380).map(value)));
        let plan = Reduce::new(op, &src.desc, [1]).forward().max_isa(isa).plan().unwrap();
        let mut dst = Guarded::poisoned(plan.dst_desc());
        plan.execute(src.view(), dst.view_mut()).unwrap();
        assert!(dst.values()[..19].iter().all(|total| total.is_nan()), "{op:?}");
        let last = match op {
            ReduceOp::Sum => -19.0,
            ReduceOp::SumOfSquares => 19.0,
            _ => -1.0,
        };
        assert_eq!(dst.values()[19], last);
    }
}

#[test]
fn large_softmaxes_give_the_same_bits() {
    for dims in [&[2, 3, 30_001][..], &[5000, 3, 9], &[40_000, 5]] {
        assert_same_bits(|| {
            check_softmax(&desc(dims, "abx"), 1, false, Layout::ANY, *isas().last().unwrap())
        });
    }
}

#[test]
fn large_reductions_give_the_same_bits() {
    for (dims, axes) in [
        (&[100_003][..], &[0][..]),
        (&[3, 20_000, 3], &[1]),
        (&[600, 700], &[0]),
        (&[40, 50, 60], &[0, 2]),
        (&[30_000, 5], &[1]),
    ] {
        for op in [ReduceOp::Mean, ReduceOp::Max, ReduceOp::SumOfSquares] {
            assert_same_bits(|| {
                check_reduce(op, &desc(dims, "abx"), axes, Layout::ANY, *isas().last().unwrap())
            });
        }
    }
}

#[test]
fn nan_and_empty_and_long_inputs() {
    for isa in isas() {
        let reduce = |op, dtype, x: &[f32]| {
            let src = Guarded::new(&desc(&[x.len()], "a").with_dtype(dtype), x);
            let plan = Reduce::new(op, &src.desc, [0]).forward().max_isa(isa).plan()?;
            let mut dst = Guarded::poisoned(plan.dst_desc());
            plan.execute(src.view(), dst.view_mut()).map(|()| dst.values()[0])
        };
        for (op, place) in OPS.into_iter().flat_map(|op| [0, 17, 299].map(|place| (op, place))) {
            let x: Vec<f32> =
                (0..300).map(|at| if at == place { f32::NAN } else { at as f32 }).collect();
            assert!(reduce(op, DType::F32, &x).unwrap().is_nan(), "{op:?} {place}");
        }
        assert_eq!(reduce(ReduceOp::Sum, DType::Bf16, &[1.0; 4096]).unwrap(), 4096.0);
        assert_eq!(reduce(ReduceOp::Sum, DType::F32, &[]).unwrap(), 0.0);
        assert!(
            reduce(ReduceOp::Mean, DType::F32, &[]).unwrap().is_nan()
                && reduce(ReduceOp::Max, DType::F32, &[]).is_err()
        );

        let (src, mut dst) = (
            Guarded::new(&desc(&[3], "a"), &[1000.0, f32::NEG_INFINITY, 1000.0]),
            Guarded::poisoned(&desc(&[3], "a")),
        );
        Softmax::new(&src.desc, 0)
            .forward()
            .max_isa(isa)
            .plan()
            .unwrap()
            .execute(src.view(), dst.view_mut())
            .unwrap();
        assert_eq!(dst.values(), [0.5, 0.0, 0.5]);
    }
}

#[test]
fn a_plan_does_not_depend_on_those_before_it() {
    let [blocked, last] = ["aBcd16b", "acdb"].map(|tag| desc(&[2, 16, 7, 7], tag));
    assert_eq!(blocked, last);
    let tags =
        [blocked, last].map(|src| Softmax::new(&src, 3).forward().plan().unwrap().dst_desc().tag());
    assert_eq!(tags, ["abcd", "acbd"]);
}
