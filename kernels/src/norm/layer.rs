//! Layer normalization of adjacent elements. A task is some whole rows. In the backward pass it is
//! also a split of the sums that make the gradients of the scale and the shift.

use super::gradients::Gradients;
use crate::cpu::tuning;
use crate::micro::norm::Affine;
use crate::micro::norm::layer::{BackwardRows, LayerNorm};
use crate::ranges::part;
use crate::reduce::add_rows;
use crate::runtime::SharedOutput;
use crate::{Cpu, Resources, ScratchSize, Slice, SliceMut};

impl LayerNorm {
    fn splits(&self) -> usize {
        (self.rows * self.len / tuning::LAYER_NORM_TASK_ELEMENTS)
            .min(self.rows / tuning::LAYER_NORM_SPLIT_ROWS)
            .clamp(1, tuning::WANTED_TASKS)
    }

    /// The scratch that `backward` needs.
    pub fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_shared::<f32>(2 * self.splits() * self.len)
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
        let task_len = tuning::LAYER_NORM_TASK_ELEMENTS.next_multiple_of(self.len.max(1));
        resources.for_each_chunk(dst.head(elements), task_len, elements / 2, 0, &|task, dst, _| {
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
        let elements = self.rows.checked_mul(len).expect("the elements can be counted");
        let sums = resources.scratch.take::<f32>(2 * splits * len);
        let diff_src = (!gradients.src.is_empty()).then(|| SharedOutput::new(gradients.src));
        resources.for_each_chunk(SliceMut::F32(sums), 2 * len, elements, 0, &|split, sums, _| {
            let rows = part(self.rows, splits, split);
            let own = rows.start * len..rows.end * len;
            let sums = sums.f32s();
            sums.fill(0.0);
            let (diff_scale, diff_shift) = sums.split_at_mut(len);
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
        for (start, total) in [(0, gradients.scale), (len, gradients.shift)] {
            total.fill(0.0);
            add_rows(cpu, Slice::F32(&sums[start..]), splits, 2 * len, total);
        }
    }
}
