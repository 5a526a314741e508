//! Forward and backward-data passes over small depthwise windows, read in place.
//!
//! ```text
//! for each block of channels, and each box of pixels:         a task
//!     copy the block's weights to f32, unless the last task did
//!     for each few of its channels: walk the box
//! ```

use std::ops::Range;

use super::channels_first::ChannelsFirst;
use super::rolling::Rolling;
use super::sliding_plan::{Pass, SlidingPlan, channel_block};
use super::walk::{RunOperands, Walk};
use crate::conv::geometry::Shapes;
use crate::conv::phase::Progression;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning::{self, SLIDING_BOX_COLUMNS, SLIDING_STAGED_CHANNELS};
use crate::epilogue::{Activation, InRegisters, Sink};
use crate::format::{ColumnBlocks, Image, OutputRow};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::depthwise::Store;
use crate::{DataType, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct Sliding {
    pub(super) plan: SlidingPlan,
    rolling: Option<Rolling>,
}

/// One call's operands, whose lengths have been checked.
pub(super) struct SlidingCall<'a> {
    pub src: Image,
    pub dst: Image,
    pub input: Slice<'a>,
    weights: Slice<'a>,
    /// A factor for each channel's weights. Like the bias, it covers the padding of the last block.
    scale: Option<&'a [f32]>,
    bias: Option<Slice<'a>>,
    pub sink: Sink<'a>,
    /// Set if tiles go straight to the output.
    direct: Option<(Store, InRegisters)>,
    /// What is then applied there, to each run or band while it is in cache.
    activation: Option<Activation>,
}

impl SlidingCall<'_> {
    /// # Safety
    /// Nothing else may access these outputs.
    pub unsafe fn activate(&self, pixels: Progression, channels: &Range<usize>) {
        let Some(activation) = self.activation else { return };
        let pitch = self.dst.pitch;
        let joined = if pixels.step == 1 && channels.len() == pitch { pixels.count } else { 1 };
        for index in (0..pixels.count).step_by(joined) {
            let start = pixels.at(index) * pitch + channels.start;
            // SAFETY: the caller's promise.
            unsafe { self.sink.activate(activation, start..start + joined * channels.len()) };
        }
    }
}

