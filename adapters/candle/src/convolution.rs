//! Convolution and transposed convolution.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{BackwardData, BackwardWeights, Conv, ConvPlan, Forward};
use candle_core::{CpuStorage, CustomOp2, CustomOp3, Error, Layout, Result, Shape, Tensor, bail};

use crate::storage::{Operand, Output};
use crate::sums::bias_gradient;

/// The geometry of a convolution. Each number holds for every spatial axis.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConvOptions {
    stride: usize,
    padding: usize,
    dilation: usize,
    output_padding: usize,
    groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        ConvOptions { stride: 1, padding: 0, dilation: 1, output_padding: 0, groups: 1 }
    }
}

impl ConvOptions {
    /// The distance between windows. The default is 1.
    pub fn stride(self, stride: usize) -> Self {
        ConvOptions { stride, ..self }
    }

    /// The zeros on both sides. The default is 0.
    pub fn padding(self, padding: usize) -> Self {
        ConvOptions { padding, ..self }
    }

    /// The distance between taps. The default, 1, is dense.
    pub fn dilation(self, dilation: usize) -> Self {
        ConvOptions { dilation, ..self }
    }

    /// What a transposed convolution adds at the end of each axis. The default is 0.
    pub fn output_padding(self, output_padding: usize) -> Self {
        ConvOptions { output_padding, ..self }
    }

    /// The number of groups. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        ConvOptions { groups, ..self }
    }
}

/// The convolution of `[N, in, spatial…]` with a weight `[out, in / groups, kernel…]`, in 1 to 3
/// dimensions.
pub fn conv(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
) -> Result<Tensor> {
    Convolution::new(false, input, weight, options)?.apply(input, weight, bias)
}

/// The transposed convolution, with a weight `[in, out / groups, kernel…]`.
pub fn conv_transpose(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
) -> Result<Tensor> {
    Convolution::new(true, input, weight, options)?.apply(input, weight, bias)
}

/// The custom operation, with or without a bias.
struct Convolution {
    problem: Conv,
    transposed: bool,
    groups: usize,
    weight_dims: Vec<usize>,
}

impl Convolution {
    fn new(
        transposed: bool,
        input: &Tensor,
        weight: &Tensor,
        options: ConvOptions,
    ) -> Result<Convolution> {
        let (ConvOptions { stride, padding, dilation, output_padding, groups }, dims) =
            (options, weight.dims());
        if input.rank() != dims.len() || dims.len() < 3 || groups == 0 || dims[0] % groups > 0 {
            bail!(
                "an input {:?} and a weight {dims:?} do not make a convolution in {groups} group(s)",
                input.dims()
            );
        }
        let each = |value: usize| vec![value; dims.len() - 2];
        let problem = match transposed {
            true => Conv::transposed(
                input.dims(),
                [&[dims[1] * groups, dims[0] / groups], &dims[2..]].concat(),
            ),
            false => Conv::new(input.dims(), dims),
        };
        let problem = problem
            .groups(groups)
            .stride(each(stride))
            .padding(each(padding))
            .dilation(each(dilation));
        Ok(Convolution {
            problem: problem.output_padding(each(output_padding)),
            transposed,
            groups,
            weight_dims: dims.into(),
        })
    }

    fn apply(self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match bias {
            Some(bias) => input.apply_op3(weight, &bias.contiguous()?, self),
            None => input.apply_op2(weight, self),
        }
    }

    /// candle's weights as the primitive has them.
    fn lowered(&self, desc: &MemoryDesc) -> anydnn::Result<MemoryDesc> {
        let first = usize::from(self.groups > 1);
        let mut axes = Vec::from_iter(0..desc.rank() + first);
        axes.swap(first, first + usize::from(self.transposed));
        if self.groups > 1 { desc.with_groups(self.groups)? } else { desc.clone() }.permute(axes)
    }

    // Each plan is made for the tensors as they lie, and for a row-major result. So it is anydnn that
    // decides whether to reorder, and a 1x1 layer needs none.

    fn forward_plan(
        &self,
        input: &MemoryDesc,
        weight: &MemoryDesc,
        bias: Option<DType>,
    ) -> anydnn::Result<ConvPlan<Forward>> {
        let builder = self.problem.forward().src(input).weights(&self.lowered(weight)?).dst("abx");
        match bias {
            Some(dtype) => builder.bias(dtype).plan(),
            None => builder.plan(),
        }
    }

    fn backward_data_plan(
        &self,
        gradient: &MemoryDesc,
        weight: &MemoryDesc,
    ) -> anydnn::Result<ConvPlan<BackwardData>> {
        self.problem.backward_data().src("abx").weights(&self.lowered(weight)?).dst(gradient).plan()
    }

    fn backward_weights_plan(
        &self,
        input: &MemoryDesc,
        gradient: &MemoryDesc,
        weight: &MemoryDesc,
    ) -> anydnn::Result<ConvPlan<BackwardWeights>> {
        let weight = self.lowered(weight)?;
        self.problem.backward_weights().src(input).weights(&weight).dst(gradient).plan()
    }

    fn forward(
        &self,
        input: Operand<'_>,
        weight: Operand<'_>,
        bias: Option<Operand<'_>>,
    ) -> anydnn::Result<(CpuStorage, Shape)> {
        let bias_dtype = bias.as_ref().map(|bias| bias.desc.dtype());
        let plan = self.forward_plan(&input.desc, &weight.desc, bias_dtype)?;
        let weight = weight.view()?.with_desc(plan.weights_desc())?;
        let bias = bias.as_ref().map(Operand::view).transpose()?;
        Output::written(plan.dst_desc(), |dst| plan.execute(input.view()?, weight, bias, dst))
            .map(Output::into_parts)
    }

