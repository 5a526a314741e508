//! Instructions that multiply small integers. Their lanes travel in f32 vectors, as bits.

use super::token::Simd;

/// A way to multiply small integers exactly, into lanes that hold 32-bit sums. Those wrap around.
pub(crate) trait DotIntegers<S: Simd> {
    /// The element of the activations.
    type A: IntegerOperand;
    /// That of the weights.
    type B: Copy;
    /// The neighbours along K that share a lane: 2 or 4.
    const K_GROUP: usize;

    /// Like [`Simd::enter`], with any extension that this needs.
    ///
    /// # Safety
    /// This processor must have that. It holds for each method below too.
    #[inline(always)]
    unsafe fn enter<R>(simd: S, body: impl FnOnce() -> R) -> R {
        simd.enter(body)
    }

    /// One group of A, for every lane.
    #[inline(always)]
    unsafe fn broadcast(simd: S, a: *const Self::A) -> S::V {
        // SAFETY: the caller grants a group, which is 32 bits unless this is overridden.
        simd.splat(unsafe { a.cast::<f32>().read_unaligned() })
    }

    /// A group of B for each lane.
    #[inline(always)]
    unsafe fn load(simd: S, b: *const Self::B) -> S::V {
        // SAFETY: the caller grants the groups, which are 32 bits unless this is overridden.
        unsafe { simd.load_f32(b.cast()) }
    }

    /// A group of A for each lane, from bytes.
    #[inline(always)]
    unsafe fn load_bytes(simd: S, a: *const u8) -> S::V {
        let mut groups = [Self::A::from_byte(0); 64];
        // SAFETY: the caller grants the groups, which fill a vector unless this is overridden.
        unsafe {
            for (at, element) in groups[..S::LANES * Self::K_GROUP].iter_mut().enumerate() {
                *element = Self::A::from_byte(*a.add(at));
            }
            simd.load_f32(groups.as_ptr().cast())
        }
    }

    /// Adds the products in each lane to `sum`, where `a` was broadcast.
    unsafe fn multiply_add(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V;

    /// Likewise, for a row of a tile.
    #[inline(always)]
    unsafe fn multiply_add_row<const N: usize>(
        simd: S,
        a: S::V,
        b: [S::V; N],
        sums: &mut [S::V; N],
    ) {
        for v in 0..N {
            // SAFETY: the same contract.
            sums[v] = unsafe { Self::multiply_add(simd, a, b[v], sums[v]) };
        }
    }

    /// Like [`multiply_add`](Self::multiply_add), where each lane has an `a` of its own.
    #[inline(always)]
    unsafe fn multiply_add_lanes(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V {
        // SAFETY: the same contract.
        unsafe { Self::multiply_add(simd, a, b, sum) }
    }
}

/// What a depthwise kernel needs besides, to keep four taps in each lane.
pub(crate) trait DotQuads<S: Simd>: DotIntegers<S> {
    /// Moves the bytes of each lane up by one. The lowest is the lane's own of `from`, with the bits `flip` inverted.
    unsafe fn shift_in(simd: S, quads: S::V, from: *const u8, flip: u8) -> S::V;
}

/// The type in which an instruction takes a byte of the activations.
pub(crate) trait IntegerOperand: Copy + 'static {
    /// Whether it reads the byte as signed.
    const IS_SIGNED: bool;
    fn from_byte(byte: u8) -> Self;
}

macro_rules! integer_operands {
    ($($type:ty: $is_signed:literal),*) => {$(
        impl IntegerOperand for $type {
            const IS_SIGNED: bool = $is_signed;

            #[inline(always)]
            fn from_byte(byte: u8) -> $type {
                byte as $type
            }
        }
    )*};
}
integer_operands!(u8: false, i8: true, i16: false);
