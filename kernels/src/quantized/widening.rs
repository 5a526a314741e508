//! Products of floats and byte weights, which are summed in f32.
//!
//! ```text
//! for each product, some rows, and each block of columns:        a task
//!     with few rows:  widen each panel in registers, and scale its sums after each group
//!     with more:      for each KC of the sum, dequantize the block, and use the f32 tiles
//! ```

use std::ops::Range;

use super::output::{Columns, Output, Sums};
use super::panels::Panels;
use super::problem::{Inputs, Problem};
use super::weights::PackedWeights;
use crate::copy::convert;
use crate::cpu::tuning::{self, DEQUANTIZED_KC, DEQUANTIZED_ROWS, WIDEST_NR};
use crate::format::OutputRow;
use crate::gemm::{BPanels, BatchAxis, CStrip, Prefetch, Product, Segments};
use crate::micro::gemm::{STRIP, Segment};
use crate::micro::integer::widening::{FewRows, MAX_ROWS};
use crate::ranges::{block, blocks, even_block, overlap, reach, shifted};
use crate::{DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(super) struct Widening {
    problem: Problem,
    pub panels: Panels,
    /// The most rows in a task.
    task_rows: usize,
}

/// Some rows of one product, at a block of columns.
struct Task<'a> {
    a: &'a [f32],
    rows: usize,
    weights: &'a PackedWeights,
    matrix: usize,
    /// With the padding.
    columns: Range<usize>,
    /// The distance between the rows of the sums.
    pitch: usize,
}

impl Widening {
    pub fn new(problem: Problem) -> Widening {
        let task_rows = even_block(problem.shapes().dst.pixels(), DEQUANTIZED_ROWS, STRIP);
        Widening {
            problem,
            panels: Panels::for_floats(&problem),
            task_rows: task_rows.min(problem.shapes().dst.pixels()),
        }
    }

    fn widened_rows_len(&self) -> usize {
        if self.problem.dtype == DataType::F32 {
            0
        } else {
            self.task_rows.saturating_mul(self.panels.inputs)
        }
    }

    pub fn scratch(&self) -> ScratchSize {
        Columns::scratch(ScratchSize::default())
            .and_each::<OutputRow>(self.task_rows)
            .and_each::<f32>(self.task_rows * WIDEST_NR)
            .and_each::<f32>(DEQUANTIZED_KC * WIDEST_NR)
            .and_each::<f32>(self.widened_rows_len())
    }

