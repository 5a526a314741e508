//! Whether Winograd suits a problem.

use super::tiles::Tiling;
use crate::LINE;
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{Algorithm, Offer, Problem, WeightsLayout};
use crate::cpu::tuning::{self, WINOGRAD_NC, WINOGRAD_TILES};
use crate::format::Axis;
use crate::micro::winograd::POINTS;

/// The groups in a *bundle*: those that are transformed together, because each has only a line or two
/// of channels.
pub(super) fn groups_per_bundle(problem: &Problem) -> usize {
    let columns = problem.group_dst_channels();
    let fits = |&bundle: &usize| {
        problem.geometry.groups.is_multiple_of(bundle)
            && columns.is_multiple_of(LINE)
            && bundle * columns <= WINOGRAD_NC
    };
    (2..=WINOGRAD_NC / LINE).rfind(fits).unwrap_or(1)
}

/// The matrix to use, given that of the direct algorithm, if Winograd suits `problem`.
pub(super) fn offer(
    problem: &Problem,
    matrix: GroupMatrix,
    is_gradient: bool,
) -> Offer<GroupMatrix> {
    let [depth, height, width] = problem.geometry.axes;
    let is_dense_3 = |axis: Axis| axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    if !is_dense_3(height) || !is_dense_3(width) || depth != Axis::ABSENT {
        return Err("the window is not 3x3 with stride and dilation 1");
    }
    if problem.algorithm == Algorithm::Auto && !is_faster(problem, &matrix, is_gradient) {
        return Err("the direct algorithm is faster");
    }
    match matrix.is_narrow() {
        true => Ok(GroupMatrix { layout: WeightsLayout::Panels { k_group: 1 }, ..matrix }),
        false => Ok(matrix),
    }
}

/// Compares costs that are counted in multiply-adds.
fn is_faster(problem: &Problem, matrix: &GroupMatrix, is_gradient: bool) -> bool {
    use tuning::winograd_costs::*;
    if matrix.is_narrow() || matrix.src_channels < LINE {
        return false;
    }
    let dst = problem.shapes().dst;
    let k = matrix.src_channels as f64;
    let n = matrix.columns.next_multiple_of(LINE) as f64;
    let tiles = Tiling { covered: dst }.len() as f64;
    let products = PRODUCT * tiles * k * n;
    let tile_transforms = problem.cpu.tuning().winograd_tile_cost * tiles * (k + n);
    let filter_transforms = FILTER * (tiles / WINOGRAD_TILES as f64).ceil() * k * n;
    let winograd = POINTS as f64 * (products + tile_transforms + filter_transforms);

    // The direct forward and backward-data passes skip the taps in the padding.
    let taps_along = |size: usize| (3 * size - if is_gradient { 0 } else { 2 }) as f64;
    let mut direct = dst.batch as f64 * taps_along(dst.height()) * taps_along(dst.width()) * k * n;
    if matrix.k_group() > 1 {
        direct *= DIRECT_WITH_K_GROUP;
    }
    if groups_per_bundle(problem) > 1 {
        direct *= DIRECT_WITH_SMALL_GROUPS;
    }
    winograd <= MAX_SHARE_OF_DIRECT * direct
}
