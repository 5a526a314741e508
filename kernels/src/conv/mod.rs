//! Convolution kernels. A deconvolution uses them with its passes relabelled.
//!
//! Activations are dense. Every kernel but `channels_first` takes them channels-last, and most take
//! blocks of channels too. A kernel reads a *source* and writes a *destination*, and
//! its weights have the logical shape `[group, destination channel, source channel, taps]`. For a weight
//! gradient the source is the convolution's input, and the destination is its output, which is only read.

mod blocks;
mod dense;
mod depthwise;
mod geometry;
mod gradient;
mod grid;
mod matrix;
mod phase;
mod problem;
mod winograd;

pub use crate::format::Axis;
use Algorithm::{Direct, Winograd};
pub(crate) use geometry::Shapes;
pub use geometry::{Direction, Geometry};
pub use gradient::{BiasSource, GradientCall, GradientKernel};
pub(crate) use grid::{Grid, PixelBox};
pub use phase::{OutputRun, Phase, Progression};
pub(crate) use phase::{choose_phases, phase_choices};
pub use problem::{Algorithm, DataCall, DataKernel, Offer, Problem, WeightsLayout};

/// A family of kernels.
pub struct Candidate<K> {
    /// Its name in logs.
    pub name: &'static str,
    /// Whether it is Winograd's or a direct one.
    pub algorithm: Algorithm,
    build: fn(&Problem) -> Offer<K>,
}

impl<K> Candidate<K> {
    /// Tunes the kernel to `problem`.
    pub fn offer(&self, problem: &Problem) -> Offer<K> {
        problem.geometry.validate();
        match (problem.algorithm, self.algorithm) {
            (Direct, Winograd) => Err("the direct algorithm was asked for"),
            (Winograd, Direct) => Err("Winograd was asked for"),
            _ => (self.build)(problem),
        }
    }
}

/// The name of the kernels that use [`Algorithm::Winograd`].
pub const WINOGRAD: &str = "winograd";

/// The kernels for forward and backward-data passes, the most specialized first.
pub static DATA_KERNELS: &[Candidate<Box<dyn DataKernel>>] = &[
    Candidate { name: "depthwise", algorithm: Direct, build: depthwise::Sliding::offer },
    Candidate { name: "depthwise_masked", algorithm: Direct, build: depthwise::FewChannels::offer },
    Candidate { name: "depthwise_flat", algorithm: Direct, build: depthwise::Flat::offer },
    Candidate { name: "depthwise_packed", algorithm: Direct, build: depthwise::Packed::offer },
    Candidate { name: WINOGRAD, algorithm: Winograd, build: winograd::WinogradConv::offer },
    Candidate { name: "channels_first", algorithm: Direct, build: dense::ChannelsFirst::offer },
    Candidate { name: "few_pixels", algorithm: Direct, build: dense::FewPixels::offer },
    Candidate { name: "dense", algorithm: Direct, build: dense::Dense::offer },
];

/// The kernels for weight gradients, the most specialized first.
pub static GRADIENT_KERNELS: &[Candidate<GradientKernel>] = &[
    Candidate { name: "depthwise", algorithm: Direct, build: depthwise::SlidingGradient::offer },
    Candidate {
        name: "depthwise_masked",
        algorithm: Direct,
        build: depthwise::FewChannels::offer_gradient,
    },
    Candidate { name: "depthwise_flat", algorithm: Direct, build: depthwise::FlatGradient::offer },
    Candidate {
        name: "depthwise_packed",
        algorithm: Direct,
        build: depthwise::PackedGradient::offer,
    },
    Candidate { name: WINOGRAD, algorithm: Winograd, build: winograd::WinogradGradient::offer },
    Candidate { name: "dense", algorithm: Direct, build: dense::DenseGradient::offer },
];