    fn backward_data(&self, gradient: Operand<'_>, weight: Operand<'_>) -> anydnn::Result<Output> {
        let plan = self.backward_data_plan(&gradient.desc, &weight.desc)?;
        let weight = weight.view()?.with_desc(plan.weights_desc())?;
        Output::written(plan.src_desc(), |diff| plan.execute(gradient.view()?, weight, diff))
    }

    fn backward_weights(
        &self,
        input: Operand<'_>,
        gradient: Operand<'_>,
    ) -> anydnn::Result<Output> {
        let weight = MemoryDesc::row_major(&self.weight_dims, input.desc.dtype())?;
        let plan = self.backward_weights_plan(&input.desc, &gradient.desc, &weight)?;
        Output::written(&weight, |diff| {
            plan.execute(
                input.view()?,
                gradient.view()?,
                diff.with_desc(plan.weights_desc())?,
                None,
            )
        })
    }
}

impl CustomOp2 for Convolution {
    fn name(&self) -> &'static str {
        "anydnn-conv"
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        input_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.forward(Operand::new(input, input_layout)?, Operand::new(weight, weight_layout)?, None)
            .map_err(Error::wrap)
    }

    fn bwd(
        &self,
        input: &Tensor,
        weight: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_input = input.track_op().then(|| {
            let diff = self.backward_data(Operand::lock(gradient)?, Operand::lock(weight)?);
            diff.map_err(Error::wrap)?.into_tensor()
        });
        let of_weight = weight.track_op().then(|| {
            let diff = self.backward_weights(Operand::lock(input)?, Operand::lock(gradient)?);
            diff.map_err(Error::wrap)?.into_tensor()
        });
        Ok((of_input.transpose()?, of_weight.transpose()?))
    }
}

impl CustomOp3 for Convolution {
    fn name(&self) -> &'static str {
        CustomOp2::name(self)
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        input_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.forward(
            Operand::new(input, input_layout)?,
            Operand::new(weight, weight_layout)?,
            Some(Operand::new(bias, bias_layout)?),
        )
        .map_err(Error::wrap)
    }

    fn bwd(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let (of_input, of_weight) = CustomOp2::bwd(self, input, weight, output, gradient)?;
        Ok((of_input, of_weight, bias_gradient(bias, gradient)?))
    }
}

#[cfg(test)]
mod tests {
    use anydnn::primitive::PlanInfo;
    use candle_core::DType::{BF16, F16, F32};
    use candle_core::Device;

    use super::*;
    use crate::storage::describe;

    /// The tensors that a plan reorders, other than the weights, which it always packs.
    fn reordered_activations(info: &PlanInfo) -> Vec<&str> {
        let names = info.reorders().iter().map(|reorder| reorder.tensor());
        names.filter(|name| !name.ends_with("weights")).collect()
    }

    /// What each pass of a layer reorders, as its plan tells: forward, backward-data and backward-weights.
    fn reorders(
        transposed: bool,
        input: &Tensor,
        weight: &Tensor,
        options: ConvOptions,
    ) -> Result<[String; 3]> {
        let layer = Convolution::new(transposed, input, weight, options)?;
        let input = describe(input)?;
        let weight = describe(weight)?;
        let plans = || -> anydnn::Result<_> {
            let forward = layer.forward_plan(&input, &weight, Some(input.dtype()))?;
            let data = layer.backward_data_plan(forward.dst_desc(), &weight)?;
            let weights = layer.backward_weights_plan(&input, forward.dst_desc(), &weight)?;
            let infos = [forward.info(), data.info(), weights.info()];
            Ok(infos.map(|info| reordered_activations(info).join(", ")))
        };
        plans().map_err(Error::wrap)
    }

    #[test]
    fn a_1x1_layer_reorders_no_activations() -> Result<()> {
        for dtype in [F32, BF16, F16] {
            // With bf16 dot products, anydnn pairs up an even number of channels, and reorders to do so.
            let channels = if dtype == BF16 { 33 } else { 64 };
            for image in [&[48][..], &[7, 7], &[56, 56], &[4, 5, 6]] {
                for (transposed, groups) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
                    let zeros = |dims: Vec<usize>| Tensor::zeros(dims, dtype, &Device::Cpu);
                    // Part of a batch, so that it has an offset.
                    let input =
                        zeros([&[3, groups * channels], image].concat())?.narrow(0, 1, 2)?;
                    let window = vec![1; image.len()];
                    let weight = zeros([vec![groups * channels, channels], window].concat())?;
                    let options = ConvOptions::default().groups(groups);
                    let [forward, data, weights] = reorders(transposed, &input, &weight, options)?;
                    let case = format!("{input:?}, {weight:?}, transposed: {transposed}");
                    assert_eq!(forward, "", "{case}");
                    assert_eq!(data, "", "{case}");
                    // anydnn's weight gradient reads row-major windows only in f32.
                    if dtype == F32 {
                        assert_eq!(weights, "", "{case}");
                    }
                }
            }
        }
        Ok(())
    }

    /// Shows that the test above can fail.
    #[test]
    fn a_3x3_layer_reports_its_reorders() -> Result<()> {
        let input = Tensor::zeros((2, 64, 14, 14), F32, &Device::Cpu)?;
        let weight = Tensor::zeros((64, 64, 3, 3), F32, &Device::Cpu)?;
        let [forward, ..] = reorders(false, &input, &weight, ConvOptions::default())?;
        assert_ne!(forward, "");
        Ok(())
    }
}
