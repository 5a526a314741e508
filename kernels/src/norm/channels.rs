//! Batch and group normalization of dense channels-last tensors. Each pass first sums by channel,
//! and then applies a few coefficients to each channel.

use std::ops::Range;

use super::passes::Coefficients;
use super::{Affine, Gradients};
use crate::copy::convert;
use crate::data::of_kind;
use crate::epilogue::Activation;
use crate::parallel::part;
use crate::simd::{Element, dispatch};
use crate::{Cpu, Resources, STREAMING_BYTES, Scratch, ScratchSize, Slice, SliceMut};

/// Elements in a task, unless a row is longer.
const TASK_ELEMENTS: usize = 32 * 1024;

/// The most rows that are summed in f32.
const SPLIT_ROWS: usize = 4096;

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

/// Adds some elements of a set to three rows of sums.
type Summation<'a> = dyn Fn(usize, Range<usize>, [&mut [f32]; 3]) + Sync + 'a;

/// The five kinds of [`Coefficients`] for every set.
struct Table<'a>([&'a mut [f32]; 5]);

impl ChannelNorm {
    fn len(&self) -> usize {
        self.sets * self.rows * self.channels
    }

    /// The parts of a set that are summed apart. Their sums are joined in f64.
    fn splits(&self) -> usize {
        let least = self.rows.div_ceil(SPLIT_ROWS);
        (self.rows * self.channels / TASK_ELEMENTS)
            .min(self.rows / 64)
            .min(64 / self.sets.max(1))
            .max(least)
            .max(1)
    }

    /// The scratch that each pass needs.
    pub fn scratch(&self) -> ScratchSize {
        let per_split = self.sets * self.channels;
        (0..5).fold(
            ScratchSize::default().and_shared::<f32>(3 * self.splits() * per_split),
            |size, _| size.and_shared::<f32>(per_split),
        )
    }

