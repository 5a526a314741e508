//! Normalizations.

use super::arithmetic::Arithmetic;
use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::stage::{Stage, apply_all};
use super::values::{Inputs, axes_of, axis_of, inverse};
use crate::Tensor;
use crate::autograd::ops::norm::Statistics;
use crate::error::{Result, ensure};
use crate::memory::DType;
use crate::primitive::PadMode;

pub(crate) fn epsilon(setup: &Setup<'_>) -> Result<f32> {
    setup.or("epsilon", 1e-5)
}

/// Our kernels compute in f32, which is as exact as any type that we have.
fn read_stash_type(setup: &Setup<'_>) -> Result<()> {
    setup.dtype("stash_type").map(drop)
}

fn floats(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_dtype(DType::F32)
}

/// Whether a batch normalization uses the statistics of its batch.
pub(crate) fn is_training(setup: &Setup<'_>) -> Result<bool> {
    setup.or("training_mode", setup.opset < 14 && setup.has_output(1))
}

pub(super) fn batch_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let epsilon = epsilon(setup)?;
    let momentum = setup.or("momentum", 0.9)?;
    let is_training = is_training(setup)?;
    kernel_of_several(move |inputs| {
        let [scale, shift] = [floats(&inputs[1])?, floats(&inputs[2])?];
        let [mean, variance] = [floats(&inputs[3])?.row_major()?, floats(&inputs[4])?.row_major()?];
        let dims = [mean.dims(), variance.dims()];
        ensure!(
            dims == [scale.dims(); 2],
            ShapeMismatch,
            "mean and variance",
            "the dims of the scale",
            "{dims:?}"
        );
        let running = Statistics { mean, variance };
        let (result, measured) = inputs[0].batch_norm(
            (!is_training).then_some(&running),
            Some(&scale),
            Some(&shift),
            epsilon,
        )?;
        let Some(measured) = measured else { return Ok(vec![result]) };
        let moved = |old: &Tensor, new: &Tensor| {
            (old * momentum + (new * (1.0 - momentum))?)?.to_dtype(inputs[3].dtype())
        };
        Ok(vec![
            result,
            moved(&running.mean, &measured.mean)?,
            moved(&running.variance, &measured.variance)?,
            // Before opset 14 it has these too.
            measured.mean.to_dtype(inputs[3].dtype())?,
            measured.variance.to_dtype(inputs[3].dtype())?,
        ])
    })
}

pub(super) fn instance_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let epsilon = epsilon(setup)?;
    kernel(move |inputs| {
        inputs[0].instance_norm(Some(&floats(&inputs[1])?), Some(&floats(&inputs[2])?), epsilon)
    })
}

pub(super) fn group_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    read_stash_type(setup)?;
    let epsilon = epsilon(setup)?;
    let groups: usize = setup.required("num_groups")?;
    let goes_by_group = setup.opset < 21;
    kernel(move |inputs| {
        let channels = inputs[0].size(1)?;
        let per_channel = |values: &Tensor| match goes_by_group && values.dims() == [groups] {
            true => floats(values)?.repeat_interleave(channels / groups.max(1), 0),
            false => floats(values),
        };
        inputs[0].group_norm(
            groups,
            Some(&per_channel(&inputs[1])?),
            Some(&per_channel(&inputs[2])?),
            epsilon,
        )
    })
}

/// Layer or RMS normalization along any axes.
#[derive(Clone, Copy)]
struct Normalization {
    centres: bool,
    epsilon: f32,
}

impl Normalization {
    /// The kernel takes in a first stage that multiplies and a next one that adds, if their operands lie along the axes.
    fn run(
        self,
        x: &Tensor,
        mut axes: Vec<usize>,
        mut stages: &[Stage],
        inputs: &Inputs<'_>,
    ) -> Result<Tensor> {
        axes.sort_unstable();
        let dims = Vec::from_iter(axes.iter().map(|&axis| x.dims()[axis]));
        let mut take = |wanted: Arithmetic| {
            let [Stage::Arithmetic { function, operand }, rest @ ..] = stages else {
                return Ok(None);
            };
            let operand = &inputs[*operand];
            let size = |axis: usize| {
                (axis + operand.rank()).checked_sub(x.rank()).map_or(1, |own| operand.dims()[own])
            };
            let lies_along = (0..x.rank())
                .all(|axis| size(axis) == if axes.contains(&axis) { x.dims()[axis] } else { 1 });
            if *function != wanted
                || operand.dtype() != x.dtype()
                || operand.rank() > x.rank()
                || !lies_along
            {
                return Ok(None);
            }
            stages = rest;
            if operand.dims() == dims { floats(operand) } else { floats(&operand.reshape(&dims)?) }
                .map(Some)
        };
        let scale = take(Arithmetic::Mul)?;
        let shift = if self.centres { take(Arithmetic::Add)? } else { None };
        let normalize = |x: &Tensor| match self.centres {
            true => x.layer_norm(&dims, scale.as_ref(), shift.as_ref(), self.epsilon),
            false => x.rms_norm(&dims, scale.as_ref(), self.epsilon),
        };
        let order = Vec::from_iter(
            (0..x.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()),
        );
        if order.is_sorted() {
            return apply_all(stages, normalize(x)?, inputs);
        }
        apply_all(stages, normalize(&x.permute(&order)?)?.permute(inverse(&order))?, inputs)
    }
}

