//! Winograd's F(4x4, 3x3): 36 products for each 4 by 4 tile of outputs, instead of 144.
//!
//! Tiles, and filters, are evaluated at 6 by 6 *points*. Each point is then a matrix product over
//! the channels. Filters are transformed a few at a time, just before they are used, so the weights
//! keep the layout of the direct kernel and their fourfold transform never leaves the cache.

mod data;
mod filters;
mod gradient;
mod points;
mod tiles;

use super::dense::Matrix;
use super::geometry::Axis;
use super::{Algorithm, Offer, Problem};
use crate::LINE;
use crate::gemm::prefers_pairs;
use crate::simd::Tiles;
pub(super) use data::Winograd;
pub(super) use gradient::WinogradGradient;

/// The tiles that are transformed together.
const BLOCK_TILES: usize = 48;

/// The written channels that are multiplied together.
const BLOCK_COLUMNS: usize = 4 * LINE;

/// The groups that are transformed together, because each has only a line or two of channels.
fn bundle(problem: &Problem) -> usize {
    let (groups, (_, columns)) = (problem.geometry.groups, problem.group_channels());
    let fits = |bundle: &usize| {
        groups % bundle == 0 && columns % LINE == 0 && bundle * columns <= BLOCK_COLUMNS
    };
    (2..=BLOCK_COLUMNS / LINE).rfind(fits).unwrap_or(1)
}

/// The weights' matrix, if Winograd suits `problem`.
fn suits(problem: &Problem, is_gradient: bool) -> Offer<Matrix> {
    let [depth, height, width] = problem.geometry.axes;
    let is_dense_3 = |axis: Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1);
    if !is_dense_3(height) || !is_dense_3(width) || depth != Axis::ABSENT {
        return Err("the window is not 3x3 with stride and dilation 1");
    }
    let mut matrix = Matrix::of(problem, !is_gradient);
    if problem.algorithm == Algorithm::Auto {
        let (reads, columns) = (matrix.reads as f64, matrix.columns.next_multiple_of(LINE) as f64);
        let written = problem.direction.sides(&problem.geometry).written;
        let [_, h, w] = written.size;
        let tiles = (written.batch * h.div_ceil(4) * w.div_ceil(4)) as f64;
        // Costs are in multiply-adds, fitted to layers of 16 to 512 channels and 4 to 112 pixels.
        let moves = if Tiles::of(problem.cpu).lanes == LINE { 12.0 } else { 8.0 };
        let transforms = tiles * moves * (reads + columns)
            + (tiles / BLOCK_TILES as f64).ceil() * 5.0 * reads * columns;
        let winograd = 36.0 * (1.1 * tiles * reads * columns + transforms);
        let taps = |size: usize| (3 * size - if is_gradient { 0 } else { 2 }) as f64;
        let pairs = !is_gradient && prefers_pairs(problem.cpu, problem.kind, matrix.reads);
        let direct = written.batch as f64
            * taps(h)
            * taps(w)
            * reads
            * columns
            * if pairs { 0.55 } else { 1.0 };
        let direct = direct * if bundle(problem) > 1 { 1.6 } else { 1.0 };
        if matrix.is_narrow() || matrix.reads < LINE || winograd > 0.9 * direct {
            return Err("the direct algorithm is faster");
        }
    } else if matrix.is_narrow() {
        matrix.layout = super::WeightsLayout::Panels { pairs: false };
    }
    Ok(matrix)
}
