//! Each pass does what it is for, and none changes a result.

use anydnn::Tensor;
use anydnn::autograd::profile;
use proptest::prelude::*;

use super::text::{Text, graph, random};
use super::{assert_close, operators};
use crate::common::cases;

/// Checks the results against those of the nodes one by one, twice, as a second run takes fewer steps.
#[track_caller]
fn check_results(text: &Text) -> String {
    let model = text.load().unwrap();
    let expected = text.run_node_by_node().unwrap();
    for _ in 0..2 {
        let outputs = model.run(&text.inputs).unwrap();
        outputs.iter().zip(&expected).for_each(|((_, actual), expected)| {
            assert_close(actual, expected, 2e-5, &text.lines.join("; "))
        });
    }
    operators(&model)
}

#[track_caller]
fn check(text: Text, fused: &str) {
    assert_eq!(check_results(&text), fused, "{:?}", text.lines);
}

#[test]
fn activations_are_found_with_their_factors_in_any_order() {
    let erf = "s = Div(x, 1.4142135); e = Erf(s); g = Add(e, 1.0)";
    let tanh = "t = Tanh(u); g = Add(1.0, t); h = Mul(x, 0.5); y = Mul(h, g)";
    for (lines, fused) in [
        (format!("{erf}; p = Mul(x, g); y = Mul(p, 0.5)"), "Gelu"),
        (format!("{erf}; p = Mul(0.5, g); y = Mul(x, p)"), "Gelu"),
        (format!("{erf}; p = Div(x, 2.0); y = Mul(g, p)"), "Gelu"),
        (format!("{erf}; p = Mul(x, g); y = Mul(p, 0.51)"), "Div Erf Add Mul Mul"),
        (format!("{erf}; p = Div(x, g); y = Mul(p, 0.5)"), "Div Erf Add Div Mul"),
        (
            format!(
                "c = Pow(x, 3.0); d = Mul(c, 0.044715); s = Add(x, d); u = Mul(s, 0.7978846); {tanh}"
            ),
            "Gelu",
        ),
        (
            format!(
                "a = Mul(x, 0.044715); b = Mul(a, x); c = Add(b, 1.0); d = Mul(x, 0.7978846); u = Mul(d, c); {tanh}"
            ),
            "Gelu",
        ),
        ("g = Sigmoid(x); y = Mul(g, x)".into(), "Silu"),
        ("s = Mul(x, 1.702); g = Sigmoid(s); y = Mul(x, g)".into(), "Mul+Silu+Mul"),
        ("s = Softplus(x); g = Tanh(s); y = Mul(x, g)".into(), "Mish"),
        ("g = HardSigmoid(x) alpha=0.16666667; y = Mul(x, g)".into(), "HardSwish"),
        ("g = HardSigmoid(x); y = Mul(x, g)".into(), "HardSigmoid Mul"),
        (
            "s = Add(x, 3.0); g = Clip(s, 0.0, 6.0); p = Mul(x, g); y = Div(p, 6.0)".into(),
            "HardSwish",
        ),
    ] {
        check(graph(&lines).given("x", (random("x", &[3, 20]) * 4.0).unwrap()), fused);
    }
}

#[test]
fn normalizations_are_found_along_any_axes() {
    let layer_norm = |axes: &str| {
        graph(&format!(
            "m = ReduceMean(x, {axes}); c = Sub(x, m); s = Pow(c, 2.0); v = ReduceMean(s, {axes}); e = Add(v, 0.001); r = Sqrt(e)
             n = Div(c, r); p = Mul(w, n); y = Add(p, b)"
        ))
        .input("x", &[2, 5, 5, 5])
    };
    for (axes, dims) in [
        ("[-1]", &[5][..]),
        ("[1]", &[5, 1, 1]),
        ("[1]", &[5]),
        ("[3,2]", &[5, 5]),
        ("[-1]", &[3, 2, 1, 1, 5]),
        ("[0,2]", &[1]),
    ] {
        check(layer_norm(axes).weight("w", dims).weight("b", dims), "Normalization+Mul+Add");
    }
    for inverse in
        ["r = Sqrt(e); i = Div(1.0, r)", "r = Sqrt(e); i = Reciprocal(r)", "i = Pow(e, -0.5)"]
    {
        let lines = format!(
            "s = Mul(x, x); v = ReduceMean(s, [-1]); e = Add(v, 0.001); {inverse}; n = Mul(x, i); y = Mul(w, n)"
        );
        check(graph(&lines).input("x", &[3, 7]).weight("w", &[7]), "Normalization+Mul");
    }
}

