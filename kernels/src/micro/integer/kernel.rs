//! An integer kernel: the form of its operands, and a family of tiles.

use super::matrix::MatrixUnit;
use super::tile::{IntegerTiles, QUAD, multiply};
use super::{depthwise, dot, operand};
use crate::micro::gemm::STRIP;
use crate::simd::{Access, DotIntegers, DotQuads, IntegerOperand, Simd};

/// One instance of the microkernel.
#[derive(Clone, Copy, Debug)]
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
    -> IntegerTile
    where
        u8: Access<S>,
        i8: Access<S>,
    {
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

    const fn of_dots<S: Simd, D: DotIntegers<S>, const MR: usize, const NR: usize>() -> IntegerTile
    {
        // SAFETY: as above.
        let run = |tiles: &IntegerTiles<'_>| unsafe {
            let simd = S::assume();
            D::enter(
                simd,
                #[inline(always)]
                move || dot::multiply::<S, D, MR, NR>(simd, tiles),
            )
        };
        IntegerTile { mr: MR, vectors: NR, run }
    }
}

/// How an instruction set multiplies bytes.
#[derive(Debug)]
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
    /// The same instructions, for few columns.
    pub(crate) dots: Option<&'static IntegerKernel>,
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
            dots: Some(&const { IntegerKernel::of_dots::<S, D>() }),
        }
    }

    const fn of_dots<S: Simd, D: DotIntegers<S, B = i8>>() -> IntegerKernel {
        IntegerKernel {
            a_bytes: 1,
            is_signed: D::A::IS_SIGNED,
            k_group: S::LANES * D::K_GROUP,
            lanes: 1,
            tiles: &const {
                [IntegerTile::of_dots::<S, D, 4, 1>(), IntegerTile::of_dots::<S, D, 4, 2>()]
            },
            widened_tiles: &[],
            copy: operand::copy_kernel::<S, u8>(),
            depthwise: None,
            matrix: None,
            dots: None,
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

    /// What its tiles take along K at once, and so what every run is padded to.
    #[inline]
    pub(crate) fn k_step(&self) -> usize {
        self.k_group.max(QUAD)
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
