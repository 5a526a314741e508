//! The switch for direct algorithms. It holds for the whole process, so this is a program of its own.
#![cfg(feature = "autograd")]

use anydnn::autograd::{ConvOptions, Rng, grad};
use anydnn::primitive::{Algorithm, Conv, set_direct_only};
use anydnn::{Result, Tensor};

#[test]
fn zeros_and_masks_are_exact_whatever_a_layer_asks_for() -> Result<()> {
    let problem = Conv::new([1, 32, 8, 8], [32, 32, 3, 3]).algorithm(Algorithm::Winograd);
    for (direct_only, algorithm) in [(false, Algorithm::Winograd), (true, Algorithm::Direct)] {
        set_direct_only(direct_only);
        assert_eq!(problem.forward().plan()?.algorithm(), algorithm);
        assert_eq!(problem.backward_data().plan()?.algorithm(), algorithm);
        assert_eq!(problem.backward_weights().plan()?.algorithm(), algorithm);
    }

    let options = ConvOptions::new().padding([1, 1]);
    let image = |value: fn(usize, usize) -> f32| {
        let values = Vec::from_iter((0..32 * 64).map(|at| value(at / 8 % 8, at % 8)));
        Tensor::from_values([1, 32, 8, 8], &values)
    };
    let spike = image(|row, column| if (row, column) == (3, 4) { 100.0 } else { 0.0 })?;
    let box_of = |row: usize, column: usize| row.abs_diff(3).max(column.abs_diff(4)) <= 1;
    let sums = spike.conv(&Tensor::ones([32, 32, 3, 3])?, None, &options)?.to_values()?;
    for (at, sum) in sums.into_iter().enumerate() {
        assert_eq!(sum, if box_of(at / 8 % 8, at % 8) { 3200.0 } else { 0.0 });
    }

    // With the last row of taps masked, the outputs of row 3 cannot see row 4.
    let rng = Rng::new(0);
    let mask = Tensor::from_values([3, 1], &[1.0, 1.0, 0.0])?;
    let (weights, x) =
        ((rng.normal([32, 32, 3, 3])? * mask)?, rng.normal([1, 32, 8, 8])?.with_grad());
    let seen = &grad(&x.conv(&weights, None, &options)?.slice(2, 3..4)?.sum()?, &[&x])?[0];
    assert_eq!(seen.slice(2, 4..)?.abs()?.sum()?.item()?, 0.0);
    assert!(seen.slice(2, 3..4)?.abs()?.sum()?.item()? > 0.0);
    Ok(())
}
