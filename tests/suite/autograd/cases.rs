//! Every operation against PyTorch, and against finite differences.

use anydnn::autograd::{Backprop, ConvOptions, Rng};
use anydnn::memory::DType;
use anydnn::nn::{
    Activation, AvgPool2d, AvgPool3d, BatchNorm2d, Layer, MaxPool1d, MaxPool2d, Module,
};
use anydnn::{ErrorKind, Result, Tensor};

use super::{PYTORCH, assert_close, stored};

type Operation = fn(&[Tensor]) -> Result<Tensor>;

fn options() -> ConvOptions {
    ConvOptions::new()
}

/// Those whose gradients have gradients. In both lists, the test of bf16 leaves out some cases by the
/// start of their names.
const SECOND_ORDER: &[(&str, Operation)] = &[
    ("add", |x| &x[0] + &x[1]),
    ("sub", |x| &x[0] - &x[1]),
    ("mul", |x| &x[0] * &x[1]),
    ("div", |x| &x[0] / (x[1].abs()? + 1.0)?),
    ("affine", |x| (-((&x[0] * 3.0)? + 2.0)?)? / 4.0),
    ("abs", |x| x[0].abs()),
    ("exp", |x| x[0].exp()),
    ("log", |x| ((&x[0] * &x[0])? + 0.5)?.log()),
    ("sqrt", |x| ((&x[0] * &x[0])? + 0.5)?.sqrt()),
    ("powf", |x| x[0].powf(3.0)? + (x[0].abs()? + 1.0)?.powf(-1.3)?),
    ("relu", |x| x[0].relu()),
    ("leaky_relu", |x| x[0].activation(Activation::LeakyRelu(0.2))),
    ("clip", |x| x[0].activation(Activation::Clip(-0.5, 0.75))),
    ("sum", |x| x[0].sum_over([0, 2], false)? + x[0].sum()?),
    ("mean", |x| x[0].mean_over([2, 3], true)? * x[0].mean()?),
    ("views", |x| {
        x[0].permute([2, 0, 3, 1])?
            .slice(0, 1..4)?
            .reshape([6, 1, 24])?
            .expand([2, 6, 3, 24])?
            .flatten(2)
    }),
    ("concat", |x| Tensor::concat([&x[0], &x[1], &x[0]], 1)),
    ("matmul", |x| x[0].matmul(&x[1])),
    ("matmul_vectors", |x| x[0].matmul(&x[1])?.matmul(&x[2])),
    ("addmm", |x| x[0].addmm(&x[1], &x[2], 0.5, -2.0)),
    ("linear", |x| x[0].linear(&x[1], x.get(2))),
    ("linear_vector", |x| x[0].linear(&x[1], None)),
    ("conv1d", |x| {
        x[0].conv(&x[1], x.get(2), &options().stride([2]).padding([2]).dilation([2]).groups(2))
    }),
    ("conv2d", |x| x[0].conv(&x[1], x.get(2), &options().stride([2, 1]).padding([1, 0]))),
    ("conv3d", |x| x[0].conv(&x[1], None, &options().padding([1, 1, 1]))),
    ("depthwise", |x| x[0].conv(&x[1], None, &options().padding([1, 1]).groups(18))),
    ("conv_transpose1d", |x| {
        x[0].conv_transpose(
            &x[1],
            x.get(2),
            &options().stride([3]).padding([1]).output_padding([2]),
        )
    }),
    ("conv_transpose2d", |x| {
        x[0].conv_transpose(&x[1], x.get(2), &options().stride([2, 2]).groups(2))
    }),
    ("conv_transpose3d", |x| x[0].conv_transpose(&x[1], None, &options().dilation([2, 2, 2]))),
    ("mse_loss", |x| x[0].mse_loss(&x[1])),
];

