//! Every operation against PyTorch, and against finite differences.

use anydnn::autograd::{Backprop, ConvOptions, Rng};
use anydnn::memory::DType;
use anydnn::nn::{BatchNorm2d, Layer, Module};
use anydnn::{ErrorKind, Result, Tensor};

use super::operations::{FIRST_ORDER, Operation, SECOND_ORDER, all};
use super::{PYTORCH, assert_close, stored};

fn fixture(name: &str, part: &str) -> Tensor {
    stored(&PYTORCH, &format!("{name}/{part}")).unwrap()
}

pub fn inputs(name: &str) -> Vec<Tensor> {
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
fn narrow_floats_are_close_and_gradients_keep_their_type() -> Result<()> {
    [DType::Bf16, DType::F16].into_iter().try_for_each(check_narrow)
}

fn check_narrow(dtype: DType) -> Result<()> {
    // Rounding makes ties, and moves inputs across corners.
    let is_smooth = |name: &str| {
        !["max", "min", "clip", "hard_", "round", "l1_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    for ((name, operation), mixed) in
        all().filter(|case| is_smooth(case.0)).flat_map(|case| [(case, false), (case, true)])
    {
        let keeps_f32 = name.starts_with("group_norm")
            || ["layer_norm", "rms_norm", "instance_norm"].contains(&name)
            || mixed && (name.starts_with("conv") || name.starts_with("linear"));
        let cast = |(index, input): (usize, &Tensor)| {
            Ok(input.to_dtype(if index > 0 && keeps_f32 { DType::F32 } else { dtype })?.with_grad())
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
        assert!(error.kind() == ErrorKind::NoGradient && name.contains(&named), "{name}: {error}");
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
        (image.conv(&weight, None, &ConvOptions::new()), "conv", ["[1, 3, 4, 4]", "[8, 2, 3, 3]"]),
        (
            image.conv_transpose(&weight, None, &ConvOptions::new()),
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
