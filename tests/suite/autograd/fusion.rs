//! Fused passes give the results of separate ones, and every gradient.

use anydnn::autograd::{Rng, grad, no_grad, profile};
use anydnn::memory::DType;
use anydnn::nn::{Activation, BatchNorm2d, Conv2d, ConvTranspose2d, Layer, Module};
use anydnn::{Result, Tensor};

use super::{assert_close, count};

/// Reading a tensor computes it, so that nothing can be fused with it.
fn settle(tensor: Tensor, fuses: bool) -> Result<Tensor> {
    if !fuses {
        tensor.view()?;
    }
    Ok(tensor)
}

fn randomized(norm: BatchNorm2d, rng: &Rng) -> Result<BatchNorm2d> {
    for (_, parameter) in norm.state() {
        parameter.set(&rng.uniform(parameter.desc().dims(), 0.5, 1.5)?)?;
    }
    Ok(norm)
}

#[test]
fn training_has_every_gradient_of_the_unfused_graph() -> Result<()> {
    let rng = Rng::new(0);
    let norm = randomized(BatchNorm2d::builder(20).build()?, &rng)?;
    let [x, skip, seed] = [(); 3]
        .map(|()| rng.normal([3, 5, 4, 20]).unwrap().permute([0, 3, 1, 2]).unwrap().with_grad());
    for case in 0..16 {
        let (function, [adds, reuses, evaluates]) =
            ([Activation::Relu, Activation::Silu][case & 1], [2, 4, 8].map(|bit| case & bit > 0));
        if evaluates {
            norm.eval()
        } else {
            norm.train()
        }
        let run = |fuses| {
            let normal = settle(norm.forward(&x)?, fuses)?;
            let sum = settle(if adds { (&skip + &normal)? } else { normal.clone() }, fuses)?;
            let output = sum.activation(function)?;
            let loss = ((if reuses { (&output * &normal)? } else { output.clone() } * &seed)?
                .sum()?
                + skip.sum()?)?;
            let parameters: Vec<Tensor> =
                norm.parameters().iter().map(|parameter| parameter.tensor()).collect();
            grad(&loss, &[&x, &skip, &parameters[0], &parameters[1], &normal])
                .map(|gradients| [gradients, vec![output, normal]].concat())
        };
        run(true)?
            .iter()
            .zip(run(false)?)
            .for_each(|(fused, plain)| assert_close(fused, &plain, 1e-5, &format!("case {case}")));
    }
    let (result, profile) =
        profile(|| norm.forward(&x)?.relu()?.mul(&seed.detach())?.sum()?.backward());
    assert_eq!(
        ["normalization forward", "normalization backward", "eltwise forward", "eltwise backward"]
            .map(|name| count(&profile, name)),
        [1, 1, 0, 0]
    );
    result
}

#[test]
fn inference_folds_the_norm_and_notices_every_change() -> Result<()> {
    let rng = Rng::new(0);
    let layers: [Box<dyn Layer>; 3] = [
        Box::new(Conv2d::builder(20, 20, 3).padding(1).bias(false).build(&rng)?),
        Box::new(Conv2d::builder(20, 20, 3).padding(1).groups(20).bias(false).build(&rng)?),
        Box::new(ConvTranspose2d::builder(20, 20, 3).padding(1).groups(2).bias(false).build(&rng)?),
    ];
    let (norm, x) = (
        randomized(BatchNorm2d::builder(20).build()?, &rng)?,
        rng.normal([2, 6, 6, 20])?.permute([0, 3, 1, 2])?,
    );
    norm.eval();
    for conv in layers {
        let run = |fuses| {
            no_grad(|| {
                (settle(norm.forward(&settle(conv.forward(&x)?, fuses)?)?, fuses)? + &x)?.relu()
            })
        };
        for (name, parameter) in conv.state().into_iter().chain(norm.state()) {
            parameter.set(&(parameter.tensor() * 1.25)?)?;
            assert_close(&run(true)?, &run(false)?, 1e-5, &name);
        }
        let primitives: Vec<String> = profile(|| run(true))
            .1
            .events()
            .iter()
            .filter(|event| event.kernel().is_some())
            .map(|event| event.name().into())
            .collect();
        assert!(
            primitives.len() == 1 && primitives[0].ends_with("convolution forward"),
            "{primitives:?}"
        );

        // A frozen convolution under a norm that learns must not be folded.
        conv.parameters()[0].set_requires_grad(false);
        norm.weight().unwrap().zero_grad();
        norm.forward(&conv.forward(&x)?)?.relu()?.sum()?.backward()?;
        assert!(norm.weight().unwrap().grad().is_some());
    }
    Ok(())
}