const SCALE_AND_SHIFT: [Stage; 2] = [
    Stage::Arithmetic { function: Arithmetic::Mul, operand: 1 },
    Stage::Arithmetic { function: Arithmetic::Add, operand: 2 },
];

pub(super) fn layer_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let stashed = setup.dtype("stash_type")?.unwrap_or(DType::F32);
    let axis = setup.or("axis", -1)?;
    let normalization = Normalization { centres: true, epsilon: epsilon(setup)? };
    let gives_statistics = setup.has_output(1) || setup.has_output(2);
    kernel_of_several(move |inputs| {
        let x = &inputs[0];
        let axes = Vec::from_iter(axis_of(axis, x.rank())?..x.rank());
        let stages = &SCALE_AND_SHIFT[..1 + usize::from(inputs.get(2).is_some())];
        let mut results = vec![normalization.run(x, axes.clone(), stages, inputs)?];
        if gives_statistics {
            let x = floats(x)?;
            results.push(x.mean_over(&axes, true)?.to_dtype(stashed)?);
            results.push(
                (x.var_over(&axes, 0, true)? + normalization.epsilon)?
                    .rsqrt()?
                    .to_dtype(stashed)?,
            );
        }
        Ok(results)
    })
}

pub(super) fn rms_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    read_stash_type(setup)?;
    let axis = setup.or("axis", -1)?;
    let normalization = Normalization { centres: false, epsilon: epsilon(setup)? };
    kernel(move |inputs| {
        let [x, scale] = [&inputs[0], &inputs[1]];
        let axes = Vec::from_iter(axis_of(axis, x.rank())?..x.rank());
        match x.dtype() == scale.dtype() {
            true => normalization.run(x, axes, &SCALE_AND_SHIFT[..1], inputs),
            false => normalization.run(x, axes, &[], inputs)?.to_dtype(scale.dtype())?.mul(scale),
        }
    })
}

/// One that a pass has found in its formula. Its scale and its shift are stages.
pub(super) fn normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let axes: Vec<i64> = setup.required("axes")?;
    let normalization =
        Normalization { centres: setup.required("centres")?, epsilon: epsilon(setup)? };
    let stages = setup.stages();
    kernel(move |inputs| {
        normalization.run(&inputs[0], axes_of(&axes, inputs[0].rank())?, &stages, inputs)
    })
}

pub(super) fn lp_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", -1)?;
    let p: i64 = setup.or("p", 2)?;
    ensure!(p == 1 || p == 2, InvalidFile, "p", "1 or 2", "{p}");
    kernel(move |inputs| {
        let norms = inputs[0].norm_over([axis_of(axis, inputs[0].rank())?], p as f32, true)?;
        inputs[0].div(&norms.masked_fill(&norms.eq(0.0)?, 1.0)?)
    })
}

pub(super) fn mean_variance_normalization(setup: &Setup<'_>) -> Result<Kernel> {
    let axes: Vec<i64> = setup.or("axes", vec![0, 2, 3])?;
    let epsilon = setup.or("epsilon", 1e-9)?;
    kernel(move |inputs| {
        let x = floats(&inputs[0])?;
        let axes =
            if axes.is_empty() { (0..x.rank()).collect() } else { axes_of(&axes, x.rank())? };
        ((&x - x.mean_over(&axes, true)) / (x.std_over(&axes, 0, true)? + epsilon)?)?
            .to_dtype(inputs[0].dtype())
    })
}

/// Local response normalization: each element over a power of the mean square of the channels around it.
pub(super) fn lrn(setup: &Setup<'_>) -> Result<Kernel> {
    let [alpha, beta, bias] =
        [setup.or("alpha", 1e-4)?, setup.or("beta", 0.75)?, setup.or("bias", 1.0)?];
    let size: usize = setup.required("size")?;
    ensure!(size > 0, InvalidFile, "size", "1 or more", "0");
    kernel(move |inputs| {
        let x = floats(&inputs[0])?;
        let channels = x.size(1)?;
        let [before, after] = [(size - 1) / 2, size / 2].map(|reach| reach.min(channels));
        let mut amounts = vec![0; 2 * (x.rank() - 2)];
        amounts.extend([before as isize, after as isize]);
        let squares = x.square()?.pad(amounts, PadMode::Constant(0.0))?;
        let window = |start: usize| squares.slice(1, start..start + channels);
        let sums = (1..=before + after).try_fold(window(0)?, |sums, start| sums + window(start))?;
        (x * sums.affine(alpha / size as f32, bias)?.powf(-beta))?.to_dtype(inputs[0].dtype())
    })
}
