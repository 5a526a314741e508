//! Conversions of f16, and 16-bit weights under f32 activations.

use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use anydnn::primitive::{Eltwise, Linear, Matmul, UnaryOp, reorder};
use anydnn::{Isa, reference};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{Guarded, cases, f16_value, isas};
use crate::matmul::{BATCHES, request, size};

/// Converts by a reorder, and on each instruction set by an operation that changes no value.
fn convert_everywhere(src: View<'_>, dtype: DType, check: impl Fn(&Guarded, Option<Isa>)) {
    let desc = src.desc().with_dtype(dtype);
    let mut dst = Guarded::poisoned(&desc);
    reorder(src, dst.view_mut()).unwrap();
    check(&dst, None);
    for isa in isas() {
        let identity = Eltwise::new(UnaryOp::Affine(1.0, -0.0), src.desc());
        let plan = identity.forward().output_dtype(dtype).max_isa(isa).plan().unwrap();
        let mut dst = Guarded::poisoned(&desc);
        plan.execute(src, dst.view_mut()).unwrap();
        check(&dst, Some(isa));
    }
}

/// The sign of zero counts, and that of NaN does not.
fn are_the_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[test]
fn every_f16_widens_exactly() {
    let all = Vec::from_iter(0..=u16::MAX);
    let desc = MemoryDesc::row_major([all.len()], DType::F16).unwrap();
    convert_everywhere(View::new(&desc, &all).unwrap(), DType::F32, |dst, isa| {
        for (&bits, value) in all.iter().zip(dst.exact_values()) {
            assert!(are_the_same(value, f16_value(bits)), "{isa:?}: {bits:#x} is {value}");
        }
    });
}

#[test]
fn f16_rounds_to_nearest_even() {
    let tiny = 0.5f32.powi(25);
    let mut table = vec![
        (65519.99, 65504.0),
        (65520.0, f64::INFINITY),
        (2049.0, 2048.0),
        (2051.0, 2052.0),
        (tiny, 0.0),
        (-1e30, f64::NEG_INFINITY),
        (f32::from_bits(0x7f80_0001), f64::NAN),
    ];
    // Each finite value, and all around the tie with the next.
    for bits in (0..0x7bff).chain(0x8000..0xfbff) {
        let [near, far] = [bits, bits + 1].map(f16_value);
        let tie = (((near + far) / 2.0) as f32).to_bits();
        let even = if bits % 2 == 0 { near } else { far };
        table.push((near as f32, near));
        table.extend(
            [(tie - 1, near), (tie, even), (tie + 1, far)]
                .map(|(from, to)| (f32::from_bits(from), to)),
        );
    }
    let values = Vec::from_iter(table.iter().map(|row| row.0));
    let desc = MemoryDesc::row_major([values.len()], DType::F32).unwrap();
    convert_everywhere(View::new(&desc, &values).unwrap(), DType::F16, |dst, isa| {
        for (&(from, expected), value) in table.iter().zip(dst.exact_values()) {
            assert!(are_the_same(value, expected), "{isa:?}: {from:e} became {value:e}");
        }
    });
}

#[cfg(feature = "half")]
#[test]
fn every_f16_converts_as_half_does() {
    use half::f16;
    let all = Vec::from_iter((0..=u16::MAX).map(f16::from_bits));
    let narrow = MemoryDesc::row_major([all.len()], DType::F16).unwrap();
    let wide = narrow.with_dtype(DType::F32);
    let (mut floats, mut back) = (vec![0.0f32; all.len()], vec![f16::ZERO; all.len()]);
    reorder(View::new(&narrow, &all).unwrap(), ViewMut::new(&wide, &mut floats).unwrap()).unwrap();
    reorder(View::new(&wide, &floats).unwrap(), ViewMut::new(&narrow, &mut back).unwrap()).unwrap();
    for ((value, float), back) in all.iter().zip(floats).zip(back) {
        assert_eq!(float.to_bits(), value.to_f32().to_bits());
        assert_eq!(back.to_bits(), f16::from_f32(float).to_bits());
    }
    assert!(View::new(&narrow.with_dtype(DType::Bf16), &all).is_err());
}

/// The first release inferred `u16` for these.
#[test]
fn integer_literals_are_bits() {
    let desc = MemoryDesc::row_major([1], DType::Bf16).unwrap();
    let mut bits = [0];
    reorder(View::new(&desc, &[0x3f80]).unwrap(), ViewMut::new(&desc, &mut bits).unwrap()).unwrap();
    assert_eq!(bits, [0x3f80]);
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn narrow_weights_leave_the_activations_whole(
        [m, n, k] in size(),
        batch in select(BATCHES),
        dtype in select(&[DType::Bf16, DType::F16][..]),
        choice in 0..9usize,
    ) {
        let (a, b) = ([batch[0], &[m, k]].concat(), [batch[1], &[k, n]].concat());
        // No narrow type holds these.
        let src = crate::common::values(a.iter().product(), 1);
        let src = Vec::from_iter(src.iter().map(|value| value / 3.0));
        for isa in isas() {
            let builder = Matmul::new(&a, &b).weights_dtype(dtype).weights(request(&b, choice, dtype));
            let plan = builder.max_isa(isa).plan()?;
            prop_assert_eq!([plan.src_desc().dtype(), plan.weights_desc().dtype()], [DType::F32, dtype]);
            let (weights, values) = Guarded::random(plan.weights_desc(), 2);
            let mut dst = Guarded::poisoned(plan.dst_desc());
            plan.execute(Guarded::new(plan.src_desc(), &src).view(), weights.view(), None, dst.view_mut())?;
            dst.assert_near(&reference::matmul(&src, &a, &values, &b)?, 1e-5, plan.info());

            let linear = Linear::new(&a, [n, k]);
            let builder = linear.forward().weights_dtype(dtype).weights(request(&[n, k], choice, dtype));
            let plan = builder.max_isa(isa).plan()?;
            let (weights, values) = Guarded::random(plan.weights_desc(), 2);
            let mut dst = Guarded::poisoned(plan.dst_desc());
            plan.execute(Guarded::new(plan.src_desc(), &src).view(), weights.view(), None, dst.view_mut())?;
            dst.assert_near(&reference::linear_forward(&linear, &src, &values, None)?, 1e-5, plan.info());
        }
    }
}
