//! Convolution kernels. A deconvolution uses them with its passes relabelled.
//!
//! Activations are dense and channels-last. A kernel *reads* one tensor and *writes* another, and
//! its weights have the logical shape `[group, written channel, read channel, taps]`. For a weight
//! gradient, "read" means the convolution's input and "written" its output.

mod depthwise;
mod geometry;
mod gradient;
mod grid;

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
}

impl Problem {
    /// The channels of a group that are read, and that are written.
    fn group_channels(&self) -> (usize, usize) {
        match self.direction {
            Direction::Forward => (self.geometry.inputs, self.geometry.outputs),
            Direction::Backward => (self.geometry.outputs, self.geometry.inputs),
        }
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
        (self.build)(problem)
    }
}

/// The kernels for forward and backward-data passes, the most specialized first.
pub static DATA_KERNELS: &[Candidate<Box<dyn DataKernel>>] = &[
    Candidate { name: "depthwise", build: depthwise::Sliding::offer },
    Candidate { name: "depthwise_packed", build: depthwise::Packed::offer },
];

/// The kernels for weight gradients, the most specialized first.
pub static GRADIENT_KERNELS: &[Candidate<GradientKernel>] = &[
    Candidate { name: "depthwise", build: depthwise::SlidingGradient::offer },
    Candidate { name: "depthwise_packed", build: depthwise::PackedGradient::offer },
];
