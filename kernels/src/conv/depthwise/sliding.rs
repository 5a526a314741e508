//! Forward and backward-data passes over small depthwise windows, read in place.

use std::ops::Range;

use super::sliding_tile::{Pass, Store};
use super::sweep::{CELL_COLUMNS, CELL_ROWS, Operands, Sweep, Walk, slab};
use crate::conv::geometry::Sides;
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::{Loop, Plane};
use crate::epilogue::{Clip, Row, Sink};
use crate::{Kind, LINE, Resources, ScratchSize, Slice, SliceMut};

/// The most channels that a task takes, which bounds its copy of the weights.
const SLAB: usize = 1024;

/// An epilogue that registers cannot do gets this many channels at a time.
const WAITING_CHANNELS: usize = 64;

#[derive(Debug)]
pub(in crate::conv) struct Sliding(Sweep);

/// One call's operands, whose lengths have been checked.
struct Call<'a> {
    sides: Sides,
    input: Slice<'a>,
    sink: Sink<'a>,
    /// Set if tiles go straight to the output.
    direct: Option<(Store, Clip)>,
}

impl Sliding {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        Ok(Box::new(Sliding(Sweep::new(problem, Pass::Data)?)))
    }

    fn weights_len(&self) -> usize {
        self.0.problem.geometry.groups.min(SLAB + LINE).div_ceil(LINE) * self.0.line_pitch()
    }

    /// Room for a row of sums that waits for an epilogue which registers cannot do.
    fn waiting_len(&self) -> usize {
        self.0.problem.geometry.groups.min(WAITING_CHANNELS + LINE).next_multiple_of(LINE)
            * CELL_COLUMNS
    }

    /// Gives each line of `channels` its bias and then its taps, in f32.
    fn pack_weights(
        &self,
        weights: Slice<'_>,
        bias: Option<Slice<'_>>,
        channels: Range<usize>,
        to: &mut [f32],
    ) {
        let (problem, pitch) = (&self.0.problem, self.0.line_pitch());
        let (taps, width) = (problem.geometry.taps(), self.0.slots.len());
        let copy_lanes = |channel: usize, lines: usize, lanes: usize, to: &mut [f32]| {
            let (layers, columns) = (
                Loop { count: lines, from: taps * LINE, to: pitch },
                Loop { count: lanes, ..Loop::ONCE },
            );
            let rows = Loop { count: taps / width, from: width * LINE, to: width * LINE };
            for (tap, slot) in
                self.0.slots.iter().enumerate().filter_map(|(tap, &slot)| Some((tap, slot?)))
            {
                let from = weights.skip((channel / LINE * taps + tap) * LINE + channel % LINE);
                Plane { layers, rows, columns }.copy(
                    problem.cpu,
                    from,
                    SliceMut::F32(&mut to[(1 + slot) * LINE..]),
                );
            }
            let (from, step) = bias.map_or((Slice::F32(&[0.0]), 0), |bias| (bias.skip(channel), 1));
            let rows = Loop { count: lines, from: step * LINE, to: pitch };
            Plane { layers: Loop::ONCE, rows, columns: Loop { from: step, ..columns } }.copy(
                problem.cpu,
                from,
                SliceMut::F32(to),
            );
        };
        let (whole, odd) = (channels.len() / LINE, channels.len() % LINE);
        copy_lanes(channels.start, whole, LINE, to);
        if odd > 0 {
            let last = &mut to[whole * pitch..];
            copy_lanes(channels.end - LINE, 1, LINE - odd, last);
            copy_lanes(channels.end - odd, 1, odd, &mut last[LINE - odd..]);
        }
    }

    /// Multiplies the packed taps of each of `channels` by its `scale`.
    fn scale_weights(&self, scale: &[f32], channels: Range<usize>, packed: &mut [f32]) {
        for (first, line) in
            channels.clone().step_by(LINE).zip(packed.chunks_exact_mut(self.0.line_pitch()))
        {
            // The last line was moved back to end with the channels.
            let scale = &scale[first.min(channels.end - LINE)..][..LINE];
            for tap in &mut line.as_chunks_mut::<LINE>().0[1..] {
                tap.iter_mut().zip(scale).for_each(|(weight, scale)| *weight *= scale);
            }
        }
    }

    /// # Safety
    /// The walk must have been prepared for the call's sides, which must have `channels`. Nothing else
    /// may access those of the walk's output pixels.
    unsafe fn sweep(
        &self,
        call: &Call<'_>,
        walk: &Walk,
        channels: Range<usize>,
        weights: &mut [f32],
        waiting: &mut [f32],
    ) {
        let Call { sides, sink, .. } = call;
        let (pitch, padded) = (sides.written.channels, channels.len().next_multiple_of(LINE));
        let weights = weights[..padded / LINE * self.0.line_pitch()].as_mut_ptr();
        let operands = Operands {
            input: call.input.address(channels.start),
            weights,
            output: std::ptr::null_mut(),
            output_size: 4,
            output_pitch: padded,
            channels: channels.len(),
            store: Store::F32,
            clip: Clip::default(),
        };
        for row in walk.rows() {
            for run in walk.runs() {
                let pixels = self.0.outputs(row, run);
                if let Some((store, clip)) = call.direct {
                    let (output, output_size) = (
                        sink.output.address(pixels.first * pitch + channels.start),
                        sink.output.kind().bytes(),
                    );
                    let operands = Operands {
                        output,
                        output_size,
                        output_pitch: pixels.step * pitch,
                        store,
                        clip,
                        ..operands
                    };
                    // SAFETY: both tensors hold `sides`, and these outputs are the caller's.
                    unsafe { self.0.run(sides, row, run, operands) };
                    continue;
                }
                let mut rows = [Row::default(); CELL_COLUMNS];
                for (row, index) in
                    rows[..pixels.count].iter_mut().zip((pixels.first..).step_by(pixels.step))
                {
                    *row = Row { index, offset: index * pitch };
                }
                let output = waiting[..pixels.count * padded].as_mut_ptr().cast();
                // SAFETY: as above, and `waiting` has a padded row for each pixel.
                unsafe {
                    self.0.run(sides, row, run, Operands { output, ..operands });
                    sink.finish(waiting, &rows[..pixels.count], channels.clone());
                }
            }
        }
    }
}

