//! `--onnx`.

use std::fs;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use super::{assert_refused, bytes, command, file, json, objects};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/onnx");

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

/// The flags for a small convolutional network, and for a file with its input.
fn images() -> [String; 2] {
    [format!("--onnx={FIXTURES}/images.onnx"), format!("--load={FIXTURES}/images.safetensors")]
}

/// All that a run prints, which must be one line.
#[track_caller]
fn object(arguments: &[&str]) -> Value {
    let mut lines = json(arguments);
    assert_eq!(lines.len(), 1);
    lines.remove(0)
}

fn one_tensor(name: &str, dims: &[usize], values: &[f32]) -> Vec<u8> {
    let data = bytes(values);
    let view = TensorView::new(Dtype::F32, dims.into(), &data).unwrap();
    safetensors::serialize([(name, view)], None).unwrap()
}

fn floats(contents: &[u8], name: &str) -> Vec<f32> {
    let tensor = SafeTensors::deserialize(contents).unwrap().tensor(name).unwrap();
    assert_eq!(tensor.dtype(), Dtype::F32);
    tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[test]
fn a_run_saves_its_outputs_with_the_flags_in_any_order() {
    let [model, load] = images();
    let expected = floats(&fixture("images.safetensors"), "y");
    let mut flags = [model.as_str(), load.as_str(), "--save=onnx-outputs", "--json"];
    for _ in 0..flags.len() {
        flags.rotate_left(1);
        let path = file("onnx-outputs", "earlier");
        let output = command(&flags).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        let lines = objects(&output);
        assert!(lines.len() == 1 && lines[0]["status"] == "executed", "{lines:?}");
        assert_eq!(
            lines[0]["outputs"],
            serde_json::json!([{ "name": "y", "dt": "f32", "dims": [3, 5] }])
        );
        let actual = floats(&fs::read(path).unwrap(), "y");
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{actual:?}");
    }
}

#[test]
fn timing_gives_times() {
    let [model, load] = images();
    let result = object(&["--mode=P", &load, "--fix-times-per-prb=3", &model]);
    assert!(
        result["runs"] == 3
            && 0.0 < result["min_ms"].as_f64().unwrap()
            && result["min_ms"].as_f64() <= result["median_ms"].as_f64(),
        "{result}"
    );
}

#[test]
fn listing_gives_ports_and_fused_nodes() {
    let [model, load] = images();
    let result = object(&[&model, "--mode=L"]);
    assert!(result["status"] == "listed" && result["outputs"][0]["name"] == "y", "{result}");
    assert_eq!(result["inputs"][0]["dims"], serde_json::json!(["size0", 3, "size2", "size3"]));
    let nodes = result["nodes"].as_array().unwrap();
    assert!(nodes.iter().any(|node| node["operator"] == "Conv+Silu"), "{result}");
    let text = String::from_utf8(command(&["--mode=L", &model]).output().unwrap().stdout).unwrap();
    assert!(text.contains("x: f32 [size0, 3, size2, size3]") && text.contains("= Conv+Silu(x, "));
    assert_refused(&[&model, "--mode=L", &load], 2, "not L");
}

#[test]
fn dims_size_the_inputs_that_are_made_up() {
    let [model, load] = images();
    for dims in ["--dims=size0=2,size2=8,size3=6", "--dims=x=2x3x8x6"] {
        let result = object(&[dims, &model, "--mode=P", "--fix-times-per-prb=1"]);
        assert_eq!(result["inputs"][0]["dims"], serde_json::json!([2, 3, 8, 6]));
        assert_eq!(result["outputs"][0]["dims"], serde_json::json!([2, 5]));
    }
    for (dims, status, clue) in [
        ("--dims=batch=2", 1, "\"size0\""),
        ("--dims=x=1x4x8x8", 1, "[size0, 3, size2, size3]"),
        ("--dims=x=2x3x8x6,size0=1", 1, "both 1 and 2"),
        ("--dims=size0=two", 2, "SYMBOL=8"),
    ] {
        assert_refused(&[&model, "--mode=P", dims], status, clue);
    }
    assert_refused(&[&model, &load, "--mode=P", "--dims=size0=2"], 2, "no --load");
}

#[test]
fn a_missing_input_is_named() {
    let [model, _] = images();
    assert_refused(&[&model], 1, "[\"x\"]");
    file("onnx-misnamed", one_tensor("image", &[1], &[0.0]));
    assert_refused(&[&model, "--load=onnx-misnamed"], 1, "x: f32");
}

#[test]
fn a_truncated_model_is_refused_in_one_line() {
    let whole = fixture("images.onnx");
    file("half.onnx", &whole[..whole.len() / 2]);
    let output = command(&["--onnx=half.onnx", "--mode=L", "--json"]).output().unwrap();
    let lines = objects(&output);
    assert!(output.status.code() == Some(1) && lines.len() == 1, "{output:?}");
    let error = lines[0]["error"].as_str().unwrap();
    assert_eq!(lines[0]["status"], "refused");
    assert!(error.contains("half.onnx") && error.contains("truncated"), "{error}");
}

#[test]
fn a_failed_run_leaves_the_earlier_file_whole() {
    let [model, load] = images();
    let path = file("onnx-earlier", "");
    object(&[&model, &load, "--save=onnx-earlier"]);
    let earlier = fs::read(&path).unwrap();
    file("onnx-misshapen", one_tensor("x", &[2], &[0.0, 1.0]));
    assert_refused(&[&model, "--load=onnx-misshapen", "--save=onnx-earlier"], 1, "got f32 [2]");
    assert!(!earlier.is_empty() && fs::read(&path).unwrap() == earlier);
}

/// A model of one node, which has the name of its output, for a list of floats `x`.
fn one_node(operator: &str, name: &str) -> Vec<u8> {
    fn field(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
        let contents = contents.as_ref();
        assert!(contents.len() < 128, "its length must fit in a byte");
        [&[(number << 3) | 2, contents.len() as u8][..], contents].concat()
    }
    let port = |name: &str| [field(1, name), field(2, field(1, [8u8, 1]))].concat();
    let node = [field(1, "x"), field(2, name), field(3, name), field(4, operator)].concat();
    let graph = [field(1, node), field(11, port("x")), field(12, port(name))].concat();
    // The format's version is 9, and the opset 20.
    [vec![8, 9], field(7, graph), field(8, [16u8, 20])].concat()
}

#[test]
fn names_stay_text() {
    let name = "a\"\\\n\u{1b}[0mé'";
    file("names.onnx", one_node("Neg", name));
    file("lacking.onnx", one_node(name, name));
    let path = file("onnx-names", one_tensor("x", &[2], &[1.0, -2.0]));

    let listed = object(&["--onnx=names.onnx", "--mode=L"]);
    assert!(listed["outputs"][0]["name"] == name && listed["nodes"][0]["name"] == name, "{listed}");
    for arguments in [
        &["--onnx=names.onnx", "--mode=L"][..],
        &["--onnx=names.onnx", "--load=onnx-names", "--profile"],
        &["--onnx=lacking.onnx", "--mode=L"],
    ] {
        let output = command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("[0mé") && !text.contains('\u{1b}'), "{text:?}");
        assert!(text.lines().all(|line| !line.starts_with("\\u{1b}")), "{text:?}");
        assert_eq!(objects(&command(arguments).arg("--json").output().unwrap()).len(), 1);
    }
    let run = object(&["--onnx=names.onnx", "--load=onnx-names", "--save=onnx-names"]);
    assert_eq!(run["outputs"][0]["name"], name);
    assert_eq!(floats(&fs::read(path).unwrap(), name), [-1.0, 2.0]);
}
