//! The command, as scripts use it.

mod batches;
mod flags;
mod log_lines;
mod onnx;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anydnn"));
    command
        .args(arguments)
        .env_remove("ANYDNN_VERBOSE")
        .env_remove("ANYDNN_MAX_ISA")
        .env_remove("ANYDNN_DIRECT_ONLY")
        .current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}

fn objects(output: &Output) -> Vec<Value> {
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The objects of a run in which all went well.
#[track_caller]
fn json(arguments: &[&str]) -> Vec<Value> {
    let output = command(arguments).arg("--json").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    objects(&output)
}

/// The status and all the output of a run in which something did not.
fn failure(arguments: &[&str]) -> (Option<i32>, String) {
    let output = command(arguments).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn file(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, contents).unwrap();
    path
}

/// The exit status must be `status`, and the output must hold `clue`.
#[track_caller]
fn assert_refused(arguments: &[&str], status: i32, clue: &str) {
    let (code, text) = failure(arguments);
    assert!(code == Some(status) && text.contains(clue), "{arguments:?}: {code:?} {text}");
}

/// The last line that the library logs for a problem that passes its check: what really ran.
#[track_caller]
fn executed(arguments: &[&str]) -> String {
    let output = command(arguments).env("ANYDNN_VERBOSE", "1").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().lines().last().unwrap().into()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A tensor's name, dims and values.
type Named<'a> = (&'a str, &'a [usize], &'a [f32]);

/// The f32 tensor `output` that one problem computes from `inputs`.
#[track_caller]
fn computed(arguments: &[&str], inputs: &[Named<'_>], output: &str) -> Vec<f32> {
    let data = Vec::from_iter(inputs.iter().map(|(_, _, values)| bytes(values)));
    let views = inputs.iter().zip(&data).map(|(&(name, dims, _), data)| {
        (name, TensorView::new(Dtype::F32, dims.into(), data).unwrap())
    });
    static FILES: AtomicUsize = AtomicUsize::new(0);
    let name = format!("tensors{}", FILES.fetch_add(1, Ordering::Relaxed));
    let path = file(&name, safetensors::serialize(views, None).unwrap());
    json(&[arguments, &[&format!("--load={name}"), &format!("--save={name}")]].concat());
    let saved = std::fs::read(path).unwrap();
    let tensor = SafeTensors::deserialize(&saved).unwrap().tensor(output).unwrap();
    assert_eq!(tensor.dtype(), Dtype::F32);
    tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[test]
fn the_headline_has_twelve_forms() {
    let forms = json(&["--mode=L"]);
    assert!(
        forms.len() == 12
            && forms.iter().all(|form| form["weights"] == "Abcde16a"
                && form["src"] == "acdb"
                && form["dst"] == "acdb")
    );
}

#[test]
fn every_driver_passes_its_check() {
    let both = "--dt=f32,bf16,f16";
    let passes = "--dir=FWD_B,FWD_D,FWD_I,BWD_D,BWD_W,BWD_WB";
    for (arguments, count) in [
        (
            &[
                "--conv",
                both,
                passes,
                "--alg=direct,winograd",
                "--stag=aBx16b",
                "g2mb2ic10oc36ih7kh3ph1",
            ][..],
            36,
        ),
        (&["--deconv", both, passes, "--dtag=abx", "--mb=1", "ic3oc5iw7ow14kw3sw2pw1"], 18),
        (
            &[
                "--matmul",
                both,
                "--bia-dt=f32",
                "--attr-post-ops=sum:0.5+gelu_erf+add:f32:per_oc",
                "2x5x7:1x7x19",
            ],
            3,
        ),
        (&["--ip", passes, "mb3ic4ih2oc5"], 6),
        (&["--reorder", "--stag=abcd", "--dtag=aBcd16b,acdb", "--ddt=bf16", "2x19x3x5"], 2),
    ] {
        let results = json(arguments);
        assert!(
            results.len() == count && results.iter().all(|result| result["status"] == "passed"),
            "{results:?}"
        );
    }
}

#[test]
fn a_bias_gradient_without_weights_may_round() {
    let results = json(&["--ip", "--dir=BWD_WB", "mb22ic0oc21"]);
    assert_eq!(results[0]["status"], "passed");
}

#[test]
fn timing_gives_times_and_names_stay_text() {
    let problem = "mb1ic2oc2iw4kw1n\"a\\\"\u{1b}[0mé\"";
    let result = &json(&["--mode=P", problem])[0];
    assert!(
        0.0 < result["min_ms"].as_f64().unwrap()
            && result["min_ms"].as_f64() <= result["median_ms"].as_f64()
    );
    assert!(result["problem"].as_str().unwrap().ends_with(problem));
    assert!(!command(&[problem]).output().unwrap().stdout.contains(&0x1b));
}

#[test]
fn descriptors_are_deduced_as_in_benchdnn() {
    let logged = |arguments: &[&str]| {
        let log = command(arguments).env("ANYDNN_VERBOSE", "1").output().unwrap().stderr;
        let line = String::from_utf8(log)
            .unwrap()
            .lines()
            .find(|line| line.contains("convolution,"))
            .unwrap()
            .to_owned();
        line.split(',').nth_back(1).unwrap().to_owned()
    };
    assert_eq!(logged(&["ic1oc1ih7oh4kh3sh2"]), "mb2_ic1oc1_ih7oh4kh3sh2dh0ph1_iw7ow4kw3sw2dw0pw1");
    assert_eq!(
        logged(&["--deconv", "--mb=3", "g2mb9ic2oc4iw5kw3sw2dw1pw1"]),
        "g2mb3_ic2oc4_iw5ow11kw3sw2dw1pw1"
    );
}

#[test]
fn the_log_has_inner_reorders_reasons_and_the_capped_isa() {
    let mut command = command(&["--json", "--stag=abx", "mb1ic8oc8ih4kh1"]);
    let output = command
        .env("ANYDNN_VERBOSE", "dispatch")
        .env("ANYDNN_MAX_ISA", "portable")
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(objects(&output)[0]["impl"], "dense:portable");
    for part in [
        "create:dispatch,cpu,convolution,depthwise,",
        "exec,cpu,convolution,dense:portable,forward_training,src:f32::blocked:abcd::f0 wei:f32:ap:",
        "blocked:abcd::f0 dst:f32::blocked:acdb::f0",
    ] {
        assert!(log.contains(part), "{part} is not in {log}");
    }
    assert_eq!(command.env("ANYDNN_MAX_ISA", "sse").output().unwrap().status.code(), Some(2));
}

#[test]
fn a_variable_keeps_auto_to_direct_kernels() {
    let mut command = command(&["--json", "--mode=L", "mb1ic64oc64ih56kh3ph1"]);
    for (value, kernel) in [("0", "winograd"), ("1", "dense")] {
        let output = command.env("ANYDNN_DIRECT_ONLY", value).output().unwrap();
        assert!(objects(&output)[0]["impl"].as_str().unwrap().starts_with(kernel), "{output:?}");
    }
}

#[test]
fn verbose_lines_are_problems() {
    let problem = "mb2_ic8oc8_ih9oh9kh3sh1dh0ph1_iw9ow9kw3sw1dw0pw1";
    let lines = [
        "onednn_verbose,v1,1700000000.5,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:f32::blocked:aBcd8b::f0 wei:f32:a:blocked:ABcd8b8a::f0 bia:undef::undef::: dst:f32::blocked:abcd::f0,attr-scratchpad:user attr-post-ops:eltwise_relu ,alg:convolution_direct",
        "onednn_verbose,primitive,exec,cpu,convolution,jit:avx2,backward_weights,src_f32::blocked:aBcd8b::f0 wei_f32:a:blocked:ABcd8b8a::f0 bia_f32:a:blocked:a::f0 dst_f32::blocked:abcd::f0,,alg:convolution_direct",
        "dnnl_verbose,exec,cpu,deconvolution,jit:avx2,forward_inference,src_bf16::blocked:aBcd8b:f0 wei_bf16::blocked:abcd:f0 bia_undef::undef::f0 dst_bf16::blocked:abcd:f0,post_ops:'sum;eltwise_tanh;';,alg:deconvolution_direct",
    ]
    .map(|line| format!("{line},{problem},0.05"));
    file(
        "log",
        format!("onednn_verbose,info,oneDNN v3.3.0 (commit N/A)\r\n{}\r\n", lines.join("\r\n")),
    );
    let results = json(&["--batch=log"]);
    assert!(
        results.len() == 3
            && results
                .iter()
                .all(|result| result["status"] == "passed" && result["src"] == "aBcd8b")
    );
    assert_eq!(json(&[&lines[0]]), results[..1]);
    assert_eq!(json(&["--mb=1,3", "--dt=f32,bf16", &lines[0]]).len(), 2);
    assert_eq!(json(&lines[0].split_whitespace().collect::<Vec<_>>()), results[..1]);
    let table = String::from_utf8(command(&["--batch=log"]).output().unwrap().stdout).unwrap();
    for flags in [
        "--conv --dir=FWD_D --stag=aBcd8b --dtag=abcd --attr-post-ops=eltwise_relu",
        "--dir=BWD_WB",
        "--deconv --dir=FWD_I --dt=bf16",
        "--attr-post-ops=sum+eltwise_tanh",
    ] {
        assert!(table.contains(flags), "{flags} is not in {table}");
    }

    let ours = command(&[
        "--matmul",
        "--dt=bf16",
        "--attr-post-ops=swish+mul:f32:per_oc",
        "3x4:4x5",
        "--ip",
        "--dir=BWD_WB",
        "ic3oc4",
    ])
    .env("ANYDNN_VERBOSE", "1")
    .output();
    file("own log", ours.unwrap().stderr);
    assert!(json(&["--batch=own log"]).len() > 2);
}

#[test]
fn batch_files_read_alike_however_they_were_saved() {
    let clean = "--dir=BWD_D\nmb1ic2oc2iw4kw1n\"é #1\"\n# a comment\nmb1ic2\\\noc3iw4kw2\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let messy = format!("\u{feff}\n\t{}", clean.replace("D\n", "D\t\n\n  ").replace('\n', "\r\n"));
    let read =
        |bytes: &[u8]| json(&[&format!("--batch={}", file("formes accentuées", bytes).display())]);
    let expected = read(clean.as_bytes());
    assert!(expected.len() == 2 && read(messy.as_bytes()) == expected && read(&utf16) == expected);
}

#[test]
fn a_nested_file_is_first_looked_for_beside_the_one_that_names_it() {
    std::fs::create_dir_all(concat!(env!("CARGO_TARGET_TMPDIR"), "/outer/inner")).unwrap();
    file("outer/main", "--batch=inner/empty --batch=\"the shapes\"");
    file("outer/inner/empty", "");
    file("outer/the shapes", "ic1oc1iw2kw1");
    file("outer/inner/the shapes", "ic2oc2iw2kw1");
    file("the shapes", "ic3oc3iw2kw1");
    assert_eq!(json(&["--batch=outer/main"]), json(&["ic1oc1iw2kw1"]));
}

#[test]
fn a_mode_lasts_until_the_next() {
    let problem = "ic1oc1iw2kw1";
    let statuses = |arguments: &[&str]| {
        Vec::from_iter(json(arguments).iter().map(|result| result["status"].clone()))
    };
    assert_eq!(statuses(&["--mode=C", problem, "--mode=L", problem]), ["passed", "listed"]);
    assert_eq!(statuses(&[problem, "--mode=L", problem]), ["listed", "listed"]);
    assert_eq!(statuses(&["--mode=L", "--mode=C", problem]), ["passed"]);
}

#[test]
fn mistakes_are_named_with_their_place_and_set_the_status() {
    file("flags", "\n--dir=SIDEWAYS");
    file("problems", "ic1oc1iw2kw1\n\nic1oc1iw2kw5");
    file("loop", "--batch=loop");
    file("huge", vec![b' '; 17 << 20]);
    for (arguments, status, clue) in [
        (&["--batch=flags"][..], 2, "flags:2: --dir"),
        (&["--batch=problems"], 1, "problems:3:"),
        (&["--batch=loop"], 2, "include itself"),
        (&["--batch=huge"], 2, "larger than"),
        (&["--batch=absent"], 2, "absent"),
        (&["--mode=L", "--save=none", "ic1oc1iw2kw1"], 2, "--save"),
        (&["--speed=11"], 2, "--speed"),
        (&["--stag=abcq", "ic1oc1ih2kh1"], 1, "abcq"),
        (&["--alg=winograd", "ic1oc1ih2kh1"], 1, "3, 5 or 7"),
        (&["g3ic4oc3iw2kw1"], 1, "groups"),
        (&["--matmul", "2x3:4x5"], 1, "[2, 3] and [4, 5]"),
        (&["mb2000000ic2000000oc1iw2000kw1"], 1, "alloc"),
    ] {
        assert_refused(arguments, status, clue);
    }
}

#[test]
fn users_data_goes_in_and_out_in_logical_order() {
    let inputs: [Named<'_>; 3] = [
        ("src", &[1, 2, 2], &[1.0, 2.0, 3.0, 4.0]),
        ("weights", &[2, 1, 1, 1], &[10.0, 100.0]),
        ("diff_dst", &[1, 2, 2], &[1.0; 4]),
    ];
    let arguments = |flag| [flag, "--stag=aBx16b", "--dtag=axb", "g2mb1ic2oc2iw2kw1"];
    for (direction, name, expected) in [
        ("--dir=FWD_D", "dst", &[10.0, 20.0, 300.0, 400.0][..]),
        ("--dir=BWD_WB", "diff_weights", &[3.0, 7.0]),
        ("--dir=BWD_WB", "diff_bias", &[2.0, 2.0]),
    ] {
        assert_eq!(computed(&arguments(direction), &inputs, name), expected);
    }
    let no_tensors: [(&str, TensorView<'_>); 0] = [];
    file("empty", safetensors::serialize(no_tensors, None).unwrap());
    assert_refused(&arguments("--load=empty"), 1, "no tensor \"src\"");
}

#[test]
fn scales_that_have_no_ratio_are_refused() {
    let scales = "--attr-scales=src:common:0+wei:per_oc+dst:common:0";
    assert_refused(&["--matmul", "--dt=u8:s8:f32", scales, "2x3:3x4"], 1, "scale");
}
