//! What a model says of its inputs and outputs.

use std::fmt;

use super::operators::values::cast;
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::memory::DType;

/// An input or an output of a [`Model`](super::Model). It displays as `x: f32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) dims: Option<Vec<Dim>>,
}

/// The size of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// Always this.
    Fixed(usize),
    /// Any, with a name such as `batch`.
    Named(String),
    /// Any.
    Unknown,
}

impl Port {
    /// Its name in the graph.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its axes, unless the model does not even say how many there are.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.dims.as_deref()
    }

    /// Checks a tensor for this input, and gives it the declared type if that is of the same kind.
    pub(super) fn accept(&self, tensor: &Tensor) -> Result<Tensor> {
        let given = tensor.desc();
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if own != size);
        let has_dims = self.dims().is_none_or(|dims| {
            dims.len() == given.rank() && dims.iter().zip(given.dims()).all(fits)
        });
        ensure!(has_dims, ShapeMismatch, "input", "{self}", "{given}");
        if given.dtype() == self.dtype {
            return Ok(tensor.clone());
        }
        let kind = |dtype: DType| (dtype.is_float(), dtype == DType::Bool);
        ensure!(
            kind(given.dtype()) == kind(self.dtype),
            TypeMismatch,
            "input",
            "{self}",
            "{given}"
        );
        let converted = cast(tensor, self.dtype)?;
        let is_exact =
            self.dtype.is_float() || converted.to_vec::<i64>()? == tensor.to_vec::<i64>()?;
        ensure!(is_exact, InvalidArgument, "input", "{self}", "integers that do not fit that type");
        Ok(converted)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => write!(f, "{}", name.escape_debug()),
            Dim::Unknown => write!(f, "?"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.dtype)?;
        match self.dims() {
            Some(dims) => {
                write!(f, " [{}]", Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "))
            }
            None => Ok(()),
        }
    }
}
