//! Convolution and deconvolution, with weights in PyTorch's dims.

use std::sync::Arc;

use super::Recipe;
use super::bilinear::{Layer, Passes};
use super::fusion::{PendingConv, Tail};
use super::norm::Normalization;
use crate::autograd::Tensor;
use crate::autograd::graph::records;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc, ViewMut};
use crate::primitive::{Algorithm, Conv, Extras, PostOps};

/// The options of [`Tensor::conv`] and [`Tensor::conv_transpose`]. Each list has a value for each
/// spatial axis, and the defaults are those of a [`Conv`].
///
/// ```
/// use anydnn::{Tensor, autograd::ConvOptions};
///
/// let options = ConvOptions::new().stride([2, 2]).padding([1, 1]).groups(8);
/// let (x, weight) = (Tensor::ones([1, 8, 9, 9])?, Tensor::ones([8, 1, 3, 3])?);
/// let y = x.conv(&weight, None, &options)?;
/// assert_eq!(y.dims(), [1, 8, 5, 5]);
/// assert_eq!(y.conv_transpose(&weight, None, &options)?.dims(), x.dims());
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvOptions(Conv);

impl Default for ConvOptions {
    fn default() -> Self {
        ConvOptions::new()
    }
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        ConvOptions(Conv::new([], []))
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        ConvOptions(self.0.stride(stride))
    }

    /// The zeros on both sides.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        ConvOptions(self.0.padding(padding))
    }

    /// Different amounts before and after.
    pub fn padding_per_side(self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Self {
        ConvOptions(self.0.padding_per_side(before, after))
    }

    /// The distance between taps; 1 is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        ConvOptions(self.0.dilation(dilation))
    }

    /// What a transposed convolution adds at the end of each axis.
    pub fn output_padding(self, output_padding: impl AsRef<[usize]>) -> Self {
        ConvOptions(self.0.output_padding(output_padding))
    }

    /// The number of groups.
    pub fn groups(self, groups: usize) -> Self {
        ConvOptions(self.0.groups(groups))
    }

    /// How to multiply.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        ConvOptions(self.0.algorithm(algorithm))
    }
}

#[derive(Clone)]
pub(in crate::autograd) struct ConvPasses {
    problem: Conv,
    groups: usize,
    /// Whether the forward pass waits for a batch normalization to fold in.
    defers: bool,
}

impl ConvPasses {
    fn new(
        transposed: bool,
        input: &[usize],
        weight: &[usize],
        options: &ConvOptions,
    ) -> Result<ConvPasses> {
        let (groups, mut dims) = (options.0.groups.unwrap_or(1), weight.to_vec());
        let ranks_fit = (3..=5).contains(&input.len()) && input.len() == weight.len();
        ensure!(
            ranks_fit,
            ShapeMismatch,
            "operands",
            "an input and a weight with 3 to 5 axes each",
            "{input:?} and {weight:?}"
        );
        if transposed {
            ensure!(
                input[1] == weight[0],
                ShapeMismatch,
                "weight",
                "dims [in, out / groups, …] for the input {input:?}",
                "{weight:?}"
            );
            ensure!(
                groups > 0 && weight[0].is_multiple_of(groups),
                InvalidArgument,
                "groups",
                "a divisor of the channels of {input:?}",
                "{groups}"
            );
            (dims[0], dims[1]) = (weight[1].saturating_mul(groups), weight[0] / groups);
        }
        let problem = Conv { transposed, src: input.into(), weights: dims, ..options.0.clone() };
        problem.shape().map(|_| ConvPasses { problem, groups, defers: false })
    }

    /// Swaps the channel axes of a transposed convolution's weights, which have a group axis if needed.
    fn swapped(&self, desc: MemoryDesc) -> Result<MemoryDesc> {
        let (mut axes, first) = (Vec::from_iter(0..desc.rank()), usize::from(self.groups > 1));
        axes.swap(first, first + usize::from(self.problem.transposed));
        desc.permute(axes)
    }

    /// The caller's weights as the primitive has them.
    fn lowered(&self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        self.swapped(if self.groups > 1 { desc.with_groups(self.groups)? } else { desc.clone() })
    }

    fn packed(&self, weights: &Tensor, desc: &MemoryDesc) -> Result<Tensor> {
        weights.packed(&weights.redescribed(|desc| self.lowered(desc))?, desc)
    }

    /// Weights in `desc` whose output channels are multiplied by the factors of `norm`.
    fn scaled(&self, weights: &Tensor, norm: &Normalization, desc: &MemoryDesc) -> Result<Tensor> {
        let lowered = weights.redescribed(|desc| self.lowered(desc))?;
        weights.kept_copy(&lowered, desc, &norm.ingredients(), || {
            let ([factors, _], mut values) = (norm.as_affine()?, lowered.to_values()?);
            let per_channel = (values.len() / factors.len().max(1)).max(1);
            for (values, factor) in values.chunks_mut(per_channel).zip(factors) {
                values.iter_mut().for_each(|value| *value *= factor);
            }
            Tensor::from_values(lowered.dims(), &values)?.in_layout(desc)
        })
    }

