//! Any bytes as a checkpoint: they load, or the model stays as it was.
#![no_main]

use anydnn::autograd::Rng;
use anydnn::nn::{BatchNorm1d, Linear, Module, Sequential};
use anydnn::optim::{AdamW, Checkpoint};

fn check(model: &dyn Module, load: impl FnOnce() -> bool) {
    let contents = || {
        model
            .state()
            .iter()
            .map(|(_, parameter)| parameter.tensor().to_values().unwrap())
            .collect::<Vec<_>>()
    };
    let before = contents();
    assert!(load() || contents() == before);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // These two are the models of the fixtures.
    let (rng, norm) = (Rng::new(0), BatchNorm1d::builder(2).build().unwrap());
    check(&norm, || Checkpoint::new(&norm).load_bytes(bytes).is_ok());
    let model = Sequential::new()
        .then(Linear::builder(2, 1).build(&rng).unwrap())
        .then(BatchNorm1d::builder(1).build().unwrap());
    let mut optimizer = AdamW::builder(1.0).build(model.parameters()).unwrap();
    check(&model, || {
        Checkpoint::new(&model).optimizer(&mut optimizer).rng(&rng).load_bytes(bytes).is_ok()
    });
});
