//! PyTorch's exports, which `scripts/make_onnx_fixtures.py` wrote: running, training and exporting them again.

use std::collections::BTreeMap;

use anydnn::checkpoint::{Checkpoint, load_tensors_bytes};
use anydnn::graph::{Model, Tracer};
use anydnn::memory::DType;
use anydnn::nn::{Layer, Module};
use anydnn::optim::{Optimizer, Sgd};
use anydnn::{ErrorKind, Tensor, onnx};

use super::text::{graph, random};
use super::{Folder, assert_close, fixture, operators};

const NAMES: [&str; 4] = ["images", "transformer", "transformer_dynamo", "recurrent"];

fn exported(name: &str) -> (Model, BTreeMap<String, Tensor>) {
    let model = onnx::load_bytes(&fixture(&format!("{name}.onnx"))).unwrap();
    (model, load_tensors_bytes(&fixture(&format!("{name}.safetensors"))).unwrap())
}

fn infer(model: &Model, x: &Tensor) -> Tensor {
    model.run([("x", x)]).unwrap().get("y").unwrap().clone()
}

/// Gives the number of gradients that it compared.
fn check_gradients(
    model: &Model,
    expected: &BTreeMap<String, Tensor>,
    tolerance: f32,
    name: &str,
) -> usize {
    assert_close(&infer(model, &expected["x"]), &expected["y"], 1e-5, name);
    let x = expected["x"].with_grad();
    let y = model.forward(&x).unwrap();
    assert_close(&y, &expected["y"], 1e-5, name);
    y.square().unwrap().sum().unwrap().backward().unwrap();
    let mut gradients = BTreeMap::from_iter(
        model.named_parameters().into_iter().map(|(name, weight)| (name, weight.grad())),
    );
    gradients.insert("x".into(), x.grad());
    let expected = Vec::from_iter(
        expected.iter().filter_map(|(key, value)| Some((key.strip_prefix("gradient of ")?, value))),
    );
    for &(key, gradient) in &expected {
        assert_close(
            gradients[key].as_ref().unwrap(),
            gradient,
            tolerance,
            &format!("{name}: {key}"),
        );
    }
    expected.len()
}

#[test]
fn an_imported_model_can_be_traced_with_a_layer_after_it() {
    for name in NAMES {
        let (model, expected) = exported(name);
        let x = &expected["x"];
        let tracer = Tracer::new(&model).input("x", x).dynamic_axis("x", 0, "batch");
        let traced = tracer.trace(|x| Ok([("y", model.forward(&x[0])?.tanh()?)])).expect(name);
        let imported = onnx::load_bytes(&onnx::to_bytes(&traced).unwrap()).unwrap();
        let larger = random("x", &[&[7], &x.dims()[1..]].concat());
        assert_close(
            &infer(&imported, &larger),
            &infer(&model, &larger).tanh().unwrap(),
            1e-5,
            name,
        );
    }
}

#[test]
fn a_traced_lookup_counts_negative_indices_from_the_end() {
    let ids = Tensor::new([1i64, 2]).unwrap();
    let model = graph("a = Reshape(x, [1,2]); y = Gather([1.0,2.0,3.0], a)")
        .given("x", ids.clone())
        .load()
        .unwrap();
    let traced = Tracer::new(&model).input("x", &ids).trace(|x| Ok([("y", model.forward(&x[0])?)]));
    let found = traced.unwrap().forward(&Tensor::new([-1i64, 0]).unwrap()).unwrap();
    assert_eq!(found.to_values().unwrap(), [3.0, 1.0]);
}

#[test]
fn a_model_can_end_at_an_inner_value() {
    let text = graph("a = Mul(x, v); large = Greater(a, 0.0); y = Add(a, w)");
    let model = text.input("x", &[3]).weight("v", &[3]).weight("w", &[3]).load().unwrap();
    let x = random("x", &[3]);
    let cut = |names: &[&str]| model.with_outputs(names, [("x", &x)]);
    let body = onnx::load_bytes(&onnx::to_bytes(&cut(&["a", "large"]).unwrap()).unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(body.outputs().iter().map(ToString::to_string)),
        ["a: f32 [?]", "large: bool [?]"]
    );
    assert_eq!(Vec::from_iter(body.state().into_iter().map(|(name, _)| name)), ["0.0", "v"]);
    assert_close(&body.forward(&x).unwrap(), &(&x * &random("v", &[3])).unwrap(), 0.0, "a");
    for names in [&["b"][..], &["a", "a"], &["x"], &[]] {
        assert_eq!(cut(names).unwrap_err().kind(), ErrorKind::InvalidArgument, "{names:?}");
    }
}

#[test]
fn results_and_gradients_are_pytorchs() {
    for name in NAMES {
        let (model, expected) = exported(name);
        assert!(check_gradients(&model, &expected, 1e-4, name) > 4);
    }
}

