//! Results do not depend on threads.

use anydnn::memory::DType;
use anydnn::primitive::Conv;

use crate::common::{Guarded, bits, isas, on_threads};
use crate::conv::{Setup, all_passes};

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
