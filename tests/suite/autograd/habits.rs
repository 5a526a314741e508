//! What someone who knows PyTorch expects of a tensor.

use anydnn::autograd::{INFER, Rng, axis};
use anydnn::memory::DType;
use anydnn::{Result, Tensor};

#[test]
fn tensors_print_as_pytorchs() -> Result<()> {
    let large = Tensor::arange(2000)?.reshape([20, 100])?;
    for (tensor, text) in [
        (Tensor::new(1.5)?, "tensor(1.5000)"),
        (Tensor::new([1.0, -20.0])?, "tensor([  1., -20.])"),
        (
            Tensor::new([[0.5, 1.0], [-2.0, 3.25]])?,
            "tensor([[ 0.5000,  1.0000],\n        [-2.0000,  3.2500]])",
        ),
        (Tensor::new([1e-6, 1.0])?, "tensor([1.0000e-06, 1.0000e+00])"),
        (Tensor::new([f32::NAN, f32::NEG_INFINITY, 0.5])?, "tensor([   nan,   -inf, 0.5000])"),
        (Tensor::new([true, false])?, "tensor([ True, False])"),
        (Tensor::new([[[1]], [[-2]]])?, "tensor([[[ 1]],\n\n        [[-2]]])"),
        (large.flatten(0)?, "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"),
    ] {
        assert_eq!(tensor.to_string(), text);
    }
    assert_eq!(large.to_string().lines().count(), 7);
    let huge = Tensor::ones([1])?.expand([1 << 20, 1 << 20])?;
    assert_eq!(huge.to_string().lines().count(), 7);
    Ok(())
}

#[test]
fn a_chain_gives_its_first_error() -> Result<()> {
    let (a, b) = (Tensor::new([1.0, 2.0])?, Tensor::ones([3])?);
    assert_eq!((&a * &a + &a)?.to_values()?, [2.0, 6.0]);
    assert!((&a * &b + &a).unwrap_err().to_string().starts_with("mul:"));
    assert!((&a + &a * &b).unwrap_err().to_string().starts_with("mul:"));
    Ok(())
}

#[test]
fn axes_count_from_the_end_and_one_size_is_inferred() -> Result<()> {
    let x = Rng::new(0).normal([2, 3, 4])?;
    assert_eq!(x.transpose(axis(-1), axis(-3))?.dims(), [4, 3, 2]);
    assert_eq!(x.unsqueeze(axis(-1))?.dims(), [2, 3, 4, 1]);
    assert_eq!(x.sum_over([axis(-2)], false)?.dims(), [2, 4]);
    assert_eq!(x.softmax(axis(-1))?.to_values()?, x.softmax(2)?.to_values()?);
    assert_eq!(x.reshape([INFER, 4])?.dims(), [6, 4]);
    assert!(x.softmax(axis(-4)).unwrap_err().to_string().contains("-4"));
    assert!(x.reshape([INFER, 5]).is_err() && x.reshape([INFER, INFER]).is_err());
    assert!(Tensor::zeros([0, 4])?.reshape([0, INFER]).is_err());
    Ok(())
}

#[test]
fn constructors_check_their_values_and_keep_types() -> Result<()> {
    let x = Tensor::from_vec([2, 3], vec![1.0; 6])?;
    assert!(Tensor::from_vec([2, 3], vec![1.0; 5]).is_err());
    assert!(Tensor::new(vec![vec![1, 2], vec![3]]).is_err());
    for dtype in [DType::Bf16, DType::I64, DType::Bool] {
        let ones = x.to_dtype(dtype)?.zeros_like()?.ones_like()?;
        assert_eq!((ones.dtype(), ones.to_values()?), (dtype, vec![1.0; 6]));
    }
    Ok(())
}

#[test]
fn samples_follow_their_weights() -> Result<()> {
    let weights = Tensor::new([0.0, 1.0, 3.0])?.expand([4000, 3])?;
    let shares = Rng::new(0)
        .multinomial(&weights, 1)?
        .one_hot(3)?
        .sum_over([0, 1], false)?
        .to_vec::<i64>()?;
    assert!(shares[0] == 0 && (900..1100).contains(&shares[1]), "{shares:?}");
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_convert_both_ways_in_any_order() -> Result<()> {
    let array = ndarray::array![[1i64, 2, 3], [4, 5, 6]];
    let sliced = array.clone().slice_move(ndarray::s![1.., ..]);
    for array in [array.clone().reversed_axes(), sliced, array] {
        for tensor in [Tensor::try_from(array.view())?, Tensor::try_from(array.clone())?] {
            assert_eq!(ndarray::Array2::<i64>::try_from(&tensor)?, array);
            assert!(ndarray::Array3::<i64>::try_from(&tensor).is_err());
        }
    }
    Ok(())
}
