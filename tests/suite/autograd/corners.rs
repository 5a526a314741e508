//! Values and gradients where rounding, overflow or a zero could spoil them.

use anydnn::autograd::{Backprop, Parameter, profile};
use anydnn::memory::DType;
use anydnn::nn::Activation;
use anydnn::optim::{AdamW, Optimizer};
use anydnn::{Result, Tensor};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_values([values.len()], values).unwrap().with_grad()
}

fn gradient(sum_of: &Tensor, input: &Tensor) -> Result<Vec<f32>> {
    Backprop::new(&sum_of.sum()?).retain_graph().grad(&[input])?[0].to_values()
}

#[test]
fn a_clip_stops_the_gradient_even_if_bf16_rounds_its_bounds_inwards() -> Result<()> {
    for (low, high) in [(0.1, 0.7), (-0.9, 0.9), (0.8, 1.2), (1e-5, 1.0), (0.0, 4.0)] {
        let x = vector(&[-5.0, (low + high) / 2.0, 5.0]);
        let clipped = x.to_dtype(DType::Bf16)?.activation(Activation::Clip(low, high))?;
        assert_eq!(gradient(&clipped, &x)?, [0.0, 1.0, 0.0], "{low} to {high}");
    }
    Ok(())
}

#[test]
fn the_losing_side_of_an_extreme_gets_no_gradient() -> Result<()> {
    let (x, zeros) = (vector(&[-1.0, 4.0]), Tensor::zeros([2])?);
    assert_eq!(gradient(&x.maximum(&zeros)?.sqrt()?, &x)?, [0.0, 0.25]);
    assert_eq!(gradient(&zeros.minimum(&x.neg()?)?.abs()?.sqrt()?, &x)?, [0.0, 0.25]);
    let (nan, one) = (vector(&[f32::NAN]), vector(&[1.0]));
    let larger = nan.maximum(&one)?;
    assert_eq!([gradient(&larger, &nan)?, gradient(&larger, &one)?], [[1.0]; 2]);
    Ok(())
}

#[test]
fn tiny_numbers_and_zeros_keep_their_size_and_sign() -> Result<()> {
    let x = vector(&[1e-39]);
    approx::assert_relative_eq!(gradient(&(&x * x.log()?)?, &x)?[0], -88.8008, epsilon = 1e-3);
    let recorded = Backprop::new(&(&x * x.log()?)?.sum()?).create_graph().grad(&[&x])?;
    approx::assert_relative_eq!(recorded[0].to_values()?[0], -88.8008, epsilon = 1e-3);
    assert_eq!((1.0 / (Tensor::zeros([])? * -1.0)?)?.item()?, f32::NEG_INFINITY);
    Ok(())
}

#[test]
fn a_constant_row_normalizes_to_zero() -> Result<()> {
    for (len, value) in
        [(768, 0.7), (2048, 0.7), (1021, 100.1), (768, 1000.1), (1021, -1e30), (768, 7e29)]
    {
        let row = Tensor::full([len], value)?.layer_norm([len], None, None, 1e-12)?;
        assert_eq!(row.to_values()?, vec![0.0; len]);
    }
    Ok(())
}

#[test]
fn adamw_neither_overflows_nor_cancels() -> Result<()> {
    for (betas, gradients, expected) in
        [([0.9, 0.999], &[2e19, 1.0, 1.0][..], 0.9978), ([0.0, 0.0], &[1.0, 1e-4], 0.998)]
    {
        let weight = Parameter::new(&Tensor::ones([])?)?;
        let builder = AdamW::builder(1e-3).betas(betas[0], betas[1]).weight_decay(0.0);
        let mut optimizer = builder.build([weight.clone()])?;
        for &gradient in gradients {
            weight.set_grad(&Tensor::full([], gradient)?)?;
            optimizer.step()?;
        }
        approx::assert_abs_diff_eq!(weight.tensor().item()?, expected, epsilon = 5e-5);
    }
    Ok(())
}

#[test]
fn a_matrix_that_a_batch_shares_gets_its_gradient_from_one_product() -> Result<()> {
    let values = Vec::from_iter((0..24).map(|value| value as f32));
    let (batch, shared) =
        (Tensor::from_values([4, 2, 3], &values)?, Tensor::ones([1, 3, 1])?.with_grad());
    let product = batch.matmul(&shared)?;
    let (of_right, events) = profile(|| gradient(&product, &shared));
    assert_eq!((of_right?, super::count(&events, "sum")), (vec![84.0, 92.0, 100.0], 1));
    let shared = Tensor::ones([1, 2])?.with_grad();
    assert_eq!(gradient(&shared.matmul(&batch)?, &shared)?, [120.0, 156.0]);
    Ok(())
}

#[test]
fn division_by_a_number_rounds_once() -> Result<()> {
    let x = vector(&[41.0]);
    let (over, under) = ((&x / 41.0)?, (41.0 / &x)?);
    assert_eq!(
        [over.item()?, under.item()?, (Tensor::zeros([])? / 1e-40)?.item()?],
        [1.0, 1.0, 0.0]
    );
    assert_eq!([gradient(&over, &x)?, gradient(&under, &x)?], [[1.0 / 41.0], [-1.0 / 41.0]]);
    let narrow = x.to_dtype(DType::Bf16)?;
    assert!(
        [(&narrow / 3.0)?, (3.0 / &narrow)?].iter().all(|result| result.dtype() == narrow.dtype())
    );
    Ok(())
}

#[test]
fn recorded_gradients_agree_with_plain_ones_at_the_edges() -> Result<()> {
    let x = vector(&[0.0, -0.0, -1.0, 1.0, 4.0, -87.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    let powers = [0.0, 0.5, -0.5, 1.0, 2.0, 2.5, -1.0, f32::INFINITY].map(|power| x.powf(power));
    for (index, y) in [x.exp(), x.log(), x.sqrt(), x.abs()].into_iter().chain(powers).enumerate() {
        let y = y?;
        let recorded = Backprop::new(&y.sum()?).create_graph().grad(&[&x])?[0].to_values()?;
        let plain = gradient(&y, &x)?;
        let agree = plain.iter().zip(&recorded).all(|(a, b)| a == b || a.is_nan() && b.is_nan());
        assert!(agree, "function {index}: {recorded:?} is not {plain:?}");
    }
    Ok(())
}

#[test]
fn cross_entropy_drops_subnormal_probabilities() -> Result<()> {
    let logits = vector(&[0.0, -87.0, -95.0]);
    let slopes = gradient(&logits.unsqueeze(0)?.cross_entropy(&[0])?, &logits)?;
    assert!(slopes[1].is_normal() && slopes[2] == 0.0, "{slopes:?}");
    Ok(())
}
