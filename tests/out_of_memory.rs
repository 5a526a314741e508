//! Memory runs out at each large allocation in turn. That affects the whole process, so this is one
//! test in a program of its own.
#![cfg(feature = "safetensors")]

use anydnn::autograd::{Backprop, Parameter, Rng, set_buffer_pool_capacity};
use anydnn::nn::{Activation, BatchNorm2d, Conv2d, Layer, MaxPool2d, Module, Sequential};
use anydnn::optim::{AdamW, Checkpoint, Optimizer};
use anydnn::{ErrorKind, Result, Tensor};
use anydnn_testing::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting::new();

/// Runs `work` with more and more memory until it succeeds. No failure may change what `observe` sees.
#[track_caller]
fn starve<T: PartialEq>(observe: impl Fn() -> T, mut work: impl FnMut() -> Result<()>) {
    let before = observe();
    for granted in 0.. {
        ALLOCATOR.grant_large(granted);
        let result = work();
        ALLOCATOR.grant_large(usize::MAX);
        let Err(error) = result else { return assert!(granted > 0, "it needed no memory") };
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        assert!(observe() == before, "it changed something, and then failed with {error}");
    }
}

#[test]
fn running_out_is_an_error_that_changes_nothing() -> Result<()> {
    set_buffer_pool_capacity(0);
    let rng = Rng::new(0);
    let model = Sequential::new()
        .then(Conv2d::builder(64, 64, 3).packed(false).build(&rng)?)
        .then(BatchNorm2d::builder(64).build()?)
        .then(Activation::Relu)
        .then(MaxPool2d::new(2))
        .then(Conv2d::builder(64, 64, 2).build(&rng)?);
    let (parameters, images) = (model.parameters(), rng.normal([4, 64, 22, 22])?);
    let mut optimizer = AdamW::builder(0.1).build(parameters.clone())?;
    let state = Vec::from_iter(optimizer.state().iter().map(|entry| entry.buffer().clone()));
    let contents = || {
        let tensors = parameters.iter().chain(&state).map(Parameter::tensor);
        let tensors = tensors.chain(parameters.iter().filter_map(Parameter::grad));
        Vec::from_iter(tensors.map(|tensor| tensor.to_values().unwrap()))
    };
    starve(contents, || model.forward(&images)?.mean()?.backward());

    // Whatever a user holds cannot be changed in place.
    let _gradients = Vec::from_iter(parameters.iter().map(Parameter::grad));
    let _weights = Vec::from_iter(parameters.iter().map(Parameter::tensor));
    let ([weight, bias], seed) =
        ([0, 1].map(|at| parameters[at].tensor()), rng.normal([64, 64, 3, 3])?);
    starve(contents, || {
        Backprop::new(&(&weight + bias.reshape([64, 1, 1])?)?).seed(&seed).accumulate()
    });
    starve(contents, || optimizer.step());

    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("starved.safetensors");
    std::fs::write(&path, "an earlier checkpoint").unwrap();
    starve(|| std::fs::read(&path).unwrap(), || Checkpoint::new(&model).save(&path));
    optimizer.step()?;
    starve(contents, || Checkpoint::new(&model).load(&path).map(drop));

    let (logits, targets) = (Tensor::zeros([20_000, 2])?, vec![0; 20_000]);
    starve(|| (), || logits.cross_entropy(&targets).and(logits.argmax(1)).map(drop));
    Ok(())
}
