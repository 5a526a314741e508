//! Rotary embeddings.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::rotary::Rotation;

use super::along::{computed, ordered_like};
use crate::autograd::apply::apply;
use crate::autograd::axes::axis;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// Rotary position embedding: turns pairs of features along the last axis by the angles whose `cos` and
    /// `sin` are given. Those have a value for each pair, and broadcast over the other axes. Features beyond
    /// the pairs stay as they are.
    ///
    /// A pair is neighbours if `interleaved`, as in GPT-J. Otherwise it is from the two halves, as in Llama.
    /// [`RotaryEmbedding`](crate::nn::RotaryEmbedding) makes the angles.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let turned = Tensor::new([1.0, 2.0, 7.0])?.rotary(&Tensor::new([0.0])?, &Tensor::new([1.0])?, true)?;
    /// assert_eq!(turned.to_values()?, [-2.0, 1.0, 7.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn rotary(&self, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
        self.turn_pairs(cos, sin, interleaved).map_err(|error| error.during("rotary"))
    }

    fn turn_pairs(&self, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
        let (len, pairs) = (self.size(axis(-1))?, cos.size(axis(-1))?);
        let [dims, angles, sines] = [self.dims(), cos.dims(), sin.dims()];
        ensure!(
            (1..=len / 2).contains(&pairs)
                && angles == sines
                && cos.desc().broadcasts_to(&[&dims[..dims.len() - 1], &[pairs]].concat()),
            ShapeMismatch,
            "cos and sin",
            "equal dims, with an angle for each pair of {dims:?}",
            "{angles:?} and {sines:?}"
        );
        self.dtype().check_float("input")?;
        let [cos, sin] = [cos.to_dtype(DType::F32)?, sin.to_dtype(DType::F32)?];
        apply(Rotate { interleaved, sign: 1.0 }, &[&self.to_dtype(DType::F32)?, &cos, &sin])?
            .to_dtype(self.dtype())
    }
}

/// Its inputs are the features, the cosines and the sines, in f32.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotate {
    pub interleaved: bool,
    /// -1 turns the other way.
    pub sign: f32,
}

impl Rotate {
    /// The first and the second member of each pair.
    fn members(self, features: &Tensor, pairs: usize) -> Result<[Tensor; 2]> {
        let (second, step) = if self.interleaved { (1, 2) } else { (pairs, 1) };
        let from = |start| features.slice_step(axis(-1), start..=start + (pairs - 1) * step, step);
        Ok([from(0)?, from(second)?])
    }
}

impl Op for Rotate {
    type Saved = Vec<Tensor>;

    fn name(&self) -> &'static str {
        "rotary"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let (dims, last) = (inputs[0].dims(), inputs[0].rank() - 1);
        let outer = Vec::from_iter(
            inputs[0].desc().dense_unblocked()?.order().filter(|&axis| axis != last),
        );
        let desc = MemoryDesc::ordered(dims, DType::F32, outer.iter().copied().chain([last]), &[])?;

        // The kernel repeats the tables along the axes outside and inside those that they have.
        let mut table_dims = [&vec![1; dims.len() - inputs[1].rank()], inputs[1].dims()].concat();
        let is_shared = |axis: &&usize| table_dims[**axis] == 1;
        let end = outer.len() - outer.iter().rev().take_while(is_shared).count();
        let start = outer[..end].iter().take_while(is_shared).count();
        outer[start..end].iter().for_each(|&axis| table_dims[axis] = dims[axis]);
        let layout = ordered_like(&desc, &table_dims, DType::F32)?;
        let table = |table: &Tensor| {
            table.redescribed(|own| own.broadcast(&table_dims))?.in_layout(&layout)
        };

        let [source, cos, sin] =
            [inputs[0].in_layout(&desc)?, table(inputs[1])?, table(inputs[2])?];
        let (from, tables, cpu) =
            (source.memory()?, [cos.memory()?, sin.memory()?], crate::isa::cpu(None)?);
        let kernel = Rotation {
            len: dims[last],
            pairs: table_dims[last],
            repeats: outer[end..].iter().map(|&axis| dims[axis]).product(),
            is_interleaved: self.interleaved,
            sign: self.sign,
        };
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            let len = layout.element_count();
            kernel.run(cpu, from, tables.map(|table| &table[..len]), dst, resources)
        })?;
        // Only the angles' gradients need the features.
        let needs_features = inputs[1].requires_grad() || inputs[2].requires_grad();
        let saved = [inputs[1], inputs[2]].into_iter().chain(needs_features.then_some(inputs[0]));
        Ok((vec![result], saved.cloned().collect()))
    }

    fn backward(&self, saved: &Vec<Tensor>, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            if input == 0 {
                return apply(
                    Rotate { sign: -self.sign, ..*self },
                    &[step.gradient(), &saved[0], &saved[1]],
                );
            }
            let pairs = saved[0].size(axis(-1))?;
            let ([x, y], [dx, dy]) =
                (self.members(&saved[2], pairs)?, self.members(step.gradient(), pairs)?);
            let terms =
                if input == 1 { x * dx + (y * dy)? } else { (x * dy - (y * dx)?)? * self.sign };
            terms?.sum_to(step.input_dims(input))
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
