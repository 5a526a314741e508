//! Values and gradients, against candle's own where it has them.

use anydnn_candle::functional::{ConvOptions, conv, conv_transpose, matmul};
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, VarBuilder, VarMap,
};

/// Seeded values that bf16 holds exactly.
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

#[track_caller]
fn check(shapes: &[&[usize]], ours: Function, theirs: Function) -> Result<()> {
    let expected = results(theirs, shapes, DType::F32)?;
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::BF16, 2e-2)] {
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
    check(&[&[2, 3, 4], &[4, 5]], &|x| matmul(&x[0], &x[1]), &|x| x[0].broadcast_matmul(&x[1]))?;
    check(&[&[2, 1, 3, 4], &[3, 4, 5]], &|x| matmul(&x[0], &x[1]), &|x| {
        x[0].broadcast_matmul(&x[1])
    })
}

#[test]
fn a_linear_layer_sums_its_bias_gradient_in_f32() -> Result<()> {
    let ones = |dims: &[usize]| Tensor::ones(dims, DType::BF16, &Device::Cpu);
    let bias = Var::from_tensor(&ones(&[6])?)?;
    let layer = anydnn_candle::Linear::new(ones(&[6, 4])?, Some(bias.as_tensor().clone()));
    let gradients = layer.forward(&ones(&[1024, 4])?)?.sum_all()?.backward()?;
    assert_eq!(gradients.get(&bias).unwrap().to_dtype(DType::F32)?.to_vec1::<f32>()?, [1024.0; 6]);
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
    for dtype in [DType::F32, DType::F64] {
        let variables = VarMap::new();
        let weights = VarBuilder::from_varmap(&variables, dtype, &Device::Cpu);
        macro_rules! compare {
            ($constructor:ident($($argument:expr),*), $dims:expr) => {{
                let (input, weights) = (values(&$dims, 1).to_dtype(dtype)?, weights.pp(stringify!($constructor)));
                let theirs = candle_nn::$constructor($($argument,)* weights.clone())?.forward(&input)?;
                assert_close(&anydnn_candle::$constructor($($argument,)* weights)?.forward(&input)?, &theirs, 1e-5);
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