#[test]
#[ignore = "`scripts/check_onnx_gradients.py` writes the model and runs this"]
fn a_large_models_gradients_are_pytorchs() {
    let path = std::path::PathBuf::from(std::env::var_os("ANYDNN_MODEL").unwrap());
    let model = onnx::load(&path).unwrap();
    let expected = anydnn::checkpoint::load_tensors(path.with_extension("safetensors")).unwrap();
    let count = check_gradients(&model, &expected, 1e-4, "large");
    assert_eq!(count, model.parameters().len() + 1);
    println!("{count} gradients agree");
}

#[test]
fn both_exporters_transformers_fuse_alike() {
    for name in ["transformer", "transformer_dynamo"] {
        let operators = operators(&exported(name).0);
        assert!(
            ["Normalization", "FusedAttention+", "Linear+Add+Gelu", "Linear+Add+Add"]
                .iter()
                .all(|part| operators.contains(part)),
            "{operators}"
        );
        assert!(
            !["Shape", "Softmax", "Erf", "Trilu", "Concat"]
                .iter()
                .any(|part| operators.contains(part)),
            "{operators}"
        );
    }
}

#[test]
fn a_model_is_fine_tuned_checkpointed_and_exported_again() {
    let (model, data) = exported("images");
    let x = &data["x"];
    model.set_requires_grad_of("stem", false).unwrap();
    let frozen = model.parameters_of("stem").unwrap()[0].tensor();
    assert!(model.named_parameters().iter().all(|(name, _)| !name.contains("running")));
    let loss = |y: Tensor| y.square().unwrap().mean().unwrap();
    let before = loss(infer(&model, x)).item().unwrap();
    let mut optimizer = Sgd::builder(0.02).build(model.parameters()).unwrap();
    for _ in 0..10 {
        optimizer.zero_grad();
        loss(model.forward(x).unwrap()).backward().unwrap();
        optimizer.step().unwrap();
    }
    let trained = infer(&model, x);
    assert!(loss(trained.clone()).item().unwrap() < 0.5 * before);
    assert_close(&model.parameters_of("stem").unwrap()[0].tensor(), &frozen, 0.0, "frozen");

    let folder = Folder::new("fine-tuned");
    Checkpoint::new(&model).save(folder.0.join("checkpoint")).unwrap();
    let (fresh, _) = exported("images");
    assert_close(&infer(&fresh, x), &data["y"], 1e-5, "before loading");
    Checkpoint::new(&fresh).load(folder.0.join("checkpoint")).unwrap();
    assert_close(&infer(&fresh, x), &trained, 0.0, "checkpoint");

    onnx::save(&model, folder.0.join("model.onnx")).unwrap();
    let again = onnx::load(folder.0.join("model.onnx")).unwrap();
    assert_eq!((again.inputs(), again.outputs()), (model.inputs(), model.outputs()));
    assert_close(&infer(&again, x), &trained, 0.0, "export");
}

#[test]
fn every_export_loads_again_and_is_then_written_the_same() {
    let body = graph("more = Identity(goes_on); next = Mul(so_far, w)")
        .outputs(&["more", "next"])
        .weight("w", &[2]);
    let body = body
        .given("_step", Tensor::new(0).unwrap())
        .given("goes_on", Tensor::new(true).unwrap())
        .input("so_far", &[2]);
    let with_loop = graph("y = Loop(3, , x) body=@body").inner("body", body).input("x", &[2]);
    let expected = (random("x", &[2]) * random("w", &[2]).powf(3.0)).unwrap();
    let looping = (
        with_loop.load().unwrap(),
        BTreeMap::from([("x".into(), random("x", &[2])), ("y".into(), expected)]),
    );
    for (model, data) in NAMES.map(exported).into_iter().chain([looping]) {
        let bytes = onnx::to_bytes(&model).unwrap();
        let again = onnx::load_bytes(&bytes).unwrap();
        assert_close(&infer(&again, &data["x"]), &data["y"], 1e-5, "exported again");
        assert!(onnx::to_bytes(&again).unwrap() == bytes);
    }
}

#[test]
fn narrow_weights_give_nearly_the_same() {
    let (model, data) = exported("transformer_dynamo");
    model.cast_weights(DType::F16).unwrap();
    assert_close(&infer(&model, &data["x"]), &data["y"], 1e-2, "f16");
    assert_close(
        &infer(&onnx::load_bytes(&onnx::to_bytes(&model).unwrap()).unwrap(), &data["x"]),
        &data["y"],
        1e-2,
        "its export",
    );
}

