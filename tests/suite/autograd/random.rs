//! Random numbers depend on the seed and on logical indices alone.

use anydnn::autograd::Rng;
use anydnn::memory::DType;
use anydnn::nn::{Conv2d, Linear, Module};
use anydnn::{Result, Tensor};
use proptest::prelude::*;

use crate::common::cases;
use crate::strategies::{dtype, tag};

/// What dropout makes of `input`, and the number that the stream gives next.
fn dropped(input: &Tensor) -> Result<(Vec<f32>, f32)> {
    let rng = Rng::new(5);
    Ok((input.dropout(0.5, &rng)?.to_values()?, rng.normal([])?.item()?))
}

/// The same for ones, from the definition: a uniform number for each element, in row-major order.
fn expected(dims: &[usize]) -> Result<(Vec<f32>, f32)> {
    let rng = Rng::new(5);
    let draws = rng.uniform([dims.iter().product()], 0.0, 1.0)?.to_values()?;
    let mask = draws.iter().map(|&draw| if draw < 0.5 { 0.0 } else { 2.0 }).collect();
    Ok((mask, rng.normal([])?.item()?))
}

#[test]
fn views_get_the_mask_of_a_plain_tensor() -> Result<()> {
    for view in [
        Tensor::ones([8, 8])?,
        Tensor::ones([8, 8])?.transpose(0, 1)?,
        Tensor::ones([8, 11])?.slice(1, 2..10)?.transpose(0, 1)?,
        Tensor::ones([8, 1])?.expand([8, 8])?,
        Tensor::ones([])?.to_dtype(DType::Bf16)?,
    ] {
        assert_eq!(dropped(&view)?, expected(view.dims())?, "{view:?}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn any_layout_and_type_gets_the_same_mask(
        (dims, tag) in prop::collection::vec(0..7usize, 1..=5)
            .prop_flat_map(|dims| (Just(dims.clone()), tag(dims.len()))),
        dtype in dtype(),
    ) {
        let ones = Tensor::ones(&dims).unwrap().to_dtype(dtype).unwrap();
        let input = ones.to_layout(tag.as_str()).unwrap();
        prop_assert_eq!(dropped(&input).unwrap(), expected(&dims).unwrap());
    }
}

#[test]
fn packed_weights_start_like_plain_ones() -> Result<()> {
    let initial = |packed: bool| -> Result<Vec<Vec<f32>>> {
        let rng = Rng::new(0);
        let conv = Conv2d::builder(5, 19, 3).packed(packed).build(&rng)?;
        let linear = Linear::builder(5, 19).packed(packed).build(&rng)?;
        let parameters = [conv.parameters(), linear.parameters()].concat();
        parameters.iter().map(|parameter| parameter.tensor().to_values()).collect()
    };
    assert_eq!(initial(true)?, initial(false)?);
    Ok(())
}
