//! What a convolution kernel is asked, and what it answers.

use std::fmt::Debug;

use super::geometry::{Direction, Geometry, Shapes};
use crate::epilogue::Epilogue;
use crate::{Cpu, DataType, Resources, ScratchSize, Slice, SliceMut};

/// How a kernel wants its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightsLayout {
    /// `[group / 16][taps][16 groups]`, for one channel a group.
    GroupLines,
    /// `[source channel][taps][group][destination channel]`.
    ChannelsLast,
    /// `[group][destination channel / 16][taps][source channel][16 destination channels]`.
    Panels {
        /// How many source channels are side by side, innermost: see [`crate::gemm::k_group`].
        k_group: usize,
    },
    /// `[group][destination channel][taps][source channel]`, for a few destination channels.
    Rows,
}

/// How to multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Whichever is faster.
    Auto,
    /// Every product of the definition.
    Direct,
    /// Winograd's, along the height, the width or both.
    Winograd,
}

/// What a kernel is built for.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// The instruction set.
    pub cpu: Cpu,
    /// The shape. A call may bring fewer images than its batch.
    pub geometry: Geometry,
    /// [`Direction::Forward`] for a weight gradient.
    pub direction: Direction,
    /// The type of both inputs.
    pub dtype: DataType,
    /// The kernels that may take it.
    pub algorithm: Algorithm,
    /// How many calls go through the whole source. It tells how far from the caches that is, and
    /// changes no result.
    pub src_calls: usize,
    /// Likewise for the destination.
    pub dst_calls: usize,
}

impl Problem {
    /// The channels that a group reads.
    pub(super) fn group_src_channels(&self) -> usize {
        match self.direction {
            Direction::Forward => self.geometry.inputs,
            Direction::Backward => self.geometry.outputs,
        }
    }

    /// The channels that a group writes.
    pub(super) fn group_dst_channels(&self) -> usize {
        match self.direction {
            Direction::Forward => self.geometry.outputs,
            Direction::Backward => self.geometry.inputs,
        }
    }

    /// The shapes of a call with the whole batch.
    pub(super) fn shapes(&self) -> Shapes {
        self.geometry.shapes(self.direction)
    }

    /// The elements that all the calls read.
    pub(super) fn whole_src_len(&self) -> usize {
        self.shapes().src.len().saturating_mul(self.src_calls)
    }

    /// The elements that all the calls write.
    pub(super) fn whole_dst_len(&self) -> usize {
        self.shapes().dst.len().saturating_mul(self.dst_calls)
    }

    /// The geometry of a call with `batch` images.
    pub(super) fn with_batch(&self, batch: usize) -> Geometry {
        assert!(batch <= self.geometry.batch);
        Geometry { batch, ..self.geometry }
    }

    /// The shapes of `call`. Panics unless its activations hold them and its input has the right type.
    pub(super) fn check(&self, call: &DataCall<'_>) -> Shapes {
        let shapes = self.with_batch(call.batch).shapes(self.direction);
        assert!(call.input.dtype() == self.dtype && call.input.len() >= shapes.src.len());
        assert!(call.output.len() >= shapes.dst.len());
        shapes
    }
}

/// The operands of a forward or backward-data pass.
pub struct DataCall<'a> {
    /// The number of images.
    pub batch: usize,
    /// The activations to read.
    pub input: Slice<'a>,
    /// The weights, in the kernel's layout.
    pub weights: Slice<'a>,
    /// What [`DataKernel::prepare`] made of them, or nothing.
    pub prepared: &'a [f32],
    /// The activations to write.
    pub output: SliceMut<'a>,
    /// Rows are pixels and columns are channels.
    pub epilogue: Epilogue<'a>,
}

/// A kernel for a forward or backward-data pass, tuned to one problem.
pub trait DataKernel: Debug + Send + Sync {
    /// The layout of [`DataCall::weights`].
    fn weights_layout(&self) -> WeightsLayout;
    /// The scratch that `run` needs.
    fn scratch(&self) -> ScratchSize;
    /// The length of what `prepare` makes; 0 if there is no work to save that way.
    fn prepared_len(&self) -> usize {
        0
    }
    /// Does ahead of time what `run` would do to the weights.
    fn prepare(&self, _weights: Slice<'_>, _prepared: &mut [f32]) {}
    /// Computes the pass.
    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>);
}

/// A kernel, or the reason why it does not suit the problem.
pub type Offer<K> = Result<K, &'static str>;
