//! The file format, and files that are bad.

use std::fs;

use anydnn::{ErrorKind, Tensor, onnx};
use proptest::prelude::*;
use prost::Message;

use super::proto::*;
use super::text::{Text, encoded, graph, tensor_message};
use super::{Folder, fixture};
use crate::common::cases;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: anydnn::Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && parts.iter().all(|part| error.to_string().contains(part)),
        "{error:?}"
    );
}

fn small(lines: &str) -> Text {
    graph(lines).given("x", Tensor::new([1.0, -2.0]).unwrap())
}

/// `y = x + w`, where `w` is `initializer`.
fn adding(initializer: TensorProto) -> Vec<u8> {
    let mut message = small("y = Add(x, w)").message();
    message.graph.as_mut().unwrap().initializer.push(encoded(initializer));
    message.encode_to_vec()
}

fn result_of(model: &anydnn::graph::Model) -> Vec<f32> {
    model.run(&small("").inputs).unwrap()[0].to_values().unwrap()
}

/// Two floats named `w`, which lie where `entries` say.
fn external(entries: &[(&str, &str)]) -> TensorProto {
    let entries =
        entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() });
    TensorProto {
        name: "w".into(),
        dims: vec![2],
        data_type: 1,
        data_location: 1,
        external_data: entries.collect(),
        ..Default::default()
    }
}

#[test]
fn all_the_operators_that_we_lack_are_in_one_message() {
    let text = small("a = Det(x); b = my.domain.Relu(a); c = Linear(b, b); y = If(x) then_branch=@one else_branch=@one").inner("one", graph("z = Unique(x)"));
    assert_refused(text.load(), ErrorKind::Unsupported, &["Det, Linear, Unique, my.domain.Relu"]);
    assert_refused(small("y = (x)").load(), ErrorKind::Unsupported, &["one without a name"]);
    assert_refused(
        Text { opset: 9, ..small("a = Slice(x); y = Clip(a)") }.load(),
        ErrorKind::Unsupported,
        &["Clip of opset 9, Slice of opset 9"],
    );
    assert_refused(
        Text { opset: 99, ..small("y = Relu(x)") }.load(),
        ErrorKind::Unsupported,
        &["opset", "99"],
    );
}

#[test]
fn no_attribute_is_ignored_even_where_its_node_is_fused_or_unused() {
    for lines in [
        "c = Relu(x) slope=0.5; y = Neg(x)",
        "c = Sigmoid(x) slope=0.5; y = Mul(c, x)",
        "c = Identity(x) slope=1; y = Neg(c)",
    ] {
        assert_refused(small(lines).load(), ErrorKind::Unsupported, &["node \"c\"", "\"slope\""]);
    }
    assert_refused(
        small("y = LeakyRelu(x) alpha=0.1 alpha=0.2").load(),
        ErrorKind::Unsupported,
        &["\"alpha\""],
    );
    assert_refused(
        small("y = LeakyRelu(x) alpha='big'").load(),
        ErrorKind::InvalidFile,
        &["alpha", "a float"],
    );
    assert_refused(
        small("y = Conv(x, x) auto_pad='SOME'").load(),
        ErrorKind::Unsupported,
        &["auto_pad", "\"SOME\""],
    );
}

#[test]
fn a_graph_that_does_not_hold_together_names_the_node() {
    assert_refused(
        small("a = Add(x, b); b = Relu(a); y = Neg(b)").load(),
        ErrorKind::InvalidFile,
        &["node \"a\" (Add)", "cycle"],
    );
    assert_refused(
        small("y = Add(x, nowhere)").load(),
        ErrorKind::InvalidFile,
        &["node \"y\"", "\"nowhere\""],
    );
    assert_refused(
        small("y = Neg(x); y = Relu(x)").load(),
        ErrorKind::InvalidFile,
        &["value \"y\"", "two"],
    );
    assert_refused(small("y = Add(x)").load(), ErrorKind::InvalidFile, &["node \"y\"", "input 1"]);
    assert_refused(
        small("y, z = Neg(x)").run(),
        ErrorKind::Unsupported,
        &["node \"y\"", "outputs"],
    );
    assert_refused(
        small("a\u{1b}[2J = Reshape(x, [3])").run(),
        ErrorKind::ShapeMismatch,
        &["node \"a\\u{1b}[2J\""],
    );
    let unsorted = small("y = Neg(a); a = Relu(x)").outputs(&["y"]);
    assert_eq!(result_of(&unsorted.load().unwrap()), [-1.0, 0.0]);
}

