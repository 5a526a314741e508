//! Softmax and its logarithm along adjacent elements. A task is some whole rows.

use crate::cpu::tuning;
pub use crate::micro::softmax::Softmax;
use crate::{Cpu, Resources, Slice, SliceMut};

impl Softmax {
    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = cpu.typed_passes(src.dtype()).softmax.forward;
        self.for_each_task(dst, resources, &|start, dst| kernel(*self, src.skip(start), dst));
    }

    /// Computes `diff_src` from `dst` and its gradient.
    pub fn backward(
        &self,
        cpu: Cpu,
        dst: Slice<'_>,
        diff_dst: Slice<'_>,
        diff_src: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let kernel = cpu.typed_passes(dst.dtype()).softmax.backward;
        self.for_each_task(diff_src, resources, &|start, diff_src| {
            kernel(*self, dst.skip(start), diff_dst.skip(start), diff_src)
        });
    }

    /// Calls `job` with the offset and the elements of each task's part of `output`.
    fn for_each_task(
        &self,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
        job: &(dyn Fn(usize, SliceMut<'_>) + Sync),
    ) {
        let elements = self.rows * self.len;
        let task_len = tuning::SOFTMAX_TASK_ELEMENTS.next_multiple_of(self.len.max(1));
        resources.for_each_chunk(
            output.head(elements),
            task_len,
            elements,
            0,
            &|task, chunk, _| job(task * task_len, chunk),
        );
    }
}
