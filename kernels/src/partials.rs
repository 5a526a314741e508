//! Long sums that are split between tasks. How they are split depends on the problem alone, and
//! the parts are added in order, so the result does not depend on the threads.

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
    let cost = [parts * len / 4, 0];
    resources.for_each_run(total.head(len), TASK_ELEMENTS, cost, &|task, total, _| {
        let sums = &mut [0.0; TASK_ELEMENTS][..total.as_slice().len()];
        if accumulate {
            add_rows(cpu, total.as_slice(), 1, 0, sums);
        }
        add_rows(cpu, Slice::F32(partials).skip(task * TASK_ELEMENTS), parts, pitch, sums);
        crate::copy::convert(cpu, Slice::F32(sums), total);
    });
}

/// Adds to `sums` the start of each of `rows` rows, which are `pitch` apart in `data`.
pub(crate) fn add_rows(cpu: Cpu, data: Slice<'_>, rows: usize, pitch: usize, sums: &mut [f32]) {
    Fold::Sum(1.0).rows(cpu, data, rows, pitch, sums);
}
