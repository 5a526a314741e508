//! Saving and loading.

use std::path::PathBuf;

use anydnn::autograd::Rng;
use anydnn::nn::{BatchNorm1d, Linear, Module, Sequential};
use anydnn::optim::{AdamW, Checkpoint, Optimizer};
use anydnn::{ErrorKind, Result};
use safetensors::SafeTensors;

use super::training::{separable, step};
use super::{NETWORK, network};
use crate::common::bits;

/// A folder that is removed when it is dropped.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new(name: &str) -> Folder {
        let path = std::env::temp_dir().join(format!("anydnn-{}-{name} é", std::process::id()));
        std::fs::create_dir_all(&path).unwrap();
        Folder(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}

pub fn contents(model: &dyn Module) -> Vec<u32> {
    model
        .state()
        .iter()
        .flat_map(|(_, parameter)| bits(&parameter.tensor().to_values().unwrap()))
        .collect()
}

#[test]
fn a_resumed_run_gives_the_file_of_an_unbroken_one() -> Result<()> {
    let folder = Folder::new("resume");
    let train = |name: &str, seed, packed, end| -> Result<Vec<u8>> {
        let (rng, path) = (Rng::new(seed), folder.0.join(name));
        let model = separable(packed, &rng)?;
        let (mut optimizer, mut first) = (AdamW::builder(0.01).build(model.parameters())?, 0);
        if path.exists() {
            first = Checkpoint::new(&model)
                .optimizer(&mut optimizer)
                .rng(&rng)
                .load(&path)?
                .step()
                .unwrap();
        }
        for _ in first..end {
            step(&model, &mut optimizer, &rng.normal([4, 3, 6, 6])?)?;
            optimizer.set_learning_rate(optimizer.learning_rate() * 0.9);
        }
        Checkpoint::new(&model).optimizer(&mut optimizer).rng(&rng).step(end).save(&path)?;
        Ok(std::fs::read(path).unwrap())
    };
    assert!(train("broken", 0, true, 2)? != train("unbroken", 0, true, 4)?);
    assert!(train("broken", 99, true, 4)? == train("unbroken", 98, false, 4)?);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2);
    Ok(())
}

#[test]
fn several_optimizers_and_streams_each_get_their_own_back() -> Result<()> {
    let folder = Folder::new("several");
    let (path, rngs) = (folder.0.join("model"), [Rng::new(1), Rng::new(2)]);
    let model = Linear::builder(2, 2).build(&rngs[0])?;
    let optimizer = |rate, at: usize| AdamW::builder(rate).build([model.parameters()[at].clone()]);
    let draws = || rngs.each_ref().map(|rng| rng.normal([]).unwrap().item().unwrap());
    let (mut first, mut second) = (optimizer(0.1, 0)?, optimizer(0.2, 1)?);
    Checkpoint::new(&model)
        .optimizer(&mut first)
        .optimizer(&mut second)
        .rng(&rngs[0])
        .rng(&rngs[1])
        .save(&path)?;
    let expected = draws();

    let (mut first, mut second) = (optimizer(0.7, 0)?, optimizer(0.7, 1)?);
    assert!(Checkpoint::new(&model).rng(&rngs[0]).load(&path).is_err());
    Checkpoint::new(&model)
        .optimizer(&mut first)
        .optimizer(&mut second)
        .rng(&rngs[0])
        .rng(&rngs[1])
        .load(&path)?;
    assert_eq!((first.learning_rate(), second.learning_rate(), draws()), (0.1, 0.2, expected));
    Ok(())
}

#[test]
fn a_saved_model_is_pytorchs_state_dict() -> Result<()> {
    let (folder, model) = (Folder::new("names"), network(true, &Rng::new(0))?);
    Checkpoint::new(&model).load_bytes(NETWORK)?;
    Checkpoint::new(&model).save(folder.0.join("model"))?;
    let saved = std::fs::read(folder.0.join("model")).unwrap();
    let theirs = SafeTensors::deserialize(NETWORK).unwrap();
    let version = [("anydnn_format".into(), "1".into())].into();
    assert!(saved == safetensors::serialize(theirs.tensors(), Some(version)).unwrap());
    Ok(())
}

#[test]
fn pytorchs_other_types_load() -> Result<()> {
    let norm = BatchNorm1d::builder(2).build()?;
    Checkpoint::new(&norm).load_bytes(include_bytes!("../../fixtures/mixed_types.safetensors"))?;
    assert_eq!(
        contents(&norm),
        bits(&[0.5, -(2f32.powi(-24)), 1.5, -3.0, 0.25, 1e10, 4.0, 9.0, 12345.0])
    );
    Ok(())
}

