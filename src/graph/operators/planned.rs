//! A layer's plan for the inputs that it had last. Finding all that again takes a few microseconds, which is a twentieth
//! of a small network.

use std::sync::{Arc, Mutex};

use anydnn_kernels::Cpu;

use super::epilogue::Epilogue;
use super::setup::Setup;
use super::stage::Stage;
use super::values::{Inputs, integers};
use crate::autograd::KernelWeights;
use crate::memory::MemoryDesc;
use crate::primitive::Algorithm;
use crate::runtime::lock;
use crate::{Result, Tensor};

pub(super) struct Planned<P> {
    pub plan: P,
    pub weights: KernelWeights,
    pub epilogue: Epilogue,
}

/// All that a plan depends on.
struct Key {
    /// Those of the inputs that are not constant.
    descs: Vec<MemoryDesc>,
    /// For each stage that reshapes, the shape.
    shapes: Vec<Vec<i64>>,
    settings: (Cpu, Algorithm),
}

type Entry<P> = Arc<(Key, Planned<P>)>;

/// A convolution or a linear layer.
pub(super) struct Layer<P> {
    pub stages: Vec<Stage>,
    /// The numbers of the inputs that are not constant.
    variables: Vec<usize>,
    last: Mutex<Option<Entry<P>>>,
}

impl<P> Layer<P> {
    pub fn new(setup: &Setup<'_>) -> Layer<P> {
        Layer {
            stages: setup.stages(),
            variables: (0..setup.node.inputs.len())
                .filter(|&index| !setup.is_constant(index))
                .collect(),
            last: Mutex::new(None),
        }
    }

    /// Calls `execute` with the last plan if that suits `inputs`, and else with a new one. Then applies the other stages.
    pub fn run(
        &self,
        inputs: &Inputs<'_>,
        plan: impl FnOnce() -> Result<Planned<P>>,
        execute: impl FnOnce(&Planned<P>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let shape = |stage: &Stage| {
            if let Stage::Reshape { shape, .. } = *stage {
                Some(integers(&inputs[shape]))
            } else {
                None
            }
        };
        let shapes = self.stages.iter().filter_map(shape).collect::<Result<Vec<_>>>()?;
        let settings = (crate::isa::cpu(None)?, Algorithm::Auto.allowed()?);
        let descs =
            || self.variables.iter().filter_map(|&index| inputs.get(index)).map(Tensor::desc);
        let last = lock(&self.last).clone();
        let entry = match last.filter(|last| {
            last.0.settings == settings && last.0.shapes == shapes && descs().eq(&last.0.descs)
        }) {
            Some(entry) => entry,
            None => {
                let entry = Arc::new((
                    Key { descs: descs().cloned().collect(), shapes, settings },
                    plan()?,
                ));
                let has_constant_weights = !self.variables.contains(&1);
                *lock(&self.last) = has_constant_weights.then(|| entry.clone());
                entry
            }
        };
        let planned = &entry.1;
        planned.epilogue.finish(execute(planned)?, inputs)
    }
}
