//! A compiled graph, and the loop that runs it.
//!
//! A program is for inputs of any dims. A step whose outputs depend only on those dims, such as the arithmetic on
//! shapes or a causal mask, runs only when they are new. Each value is dropped after the last step that reads it, and the
//! pool of tensors gives its memory to the next.

use std::fmt;

use super::ir::ValueId;
use super::memo::{self, Memo};
use super::operators::setup::Kernel;
use super::operators::values::Value;
use crate::error::{Result, error};
use crate::runtime::context::{Label, traced};

/// A node of a [`Model`](super::Model) after fusion. It displays as one line.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub(super) name: String,
    pub(super) operator: String,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
}

impl NodeInfo {
    /// The name of the node that the others were fused into.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it does, such as `Conv+Add+Relu`. Fusions may change between releases.
    pub fn operator(&self) -> &str {
        &self.operator
    }

    /// The names of the values that it reads.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// The names of those that it gives.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }
}

impl fmt::Display for NodeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [inputs, outputs] = [&self.inputs, &self.outputs].map(|names| names.join(", "));
        write!(f, "{} = {}({})", outputs.escape_debug(), self.operator, inputs.escape_debug())
    }
}

pub(super) struct Step {
    pub kernel: Kernel,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// Whether its outputs depend only on the dims of the program's inputs.
    pub follows_dims: bool,
    pub info: NodeInfo,
}

/// The steps that a run takes, each with the values that are dropped after it.
type Schedule = Vec<(usize, Vec<ValueId>)>;

/// Its values have numbers of their own, from 0.
pub(crate) struct Program {
    steps: Vec<Step>,
    /// By value.
    constants: Vec<Option<Value>>,
    /// The graph's inputs, and then its captures. Those that are constant are not read.
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    for_new_dims: Schedule,
    for_known_dims: Schedule,
    /// The values that depend only on dims, and that something else needs.
    remembered: Vec<ValueId>,
    memo: Memo,
}

impl Program {
    pub(super) fn new(
        steps: Vec<Step>,
        constants: Vec<Option<Value>>,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
    ) -> Program {
        let mut is_needed = vec![false; constants.len()];
        let always_read = steps
            .iter()
            .filter(|step| !step.follows_dims)
            .flat_map(|step| step.inputs.iter().flatten());
        always_read.chain(&outputs).for_each(|&value| is_needed[value] = true);
        let of_dims = steps
            .iter()
            .filter(|step| step.follows_dims)
            .flat_map(|step| step.outputs.iter().flatten());
        let remembered = Vec::from_iter(of_dims.copied().filter(|&value| is_needed[value]));
        let schedule = |takes: fn(&Step) -> bool| {
            let mut is_live = vec![false; constants.len()];
            outputs.iter().chain(&remembered).for_each(|&value| is_live[value] = true);
            let backwards = steps.iter().enumerate().rev().filter(|(_, step)| takes(step)).map(
                |(index, step)| {
                    let values = step.outputs.iter().chain(&step.inputs).flatten().copied();
                    (
                        index,
                        values
                            .filter(|&value| !std::mem::replace(&mut is_live[value], true))
                            .collect(),
                    )
                },
            );
            let mut schedule = Schedule::from_iter(backwards);
            schedule.reverse();
            schedule
        };
        let [for_new_dims, for_known_dims] =
            [schedule(|_| true), schedule(|step| !step.follows_dims)];
        Program {
            steps,
            constants,
            inputs,
            outputs,
            for_new_dims,
            for_known_dims,
            remembered,
            memo: Memo::default(),
        }
    }

    /// The nodes that every run takes.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.for_known_dims.iter().map(|(index, _)| self.steps[*index].info.clone()).collect()
    }

    /// `inputs` are the graph's, and then its captures.
    pub fn run(&self, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let key = if self.remembered.is_empty() { None } else { memo::key(&inputs) };
        let known = key.as_ref().and_then(|key| self.memo.get(key));
        let mut values = vec![None; self.constants.len()];
        let remembered =
            self.remembered.iter().zip(known.iter().flat_map(|known| known.iter().cloned()));
        self.inputs
            .iter()
            .zip(inputs)
            .chain(remembered)
            .for_each(|(&id, value)| values[id] = Some(value));
        let mut results = Vec::new();
        for (index, dropped) in
            if known.is_some() { &self.for_known_dims } else { &self.for_new_dims }
        {
            let step = &self.steps[*index];
            let NodeInfo { name, operator, .. } = &step.info;
            self.take(step, &values, &mut results)
                .map_err(|error| error.within(format!("node {name:?} ({operator})")))?;
            step.outputs.iter().zip(results.drain(..)).for_each(|(id, result)| {
                if let Some(id) = *id {
                    values[id] = Some(result);
                }
            });
            dropped.iter().for_each(|&id| values[id] = None);
        }
        let value = |&id: &ValueId| self.value(&values, id).clone();
        if let (Some(key), None) = (key, known) {
            self.memo.insert(key, self.remembered.iter().map(value).collect());
        }
        Ok(self.outputs.iter().map(value).collect())
    }

    fn value<'a>(&'a self, values: &'a [Option<Value>], id: ValueId) -> &'a Value {
        self.constants[id]
            .as_ref()
            .or(values[id].as_ref())
            .expect("a value is computed before it is read")
    }

    fn take(&self, step: &Step, values: &[Option<Value>], results: &mut Vec<Value>) -> Result<()> {
        let inputs = || step.inputs.iter().map(|id| id.map(|id| self.value(values, id)));
        let label = || {
            let tensors = inputs().flatten().filter_map(|value| value.tensor().ok());
            Label {
                name: step.info.operator.clone(),
                shapes: tensors.map(|tensor| tensor.dims().into()).collect(),
                kernel: None,
            }
        };
        traced(label, || step.kernel.run(inputs(), |_, result| results.push(result)))?;
        check_output_count(results.len(), &step.outputs)
    }
}

/// Fails if a node has outputs past the `count` that its operator gives.
pub(super) fn check_output_count(count: usize, outputs: &[Option<ValueId>]) -> Result<()> {
    let declared = outputs.len();
    match outputs.iter().skip(count).any(Option::is_some) {
        true => Err(error!(Unsupported, "outputs", "at most {count}", "{declared}")),
        false => Ok(()),
    }
}
