//! The files that PyTorch and safetensors write. `scripts/make_state_fixtures.py` made the fixtures.

use std::sync::Arc;

use anydnn::autograd::{Parameter, Rng};
use anydnn::memory::DType;
use anydnn::nn::{BatchNorm1d, GroupNorm, Layer, LayerNorm, Linear, Module, Sequential, Visitor};
use anydnn::optim::Checkpoint;
use anydnn::{ErrorKind, Result, Tensor};
use proptest::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::assert_close;
use super::checkpoint::contents;
use crate::common::{bits, cases};
use crate::strategies::tag;

const SHARED: &[u8] = include_bytes!("../../fixtures/shared.safetensors");

/// A file of f32 tensors, each with its name, dims and values.
fn file(tensors: &[(&str, &[usize], &[f32])], metadata: &[(&str, &str)]) -> Vec<u8> {
    let encode = |values: &[f32]| Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes()));
    let data = Vec::from_iter(tensors.iter().map(|(_, _, values)| encode(values)));
    let views = tensors.iter().zip(&data).map(|(&(name, dims, _), data)| {
        (name, TensorView::new(Dtype::F32, dims.into(), data).unwrap())
    });
    let metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    safetensors::serialize(views, Some(metadata)).unwrap()
}

/// A model that is just named parameters.
struct Named(Vec<(String, Parameter)>);

impl Module for Named {
    fn visit(&self, visitor: &mut Visitor) {
        for (name, parameter) in &self.0 {
            visitor.parameter(name, parameter);
        }
    }
}

/// PyTorch's `track_running_stats=False`: with its mode hidden, the layer always measures the batch.
struct Untracked(BatchNorm1d);

impl Module for Untracked {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", self.0.weight()).parameter("bias", self.0.bias());
    }
}

impl Layer for Untracked {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(input)
    }
}

const WEIGHT: &[f32] = &[1.0, 2.0, 3.0, 4.0];

fn one_layer_twice() -> Result<Sequential> {
    let layer = Linear::builder(2, 2).bias(false).build(&Rng::new(0))?;
    Ok(Sequential::new().then(layer.clone()).then(layer))
}

#[test]
fn a_tied_weight_loads_from_any_of_its_names() -> Result<()> {
    let [first, second] = ["0.weight", "1.weight"].map(|name| (name, &[2, 2][..], WEIGHT));
    for bytes in [
        file(&[first], &[("1.weight", "0.weight")]),
        file(&[first], &[]),
        file(&[second], &[]),
        file(&[first, second], &[]),
        // PyTorch's model had a third name for it.
        file(&[("head", &[2, 2], WEIGHT)], &[("0.weight", "head"), ("1.weight", "head")]),
    ] {
        let model = one_layer_twice()?;
        Checkpoint::new(&model).load_bytes(&bytes)?;
        assert_eq!(model.forward(&Tensor::ones([1, 2])?)?.to_values()?, [17.0, 37.0]);
    }
    Ok(())
}

#[test]
fn a_tied_weight_that_is_missing_or_ambiguous_is_refused() -> Result<()> {
    let (model, first) = (one_layer_twice()?, ("0.weight", &[2, 2][..], WEIGHT));
    let before = contents(&model);
    for (bytes, clue) in [
        (file(&[], &[("0.weight", "1.weight"), ("1.weight", "0.weight")]), "a tensor \"0.weight\""),
        (
            file(&[first, ("1.weight", &[2, 2], &[1.0, 2.0, 3.0, 5.0])], &[]),
            "the same values for \"0.weight\" and \"1.weight\"",
        ),
        (file(&[first, ("1.weight", &[4], WEIGHT)], &[]), "dims [2, 2] for \"1.weight\", got [4]"),
        (file(&[("head", &[4], WEIGHT)], &[("0.weight", "head")]), "got [4] under \"head\""),
    ] {
        let error = Checkpoint::new(&model).load_bytes(&bytes).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidFile && error.to_string().contains(clue),
            "{error}"
        );
    }
    assert_eq!(contents(&model), before);
    Ok(())
}

#[test]
fn long_copies_are_compared_to_their_ends() -> Result<()> {
    let parameter = Parameter::new(&Tensor::zeros([5000])?)?;
    let model = Named(vec![("a".into(), parameter.clone()), ("b".into(), parameter)]);
    let load = |second: &[f32]| {
        let bytes = file(&[("a", &[5000], &[f32::NAN; 5000]), ("b", &[5000], second)], &[]);
        Checkpoint::new(&model).load_bytes(&bytes).is_ok()
    };
    let mut second = [f32::NAN; 5000];
    assert!(load(&second));
    second[4999] = 1.0;
    assert!(!load(&second));
    Ok(())
}

