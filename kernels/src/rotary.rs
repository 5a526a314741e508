//! Rotary embeddings, in f32.

use crate::cpu::tuning::INDEX_TASK_ELEMENTS;
pub use crate::micro::rotary::Rotation;
use crate::{Cpu, Resources, SliceMut};

impl Rotation {
    /// Computes all of `dst`, given the cosines and the sines.
    pub fn run(
        self,
        cpu: Cpu,
        src: &[f32],
        tables: [&[f32]; 2],
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let rows = (INDEX_TASK_ELEMENTS / self.len).max(1);
        resources.for_each_chunk(dst, rows * self.len, src.len() / 2, 0, &|task, dst, _| {
            (cpu.f32_passes().rotate)(
                self,
                task * rows,
                tables,
                &src[task * rows * self.len..],
                dst.f32s(),
            )
        });
    }
}
