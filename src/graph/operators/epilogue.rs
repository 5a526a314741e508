//! A layer's stages as the bias and the post-ops of its primitive.

use super::arithmetic::Arithmetic;
use super::shapes::reshaped_dims;
use super::stage::{Stage, apply_all};
use super::values::{Inputs, integers};
use crate::memory::{DType, MemoryDesc, View};
use crate::primitive::{BinaryOp, PostOps, UnaryOp};
use crate::{Result, Tensor};

/// The first of a layer's stages: those that its primitive can do. Stages that are views do nothing to the elements, so
/// those after them can be taken too, with their operands viewed back.
pub(super) struct Epilogue<'a> {
    /// Row-major.
    pub bias: Option<Tensor>,
    pub post_ops: PostOps,
    operands: Vec<Tensor>,
    /// The views among the stages that were taken, each with the dims before it.
    views: Vec<(&'a Stage, Vec<usize>)>,
    rest: &'a [Stage],
}

impl<'a> Epilogue<'a> {
    /// For a layer that gives `dims` of the float `dtype`, with its channels along `channel_axis`.
    pub fn new(
        stages: &'a [Stage],
        inputs: &Inputs<'_>,
        bias: Option<&Tensor>,
        dims: &[usize],
        dtype: DType,
        channel_axis: usize,
    ) -> Result<Epilogue<'a>> {
        let bias = bias.map(Tensor::row_major).transpose()?;
        let mut epilogue = Epilogue {
            bias,
            post_ops: PostOps::new(),
            operands: Vec::new(),
            views: Vec::new(),
            rest: stages,
        };
        let mut dims = dims.to_vec();
        while let [stage, rest @ ..] = epilogue.rest {
            match *stage {
                Stage::Activation(function) => {
                    epilogue.post_ops = epilogue.post_ops.activation(function)
                }
                Stage::Scale(factor) => {
                    epilogue.post_ops = epilogue.post_ops.unary(UnaryOp::Affine(factor, -0.0))
                }
                Stage::Arithmetic { function, operand } if inputs[operand].dtype() == dtype => {
                    let Some(operand) = epilogue.viewed_back(&inputs[operand], &dims) else {
                        break;
                    };
                    let is_first = epilogue.rest.len() == stages.len() && epilogue.bias.is_none();
                    let count = operand.desc().element_count();
                    if is_first
                        && function == Arithmetic::Add
                        && dims[channel_axis] == count
                        && operand.dims()[channel_axis] == count
                    {
                        epilogue.bias = Some(operand.reshape([count])?.row_major()?);
                    } else {
                        epilogue.post_ops =
                            epilogue.post_ops.binary(BinaryOp::from(function), operand.desc());
                        epilogue.operands.push(operand);
                    }
                }
                Stage::Transpose(ref axes)
                    if MemoryDesc::row_major(&dims, dtype)?.permute(axes).is_ok() =>
                {
                    let permuted = axes.iter().map(|&axis| dims[axis]).collect();
                    epilogue.views.push((stage, std::mem::replace(&mut dims, permuted)));
                }
                Stage::Reshape { shape, allows_zero } => {
                    let reshaped = reshaped_dims(&dims, &integers(&inputs[shape])?, allows_zero)?;
                    epilogue.views.push((stage, std::mem::replace(&mut dims, reshaped)));
                }
                _ => break,
            }
            epilogue.rest = rest;
        }
        Ok(epilogue)
    }

    /// An operand for the present `dims` as one for the primitive's, with as many axes, if a view can be that.
    fn viewed_back(&self, operand: &Tensor, dims: &[usize]) -> Option<Tensor> {
        let mut dims = dims;
        if !operand.desc().broadcasts_to(dims) {
            return None;
        }
        let mut desc = operand
            .desc()
            .reshape([&vec![1; dims.len() - operand.rank()], operand.dims()].concat())
            .ok()?;
        for (stage, earlier) in self.views.iter().rev() {
            desc = match stage {
                Stage::Transpose(axes) => {
                    let mut inverse = Vec::from_iter(0..axes.len());
                    inverse.sort_by_key(|&axis| axes[axis]);
                    desc.permute(inverse).ok()?
                }
                _ => desc.broadcast(dims).ok()?.reshape(earlier).ok()?,
            };
            dims = earlier;
        }
        Some(operand.described(desc))
    }

    pub fn bias_view(&self) -> Result<Option<View<'_>>> {
        self.bias.as_ref().map(Tensor::view).transpose()
    }

    pub fn operand_views(&self) -> Result<Vec<View<'_>>> {
        self.operands.iter().map(Tensor::view).collect()
    }

    /// Applies to the primitive's `result` what it has not done.
    pub fn finish(&self, result: Tensor, inputs: &Inputs<'_>) -> Result<Tensor> {
        let stages = self.views.iter().map(|(view, _)| *view).chain(self.rest);
        apply_all(&Vec::from_iter(stages.cloned()), result, inputs)
    }
}
