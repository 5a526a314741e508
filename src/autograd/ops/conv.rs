//! Convolution and deconvolution, with weights in PyTorch's dims.

use super::bilinear::{self, Bilinear, check_weights_type, row_major_bias};
use super::conv_options::{ConvOptions, Padding};
use super::factors::Factors;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{FusionRule, Inputs, Op};
use crate::autograd::packing::KernelWeights;
use crate::autograd::tensor::Unwritten;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive;

impl Tensor {
    /// The convolution of an input `[N, in, spatial…]` with a weight `[out, in / groups, kernel…]`, in 1
    /// to 3 dimensions. The weight and the bias may be f32 when the input is narrower. [`ConvOptions`] has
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

    /// The arguments are those of [`Convolution`].
    pub(crate) fn convolve(
        &self,
        transposed: bool,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
        expects_norm: bool,
    ) -> Result<Tensor> {
        if options.has_special_padding() {
            ensure!(
                !transposed,
                Unsupported,
                "padding",
                "zeros, for a transposed convolution",
                "a mode or `same`"
            );
            let (padded, options) = options.with_plain_padding(self, weight.dims())?;
            return padded.convolve(false, weight, bias, &options, expects_norm);
        }
        let op = Convolution { transposed, options: options.clone(), expects_norm };
        match bias {
            Some(bias) => apply(op, &[self, weight, bias]),
            None => apply(op, &[self, weight]),
        }
    }
}

/// Its inputs are the input, the weights and perhaps a bias.
#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub transposed: bool,
    pub options: ConvOptions,
    /// A hint for fusion: if there is no bias, batch normalization is likely to follow.
    pub expects_norm: bool,
}

impl Convolution {
    fn groups(&self) -> usize {
        self.options.groups.unwrap_or(1)
    }

    /// The input channels that an output channel reads, for the caller's weights.
    pub fn inputs_per_group(&self, weight: &[usize]) -> usize {
        if self.transposed { weight[0] / self.groups() } else { weight[1] }
    }

    /// The primitive's problem. It checks only what the primitive cannot.
    pub fn problem(&self, input: &[usize], weight: &[usize]) -> Result<primitive::Conv> {
        ensure!(
            (3..=5).contains(&input.len()) && input.len() == weight.len(),
            ShapeMismatch,
            "operands",
            "an input and a weight with 3 to 5 axes each",
            "{input:?} and {weight:?}"
        );
        if !self.transposed {
            return Ok(self.options.configure(primitive::Conv::new(input, weight)));
        }
        ensure!(
            input[1] == weight[0],
            ShapeMismatch,
            "weight",
            "dims [in, out / groups, …] for the input {input:?}",
            "{weight:?}"
        );
        let groups = self.groups();
        ensure!(
            groups > 0 && weight[0].is_multiple_of(groups),
            InvalidArgument,
            "groups",
            "a divisor of the channels of {input:?}",
            "{groups}"
        );
        // The primitive has the output channels first, for a deconvolution too.
        let mut dims = weight.to_vec();
        dims[0] = weight[1].saturating_mul(groups);
        dims[1] = weight[0] / groups;
        Ok(self.options.configure(primitive::Conv::transposed(input, dims)))
    }

    /// The same, after checking the operands' dims and then their types.
    pub fn checked_problem(&self, input: &Tensor, weights: &Tensor) -> Result<primitive::Conv> {
        let problem = self.problem(input.dims(), weights.dims())?;
        problem.dst_dims()?;
        check_weights_type(input, weights)?;
        Ok(problem)
    }

    /// Swaps the channel axes of a deconvolution's weights, which have a group axis if there are groups.
    fn swap_channels(&self, desc: MemoryDesc) -> Result<MemoryDesc> {
        if !self.transposed {
            return Ok(desc);
        }
        let first = usize::from(self.groups() > 1);
        let mut axes = Vec::from_iter(0..desc.rank());
        axes.swap(first, first + 1);
        desc.permute(axes)
    }

    /// The caller's weights with the primitive's axes.
    pub fn lower_weights(&self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        let groups = self.groups();
        self.swap_channels(if groups > 1 { desc.with_groups(groups)? } else { desc.clone() })
    }

