//! From code to a graph.
//!
//! The code runs several times, at different sizes (`runs`). The tape of each run becomes ONNX's nodes (`lower`). Those
//! graphs can differ only in their constants, so they become one (`merge`) that computes such constants from the sizes
//! of its inputs (`constants`, `sizes`).

mod builder;
mod constants;
mod lower;
mod merge;
mod runs;
mod sizes;

use std::collections::{HashMap, HashSet};

use self::builder::Builder;
use self::lower::Lowered;
use self::runs::{Run, Symbol};
use super::ir::{Definition, ElementType, Graph, Initializer};
use super::operators::OpType;
use super::{Dim, Model, Port};
use crate::Tensor;
use crate::autograd::Parameter;
use crate::error::{Result, ensure, error};
use crate::nn::Module;

/// The version of ONNX's operators that traced graphs follow.
const OPSET: u32 = 20;

/// Records what code does to example inputs, as a [`Model`] that runs fused, trains, and can be
/// [saved](crate::onnx::save) as ONNX.
///
/// ```
/// use anydnn::nn::{Activation, Layer, Linear, Sequential};
/// use anydnn::{Tensor, autograd::Rng, graph::Tracer};
///
/// let layers = Sequential::new().then(Linear::builder(4, 3).build(&Rng::new(0))?).then(Activation::Relu);
/// let model = Tracer::new(&layers)
///     .input("x", &Tensor::zeros([2, 4])?)
///     .dynamic_axis("x", 0, "batch")
///     .trace(|inputs| Ok([("y", layers.forward(&inputs[0])?)]))?;
/// assert_eq!(model.outputs()[0].to_string(), "y: f32 [batch, 3]");
/// assert_eq!(model.run([("x", &Tensor::ones([9, 4])?)])?[0].dims(), [9, 3]);
/// # Ok::<(), anydnn::Error>(())
/// ```
///
/// For code with no parameters, start from `Tracer::default()`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tracer {
    state: Vec<(String, Parameter)>,
    input_names: Vec<String>,
    examples: Vec<Tensor>,
    dynamic: Vec<Dynamic>,
}

/// Axes that the user has marked.
#[derive(Clone, Debug)]
enum Dynamic {
    Axis { input: String, axis: usize, name: String },
    Named(String),
}

impl Tracer {
    /// The model will share those of `module`'s parameters that the code uses, under their names in
    /// [`state`](Module::state). Any other tensor that the code brings along becomes a constant.
    pub fn new(module: &(impl Module + ?Sized)) -> Tracer {
        Tracer { state: module.state(), ..Tracer::default() }
    }

    /// Adds an input, with the type and the dims of `example`.
    pub fn input(mut self, name: impl Into<String>, example: &Tensor) -> Tracer {
        self.input_names.push(name.into());
        self.examples.push(example.detach());
        self
    }

    /// Lets an axis of an input have any size. Axes with one `name` have one size.
    pub fn dynamic_axis(
        mut self,
        input: impl Into<String>,
        axis: usize,
        name: impl Into<String>,
    ) -> Tracer {
        self.dynamic.push(Dynamic::Axis { input: input.into(), axis, name: name.into() });
        self
    }

    /// The same for every axis of the examples that has this [name](Tensor::with_names).
    ///
    /// ```
    /// use anydnn::{Tensor, graph::Tracer};
    ///
    /// let x = Tensor::zeros([2, 5])?.with_names(["batch", "time"])?;
    /// let tracer = Tracer::default().input("x", &x).dynamic("time");
    /// let model = tracer.trace(|inputs| Ok([("sums", inputs[0].cumsum(1)?)]))?;
    /// assert_eq!(model.inputs()[0].to_string(), "x: f32 [2, time]");
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn dynamic(mut self, name: impl Into<String>) -> Tracer {
        self.dynamic.push(Dynamic::Named(name.into()));
        self
    }

