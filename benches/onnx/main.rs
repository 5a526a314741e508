//! Our side of `run`.

mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anydnn::Tensor;
use anydnn::autograd::{no_grad, profile};
use anydnn::checkpoint::{load_tensors, save_tensors};
use anydnn::graph::{Model, Outputs};
use anyhow::Result;

use worker::Contender;

struct Ours(Model);

impl Contender for Ours {
    type Inputs = BTreeMap<String, Tensor>;
    type Outputs = Outputs;

    fn read(path: &Path) -> Result<Self::Inputs> {
        Ok(load_tensors(path)?)
    }

    fn load(model: &Path, _steps: &[Self::Inputs]) -> Result<Ours> {
        Ok(Ours(anydnn::onnx::load(model)?))
    }

    fn run(&mut self, inputs: &Self::Inputs) -> Result<Outputs> {
        let outputs = self.0.run(inputs)?;
        // A result may wait to be fused with what follows, until it is looked at.
        outputs.iter().try_for_each(|(_, tensor)| tensor.view().map(drop))?;
        Ok(outputs)
    }

    fn write(&self, outputs: Outputs, path: &Path) -> Result<()> {
        Ok(save_tensors(outputs.iter(), path)?)
    }

    fn profile(&mut self, inputs: &Self::Inputs) -> Result<String> {
        let (result, profile) = profile(|| self.run(inputs));
        result.map(|_| profile.to_string())
    }
}

fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() != Some("serve") {
        println!("run benches/onnx/run to time models beside ONNX Runtime");
        return Ok(());
    }
    let paths = Vec::from_iter(std::env::args_os().skip(2).map(PathBuf::from));
    no_grad(|| worker::serve::<Ours>(&paths))
}
