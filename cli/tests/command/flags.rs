//! A flag means what it does in benchdnn, or is refused by name.

use crate::{Named, assert_refused, computed, executed, json};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn a_bias_type_adds_a_bias_to_any_pass() {
    for (driver, problem, dims) in [
        ("--conv", "mb1ic1oc1iw1kw1", &[1, 1, 1][..]),
        ("--deconv", "mb1ic1oc1iw1kw1", &[1, 1, 1]),
        ("--ip", "mb1ic1oc1", &[1, 1]),
    ] {
        let inputs: [Named<'_>; 4] = [
            ("src", dims, &[2.0]),
            ("weights", dims, &[3.0]),
            ("bias", &[1], &[100.0]),
            ("diff_dst", dims, &[5.0]),
        ];
        for (flags, output, expected) in [
            ("--dir=FWD_D", "dst", 6.0),
            ("--dir=FWD_D --bia-dt=f32", "dst", 106.0),
            ("--dir=FWD_I --bia-dt=bf16", "dst", 106.0),
            ("--dir=FWD_I --bia-dt=f32 --bia_dt=undef", "dst", 6.0),
            ("--dir=BWD_W --bia-dt=f32", "diff_bias", 5.0),
            ("--dir=BWD_D --bia-dt=f32", "diff_src", 15.0),
            ("--dir=BWD_WB --dt=bf16 --bia-dt=f32", "diff_bias", 5.0),
        ] {
            let line = format!("{driver} {flags} {problem}");
            assert_eq!(computed(&words(&line), &inputs, output), [expected], "{line}");
        }
    }
}

