//! What a convolution kernel is asked, and what it answers.

use std::fmt::Debug;

use super::geometry::{Direction, Geometry, Shapes};
use crate::epilogue::Epilogue;
use crate::format::Image;
use crate::{ChannelLayout, Cpu, DataType, Resources, ScratchSize, Slice, SliceMut};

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
    /// That of the tensor that is read, or of a weight gradient's input.
    pub src_layout: ChannelLayout,
    /// That of the other. A data pass may leave anything in the padding of its last block.
    pub dst_layout: ChannelLayout,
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
        self.shapes_of(self.geometry.batch)
    }

    /// Those of a call with `batch` images.
    pub(super) fn shapes_of(&self, batch: usize) -> Shapes {
        let Shapes { src, dst } = self.with_batch(batch).shapes(self.direction);
        let lay_out = |image: Image, layout| Image::new(batch, image.size, image.channels, layout);
        Shapes { src: lay_out(src, self.src_layout), dst: lay_out(dst, self.dst_layout) }
    }

    pub(super) fn is_channels_last(&self) -> bool {
        self.src_layout == ChannelLayout::Last && self.dst_layout == ChannelLayout::Last
    }

    pub(super) fn is_channels_first(&self) -> bool {
        self.src_layout == ChannelLayout::First && self.dst_layout == ChannelLayout::First
    }

    /// Declines a side whose vectors cannot run along its channels.
    pub(super) fn check_not_channels_first(&self) -> Offer<()> {
        match self.src_layout == ChannelLayout::First || self.dst_layout == ChannelLayout::First {
            true => Err("the activations are channels-first"),
            false => Ok(()),
        }
    }

    /// The best instruction set whose vectors each lie in one block of channels, on both sides.
    pub(super) fn cpu_for_blocks(&self) -> Offer<Cpu> {
        let blocks =
            [self.src_layout, self.dst_layout].into_iter().filter_map(ChannelLayout::block);
        let block = blocks.min().unwrap_or(usize::MAX);
        Cpu::available()
            .find(|cpu| self.cpu.features().contains(cpu.features()) && cpu.lanes() <= block)
            .ok_or("a block of channels does not fill a vector")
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
        let shapes = self.shapes_of(call.batch);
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
