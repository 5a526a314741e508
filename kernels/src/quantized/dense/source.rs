//! The input of a task, as the tiles read it: in place, or from a copy in their type whose channels are whole steps.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::plan::Dense;
use crate::conv::{OutputRun, Phase, PixelBox};
use crate::copy::convert;

use crate::micro::integer::operand::{ByteRuns, COPY_SLACK};
use crate::quantized::problem::Arithmetic;
use crate::ranges::overlap;
use crate::{DataType, Scratch, ScratchSize, Slice, SliceMut};

/// Some groups of a box of the source. Distances count the tiles' elements.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub bytes: &'a [u8],
    /// The first image, depth, row and column that it has. They may be in the padding.
    pub origin: [isize; 4],
    /// The distances along those.
    pub strides: [usize; 4],
    pub first_group: usize,
    pub group_stride: usize,
    /// If floats were rounded, the scale of each column from the first on.
    pub row_scales: Option<&'a [f32]>,
    /// If it is a copy, what the next box will probably be copied from.
    pub following: Option<Lookahead>,
}

pub(super) struct SourceBuffers<'a> {
    copy: &'a mut [u8],
    /// For rounding floats: a scale for each row, and one row as f32 and as bytes. Those also hold a pixel of padding.
    row_scales: &'a mut [f32],
    floats: &'a mut [f32],
    bytes: &'a mut [u8],
}

impl Dense {
    /// The elements that a copy has for each group of a pixel.
    fn group_len(&self) -> usize {
        if self.panels.taps_per_run > 1 { self.panels.inputs } else { self.panels.run_len }
    }

    fn source_lens(&self) -> [usize; 4] {
        if self.reads_in_place {
            return [0; 4];
        }
        let pixels = self.box_source_pixels();
        let elements = pixels
            .saturating_mul(self.panels.groups * self.group_len())
            .saturating_add(COPY_SLACK + self.kernel.k_step());
        let (rows, k) = if self.problem.arithmetic == Arithmetic::RoundedRows {
            (pixels, self.panels.inputs)
        } else {
            (0, 0)
        };
        [
            elements.saturating_mul(self.kernel.a_bytes),
            rows,
            k,
            self.panels.groups * self.panels.inputs + COPY_SLACK,
        ]
    }

    /// Cuts a phase's `outputs` into runs that use the same taps.
    pub(super) fn runs(
        &self,
        axis: usize,
        phase: &Phase,
        outputs: Range<usize>,
    ) -> impl Iterator<Item = OutputRun> + use<> {
        let is_whole = self.is_padded[axis] || self.problem.is_pointwise();
        let whole = (is_whole && !outputs.is_empty())
            .then(|| OutputRun { outputs: outputs.clone(), taps: 0..phase.taps });
        whole.into_iter().chain(phase.runs(if is_whole { 0..0 } else { outputs }))
    }

    /// The positions along an axis that these `outputs` read.
    fn extent(&self, axis: usize, outputs: &Range<usize>) -> Range<isize> {
        let mut extent: Option<Range<isize>> = None;
        for phase in &self.phases[axis] {
            let outputs = phase.outputs_in(outputs);
            for OutputRun { outputs, taps } in
                self.runs(axis, phase, outputs).filter(|run| !run.taps.is_empty())
            {
                let own = phase.position(outputs.start, taps.start)
                    ..phase.position(outputs.end - 1, taps.end - 1) + 1;
                extent = Some(
                    extent
                        .map_or(own.clone(), |all| all.start.min(own.start)..all.end.max(own.end)),
                );
            }
        }
        extent.unwrap_or_default()
    }
}

impl<'a> SourceBuffers<'a> {
    pub fn scratch(plan: &Dense, size: ScratchSize) -> ScratchSize {
        let [copy, row_scales, floats, bytes] = plan.source_lens();
        size.and_each::<u8>(copy)
            .and_each::<f32>(row_scales)
            .and_each::<f32>(floats)
            .and_each::<u8>(bytes)
    }

    pub fn new(plan: &Dense, scratch: &mut Scratch<'a>) -> Self {
        let [copy, row_scales, floats, bytes] = plan.source_lens();
        SourceBuffers {
            copy: scratch.take(copy),
            row_scales: scratch.take(row_scales),
            floats: scratch.take(floats),
            bytes: scratch.take(bytes),
        }
    }

