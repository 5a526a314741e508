//! Axis names. The rules are those of PyTorch 2.10's named tensors, where it has the operation.

use anydnn::autograd::{
    AttentionOptions, Backprop, Derivative, Parameter, Rng, operation, profile,
};
use anydnn::memory::DType;
use anydnn::nn::{self, Layer};
use anydnn::{ErrorKind, Result, Tensor};

/// Ones, with a letter for the name of each axis, or `_` for none.
fn sized(names: &str, dims: &[usize]) -> Tensor {
    let names = names.chars().map(|letter| letter.to_string().replace('_', ""));
    Tensor::ones(dims).unwrap().with_names(names).unwrap()
}

/// The same with a size of 2 everywhere, so that only names can clash.
fn named(names: &str) -> Tensor {
    sized(names, &vec![2; names.len()])
}

fn letters(tensor: &Tensor) -> String {
    tensor.names().iter().map(|name| name.unwrap_or("_")).collect()
}

#[track_caller]
fn check(result: Result<Tensor>, expected: &str) {
    assert_eq!(letters(&result.unwrap()), expected);
}

#[track_caller]
fn check_clash(result: Result<Tensor>) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ShapeMismatch);
    assert!(error.to_string().contains(") and ("), "{error}");
}

#[test]
fn names_are_checked_kept_and_shown() -> Result<()> {
    let x = named("N_");
    assert!(x.with_names(["N"]).is_err() && x.with_names(["N", "N"]).is_err());
    assert_eq!(x.axis_named("N")?, 0);
    assert!(x.axis_named("").is_err());
    assert_eq!(letters(&x.with_grad().detach()), "N_");
    assert!(!x.with_names(["", ""])?.to_string().contains("names"));
    assert!(x.to_string().ends_with("]], names=('N', None))"));
    let odd = Tensor::ones([1])?.with_grad().with_names(["it's\n"])?;
    assert_eq!(odd.to_string(), r"tensor([1.], requires_grad=True, names=('it\'s\n',))");
    Ok(())
}

#[test]
fn elementwise_operations_unify_from_the_right() {
    let operations: [fn(&Tensor, &Tensor) -> Result<Tensor>; 12] = [
        Tensor::add,
        Tensor::sub,
        Tensor::mul,
        Tensor::div,
        Tensor::maximum,
        Tensor::logical_and,
        Tensor::logical_or,
        |a, b| a.lt(b),
        |a, b| a.remainder(b),
        |a, b| a.to_dtype(DType::I64)?.floor_divide(b.to_dtype(DType::I64)?),
        |a, b| a.gt(0.0)?.where_(b, 0.0),
        |a, b| a.clamp_min(b),
    ];
    for apply in operations {
        for [a, b, both] in [["N_", "_C", "NC"], ["C", "N_", "NC"], ["___", "C", "__C"]] {
            check(apply(&named(a), &named(b)), both);
        }
        for [a, b] in [["NC", "D"], ["N_", "N"], ["N_", "_N"]] {
            check_clash(apply(&named(a), &named(b)));
        }
    }
    check(Tensor::concat([&named("N_"), &named("_C")], 0), "NC");
    check(Tensor::stack([&named("N_"), &named("_C")], 1), "N_C");
    check_clash(Tensor::concat([&named("NC"), &named("CN")], 0));
    let message = named("NC").add(&named("D")).unwrap_err().to_string();
    assert!(message.contains("('N', 'C') and ('D',)"), "{message}");
}

