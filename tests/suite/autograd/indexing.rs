//! Integers, booleans and indices.

use anydnn::autograd::{Backprop, Rng, axis};
use anydnn::memory::DType;
use anydnn::nn::{BceWithLogitsLoss, CrossEntropyLoss};
use anydnn::primitive::PadMode;
use anydnn::{ErrorKind, Result, Tensor};
use proptest::prelude::*;

use crate::common::{cases, indices};
use crate::threads::assert_same_bits;

/// The first integers that f32 and f64 do not hold.
pub const LARGE: [i64; 4] = [(1 << 24) + 1, (1 << 53) + 1, i64::MAX, i64::MIN + 1];

#[test]
fn large_integers_stay_exact() -> Result<()> {
    let large = Tensor::new(LARGE)?.reshape([2, 2])?;
    let ints = |tensor: Result<Tensor>| tensor.unwrap().to_vec::<i64>().unwrap();
    for tag in ["ab", "ba", "aB8b"] {
        let large = large.to_layout(tag)?;
        assert_eq!(ints(Ok(large.clone())), LARGE);
        assert_eq!(ints(Tensor::concat([&large, &large], 0)), [LARGE, LARGE].concat());
        assert_eq!(ints(large.index_select(0, &Tensor::new([1])?)), LARGE[2..]);
        assert_eq!(ints(large.gather(1, &Tensor::new([[1], [0]])?)), LARGE[1..3]);
        assert_eq!(ints(large.flip([0, 1])?.flip([1, 0])), LARGE);
        assert_eq!(ints(large.pad([0, 0, -1, 0], PadMode::Constant(0.0))), LARGE[2..]);
        assert_eq!(ints(large.gt(0)?.where_(&large, 0)), [LARGE[0], LARGE[1], LARGE[2], 0]);
        assert_eq!(ints(&large - 1), LARGE.map(|value| value - 1));
        assert_eq!(ints(large.max()), [i64::MAX]);
        assert_eq!(ints(large.slice(0, ..1)?.sum()), [LARGE[0] + LARGE[1]]);
        assert_eq!(ints(large.slice(0, ..1)?.cumsum(1)), [LARGE[0], LARGE[0] + LARGE[1]]);
        assert_eq!(ints(large.flatten(0)?.argsort(0, false)), [3, 0, 1, 2]);
        assert!(!large.eq((&large - 1)?)?.any()?);
    }
    Ok(())
}

#[test]
fn the_padding_row_gets_no_gradient_and_repeats_add_up() -> Result<()> {
    let weight = Tensor::ones([4, 2])?.with_grad();
    let output = Tensor::new([2, 0, 2, 3, 0, 2])?.embedding(&weight, Some(0))?;
    Backprop::new(&output).seed(&Tensor::linspace(1.0, 12.0, 12)?.reshape([6, 2])?).accumulate()?;
    assert_eq!(weight.grad().unwrap().to_values()?, [0.0, 0.0, 0.0, 0.0, 17.0, 20.0, 7.0, 8.0]);
    Ok(())
}

