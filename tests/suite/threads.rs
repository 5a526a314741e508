//! Results do not depend on threads.

use anydnn::memory::DType;
use anydnn::primitive::{Algorithm, Conv};

use crate::common::{Guarded, bits, isas, on_threads};
use crate::conv::all_passes;
use crate::passes::Setup;

#[track_caller]
pub fn assert_same_bits(work: impl Fn() -> Vec<f32> + Sync) {
    let alone = bits(&on_threads(1, &work));
    for threads in [2, 3, 8, 64] {
        assert!(bits(&on_threads(threads, &work)) == alone, "{threads} threads give other bits");
    }
}

#[test]
fn convolutions_give_the_same_bits() {
    let isa = *isas().last().unwrap();
    for conv in [
        Conv::new([3, 70, 23, 19], [70, 1, 3, 3]).groups(70).padding([1, 1]),
        Conv::transposed([3, 70, 13, 11], [70, 1, 3, 3]).groups(70).stride([2, 2]),
        Conv::new([2, 40, 30, 30], [40, 1, 5, 5]).groups(40).padding([2, 2]),
        Conv::new([3, 20, 30, 30], [70, 20, 2, 2]).padding([1, 1]),
        Conv::transposed([2, 70, 12, 12], [3, 70, 4, 4]).stride([2, 2]),
        Conv::new([2, 24, 36, 36], [24, 4, 3, 3]).groups(6),
        Conv::new([2, 600, 9, 10], [120, 600, 1, 1]),
        Conv::new([1, 260, 13, 15], [200, 260, 2, 3]).stride([2, 2]).padding([1, 0]),
        Conv::new([1, 12 * 24, 20, 20], [12 * 24, 24, 2, 2]).groups(12),
        Conv::new([2, 3, 90, 90], [3, 1, 5, 5]).groups(3),
        Conv::new([3, 33, 28, 28], [66, 33, 3, 3]).padding([1, 1]).algorithm(Algorithm::Winograd),
    ] {
        let outputs = || {
            all_passes(&conv, &Setup::of(DType::F32), None, isa)
                .into_iter()
                .flat_map(|pass| pass.outputs)
        };
        assert_same_bits(|| outputs().flat_map(|output| output.0.values()).collect());
    }
}

#[test]
fn one_plan_runs_from_many_threads_at_once() {
    let conv = Conv::new([4, 48, 20, 20], [48, 1, 3, 3]).groups(48);
    let run = |seed| {
        let plan = conv.forward().activations("abcd").plan().unwrap();
        let (src, weights) =
            (Guarded::random(plan.src_desc(), seed).0, Guarded::random(plan.weights_desc(), 0).0);
        let mut dst = Guarded::poisoned(plan.dst_desc());
        plan.execute(src.view(), weights.view(), None, dst.view_mut()).unwrap();
        dst.values()
    };
    let expected: Vec<_> = (0..12).map(run).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..12).map(|seed| scope.spawn(move || run(seed))).collect();
        assert!(
            threads.into_iter().map(|thread| thread.join().unwrap()).eq(expected.iter().cloned())
        );
    });
    #[cfg(feature = "rayon")]
    {
        use rayon::prelude::*;
        assert!(on_threads(4, || (0..12).into_par_iter().map(run).collect::<Vec<_>>()) == expected);
    }
}

#[test]
fn products_give_the_same_bits() {
    let isa = *isas().last().unwrap();
    for (a, b, tags) in [
        (&[150, 600][..], &[600, 310][..], ["abx", "abx", "abx"]),
        (&[3, 50, 70], &[3, 70, 90], ["abx", "any", "abx"]),
        (&[20, 600], &[600, 310], ["abx", "any", "abx"]),
        (&[1, 300], &[300, 2500], ["abx", "abx", "abx"]),
        (&[5, 700], &[700, 400], ["abx", "ba", "abx"]),
        (&[30, 5000], &[5000, 40], ["ba", "abx", "abx"]),
    ] {
        for dtype in [DType::F32, DType::Bf16] {
            let setup = Setup { layouts: tags.map(Into::into), ..Setup::of(dtype) };
            assert_same_bits(|| {
                crate::matmul::product(a, b, &setup, None, isa).outputs[0].0.values()
            });
        }
    }
    let linear = anydnn::primitive::Linear::new([3000, 40], [24, 40]);
    let outputs = || {
        crate::matmul::linear_passes(&linear, &Setup::of(DType::F32), None, isa)
            .into_iter()
            .flat_map(|pass| pass.outputs)
    };
    assert_same_bits(|| outputs().flat_map(|output| output.0.values()).collect());
}
