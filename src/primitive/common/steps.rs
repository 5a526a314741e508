//! Maps and reductions on descriptors: the steps that several primitives are made of.

use anydnn_kernels::map::{Function, Map, MapAxis};
use anydnn_kernels::reduce::{Fold, Reduction};

use crate::error::{Result, error};
use crate::memory::{DType, MemoryDesc};

/// `function` of one or two `inputs`, which broadcast to `output`. None is blocked, and offsets are
/// ignored.
pub fn map(function: Function, inputs: &[&MemoryDesc], output: &MemoryDesc) -> Result<Map> {
    let x = inputs[0].broadcast(output.dims())?;
    let y = inputs[inputs.len() - 1].broadcast(output.dims())?;
    let axis = |axis: usize| MapAxis {
        count: output.dims()[axis],
        strides: [&x, &y, output].map(|desc| desc.strides()[axis]),
    };
    Map::new(function, (0..output.rank()).map(axis).collect()).ok_or_else(|| {
        error!(LayoutMismatch, "dst", "an output whose elements do not overlap", "{output}")
    })
}

/// How a [`map`] walks a set of tensors.
#[derive(Clone, Copy)]
pub enum MapWalk {
    /// They share a dense layout without padding, so each is one vector, even if it is blocked.
    Flat,
    /// By their strides. A blocked one is reordered first.
    Strided,
}

impl MapWalk {
    pub fn over(tensors: &[&MemoryDesc]) -> MapWalk {
        let first = tensors[0];
        let is_flat = first.is_dense()
            && first.padded_dims() == first.dims()
            && tensors.iter().all(|desc| desc.has_layout_of(first));
        if is_flat { MapWalk::Flat } else { MapWalk::Strided }
    }

    /// The layout in which the kernel gets one of the tensors.
    pub fn native(self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        match self {
            MapWalk::Flat => desc.at_start(),
            MapWalk::Strided => desc.unblocked(),
        }
    }

    /// Like [`map`], for tensors that will come in their [`native`](Self::native) layouts.
    pub fn map(
        self,
        function: Function,
        inputs: &[&MemoryDesc],
        output: &MemoryDesc,
    ) -> Result<Map> {
        let walked = |desc: &MemoryDesc| match self {
            MapWalk::Flat => MemoryDesc::row_major([desc.element_count()], desc.dtype()),
            MapWalk::Strided => desc.unblocked(),
        };
        let x = walked(inputs[0])?;
        let y = walked(inputs[inputs.len() - 1])?;
        map(function, &[&x, &y], &walked(output)?)
    }
}

/// A reduction with the dense layouts that it works in. The kernel sees the source as a stack of
/// matrices, and folds the rows of each.
pub struct Folding {
    pub kernel: Reduction,
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
}

impl Folding {
    /// Folds the axes for which `is_reduced` holds. If those are adjacent in `src`'s memory, apart from
    /// the outermost ones, its order of axes stays, and else they move innermost.
    pub fn new(
        fold: Fold,
        src: &MemoryDesc,
        is_reduced: &dyn Fn(usize) -> bool,
        dst_dtype: DType,
    ) -> Result<Folding> {
        let dims = src.dims();
        let mut order: Vec<usize> = src.order().collect();
        // One entry for each run of reduced axes, and of kept ones.
        let mut runs: Vec<bool> =
            order.iter().filter(|&&axis| dims[axis] != 1).map(|&axis| is_reduced(axis)).collect();
        runs.dedup();
        let has_layers = matches!(runs[..], [true, false, true] | [true, false, true, false])
            && !dims.contains(&0);
        if !has_layers && runs.iter().filter(|&&reduced| reduced).count() > 1 {
            order.sort_by_key(|&axis| is_reduced(axis));
        }

        let kept: Vec<usize> =
            (0..dims.len()).map(|axis| if is_reduced(axis) { 1 } else { dims[axis] }).collect();
        let first_kept = order.iter().position(|&axis| kept[axis] != 1).filter(|_| has_layers);
        let (outermost, layer) = order.split_at(first_kept.unwrap_or(0));
        let layers = outermost.iter().map(|&axis| dims[axis]).product();
        let first_reduced = layer.iter().position(|&axis| is_reduced(axis) && dims[axis] != 1);
        let (outer, inner) = layer.split_at(first_reduced.unwrap_or(0));
        let matrices = outer.iter().map(|&axis| kept[axis]).product();
        let rows = layer.iter().filter(|&&axis| is_reduced(axis)).map(|&axis| dims[axis]).product();
        let columns = inner.iter().map(|&axis| kept[axis]).product();
        Ok(Folding {
            kernel: Reduction { fold, layers, matrices, rows, columns, pitch: columns },
            src: MemoryDesc::ordered(dims, src.dtype(), order.iter().copied(), &[])?,
            dst: MemoryDesc::ordered(&kept, dst_dtype, order.iter().copied(), &[])?,
        })
    }
}
