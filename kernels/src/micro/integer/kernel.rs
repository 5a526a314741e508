//! An integer kernel: the form of its operands, and a family of tiles.

use super::matrix::MatrixUnit;
use super::tile::{IntegerTiles, multiply};
use super::{depthwise, operand};
use crate::micro::gemm::STRIP;
use crate::simd::{DotIntegers, DotQuads, IntegerOperand, Simd};

/// One instance of the microkernel.
#[derive(Clone, Copy)]
pub struct IntegerTile {
    /// Its rows.
    pub mr: usize,
    /// Its columns, in vectors.
    pub vectors: usize,
    /// Needs memory that is valid for all that the argument describes.
    pub run: unsafe fn(&IntegerTiles<'_>),
}

impl IntegerTile {
    pub(crate) const fn new<S: Simd, D: DotIntegers<S>, const MR: usize, const VECTORS: usize>()
    -> IntegerTile {
        assert!(MR <= STRIP);
        // SAFETY: a table is handed out only by a `Cpu`, which has checked its features, and the pointer's caller keeps
        // the contract.
        let run = |tiles: &IntegerTiles<'_>| unsafe {
            let simd = S::assume();
            D::enter(
                simd,
                #[inline(always)]
                move || multiply::<S, D, MR, VECTORS>(simd, tiles),
            )
        };
        IntegerTile { mr: MR, vectors: VECTORS, run }
    }
}

/// How an instruction set multiplies bytes.
pub struct IntegerKernel {
    /// The size of an element of A, which is a byte that may have been zero-extended.
    pub a_bytes: usize,
    /// Whether that byte is signed.
    pub is_signed: bool,
    /// The neighbours along K that share a lane.
    pub k_group: usize,
    /// The columns in a vector.
    pub lanes: usize,
    /// For weights of i8: every width up to the widest, by rising width and then height.
    pub tiles: &'static [IntegerTile],
    /// Likewise for weights that have been widened to i16, if that pays when many rows share them.
    pub widened_tiles: &'static [IntegerTile],
    pub(crate) copy: operand::CopyBytesFn,
    /// With four taps in each lane.
    pub(crate) depthwise: Option<depthwise::Kernels>,
    /// It reads the same operands as the tiles.
    pub(crate) matrix: Option<MatrixUnit>,
}

impl IntegerKernel {
    pub(crate) const fn new<S: Simd, D: DotIntegers<S, B = i8>>(
        tiles: &'static [IntegerTile],
    ) -> IntegerKernel {
        IntegerKernel {
            a_bytes: size_of::<D::A>(),
            is_signed: D::A::IS_SIGNED,
            k_group: D::K_GROUP,
            lanes: S::LANES,
            tiles,
            widened_tiles: &[],
            copy: operand::copy_kernel::<S, D::A>(),
            depthwise: None,
            matrix: None,
        }
    }

    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
    pub(crate) const fn with_quads<S: Simd, D: DotQuads<S, B = i8>>(
        tiles: &'static [IntegerTile],
    ) -> IntegerKernel {
        IntegerKernel {
            depthwise: Some(depthwise::Kernels::of_quads::<S, D>()),
            ..IntegerKernel::new::<S, D>(tiles)
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) const fn or_widened(self, widened_tiles: &'static [IntegerTile]) -> IntegerKernel {
        IntegerKernel { widened_tiles, ..self }
    }

    /// The columns of the widest tile, and so of a panel.
    #[inline]
    pub(crate) fn nr(&self) -> usize {
        self.tiles[self.tiles.len() - 1].vectors * self.lanes
    }
}

/// The tiles of an instruction set and a way to multiply, listed as `[MR MR ...] x vectors`.
macro_rules! integer_tiles {
    ($isa:ty, $dot:ty; $([$($mr:literal)+] x $vectors:literal),+) => {
        const { &[$($($crate::micro::integer::IntegerTile::new::<$isa, $dot, $mr, $vectors>(),)+)+] }
    };
}
pub(crate) use integer_tiles;