#[test]
fn sizes_that_disagree_with_the_data_name_the_tensor() {
    let good = tensor_message("w", &Tensor::new([1.0, 2.0]).unwrap());
    let raw = |len: usize| TensorProto { raw_data: Some(vec![0; len].into()), ..good.clone() };
    for bad in [
        raw(7),
        raw(12),
        TensorProto { dims: vec![3], ..good.clone() },
        TensorProto { dims: vec![1 << 20, 1 << 8], ..good.clone() },
    ] {
        assert_refused(
            onnx::load_bytes(&adding(bad)),
            ErrorKind::InvalidFile,
            &["tensor \"w\"", "bytes"],
        );
    }
    for dims in [vec![-2], vec![1 << 40; 2], vec![1; 13]] {
        assert!(
            onnx::load_bytes(&adding(TensorProto { dims, ..good.clone() }))
                .unwrap_err()
                .to_string()
                .contains("tensor \"w\"")
        );
    }
    assert_refused(
        onnx::load_bytes(&adding(TensorProto { data_type: 8, ..good })),
        ErrorKind::Unsupported,
        &["tensor \"w\"", "string"],
    );
}

#[test]
fn external_data_come_only_from_the_folder_of_the_model() {
    let outer = Folder::new("external");
    let folder = outer.0.join("model");
    fs::create_dir_all(folder.join("below")).unwrap();
    let data = [0.0f32, 10.0, 20.0].map(f32::to_le_bytes).concat();
    for path in [outer.0.join("outside"), folder.join("below/data")] {
        fs::write(path, &data).unwrap();
    }
    let load = |location: &str, offset: &str| {
        let tensor = external(&[("location", location), ("offset", offset)]);
        fs::write(folder.join("model.onnx"), adding(tensor)).unwrap();
        onnx::load(folder.join("model.onnx"))
    };
    assert_eq!(result_of(&load("below/data", "4").unwrap()), [11.0, 18.0]);
    assert_refused(
        onnx::load_bytes(&fs::read(folder.join("model.onnx")).unwrap()),
        ErrorKind::Unsupported,
        &["no folder"],
    );
    assert_refused(
        load("below/data", "8"),
        ErrorKind::InvalidFile,
        &["tensor \"w\"", "8 bytes", "got 4"],
    );
    assert_refused(load("below/data", "-1"), ErrorKind::InvalidFile, &["offset"]);
    assert_refused(load("absent", "0"), ErrorKind::Io, &["tensor \"w\"", "\"absent\""]);
    let mut outside = vec![
        "../outside".to_owned(),
        outer.0.join("outside").to_str().unwrap().into(),
        "below".into(),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(outer.0.join("outside"), folder.join("link")).unwrap();
        outside.push("link".into());
    }
    for location in outside {
        assert_refused(
            load(&location, "0"),
            ErrorKind::InvalidFile,
            &["tensor \"w\"", "the model's folder"],
        );
    }
}

#[cfg(unix)]
#[test]
fn external_data_may_be_links_into_the_blobs_of_the_hubs_cache() {
    let cache = Folder::new("hub");
    let folder = cache.0.join("models--own/snapshots/main/onnx");
    fs::create_dir_all(&folder).unwrap();
    let tensor = external(&[("location", "data")]);
    fs::write(folder.join("model.onnx"), adding(tensor)).unwrap();
    for (blob, is_allowed) in [
        ("models--own/blobs/ab12", true),
        ("blobs/ab/ab12", true),
        ("models--other/blobs/ab12", false),
        ("token", false),
    ] {
        let blob = cache.0.join(blob);
        fs::create_dir_all(blob.parent().unwrap()).unwrap();
        fs::write(&blob, [10.0f32, 20.0].map(f32::to_le_bytes).concat()).unwrap();
        std::os::unix::fs::symlink(&blob, folder.join("data")).unwrap();
        let model = onnx::load(folder.join("model.onnx"));
        match is_allowed {
            true => assert_eq!(result_of(&model.unwrap()), [11.0, 18.0]),
            false => assert_refused(model, ErrorKind::InvalidFile, &["the model's folder"]),
        }
        fs::remove_file(folder.join("data")).unwrap();
    }
}

#[test]
fn the_highest_import_of_a_domain_counts() {
    let x = Tensor::zeros([1, 2, 2]).unwrap();
    let mut message = graph("y = Softmax(x) axis=1").given("x", x.clone()).message();
    message.opset_import =
        [11, 13].map(|version| OperatorSetId { domain: String::new(), version }).into();
    let outputs = onnx::load_bytes(&message.encode_to_vec()).unwrap().run([("x", &x)]).unwrap();
    assert_eq!(outputs[0].to_values().unwrap(), [0.5; 4]);
}

#[test]
fn an_old_batch_normalization_gives_its_batchs_statistics_too() {
    let x = Tensor::new([[1.0], [5.0]]).unwrap();
    let line = "y, a, b, mean, variance = BatchNormalization(x, [1.0], [0.0], [0.0], [1.0])";
    let mut message = graph(line).given("x", x.clone()).outputs(&["mean", "variance"]).message();
    message.opset_import[0].version = 11;
    let outputs = onnx::load_bytes(&message.encode_to_vec()).unwrap().run([("x", &x)]).unwrap();
    assert_eq!([0, 1].map(|index| outputs[index].item().unwrap()), [3.0, 4.0]);
}

fn calling(lines: &str, body: &str) -> anydnn::Result<anydnn::graph::Model> {
    let function = FunctionProto {
        name: "Leak".into(),
        domain: "own".into(),
        input: vec!["x".into()],
        output: vec!["y".into()],
        node: graph(body).graph().node,
        ..Default::default()
    };
    onnx::load_bytes(
        &ModelProto { functions: vec![encoded(function)], ..small(lines).message() }
            .encode_to_vec(),
    )
}

