//! Shapes, constants and views.

use super::setup::{Kernel, Setup, kernel, kernel_of_several, kernel_of_values};
use super::stage::{Stage, apply_all};
use super::values::{
    Inputs, axes_of, axis_of, broadcast_dims, cast, integer, integers, keeping_type, sizes,
};
use crate::error::{Result, ensure, error};
use crate::memory::{DType, MAX_RANK, MemoryDesc};
use crate::{INFER, Tensor};

pub(super) fn identity(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_values(|values| Ok(values.iter().flatten().copied().cloned().collect()))
}

pub(super) fn constant(setup: &Setup<'_>) -> Result<Kernel> {
    let forms = [
        setup.optional::<Tensor>("value")?,
        setup.optional::<f32>("value_float")?.map(Tensor::new).transpose()?,
        setup.optional::<Vec<f32>>("value_floats")?.map(Tensor::new).transpose()?,
        setup.optional::<i64>("value_int")?.map(Tensor::new).transpose()?,
        setup.optional::<Vec<i64>>("value_ints")?.map(Tensor::new).transpose()?,
    ];
    match <[Tensor; 1]>::try_from(Vec::from_iter(forms.into_iter().flatten())) {
        Ok([value]) => kernel(move |_| Ok(value.clone())),
        Err(_) => Err(error!(Unsupported, "attributes", "one value, of numbers", "others")),
    }
}

pub(super) fn constant_of_shape(setup: &Setup<'_>) -> Result<Kernel> {
    let value = setup.or("value", Tensor::zeros([])?)?.reshape([])?;
    kernel(move |inputs| value.expand(sizes(&integers(&inputs[0])?)?))
}

pub(super) fn range(setup: &Setup<'_>) -> Result<Kernel> {
    setup.dtype("stash_type")?;
    kernel(|inputs| {
        let dtype = inputs[0].dtype();
        if !dtype.is_float() {
            return cast(
                &Tensor::arange_step(
                    integer(&inputs[0])?,
                    integer(&inputs[1])?,
                    integer(&inputs[2])?,
                )?,
                dtype,
            );
        }
        let [start, limit, delta] = [inputs[0].item()?, inputs[1].item()?, inputs[2].item()?];
        let count = (f64::from(limit - start) / f64::from(delta)).ceil();
        ensure!(
            count.is_finite(),
            InvalidArgument,
            "range",
            "a finite one",
            "{start} to {limit} by {delta}"
        );
        Tensor::arange(count as usize)?.affine(delta, start)?.to_dtype(dtype)
    })
}

/// Some dims as a tensor.
pub(super) fn listed(dims: &[usize]) -> Result<Tensor> {
    Tensor::from_vec([dims.len()], dims.iter().map(|&size| size as i64).collect())
}

/// A position that may count from the end, moved inside `0..=len`.
fn clamped(position: i64, len: usize) -> usize {
    let len = len as i64;
    (if position < 0 { position + len } else { position }).clamp(0, len) as usize
}

pub(super) fn shape(setup: &Setup<'_>) -> Result<Kernel> {
    let bounds = [setup.or("start", 0)?, setup.or("end", i64::MAX)?];
    kernel(move |inputs| {
        let dims = inputs[0].dims();
        let [start, end] = bounds.map(|bound| clamped(bound, dims.len()));
        listed(&dims[start.min(end)..end])
    })
}

pub(super) fn size(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Tensor::new(inputs[0].desc().element_count() as i64))
}

/// The dims that `shape` asks of a tensor of `dims`: -1 is inferred, and 0 keeps a size unless it `allows_zero`.
pub(super) fn reshaped_dims(
    dims: &[usize],
    shape: &[i64],
    allows_zero: bool,
) -> Result<Vec<usize>> {
    let size = |(axis, &size): (usize, &i64)| match size {
        -1 => Some(INFER),
        0 if !allows_zero => dims.get(axis).copied(),
        _ => usize::try_from(size).ok().filter(|&size| size != INFER),
    };
    let wanted: Option<Vec<usize>> = shape.iter().enumerate().map(size).collect();
    let wanted =
        wanted.ok_or_else(|| error!(ShapeMismatch, "shape", "one for {dims:?}", "{shape:?}"))?;
    crate::autograd::inferred(&wanted, dims)
}

pub(super) fn reshape_to(setup: &Setup<'_>) -> Result<Kernel> {
    let stage = [Stage::Reshape { shape: 1, allows_zero: setup.or("allowzero", false)? }];
    kernel(move |inputs| apply_all(&stage, inputs[0].clone(), inputs))
}

pub(super) fn flatten(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 1)?;
    kernel(move |inputs| {
        let dims = inputs[0].dims();
        let (rows, columns) = dims.split_at(if axis == dims.len() as i64 {
            dims.len()
        } else {
            axis_of(axis, dims.len())?
        });
        inputs[0].reshape([rows.iter().product(), columns.iter().product()])
    })
}

/// A list that older opsets have as an attribute, and newer ones as the second input.
pub(super) fn attribute_or_input(
    setup: &Setup<'_>,
    name: &'static str,
) -> Result<impl Fn(&Inputs<'_>) -> Result<Option<Vec<i64>>> + use<>> {
    let attribute: Option<Vec<i64>> = setup.optional(name)?;
    ensure!(
        attribute.is_none() || setup.node.input(1).is_none(),
        InvalidFile,
        name,
        "an attribute or an input",
        "both"
    );
    Ok(move |inputs: &Inputs<'_>| Ok(inputs.integers(1)?.or_else(|| attribute.clone())))
}

pub(super) fn squeeze(setup: &Setup<'_>) -> Result<Kernel> {
    let axes = attribute_or_input(setup, "axes")?;
    kernel(move |inputs| {
        let dims = inputs[0].dims();
        let axes = match axes(inputs)?.filter(|axes| !axes.is_empty()) {
            Some(axes) => axes_of(&axes, dims.len())?,
            None => (0..dims.len()).filter(|&axis| dims[axis] == 1).collect(),
        };
        ensure!(
            axes.iter().all(|&axis| dims[axis] == 1),
            ShapeMismatch,
            "axes",
            "ones of size 1 in {dims:?}",
            "{axes:?}"
        );
        inputs[0].reshape(Vec::from_iter(
            (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]),
        ))
    })
}

