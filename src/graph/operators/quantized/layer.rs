//! A convolution or a product of bytes, on its primitive.

use std::sync::Mutex;

use super::parameters::{Parameters, check_byte};
use crate::graph::operators::conv::ConvAttributes;
use crate::graph::operators::epilogue::{self, Epilogue};
use crate::graph::operators::setup::{Prepared, Setup};
use crate::graph::operators::stage::Stage;
use crate::graph::operators::values::Inputs;
use crate::memory::DType;
use crate::primitive::{self, Accumulation, Algorithm, Extras, QuantizedPlan, QuantizedWeights};
use crate::runtime::lock;
use crate::{Result, Tensor};

/// The numbers of the inputs of `QuantizedConv` and `QuantizedLinear`, which are in the order of `QLinearConv`'s. The zero
/// point comes after each scale.
pub(crate) mod slot {
    pub const INPUT: usize = 0;
    pub const INPUT_SCALE: usize = 1;
    pub const WEIGHTS: usize = 3;
    pub const WEIGHTS_SCALE: usize = 4;
    /// Without it the layer gives floats.
    pub const OUTPUT_SCALE: usize = 6;
    /// Floats.
    pub const BIAS: usize = 8;
    /// The operands of stages come after this many.
    pub const COUNT: usize = 9;
}

pub(super) enum Operation {
    Conv(ConvAttributes),
    /// Its weights are `[outputs, inputs]`.
    Linear,
    /// Both sides have two axes or more.
    Matmul,
}

type KeptWeights = Mutex<Option<QuantizedWeights>>;
type NewKeptWeights = fn(&Inputs<'_>) -> Result<KeptWeights>;

pub(super) struct Layer {
    operation: Operation,
    /// All calls share it if the weights are constant. The first fills it, as packing needs a plan.
    kept: Prepared<KeptWeights, NewKeptWeights>,
}

impl Layer {
    /// `weights` are the numbers of the node's inputs that have the weights, their scales and their zero points.
    pub fn new(setup: &Setup<'_>, operation: Operation, weights: &[usize]) -> Result<Layer> {
        let empty: NewKeptWeights = |_| Ok(Mutex::new(None));
        Ok(Layer { operation, kept: setup.prepared(weights, empty)? })
    }

    /// `inputs` are by [`slot`]. The `stages` come before the result is quantized to `dtype`.
    pub fn run(&self, inputs: &Inputs<'_>, stages: &[Stage], dtype: DType) -> Result<Tensor> {
        check_byte(inputs[slot::INPUT].dtype())?;
        let (plan, epilogue) = self.plan(inputs, stages, dtype)?;
        let weights = self.weights(&plan, inputs)?;
        let from = Parameters::at(inputs, slot::INPUT_SCALE).per_tensor()?;
        let to = Parameters::at(inputs, slot::OUTPUT_SCALE).per_tensor()?;
        let operands = epilogue.operand_views(inputs)?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute_with(
                (inputs[slot::INPUT].view()?, &from),
                &weights,
                epilogue.bias_view(inputs)?,
                (dst, &to),
                Extras::new().operands(&operands),
            )
        })?;
        epilogue.finish(result, inputs)
    }

    fn plan(
        &self,
        inputs: &Inputs<'_>,
        stages: &[Stage],
        dtype: DType,
    ) -> Result<(QuantizedPlan, Epilogue)> {
        let input = inputs[slot::INPUT].desc();
        let weights = inputs[slot::WEIGHTS].desc();
        let epilogue = |dims: Vec<usize>| {
            let has_images = matches!(self.operation, Operation::Conv(_));
            let channel_axis = if has_images { 1 } else { dims.len() - 1 };
            Epilogue::new(
                stages,
                inputs,
                slot::BIAS,
                epilogue::Sums { dims: &dims, dtype: DType::F32, channel_axis },
            )
        };
        // The three builders have the same methods, but no trait in common.
        macro_rules! planned {
            ($builder:expr, $dims:expr) => {{
                let epilogue = epilogue($dims)?;
                let mut builder = $builder
                    .src(input)
                    .weights_dtype(weights.dtype())
                    .output_dtype(dtype)
                    .post_ops(epilogue.post_ops.clone());
                if let Some(dtype) = epilogue.bias_dtype() {
                    builder = builder.bias(dtype);
                }
                Ok((builder.plan_quantized(Accumulation::Integer)?, epilogue))
            }};
        }
        match &self.operation {
            Operation::Conv(attributes) => {
                let op = attributes.op(input.dims(), weights.dims())?;
                let conv = op.problem(input.dims(), weights.dims())?.algorithm(Algorithm::Direct);
                planned!(conv.forward(), conv.dst_dims()?)
            }
            Operation::Linear => {
                let linear = primitive::Linear::new(input.dims(), weights.dims());
                planned!(linear.forward(), linear.dst_dims()?)
            }
            Operation::Matmul => {
                let matmul = primitive::Matmul::new(input.dims(), weights.dims());
                planned!(matmul, matmul.dst_dims()?)
            }
        }
    }

    fn weights(&self, plan: &QuantizedPlan, inputs: &Inputs<'_>) -> Result<QuantizedWeights> {
        let kept = self.kept.get(inputs)?;
        let known = lock(&kept).clone();
        if let Some(weights) = known.filter(|weights| plan.accepts(weights)) {
            return Ok(weights);
        }
        let weights = self.prepare(plan, inputs)?;
        *lock(&kept) = Some(weights.clone());
        Ok(weights)
    }

    fn prepare(&self, plan: &QuantizedPlan, inputs: &Inputs<'_>) -> Result<QuantizedWeights> {
        let weights = &inputs[slot::WEIGHTS];
        let parameters = Parameters::at(inputs, slot::WEIGHTS_SCALE);
        let desc = match &self.operation {
            Operation::Conv(attributes) if attributes.transposed => {
                attributes.op_without_padding(weights.dims())?.lower_weights(weights.desc())?
            }
            _ => weights.desc().clone(),
        };
        let quantization = match self.operation {
            Operation::Matmul => parameters.of_matrices(desc.dims(), 1)?,
            // The output channels come first, or after an axis of groups that lowering has added.
            _ => parameters.along(desc.dims(), desc.rank() - weights.rank())?,
        };
        plan.prepare(weights.view()?.with_desc(&desc)?, &quantization)
    }
}
