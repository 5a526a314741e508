//! Fused passes give the results of separate ones, and every gradient.

use anydnn::autograd::{Rng, grad, no_grad, profile};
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
