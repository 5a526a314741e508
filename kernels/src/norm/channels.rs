//! Batch and group normalization of dense channels-last tensors. Each pass has three steps:
//!
//! ```text
//! for each split of each set:     sum by channel, in f32                    in tasks
//! for each group of each set:     join the splits in f64, and make a few coefficients
//! for each chunk of rows:         apply the coefficients to each channel    in tasks
//! ```

use std::ops::Range;

use super::gradients::Gradients;
use crate::copy::convert;
use crate::cpu::tuning;
use crate::epilogue::Activation;
use crate::micro::norm::Affine;
use crate::micro::norm::channels::{ChannelSums, Coefficients};
use crate::ranges::{overlap, part};
use crate::{Cpu, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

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
    /// The length of a row.
    pub channels: usize,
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

/// The [`Coefficients`] of every set, one set after another.
struct CoefficientTable<'a> {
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

/// Adds some elements of a set to a split's sums, and may choose its centres.
type Summation<'a> = dyn Fn(usize, Range<usize>, &mut [f32], ChannelSums<'_>) + Sync + 'a;

impl ChannelNorm {
    fn len(&self) -> usize {
        self.sets * self.rows * self.channels
    }

    /// The parts of a set that are summed apart.
    fn splits(&self) -> usize {
        (self.rows * self.channels / tuning::NORM_TASK_ELEMENTS)
            .min(self.rows / tuning::NORM_SPLIT_ROWS)
            .min(tuning::WANTED_TASKS / self.sets.max(1))
            .max(self.rows.div_ceil(MAX_SPLIT_ROWS))
            .max(1)
    }

    /// The scratch that each pass needs.
    pub fn scratch(&self) -> ScratchSize {
        let len = self.sets * self.channels;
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
        let len = self.sets * self.channels;
        let table = CoefficientTable {
            centre: scratch.take(len),
            scale: scratch.take(len),
            shift: scratch.take(len),
            slope: scratch.take(len),
            offset: scratch.take(len),
        };
        table.slope.fill(0.0);
        table.offset.fill(0.0);
        let mut channel = 0;
        let groups = statistics.mean.iter().zip(statistics.variance).take(len / self.group.max(1));
        for (index, (&mean, variance)) in groups.enumerate() {
            let deviation = (variance + self.epsilon).sqrt();
            for at in index * self.group..(index + 1) * self.group {
                table.centre[at] = mean;
                table.scale[at] = affine.scale.get(channel).unwrap_or(&1.0) / deviation;
                table.shift[at] = *affine.shift.get(channel).unwrap_or(&0.0);
                channel = if channel + 1 == self.channels { 0 } else { channel + 1 };
            }
        }
        table
    }

    fn coefficients<'a>(&self, table: &'a CoefficientTable<'_>, set: usize) -> Coefficients<'a> {
        let of_set = |values: &'a [f32]| &values[set * self.channels..][..self.channels];
        Coefficients {
            centre: of_set(table.centre),
            scale: of_set(table.scale),
            shift: of_set(table.shift),
            slope: of_set(table.slope),
            offset: of_set(table.offset),
            activation: self.activation,
        }
    }

    /// Lets `sum` fill zeroed rows of centres, terms and products for each split of each set.
    fn sum_splits<'a>(&self, resources: &mut Resources<'a>, sum: &Summation<'_>) -> &'a [f32] {
        let splits = self.splits();
        let channels = self.channels;
        let all = resources.scratch.take::<f32>(3 * splits * self.sets * channels);
        let cycles = self.len() / 2;
        resources.for_each_chunk(SliceMut::F32(all), 3 * channels, cycles, 0, &|task, own, _| {
            let own = own.f32s();
            own.fill(0.0);
            let (centres, sums) = own.split_at_mut(channels);
            let (terms, products) = sums.split_at_mut(channels);
            let set = task / splits;
            let rows = part(self.rows, splits, task % splits);
            let start = (set * self.rows + rows.start) * channels;
            sum(
                set,
                start..start + rows.len() * channels,
                centres,
                ChannelSums { terms, products },
            );
        });
        all
    }