pub(super) fn unsqueeze(setup: &Setup<'_>) -> Result<Kernel> {
    let axes = attribute_or_input(setup, "axes")?;
    kernel(move |inputs| {
        let axes = axes(inputs)?.ok_or_else(|| error!(InvalidFile, "axes", "some", "none"))?;
        let mut dims = inputs[0].dims().to_vec();
        let rank = dims.len() + axes.len();
        ensure!(rank <= MAX_RANK, TooLarge, "axes", "at most {MAX_RANK} in all", "{rank}");
        let mut axes = axes_of(&axes, rank)?;
        axes.sort_unstable();
        axes.into_iter().for_each(|axis| dims.insert(axis, 1));
        inputs[0].reshape(dims)
    })
}

pub(super) fn permute(setup: &Setup<'_>) -> Result<Kernel> {
    let axes: Option<Vec<usize>> = setup.optional("perm")?;
    kernel(move |inputs| {
        inputs[0].permute(axes.clone().unwrap_or_else(|| (0..inputs[0].rank()).rev().collect()))
    })
}

pub(super) fn expand(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| {
        inputs[0].expand(broadcast_dims(inputs[0].dims(), &sizes(&integers(&inputs[1])?)?)?)
    })
}

pub(super) fn tile(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| {
        let counts = sizes(&integers(&inputs[1])?)?;
        let dims = inputs[0].dims();
        ensure!(
            counts.len() == dims.len(),
            ShapeMismatch,
            "repeats",
            "one for each of {dims:?}",
            "{counts:?}"
        );
        inputs[0].repeat(counts)
    })
}

pub(super) fn concat(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.required("axis")?;
    kernel(move |inputs| {
        // PyTorch joins an empty vector to a tensor of any dims, as a cache that starts empty does, and exports that.
        let mut parts = Vec::from_iter(inputs.iter().filter(|part| part.dims() != [0]));
        if parts.is_empty() {
            parts.push(&inputs[0]);
        }
        let axis = axis_of(axis, parts[0].rank())?;
        let is_shape = |list: &Tensor| {
            list.dtype() == DType::I64 && list.rank() == 1 && list.dims()[0] <= MAX_RANK
        };
        if inputs.iter().all(is_shape) {
            let joined = inputs.iter().map(integers).collect::<Result<Vec<_>>>()?.concat();
            return Tensor::from_vec([joined.len()], joined);
        }
        Tensor::concat(parts, axis)
    })
}

pub(super) fn split(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    let given = attribute_or_input(setup, "split")?;
    let count = setup.node.outputs.len();
    let declared = setup.or("num_outputs", count)?;
    ensure!(
        declared == count && count > 0,
        InvalidFile,
        "num_outputs",
        "the {count} that the node has",
        "{declared}"
    );
    kernel_of_several(move |inputs| {
        let axis = axis_of(axis, inputs[0].rank())?;
        let len = inputs[0].dims()[axis];
        let piece = len.div_ceil(count);
        let pieces = match given(inputs)? {
            Some(given) => sizes(&given)?,
            None => (0..count).map(|index| len.saturating_sub(index * piece).min(piece)).collect(),
        };
        ensure!(pieces.len() == count, ShapeMismatch, "split", "{count} sizes", "{pieces:?}");
        inputs[0].split_with_sizes(pieces, axis)
    })
}

fn slice_along(x: &Tensor, axis: usize, start: i64, end: i64, step: i64) -> Result<Tensor> {
    let len = x.dims()[axis];
    let distance = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
    if step == 1 {
        let end = clamped(end, len);
        return x.slice(axis, clamped(start, len).min(end)..end);
    } else if step >= 0 || len == 0 {
        let end = clamped(end, len);
        return keeping_type(x, |x| {
            x.slice_step(axis, clamped(start, len).min(end)..end, distance)
        });
    }
    // Going backwards, the end may be before the first element.
    let first = clamped(start, len).min(len - 1);
    let last = if end < -(len as i64) { 0 } else { (clamped(end, len) + 1).min(first + 1) };
    keeping_type(x, |x| x.slice(axis, last..=first)?.flip([axis])?.slice_step(axis, .., distance))
}

pub(super) fn slice(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| {
        let [starts, ends] = [integers(&inputs[1])?, integers(&inputs[2])?];
        let count = starts.len();
        let axes = axes_of(
            &inputs.integers(3)?.unwrap_or_else(|| (0..count as i64).collect()),
            inputs[0].rank(),
        )?;
        let steps = inputs.integers(4)?.unwrap_or_else(|| vec![1; count]);
        let lens = [ends.len(), axes.len(), steps.len()];
        ensure!(
            lens == [count; 3],
            ShapeMismatch,
            "ends, axes and steps",
            "{count} of each",
            "{lens:?}"
        );
        (0..count).try_fold(inputs[0].clone(), |x, at| {
            slice_along(&x, axes[at], starts[at], ends[at], steps[at])
        })
    })
}

/// The same elements, in the layout that convolutions prefer.
pub(super) fn channels_last(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| match inputs[0].rank() {
        0..3 => Ok(inputs[0].clone()),
        _ => inputs[0].in_layout(&MemoryDesc::channels_last(inputs[0].dims(), inputs[0].dtype())?),
    })
}
