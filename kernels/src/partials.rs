//! Long sums that are split between tasks. How they are split depends on the problem alone, and
//! the parts are added in order, so the result does not depend on the threads.

use crate::data::Shared;
use crate::parallel::block;
use crate::reduce::Fold;
use crate::{Cpu, Resources, Slice, SliceMut};

/// Elements in a task: its running sums stay in the first-level cache.
const TASK_ELEMENTS: usize = 2048;

/// Stores in `total` the sum of `parts` runs of `len` values, which start `pitch` apart in
/// `partials`, plus what `total` held if `accumulate`.
pub(crate) fn add_up(
    cpu: Cpu,
    partials: &[f32],
    [parts, pitch, len]: [usize; 3],
    total: SliceMut<'_>,
    accumulate: bool,
    resources: &mut Resources<'_>,
) {
    let total = Shared::new(total);
    let workers = resources.workers_for(parts * len / 4);
    resources.share(workers, len.div_ceil(TASK_ELEMENTS), 0, &|tasks, _| {
        let mut sums = [0.0; TASK_ELEMENTS];
        for task in tasks {
            let range = block(len, TASK_ELEMENTS, task);
            let sums = &mut sums[..range.len()];
            // SAFETY: each task has a block of its own.
            let total = unsafe { total.part(range.clone()) };
            sums.fill(0.0);
            if accumulate {
                add_rows(cpu, total.as_slice(), 1, 0, sums);
            }
            add_rows(cpu, Slice::F32(partials).skip(range.start), parts, pitch, sums);
            crate::copy::convert(cpu, Slice::F32(sums), total);
        }
    });
}

/// Adds to `sums` the start of each of `rows` rows, which are `pitch` apart in `data`.
pub(crate) fn add_rows(cpu: Cpu, data: Slice<'_>, rows: usize, pitch: usize, sums: &mut [f32]) {
    Fold::Sum(1.0).rows(cpu, data, rows, pitch, sums);
}
