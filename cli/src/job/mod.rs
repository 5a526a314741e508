//! A planned case behind one interface, whatever its primitive.

mod layer;
mod matmul;

use anydnn::memory::{Buffer, MemoryDesc};
use anydnn::primitive::{PlanInfo, Reorder};
use anyhow::{Result, ensure};

use crate::case::{Case, Driver};
use crate::problem;

/// A tensor that a job reads or writes.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its name in files.
    pub name: String,
    /// Its layout.
    pub desc: MemoryDesc,
}

impl Slot {
    fn new(name: &str, desc: &MemoryDesc) -> Slot {
        Slot { name: name.into(), desc: desc.clone() }
    }
}

type Execute = Box<dyn Fn(&[Buffer], &mut [Buffer]) -> anydnn::Result<()> + Send + Sync>;
type Reference = Box<dyn Fn(&[Vec<f32>], &[f32]) -> anydnn::Result<Vec<Vec<f64>>> + Send + Sync>;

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
    /// The right outputs, from the row-major inputs and what the first output held.
    pub reference: Reference,
}

impl Job {
    /// Parses the case's problem and plans it.
    pub fn plan(case: &Case) -> Result<Job> {
        match case.driver {
            Driver::Conv | Driver::Deconv => layer::conv(case),
            Driver::Matmul => matmul::matmul(case),
            Driver::InnerProduct => layer::inner_product(case),
            Driver::Reorder => reorder(case),
        }
    }

    /// The bytes that one execution must read and write.
    pub fn bytes(&self) -> usize {
        self.inputs.iter().chain(&self.outputs).map(|slot| slot.desc.size_bytes()).sum()
    }
}

fn reorder(case: &Case) -> Result<Job> {
    ensure!(case.post_ops.is_empty(), "a reorder takes no post-ops");
    let dims = problem::dims(&case.descriptor)?;
    let desc = |tensor: usize| {
        MemoryDesc::new(&dims, case.dtypes[tensor], case.tags[tensor].as_deref().unwrap_or("abx"))
    };
    let plan = Reorder::new(&desc(0)?, &desc(2)?)?;
    Ok(Job {
        inputs: vec![Slot::new("src", plan.src_desc())],
        outputs: vec![Slot::new("dst", plan.dst_desc())],
        reads_output: false,
        tags: [Some(plan.src_desc().tag()), None, Some(plan.dst_desc().tag())],
        info: plan.info().clone(),
        products: 0.0,
        execute: Box::new(move |inputs, outputs| {
            plan.execute(inputs[0].view(), outputs[0].view_mut())
        }),
        reference: Box::new(|inputs, _| {
            Ok(vec![inputs[0].iter().copied().map(f64::from).collect()])
        }),
    })
}

/// The buffers of a job.
pub struct Data {
    /// One for each of [`Job::inputs`].
    pub inputs: Vec<Buffer>,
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
        let mut filled = |slot: &Slot| Ok(Buffer::from_values(&slot.desc, &values(slot)?)?);
        let inputs = job.inputs.iter().map(&mut filled).collect::<Result<_>>()?;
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
    let mut buffer = Buffer::zeros(desc)?;
    match buffer.as_mut_slice::<f32>() {
        Ok(values) => values.fill(f32::NAN),
        Err(_) => buffer.as_mut_slice()?.fill(half::bf16::NAN),
    }
    Ok(buffer)
}
