//! Files that were not written for the model.

use anydnn::autograd::Rng;
use anydnn::checkpoint::{Checkpoint, LoadOptions, load_tensors, load_tensors_bytes, save_tensors};
use anydnn::memory::DType;
use anydnn::nn::{Linear, Module, Sequential};
use anydnn::{Result, Tensor};

use super::checkpoint::{Folder, contents};
use super::indexing::LARGE;
use super::{NETWORK, network};

fn model(seed: u64, outputs: usize) -> Result<Sequential> {
    let linear = |inputs, outputs| Linear::builder(inputs, outputs).build(&Rng::new(seed));
    Ok(Sequential::new()
        .then_named("body", linear(37, 70)?)
        .then_named("head", linear(70, outputs)?))
}

#[test]
fn a_map_of_tensors_keeps_its_types_and_bits() -> Result<()> {
    let folder = Folder::new("map");
    let large = Tensor::new(LARGE)?.reshape([2, 2])?.transpose(0, 1)?;
    let noise = Rng::new(0).normal([3, 5, 2])?.to_layout("aBc8b")?;
    let half = noise.to_dtype(DType::Bf16)?;
    let tensors = [("a \"é\"", large), ("b", noise.gt(0.0)?), ("c", half), ("d", noise)];
    save_tensors(tensors.iter().map(|(name, tensor)| (*name, tensor)), folder.0.join("map"))?;
    let loaded = load_tensors(folder.0.join("map"))?;
    assert_eq!(loaded.len(), 4);
    for (name, tensor) in &tensors {
        assert!(
            loaded[*name].dtype() == tensor.dtype() && loaded[*name].eq(tensor)?.all()?,
            "{name}"
        );
    }
    assert_eq!(loaded["a \"é\""].transpose(0, 1)?.to_vec::<i64>()?, LARGE);
    assert!(save_tensors([("b", &loaded["b"]); 2], folder.0.join("map")).is_err());
    assert_eq!(load_tensors(folder.0.join("map"))?.len(), 4);
    Ok(())
}

#[test]
fn tolerant_loading_reports_what_it_passed_over() -> Result<()> {
    let folder = Folder::new("tolerant");
    let (path, trained) = (folder.0.join("model"), model(1, 10)?);
    let mut tensors =
        Vec::from_iter(trained.state().into_iter().map(|(name, value)| (name, value.tensor())));
    tensors[3].0 = "pooler".into();
    tensors[0].1 = tensors[0].1.transpose(0, 1)?;
    save_tensors(tensors.iter().map(|(name, tensor)| (format!("net.{name}"), tensor)), &path)?;

    let fresh = model(2, 3)?;
    let before = contents(&fresh);
    let allowing = |[missing, extra, misshapen]: [bool; 3]| {
        let options =
            LoadOptions::new().strip_prefix("net.").transpose(|name| name.starts_with("body"));
        let options = options.allow_missing(missing).allow_extra(extra).allow_misshapen(misshapen);
        Checkpoint::new(&fresh).load_with(&path, &options)
    };
    for (allowed, name) in [
        ([false, true, true], "head.bias"),
        ([true, false, true], "pooler"),
        ([true, true, false], "head.weight"),
    ] {
        let error = allowing(allowed).unwrap_err().to_string();
        assert!(error.contains(name) && contents(&fresh) == before, "{error}");
    }
    let loaded = allowing([true; 3])?;
    assert_eq!(
        [loaded.missing(), loaded.extra(), loaded.misshapen()].concat(),
        ["head.bias", "net.pooler", "head.weight"]
    );
    let body = 38 * 70;
    assert!(contents(&fresh) == [&contents(&trained)[..body], &before[body..]].concat());

    let merging = LoadOptions::new().rename(|_| "body.bias".into()).allow_missing(true);
    assert!(Checkpoint::new(&fresh).load_with(&path, &merging).is_err());
    Ok(())
}

#[test]
fn shards_load_by_their_index_or_their_folder() -> Result<()> {
    let folder = Folder::new("shards");
    let tensors = Vec::from_iter(load_tensors_bytes(NETWORK)?);
    let mut files = serde_json::Map::new();
    for (number, shard) in tensors.chunks(9).enumerate() {
        let file = format!("model-{number}.safetensors");
        save_tensors(shard.iter().map(|(name, tensor)| (name, tensor)), folder.0.join(&file))?;
        files.extend(shard.iter().map(|(name, _)| (name.clone(), file.clone().into())));
    }
    let index = folder.0.join("model.safetensors.index.json");
    let text =
        serde_json::json!({ "metadata": { "total_size": 1 }, "weight_map": files }).to_string();
    let whole = network(true, &Rng::new(0))?;
    Checkpoint::new(&whole).load_bytes(NETWORK)?;
    let load = |path: &std::path::Path, text: &str| {
        std::fs::write(&index, text).unwrap();
        let model = network(true, &Rng::new(1))?;
        Checkpoint::new(&model).load(path).map(|_| contents(&model))
    };
    assert!(
        load(&index, &text)? == contents(&whole) && load(&folder.0, &text)? == contents(&whole)
    );
    assert_eq!(load_tensors(&folder.0)?.len(), tensors.len());

    for (text, cause) in [
        (text.replace("model-1", "model-7"), "model-7"),
        (text.replace("model-1", "../model-1"), "../model-1"),
        (text.replace("weight_map", "weights"), "weight_map"),
        (text[..40].into(), "index.json"),
    ] {
        let error = load(&index, &text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn other_kinds_of_files_are_named() -> Result<()> {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90868376\n";
    for (bytes, kind) in [
        (&b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0\0\0archive/data.pkl"[..], "pickle"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.\x80\x02M", "pickle"),
        (pointer, "Git LFS"),
        (b"<!DOCTYPE html><html>", "web page"),
    ] {
        for error in [
            load_tensors_bytes(bytes).unwrap_err(),
            Checkpoint::new(&model(0, 1)?).load_bytes(bytes).unwrap_err(),
        ] {
            assert!(error.to_string().contains(kind), "{error}");
        }
    }
    Ok(())
}
