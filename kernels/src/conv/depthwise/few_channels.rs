//! 3x3 depthwise layers with less than a line of channels. The window rolls over them where they lie, with
//! masks for the lanes that they lack.
//!
//! ```text
//! for each image, and each band of its rows:          a task of a data pass
//!     for each vector of the channels: roll the window over the band
//! ```

use std::ops::Range;

use super::rolling::{Rolling, bands, plane};
use super::sliding_plan::Pass;
use crate::conv::geometry::Shapes;
use crate::conv::gradient::{
    BiasSource, Fraction, GradientKernel, SplitKernel, SplitShape, Splits,
};
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning;
use crate::epilogue::Sink;
use crate::format::OutputRow;
use crate::gemm::StripRows;
use crate::micro::Clip;
use crate::micro::depthwise::rolling::Plane;
use crate::micro::gemm::{RowTable, strips};
use crate::ranges::{block, blocks, even_block, part};
use crate::{DataType, LINE, Resources, ScratchSize, SliceMut};

const TAPS: usize = 9;

/// A line of biases and one for each tap, or their gradients.
type Weights = [[f32; LINE]; 1 + TAPS];

#[derive(Debug)]
pub(in crate::conv) struct FewChannels {
    problem: Problem,
    rolling: Rolling,
}

impl FewChannels {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        Ok(Box::new(FewChannels::new(problem, Pass::Data)?))
    }

    pub fn offer_gradient(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = FewChannels::new(problem, Pass::Gradient)?;
        let dst = problem.shapes().dst;
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: TAPS * LINE,
            splits: (dst.pixels() / tuning::ROLLING_TASK_LINES)
                .min(dst.batch * dst.height())
                .clamp(1, tuning::WANTED_TASKS),
            scratch: ScratchSize::default(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn new(problem: &Problem, pass: Pass) -> Offer<FewChannels> {
        let geometry = &problem.geometry;
        let channels = geometry.groups;
        // One channel may be a dense layer at other sizes, and the weights' layout must not depend on those.
        if geometry.inputs != 1 || geometry.outputs != 1 || !(2..LINE).contains(&channels) {
            return Err("it is not depthwise with 2 to 15 channels");
        }
        if !problem.is_channels_last() {
            return Err("the activations are not channels-last");
        }
        let rolling = Rolling::new(problem, pass, [0, 1, 2])
            .ok_or("it is not an f32 3x3 window that keeps or halves the size")?;
        if problem.shapes().dst.width() > 2 * tuning::ROLLING_TASK_LINES {
            return Err("two rows would be a large band");
        }
        let is_large = problem.shapes().dst.pixels_per_image() > tuning::MASKED_SMALL_IMAGE_PIXELS;
        if channels < tuning::MASKED_MIN_CHANNELS && is_large && !geometry.has_stride() {
            return Err("vectors across the pixels are faster");
        }
        Ok(FewChannels { problem: *problem, rolling })
    }

    /// The most rows in a task. It is even.
    fn max_band_rows(&self) -> usize {
        let dst = self.problem.shapes().dst;
        even_block(dst.height(), tuning::ROLLING_TASK_LINES / dst.width(), 2)
    }

    /// Room for a band whose epilogue the kernel cannot do: a line for each pixel.
    fn staged_sums_len(&self) -> usize {
        self.max_band_rows() * self.problem.shapes().dst.width() * LINE
    }

    /// # Safety
    /// As for [`Rolling::roll_vector`], with all the channels.
    unsafe fn roll(
        &self,
        planes: [Plane; 2],
        rows: &Range<usize>,
        weights: &mut Weights,
        clip: Option<Clip>,
    ) {
        for lanes in blocks(0..self.problem.geometry.groups, self.rolling.lanes) {
            let planes =
                planes.map(|plane| Plane { start: plane.start.wrapping_add(lanes.start), ..plane });
            let weights = &mut weights.as_flattened_mut()[lanes.start..];
            // SAFETY: the caller's promise.
            unsafe { self.rolling.roll_vector(planes, rows, lanes.len(), weights, clip) };
        }
    }
}

impl DataKernel for FewChannels {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(self.staged_sums_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let cpu = self.problem.cpu;
        let Shapes { src, dst } = self.problem.check(&call);
        let DataCall { batch, input, weights: taps, output, epilogue, .. } = call;
        let (bias, epilogue) = epilogue.split_bias();
        let mut weights = Weights::default();
        convert(cpu, taps.head(TAPS * LINE), SliceMut::F32(weights[1..].as_flattened_mut()));
        if let Some(bias) = bias {
            convert(cpu, bias.head(dst.channels), SliceMut::F32(&mut weights[0]));
        }
        let direct = epilogue.in_registers().filter(|_| output.dtype() == DataType::F32);
        let sink = Sink::new(cpu, output, epilogue);

        let workers = resources.workers_for(self.problem.with_batch(batch).cycles());
        let band_rows = self.max_band_rows();
        let bands = dst.height().div_ceil(band_rows);
        let bytes = DataKernel::scratch(self).per_worker();
        resources.share(workers, batch * bands, bytes, &|tasks, mut scratch| {
            let staged_sums = scratch.take::<f32>(self.staged_sums_len());
            let weights = &mut { weights };
            for task in tasks {
                let image = task / bands;
                let rows = block(dst.height(), band_rows, task % bands);
                let input = plane(input.address(0), src, image, 0);
                let output = plane(sink.output.address(0), dst, image, 0);
                if let Some(direct) = direct {
                    // SAFETY: both tensors hold their shapes in f32, and each task has rows of its own.
                    unsafe { self.roll([input, output], &rows, weights, direct.clip) };
                    continue;
                }
                let row_pitch = dst.width() * LINE;
                let sums = &mut staged_sums[..rows.len() * row_pitch];
                let start = sums.as_mut_ptr().wrapping_sub(rows.start * row_pitch);
                let staged = Plane { start, pitch: LINE, row_pitch, ..output };
                // SAFETY: `sums` has these rows of that plane, and no others are touched.
                unsafe { self.roll([input, staged], &rows, weights, None) };
                let first = dst.pixel(image, [0, rows.start, 0]);
                for pixels in strips(0..rows.len() * dst.width(), tuning::LONG_STRIP_ROWS) {
                    let table = &RowTable::even(first + pixels.start, 1, pixels.len());
                    let strip = StripRows { first: OutputRow::default(), table, pitch: dst.pitch };
                    // SAFETY: each task has rows of its own.
                    unsafe {
                        strip.finish(&sink, &mut sums[pixels.start * LINE..], 0..dst.channels)
                    };
                }
            }
        });
    }
}

impl SplitKernel for FewChannels {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let Shapes { src, dst } = splits.shapes;
        let all_rows = dst.batch * dst.height();
        let workers = resources.workers_for(self.problem.with_batch(dst.batch).cycles());
        resources.share(workers, splits.count, 0, &|tasks, _| {
            for split in tasks {
                let own_rows = part(all_rows, splits.count, split);
                let mut sums = Weights::default();
                for (image, rows) in bands(dst, own_rows.clone()) {
                    let input = plane(splits.input.address(0), src, image, 0);
                    let output = plane(splits.output.address(0), dst, image, 0);
                    // SAFETY: both tensors hold their shapes in f32, and are only read.
                    unsafe { self.roll([input, output], &rows, &mut sums, None) };
                }
                // SAFETY: each task has a split to itself.
                unsafe {
                    splits
                        .weights_of(split, 0..TAPS * LINE)
                        .copy_from_slice(sums[1..].as_flattened());
                    if let Some(bias) = splits.output_bias(split, 0..dst.channels) {
                        bias.copy_from_slice(&sums[0][..dst.channels]);
                    }
                    if splits.bias_source == Some(BiasSource::Input) {
                        let pixels = Fraction { part: own_rows, whole: all_rows };
                        splits.sum_bias(split, pixels, Fraction { part: 0..1, whole: 1 }, true);
                    }
                }
            }
        });
    }
}
