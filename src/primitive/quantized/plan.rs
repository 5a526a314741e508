//! The public plan, and the weights that it prepares.

use std::fmt;
use std::sync::Arc;

use anydnn_kernels::Slice;
use anydnn_kernels::quantized::{PackedWeights, PlainWeights};

use super::Quantization;
use super::engine::{Engine, QuantizedOperands, QuantizedProblem, check_sum};
use super::layer::QuantizedLayer;
use crate::error::{Error, Result, ensure, error};
use crate::memory::{MemoryDesc, Storage, View, ViewMut};
use crate::primitive::common::layer::LayerArguments;
use crate::primitive::plan::{self, Extras, Plan, PlanInfo, Request};
use crate::primitive::reorder;

/// How a [`QuantizedPlan`] multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulation {
    /// Bytes by bytes, exactly, into i32. A linear layer or a matmul also takes a source of floats, and rounds each of its
    /// rows to i8 with a scale of its own.
    Integer,
    /// Floats by weights that are widened in registers, into f32. It is for linear layers and matmuls, and only here can
    /// the weights have scales for groups along the sum.
    Float,
}

/// A forward pass whose weights are i8 or u8. The builders of [`Conv`](crate::primitive::Conv),
/// [`Linear`](crate::primitive::Linear) and [`Matmul`](crate::primitive::Matmul) make one with `plan_quantized`.
///
/// It computes `post_ops(src × weights + bias)` on the numbers that the integers stand for, and quantizes that for the
/// destination. Padding stands for zero. The destination is f32 by default, or has the type of a source of floats. An
/// i32 one is exact if there are no scales, bias, post-ops or zero point of its own.
///
/// The source has one scale. Its zero points, and the destination's scales and zero points, may go by the channel.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::{Linear, Quantization, Accumulation};
///
/// let builder = Linear::new([1, 2], [2, 2]).forward().dtype(DType::U8).output_dtype(DType::I8);
/// let plan = builder.plan_quantized(Accumulation::Integer)?;
/// let desc = MemoryDesc::row_major([2, 2], DType::I8)?;
/// let scales = Quantization::default().with_scales([2], [1.0, 0.5]);
/// let weights = plan.prepare(View::from_integers(&desc, &[1i8, 2, 3, -4])?, &scales)?;
///
/// // The source stands for 1 and 4.
/// let src = (View::from_integers(plan.src_desc(), &[12u8, 18])?, &Quantization::new(0.5, 10));
/// let mut dst = [0i8; 2];
/// plan.execute(src, &weights, None, (ViewMut::from_integers(plan.dst_desc(), &mut dst)?, &Quantization::new(0.25, 0)))?;
/// assert_eq!(dst, [36, -26]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantizedPlan {
    plan: Arc<Plan>,
}

/// Weights with their scales and zero points, packed by [`QuantizedPlan::prepare`]. They serve every plan of the same
/// layer, [`Accumulation`] and instruction set, whatever the size of its input. Clones share them.
#[derive(Clone)]
pub struct QuantizedWeights(Arc<PackedWeights>);

impl QuantizedWeights {
    /// The memory that they take.
    pub fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }
}

impl fmt::Debug for QuantizedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QuantizedWeights({} bytes)", self.size_bytes())
    }
}

impl QuantizedPlan {
    pub(in crate::primitive) fn new(
        layer: QuantizedLayer,
        accumulation: Accumulation,
        request: Request,
    ) -> Result<QuantizedPlan> {
        Ok(QuantizedPlan { plan: plan::plan(QuantizedProblem { layer, accumulation }, request)? })
    }

    /// The layout of the source. *Any* is channels-last or row-major, and others are reordered inside.
    pub fn src_desc(&self) -> &MemoryDesc {
        LayerArguments::of(&self.plan).src.desc()
    }

    /// The layout of the bias, if the plan has one.
    pub fn bias_desc(&self) -> Option<&MemoryDesc> {
        LayerArguments::of(&self.plan).bias.desc_if_planned()
    }

    /// The layout of the destination.
    pub fn dst_desc(&self) -> &MemoryDesc {
        LayerArguments::of(&self.plan).dst.desc()
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.plan.info
    }

    /// Packs a copy of `weights`, which are i8 or u8 in any layout. Their scales and zero points may differ between
    /// output channels, and between the matrices of a batch.
    pub fn prepare(
        &self,
        weights: View<'_>,
        quantization: &Quantization,
    ) -> Result<QuantizedWeights> {
        self.pack(weights, quantization).map_err(|error| error.during(self.plan.name))
    }

