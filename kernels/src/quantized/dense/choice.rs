//! Whether a dense layer goes to the matrix unit, and whether it multiplies its padding.

use crate::conv::{Phase, phase_choices};
use crate::cpu::tuning::{self, BYTE_MAX_BLOCK_COLUMNS};
use crate::micro::integer::matrix::{MATRIX_TILE, STEP_BYTES};
use crate::quantized::panels::Panels;
use crate::quantized::problem::Problem;

#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    pub has_matrix_unit: bool,
    /// The axes along which the source is copied with its padding, so that each phase is one class.
    pub is_padded: [bool; 3],
}

/// The share of the windows' taps along an axis that are not padding.
fn share_inside(phases: &[Phase]) -> f32 {
    let (mut inside, mut all) = (0.0, 0.0);
    for phase in phases {
        all += phase.dst.count as f64 * phase.taps as f64;
        inside += phase
            .runs(0..phase.dst.count)
            .map(|run| run.outputs.len() as f64 * run.taps.len() as f64)
            .sum::<f64>();
    }
    if inside == all { 1.0 } else { ((inside / all) as f32).min(1.0f32.next_down()) }
}

/// How many times longer the source is along an axis with its padding, at most.
fn growth(phases: &[Phase]) -> f32 {
    let reading = || phases.iter().filter(|phase| phase.taps > 0 && phase.dst.count > 0);
    let first = reading().map(|phase| phase.position(0, 0)).min().unwrap_or(0);
    let last = reading()
        .map(|phase| phase.position(phase.dst.count - 1, phase.taps - 1))
        .max()
        .unwrap_or(0);
    ((last - first + 1) as f32 / phases.first().map_or(1, |phase| phase.src_size.max(1)) as f32)
        .max(1.0)
}

impl Choice {
    pub fn new(problem: &Problem, panels: Panels, phases: &[Vec<Phase>; 3]) -> Choice {
        let kernel = problem.integer_kernel();
        let pixels = problem.shapes().dst.pixels();
        let shares = phases
            .each_ref()
            .map(|phases| if problem.is_pointwise() { 1.0 } else { share_inside(phases) });
        let inside: f32 = shares.iter().product();
        // Dilation and strides can make the padding far larger than the image.
        let can_pad =
            inside >= 0.25 && phases.iter().map(|phases| growth(phases)).product::<f32>() <= 16.0;
        let has_matrix_unit = kernel.matrix.as_ref().is_some_and(|unit| {
            can_pad
                && matrix_unit_pays(problem, panels, phase_choices(phases), inside)
                && (unit.is_permitted)()
        });
        let vectors = panels.columns.min(panels.nr) / kernel.lanes;
        let has_thin_borders = can_pad
            && inside >= 0.5
            && pixels <= tuning::BYTE_PADDED_MAX_PIXELS / vectors.pow(2).max(1);
        let wants_padding =
            |axis| has_matrix_unit || has_thin_borders || axis == 2 && panels.taps_per_run > 1;
        Choice {
            has_matrix_unit,
            is_padded: [0, 1, 2].map(|axis| shares[axis] < 1.0 && wants_padding(axis)),
        }
    }
}

/// `inside` is the share of the taps that are not padding.
fn matrix_unit_pays(problem: &Problem, panels: Panels, phases: usize, inside: f32) -> bool {
    let rows = problem.shapes().dst.pixels().div_ceil(phases.max(1));
    let steps = (panels.k() / STEP_BYTES) as f32;
    let [across, blocks] =
        [MATRIX_TILE, BYTE_MAX_BLOCK_COLUMNS].map(|size| panels.columns.div_ceil(size) as f32);
    let of_tile =
        steps * (across * tuning::MATRIX_STEP_CYCLES + blocks * tuning::MATRIX_GATHER_CYCLES);
    let of_unit = rows.div_ceil(MATRIX_TILE) as f32 * of_tile
        + tuning::MATRIX_START_CYCLES / panels.groups as f32;
    let of_vectors = rows as f32 * across * (panels.runs * panels.run_len) as f32 * inside / 8.0;
    panels.run_pitch.is_multiple_of(STEP_BYTES) && of_unit < of_vectors
}