    /// What each of a set's `splits` found for one channel.
    fn sums_of<'a>(
        &self,
        all: &'a [f32],
        splits: usize,
        set: usize,
        channel: usize,
    ) -> impl Iterator<Item = SplitSums> + use<'a> {
        let channels = self.channels;
        (set * splits..(set + 1) * splits).map(move |split| {
            let at = split * 3 * channels + channel;
            SplitSums {
                centre: all[at].into(),
                terms: all[at + channels].into(),
                products: all[at + 2 * channels].into(),
            }
        })
    }

    /// Lets `write` fill `output`, in pieces that lie in one set. It gets the set and the offset.
    fn for_each_piece(
        &self,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
        write: &(dyn Fn(usize, usize, SliceMut<'_>) + Sync),
    ) {
        let set_len = self.rows * self.channels;
        // Whole rows, and whole lines too, so that chunks stay aligned.
        let task_len = tuning::NORM_TASK_ELEMENTS.next_multiple_of(LINE * self.channels.max(1));
        let output = output.head(self.len());
        resources.for_each_chunk(output, task_len, self.len() / 2, 0, &|task, mut chunk, _| {
            let own = task * task_len..task * task_len + chunk.len();
            for set in own.start / set_len..own.end.div_ceil(set_len) {
                let piece = overlap(&own, set * set_len..(set + 1) * set_len);
                let to = chunk.reborrow().skip(piece.start - own.start).head(piece.len());
                write(set, piece.start, to);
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
        let all = self.sum_splits(&mut resources.reborrow(), &|_, elements, centres, sums| {
            if !elements.is_empty() {
                moments(cpu, src.skip(elements.start).head(elements.len()), centres, sums);
            }
        });
        let splits = self.splits();
        let short_split = (self.rows / splits) as f64;
        let long_splits = self.rows % splits;
        let count = (self.rows * self.group).max(1) as f64;
        let groups = self.channels / self.group;
        let results = mean.iter_mut().zip(variance).take(self.sets * groups);
        for (index, (mean, variance)) in results.enumerate() {
            let set = index / groups;
            let first_channel = index % groups * self.group;
            // All the group's moments are moved to the centre of its first split.
            let origin = f64::from(all[set * splits * 3 * self.channels + first_channel]);
            let mut sum = 0.0;
            let mut squares = 0.0;
            for channel in first_channel..first_channel + self.group {
                for (split, found) in self.sums_of(all, splits, set, channel).enumerate() {
                    let rows = if split < long_splits { short_split + 1.0 } else { short_split };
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
        self.for_each_piece(dst, resources, &|set, start, dst| {
            let residual = residual.map(|residual| residual.skip(start));
            kernel(&self.coefficients(&table, set), src.skip(start), residual, dst, self.streams())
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
            let all = self.sum_splits(resources, &|set, elements, _, sums| {
                let x = src.skip(elements.start).head(elements.len());
                let dy = diff_dst.skip(elements.start);
                (kernels.gradient_sums)(&self.coefficients(&table, set), x, dy, sums)
            });
            self.join_gradient_sums(all, &inputs, &mut table, &mut gradients);
        }
        if !gradients.src.is_empty() {
            self.for_each_piece(gradients.src, resources, &|set, start, diff_src| {
                let coefficients = self.coefficients(&table, set);
                let x = src.skip(start);
                (kernels.backward)(&coefficients, x, diff_dst.skip(start), diff_src, self.streams())
            });
        }
    }

    /// Adds the splits' sums to the gradients of the scale and the shift, and makes from them the
    /// coefficients for what reaches the source through the statistics.
    fn join_gradient_sums(
        &self,
        all: &[f32],
        inputs: &BackwardInputs<'_>,
        table: &mut CoefficientTable<'_>,
        gradients: &mut Gradients<'_>,
    ) {
        let splits = self.splits();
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
                for found in self.sums_of(all, splits, set, channel) {
                    terms += found.terms;
                    products += found.products;
                }
                if let Some(diff_shift) = gradients.shift.get_mut(channel) {
                    *diff_shift += terms as f32;
                }
                if let Some(diff_scale) = gradients.scale.get_mut(channel) {
                    *diff_scale += (products * inverse) as f32;
                }
                let scale = f64::from(table.scale[set * self.channels + channel]);
                offset -= scale * terms;
                slope -= scale * products * inverse * inverse;
            }
            if !inputs.statistics_are_fixed {
                let own = index * self.group..(index + 1) * self.group;
                table.slope[own.clone()].fill((slope / count) as f32);
                table.offset[own].fill((offset / count) as f32);
            }
        }
    }
}

/// Picks a centre for each channel of `rows`, and adds `Σ (x - centre)` and `Σ (x - centre)²` to zeros.
fn moments(cpu: Cpu, rows: Slice<'_>, centres: &mut [f32], sums: ChannelSums<'_>) {
    let kernel = cpu.typed_passes(rows.dtype()).channel_norm.moments;
    let ChannelSums { terms, products } = sums;
    let channels = centres.len();
    let count = rows.len() / channels;
    convert(cpu, rows.head(channels), SliceMut::F32(centres));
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
        let x = rows.head(end * channels).skip(done * channels);
        kernel(centres, x, ChannelSums { terms, products });
        done = end;
    }
}
