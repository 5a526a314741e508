//! Depthwise layers.
//!
//! ```text
//! for each image and phase, each box of its pixels, and some channels:     a task
//!     for each depth and each row of outputs:
//!         spread the rows of the input that are new to it, into a ring
//!         correlate, and finish whenever enough sums have gathered
//! ```

use std::ops::Range;

use super::output::{Columns, Output, Sums, of_channel};
use super::problem::{Arithmetic, Inputs, Problem};
use crate::conv::{Phase, Shapes, choose_phases, phase_choices};
use crate::cpu::tuning::{self, BYTE_DEPTHWISE_SIDE, BYTE_MAX_BLOCK_COLUMNS, BYTE_STAGED_SUMS};
use crate::format::OutputRow;
use crate::micro::integer::depthwise::{ByteRow, Correlation, TILE_WIDTH, Term};
use crate::ranges::{block, even_block};
use crate::{DataType, LINE, Resources, Scratch, ScratchSize};

/// The most taps whose products of differences of bytes, which reach 255², have an exact sum in f32.
const MAX_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// With more phases along an axis than this, nearly every task would be one pixel.
const MAX_PHASES: usize = 1 << 10;

/// The ring also has the pixels that a stride skips.
const MAX_STRIDE: usize = 16;

#[derive(Debug)]
pub(super) struct Depthwise {
    problem: Problem,
    /// None has dilation.
    phases: [Vec<Phase>; 3],
    /// The most outputs of a phase in a task, along each axis.
    band: [usize; 3],
    /// The most channels in a task.
    channels: usize,
    /// The planes, rows and pixels of the ring. With several planes each has all the rows that a task reads.
    ring: [usize; 3],
}

struct Buffers<'a> {
    columns: Columns<'a>,
    zero_points: &'a mut [u8],
    start: &'a mut [f32],
    /// For the rows at the start of the ring, and for the current ones.
    terms: [&'a mut [Term]; 2],
    ring: &'a mut [f32],
    sums: &'a mut [f32],
    rows: &'a mut [OutputRow],
}

struct Task<'a> {
    image: usize,
    phases: [&'a Phase; 3],
    /// The outputs of those.
    outputs: [Range<usize>; 3],
    channels: Range<usize>,
}

impl Depthwise {
    pub fn suits(problem: &Problem) -> bool {
        let geometry = &problem.geometry;
        problem.arithmetic == Arithmetic::Integers
            && (geometry.inputs, geometry.outputs) == (1, 1)
            && geometry.groups >= tuning::BYTE_DEPTHWISE_MIN_CHANNELS
            && geometry.taps() <= MAX_TAPS
            && geometry.axes[1].stride.max(geometry.axes[2].stride) <= MAX_STRIDE
            && geometry
                .axes
                .iter()
                .all(|axis| axis.stride.saturating_mul(axis.dilation) <= MAX_PHASES)
    }

    pub fn new(problem: Problem) -> Depthwise {
        let geometry = problem.geometry;
        let phases = geometry.axes.map(|axis| {
            Vec::from_iter(problem.direction.phases(axis).into_iter().flat_map(Phase::undilated))
        });
        let most = |axis: usize, of: fn(&Phase) -> usize| {
            phases[axis].iter().map(of).max().unwrap_or(1).max(1)
        };
        let kernel = geometry.kernel();
        let unit = 4 * problem.cpu.lanes();
        let mut side = BYTE_DEPTHWISE_SIDE;
        loop {
            let count = |axis: usize| most(axis, |phase| phase.dst.count);
            let rows =
                even_block(count(1), if kernel[0] > 1 { side } else { BYTE_DEPTHWISE_SIDE }, 1);
            let band = [
                even_block(count(0), BYTE_DEPTHWISE_SIDE / 2, 1),
                rows,
                even_block(count(2), side, TILE_WIDTH / 2),
            ];
            let extent = |axis: usize| (band[axis] - 1) * most(axis, Phase::stride) + kernel[axis];
            let (ring, lanes) = match kernel[0] {
                1 => ([1, kernel[1], extent(2)], tuning::BYTE_DEPTHWISE_LANES),
                planes => ([planes, extent(1), extent(2)], tuning::BYTE_DEPTHWISE_VOLUME_LANES),
            };
            let fitting = (lanes / ring.iter().product::<usize>()).min(BYTE_STAGED_SUMS / band[2]);
            if fitting >= unit.min(geometry.groups) || side == TILE_WIDTH {
                let channels = match fitting >= unit {
                    true => even_block(geometry.groups, fitting.min(BYTE_MAX_BLOCK_COLUMNS), unit),
                    false => even_block(geometry.groups, fitting, LINE),
                };
                return Depthwise { problem, phases, band, channels, ring };
            }
            side /= 2;
        }
    }

