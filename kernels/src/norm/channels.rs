//! Batch and group normalization of dense tensors. Each pass has three steps:
//!
//! ```text
//! for each split and block:       sum by channel, in f32                    in tasks
//! for each group of each set:     join the splits in f64, and make a few coefficients
//! for each chunk of rows:         apply the coefficients to each channel    in tasks
//! ```

use std::ops::Range;

use super::gradients::Gradients;
use super::short_rows::{in_wide_rows, rows_abreast, sum_in_wide_rows};
use crate::copy::convert;
use crate::cpu::tuning;
use crate::epilogue::Activation;
use crate::format::{ColumnBlocks, Image};
use crate::micro::norm::Affine;
use crate::micro::norm::channels::{ChannelSums, Coefficients};
use crate::ranges::{overlap, part, shifted};
use crate::reduce::Fold;
use crate::{ChannelLayout, Cpu, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

/// The most rows that are summed in f32, which bounds the rounding error.
const MAX_SPLIT_ROWS: usize = 4096;

/// Moments are taken about a centre, so that a large mean does not drown the variance. It starts as
/// the first row, which may be an outlier, and after this many rows moves to the mean so far.
const CENTRED_AFTER: [usize; 2] = [16, 256];

/// Each of `sets` runs of rows has statistics of its own, for each group of channels.
#[derive(Clone, Copy, Debug)]
pub struct ChannelNorm {
    /// 1 for batch normalization, and the batch for group normalization.
    pub sets: usize,
    /// The rows of a set.
    pub rows: usize,
    /// The rows of an image.
    pub pixels: usize,
    /// The length of a row.
    pub channels: usize,
    /// That of every tensor. An output may get anything in the padding of its last block.
    pub layout: ChannelLayout,
    /// The channels in a group; 1 for batch normalization.
    pub group: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// What follows the normalization.
    pub activation: Option<Activation>,
}

/// A value for each group of each set.
#[derive(Clone, Copy, Debug)]
pub struct Statistics<'a> {
    /// The means.
    pub mean: &'a [f32],
    /// The biased variances.
    pub variance: &'a [f32],
}

/// What a backward pass reads.
#[derive(Clone, Copy, Debug)]
pub struct BackwardInputs<'a> {
    /// The source of the forward pass.
    pub src: Slice<'a>,
    /// The gradient of its result.
    pub diff_dst: Slice<'a>,
    /// The statistics that it used.
    pub statistics: Statistics<'a>,
    /// Whether those do not depend on the source.
    pub statistics_are_fixed: bool,
    /// Its scale and shift.
    pub affine: Affine<'a>,
}

/// The [`Coefficients`] of every set, one set after another, each with its padding.
struct CoefficientTable<'a> {
    /// The channels of a block.
    pitch: usize,
    run: Option<usize>,
    centre: &'a mut [f32],
    scale: &'a mut [f32],
    shift: &'a mut [f32],
    slope: &'a mut [f32],
    offset: &'a mut [f32],
}

/// What one split found for one channel: see [`ChannelSums`].
struct SplitSums {
    /// Only moments have one.
    centre: f64,
    terms: f64,
    products: f64,
}

/// One block of channels in some rows.
struct Split<'a> {
    image: &'a Image,
    /// Counted through the batch.
    rows: Range<usize>,
    block: usize,
    set: usize,
}

impl Split<'_> {
    /// The runs of elements that some of its `rows` have.
    fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Image { pitch, blocks, .. } = *self.image;
        self.image.adjacent_pixels(shifted(&rows, self.rows.start)).map(move |(rows, first)| {
            shifted(&(0..rows.len() * pitch), first * pitch + self.block * blocks.pitch)
        })
    }
}

/// Adds a split to its sums, and may choose its centres.
type Summation<'a> = dyn Fn(&Split<'_>, &mut [f32], ChannelSums<'_>) + Sync + 'a;

/// Writes some elements of the output, given their coefficients.
type Writer<'a> = dyn Fn(&Coefficients<'_>, usize, SliceMut<'_>) + Sync + 'a;

/// The sums of every split: for each set, split and block, its centres, terms and products.
#[derive(Clone, Copy)]
struct AllSums<'a> {
    values: &'a [f32],
    splits: usize,
    /// The channels of a block, and of them all.
    pitch: usize,
    padded_channels: usize,
    blocks: ColumnBlocks,
}

