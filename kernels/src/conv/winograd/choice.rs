//! Whether Winograd suits a problem, and with which tiles.

use super::tiles::Tiling;
use crate::conv::geometry::Shapes;
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{Algorithm, Offer, Problem, WeightsLayout};
use crate::cpu::tuning::winograd_costs::*;
use crate::cpu::tuning::{
    WINOGRAD_GRADIENT_KC, WINOGRAD_MIN_CHANNELS, WINOGRAD_NC, WINOGRAD_TILES,
};
use crate::format::Axis;
use crate::micro::winograd::{MAX_POINTS, Scheme};
use crate::ranges::inside;
use crate::{Cpu, LINE};

/// Keeps the error under 1e-5 of the largest output. F(4x4, 5x5) is within it, and F(6x6, 3x3), which
/// reaches 1.7e-5 on 128 channels, is not.
const MAX_ERROR_GAIN: f64 = 31.0;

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

/// The instruction set of the sweeps that read and write pixels, if bundles suit the blocks of channels.
pub(super) fn pixel_cpu(problem: &Problem, groups_per_bundle: usize) -> Offer<Cpu> {
    let Shapes { src, dst } = problem.shapes();
    if !src.aligns(groups_per_bundle * problem.group_src_channels())
        || !dst.aligns(groups_per_bundle * problem.group_dst_channels())
    {
        return Err("a group starts inside a block of channels");
    }
    problem.cpu_for_blocks()
}

/// The matrix to use, given that of the direct algorithm, and the best tiles, if Winograd suits `problem`.
pub(super) fn offer(
    problem: &Problem,
    matrix: GroupMatrix,
    is_gradient: bool,
) -> Offer<(GroupMatrix, Tiling)> {
    let [_, height, width] = problem.geometry.axes;
    if problem.geometry.has_stride() {
        return Err("the stride is not 1");
    }
    let schemes = |axis: Axis| {
        Scheme::ALL
            .into_iter()
            .filter(move |&scheme| scheme.taps == axis.kernel || scheme == Scheme::DIRECT)
    };
    let costs = Costs { problem, matrix: &matrix, is_gradient };
    let (cost, tiling) = schemes(height)
        .flat_map(|height| schemes(width).map(move |width| (height, width)))
        .filter(|(height, width)| height.error_gain() * width.error_gain() <= MAX_ERROR_GAIN)
        .map(|(height, width)| Tiling::new(problem, height, width))
        .filter(|tiling| tiling.points() > 1)
        .map(|tiling| (costs.winograd(&tiling), tiling))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .ok_or("the window is not 3, 5 or 7 high or wide, as 3x3 is")?;
    let can_gain = !matrix.is_narrow() && matrix.src_channels >= WINOGRAD_MIN_CHANNELS;
    if problem.algorithm == Algorithm::Auto
        && !(can_gain && cost <= MAX_SHARE_OF_DIRECT * costs.direct())
    {
        return Err("the direct algorithm is faster");
    }
    match matrix.is_narrow() {
        true => {
            Ok((GroupMatrix { layout: WeightsLayout::Panels { k_group: 1 }, ..matrix }, tiling))
        }
        false => Ok((matrix, tiling)),
    }
}

/// What one group takes, counted in multiply-adds.
struct Costs<'a> {
    problem: &'a Problem,
    matrix: &'a GroupMatrix,
    is_gradient: bool,
}

impl Costs<'_> {
    /// The length of a tap's sum, and its columns.
    fn sizes(&self) -> (f64, f64) {
        let columns = self.matrix.columns.next_multiple_of(self.problem.cpu.lanes());
        (self.matrix.src_channels as f64, columns as f64)
    }

    fn winograd(&self, tiling: &Tiling) -> f64 {
        let (channels, n) = self.sizes();
        let planes = tiling.planes() as f64;
        let k = planes * channels;
        let tiles = tiling.len(self.problem.geometry.batch) as f64;
        let products = PRODUCT * tiles * k * n;
        let inputs = planes * channels.max(self.problem.cpu.lanes() as f64);
        let transformed = inputs + if self.is_gradient { planes * n } else { n };
        let tile_transforms = self.problem.cpu.tuning().winograd_tile_cost * tiles * transformed;
        let per_filter = match self.is_gradient {
            true => FILTER_GRADIENT * (tiles / WINOGRAD_GRADIENT_KC as f64).ceil(),
            false => FILTER * (tiles / WINOGRAD_TILES as f64).ceil(),
        };
        let filter_transforms = per_filter * k * n;
        let [_, height, width] = self.problem.geometry.kernel();
        let factor = if height == 1 || width == 1 { ONE_AXIS } else { 1.0 };
        factor * tiling.points() as f64 * (products + tile_transforms + filter_transforms)
    }

    fn direct(&self) -> f64 {
        let (k, n) = self.sizes();
        let geometry = &self.problem.geometry;
        // The forward and backward-data passes skip the taps in the padding.
        let taps_along = |axis: &Axis| match self.is_gradient || axis.kernel > MAX_POINTS {
            true => axis.kernel as f64 * axis.output as f64,
            false => (0..axis.kernel)
                .map(|tap| {
                    inside(axis.position(0, tap) as isize, 1, axis.output, axis.input).len() as f64
                })
                .sum(),
        };
        let mut cost =
            geometry.batch as f64 * geometry.axes.iter().map(taps_along).product::<f64>() * k * n;
        if self.matrix.k_group() > 1 {
            cost *= DIRECT_WITH_K_GROUP;
        }
        if self.is_gradient && self.matrix.src_channels < LINE {
            cost += DIRECT_SHORT_TAP * cost / n;
        }
        if groups_per_bundle(self.problem) > 1 {
            return cost * DIRECT_WITH_SMALL_GROUPS;
        }
        cost + DIRECT_OUTPUT * self.problem.shapes().dst.pixels() as f64 * n
    }
}