/// Those that refuse a second derivative. The error names the operation, and so must the case.
const FIRST_ORDER: &[(&str, Operation)] = &[
    ("maximum", |x| x[0].maximum(&x[1])),
    ("minimum", |x| x[0].minimum(&x[1])),
    ("gelu", |x| x[0].gelu()),
    ("gelu_tanh", |x| x[0].activation(Activation::GeluTanh)),
    ("silu", |x| x[0].activation(Activation::Silu)),
    ("hard_swish", |x| (&x[0] * 2.5)?.activation(Activation::HardSwish)),
    ("sigmoid", |x| x[0].sigmoid()),
    ("tanh", |x| x[0].tanh()),
    ("max", |x| x[0].max_over([1, 3], false)),
    ("min", |x| x[0].min_over([0], true)),
    ("softmax", |x| x[0].softmax(1)),
    ("log_softmax", |x| x[0].log_softmax(1)),
    ("max_pool", |x| MaxPool2d::new(3).stride(2).padding(1).ceil_mode(true).forward(&x[0])),
    ("max_pool_dilated", |x| MaxPool1d::new(3).stride(2).dilation(2).forward(&x[0])),
    ("avg_pool", |x| AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true).forward(&x[0])),
    ("avg_pool_uncounted", |x| {
        AvgPool3d::new(3).stride(2).padding(1).count_include_pad(false).forward(&x[0])
    }),
    ("adaptive_avg_pool", |x| x[0].adaptive_avg_pool([3, 6])),
    ("batch_norm", |x| BatchNorm2d::builder(6).affine(false).build()?.forward(&x[0])),
    ("group_norm", |x| x[0].group_norm(2, x.get(1), x.get(2), 1e-5)),
    ("group_norm_silu", |x| {
        x[0].group_norm(3, x.get(1), x.get(2), 1e-5)?.activation(Activation::Silu)
    }),
    ("norm_residual", |x| (x[0].group_norm(1, None, None, 1e-5)? + &x[1])?.tanh()),
    ("layer_norm", |x| x[0].layer_norm([5, 4], x.get(1), x.get(2), 1e-5)),
    ("cross_entropy", |x| x[0].cross_entropy(&[4, 0, 2, 2])),
];

fn all() -> impl Iterator<Item = (&'static str, Operation)> {
    SECOND_ORDER.iter().chain(FIRST_ORDER).copied()
}

fn fixture(name: &str, part: &str) -> Tensor {
    stored(&PYTORCH, &format!("{name}/{part}")).unwrap()
}

fn inputs(name: &str) -> Vec<Tensor> {
    (0..).map_while(|index| stored(&PYTORCH, &format!("{name}/input{index}"))).collect()
}

fn dot(a: &Tensor, b: &Tensor) -> f64 {
    a.to_values()
        .unwrap()
        .iter()
        .zip(b.to_values().unwrap())
        .map(|(&a, b)| f64::from(a) * f64::from(b))
        .sum()
}

#[test]
fn values_and_gradients_are_pytorchs_in_any_layout() -> Result<()> {
    assert_eq!(
        all().count(),
        PYTORCH.names().iter().filter(|name| name.ends_with("/seed")).count()
    );
    for ((name, operation), tag) in
        all().flat_map(|case| ["abx", "axb", "xba", "aBx4b", "Abx2a"].map(|tag| (case, tag)))
    {
        let laid_out = |tensor: &Tensor| {
            if tensor.rank() >= 2 { tensor.to_layout(tag) } else { Ok(tensor.clone()) }
        };
        let inputs = inputs(name)
            .iter()
            .map(|input| Ok(laid_out(input)?.with_grad()))
            .collect::<Result<Vec<_>>>()?;
        let output = operation(&inputs)?;
        assert_close(&output, &fixture(name, "output"), 1e-5, name);
        Backprop::new(&output).seed(&laid_out(&fixture(name, "seed"))?).accumulate()?;
        for (index, input) in inputs.iter().enumerate() {
            assert_close(
                &input.grad().unwrap(),
                &fixture(name, &format!("gradient{index}")),
                1e-5,
                name,
            );
            assert_eq!(input.grad().unwrap().desc(), input.desc(), "{name}");
        }
    }
    Ok(())
}

