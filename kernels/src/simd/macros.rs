//! The little that the traits cannot say.

/// Makes a table's entry from the `#[inline(always)]` microkernel `$body`: a function pointer with
/// the same arguments, but for the token, whose code is compiled for the instruction set `$isa`.
///
/// An unsafe body needs the second form, and a pointer type that is unsafe and has its contract.
macro_rules! entry {
    (unsafe $isa:ty, $body:expr, $($argument:ident),*) => {
        // SAFETY: the pointer's caller keeps the contract.
        entry!(@ $isa, |simd| unsafe { $body(simd, $($argument),*) }, $($argument),*)
    };
    (@ $isa:ty, |$simd:ident| $call:expr, $($argument:ident),*) => {
        |$($argument),*| {
            // SAFETY: a table is handed out only by a `Cpu`, which has checked its features.
            let $simd = unsafe { <$isa as $crate::simd::Simd>::assume() };
            $crate::simd::Simd::enter($simd, #[inline(always)] move || $call)
        }
    };
    ($isa:ty, $body:expr, $($argument:ident),*) => {
        entry!(@ $isa, |simd| $body(simd, $($argument),*), $($argument),*)
    };
}
pub(crate) use entry;

/// Repeats `$body` with `$index` going through `0..$count`, which is at most 20. Accumulators stay in
/// registers only if every index is a constant, and the optimizer does not unroll a loop this large.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!(@ $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
    };
    (@ $index:ident, $count:expr, $body:expr, $($value:literal)*) => {{
        const { assert!($count <= 20) };
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body;
        })*
    }};
}
pub(crate) use unrolled;

/// Implements `+`, `-`, `*` and `/` for a wrapper of a hardware vector.
#[cfg(target_arch = "x86_64")]
macro_rules! arithmetic {
    ($vector:ident: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector exists only where its instructions do.
                $vector(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
pub(crate) use arithmetic;
