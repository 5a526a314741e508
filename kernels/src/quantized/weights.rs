//! Quantized weights, packed once.

use super::panels::Panels;
use super::problem::Problem;
use crate::conv::Direction;
use crate::cpu::tuning::WIDEST_NR;
use crate::micro::integer::depthwise;
use crate::{Cpu, DataType, LINE, Slice};

/// Weights as a caller has them.
#[derive(Clone, Copy, Debug)]
pub struct PlainWeights<'a> {
    /// u8 or i8: `[matrix][group][destination channel][tap][source channel]`.
    pub values: Slice<'a>,
    /// The equal parts of the source channels that have scales of their own.
    pub k_groups: usize,
    /// `[matrix][part][destination channel of all groups]`.
    pub scales: &'a [f32],
    /// Likewise, within the range of the values' type.
    pub zero_points: &'a [i32],
}

/// All that the layout of packed weights depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    cpu: Cpu,
    direction: Direction,
    matrices: usize,
    kernel: [usize; 3],
    /// Those of the destination.
    channels: usize,
    /// Unless the layer is depthwise.
    panels: Option<Panels>,
}

impl Format {
    pub fn new(problem: &Problem, panels: Option<Panels>) -> Format {
        let Problem { cpu, geometry, direction, matrices, .. } = *problem;
        Format {
            cpu,
            direction,
            matrices,
            kernel: geometry.kernel(),
            channels: geometry.groups * problem.outputs(),
            panels,
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct CacheLine([f32; LINE]);

/// Weights in a kernel's layout, as signed bytes unless a depthwise kernel wants floats.
#[derive(Clone, Default)]
pub(super) struct Matrices {
    lines: Vec<CacheLine>,
    /// `[matrix][run][column]`: the sum over each run of K. A depthwise layer has one for all taps.
    pub sums: Vec<i32>,
}

fn filled<T: Clone>(len: usize, value: T) -> Option<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len).ok()?;
    list.resize(len, value);
    Some(list)
}

impl Matrices {
    fn zeros(bytes: usize, sums: usize) -> Option<Matrices> {
        Some(Matrices {
            lines: filled(bytes.div_ceil(size_of::<CacheLine>()), CacheLine::default())?,
            sums: filled(sums, 0)?,
        })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: lines have no padding.
        unsafe {
            std::slice::from_raw_parts(self.lines.as_ptr().cast(), size_of_val(&self.lines[..]))
        }
    }

    fn parts_mut(&mut self) -> (&mut [u8], &mut [i32]) {
        // SAFETY: lines have no padding, and any bytes make one.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(
                self.lines.as_mut_ptr().cast(),
                size_of_val(&self.lines[..]),
            )
        };
        (bytes, &mut self.sums)
    }

    /// Packs `[matrix][group][destination channel][tap][source channel]`, with the bits `flip` inverted.
    fn of_panels(panels: Panels, matrices: usize, values: &[u8], flip: u8) -> Option<Matrices> {
        let Panels { merged, runs, taps_per_run, run_pitch, .. } = panels;
        let all_columns = panels.all_columns();
        let matrix_len = all_columns.checked_mul(panels.k())?;
        let mut packed =
            Matrices::zeros(matrix_len.checked_mul(matrices)?, runs * all_columns * matrices)?;
        let (bytes, sums) = packed.parts_mut();
        let own_inputs = panels.inputs / merged;
        let mut taps = values.chunks_exact(own_inputs.max(1));
        for matrix in 0..if own_inputs > 0 { matrices } else { 0 } {
            let bytes = &mut bytes[matrix * matrix_len..];
            for panel in panels.among(0..all_columns) {
                for column in
                    panel.clone().filter(|column| column % panels.columns < panels.outputs)
                {
                    let first_input =
                        column % panels.columns / (panels.outputs / merged) * own_inputs;
                    for (tap, values) in (0..runs * taps_per_run).zip(&mut taps) {
                        let run = tap / taps_per_run;
                        let first =
                            run * run_pitch + tap % taps_per_run * panels.inputs + first_input;
                        let mut sum = 0i32;
                        for (k, &value) in (first..).zip(values) {
                            bytes[panels.place(&panel, column, k)] = value ^ flip;
                            sum = sum.wrapping_add(((value ^ flip) as i8).into());
                        }
                        let total = &mut sums[(matrix * runs + run) * all_columns + column];
                        *total = total.wrapping_add(sum);
                    }
                }
            }
        }
        Some(packed)
    }

    /// Packs `[channel][tap]` as `[row of taps][term][channel]`, where a term has `taps_per_lane` taps. The last tap of
    /// a row is in the lowest byte of its first term.
    fn of_depthwise(
        format: &Format,
        taps_per_lane: usize,
        values: &[u8],
        flip: u8,
        zero_points: &[i32],
    ) -> Option<Matrices> {
        let [depth, height, width] = format.kernel;
        let pitch = format.channels.next_multiple_of(LINE);
        let terms = width.div_ceil(taps_per_lane);
        let mut packed = Matrices::zeros(depth * height * terms * pitch * size_of::<f32>(), pitch)?;
        let (bytes, sums) = packed.parts_mut();
        let (lanes, _) = bytes.as_chunks_mut();
        for (channel, filter) in
            values.chunks_exact(depth * height * width).take(format.channels).enumerate()
        {
            for (tap, &byte) in filter.iter().enumerate() {
                let from_end = width - 1 - tap % width;
                let lane =
                    &mut lanes[(tap / width * terms + from_end / taps_per_lane) * pitch + channel];
                let value = i32::from((byte ^ flip) as i8);
                if taps_per_lane == 1 {
                    *lane = ((value - zero_points.get(channel).unwrap_or(&0)) as f32).to_ne_bytes();
                } else {
                    lane[from_end % taps_per_lane] = byte ^ flip;
                    sums[channel] += value;
                }
            }
        }
        Some(packed)
    }
}

