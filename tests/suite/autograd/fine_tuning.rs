//! Freezing, groups, clipping, schedules and initializers.

use anydnn::autograd::{Rng, no_grad};
use anydnn::memory::DType;
use anydnn::nn::{BatchNorm1d, Fan, Init, Layer, Linear, Module, Sequential};
use anydnn::optim::{Adam, Optimizer, ParameterGroup, Schedule, clip_grad_norm};
use anydnn::{Result, Tensor};

use super::{NETWORK, PYTORCH, assert_close, network, stored};

/// The fixtures' network with a frozen stem, and an optimizer that has a group for the head.
fn set_up() -> Result<(Sequential, Adam)> {
    let model = network(true, &Rng::new(0))?;
    let file = safetensors::SafeTensors::deserialize(NETWORK).unwrap();
    for (name, parameter) in model.state() {
        stored(&file, &name).map_or(Ok(()), |value| parameter.set(&value))?;
    }
    model.set_requires_grad_of("0", false)?;
    let head = model.parameters_of("12")?;
    let body = model.parameters().into_iter().rev().skip(head.len());
    let head = ParameterGroup::new(head).learning_rate(0.02).weight_decay(0.0);
    let optimizer =
        Adam::builder(0.005).weight_decay(0.1).build_groups([ParameterGroup::new(body), head])?;
    Ok((model, optimizer))
}

/// The loss, and the norm of the gradients before clipping.
fn step(model: &Sequential, optimizer: &mut Adam, step: u64) -> Result<[f32; 2]> {
    optimizer.set_learning_rate(Schedule::cosine(0.005, 0.0, 10).warm_up(3).at(step));
    optimizer.zero_grad();
    let images = stored(&PYTORCH, "training/images").unwrap();
    let loss = model.forward(&images)?.cross_entropy(&[0, 1, 2, 3, 4])?;
    loss.backward()?;
    let norm = clip_grad_norm(model.parameters(), 3.0)?;
    optimizer.step()?;
    Ok([loss.item()?, norm])
}

#[test]
fn ten_steps_follow_pytorch() -> Result<()> {
    let (model, mut optimizer) = set_up()?;
    let stem = || model.parameters()[0].tensor().to_values();
    let before = stem()?;
    let steps = (0..10).map(|at| step(&model, &mut optimizer, at)).collect::<Result<Vec<_>>>()?;
    let expected = stored(&PYTORCH, "training/fine_tuning/losses_and_norms").unwrap();
    assert_close(&Tensor::new(steps)?, &expected, 1e-4, "losses and norms");
    assert_eq!(stem()?, before);
    assert!(model.parameters_of("1.weigh").is_err() && model.parameters_of("1")?.len() == 2);
    Ok(())
}

#[cfg(feature = "safetensors")]
#[test]
fn a_resumed_run_gives_the_bits_of_an_unbroken_one() -> Result<()> {
    use super::checkpoint::{Folder, contents};
    use anydnn::checkpoint::Checkpoint;
    let folder = Folder::new("groups");
    let ((model, mut optimizer), path) = (set_up()?, folder.0.join("run"));
    (0..4).try_for_each(|at| step(&model, &mut optimizer, at).map(drop))?;
    Checkpoint::new(&model).optimizer(&mut optimizer).step(4).save(&path)?;
    (4..7).try_for_each(|at| step(&model, &mut optimizer, at).map(drop))?;

    let (resumed, mut optimizer) = set_up()?;
    let first = Checkpoint::new(&resumed).optimizer(&mut optimizer).load(&path)?.step().unwrap();
    (first..7).try_for_each(|at| step(&resumed, &mut optimizer, at).map(drop))?;
    assert!(contents(&resumed) == contents(&model));
    Ok(())
}

#[test]
fn a_tied_weight_is_named_once_and_belongs_to_one_group() -> Result<()> {
    let layer = Linear::builder(2, 2).bias(false).build(&Rng::new(0))?;
    let model =
        Sequential::new().then(layer.clone()).then(layer).then(BatchNorm1d::builder(2).build()?);
    let names = Vec::from_iter(model.named_parameters().into_iter().map(|(name, _)| name));
    assert_eq!(names, ["0.weight", "2.weight", "2.bias"]);
    let groups = [model.parameters_of("0")?, model.parameters_of("1")?].map(ParameterGroup::new);
    assert!(Adam::builder(0.1).build_groups(groups).unwrap_err().to_string().contains("share"));
    Ok(())
}

#[test]
fn schedules_have_their_shapes() {
    let rates = |schedule: Schedule| [0, 1, 2, 4, 9].map(|step| schedule.at(step) as f32);
    assert_eq!(rates(Schedule::step(1.0, 2, 0.5)), [1.0, 1.0, 0.5, 0.25, 0.0625]);
    assert_eq!(rates(Schedule::linear(1.0, 0.2, 4)), [1.0, 0.8, 0.6, 0.2, 0.2]);
    assert_eq!(rates(Schedule::cosine(1.0, 0.2, 4)), [1.0, 0.882_842_7, 0.6, 0.2, 0.2]);
    assert_eq!(rates(Schedule::constant(1.0).warm_up(4)), [0.25, 0.5, 0.75, 1.0, 1.0]);
}

#[test]
fn initializers_have_their_variances() -> Result<()> {
    // The fan-in is 200, and the fan-out 400.
    let (dims, rng) = ([100, 50, 2, 2], Rng::new(0));
    for (init, variance) in [
        (Init::Uniform { low: 1.0, high: 4.0 }, 0.75),
        (Init::Normal { mean: 3.0, std: 0.5 }, 0.25),
        (Init::TruncatedNormal { mean: 0.0, std: 1.0, low: -2.0, high: 2.0 }, 0.7737),
        (Init::XavierUniform { gain: 3.0 }, 0.03),
        (Init::XavierNormal { gain: 3.0 }, 0.03),
        (Init::KaimingUniform { gain: 2.0, mode: Fan::In }, 0.02),
        (Init::KaimingNormal { gain: 2.0, mode: Fan::Out }, 0.01),
    ] {
        let found = init.tensor(dims, &rng)?.var_over([0, 1, 2, 3], 0, false)?.item()?;
        assert!((found / variance - 1.0).abs() < 0.04, "{init:?}: {found}");
    }
    for (dims, transposed) in [([20, 33], 0), ([33, 20], 1)] {
        let rows = Init::Orthogonal { gain: 2.0 }.tensor(dims, &rng)?.transpose(0, transposed)?;
        assert_close(&rows.linear(&rows, None)?, &(Tensor::eye(20)? * 4.0)?, 1e-5, "orthogonal");
    }
    Ok(())
}

#[test]
fn weights_cast_to_bf16_serve_that_type() -> Result<()> {
    let (model, _) = set_up()?;
    model.eval();
    let images = stored(&PYTORCH, "training/images").unwrap();
    let expected = model.forward(&images)?;
    model.cast_weights(DType::Bf16)?;
    assert_eq!(model.parameters_of("12.weight")?[0].tensor().dtype(), DType::Bf16);
    let output = no_grad(|| model.forward(&images.to_dtype(DType::Bf16)?))?;
    assert_close(&output, &expected, 3e-2, "cast");
    assert_close(&no_grad(|| model.forward(&images))?, &expected, 1e-2, "cast, on f32");
    Ok(())
}
