//! Copies of which a side is i64 or bool. They are plain loops, which the compiler vectorizes.

use super::copy::{CopyFn, LoopNest};
use crate::format::DataType;
use crate::simd::{Simd, entry};

/// A byte of [`DataType::Bool`].
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Truth(u8);

/// An element, converted as in PyTorch: to integers towards zero, and to truth values by not being zero.
trait Number: Copy {
    fn from_float(value: f32) -> Self;
    fn from_integer(value: i64) -> Self;

    #[inline(always)]
    fn from_truth(value: bool) -> Self {
        Self::from_float(if value { 1.0 } else { 0.0 })
    }

    fn cast<T: Number>(self) -> T;
}

impl Number for f32 {
    #[inline(always)]
    fn from_float(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn from_integer(value: i64) -> f32 {
        value as f32
    }

    #[inline(always)]
    fn cast<T: Number>(self) -> T {
        T::from_float(self)
    }
}

/// It saturates, like the other quantized types.
impl Number for i32 {
    #[inline(always)]
    fn from_float(value: f32) -> i32 {
        value as i32
    }

    #[inline(always)]
    fn from_integer(value: i64) -> i32 {
        value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }

    #[inline(always)]
    fn cast<T: Number>(self) -> T {
        T::from_integer(self.into())
    }
}

impl Number for i64 {
    #[inline(always)]
    fn from_float(value: f32) -> i64 {
        value as i64
    }

    #[inline(always)]
    fn from_integer(value: i64) -> i64 {
        value
    }

    #[inline(always)]
    fn from_truth(value: bool) -> i64 {
        value.into()
    }

    #[inline(always)]
    fn cast<T: Number>(self) -> T {
        T::from_integer(self)
    }
}

impl Number for Truth {
    #[inline(always)]
    fn from_float(value: f32) -> Truth {
        Truth::from_truth(value != 0.0)
    }

    #[inline(always)]
    fn from_integer(value: i64) -> Truth {
        Truth::from_truth(value != 0)
    }

    #[inline(always)]
    fn from_truth(value: bool) -> Truth {
        Truth(value.into())
    }

    #[inline(always)]
    fn cast<T: Number>(self) -> T {
        T::from_truth(self.0 != 0)
    }
}

/// The direct copy between two types, if there is one. The other pairs lose nothing by passing through f32.
pub(crate) fn kernel<S: Simd>(from: DataType, to: DataType) -> Option<CopyFn> {
    use DataType::{Bool, F32, I32, I64};
    fn of<S: Simd, F: Number, T: Number>() -> CopyFn {
        entry!(unsafe S, copy::<S, F, T>, nest, from, to)
    }
    Some(match (from, to) {
        (F32, I64) => of::<S, f32, i64>(),
        (I32, I64) => of::<S, i32, i64>(),
        (I64, I64) => of::<S, i64, i64>(),
        (Bool, I64) => of::<S, Truth, i64>(),
        (F32, Bool) => of::<S, f32, Truth>(),
        (I64, Bool) => of::<S, i64, Truth>(),
        (Bool, Bool) => of::<S, Truth, Truth>(),
        (I64, F32) => of::<S, i64, f32>(),
        (Bool, F32) => of::<S, Truth, f32>(),
        (I64, I32) => of::<S, i64, i32>(),
        _ => return None,
    })
}

/// # Safety
/// See [`CopyFn`].
#[inline(always)]
unsafe fn copy<S: Simd, F: Number, T: Number>(_: S, nest: &LoopNest, from: *const u8, to: *mut u8) {
    let LoopNest { layers, rows, columns, zeros, .. } = *nest;
    for layer in 0..layers.count {
        for row in 0..rows.count {
            // SAFETY: each row is part of the nest, and its zeros follow its adjacent columns.
            unsafe {
                let from = from.cast::<F>().add(layer * layers.from + row * rows.from);
                let to = to.cast::<T>().add(layer * layers.to + row * rows.to);
                match (columns.from, columns.to) {
                    (1, 1) => {
                        for column in 0..columns.count {
                            to.add(column).write(from.add(column).read().cast());
                        }
                    }
                    (0, 1) => {
                        std::slice::from_raw_parts_mut(to, columns.count).fill(from.read().cast())
                    }
                    _ => {
                        for column in 0..columns.count {
                            let value = from.add(column * columns.from).read();
                            to.add(column * columns.to).write(value.cast());
                        }
                    }
                }
                for column in columns.count..columns.count + zeros {
                    to.add(column).write(T::from_truth(false));
                }
            }
        }
    }
}
