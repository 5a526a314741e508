//! Padding and cropping.

use super::setup::{Kernel, Setup, kernel};
use super::values::{axes_or_all, cast, integers, sizes};
use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::primitive::PadMode;

/// What is added at each end of an axis. A negative amount cuts.
#[derive(Clone, Copy, Default, PartialEq)]
struct Margins {
    before: i64,
    after: i64,
}

impl Margins {
    fn padded(self, len: usize) -> Result<usize> {
        let Margins { before, after } = self;
        let total = len as i128 + i128::from(before) + i128::from(after);
        usize::try_from(total).ok().filter(|&total| total < crate::INFER / 2).ok_or_else(|| {
            error!(InvalidArgument, "pads", "ones for an axis of {len}", "{before} and {after}")
        })
    }
}

/// The input that a mode other than a constant has at `position`, which may be far outside an axis of `len`.
fn source(mode: PadMode, position: i64, len: i64) -> i64 {
    match mode {
        PadMode::Reflect => {
            let period = (len - 1).saturating_mul(2).max(1);
            let phase = position.rem_euclid(period);
            phase.min(period - phase)
        }
        PadMode::Circular => position.rem_euclid(len),
        _ => position.clamp(0, len - 1),
    }
}

/// Adds to one axis, for any type and any amounts from 0. `value` replaces the f32 of a constant `mode`.
fn pad_axis(
    x: &Tensor,
    axis: usize,
    margins: Margins,
    mode: PadMode,
    value: &Tensor,
) -> Result<Tensor> {
    if let PadMode::Constant(_) = mode {
        let margin = |amount: i64| {
            let mut dims = x.dims().to_vec();
            dims[axis] = amount as usize;
            value.expand(dims)
        };
        return Tensor::concat([&margin(margins.before)?, x, &margin(margins.after)?], axis);
    }
    let len = x.dims()[axis];
    let indices = Tensor::of_integers(&[margins.padded(len)?], |indices| {
        for (index, position) in indices.iter_mut().zip(-margins.before..) {
            *index = source(mode, position, len as i64);
        }
    })?;
    x.index_select(axis, &indices)
}

/// `margins` has an entry for each axis. Cutting comes first, so that no mode repeats what is cut.
fn padded(
    x: &Tensor,
    mut margins: Vec<Margins>,
    mut mode: PadMode,
    value: Option<&Tensor>,
) -> Result<Tensor> {
    let value = match value {
        Some(value) => cast(value, x.dtype())?.reshape([])?,
        None => Tensor::repeated_zero(&[], x.dtype())?,
    };
    let dims = margins.iter().zip(x.dims()).map(|(margins, &len)| margins.padded(len));
    let dims = dims.collect::<Result<Vec<_>>>()?;
    let mut x = x.clone();
    // Whether the kernel that pads all axes at once can do it.
    let mut is_simple = x.dtype().is_float() && !value.is_followed();
    for (axis, Margins { before, after }) in margins.iter_mut().enumerate() {
        let len = x.dims()[axis];
        let cut = |amount: i64| amount.min(0).unsigned_abs().min(len as u64) as usize;
        if *before < 0 || *after < 0 {
            x = x.slice(axis, cut(*before)..(len - cut(*after)).max(cut(*before)))?;
        }
        *before = (*before).max(0);
        *after = (*after).max(0);
        let added = (*before).max(*after) as u64;
        is_simple &= added < x.dims()[axis] as u64
            || matches!(mode, PadMode::Constant(_) | PadMode::Replicate);
    }
    if x.dims().contains(&0) {
        let has_values = matches!(mode, PadMode::Constant(_)) || dims.contains(&0);
        ensure!(
            has_values,
            InvalidArgument,
            "pads",
            "ones that leave something to repeat",
            "{x:?}"
        );
        return value.expand(dims);
    } else if x.dims() == dims {
        return Ok(x);
    } else if is_simple {
        if let PadMode::Constant(constant) = &mut mode {
            *constant = value.item()?;
        }
        let amounts = margins.iter().rev().flat_map(|margins| [margins.before, margins.after]);
        return x.pad(Vec::from_iter(amounts.map(|amount| amount as isize)), mode);
    }
    let mut axes = margins.into_iter().enumerate().filter(|(_, own)| *own != Margins::default());
    axes.try_fold(x, |x, (axis, margins)| pad_axis(&x, axis, margins, mode, &value))
}

pub(super) fn pad(setup: &Setup<'_>) -> Result<Kernel> {
    let modes = [
        ("constant", PadMode::Constant(0.0)),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Replicate),
        ("wrap", PadMode::Circular),
    ];
    let mode = setup.choice("mode", &modes)?;
    kernel(move |inputs| {
        let x = &inputs[0];
        let pads = integers(&inputs[1])?;
        let axes = axes_or_all(inputs.integers(3)?.as_deref(), x.rank())?;
        let count = axes.len();
        ensure!(pads.len() == 2 * count, ShapeMismatch, "pads", "2 × {count}", "{pads:?}");
        let mut margins = vec![Margins::default(); x.rank()];
        for (index, axis) in axes.into_iter().enumerate() {
            margins[axis] = Margins { before: pads[index], after: pads[count + index] };
        }
        padded(x, margins, mode, inputs.get(2).filter(|value| !value.dims().contains(&0)))
    })
}

pub(super) fn center_crop_pad(setup: &Setup<'_>) -> Result<Kernel> {
    let axes: Option<Vec<i64>> = setup.optional("axes")?;
    kernel(move |inputs| {
        let x = &inputs[0];
        let shape = sizes(&integers(&inputs[1])?)?;
        let axes = axes_or_all(axes.as_deref(), x.rank())?;
        let count = axes.len();
        ensure!(shape.len() == count, ShapeMismatch, "shape", "{count} sizes", "{shape:?}");
        let mut margins = vec![Margins::default(); x.rank()];
        for (axis, size) in axes.into_iter().zip(shape) {
            let change = size as i64 - x.dims()[axis] as i64;
            margins[axis] = Margins { before: change / 2, after: change - change / 2 };
        }
        padded(x, margins, PadMode::Constant(0.0), None)
    })
}