impl AllSums<'_> {
    /// What each of a set's splits found for one channel.
    fn of(&self, set: usize, channel: usize) -> impl Iterator<Item = SplitSums> {
        (set * self.splits..(set + 1) * self.splits).map(move |split| {
            let at = split * 3 * self.padded_channels + self.blocks.offset(channel);
            SplitSums {
                centre: self.values[at].into(),
                terms: self.values[at + self.pitch].into(),
                products: self.values[at + 2 * self.pitch].into(),
            }
        })
    }
}

impl ChannelNorm {
    /// Whether channels-first tensors are best normalized where they lie.
    pub fn suits_channels_first(&self) -> bool {
        self.pixels >= tuning::NORM_MIN_PLANE
            && self.pixels * self.planes_in_block() >= tuning::NORM_MIN_BLOCK_ELEMENTS
    }

    /// Small planes go several at a time, as a block of channels that has each one's pixels adjacent.
    fn planes_in_block(&self) -> usize {
        let fitting = (tuning::NORM_BLOCK_ELEMENTS / self.pixels.max(1)).max(1);
        1 << fitting.ilog2().min(self.channels.trailing_zeros())
    }

    /// The values of a channel in such a block, if the tensors have those.
    fn run(&self) -> Option<usize> {
        (self.layout == ChannelLayout::First && self.planes_in_block() > 1).then_some(self.pixels)
    }

    fn image(&self) -> Image {
        let batch = (self.sets * self.rows).checked_div(self.pixels).unwrap_or(0);
        let image = Image::new(batch, [1, 1, self.pixels], self.channels, self.layout);
        if self.run().is_some() { image.in_blocks(self.planes_in_block()) } else { image }
    }

    fn padded_channels(&self) -> usize {
        self.layout.block().map_or(self.channels, |block| self.channels.next_multiple_of(block))
    }

    fn len(&self) -> usize {
        self.sets * self.rows * self.padded_channels()
    }

    /// The parts of a set that are summed apart.
    fn splits(&self) -> usize {
        let Image { pitch, block_count, .. } = self.image();
        let abreast = if self.run().is_some() { LINE } else { rows_abreast(pitch) };
        (self.rows * pitch / tuning::NORM_TASK_ELEMENTS)
            .min(self.rows / tuning::NORM_SPLIT_ROWS)
            .min(tuning::WANTED_TASKS / (self.sets * block_count).max(1))
            .max(self.rows.div_ceil(MAX_SPLIT_ROWS * abreast))
            .min(self.rows / self.run().unwrap_or(1))
            .max(1)
    }

    /// The rows of one of a set's `splits`. Blocks of planes are not cut.
    fn split_rows(&self, splits: usize, split: usize) -> Range<usize> {
        let unit = self.run().unwrap_or(1);
        let units = part(self.rows / unit, splits, split);
        units.start * unit..units.end * unit
    }

    /// The scratch that each pass needs.
    pub fn scratch(&self) -> ScratchSize {
        let len = self.sets * self.padded_channels();
        let sums = ScratchSize::default().and_shared::<f32>(3 * self.splits() * len);
        (0..5).fold(sums, |size, _coefficient| size.and_shared::<f32>(len))
    }