#[test]
fn masks_count_the_axes_of_a_batched_matmul_from_the_first() {
    let zeros: [Named<'_>; 2] =
        [("src", &[1, 2, 1], &[0.0; 2]), ("weights", &[1, 1, 2], &[0.0; 2])];
    let by_row = [1.0, 1.0, 2.0, 2.0];
    let by_column = [1.0, 2.0, 1.0, 2.0];
    for (flags, name, dims, expected) in [
        ("--attr-post-ops=add:f32:per_oc", "operand0", &[1, 2, 1][..], by_row),
        ("--attr-post-ops=ADD:f32:PER_DIM_2", "operand0", &[1, 1, 2], by_column),
        ("--attr-post-ops=add:f32:4", "operand0", &[1, 1, 2], by_column),
        ("--bia-dt=f32", "bias", &[1, 2, 1], by_row),
        ("--bia-dt=f32 --bia_mask=4", "bias", &[2], by_column),
        ("--bia-dt=f32 --attr-post-ops=clip:0:1.5", "bias", &[1, 2, 1], [1.0, 1.0, 1.5, 1.5]),
    ] {
        let inputs = [zeros[0], zeros[1], (name, dims, &[1.0, 2.0])];
        let line = format!("--matmul {flags} 1x2x1:1x1x2");
        assert_eq!(computed(&words(&line), &inputs, "dst"), expected, "{line}");
    }
}

#[test]
fn flags_reach_the_library() {
    for (line, logged) in [
        ("--dt=bf16 ic1oc1iw2kw1", "bia:bf16:"),
        ("--dt=bf16 --bia-dt=bf16 ic1oc1iw2kw1", "bia:bf16:"),
        ("--dir=BWD_D --dt=bf16 --dir= --dt= ic1oc1iw2kw1", "forward_training,src:f32"),
        ("--matmul --strides=64x1::1x9 4x8:8x5", "dst:f32::blocked:ba:1x9:f0"),
        ("--matmul --strides=0x8x1:: 2x4x8:2x8x5", ":0x8x1:f0 wei"),
        ("--reorder --strides=7x1:1x4 3x5", "ab:7x1:f0 dst:f32::blocked:ba:1x4"),
        ("--conv --dir=BWD_W --strides=:9x4x1: ic2oc2iw4kw3", "wei:f32::blocked:abc:9x4x1"),
        (
            "--matmul --attr-post-ops=clip:-1+clip:-1e+02:1e+03 1x1:1x1",
            "-1:0+eltwise_clip:-100:1000",
        ),
        ("--matmul --attr-post-ops=sum:2:0:f32+relu:0.5:0:1 1x1:1x1", "sum:2+eltwise_relu:0.5,"),
        ("--ip ic3ih0iw2oc5", "mb2ic6oc5"),
        ("--ip --stag=nhwc --wtag=hwio ic3ih2oc5", "src:f32::blocked:ab::f0 wei:f32::blocked:ba:"),
        ("--ip --stag=aBx8b ic3ih1oc5", "src:f32:p:blocked:aB8b:"),
    ] {
        let ran = executed(&words(line));
        assert!(ran.contains(logged), "{line}: {logged} is not in {ran}");
    }
}

#[test]
fn post_ops_have_onednns_meaning() {
    let inputs: [Named<'_>; 5] = [
        ("src", &[1, 1], &[1.0]),
        ("weights", &[1, 2], &[-2.0, 4.0]),
        ("dst", &[1, 2], &[10.0, 20.0]),
        ("operand0", &[1, 2], &[0.0, 4.0]),
        ("operand1", &[1, 2], &[7.0, 8.0]),
    ];
    for (step, expected) in [
        ("sum:2:3", [12.0, 38.0]),
        ("relu:0:0:2", [0.0, 8.0]),
        ("linear:3:1", [-5.0, 13.0]),
        ("square+pow:3:0.5", [6.0, 12.0]),
        ("hardsigmoid:0.125:0.5", [0.25, 1.0]),
        ("hardswish:0.125:0.5", [-0.5, 4.0]),
        ("eltwise_swish", [-1.0, 2.0]),
        ("sub:f32:per_oc", [-2.0, 0.0]),
        ("max:s8:per_oc", [0.0, 4.0]),
        ("ge:f32:per_oc", [0.0, 1.0]),
        ("prelu:per_oc", [0.0, 4.0]),
        ("select:f32.per_oc", [7.0, 4.0]),
    ] {
        let flag = format!("--attr-post-ops={step}");
        assert_eq!(computed(&["--matmul", &flag, "1x1:1x2"], &inputs, "dst"), expected, "{step}");
    }
}

#[test]
fn scales_and_zero_points_have_onednns_meaning() {
    let inputs: [Named<'_>; 4] = [
        ("src", &[1, 2], &[5.0, 7.0]),
        ("weights", &[2, 2], &[1.0, 2.0, 3.0, -4.0]),
        ("weights_scales", &[1, 2], &[1.0, 0.5]),
        ("bias", &[2], &[1.0, 1.0]),
    ];
    for (flags, expected) in [
        ("--dt=u8:s8:f32", [26.0, -18.0]),
        ("--dt=u8:s8:f32 --attr-zero-points=src:common:5+wei:common:1", [4.0, -10.0]),
        (
            "--dt=s8:s8:f32 --attr-scales=src:common:2+wei:per_oc+dst:common:4 --bia-dt=f32",
            [13.25, -4.25],
        ),
        (
            "--dt=f32 --attr-scales=src:common:2+wei:per_oc+dst:common:4 --bia-dt=f32",
            [13.25, -4.25],
        ),
        ("--dt=f32:s8:f32 --attr-scales=wei:per_oc --attr-fpmath=strict:true", [26.0, -9.0]),
        ("--dt=u8:s8:f32 --attr-scales=src:0:0.5", [13.0, -9.0]),
    ] {
        let line = format!("--matmul {flags} 1x2:2x2");
        assert_eq!(computed(&words(&line), &inputs, "dst"), expected, "{line}");
    }
    // In a matmul's scales, unlike in its post-ops, this is the last axis.
    let batched = inputs.map(|(name, dims, values)| {
        (name, if dims[0] == 1 { &[1, 1, 2][..] } else { &[1, 2, 2] }, values)
    });
    let line = "--matmul --dt=f32:s8:f32 --attr-scales=wei:per_dim_1 1x1x2:1x2x2";
    assert_eq!(computed(&words(line), &batched[..3], "dst"), [26.0, -9.0]);
}

#[test]
fn quantized_and_spatial_forms_pass_their_checks() {
    let int8 = "--dt=u8:s8:u8,s8:s8:s32,u8:s8:bf16 --attr-scales=,wei:per_oc+dst:common:0.5 \
        --attr-zero-points=,src:per_dim_1+dst:common:3 --attr-post-ops=,sum:0.5+relu";
    for line in [
        format!("--conv {int8} g2ic6oc20ih5kh3ph1 g9ic9oc9iw7kw3"),
        format!("--deconv {int8} ic5oc3iw4kw3sw2"),
        format!("--ip {int8} ic5ih2oc3"),
        format!("--matmul {int8} 3x9:9x5"),
        "--matmul --dt=f32:u8:f32,bf16:s8:f32 --attr-scales=wei:per_ocic:f16:4x1 3x8:8x5".into(),
        "--conv --dt=f32,u8:s8:u8 --attr-post-ops=relu+dw:k3s2p1:f32+tanh ic4oc8ih6kh1".into(),
        "--reorder --sdt=f32,s8 --ddt=u8,f16,s32 --attr-scales=src:per_dim_1+dst:common:0.1 3x4x5"
            .into(),
        "--ip --dir=FWD_B,BWD_D,BWD_WB --stag=nhwc,aBx8b --wtag=oihw,any ic16ih2oc2".into(),
    ] {
        assert!(json(&words(&line)).iter().all(|result| result["status"] == "passed"), "{line}");
    }
}

#[test]
fn an_implied_bias_has_the_type_that_the_pass_writes() {
    use anydnn::memory::DType::{Bf16, F32};
    for (flags, expected) in [
        ("--dt=bf16", Bf16),
        ("--dt=bf16:bf16:f32", F32),
        ("--dt=bf16 --dir=BWD_WB", Bf16),
        ("--dt=bf16:f32:bf16 --dir=BWD_WB", F32),
        ("--dt=u8:s8:bf16", F32),
    ] {
        let line = Vec::from_iter(flags.split(' ').chain(["ic1oc1iw1kw1"]).map(String::from));
        let cases = anydnn_cli::arguments::Arguments::parse(&line).unwrap().cases;
        assert_eq!(cases[0].bias(), Some(expected), "{flags}");
    }
}

#[test]
fn a_flag_of_another_driver_passes_if_it_asks_nothing() {
    for line in ["--matmul --dir=FWD_D --alg=auto --mb=0 2x3:3x4", "--reorder --wtag=any 2x3"] {
        assert_eq!(json(&words(line))[0]["status"], "passed", "{line}");
    }
}

#[test]
fn a_bare_swish_is_printed_with_the_parameters_that_it_ran_with() {
    let result = &json(&["--matmul", "--attr-post-ops=swish+hardswish", "1x1:1x1"])[0];
    assert_eq!(
        result["arguments"],
        "--matmul --attr-post-ops=swish:1+hardswish:0.166667:0.5 1x1:1x1"
    );
}

#[test]
fn a_flag_that_cannot_be_obeyed_is_refused_by_name() {
    for (line, status, clue) in [
        ("--matmul --dir=FWD_B 1x1:1x1", 2, "--matmul does not take --dir"),
        ("--dir=BWD_D --attr-post-ops=dw:k3s1p1 ic2oc4ih4kh1", 1, "only a forward pass"),
        ("--matmul --ctx-exe=1 3x4:4x5", 1, "RAYON_NUM_THREADS"),
        ("--mb=2 --matmul 1x1:1x1", 2, "--matmul does not take --mb"),
        ("--ip --alg=wino ic1oc1", 2, "--ip does not take --alg"),
        ("--conv --bia_mask=1 ic1oc1iw1kw1", 2, "--conv does not take --bia_mask"),
        ("--reorder --wtag=ab 1x1", 2, "--reorder does not take --wtag"),
        ("--reorder --bia_dt=f32 1x1", 2, "--reorder does not take --bia-dt"),
        ("--matmul 1x1:1x1 --dt=bf16", 2, "\"--dt=bf16\" comes after the last problem"),
        ("--matmul --strides=2x1:2x1 2x2:2x2", 1, "SRC:WEIGHTS:DST"),
        ("--matmul --strides=2:: 2x2:2x2", 1, "expected 2 strides"),
        ("--matmul --strides=::0x1 2x2:2x2", 1, "overlap"),
        ("--matmul --stag=ab --strides=2x1:: 2x2:2x2", 1, "both --stag and --strides"),
        ("--reorder --stag=aB8b --strides=64x9: 2x16", 1, "blocked tag aB8b"),
        ("--ip ic2id2ih2oc2", 1, "a depth needs"),
        ("--matmul 11100000000000002x111000000256x8:1x8x1", 1, "src: dims"),
        (&format!("--matmul {0}1:{0}1", "1x".repeat(70)), 1, "12"),
    ] {
        assert_refused(&words(line), status, clue);
    }
    for (step, clue) in [
        ("sum:1:0:bf16", "a type other than"),
        ("gelu", "\"gelu\": there is no such post-op"),
        ("max:f8_e4m3", "f8_e4m3 is not supported"),
        ("add:f32:per_row", "per_row"),
    ] {
        assert_refused(&["--matmul", &format!("--attr-post-ops={step}"), "1x1:1x1"], 1, clue);
    }
}
