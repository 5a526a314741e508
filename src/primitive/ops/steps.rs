//! Maps and reductions on descriptors: the steps that several primitives are made of.

use anydnn_kernels::map::{Function, Map, MapAxis};
use anydnn_kernels::reduce::{Fold, Reduction};

use crate::error::{Result, error};
use crate::memory::{DType, MemoryDesc};

/// `function` of `inputs`, which broadcast to `output`. None is blocked, and offsets are ignored.
pub(super) fn map(function: Function, inputs: &[&MemoryDesc], output: &MemoryDesc) -> Result<Map> {
    let (x, y) =
        (inputs[0].broadcast(output.dims())?, inputs[inputs.len() - 1].broadcast(output.dims())?);
    let axis = |axis: usize| MapAxis {
        count: output.dims()[axis],
        strides: [&x, &y, output].map(|desc| desc.strides()[axis]),
    };
    Map::new(function, (0..output.rank()).map(axis).collect()).ok_or_else(|| {
        error!(LayoutMismatch, "dst", "an output whose elements do not overlap", "{output}")
    })
}

/// The layouts in which a map gets `tensors`, and the descriptors to make it from. Tensors that
/// share a blocked layout without padding are mapped as they lie.
pub(super) fn mapped<const N: usize>(tensors: [&MemoryDesc; N]) -> Result<[Vec<MemoryDesc>; 2]> {
    let first = tensors[0];
    let flat = first.is_dense()
        && first.padded_dims() == first.dims()
        && tensors.iter().all(|desc| desc.has_layout_of(first));
    let natives = tensors
        .iter()
        .map(|desc| if flat { desc.at_start() } else { desc.unblocked() })
        .collect::<Result<Vec<_>>>()?;
    let walked = natives.iter().map(|desc| {
        if flat {
            MemoryDesc::row_major([desc.element_count()], desc.dtype())
        } else {
            Ok(desc.clone())
        }
    });
    let walked = walked.collect::<Result<_>>()?;
    Ok([natives, walked])
}

/// A reduction with the dense layouts that it works in.
pub(super) struct Folding {
    pub kernel: Reduction,
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
}

impl Folding {
    /// Folds the axes for which `reduced` holds, keeping the order of `src`'s axes if those are adjacent.
    pub fn new(
        fold: Fold,
        src: &MemoryDesc,
        reduced: impl Fn(usize) -> bool,
        dtype: DType,
    ) -> Result<Folding> {
        let (dims, mut order) = (src.dims(), src.order().collect::<Vec<_>>());
        let mut kinds: Vec<bool> =
            order.iter().filter(|&&axis| dims[axis] != 1).map(|&axis| reduced(axis)).collect();
        kinds.dedup();
        if kinds.iter().filter(|&&kind| kind).count() > 1 {
            order.sort_by_key(|&axis| reduced(axis));
        }
        let size = |axes: &[usize], kind: bool| {
            axes.iter().filter(|&&axis| reduced(axis) == kind).map(|&axis| dims[axis]).product()
        };
        let (outer, inner) = order
            .split_at(order.iter().position(|&axis| reduced(axis) && dims[axis] != 1).unwrap_or(0));
        let (matrices, rows, columns) =
            (size(outer, false), size(&order, true), size(inner, false));
        let kept: Vec<usize> =
            (0..dims.len()).map(|axis| if reduced(axis) { 1 } else { dims[axis] }).collect();
        Ok(Folding {
            kernel: Reduction { fold, matrices, rows, columns, pitch: columns },
            src: MemoryDesc::ordered(dims, src.dtype(), order.iter().copied(), &[])?,
            dst: MemoryDesc::ordered(&kept, dtype, order.iter().copied(), &[])?,
        })
    }
}

/// A number that is compared by its bits, so that a problem with it can be a key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keyed<T>(pub T);

impl<T: Bits> PartialEq for Keyed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.bits() == other.0.bits()
    }
}

impl<T: Bits> Eq for Keyed<T> {}

impl<T: Bits> std::hash::Hash for Keyed<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.bits().hash(state);
    }
}

pub(super) trait Bits {
    /// A name and up to two numbers that tell the value from any other.
    fn bits(&self) -> (&'static str, [Option<u32>; 2]);
}

impl Bits for f32 {
    fn bits(&self) -> (&'static str, [Option<u32>; 2]) {
        ("", [Some(self.to_bits()), None])
    }
}

impl Bits for crate::primitive::Activation {
    fn bits(&self) -> (&'static str, [Option<u32>; 2]) {
        let (name, numbers) = self.spelling();
        (name, numbers.map(|number| number.map(f32::to_bits)))
    }
}
