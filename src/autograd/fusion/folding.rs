//! A convolution with a batch normalization folded in. With running statistics, the normalization is
//! only a factor and an addend for each channel.

use std::sync::Arc;

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::autograd::ops::conv::Convolution;
use crate::autograd::ops::norm::{Epilogue, PreparedNorm};
use crate::autograd::packed::PackedCopy;
use crate::autograd::packing::{Ingredients, KernelWeights};
use crate::memory::{DType, MemoryDesc, View, ViewMut};
use crate::primitive::{self, Extras, PostOps, reorder};

/// One pass that does a convolution, perhaps a normalization, and an epilogue.
pub(super) struct ConvPass<'a> {
    pub op: &'a Convolution,
    pub problem: &'a primitive::Conv,
    pub input: &'a Tensor,
    pub weights: &'a Tensor,
    pub norm: Option<&'a PreparedNorm>,
    pub epilogue: Epilogue<'a>,
}

impl ConvPass<'_> {
    pub fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        // Rounding scaled weights to a narrow type would undo what cancels between them, as in a
        // filter that sums to zero. So there the factors are post-ops, which see sums in f32.
        let scales_weights = self.input.dtype() == DType::F32;
        let folded = self.norm.map(FoldedNorm::new).transpose()?;
        let mut builder = self.problem.forward().src(self.input.desc());
        let mut post_ops = PostOps::new();
        let mut operands = Vec::new();
        let mut bias = None;
        let per_channel;
        if let Some(FoldedNorm { factors, addends }) = &folded {
            if scales_weights {
                builder = builder.bias(DType::F32);
                bias = Some(addends.view());
            } else {
                let mut dims = vec![1; self.input.rank() - 1];
                dims[0] = factors.desc.element_count();
                per_channel = MemoryDesc::row_major(dims, DType::F32)?;
                post_ops = post_ops.binary_mul(&per_channel).binary_add(&per_channel);
                operands.push(factors.view().with_desc(&per_channel)?);
                operands.push(addends.view().with_desc(&per_channel)?);
            }
        }
        if let Some(residual) = self.epilogue.residual {
            post_ops = post_ops.binary_add(residual.desc());
            operands.push(residual.view()?);
        }
        if let Some(function) = self.epilogue.activation {
            post_ops = post_ops.activation(function);
        }
        let plan = builder.post_ops(post_ops).plan()?;
        let weights = match self.norm {
            Some(norm) if scales_weights => self.scaled_weights(norm, plan.weights_desc())?,
            _ => self.op.pack(self.weights, plan.weights_desc())?,
        };
        let extras = Extras::new().operands(&operands);
        plan.execute_with(self.input.view()?, weights.view()?, bias, dst, extras)
    }

    /// The weights in `desc`, with each output channel multiplied by its factor.
    fn scaled_weights(&self, norm: &PreparedNorm, desc: &MemoryDesc) -> Result<KernelWeights> {
        let lowered = self.weights.redescribed(|desc| self.op.lower_weights(desc))?;
        let write = |copy: ViewMut<'_>| {
            let factors = factors(norm)?;
            let mut values = lowered.to_values()?;
            let per_channel = (values.len() / factors.len().max(1)).max(1);
            for (filter, factor) in values.chunks_mut(per_channel).zip(factors) {
                filter.iter_mut().for_each(|value| *value *= factor);
            }
            let row_major = MemoryDesc::row_major(lowered.dims(), DType::F32)?;
            reorder(View::new(&row_major, &values)?, copy)
        };
        let ingredients = Ingredients { tensors: &tensors_of(norm), numbers: &[norm.epsilon] };
        self.weights.kept_copy(&lowered, desc, &ingredients, &write).map(KernelWeights::Packed)
    }
}

/// The factor and the addend of each channel. They are kept with the running variance.
struct FoldedNorm {
    factors: Arc<PackedCopy>,
    addends: Arc<PackedCopy>,
}

impl FoldedNorm {
    fn new(norm: &PreparedNorm) -> Result<FoldedNorm> {
        let variance = &norm.statistics.variance;
        // Both have the same ingredients, so `tag` tells them apart.
        let kept = |tag: f32, compute: fn(&PreparedNorm) -> Result<Vec<f32>>| {
            let ingredients =
                Ingredients { tensors: &tensors_of(norm), numbers: &[norm.epsilon, tag] };
            variance.kept_copy(variance, variance.desc(), &ingredients, &|copy| {
                copy.data.f32s().copy_from_slice(&compute(norm)?);
                Ok(())
            })
        };
        Ok(FoldedNorm { factors: kept(0.0, factors)?, addends: kept(1.0, addends)? })
    }
}

/// All the tensors that the factors and the addends depend on.
fn tensors_of(norm: &PreparedNorm) -> [Option<&Tensor>; 4] {
    let PreparedNorm { statistics, affine, .. } = norm;
    [
        Some(&statistics.mean),
        Some(&statistics.variance),
        affine.scale.as_ref(),
        affine.shift.as_ref(),
    ]
}

fn factors(norm: &PreparedNorm) -> Result<Vec<f32>> {
    let variances = norm.statistics.variance.memory()?;
    let scales = norm.affine.scale.as_ref().map(Tensor::memory).transpose()?;
    let factor = |channel: usize| {
        scales.map_or(1.0, |scales| scales[channel]) / (variances[channel] + norm.epsilon).sqrt()
    };
    Ok((0..variances.len()).map(factor).collect())
}

fn addends(norm: &PreparedNorm) -> Result<Vec<f32>> {
    let means = norm.statistics.mean.memory()?;
    let shifts = norm.affine.shift.as_ref().map(Tensor::memory).transpose()?;
    let factors = factors(norm)?;
    let addend = |channel: usize| {
        shifts.map_or(0.0, |shifts| shifts[channel]) - means[channel] * factors[channel]
    };
    Ok((0..means.len()).map(addend).collect())
}
