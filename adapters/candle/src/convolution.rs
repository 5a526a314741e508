//! Convolution and transposed convolution.

use anydnn::memory::MemoryDesc;
use anydnn::primitive::Conv;
use candle_core::{CpuStorage, CustomOp2, CustomOp3, Error, Layout, Result, Shape, Tensor, bail};

use crate::bias::bias_gradient;
use crate::storage::{Operand, written};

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
    Forward::new(false, input, weight, options)?.apply(input, weight, bias)
}

/// The transposed convolution, with a weight `[in, out / groups, kernel…]`.
pub fn conv_transpose(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
) -> Result<Tensor> {
    Forward::new(true, input, weight, options)?.apply(input, weight, bias)
}

type Output = anydnn::Result<(CpuStorage, Shape)>;

#[derive(Clone)]
struct Forward {
    problem: Conv,
    transposed: bool,
    groups: usize,
    weight_dims: Vec<usize>,
}

impl Forward {
    fn new(
        transposed: bool,
        input: &Tensor,
        weight: &Tensor,
        options: ConvOptions,
    ) -> Result<Forward> {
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
        Ok(Forward {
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

    fn run(&self, input: Operand<'_>, weight: Operand<'_>, bias: Option<Operand<'_>>) -> Output {
        let lowered = self.lowered(&weight.desc)?;
        let builder = self.problem.forward().src(&input.desc).weights(&lowered).dst("abx");
        let plan =
            bias.iter().fold(builder, |builder, bias| builder.bias(bias.desc.dtype())).plan()?;
        let bias = bias.as_ref().map(Operand::view).transpose()?;
        written(plan.dst_desc().dims(), input.desc.dtype(), |dst| {
            plan.execute(input.view()?, weight.view()?.with_desc(&lowered)?, bias, dst)
        })
    }

    fn input_gradient(&self, gradient: Operand<'_>, weight: Operand<'_>) -> Output {
        let lowered = self.lowered(&weight.desc)?;
        let plan =
            self.problem.backward_data().src("abx").weights(&lowered).dst(&gradient.desc).plan()?;
        written(plan.src_desc().dims(), gradient.desc.dtype(), |diff| {
            plan.execute(gradient.view()?, weight.view()?.with_desc(&lowered)?, diff)
        })
    }

    fn weight_gradient(&self, input: Operand<'_>, gradient: Operand<'_>) -> Output {
        let lowered =
            self.lowered(&MemoryDesc::row_major(&self.weight_dims, input.desc.dtype())?)?;
        let plan = self
            .problem
            .backward_weights()
            .src(&input.desc)
            .weights(&lowered)
            .dst(&gradient.desc)
            .plan()?;
        written(&self.weight_dims, input.desc.dtype(), |diff| {
            plan.execute(input.view()?, gradient.view()?, diff.with_desc(&lowered)?, None)
        })
    }
}

impl CustomOp2 for Forward {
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
        self.run(Operand::new(input, input_layout)?, Operand::new(weight, weight_layout)?, None)
            .map_err(Error::wrap)
    }

    fn bwd(
        &self,
        input: &Tensor,
        weight: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_input = input
            .track_op()
            .then(|| gradient.apply_op2_no_bwd(weight, &Backward(self, Forward::input_gradient)));
        let of_weight = weight
            .track_op()
            .then(|| input.apply_op2_no_bwd(gradient, &Backward(self, Forward::weight_gradient)));
        Ok((of_input.transpose()?, of_weight.transpose()?))
    }
}

impl CustomOp3 for Forward {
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
        self.run(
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

/// One of the two backward passes.
struct Backward<'a>(&'a Forward, fn(&Forward, Operand<'_>, Operand<'_>) -> Output);

impl CustomOp2 for Backward<'_> {
    fn name(&self) -> &'static str {
        "anydnn-conv-backward"
    }

    fn cpu_fwd(
        &self,
        first: &CpuStorage,
        first_layout: &Layout,
        second: &CpuStorage,
        second_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        (self.1)(self.0, Operand::new(first, first_layout)?, Operand::new(second, second_layout)?)
            .map_err(Error::wrap)
    }
}
