use anydnn::Isa;
use anydnn::memory::{Layout, MemoryDesc};
use anydnn::primitive::Pool;
use proptest::prelude::*;

use super::{position, run, sides, wide};
use crate::common::{Guarded, cases, desc, indices, isas};
use crate::threads::assert_same_bits;

/// Kernel (or adaptive output), stride, padding and dilation.
type Axis = (usize, usize, usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Max,
    Average { counts_padding: bool },
    Adaptive,
}

/// The positions that output `at` reads, and how many an average counts.
fn window(
    kind: Kind,
    (kernel, stride, padding, dilation): Axis,
    size: usize,
    at: usize,
) -> (Vec<usize>, usize) {
    if kind == Kind::Adaptive {
        let taps: Vec<usize> = (0..size)
            .filter(|tap| (tap + 1) * kernel > at * size && tap * kernel < (at + 1) * size)
            .collect();
        return (taps.clone(), taps.len());
    }
    let padded =
        (0..kernel).map(|tap| at * stride + tap * dilation).filter(|&tap| tap < size + 2 * padding);
    let taps: Vec<usize> = padded
        .clone()
        .filter_map(|tap| tap.checked_sub(padding))
        .filter(|&tap| tap < size)
        .collect();
    let count =
        if kind == (Kind::Average { counts_padding: true }) { padded.count() } else { taps.len() };
    (taps, count)
}

fn check(
    kind: Kind,
    src: &MemoryDesc,
    axes: &[Axis],
    ceil_mode: bool,
    dst: Layout,
    isa: Isa,
) -> Vec<f32> {
    let each = |value: fn(&Axis) -> usize| axes.iter().map(value).collect::<Vec<_>>();
    let placed = |pool: Pool| {
        pool.stride(each(|axis| axis.1)).padding(each(|axis| axis.2)).ceil_mode(ceil_mode)
    };
    let problem = match kind {
        Kind::Max => placed(Pool::max(src, each(|axis| axis.0))).dilation(each(|axis| axis.3)),
        Kind::Average { counts_padding } => {
            placed(Pool::average(src, each(|axis| axis.0))).count_include_pad(counts_padding)
        }
        Kind::Adaptive => Pool::adaptive_average(src, each(|axis| axis.0)),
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
    run!(backward((kind == Kind::Max).then(|| input.view()), diff_dst.view(), diff_src.view_mut()));

    let (x, mut y, mut dx) = (wide(&x), Vec::new(), vec![0.0; x.len()]);
    for (index, dy) in indices(forward.dst_desc().dims()).zip(wide(&dy)) {
        let (mut taps, mut count) = (vec![position(&index[..2], &src.dims()[..2])], 1);
        for ((&axis, &size), &at) in axes.iter().zip(&src.dims()[2..]).zip(&index[2..]) {
            let (own, counted) = window(kind, axis, size, at);
            (taps, count) = (
                taps.iter()
                    .flat_map(|outer| own.iter().map(move |tap| outer * size + tap))
                    .collect(),
                count * counted,
            );
        }
        if kind == Kind::Max {
            let first =
                taps.into_iter().reduce(|best, tap| if x[tap] > x[best] { tap } else { best });
            y.push(first.map_or(f64::NEG_INFINITY, |tap| x[tap]));
            first.into_iter().for_each(|tap| dx[tap] += dy);
        } else {
            y.push(taps.iter().map(|&tap| x[tap]).sum::<f64>() / count as f64);
            taps.iter().for_each(|&tap| dx[tap] += dy / count as f64);
        }
    }
    result.assert_near(&y, 1e-5, forward.info());
    diff_src.assert_near(&dx, 1e-5, backward.info());
    [result.values(), diff_src.values()].concat()
}

proptest! {
    #![proptest_config(cases(250))]

    #[test]
    fn pool(
        kind in prop_oneof![
            Just(Kind::Max),
            any::<bool>().prop_map(|counts_padding| Kind::Average { counts_padding }),
            Just(Kind::Adaptive)
        ],
        (src, dst) in sides(3..=5),
        axes in prop::array::uniform3((1..=4usize, 1..=3usize, 0..=2usize, 1..=2usize)),
        ceil_mode: bool,
    ) {
        let fitted = |(&size, (kernel, stride, padding, dilation)): (&usize, Axis)| match kind {
            Kind::Adaptive => (kernel, 1, 0, 1),
            _ => {
                let (dilation, padding) =
                    (if kind == Kind::Max { dilation } else { 1 }, padding.min(kernel / 2));
                if (kernel - 1) * dilation < size + 2 * padding {
                    (kernel, stride, padding, dilation)
                } else {
                    (1, stride, 0, 1)
                }
            }
        };
        let axes: Vec<Axis> = src.dims()[2..].iter().zip(axes).map(fitted).collect();
        for isa in isas() {
            check(kind, &src, &axes, ceil_mode, dst.clone(), isa);
        }
    }
}

#[test]
fn large_pools_give_the_same_bits() {
    for kind in [Kind::Max, Kind::Average { counts_padding: false }, Kind::Adaptive] {
        assert_same_bits(|| {
            check(
                kind,
                &desc(&[2, 36, 29, 60], "acdb"),
                &[(3, 2, 1, 1); 2],
                true,
                Layout::ANY,
                *isas().last().unwrap(),
            )
        });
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
