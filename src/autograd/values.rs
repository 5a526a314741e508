//! Tensors from Rust's vectors and arrays, and back.

use anydnn_kernels::{Slice, SliceMut};

use super::graph::Tensor;
use super::recycle::TensorMemory;
use crate::error::{Result, ensure, try_collect};
use crate::memory::{DType, MemoryDesc};

/// A Rust type of a tensor's values: `f32`, `i64` or `bool`. It cannot be implemented outside this crate.
// A second integer or float type would break callers: `Tensor::new([1, 2])` infers `i64` only because that is alone.
pub trait Scalar: sealed::Scalar {}

/// A [`Scalar`], or arrays, vectors or slices of them to any depth. It cannot be implemented outside this
/// crate.
pub trait Nested: sealed::Nested {}

mod sealed {
    use super::{DType, MemoryDesc, Result, Slice, Tensor};

    #[doc(hidden)]
    pub trait Scalar: Copy {
        const DTYPE: DType;
        fn into_tensor(values: Vec<Self>, desc: MemoryDesc) -> Result<Tensor>;
        /// The elements have this type.
        fn collect(elements: Slice<'_>) -> Result<Vec<Self>>;
    }

    #[doc(hidden)]
    pub trait Nested {
        type Leaf: super::Scalar;
        const RANK: usize;
        /// Appends its values. `dims` has a size for each level, which the first list there sets.
        fn append(&self, dims: &mut [Option<usize>], values: &mut Vec<Self::Leaf>) -> Result<()>;
    }
}

impl sealed::Scalar for f32 {
    const DTYPE: DType = DType::F32;

    fn into_tensor(values: Vec<f32>, desc: MemoryDesc) -> Result<Tensor> {
        Ok(Tensor::from_memory(desc, TensorMemory::Floats(values)))
    }

    fn collect(elements: Slice<'_>) -> Result<Vec<f32>> {
        try_collect("values", elements.f32s().iter().copied())
    }
}

impl sealed::Scalar for i64 {
    const DTYPE: DType = DType::I64;

    fn into_tensor(values: Vec<i64>, desc: MemoryDesc) -> Result<Tensor> {
        Ok(Tensor::from_memory(desc, TensorMemory::Integers(values)))
    }

    fn collect(elements: Slice<'_>) -> Result<Vec<i64>> {
        try_collect("values", elements.i64s().iter().copied())
    }
}

impl sealed::Scalar for bool {
    const DTYPE: DType = DType::Bool;

    fn into_tensor(values: Vec<bool>, desc: MemoryDesc) -> Result<Tensor> {
        Tensor::of_bytes(desc.dims(), |bytes| {
            bytes.iter_mut().zip(values).for_each(|(to, from)| *to = from.into())
        })
    }

    fn collect(elements: Slice<'_>) -> Result<Vec<bool>> {
        try_collect("values", (0..elements.len()).map(|index| elements.get(index) != 0.0))
    }
}

macro_rules! leaves {
    ($($type:ty),*) => {$(
        impl Scalar for $type {}
        impl Nested for $type {}

        impl sealed::Nested for $type {
            type Leaf = $type;
            const RANK: usize = 0;

            fn append(&self, _: &mut [Option<usize>], values: &mut Vec<$type>) -> Result<()> {
                values.push(*self);
                Ok(())
            }
        }
    )*};
}
leaves!(f32, i64, bool);

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Nested, $($generics)*> Nested for $type {}

        impl<T: Nested, $($generics)*> sealed::Nested for $type {
            type Leaf = T::Leaf;
            const RANK: usize = T::RANK + 1;

            fn append(&self, dims: &mut [Option<usize>], values: &mut Vec<T::Leaf>) -> Result<()> {
                let len = self.len();
                let first = *dims[0].get_or_insert(len);
                ensure!(len == first, ShapeMismatch, "values", "lists of one length", "{first} and {len}");
                self.iter().try_for_each(|item| item.append(&mut dims[1..], values))
            }
        }
    )*};
}
lists!([const N: usize] [T; N], [] Vec<T>, [] &[T], [] &Vec<T>, [const N: usize] &[T; N]);

impl Tensor {
    /// A tensor that takes over `values`, which are in row-major order. Only booleans are copied.
    ///
    /// ```
    /// use anydnn::{Tensor, memory::DType};
    ///
    /// let ids = Tensor::from_vec([1, 3], vec![101, 7592, 102])?;
    /// assert_eq!((ids.dtype(), ids.to_vec::<i64>()?), (DType::I64, vec![101, 7592, 102]));
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn from_vec<T: Scalar>(dims: impl AsRef<[usize]>, values: Vec<T>) -> Result<Tensor> {
        let dims = dims.as_ref();
        let desc = MemoryDesc::row_major(dims, T::DTYPE)?;
        let len = values.len();
        let needed = desc.element_count();
        ensure!(len == needed, ShapeMismatch, "values", "{needed} of them for {dims:?}", "{len}");
        T::into_tensor(values, desc)
    }

    /// A tensor from a value or from nested lists, like `torch.tensor`.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// assert_eq!(Tensor::new([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])?.dims(), [2, 3]);
    /// assert_eq!(Tensor::new(vec![true, false])?.to_values()?, [1.0, 0.0]);
    /// assert!(Tensor::new(vec![vec![1], vec![2, 3]]).is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn new<N: Nested>(values: N) -> Result<Tensor> {
        let mut dims = vec![None; N::RANK];
        let mut flat = Vec::new();
        values.append(&mut dims, &mut flat)?;
        Tensor::from_vec(Vec::from_iter(dims.into_iter().map(|size| size.unwrap_or(0))), flat)
    }

    /// The elements in row-major order, converted as by [`to_dtype`](Self::to_dtype).
    #[track_caller]
    pub fn to_vec<T: Scalar>(&self) -> Result<Vec<T>> {
        #[cfg(feature = "onnx")]
        self.check_readable()?;
        let plain = self.in_layout(&MemoryDesc::row_major(self.dims(), T::DTYPE)?)?;
        T::collect(plain.view()?.data)
    }

    /// The same for a tensor of one element.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::new([(1 << 24) + 1])?.to_scalar::<i64>()?, (1 << 24) + 1);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    #[track_caller]
    pub fn to_scalar<T: Scalar>(&self) -> Result<T> {
        let (dims, count) = (self.dims(), self.desc().element_count());
        ensure!(count == 1, ShapeMismatch, "to_scalar", "a tensor of one element", "{dims:?}");
        Ok(self.to_vec()?[0])
    }

    /// A row-major i64 tensor whose memory `fill` fills.
    pub(crate) fn of_integers(dims: &[usize], fill: impl FnOnce(&mut [i64])) -> Result<Tensor> {
        Tensor::written(&MemoryDesc::row_major(dims, DType::I64)?, |dst| {
            fill(dst.data.i64s());
            Ok(())
        })
    }

    /// The same for booleans, which are 0 or 1.
    pub(crate) fn of_bytes(dims: &[usize], fill: impl FnOnce(&mut [u8])) -> Result<Tensor> {
        Tensor::written(&MemoryDesc::row_major(dims, DType::Bool)?, |dst| {
            let SliceMut::Bool(bytes) = dst.data else { unreachable!("the descriptor says so") };
            fill(bytes);
            Ok(())
        })
    }

    /// The memory of a dense i64 tensor.
    pub(crate) fn integers(&self) -> Result<&[i64]> {
        Ok(self.view()?.elements().i64s())
    }
}