#[test]
fn products() {
    for [a, b, product] in [
        ["NK", "JM", "NM"],
        ["BNK", "K", "BN"],
        ["K", "BJM", "BM"],
        ["K", "J", ""],
        ["ABNK", "BJM", "ABNM"],
    ] {
        check(named(a).matmul(&named(b)), product);
    }
    for [a, b] in [["NK", "KN"], ["A_NK", "AJM"], ["BNK", "AKM"], ["BNK", "KB"]] {
        check_clash(named(a).matmul(&named(b)));
    }
    check(sized("BNK", &[1, 1, 2]).matmul(&named("K")), "BN");
    check(named("NK").mm(&named("KM")), "NM");
    check(named("_NK").bmm(&named("BKM")), "BNM");
    check(named("M").addmm(&named("NK"), &named("J_"), 1.0, 1.0), "NM");
    check_clash(named("X").addmm(&named("NK"), &named("JM"), 1.0, 1.0));
    check(named("BNK").linear(&named("OI"), None), "BNO");
    check(named("BK").linear(&named("__"), Some(&named("O"))), "BO");
    check_clash(named("BK").linear(&named("OK"), Some(&named("X"))));
    check_clash(named("BK").linear(&named("BK"), None));
}

#[test]
fn views_and_reductions_keep_intact_axes() -> Result<()> {
    for size in [1, 2] {
        let x = sized("ABC", &[size; 3]);
        check(x.permute([2, 0, 1]), "CAB");
        check(x.expand([3, 2, 2, 2]), "_ABC");
        check(x.slice_step(1, .., 2), "ABC");
        check(x.select(1, 0), "AC");
        check(x.unsqueeze(1), "A_BC");
        check(x.flatten(1), "A_");
        check(x.flatten(2), "ABC");
        check(x.unflatten(1, [1, size]), "A__C");
        check(x.reshape([size; 3]), "ABC");
        check(x.repeat([2, 1, 2, 1]), "_A_C");
        check(x.repeat_interleave(2, 1), "A_C");
        assert!(x.chunk(2, 0)?.iter().all(|piece| letters(piece) == "ABC"));
        assert!(x.unbind(0)?.iter().all(|piece| letters(piece) == "BC"));
        for (keep, expected) in [(true, "ABC"), (false, "AC")] {
            check(x.sum_over([1], keep), expected);
            check(x.std_over([1], 0, keep), expected);
            check(x.norm_over([1], 3.0, keep), expected);
            check(x.logsumexp_over([1], keep), expected);
            check(x.all_over([1], keep), expected);
            check(x.argmax_along(1, keep), expected);
            check(x.min_along(1, keep).map(|(values, _)| values), expected);
        }
    }
    check(sized("ABC", &[2, 3, 4]).reshape([6, 4]), "_C");
    check(sized("ABC", &[2, 3, 2]).reshape([3, 2, 2]), "__C");
    check(sized("ABC", &[1, 3, 4]).reshape([1, 12]), "A_");
    check(sized("ABC", &[1, 1, 4]).reshape([1, 4]), "_C");
    check(sized("ABC", &[0, 2, 3]).reshape([0, 3, 2]), "A__");
    Ok(())
}

#[test]
fn bad_arguments_are_still_errors() {
    let x = named("NC");
    assert!(x.permute([0, 7]).is_err() && x.permute([0, 0]).is_err());
    assert!(x.sum_over([7], false).is_err() && x.reshape([usize::MAX, 3]).is_err());
    assert!(x.unflatten(0, [3, 3]).is_err() && x.expand([2]).is_err());
    assert!(x.matmul(&named("")).is_err() && named("").linear(&x, None).is_err());
    assert!(x.linear(&named(""), None).is_err());
}

#[test]
fn operations_that_keep_the_meaning_of_axes_keep_names() -> Result<()> {
    let rng = Rng::new(0);
    let x = sized("NCHW", &[2, 4, 2, 2]).with_grad();
    for result in [
        x.to_dtype(DType::Bf16),
        x.to_layout("nhwc"),
        x.gelu(),
        x.sign(),
        x.logical_not(),
        x.softmax(1),
        x.normalize(1),
        x.dropout(0.5, &rng),
        x.flip([1]),
        x.roll(1, 1),
        x.tril(0),
        x.glu(1),
        x.prelu(&sized("P", &[4])),
        x.max_pool([2, 2]),
        x.pad([1, 1], nn::PadMode::Reflect),
        x.layer_norm([2], Some(&named("F")), None, 1e-5),
        x.rotary(&sized("TP", &[2, 1]), &sized("TP", &[2, 1]), false),
        nn::Conv2d::builder(4, 3, 1).build(&rng)?.forward(&x),
        nn::BatchNorm2d::builder(4).build()?.forward(&x)?.add(&x)?.relu(),
    ] {
        check(result, "NCHW");
    }
    check(x.pixel_shuffle(2), "____");
    check(x.pixel_unshuffle(2), "____");
    check(x.masked_select(&x.gt(0.0)?), "_");
    Ok(())
}

