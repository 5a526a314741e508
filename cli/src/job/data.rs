//! The memory that a job runs on.

use anydnn::memory::{Buffer, DType, MemoryDesc, View};
use anyhow::Result;

use super::{Input, Job, Slot};

/// The buffers of a job.
pub struct Data {
    /// One for each of [`Job::inputs`].
    pub inputs: Vec<Input>,
    /// One for each of [`Job::outputs`].
    pub outputs: Vec<Buffer>,
}

impl Data {
    /// Seeded values between -1 and 1, none of them zero.
    pub fn random(job: &Job) -> Result<Data> {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut next = move || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            ((state >> 41) as f32 + 0.5) / (1 << 22) as f32 - 1.0
        };
        Data::new(job, |slot| {
            let (count, mut values) = (slot.desc.element_count(), Vec::new());
            values.try_reserve_exact(count)?;
            values.extend((0..count).map(|_| next()));
            Ok(values)
        })
    }

    /// Takes the row-major values of everything that is read from `values`. The outputs that are
    /// not read start as NaN, so that an element that is not written shows.
    pub fn new(job: &Job, mut values: impl FnMut(&Slot) -> Result<Vec<f32>>) -> Result<Data> {
        let inputs = job.inputs.iter().map(|slot| Input::new(slot, &mut values));
        let inputs = inputs.collect::<Result<_>>()?;
        let mut filled = |slot: &Slot| Ok(Buffer::from_values(&slot.desc, &values(slot)?)?);
        let outputs = job
            .outputs
            .iter()
            .map(|slot| if job.reads_output { filled(slot) } else { poisoned(&slot.desc) });
        Ok(Data { inputs, outputs: outputs.collect::<Result<_>>()? })
    }

    /// Runs `job` once.
    pub fn execute(&mut self, job: &Job) -> anydnn::Result<()> {
        (job.execute)(&self.inputs, &mut self.outputs)
    }
}

fn poisoned(desc: &MemoryDesc) -> Result<Buffer> {
    if !desc.is_dense() {
        // The gaps between strided elements start as zeros, so that a write to one shows.
        let nan = MemoryDesc::row_major([], DType::F32)?.broadcast(desc.dims())?;
        return Ok(View::new(&nan, &[f32::NAN])?.reorder_to(desc)?);
    }
    let mut buffer = Buffer::zeros(desc)?;
    match buffer.as_mut_slice::<f32>() {
        Ok(values) => values.fill(f32::NAN),
        Err(_) => buffer.as_mut_slice()?.fill(half::bf16::NAN),
    }
    Ok(buffer)
}