/// The file must never be rewritten: it stands for what users have stored.
#[test]
fn format_1_opens() -> Result<()> {
    let rng = Rng::new(0);
    let model = Sequential::new()
        .then(Linear::builder(2, 1).build(&rng)?)
        .then(BatchNorm1d::builder(1).build()?);
    let mut optimizer = AdamW::builder(1.0).build(model.parameters())?;
    let file = include_bytes!("../../fixtures/checkpoint_format_1.safetensors");
    assert_eq!(
        Checkpoint::new(&model).optimizer(&mut optimizer).rng(&rng).load_bytes(file)?.step(),
        Some(7)
    );
    assert_eq!(contents(&model), bits(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]));
    for entry in optimizer.state() {
        let (owner, kind, buffer) = (entry.parameter(), entry.name(), entry.buffer());
        let factor = [("step", 10.0), ("exp_avg", 100.0), ("exp_avg_sq", 1000.0)]
            .iter()
            .find(|entry| entry.0 == kind)
            .unwrap()
            .1;
        assert_eq!(buffer.tensor().to_values()?[0], factor * owner.tensor().to_values()?[0]);
    }
    assert_eq!(optimizer.learning_rate(), 0.125);
    assert_eq!(rng.uniform([2], 0.0, 16_777_216.0)?.to_values()?, [6_991_855.0, 8_998_083.0]);
    Ok(())
}

#[test]
fn a_bad_file_is_named_and_changes_nothing() -> Result<()> {
    let (folder, model) = (Folder::new("bad"), network(true, &Rng::new(0))?);
    let (before, good) = (contents(&model), SafeTensors::deserialize(NETWORK).unwrap());
    let edited = |without: &str, extra: Option<(&str, &str)>, version: &str| {
        let kept = good
            .iter()
            .filter(|(name, _)| *name != without)
            .chain(extra.map(|(name, like)| (name, good.tensor(like).unwrap())));
        safetensors::serialize(
            kept.collect::<Vec<_>>(),
            Some([("anydnn_format".into(), version.into())].into()),
        )
        .unwrap()
    };
    for (bytes, clue) in [
        (NETWORK[..NETWORK.len() - 1].to_vec(), "truncated"),
        (NETWORK[..100].to_vec(), "truncated"),
        (vec![], "truncated"),
        (vec![0xff; 64], "header too large"),
        (edited("8.bias", None, "1"), "a tensor \"8.bias\""),
        (edited("", Some(("stray\n", "8.bias")), "1"), "an extra one, \"stray\\n\""),
        (
            edited("8.weight", Some(("8.weight", "12.bias")), "1"),
            "dims [8] for \"8.weight\", got [5]",
        ),
        (edited("", None, "2"), "newer"),
    ] {
        std::fs::write(folder.0.join("model.st"), bytes).unwrap();
        let error = Checkpoint::new(&model).load(folder.0.join("model.st")).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidFile
                && error.to_string().contains(clue)
                && error.argument().contains("model.st"),
            "{error}"
        );
    }
    let mut optimizer = AdamW::builder(0.01).build(model.parameters())?;
    assert!(
        Checkpoint::new(&model)
            .optimizer(&mut optimizer)
            .load_bytes(NETWORK)
            .unwrap_err()
            .to_string()
            .contains("anydnn/optimizer/")
    );
    let absent = Checkpoint::new(&model).load(folder.0.join("absent")).unwrap_err();
    let cause =
        std::error::Error::source(&absent).unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!((absent.kind(), cause.kind()), (ErrorKind::Io, std::io::ErrorKind::NotFound));
    assert_eq!(Checkpoint::new(&model).save(&folder.0).unwrap_err().kind(), ErrorKind::Io);
    assert!(contents(&model) == before);
    Ok(())
}

/// A process in another container may have the same id.
#[test]
fn a_save_leaves_another_unfinished_one_alone() -> Result<()> {
    let folder = Folder::new("shared");
    let others = Vec::from_iter(
        (0..100).map(|save| folder.0.join(format!(".anydnn-{}-{save}.tmp", std::process::id()))),
    );
    others.iter().for_each(|path| std::fs::write(path, "theirs").unwrap());
    Checkpoint::new(&BatchNorm1d::builder(2).build()?).save(folder.0.join("model"))?;
    assert!(others.iter().all(|path| std::fs::read(path).unwrap() == b"theirs"));
    Ok(())
}

/// A limit on the size of files stands in for a full disk, and its signal for a kill in mid-write.
#[cfg(target_os = "linux")]
#[test]
fn a_save_that_is_cut_short_leaves_the_old_file() -> Result<()> {
    const CHILD: &str = "ANYDNN_TEST_SAVE_TO";
    if let Some(path) = std::env::var_os(CHILD) {
        let error = Checkpoint::new(&Linear::builder(300, 300).build(&Rng::new(1))?)
            .save(path)
            .unwrap_err();
        std::process::exit(if error.kind() == ErrorKind::Io { 42 } else { 1 });
    }
    let folder = Folder::new("cut");
    let path = folder.0.join("model");
    std::fs::write(&path, NETWORK).unwrap();
    for (trap, code) in [("trap '' XFSZ;", Some(42)), ("", None)] {
        let mut child = std::process::Command::new("sh");
        let runner = std::env::var("ANYDNN_TEST_RUNNER").unwrap_or_default();
        child.args([
            "-c",
            &format!(
                "{trap} ulimit -c 0; ulimit -f 64; exec {runner} \"$0\" a_save_that_is_cut_short"
            ),
        ]);
        assert_eq!(
            child
                .arg(std::env::current_exe().unwrap())
                .env(CHILD, &path)
                .output()
                .unwrap()
                .status
                .code(),
            code
        );
        assert!(std::fs::read(&path).unwrap() == NETWORK);
        assert!(code.is_none() || std::fs::read_dir(&folder.0).unwrap().count() == 1);
    }
    Ok(())
}