#[test]
fn batch_norm_loads_with_an_old_counter_or_none() -> Result<()> {
    let statistics: [(&str, &[usize], &[f32]); 2] =
        [("running_mean", &[2], &[1.0, 2.0]), ("running_var", &[2], &[4.0, 9.0])];
    let with_counter = |dims: &[usize], values: &[f32]| {
        file(&[statistics[0], statistics[1], ("num_batches_tracked", dims, values)], &[])
    };
    let norm = BatchNorm1d::builder(2).affine(false).build()?;
    norm.eval();
    // Without a counter in the file, the layer keeps its own, as in PyTorch.
    for bytes in [with_counter(&[1], &[7.0]), file(&statistics, &[])] {
        norm.running_mean().set(&Tensor::zeros([2])?)?;
        Checkpoint::new(&norm).load_bytes(&bytes)?;
        let output = norm.forward(&Tensor::from_values([1, 2], &[3.0, 8.0])?)?;
        assert_close(
            &output,
            &Tensor::from_values([1, 2], &[0.999_998_8, 1.999_998_9])?,
            1e-7,
            "y",
        );
        assert_eq!(contents(&norm), bits(&[1.0, 2.0, 4.0, 9.0, 7.0]));
    }
    for bytes in [with_counter(&[2], &[7.0, 7.0]), file(&statistics[..1], &[])] {
        let error = Checkpoint::new(&norm).load_bytes(&bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidFile);
    }
    Ok(())
}

#[test]
fn save_models_file_gives_pytorchs_output_whether_or_not_we_share_too() -> Result<()> {
    let (_, header) = SafeTensors::read_metadata(SHARED).unwrap();
    let expected: Vec<f32> =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["output"]).unwrap();
    let input = Vec::from_iter((0..12).map(|index| (index as f32).sin()));
    let rng = Rng::new(0);
    let linear = || Linear::builder(3, 3).build(&rng);
    let norm = || BatchNorm1d::builder(3).build().map(Arc::new);
    for is_shared in [true, false] {
        let (first_linear, first_norm) = (linear()?, norm()?);
        let model = Sequential::new()
            .then(first_linear.clone())
            .then(first_norm.clone())
            .then(if is_shared { first_linear } else { linear()? })
            .then(if is_shared { first_norm } else { norm()? })
            .then(linear()?)
            .then(BatchNorm1d::builder(3).affine(false).build()?)
            .then(Untracked(BatchNorm1d::builder(3).build()?))
            .then(GroupNorm::builder(1, 3).affine(false).build()?)
            .then(LayerNorm::builder([3]).affine(false).build()?);
        Checkpoint::new(&model).load_bytes(SHARED)?;
        model.eval();
        let output = model.forward(&Tensor::from_values([4, 3], &input)?)?;
        assert_close(&output, &Tensor::from_values([4, 3], &expected)?, 1e-5, "output");
    }
    Ok(())
}

#[test]
fn empty_tensors_load() -> Result<()> {
    let rng = Rng::new(0);
    let model = Sequential::new()
        .then(Linear::builder(2, 0).build(&rng)?)
        .then(Linear::builder(0, 2).build(&rng)?);
    model.parameters()[3].set(&Tensor::ones([2])?)?;
    let bytes = include_bytes!("../../fixtures/empty_tensors.safetensors");
    Checkpoint::new(&model).load_bytes(bytes)?;
    let bias =
        super::stored(&safetensors::SafeTensors::deserialize(bytes).unwrap(), "1.bias").unwrap();
    assert_eq!(model.forward(&Tensor::ones([2])?)?.to_values()?, bias.to_values()?);
    Ok(())
}

#[test]
fn every_8_bit_float_widens_as_in_pytorch() -> Result<()> {
    let types = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"];
    let names = types.iter().flat_map(|name| [name.to_string(), format!("{name}_widened")]);
    let zeros = Tensor::zeros([256])?;
    let model = Named(names.map(|name| (name, Parameter::new(&zeros).unwrap())).collect());
    Checkpoint::new(&model).load_bytes(include_bytes!("../../fixtures/float8.safetensors"))?;
    for [(name, ours), (_, theirs)] in model.0.as_chunks().0 {
        for (ours, theirs) in ours.tensor().to_values()?.iter().zip(theirs.tensor().to_values()?) {
            let is_same = ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan();
            assert!(is_same, "{name}: {ours} is not {theirs}");
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(cases(100))]

    /// Most of these are several tiles.
    #[test]
    fn a_tensor_loads_into_any_layout(
        (dims, tag) in prop::collection::vec(prop_oneof![1..6usize, 6..70usize, 70..6000usize], 1..=4)
            .prop_filter("small", |dims| dims.iter().product::<usize>() < 60_000)
            .prop_flat_map(|dims| (Just(dims.clone()), tag(dims.len()))),
    ) {
        let values = Vec::from_iter((0..dims.iter().product()).map(|index: usize| index as f32));
        let desc = anydnn::memory::MemoryDesc::new(&dims, DType::F32, &tag).unwrap();
        let parameter = Parameter::new(&Tensor::zeros(&dims).unwrap().to_layout(&desc).unwrap()).unwrap();
        let model = Named(vec![("weight".into(), parameter.clone())]);
        Checkpoint::new(&model).load_bytes(&file(&[("weight", &dims, &values)], &[])).unwrap();
        prop_assert_eq!(parameter.tensor().desc().clone(), desc);
        prop_assert!(parameter.tensor().to_values().unwrap() == values);
    }
}
