//! A planned case behind one interface, whatever its primitive.

mod data;
mod inner_product;
mod layer;
mod matmul;

use anydnn::memory::{Buffer, MemoryDesc};
use anydnn::primitive::{PlanInfo, Reorder};
use anyhow::{Result, ensure};
pub use data::{Data, Input};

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

type Execute = Box<dyn Fn(&[Input], &mut [Buffer]) -> anydnn::Result<()> + Send + Sync>;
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
        let bytes = |Slot { desc, .. }: &Slot| {
            // Neither the gaps that strides leave count, nor a broadcast's repeats.
            let elements = desc.padded_dims().iter().copied().fold(1, usize::saturating_mul);
            elements.min(desc.required_len()) * desc.dtype().size_bytes()
        };
        self.inputs.iter().chain(&self.outputs).map(bytes).sum()
    }
}

fn reorder(case: &Case) -> Result<Job> {
    ensure!(case.post_ops.is_empty(), "a reorder takes no post-ops");
    let dims = problem::dims(&case.descriptor)?;
    let desc = |tensor: usize| -> Result<MemoryDesc> {
        let row_major = || Ok(MemoryDesc::row_major(&dims, case.dtypes[tensor])?);
        case.fixed_desc(tensor, &dims)?.map_or_else(row_major, Ok)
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