#[test]
fn batch_normalization_is_folded_into_the_layer_before_it() {
    for (layer, input, weights, fused) in [
        ("Conv(x, w, b) group=2", &[2, 4, 6, 6][..], &[6, 2, 3, 3][..], "Conv+Relu"),
        (
            "ConvTranspose(x, w) group=2 strides=[2,2]",
            &[2, 4, 3, 3],
            &[4, 3, 2, 2],
            "ConvTranspose+Relu",
        ),
        ("Gemm(x, w, b) transB=1", &[3, 4], &[6, 4], "Linear+Relu"),
        // Here the channels are not the layer's outputs.
        ("MatMul(x, w)", &[2, 6, 4], &[4, 6], "Linear BatchNormalization Relu"),
    ] {
        let text = graph(&format!(
            "c = {layer}; n = BatchNormalization(c, scale, shift, mean, variance); y = Relu(n)"
        ));
        let text =
            ["b", "scale", "shift", "mean"].iter().fold(text, |text, name| text.weight(name, &[6]));
        check(
            text.input("x", input)
                .weight("w", weights)
                .stored("variance", random("v", &[6]).exp().unwrap()),
            fused,
        );
    }
}

#[test]
fn attention_is_found_and_takes_the_kernel_only_where_that_gives_the_same() {
    // The last query of the first item sees no key.
    let seen =
        Tensor::new([[[[true, false, true], [true, true, false], [false; 3]]], [[[true; 3]; 3]]])
            .unwrap();
    let guarded = "p = Softmax(s); n = IsNaN(p); w = Where(n, 0.0, p)";
    for (lines, is_one_pass) in [
        ("r = MatMul(q, k); d = Div(r, 2.0); s = Add(bias, d); w = Softmax(s)", true),
        (
            &format!(
                "a = Mul(q, 0.7); b = Mul(k, 0.7); r = MatMul(a, b); m = Where(seen, 0.0, -inf); s = Add(r, m); {guarded}"
            ),
            true,
        ),
        (
            "r = MatMul(q, k); m = Where(seen, 0.0, -3.4028235e38); s = Add(r, m); w = Softmax(s) axis=3",
            true,
        ),
        ("r = MatMul(q, k); f = Where(seen, r, -1e9); s = Add(f, bias); w = Softmax(s)", false),
        ("r = MatMul(q, k); s = Where(seen, r, -1e9); w = Softmax(s)", true),
        (
            "r = MatMul(q, k); z = Shape(r); m = Expand(seen, z); s = Where(m, -3.4028235e38, r); w = Softmax(s)",
            true,
        ),
        ("r = MatMul(q, k); s = Where(seen, r, -2.0); w = Softmax(s)", false),
        ("r = MatMul(q, k); s = Mul(r, bias); w = Softmax(s)", false),
        ("a = Mul(q, features); s = MatMul(a, k); w = Softmax(s)", false),
        ("s = MatMul(q, k); w = Softmax(s) axis=2", false),
    ] {
        for heads in [1, 2] {
            let text = graph(&format!("{lines}; y = MatMul(w, v)"))
                .input("q", &[2, 2, 3, 4])
                .input("k", &[2, heads, 4, 3])
                .input("v", &[2, heads, 3, 5]);
            let text =
                text.given("seen", seen.clone()).input("bias", &[2, 1, 3]).weight("features", &[4]);
            assert!(
                check_results(&text).split(' ').next_back().unwrap().starts_with("FusedAttention"),
                "{lines}"
            );
            let (_, profile) = profile(|| text.run().unwrap());
            assert_eq!(
                profile.events().iter().any(|event| event.name() == "attention"),
                is_one_pass,
                "{lines}"
            );
        }
    }
}

