//! The weight and the bias of a normalization. They are f32, whatever its input is.

use crate::autograd::graph::{Gradient, Gradients, Tensor};
use crate::autograd::tensor::Unwritten;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc, View, ViewMut};

/// Which of them an operation has. Those follow its first input, in this order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AffineInputs {
    pub has_weight: bool,
    pub has_bias: bool,
}

impl AffineInputs {
    /// Which are there, and the operation's inputs.
    pub fn gather<'a>(
        input: &'a Tensor,
        weight: Option<&'a Tensor>,
        bias: Option<&'a Tensor>,
    ) -> (AffineInputs, Vec<&'a Tensor>) {
        let affine = AffineInputs { has_weight: weight.is_some(), has_bias: bias.is_some() };
        (affine, [input].into_iter().chain(weight).chain(bias).collect())
    }

    /// Takes them out of `inputs`, after checking that they have `dims`.
    pub fn checked(self, inputs: &[&Tensor], dims: &[usize]) -> Result<ScaleShift> {
        let desc = MemoryDesc::row_major(dims, DType::F32)?;
        let input = inputs[0].dims();
        let checked = |name: &'static str, tensor: &Tensor| {
            let given = tensor.desc();
            ensure!(
                given.dims() == dims,
                ShapeMismatch,
                name,
                "dims {dims:?} for the input {input:?}",
                "{given}"
            );
            ensure!(given.dtype() == DType::F32, TypeMismatch, name, "f32 {dims:?}", "{given}");
            tensor.in_layout(&desc)?.evaluated()
        };
        let bias_index = 1 + usize::from(self.has_weight);
        Ok(ScaleShift {
            scale: self.has_weight.then(|| checked("weight", inputs[1])).transpose()?,
            shift: self.has_bias.then(|| checked("bias", inputs[bias_index])).transpose()?,
        })
    }
}

/// The weight and the bias, in row-major order.
pub(crate) struct ScaleShift {
    pub scale: Option<Tensor>,
    pub shift: Option<Tensor>,
}

impl ScaleShift {
    /// Both, as the primitives take them.
    pub fn views(&self) -> Result<[Option<View<'_>>; 2]> {
        let scale = self.scale.as_ref().map(Tensor::view).transpose()?;
        let shift = self.shift.as_ref().map(Tensor::view).transpose()?;
        Ok([scale, shift])
    }

    /// The gradients of a normalization's inputs. `write` is given those that are `needed` of the
    /// input's, which is in the layout `input`, the scale's and the shift's.
    pub fn gradients(
        &self,
        input: &MemoryDesc,
        needed: &[bool],
        write: impl FnOnce([Option<ViewMut<'_>>; 3]) -> Result<()>,
    ) -> Result<Gradients> {
        let descs = [
            Some(input),
            self.scale.as_ref().map(Tensor::desc),
            self.shift.as_ref().map(Tensor::desc),
        ];
        let mut outputs = [None, None, None];
        let mut needed = needed.iter();
        for (output, desc) in outputs.iter_mut().zip(descs) {
            if let Some(desc) = desc
                && needed.next() == Some(&true)
            {
                *output = Some(Unwritten::new(desc)?);
            }
        }
        write(outputs.each_mut().map(|output| output.as_mut().map(Unwritten::view_mut)))?;
        let of_inputs = outputs.into_iter().zip(descs).filter(|(_, desc)| desc.is_some());
        Ok(of_inputs.map(|(output, _)| Some(Gradient::Whole(output?.finish()))).collect())
    }
}
