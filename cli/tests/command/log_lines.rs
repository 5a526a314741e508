//! Each field of a verbose line is obeyed, or refused by name.

use crate::{Named, assert_refused, computed, executed, json};

const MATMUL: &str = "onednn_verbose,v1,primitive,exec,cpu,matmul,ref:any,undef,\
    src:f32::blocked:ab:64x1:f0 wei:f32::blocked:ba::f0 bia:f32::blocked:ab::f0_mask1 \
    dst:f32::blocked:ab:7x1:f0,,,2x1:1x2,0.5";
const CONV: &str = "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_inference,\
    src:f32::blocked:acdb::f0 wei:f32:ap:blocked:Acdb16a::f0 bia:f32::blocked:a::f0 \
    dst:f32:a:blocked:acdb::f0,,alg:convolution_direct,mb2ic16oc5ih3kh3ph1,0.5";
const REORDER: &str = "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,\
    src:f32::blocked:abcd::f0 dst:f32:0:blocked:aBcd8b:288x72x24x8:f0,,,2x16x3x3,0.5";
const OLD: &str = "dnnl_verbose,exec,cpu,inner_product,gemm:jit,forward_inference,\
    src_f32::blocked:acdb:f0 wei_f32::blocked:acdb:f0 bia_f32::blocked:a:f0 \
    dst_f32::blocked:ab:f0,,,mb2ic4ih3iw3oc5,0.5";

/// `line` with the first `from` replaced.
#[track_caller]
fn edited(line: &str, from: &str, to: &str) -> String {
    assert!(line.contains(from), "{from} is not in {line}");
    line.replacen(from, to, 1)
}

fn with_attributes(line: &str, attributes: &str) -> String {
    edited(line, "f0,,", &format!("f0,{attributes},"))
}

/// The arguments that `line` stands for. They must run it again.
#[track_caller]
fn arguments(line: &str) -> String {
    let results = json(&[line]);
    let arguments = results[0]["arguments"].as_str().unwrap();
    assert_eq!(json(&Vec::from_iter(arguments.split(' '))), results);
    arguments.into()
}

#[test]
fn strides_and_the_bias_mask_are_obeyed() {
    let inputs: [Named<'_>; 3] = [
        ("src", &[2, 1], &[1.0, 2.0]),
        ("weights", &[1, 2], &[3.0, 4.0]),
        ("bias", &[2, 1], &[100.0, 200.0]),
    ];
    assert_eq!(computed(&[MATMUL], &inputs, "dst"), [103.0, 104.0, 206.0, 208.0]);
    let ran = executed(&[MATMUL]);
    assert!(ran.contains(":64x1:f0 wei") && ran.contains("dst:f32::blocked:ab:7x1:f0"), "{ran}");
    assert!(executed(&[REORDER]).contains("dst:f32::blocked:aBcd8b:288x72x24x8:f0"));
}

#[test]
fn lines_become_the_arguments_of_their_problem() {
    let matmul = "--matmul --bia-dt=f32 --bia_mask=1 --wtag=ba --strides=64x1::7x1";
    let conv = "--conv --dir=FWD_I --bia-dt=f32 --stag=acdb";
    let old = "--ip --dir=FWD_I --bia-dt=f32 --stag=acdb --wtag=acdb --dtag=ab";
    let permissions =
        "attr-scratchpad:user attr-fpmath:bf16:true attr-acc-mode:relaxed attr-deterministic:1";
    let steps = "sum:0.5:0:f32+eltwise_clip:-3e+38:1e+06+binary_add:f32:3:ab:9x1";
    for (line, expected) in [
        (MATMUL.into(), matmul),
        (edited(MATMUL, "exec", "create:persistent_cache_hit"), matmul),
        (edited(MATMUL, ",,,", ",,runtime_dims_masks:1:0,"), matmul),
        (with_attributes(MATMUL, permissions), matmul),
        (
            with_attributes(MATMUL, &format!("attr-post-ops:{steps}")),
            &format!("{matmul} --attr-post-ops={steps}"),
        ),
        (CONV.into(), conv),
        (edited(CONV, "Acdb16a::f0", "Acdb16a::f8:zpm1"), conv),
        (
            with_attributes(CONV, "attr-scales:wei:1:f32"),
            &format!("{conv} --attr-scales=wei:1:f32"),
        ),
        (edited(CONV, "ap:blocked:Acdb16a", ":wino:"), conv),
        (edited(CONV, "direct", "winograd"), &format!("{conv} --alg=winograd")),
        (edited(CONV, "onednn", "anydnn"), &format!("{conv} --alg=direct")),
        (REORDER.into(), "--reorder --stag=abcd --dtag=aBcd8b --strides=:288x72x24x8"),
        (OLD.into(), old),
        (
            with_attributes(OLD, "scratchpad_mode:user;post_ops:'sum;eltwise_hardswish;';"),
            &format!("{old} --attr-post-ops=sum+hardswish:0.166667:0.5"),
        ),
    ] {
        assert_eq!(arguments(&line).rsplit_once(' ').unwrap().0, expected, "{line}");
    }
}

