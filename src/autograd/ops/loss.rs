//! Losses. Each is an f32 scalar, whatever the type of its input.

use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure, error, try_collect};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// The mean cross-entropy of logits `[N, C, …]` against the class of each of their `N × …` samples.
    /// [`CrossEntropyLoss`](crate::nn::CrossEntropyLoss) takes tensors, and has options.
    pub fn cross_entropy(&self, targets: &[usize]) -> Result<Tensor> {
        let targets = try_collect("targets", targets.iter().copied())
            .map_err(|error| error.during("cross_entropy"))?;
        apply(CrossEntropy { targets }, &[self])
    }

    /// The mean squared difference from a `target` of the same dims.
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        let dims = self.dims();
        let given = target.dims();
        if dims != given {
            return Err(error!(ShapeMismatch, "target", "the input's dims {dims:?}", "{given:?}")
                .during("mse_loss"));
        }
        self.to_dtype(DType::F32)?.sub(&target.to_dtype(DType::F32)?)?.powf(2.0)?.mean()
    }
}

#[derive(Debug)]
pub(crate) struct CrossEntropy {
    /// The class of each sample.
    pub targets: Vec<usize>,
}

impl CrossEntropy {
    fn check(&self, dims: &[usize]) -> Result<()> {
        let count = self.targets.len();
        ensure!(
            dims.len() >= 2 && dims[0] * dims[2..].iter().product::<usize>() == count,
            ShapeMismatch,
            "targets",
            "one for each sample of logits [N, C, …] {dims:?}",
            "{count}"
        );
        match self.targets.iter().find(|&&target| target >= dims[1]) {
            Some(target) => Err(error!(
                InvalidArgument,
                "targets", "classes of the logits {dims:?}", "{target}"
            )),
            None => Ok(()),
        }
    }

    fn recorded_gradient(&self, logs: &Tensor, step: &BackwardStep<'_>) -> Result<Tensor> {
        // The logarithms differ from the logits by a shift, which changes neither a softmax nor its slope.
        let dtype = step.input_desc(0).dtype();
        let probabilities =
            step.as_input(0, &logs.to_dtype(dtype)?).to_dtype(DType::F32)?.softmax(1)?;
        let ones = Tensor::filled(logs.desc(), |memory| {
            memory.fill(0.0);
            self.target_offsets(logs.desc()).for_each(|at| memory[at] = 1.0);
        })?;
        ((probabilities - ones) * (step.gradient() / self.targets.len() as f32)?)?.to_dtype(dtype)
    }

    /// Where each sample's target is in `logs`, which is row-major or channels-last.
    fn target_offsets(&self, logs: &MemoryDesc) -> impl Iterator<Item = usize> {
        let classes = logs.dims()[1];
        // The samples that are side by side.
        let run = if logs.is_channels_first() { logs.dims()[2..].iter().product() } else { 1 };
        self.targets.chunks(run.max(1)).enumerate().flat_map(move |(index, targets)| {
            let offset = move |(sample, target)| (index * classes + target) * run + sample;
            targets.iter().enumerate().map(offset)
        })
    }
}

impl Op for CrossEntropy {
    /// The logarithms of the probabilities, in f32.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let logits = inputs[0];
        self.check(logits.dims())?;
        let desc = match logits.desc().is_channels_first() {
            true => MemoryDesc::row_major(logits.dims(), DType::F32)?,
            false => MemoryDesc::channels_last(logits.dims(), DType::F32)?,
        };
        let logs = logits.in_layout(&desc)?.log_softmax(1)?.in_layout(&desc)?;
        let memory = logs.memory()?;
        let total: f64 = self.target_offsets(&desc).map(|at| f64::from(memory[at])).sum();
        let loss = -total / self.targets.len() as f64;
        Ok((vec![Tensor::full([], loss as f32)?], logs))
    }

    fn backward(&self, logs: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            if is_recording() {
                return self.recorded_gradient(logs, step);
            }
            let mut errors = logs.exp()?;
            let memory = errors.exclusive().expect("it was just computed").data.f32s();
            // Subnormal probabilities would slow down every product that the gradient enters.
            for probability in memory.iter_mut() {
                *probability = if probability.is_subnormal() { 0.0 } else { *probability };
            }
            self.target_offsets(logs.desc()).for_each(|at| memory[at] -= 1.0);
            let scale = step.gradient().item()? / self.targets.len() as f32;
            (errors * scale)?.to_dtype(step.input_desc(0).dtype())
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
