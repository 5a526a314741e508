//! What the command needs of a plan.

use anydnn::memory::Buffer;
use anydnn::primitive::PlanInfo;

use super::{Input, Slot};

pub(super) type Execute = Box<dyn Fn(&[Input], &mut [Buffer]) -> anydnn::Result<()> + Send + Sync>;
type Reference = Box<dyn Fn(&mut [Vec<f32>]) -> anydnn::Result<Vec<Vec<f64>>> + Send + Sync>;
pub(super) type Finish =
    Box<dyn Fn(&mut [f64], &[Vec<f32>], &[f32]) -> anydnn::Result<()> + Send + Sync>;

/// A plan, with all that is needed to run and check it.
pub struct Job {
    /// What it reads. The two factors of the products come first.
    pub inputs: Vec<Slot>,
    /// What it writes.
    pub outputs: Vec<Slot>,
    /// Whether it reads what the first output held.
    pub reads_output: bool,
    /// The tags of the source, the weights and the destination.
    pub tags: [Option<String>; 3],
    /// How it runs.
    pub info: PlanInfo,
    /// The multiply-adds of one execution.
    pub products: f64,
    /// Executes the plan on the inputs and outputs.
    pub execute: Execute,
    /// The right sums, from the row-major inputs. It turns quantized factors into what they stand for.
    pub reference: Reference,
    /// Turns those into the right output, given the inputs and what the output held.
    pub finish: Option<Finish>,
    /// Whether nothing but the store may round.
    pub is_exact: bool,
    /// A job that takes the output as its source.
    pub next: Option<Box<Job>>,
}

impl Job {
    /// The job that gives the results.
    pub fn last(&self) -> &Job {
        self.next.as_ref().map_or(self, |next| next.last())
    }

    /// The bytes that one execution must read and write.
    pub fn bytes(&self) -> usize {
        let bytes = |Slot { desc, .. }: &Slot| {
            // Neither the gaps that strides leave count, nor a broadcast's repeats.
            let elements = desc.padded_dims().iter().copied().fold(1, usize::saturating_mul);
            elements.min(desc.required_len()) * desc.dtype().size_bytes()
        };
        self.inputs.iter().chain(&self.outputs).map(bytes).sum()
    }
}
