//! Running the traced code at several sizes. Sizes reach it as plain numbers, so only a comparison of runs can tell
//! which numbers follow from which sizes.

use std::any::Any;

use super::lower::check_inference;
use crate::Tensor;
use crate::autograd::ops::index_select::Nonzero;
use crate::autograd::tape::{self, Tape};
use crate::error::{Result, ensure, error};
use crate::memory::DType;

/// How many other sizes a dynamic axis takes, if the code accepts them.
const OTHER_SIZES: usize = 3;

/// With fewer, a straight line would fit any number.
const MIN_OTHER_SIZES: usize = 2;

/// The traced code.
pub(super) type Forward<'a> = dyn FnMut(&[Tensor]) -> Result<Vec<(String, Tensor)>> + 'a;

/// A dynamic size, and the axes that have it.
pub(super) struct Symbol {
    pub name: String,
    /// In the examples.
    size: usize,
    axes: Vec<InputAxis>,
}

#[derive(Clone, Copy, PartialEq)]
struct InputAxis {
    input: usize,
    axis: usize,
}

impl Symbol {
    /// Gives an axis of an input to the symbol with this name, which may be a new one.
    pub fn add_axis(
        symbols: &mut Vec<Symbol>,
        name: &str,
        examples: &[Tensor],
        input: usize,
        axis: usize,
    ) -> Result<()> {
        let size = examples[input].dims()[axis];
        ensure!(!name.is_empty(), InvalidArgument, "dynamic axis", "a name", "an empty one");
        ensure!(size > 0, InvalidArgument, "dynamic axis", "an example with some {name:?}", "none");
        if let Some(own) = symbols.iter().find(|own| own.name != name && own.has_axis(input, axis))
        {
            let first = &own.name;
            return Err(error!(
                InvalidArgument,
                "dynamic axis", "one name", "{first:?} and {name:?}"
            ));
        }
        let place = symbols.iter().position(|symbol| symbol.name == name).unwrap_or_else(|| {
            symbols.push(Symbol { name: name.into(), size, axes: Vec::new() });
            symbols.len() - 1
        });
        let first = symbols[place].size;
        ensure!(
            size == first,
            ShapeMismatch,
            "dynamic axis",
            "one size for {name:?}",
            "{first} and {size}"
        );
        symbols[place].axes.push(InputAxis { input, axis });
        Ok(())
    }

    pub fn has_axis(&self, input: usize, axis: usize) -> bool {
        self.axes.contains(&InputAxis { input, axis })
    }

    pub fn size_in(&self, run: &Run) -> usize {
        let InputAxis { input, axis } = self.axes[0];
        run.tape.tensors[input].dims[axis]
    }

    /// Near sizes show rounding, and far ones what a large stride hides. The later ones are for code that takes only
    /// multiples of something, or has a limit.
    fn other_sizes(&self) -> Vec<usize> {
        let n = self.size;
        let less = |amount| n.saturating_sub(amount);
        let mut sizes = Vec::new();
        for size in [n + 1, 2 * n, n + 3, 3 * n, less(1), n / 2, less(3), n / 4, n / 4 * 3, 4 * n] {
            if size > 1 && size != n && !sizes.contains(&size) {
                sizes.push(size);
            }
        }
        sizes
    }

    /// Cuts or repeats its axes to `size`, so that the inputs keep values that the code accepts.
    fn resize(&self, inputs: &mut [Tensor], size: usize) -> Result<()> {
        let indices = Tensor::arange(size)?.remainder(self.size as i64)?;
        for &InputAxis { input, axis } in &self.axes {
            let example = &inputs[input];
            let dtype = example.dtype();
            let plain = example.without_names();
            let wide = if dtype.is_quantized() { plain.to_dtype(DType::I64)? } else { plain };
            inputs[input] = wide.index_select(axis, &indices)?.to_dtype(dtype)?.named_like(example);
        }
        Ok(())
    }
}

