//! Layers with parameters, against PyTorch's.

use std::sync::LazyLock;

use anydnn::autograd::{AttentionOptions, Backprop, Rng, no_grad, profile};
use anydnn::memory::DType;
use anydnn::nn::{
    Activation, Conv2d, Embedding, Glu, Gru, InstanceNorm, KvCache, Layer, Lstm, Masks, Module,
    MultiheadAttention, PRelu, Pad, PixelShuffle, RmsNorm, Rnn, RotaryEmbedding, Sequential,
    TransformerDecoderLayer, TransformerEncoderLayer, Upsample,
};
use anydnn::primitive::{Causal, Interpolation, PadMode};
use anydnn::{Result, Tensor};
use safetensors::SafeTensors;

use super::operations::index;
use super::{assert_close, count, stored};
use crate::threads::assert_same_bits;

static LAYERS: LazyLock<SafeTensors> = LazyLock::new(|| {
    SafeTensors::deserialize(include_bytes!("../../fixtures/layers.safetensors")).unwrap()
});

/// Gives `layer` PyTorch's parameters, and compares what `call` gives, and all gradients, in both types.
fn check<M: Module>(
    name: &str,
    layer: M,
    call: impl Fn(&M, &[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let fixture = |part: &str| stored(&LAYERS, &format!("{name}/{part}"));
    let prefix = format!("{name}/state/");
    let names = LAYERS.names().into_iter().filter(|name| name.starts_with(&prefix));
    assert_eq!(layer.state().len(), names.count(), "{name}");
    for (key, parameter) in layer.state() {
        parameter.set(&fixture(&format!("state/{key}")).expect(&key))?;
    }
    for (dtype, tolerance) in [(DType::F32, 2e-5), (DType::Bf16, 6e-2)] {
        let inputs = (0..)
            .map_while(|index| fixture(&format!("input{index}")))
            .map(|input| Ok(input.to_dtype(dtype)?.with_grad()))
            .collect::<Result<Vec<_>>>()?;
        let expected = fixture("output").unwrap();
        assert_close(&no_grad(|| call(&layer, &inputs))?, &expected, tolerance, name);
        let output = call(&layer, &inputs)?;
        assert_close(&output, &expected, tolerance, name);
        let seed = fixture("seed").unwrap().to_dtype(output.dtype())?;
        Backprop::new(&output).seed(&seed).accumulate()?;
        // Rounding moves inputs across the corners of ReLU and PReLU.
        let tolerance = if dtype == DType::F32 { tolerance } else { 0.2 };
        for (index, input) in inputs.iter().enumerate() {
            let expected = fixture(&format!("gradient{index}")).unwrap();
            assert_close(&input.grad().unwrap(), &expected, tolerance, name);
        }
        for (key, parameter) in layer.state() {
            let expected = fixture(&format!("gradient/{key}")).unwrap();
            assert_close(
                &parameter.grad().unwrap(),
                &expected,
                tolerance,
                &format!("{name} {key}"),
            );
            parameter.zero_grad();
        }
    }
    Ok(())
}

fn flat<const N: usize>(tensors: [Tensor; N]) -> Result<Tensor> {
    Tensor::concat(&tensors.iter().map(|tensor| tensor.flatten(0)).collect::<Result<Vec<_>>>()?, 0)
}

/// True where a key is later than its query.
fn later(len: usize) -> Result<Tensor> {
    Tensor::ones([len, len])?.to_dtype(DType::Bool)?.triu(1)
}

#[test]
fn recurrent_layers_are_pytorchs() -> Result<()> {
    let rng = &Rng::new(0);
    let lstm = Lstm::builder(3, 5).layers(2).bidirectional(true).batch_first(true).build(rng)?;
    check("lstm", lstm, |lstm, x| {
        let (output, (hidden, cell)) =
            lstm.forward_with(&x[0], Some(&(x[1].clone(), x[2].clone())), Some(&[2, 4, 1]))?;
        flat([output, hidden, cell])
    })?;
    check("gru", Gru::builder(3, 5).layers(2).bidirectional(true).build(rng)?, |gru, x| {
        flat(gru.forward_with(&x[0], Some(&x[1]), None)?.into())
    })?;
    check("gru_unbatched", Gru::builder(3, 4).bias(false).build(rng)?, |gru, x| {
        flat(gru.forward(&x[0])?.into())
    })?;
    check("rnn", Rnn::builder(3, 18).build(rng)?, |rnn, x| flat(rnn.forward(&x[0])?.into()))?;
    check(
        "rnn_relu",
        Rnn::builder(3, 4).layers(2).nonlinearity(Activation::Relu).build(rng)?,
        |rnn, x| flat(rnn.forward(&x[0])?.into()),
    )?;
    check("lstm_cell", Lstm::builder(3, 5).cell_names(true).build(rng)?, |cell, x| {
        flat(cell.step(&x[0], Some(&(x[1].clone(), x[2].clone())))?.into())
    })
}

#[test]
fn attention_layers_are_pytorchs() -> Result<()> {
    let rng = &Rng::new(0);
    let padded = Masks::new().key_padding_mask(&later(5)?.slice(0, 2..4)?);
    let layer = MultiheadAttention::builder(12, 3).batch_first(true).build(rng)?;
    check("self_attention", layer, |layer, x| {
        let x = &x[0];
        flat([
            layer.forward(x, x, x, &padded)?,
            layer.attention_weights(x, x, &padded)?.mean_over([1], false)?,
        ])
    })?;
    let layer = MultiheadAttention::builder(8, 2).key_value_features(3, 5).build(rng)?;
    check("cross_attention", layer, |layer, x| {
        layer.forward(&x[0], &x[1], &x[2], &Masks::new().attn_mask(&x[3]))
    })?;
    for masks in [padded.clone().attn_mask(&later(5)?), padded.clone().is_causal(true)] {
        let layer = TransformerEncoderLayer::builder(8, 2).feedforward(12).dropout(0.0);
        let layer = layer.activation(Activation::GeluErf).batch_first(true).norm_first(true);
        check("encoder", layer.build(rng)?, |layer, x| layer.forward_masked(&x[0], &masks))?;
    }
    let layer = TransformerDecoderLayer::builder(8, 2).feedforward(12).dropout(0.0).build(rng)?;
    check("decoder", layer, |layer, x| {
        layer.forward(&x[0], &x[1], &Masks::new().is_causal(true), &padded)
    })
}

#[test]
fn other_layers_are_pytorchs() -> Result<()> {
    let rng = &Rng::new(0);
    let table = Embedding::builder(5, 7).padding_index(4).build(rng)?;
    assert!(!table.weight().tensor().select(0, 4)?.ne(0.0)?.any()?);
    check("embedding", table, |table, _| table.forward(&index()?))?;
    let model = Sequential::new()
        .then(Conv2d::builder(2, 8, 3).same_padding().padding_mode(PadMode::Circular).build(rng)?)
        .then(InstanceNorm::builder(8).affine(true).build()?)
        .then(PRelu::builder(8).build()?)
        .then(PixelShuffle::new(2))
        .then(Glu::new(1))
        .then(Upsample::by_scale([1.5], Interpolation::Linear))
        .then(Pad::new([1, 0, 2, 1], PadMode::Reflect))
        .then(RmsNorm::builder([13]).epsilon(1e-5).build()?);
    check("image", model, |model, x| model.forward(&x[0]))
}

#[test]
fn a_cache_gives_what_the_whole_sequence_does() -> Result<()> {
    let rng = Rng::new(0);
    let layer =
        TransformerEncoderLayer::builder(24, 3).feedforward(20).batch_first(true).build(&rng)?;
    layer.eval();
    let (input, causal) = (rng.normal([2, 150, 24])?, Masks::new().is_causal(true));
    let whole = layer.forward_masked(&input, &causal)?;
    let mut cache = KvCache::new();
    let extend = |cache: &mut KvCache, input: &Tensor, whole: &Tensor, len| -> Result<()> {
        let steps = cache.len()..cache.len() + len;
        let output =
            no_grad(|| layer.forward_cached(&input.slice(1, steps.clone())?, &causal, cache))?;
        assert_close(&output, &whole.slice(1, steps)?, 1e-5, "cached");
        Ok(())
    };
    [5, 1, 1, 3, 60, 1, 1, 70, 1]
        .into_iter()
        .try_for_each(|len| extend(&mut cache, &input, &whole, len))?;

    // A search goes back, and follows one beam twice. A copy of the cache keeps its own past.
    let (mut copy, beams) = (cache.clone(), Tensor::new([1, 1, 0])?);
    cache.truncate(40);
    cache.select(&beams)?;
    extend(&mut cache, &input.index_select(0, &beams)?, &whole.index_select(0, &beams)?, 2)?;
    extend(&mut copy, &input, &whole, 2)
}

#[test]
fn what_a_cache_gave_does_not_change() -> Result<()> {
    let (mut cache, step) = (KvCache::new(), |value| Tensor::full([1, 1, 1, 2], value));
    cache.append(&step(1.0)?, &step(1.0)?)?;
    let (keys, _) = cache.append(&step(2.0)?, &step(2.0)?)?;
    cache.truncate(1);
    assert_eq!(cache.append(&step(3.0)?, &step(3.0)?)?.0.to_values()?, [1.0, 1.0, 3.0, 3.0]);
    assert_eq!(keys.to_values()?, [1.0, 1.0, 2.0, 2.0]);
    assert_eq!(cache.get()?.unwrap().1.to_values()?, [1.0, 1.0, 3.0, 3.0]);
    assert!(KvCache::new().get()?.is_none());
    assert!(cache.append(&step(3.0)?, &Tensor::ones([1, 1, 1, 3])?).is_err() && cache.len() == 2);
    Ok(())
}

#[test]
fn rotary_scores_depend_on_distances_alone() -> Result<()> {
    let rng = Rng::new(0);
    let (queries, keys) = (rng.normal([2, 3, 8])?, rng.normal([2, 3, 8])?);
    for interleaved in [false, true] {
        let rotary = RotaryEmbedding::new(8, 10_000.0)?.interleaved(interleaved);
        let scores = |query, key| {
            rotary.forward(&queries, query)?.matmul(&rotary.forward(&keys, key)?.transpose(1, 2)?)
        };
        assert_close(&scores(705, 700)?, &scores(5, 0)?, 1e-4, "shifted");
        assert!((scores(5, 0)? - scores(0, 0)?)?.abs()?.max()?.item()? > 0.1);
    }
    let turned =
        RotaryEmbedding::new(4, 100.0)?.forward(&Tensor::new([[1.0, 1.0, 0.0, 0.0]])?, 2)?;
    let expected = Tensor::new([[2f32.cos(), 0.2f32.cos(), 2f32.sin(), 0.2f32.sin()]])?;
    assert_close(&turned, &expected, 1e-6, "angles");
    Ok(())
}

#[test]
fn rotary_angles_broadcast_in_any_layout() -> Result<()> {
    let rng = Rng::new(0);
    let features = rng.normal([3, 5, 70, 38])?;
    for dims in [&[17][..], &[70, 17], &[3, 1, 70, 17], &[5, 1, 17]] {
        let (cos, sin) = (rng.normal(dims)?, rng.normal(dims)?);
        let [x, y, rest] = &features.split(17, 3)?[..] else { unreachable!() };
        let parts = [(x * &cos - (y * &sin)?)?, (y * &cos + (x * &sin)?)?, rest.clone()];
        for tag in ["abcd", "acbd", "dcba"] {
            let turned = features.to_layout(tag)?.rotary(&cos, &sin, false)?;
            assert_close(&turned, &Tensor::concat(&parts, 3)?, 1e-6, tag);
        }
    }
    Ok(())
}

#[test]
fn splitting_and_joining_heads_copies_nothing() -> Result<()> {
    let packed = Rng::new(0).normal([2, 9, 3 * 32])?.with_grad();
    let (result, trace) = profile(|| {
        let heads = packed.reshape([2, 9, 3, 4, 8])?.permute([2, 0, 3, 1, 4])?.unbind(0)?;
        let options = AttentionOptions::new().causal(Causal::UpperLeft);
        let output = heads[0].scaled_dot_product_attention(&heads[1], &heads[2], &options)?;
        output.transpose(1, 2)?.reshape([2, 9, 32])
    });
    assert!(result?.dims() == [2, 9, 32] && count(&trace, "attention") == 1);
    assert_eq!(count(&trace, "reorder"), 0);
    Ok(())
}

#[test]
fn sequence_models_train_to_the_same_bits_on_any_threads() {
    let gradients = || -> Result<Vec<f32>> {
        let rng = Rng::new(0);
        let table = Embedding::builder(50, 64).build(&rng)?;
        let encoder = TransformerEncoderLayer::builder(64, 2).feedforward(96).build(&rng)?;
        let lstm = Lstm::builder(64, 70).layers(2).dropout(0.2).bidirectional(true).build(&rng)?;
        let hidden = encoder.forward(&table.forward(&rng.integers([140, 9], 0..50)?)?)?;
        lstm.forward(&hidden)?.0.cumsum(0)?.topk(3, 2, true)?.0.norm()?.backward()?;
        let parameters = [table.parameters(), encoder.parameters(), lstm.parameters()].concat();
        Ok(parameters
            .iter()
            .flat_map(|weight| weight.grad().unwrap().to_values().unwrap())
            .collect())
    };
    assert_same_bits(|| gradients().unwrap());
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() -> Result<()> {
    let query = Tensor::eye(2)?.with_grad();
    let key = Tensor::new([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])?;
    let value = Tensor::new([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])?;
    let sees = Tensor::new([[true, true, false], [false; 3]])?;
    for mask in [sees.where_(0.0, f32::NEG_INFINITY)?, sees] {
        let output = query.scaled_dot_product_attention(
            &key,
            &value,
            &AttentionOptions::new().mask(&mask),
        )?;
        assert_close(&output, &Tensor::new([[1.6604769, 2.660477], [0.0; 2]])?, 1e-6, "output");
        let gradient = Backprop::new(&output.sum()?).grad(&[&query])?;
        assert_close(
            &gradient[0],
            &Tensor::new([[-0.6255944, 0.6255944], [0.0; 2]])?,
            1e-6,
            "query",
        );
    }
    Ok(())
}

#[test]
fn a_gru_with_no_initial_state_keeps_its_hidden_bias() -> Result<()> {
    let gru = Gru::builder(1, 1).build(&Rng::new(0))?;
    for (name, parameter) in gru.state() {
        let values = match name.as_str() {
            "weight_ih_l0" => [0.5, -0.5, 1.0],
            "weight_hh_l0" => [0.25, 0.75, -1.0],
            "bias_ih_l0" => [0.0; 3],
            _ => [0.0, 0.0, 2.0],
        };
        parameter.set(&Tensor::from_values(parameter.desc().dims(), &values)?)?;
    }
    let (output, _) = gru.forward(&Tensor::new([[1.0], [-1.0]])?)?;
    assert_close(&output, &Tensor::new([[0.6086433], [0.328554]])?, 1e-6, "gru");
    Ok(())
}

#[test]
fn mistakes_say_what_was_wrong() -> Result<()> {
    let rng = &Rng::new(0);
    let (gru, input) = (Gru::builder(3, 4).build(rng)?, Tensor::ones([5, 2, 3])?);
    let attention = MultiheadAttention::builder(3, 1).build(rng)?;
    let mask = Masks::new().key_padding_mask(&later(7)?);
    for (error, part) in [
        (gru.forward(&Tensor::ones([5, 2, 7])?).unwrap_err(), "[5, 2, 7]"),
        (gru.forward_with(&input, Some(&Tensor::ones([2, 4])?), None).unwrap_err(), "[1, 2, 4]"),
        (gru.forward_with(&input, None, Some(&[5, 6])).unwrap_err(), "6"),
        (gru.forward_with(&input, None, Some(&[5])).unwrap_err(), "lengths"),
        (MultiheadAttention::builder(10, 3).build(rng).unwrap_err(), "heads"),
        (attention.forward(&input, &input, &input, &mask).unwrap_err(), "[7, 7]"),
        (Embedding::builder(3, 2).padding_index(3).build(rng).unwrap_err(), "3"),
        (Embedding::builder(3, 2).build(rng)?.forward(&input).unwrap_err(), "i64"),
    ] {
        assert!(error.to_string().contains(part), "{error}");
    }
    Ok(())
}