#[test]
fn no_deferred_result_is_computed_more_than_twice() -> Result<()> {
    let rng = Rng::new(0);
    let conv = Conv2d::builder(16, 16, 3).padding(1).bias(false).build(&rng)?;
    let norm = randomized(BatchNorm2d::builder(16).build()?, &rng)?;
    norm.eval();
    let x = rng.normal([1, 16, 6, 6])?;
    // How many norms read the convolution, how many sums each norm, and how many activations each.
    for fans in [[1, 0, 11], [11, 0, 1], [1, 11, 1], [3, 3, 3], [1, 1, 1], [11, 11, 0]] {
        for reads_backwards in [false, true] {
            let run = |fuses: bool| {
                let mut all = vec![settle(conv.forward(&x)?, fuses)?];
                for _ in 0..fans[0] {
                    let mut activated = vec![settle(norm.forward(&all[0])?, fuses)?];
                    for _ in 0..fans[1] {
                        activated.push(settle((&activated[0] + &x)?, fuses)?);
                    }
                    for input in activated.iter().rev() {
                        all.push(input.clone());
                        for slope in 0..fans[2] {
                            all.push(input.activation(Activation::LeakyRelu(slope as f32))?);
                        }
                    }
                }
                if reads_backwards {
                    all.reverse();
                }
                all.iter().try_for_each(|tensor| tensor.view().map(drop)).map(|()| all)
            };
            let (fused, profile) = profile(|| no_grad(|| run(true)));
            assert!(count(&profile, "convolution forward") <= 2, "{fans:?}");
            assert!(count(&profile, "normalization forward") <= 2 * fans[0], "{fans:?}");
            for (fused, plain) in fused?.iter().zip(no_grad(|| run(false))?) {
                assert_close(fused, &plain, 1e-5, &format!("{fans:?}"));
            }
        }
    }
    Ok(())
}

#[test]
fn folding_in_bf16_errs_no_more_than_the_separate_layers() -> Result<()> {
    let rng = Rng::new(0);
    for (channels, groups, side) in [(16, 1, 1), (16, 1, 3), (40, 40, 3), (8, 8, 3), (24, 6, 3)] {
        let conv =
            Conv2d::builder(channels, channels, side).groups(groups).bias(false).build(&rng)?;
        // Every filter sums to zero, in bf16 too.
        let len = channels / groups * side * side;
        let mut weights = rng.uniform([channels, len], -8.0, 8.0)?.to_values()?;
        for filter in weights.chunks_mut(len) {
            filter.iter_mut().for_each(|weight| *weight = weight.round() / 16.0);
            filter[0] -= filter.iter().sum::<f32>();
        }
        conv.weight().set(&Tensor::from_values(conv.weight().desc().dims(), &weights)?)?;
        let norm = randomized(BatchNorm2d::builder(channels).build()?, &rng)?;
        norm.eval();
        let x = (rng.normal([2, channels, 9, 9])? + 30.0)?.to_dtype(DType::Bf16)?;
        let skip = rng.normal([2, channels, 10 - side, 10 - side])?.to_dtype(DType::Bf16)?;
        for (adds, function) in
            [(false, None), (false, Some(Activation::Relu)), (true, Some(Activation::Silu))]
        {
            let run = |dtype, fuses| {
                let y = norm.forward(&settle(conv.forward(&x.to_dtype(dtype)?)?, fuses)?)?;
                let y = if adds { (y + skip.to_dtype(dtype)?)? } else { y };
                function.forward(&y)?.to_values()
            };
            let exact = no_grad(|| run(DType::F32, false))?;
            let [folded, separate] = [true, false].map(|fuses| {
                let values = no_grad(|| run(DType::Bf16, fuses)).unwrap();
                values.iter().zip(&exact).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
            });
            assert!(folded <= 2.0 * separate, "{channels} {groups} {side}: {folded}, {separate}");
        }
    }
    Ok(())
}

#[test]
fn one_convolution_is_folded_once_for_each_of_its_norms() -> Result<()> {
    let rng = Rng::new(0);
    let conv = Conv2d::builder(16, 16, 1).bias(false).build(&rng)?;
    let norms = [(); 5].map(|()| BatchNorm2d::builder(16).build().unwrap());
    for norm in &norms {
        // The mean and the variance are the same elements.
        let shared = rng.uniform([16], 0.5, 1.5)?;
        norm.state()[2..4].iter().try_for_each(|(_, buffer)| buffer.set(&shared))?;
        norm.eval();
    }
    let x = rng.normal([1, 4, 4, 16])?.permute([0, 3, 1, 2])?;
    let run = |fuses| {
        let each =
            norms.iter().map(|norm| norm.forward(&settle(conv.forward(&x)?, fuses)?)?.relu());
        no_grad(|| each.collect::<Result<Vec<_>>>())
    };
    run(true)?.iter().zip(run(false)?).for_each(|(a, b)| assert_close(a, &b, 1e-5, "folded"));
    assert_eq!(count(&profile(|| run(true)).1, "reorder"), 0);
    Ok(())
}
