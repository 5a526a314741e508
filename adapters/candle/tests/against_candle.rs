//! Values and gradients, against candle's own where it has them.

use anydnn_candle::functional::{
    AttentionOptions, Causal, ConvOptions, conv, conv_transpose, matmul,
    scaled_dot_product_attention,
};
use candle_core::{D, DType, Device, Module, Result, Tensor, Var};
use candle_nn::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, VarBuilder, VarMap,
};

/// Each type, and the error that it is allowed, as a share of the largest value.
const TOLERANCES: [(DType, f32); 3] = [(DType::F32, 1e-5), (DType::BF16, 2e-2), (DType::F16, 3e-3)];

/// Seeded values that bf16 and f16 hold exactly.
fn values(dims: &[usize], seed: usize) -> Tensor {
    let value = |at: usize| (((at + seed) * (at + 31 * seed + 7) % 67) as f32 - 33.0) / 32.0;
    Tensor::from_iter((0..dims.iter().product()).map(value), &Device::Cpu)
        .unwrap()
        .reshape(dims)
        .unwrap()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(actual.dims(), expected.dims());
    let [actual, expected] = [actual, expected].map(|tensor| {
        tensor.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1::<f32>().unwrap()
    });
    let slack =
        tolerance * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    assert!(
        slack > 0.0 && actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= slack),
        "{actual:?} is not {expected:?}"
    );
}

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The output, and then each input's gradient.
fn results(function: Function, shapes: &[&[usize]], dtype: DType) -> Result<Vec<Tensor>> {
    let variables = (1..)
        .zip(shapes)
        .map(|(seed, dims)| Var::from_tensor(&values(dims, seed).to_dtype(dtype)?))
        .collect::<Result<Vec<_>>>()?;
    let output = function(
        &variables.iter().map(|variable| variable.as_tensor().clone()).collect::<Vec<_>>(),
    )?;
    let gradients = (&output * values(output.dims(), 9).to_dtype(dtype)?)?.sum_all()?.backward()?;
    Ok([output]
        .into_iter()
        .chain(variables.iter().map(|variable| gradients.get(variable).unwrap().clone()))
        .collect())
}

/// Holds `ours`, in each type, against `theirs` in f32.
#[track_caller]
fn check(shapes: &[&[usize]], ours: Function, theirs: Function) -> Result<()> {
    let expected = results(theirs, shapes, DType::F32)?;
    for (dtype, tolerance) in TOLERANCES {
        for (actual, expected) in results(ours, shapes, dtype)?.iter().zip(&expected) {
            assert_eq!(actual.dtype(), dtype);
            assert_close(actual, expected, tolerance);
        }
    }
    Ok(())
}

fn biased(output: Tensor, bias: &Tensor) -> Result<Tensor> {
    output.broadcast_add(&bias.reshape((1, (), 1, 1))?)
}

#[test]
fn convolutions() -> Result<()> {
    for (stride, padding, dilation, groups) in [(1, 1, 1, 1), (2, 0, 1, 2), (1, 2, 2, 6)] {
        let options = ConvOptions::default()
            .stride(stride)
            .padding(padding)
            .dilation(dilation)
            .groups(groups);
        check(
            &[&[2, 6, 7, 7], &[12, 6 / groups, 3, 3], &[12]],
            &|x| conv(&x[0], &x[1], x.get(2), options),
            &|x| biased(x[0].conv2d(&x[1], padding, stride, dilation, groups)?, &x[2]),
        )?;
    }
    Ok(())
}

#[test]
fn pointwise_convolutions() -> Result<()> {
    // The last two have too few pixels to run as they lie.
    for (side, groups) in [(9, 1), (7, 2), (3, 1), (1, 1)] {
        check(
            &[&[3, 36, side, side], &[40, 36 / groups, 1, 1], &[43]],
            &|x| {
                let options = ConvOptions::default().groups(groups);
                conv(&x[0].narrow(0, 1, 2)?, &x[1], Some(&x[2].narrow(0, 3, 40)?), options)
            },
            &|x| {
                let input = x[0].narrow(0, 1, 2)?.force_contiguous()?;
                biased(input.conv2d(&x[1], 0, 1, 1, groups)?, &x[2].narrow(0, 3, 40)?)
            },
        )?;
    }
    check(
        &[&[2, 20, 8, 8], &[20, 17, 1, 1]],
        &|x| conv_transpose(&x[0], &x[1], None, ConvOptions::default()),
        &|x| x[0].conv2d(&x[1].transpose(0, 1)?.contiguous()?, 0, 1, 1, 1),
    )
}