    /// Writes the convolution of `input`, with `norm` folded in and then `tail`.
    pub fn write_fused(
        &self,
        [input, weights]: [&Tensor; 2],
        norm: Option<&Normalization>,
        tail: Tail<'_>,
        dst: ViewMut<'_>,
    ) -> Result<()> {
        let (mut steps, mut operands, mut bias) = (PostOps::new(), Vec::new(), None);
        // Rounding scaled weights to bf16 would undo what cancels between them, as in a filter that
        // sums to zero. So there the factors go into the store, where sums are still f32.
        let scales_weights = input.dtype() == DType::F32;
        if let Some(norm) = norm {
            let [factors, addends] = norm.as_affine_tensors()?;
            if scales_weights {
                bias = Some(addends);
            } else {
                let dims = [addends.dims(), &[1; 3][..input.rank() - 2]].concat();
                let per_channel = MemoryDesc::row_major(dims, DType::F32)?;
                steps = steps.binary_mul(&per_channel).binary_add(&per_channel);
                operands.extend([factors, addends].map(|own| own.described(per_channel.clone())));
            }
        }
        if let Some(residual) = tail.residual {
            steps = steps.binary_add(residual.desc());
            operands.push(residual.clone());
        }
        if let Some(function) = tail.activation {
            steps = steps.activation(function);
        }
        let builder = self.problem.forward().src(input.desc()).post_ops(steps);
        let plan = if bias.is_some() { builder.bias(DType::F32) } else { builder }.plan()?;
        let weights = match norm {
            Some(norm) if scales_weights => self.scaled(weights, norm, plan.weights_desc())?,
            _ => self.packed(weights, plan.weights_desc())?,
        };
        let operands = operands.iter().map(Tensor::view).collect::<Result<Vec<_>>>()?;
        let bias = bias.as_ref().map(Tensor::view).transpose()?;
        plan.execute_with(
            input.view()?,
            weights.view()?,
            bias,
            dst,
            Extras::new().operands(&operands),
        )
    }
}

/// The layout in which the forward pass wants f32 weights of `dims`, if those dims can describe it.
pub(crate) fn packed_layout(
    transposed: bool,
    dims: &[usize],
    options: &ConvOptions,
) -> Result<Option<MemoryDesc>> {
    // The layout does not depend on the input's size, so any that the window fits will do.
    let (groups, dilation) = (
        options.0.groups.unwrap_or(1),
        options.0.dilation.iter().flatten().chain(std::iter::repeat(&1)),
    );
    let padding = options
        .0
        .padding
        .iter()
        .flatten()
        .flatten()
        .max()
        .map_or(0, |&padding| padding.saturating_mul(2));
    let sizes = dims[2..]
        .iter()
        .zip(dilation)
        .map(|(&size, &dilation)| size.saturating_mul(dilation).saturating_add(padding));
    let input: Vec<usize> = [1, if transposed { dims[0] } else { dims[1].saturating_mul(groups) }]
        .into_iter()
        .chain(sizes)
        .collect();
    let passes = ConvPasses::new(transposed, &input, dims, options)?;
    let desc = passes.swapped(passes.problem.forward().plan()?.weights_desc().clone())?;
    Ok(if groups > 1 { desc.without_groups().ok() } else { Some(desc) })
}

impl Passes for ConvPasses {
    fn name(&self) -> &'static str {
        if self.problem.transposed { "conv_transpose" } else { "conv" }
    }

    fn bias_axis(&self) -> usize {
        1
    }

    fn forward(&self, input: &Tensor, weights: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let plan = bias
            .iter()
            .fold(self.problem.forward().src(input.desc()), |builder, bias| {
                builder.bias(bias.dtype())
            })
            .plan()?;
        if self.defers {
            let (input, weights) = (input.evaluated()?, weights.evaluated()?);
            let conv = PendingConv { passes: Arc::new(self.clone()), input, weights };
            return Ok(Tensor::deferred(Recipe::Conv(conv), plan.dst_desc()));
        }
        let weights = self.packed(weights, plan.weights_desc())?;
        Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(input.view()?, weights.view()?, bias.map(Tensor::view).transpose()?, dst)
        })
    }

    fn input_gradient(&self, gradient: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let plan = self.problem.backward_data().dst(gradient.desc()).plan()?;
        let weights = self.packed(weights, plan.weights_desc())?;
        Tensor::written(plan.src_desc(), |diff| {
            plan.execute(gradient.view()?, weights.view()?, diff)
        })
    }

    fn weights_gradient(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        like: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let like = if self.lowered(like).is_ok() {
            like.clone()
        } else {
            MemoryDesc::row_major(like.dims(), like.dtype())?
        };
        let lowered = self.lowered(&like)?;
        let builder = self
            .problem
            .backward_weights()
            .src(input.desc())
            .dst(gradient.desc())
            .weights(&lowered);
        let plan = bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype)).plan()?;
        Tensor::written_pair(&like, plan.bias_desc(), |weights, bias| {
            plan.execute(input.view()?, gradient.view()?, weights.with_desc(&lowered)?, bias)
        })
    }
}

impl Tensor {
    /// The convolution of an input `[N, in, spatial…]` with a weight `[out, in / groups, kernel…]`, in 1
    /// to 3 dimensions. The weight and the bias may be f32 when the input is bf16. [`ConvOptions`] has
    /// an example.
    pub fn conv(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        self.convolve(false, weight, bias, options, false)
    }

    /// The transposed convolution, with a weight `[in, out / groups, kernel…]`.
    pub fn conv_transpose(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        self.convolve(true, weight, bias, options, false)
    }

    /// `expects_norm` says that batch normalization is likely to follow if there is no bias.
    pub(crate) fn convolve(
        &self,
        transposed: bool,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
        expects_norm: bool,
    ) -> Result<Tensor> {
        let defers = expects_norm && bias.is_none() && !records(&[self, weight]);
        Layer::apply(if transposed { "conv_transpose" } else { "conv" }, self, weight, bias, || {
            ConvPasses::new(transposed, self.dims(), weight.dims(), options)
                .map(|passes| Layer(Arc::new(ConvPasses { defers, ..passes })))
        })
    }
}