    /// Traces `forward`, which gets the inputs in the order in which they were added, and gives named outputs.
    ///
    /// It is called several times, so it must keep no state. Each dynamic axis takes a few other sizes, up to some
    /// multiples of the example's, to find how the numbers in the code follow from it. What the code does only at other
    /// sizes than those cannot be seen. An example of size 1 may take a path of its own, which is an error.
    ///
    /// These are errors too, and name the place or the operation:
    /// - reading the values of a tensor that derives from an input, other than to print them;
    /// - an [`operation`](crate::autograd::operation) of your own, or one on another thread;
    /// - dropout and batch normalization in training, random tensors, quantized layers and `cross_entropy`;
    /// - a loop over a dynamic axis, or a number that follows from its size by more than simple arithmetic.
    ///
    /// ```
    /// use anydnn::{Tensor, graph::Tracer};
    ///
    /// let tracer = Tracer::default().input("x", &Tensor::ones([3])?);
    /// let error = tracer.trace(|x| Ok([("y", (&x[0] / x[0].max()?.item()?)?)])).unwrap_err();
    /// assert!(error.to_string().contains("a read of a traced tensor's values at"));
    /// assert!(tracer.trace(|x| Ok([("y", (&x[0] / x[0].max()?)?)])).is_ok());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn trace<N: Into<String>, O: IntoIterator<Item = (N, Tensor)>>(
        &self,
        mut forward: impl FnMut(&[Tensor]) -> Result<O>,
    ) -> Result<Model> {
        self.model(&mut |inputs| {
            Ok(forward(inputs)?.into_iter().map(|(name, output)| (name.into(), output)).collect())
        })
    }

    fn model(&self, forward: &mut runs::Forward<'_>) -> Result<Model> {
        let symbols = self.symbols()?;
        // Of tied parameters, the first name stays.
        let parameters = self.state.iter().enumerate().rev();
        let parameters = parameters.map(|(place, (_, own))| (own.tensor().identity(), place));
        let parameters = HashMap::from_iter(parameters);
        let runs = runs::all(&self.examples, &symbols, forward)?;
        let graphs = runs.iter().map(|run| lower::lower(&run.tape, &runs, &parameters));
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        let merged = merge::merge(&runs, &graphs)?;
        Model::new(self.definition(merged, &graphs[0], &symbols, &runs)?)
    }

    /// The dynamic sizes, checked.
    fn symbols(&self) -> Result<Vec<Symbol>> {
        let mut symbols = Vec::new();
        for dynamic in &self.dynamic {
            match dynamic {
                Dynamic::Axis { input, axis, name } => {
                    let names = &self.input_names;
                    let input = names.iter().position(|own| own == input).ok_or_else(|| {
                        error!(InvalidArgument, "input", "one of {names:?}", "{input:?}")
                    })?;
                    let axis = self.examples[input].checked_axis(*axis, "dynamic_axis")?;
                    Symbol::add_axis(&mut symbols, name, &self.examples, input, axis)?;
                }
                Dynamic::Named(name) => {
                    let axes = self.examples.iter().map(|example| example.axis_named(name).ok());
                    ensure!(
                        axes.clone().any(|axis| axis.is_some()),
                        InvalidArgument,
                        "dynamic",
                        "the name of an axis of an example",
                        "{name:?}"
                    );
                    for (input, axis) in axes.enumerate() {
                        let Some(axis) = axis else { continue };
                        Symbol::add_axis(&mut symbols, name, &self.examples, input, axis)?;
                    }
                }
            }
        }
        Ok(symbols)
    }

    /// Names the values of the `merged` graph, which has the inputs, parameters and outputs of `example`.
    fn definition(
        &self,
        merged: Builder,
        example: &Lowered,
        symbols: &[Symbol],
        runs: &[Run],
    ) -> Result<Definition> {
        let mut names: HashMap<_, _> = self.input_names.iter().cloned().enumerate().collect();
        let mut initializers = Vec::new();
        for (&value, &place) in &example.parameters {
            let (name, parameter) = self.state[place].clone();
            let element = ElementType::of(parameter.desc().dtype());
            names.insert(value, name);
            initializers.push(Initializer { value, parameter, element });
        }
        let mut outputs = Vec::new();
        for (&value, output) in example.outputs.iter().zip(&runs[0].outputs) {
            let is_named = names.contains_key(&value.id);
            let value = if is_named { merged.op(OpType::Identity, [value]) } else { value };
            names.insert(value.id, output.name.clone());
            outputs.push(value.id);
        }
        let mut taken = HashSet::new();
        if let Some(name) = names.values().find(|&name| name.is_empty() || !taken.insert(name)) {
            return Err(error!(
                InvalidArgument,
                "names", "a distinct one for each input, output and parameter", "{name:?}"
            ));
        }

        let input_port = |(input, (name, example)): (usize, (&String, &Tensor))| {
            let dim = |(axis, &size)| match symbols.iter().find(|own| own.has_axis(input, axis)) {
                Some(symbol) => Dim::Named(symbol.name.clone()),
                None => Dim::Fixed(size),
            };
            let dims = Some(example.dims().iter().enumerate().map(dim).collect());
            Port { name: name.clone(), dtype: example.dtype(), dims }
        };
        let values = 0..merged.value_count();
        Ok(Definition {
            opset: OPSET,
            value_names: values.map(|value| names.remove(&value).unwrap_or_default()).collect(),
            inputs: self
                .input_names
                .iter()
                .zip(&self.examples)
                .enumerate()
                .map(input_port)
                .collect(),
            outputs: (0..outputs.len()).map(|output| output_port(output, symbols, runs)).collect(),
            graph: Graph {
                inputs: (0..self.examples.len()).collect(),
                captures: example.parameters.keys().copied().collect(),
                nodes: merged.into_nodes(),
                outputs,
            },
            initializers,
            inner_ports: HashMap::new(),
            metadata: Vec::new(),
        })
    }
}

fn output_port(output: usize, symbols: &[Symbol], runs: &[Run]) -> Port {
    let example = &runs[0].outputs[output];
    let dim = |(axis, &size): (usize, &usize)| {
        let sizes = runs.iter().map(|run| run.outputs[output].dims[axis]);
        if sizes.clone().all(|other| other == size) {
            return Dim::Fixed(size);
        }
        let symbol =
            symbols.iter().find(|own| runs.iter().map(|run| own.size_in(run)).eq(sizes.clone()));
        // To ONNX, axes of one name have one size, so a symbol's name suits no other.
        let is_free = |name: &String| symbols.iter().all(|symbol| symbol.name != *name);
        let own_name = example.axis_names[axis].clone().filter(is_free);
        symbol.map(|symbol| symbol.name.clone()).or(own_name).map_or(Dim::Unknown, Dim::Named)
    };
    let dims = Some(example.dims.iter().enumerate().map(dim).collect());
    Port { name: example.name.clone(), dtype: example.dtype, dims }
}
