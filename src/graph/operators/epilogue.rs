//! A layer's stages as the bias and the post-ops of its primitive.

use std::sync::OnceLock;

use super::arithmetic::Arithmetic;
use super::shapes::reshaped_dims;
use super::stage::{Stage, apply_all};
use super::values::{Inputs, integers, inverse};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc, View};
use crate::primitive::{BinaryOp, PostOps, UnaryOp};

/// The result of a layer's primitive.
#[derive(Clone, Copy)]
pub(super) struct Sums<'a> {
    pub dims: &'a [usize],
    /// A float type.
    pub dtype: DType,
    /// It is innermost in memory.
    pub channel_axis: usize,
}

/// One of the node's inputs, as the primitive sees it.
struct Operand {
    input: usize,
    desc: MemoryDesc,
}

impl Operand {
    fn view<'a>(&'a self, inputs: &Inputs<'a>) -> Result<View<'a>> {
        inputs
            .get(self.input)
            .expect("the epilogue was made for such inputs")
            .view()?
            .with_desc(&self.desc)
    }
}

/// The first of a layer's stages: those that its primitive can do. Stages that are views do nothing to the elements, so
/// those after them can be taken too, with their operands viewed back. It serves all inputs with the same descriptors
/// and the same shapes to reshape to.
#[derive(Default)]
pub(super) struct Epilogue {
    bias: Option<Operand>,
    pub post_ops: PostOps,
    operands: Vec<Operand>,
    /// The views among the stages that were taken, and then the stages that were not.
    rest: Vec<Stage>,
    /// What `rest` comes to, once it has turned out to be a view.
    view: OnceLock<MemoryDesc>,
}

impl Epilogue {
    /// `bias` is the number of the input that may have one.
    pub fn new(
        stages: &[Stage],
        inputs: &Inputs<'_>,
        bias: usize,
        sums: Sums<'_>,
    ) -> Result<Epilogue> {
        let mut epilogue = Epilogue::default();
        if let Some(given) = inputs.get(bias).map(Tensor::desc) {
            let channels = sums.dims[sums.channel_axis];
            ensure!(
                given.dims() == [channels],
                ShapeMismatch,
                "bias",
                "dims [{channels}]",
                "{given}"
            );
            let mut dims = vec![1; sums.dims.len()];
            dims[sums.channel_axis] = channels;
            epilogue.combine(
                Arithmetic::Add,
                Operand { input: bias, desc: given.reshape(dims)? },
                sums,
            )?;
        }
        // The dims before each view, and then the present ones.
        let mut dims = vec![sums.dims.to_vec()];
        let mut taken = 0;
        for stage in stages {
            let present = &dims[dims.len() - 1];
            match *stage {
                Stage::Activation(function) => {
                    epilogue.post_ops = epilogue.post_ops.activation(function)
                }
                Stage::Scale(factor) => {
                    epilogue.post_ops = epilogue.post_ops.unary(UnaryOp::Affine(factor, -0.0))
                }
                Stage::Arithmetic { function, operand }
                    if inputs[operand].dtype() == sums.dtype =>
                {
                    let desc = viewed_back(inputs[operand].desc(), &epilogue.rest, &dims);
                    let Some(desc) = desc.filter(|desc| lies_like(desc, sums)) else { break };
                    epilogue.combine(function, Operand { input: operand, desc }, sums)?;
                }
                Stage::Transpose(ref axes)
                    if MemoryDesc::row_major(present, sums.dtype)?.permute(axes).is_ok() =>
                {
                    dims.push(axes.iter().map(|&axis| present[axis]).collect())
                }
                Stage::Reshape { shape, allows_zero } => {
                    dims.push(reshaped_dims(present, &integers(&inputs[shape])?, allows_zero)?)
                }
                _ => break,
            }
            epilogue.rest.extend(stage.is_view().then(|| stage.clone()));
            taken += 1;
        }
        epilogue.rest.extend_from_slice(&stages[taken..]);
        Ok(epilogue)
    }

    /// A first addend that has a value for each channel is the bias, which tiles add in their registers.
    fn combine(
        &mut self,
        function: Arithmetic,
        Operand { input, desc }: Operand,
        sums: Sums<'_>,
    ) -> Result<()> {
        let is_first = self.bias.is_none() && self.post_ops == PostOps::new();
        let count = desc.element_count();
        let is_vector = [desc.dims(), sums.dims].map(|dims| dims[sums.channel_axis]) == [count; 2]
            && desc.is_dense()
            && !desc.is_blocked();
        if is_first && function == Arithmetic::Add && is_vector {
            self.bias = Some(Operand { input, desc: desc.reshape([count])? });
        } else {
            self.post_ops =
                std::mem::take(&mut self.post_ops).binary(BinaryOp::from(function), &desc);
            self.operands.push(Operand { input, desc });
        }
        Ok(())
    }

    pub fn bias_dtype(&self) -> Option<DType> {
        self.bias.as_ref().map(|bias| bias.desc.dtype())
    }

    pub fn bias_view<'a>(&'a self, inputs: &Inputs<'a>) -> Result<Option<View<'a>>> {
        self.bias.as_ref().map(|bias| bias.view(inputs)).transpose()
    }

    pub fn operand_views<'a>(&'a self, inputs: &Inputs<'a>) -> Result<Vec<View<'a>>> {
        self.operands.iter().map(|operand| operand.view(inputs)).collect()
    }

    /// Applies to the primitive's `result` what it has not done.
    pub fn finish(&self, result: Tensor, inputs: &Inputs<'_>) -> Result<Tensor> {
        if self.rest.is_empty() {
            return Ok(result);
        } else if let Some(desc) = self.view.get() {
            return Ok(result.described(desc.clone()));
        }
        let finished = apply_all(&self.rest, result.clone(), inputs)?;
        if finished.shares_memory_with(&result) {
            self.view.get_or_init(|| finished.desc().clone());
        }
        Ok(finished)
    }
}

/// An operand for the last of `dims` as one for the first, with as many axes, if a view can be that.
fn viewed_back(operand: &MemoryDesc, views: &[Stage], dims: &[Vec<usize>]) -> Option<MemoryDesc> {
    let present = dims.last().filter(|present| operand.broadcasts_to(present))?;
    let mut desc = operand
        .reshape([&vec![1; present.len() - operand.rank()], operand.dims()].concat())
        .ok()?;
    for (view, dims) in views.iter().zip(dims.windows(2)).rev() {
        desc = match view {
            Stage::Transpose(axes) => desc.permute(inverse(axes)).ok()?,
            _ => desc.broadcast(&dims[1]).ok()?.reshape(&dims[0]).ok()?,
        };
    }
    Some(desc)
}

/// Whether a post-op can read it in whole vectors. Otherwise a pass of its own is faster, as that transposes in squares.
fn lies_like(operand: &MemoryDesc, sums: Sums<'_>) -> bool {
    operand.dims()[sums.channel_axis] == 1 || operand.strides()[sums.channel_axis] <= 1
}