#[test]
fn functions_are_written_out_with_the_attributes_of_each_call() {
    let model = calling(
        "a = own.Leak(x) slope=0.5; y = own.Leak(a) slope=0.25",
        "y = LeakyRelu(x) alpha=$slope",
    )
    .unwrap();
    assert_eq!(result_of(&model), [1.0, -0.25]);
    assert_refused(
        calling("y = own.Leak(x)", "y = own.Leak(x)"),
        ErrorKind::TooLarge,
        &["at most 32"],
    );
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let nested = |depth: usize| {
        let branch = |inner: Text, level: usize| {
            graph(&format!("y{level} = If(c) then_branch=@deep else_branch=@flat"))
                .inner("deep", inner)
                .inner("flat", graph("z = Neg(x)"))
        };
        (0..depth)
            .fold(graph("y = Relu(x)"), branch)
            .given("x", Tensor::new(-1.0).unwrap())
            .given("c", Tensor::new(true).unwrap())
    };
    assert_eq!(nested(32).run().unwrap()[0].item().unwrap(), 0.0);
    assert_refused(nested(33).load(), ErrorKind::TooLarge, &["at most 32"]);

    let mut many = small("y = Relu(x)").message();
    many.graph.as_mut().unwrap().node.resize((1 << 20) + 1, Default::default());
    assert_refused(onnx::load_bytes(&many.encode_to_vec()), ErrorKind::TooLarge, &["nodes"]);

    for huge in [
        "c = ConstantOfShape([1000000,1000000])",
        "c = Range(0, 100000000000, 1)",
        "r = Range(0, 100000, 1); u = Unsqueeze(r, [1]); c = Add(r, u)",
    ] {
        assert_refused(
            small(&format!("{huge}; y = Add(x, c)")).load(),
            ErrorKind::TooLarge,
            &["node \"c\"", "1 GiB"],
        );
    }
}

#[test]
fn what_a_small_file_repeats_counts_each_time() {
    let sums = Vec::from_iter((0..40).map(|index| format!("s{index} = ReduceMax(c) keepdims=0")));
    let names = Vec::from_iter((0..40).map(|index| format!("s{index}"))).join(", ");
    let lines = format!(
        "c = Range(0, 4000000, 1); {}; m = Max({names}); y = Reshape(x, m)",
        sums.join("; ")
    );
    assert_refused(small(&lines).load(), ErrorKind::TooLarge, &["1 GiB"]);

    let calls = Vec::from_iter((0..300).map(|index| format!("y{index} = own.Leak(x)"))).join("; ");
    let body = format!("y = Gelu(x) approximate={}", "a".repeat(1 << 20));
    assert_refused(calling(&calls, &body), ErrorKind::TooLarge, &["each call"]);

    let folder = Folder::new("shared-data");
    fs::write(folder.0.join("data"), [0; 8]).unwrap();
    let mut message = small("y = Sum(x, w0, w1, w2, w3, w4)").message();
    message.graph.as_mut().unwrap().initializer.extend((0..5).map(|index| {
        encoded(TensorProto {
            name: format!("w{index}"),
            dims: vec![2],
            data_type: 1,
            data_location: 1,
            external_data: vec![Entry { key: "location".into(), value: "data".into() }],
            ..Default::default()
        })
    }));
    fs::write(folder.0.join("model.onnx"), message.encode_to_vec()).unwrap();
    assert_refused(
        onnx::load(folder.0.join("model.onnx")),
        ErrorKind::TooLarge,
        &["w4", "4 times"],
    );
}

#[test]
fn nodes_without_what_they_need_are_refused() {
    let concat = small("y = com.microsoft.QLinearConcat(1.0, 0) axis=0");
    assert_refused(concat.load(), ErrorKind::InvalidFile, &["an input 2"]);
    let norm = small("c = ConvTranspose(x, [1.0]); y = BatchNormalization(c, e, e, e, e)");
    assert!(norm.weight("e", &[0]).run().is_err());
}

#[test]
fn a_file_of_another_kind_is_called_by_its_name() {
    assert_refused(
        onnx::load_bytes(b"version https://git-lfs.github.com/spec/v1\n"),
        ErrorKind::InvalidFile,
        &["Git LFS"],
    );
    assert_refused(onnx::load_bytes(b""), ErrorKind::InvalidFile, &["empty"]);
    assert_refused(onnx::load("no such file.onnx"), ErrorKind::Io, &["no such file.onnx"]);
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn a_truncated_file_is_refused(share in 0.0..1.0) {
        let bytes = fixture("transformer.onnx");
        let folder = Folder::new("truncated");
        let path = folder.0.join("model.onnx");
        fs::write(&path, &bytes[..(bytes.len() as f64 * share) as usize]).unwrap();
        assert_refused(onnx::load(&path), ErrorKind::InvalidFile, &["model.onnx", "truncated"]);
    }
}
