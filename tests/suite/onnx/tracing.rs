//! Traced models against the code that they came from, and what tracing refuses.
//!
//! If `ANYDNN_TRACED_MODELS` names a folder, each model goes there with a case, for `scripts/check_onnx_export.py`.

mod operations;

use std::path::Path;
use std::{env, fs, thread};

use anydnn::autograd::{Derivative, Parameter, Rng, no_grad, operation, profile};
use anydnn::graph::{Model, Tracer};
use anydnn::nn::{self, Activation, Layer, Masks, Module, Sequential, Visitor};
use anydnn::{Result, Tensor, onnx};
use serde_json::json;

fn normal(dims: impl AsRef<[usize]>) -> Tensor {
    Rng::new(7).normal(dims).unwrap()
}

#[track_caller]
fn assert_close(name: &str, found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dims(), found.dtype()), (expected.dims(), expected.dtype()), "{name}");
    for (a, b) in found.to_values().unwrap().into_iter().zip(expected.to_values().unwrap()) {
        assert!((a - b).abs() <= tolerance(name) * (1.0 + b.abs()), "{name}: {a} is not {b}");
    }
}

fn tolerance(name: &str) -> f32 {
    if name.contains("f16") { 0.05 } else { 1e-4 }
}

/// Traces `forward`, and compares the model with it on each of `cases`, also after a trip through a file.
fn check(
    name: &str,
    tracer: &Tracer,
    cases: &[Vec<Tensor>],
    forward: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Model> {
    let numbered = |(index, output)| (format!("y{index}"), output);
    let model =
        tracer.trace(|inputs| Ok(forward(inputs)?.into_iter().enumerate().map(numbered)))?;
    let bytes = onnx::to_bytes(&model)?;
    let loaded = onnx::load_bytes(&bytes)?;
    for inputs in cases {
        let expected = no_grad(|| forward(inputs))?;
        if let Some(folder) = env::var_os("ANYDNN_TRACED_MODELS") {
            let listed = |tensors: &[Tensor]| {
                let entry =
                    |x: &Tensor| json!({"dims": x.dims(), "values": x.to_values().unwrap()});
                Vec::from_iter(tensors.iter().map(entry))
            };
            let case = json!({"inputs": listed(inputs), "outputs": listed(&expected), "tolerance": tolerance(name)});
            fs::write(Path::new(&folder).join(format!("{name}.json")), case.to_string()).unwrap();
            fs::write(Path::new(&folder).join(format!("{name}.onnx")), &bytes).unwrap();
        }
        for model in [&model, &loaded] {
            let outputs = model.run(model.inputs().iter().map(|port| port.name()).zip(inputs))?;
            for ((output, found), expected) in outputs.iter().zip(&expected) {
                assert_close(&format!("{name} {output}"), found, expected);
            }
        }
    }
    Ok(model)
}

/// Has the input `x`, whose first axis is dynamic.
fn batched(module: &impl Module, example: &Tensor) -> Tracer {
    Tracer::new(module).input("x", example).dynamic_axis("x", 0, "batch")
}

fn ports(model: &Model) -> Vec<String> {
    model.inputs().iter().chain(model.outputs()).map(ToString::to_string).collect()
}

#[test]
fn a_residual_network_takes_other_sizes() -> Result<()> {
    let rng = Rng::new(0);
    let unit = |inputs, stride: usize| -> Result<_> {
        let conv = nn::Conv2d::builder(inputs, 16, 3).stride(stride).padding(1).bias(false);
        Ok(Sequential::new().then(conv.build(&rng)?).then(nn::BatchNorm2d::builder(16).build()?))
    };
    let head = Sequential::new()
        .then(nn::AdaptiveAvgPool2d::new(1))
        .then(nn::Flatten::new())
        .then(nn::Dropout::new(0.5, &rng))
        .then(nn::Linear::builder(16, 5).build(&rng)?);
    let parts = Parts(vec![unit(3, 2)?.then(Activation::Relu), unit(16, 1)?, head]);
    let forward = |x: &[Tensor]| {
        let stem = parts.0[0].forward(&x[0])?;
        let features = (parts.0[1].forward(&stem)? + stem)?.relu()?;
        Ok(vec![parts.0[2].forward(&features)?, features])
    };
    // This gives the norms statistics of their own.
    forward(&[normal([4, 3, 8, 8])])?;
    parts.eval();
    let tracer = batched(&parts, &normal([1, 3, 8, 8])).dynamic_axis("x", 3, "width");
    let cases = [vec![normal([1, 3, 8, 5])], vec![normal([7, 3, 8, 13])]];
    let model = check("residual", &tracer, &cases, forward)?;
    let expected =
        ["x: f32 [batch, 3, 8, width]", "y0: f32 [batch, 5]", "y1: f32 [batch, 16, 4, ?]"];
    assert_eq!(ports(&model), expected);
    Ok(())
}

struct Parts(Vec<Sequential>);

impl Module for Parts {
    fn visit(&self, visitor: &mut Visitor) {
        for (index, part) in self.0.iter().enumerate() {
            visitor.module(index.to_string(), part);
        }
    }
}

#[test]
fn an_encoder_takes_other_batches_and_lengths() -> Result<()> {
    let builder = nn::TransformerEncoderLayer::builder(16, 4).feedforward(24).batch_first(true);
    let layer = builder.activation(Activation::GeluErf).build(&Rng::new(0))?;
    layer.eval();
    let inputs = |batch, length| -> Result<_> {
        let x = normal([batch, length, 16]).with_names(["batch", "length", "features"])?;
        Ok(vec![x, normal([batch, length]).gt(0.5)?.with_names(["batch", "length"])?])
    };
    let example = inputs(2, 4)?;
    let tracer = Tracer::new(&layer).input("x", &example[0]).input("padding", &example[1]);
    let tracer = tracer.dynamic("batch").dynamic("length");
    let model = check("encoder", &tracer, &[inputs(1, 1)?, inputs(6, 11)?], |x| {
        let masks = Masks::new().key_padding_mask(&x[1]).is_causal(true);
        Ok(vec![layer.forward_masked(&x[0], &masks)?])
    })?;
    assert_eq!(ports(&model)[2], "y0: f32 [batch, length, 16]");
    Ok(())
}

#[test]
fn recurrent_layers_take_other_batches_and_lengths() -> Result<()> {
    let rng = Rng::new(0);
    let example = normal([2, 3, 4]);
    let cases = [vec![normal([7, 9, 4])]];

    let lstm =
        nn::Lstm::builder(4, 5).layers(2).bidirectional(true).batch_first(true).build(&rng)?;
    check("lstm", &batched(&lstm, &example).dynamic_axis("x", 1, "time"), &cases, |x| {
        let (_, state) = lstm.forward(&x[0])?;
        let (output, (hidden, cell)) = lstm.forward_with(&x[0], Some(&state), None)?;
        Ok(vec![output, hidden, cell])
    })?;

    let gru = nn::Gru::builder(4, 5).build(&rng)?;
    check("gru", &batched(&gru, &example).dynamic_axis("x", 1, "rows"), &cases, |x| {
        let (output, state) = gru.forward(&x[0])?;
        Ok(vec![output, gru.step(&x[0].select(0, -1)?, Some(&state.select(0, 0)?))?])
    })?;

    let rnn = nn::Rnn::builder(4, 5)
        .nonlinearity(nn::Activation::Relu)
        .bias(false)
        .bidirectional(true)
        .build(&rng)?;
    check("rnn", &batched(&rnn, &example), &[vec![normal([8, 3, 4])]], |x| {
        let (output, state) = rnn.forward_with(&x[0], None, Some(&[2, 1, 2]))?;
        Ok(vec![output, state])
    })?;
    Ok(())
}

struct Tied {
    weight: Parameter,
    unused: Parameter,
}

impl Module for Tied {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("first", &self.weight).parameter("second", &self.weight);
        visitor.parameter("unused", &self.unused);
    }
}

