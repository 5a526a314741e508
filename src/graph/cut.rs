//! A model that ends at values inside another.

use std::collections::{HashMap, HashSet};

use super::ir::{Definition, Graph, ValueId};
use super::{Dim, Model, Port};
use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::memory::DType;

impl Model {
    /// The part of the model that computes the values with these `names`, which become its outputs. That takes the head
    /// off a classifier, or gives its features. [`nodes`](Self::nodes) lists names, and any other in the file will do too.
    ///
    /// The result shares the parameters that it needs. It runs once on the `example` inputs, as a file need not tell the
    /// types and ranks of inner values.
    ///
    /// ```
    /// use anydnn::{Tensor, onnx};
    ///
    /// let model = onnx::load("tests/fixtures/onnx/images.onnx")?;
    /// let head = model.nodes()?.pop().unwrap();
    /// let body = model.with_outputs([&head.inputs()[0]], [("x", &Tensor::zeros([1, 3, 16, 16])?)])?;
    /// assert_eq!(body.outputs()[0].name(), head.inputs()[0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn with_outputs<'a>(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        example: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Model> {
        let cut = || {
            let mut model =
                Model::new(self.definition.ending_at(self.definition.computed(names)?))?;
            let results = model.run(example)?;
            for (port, (_, result)) in model.definition.outputs.iter_mut().zip(results.iter()) {
                port.dtype = result.dtype();
                port.dims = Some(vec![Dim::Unknown; result.rank()]);
            }
            Ok(model)
        };
        cut().map_err(|error: crate::Error| error.during("with_outputs"))
    }
}

impl Definition {
    /// The outputs of the outermost graph's nodes that have these `names`.
    fn computed(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<ValueId>> {
        let all = self.graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        let mut by_name: HashMap<&str, ValueId> =
            all.map(|&value| (&*self.value_names[value], value)).collect();
        let mut values = Vec::new();
        for name in names {
            let name = name.as_ref();
            let unknown = || {
                error!(InvalidArgument, "names", "those of nodes' outputs, each once", "{name:?}")
            };
            values.push(by_name.remove(name).ok_or_else(unknown)?);
        }
        ensure!(!values.is_empty(), InvalidArgument, "names", "at least one", "none");
        Ok(values)
    }

    /// Without the nodes and the initializers that `outputs` do not need. Their ports have only names yet.
    fn ending_at(&self, outputs: Vec<ValueId>) -> Definition {
        let mut needed: HashSet<ValueId> = outputs.iter().copied().collect();
        let mut nodes = Vec::new();
        for node in self.graph.nodes.iter().rev() {
            if node.outputs.iter().flatten().any(|value| needed.contains(value)) {
                needed.extend(node.reads());
                nodes.push(node.clone());
            }
        }
        nodes.reverse();
        let mut initializers = self.initializers.clone();
        initializers.retain(|initializer| needed.contains(&initializer.value));
        let port = |&value: &ValueId| Port {
            name: self.value_names[value].clone(),
            dtype: DType::F32,
            dims: None,
        };
        Definition {
            outputs: outputs.iter().map(port).collect(),
            graph: Graph {
                inputs: self.graph.inputs.clone(),
                captures: initializers.iter().map(|initializer| initializer.value).collect(),
                nodes,
                outputs,
            },
            opset: self.opset,
            value_names: self.value_names.clone(),
            initializers,
            inputs: self.inputs.clone(),
            inner_ports: self.inner_ports.clone(),
            metadata: self.metadata.clone(),
        }
    }
}
