//! Whole training steps.

use anydnn::autograd::{Rng, no_grad, profile};
use anydnn::memory::DType;
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Dropout, Flatten, Layer, Linear, Module,
    Sequential,
};
use anydnn::optim::{AdamW, Optimizer, Sgd};
use anydnn::{Result, Tensor};

use super::{NETWORK, PYTORCH, assert_close, count, network, stored};
use crate::threads::assert_same_bits;

pub fn step(model: &dyn Layer, optimizer: &mut dyn Optimizer, images: &Tensor) -> Result<f32> {
    optimizer.zero_grad();
    let loss = model.forward(images)?.cross_entropy(&Vec::from_iter(0..images.dims()[0]))?;
    loss.backward()?;
    optimizer.step()?;
    loss.item()
}

pub fn separable(packed: bool, rng: &Rng) -> Result<Sequential> {
    let mut model = Sequential::new();
    for (inputs, outputs, kernel, groups) in
        [(3, 32, 3, 1), (32, 32, 3, 32), (32, 40, 1, 1), (40, 40, 5, 40), (40, 32, 3, 1)]
    {
        let conv = Conv2d::builder(inputs, outputs, kernel)
            .padding(kernel / 2)
            .groups(groups)
            .bias(false)
            .packed(packed);
        model = model
            .then(conv.build(rng)?)
            .then(BatchNorm2d::builder(outputs).build()?)
            .then(Activation::Clip(0.0, 6.0));
    }
    Ok(model
        .then(Dropout::new(0.1, rng))
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
        .then(Linear::builder(32, 10).packed(packed).build(rng)?))
}

#[test]
fn ten_steps_follow_pytorch() -> Result<()> {
    for name in ["sgd", "nesterov", "adamw"] {
        for (packed, dtype, tolerance) in [
            (true, DType::F32, 1e-4),
            (false, DType::F32, 1e-4),
            (true, DType::Bf16, 5e-2),
            (true, DType::F16, 2e-2),
        ] {
            let model = network(packed, &Rng::new(0))?;
            for (name, parameter) in model.state() {
                stored(&safetensors::SafeTensors::deserialize(NETWORK).unwrap(), &name)
                    .map_or(Ok(()), |value| parameter.set(&value))?;
            }
            let mut optimizer: Box<dyn Optimizer> = match name {
                "sgd" => Box::new(
                    Sgd::builder(0.02)
                        .momentum(0.9)
                        .weight_decay(0.01)
                        .build(model.parameters())?,
                ),
                "nesterov" => Box::new(
                    Sgd::builder(0.02).momentum(0.9).nesterov(true).build(model.parameters())?,
                ),
                _ => Box::new(AdamW::builder(0.005).build(model.parameters())?),
            };
            let fixture = |part: &str| stored(&PYTORCH, &format!("training/{part}")).unwrap();
            let images = fixture("images").to_dtype(dtype)?;
            for right in fixture(&format!("{name}/losses")).to_values()? {
                let loss = step(&model, optimizer.as_mut(), &images)?;
                assert!((loss - right).abs() < tolerance, "{name}, {dtype}: {loss} is not {right}");
            }
            model.eval();
            assert_close(
                &no_grad(|| model.forward(&images))?,
                &fixture(&format!("{name}/output")),
                2.0 * tolerance,
                name,
            );
        }
    }
    Ok(())
}

