//! Layer normalization of adjacent elements. A task is some whole rows. In the backward pass it is
//! also a split of the sums that make the gradients of the scale and the shift.

use super::gradients::Gradients;
use crate::cpu::tuning;
use crate::micro::norm::Affine;
use crate::micro::norm::layer::{BackwardRows, LayerNorm};
use crate::ranges::part;
use crate::reduce::add_rows;
use crate::runtime::SharedOutput;
use crate::{Cpu, LINE, Resources, ScratchSize, Slice, SliceMut};

impl LayerNorm {
    /// The elements that a row counts as.
    fn row_cost(&self) -> usize {
        self.len.max(tuning::LAYER_NORM_MIN_ROW_COST)
    }

    /// The length of each of a split's two rows of sums. A load cannot follow a masked store closely, so they are whole lines.
    fn sums_pitch(&self) -> usize {
        self.len.next_multiple_of(LINE)
    }

    fn splits(&self) -> usize {
        (self.rows.saturating_mul(self.row_cost()) / tuning::LAYER_NORM_TASK_ELEMENTS)
            .min(self.rows / tuning::LAYER_NORM_SPLIT_ROWS)
            .clamp(1, tuning::WANTED_TASKS)
    }

    /// The scratch that `backward` needs.
    pub fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_shared::<f32>(2 * self.splits() * self.sums_pitch())
    }

    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        affine: Affine<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = cpu.typed_passes(src.dtype()).layer_norm.forward;
        let elements = self.rows * self.len;
        let task_len = tuning::LAYER_NORM_TASK_ELEMENTS.div_ceil(self.row_cost()) * self.len.max(1);
        let cycles = self.rows.saturating_mul(self.row_cost()) / 2;
        resources.for_each_chunk(dst.head(elements), task_len, cycles, 0, &|task, dst, _| {
            kernel(*self, src.skip(task * task_len), affine, dst)
        });
    }

    /// Computes `gradients`. An empty `scale` is 1.
    pub fn backward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        diff_dst: Slice<'_>,
        scale: &[f32],
        gradients: Gradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = cpu.typed_passes(src.dtype()).layer_norm.backward;
        let resources = &mut resources.reborrow();
        let splits = self.splits();
        let len = self.len;
        let pitch = self.sums_pitch();
        assert!(self.rows.checked_mul(len).is_some());
        let cycles = self.rows.saturating_mul(self.row_cost());
        let sums = resources.scratch.take::<f32>(2 * splits * pitch);
        let diff_src = (!gradients.src.is_empty()).then(|| SharedOutput::new(gradients.src));
        resources.for_each_chunk(SliceMut::F32(sums), 2 * pitch, cycles, 0, &|split, sums, _| {
            let rows = part(self.rows, splits, split);
            let own = rows.start * len..rows.end * len;
            let sums = sums.f32s();
            sums.fill(0.0);
            let (diff_scale, diff_shift) = sums.split_at_mut(pitch);
            let rows = BackwardRows {
                src: src.skip(own.start).head(own.len()),
                diff_dst: diff_dst.skip(own.start),
                scale,
                // SAFETY: each split has rows of its own, whose offsets do not wrap.
                diff_src: diff_src.as_ref().map(|all| unsafe { all.part(own) }),
                diff_scale,
                diff_shift,
            };
            kernel(*self, rows);
        });
        for (start, total) in [(0, gradients.scale), (pitch, gradients.shift)] {
            total.fill(0.0);
            add_rows(cpu, Slice::F32(&sums[start..]), splits, 2 * pitch, total);
        }
    }
}
