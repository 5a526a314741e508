//! What benchdnn's test files need: skipping, filters, and flags that change nothing.

use crate::{assert_refused, file, json};

fn statuses(name: &str, contents: &str) -> Vec<String> {
    file(name, contents);
    let results = json(&[&format!("--batch={name}")]);
    results.iter().map(|result| result["status"].as_str().unwrap().into()).collect()
}

#[test]
fn a_file_skips_what_the_command_line_refuses() {
    for (flags, reason) in [
        ("--dt=u8:s8:f32 --attr-scales=src:per_oc", "one scale"),
        ("--dt=f32:s8:f32 --attr-zero-points=src:per_oc", "no zero point"),
        ("--dt=bf16:s8:f32 --attr-zero-points=src:common:3", "no zero point"),
        ("--dt=f8_e4m3", "f8_e4m3"),
        ("--dt=f32:s4:f32", "s4"),
        ("--dt=f64", "f64"),
        ("--encoding=csr+0.9::", "sparse"),
        ("--attr-dropout=0.5:12", "dropout"),
        ("--attr-zero-points=src:common:1", "zero points"),
        ("--attr-post-ops=add:u4", "u4"),
    ] {
        file("lacking", format!("--matmul {flags} 2x2:2x2 --reset 2x2:2x2"));
        let results = json(&["--batch=lacking"]);
        assert_eq!(
            [&results[0]["status"], &results[1]["status"]],
            ["skipped", "passed"],
            "{flags}"
        );
        assert!(results[0]["reason"].as_str().unwrap().contains(reason), "{results:?}");
        assert!(results[0]["impl"].is_null());
        let (status, text) = crate::failure(&Vec::from_iter(
            ["--matmul"].into_iter().chain(flags.split(' ')).chain(["2x2:2x2"]),
        ));
        assert!(status != Some(0) && text.contains(reason), "{flags}: {text}");
    }
    assert_eq!(
        statuses("list", "--matmul --dt=f32,f64,f16 1x1:1x1"),
        ["passed", "skipped", "passed"]
    );
}

#[test]
fn malformed_text_stays_an_error() {
    for (contents, status, clue) in [
        ("--dt=f33 1x1:1x1", 2, "f33"),
        ("--attr-scratchpad=mine 1x1:1x1", 2, "mine"),
        ("--match=( 1x1:1x1", 2, "--match"),
        ("--attr-scales=wei:sometimes 1x1:1x1", 1, "sometimes"),
        ("--attr-post-ops=rleu 1x1:1x1", 1, "rleu"),
        ("--dt=f64 1x1:1y1", 1, "1y1"),
    ] {
        file("malformed", format!("--matmul {contents}"));
        assert_refused(&["--batch=malformed"], status, clue);
    }
}

#[test]
fn filters_pick_problems_and_kernels() {
    let problems = "g16ic16oc16ih4kh3n\"deep\" ic2oc2ih4kh1n\"wide\"";
    for (flags, expected) in [
        ("--match=.*wide.*", &["passed"][..]),
        ("--match=oh2kh3", &["passed"]),
        ("--match=neither --reset", &["passed", "passed"]),
        ("--impl=depthwise", &["passed", "skipped"]),
        ("--skip-impl=ref,depthwise", &["skipped", "passed"]),
        ("--global-skip-impl=depthwise --reset", &["skipped", "passed"]),
        ("--start=1 --repeats-per-prb=2 --mode=B", &["passed", "passed"]),
        (
            "--allow-enum-tags-only=0 --cpu-isa-hints=prefer_ymm --check-ref-impl=true",
            &["passed", "passed"],
        ),
    ] {
        assert_eq!(statuses("filters", &format!("{flags} {problems}")), expected, "{flags}");
    }
    assert_eq!(statuses("masks", "--matmul --runtime_dims_masks=1:0 2x3:3x4"), ["passed"]);
}

#[test]
fn a_list_goes_on_after_a_backslash_that_stands_apart() {
    let contents = "--matmul --dt=f32, \\\n  f64, \\ # not ours\n  f16 \\\n  1x1:1x1";
    assert_eq!(statuses("continued", contents), ["passed", "skipped", "passed"]);
}