    fn pack(&self, weights: View<'_>, quantization: &Quantization) -> Result<QuantizedWeights> {
        let Engine { shape, kernel, accumulation, .. } = self.plan.kernel();
        let given = weights.desc;
        let dtype = given.dtype();
        let Some(range) = dtype.byte_range() else {
            return Err(error!(TypeMismatch, "weights", "i8 or u8", "{given}"));
        };
        let plain = shape.weights.with_dtype(dtype);
        let lacks_group_axis = shape.has_images
            && plain
                .without_groups()
                .is_ok_and(|flat| plain.rank() > shape.src.len() && flat.dims() == given.dims());
        let dims = plain.dims();
        ensure!(
            lacks_group_axis || given.dims() == dims,
            ShapeMismatch,
            "weights",
            "dims {dims:?}",
            "{given}"
        );
        let about = |error: Error| error.about("weights");
        quantization
            .check(given.dims(), false)
            .and_then(|()| quantization.check_zero_points(dtype))
            .map_err(about)?;

        let Quantization { scales, zero_points } = quantization;
        let mut counts = given.dims().to_vec();
        let summed = Vec::from_iter(
            shape.summed_axes.iter().map(|axis| axis - usize::from(lacks_group_axis)),
        );
        summed.iter().for_each(|&axis| counts[axis] = 1);
        let k_axis = summed[0];
        if *accumulation == Accumulation::Float {
            counts[k_axis] = scales.count(k_axis).max(zero_points.count(k_axis)).max(1);
        } else {
            let distance =
                |point: &i32| point.abs_diff(*range.start()).max(point.abs_diff(*range.end()));
            check_sum(
                shape.terms(),
                quantization.zero_points().iter().map(distance).max().unwrap_or(1) as usize,
            )?;
        }
        let k_groups = counts[k_axis];
        // A linear layer has the channels before the groups, and the kernels want them after.
        let parts = if k_axis + 1 == counts.len() { k_groups } else { 1 };
        let scales = transposed(scales.refined("scales", &counts).map_err(about)?, parts);
        let zero_points =
            transposed(zero_points.refined("zero points", &counts).map_err(about)?, parts);

        let mut values = Storage::zeros(dtype, plain.required_len())?;
        reorder(weights, ViewMut { desc: &plain, data: values.slice_mut() })?;
        let packed = kernel.pack(&PlainWeights {
            values: values.slice(),
            k_groups,
            scales: &scales,
            zero_points: &zero_points,
        });
        packed
            .map(Arc::new)
            .map(QuantizedWeights)
            .ok_or_else(|| Error::out_of_memory("weights", plain.size_bytes()))
    }

    /// Whether `weights` serve this plan.
    pub fn accepts(&self, weights: &QuantizedWeights) -> bool {
        self.plan.kernel::<Engine>().kernel.accepts(&weights.0)
    }

    /// Computes `dst`. Each side comes with its quantization, which for floats is usually the default.
    pub fn execute(
        &self,
        src: (View<'_>, &Quantization),
        weights: &QuantizedWeights,
        bias: Option<View<'_>>,
        dst: (ViewMut<'_>, &Quantization),
    ) -> Result<()> {
        self.execute_with(src, weights, bias, dst, Extras::new())
    }

    /// Like [`execute`](Self::execute), with post-op operands or the caller's scratch.
    pub fn execute_with(
        &self,
        (src, src_quantization): (View<'_>, &Quantization),
        weights: &QuantizedWeights,
        bias: Option<View<'_>>,
        (dst, dst_quantization): (ViewMut<'_>, &Quantization),
        extras: Extras<'_>,
    ) -> Result<()> {
        self.check(src_quantization, weights, dst_quantization)
            .map_err(|error| error.during(self.plan.name))?;
        let operands = &QuantizedOperands {
            src: src_quantization,
            weights: &weights.0,
            dst: dst_quantization,
        };
        // The plan checks only this descriptor. The elements come in the operands.
        let weights =
            View { desc: LayerArguments::of(&self.plan).weights.desc(), data: Slice::I8(&[]) };
        self.plan.execute(
            &[Some(src), Some(weights), bias],
            &mut [Some(dst)],
            extras.quantized(operands),
        )
    }

    fn check(
        &self,
        src: &Quantization,
        weights: &QuantizedWeights,
        dst: &Quantization,
    ) -> Result<()> {
        ensure!(
            self.accepts(weights),
            LayoutMismatch,
            "weights",
            "ones prepared for this layer, accumulation and instruction set",
            "others"
        );
        let shape = &self.plan.kernel::<Engine>().shape;
        let check_src = || {
            let axis = shape.channel_axis(&shape.src);
            src.check(&shape.src, false)?;
            let scales = src.scales().len();
            ensure!(scales == 1, Unsupported, "scales", "one", "{scales}");
            src.zero_points.check_along("zero points", axis, shape.src[axis])?;
            let dtype = self.src_desc().dtype();
            let count = src.zero_points().len();
            ensure!(
                count == 1 || !dtype.is_float(),
                Unsupported,
                "zero points",
                "one, for {dtype}",
                "{count}"
            );
            src.check_zero_points(dtype)
        };
        let check_dst = || {
            let axis = shape.channel_axis(&shape.dst);
            dst.check(&shape.dst, true)?;
            dst.scales.check_along("scales", axis, shape.dst[axis])?;
            dst.zero_points.check_along("zero points", axis, shape.dst[axis])
        };
        check_src().map_err(|error| error.about("src"))?;
        check_dst().map_err(|error| error.about("dst"))
    }
}

/// The transpose of a matrix that has these many `columns`.
fn transposed<T: Copy>(matrix: Vec<T>, columns: usize) -> Vec<T> {
    match columns {
        1 => matrix,
        _ => (0..columns)
            .flat_map(|column| matrix.iter().skip(column).step_by(columns).copied())
            .collect(),
    }
}
