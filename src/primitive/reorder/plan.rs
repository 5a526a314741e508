//! A [`LayoutCopy`] as a primitive of its own.

use std::sync::Arc;

use anydnn_kernels::Resources;

use super::quantizing::{MAX_STEPS, QuantizingProblem};
use crate::Result;
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::Quantization;
use crate::primitive::plan::{
    self, Argument, CheckedCall, Extras, Kernel, LayoutCopy, PassKind, Plan, PlanInfo, Planner,
    Primitive, Request,
};

/// Copies `src` into `dst`, whatever their layouts and types. See [`Reorder`].
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
///
/// let plain = MemoryDesc::new([2, 2], DType::F32, "ab")?;
/// let transposed = MemoryDesc::new([2, 2], DType::Bf16, "ba")?;
/// let mut bits = [0u16; 4];
/// anydnn::primitive::reorder(
///     View::new(&plain, &[1.0f32, 2.0, 0.0, -1.0])?,
///     ViewMut::new(&transposed, &mut bits)?,
/// )?;
/// assert_eq!(bits, [0x3f80, 0, 0x4000, 0xbf80]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn reorder(src: View<'_>, dst: ViewMut<'_>) -> Result<()> {
    Reorder::new(src.desc, dst.desc)?.execute(src, dst)
}

/// A plan to copy between two layouts, converting the type on the way and zeroing the padding.
///
/// The dims must be equal, except that one side may be weights with a group axis and the other
/// the same weights without, in a layout that [`MemoryDesc::with_groups`] takes.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Reorder;
///
/// let plain = MemoryDesc::new([1, 3, 2], DType::F32, "ncw")?;
/// let blocked = MemoryDesc::new([1, 3, 2], DType::F32, "nCw4c")?;
/// let plan = Reorder::new(&plain, &blocked)?;
/// let (src, mut dst) = ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [f32::NAN; 8]);
/// plan.execute(View::new(&plain, &src)?, ViewMut::new(&blocked, &mut dst)?)?;
/// assert_eq!(dst, [1.0, 3.0, 5.0, 0.0, 2.0, 4.0, 6.0, 0.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reorder {
    plan: Arc<Plan>,
    /// The scales and the zero points of one that quantizes.
    values: Option<Arc<[Vec<f32>]>>,
}

impl Reorder {
    /// Plans the copy from `src` to `dst`.
    pub fn new(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Reorder> {
        let problem = ReorderProblem { src: src.into(), dst: dst.into() };
        Ok(Reorder { plan: plan::plan(problem, Request::new(PassKind::Forward))?, values: None })
    }

    /// Plans a copy that keeps what the elements stand for: it dequantizes the source, and quantizes for the destination. A
    /// side of floats usually has the default. Integers are rounded to nearest even before their zero point is added,
    /// as in ONNX and PyTorch.
    ///
    /// ```
    /// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
    /// use anydnn::primitive::{Quantization, Reorder};
    ///
    /// let floats = MemoryDesc::row_major([3], DType::F32)?;
    /// let bytes = floats.with_dtype(DType::U8);
    /// let plan = Reorder::quantizing((&floats, &Quantization::default()), (&bytes, &Quantization::new(0.5, 10)))?;
    /// let mut dst = [0u8; 3];
    /// plan.execute(View::new(&floats, &[-9.0f32, 1.2, 500.0])?, ViewMut::from_integers(&bytes, &mut dst)?)?;
    /// assert_eq!(dst, [0, 12, 255]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn quantizing(
        src: (&MemoryDesc, &Quantization),
        dst: (&MemoryDesc, &Quantization),
    ) -> Result<Reorder> {
        if [src.1, dst.1] == [&Quantization::default(); 2] {
            return Reorder::new(src.0, dst.0);
        }
        let (problem, values) =
            QuantizingProblem::new(src, dst).map_err(|error| error.during("reorder"))?;
        Ok(Reorder {
            plan: plan::plan(problem, Request::new(PassKind::Forward))?,
            values: Some(values.into()),
        })
    }

    /// The layout that is read.
    pub fn src_desc(&self) -> &MemoryDesc {
        self.plan.arguments.inputs[0].desc()
    }

    /// The layout that is written.
    pub fn dst_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[0].desc()
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.plan.info
    }

    /// Copies `src` into `dst`.
    pub fn execute(&self, src: View<'_>, dst: ViewMut<'_>) -> Result<()> {
        let Some(values) = &self.values else {
            return self.plan.execute(&[Some(src)], &mut [Some(dst)], Extras::new());
        };
        let mut operands = [src; MAX_STEPS];
        for ((operand, argument), values) in
            operands.iter_mut().zip(&self.plan.arguments.operands).zip(values.iter())
        {
            *operand = View::new(argument.desc(), values)?;
        }
        self.plan.execute(
            &[Some(src)],
            &mut [Some(dst)],
            Extras::new().operands(&operands[..values.len()]),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ReorderProblem {
    src: AsWritten,
    dst: AsWritten,
}

impl Primitive for ReorderProblem {
    fn name(&self) -> &'static str {
        "reorder"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let copy = LayoutCopy::new(planner.cpu(), &self.src, &self.dst)?;
        planner.arguments.inputs = vec![Argument::new("src", Some(copy.src.clone()))];
        planner.arguments.outputs = vec![Argument::new("dst", Some(copy.dst.clone()))];
        planner.info = copy.info.clone();
        planner.describe(|plan| plan.kernel::<LayoutCopy>().record());
        Ok(planner.finish_unstaged(Box::new(copy)))
    }
}

impl Kernel for LayoutCopy {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let ([Some(src)], [Some(dst)]) = (call.inputs, call.outputs) else {
            unreachable!("the call has been checked")
        };
        LayoutCopy::run(self, src.data, dst.data.reborrow(), resources);
    }
}
