//! Long sums that are split between tasks. How they are split depends on the problem alone, and
//! the parts are added in order, so the result does not depend on the threads.

use crate::data::{Shared, typed};
use crate::parallel::{block, blocks};
use crate::simd::{Backend, Element, Simd, dispatch};
use crate::{Cpu, LINE, Resources, Slice, SliceMut};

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
    dispatch!(cpu, simd => typed!(data, data => add_typed_rows(simd, data, rows, pitch, sums)));
}

fn add_typed_rows<S: Backend, T: Element>(
    simd: S,
    data: &[T],
    rows: usize,
    pitch: usize,
    sums: &mut [f32],
) {
    /// Rows that are read side by side: few enough streams for the hardware prefetcher.
    const BAND: usize = 16;
    assert!(rows == 0 || crate::reach(rows, pitch, sums.len()) <= data.len());
    let line = simd.line();
    simd.enter(
        #[inline(always)]
        move || {
            for band in blocks(0..rows, BAND) {
                let mut from = data.as_ptr().wrapping_add(band.start * pitch);
                let mut pairs = sums.chunks_exact_mut(2 * LINE);
                for sums in &mut pairs {
                    let (mut low, mut high) = (line.zero(), line.zero());
                    for row in 0..band.len() {
                        // SAFETY: the assertion above covers these columns of every row.
                        unsafe {
                            low = low + T::load(line, from.add(row * pitch));
                            high = high + T::load(line, from.add(row * pitch + LINE));
                        }
                    }
                    line.write(sums, line.read(sums) + low);
                    let sums = &mut sums[LINE..];
                    line.write(sums, line.read(sums) + high);
                    from = from.wrapping_add(2 * LINE);
                }
                for sums in pairs.into_remainder().chunks_mut(LINE) {
                    let mut sum = line.zero();
                    for row in 0..band.len() {
                        // SAFETY: as above.
                        sum =
                            sum + unsafe { T::load_up_to(line, from.add(row * pitch), sums.len()) };
                    }
                    line.write(sums, line.read(sums) + sum);
                    from = from.wrapping_add(LINE);
                }
            }
        },
    );
}