    /// The caller's weights in a plan's layout.
    pub fn pack(&self, weights: &Tensor, desc: &MemoryDesc) -> Result<KernelWeights> {
        weights.packed(&weights.redescribed(|desc| self.lower_weights(desc))?, desc)
    }
}

/// The layout in which the forward pass wants f32 weights of `dims`, if those dims can describe it.
pub(crate) fn packed_layout(
    transposed: bool,
    dims: &[usize],
    options: &ConvOptions,
) -> Result<Option<MemoryDesc>> {
    let op = Convolution { transposed, options: options.clone(), expects_norm: false };
    // The layout does not depend on the input's size, so any that the window fits will do.
    let mut margin = 0;
    if let Some(Padding { before, after }) = &options.padding {
        margin = before.iter().chain(after).max().map_or(0, |most| most.saturating_mul(2));
    }
    let channels = if transposed { dims[0] } else { dims[1].saturating_mul(op.groups()) };
    let mut input = vec![1, channels];
    for (axis, size) in dims[2..].iter().enumerate() {
        let dilation = options.dilation.as_ref().and_then(|dilation| dilation.get(axis));
        input.push(size.saturating_mul(*dilation.unwrap_or(&1)).saturating_add(margin));
    }
    let problem = op.problem(&input, dims)?;
    let plan = problem.forward().plan()?;
    let desc = op.swap_channels(plan.weights_desc().clone())?;
    Ok(if op.groups() > 1 { desc.without_groups().ok() } else { Some(desc) })
}

impl Op for Convolution {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        if self.transposed { "conv_transpose" } else { "conv" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let input = inputs[0];
        let weights = inputs[1];
        let mut builder = self.checked_problem(input, weights)?.forward().src(input.desc());
        let bias = row_major_bias(inputs)?;
        if let Some(bias) = &bias {
            builder = builder.bias(bias.dtype());
        }
        let plan = builder.plan()?;
        let packed = self.pack(weights, plan.weights_desc())?;
        let bias = bias.as_ref().map(Tensor::view).transpose()?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(input.view()?, packed.view()?, bias, dst)
        })?;
        Ok((vec![result], Factors::save(input, weights)))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        bilinear::backward(self, factors, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn fusion_rule(&self) -> Option<&dyn FusionRule<Factors>> {
        Some(self)
    }
}

impl Bilinear for Convolution {
    fn bias_axis(&self, _rank: usize) -> usize {
        1
    }

    fn apply_to(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor> {
        apply(Convolution { expects_norm: false, ..self.clone() }, &[input, weights])
    }

    fn backward_data(
        &self,
        gradient: &Tensor,
        weights: &Tensor,
        input_dims: &[usize],
    ) -> Result<Tensor> {
        let problem = self.problem(input_dims, weights.dims())?;
        let plan = problem.backward_data().dst(gradient.desc()).plan()?;
        let packed = self.pack(weights, plan.weights_desc())?;
        Tensor::written(plan.src_desc(), |diff| {
            plan.execute(gradient.view()?, packed.view()?, diff)
        })
    }

    fn backward_weights(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        layout: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        // Blocks that straddle groups have no descriptor with a group axis.
        let layout = match self.lower_weights(layout) {
            Ok(_) => layout.clone(),
            Err(_) => MemoryDesc::row_major(layout.dims(), layout.dtype())?,
        };
        let lowered = self.lower_weights(&layout)?;
        let problem = self.problem(input.dims(), layout.dims())?;
        let mut builder =
            problem.backward_weights().src(input.desc()).dst(gradient.desc()).weights(&lowered);
        if let Some(dtype) = bias {
            builder = builder.bias(dtype);
        }
        let plan = builder.plan()?;
        let mut of_bias = plan.bias_desc().map(Unwritten::new).transpose()?;
        let of_weights = Tensor::written(&layout, |diff| {
            let diff_bias = of_bias.as_mut().map(Unwritten::view_mut);
            plan.execute(input.view()?, gradient.view()?, diff.with_desc(&lowered)?, diff_bias)
        })?;
        Ok((of_weights, of_bias.map(Unwritten::finish)))
    }
}
