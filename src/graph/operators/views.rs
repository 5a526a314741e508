//! Reshapes and transposes in a row, with at most one copy at the end.
//!
//! A reshape cannot be a view if it joins axes that do not continue each other in memory. Here such an axis keeps its
//! *factors*, each with its stride, so that a later reshape can take them apart again. A copy that is needed after all
//! keeps the order of the axes in memory: a shuffle of channels-last images stays channels-last.

use std::cmp::Reverse;

use crate::memory::{MAX_RANK, MemoryDesc};
use crate::primitive::reorder;
use crate::{Result, Tensor};

#[derive(Clone, Copy)]
struct Factor {
    size: usize,
    stride: usize,
}

/// A tensor that has elements, and no blocks.
pub(super) struct Factored<'a> {
    tensor: &'a Tensor,
    /// The factors of each axis, outermost first. None has size 1.
    axes: Vec<Vec<Factor>>,
}

impl<'a> Factored<'a> {
    pub fn new(tensor: &'a Tensor) -> Option<Factored<'a>> {
        let desc = tensor.desc();
        let factors = |(&size, &stride): (&usize, &usize)| {
            Vec::from_iter((size > 1).then_some(Factor { size, stride }))
        };
        let suits = !desc.is_blocked() && desc.element_count() > 0;
        suits.then(|| Factored {
            tensor,
            axes: desc.dims().iter().zip(desc.strides()).map(factors).collect(),
        })
    }

    pub fn dims(&self) -> Vec<usize> {
        self.axes.iter().map(|factors| factors.iter().map(|factor| factor.size).product()).collect()
    }

    /// `None` if `order` is no permutation.
    pub fn transposed(&self, order: &[usize]) -> Option<Factored<'a>> {
        let is_permutation =
            order.len() == self.axes.len() && (0..order.len()).all(|axis| order.contains(&axis));
        is_permutation.then(|| Factored {
            axes: order.iter().map(|&axis| self.axes[axis].clone()).collect(),
            ..*self
        })
    }

    /// `None` if an axis of `dims` would end inside a factor that it does not divide.
    pub fn reshaped(&self, dims: &[usize]) -> Option<Factored<'a>> {
        let mut factors = self.axes.concat();
        factors.dedup_by(|inner, outer| {
            let continues = outer.stride == inner.size * inner.stride;
            if continues {
                *outer = Factor { size: outer.size * inner.size, stride: inner.stride };
            }
            continues
        });
        let mut axes = vec![Vec::new(); dims.len()];
        for (own, &size) in axes.iter_mut().zip(dims).rev() {
            let mut left = size;
            while left != 1 {
                let Factor { size, stride } = factors.pop()?;
                let taken = size.min(left);
                if taken == 0 || !size.max(left).is_multiple_of(taken) {
                    return None;
                }
                own.insert(0, Factor { size: taken, stride });
                factors.extend(
                    (taken < size).then_some(Factor { size: size / taken, stride: stride * taken }),
                );
                left /= taken;
            }
        }
        let count = axes.iter().map(Vec::len).sum::<usize>();
        (factors.is_empty() && count.max(dims.len()) <= MAX_RANK)
            .then_some(Factored { axes, ..*self })
    }

    pub fn finish(&self) -> Result<Tensor> {
        let given = self.tensor.desc();
        let dims = self.dims();
        let mut order = Vec::from_iter(0..dims.len());
        // An axis of size 1 goes with the one after it, and a repeated one says nothing about a good order.
        let mut strides = vec![0; dims.len()];
        let mut outside = 1;
        for (stride, factors) in strides.iter_mut().zip(&self.axes).rev() {
            *stride = factors.iter().map(|factor| factor.stride).min().unwrap_or(outside);
            outside = factors.first().map_or(outside, |factor| factor.size * factor.stride);
        }
        if self.axes.iter().all(|factors| factors.len() <= 1) {
            return Ok(self.tensor.described(MemoryDesc::strided(
                dims,
                given.dtype(),
                strides,
                given.offset(),
            )?));
        } else if !given.overlaps() {
            order.sort_by_key(|&axis| Reverse(strides[axis]));
        }
        let (sizes, strides): (Vec<usize>, Vec<usize>) =
            self.axes.iter().flatten().map(|factor| (factor.size, factor.stride)).unzip();
        let from = MemoryDesc::strided(&sizes, given.dtype(), strides, given.offset())?;
        let desc = MemoryDesc::ordered(&dims, given.dtype(), order.into_iter(), &[])?;
        let to = desc.reshape(&sizes)?;
        Tensor::written(&desc, |dst| {
            reorder(self.tensor.view()?.with_desc(&from)?, dst.with_desc(&to)?)
        })
    }
}
