//! Softmax and its logarithm. The vectors run along whichever axis is long enough to fill them:
//!
//! ```text
//! an inner axis:      for each matrix, for each block of columns                      a task
//! short rows:         for each block of rows: transpose, do the same, transpose back
//! long rows:          for each few rows
//! ```

use crate::cpu::tuning::{self, SOFTMAX_BLOCK_COLUMNS, SOFTMAX_SHORT_ROW};
use crate::micro::copy::{Loop, LoopNest};
pub use crate::micro::softmax::Softmax;
use crate::micro::softmax::{SoftmaxColumns, SoftmaxColumnsFn};
use crate::ranges::{block, blocks, reach};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Resources, Slice, SliceMut};

/// Whether an axis of `len` values, outside axes of `inner`, is best normalized where it lies.
pub fn suits_columns(len: usize, inner: usize) -> bool {
    inner >= tuning::SOFTMAX_MIN_INNER && len <= tuning::SOFTMAX_MAX_COLUMN
}

/// What a pass reads.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    /// The source of a forward pass, or the destination for a backward pass.
    values: Slice<'a>,
    /// Only a backward pass has it.
    diff_dst: Option<Slice<'a>>,
}

impl Inputs<'_> {
    fn skip(self, count: usize) -> Self {
        Inputs {
            values: self.values.skip(count),
            diff_dst: self.diff_dst.map(|all| all.skip(count)),
        }
    }

    fn columns_kernel(self, cpu: Cpu, dtype: DataType) -> SoftmaxColumnsFn {
        let kernels = &cpu.typed_passes(dtype).softmax;
        if self.diff_dst.is_some() { kernels.backward_columns } else { kernels.forward_columns }
    }
}

impl Softmax {
    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.run(cpu, Inputs { values: src, diff_dst: None }, dst, resources);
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
        self.run(cpu, Inputs { values: dst, diff_dst: Some(diff_dst) }, diff_src, resources);
    }

    fn run(
        &self,
        cpu: Cpu,
        inputs: Inputs<'_>,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let elements = self.rows.saturating_mul(self.len).saturating_mul(self.inner);
        let output = output.head(elements);
        let fits = |input: Slice<'_>| input.dtype() == output.dtype() && input.len() >= elements;
        assert!(fits(inputs.values) && inputs.diff_dst.is_none_or(fits));
        if elements == 0 {
            return;
        } else if self.inner > 1 {
            return self.run_columns(cpu, inputs, output, resources);
        }
        let kernels = &cpu.typed_passes(output.dtype()).softmax;
        let has_short_rows =
            self.len <= SOFTMAX_SHORT_ROW && self.rows >= tuning::SOFTMAX_MIN_SHORT_ROWS;
        let task_len = tuning::SOFTMAX_TASK_ELEMENTS.next_multiple_of(self.len);
        resources.for_each_chunk(output, task_len, elements, 0, &|task, output, _| {
            let inputs = inputs.skip(task * task_len);
            match inputs.diff_dst {
                _ if has_short_rows => self.run_short_rows(cpu, inputs, output),
                Some(diff_dst) => (kernels.backward)(*self, inputs.values, diff_dst, output),
                None => (kernels.forward)(*self, inputs.values, output),
            }
        });
    }

    /// The tensors have been checked to hold the problem, in one type.
    fn run_columns(
        &self,
        cpu: Cpu,
        inputs: Inputs<'_>,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Softmax { rows, len, inner, log } = *self;
        let kernel = inputs.columns_kernel(cpu, output.dtype());
        let workers = resources.workers_for(output.len());
        let output = SharedOutput::new(output);
        let width = (tuning::SOFTMAX_TASK_ELEMENTS / len).max(1).next_multiple_of(LINE).min(inner);
        let column_blocks = inner.div_ceil(width);
        let task_matrices = (tuning::SOFTMAX_TASK_ELEMENTS / (len * inner)).max(1);
        resources.share(workers, rows.div_ceil(task_matrices) * column_blocks, 0, &|tasks, _| {
            for task in tasks {
                let columns = block(inner, width, task % column_blocks);
                for matrix in block(rows, task_matrices, task / column_blocks) {
                    let start = matrix * len * inner + columns.start;
                    let block = SoftmaxColumns {
                        input: inputs.values.address(start),
                        diff_dst: inputs.diff_dst.unwrap_or(inputs.values).address(start),
                        output: output
                            .checked_address(start..start + reach(len, inner, columns.len())),
                        len,
                        columns: columns.len(),
                        pitch: inner,
                        log,
                    };
                    // SAFETY: the inputs are as long as the output, and tasks differ in their matrices
                    // or their columns.
                    unsafe { kernel(&block) };
                }
            }
        });
    }

    /// Computes as many rows as `output` has, each in a lane.
    fn run_short_rows(&self, cpu: Cpu, inputs: Inputs<'_>, mut output: SliceMut<'_>) {
        const PITCH: usize = SOFTMAX_BLOCK_COLUMNS;
        let Softmax { len, log, .. } = *self;
        assert!(len <= SOFTMAX_SHORT_ROW);
        let kernel = inputs.columns_kernel(cpu, DataType::F32);
        let mut values = [0.0; SOFTMAX_SHORT_ROW * PITCH];
        let mut gradients = [0.0; SOFTMAX_SHORT_ROW * PITCH];
        for rows in blocks(0..output.len() / len, PITCH) {
            let inputs = inputs.skip(rows.start * len);
            let into_lanes = LoopNest::matrix(
                Loop { count: len, from: 1, to: PITCH },
                Loop { count: rows.len(), from: len, to: 1 },
            );
            into_lanes.copy(cpu, inputs.values, SliceMut::F32(&mut values));
            if let Some(diff_dst) = inputs.diff_dst {
                into_lanes.copy(cpu, diff_dst, SliceMut::F32(&mut gradients));
            }
            let in_place = values.as_mut_ptr().cast();
            let diff_dst = gradients.as_ptr().cast();
            let columns = rows.len();
            // SAFETY: both buffers have `len` rows of at least these columns.
            unsafe {
                kernel(&SoftmaxColumns {
                    input: in_place,
                    diff_dst,
                    output: in_place,
                    len,
                    columns,
                    pitch: PITCH,
                    log,
                })
            };
            let to = output.reborrow().skip(rows.start * len);
            into_lanes.reversed().copy(cpu, Slice::F32(&values), to);
        }
    }
}