    fn ring_len(&self) -> usize {
        let [planes, rows, width] = self.ring;
        (planes * rows + 1) * width * self.channels
    }

    fn sums_len(&self) -> usize {
        BYTE_STAGED_SUMS + self.band[2] * self.channels
    }

    pub fn scratch(&self) -> ScratchSize {
        Columns::scratch(ScratchSize::default())
            .and_each::<u8>(self.channels + LINE)
            .and_each::<f32>(self.channels)
            .and_each::<Term>(self.problem.geometry.taps())
            .and_each::<Term>(self.problem.geometry.taps())
            .and_each::<f32>(self.ring_len())
            .and_each::<f32>(self.sums_len())
            .and_each::<OutputRow>(self.sums_len() / LINE)
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> Buffers<'a> {
        Buffers {
            columns: Columns::new(scratch),
            zero_points: scratch.take(self.channels + LINE),
            start: scratch.take(self.channels),
            terms: [(); 2].map(|()| scratch.take(self.problem.geometry.taps())),
            ring: scratch.take(self.ring_len()),
            sums: scratch.take(self.sums_len()),
            rows: scratch.take(self.sums_len() / LINE),
        }
    }

    pub fn run(&self, inputs: Inputs<'_>, output: &Output<'_>, resources: &mut Resources<'_>) {
        let Shapes { src, dst } = self.problem.shapes();
        let [depths, rows, columns] = self
            .phases
            .each_ref()
            .map(|phases| phases.iter().map(|phase| phase.dst.count).max().unwrap_or(0));
        let counts = [
            dst.channels.div_ceil(self.channels),
            columns.div_ceil(self.band[2]),
            rows.div_ceil(self.band[1]),
            depths.div_ceil(self.band[0]),
        ];
        let tasks = counts.iter().product::<usize>() * phase_choices(&self.phases) * dst.batch;
        let workers = resources.workers_for(
            (dst.len() * (self.problem.geometry.taps() / 2 + 6) + 2 * src.len())
                / self.problem.cpu.lanes(),
        );
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            let buffers = &mut self.buffers(&mut scratch);
            for mut task in tasks {
                let [channels, columns, rows, depths] = counts.map(|count| {
                    let digit = task % count;
                    task /= count;
                    digit
                });
                let (phases, image) = choose_phases(&self.phases, task);
                let outputs = [0, 1, 2].map(|axis| {
                    block(phases[axis].dst.count, self.band[axis], [depths, rows, columns][axis])
                });
                if outputs.iter().all(|outputs| !outputs.is_empty()) {
                    let channels = block(dst.channels, self.channels, channels);
                    // SAFETY: tasks differ in their pixels or their channels.
                    unsafe {
                        self.run_task(
                            &Task { image, phases, outputs, channels },
                            inputs,
                            output,
                            buffers,
                        )
                    };
                }
            }
        });
    }

    /// Sets all that goes by the channel.
    fn select(
        &self,
        channels: &Range<usize>,
        inputs: Inputs<'_>,
        output: &Output<'_>,
        buffers: &mut Buffers<'_>,
    ) {
        let weights = inputs.weights;
        output.select(
            &mut buffers.columns,
            channels.clone(),
            Some(&weights.scales[channels.start..]),
        );
        let offset = self.problem.operand_offset();
        // The sums of weights that are floats are zeros, which have the same bits in both types.
        let sums = &weights.matrices.sums[channels.clone()];
        for (index, (channel, sum)) in channels.clone().zip(sums).enumerate() {
            let zero_point = of_channel(inputs.zero_points, channel);
            buffers.zero_points[index] = zero_point as u8;
            buffers.start[index] = f32::from_bits(sum.wrapping_mul(-zero_point - offset) as u32);
        }
    }

    /// # Safety
    /// Nothing else may access the task's part of the destination.
    unsafe fn run_task(
        &self,
        task: &Task<'_>,
        inputs: Inputs<'_>,
        output: &Output<'_>,
        buffers: &mut Buffers<'_>,
    ) {
        let Task { image, phases: [d, h, w], outputs: [depths, rows, columns], channels } = task;
        let Shapes { src, dst } = self.problem.shapes();
        let kernels = inputs.weights.depthwise_kernels();
        self.select(channels, inputs, output, buffers);
        let lanes = self.problem.cpu.lanes();
        let vectors = channels.len().div_ceil(lanes);
        let pitch = channels.len().next_multiple_of(LINE);
        let [planes, ring_rows, ring_width] = self.ring;
        let row_len = ring_width * vectors * lanes;
        // Whole tiles get their inputs, as stray subnormal numbers would be slow.
        let computed = columns.len().next_multiple_of(TILE_WIDTH / 2);
        let pixels = (computed - 1) * w.stride() + w.taps;
        let inside = w.inside(columns.start, pixels);
        let first_column = w.position(columns.start, inside.start) as usize;
        let step = w.stride() * vectors * lanes;
        let weights = inputs.weights.matrices.bytes();
        let [at_start, terms] = &mut buffers.terms;
        let terms_per_row = w.taps.div_ceil(kernels.taps);
        let count = self.list_terms(task, kernels.taps, vectors * lanes, at_start);
        let terms = &mut terms[..count];
        for term in &at_start[..count] {
            assert!(term.lanes + (computed - 1) * step + vectors * lanes <= row_len);
            assert!((term.weights + vectors * lanes) * size_of::<f32>() <= weights.len());
        }
        // The next plane, or else the row after the next.
        let ahead =
            if planes > 1 { d.per_tap * src.size[1] } else { 2 * h.per_tap } * src.row_len();
        let has_large_output = dst.len() > self.problem.cpu.tuning().block_bytes();
        // A lane with several taps also has the pixels before its own, so a stride leaves some lanes unread.
        let skips_lanes = terms_per_row == 1 || kernels.taps.is_multiple_of(w.stride());
        let stored_step = if skips_lanes { w.stride() } else { 1 };
        let padding = ByteRow {
            from: &[],
            is_signed: self.problem.dtype == DataType::I8,
            pitch: w.per_tap * src.channels,
            pixels,
            inside: 0..0,
            first_stored: w.taps.saturating_sub(1) % stored_step,
            stored_step,
            vectors,
            zero_points: buffers.zero_points,
            ahead,
        };
        // Every row of padding is the one after the ring.
        let padding_place = planes * ring_rows;
        (kernels.spread)(&padding, &mut buffers.ring[padding_place * row_len..][..row_len]);
        let plane_at = |plane: usize| {
            Some(d.position(depths.start, plane) as usize)
                .filter(|&z| z < d.src_size && !inside.is_empty())
        };
        let row_at =
            |row: usize| Some(h.position(rows.start, row) as usize).filter(|&y| y < h.src_size);

        // Planes and rows of the input are numbered by the taps from the task's first.
        let (bytes, row_stride) = (inputs.src.bytes(), h.stride());
        let mut spread_planes = 0;
        let mut waiting = 0;
        for od in depths.clone() {
            let front = (od - depths.start) * d.stride();
            let first_plane = front % planes;
            let (mut spread_rows, mut first_row) = (0, 0);
            for oh in rows.clone() {
                let top = (oh - rows.start) * row_stride;
                let mut index = 0;
                let mut rows_of_terms = at_start[..count].chunks(terms_per_row.max(1));
                for (plane, plane_place) in (front..).zip(around(first_plane, d.taps, planes)) {
                    let z = plane_at(plane);
                    for (row, row_place) in (top..).zip(around(first_row, h.taps, ring_rows)) {
                        let mut place = padding_place;
                        if let Some((z, y)) = z.zip(row_at(row)) {
                            place = plane_place * ring_rows + row_place;
                            if plane >= spread_planes && row >= spread_rows {
                                let first = src.pixel(*image, [z, y, first_column]) * src.channels
                                    + channels.start;
                                let from = ByteRow {
                                    from: &bytes[first..],
                                    inside: inside.clone(),
                                    ..padding
                                };
                                (kernels.spread)(
                                    &from,
                                    &mut buffers.ring[place * row_len..][..row_len],
                                );
                            }
                        }
                        let own = rows_of_terms.next().unwrap_or_default();
                        // As floats, the padding is zeros.
                        if place != padding_place || kernels.taps > 1 {
                            for term in own {
                                terms[index] =
                                    Term { lanes: term.lanes + place * row_len, ..*term };
                                index += 1;
                            }
                        }
                    }
                }
                spread_rows = top + h.taps;
                first_row += row_stride;
                while first_row >= ring_rows {
                    first_row -= ring_rows;
                }

                let correlation = Correlation {
                    lanes: buffers.ring.as_ptr(),
                    step,
                    terms: &terms[..index],
                    row_terms: terms_per_row,
                    stride: w.stride(),
                    weights: weights.as_ptr().cast(),
                    start: buffers.start[..vectors * lanes].as_ptr(),
                    outputs: columns.len(),
                    vectors,
                    sums: buffers.sums[waiting * pitch..][..computed * pitch].as_mut_ptr(),
                    sums_pitch: pitch,
                };
                let first =
                    dst.pixel(*image, [d.dst.at(od), h.dst.at(oh), w.dst.at(columns.start)]);
                let own_rows = &mut buffers.rows[waiting..][..columns.len()];
                for (index, row) in own_rows.iter_mut().enumerate() {
                    *row = OutputRow::at(first + index * w.dst.step, dst.channels);
                }
                if has_large_output {
                    output.prefetch(own_rows, channels.start, channels.len());
                }
                // SAFETY: each term was checked to stay in its row of the ring, and the rest was cut to the tiles.
                unsafe { (kernels.correlate)(&correlation) };

                waiting += columns.len();
                if (waiting + columns.len()) * pitch > BYTE_STAGED_SUMS || oh + 1 == rows.end {
                    let rows = &buffers.rows[..std::mem::take(&mut waiting)];
                    let sums = Sums {
                        values: buffers.sums,
                        are_integers: kernels.taps > 1,
                        rows,
                        slots: None,
                        row_scales: None,
                    };
                    // SAFETY: the same contract.
                    unsafe { output.finish(&buffers.columns, sums) };
                }
            }
            spread_planes = front + d.taps;
        }
    }

    /// Lists the terms of each row of a window as if that were the first of the ring, and returns their number.
    fn list_terms(
        &self,
        task: &Task<'_>,
        taps_per_lane: usize,
        pixel_len: usize,
        terms: &mut [Term],
    ) -> usize {
        let [d, h, w] = task.phases;
        let [_, height, width] = self.problem.geometry.kernel();
        let weights_pitch = self.problem.geometry.groups.next_multiple_of(LINE);
        let mut count = 0;
        for kd in 0..d.taps {
            for kh in 0..h.taps {
                let row = (d.weight(kd) * height + h.weight(kh)) * width.div_ceil(taps_per_lane);
                for kw in (0..w.taps).rev().step_by(taps_per_lane) {
                    let term = row + (width - 1 - w.weight(kw)) / taps_per_lane;
                    terms[count] = Term {
                        lanes: kw * pixel_len,
                        weights: term * weights_pitch + task.channels.start,
                    };
                    count += 1;
                }
            }
        }
        count
    }
}

/// `count` places from `first` on, in a ring of `len` that has at least as many.
#[inline]
fn around(first: usize, count: usize, len: usize) -> impl Iterator<Item = usize> {
    assert!(first < len && count <= len);
    (first..first + count).map(move |place| if place < len { place } else { place - len })
}
