//! The memory that a job runs on.

use anydnn::memory::{Buffer, DType, MemoryDesc, View};
use anydnn::primitive::reorder;
use anyhow::Result;

use super::{Input, Job, Slot};

/// The buffers of a job.
pub struct Data {
    /// One for each of [`Job::inputs`].
    pub inputs: Vec<Input>,
    /// One for each of [`Job::outputs`].
    pub outputs: Vec<Buffer>,
    /// That of [`Job::next`].
    next: Option<Box<Data>>,
}

impl Data {
    /// Seeded values in each slot's range. No float is zero.
    pub fn random(job: &Job) -> Result<Data> {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut next = move || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            ((state >> 41) as f32 + 0.5) / (1 << 23) as f32
        };
        Data::new(job, |slot| {
            let (count, mut values) = (slot.desc.element_count(), Vec::new());
            values.try_reserve_exact(count)?;
            // An integer's type rounds them, so each end of its range gets its share.
            let margin = if slot.desc.dtype().is_float() { 0.0 } else { 0.49 };
            let (low, high) = (slot.range.0 - margin, slot.range.1 + margin);
            values.extend((0..count).map(|_| low + (high - low) * next()));
            Ok(values)
        })
    }

    /// Takes the row-major values of everything that is read from `values`. The outputs that are
    /// not read start as NaN, or as an odd integer, so that an element that is not written shows.
    pub fn new(job: &Job, mut values: impl FnMut(&Slot) -> Result<Vec<f32>>) -> Result<Data> {
        Data::of_stage(job, &mut values, false)
    }

    fn of_stage(
        job: &Job,
        values: &mut dyn FnMut(&Slot) -> Result<Vec<f32>>,
        follows: bool,
    ) -> Result<Data> {
        let inputs = job.inputs.iter().enumerate().map(|(index, slot)| match index {
            0 if follows => Ok(Input::of(&slot.desc, Buffer::zeros(&slot.desc)?)),
            _ => Input::new(slot, &mut *values),
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let mut filled = |slot: &Slot| Ok(Buffer::from_values(&slot.desc, &values(slot)?)?);
        let outputs = job
            .outputs
            .iter()
            .map(|slot| if job.reads_output { filled(slot) } else { poisoned(&slot.desc) });
        let outputs = outputs.collect::<Result<_>>()?;
        let next = job
            .next
            .as_ref()
            .map(|next| Data::of_stage(next, values, true).map(Box::new))
            .transpose()?;
        Ok(Data { inputs, outputs, next })
    }

    /// Runs `job` once.
    pub fn execute(&mut self, job: &Job) -> anydnn::Result<()> {
        (job.execute)(&self.inputs, &mut self.outputs)?;
        self.with_next(job, |job, data| data.execute(job)).unwrap_or(Ok(()))
    }

    /// Calls `work` for the job that follows `job`, if one does, with the first output as its first input.
    pub(crate) fn with_next<R>(
        &mut self,
        job: &Job,
        work: impl FnOnce(&Job, &mut Data) -> R,
    ) -> Option<R> {
        let (job, next) = job.next.as_ref().zip(self.next.as_mut())?;
        next.inputs[0].swap_memory(&mut self.outputs[0]);
        let result = work(job, next);
        next.inputs[0].swap_memory(&mut self.outputs[0]);
        Some(result)
    }

    /// The outputs of the last job.
    pub fn results(&self) -> &[Buffer] {
        self.next.as_ref().map_or(&self.outputs, |next| next.results())
    }
}

fn poisoned(desc: &MemoryDesc) -> Result<Buffer> {
    let mut buffer = Buffer::zeros(desc)?;
    // The gaps between strided elements start as zeros, so that a write to one shows. Padding does not.
    let memory = MemoryDesc::row_major([desc.required_len()], desc.dtype())?;
    let filled = if desc.is_dense() { &memory } else { desc };
    let poison = [if desc.dtype().is_float() { f32::NAN } else { 85.0 }];
    let everywhere = MemoryDesc::row_major([], DType::F32)?.broadcast(filled.dims())?;
    reorder(View::new(&everywhere, &poison)?, buffer.view_mut().with_desc(filled)?)?;
    Ok(buffer)
}
