//! A GEMM kernel: a weight format, its packing, and a family of tiles.

use super::rows::STRIP;
use super::tile::{Addressing, TileRow, multiply};
use crate::format::{DataType, Element, LINE, WeightFormat};
use crate::micro::multiply::{Interleave, Multiply};
use crate::micro::winograd;
use crate::simd::{Simd, entry};

/// The widest that a tile can be. One of that width and one row keeps enough sums in flight, and
/// reads enough panels side by side to fill the memory bus.
const MAX_VECTORS: usize = 8;

/// One instance of the batch-reduce microkernel.
#[derive(Clone, Copy)]
pub struct GemmTile {
    /// Its rows.
    pub mr: usize,
    /// Its columns, in vectors.
    pub vectors: usize,
    /// What it assumes.
    pub addressing: Addressing,
    /// Needs memory that is valid for all that the row describes.
    pub run: unsafe fn(&TileRow<'_>),
}

impl GemmTile {
    pub(crate) const fn new<
        S: Simd,
        M: Multiply<S>,
        const MODE: usize,
        const MR: usize,
        const VECTORS: usize,
    >() -> GemmTile {
        GemmTile {
            mr: MR,
            vectors: VECTORS,
            addressing: Addressing::ALL[MODE],
            run: entry!(unsafe S, multiply::<S, M, MODE, MR, VECTORS>, row),
        }
    }
}

/// The tiles that multiply one pair of operand types.
pub struct GemmKernel {
    /// The type of A.
    pub a: DataType,
    /// The format of B.
    pub b: WeightFormat,
    /// The columns in a vector.
    pub lanes: usize,
    /// Every tile.
    pub tiles: &'static [GemmTile],
    /// The width, in vectors, of the tiles that do most of the work.
    pub(crate) main_vectors: usize,
    /// The width, in vectors, of the widest tile with one row.
    pub(crate) lone_row_vectors: usize,
    pub(crate) interleave: Option<Interleave>,
    /// Winograd keeps the weights in this format too.
    pub(crate) winograd_filters: winograd::PerScheme<winograd::FiltersFn>,
    /// For each width, the rows of the tallest tile, or 0.
    max_rows: [u8; MAX_VECTORS + 1],
    /// For each addressing, width and number of rows, the tile to use.
    choices: [Choices; Addressing::ALL.len()],
}

/// The index of a tile, by its width and the rows that it is to compute.
type Choices = [[Option<u8>; STRIP + 1]; MAX_VECTORS + 1];

impl GemmKernel {
    /// Compiling fails unless the tiles can cover any strip and any columns. See [`gemm_kernel`].
    pub(crate) const fn new<S: Simd, M: Multiply<S>>(
        main_vectors: usize,
        tiles: &'static [GemmTile],
    ) -> GemmKernel {
        assert!(main_vectors.is_power_of_two() && (main_vectors * S::LANES).is_multiple_of(LINE));
        // A tile that suits better overwrites what stands in for it.
        let mut max_rows = [0; MAX_VECTORS + 1];
        let mut strided: Choices = [[None; STRIP + 1]; MAX_VECTORS + 1];
        let mut index = 0;
        while index < tiles.len() && matches!(tiles[index].addressing, Addressing::Strided) {
            let GemmTile { mr, vectors, .. } = tiles[index];
            let lower = max_rows[vectors] as usize;
            assert!(mr > lower && (mr <= lower + 2 || lower >= STRIP / 2));
            if mr > lower + 1 {
                strided[vectors][mr - 1] = Some(index as u8);
            }
            strided[vectors][mr] = Some(index as u8);
            max_rows[vectors] = mr as u8;
            index += 1;
        }
        let mut choices = [strided; Addressing::ALL.len()];
        while index < tiles.len() {
            let GemmTile { mr, vectors, addressing, .. } = tiles[index];
            choices[addressing as usize][vectors][mr] = Some(index as u8);
            let twin = match addressing {
                Addressing::Unit => Addressing::UnitPrefetching,
                Addressing::UnitPrefetching => Addressing::Unit,
                other => other,
            };
            if let Some(chosen) = &mut choices[twin as usize][vectors][mr]
                && matches!(tiles[*chosen as usize].addressing, Addressing::Strided)
            {
                *chosen = index as u8;
            }
            index += 1;
        }
        let mut vectors = 1;
        while vectors <= main_vectors {
            assert!(max_rows[vectors] > 0);
            vectors += 1;
        }
        GemmKernel {
            a: M::A::DTYPE,
            b: WeightFormat { dtype: M::B::DTYPE, k_group: M::K_GROUP },
            lanes: S::LANES,
            tiles,
            main_vectors,
            lone_row_vectors: if max_rows[MAX_VECTORS] > 0 { MAX_VECTORS } else { main_vectors },
            interleave: M::INTERLEAVE,
            winograd_filters: winograd::filters_kernels::<S, M>(),
            max_rows,
            choices,
        }
    }

    /// The columns of the main tiles.
    #[inline]
    pub(crate) fn nr(&self) -> usize {
        self.main_vectors * self.lanes
    }

    /// The columns of the widest tile with one row.
    #[inline]
    pub(crate) fn lone_row_nr(&self) -> usize {
        self.lone_row_vectors * self.lanes
    }

    /// The rows of the tallest tile that is `vectors` wide, or 0 if there is none.
    #[inline]
    pub(crate) fn max_rows(&self, vectors: usize) -> usize {
        self.max_rows.get(vectors).map_or(0, |&rows| rows.into())
    }

    /// A tile that suits `addressing`, and has `rows` rows or one more. There is one for any number up
    /// to half a strip and [`max_rows`](Self::max_rows).
    #[inline]
    pub(crate) fn tile(
        &self,
        addressing: Addressing,
        rows: usize,
        vectors: usize,
    ) -> Option<&'static GemmTile> {
        let choice = self.choices[addressing as usize][vectors][rows];
        choice.map(|index| &self.tiles[usize::from(index)])
    }
}

/// A [`GemmKernel`] for an instruction set and a way to multiply. Its tiles are listed for each
/// [`Addressing`], as `[MR MR ...] x vectors`.
///
/// `Strided` comes first, and stands in for all others; `Unit` and `UnitPrefetching` stand in for each
/// other. The strided tiles must have every width up to the main one, with rising heights that never
/// skip two in a row below 6. A greater width takes left-over columns.
macro_rules! gemm_kernel {
    (
        $isa:ty, $multiply:ty, main_vectors: $main:literal;
        $($addressing:ident: $([$($mr:literal)+] x $vectors:literal),+;)+
    ) => {{
        use $crate::micro::gemm::{Addressing, GemmKernel, GemmTile};
        let tiles = const {
            &[$($($(
                GemmTile::new::<$isa, $multiply, { Addressing::$addressing as usize }, $mr, $vectors>(),
            )+)+)+]
        };
        GemmKernel::new::<$isa, $multiply>($main, tiles)
    }};
}
pub(crate) use gemm_kernel;
