//! Branches and loops. Each inner graph is compiled once, into a program of its own.

use std::ops::Range;
use std::sync::Arc;

use super::setup::{Kernel, Setup, kernel_of_values};
use super::values::{Value, axis_of, integer};
use crate::Tensor;
use crate::error::{Error, Result, ensure, error};
use crate::graph::attributes::Attribute;
use crate::graph::ir::Graph;
use crate::graph::program::Program;

/// The values of a node: its own inputs, and then the captures of each inner graph.
type Values<'a> = [Option<&'a Value>];

/// The number of a node's inputs that are not captures.
fn own_inputs(setup: &Setup<'_>) -> usize {
    let captures = setup.node.inner_graphs().map(|graph| graph.captures.len());
    setup.node.inputs.len() - if setup.compile.is_some() { captures.sum() } else { 0 }
}

/// Copies of values that the node is known to have.
fn present(values: &Values<'_>) -> Vec<Value> {
    values.iter().flatten().copied().cloned().collect()
}

fn is_true(condition: &Value) -> Result<bool> {
    condition.tensor()?.to_scalar()
}

/// An inner graph.
struct Body {
    /// `None` where the node is only being checked.
    program: Option<Program>,
    /// Where its captures are among the node's values.
    captures: Range<usize>,
}

impl Body {
    /// The graph in the attribute `name`, which must have these numbers of inputs and outputs.
    fn new(setup: &Setup<'_>, name: &'static str, inputs: usize, outputs: usize) -> Result<Body> {
        let graph: Arc<Graph> = setup.required(name)?;
        let counts = [graph.inputs.len(), graph.outputs.len()];
        ensure!(
            counts == [inputs, outputs],
            InvalidFile,
            name,
            "{inputs} inputs and {outputs} outputs",
            "{counts:?}"
        );
        let earlier = setup.node.attributes.iter().take_while(|(own, _)| own != name);
        let earlier_captures = earlier.map(|(_, value)| match value {
            Attribute::Graph(graph) => graph.captures.len(),
            _ => 0,
        });
        let start = own_inputs(setup) + earlier_captures.sum::<usize>();
        let captures = start..start + graph.captures.len();
        let program =
            setup.compile.map(|compile| compile(&graph, &setup.constants[captures.clone()]));
        Ok(Body { program: program.transpose()?, captures })
    }

    fn run(&self, mut inputs: Vec<Value>, values: &Values<'_>) -> Result<Vec<Value>> {
        let program = self.program.as_ref().expect("a kernel that only checks is never run");
        inputs.extend(present(&values[self.captures.clone()]));
        program.run(inputs)
    }
}

pub(super) fn if_(setup: &Setup<'_>) -> Result<Kernel> {
    let inputs = own_inputs(setup);
    ensure!(inputs == 1, InvalidFile, "inputs", "only a condition", "{inputs}");
    let outputs = setup.node.outputs.len();
    let then = Body::new(setup, "then_branch", 0, outputs)?;
    let otherwise = Body::new(setup, "else_branch", 0, outputs)?;
    kernel_of_values(move |values| {
        let condition = values[0].expect("a node's required inputs have been checked");
        if is_true(condition)? { &then } else { &otherwise }.run(Vec::new(), values)
    })
}

/// What the iterations give for one scan output, to be stacked along a new axis.
#[derive(Clone, Default)]
struct ScanOutput {
    axis: i64,
    is_reversed: bool,
    slices: Vec<Tensor>,
}

impl ScanOutput {
    /// `example` is like the slices, for when there are none.
    fn stacked(mut self, example: Option<&Value>) -> Result<Value> {
        if self.is_reversed {
            self.slices.reverse();
        }
        let Some(like) = example.map(Value::tensor).transpose()?.or(self.slices.first()) else {
            return Tensor::zeros([0]).map(Value::Tensor);
        };
        let axis = axis_of(self.axis, like.rank() + 1)?;
        let stacked = match self.slices.is_empty() {
            true => like.unsqueeze(axis)?.slice(axis, 0..0)?,
            false => Tensor::stack(&self.slices, axis)?,
        };
        Ok(Value::Tensor(stacked))
    }
}

/// A loop between two iterations.
struct LoopState {
    carried: Vec<Value>,
    scans: Vec<ScanOutput>,
}

impl LoopState {
    /// Takes an iteration's outputs: the carried values, and then a slice of each scan output.
    fn advance(&mut self, mut outputs: Vec<Value>) -> Result<()> {
        for (scan, slice) in self.scans.iter_mut().zip(outputs.drain(self.carried.len()..)) {
            let bytes = size_of_val(&scan.slices[..]);
            scan.slices.try_reserve(1).map_err(|_| Error::out_of_memory("scan output", bytes))?;
            scan.slices.push(slice.tensor()?.clone());
        }
        self.carried = outputs;
        Ok(())
    }

    /// The final values, and then the scan outputs. After no iterations those are empty, but still need a type and
    /// their other dims, so `trial` runs the body once. If that fails they are empty vectors.
    fn finish(self, trial: impl FnOnce(&[Value]) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        let is_empty = self.scans.first().is_some_and(|scan| scan.slices.is_empty());
        let examples = if is_empty { trial(&self.carried).unwrap_or_default() } else { Vec::new() };
        let mut outputs = self.carried;
        for scan in self.scans {
            outputs.push(scan.stacked(examples.get(outputs.len()))?);
        }
        Ok(outputs)
    }
}

