//! What an operator knows before it runs, and what it makes of that.

use std::cell::Cell;
use std::sync::Arc;

use super::stage::Stage;
use super::values::{Inputs, Value};
use crate::Tensor;
use crate::error::{Error, ErrorKind, Result, error};
use crate::graph::attributes::AttributeValue;
use crate::graph::ir::{ElementType, Graph, Node};
use crate::graph::program::Program;
use crate::memory::DType;

/// The most attributes of a node. No operator has a quarter as many.
pub(crate) const MAX_ATTRIBUTES: usize = u64::BITS as usize;

type OfTensors<T> = dyn Fn(&Inputs<'_>) -> Result<T> + Send + Sync;
type OfValues = dyn Fn(&[Option<&Value>]) -> Result<Vec<Value>> + Send + Sync;

/// A node that is ready to run. It is made of tensor operations, and so has their gradients.
pub(crate) enum Kernel {
    One(Box<OfTensors<Tensor>>),
    /// It gives at least the outputs up to the last that the node has.
    Several(Box<OfTensors<Vec<Tensor>>>),
    /// It may take or give sequences.
    Values(Box<OfValues>),
}

pub(super) fn kernel(
    run: impl Fn(&Inputs<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Kernel> {
    Ok(Kernel::One(Box::new(run)))
}

pub(super) fn kernel_of_several(
    run: impl Fn(&Inputs<'_>) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<Kernel> {
    Ok(Kernel::Several(Box::new(run)))
}

pub(super) fn kernel_of_values(
    run: impl Fn(&[Option<&Value>]) -> Result<Vec<Value>> + Send + Sync + 'static,
) -> Result<Kernel> {
    Ok(Kernel::Values(Box::new(run)))
}

impl Kernel {
    /// Runs it, and calls `store` with each output and its number.
    pub fn run<'a>(
        &self,
        values: impl Iterator<Item = Option<&'a Value>>,
        mut store: impl FnMut(usize, Value),
    ) -> Result<()> {
        match self {
            Kernel::One(run) => store(0, Value::Tensor(run(&Inputs::of(values)?)?)),
            Kernel::Several(run) => run(&Inputs::of(values)?)?
                .into_iter()
                .enumerate()
                .for_each(|(index, tensor)| store(index, Value::Tensor(tensor))),
            Kernel::Values(run) => run(&Vec::from_iter(values))?
                .into_iter()
                .enumerate()
                .for_each(|(index, value)| store(index, value)),
        }
        Ok(())
    }
}

/// Compiles an inner graph, given those of its captures that are constant.
pub(crate) type Compile<'a> = dyn Fn(&Graph, &[Option<Tensor>]) -> Result<Program> + 'a;

/// A node, for its operator to read. It notes which attributes are read, so that none can be ignored.
pub(crate) struct Setup<'a> {
    pub node: &'a Node,
    pub opset: u32,
    /// For each input, its value if that is constant. It is empty where the node is only being checked.
    pub constants: &'a [Option<Tensor>],
    /// `None` where the node is only being checked.
    pub compile: Option<&'a Compile<'a>>,
    /// A bit for each attribute.
    read: Cell<u64>,
}

impl<'a> Setup<'a> {
    pub fn new(node: &'a Node, opset: u32) -> Setup<'a> {
        Setup { node, opset, constants: &[], compile: None, read: Cell::new(0) }
    }

    /// Makes the node's kernel.
    pub fn build(self) -> Result<Kernel> {
        let checked = || {
            self.node.op.check_counts(self.node)?;
            let kernel = self.node.op.build(&self)?;
            match self.node.attributes.get(self.read.get().trailing_ones() as usize) {
                Some((name, _)) => Err(error!(
                    Unsupported,
                    "attributes", "ones that anydnn knows, each once", "{name:?}"
                )),
                None => Ok(kernel),
            }
        };
        checked().map_err(|error| error.within(self.node.place()))
    }

    pub fn optional<T: AttributeValue>(&self, name: &'static str) -> Result<Option<T>> {
        let Some(place) = self.node.attributes.iter().position(|(own, _)| own == name) else {
            return Ok(None);
        };
        self.read.set(self.read.get() | 1 << place);
        let value = &self.node.attributes[place].1;
        T::read(value).map(Some).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidFile,
                name,
                T::EXPECTED,
                format_args!("{:.200}", format!("{value:?}")),
            )
        })
    }

    pub fn or<T: AttributeValue>(&self, name: &'static str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn required<T: AttributeValue>(&self, name: &'static str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Error::new(ErrorKind::InvalidFile, name, T::EXPECTED, "none"))
    }

    /// What a string stands for among `choices`, of which the first is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.or(name, choices[0].0.to_owned())?;
        choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
            error!(Unsupported, name, "one of {names}", "{given:?}")
        })
    }

    /// A type, unless it is left out or 0.
    pub fn dtype(&self, name: &'static str) -> Result<Option<DType>> {
        self.optional::<ElementType>(name)?
            .filter(|element| element.0 != 0)
            .map(ElementType::dtype)
            .transpose()
    }

    pub fn is_constant(&self, input: usize) -> bool {
        self.constants.get(input).is_some_and(Option::is_some)
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.node.output(index).is_some()
    }

    pub fn stages(&self) -> Vec<Stage> {
        self.node.stages.clone()
    }

    /// What `prepare` makes of the inputs with these numbers, which are all that it may read. If they are constant it
    /// runs now, and else at each call.
    pub fn prepared<T: Send + Sync, F>(
        &self,
        numbers: &[usize],
        prepare: F,
    ) -> Result<Prepared<T, F>>
    where
        F: Fn(&Inputs<'_>) -> Result<T>,
    {
        let is_known =
            |&number: &usize| self.node.input(number).is_none() || self.is_constant(number);
        let inputs = || Inputs(self.constants.iter().map(Option::as_ref).collect());
        let value =
            numbers.iter().all(is_known).then(|| prepare(&inputs()).map(Arc::new)).transpose()?;
        Ok(Prepared { value, prepare })
    }
}

/// See [`Setup::prepared`].
pub(crate) struct Prepared<T, F> {
    value: Option<Arc<T>>,
    prepare: F,
}

impl<T, F: Fn(&Inputs<'_>) -> Result<T>> Prepared<T, F> {
    pub fn get(&self, inputs: &Inputs<'_>) -> Result<Arc<T>> {
        self.value.clone().map_or_else(|| (self.prepare)(inputs).map(Arc::new), Ok)
    }
}
