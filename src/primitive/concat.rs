//! Joining tensors along an axis.
//!
//! It has no kernel and no cached plan of its own, but a [`Reorder`] for each source. A cached plan
//! would grow with the number of sources, which has no limit.

use anydnn_kernels::ScratchSize;

use super::reorder::{Reorder, reorder};
use crate::error::{Result, ensure, error};
use crate::memory::{Layout, MemoryDesc, View, ViewMut};
use crate::runtime;

/// Tensors of any layouts and types, joined along one axis.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::Concat;
///
/// let column = MemoryDesc::row_major([2, 1], DType::F32)?;
/// let plan = Concat::new([&column, &column], 1).dst("ab").plan()?;
/// let sources = [View::new(&column, &[1.0f32, 2.0])?, View::new(&column, &[3.0f32, 4.0])?];
/// let mut dst = [0.0f32; 4];
/// plan.execute(&sources, ViewMut::new(plan.dst_desc(), &mut dst)?)?;
/// assert_eq!(dst, [1.0, 3.0, 2.0, 4.0]);
///
/// // The gradient of a source is its part of the destination's gradient.
/// let mut diff_src = [0.0f32; 2];
/// plan.backward(1, View::new(plan.dst_desc(), &dst)?, ViewMut::new(&column, &mut diff_src)?)?;
/// assert_eq!(diff_src, [3.0, 4.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Concat {
    sources: Vec<MemoryDesc>,
    axis: usize,
    dst: Layout,
}

impl Concat {
    /// Starts planning to join `sources` along `axis`.
    pub fn new<'a>(sources: impl IntoIterator<Item = &'a MemoryDesc>, axis: usize) -> Concat {
        Concat { sources: sources.into_iter().cloned().collect(), axis, dst: Layout::ANY }
    }

    /// The layout of the destination. The default, *any*, has the largest source's order of axes.
    pub fn dst(self, layout: impl Into<Layout>) -> Concat {
        Concat { dst: layout.into(), ..self }
    }

    /// Checks the problem, and resolves *any*.
    pub fn plan(self) -> Result<ConcatPlan> {
        self.negotiate().map_err(|error| error.during("concat"))
    }

    /// Checks the sources against the dims of one of them, and gives those of the destination.
    fn dst_dims(&self, model: &[usize]) -> Result<Vec<usize>> {
        let axis = self.axis;
        ensure!(axis < model.len(), InvalidArgument, "axis", "one of {model:?}", "{axis}");
        let mut dims = model.to_vec();
        dims[axis] = 0;
        for own in self.sources.iter().map(MemoryDesc::dims) {
            ensure!(
                own.len() == dims.len()
                    && (0..own.len()).all(|at| at == axis || own[at] == dims[at]),
                ShapeMismatch,
                "sources",
                "dims that differ only along axis {axis}",
                "{model:?} and {own:?}"
            );
            dims[axis] = dims[axis].saturating_add(own[axis]);
        }
        Ok(dims)
    }

    /// The copy of each source into its part of `whole`. Fails if one ends inside a block.
    fn parts_of(&self, whole: &MemoryDesc) -> Result<Vec<Reorder>> {
        let mut start = vec![0; whole.rank()];
        let part = |source: &MemoryDesc| {
            let part = whole.sub_view(&start, source.dims())?;
            start[self.axis] += source.dims()[self.axis];
            Reorder::new(source, &part)
        };
        self.sources.iter().map(part).collect()
    }

    fn negotiate(&self) -> Result<ConcatPlan> {
        // The first of the largest, and a broadcast only if all are.
        let largest =
            self.sources.iter().rev().max_by_key(|desc| (!desc.overlaps(), desc.element_count()));
        let largest = largest
            .ok_or_else(|| error!(InvalidArgument, "sources", "one or more", "none"))?
            .densified()?;
        let dims = self.dst_dims(largest.dims())?;
        let dtype = self.dst.dtype().unwrap_or(self.sources[0].dtype());
        let plain = MemoryDesc::ordered(&dims, dtype, largest.order(), &[])?;
        let dst = self.dst.fixed("dst", &dims, dtype)?.unwrap_or_else(|| plain.clone());
        dst.check_writable("dst")?;
        if let Ok(parts) = self.parts_of(&dst) {
            return Ok(ConcatPlan { dst, parts, from_plain: None });
        }
        let parts = self.parts_of(&plain)?;
        Ok(ConcatPlan { parts, from_plain: Some(Reorder::new(&plain, &dst)?), dst })
    }
}

/// Calls `job` with scratch in the layout `desc`.
fn with_scratch(desc: &MemoryDesc, job: impl FnOnce(ViewMut<'_>) -> Result<()>) -> Result<()> {
    let dtype = desc.dtype().for_kernels();
    let len = desc.required_len();
    let mut result = Ok(());
    runtime::with_resources(ScratchSize::default().and_elements(dtype, len), None, |resources| {
        result = job(ViewMut { desc, data: resources.scratch.take_elements(dtype, len) })
    })?;
    result
}

/// A [`Concat`], ready to execute. [`Concat`] has an example.
#[derive(Clone, Debug)]
pub struct ConcatPlan {
    dst: MemoryDesc,
    parts: Vec<Reorder>,
    /// From a plain copy of the destination, if sources end inside its blocks.
    from_plain: Option<Reorder>,
}

impl ConcatPlan {
    /// The layout of the destination, or of its gradient.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.dst
    }

    /// Computes `dst`.
    pub fn execute(&self, sources: &[View<'_>], mut dst: ViewMut<'_>) -> Result<()> {
        let mut checked = || {
            let needed = self.parts.len();
            let given = sources.len();
            ensure!(needed == given, InvalidArgument, "sources", "{needed}", "{given}");
            sources
                .iter()
                .zip(&self.parts)
                .try_for_each(|(view, part)| view.desc.check_is(part.src_desc(), "sources"))?;
            dst.desc.check_is(&self.dst, "dst")?;
            let join = |mut whole: ViewMut<'_>| {
                self.parts.iter().zip(sources).try_for_each(|(part, &view)| {
                    part.execute(view, whole.view_mut().with_desc(part.dst_desc())?)
                })
            };
            match &self.from_plain {
                None => join(dst.view_mut()),
                Some(from_plain) => with_scratch(from_plain.src_desc(), |mut plain| {
                    join(plain.view_mut())?;
                    from_plain.execute(plain.view(), dst.view_mut())
                }),
            }
        };
        checked().map_err(|error| error.during("concat"))
    }

    /// Computes the gradient of source number `index`, in any layout.
    pub fn backward(&self, index: usize, diff_dst: View<'_>, diff_src: ViewMut<'_>) -> Result<()> {
        let checked = || {
            let count = self.parts.len();
            ensure!(index < count, InvalidArgument, "index", "less than {count}", "{index}");
            diff_dst.desc.check_is(&self.dst, "diff_dst")?;
            let split =
                |whole: View<'_>| reorder(whole.with_desc(self.parts[index].dst_desc())?, diff_src);
            match &self.from_plain {
                None => split(diff_dst),
                Some(from_plain) => with_scratch(from_plain.src_desc(), |mut plain| {
                    reorder(diff_dst, plain.view_mut())?;
                    split(plain.view())
                }),
            }
        };
        checked().map_err(|error| error.during("concat"))
    }
}