pub(super) struct Run {
    pub tape: Tape,
    pub outputs: Vec<Output>,
    /// How it differs from the first run, as errors say it.
    pub change: String,
}

pub(super) struct Output {
    pub name: String,
    pub dims: Vec<usize>,
    pub dtype: DType,
    pub axis_names: Vec<Option<String>>,
}

/// The runs, of which the first is on the examples.
pub(super) fn all(
    examples: &[Tensor],
    symbols: &[Symbol],
    forward: &mut Forward<'_>,
) -> Result<Vec<Run>> {
    let mut runs = vec![run(examples, 0, String::new(), forward)?];
    ensure!(!runs[0].outputs.is_empty(), InvalidArgument, "outputs", "one or more", "none");
    if symbols.is_empty() {
        // This shows what is random.
        runs.push(run(examples, 0, "from one run to the next".into(), forward)?);
    }
    let mut all_changed = examples.to_vec();
    for symbol in symbols {
        let resized = resized_runs(examples, symbol, forward)?;
        symbol.resize(&mut all_changed, symbol.size_in(&resized[0]))?;
        runs.extend(resized);
    }
    // Code may refuse the remaining runs, as it may any size.
    if symbols.len() > 1 {
        // This tells a product of sizes from a sum.
        runs.extend(run(&all_changed, 0, "with the dynamic axes together".into(), forward).ok());
    }
    if runs[0].tape.calls.iter().any(|call| call.op.is::<Nonzero>()) {
        for extra in [1, 3, 8] {
            let change = "with the count that `nonzero` finds".into();
            runs.extend(run(examples, extra, change, forward).ok());
        }
    }
    Ok(runs)
}

fn resized_runs(
    examples: &[Tensor],
    symbol: &Symbol,
    forward: &mut Forward<'_>,
) -> Result<Vec<Run>> {
    let name = &symbol.name;
    let mut runs = Vec::new();
    let mut first_failure = None;
    for size in symbol.other_sizes() {
        let mut inputs = examples.to_vec();
        symbol.resize(&mut inputs, size)?;
        let change = format!("when the axis {name:?} is {size} and not {}", symbol.size);
        match run(&inputs, 0, change, forward) {
            Ok(run) => runs.push(run),
            Err(error) => {
                first_failure
                    .get_or_insert(error.within(format!("dynamic axis {name:?} at {size}")));
            }
        }
        if runs.len() == OTHER_SIZES {
            break;
        }
    }
    match first_failure {
        Some(error) if runs.len() < MIN_OTHER_SIZES => Err(error),
        _ => Ok(runs),
    }
}

/// In this run, `nonzero` finds `extra_found` more than there are. Its count is a dynamic size too, and there is no
/// telling what inputs would change it.
fn run(
    inputs: &[Tensor],
    extra_found: usize,
    change: String,
    forward: &mut Forward<'_>,
) -> Result<Run> {
    let inspect = move |op: &dyn Any, results: &mut [Tensor]| {
        if op.is::<Nonzero>() && extra_found > 0 {
            let extra = Tensor::new(0)?.expand([extra_found, results[0].dims()[1]])?;
            results[0] = Tensor::concat([&results[0], &extra], 0)?;
        }
        // A batch norm in training must be stopped before it updates its statistics.
        check_inference(op)
    };
    let mut names = Vec::new();
    let (tape, tensors) = tape::record(inputs, Box::new(inspect), |inputs| {
        let tensors;
        (names, tensors) = forward(inputs)?.into_iter().unzip();
        Ok(tensors)
    })?;
    let output = |(name, tensor): (String, Tensor)| Output {
        name,
        dims: tensor.dims().into(),
        dtype: tensor.dtype(),
        axis_names: tensor.names().into_iter().map(|name| name.map(String::from)).collect(),
    };
    Ok(Run { tape, outputs: names.into_iter().zip(tensors).map(output).collect(), change })
}
