//! Particular values, and mistakes.

use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use anydnn::primitive::{Accumulation, Conv, Linear, Matmul, Quantization, QuantizedPlan};
use anydnn::{ErrorKind, Isa, Result};

use crate::common::{Guarded, integer_isas, on_threads};

const NONE: &Quantization = &Quantization::new(1.0, 0);

fn linear(k: usize, n: usize, isa: Isa) -> Result<QuantizedPlan> {
    let builder = Linear::new([1, k], [n, k]).forward().dtype(DType::U8).output_dtype(DType::I32);
    builder.max_isa(isa).plan_quantized(Accumulation::Integer)
}

/// `k` times 255, times columns of 127 and of -128.
fn extreme_sums(k: usize, isa: Isa) -> Result<[i32; 2]> {
    let plan = linear(k, 2, isa)?;
    let desc = MemoryDesc::row_major([2, k], DType::I8)?;
    let weights = [vec![127i8; k], vec![-128; k]].concat();
    let weights = plan.prepare(View::from_integers(&desc, &weights)?, NONE)?;
    let (src, mut sums) = (vec![255u8; k], [0; 2]);
    let dst = ViewMut::from_integers(plan.dst_desc(), &mut sums)?;
    plan.execute((View::from_integers(plan.src_desc(), &src)?, NONE), &weights, None, (dst, NONE))?;
    Ok(sums)
}

#[test]
fn sums_never_saturate() -> Result<()> {
    for isa in integer_isas() {
        assert_eq!(extreme_sums(4, isa)?, [129_540, -130_560], "{isa}");
        assert_eq!(extreme_sums(65_793, isa)?, [2_130_706_305, -2_147_483_520], "{isa}");
    }
    Ok(())
}

#[test]
fn a_sum_that_could_overflow_is_refused() -> Result<()> {
    let error = linear(65_794, 2, Isa::Portable).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert!(error.to_string().contains("at most 65793 terms"), "{error}");
    let conv = Conv::new([1, 8192, 3, 3], [1, 8192, 3, 3]).forward().dtype(DType::I8);
    assert_eq!(conv.plan_quantized(Accumulation::Integer).unwrap_err().kind(), ErrorKind::TooLarge);

    // A zero point takes the weights further from zero.
    let weights = Guarded::poisoned(&MemoryDesc::row_major([1, 40_000], DType::I8)?);
    let plan = linear(40_000, 1, Isa::Portable)?;
    plan.prepare(weights.view(), NONE)?;
    let error = plan.prepare(weights.view(), &Quantization::new(1.0, 127)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    Ok(())
}

#[test]
fn vast_padding_takes_no_memory() -> Result<()> {
    for conv in [
        Conv::new([1, 1024, 8], [16, 1024, 2]).dilation([1 << 20]).padding_per_side([1 << 20], [0]),
        Conv::new([1, 64, 32, 32], [64, 64, 2, 2])
            .dilation([4096; 2])
            .padding_per_side([4096; 2], [0; 2]),
        Conv::new([1, 16, 2, 1, 1], [16, 1, 2, 2, 2])
            .groups(16)
            .stride([1, 1024, 1024])
            .padding([0, 4096, 4096]),
    ] {
        for isa in integer_isas() {
            let plan = conv
                .forward()
                .dtype(DType::I8)
                .max_isa(isa)
                .plan_quantized(Accumulation::Integer)?;
            let bytes = on_threads(1, || plan.info().scratch_bytes());
            assert!(bytes < 1 << 20, "{conv:?} takes {bytes} bytes on {isa}");
        }
    }
    Ok(())
}

#[test]
fn mistakes_are_named_and_leave_the_output_alone() -> Result<()> {
    let plan = linear(8, 4, Isa::Portable)?;
    let plain = Guarded::poisoned(&MemoryDesc::row_major([4, 8], DType::I8)?);
    let weights = plan.prepare(plain.view(), NONE)?;
    let (src, mut dst) = (Guarded::poisoned(plan.src_desc()), Guarded::poisoned(plan.dst_desc()));
    let scales = |dims: &[usize], len| Quantization::default().with_scales(dims, vec![1.0; len]);
    for (of_src, of_dst, argument) in [
        (&Quantization::new(f32::NAN, 0), NONE, "src"),
        (&Quantization::new(1.0, 256), NONE, "src"),
        (&scales(&[1, 8], 8), NONE, "src"),
        (NONE, &Quantization::new(0.0, 0), "dst"),
        (NONE, &scales(&[1, 4], 3), "dst"),
        (NONE, &scales(&[1, 2], 2), "dst"),
        (NONE, &scales(&[1, 0], 0), "dst"),
    ] {
        let result = plan.execute((src.view(), of_src), &weights, None, (dst.view_mut(), of_dst));
        let error = result.unwrap_err();
        assert!(error.argument().starts_with(argument), "{error}");
    }
    let other = linear(8, 32, Isa::Portable)?;
    assert!(!other.accepts(&weights));
    let foreign = Guarded::poisoned(&MemoryDesc::row_major([32, 8], DType::I8)?);
    let foreign = other.prepare(foreign.view(), NONE)?;
    let result = plan.execute((src.view(), NONE), &foreign, None, (dst.view_mut(), NONE));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::LayoutMismatch);
    assert!(dst.is_untouched());

    // Integer sums have one scale.
    assert_eq!(
        plan.prepare(plain.view(), &scales(&[4, 2], 8)).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    let floats = Guarded::poisoned(&plain.desc.with_dtype(DType::F32));
    assert_eq!(plan.prepare(floats.view(), NONE).unwrap_err().kind(), ErrorKind::TypeMismatch);
    let conv = Conv::new([1, 4, 3], [4, 4, 1]);
    assert_eq!(
        conv.forward().plan_quantized(Accumulation::Float).unwrap_err().kind(),
        ErrorKind::TypeMismatch
    );
    assert_eq!(conv.forward().dtype(DType::U8).plan().unwrap_err().kind(), ErrorKind::TypeMismatch);
    let product = Matmul::new([2, 3], [3, 4]).weights_dtype(DType::I8);
    assert_eq!(product.plan().unwrap_err().kind(), ErrorKind::TypeMismatch);
    Ok(())
}

#[test]
fn a_row_that_is_not_finite_spoils_only_its_own_results() -> Result<()> {
    for (isa, k) in integer_isas().into_iter().flat_map(|isa| [(isa, 5), (isa, 150)]) {
        let builder = Linear::new([4, k], [1, k]).forward().max_isa(isa);
        let plan = builder.plan_quantized(Accumulation::Integer)?;
        let weights = Guarded::new(&MemoryDesc::row_major([1, k], DType::I8)?, &vec![1.0; k]);
        let mut src = vec![127.0; 4 * k];
        (src[2], src[3 * k - 1]) = (f32::NAN, f32::INFINITY);
        let mut dst = [0.0f32; 4];
        plan.execute(
            (View::new(plan.src_desc(), &src)?, NONE),
            &plan.prepare(weights.view(), NONE)?,
            None,
            (ViewMut::new(plan.dst_desc(), &mut dst)?, NONE),
        )?;
        assert!(dst[0].is_nan() && !dst[2].is_finite(), "{isa}: {dst:?}");
        assert_eq!([dst[1], dst[3]], [127.0 * k as f32; 2]);
    }
    Ok(())
}
