//! What the backward pass does, and what it leaves undone.

use std::sync::Arc;

use anydnn::autograd::{
    Backprop, ConvOptions, Derivative, Parameter, Rng, enable_grad, grad, no_grad, operation,
    profile,
};
use anydnn::nn::{Conv2d, Layer};
use anydnn::optim::{Optimizer, Sgd};
use anydnn::{ErrorKind, Result, Tensor};

use super::count;

fn scalar(value: f32) -> Tensor {
    Tensor::full([], value).unwrap().with_grad()
}

#[test]
fn gradients_accumulate_until_they_are_zeroed() -> Result<()> {
    let x = scalar(3.0);
    (&x * &x)?.backward()?;
    let first = x.grad().unwrap();
    ((&x * x.detach())? + no_grad(|| x.exp())?)?.backward()?;
    assert_eq!((first.item()?, x.grad().unwrap().item()?), (6.0, 9.0));
    x.zero_grad();
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn sums_in_place_leave_the_seed_and_shared_gradients_alone() -> Result<()> {
    let ([a, b], seed) =
        ([(); 2].map(|()| Tensor::zeros([3]).unwrap().with_grad()), Tensor::ones([3])?);
    for _ in 0..2 {
        Backprop::new(&((&a + &b)? + &a)?).seed(&seed).accumulate()?;
    }
    assert_eq!(
        [seed.to_values()?, a.grad().unwrap().to_values()?, b.grad().unwrap().to_values()?],
        [[1.0; 3], [4.0; 3], [2.0; 3]]
    );
    Ok(())
}

#[test]
fn grad_reaches_inner_tensors_and_changes_no_leaf() -> Result<()> {
    let (x, unused) = (scalar(2.0), scalar(0.0));
    let inner = (&x * 5.0)?;
    let output = inner.powf(2.0)?;
    assert_eq!(grad(&output, &[&unused]).unwrap_err().kind(), ErrorKind::NoGradient);
    let gradients = grad(&output, &[&inner, &x, &output])?;
    assert_eq!(gradients.iter().map(Tensor::item).collect::<Result<Vec<_>>>()?, [20.0, 100.0, 1.0]);
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn a_missing_or_wrong_derivative_fails_by_name() -> Result<()> {
    let x = scalar(2.0);
    let wrong_dims = Derivative::new(|_, _| Tensor::ones([2]));
    for derivative in [
        Derivative::none(),
        wrong_dims,
        Derivative::joint(|_, _| Ok(vec![None])),
        Derivative::joint(|_, _| Ok(vec![])),
    ] {
        let output = (operation("round", &[&x], || Ok((x.detach(), derivative)))? + &x)?;
        assert!(
            output.backward().unwrap_err().to_string().starts_with("round:") && x.grad().is_none()
        );
    }
    Ok(())
}

#[test]
fn saved_tensors_are_freed_as_the_pass_goes() -> Result<()> {
    let (x, token) = (scalar(2.0), Arc::new(()));
    let (weak, identity) = (Arc::downgrade(&token), |input: &Tensor, derivative| {
        operation("identity", &[input], || Ok((input.detach(), derivative)))
    });
    let first =
        identity(&x, Derivative::new(move |gradient, _| gradient * weak.strong_count() as f32))?;
    let second = identity(
        &first,
        Derivative::new(move |gradient, _| gradient * Arc::strong_count(&token) as f32),
    )?;
    assert_eq!(Backprop::new(&second).retain_graph().grad(&[&x])?[0].item()?, 1.0);
    assert_eq!(
        grad(&second, &[&x])?[0].item()?,
        0.0,
        "the later operation's token outlived its step"
    );
    assert!(second.backward().unwrap_err().to_string().contains("freed"));
    Ok(())
}

#[test]
fn a_step_between_forward_and_backward_changes_no_gradient() -> Result<()> {
    let (weight, x) =
        (Parameter::new(&Tensor::full([1, 1], 3.0)?)?, Tensor::ones([1])?.with_grad());
    let (output, mut optimizer) =
        (x.linear(&weight.tensor(), None)?, Sgd::builder(1.0).build([weight.clone()])?);
    weight.set_grad(&Tensor::ones([1, 1])?)?;
    optimizer.step()?;
    output.backward()?;
    assert_eq!((x.grad().unwrap().item()?, x.linear(&weight.tensor(), None)?.item()?), (3.0, 2.0));
    Ok(())
}

#[test]
fn a_deep_graph_runs_and_drops_on_a_small_stack() {
    let deep = || {
        let (x, one) = (scalar(1.0), scalar(1.0));
        let chain = || (0..100_000).try_fold(x.clone(), |value, _| value * &one).unwrap();
        drop(chain());
        chain().backward().unwrap();
        (x.grad().unwrap().item().unwrap(), one.grad().unwrap().item().unwrap())
    };
    assert_eq!(
        std::thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap().join().unwrap(),
        (1.0, 100_000.0)
    );
}

#[test]
fn only_needed_gradients_cost_a_kernel() -> Result<()> {
    let rng = Rng::new(0);
    let (first, second) =
        (Conv2d::builder(3, 8, 3).build(&rng)?, Conv2d::builder(8, 8, 3).build(&rng)?);
    let calls = |finish: &dyn Fn(&Tensor) -> Result<()>| {
        let (result, profile) = profile(|| {
            finish(&second.forward(&first.forward(&Tensor::ones([1, 3, 6, 6])?)?)?.sum()?)
        });
        result.map(|()| {
            [
                count(&profile, "convolution backward_data"),
                count(&profile, "convolution backward_weights"),
            ]
        })
    };
    assert_eq!(calls(&Tensor::backward)?, [1, 2]);
    assert_eq!(calls(&|loss| grad(loss, &[&second.weight().tensor()]).map(drop))?, [0, 1]);
    second.weight().set_requires_grad(false);
    second.bias().unwrap().zero_grad();
    assert_eq!(calls(&Tensor::backward)?, [1, 1]);
    assert_eq!(second.bias().unwrap().grad().unwrap().to_values()?, [4.0; 8]);
    Ok(())
}

#[test]
fn a_gradient_penalty_reaches_the_weights() -> Result<()> {
    let (x, weight) = (
        Tensor::from_values([1, 1, 2], &[1.0, -1.0])?.with_grad(),
        Tensor::full([1, 1, 1], 3.0)?.with_grad(),
    );
    let slope = Backprop::new(&x.conv(&weight, None, &ConvOptions::new())?.relu()?.sum()?)
        .create_graph()
        .grad(&[&x])?
        .remove(0);
    (slope.powf(2.0)?.sum()?.sqrt()? - 1.0)?.powf(2.0)?.backward()?;
    assert_eq!((slope.to_values()?, weight.grad().unwrap().item()?), (vec![3.0, 0.0], 4.0));
    Ok(())
}

#[test]
fn the_profile_nests_and_its_trace_is_json() -> Result<()> {
    let (x, weight, bias) =
        (Tensor::ones([128, 20])?, Tensor::ones([30, 20])?, Tensor::ones([30])?);
    let name = "say \"é\"\n\\</script>";
    let (result, profile) = profile(|| {
        let y = x.linear(&weight, Some(&bias))?;
        operation(name, &[], || Ok((y, Derivative::none())))
    });
    result?;
    let events: Vec<_> = profile
        .events()
        .iter()
        .map(|event| (event.name(), event.depth(), event.kernel().is_some()))
        .collect();
    assert_eq!(
        events,
        [
            ("linear", 0, false),
            ("reorder", 1, true),
            ("inner_product forward", 1, true),
            (name, 0, false)
        ]
    );
    assert!(
        profile.to_string().contains("linear [[128,20],[30,20],[30]]")
            && profile.to_string().lines().count() == 5
    );
    let trace: serde_json::Value = serde_json::from_str(&profile.chrome_trace()).unwrap();
    assert_eq!(trace["traceEvents"][3]["name"], name);
    assert_eq!(
        trace["traceEvents"][0]["args"]["shapes"],
        serde_json::json!([[128, 20], [30, 20], [30]])
    );
    Ok(())
}

#[cfg(feature = "rayon")]
#[test]
fn tasks_in_a_pool_keep_their_own_mode_and_share_a_model() {
    use rayon::prelude::*;
    let layer = Conv2d::builder(16, 16, 3).packed(false).build(&Rng::new(0)).unwrap();
    let task = |index: usize| {
        let forward = || layer.forward(&Tensor::ones([2, 16, 22, 22])?)?.sum();
        let loss = if index.is_multiple_of(2) { forward() } else { no_grad(forward) }?;
        assert_eq!(loss.requires_grad(), index.is_multiple_of(2));
        if loss.requires_grad() { loss.backward() } else { Ok(()) }
    };
    crate::common::on_threads(8, || (0..200).into_par_iter().with_max_len(1).try_for_each(task))
        .unwrap();
    assert_eq!(layer.bias().unwrap().grad().unwrap().to_values().unwrap(), [100.0 * 800.0; 16]);
}

#[test]
fn a_number_goes_on_either_side_of_an_operator() -> Result<()> {
    let x = Tensor::full([], 4.0)?;
    let results = [&x + 2.0, 2.0 + &x, &x - 1.0, 1.0 - &x, &x * 3.0, 3.0 * &x, &x / 2.0, 2.0 / &x];
    let values = results.map(|result: Result<Tensor>| result.unwrap().item().unwrap());
    assert_eq!(values, [6.0, 6.0, 3.0, -3.0, 12.0, 12.0, 2.0, 0.5]);
    Ok(())
}

#[test]
fn accumulating_refuses_to_create_a_graph() {
    let x = scalar(2.0);
    let error = Backprop::new(&x.exp().unwrap()).create_graph().accumulate().unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && x.grad().is_none());
}

#[test]
fn a_derivative_can_compute_its_graph_again() -> Result<()> {
    let x = scalar(2.0);
    let saved = x.detach();
    let again = Derivative::new(move |gradient, _| {
        let x = saved.with_grad();
        Ok(Backprop::new(&enable_grad(|| x.powf(3.0))?).seed(gradient).grad(&[&x])?.remove(0))
    });
    operation("cube", &[&x], || Ok((x.powf(3.0)?, again)))?.backward()?;
    assert_eq!(x.grad().unwrap().item()?, 12.0);
    Ok(())
}

#[test]
fn an_empty_parameter_takes_a_step() -> Result<()> {
    let [full, empty] = [3, 0].map(|len| Parameter::new(&Tensor::ones([len]).unwrap()).unwrap());
    Tensor::concat([&full.tensor(), &empty.tensor()], 0)?.powf(2.0)?.sum()?.backward()?;
    let boxed: Box<dyn Optimizer> = Box::new(Sgd::builder(0.25).build([full.clone(), empty])?);
    Optimizer::step(&mut { boxed })?;
    assert_eq!(full.tensor().to_values()?, [0.5; 3]);
    Ok(())
}
