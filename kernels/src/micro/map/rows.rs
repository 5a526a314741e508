//! Arithmetic between rows and a constant for each, such as a mean or a channel's scale.

use super::Function;
use crate::format::LINE;
use crate::simd::{Simd, Vector, entry};

/// Dense rows of `x`, for each of which `y` has one value.
pub(crate) struct ConstantRows<'a> {
    pub x: *const f32,
    /// It may be equal to `x`.
    pub to: *mut f32,
    pub rows: usize,
    /// At least a [`LINE`].
    pub columns: usize,
    pub y: &'a [f32],
    pub y_step: usize,
}

/// Applies a function that [has](Function::has_constant_rows) this kernel. Both pointers must be valid for all the rows.
pub(crate) type ConstantRowsFn = unsafe fn(&Function, &ConstantRows<'_>);

impl Function {
    /// Whether [`ConstantRowsFn`] takes it, with the constants as `x` or as `y`. Either way they are passed as `y`.
    pub(crate) fn has_constant_rows(self, is_x: bool) -> bool {
        match self {
            Function::Add | Function::Mul => true,
            Function::Sub | Function::Div | Function::Prelu => !is_x,
            _ => false,
        }
    }
}

pub(crate) const fn kernel<S: Simd>() -> ConstantRowsFn {
    entry!(unsafe S, apply::<S>, function, rows)
}

#[inline(always)]
unsafe fn apply<S: Simd>(simd: S, function: &Function, rows: &ConstantRows<'_>) {
    let ConstantRows { x, to, rows, columns, y, y_step } = *rows;
    assert!(columns >= LINE);
    let last = columns - S::LANES;
    macro_rules! each {
        (|$x:ident, $y:ident| $value:expr) => {
            for row in 0..rows {
                let $y = simd.splat(y[row * y_step]);
                // SAFETY: every vector lies in a row.
                unsafe {
                    let (x, to) = (x.add(row * columns), to.add(row * columns));
                    // The last vector overlaps the one before, so it is read before that is overwritten.
                    let $x = simd.load_f32(x.add(last));
                    let mut at = 0;
                    while at < last {
                        let $x = simd.load_f32(x.add(at));
                        simd.store_f32(to.add(at), $value);
                        at += S::LANES;
                    }
                    simd.store_f32(to.add(last), $value);
                }
            }
        };
    }
    match function {
        Function::Add => each!(|x, y| x + y),
        Function::Sub => each!(|x, y| x - y),
        Function::Mul => each!(|x, y| x * y),
        Function::Div => each!(|x, y| x / y),
        Function::Prelu => each!(|x, y| simd.zero().if_less(x, x, x * y)),
        _ => unreachable!("{function:?} has no such kernel"),
    }
}
