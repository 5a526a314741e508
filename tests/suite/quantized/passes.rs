//! Reorders and pooling.

use anydnn::memory::{DType, MemoryDesc, View};
use anydnn::primitive::{Pool, Quantization, Reorder, reorder};
use anydnn::reference::pool::{self as reference, PoolFunction, WindowAxis};
use proptest::prelude::*;
use proptest::sample::select;

use super::{Scaling, bytes};
use crate::common::{Guarded, cases, desc, isas};
use crate::strategies::{dtype, tag};

fn any_type() -> impl Strategy<Value = DType> {
    prop_oneof![dtype(), select(&[DType::U8, DType::I8, DType::I32][..])]
}

/// A tensor of `dims`. The bits of two masks pick the axes along which its scales and its zero points differ.
fn scaled(dims: Vec<usize>) -> impl Strategy<Value = (MemoryDesc, Scaling)> {
    let mask = || prop::option::of(prop_oneof![Just(0), 0..8usize]);
    (tag(dims.len()), any_type(), mask(), mask()).prop_map(
        move |(tag, dtype, scales, zero_points)| {
            // Axes of an even size get pairs.
            let count = |mask: usize, axis: usize| match mask >> axis & 1 {
                1 => dims[axis] / (2 - dims[axis] % 2),
                _ => 1,
            };
            let counts = |mask| (0..dims.len()).map(|axis| count(mask, axis)).collect();
            let mut scaling = Scaling::none();
            if let Some(mask) = scales {
                scaling = scaling.scales(counts(mask), 0.5, 1);
            }
            if let Some(mask) = zero_points.filter(|_| !dtype.is_float()) {
                scaling = scaling.zero_points(counts(mask), dtype, false, 2);
            }
            (desc(&dims, &tag).with_dtype(dtype), scaling)
        },
    )
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn reorders_quantize_and_dequantize(
        [(from, of_src), (to, of_dst)] in prop::collection::vec(1..24usize, 1..=3)
            .prop_flat_map(|dims| [scaled(dims.clone()), scaled(dims)]),
    ) {
        let values = bytes(from.element_count(), from.dtype(), false, 3);
        let (src, mut dst) = (Guarded::new(&from, &values), Guarded::poisoned(&to));
        let plan = Reorder::quantizing((&from, &of_src.quantization()), (&to, &of_dst.quantization()))?;
        plan.execute(src.view(), dst.view_mut())?;
        let mut expected = Vec::from_iter(of_src.dequantize(from.dims(), &values).into_iter().map(f64::from));
        of_dst.quantize(to.dims(), &mut expected);
        dst.assert_near(&expected, 1e-6, plan.info());
    }

    #[test]
    fn pooling_takes_bytes(
        dims in [1..3usize, 1..80, 3..9, 3..9],
        dtype in select(&[DType::U8, DType::I8][..]),
        tag in select(&["axb", "abx", "aBx16b"][..]),
        (kernel, stride, padding) in (2..=3usize, 1..=2usize, 0..=1usize),
        is_max: bool,
    ) {
        let src = desc(&dims, tag).with_dtype(dtype);
        let values = bytes(src.element_count(), dtype, false, 4);
        let (kind, pool) = match is_max {
            true => (PoolFunction::Max, Pool::max(&src, [kernel; 2])),
            false => (PoolFunction::Average { counts_padding: true }, Pool::average(&src, [kernel; 2])),
        };
        let pool = pool.stride([stride; 2]).padding([padding; 2]);
        for isa in isas() {
            let plan = pool.forward().max_isa(isa).plan()?;
            prop_assert_eq!(plan.dst_desc().dtype(), dtype);
            let mut dst = Guarded::poisoned(plan.dst_desc());
            plan.execute(Guarded::new(&src, &values).view(), dst.view_mut())?;
            let axes = [WindowAxis { kernel, stride, padding, dilation: 1 }; 2];
            let zeros = vec![0.0; dst.desc.element_count()];
            let expected = reference::pool(kind, &axes, &values, &dims, &zeros, dst.desc.dims());
            dst.assert_near(&expected.dst, 1e-6, plan.info());
        }
    }
}

#[test]
fn floats_become_integers_by_rounding_to_even_and_saturating() {
    let values =
        [0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 255.5, -128.5, 3e9, -3e9, f32::INFINITY, f32::NAN];
    let (min, max) = (i32::MIN, i32::MAX);
    for (dtype, expected) in [
        (DType::U8, [0, 2, 2, 0, 0, 128, 255, 0, 255, 0, 255, 0]),
        (DType::I8, [0, 2, 2, 0, -2, 127, 127, -128, 127, -128, 127, -128]),
        (DType::I32, [0, 2, 2, 0, -2, 128, 256, -128, max, min, max, min]),
    ] {
        // Whole vectors, tails and transpositions each have their own code.
        for (rows, tag) in [(1, "ab"), (11, "ab"), (11, "ba")] {
            let from = desc(&[rows, values.len()], "ab");
            let mut to = Guarded::poisoned(&desc(from.dims(), tag).with_dtype(dtype));
            reorder(View::new(&from, &values.repeat(rows)).unwrap(), to.view_mut()).unwrap();
            assert_eq!(to.exact_values(), expected.map(f64::from).repeat(rows), "{dtype} {tag}");
        }
    }
}

/// As ONNX's `QuantizeLinear` does. An odd zero point would otherwise move the ties.
#[test]
fn the_zero_point_is_added_after_the_rounding() {
    let from = desc(&[3], "a");
    let mut to = Guarded::poisoned(&from.with_dtype(DType::U8));
    let plan = Reorder::quantizing(
        (&from, &Quantization::default()),
        (&to.desc, &Quantization::new(2.0, 7)),
    );
    plan.unwrap().execute(View::new(&from, &[1.0f32, 3.0, -20.0]).unwrap(), to.view_mut()).unwrap();
    assert_eq!(to.values(), [7.0, 9.0, 0.0]);
}
