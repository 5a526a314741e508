//! Max and average pooling of dense channels-last tensors. A task is some rows of the tensor that is
//! written, so in the backward pass it visits every window that meets its rows.

use std::ops::Range;

use crate::copy::convert;
use crate::cpu::tuning;
use crate::format::Axis;
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::pool::WindowRow;
pub use crate::micro::pool::{PoolAxis, Pooling};
use crate::ranges::block;
use crate::{Cpu, DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

impl PoolAxis {
    /// Outputs that include all whose windows meet `inputs`.
    fn readers(&self, inputs: Range<usize>) -> Range<usize> {
        let Axis { input, output, kernel, stride, dilation, padding } = self.axis;
        if self.adaptive {
            return inputs.start * output / input
                ..(inputs.end * output).div_ceil(input).min(output);
        }
        let first = (inputs.start + padding).saturating_sub((kernel - 1) * dilation);
        first.div_ceil(stride)..(inputs.end + padding).div_ceil(stride).min(output)
    }
}

impl Pooling {
    /// Whether channels-first tensors are best pooled where they lie, each channel as an image.
    pub fn suits_channels_first(&self) -> bool {
        let width = self.axes[2];
        !width.adaptive && width.axis.output >= tuning::POOL_CHANNELS_FIRST_MIN_WIDTH
    }

    /// The lanes that both sides take up. Vectors run along the channels if there are several.
    fn lanes(&self) -> usize {
        let per_pixel = if self.channels > 1 { self.channels.next_multiple_of(LINE) } else { 1 };
        (self.src().pixels() + self.dst().pixels()).saturating_mul(per_pixel)
    }

    /// The rows of `diff_src` in a task. Windows at its edges are searched twice, so it has several.
    fn backward_task_rows(&self) -> usize {
        let Axis { input, kernel, dilation, .. } = self.axes[1].axis;
        let searched = if self.max { kernel.saturating_mul(dilation).min(input) } else { 0 };
        let rows = tuning::POOL_TASK_ELEMENTS / (self.src().width() * self.sums_pitch()).max(1);
        rows.max(searched).max(tuning::POOL_BACKWARD_MIN_ROWS)
    }

    /// The scratch that `backward` needs for a `diff_src` of `dtype`.
    pub fn scratch(&self, dtype: DataType) -> ScratchSize {
        let len = self.src().len();
        let task_len = self.backward_task_rows() * self.src().row_len();
        let pitch = self.sums_pitch();
        let sums = match dtype == DataType::F32 && pitch == self.channels {
            true => 0,
            false => len.min(task_len) / self.channels.max(1) * pitch,
        };
        ScratchSize::default().and_each::<f32>(sums).for_tasks(len.div_ceil(task_len.max(1)))
    }

    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = match src.dtype() {
            DataType::U8 => cpu.kernels().quantized.pool_u8,
            DataType::I8 => cpu.kernels().quantized.pool_i8,
            float => cpu.typed_passes(float).pool.forward,
        };
        let src_len = self.src().len();
        let dst_len = self.dst().len();
        let row_len = self.dst().row_len();
        let rows = (tuning::POOL_TASK_ELEMENTS * dst_len / src_len.max(1) / row_len.max(1)).max(1);
        let cycles = self.lanes() / 2;
        resources.for_each_chunk(dst.head(dst_len), rows * row_len, cycles, 0, &|task, dst, _| {
            kernel(self, src, task * rows, dst)
        });
    }

    /// Computes `diff_src`. Only a maximum reads `src`; the first of equal ones gets the gradient.
    pub fn backward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        diff_dst: Slice<'_>,
        diff_src: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let input = self.src();
        let task_rows = self.backward_task_rows();
        let pitch = self.sums_pitch();
        let cycles = self.lanes();
        let bytes = self.scratch(diff_src.dtype()).per_worker();
        let diff_src = diff_src.head(input.len());
        let task_len = task_rows * input.row_len();
        resources.for_each_chunk(
            diff_src,
            task_len,
            cycles,
            bytes,
            &|task, diff_src, mut scratch| {
                let rows = block(input.len() / input.row_len(), task_rows, task);
                let diff_src = match diff_src {
                    SliceMut::F32(sums) if pitch == self.channels => {
                        return self.backward_rows(cpu, src, diff_dst, rows, sums);
                    }
                    diff_src => diff_src,
                };
                let pixels = rows.len() * input.width();
                let sums = scratch.take::<f32>(pixels * pitch);
                self.backward_rows(cpu, src, diff_dst, rows, sums);
                if pitch == self.channels {
                    return convert(cpu, Slice::F32(sums), diff_src);
                }
                let pixels = Loop { count: pixels, from: pitch, to: self.channels };
                let channels = Loop::adjacent(self.channels);
                LoopNest::matrix(pixels, channels).copy(cpu, Slice::F32(sums), diff_src);
            },
        );
    }

    /// Stores in `sums` the gradients of `rows`, which are numbered through all planes and images.
    fn backward_rows(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        diff_dst: Slice<'_>,
        rows: Range<usize>,
        mut sums: &mut [f32],
    ) {
        let kernel = cpu.typed_passes(diff_dst.dtype()).pool.backward;
        let [depth, height, _] = &self.axes;
        let input = self.src();
        let output = self.dst();
        let pitch = self.sums_pitch();
        sums.fill(0.0);
        for plane in rows.start / input.height()..rows.end.div_ceil(input.height()) {
            let top = plane * input.height();
            let rows = rows.start.saturating_sub(top)..input.height().min(rows.end - top);
            let sums = sums.split_off_mut(..rows.len() * input.width() * pitch);
            let sums = sums.expect("a task has whole rows");
            let image = plane / depth.axis.input;
            let d = plane % depth.axis.input;
            for od in depth.readers(d..d + 1) {
                let depths = depth.taps(od);
                let Some(depth_tap) = depths.find(d) else { continue };
                for oh in height.readers(rows.clone()) {
                    let first_window = output.pixel(image, [od, oh, 0]);
                    let windows = WindowRow {
                        src: src.skip(input.pixel(image, [0; 3]) * self.channels),
                        diff_dst: diff_dst
                            .skip(first_window * self.channels)
                            .head(output.row_len()),
                        depths,
                        heights: height.taps(oh),
                        depth_tap,
                        rows: rows.clone(),
                        pitch,
                    };
                    kernel(self, &windows, sums);
                }
            }
        }
    }
}
