use anydnn::Isa;
use anydnn::memory::{Layout, MemoryDesc};
use anydnn::primitive::Pool;
use anydnn::reference::pool::{self as reference, PoolFunction, WindowAxis};
use proptest::prelude::*;

use super::{run, sides};
use crate::common::{Guarded, cases, desc, isas};
use crate::threads::assert_same_bits;

/// For an adaptive average, an axis's `kernel` is the size of the output.
fn check(
    kind: PoolFunction,
    src: &MemoryDesc,
    axes: &[WindowAxis],
    ceil_mode: bool,
    dst: Layout,
    isa: Isa,
) -> Vec<f32> {
    let each = |value: fn(&WindowAxis) -> usize| axes.iter().map(value).collect::<Vec<_>>();
    let placed = |pool: Pool| {
        pool.stride(each(|axis| axis.stride))
            .padding(each(|axis| axis.padding))
            .ceil_mode(ceil_mode)
    };
    let problem = match kind {
        PoolFunction::Max => {
            placed(Pool::max(src, each(|axis| axis.kernel))).dilation(each(|axis| axis.dilation))
        }
        PoolFunction::Average { counts_padding } => {
            placed(Pool::average(src, each(|axis| axis.kernel))).count_include_pad(counts_padding)
        }
        PoolFunction::AdaptiveAverage => Pool::adaptive_average(src, each(|axis| axis.kernel)),
    };
    let (forward, backward) = (
        problem.forward().dst(dst.clone()).max_isa(isa).plan().unwrap(),
        problem.backward().dst(dst).max_isa(isa).plan().unwrap(),
    );
    let ((input, x), (diff_dst, dy)) =
        (Guarded::random(src, 1), Guarded::random(backward.dst_desc(), 2));
    let [mut result, mut diff_src] =
        [forward.dst_desc(), backward.diff_src_desc()].map(Guarded::poisoned);
    run!(forward(input.view(), result.view_mut()));
    run!(backward(
        (kind == PoolFunction::Max).then(|| input.view()),
        diff_dst.view(),
        diff_src.view_mut()
    ));

    if kind == PoolFunction::AdaptiveAverage {
        assert_eq!(forward.dst_desc().dims()[2..], each(|axis| axis.kernel));
    }
    let expected = reference::pool(kind, axes, &x, src.dims(), &dy, forward.dst_desc().dims());
    result.assert_near(&expected.dst, 1e-5, forward.info());
    diff_src.assert_near(&expected.diff_src, 1e-5, backward.info());
    [result.values(), diff_src.values()].concat()
}

proptest! {
    #![proptest_config(cases(250))]

    #[test]
    fn pool(
        kind in prop_oneof![
            Just(PoolFunction::Max),
            any::<bool>().prop_map(|counts_padding| PoolFunction::Average { counts_padding }),
            Just(PoolFunction::AdaptiveAverage)
        ],
        (src, dst) in sides(3..=5),
        axes in prop::array::uniform3((1..=4usize, 1..=3usize, 0..=2usize, 1..=2usize)),
        ceil_mode: bool,
    ) {
        let fitted = |(&size, (kernel, stride, padding, dilation)): (&usize, (_, _, usize, _))| {
            let padding = padding.min(kernel / 2);
            let dilation = if kind == PoolFunction::Max { dilation } else { 1 };
            if kind == PoolFunction::AdaptiveAverage || (kernel - 1) * dilation < size + 2 * padding {
                WindowAxis { kernel, stride, padding, dilation }
            } else {
                WindowAxis { kernel: 1, stride, padding: 0, dilation: 1 }
            }
        };
        let axes: Vec<WindowAxis> = src.dims()[2..].iter().zip(axes).map(fitted).collect();
        for isa in isas() {
            check(kind, &src, &axes, ceil_mode, dst.clone(), isa);
        }
    }
}