#[test]
fn transposed_convolutions() -> Result<()> {
    let options = ConvOptions::default().stride(2).padding(1).output_padding(1);
    check(
        &[&[2, 4, 5, 5], &[4, 3, 3, 3], &[3]],
        &|x| conv_transpose(&x[0], &x[1], x.get(2), options),
        &|x| biased(x[0].conv_transpose2d(&x[1], 1, 1, 2, 1)?, &x[2]),
    )?;
    let by_group = |x: &[Tensor]| {
        let group = |start| {
            x[0].narrow(1, start, 2)?.contiguous()?.conv_transpose2d(
                &x[1].narrow(0, start, 2)?.contiguous()?,
                1,
                1,
                2,
                1,
            )
        };
        Tensor::cat(&[group(0)?, group(2)?], 1)
    };
    check(
        &[&[2, 4, 5, 5], &[4, 3, 3, 3]],
        &|x| conv_transpose(&x[0], &x[1], None, options.groups(2)),
        &by_group,
    )
}

#[test]
fn views_need_no_copy() -> Result<()> {
    let views = |x: &[Tensor]| {
        Ok::<_, candle_core::Error>([
            x[0].permute((0, 3, 1, 2))?.narrow(1, 1, 4)?,
            x[1].transpose(0, 1)?,
        ])
    };
    check(
        &[&[2, 6, 6, 5], &[4, 3, 2, 2]],
        &|x| {
            views(x).and_then(|[input, weight]| conv(&input, &weight, None, ConvOptions::default()))
        },
        &|x| {
            views(x).and_then(|[input, weight]| {
                input.contiguous()?.conv2d(&weight.contiguous()?, 0, 1, 1, 1)
            })
        },
    )
}

#[test]
fn products() -> Result<()> {
    check(&[&[5, 7], &[9, 7]], &|x| matmul(&x[0], &x[1].t()?), &|x| x[0].matmul(&x[1].t()?))?;
    check(
        &[&[6, 9], &[11, 8]],
        &|x| matmul(&x[0].narrow(1, 2, 7)?, &x[1].narrow(0, 3, 7)?.narrow(1, 1, 5)?),
        &|x| {
            let rhs = x[1].narrow(0, 3, 7)?.narrow(1, 1, 5)?.contiguous()?;
            x[0].narrow(1, 2, 7)?.contiguous()?.matmul(&rhs)
        },
    )?;
    check(&[&[2, 3, 4], &[4, 5]], &|x| matmul(&x[0], &x[1]), &|x| x[0].broadcast_matmul(&x[1]))?;
    check(&[&[2, 1, 3, 4], &[3, 4, 5]], &|x| matmul(&x[0], &x[1]), &|x| {
        x[0].broadcast_matmul(&x[1])
    })
}

#[test]
fn a_linear_layer_sums_its_bias_gradient_in_f32() -> Result<()> {
    // Counting in bf16 stops at 256, and in f16 at 2048.
    for dtype in [DType::BF16, DType::F16] {
        let ones = |dims: &[usize]| Tensor::ones(dims, dtype, &Device::Cpu);
        let bias = Var::from_tensor(&ones(&[6])?)?;
        let layer = anydnn_candle::Linear::new(ones(&[6, 4])?, Some(bias.as_tensor().clone()));
        let gradients = layer.forward(&ones(&[4096, 4])?)?.backward()?;
        let sums = gradients.get(&bias).unwrap().to_dtype(DType::F32)?;
        assert_eq!(sums.to_vec1::<f32>()?, [4096.0; 6]);
    }
    Ok(())
}

#[test]
fn a_linear_layer_broadcasts_its_bias_as_candle_does() -> Result<()> {
    let (weight, input) = (values(&[3, 4], 1), values(&[2, 3, 4], 2));
    for dims in [&[3][..], &[1], &[3, 1], &[3, 3], &[2, 1, 3]] {
        let bias = Some(values(dims, 3));
        let theirs = candle_nn::Linear::new(weight.clone(), bias.clone()).forward(&input)?;
        assert_close(
            &anydnn_candle::Linear::new(weight.clone(), bias).forward(&input)?,
            &theirs,
            1e-5,
        );
    }
    Ok(())
}

