//! The primitives without weights, which the command has no driver for.

use anydnn::Result;
use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn::primitive::{
    Activation, Binary, BinaryOp, Eltwise, LayerNorm, Norm, Pool, Reduce, ReduceOp, Softmax,
};

use crate::families::Problem;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// For those that have one.
    pub axis: usize,
    pub is_backward: bool,
}

type Call = Box<dyn FnMut() -> Result<()>>;

/// Plans a pass over a source.
pub type Planner = fn(Buffer, Options) -> Result<Call>;

pub fn problem(
    plan: Planner,
    dims: [usize; 4],
    tag: &str,
    options: Options,
) -> anyhow::Result<Problem> {
    let mut call = plan(filled(&MemoryDesc::new(dims, DType::F32, tag)?)?, options)?;
    let pass = if options.is_backward { "backward" } else { "forward" };
    let name = format!("{pass} {dims:?} {tag} axis {}", options.axis);
    Ok(Problem { name, run: Box::new(move || call().expect("the buffers are the plan's")) })
}

/// Positive values, so that a variance may be among them.
fn filled(desc: &MemoryDesc) -> Result<Buffer> {
    let value = |index: usize| (1 + index * 7919 % 1009) as f32 / 1009.0;
    Buffer::from_values(desc, &Vec::from_iter((0..desc.element_count()).map(value)))
}

pub fn eltwise(src: Buffer, options: Options) -> Result<Call> {
    let eltwise = Eltwise::new(Activation::Silu, src.desc());
    let forward = eltwise.forward().plan()?;
    let backward = eltwise.backward().plan()?;
    let mut out = src.clone();
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), out.view_mut()),
        true => backward.execute(src.view(), src.view(), out.view_mut()),
    }))
}

/// A product with one factor for each index of the axis.
pub fn binary(src: Buffer, options: Options) -> Result<Call> {
    let mut dims = [1; 4];
    dims[options.axis] = src.desc().dims()[options.axis];
    let factors = filled(&MemoryDesc::row_major(dims, DType::F32)?)?;
    let product = Binary::new(BinaryOp::Mul, src.desc(), factors.desc());
    let forward = product.forward().plan()?;
    let backward = product.backward().plan()?;
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = src.clone();
    let mut diff_factors = factors.clone();
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), factors.view(), dst.view_mut()),
        true => {
            let diff_factors = Some(diff_factors.view_mut());
            backward.execute(
                src.view(),
                factors.view(),
                dst.view(),
                Some(diff_src.view_mut()),
                diff_factors,
            )
        }
    }))
}

pub fn reduce(src: Buffer, options: Options) -> Result<Call> {
    let sum = Reduce::new(ReduceOp::Sum, src.desc(), [options.axis]);
    let forward = sum.forward().plan()?;
    let backward = sum.backward().plan()?;
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = filled(backward.diff_src_desc())?;
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), dst.view_mut()),
        true => backward.execute(None, dst.view(), diff_src.view_mut()),
    }))
}

pub fn pool(src: Buffer, options: Options) -> Result<Call> {
    let pool = Pool::max(src.desc(), [3, 3]).stride([2, 2]);
    let forward = pool.forward().plan()?;
    let backward = pool.backward().plan()?;
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = filled(backward.diff_src_desc())?;
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), dst.view_mut()),
        true => backward.execute(Some(src.view()), dst.view(), diff_src.view_mut()),
    }))
}

pub fn norm(src: Buffer, options: Options) -> Result<Call> {
    let norm = Norm::batch(src.desc());
    let measure = norm.statistics().plan()?;
    let forward = norm.forward().plan()?;
    let backward = norm.backward().plan()?;
    let mut mean = filled(measure.dst_desc())?;
    let mut variance = mean.clone();
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = filled(backward.diff_src_desc())?;
    Ok(Box::new(move || {
        if options.is_backward {
            let statistics = [mean.view(), variance.view()];
            let gradients = [Some(diff_src.view_mut()), None, None];
            return backward.execute(src.view(), dst.view(), statistics, [None, None], gradients);
        }
        measure.execute(src.view(), mean.view_mut(), variance.view_mut())?;
        forward.execute(src.view(), [mean.view(), variance.view()], [None, None], dst.view_mut())
    }))
}

pub fn layer_norm(src: Buffer, options: Options) -> Result<Call> {
    let norm = LayerNorm::new(src.desc(), 1);
    let forward = norm.forward().plan()?;
    let backward = norm.backward().plan()?;
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = filled(backward.diff_src_desc())?;
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), [None, None], dst.view_mut()),
        true => {
            backward.execute(src.view(), dst.view(), None, [Some(diff_src.view_mut()), None, None])
        }
    }))
}

pub fn softmax(src: Buffer, options: Options) -> Result<Call> {
    let softmax = Softmax::new(src.desc(), options.axis);
    let forward = softmax.forward().plan()?;
    let backward = softmax.backward().plan()?;
    let mut dst = filled(forward.dst_desc())?;
    let mut diff_src = filled(backward.diff_src_desc())?;
    Ok(Box::new(move || match options.is_backward {
        false => forward.execute(src.view(), dst.view_mut()),
        true => backward.execute(dst.view(), dst.view(), diff_src.view_mut()),
    }))
}