#[test]
fn a_traced_model_shares_the_parameters_that_it_uses() -> Result<()> {
    let tied =
        Tied { weight: Parameter::new(&normal([4, 4]))?, unused: Parameter::new(&normal([1]))? };
    let forward = |x: &Tensor| x.linear(&tied.weight.tensor(), None)?.matmul(&tied.weight.tensor());
    let model = batched(&tied, &normal([2, 4])).trace(|x| Ok([("y", forward(&x[0])?)]))?;
    assert_eq!(Vec::from_iter(model.state().into_iter().map(|(name, _)| name)), ["first"]);

    let x = normal([9, 4]);
    tied.weight.set(&normal([4, 4]).cos()?)?;
    assert_close("output", &model.run([("x", &x)])?[0], &forward(&x)?);
    forward(&x)?.sum()?.backward()?;
    let expected = tied.weight.grad().unwrap();
    tied.weight.zero_grad();
    model.forward(&x)?.sum()?.backward()?;
    assert_close("gradient", &tied.weight.grad().unwrap(), &expected);
    Ok(())
}

#[test]
fn linear_is_one_node_until_it_is_exported() -> Result<()> {
    let layer = nn::Linear::builder(4, 3).build(&Rng::new(0))?;
    for (x, exported) in [(normal([2, 4]), "Gemm"), (normal([2, 5, 4]), "MatMul")] {
        let model = batched(&layer, &x).trace(|x| Ok([("y", layer.forward(&x[0])?)]))?;
        let (outputs, profile) = profile(|| model.run([("x", &x)]));
        outputs?;
        let outermost = profile.events().iter().filter(|event| event.depth() == 0);
        let names = Vec::from_iter(outermost.map(|event| event.name()));
        assert!(matches!(names[..], [name] if name.contains("Linear")), "{names:?}");
        assert!(String::from_utf8_lossy(&onnx::to_bytes(&model)?).contains(exported));
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_export_leaves_the_earlier_file() -> Result<()> {
    // Paths have less than 4096 bytes, which leaves room for the file, but not for a temporary one beside it.
    let folder = crate::autograd::checkpoint::Folder::new("export");
    let mut deep = folder.0.canonicalize().unwrap();
    while deep.as_os_str().len() < 4085 {
        deep.push("d".repeat((4085 - deep.as_os_str().len()).min(200)));
    }
    fs::create_dir_all(&deep).unwrap();
    let path = deep.join("a.onnx");
    fs::write(&path, "earlier").unwrap();

    let model = Tracer::default().input("x", &normal([2])).trace(|x| Ok([("y", x[0].exp()?)]))?;
    assert!(onnx::save(&model, &path).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
    Ok(())
}

/// The error from tracing `forward` with a dynamic batch.
fn refusal(forward: impl Fn(&Tensor) -> Result<Tensor>) -> String {
    let tracer = batched(&Sequential::new(), &normal([2, 4]));
    tracer.trace(|x| Ok([("y", forward(&x[0])?)])).unwrap_err().to_string()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn reading_values_is_an_error_that_names_the_place() {
    type Read = fn(&Tensor) -> bool;
    let reads: [(Read, u32); 8] = [
        (|x| x.sum().unwrap().item().is_ok(), line!()),
        (|x| x.sum().unwrap().to_scalar::<i64>().is_ok(), line!()),
        (|x| x.to_values().is_ok(), line!()),
        (|x| x.detach().to_vec::<bool>().is_ok(), line!()),
        (|x| x.view().is_ok(), line!()),
        (|x| x.any().is_ok(), line!()),
        (|x| x.all().is_ok(), line!()),
        (|x| x.argmax(1).is_ok(), line!()),
    ];
    for (read, line) in reads {
        // The trace fails even though the code goes on.
        let message = refusal(|x| if read(&x.relu()?) { x.exp() } else { x.neg() });
        assert_mentions(&message, &[&format!("{}:{line}:", file!())]);
    }
}

#[test]
fn other_threads_cannot_use_traced_tensors() {
    let elsewhere = |work: fn(&Tensor) -> Result<Tensor>| {
        refusal(|x| thread::scope(|scope| scope.spawn(|| work(x)).join().unwrap()))
    };
    assert_mentions(&elsewhere(|x| Tensor::new(x.to_values()?)), &["a read of", file!()]);
    assert_mentions(&elsewhere(Tensor::exp), &["exp", "thread"]);
}

#[test]
fn printing_and_later_reads_are_allowed() -> Result<()> {
    let mut kept = Vec::new();
    Tracer::default().input("x", &Tensor::new([1.5])?).trace(|x| {
        let y = (&x[0] * 3.0)?;
        assert_mentions(&format!("{y} {y:?}"), &["[4.5000]", "[4.5]"]);
        kept.push(y.clone());
        Ok([("y", y)])
    })?;
    assert_eq!(kept[0].item()?, 4.5);
    Ok(())
}

#[test]
fn what_cannot_be_exported_is_refused_by_name() -> Result<()> {
    let rng = Rng::new(0);
    let cube = |x: &Tensor| operation("cube", &[x], || Ok((x.powf(3.0)?, Derivative::none())));
    assert_mentions(&refusal(cube), &["cube", file!()]);
    assert_mentions(&refusal(|x| x.dropout(0.5, &rng)), &["dropout", "`eval`"]);
    assert_mentions(&refusal(|x| x.cross_entropy(&vec![0; x.dims()[0]])), &["cross_entropy"]);

    let norm = nn::BatchNorm1d::builder(4).build()?;
    assert_mentions(&refusal(|x| norm.forward(x)), &["batch_norm", "`eval`"]);
    assert_eq!(norm.running_mean().tensor().to_values()?, [0.0; 4]);

    let layer = nn::Linear::builder(4, 4).build(&rng)?;
    nn::quantize::linear_layers(&layer)?;
    assert_mentions(&refusal(|x| layer.forward(x)), &["quantized"]);
    Ok(())
}

#[test]
fn what_does_not_follow_a_dynamic_axis_is_refused() -> Result<()> {
    let looped = |x: &Tensor| Tensor::stack(&x.unbind(0)?, 1);
    assert_mentions(&refusal(looped), &["unbind", "\"batch\""]);
    assert_mentions(&refusal(|x| x / (x.dims()[0] as f32).sqrt()), &["div", "\"batch\""]);
    assert_mentions(&refusal(|x| x.reshape([8])), &["reshape", "\"batch\""]);

    let rng = Rng::new(0);
    let fixed = Tracer::default().input("x", &normal([3]));
    let noisy = fixed.trace(|x| Ok([("y", (&x[0] + rng.normal([3]))?)]));
    assert_mentions(&noisy.unwrap_err().to_string(), &["add", "random"]);
    Ok(())
}

#[test]
fn mistakes_in_names_and_axes_are_errors() {
    let tracer = || Tracer::default().input("x", &normal([2, 3]));
    for (tracer, part) in [
        (tracer().dynamic_axis("z", 0, "n"), "\"z\""),
        (tracer().dynamic_axis("x", 2, "n"), "axis"),
        (tracer().dynamic_axis("x", 0, "n").dynamic_axis("x", 1, "n"), "2 and 3"),
        (tracer().dynamic_axis("x", 0, "n").dynamic_axis("x", 0, "m"), "one name"),
        (tracer().dynamic("batch"), "\"batch\""),
        (tracer().input("y", &normal([1])), "distinct"),
    ] {
        assert_mentions(
            &tracer.trace(|x| Ok([("y", x[0].exp()?)])).unwrap_err().to_string(),
            &[part],
        );
    }
}