#[test]
fn large_pools_give_the_same_bits() {
    for kind in [
        PoolFunction::Max,
        PoolFunction::Average { counts_padding: false },
        PoolFunction::AdaptiveAverage,
    ] {
        assert_same_bits(|| {
            check(
                kind,
                &desc(&[2, 36, 29, 60], "acdb"),
                &[WindowAxis { kernel: 3, stride: 2, padding: 1, dilation: 1 }; 2],
                true,
                Layout::ANY,
                *isas().last().unwrap(),
            )
        });
    }
}

#[test]
fn long_rows_of_many_channels_share_their_taps() {
    let axis = |kernel, stride, padding| WindowAxis { kernel, stride, padding, dilation: 1 };
    let problems = [
        (vec![2, 17, 5, 12], vec![axis(3, 2, 1); 2]),
        (vec![1, 70, 6, 11], vec![axis(5, 1, 2); 2]),
        (vec![1, 33, 3, 4, 9], vec![axis(3, 1, 1), axis(2, 2, 0), axis(2, 2, 1)]),
    ];
    for kind in [PoolFunction::Max, PoolFunction::Average { counts_padding: true }] {
        for (dims, axes) in &problems {
            for isa in isas() {
                check(kind, &desc(dims, "axb"), axes, true, Layout::ANY, isa);
            }
        }
    }
}

#[test]
fn impossible_windows_are_refused() {
    let src = desc(&[1, 2, 4, 4], "abcd");
    for (pool, argument) in [
        (Pool::max(&src, [5, 1]), "kernel"),
        (Pool::max(&src, [2]), "kernel"),
        (Pool::max(&src, [2, 2]).stride([0, 1]), "stride"),
        (Pool::average(&src, [2, 2]).padding([2, 0]), "padding"),
        (Pool::adaptive_average(&src, [0, 1]), "output"),
    ] {
        assert_eq!(pool.forward().plan().unwrap_err().argument(), argument);
    }
}

#[test]
fn large_windows_keep_their_accuracy() {
    let wide = [1 << 22; 3];
    for isa in isas() {
        let average = |pool: Pool, src: &Guarded| {
            let plan = pool.forward().max_isa(isa).plan().unwrap();
            let mut dst = Guarded::poisoned(plan.dst_desc());
            run!(plan(src.view(), dst.view_mut()));
            dst.values()[0]
        };
        let (long, lone) = (
            Guarded::new(&desc(&[1, 1, 1_000_000], "abc"), &vec![0.1; 1_000_000]),
            Guarded::new(&desc(&[1; 5], "abx"), &[1.0]),
        );
        approx::assert_relative_eq!(
            average(Pool::adaptive_average(&long.desc, [1]), &long),
            0.1,
            max_relative = 1e-5
        );
        assert_eq!(
            average(Pool::average(&lone.desc, wide).padding(wide.map(|size| size / 2)), &lone),
            2f32.powi(-66)
        );
    }
}

#[test]
fn a_global_maximum_takes_no_scratch_for_idle_threads() {
    use anydnn::memory::{DType, MemoryDesc};
    for (dtype, most) in [(DType::F32, 0), (DType::Bf16, 65 << 20)] {
        let src = MemoryDesc::new([1, 256, 256, 256], dtype, "acdb").unwrap();
        let plan = Pool::max(&src, [256, 256]).backward().plan().unwrap();
        assert!(crate::common::on_threads(64, || plan.info().scratch_bytes()) <= most);
    }
}

#[test]
fn blocked_and_channels_first_tensors_are_pooled_where_they_lie() {
    let axes = [WindowAxis { kernel: 3, stride: 2, padding: 1, dilation: 1 }; 2];
    for tag in ["aBcd8b", "aBcd16b", "abcd"] {
        let src = desc(&[2, 20, 9, 150], tag);
        let pool = Pool::max(&src, [3, 3]).stride([2, 2]).padding([1, 1]);
        assert!(pool.forward().dst(tag).plan().unwrap().info().reorders().is_empty());
        assert!(pool.backward().dst(tag).plan().unwrap().info().reorders().is_empty());
        for isa in isas() {
            for kind in [PoolFunction::Max, PoolFunction::Average { counts_padding: false }] {
                check(kind, &src, &axes, false, tag.into(), isa);
            }
        }
    }
}
