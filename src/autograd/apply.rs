//! Applying an operation: running it, showing it to the profiler, and recording it in the graph.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::graph::{
    BackwardStep, Gradients, Node, NodeKind, OpState, Origin, Part, RecordedOp, Tensor, ViewShape,
};
use super::mode::{is_recording, no_grad};
use super::names::NameRule;
use super::op::{Inputs, Op};
use crate::error::{Result, error};
use crate::runtime::context::{Label, traced};

/// Applies an operation that has one result.
pub(super) fn apply(op: impl Op, inputs: &[&Tensor]) -> Result<Tensor> {
    run_for_one(Arc::new(op), inputs)
}

/// Applies an operation that has any number of results.
pub(super) fn apply_multiple(op: impl Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    run(Call::BuiltIn(Arc::new(op)), inputs)
}

/// Apart from [`apply`], so that it is not compiled again for each operation.
fn run_for_one(op: Arc<dyn AnyOp>, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(run(Call::BuiltIn(op), inputs)?.swap_remove(0))
}

/// An operation that is about to run.
pub(super) enum Call<'a> {
    BuiltIn(Arc<dyn AnyOp>),
    Opaque { name: &'static str, forward: &'a mut dyn FnMut(&Inputs<'_>) -> Result<Outcome> },
}

#[cfg(feature = "onnx")]
impl Call<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Call::BuiltIn(op) => op.signature().name,
            Call::Opaque { name, .. } => name,
        }
    }
}

/// What a forward pass gives.
pub(super) struct Outcome {
    pub results: Vec<Tensor>,
    /// `None` if the operation is not being recorded, or has no derivative.
    pub recorded: Option<Arc<dyn RecordedOp>>,
}

/// Every operation goes through here, views too, whether or not a graph is being recorded. So this
/// is the place for whatever must see them all.
pub(super) fn run(call: Call<'_>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    #[cfg(feature = "onnx")]
    if super::tape::is_watching() {
        return super::tape::run(call, inputs);
    }
    run_untaped(call, inputs)
}

/// All of [`run`] but showing the operation to a tracer.
pub(super) fn run_untaped(call: Call<'_>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let Signature { name, takes_quantized, constant_inputs, constant_results } = match &call {
        Call::BuiltIn(op) => op.signature(),
        Call::Opaque { name, .. } => {
            Signature { name, takes_quantized: true, constant_inputs: 0, constant_results: 0 }
        }
    };
    if let Some(input) = inputs
        .iter()
        .map(|input| input.desc())
        .find(|desc| desc.dtype().is_quantized() && !takes_quantized)
    {
        return Err(error!(
            TypeMismatch,
            "input", "floats, i64 or bool, which `to_dtype` gives", "{input}"
        )
        .during(name));
    }
    let variables = &inputs[..inputs.len() - constant_inputs];
    let are_recorded = variables.iter().any(|input| input.requires_grad()) && is_recording();

    // The forward pass gets no names, so it saves none, and a backward pass cannot meet a clash.
    let mut names = None;
    let unnamed: Vec<Tensor>;
    let unnamed_refs: Vec<&Tensor>;
    let mut tensors = inputs;
    if inputs.iter().any(|input| input.names.is_some()) {
        if let Call::BuiltIn(op) = &call {
            names = op.name_rule().infer(inputs).map_err(|error| error.during(name))?;
        }
        unnamed = inputs.iter().map(|input| input.without_names()).collect();
        unnamed_refs = unnamed.iter().collect();
        tensors = &unnamed_refs;
    }

    let inputs = Inputs { tensors, are_recorded };
    let forward = || match call {
        Call::BuiltIn(op) => op.run_forward(&inputs),
        Call::Opaque { forward, .. } => forward(&inputs),
    };
    let Outcome { mut results, recorded } =
        profiled(name, variables, || no_grad(forward)).map_err(|error| error.during(name))?;

    // A result may be an input that was passed through, with that input's history.
    for result in &mut results {
        result.origin = None;
        result.names = None;
    }
    if let Some(names) = names {
        let count = results.len() - constant_results;
        for result in &mut results[..count] {
            result.names = names.for_rank(result.rank());
        }
    }
    if are_recorded && results.first().is_none_or(|first| first.dtype().is_float()) {
        let count = results.len() - constant_results;
        let state = recorded.map_or(OpState::NoDerivative, OpState::Ready);
        let origins = variables.iter().map(|input| input.origin.clone()).collect();
        record(name, state, origins, &mut results[..count]);
    }
    Ok(results)
}

/// Adds a node to the graph, and makes it the origin of `results`.
pub(super) fn record(
    name: &'static str,
    state: OpState,
    inputs: Vec<Option<Origin>>,
    results: &mut [Tensor],
) {
    let descs = results.iter().map(|result| result.desc().clone()).collect();
    let node = Node::new(name, inputs, descs, NodeKind::Op(state.into()));
    for (index, result) in results.iter_mut().enumerate() {
        result.origin = Some(Origin { node: node.clone(), result: index });
    }
}

/// Runs `work` as an event of the current profile, if there is one.
pub(super) fn profiled<R>(name: &str, inputs: &[&Tensor], work: impl FnOnce() -> R) -> R {
    let shapes = || inputs.iter().map(|input| input.dims().into()).collect();
    traced(|| Label { name: name.into(), shapes: shapes(), kernel: None }, work)
}

/// An [`Op`] of any type. To read its attributes, cast it to `dyn Any` and then down to that type.
pub(super) trait AnyOp: Any + Debug + Send + Sync {
    fn signature(&self) -> Signature;
    fn name_rule(&self) -> NameRule<'_>;
    fn run_forward(self: Arc<Self>, inputs: &Inputs<'_>) -> Result<Outcome>;
}

/// What the methods of [`Op`] with these names give.
pub(super) struct Signature {
    name: &'static str,
    takes_quantized: bool,
    constant_inputs: usize,
    constant_results: usize,
}

impl<O: Op> AnyOp for O {
    fn signature(&self) -> Signature {
        Signature {
            name: self.name(),
            takes_quantized: self.takes_quantized(),
            constant_inputs: self.constant_inputs(),
            constant_results: self.constant_results(),
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        Op::name_rule(self)
    }

    fn run_forward(self: Arc<Self>, inputs: &Inputs<'_>) -> Result<Outcome> {
        let (results, saved) = if let Some(rule) = self.fusion_rule()
            && let Some(fused) = rule.fused_forward(inputs)?
        {
            fused
        } else {
            self.forward(inputs)?
        };
        if !inputs.are_recorded {
            return Ok(Outcome { results, recorded: None });
        }
        Ok(Outcome { results, recorded: Some(Arc::new(Recorded { op: self, saved })) })
    }
}

struct Recorded<O: Op> {
    op: Arc<O>,
    saved: O::Saved,
}

impl<O: Op> RecordedOp for Recorded<O> {
    fn backward(&self, step: &BackwardStep<'_>) -> Result<Gradients> {
        if let Some(rule) = self.op.fusion_rule()
            && let Some(fused) = rule.fused_backward(&self.saved, step)?
        {
            return Ok(fused);
        }
        self.op.backward(&self.saved, step)
    }

    fn part_in_input(&self, part: &Part, view: &ViewShape<'_>) -> Result<Option<Part>> {
        self.op.part_in_input(part, view)
    }

    fn is_twice_differentiable(&self) -> bool {
        self.op.is_twice_differentiable()
    }

    fn saves_tensors(&self) -> bool {
        self.op.saves_tensors()
    }
}