#[test]
fn layers_load_the_same_weights_and_leave_other_types_to_candle() -> Result<()> {
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-2), (DType::F64, 1e-5)] {
        let variables = VarMap::new();
        let weights = VarBuilder::from_varmap(&variables, dtype, &Device::Cpu);
        macro_rules! compare {
            ($constructor:ident($($argument:expr),*), $dims:expr) => {{
                let (input, weights) = (values(&$dims, 1).to_dtype(dtype)?, weights.pp(stringify!($constructor)));
                let theirs = candle_nn::$constructor($($argument,)* weights.clone())?.forward(&input)?;
                assert_close(&anydnn_candle::$constructor($($argument,)* weights)?.forward(&input)?, &theirs, tolerance);
            }};
        }
        compare!(
            conv1d(
                4,
                6,
                3,
                Conv1dConfig { stride: 2, padding: 1, groups: 2, ..Default::default() }
            ),
            [2, 4, 9]
        );
        compare!(
            conv2d_no_bias(4, 6, 3, Conv2dConfig { dilation: 2, ..Default::default() }),
            [2, 4, 7, 8]
        );
        compare!(
            conv_transpose1d(
                4,
                6,
                3,
                ConvTranspose1dConfig {
                    stride: 2,
                    output_padding: 1,
                    groups: 2,
                    ..Default::default()
                }
            ),
            [2, 4, 5]
        );
        compare!(
            conv_transpose2d(
                4,
                6,
                4,
                ConvTranspose2dConfig { stride: 2, padding: 1, ..Default::default() }
            ),
            [2, 4, 3, 5]
        );
        compare!(linear(4, 6), [2, 3, 4]);
    }
    Ok(())
}

#[test]
fn mistakes_give_the_shapes() {
    let error = matmul(&values(&[2, 3], 1), &values(&[4, 5], 1)).unwrap_err().to_string();
    assert!(error.contains("[2, 3] and [4, 5]"), "{error}");
    let error =
        conv(&values(&[1, 3, 4, 4], 1), &values(&[2, 2, 1, 1], 1), None, ConvOptions::default())
            .unwrap_err()
            .to_string();
    assert!(error.contains("[1, 3, 4, 4]") && error.contains("[2, 2, 1, 1]"), "{error}");
}