#[test]
fn each_gradient_can_be_had_alone() -> Result<()> {
    for (name, operation) in all() {
        for index in 0..inputs(name).len() {
            let mut inputs = inputs(name);
            inputs[index] = inputs[index].with_grad();
            let gradient = Backprop::new(&operation(&inputs)?)
                .seed(&fixture(name, "seed"))
                .grad(&[&inputs[index]])?;
            assert_close(&gradient[0], &fixture(name, &format!("gradient{index}")), 1e-5, name);
        }
    }
    Ok(())
}

#[test]
fn bf16_is_close_and_gradients_keep_their_type() -> Result<()> {
    // Rounding makes ties, and moves inputs across corners.
    let is_smooth = |name: &str| {
        !["max", "min", "clip", "hard_swish"].iter().any(|prefix| name.starts_with(prefix))
    };
    for ((name, operation), mixed) in
        all().filter(|case| is_smooth(case.0)).flat_map(|case| [(case, false), (case, true)])
    {
        let keeps_f32 = name.starts_with("group_norm")
            || name == "layer_norm"
            || mixed && (name.starts_with("conv") || name.starts_with("linear"));
        let cast = |(index, input): (usize, &Tensor)| {
            Ok(input
                .to_dtype(if index > 0 && keeps_f32 { DType::F32 } else { DType::Bf16 })?
                .with_grad())
        };
        let inputs = inputs(name).iter().enumerate().map(cast).collect::<Result<Vec<_>>>()?;
        let output = operation(&inputs)?;
        assert_close(&output, &fixture(name, "output"), 3e-2, name);
        Backprop::new(&output)
            .seed(&fixture(name, "seed").to_dtype(output.dtype())?)
            .accumulate()?;
        for (index, input) in inputs.iter().enumerate() {
            assert_close(
                &input.grad().unwrap(),
                &fixture(name, &format!("gradient{index}")),
                3e-2,
                name,
            );
            assert_eq!(input.grad().unwrap().dtype(), input.dtype(), "{name}");
        }
    }
    Ok(())
}