#[test]
fn a_residual_and_an_activation_are_post_ops_even_behind_views() {
    let convs = graph("a = Conv(x, w) pads=[1,1,1,1]; b = Conv(x, u); s = Add(a, b); y = Relu(s)");
    let behind_views = graph(
        "p = MatMul(x, w); b = Add(p, bias); t = Transpose(b) perm=[0,3,1,2]; m = Mul(t, scale); y = Add(r, m)",
    );
    for (text, fused) in [
        (
            convs.input("x", &[2, 8, 6, 6]).weight("w", &[8, 8, 3, 3]).weight("u", &[8, 8, 1, 1]),
            "ChannelsLast Conv Conv+Add+Relu",
        ),
        (
            behind_views
                .input("x", &[2, 3, 4, 5])
                .weight("w", &[5, 16])
                .weight("bias", &[16])
                .weight("scale", &[16, 1, 1])
                .given("r", random("r", &[2, 16, 3, 4]).to_layout("acdb").unwrap()),
            "Linear+Add+Transpose+Mul+Add",
        ),
    ] {
        check(text.clone(), fused);
        let (_, profile) = profile(|| text.run().unwrap());
        assert!(
            !profile.events().iter().any(|event| ["add", "mul", "relu"].contains(&event.name())),
            "{profile}"
        );
        assert!(
            profile.events().iter().any(|event| event.name() == fused.rsplit(' ').next().unwrap()),
            "{profile}"
        );
    }
}

#[test]
fn softmax_is_found_only_where_both_reductions_have_its_axis() {
    for (summed, ending, fused) in [
        (1, "y = Div(e, s)", "Softmax"),
        (1, "l = Log(s); y = Sub(d, l)", "LogSoftmax"),
        (1, "l = Log(s); y = Sub(x, l)", "ReduceMax Sub Exp ReduceSum Log Sub"),
        (2, "y = Div(e, s)", "ReduceMax Sub Exp ReduceSum Div"),
    ] {
        let sums = format!(
            "m = ReduceMax(x, [1]); d = Sub(x, m); e = Exp(d); s = ReduceSum(e, [{summed}])"
        );
        check(graph(&format!("{sums}; {ending}")).input("x", &[2, 5, 3]), fused);
    }
}

#[test]
fn an_adapters_product_is_folded_into_the_weights() {
    let text = graph("d = MatMul(a, b); m = Add(w, d); y = MatMul(x, m)").input("x", &[3, 20]);
    check(text.weight("a", &[20, 2]).weight("b", &[2, 10]).weight("w", &[20, 10]), "Linear");
}

#[test]
fn a_row_of_scores_that_two_masks_hide_is_as_the_nodes_give_it() {
    let lines = "s = MatMul(q, k); f = Where(hides, -1000000000.0, s); m = Add(f, pads); p = Softmax(m); y = MatMul(p, v)";
    let text =
        graph(lines).input("q", &[1, 2, 2, 4]).input("k", &[1, 2, 4, 2]).input("v", &[1, 2, 2, 4]);
    let text = text.given("hides", Tensor::new([[false, true], [false, false]]).unwrap());
    check_results(&text.given("pads", Tensor::new([-1e9, 0.0]).unwrap()));
}

#[test]
fn a_value_that_something_else_reads_is_not_fused_away() {
    let text = graph("c = Conv(x, w); r = Relu(c); y = Add(r, c)")
        .input("x", &[1, 4, 5])
        .weight("w", &[4, 4, 1]);
    check(text.clone(), "Conv Relu Add");
    check(
        graph("c = Conv(x, w); y = Relu(c)")
            .outputs(&["y", "c", "x", "w", "y"])
            .input("x", &[1, 4, 5])
            .weight("w", &[4, 4, 1]),
        "Conv Relu",
    );
}

