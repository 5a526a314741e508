//! Convolution and deconvolution, with weights in PyTorch's dims.

use std::sync::Arc;

use super::Recipe;
use super::bilinear::{Layer, Passes};
use super::fusion::Tail;
use super::norm::Normalization;
use crate::autograd::Tensor;
use crate::autograd::graph::records;
use crate::autograd::value::DerivedKey;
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
        weights.redescribed(|desc| self.lowered(desc))?.packed(desc)
    }

    /// Weights in `desc`, and a bias, that do what a bias-free convolution and then `norm` do.
    fn folded(
        &self,
        weights: &Tensor,
        norm: &Normalization,
        desc: &MemoryDesc,
    ) -> Result<[Tensor; 2]> {
        let weights = weights.redescribed(|desc| self.lowered(desc))?;
        let key = |to: &MemoryDesc| DerivedKey {
            from: weights.desc().clone(),
            to: to.clone(),
            ingredients: norm.identity(),
        };
        let scaled = weights.value().derived(key(desc), || {
            let ([factors, _], mut values) = (norm.as_affine()?, weights.to_values()?);
            let per_channel = values.len() / factors.len();
            values
                .chunks_mut(per_channel)
                .zip(factors)
                .for_each(|(values, factor)| values.iter_mut().for_each(|value| *value *= factor));
            Tensor::from_values(weights.dims(), &values)?.in_layout(desc)
        })?;
        let bias_desc = MemoryDesc::row_major([self.problem.weights[0]], DType::F32)?;
        let bias = weights.value().derived(key(&bias_desc), || {
            Tensor::from_values(bias_desc.dims(), &norm.as_affine()?[1])
        })?;
        Ok([scaled, bias])
    }

    /// Writes the convolution of `input`, with `norm` folded in and then `tail`.
    pub fn write_fused(
        &self,
        [input, weights]: [&Tensor; 2],
        norm: Option<&Normalization>,
        tail: &Tail,
        dst: ViewMut<'_>,
    ) -> Result<()> {
        let steps = tail
            .residual
            .iter()
            .fold(PostOps::new(), |steps, residual| steps.binary_add(residual.desc()));
        let steps = tail.activation.into_iter().fold(steps, PostOps::activation);
        let builder = self.problem.forward().src(input.desc()).post_ops(steps);
        let plan = if norm.is_some() { builder.bias(DType::F32) } else { builder }.plan()?;
        let (weights, bias) = match norm {
            Some(norm) => self
                .folded(weights, norm, plan.weights_desc())
                .map(|[weights, bias]| (weights, Some(bias)))?,
            None => (self.packed(weights, plan.weights_desc())?, None),
        };
        let (bias, residual) = (
            bias.as_ref().map(Tensor::view).transpose()?,
            tail.residual.as_ref().map(Tensor::view).transpose()?,
        );
        plan.execute_with(
            input.view()?,
            weights.view()?,
            bias,
            dst,
            Extras::new().operands(residual.as_slice()),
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
            let operands = [input.evaluated()?, weights.evaluated()?];
            return Ok(Tensor::deferred(
                Recipe::Conv {
                    passes: Arc::new(self.clone()),
                    operands,
                    norm: None,
                    tail: Tail::default(),
                },
                plan.dst_desc(),
            ));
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