/// Holds the gradients of a scalar `function` against its differences along a random direction.
fn check_differences(name: &str, function: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    const STEP: f32 = 2e-3;
    let (rng, leaves): (_, Vec<Tensor>) =
        (Rng::new(1), inputs(name).iter().map(Tensor::with_grad).collect());
    function(&leaves)?.backward()?;
    for (index, leaf) in leaves.iter().enumerate() {
        let direction = rng.uniform(leaf.dims(), -1.0, 1.0)?;
        let value = |step: f32| {
            let mut moved = leaves.clone();
            moved[index] = (leaf + (&direction * step)?)?.with_grad();
            function(&moved)?.item().map(f64::from)
        };
        let (measured, gradient) =
            ((value(STEP)? - value(-STEP)?) / f64::from(2.0 * STEP), leaf.grad().unwrap());
        let (derived, scale) = (dot(&gradient, &direction), dot(&gradient, &gradient).sqrt());
        assert!(
            (measured - derived).abs() <= 5e-3 * scale + 2e-4 * value(0.0)?.abs() + 1e-3,
            "{name}, input {index}: {measured} is not {derived}"
        );
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    all().try_for_each(|(name, operation)| {
        check_differences(name, |inputs| (operation(inputs)? * fixture(name, "seed"))?.sum())
    })
}

/// The sum of the squares of the gradients of a squared output.
fn penalty(operation: Operation, inputs: &[Tensor]) -> Result<Tensor> {
    let gradients = Backprop::new(&operation(inputs)?.powf(2.0)?.mean()?)
        .create_graph()
        .grad(&inputs.iter().collect::<Vec<_>>())?;
    gradients
        .iter()
        .try_fold(Tensor::zeros([])?, |total, gradient| total + gradient.powf(2.0)?.sum()?)
}

#[test]
fn gradients_of_gradients_match_finite_differences() -> Result<()> {
    SECOND_ORDER.iter().try_for_each(|&(name, operation)| {
        check_differences(name, |inputs| penalty(operation, inputs))
    })
}

#[test]
fn other_gradients_of_gradients_fail_by_name() -> Result<()> {
    for &(name, operation) in FIRST_ORDER {
        let inputs: Vec<Tensor> = inputs(name).iter().map(Tensor::with_grad).collect();
        let error = penalty(operation, &inputs)?.backward().unwrap_err();
        let named = error.to_string().split(':').next().unwrap().to_owned();
        assert!(
            error.kind() == ErrorKind::NoGradient
                && (name.contains(&named) || name == "norm_residual"),
            "{name}: {error}"
        );
        assert!(inputs.iter().all(|input| input.grad().is_none()));
    }
    Ok(())
}

#[test]
fn an_empty_batch_gives_empty_outputs_and_zero_gradients() -> Result<()> {
    let (model, input) =
        (super::network(true, &Rng::new(0))?, Tensor::zeros([0, 3, 6, 6])?.with_grad());
    let output = model.forward(&input)?;
    assert_eq!(output.softmax(1)?.dims(), [0, 5]);
    output.sum()?.backward()?;
    for parameter in model.parameters() {
        assert!(parameter.grad().unwrap().to_values()?.iter().all(|&value| value == 0.0));
    }
    assert_eq!(input.grad().unwrap().dims(), input.dims());
    Ok(())
}

#[test]
fn mistakes_name_the_operation_and_the_shapes() -> Result<()> {
    let (a, b, image) = (Tensor::ones([2, 3])?, Tensor::ones([4, 5])?, Tensor::ones([1, 3, 4, 4])?);
    let (weight, both) = (Tensor::ones([8, 2, 3, 3])?, ["[2, 3]", "[4, 5]"]);
    for (result, name, parts) in [
        (a.add(&b), "add", both),
        (a.matmul(&b), "matmul", both),
        (a.linear(&b, None), "linear", both),
        (a.linear(&a, Some(&b)), "linear", ["[2]", "[4, 5]"]),
        (a.addmm(&a, &b, 1.0, 1.0), "addmm", both),
        (a.mse_loss(&b), "mse_loss", both),
        (a.reshape([4, 5]), "reshape", both),
        (a.expand([4, 5]), "expand", both),
        (a.layer_norm([4, 5], None, None, 1e-5), "layer_norm", both),
        (Tensor::concat([&a, &b], 0), "concat", both),
        (a.mul(&a.to_dtype(DType::Bf16)?), "mul", ["f32 [2, 3]", "bf16 [2, 3]"]),
        (a.slice(1, 2..9), "slice", ["[2, 3]", "2..9"]),
        (a.sum_over([2], false), "sum", ["[2, 3]", "[2]"]),
        (a.cross_entropy(&[0, 7]), "cross_entropy", ["[2, 3]", "7"]),
        (image.conv(&weight, None, &options()), "conv", ["[1, 3, 4, 4]", "[8, 2, 3, 3]"]),
        (
            image.conv_transpose(&weight, None, &options()),
            "conv_transpose",
            ["[1, 3, 4, 4]", "[8, 2, 3, 3]"],
        ),
        (image.max_pool([5, 5]), "max_pool", ["[1, 3, 4, 4]", "5"]),
        (BatchNorm2d::builder(8).build()?.forward(&image), "batch_norm", ["[1, 3, 4, 4]", "8"]),
    ] {
        let text = result.unwrap_err().to_string();
        assert!(
            text.starts_with(&format!("{name}:")) && parts.iter().all(|part| text.contains(part)),
            "{text}"
        );
    }
    Ok(())
}
