//! The memory that loading a checkpoint takes. It is counted for the whole process, so this is one test
//! in a program of its own.
#![cfg(feature = "safetensors")]

use std::path::Path;

use anydnn::Result;
use anydnn::autograd::Rng;
use anydnn::nn::{Conv2d, Linear, Module, Sequential};
use anydnn::optim::{AdamW, Checkpoint};
use anydnn_testing::Counting;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

#[global_allocator]
static ALLOCATOR: Counting = Counting::new();

#[track_caller]
fn assert_adds_little_more_than(bytes: usize, checkpoint: Checkpoint<'_>, path: &Path) {
    let before = ALLOCATOR.live_bytes();
    ALLOCATOR.take_peak_bytes();
    checkpoint.load(path).unwrap();
    let added = ALLOCATOR.take_peak_bytes() - before;
    assert!(added <= bytes + bytes / 10, "loading {bytes} bytes added {added}");
}

/// Writes ones in f64, which makes the file twice as large as the model.
fn save_wide(model: &dyn Module, path: &Path) {
    let state = model.state();
    let counts = state.iter().map(|(_, parameter)| parameter.desc().element_count());
    let data = 1f64.to_le_bytes().repeat(counts.max().unwrap());
    let views = state.iter().map(|(name, parameter)| {
        let (dims, bytes) = (parameter.desc().dims(), 8 * parameter.desc().element_count());
        (name, TensorView::new(Dtype::F64, dims.into(), &data[..bytes]).unwrap())
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

#[test]
fn a_load_adds_at_most_a_tenth_more_than_what_is_loaded() -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("large.safetensors");
    let rng = Rng::new(0);
    let linear = |inputs, outputs| Linear::builder(inputs, outputs).bias(false).build(&rng);
    let conv = || Conv2d::builder(128, 128, 3).build(&rng);
    let tied = linear(1024, 1024)?;
    for model in [
        (0..8).try_fold(Sequential::new(), |model, _| conv().map(|conv| model.then(conv)))?,
        Sequential::new().then(linear(1024, 1024)?),
        // All its rows are in one block of its layout.
        Sequential::new().then(linear(65_536, 16)?),
        Sequential::new().then(tied.clone()).then(tied),
    ] {
        let parameters = model.parameters();
        let bytes = parameters.iter().map(|parameter| parameter.desc().size_bytes()).sum();
        let mut optimizer = AdamW::builder(0.1).build(parameters)?;
        Checkpoint::new(&model).optimizer(&mut optimizer).save(&path)?;
        // The first load starts the threads.
        Checkpoint::new(&model).load(&path)?;
        assert_adds_little_more_than(bytes, Checkpoint::new(&model), &path);
        let with_moments = Checkpoint::new(&model).optimizer(&mut optimizer);
        assert_adds_little_more_than(3 * bytes, with_moments, &path);
        save_wide(&model, &path);
        assert_adds_little_more_than(bytes, Checkpoint::new(&model), &path);
    }
    std::fs::remove_file(path).unwrap();
    Ok(())
}