#[test]
fn layers_and_losses_raise_no_clash_of_their_own() -> Result<()> {
    let rng = Rng::new(0);
    for size in [1, 2] {
        let x = sized("TNE", &[size, size, 2]).with_grad();
        let heads = sized("NHTE", &[size; 4]);
        let bias = sized("QK", &[size; 2]).with_grad();
        let options = AttentionOptions::new().mask(&bias);
        check(heads.attention_weights(&heads, &options), "____");
        check(heads.scaled_dot_product_attention(&heads, &heads, &options), "____");

        let masks = nn::Masks::new().attn_mask(&bias).key_padding_mask(&sized("NT", &[size; 2]));
        let attention = nn::MultiheadAttention::builder(2, 2).build(&rng)?;
        attention.forward(&x, &x, &x, &masks)?.sum()?.backward()?;
        attention.attention_weights(&x, &x, &masks)?;
        let encoder = nn::TransformerEncoderLayer::builder(2, 2).build(&rng)?;
        check(encoder.forward_masked(&x, &masks), "TNE");
        nn::Lstm::builder(2, 2).build(&rng)?.forward(&x)?;
        nn::Gru::builder(2, 2).build(&rng)?.forward(&x)?;
        check(nn::RotaryEmbedding::new(2, 100.0)?.forward(&x, 0), "TNE");

        let logits = sized("NCT", &[size, 2, size]);
        let classes = sized("NT", &[size; 2]).to_dtype(DType::I64)?;
        let loss = nn::CrossEntropyLoss::new().weight(&named("W")).label_smoothing(0.1);
        check(loss.forward(&logits, &classes), "");
        check(loss.forward(&logits, &logits), "");
        check(logits.mse_loss(&logits), "");
    }
    Ok(())
}

#[test]
fn parameters_and_gradients_have_no_names() -> Result<()> {
    let parameter = Parameter::new(&named("NC"))?;
    assert_eq!(letters(&parameter.tensor()), "__");
    parameter.set(&named("NC"))?;
    parameter.set_grad(&named("NC"))?;
    assert_eq!(letters(&parameter.tensor()) + &letters(&parameter.grad().unwrap()), "____");

    // The backward pass contracts axes that the forward pass did not compare.
    let a = named("NK").with_grad();
    let product = a.matmul(&a.with_names(["J", "K"])?)?.add(&a)?;
    Backprop::new(&product).seed(&named("XY")).accumulate()?;
    assert_eq!(letters(&a.grad().unwrap()), "__");
    assert_eq!(a.grad().unwrap().to_values()?, [5.0; 4]);

    let b = named("NK").with_grad();
    let saved = b.detach();
    let derivative = Derivative::new(move |gradient, _| gradient * &saved);
    let own = operation("own", &[&b], || Ok((b.square()?, derivative)))?;
    own.sum()?.backward()?;
    assert_eq!(letters(&own) + &letters(&b.grad().unwrap()), "____");
    Ok(())
}

#[test]
fn logic_and_integer_operations_are_profiled() -> Result<()> {
    let x = Tensor::new([1, 2])?;
    let (result, profile) =
        profile(|| x.remainder(2)?.one_hot(2)?.logical_not()?.logical_or(&x)?.nonzero());
    result?;
    let table = profile.to_string();
    for name in ["remainder", "one_hot", "logical_not", "logical_or", "nonzero"] {
        assert!(table.contains(name), "{table}");
    }
    Ok(())
}
