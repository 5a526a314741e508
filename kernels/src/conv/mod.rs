//! Convolution kernels. A deconvolution uses them with its passes relabelled.
//!
//! Activations are dense and channels-last. A kernel *reads* one tensor and *writes* another, and
//! its weights have the logical shape `[group, written channel, read channel, taps]`. For a weight
//! gradient, "read" means the convolution's input and "written" its output.

mod blocks;
mod dense;
mod depthwise;
pub(crate) mod geometry;
mod gradient;
mod grid;
mod winograd;

use std::fmt::Debug;

use crate::epilogue::Epilogue;
use crate::{Cpu, Kind, Resources, ScratchSize, Slice, SliceMut};
use geometry::Sides;
pub use geometry::{Axis, Direction, Geometry};
pub use gradient::{BiasSource, GradientCall, GradientKernel};

/// How a kernel wants its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightsLayout {
    /// `[group / 16][taps][16 groups]`, for one channel a group.
    GroupLines,
    /// `[read channel][taps][group][written channel]`.
    ChannelsLast,
    /// `[group][written channel / 16][taps][read channel][16 written channels]`.
    Panels {
        /// Whether each two read channels are side by side, innermost.
        pairs: bool,
    },
    /// `[group][written channel][taps][read channel]`, for a few written channels.
    Rows,
}

/// How to multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Whichever is faster.
    Auto,
    /// Every product of the definition.
    Direct,
    /// Winograd's F(4x4, 3x3).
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
    pub kind: Kind,
    /// The kernels that may take it.
    pub algorithm: Algorithm,
    /// How many calls go through the tensor that is read, and the one that is written. It tells how
    /// far from the caches they are, and changes no result.
    pub calls: [usize; 2],
}

impl Problem {
    /// The channels of a group that are read, and that are written.
    fn group_channels(&self) -> (usize, usize) {
        match self.direction {
            Direction::Forward => (self.geometry.inputs, self.geometry.outputs),
            Direction::Backward => (self.geometry.outputs, self.geometry.inputs),
        }
    }

    /// The elements of the whole tensors that are read and written.
    fn whole_lens(&self) -> [usize; 2] {
        let Sides { read, written } = self.direction.sides(&self.geometry);
        [read.len().saturating_mul(self.calls[0]), written.len().saturating_mul(self.calls[1])]
    }

    /// The geometry of a call with `batch` images.
    fn with_batch(&self, batch: usize) -> Geometry {
        assert!(batch <= self.geometry.batch);
        Geometry { batch, ..self.geometry }
    }

    /// Panics unless the activations of `call` are long enough and the input has the right type.
    fn check(&self, call: &DataCall<'_>) -> (Geometry, Sides) {
        let geometry = self.with_batch(call.batch);
        let sides = self.direction.sides(&geometry);
        assert!(call.input.kind() == self.kind && call.input.len() >= sides.read.len());
        assert!(call.output.as_slice().len() >= sides.written.len());
        (geometry, sides)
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

/// A family of kernels.
pub struct Candidate<K> {
    /// Its name in logs.
    pub name: &'static str,
    build: fn(&Problem) -> Offer<K>,
}

impl<K> Candidate<K> {
    /// Tunes the kernel to `problem`.
    pub fn offer(&self, problem: &Problem) -> Offer<K> {
        problem.geometry.validate();
        match (problem.algorithm, self.name == WINOGRAD) {
            (Algorithm::Direct, true) => Err("the direct algorithm was asked for"),
            (Algorithm::Winograd, false) => Err("Winograd was asked for"),
            _ => (self.build)(problem),
        }
    }
}

/// The name of the kernels that use [`Algorithm::Winograd`].
pub const WINOGRAD: &str = "winograd";

/// The kernels for forward and backward-data passes, the most specialized first.
pub static DATA_KERNELS: &[Candidate<Box<dyn DataKernel>>] = &[
    Candidate { name: "depthwise", build: depthwise::Sliding::offer },
    Candidate { name: "depthwise_packed", build: depthwise::Packed::offer },
    Candidate { name: WINOGRAD, build: winograd::Winograd::offer },
    Candidate { name: "dense", build: dense::Dense::offer },
];

/// The kernels for weight gradients, the most specialized first.
pub static GRADIENT_KERNELS: &[Candidate<GradientKernel>] = &[
    Candidate { name: "depthwise", build: depthwise::SlidingGradient::offer },
    Candidate { name: "depthwise_packed", build: depthwise::PackedGradient::offer },
    Candidate { name: WINOGRAD, build: winograd::WinogradGradient::offer },
    Candidate { name: "dense", build: dense::DenseGradient::offer },
];