    fn table<'a>(
        &self,
        [mean, variance]: [&[f32]; 2],
        affine: Affine<'_>,
        scratch: &mut Scratch<'a>,
    ) -> Table<'a> {
        let table = Table([(); 5].map(|()| scratch.take::<f32>(self.sets * self.channels)));
        let Table([centre, scale, shift, slope, offset]) = table;
        let groups =
            mean.iter().zip(variance).flat_map(|group| std::iter::repeat_n(group, self.group));
        for ((at, channel), (&mean, variance)) in
            (0..centre.len()).zip((0..self.channels).cycle()).zip(groups)
        {
            centre[at] = mean;
            scale[at] =
                affine.scale.get(channel).unwrap_or(&1.0) / (variance + self.epsilon).sqrt();
            (shift[at], slope[at], offset[at]) =
                (*affine.shift.get(channel).unwrap_or(&0.0), 0.0, 0.0);
        }
        Table([centre, scale, shift, slope, offset])
    }

    fn coefficients<'a>(&self, table: &'a Table<'_>, set: usize) -> Coefficients<'a> {
        let [centre, scale, shift, slope, offset] =
            table.0.each_ref().map(|values| &values[set * self.channels..][..self.channels]);
        Coefficients { centre, scale, shift, slope, offset, activation: self.activation }
    }

    /// Lets `sum` fill three zeroed rows of sums for the elements of each split of each set.
    fn sums<'a>(&self, resources: &mut Resources<'a>, sum: &Summation<'_>) -> &'a [f32] {
        let (splits, channels) = (self.splits(), self.channels);
        let sums = resources.scratch.take::<f32>(3 * splits * self.sets * channels);
        resources.for_each_run(
            SliceMut::F32(sums),
            3 * channels,
            [self.len() / 2, 0],
            &|task, sums, _| {
                let (sums, set, rows) =
                    (f32::of_mut(sums), task / splits, part(self.rows, splits, task % splits));
                sums.fill(0.0);
                let [start, end] =
                    [rows.start, rows.end].map(|row| (set * self.rows + row) * channels);
                sum(
                    set,
                    start..end,
                    sums.get_disjoint_mut(
                        [0, 1, 2].map(|kind| kind * channels..(kind + 1) * channels),
                    )
                    .expect("three rows"),
                );
            },
        );
        sums
    }

    /// The three sums of each split of one channel of one set.
    fn sums_of<'a>(
        &self,
        sums: &'a [f32],
        set: usize,
        channel: usize,
    ) -> impl Iterator<Item = [f64; 3]> + use<'a> {
        let (splits, channels) = (self.splits(), self.channels);
        sums[set * splits * 3 * channels..]
            .chunks_exact(3 * channels)
            .take(splits)
            .map(move |sums| [0, 1, 2].map(|kind| sums[kind * channels + channel].into()))
    }

    /// Lets `write` fill `output`, in pieces that lie in one set. It gets the set and the offset.
    fn for_each_piece(
        &self,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
        write: &(dyn Fn(usize, usize, SliceMut<'_>, bool) + Sync),
    ) {
        let (set_len, size) =
            (self.rows * self.channels, TASK_ELEMENTS.next_multiple_of(16 * self.channels.max(1)));
        let streams = self.len() * 4 >= STREAMING_BYTES;
        resources.for_each_run(
            output.head(self.len()),
            size,
            [self.len() / 2, 0],
            &|task, mut run, _| {
                let (first, end) = (task * size, task * size + run.as_slice().len());
                for set in first / set_len..end.div_ceil(set_len) {
                    let (start, end) = (first.max(set * set_len), end.min((set + 1) * set_len));
                    write(
                        set,
                        start,
                        run.reborrow().skip(start - first).head(end - start),
                        streams,
                    );
                }
            },
        );
    }

    /// Computes the mean and the biased variance of each group of each set.
    pub fn statistics(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        [mean, variance]: [&mut [f32]; 2],
        resources: &mut Resources<'_>,
    ) {
        let (resources, channels, splits) =
            (&mut resources.reborrow(), self.channels, self.splits());
        let sums = self.sums(resources, &|_, range, sums| {
            if !range.is_empty() {
                moments(cpu, src.skip(range.start).head(range.len()), sums);
            }
        });
        let (count, groups) = ((self.rows * self.group).max(1) as f64, channels / self.group);
        let (rows, longer) = ((self.rows / splits) as f64, self.rows % splits);
        for (index, (mean, variance)) in
            mean.iter_mut().zip(variance).take(self.sets * groups).enumerate()
        {
            let (set, first_channel) = (index / groups, index % groups * self.group);
            let (origin, mut sum, mut squares) =
                (f64::from(sums[set * splits * 3 * channels + first_channel]), 0.0, 0.0);
            for channel in first_channel..first_channel + self.group {
                for (split, [centre, first, second]) in self.sums_of(sums, set, channel).enumerate()
                {
                    let (gap, rows) =
                        (centre - origin, if split < longer { rows + 1.0 } else { rows });
                    (sum, squares) = (
                        sum + first + rows * gap,
                        squares + second + gap * (2.0 * first + rows * gap),
                    );
                }
            }
            let spread = squares / count - (sum / count).powi(2);
            (*mean, *variance) =
                ((origin + sum / count) as f32, if spread < 0.0 { 0.0 } else { spread as f32 });
        }
    }

    /// Computes `dst` from the source, a residual to add (or an empty slice) and the statistics.
    pub fn forward(
        &self,
        cpu: Cpu,
        [src, residual]: [Slice<'_>; 2],
        statistics: [&[f32]; 2],
        affine: Affine<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let resources = &mut resources.reborrow();
        let table = self.table(statistics, affine, &mut resources.scratch);
        self.for_each_piece(dst, resources, &|set, start, dst, streams| {
            dispatch!(cpu, simd => of_kind!(src.kind(), T => {
                let residual = if residual.is_empty() { &[] } else { &T::of(residual)[start..] };
                self.coefficients(&table, set).forward(
                    simd,
                    [&T::of(src)[start..], residual],
                    T::of_mut(dst),
                    streams,
                )
            }))
        });
    }

    /// Computes `gradients`. `fixed` says that the statistics do not depend on the source.
    #[allow(clippy::too_many_arguments)]
    pub fn backward(
        &self,
        cpu: Cpu,
        inputs: [Slice<'_>; 2],
        statistics: [&[f32]; 2],
        fixed: bool,
        affine: Affine<'_>,
        gradients: Gradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (resources, kind, channels) =
            (&mut resources.reborrow(), inputs[0].kind(), self.channels);
        let table = self.table(statistics, affine, &mut resources.scratch);
        gradients.scale.fill(0.0);
        gradients.shift.fill(0.0);
        if !fixed || !gradients.scale.is_empty() || !gradients.shift.is_empty() {
            let sums = self.sums(resources, &|set, range, [first, second, _]| {
                dispatch!(cpu, simd => of_kind!(kind, T => {
                    self.coefficients(&table, set).gradient_sums(
                        simd,
                        inputs.map(|data| &T::of(data)[range.clone()]),
                        [first, second],
                    )
                }))
            });
            let (count, groups) = ((self.rows * self.group) as f64, channels / self.group);
            for (index, variance) in statistics[1].iter().take(self.sets * groups).enumerate() {
                let (set, first_channel) = (index / groups, index % groups * self.group);
                let (own, inverse) = (
                    first_channel..first_channel + self.group,
                    f64::from(variance + self.epsilon).sqrt().recip(),
                );
                let (mut offset, mut slope) = (0.0, 0.0);
                for channel in own.clone() {
                    let [sum, products] = self
                        .sums_of(sums, set, channel)
                        .fold([0.0; 2], |total, sums| [total[0] + sums[0], total[1] + sums[1]]);
                    gradients
                        .shift
                        .get_mut(channel)
                        .into_iter()
                        .for_each(|shift| *shift += sum as f32);
                    gradients
                        .scale
                        .get_mut(channel)
                        .into_iter()
                        .for_each(|scale| *scale += (products * inverse) as f32);
                    let scale = f64::from(table.0[1][set * channels + channel]);
                    (offset, slope) =
                        (offset - scale * sum, slope - scale * products * inverse * inverse);
                }
                for at in own.map(|channel| set * channels + channel).filter(|_| !fixed) {
                    (table.0[3][at], table.0[4][at]) =
                        ((slope / count) as f32, (offset / count) as f32);
                }
            }
        }
        if !gradients.src.as_slice().is_empty() {
            self.for_each_piece(gradients.src, resources, &|set, start, diff_src, streams| {
                dispatch!(cpu, simd => of_kind!(kind, T => {
                    self.coefficients(&table, set).backward(
                        simd,
                        inputs.map(|data| &T::of(data)[start..]),
                        T::of_mut(diff_src),
                        streams,
                    )
                }))
            });
        }
    }
}

/// Picks a centre for each channel of `rows`, and adds `Σ (x - centre)` and `Σ (x - centre)²` to zeros.
fn moments(cpu: Cpu, rows: Slice<'_>, [centre, first, second]: [&mut [f32]; 3]) {
    let channels = centre.len();
    let (count, mut done) = (rows.len() / channels, 0);
    convert(cpu, rows.head(channels), SliceMut::F32(centre));
    for end in CENTRED_AFTER.into_iter().filter(|&end| 2 * end <= count).chain([count]) {
        if done > 0 {
            let (seen, share) = (done as f32, (done as f32).recip());
            for ((centre, first), second) in centre.iter_mut().zip(&mut *first).zip(&mut *second) {
                let mean = *centre + *first * share;
                let gap = mean - *centre;
                *second -= gap * (2.0 * *first - seen * gap);
                (*centre, *first) = (mean, *first - seen * gap);
            }
        }
        let about = Coefficients { centre, ..Coefficients::default() };
        dispatch!(cpu, simd => of_kind!(rows.kind(), T => about.moments(
            simd,
            &T::of(rows)[done * channels..end * channels],
            [first, second]
        )));
        done = end;
    }
}