#[test]
fn the_batch_is_overridden_in_lines_that_have_one() {
    let results = json(&["--mb=1", CONV, REORDER]);
    assert!(results[0]["arguments"].as_str().unwrap().contains("--mb=1"));
    assert_eq!(results[1], json(&[REORDER])[0]);
}

#[test]
fn our_own_lines_run_as_they_were_logged() {
    let without_time = |line: &str| line.rsplit_once(',').unwrap().0.to_owned();
    for flags in [
        "--matmul --bia-dt=bf16 --bia_mask=4 --strides=0x9x1:: 2x3x4:2x4x5",
        "--matmul --bia-dt=f32 --attr-post-ops=hardswish+swish+mul:f32:5 2x3x4:1x4x5",
        "--conv --alg=direct --dt=bf16 --attr-post-ops=add:f32:per_oc ic32oc32ih16kh3ph1",
        "--deconv --dir=BWD_WB --stag=abx g2ic4oc4iw5kw3sw2",
        "--ip --dir=BWD_D --wtag=ba ic3oc4",
        "--reorder --strides=0x1: --ddt=bf16 3x4",
        "--reorder --stag=aBcd4b --strides=8x4x0x0: 2x6x5x4",
    ] {
        let logged = executed(&Vec::from_iter(flags.split(' ')));
        assert_eq!(without_time(&executed(&[&logged])), without_time(&logged));
    }
}

#[test]
fn a_field_that_cannot_be_obeyed_is_refused_by_name() {
    for (line, clue) in [
        (edited(CONV, "v1", "v2"), "format v2"),
        (edited(CONV, "cpu", "gpu:1"), "engine \"gpu:1\""),
        (edited(CONV, "forward_inference", "backward"), "propagation kind \"backward\""),
        (edited(MATMUL, "undef", "backward_data"), "propagation kind \"backward_data\""),
        (edited(CONV, "_direct", "_fft"), "algorithm \"convolution_fft\""),
        (edited(MATMUL, ",,,", ",,groups:4,"), "auxiliary field \"groups:4\""),
        (edited(CONV, "src:f32", "src:u7"), "\"u7\""),
        (edited(CONV, "src:f32:", "src:f32:o"), "padded offsets"),
        (edited(CONV, "src:f32:", "src:f32:p"), "padding without blocks"),
        (edited(REORDER, "x8:f0", "x8:f8:zpm1"), "extra flags \"f8:zpm1\""),
        (edited(OLD, "acdb:f0", "acdb:f1"), "extra flags \"f1\""),
        (edited(MATMUL, "blocked:ba", "sparse:csr"), "format kind \"sparse\""),
        (edited(REORDER, "blocked:abcd", "wino:"), "format kind \"wino\""),
        (edited(CONV, "dst:", "src_fused:"), "fused depthwise"),
        (edited(CONV, "dst:", "src:"), "twice"),
        (edited(MATMUL, "wei:f32::blocked:ba::f0 ", ""), "src, wei and dst"),
        (edited(MATMUL, "ab::f0_mask1", "ba::f0_mask3"), "row-major"),
        (edited(CONV, "a::f0 dst", "a::f0_mask1 dst"), "only a matmul's bias"),
        (edited(CONV, "blocked:a::f0", "blocked:a:2:f0"), "dense"),
    ] {
        assert_refused(&[&line], 2, clue);
    }
    for (attributes, refused) in [
        ("attr-acc-mode:f16", "attr-acc-mode:f16"),
        ("attr-rounding-mode:dst:stochastic", "attr-rounding-mode:dst:stochastic"),
        ("attr-dropout", "attr-dropout"),
        ("scratchpad_mode:user;oscale:0:2;", "oscale:0:2"),
        ("oscale:0:2;post_ops:'sum;';", "oscale:0:2"),
    ] {
        assert_refused(&[&with_attributes(OLD, attributes)], 2, &format!("attribute {refused:?}"));
    }
}
