//! The public model.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::ir::Definition;
use super::operators::values::Value;
use super::passes::{Compiler, Purpose};
use super::program::Program;
use super::{NodeInfo, Port};
use crate::Tensor;
use crate::autograd::{Parameter, enable_grad, is_recording, no_grad, untraced};
use crate::error::{Result, ensure, error};
use crate::nn::{Layer, Module, Visitor};
use crate::runtime::lock;

/// A graph with its weights. [`onnx`](crate::onnx) has an example.
///
/// It is `Send + Sync`: any number of threads can [`run`](Self::run) it at once, on inputs of changing sizes, and share
/// one copy of its weights. It is also a [`Module`], whose parameters are the graph's initializers. When one of those
/// changes, the next run prepares the graph again.
pub struct Model {
    pub(crate) definition: Definition,
    /// The program for each [`Purpose`], once there has been a need for it.
    programs: Mutex<[Option<Compiled>; 2]>,
}

struct Compiled {
    program: Arc<Program>,
    /// The version of each parameter that it took for a constant.
    versions: Vec<u64>,
}

/// What a [`Model`] gives, by name.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Outputs {
    /// The output with this name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor).ok_or_else(|| {
            let names = Vec::from_iter(self.iter().map(|(own, _)| own));
            error!(InvalidArgument, "output", "one of {names:?}", "{name:?}")
        })
    }

    /// All of them, in the order of [`Model::outputs`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

/// The output with this number. It panics if there are fewer.
impl std::ops::Index<usize> for Outputs {
    type Output = Tensor;

    fn index(&self, index: usize) -> &Tensor {
        &self.0[index].1
    }
}

impl Model {
    /// Checks every node, and prepares the graph for inference.
    pub(crate) fn new(definition: Definition) -> Result<Model> {
        Compiler::check(&definition)?;
        let model = Model { definition, programs: Mutex::default() };
        model.program(Purpose::Inference)?;
        Ok(model)
    }

    /// What it takes.
    pub fn inputs(&self) -> &[Port] {
        &self.definition.inputs
    }

    /// What it gives.
    pub fn outputs(&self) -> &[Port] {
        &self.definition.outputs
    }

    /// The nodes of a [`run`](Self::run), after fusion. Those that run only when the inputs' dims are new are left out.
    pub fn nodes(&self) -> Result<Vec<NodeInfo>> {
        Ok(self.program(Purpose::Inference)?.nodes())
    }

    /// Computes the outputs, which are row-major and have no gradients, from a tensor for each input's name.
    ///
    /// Any float type will do for an input of floats, and any integer type whose values fit for one of integers.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Outputs> {
        no_grad(|| self.run_for(Purpose::Inference, self.ordered(inputs)?))
    }

    /// The same for training: the outputs have gradients, with respect to the inputs and the weights that need them.
    pub fn run_with_grad<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Outputs> {
        self.run_for(
            if is_recording() { Purpose::Training } else { Purpose::Inference },
            self.ordered(inputs)?,
        )
    }

    /// The tensors in the order of the graph's inputs, checked.
    fn ordered<'a>(
        &self,
        given: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Vec<Value>> {
        let ports = self.inputs();
        let mut inputs = vec![None; ports.len()];
        for (name, tensor) in given {
            let name = name.as_ref();
            let Some(place) = ports.iter().position(|port| port.name == name) else {
                let names = Vec::from_iter(ports.iter().map(Port::name));
                return Err(error!(InvalidArgument, "input", "one of {names:?}", "{name:?}"));
            };
            ensure!(
                inputs[place].is_none(),
                InvalidArgument,
                "input",
                "one tensor for {name:?}",
                "two"
            );
            inputs[place] = Some(Value::Tensor(ports[place].accept(tensor)?.without_names()));
        }
        inputs
            .into_iter()
            .zip(ports)
            .map(|(input, port)| {
                input.ok_or_else(|| error!(InvalidArgument, "input", "{port}", "none"))
            })
            .collect()
    }

    fn run_for(&self, purpose: Purpose, inputs: Vec<Value>) -> Result<Outputs> {
        if !inputs.iter().any(|input| input.tensor().is_ok_and(Tensor::is_traced)) {
            return self.run_program(&*self.program(purpose)?, purpose, inputs);
        }
        // Only a training program is made of operations that a tracer can see. A new one remembers no earlier run, and so
        // does the same in each of the tracer's.
        let purpose = Purpose::Training;
        let program = untraced(|| no_grad(|| Compiler::compile(&self.definition, purpose)))?;
        enable_grad(|| self.run_program(&program, purpose, inputs))
    }

    fn run_program(
        &self,
        program: &Program,
        purpose: Purpose,
        mut inputs: Vec<Value>,
    ) -> Result<Outputs> {
        if purpose == Purpose::Training {
            for initializer in &self.definition.initializers {
                inputs.push(Value::Tensor(
                    initializer.parameter.tensor().to_dtype(initializer.element.dtype()?)?,
                ));
            }
        }
        let values = program.run(inputs)?;
        let output = |(port, value): (&Port, Value)| {
            let tensor = value.tensor()?;
            Ok((
                port.name.clone(),
                if purpose == Purpose::Training {
                    tensor.clone()
                } else {
                    tensor.row_major()?.evaluated()?
                },
            ))
        };
        self.outputs().iter().zip(values).map(output).collect::<Result<_>>().map(Outputs)
    }

    fn program(&self, purpose: Purpose) -> Result<Arc<Program>> {
        let parameters =
            self.definition.initializers.iter().map(|initializer| &initializer.parameter);
        let versions = || {
            parameters
                .clone()
                .filter(|parameter| purpose.takes_for_constant(parameter))
                .map(Parameter::version)
        };
        let mut programs = lock(&self.programs);
        if purpose == Purpose::Training {
            // It would keep the old weights alive, and make the optimizer copy them.
            programs[Purpose::Inference as usize] = None;
        }
        let slot = &mut programs[purpose as usize];
        if let Some(compiled) =
            slot.as_ref().filter(|compiled| versions().eq(compiled.versions.iter().copied()))
        {
            return Ok(compiled.program.clone());
        }
        *slot = None;
        let versions = versions().collect();
        let program = Arc::new(no_grad(|| Compiler::compile(&self.definition, purpose))?);
        Ok(slot.insert(Compiled { program, versions }).program.clone())
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor) {
        for initializer in &self.definition.initializers {
            visitor
                .parameter(&self.definition.value_names[initializer.value], &initializer.parameter);
        }
    }
}

/// For a model with one input: the first output of [`run_with_grad`](Model::run_with_grad).
impl Layer for Model {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let outputs = self.run_with_grad(self.inputs().first().map(|port| (port.name(), input)))?;
        Ok(outputs[0].clone())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
