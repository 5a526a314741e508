//! Putting elements in by index.

use super::arithmetic::of_one_type;
use super::gather::{Slices, flat, from_start};
use super::setup::{Kernel, Setup, kernel};
use super::values::axis_of;
use crate::Tensor;
use crate::error::{Result, ensure};

type Combine = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// How updates join the element that they go to.
#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Add,
    Mean,
    /// By a function that has no scatter of its own, and whose order does not matter.
    Other(Combine),
}

impl Reduction {
    fn read(setup: &Setup<'_>) -> Result<Reduction> {
        let choices = [
            ("none", Reduction::Replace),
            ("add", Reduction::Add),
            ("mean", Reduction::Mean),
            ("mul", Reduction::Other(Tensor::mul)),
            ("max", Reduction::Other(Tensor::maximum)),
            ("min", Reduction::Other(Tensor::minimum)),
        ];
        setup.choice("reduction", &choices)
    }

    /// [`Tensor::scatter`] with this reduction. `index` has the dims of `updates`.
    fn scatter(
        self,
        data: &Tensor,
        axis: usize,
        index: &Tensor,
        updates: &Tensor,
    ) -> Result<Tensor> {
        of_one_type(data, updates, |data, updates| match self {
            Reduction::Replace => data.scatter(axis, index, updates),
            Reduction::Add => data.scatter_add(axis, index, updates),
            Reduction::Mean => {
                let counts = data.ones_like()?.scatter_add(axis, index, 1)?;
                let sums = data.scatter_add(axis, index, updates)?;
                if sums.dtype().is_float() { sums.div(&counts) } else { sums.floor_divide(counts) }
            }
            Reduction::Other(combine) => {
                let places = Tensor::arange_step(0, data.desc().element_count() as i64, 1)?;
                let places = flat(&places.reshape(data.dims())?.gather(axis, index)?)?;
                combine_into(&flat(data)?, &places, &flat(updates)?, combine)?.reshape(data.dims())
            }
        })
    }
}

/// Combines each of a vector of `updates` into the vector `data` at its place.
///
/// Sorting brings together the updates of one place. A segmented prefix scan, whose reach doubles at each step, then
/// leaves their total in the last of them.
fn combine_into(
    data: &Tensor,
    places: &Tensor,
    updates: &Tensor,
    combine: Combine,
) -> Result<Tensor> {
    let count = places.dims()[0];
    if count == 0 {
        return Ok(data.clone());
    }
    let (places, order) = places.sort(0, false)?;
    let shares_place =
        |distance: usize| places.slice(0, distance..)?.eq(places.slice(0, ..count - distance)?);
    let mut totals = updates.index_select(0, &order)?;
    let mut distance = 1;
    while distance < count && shares_place(distance)?.any()? {
        let later = totals.slice(0, distance..)?;
        let combined = combine(&totals.slice(0, ..count - distance)?, &later)?;
        let later = shares_place(distance)?.where_(combined, later)?;
        totals = Tensor::concat([&totals.slice(0, ..distance)?, &later], 0)?;
        distance *= 2;
    }
    let is_last = Tensor::concat([&shares_place(1)?.logical_not()?, &Tensor::new([true])?], 0)?;
    let places = places.masked_select(&is_last)?;
    data.scatter(
        0,
        &places,
        combine(&data.index_select(0, &places)?, &totals.masked_select(&is_last)?)?,
    )
}

fn check_updates(updates: &Tensor, dims: &[usize]) -> Result<()> {
    let given = updates.dims();
    ensure!(given == dims, ShapeMismatch, "updates", "dims {dims:?}", "{given:?}");
    Ok(())
}

pub(super) fn scatter_elements(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    let reduction = Reduction::read(setup)?;
    kernel(move |inputs| {
        let axis = axis_of(axis, inputs[0].rank())?;
        let index = from_start(&inputs[1], inputs[0].dims()[axis])?;
        check_updates(&inputs[2], index.dims())?;
        reduction.scatter(&inputs[0], axis, &index, &inputs[2])
    })
}

pub(super) fn scatter_nd(setup: &Setup<'_>) -> Result<Kernel> {
    let reduction = Reduction::read(setup)?;
    kernel(move |inputs| {
        let Slices { data, numbers } = Slices::new(&inputs[0], &inputs[1], 0)?;
        let slice_dims = &data.dims()[1..];
        check_updates(&inputs[2], &[numbers.dims(), slice_dims].concat())?;
        let count = numbers.desc().element_count();
        let slice_len = slice_dims.iter().product();
        let index = numbers.reshape([count, 1])?.expand([count, slice_len])?;
        let rows = data.reshape([data.dims()[0], slice_len])?;
        reduction
            .scatter(&rows, 0, &index, &inputs[2].reshape(index.dims())?)?
            .reshape(inputs[0].dims())
    })
}