/// The number of a loop's outputs after the `carried` ones.
fn scan_output_count(setup: &Setup<'_>, carried: usize) -> Result<usize> {
    let outputs = setup.node.outputs.len();
    outputs.checked_sub(carried).ok_or_else(|| {
        error!(InvalidFile, "outputs", "at least the {carried} that are carried", "{outputs}")
    })
}

/// As in ONNX Runtime, the body's condition ends the loop even if the node has none.
pub(super) fn loop_(setup: &Setup<'_>) -> Result<Kernel> {
    let inputs = own_inputs(setup);
    // The trip count and the condition come first.
    let carried = inputs.min(2)..inputs;
    let has_all = setup.node.inputs[carried.clone()].iter().all(Option::is_some);
    ensure!(has_all, InvalidFile, "inputs", "a start for each carried value", "one left out");
    let scans = vec![ScanOutput::default(); scan_output_count(setup, carried.len())?];
    let body = Body::new(setup, "body", 2 + carried.len(), 1 + setup.node.outputs.len())?;
    kernel_of_values(move |values| {
        let optional = |index: usize| values[..inputs].get(index).copied().flatten();
        let trip_count = optional(0).map_or(Ok(i64::MAX), |count| integer(count.tensor()?))?;
        let mut condition = match optional(1) {
            Some(condition) => condition.clone(),
            None => Value::Tensor(Tensor::new(true)?),
        };
        let iterate = |iteration: i64, condition: &mut Value, carried: &[Value]| {
            let counter = Value::Tensor(Tensor::new(iteration)?);
            let mut outputs =
                body.run([&[counter, condition.clone()], carried].concat(), values)?;
            *condition = outputs.remove(0);
            Ok(outputs)
        };
        let mut state =
            LoopState { carried: present(&values[carried.clone()]), scans: scans.clone() };
        for iteration in 0..trip_count {
            if !is_true(&condition)? {
                break;
            }
            state.advance(iterate(iteration, &mut condition, &state.carried)?)?;
        }
        state.finish(|carried| iterate(0, &mut condition, carried))
    })
}

/// An attribute with a number for each of `count` scan inputs or outputs, by default 0.
fn for_each_scan(setup: &Setup<'_>, name: &'static str, count: usize) -> Result<Vec<i64>> {
    let list: Vec<i64> = setup.or(name, vec![0; count])?;
    ensure!(list.len() == count, InvalidFile, name, "{count} numbers", "{list:?}");
    Ok(list)
}

/// Such an attribute that says which go backwards.
fn reversals(setup: &Setup<'_>, name: &'static str, count: usize) -> Result<Vec<bool>> {
    let list = for_each_scan(setup, name, count)?;
    ensure!(list.iter().all(|flag| matches!(flag, 0 | 1)), InvalidFile, name, "0 or 1", "{list:?}");
    Ok(list.into_iter().map(|flag| flag == 1).collect())
}

/// A tensor that gives a slice to each iteration.
struct ScanInput<'a> {
    tensor: &'a Tensor,
    axis: usize,
    is_reversed: bool,
}

impl ScanInput<'_> {
    fn len(&self) -> usize {
        self.tensor.dims()[self.axis]
    }

    /// If it is empty, zeros stand for a slice.
    fn slice(&self, iteration: usize) -> Result<Tensor> {
        if self.len() == 0 {
            let mut dims = self.tensor.dims().to_vec();
            dims.remove(self.axis);
            return Tensor::repeated_zero(&dims, self.tensor.dtype());
        }
        let index = if self.is_reversed { self.len() - 1 - iteration } else { iteration };
        self.tensor.select(self.axis, index as isize)
    }
}

pub(super) fn scan(setup: &Setup<'_>) -> Result<Kernel> {
    let inputs = own_inputs(setup);
    let scanned: usize = setup.required("num_scan_inputs")?;
    let fits = (1..=inputs).contains(&scanned);
    ensure!(fits, InvalidFile, "num_scan_inputs", "from 1 to {inputs}", "{scanned}");
    let carried = inputs - scanned;
    let input_axes = for_each_scan(setup, "scan_input_axes", scanned)?;
    let input_reversals = reversals(setup, "scan_input_directions", scanned)?;
    let stacked = scan_output_count(setup, carried)?;
    let scans = Vec::from_iter(
        for_each_scan(setup, "scan_output_axes", stacked)?
            .into_iter()
            .zip(reversals(setup, "scan_output_directions", stacked)?)
            .map(|(axis, is_reversed)| ScanOutput { axis, is_reversed, slices: Vec::new() }),
    );
    let body = Body::new(setup, "body", inputs, setup.node.outputs.len())?;
    kernel_of_values(move |values| {
        let mut sources = Vec::new();
        for (index, value) in values[carried..inputs].iter().flatten().enumerate() {
            let tensor = value.tensor()?;
            let axis = axis_of(input_axes[index], tensor.rank())?;
            sources.push(ScanInput { tensor, axis, is_reversed: input_reversals[index] });
        }
        let lens = Vec::from_iter(sources.iter().map(ScanInput::len));
        let agree = lens.iter().all(|&len| len == lens[0]);
        ensure!(agree, ShapeMismatch, "scan inputs", "one length", "{lens:?}");
        let iterate = |iteration: usize, carried: &[Value]| {
            let mut inputs = carried.to_vec();
            for source in &sources {
                inputs.push(Value::Tensor(source.slice(iteration)?));
            }
            body.run(inputs, values)
        };
        let mut state = LoopState { carried: present(&values[..carried]), scans: scans.clone() };
        for iteration in 0..lens[0] {
            state.advance(iterate(iteration, &state.carried)?)?;
        }
        state.finish(|carried| iterate(0, carried))
    })
}