    pub fn run(&self, inputs: Inputs<'_>, output: &Output<'_>, resources: &mut Resources<'_>) {
        let Panels { inputs: k, outputs: n, .. } = self.panels;
        let m = self.problem.shapes().dst.pixels();
        let row_parts = m.div_ceil(self.task_rows);
        let column_parts = n.div_ceil(WIDEST_NR);
        let has_few_rows = m <= tuning::WIDENING_MAX_ROWS && inputs.weights.zero_points.is_empty();
        let workers = resources
            .workers_for((m.max(3) * n).saturating_mul(k).saturating_mul(inputs.products) / 16);
        let tasks = inputs.products * row_parts * column_parts;
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            let mut columns = Columns::new(&mut scratch);
            let output_rows = scratch.take::<OutputRow>(self.task_rows);
            let sums = scratch.take::<f32>(self.task_rows * WIDEST_NR);
            let dequantized = scratch.take::<f32>(DEQUANTIZED_KC * WIDEST_NR);
            let widened = scratch.take::<f32>(self.widened_rows_len());
            let mut last_rows = None;
            for task in tasks {
                let (row_part, channels) =
                    (task / column_parts, block(n, WIDEST_NR, task % column_parts));
                let product = row_part / row_parts;
                let rows = block(m, self.task_rows, row_part % row_parts);
                let start = BatchAxis::offsets(inputs.batch, product);
                let a = inputs.src.skip(start.a + rows.start * k).head(rows.len() * k);
                if last_rows.replace(row_part) != Some(row_part) {
                    if a.dtype() != DataType::F32 {
                        convert(self.problem.cpu, a, SliceMut::F32(widened));
                    }
                    for (to, row) in output_rows.iter_mut().zip(shifted(&rows, product * m)) {
                        *to = OutputRow::at(row, n);
                    }
                }
                let task = Task {
                    a: a.as_f32().unwrap_or(widened),
                    rows: rows.len(),
                    weights: inputs.weights,
                    matrix: start.b,
                    columns: channels.start..channels.end.next_multiple_of(self.panels.nr),
                    pitch: channels.len().next_multiple_of(LINE),
                };
                sums[..task.rows * task.pitch].fill(0.0);
                match has_few_rows {
                    true => self.widen_in_registers(&task, sums),
                    false => self.dequantize_blocks(&task, dequantized, sums),
                }
                output.select(&mut columns, channels, None);
                let sums = Sums {
                    values: sums,
                    are_integers: false,
                    rows: &output_rows[..task.rows],
                    slots: None,
                    row_scales: None,
                };
                // SAFETY: tasks differ in their product, rows or channels.
                unsafe { output.finish(&columns, sums) };
            }
        });
    }

    /// The weights of a panel, and the index of its first scale.
    fn panel<'a>(&self, task: &Task<'a>, panel: &Range<usize>) -> (&'a [u8], usize) {
        let Panels { inputs: k, outputs: n, columns, .. } = self.panels;
        let bytes = &task.weights.matrices.bytes()[(task.matrix * columns + panel.start) * k..]
            [..panel.len() * k];
        (bytes, task.matrix * task.weights.k_groups * n + panel.start)
    }

    fn widen_in_registers(&self, task: &Task<'_>, sums: &mut [f32]) {
        let Panels { inputs: k, outputs: n, nr, .. } = self.panels;
        let tiles = self.problem.cpu.kernels().quantized.widening.few_rows;
        let groups = task.weights.k_groups;
        for panel in blocks(task.columns.clone(), nr) {
            let (b, first_scale) = self.panel(task, &panel);
            for rows in blocks(0..task.rows, even_block(task.rows, tiles.len(), 1)) {
                // A panel may be wider than the rows of the sums.
                let mut own = [[0.0; WIDEST_NR]; MAX_ROWS];
                let tile = FewRows {
                    a: task.a[rows.start * k..rows.end * k].as_ptr(),
                    a_pitch: k,
                    b: b.as_ptr().cast(),
                    groups,
                    group_len: k / groups,
                    scales: task.weights.scales[first_scale..][..reach(groups, n, nr)].as_ptr(),
                    scales_pitch: n,
                    sums: own.as_mut_ptr().cast(),
                    sums_pitch: WIDEST_NR,
                };
                // SAFETY: all was cut to the tile, whose sums are at most as many as `own` has.
                unsafe { tiles[rows.len() - 1](&tile) };
                let first = panel.start - task.columns.start;
                let width = nr.min(task.pitch - first);
                for (row, own) in rows.zip(&own) {
                    sums[row * task.pitch + first..][..width].copy_from_slice(&own[..width]);
                }
            }
        }
    }

    fn dequantize_blocks(&self, task: &Task<'_>, dequantized: &mut [f32], sums: &mut [f32]) {
        let cpu = self.problem.cpu;
        let Panels { inputs: k, outputs: n, nr, .. } = self.panels;
        let PackedWeights { k_groups, scales, zero_points, .. } = task.weights;
        let group_len = k / k_groups;
        for rows in blocks(0..k, DEQUANTIZED_KC) {
            let panel_stride = rows.len() * LINE;
            for panel in blocks(task.columns.clone(), nr) {
                let (b, first_scale) = self.panel(task, &panel);
                let to =
                    &mut dequantized[(panel.start - task.columns.start) / LINE * panel_stride..];
                for group in rows.start / group_len..rows.end.div_ceil(group_len) {
                    let own = overlap(&rows, block(k, group_len, group));
                    let first = first_scale + group * n;
                    let mut offsets = [0.0; WIDEST_NR];
                    offsets
                        .iter_mut()
                        .zip(zero_points.iter().skip(first))
                        .for_each(|(to, &point)| *to = point as f32);
                    let to = &mut to[(own.start - rows.start) * LINE..];
                    (cpu.kernels().quantized.widening.dequantize)(
                        &b[own.start * nr..own.end * nr],
                        &offsets,
                        &scales[first..],
                        to,
                        panel_stride,
                    );
                }
            }
            let segment = Segment { a: rows.start, b: 0, len: rows.len() };
            let b = BPanels::ungrouped(Slice::F32(dequantized), panel_stride);
            let product = Product::new(
                cpu,
                b,
                Segments::new(segment.as_list(), 1, LINE),
                task.pitch,
                Prefetch::Nothing,
            );
            let c = CStrip { data: sums, pitch: task.pitch, panel_stride: LINE, group_stride: 0 };
            product.multiply_rows(task.a, task.rows, k, c, true);
        }
    }
}