impl DataKernel for Sliding {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_each::<f32>(self.weights_len())
            .and_each::<f32>(self.waiting_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let (geometry, sides @ Sides { written, .. }) = self.0.problem.check(&call);
        // The packed weights are f32, so a scale can go into them without a rounding to bf16.
        let (scale, (bias, epilogue)) = match call.epilogue.split_affine() {
            Some((affine, rest)) => (Some(affine.scale), (Some(Slice::F32(affine.shift)), rest)),
            None => (None, call.epilogue.split_bias()),
        };
        let sink = Sink::new(self.0.problem.cpu, call.output, epilogue);
        let store = match (call.input.kind(), sink.output.kind()) {
            (_, Kind::F32) if sink.can_stream(written.channels, self.0.problem.whole_lens()[1]) => {
                Some(Store::Streaming)
            }
            (_, Kind::F32) => Some(Store::F32),
            (Kind::Bf16, Kind::Bf16) => Some(Store::Bf16),
            (Kind::F32, Kind::Bf16) => None,
        };
        let (weights, call) = (
            call.weights,
            Call { sides, input: call.input, sink, direct: store.zip(epilogue.as_clip()) },
        );

        let (workers, slabs) =
            (resources.workers_for(geometry.cycles()), written.channels.div_ceil(SLAB));
        let single_rows = self.0.grid(&sides, 1).len() * slabs;
        let grid =
            self.0.grid(&sides, if workers > 1 { single_rows / (4 * workers) } else { CELL_ROWS });
        resources.share(
            workers,
            slabs * grid.len(),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let (packed, waiting) = (
                    scratch.take::<f32>(self.weights_len()),
                    scratch.take::<f32>(self.waiting_len()),
                );
                let (mut packed_slab, mut walk) = (None, Walk::new());
                for task in tasks {
                    let channels = slab(&(0..written.channels), slabs, task / grid.len());
                    if packed_slab.replace(channels.start) != Some(channels.start) {
                        self.pack_weights(weights, bias, channels.clone(), packed);
                        if let Some(scale) = scale {
                            self.scale_weights(scale, channels.clone(), packed);
                        }
                    }
                    self.0.prepare(&sides, grid.get(task % grid.len()), &mut walk);
                    let parts = if call.direct.is_some() {
                        channels.len().div_ceil(self.0.swept_channels())
                    } else {
                        channels.len().div_ceil(WAITING_CHANNELS)
                    };
                    for swept in (0..parts).map(|part| slab(&channels, parts, part)) {
                        let weights = &mut packed
                            [(swept.start - channels.start) / LINE * self.0.line_pitch()..];
                        // SAFETY: each task has a slab and a cell of its own.
                        unsafe { self.sweep(&call, &walk, swept, weights, waiting) };
                    }
                }
            },
        );
    }
}
