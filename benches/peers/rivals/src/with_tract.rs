//! tract, fully optimized, on as many threads as `RAYON_NUM_THREADS` says.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::*;

use crate::files::{self, Output, Values};
use crate::worker::Contender;

pub struct Tract {
    state: TypedSimpleState,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Contender for Tract {
    type Inputs = BTreeMap<String, TValue>;
    type Outputs = TVec<TValue>;

    fn read(path: &Path) -> Result<Self::Inputs> {
        files::read(path, |dims, values| {
            let tensor = match values {
                Values::Floats(values) => Tensor::from_shape(dims, &values)?,
                Values::Integers(values) => Tensor::from_shape(dims, &values)?,
            };
            Ok(tensor.into_tvalue())
        })
    }

    fn load(model: &Path, steps: &[Self::Inputs]) -> Result<Tract> {
        let threads = std::env::var("RAYON_NUM_THREADS").map_or(Ok(1), |text| text.parse())?;
        if threads > 1 {
            set_default_executor(Executor::multithread(threads));
        }
        // The file's symbols would clash with the sizes that are fixed below.
        let reader =
            tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
        let mut model = reader.model_for_path(model)?;
        let names = |outlets: &[OutletId]| {
            let name = |&at: &OutletId| model.outlet_label(at).unwrap_or(&model.node(at.node).name);
            Vec::from_iter(outlets.iter().map(name).map(str::to_owned))
        };
        let (inputs, outputs) = (names(model.input_outlets()?), names(model.output_outlets()?));
        for (index, name) in inputs.iter().enumerate() {
            let first = steps[0].get(name).with_context(|| format!("no input {name:?}"))?;
            // A size that changes grows by one in each step, so one symbol serves for all.
            let dims = first.shape().iter().enumerate().map(|(axis, &size)| {
                match steps.iter().all(|step| step[name].shape()[axis] == size) {
                    true => TDim::from(size),
                    false => TDim::from(model.symbols.sym("step")) + TDim::from(size),
                }
            });
            let fact = InferenceFact::dt_shape(first.datum_type(), Vec::from_iter(dims));
            model.set_input_fact(index, fact)?;
        }
        Ok(Tract { state: model.into_optimized()?.into_runnable()?.spawn()?, inputs, outputs })
    }

    fn run(&mut self, inputs: &Self::Inputs) -> Result<TVec<TValue>> {
        // Recurrent layers would go on from the last run's state.
        self.state.reset_state()?;
        self.state.run(self.inputs.iter().map(|name| inputs[name].clone()).collect())
    }

    fn write(&self, outputs: TVec<TValue>, path: &Path) -> Result<()> {
        let outputs = self.outputs.iter().zip(outputs).map(|(name, tensor)| {
            let values = tensor.to_plain_array_view::<f32>()?.iter().copied().collect();
            Ok(Output { name: name.clone(), dims: tensor.shape().to_vec(), values })
        });
        files::write(&outputs.collect::<Result<Vec<_>>>()?, path)
    }
}
