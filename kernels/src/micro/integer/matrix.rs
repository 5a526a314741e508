//! What a matrix unit does. It keeps up to 32 by 32 sums in its own registers, as four tiles, and takes 64 steps along K
//! at once.

use crate::micro::gemm::Segment;

/// The rows and the columns of one of its tiles.
pub(crate) const MATRIX_TILE: usize = 16;

/// The rows and the columns of its sums.
pub(crate) const MATRIX_SIDE: usize = 2 * MATRIX_TILE;

/// The bytes that one step takes of each row of A.
pub(crate) const STEP_BYTES: usize = 64;

/// A tile of A that has been gathered.
pub(crate) const GATHERED_BYTES: usize = MATRIX_TILE * STEP_BYTES;

/// A tile's rows of A.
#[derive(Clone, Copy)]
pub(crate) struct MatrixRows {
    pub first: *const u8,
    /// The distance between them if they are read in place. Otherwise they have been gathered as `[step][row][64]`.
    pub pitch: Option<usize>,
}

/// `sums[i][j] = start[j] + Σ_steps Σ_k a[i][step.a + k] * b[place(step.b + k, j)]`, with B as for the other tiles.
pub(crate) struct MatrixProduct<'a> {
    /// One tile or two.
    pub a: &'a [MatrixRows],
    /// Each takes 64 bytes, whatever its length, so B has zeros after that.
    pub steps: &'a [Segment],
    pub b: *const u8,
    /// Those of one tile or two, and all that the panel has.
    pub columns: usize,
    /// Whether B is too large to stay in the first-level cache.
    pub is_b_large: bool,
    /// Whether it is read only once, so that what follows it should be prefetched.
    pub streams_b: bool,
    pub start: Option<*const i32>,
    /// What to prefetch. Any address will do.
    pub ahead: *const u8,
    /// The lines of that for each step.
    pub ahead_lines: usize,
}

/// The instructions need memory that is valid for all that their arguments describe, and a thread that is between
/// `configure` and `release`. Those need `is_permitted` to have said so.
#[derive(Debug)]
pub(crate) struct MatrixUnit {
    /// Asks the operating system, the first time.
    pub is_permitted: fn() -> bool,
    pub configure: unsafe fn(),
    pub release: unsafe fn(),
    /// Copies each step of each window.
    pub gather: unsafe fn(from: *const u8, windows: &[usize], steps: &[Segment], to: *mut u8),
    /// Leaves the sums in the unit.
    pub multiply: unsafe fn(&MatrixProduct<'_>),
    /// Stores these many tiles of them, down and across, in rows that are `pitch` apart.
    pub store: unsafe fn(tiles: [usize; 2], sums: *mut i32, pitch: usize),
}