    /// What `pixels` of the destination read of `groups`.
    pub fn read<'s>(
        &'s mut self,
        plan: &Dense,
        src: Slice<'s>,
        zero_points: &[i32],
        pixels: &PixelBox,
        groups: Range<usize>,
    ) -> Source<'s> {
        let shape = plan.problem.shapes().src;
        let strides_of = |[d, h, w]: [usize; 3], pitch: usize| {
            [d * h * w * pitch, h * w * pitch, w * pitch, pitch]
        };
        let inputs = plan.panels.inputs;
        if plan.reads_in_place {
            let strides = strides_of(shape.size, shape.channels);
            return Source {
                bytes: src.bytes(),
                origin: [0; 4],
                strides,
                first_group: 0,
                group_stride: inputs,
                row_scales: None,
                following: None,
            };
        }
        let kernel = plan.kernel;
        let [depths, rows, columns] = [0, 1, 2].map(|axis| plan.extent(axis, &pixels.axes[axis]));
        let origin = [pixels.images.start as isize, depths.start, rows.start, columns.start];
        let strides =
            strides_of([depths.len(), rows.len(), columns.len()], groups.len() * plan.group_len());
        let flip = plan.problem.operand_offset() as u8;
        let pixel = ByteRuns {
            pixels: 1,
            pitch: shape.channels,
            runs: groups.len(),
            len: inputs,
            padded_len: plan.group_len(),
            flip,
        };
        let pixel_bytes = strides[3] * kernel.a_bytes;
        let rounds = plan.problem.arithmetic == Arithmetic::RoundedRows;
        // Where the elements that were read end, and their number.
        let mut read = (0, 0);
        if rounds {
            read = (pixels.axes[2].end * inputs, pixels.axes[2].len() * inputs);
            for (index, row) in pixels.axes[2].clone().enumerate() {
                self.row_scales[index] = self.round(plan, src.skip(row * inputs).head(inputs));
                (kernel.copy)(&pixel, self.bytes, &mut self.copy[index * pixel_bytes..]);
            }
        } else {
            let inside = overlap(
                &(0..shape.width()),
                columns.start.max(0) as usize..columns.end.max(0) as usize,
            );
            if plan.is_padded != [false; 3] {
                let padding = &mut self.bytes[..groups.len() * inputs];
                match *zero_points {
                    [only] => padding.fill(only as u8),
                    _ => padding
                        .iter_mut()
                        .zip(&zero_points[groups.start * inputs..])
                        .for_each(|(to, &point)| *to = point as u8),
                }
            }
            let mut done = 0;
            let mut append = |runs: ByteRuns, from: &[u8]| {
                if runs.pixels > 0 {
                    (kernel.copy)(&runs.joined(), from, &mut self.copy[done * pixel_bytes..]);
                    done += runs.pixels;
                }
            };
            for image in pixels.images.clone() {
                for (d, h) in
                    depths.clone().flat_map(|d| rows.clone().map(move |h| (d as usize, h as usize)))
                {
                    if d >= shape.size[0] || h >= shape.size[1] || inside.is_empty() {
                        append(ByteRuns { pixels: columns.len(), pitch: 0, ..pixel }, self.bytes);
                        continue;
                    }
                    let first = shape.pixel(image, [d, h, inside.start]) * shape.channels
                        + groups.start * inputs;
                    let before = (inside.start as isize - columns.start) as usize;
                    append(ByteRuns { pixels: before, pitch: 0, ..pixel }, self.bytes);
                    append(ByteRuns { pixels: inside.len(), ..pixel }, src.skip(first).bytes());
                    append(
                        ByteRuns {
                            pixels: columns.len() - before - inside.len(),
                            pitch: 0,
                            ..pixel
                        },
                        self.bytes,
                    );
                    read = (
                        first + inside.len() * shape.channels,
                        read.1 + inside.len() * shape.channels,
                    );
                }
            }
        }
        let size = src.dtype().bytes();
        let row_scales = rounds.then_some(&*self.row_scales);
        Source {
            bytes: self.copy,
            origin,
            strides,
            first_group: groups.start,
            group_stride: plan.group_len(),
            row_scales,
            following: Some(Lookahead {
                start: src.address(0).wrapping_add(read.0 * size),
                bytes: read.1 * size,
            }),
        }
    }

    /// Rounds a row of floats into `bytes`, and returns its scale.
    fn round(&mut self, plan: &Dense, row: Slice<'_>) -> f32 {
        let cpu = plan.problem.cpu;
        if row.dtype() != DataType::F32 {
            convert(cpu, row, SliceMut::F32(self.floats));
        }
        (cpu.kernels().quantized.operand.quantize_row)(
            row.as_f32().unwrap_or(self.floats),
            self.bytes,
        )
    }
}

impl ByteRuns {
    /// The same copy in as few runs as can be.
    #[inline]
    fn joined(self) -> ByteRuns {
        if self.len != self.padded_len {
            return self;
        }
        let len = self.runs * self.len;
        let (pixels, len) =
            if self.pitch == len { (1, self.pixels * len) } else { (self.pixels, len) };
        ByteRuns { pixels, runs: 1, len, padded_len: len, ..self }
    }
}
