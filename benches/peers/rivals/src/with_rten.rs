//! rten, which takes its threads from `RTEN_NUM_THREADS`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rten::{Model, Value};
use rten_tensor::prelude::*;

use crate::files::{self, Output, Values};
use crate::worker::Contender;

pub struct Rten(Model);

impl Contender for Rten {
    type Inputs = BTreeMap<String, Value>;
    type Outputs = Vec<Value>;

    fn read(path: &Path) -> Result<Self::Inputs> {
        files::read(path, |dims, values| match values {
            Values::Floats(values) => Ok(Value::from_shape(dims, values)?),
            // It has no 64-bit integers.
            Values::Integers(values) => {
                Ok(Value::from_shape(dims, Vec::from_iter(values.iter().map(|&x| x as i32)))?)
            }
        })
    }

    fn load(model: &Path, _steps: &[Self::Inputs]) -> Result<Rten> {
        // By default it packs the weights again in each run.
        Ok(Rten(rten::ModelOptions::with_all_ops().prepack_weights(true).load_file(model)?))
    }

    fn run(&mut self, inputs: &Self::Inputs) -> Result<Vec<Value>> {
        let inputs = inputs.iter().map(|(name, value)| Ok((self.0.node_id(name)?, value.into())));
        Ok(self.0.run(inputs.collect::<Result<_>>()?, self.0.output_ids(), None)?)
    }

    fn write(&self, outputs: Vec<Value>, path: &Path) -> Result<()> {
        let outputs = self.0.output_ids().iter().zip(outputs).map(|(&id, value)| {
            let name = self.0.node_info(id).and_then(|node| node.name()).context("no name")?;
            let Value::FloatTensor(tensor) = value else { bail!("{name}: expected floats") };
            Ok(Output { name: name.into(), dims: tensor.shape().to_vec(), values: tensor.to_vec() })
        });
        files::write(&outputs.collect::<Result<Vec<_>>>()?, path)
    }
}
