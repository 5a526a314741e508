//! PyTorch's exports, which `scripts/make_onnx_fixtures.py` wrote: running, training and exporting them again.

use std::collections::BTreeMap;

use anydnn::checkpoint::{Checkpoint, load_tensors_from_bytes};
use anydnn::graph::Model;
use anydnn::memory::DType;
use anydnn::nn::{Layer, Module};
use anydnn::optim::{Optimizer, Sgd};
use anydnn::{ErrorKind, Tensor, onnx};

use super::text::{graph, random};
use super::{Folder, assert_close, fixture, operators};

const NAMES: [&str; 4] = ["images", "transformer", "transformer_dynamo", "recurrent"];

fn exported(name: &str) -> (Model, BTreeMap<String, Tensor>) {
    let model = onnx::load_bytes(&fixture(&format!("{name}.onnx"))).unwrap();
    (model, load_tensors_from_bytes(&fixture(&format!("{name}.safetensors"))).unwrap())
}

fn infer(model: &Model, x: &Tensor) -> Tensor {
    model.run([("x", x)]).unwrap().get("y").unwrap().clone()
}

#[test]
fn results_and_gradients_are_pytorchs() {
    for name in NAMES {
        let (model, expected) = exported(name);
        assert_close(&infer(&model, &expected["x"]), &expected["y"], 1e-5, name);
        let x = expected["x"].with_grad();
        let y = model.forward(&x).unwrap();
        assert_close(&y, &expected["y"], 1e-5, name);
        y.square().unwrap().sum().unwrap().backward().unwrap();
        let mut gradients = BTreeMap::from_iter(
            model.named_parameters().into_iter().map(|(name, weight)| (name, weight.grad())),
        );
        gradients.insert("x".into(), x.grad());
        assert!(expected.len() > 6);
        for (key, gradient) in expected
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix("gradient of ")?, value)))
        {
            assert_close(
                gradients[key].as_ref().unwrap(),
                gradient,
                1e-4,
                &format!("{name}: {key}"),
            );
        }
    }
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
