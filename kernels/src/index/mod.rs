//! Indexing, scanning and ranking along one axis of dense tensors. These wait for memory or for branches, so
//! they are plain loops. An index that is out of range panics, unless a
//! function returns [`InRange`].

mod choose;
mod pick;
mod rank;
mod scan;

use std::ops::Range;

use crate::{Resources, SliceMut};
pub use choose::{Triangle, choose, one_hot};
pub use pick::InRange;
pub use rank::Ranking;

/// A dense tensor, as `[outer][len][inner]`.
#[derive(Clone, Copy, Debug)]
pub struct Along {
    /// The elements of the axes outside.
    pub outer: usize,
    /// The size of the axis.
    pub len: usize,
    /// The elements of the axes inside.
    pub inner: usize,
}

/// Evaluates `$body` with the elements of one or two slices and of a mutable one, which have one of the listed types.
/// Types that are joined by `|` have the same bits, and share their code.
macro_rules! with_elements {
    ([$($($type:ident)|+),+], $from:ident, $to:ident => $body:expr) => {
        match ($from, $to) {
            $($(($crate::Slice::$type($from), $crate::SliceMut::$type($to)))|+ => $body,)+
            _ => panic!("there is no kernel for these types"),
        }
    };
    ([$($($type:ident)|+),+], $first:ident | $second:ident, $to:ident => $body:expr) => {
        match ($first, $second, $to) {
            $($(($crate::Slice::$type($first), $crate::Slice::$type($second), $crate::SliceMut::$type($to)))|+ => $body,)+
            _ => panic!("there is no kernel for these types"),
        }
    };
}
use with_elements;

/// Evaluates `$body` with `$len` as a constant if it is small, so that loops over it are unrolled.
macro_rules! unrolling {
    ($len:ident => $body:expr) => {
        unrolling!($len in 1 2 3 4 => $body)
    };
    ($len:ident in $($small:literal)* => $body:expr) => {
        match $len {
            $($small => {
                let $len: usize = $small;
                $body
            })*
            _ => $body,
        }
    };
}
use unrolling;

impl Along {
    /// Calls `job` for parts of `dst`, whose matrices have this many `rows`. A part is some whole matrices, or
    /// some rows of one, of about `task_len` elements.
    /// It gets the number of its first matrix, and the rows that each has in the part.
    fn for_each_part(
        self,
        rows: usize,
        task_len: usize,
        dst: SliceMut<'_>,
        cycles: usize,
        resources: &mut Resources<'_>,
        job: &(dyn Fn(usize, Range<usize>, SliceMut<'_>) + Sync),
    ) {
        let inner = self.inner.max(1);
        let fitting = (task_len / inner).max(1);
        let task_rows = if rows <= fitting { fitting / rows.max(1) * rows } else { fitting };
        resources.for_each_chunk(dst, task_rows * inner, cycles, 0, &|task, mut dst, _| {
            let (matrix, first) = (task * task_rows / rows, task * task_rows % rows);
            let count = dst.len() / inner;
            if rows <= fitting || first + count <= rows {
                return job(matrix, first..rows.min(first + count), dst);
            }
            job(matrix, first..rows, dst.reborrow().head((rows - first) * inner));
            job(matrix + 1, 0..first + count - rows, dst.skip((rows - first) * inner));
        });
    }
}

/// A type that is added up.
trait Summand: Copy + Default {
    /// What a long sum is kept in.
    type Wide: Copy + Default;

    fn add_to(self, total: Self::Wide) -> Self::Wide;
    fn narrowed(total: Self::Wide) -> Self;
    fn plus(self, other: Self) -> Self;
}

impl Summand for f32 {
    type Wide = f64;

    fn add_to(self, total: f64) -> f64 {
        total + f64::from(self)
    }

    fn narrowed(total: f64) -> f32 {
        total as f32
    }

    fn plus(self, other: f32) -> f32 {
        self + other
    }
}

impl Summand for i64 {
    type Wide = i64;

    fn add_to(self, total: i64) -> i64 {
        total.wrapping_add(self)
    }

    fn narrowed(total: i64) -> i64 {
        total
    }

    fn plus(self, other: i64) -> i64 {
        self.wrapping_add(other)
    }
}