#[test]
fn inputs_are_checked_by_name() {
    let (model, data) = exported("images");
    let x = &data["x"];
    assert_eq!(model.inputs()[0].to_string(), "x: f32 [size0, 3, size2, size3]");
    let integers = x.to_dtype(DType::I64).unwrap();
    for (inputs, kind, part) in [
        (vec![], ErrorKind::InvalidArgument, "x: f32"),
        (vec![("image", x)], ErrorKind::InvalidArgument, "\"image\""),
        (vec![("x", x), ("x", x)], ErrorKind::InvalidArgument, "two"),
        (vec![("x", &data["y"])], ErrorKind::ShapeMismatch, "[size0, 3, size2, size3]"),
        (vec![("x", &integers)], ErrorKind::TypeMismatch, "i64"),
    ] {
        let error = model.run(inputs).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
    }
    let bytes = graph("y = Cast(x) to=1")
        .given("x", Tensor::new(0).unwrap().to_dtype(DType::U8).unwrap())
        .load()
        .unwrap();
    assert_eq!(infer(&bytes, &Tensor::new(255).unwrap()).item().unwrap(), 255.0);
    assert!(bytes.run([("x", &Tensor::new(256).unwrap())]).is_err());
}

#[test]
fn many_callers_with_changing_sizes_get_what_one_would() {
    let (model, _) = exported("transformer");
    let inputs = Vec::from_iter((1..40).map(|length| random("x", &[1 + length % 3, length, 16])));
    let expected = Vec::from_iter(inputs.iter().map(|x| infer(&model, x)));
    std::thread::scope(|scope| {
        for caller in 0..16 {
            let calls = inputs.iter().zip(&expected).cycle().step_by(caller + 1).take(60);
            let model = &model;
            scope.spawn(move || {
                crate::common::on_threads(1 + caller % 4 * 3, || {
                    calls.for_each(|(x, y)| assert_close(&infer(model, x), y, 0.0, "a caller"))
                })
            });
        }
    });
}

#[test]
fn a_branch_that_is_never_taken_need_not_be_computable() {
    let text = graph("y = If(is_one) then_branch=@squeeze else_branch=@keep")
        .inner("squeeze", graph("z = Squeeze(w, [0])"))
        .inner("keep", graph("z = Identity(w)"))
        .weight("w", &[2]);
    let run = |is_one: bool| text.clone().given("is_one", Tensor::new(is_one).unwrap()).run();
    assert_close(&run(false).unwrap()[0], &random("w", &[2]), 0.0, "kept");
    assert!(run(true).is_err());
}

#[test]
fn the_names_of_an_inputs_axes_mean_nothing_to_the_graph() {
    let x = Tensor::new([[1.0, 2.0], [3.0, 4.0]]).unwrap().with_names(["a", "b"]).unwrap();
    let outputs = graph("t = Transpose(x); y = Add(x, t)").given("x", x).run().unwrap();
    assert_eq!(outputs[0].to_values().unwrap(), [2.0, 5.0, 5.0, 8.0]);
}

#[test]
fn an_empty_vector_joins_anything_and_powers_of_integers_are_exact() {
    let joined = graph("y = Concat(none, x) axis=-2").input("none", &[0]).input("x", &[2, 3]);
    assert_close(&joined.run().unwrap()[0], &random("x", &[2, 3]), 0.0, "joined");
    let power = graph("y = Pow(x, 2.0)").given("x", Tensor::new([4097i64]).unwrap());
    assert_eq!(power.run().unwrap()[0].to_vec::<i64>().unwrap(), [16_785_409]);
    let powers = graph("y = Pow(x, [11.0,2.0])").given("x", Tensor::new([7i64, 12345]).unwrap());
    assert_eq!(powers.run().unwrap()[0].to_vec::<i64>().unwrap(), [1_977_326_743, 152_399_025]);
}

#[test]
fn the_nearest_sample_follows_the_rule_for_ties() {
    for (mode, bias) in [("round_prefer_floor", 1), ("round_prefer_ceil", 0)] {
        for (input, output) in
            (2..32i64).flat_map(|input| (2..32i64).map(move |output| (input, output)))
        {
            let line = format!("y = Resize(x, , , [{output}]) nearest_mode='{mode}'");
            let x = Tensor::new(Vec::from_iter((0..input).map(|index| index as f32))).unwrap();
            // The position plus a half is `(2 index + 1) input / (2 output)`.
            let nearest = |index| (((2 * index + 1) * input - bias) / (2 * output)) as f32;
            let resized = graph(&line).given("x", x).run().unwrap()[0].to_values().unwrap();
            assert_eq!(resized, Vec::from_iter((0..output).map(nearest)), "{line} of {input}");
        }
    }
}

#[test]
fn gradients_at_zero_are_pytorchs() {
    for (line, expected) in
        [("y = LpPool(x) kernel_shape=[2]", 0.0), ("y = Mod(x, 3.0) fmod=1", 1.0)]
    {
        let x = Tensor::zeros([1, 1, 2]).unwrap().with_grad();
        let model = graph(line).given("x", x.clone()).load().unwrap();
        model.forward(&x).unwrap().sum().unwrap().backward().unwrap();
        assert_eq!(x.grad().unwrap().to_values().unwrap(), [expected; 2], "{line}");
    }
}