    /// The coefficients of a forward pass, and zeros for the others.
    fn table<'a>(
        &self,
        statistics: Statistics<'_>,
        affine: Affine<'_>,
        scratch: &mut Scratch<'a>,
    ) -> CoefficientTable<'a> {
        let len = self.sets * self.padded_channels();
        let table = CoefficientTable {
            pitch: self.image().pitch,
            run: self.run(),
            centre: scratch.take(len),
            scale: scratch.take(len),
            shift: scratch.take(len),
            slope: scratch.take(len),
            offset: scratch.take(len),
        };
        for values in [&mut *table.slope, table.offset] {
            values.fill(0.0);
        }
        let padded = self.padded_channels();
        let groups = self.channels / self.group.max(1);
        for set in 0..self.sets {
            let first = set * padded;
            for values in [&mut *table.centre, table.scale, table.shift] {
                values[first + self.channels..first + padded].fill(0.0);
            }
            let means = &statistics.mean[set * groups..][..groups];
            for (group, (&mean, variance)) in
                means.iter().zip(&statistics.variance[set * groups..]).enumerate()
            {
                let deviation = (variance + self.epsilon).sqrt();
                for channel in group * self.group..(group + 1) * self.group {
                    let at = first + channel;
                    table.centre[at] = mean;
                    table.scale[at] = affine.scale.get(channel).unwrap_or(&1.0) / deviation;
                    table.shift[at] = *affine.shift.get(channel).unwrap_or(&0.0);
                }
            }
        }
        table
    }

    /// Those of one block of a set.
    fn coefficients<'a>(
        &self,
        table: &'a CoefficientTable<'_>,
        set: usize,
        block: usize,
    ) -> Coefficients<'a> {
        let len = table.pitch;
        let first = set * self.padded_channels() + block * len;
        let own = |values: &'a [f32]| &values[first..][..len];
        Coefficients {
            run: table.run,
            centre: own(table.centre),
            scale: own(table.scale),
            shift: own(table.shift),
            slope: own(table.slope),
            offset: own(table.offset),
            activation: self.activation,
        }
    }

    /// Lets `sum` fill zeroed rows of centres, terms and products for each block of each split.
    fn sum_splits<'a>(&self, resources: &mut Resources<'a>, sum: &Summation<'_>) -> AllSums<'a> {
        let splits = self.splits();
        let image = &self.image();
        let Image { pitch, block_count, .. } = *image;
        let padded_channels = self.padded_channels();
        let values = resources.scratch.take::<f32>(3 * splits * self.sets * padded_channels);
        let cycles = self.len() / 2;
        resources.for_each_chunk(SliceMut::F32(values), 3 * pitch, cycles, 0, &|task, own, _| {
            let own = own.f32s();
            own.fill(0.0);
            let (centres, sums) = own.split_at_mut(pitch);
            let (terms, products) = sums.split_at_mut(pitch);
            let set = task / block_count / splits;
            let rows = self.split_rows(splits, task / block_count % splits);
            let split = Split {
                image,
                rows: shifted(&rows, set * self.rows),
                block: task % block_count,
                set,
            };
            sum(&split, centres, ChannelSums { terms, products });
        });
        let blocks = match image.is_channels_last() {
            true => ColumnBlocks::ADJACENT,
            false => ColumnBlocks::new(pitch, 3 * pitch),
        };
        AllSums { values, splits, pitch, padded_channels, blocks }
    }

    /// Lets `write` fill `output`, in pieces that have one set of coefficients. It gets their offsets.
    fn for_each_piece(
        &self,
        table: &CoefficientTable<'_>,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
        write: &Writer<'_>,
    ) {
        let Image { pitch, block_count, .. } = self.image();
        // A plane is the adjacent rows that share their coefficients.
        let plane_rows = if block_count == 1 { self.rows } else { self.pixels };
        let plane_len = plane_rows * pitch;
        // Whole rows, and whole lines too, so that chunks stay aligned.
        let unit = table.run.unwrap_or(LINE) * pitch.max(1);
        let task_len = tuning::NORM_TASK_ELEMENTS.next_multiple_of(unit);
        let output = output.head(self.len());
        resources.for_each_chunk(output, task_len, self.len() / 2, 0, &|task, mut chunk, _| {
            let own = task * task_len..task * task_len + chunk.len();
            for plane in own.start / plane_len..own.end.div_ceil(plane_len) {
                let set = plane / block_count * plane_rows / self.rows;
                let coefficients = self.coefficients(table, set, plane % block_count);
                let piece = overlap(&own, plane * plane_len..(plane + 1) * plane_len);
                in_wide_rows(&coefficients, piece, |coefficients, part| {
                    let to = chunk.reborrow().skip(part.start - own.start).head(part.len());
                    write(coefficients, part.start, to);
                });
            }
        });
    }

    fn streams(&self) -> bool {
        self.len() * size_of::<f32>() >= tuning::STREAMING_BYTES
    }

    /// Computes the mean and the biased variance of each group of each set.
    pub fn statistics(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        mean: &mut [f32],
        variance: &mut [f32],
        resources: &mut Resources<'_>,
    ) {
        if self.layout == ChannelLayout::First && self.group > 1 && self.rows == self.pixels {
            // A group's planes are adjacent, and so count as one.
            let pixels = self.pixels * self.group;
            let channels = self.channels / self.group;
            let joined = ChannelNorm { rows: pixels, pixels, channels, group: 1, ..*self };
            if joined.splits() <= self.splits() * self.group {
                return joined.statistics(cpu, src, mean, variance, resources);
            }
        }
        let run = self.run();
        let all = self.sum_splits(&mut resources.reborrow(), &|split, centres, sums| match run {
            Some(run) => moments_of_planes(cpu, src, split, run, centres, sums),
            None => moments(cpu, src, split, centres, sums),
        });
        let splits = all.splits;
        let long_split = self.split_rows(splits, 0).len() as f64;
        let short_split = self.split_rows(splits, splits - 1).len() as f64;
        let long_splits = self.rows / run.unwrap_or(1) % splits;
        let count = (self.rows * self.group).max(1) as f64;
        let groups = self.channels / self.group;
        let results = mean.iter_mut().zip(variance).take(self.sets * groups);
        for (index, (mean, variance)) in results.enumerate() {
            let set = index / groups;
            let first_channel = index % groups * self.group;
            // All the group's moments are moved to the centre of its first split.
            let origin = all.of(set, first_channel).next().map_or(0.0, |first| first.centre);
            let mut sum = 0.0;
            let mut squares = 0.0;
            for channel in first_channel..first_channel + self.group {
                for (split, found) in all.of(set, channel).enumerate() {
                    let rows = if split < long_splits { long_split } else { short_split };
                    let gap = found.centre - origin;
                    sum = sum + found.terms + rows * gap;
                    squares = squares + found.products + gap * (2.0 * found.terms + rows * gap);
                }
            }
            let spread = squares / count - (sum / count).powi(2);
            *mean = (origin + sum / count) as f32;
            *variance = if spread < 0.0 { 0.0 } else { spread as f32 };
        }
    }

    /// Normalizes `src`, adds `residual`, and applies the activation.
    #[allow(clippy::too_many_arguments)]
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        residual: Option<Slice<'_>>,
        statistics: Statistics<'_>,
        affine: Affine<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = cpu.typed_passes(src.dtype()).channel_norm.forward;
        let resources = &mut resources.reborrow();
        let table = self.table(statistics, affine, &mut resources.scratch);
        self.for_each_piece(&table, dst, resources, &|coefficients, start, dst| {
            let residual = residual.map(|residual| residual.skip(start));
            kernel(coefficients, src.skip(start), residual, dst, self.streams())
        });
    }

    /// Computes `gradients`.
    pub fn backward(
        &self,
        cpu: Cpu,
        inputs: BackwardInputs<'_>,
        mut gradients: Gradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        let BackwardInputs { src, diff_dst, statistics, statistics_are_fixed, affine } = inputs;
        let kernels = &cpu.typed_passes(src.dtype()).channel_norm;
        let resources = &mut resources.reborrow();
        let mut table = self.table(statistics, affine, &mut resources.scratch);
        gradients.scale.fill(0.0);
        gradients.shift.fill(0.0);
        if !statistics_are_fixed || !gradients.scale.is_empty() || !gradients.shift.is_empty() {
            let all = self.sum_splits(resources, &|split, _, mut sums| {
                let coefficients = self.coefficients(&table, split.set, split.block);
                for run in split.runs(0..split.rows.len()) {
                    sum_in_wide_rows(&coefficients, run, &mut sums, |coefficients, part, sums| {
                        let x = src.skip(part.start).head(part.len());
                        (kernels.gradient_sums)(coefficients, x, diff_dst.skip(part.start), sums)
                    });
                }
            });
            self.join_gradient_sums(all, &inputs, &mut table, &mut gradients);
        }
        if !gradients.src.is_empty() {
            self.for_each_piece(
                &table,
                gradients.src,
                resources,
                &|coefficients, start, diff_src| {
                    let x = src.skip(start);
                    (kernels.backward)(
                        coefficients,
                        x,
                        diff_dst.skip(start),
                        diff_src,
                        self.streams(),
                    )
                },
            );
        }
    }

    /// Adds the splits' sums to the gradients of the scale and the shift, and makes from them the
    /// coefficients for what reaches the source through the statistics.
    fn join_gradient_sums(
        &self,
        all: AllSums<'_>,
        inputs: &BackwardInputs<'_>,
        table: &mut CoefficientTable<'_>,
        gradients: &mut Gradients<'_>,
    ) {
        let count = (self.rows * self.group) as f64;
        let groups = self.channels / self.group;
        let variances = inputs.statistics.variance.iter().take(self.sets * groups);
        for (index, variance) in variances.enumerate() {
            let set = index / groups;
            let first_channel = index % groups * self.group;
            let inverse = f64::from(variance + self.epsilon).sqrt().recip();
            let mut offset = 0.0;
            let mut slope = 0.0;
            for channel in first_channel..first_channel + self.group {
                let mut terms = 0.0;
                let mut products = 0.0;
                for found in all.of(set, channel) {
                    terms += found.terms;
                    products += found.products;
                }
                if let Some(diff_shift) = gradients.shift.get_mut(channel) {
                    *diff_shift += terms as f32;
                }
                if let Some(diff_scale) = gradients.scale.get_mut(channel) {
                    *diff_scale += (products * inverse) as f32;
                }
                let scale = f64::from(table.scale[set * all.padded_channels + channel]);
                offset -= scale * terms;
                slope -= scale * products * inverse * inverse;
            }
            if !inputs.statistics_are_fixed {
                let own = shifted(&(0..self.group), set * all.padded_channels + first_channel);
                table.slope[own.clone()].fill((slope / count) as f32);
                table.offset[own].fill((offset / count) as f32);
            }
        }
    }
}