#[test]
fn reflection_repeats_no_edge() -> Result<()> {
    let x = Tensor::new([1.0, 2.0, 3.0])?.with_grad();
    let padded = x.pad([2, 1], PadMode::Reflect)?;
    padded.sum()?.backward()?;
    assert_eq!(padded.to_values()?, [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
    assert_eq!(x.grad().unwrap().to_values()?, [1.0, 3.0, 2.0]);
    assert_eq!(x.pad([3, 0], PadMode::Reflect).unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn losses_and_norms_have_slopes_at_zero() -> Result<()> {
    let slope = |function: &dyn Fn(&Tensor) -> Result<Tensor>| {
        let zero = Tensor::zeros([1])?.with_grad();
        function(&zero)?.backward()?;
        zero.grad().unwrap().item()
    };
    assert_eq!(slope(&|x| BceWithLogitsLoss::new().forward(x, &x.zeros_like()?))?, 0.5);
    assert_eq!(slope(&Tensor::norm)?, 0.0);
    let extreme = Tensor::new([200.0, -200.0])?;
    assert_eq!(
        BceWithLogitsLoss::new().forward(&extreme, &Tensor::new([0.0, 0.0])?)?.item()?,
        100.0
    );
    Ok(())
}

#[test]
fn an_index_out_of_range_is_an_error_that_gives_it() -> Result<()> {
    let table = Tensor::ones([5, 5])?;
    for wrong in [5, -7, i64::MAX, i64::MIN] {
        let list = Tensor::new([0, wrong])?;
        let (row, src) = (list.unsqueeze(0)?, Tensor::ones([2, 5])?);
        for result in [
            table.gather(1, &row),
            table.scatter(0, &row, 1.0),
            table.scatter_add(1, &row, &src),
            table.index_select(1, &list),
            table.index_add(0, &list, &src),
            row.embedding(&table, None),
            list.one_hot(5),
            CrossEntropyLoss::new().forward(&src, &list),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(&format!("got {wrong}")), "{error}");
        }
    }
    Ok(())
}

#[test]
fn integers_and_booleans_compute_as_pytorchs() -> Result<()> {
    let x = Tensor::arange_step(-7, 8, 5)?;
    let ints = |tensor: Result<Tensor>| tensor.unwrap().to_vec::<i64>().unwrap();
    let bools = |tensor: Result<Tensor>| tensor.unwrap().to_vec::<bool>().unwrap();
    assert_eq!(ints(&x * &x + &x), [42, 2, 12]);
    assert_eq!([ints(x.floor_divide(2)), ints(x.remainder(-2))], [[-4, -1, 1], [-1, 0, -1]]);
    assert_eq!(
        [ints(x.abs()), ints(x.clamp(-3, 0)), ints(-&x)],
        [[7, 2, 3], [-3, -2, 0], [7, 2, -3]]
    );
    assert!(x.floor_divide(0).is_err());
    assert_eq!(bools(x.lt(0)? & x.ne(-2)? | x.ge(3)?), [true, false, true]);
    assert_eq!(ints(x.lt(0)?.sum()), [2]);
    assert_eq!(ints(x.lt(0)?.cumsum(0)), [1, 2, 2]);
    assert_eq!(ints(Tensor::new([2, 0])?.one_hot(3)), [0, 0, 1, 1, 0, 0]);
    assert_eq!(ints(Tensor::eye(2)?.nonzero()), [0, 0, 1, 1]);

    let floats = Tensor::new([-1.9, 0.0, 0.5, f32::NAN, f32::INFINITY])?;
    assert_eq!(ints(floats.slice(0, ..3)?.to_dtype(DType::I64)), [-1, 0, 0]);
    assert_eq!(bools(floats.to_dtype(DType::Bool)), [true, false, true, true, true]);
    assert_eq!(bools(floats.eq(&floats)), bools(floats.isnan()?.logical_not()));
    assert_eq!(bools(floats.le(0.0)), [true, true, false, false, false]);
    assert_eq!(bools(floats.isfinite()), [true, true, true, false, false]);
    assert_eq!(ints(floats.argsort(0, true)), [3, 4, 2, 1, 0]);
    Ok(())
}

#[test]
fn operations_on_real_numbers_refuse_other_types() -> Result<()> {
    for (dtype, (name, operation)) in [DType::I64, DType::Bool]
        .into_iter()
        .flat_map(|dtype| super::operations::all().map(move |case| (dtype, case)))
    {
        let floats = super::cases::inputs(name);
        for index in 0..floats.len() {
            let cast = |(at, input): (usize, &Tensor)| {
                input.to_dtype(if at <= index { dtype } else { DType::F32 })
            };
            let inputs = floats.iter().enumerate().map(cast).collect::<Result<Vec<_>>>()?;
            // Some have a meaning for these types. None may panic.
            if let Err(error) = operation(&inputs).and_then(|output| output.to_values()) {
                assert!(error.to_string().contains(&dtype.to_string()), "{name}: {error}");
            }
        }
    }
    Ok(())
}

#[test]
fn large_tensors_are_flipped_and_searched_in_parts() -> Result<()> {
    for dims in
        [[3, 20_011, 1], [2, 7001, 3], [5, 37, 700], [9001, 5, 1], [300, 70, 2], [3, 90, 19]]
    {
        let table = Rng::new(0).integers(dims, -500..500)?.to_dtype(DType::F32)?;
        let backwards = Tensor::arange_step(dims[1] as i64 - 1, -1, -1)?;
        let flipped = table.gather(1, &backwards.unsqueeze(1)?.expand(dims)?)?;
        assert!(
            table.flip([1])?.eq(&flipped)?.all()?
                && table.index_select(1, &backwards)?.eq(&flipped)?.all()?
        );
        assert_eq!(flipped.select(1, 0)?.to_values()?, table.select(1, -1)?.to_values()?);
        assert!(
            table.argmax_along(1, false)?.eq(table.argsort(1, true)?.select(1, 0)?)?.all()?,
            "{dims:?}"
        );
    }
    Ok(())
}

#[test]
fn large_lookups_give_the_same_bits_on_any_threads() {
    let results = || -> Result<Vec<f32>> {
        let rng = Rng::new(0);
        let (table, index) = (rng.normal([300, 500])?, rng.integers([300, 500], 0..300)?);
        let list = index.select(1, 0)?;
        let mut results = vec![table.index_add(0, &list, &table)?, table.index_select(1, &list)?];
        for axis in [0, 1] {
            results.extend([table.gather(axis, &index)?, table.scatter_add(axis, &index, &table)?]);
            results.extend([table.cumsum(axis)?, table.sort(axis, true)?.0]);
        }
        Ok(results.iter().flat_map(|result| result.to_values().unwrap()).collect())
    };
    assert_same_bits(|| results().unwrap());
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn lookups_follow_their_definitions(
        dims in prop::collection::vec(prop_oneof![1..5usize, 15..40usize], 1..=3),
        from_end in 1..=3usize,
        picks in 1..40usize,
        tag in prop::sample::select(&["abx", "xba", "aBx4b"][..]),
        dtype in prop::sample::select(&[DType::F32, DType::Bf16, DType::I64][..]),
    ) {
        let (rng, along) = (Rng::new(picks as u64), dims.len() - from_end.min(dims.len()));
        let laid_out = |tensor: Tensor| if dims.len() > 1 { tensor.to_layout(tag) } else { Ok(tensor) };
        // Small integers, which have many ties, and sums that bf16 holds.
        let random = |dims: &[usize]| laid_out(rng.integers(dims, -3..4)?.to_dtype(dtype)?);
        let mut picked_dims = dims.clone();
        picked_dims[along] = picks;
        let (table, src) = (random(&dims)?, random(&picked_dims)?);
        let index = laid_out(rng.integers(&picked_dims, 0..dims[along] as i64)?)?;
        let list = rng.integers([picks], 0..dims[along] as i64)?;

        let (values, terms) = (table.to_values()?, src.to_values()?);
        let place = |at: &[usize], position: usize| {
            (0..dims.len()).fold(0, |place, axis| place * dims[axis] + if axis == along { position } else { at[axis] })
        };
        let listed = list.to_vec::<i64>()?;
        let listed = Vec::from_iter(indices(&picked_dims).map(|at| listed[at[along]]));
        for (positions, picked, added) in [
            (index.to_vec()?, table.gather(along, &index)?, table.scatter_add(along, &index, &src)?),
            (listed, table.index_select(along, &list)?, table.index_add(along, &list, &src)?),
        ] {
            let places = Vec::from_iter(
                indices(&picked_dims).zip(positions).map(|(at, position)| place(&at, position as usize)),
            );
            assert_eq!(picked.to_values()?, Vec::from_iter(places.iter().map(|&place| values[place])));
            let mut sums = values.clone();
            places.iter().zip(&terms).for_each(|(&place, term)| sums[place] += term);
            assert_eq!(added.to_values()?, sums);
        }

        let flipped = indices(&dims).map(|at| values[place(&at, dims[along] - 1 - at[along])]);
        assert_eq!(table.flip([along])?.to_values()?, Vec::from_iter(flipped));
        assert_eq!(table.gt(0)?.where_(&table, (-&table)?)?.to_values()?, table.abs()?.to_values()?);
        assert_eq!(table.argmax(along)?, table.argsort(along, true)?.select(along, 0)?.to_vec::<i64>()?.iter().map(|&at| at as usize).collect::<Vec<_>>());

        let running = indices(&dims).map(|at| (0..=at[along]).map(|step| values[place(&at, step)]).sum::<f32>());
        assert_eq!(table.cumsum(along)?.to_values()?, Vec::from_iter(running));

        let (count, largest) = (picks.min(dims[along]), picks % 2 == 0);
        let (top, positions) = table.topk(count, axis(-((dims.len() - along) as i8)), largest)?;
        assert_eq!(top.to_values()?, table.gather(along, &positions)?.to_values()?);
        let ranked = indices(positions.dims()).map(|at| {
            let mut order = Vec::from_iter(0..dims[along]);
            order.sort_by_key(|&step| values[place(&at, step)] as i32 * if largest { -1 } else { 1 });
            order[at[along]] as i64
        });
        assert_eq!(positions.to_vec::<i64>()?, Vec::from_iter(ranked));
    }
}

#[test]
fn floats_are_divided_with_an_exact_remainder() -> Result<()> {
    let x = Tensor::new([3.3, 1.0, 1e8, -7.5, 2.0])?.with_grad();
    let y = Tensor::new([1.1, 0.1, 3.0, 2.0, f32::INFINITY])?.with_grad();
    let quotients = [2.0, 9.0, 33_333_332.0, -4.0, 0.0];
    assert_eq!(x.floor_divide(&y)?.to_values()?, quotients);
    let remainders = x.remainder(&y)?;
    assert_eq!(remainders.to_values()?, [3.3 % 1.1, 1.0 % 0.1, 1.0, 0.5, 2.0]);
    remainders.sum()?.backward()?;
    assert_eq!(x.grad().unwrap().to_values()?, [1.0; 5]);
    assert_eq!(y.grad().unwrap().to_values()?, quotients.map(|quotient| -quotient));
    assert_eq!(
        Tensor::new([[1.0], [-1.0]])?.floor_divide(0.0)?.to_values()?,
        [f32::INFINITY, f32::NEG_INFINITY]
    );
    Ok(())
}

#[test]
fn a_long_prelu_takes_a_slope_that_is_not_finite() -> Result<()> {
    let x = Tensor::new([2.0, -2.0].repeat(5000))?;
    let results = x.prelu(&Tensor::new([f32::INFINITY])?)?.to_values()?;
    assert!(results == [2.0, f32::NEG_INFINITY].repeat(5000));
    Ok(())
}
