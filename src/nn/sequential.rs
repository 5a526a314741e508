//! Layers in a row.

use std::fmt;

use super::{Layer, Module, Visitor};
use crate::{Result, Tensor};

/// Layers that each feed the next. They are named by their place, from `0`. [`nn`](super) has an
/// example.
#[derive(Default)]
#[must_use]
pub struct Sequential(Vec<(String, Box<dyn Layer>)>);

impl Sequential {
    /// No layers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer.
    pub fn then(self, layer: impl Layer + 'static) -> Self {
        let place = self.0.len();
        self.then_named(place.to_string(), layer)
    }

    /// Appends a layer with a name of its own.
    pub fn then_named(mut self, name: impl Into<String>, layer: impl Layer + 'static) -> Self {
        self.0.push((name.into(), Box::new(layer)));
        self
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.iter().try_fold(input.clone(), |input, (_, layer)| layer.forward(&input))
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.iter().for_each(|(name, layer)| _ = visitor.module(name, layer));
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sequential")
            .field(&self.0.iter().map(|(name, _)| name).collect::<Vec<_>>())
            .finish()
    }
}