/// Weights with their scales and zero points, in the layout of a [`Layer`](super::Layer).
#[derive(Clone)]
pub struct PackedWeights {
    pub(super) format: Format,
    pub(super) matrices: Matrices,
    pub(super) k_groups: usize,
    /// As in [`PlainWeights`], with a spare panel at the end.
    pub(super) scales: Vec<f32>,
    /// Those of the signed bytes, or none if all are zero.
    pub(super) zero_points: Vec<i32>,
    /// If there are any: a panel of ones, which gives the sums of the activations that they multiply.
    pub(super) ones: Matrices,
}

impl PackedWeights {
    pub(super) fn new(format: Format, plain: &PlainWeights<'_>) -> Option<PackedWeights> {
        let is_unsigned = plain.values.dtype() == DataType::U8;
        let (flip, offset) = if is_unsigned { (0x80, 128) } else { (0, 0) };
        let count = format.matrices.checked_mul(plain.k_groups)?.checked_mul(format.channels)?;
        let mut scales = filled(count.checked_add(WIDEST_NR)?, 0.0)?;
        scales[..count].copy_from_slice(plain.scales);
        let mut zero_points = Vec::new();
        if plain.zero_points.iter().any(|&point| point != offset) {
            zero_points = filled(count, 0)?;
            zero_points
                .iter_mut()
                .zip(plain.zero_points)
                .for_each(|(to, point)| *to = point - offset);
        }
        let matrices = Matrices::default();
        let mut packed = PackedWeights {
            format,
            ones: matrices.clone(),
            matrices,
            k_groups: plain.k_groups,
            scales,
            zero_points,
        };
        let values = plain.values.bytes();
        let Some(panels) = format.panels else {
            packed.matrices = Matrices::of_depthwise(
                &format,
                packed.depthwise_kernels().taps,
                values,
                flip,
                &packed.zero_points,
            )?;
            return Some(packed);
        };
        packed.matrices = Matrices::of_panels(panels, format.matrices, values, flip)?;
        if !packed.zero_points.is_empty() && panels.k_group > 1 {
            let ones = filled(panels.runs * panels.taps_per_run * panels.inputs, 1)?;
            packed.ones = Matrices::of_panels(panels.for_row_sums(), 1, &ones, 0)?;
        }
        Some(packed)
    }

    /// The kernels that a depthwise layer's weights are packed for. Only floats can have their zero points subtracted,
    /// and a deconvolution's phases each take other taps of a row.
    pub(super) fn depthwise_kernels(&self) -> &'static depthwise::Kernels {
        let kernels = self.format.cpu.kernels();
        let can_group = self.zero_points.is_empty() && self.format.direction == Direction::Forward;
        kernels
            .integer
            .depthwise
            .as_ref()
            .filter(|_| can_group)
            .unwrap_or(&kernels.quantized.depthwise)
    }

    /// The memory that it takes.
    pub fn size_bytes(&self) -> usize {
        let lanes = self.matrices.sums.len()
            + self.ones.sums.len()
            + self.scales.len()
            + self.zero_points.len();
        self.matrices.bytes().len() + self.ones.bytes().len() + lanes * size_of::<f32>()
    }
}