#[track_caller]
fn assert_fails(result: Result<Tensor>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn other_and_mixed_types_are_errors() -> Result<()> {
    let single = values(&[2, 2, 2], 1);
    let double = single.to_dtype(DType::F64)?;
    let half = single.to_dtype(DType::F16)?;
    assert_fails(matmul(&double, &double), "is f64");
    assert_fails(matmul(&single, &half), "f16");
    assert_fails(matmul(&half, &single.to_dtype(DType::BF16)?), "bf16");
    assert_fails(conv(&single, &half, None, ConvOptions::default()), "f16");
    let options = AttentionOptions::default();
    assert_fails(scaled_dot_product_attention(&double, &double, &double, &options), "is f64");
    assert_fails(scaled_dot_product_attention(&single, &half, &single, &options), "one type");
    Ok(())
}

/// The options of attention, in a form that the composed operations can read too.
#[derive(Clone, Default)]
struct Attention {
    mask: Option<Tensor>,
    causal: Option<Causal>,
    scale: Option<f32>,
}

impl Attention {
    fn causal(causal: Causal) -> Attention {
        Attention { causal: Some(causal), ..Attention::default() }
    }

    fn masked(mask: Tensor) -> Attention {
        Attention { mask: Some(mask), ..Attention::default() }
    }

    fn fused(&self, [query, key, value]: [Tensor; 3]) -> Result<Tensor> {
        let mut options = AttentionOptions::default();
        if let Some(mask) = &self.mask {
            options = options.mask(mask);
        }
        if let Some(causal) = self.causal {
            options = options.causal(causal);
        }
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        scaled_dot_product_attention(&query, &key, &value, &options)
    }

    /// The definition, in candle's operations.
    fn composed(&self, [query, key, value]: [Tensor; 3]) -> Result<Tensor> {
        let for_each_head = |shared: Tensor| {
            let Some(axis) = query.rank().checked_sub(3) else { return shared.contiguous() };
            let heads = query.dim(axis)? as u32;
            let group = heads / shared.dim(axis)? as u32;
            let indices = Tensor::from_iter((0..heads).map(|head| head / group), &Device::Cpu)?;
            shared.contiguous()?.index_select(&indices, axis)
        };
        let scale = self.scale.map_or((query.dim(D::Minus1)? as f64).powf(-0.5), f64::from);
        let mut scores = (query.contiguous()?.matmul(&for_each_head(key)?.t()?)? * scale)?;
        let hide = |scores: Tensor, keeps: &Tensor| {
            let hidden = Tensor::full(f32::NEG_INFINITY, scores.shape(), &Device::Cpu)?;
            keeps.broadcast_as(scores.shape())?.where_cond(&scores, &hidden)
        };
        scores = match &self.mask {
            Some(mask) if mask.dtype() == DType::U8 => hide(scores, mask)?,
            Some(mask) => scores.broadcast_add(&mask.to_dtype(DType::F32)?)?,
            None => scores,
        };
        if let Some(causal) = self.causal {
            let queries = scores.dim(D::Minus2)? as i64;
            let keys = scores.dim(D::Minus1)? as i64;
            let first = if causal == Causal::LowerRight { keys - queries } else { 0 };
            let last_seen = Tensor::arange(first, first + queries, &Device::Cpu)?.unsqueeze(1)?;
            let keeps = Tensor::arange(0, keys, &Device::Cpu)?.broadcast_le(&last_seen)?;
            scores = hide(scores, &keeps)?;
        }
        candle_nn::ops::softmax(&scores, D::Minus1)?.matmul(&for_each_head(value)?)
    }

    /// Checks it on the queries, keys and values that `views` makes of tensors of `shapes`.
    #[track_caller]
    fn check_views(
        &self,
        shapes: &[&[usize]],
        views: impl Fn(&[Tensor]) -> Result<[Tensor; 3]>,
    ) -> Result<()> {
        check(shapes, &|x| self.fused(views(x)?), &|x| self.composed(views(x)?))
    }

    #[track_caller]
    fn check(&self, shapes: [&[usize]; 3]) -> Result<()> {
        self.check_views(&shapes, |x| Ok([x[0].clone(), x[1].clone(), x[2].clone()]))
    }
}

/// Grouped heads, and no two sizes alike: the scores are `[2, 6, 5, 9]`.
const GROUPED: [&[usize]; 3] = [&[2, 6, 5, 8], &[2, 3, 9, 8], &[2, 3, 9, 7]];

#[test]
fn attention_of_each_rank_and_grouping() -> Result<()> {
    let attention = Attention::default();
    attention.check([&[5, 8], &[9, 8], &[9, 3]])?;
    attention.check([&[3, 5, 8], &[3, 9, 8], &[3, 9, 8]])?;
    attention.check(GROUPED)?;
    attention.check([&[2, 4, 1, 16], &[2, 1, 33, 16], &[2, 1, 33, 16]])?;
    // candle's product has at most two batch axes.
    check(
        &[&[2, 3, 2, 4, 5], &[2, 3, 2, 6, 5], &[2, 3, 2, 6, 1]],
        &|x| attention.fused([x[0].clone(), x[1].clone(), x[2].clone()]),
        &|x| {
            let merged = [x[0].flatten_to(1)?, x[1].flatten_to(1)?, x[2].flatten_to(1)?];
            attention.composed(merged)?.reshape((2, 3, 2, 4, 1))
        },
    )?;
    Attention { scale: Some(0.9), ..attention }.check(GROUPED)
}

#[test]
fn causal_attention() -> Result<()> {
    for causal in [Causal::UpperLeft, Causal::LowerRight] {
        Attention::causal(causal).check(GROUPED)?;
        // Long enough for several blocks of queries and of keys.
        Attention::causal(causal).check([&[2, 150, 8], &[1, 270, 8], &[1, 270, 8]])?;
    }
    Attention::causal(Causal::UpperLeft).check([&[2, 9, 8], &[2, 5, 8], &[2, 5, 8]])
}

/// A u8 mask that hides about a third of the keys, but never the first. Its true is 1 or 200.
fn boolean_mask(dims: &[usize]) -> Result<Tensor> {
    let keys = dims[dims.len() - 1];
    let byte = |at: usize| if at.is_multiple_of(keys) { 1 } else { [1u8, 0, 200][at * at % 7 % 3] };
    Tensor::from_iter((0..dims.iter().product()).map(byte), &Device::Cpu)?.reshape(dims)
}

#[test]
fn masks_broadcast() -> Result<()> {
    for dims in [&[9][..], &[5, 9], &[6, 1, 9], &[2, 1, 1, 9], &[2, 1, 5, 9], &[2, 6, 5, 9]] {
        let boolean = boolean_mask(dims)?;
        let infinite = boolean.ne(0u8)?.to_dtype(DType::F32)?.log()?;
        let finite = TOLERANCES.map(|(dtype, _)| values(dims, 5).to_dtype(dtype).unwrap());
        for mask in [boolean, infinite].into_iter().chain(finite) {
            Attention::masked(mask.clone()).check(GROUPED)?;
            Attention { mask: Some(mask), ..Attention::causal(Causal::LowerRight) }
                .check(GROUPED)?;
        }
    }
    Attention::masked(Tensor::new(1u8, &Device::Cpu)?).check(GROUPED)
}

#[test]
fn masks_may_be_views() -> Result<()> {
    for whole in [boolean_mask(&[12, 13])?, values(&[12, 13], 5)] {
        let corner = whole.narrow(0, 2, 5)?.narrow(1, 3, 9)?;
        let transposed = whole.narrow(0, 1, 9)?.narrow(1, 4, 5)?.t()?;
        let repeated = corner.narrow(0, 1, 1)?.broadcast_as((2, 6, 5, 9))?;
        for mask in [corner, transposed, repeated] {
            Attention::masked(mask).check(GROUPED)?;
        }
    }
    Ok(())
}

#[test]
fn attention_reads_views() -> Result<()> {
    let attention = Attention::causal(Causal::LowerRight);
    // Heads that are split from one projection.
    attention.check_views(&[&[2, 7, 8, 5]], |x| {
        let heads = |first, count| x[0].narrow(2, first, count)?.transpose(1, 2);
        Ok([heads(0, 4)?, heads(4, 2)?, heads(6, 2)?])
    })?;
    // One token, and a window of a cache.
    attention.check_views(&[&[2, 1, 4, 8], &[2, 2, 20, 8], &[2, 20, 2, 8]], |x| {
        Ok([x[0].transpose(1, 2)?, x[1].narrow(2, 3, 11)?, x[2].narrow(1, 3, 11)?.transpose(1, 2)?])
    })?;
    // Features that are not adjacent, and keys that the batch shares.
    attention.check_views(&[&[9, 5, 3, 2], &[1, 3, 7, 6], &[2, 3, 6, 11]], |x| {
        let query = x[0].permute((3, 2, 1, 0))?.narrow(3, 1, 7)?;
        Ok([query, x[1].t()?.broadcast_as((2, 3, 6, 7))?, x[2].narrow(3, 5, 3)?])
    })?;
    // One tensor in all three places.
    attention.check_views(&[&[2, 3, 6, 4]], |x| Ok([x[0].clone(), x[0].clone(), x[0].clone()]))?;
    // Keys and values that need no gradient.
    attention.check_views(&[&[2, 6, 4]], |x| {
        let constant = values(&[2, 8, 4], 4).to_dtype(x[0].dtype())?;
        Ok([x[0].clone(), constant.clone(), constant])
    })
}

#[test]
fn the_heads_of_the_result_lie_as_those_of_the_queries() -> Result<()> {
    let split = values(&[2, 5, 3, 4], 1).transpose(1, 2)?;
    let attend = |query| Attention::default().fused([query, split.clone(), split.clone()]);
    assert!(attend(split.clone())?.transpose(1, 2)?.is_contiguous());
    assert!(attend(split.contiguous()?)?.is_contiguous());
    Ok(())
}

#[test]
fn decoding_from_candles_cache_gives_what_one_call_does() -> Result<()> {
    let query = values(&[2, 4, 7, 8], 1);
    let [key, value] = [2, 3].map(|seed| values(&[2, 2, 7, 8], seed));
    let mut cache = candle_nn::kv_cache::KvCache::new(2, 16);
    let mut steps = Vec::new();
    for (first, count) in [(0, 3), (3, 1), (4, 2), (6, 1)] {
        let new = |tensor: &Tensor| tensor.narrow(2, first, count)?.contiguous();
        let (keys, values) = cache.append(&new(&key)?, &new(&value)?)?;
        steps.push(Attention::causal(Causal::LowerRight).fused([new(&query)?, keys, values])?);
    }
    let whole = Attention::causal(Causal::UpperLeft).composed([query, key, value])?;
    assert_close(&Tensor::cat(&steps, 2)?, &whole, 1e-5);
    Ok(())
}

/// The composed softmax gives NaN there, so the reference leaves such queries out.
#[test]
fn a_query_that_sees_no_key_gets_zeros() -> Result<()> {
    let boolean = Tensor::new(&[[0u8], [1], [1]], &Device::Cpu)?;
    for mask in [boolean.to_dtype(DType::F32)?.log()?, boolean] {
        let attention = Attention::masked(mask);
        check(
            &[&[3, 4], &[5, 4], &[5, 2]],
            &|x| attention.fused([x[0].clone(), x[1].clone(), x[2].clone()]),
            &|x| {
                let rest = [x[0].narrow(0, 1, 2)?, x[1].clone(), x[2].clone()];
                Attention::default().composed(rest)?.pad_with_zeros(0, 1, 0)
            },
        )?;
    }
    Ok(())
}

#[test]
fn attention_takes_empty_sequences() -> Result<()> {
    let some = values(&[2, 3, 4], 1);
    let none = some.narrow(1, 2, 0)?;
    let output = Attention::default().fused([some.clone(), none.clone(), none.clone()])?;
    assert_eq!(output.flatten_all()?.to_vec1::<f32>()?, [0.0; 24]);
    assert_eq!(Attention::default().fused([none, some.clone(), some])?.dims(), [2, 0, 4]);
    Ok(())
}

#[test]
fn a_mask_that_needs_a_gradient_is_an_error() -> Result<()> {
    let attend = |mask| Attention::masked(mask).fused(GROUPED.map(|dims| values(dims, 1)));
    let learned = Var::from_tensor(&values(&[5, 9], 2))?;
    assert_fails(attend(learned.as_tensor().clone()), "no gradient for its mask");
    assert_fails(attend(learned.affine(2.0, 0.0)?), "no gradient for its mask");
    // No gradient flows through these.
    attend(learned.as_tensor().detach())?;
    attend(learned.gt(0f32)?)?;
    attend(learned.gt(0f32)?.to_dtype(DType::F32)?)?;
    Ok(())
}

#[test]
fn mistakes_in_attention_are_errors() -> Result<()> {
    let attend =
        |shapes: [&[usize]; 3]| Attention::default().fused(shapes.map(|dims| values(dims, 1)));
    assert_fails(attend([&[4], &[4], &[4]]), "[4], [4] and [4]");
    assert_fails(attend([&[5, 8], &[9, 7], &[9, 7]]), "[5, 8], [9, 7] and [9, 7]");
    assert_fails(attend([&[5, 8], &[9, 8], &[6, 8]]), "[5, 8], [9, 8] and [6, 8]");
    assert_fails(attend([&[4, 5, 8], &[3, 9, 8], &[3, 9, 8]]), "a divisor of the heads");
    assert_fails(attend([&[2, 1, 5, 8], &[1, 1, 9, 8], &[1, 1, 9, 8]]), "[2, 1, 5, 8]");

    let attend = |mask| Attention::masked(mask).fused(GROUPED.map(|dims| values(dims, 1)));
    assert_fails(attend(values(&[9, 5], 1)), "broadcast to [2, 6, 5, 9]");
    assert_fails(attend(boolean_mask(&[9])?.broadcast_as((4, 9))?), "broadcast to [2, 6, 5, 9]");
    assert_fails(attend(boolean_mask(&[9])?.to_dtype(DType::U32)?), "not u32");
    assert_fails(attend(values(&[9], 1).to_dtype(DType::F64)?), "is f64");
    Ok(())
}