impl Sliding {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        if problem.is_channels_first() {
            return ChannelsFirst::offer(problem);
        }
        let plan = SlidingPlan::new(problem, Pass::Data)?;
        Ok(Box::new(Sliding { rolling: Rolling::instead_of(&plan), plan }))
    }

    /// Room for a row of sums whose epilogue the tiles cannot do.
    fn staged_sums_len(&self) -> usize {
        let channels = self.plan.problem.geometry.groups.min(SLIDING_STAGED_CHANNELS + LINE);
        channels.next_multiple_of(LINE) * SLIDING_BOX_COLUMNS
    }

    /// Gives each line of `channels` its bias and then its taps, in f32. A last line that is not whole
    /// moves back to end with the channels.
    pub(super) fn pack_weights(
        &self,
        call: &SlidingCall<'_>,
        channels: Range<usize>,
        to: &mut [f32],
    ) {
        let per_line = self.plan.weights_per_line();
        let whole = channels.len() / LINE;
        let odd = channels.len() % LINE;
        self.copy_lanes(call, channels.start, whole, LINE, to);
        if odd > 0 {
            let last = &mut to[whole * per_line..];
            self.copy_lanes(call, channels.end - LINE, 1, LINE - odd, last);
            self.copy_lanes(call, channels.end - odd, 1, odd, &mut last[LINE - odd..]);
        }
        let Some(scale) = call.scale else { return };
        for (first, line) in channels.clone().step_by(LINE).zip(to.chunks_exact_mut(per_line)) {
            let scale = &scale[first.min(channels.end - LINE)..][..LINE];
            let (bias_and_taps, _) = line.as_chunks_mut::<LINE>();
            for tap in &mut bias_and_taps[1..] {
                tap.iter_mut().zip(scale).for_each(|(weight, scale)| *weight *= scale);
            }
        }
    }

    /// Copies `lanes` channels of each of `lines` lines, from `channel` on.
    fn copy_lanes(
        &self,
        call: &SlidingCall<'_>,
        channel: usize,
        lines: usize,
        lanes: usize,
        to: &mut [f32],
    ) {
        let SlidingPlan { problem, tap_slots, .. } = &self.plan;
        let per_line = self.plan.weights_per_line();
        let taps = problem.geometry.taps();
        let width = tap_slots.len();
        let column_of_taps = LoopNest {
            layers: Loop { count: lines, from: taps * LINE, to: per_line },
            ..LoopNest::matrix(
                Loop { count: taps / width, from: width * LINE, to: width * LINE },
                Loop::adjacent(lanes),
            )
        };
        for (tap, slot) in tap_slots.iter().enumerate() {
            if let Some(slot) = slot {
                let from = call.weights.skip((channel / LINE * taps + tap) * LINE + channel % LINE);
                column_of_taps.copy(problem.cpu, from, SliceMut::F32(&mut to[(1 + slot) * LINE..]));
            }
        }
        let (from, step) =
            call.bias.map_or((Slice::F32(&[0.0]), 0), |bias| (bias.skip(channel), 1));
        let biases = LoopNest::matrix(
            Loop { count: lines, from: step * LINE, to: per_line },
            Loop { count: lanes, from: step, to: 1 },
        );
        biases.copy(problem.cpu, from, SliceMut::F32(to));
    }

    /// # Safety
    /// The walk must be for the call's shapes, which must have `channels`. Nothing else may access
    /// those of the walk's output pixels.
    unsafe fn compute(
        &self,
        call: &SlidingCall<'_>,
        walk: &Walk<'_>,
        channels: Range<usize>,
        weights: &mut [f32],
        staged_sums: &mut [f32],
    ) {
        let output = &call.sink.output;
        let Image { pitch, blocks, .. } = call.dst;
        let lines = channels.len().div_ceil(LINE);
        let mut operands = RunOperands {
            input: call.input.address(call.src.blocks.offset(channels.start)),
            weights: weights[..lines * self.plan.weights_per_line()].as_mut_ptr(),
            output: std::ptr::null_mut(),
            output_size: size_of::<f32>(),
            output_pitch: lines * LINE,
            output_blocks: ColumnBlocks::ADJACENT,
            channels: channels.len(),
            store: Store::F32,
            clip: None,
        };
        if let Some((store, InRegisters { clip })) = call.direct {
            operands = RunOperands {
                output_size: output.dtype().bytes(),
                output_blocks: blocks,
                store,
                clip,
                ..operands
            };
        }
        for row in walk.rows() {
            for run in walk.runs() {
                let pixels = run.outputs(row);
                if call.direct.is_some() {
                    operands.output =
                        output.address(pixels.first * pitch + blocks.offset(channels.start));
                    operands.output_pitch = pixels.step * pitch;
                    // SAFETY: both tensors hold the walk's shapes, and these outputs are the caller's.
                    unsafe {
                        walk.compute(row, run, operands);
                        call.activate(pixels, &channels);
                    }
                    continue;
                }
                let rows = &mut [OutputRow::default(); SLIDING_BOX_COLUMNS][..pixels.count];
                for (index, row) in rows.iter_mut().enumerate() {
                    *row = OutputRow::at(pixels.at(index), pitch);
                }
                operands.output = staged_sums[..pixels.count * lines * LINE].as_mut_ptr().cast();
                // SAFETY: as above, and `staged_sums` has a padded row for each pixel.
                unsafe {
                    walk.compute(row, run, operands);
                    call.sink.finish(
                        staged_sums,
                        rows,
                        channels.start..channels.end.min(call.dst.channels),
                    );
                }
            }
        }
    }

    /// Divides the epilogue between the weights, the tiles and the sink.
    fn with_epilogue<'a>(
        &self,
        call: DataCall<'a>,
        Shapes { src, dst }: Shapes,
        scratch: &mut Scratch<'a>,
    ) -> SlidingCall<'a> {
        let problem = &self.plan.problem;
        let DataCall { input, weights, output, epilogue, .. } = call;
        // The packed weights are f32, so a scale can go into them without a rounding.
        let (scale, (bias, epilogue)) = match epilogue.split_affine() {
            Some((affine, rest)) => (Some(affine.scale), (Some(Slice::F32(affine.shift)), rest)),
            None => (None, epilogue.split_bias()),
        };
        let mut padded = |values: Slice<'a>| {
            if dst.channels == dst.padded_channels() {
                return values;
            }
            let padded = scratch.take::<f32>(dst.padded_channels());
            padded[dst.channels..].fill(0.0);
            convert(problem.cpu, values.head(dst.channels), SliceMut::F32(padded));
            Slice::F32(padded)
        };
        let scale = scale.map(|scale| padded(Slice::F32(scale)).f32s());
        let bias = bias.map(padded);
        let sink = Sink::new(problem.cpu, output, epilogue).in_blocks(dst.blocks);
        let has_lines = sink.output.dtype() == input.dtype() && dst.blocks.size() >= LINE;
        let store = match sink.output.dtype() {
            DataType::F32 if has_lines && sink.can_stream(dst.pitch, problem.whole_dst_len()) => {
                Some(Store::Lines)
            }
            DataType::F32 => Some(Store::F32),
            _ => has_lines.then_some(Store::Lines),
        };
        let mut direct = store.zip(epilogue.in_registers());
        let can_activate_in_place = direct.is_none()
            && sink.output.dtype() == DataType::F32
            && src.is_channels_last()
            && dst.is_channels_last();
        let activation = epilogue.lone_activation().filter(|_| can_activate_in_place);
        if activation.is_some() {
            direct = Some((Store::F32, InRegisters { clip: None }));
        }
        SlidingCall { src, dst, input, weights, scale, bias, sink, direct, activation }
    }
}