#[test]
fn constants_and_shapes_are_computed_once_but_not_what_follows_the_elements() {
    let text = graph(
        "k = Mul(w, 2.0); s = Shape(x); n = Gather(s, 0); r = Range(0, n, 1); f = Cast(r) to=1; a = Add(x, f); b = Add(x, f)
         i = Identity(b); d = Dropout(i); e = Mul(a, d); y = Mul(e, k)",
    );
    check(text.input("x", &[4]).weight("w", &[1]), "Add Mul Mul");

    let model =
        graph("z = NonZero(x); s = Shape(z); y = Cast(s) to=1").input("x", &[3]).load().unwrap();
    for (x, count) in [([1.0, 0.0, 0.0], 1.0), ([1.0, 0.0, 2.0], 2.0)] {
        assert_eq!(
            model.run([("x", &Tensor::new(x).unwrap())]).unwrap()[0].to_values().unwrap(),
            [1.0, count]
        );
    }
    let text = graph("p = MatMul(x, w); r = Reshape(p, to); s = Shape(r); y = Cast(s) to=1")
        .input("x", &[2, 3])
        .weight("w", &[3, 3]);
    let model = text.clone().given("to", Tensor::new([0, 0]).unwrap()).load().unwrap();
    for dims in [[6, 1], [3, 2]] {
        let outputs =
            model.run([("x", &text.inputs["x"]), ("to", &Tensor::new(dims).unwrap())]).unwrap();
        assert_eq!(outputs[0].to_vec::<i64>().unwrap(), dims);
    }
}

/// A chain of the nodes that can be stages, with operands that may be larger than the result so far.
fn chain(mut text: Text, mut dims: Vec<usize>, choices: &[(u8, u64)]) -> Text {
    for (index, &(kind, mut bits)) in choices.iter().enumerate() {
        let mut draw = |below: usize| {
            let digit = bits % below as u64;
            bits /= below as u64;
            digit as usize
        };
        let listed = |sizes: &[usize]| format!("{sizes:?}").replace(' ', "");
        let [x, operand] = [format!("v{index}"), format!("o{index}")];
        let call = match kind {
            0 => format!("{}({x})", ["Relu", "Tanh", "Gelu", "HardSwish"][draw(4)]),
            1 => {
                let mut order = Vec::from_iter(0..dims.len());
                (0..dims.len()).for_each(|axis| order.swap(axis, draw(axis + 1)));
                dims = order.iter().map(|&axis| dims[axis]).collect();
                format!("Transpose({x}) perm={}", listed(&order))
            }
            2 => {
                let mut left: usize = dims.iter().product();
                dims.clear();
                for _ in 0..draw(4) {
                    let size =
                        Some(1 + draw(6)).filter(|&size| left.is_multiple_of(size)).unwrap_or(1);
                    dims.push(size);
                    left /= size;
                }
                dims.push(left);
                format!("Reshape({x}, {})", listed(&dims))
            }
            _ => {
                let mut own = Vec::from_iter(
                    dims.iter()
                        .skip(draw(3) * draw(2))
                        .map(|&size| if draw(3) == 0 { 1 } else { size }),
                );
                if own.len() == dims.len() && draw(6) == 0 {
                    own.insert(0, 2);
                    dims.insert(0, 2);
                }
                text = text.given(&operand, random(&operand, &own).exp().unwrap());
                let sides = if draw(2) == 0 { [&x, &operand] } else { [&operand, &x] };
                format!("{}({}, {})", ["Add", "Mul", "Sub"][draw(3)], sides[0], sides[1])
            }
        };
        text.lines.push(format!("v{} = {call}", index + 1));
    }
    text.outputs(&[&format!("v{}", choices.len())])
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn any_chain_of_stages_gives_what_its_nodes_do(host in 0..3, choices in prop::collection::vec((0..5u8, any::<u64>()), 0..7)) {
        let (text, dims) = match host {
            0 => (graph("v0 = Conv(x, w)").input("x", &[2, 3, 4, 3]).weight("w", &[12, 3, 1, 1]), vec![2, 12, 4, 3]),
            1 => (graph("v0 = MatMul(x, w)").input("x", &[4, 3, 5]).weight("w", &[5, 12]), vec![4, 3, 12]),
            _ => (graph("v0 = Slice(x, [1], [5], [1])").input("x", &[6, 7, 6]), vec![6, 4, 6]),
        };
        check_results(&chain(text, dims, &choices));
    }
}