#[test]
fn no_activation_is_reordered_and_weights_are_repacked_at_most_once() -> Result<()> {
    const BATCH: usize = 7;
    for (packed, dtype) in [(true, DType::F32), (false, DType::F32), (true, DType::Bf16)] {
        let rng = Rng::new(0);
        let (model, images) =
            (separable(packed, &rng)?, rng.normal([BATCH, 3, 12, 12])?.to_dtype(dtype)?);
        let mut optimizer = Sgd::builder(0.1).momentum(0.9).build(model.parameters())?;
        let layouts = || {
            model
                .parameters()
                .iter()
                .map(|parameter| parameter.tensor().desc().clone())
                .collect::<Vec<_>>()
        };
        let before = layouts();
        let (result, trace) = profile(|| step(&model, &mut optimizer, &images));
        result?;
        let reordered: Vec<&Vec<usize>> = trace
            .events()
            .iter()
            .filter(|event| event.name() == "reorder")
            .map(|event| &event.shapes()[0])
            .collect();
        let is_inner_activation =
            |dims: &[usize]| dims[0] == BATCH && dims != images.dims() && dims != [BATCH, 10];
        assert!(
            reordered.contains(&&images.dims().to_vec())
                && !reordered.iter().any(|dims| is_inner_activation(dims)),
            "{reordered:?}"
        );
        assert!(
            model
                .parameters()
                .iter()
                .all(|parameter| parameter.grad().unwrap().desc() == parameter.desc())
        );
        assert_eq!(layouts(), before);
        assert_eq!(before[3].tag(), if packed { "Abcd16a" } else { "abcd" });

        // Until the weights change again, the only reorders are of the input, the logits and gradients.
        let images = images.to_layout("nhwc")?;
        let pass = || profile(|| model.forward(&images)).1;
        assert!(count(&pass(), "reorder") <= 6 && count(&pass(), "reorder") == 0);
    }
    Ok(())
}

#[test]
fn training_gives_the_same_bits_on_any_threads() {
    for dtype in [DType::F32, DType::Bf16] {
        let train = || -> Result<Vec<f32>> {
            let rng = Rng::new(0);
            let (model, images) =
                (separable(true, &rng)?, rng.normal([6, 3, 24, 24])?.to_dtype(dtype)?);
            let mut optimizer = AdamW::builder(0.01).build(model.parameters())?;
            (0..2).try_for_each(|_| step(&model, &mut optimizer, &images).map(drop))?;
            Ok(model
                .state()
                .iter()
                .flat_map(|(_, parameter)| parameter.tensor().to_values().unwrap())
                .collect())
        };
        assert_same_bits(|| train().unwrap());
    }
}

#[test]
fn dropout_and_initialization_have_their_distributions() -> Result<()> {
    let (rng, x) = (Rng::new(3), Tensor::ones([20_000])?.with_grad());
    let y = x.dropout(0.75, &rng)?;
    y.sum()?.backward()?;
    assert!((y.mean()?.item()? - 1.0).abs() < 0.05 && y.max_over([0], false)?.item()? == 4.0);
    assert_eq!(x.grad().unwrap().to_values()?, y.to_values()?);
    assert!(x.dropout(1.0, &rng)?.sum()?.item()? == 0.0 && x.dropout(1.5, &rng).is_err());

    let (noise, weight) =
        (rng.normal([20_000])?, Conv2d::builder(25, 80, 2).build(&rng)?.weight().tensor());
    assert!(
        noise.mean()?.item()?.abs() < 0.03 && (noise.powf(2.0)?.mean()?.item()? - 1.0).abs() < 0.04
    );
    assert!(
        (0.099..=0.1).contains(&weight.abs()?.max_over([0, 1, 2, 3], false)?.item()?)
            && weight.mean()?.item()?.abs() < 0.003
    );
    Ok(())
}

#[test]
fn options_that_would_ruin_a_model_are_refused() {
    let (norm, rng) = (|| BatchNorm2d::builder(2), Rng::new(0));
    for (error, argument) in [
        (norm().momentum(f32::NAN).build().unwrap_err(), "momentum"),
        (norm().momentum(1.5).build().unwrap_err(), "momentum"),
        (norm().epsilon(-1.0).build().unwrap_err(), "epsilon"),
        (rng.uniform([1], 1.0, 0.0).unwrap_err(), "bounds"),
        (rng.uniform([1], 0.0, f32::INFINITY).unwrap_err(), "bounds"),
    ] {
        assert_eq!(
            (error.kind(), error.argument()),
            (anydnn::ErrorKind::InvalidArgument, argument)
        );
    }
}