/// Picks a centre for each channel of a split, and adds `Σ (x - centre)` and `Σ (x - centre)²` to zeros.
fn moments(
    cpu: Cpu,
    src: Slice<'_>,
    split: &Split<'_>,
    centres: &mut [f32],
    sums: ChannelSums<'_>,
) {
    let kernel = cpu.typed_passes(src.dtype()).channel_norm.moments;
    let ChannelSums { terms, products } = sums;
    let count = split.rows.len();
    let Some(first_row) = split.runs(0..count.min(1)).next() else { return };
    convert(cpu, src.skip(first_row.start).head(first_row.len()), SliceMut::F32(centres));
    let mut done = 0;
    for end in CENTRED_AFTER.into_iter().filter(|&end| 2 * end <= count).chain([count]) {
        if done > 0 {
            let seen = done as f32;
            let share = seen.recip();
            for ((centre, sum), squares) in centres.iter_mut().zip(&mut *terms).zip(&mut *products)
            {
                let mean = *centre + *sum * share;
                let gap = mean - *centre;
                *squares -= gap * (2.0 * *sum - seen * gap);
                *sum -= seen * gap;
                *centre = mean;
            }
        }
        let coefficients = Coefficients { centre: centres, ..Coefficients::default() };
        for run in split.runs(done..end) {
            sum_in_wide_rows(
                &coefficients,
                run,
                &mut ChannelSums { terms, products },
                |wide, part, sums| kernel(wide, src.skip(part.start).head(part.len()), sums),
            );
        }
        done = end;
    }
}

/// The same for a block of planes of `run` values. The centres are the means of its first image.
fn moments_of_planes(
    cpu: Cpu,
    src: Slice<'_>,
    split: &Split<'_>,
    run: usize,
    centres: &mut [f32],
    sums: ChannelSums<'_>,
) {
    let passes = cpu.typed_passes(src.dtype());
    let Some(first_image) = split.runs(0..split.rows.len()).next() else { return };
    (passes.fold_matrices)(Fold::Sum(1.0), src.skip(first_image.start), run, 1, centres);
    centres.iter_mut().for_each(|centre| *centre /= run as f32);
    let coefficients = Coefficients { centre: centres, run: Some(run), ..Coefficients::default() };
    for images in split.runs(0..split.rows.len()) {
        let sums = ChannelSums { terms: sums.terms, products: sums.products };
        (passes.channel_norm.moments)(
            &coefficients,
            src.skip(images.start).head(images.len()),
            sums,
        );
    }
}
