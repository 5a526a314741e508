//! What an optimizer does where the gradient stays zero.

use anydnn::autograd::Parameter;
use anydnn::optim::{AdamW, Optimizer, Sgd};
use anydnn::{Result, Tensor};

/// More than a vector on every instruction set, and a tail.
const LEN: usize = 19;

fn weight() -> Result<Parameter> {
    Parameter::new(&Tensor::ones([LEN])?)
}

/// Takes one step with gradients of many sizes and both signs, and then many with none. Returns the
/// weight, having checked that all the state ended at zero and never was subnormal.
fn decay(optimizer: &mut dyn Optimizer, weight: &Parameter) -> Result<Vec<f32>> {
    let gradient = Vec::from_iter((0..LEN as i32).map(|index| (-0.01f32).powi(index)));
    weight.set_grad(&Tensor::from_values([LEN], &gradient)?)?;
    let buffers = optimizer.state().into_iter().filter(|entry| entry.name() != "step");
    let buffers = Vec::from_iter(buffers.map(|entry| entry.buffer().clone()));
    for step in 0..1500 {
        optimizer.step()?;
        weight.set_grad(&Tensor::zeros([LEN])?)?;
        for tensor in buffers.iter().chain([weight]).map(Parameter::tensor) {
            assert!(!tensor.to_values()?.iter().any(|x| x.is_subnormal()), "{step}: {tensor:?}");
        }
    }
    for buffer in buffers {
        assert_eq!(buffer.tensor().to_values()?, [0.0; LEN]);
    }
    weight.tensor().to_values()
}

#[test]
fn state_and_decaying_weights_reach_zero_without_being_subnormal() -> Result<()> {
    for weight_decay in [0.0, 1.0] {
        let [first, second] = [weight()?, weight()?];
        let adam = AdamW::builder(0.1).betas(0.9, 0.9).weight_decay(weight_decay);
        let sgd = Sgd::builder(0.1).momentum(0.8).weight_decay(weight_decay);
        for weights in [
            decay(&mut adam.build([first.clone()])?, &first)?,
            decay(&mut sgd.build([second.clone()])?, &second)?,
        ] {
            assert!(weights.iter().all(|&x| (x == 0.0) == (weight_decay > 0.0)), "{weights:?}");
        }
    }
    Ok(())
}

#[test]
fn a_tiny_epsilon_does_not_turn_a_dropped_mean_square_into_a_leap() -> Result<()> {
    let weight = weight()?;
    let adam = AdamW::builder(0.01).betas(0.9, 0.9).epsilon(1e-37).weight_decay(0.0);
    let weights = decay(&mut adam.build([weight.clone()])?, &weight)?;
    assert!(weights.iter().all(|x| (x - 1.0).abs() < 0.2), "{weights:?}");
    Ok(())
}

#[test]
fn subnormal_state_from_a_checkpoint_is_gone_after_a_step_and_nan_stays() -> Result<()> {
    let weight = Parameter::new(&Tensor::from_values([2], &[1e-35, 1.0])?)?;
    let optimizers: [Box<dyn Optimizer>; 2] = [
        Box::new(AdamW::builder(0.0).build([weight.clone()])?),
        Box::new(Sgd::builder(0.0).momentum(0.9).build([weight.clone()])?),
    ];
    weight.set_grad(&Tensor::zeros([2])?)?;
    for mut optimizer in optimizers {
        let mut state = optimizer.state();
        state.retain(|entry| entry.name() != "step");
        for entry in &state {
            entry.buffer().set(&Tensor::from_values([2], &[5e-45, f32::NAN])?)?;
        }
        optimizer.step()?;
        for entry in &state {
            let values = entry.buffer().tensor().to_values()?;
            assert!(values[0] == 0.0 && values[1].is_nan(), "{}: {values:?}", entry.name());
        }
        // A weight that does not decay is kept, however small.
        assert_eq!(weight.tensor().to_values()?[0], 1e-35);
    }
    Ok(())
}