impl DataKernel for Sliding {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        let channels = self.plan.problem.shapes().dst.padded_channels();
        ScratchSize::default()
            .and_shared::<f32>(channels)
            .and_shared::<f32>(channels)
            .and_each::<f32>(self.plan.weights_per_task())
            .and_each::<f32>(self.staged_sums_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let plan = &self.plan;
        let shapes = plan.problem.check(&call);
        let dst = shapes.dst;
        let resources = &mut resources.reborrow();
        let call = self.with_epilogue(call, shapes, &mut resources.scratch);
        if let Some((_, InRegisters { clip })) = call.direct
            && call.sink.output.dtype() == DataType::F32
            && let Some(rolling) = &self.rolling
        {
            return self.roll(rolling, &call, clip, resources);
        }
        let channels_per_walk = match call.direct {
            Some(_) if call.activation.is_some() => {
                plan.channels_per_walk().max(tuning::sliding_walk_channels::ACTIVATED)
            }
            Some(_) => plan.channels_per_walk(),
            None => plan.channels_per_walk().min(SLIDING_STAGED_CHANNELS),
        };

        let workers = resources.workers_for(plan.problem.with_batch(dst.batch).cycles());
        let mut channel_blocks = dst.padded_channels().div_ceil(tuning::SLIDING_TASK_CHANNELS);
        if dst.pixels() <= tuning::SLIDING_FEW_PIXELS {
            let max_blocks = dst.padded_channels() / tuning::SLIDING_MIN_TASK_CHANNELS;
            channel_blocks =
                channel_blocks.next_multiple_of(workers).min(max_blocks).max(channel_blocks);
        }
        let all_rows = plan.grid(dst, 1).len() * channel_blocks;
        let wanted_tasks = tuning::TASKS_PER_WORKER / 2 * workers;
        let grid = plan.grid(dst, if workers > 1 { all_rows / wanted_tasks } else { usize::MAX });
        let bytes = self.scratch().per_worker();
        resources.share(workers, channel_blocks * grid.len(), bytes, &|tasks, mut scratch| {
            let packed = scratch.take::<f32>(plan.weights_per_task());
            let staged_sums = scratch.take::<f32>(self.staged_sums_len());
            let mut packed_block = None;
            let mut walk = Walk::new(plan, shapes, call.direct.is_some());
            for task in tasks {
                let block = task / grid.len();
                let channels = channel_block(&(0..dst.padded_channels()), channel_blocks, block);
                if packed_block.replace(block) != Some(block) {
                    self.pack_weights(&call, channels.clone(), packed);
                }
                walk.move_to(grid.get(task % grid.len()));
                let walks = channels.len().div_ceil(channels_per_walk).min(channels.len() / LINE);
                for own in (0..walks).map(|index| channel_block(&channels, walks, index)) {
                    let weights = &mut packed
                        [(own.start - channels.start) / LINE * plan.weights_per_line()..];
                    // SAFETY: each task has a block of channels and a box to itself.
                    unsafe { self.compute(&call, &walk, own, weights, staged_sums) };
                }
            }
        });
    }
}
