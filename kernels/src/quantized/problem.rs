//! What a quantized layer is asked, and which kernel takes it.

use super::dense::Dense;
use super::depthwise::Depthwise;
use super::output::Output;
use super::weights::{Format, PackedWeights, PlainWeights};
use super::widening::Widening;
use crate::conv::{Direction, Geometry, Shapes};
use crate::cpu::tuning;
use crate::epilogue::Epilogue;
use crate::gemm::BatchAxis;
use crate::micro::integer::IntegerKernel;
use crate::{Cpu, DataType, Resources, ScratchSize, Slice, SliceMut};

/// How the activations meet the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// They are bytes, and the sums are integers.
    Integers,
    /// They are floats, which are rounded to bytes with a scale for each row. Only for products.
    RoundedRows,
    /// They are floats, and the weights are widened. Only for products.
    Floats,
}

/// What a layer is built for. Activations are dense and channels-last.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// The instruction set.
    pub cpu: Cpu,
    /// The shape. That of a product may have sizes of 0.
    pub geometry: Geometry,
    /// [`Direction::Backward`] for a deconvolution.
    pub direction: Direction,
    /// How it multiplies.
    pub arithmetic: Arithmetic,
    /// The type of the source.
    pub dtype: DataType,
    /// The number of sets of weights.
    pub matrices: usize,
}

impl Problem {
    pub(super) fn shapes(&self) -> Shapes {
        self.geometry.shapes(self.direction)
    }

    /// The channels that a group reads.
    pub(super) fn inputs(&self) -> usize {
        if self.direction == Direction::Forward {
            self.geometry.inputs
        } else {
            self.geometry.outputs
        }
    }

    /// The channels that a group writes.
    pub(super) fn outputs(&self) -> usize {
        if self.direction == Direction::Forward {
            self.geometry.outputs
        } else {
            self.geometry.inputs
        }
    }

    /// The tiles of a dense layer. The choice depends on the weights alone, as they are packed for it.
    pub(super) fn integer_kernel(&self) -> &'static IntegerKernel {
        let kernel = &self.cpu.kernels().integer;
        let is_narrow = self.geometry.groups == 1 && self.outputs() <= tuning::BYTE_DOT_MAX_COLUMNS;
        let is_deep = self.inputs().saturating_mul(self.geometry.taps())
            >= tuning::BYTE_DOT_SUM_STEPS * kernel.k_group * self.outputs();
        kernel
            .dots
            .filter(|dots| is_narrow && is_deep && 2 * self.inputs() >= dots.k_group)
            .unwrap_or(kernel)
    }

    /// What the integer tiles' operand has more than a byte of the source. Floats are rounded to signed bytes.
    pub(super) fn operand_offset(&self) -> i32 {
        match (self.dtype == DataType::U8, self.cpu.kernels().integer.is_signed) {
            (true, true) => -128,
            (false, false) => 128,
            _ => 0,
        }
    }

    /// Whether each pixel of the destination reads just its own of the source.
    pub(super) fn is_pointwise(&self) -> bool {
        self.geometry.axes.iter().all(|axis| {
            (axis.kernel, axis.stride, axis.padding) == (1, 1, 0) && axis.input == axis.output
        })
    }
}

/// The operands of an execution.
pub struct Call<'a> {
    /// The axes along which there are several products. They step through the elements of `src`, and through the
    /// numbers of the sets of weights. The results follow one another.
    pub batch: &'a [BatchAxis],
    /// The activations to read.
    pub src: Slice<'a>,
    /// What 1 stands for in them.
    pub src_scale: f32,
    /// One, or one for each channel. They are within the range of the source's type.
    pub src_zero_points: &'a [i32],
    /// From [`Layer::pack`].
    pub weights: &'a PackedWeights,
    /// Its addend, if it has one, is a bias of any type.
    pub epilogue: Epilogue<'a>,
    /// The activations to write.
    pub dst: SliceMut<'a>,
    /// One, or one for each channel.
    pub dst_scales: &'a [f32],
    /// Likewise.
    pub dst_zero_points: &'a [i32],
}

/// What the kernels read.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub batch: &'a [BatchAxis],
    pub products: usize,
    pub src: Slice<'a>,
    pub zero_points: &'a [i32],
    pub weights: &'a PackedWeights,
}

#[derive(Debug)]
enum Kernel {
    Dense(Dense),
    Depthwise(Depthwise),
    Widening(Widening),
}

/// A kernel that is tuned to one problem.
#[derive(Debug)]
pub struct Layer {
    problem: Problem,
    kernel: Kernel,
}

impl Layer {
    /// Chooses the kernel.
    pub fn new(problem: Problem) -> Layer {
        let is_product = problem.is_pointwise() && problem.geometry.groups == 1;
        if !is_product {
            problem.geometry.validate();
        }
        assert!(is_product || problem.arithmetic == Arithmetic::Integers && problem.matrices == 1);
        let kernel = match problem.arithmetic {
            Arithmetic::Floats => Kernel::Widening(Widening::new(problem)),
            _ if Depthwise::suits(&problem) => Kernel::Depthwise(Depthwise::new(problem)),
            _ => Kernel::Dense(Dense::new(problem)),
        };
        Layer { problem, kernel }
    }

    /// The kernel's name in logs.
    pub fn name(&self) -> &'static str {
        match self.kernel {
            Kernel::Dense(_) => "int8",
            Kernel::Depthwise(_) => "int8_depthwise",
            Kernel::Widening(_) => "int8_weights",
        }
    }

    /// The scratch that [`run`](Self::run) needs.
    pub fn scratch(&self) -> ScratchSize {
        match &self.kernel {
            Kernel::Dense(kernel) => kernel.scratch(),
            Kernel::Depthwise(kernel) => kernel.scratch(),
            Kernel::Widening(kernel) => kernel.scratch(),
        }
    }

    fn format(&self) -> Format {
        let panels = match &self.kernel {
            Kernel::Dense(kernel) => Some(kernel.panels),
            Kernel::Depthwise(_) => None,
            Kernel::Widening(kernel) => Some(kernel.panels),
        };
        Format::new(&self.problem, panels)
    }

    /// Brings weights into the kernel's layout, unless memory runs out.
    pub fn pack(&self, weights: &PlainWeights<'_>) -> Option<PackedWeights> {
        assert!(weights.k_groups == 1 || self.problem.arithmetic == Arithmetic::Floats);
        PackedWeights::new(self.format(), weights)
    }

    /// Whether `weights` are as [`pack`](Self::pack) makes them. That depends on no size of the activations.
    pub fn accepts(&self, weights: &PackedWeights) -> bool {
        weights.format == self.format()
    }

    /// Computes the destination.
    pub fn run(&self, call: Call<'_>, resources: &mut Resources<'_>) {
        let Call { batch, src, src_zero_points: zero_points, weights, .. } = call;
        let products = batch.iter().fold(1, |count, axis| axis.count.saturating_mul(count));
        let len = self.problem.shapes().dst.len().saturating_mul(products);
        assert!(
            self.accepts(weights) && src.dtype() == self.problem.dtype && len <= call.dst.len()
        );
        if len == 0 {
            return;
        }
        let inputs = Inputs { batch, products, src, zero_points, weights };
        let output = &Output::new(self.problem.cpu, call);
        match &self.kernel {
            Kernel::Dense(kernel) => kernel.run(inputs, output, resources),
            Kernel::Depthwise(kernel) => kernel.run(inputs, output, resources),
            Kernel::Widening(kernel) => kernel.run(inputs, output, resources),
        }
    }
}
