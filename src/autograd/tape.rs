//! The tape on which a trace notes each operation, and the guard against what a tape cannot hold.
//!
//! Storage that derives from a trace's inputs is marked. While the trace lasts only operations may read it, as
//! anything else that came of its values would pass for a constant.

use std::any::Any;
use std::collections::HashMap;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::apply::{Call, run_untaped};
use super::graph::Tensor;
use super::mode::untraced;
use super::storage::next_id;
use crate::error::{Error, Result, error};
use crate::memory::{DType, MemoryDesc};
use crate::runtime::context::Context;
use crate::runtime::lock;

/// One run of some code. Tensors go by their places in `tensors`, where the inputs are first.
#[derive(Default)]
pub(crate) struct Tape {
    pub tensors: Vec<TapedTensor>,
    pub calls: Vec<TapedCall>,
    pub outputs: Vec<usize>,
    /// By [`Tensor::identity`].
    places: HashMap<u64, usize>,
}

pub(crate) struct TapedTensor {
    pub dims: Vec<usize>,
    pub dtype: DType,
    pub source: Source,
}

pub(crate) enum Source {
    Input,
    /// No operation of this run made it. Parameters are among these.
    Constant(Tensor),
    /// The call with this number.
    Call(usize),
}

pub(crate) struct TapedCall {
    /// A value that implements `Op`.
    pub op: Arc<dyn Any + Send + Sync>,
    pub name: &'static str,
    pub inputs: Vec<usize>,
    pub results: Vec<usize>,
}

impl Tape {
    fn add(&mut self, tensor: &Tensor, source: Source) -> usize {
        self.places.insert(tensor.identity(), self.tensors.len());
        self.tensors.push(TapedTensor {
            dims: tensor.dims().into(),
            dtype: tensor.dtype(),
            source,
        });
        self.tensors.len() - 1
    }

    fn place_of(&mut self, tensor: &Tensor) -> Result<usize> {
        match self.places.get(&tensor.identity()) {
            Some(&place) => Ok(place),
            None if tensor.recorder().is_some() => Err(error!(
                Unsupported,
                "trace",
                "tensors that its own operations made",
                "one that came from a traced input in another way"
            )),
            None => Ok(self.add(tensor, Source::Constant(tensor.detach()))),
        }
    }
}

/// Sees each operation on traced tensors with its results, and may refuse it or replace them.
pub(crate) type Inspector = Box<dyn Fn(&dyn Any, &mut [Tensor]) -> Result<()> + Send + Sync>;

/// A tape that is being written.
pub(super) struct Recorder {
    tape: Mutex<Tape>,
    inspect: Inspector,
    /// The first refusal. It fails the trace even if the traced code ignores it.
    refusal: OnceLock<Error>,
}

/// The recorders that exist, so that no one else need look at their context.
static RECORDERS: AtomicUsize = AtomicUsize::new(0);

impl Recorder {
    fn new(inspect: Inspector) -> Arc<Recorder> {
        RECORDERS.fetch_add(1, Relaxed);
        Arc::new(Recorder { tape: Mutex::default(), inspect, refusal: OnceLock::new() })
    }

    fn current() -> Option<Arc<Recorder>> {
        Context::current().recorder?.downcast().ok()
    }

    fn refuse(&self, error: Error) -> Error {
        self.refusal.get_or_init(|| error.clone());
        error
    }

    fn mark(self: &Arc<Self>, tensor: &Tensor) {
        tensor.storage().recorder.get_or_init(|| Arc::downgrade(self));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        RECORDERS.fetch_sub(1, Relaxed);
    }
}

/// Runs `work` on row-major copies of `inputs`, with no gradients. It gives the tape, and the outputs.
pub(crate) fn record(
    inputs: &[Tensor],
    inspect: Inspector,
    work: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<(Tape, Vec<Tensor>)> {
    let recorder = Recorder::new(inspect);
    let mut copies = Vec::new();
    for input in inputs {
        let copy = input.copied(&MemoryDesc::row_major(input.dims(), input.dtype())?)?;
        recorder.mark(&copy);
        lock(&recorder.tape).add(&copy, Source::Input);
        copies.push(Tensor { names: input.names.clone(), ..copy });
    }
    let context = Context {
        no_grad: true,
        recorder: Some(recorder.clone()),
        is_off_tape: false,
        ..Context::current()
    };
    let outputs = context.enter(|| work(&copies));
    if let Some(refusal) = recorder.refusal.get() {
        return Err(refusal.clone());
    }
    let outputs = outputs?;
    let mut tape = std::mem::take(&mut *lock(&recorder.tape));
    tape.outputs = outputs.iter().map(|output| tape.place_of(output)).collect::<Result<_>>()?;
    Ok((tape, outputs))
}

/// Whether an operation on this thread may concern a tape.
#[inline]
pub(super) fn is_watching() -> bool {
    RECORDERS.load(Relaxed) > 0 && !Context::current().is_off_tape
}

/// Runs an operation, and notes it if this thread has a tape.
pub(super) fn run(call: Call<'_>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let name = call.name();
    let current = Recorder::current();
    let mut is_traced = false;
    for owner in inputs.iter().filter_map(|input| input.recorder()) {
        if !current.as_ref().is_some_and(|current| Arc::ptr_eq(current, &owner)) {
            let error = error!(Unsupported, "trace", "operations on its own thread", "another");
            return Err(owner.refuse(error.during(name)));
        }
        is_traced = true;
    }
    let (Some(recorder), Call::BuiltIn(op)) = (current, &call) else {
        return run_untaped(call, inputs);
    };
    let op: Arc<dyn Any + Send + Sync> = op.clone();
    let refuse = |error: Error| recorder.refuse(error.during(name));

    let mut results = untraced(|| run_untaped(call, inputs))?;
    if is_traced {
        untraced(|| (recorder.inspect)(&*op, &mut results)).map_err(refuse)?;
    }
    for result in &mut results {
        // An input that was passed through needs an identity of its own.
        result.data = result.described(result.desc().clone()).data;
        if is_traced {
            recorder.mark(result);
        }
    }
    let mut tape = lock(&recorder.tape);
    let number = tape.calls.len();
    let inputs = inputs.iter().map(|input| tape.place_of(input).map_err(refuse));
    let inputs = inputs.collect::<Result<_>>()?;
    let places = results.iter().map(|result| tape.add(result, Source::Call(number))).collect();
    tape.calls.push(TapedCall { op, name, inputs, results: places });
    Ok(results)
}

/// Refuses an operation of the user's own, if this thread has a tape.
#[track_caller]
pub(super) fn check_opaque(name: &'static str) -> Result<()> {
    let Some(recorder) = is_watching().then(Recorder::current).flatten() else { return Ok(()) };
    let place = Location::caller();
    let error = error!(Unsupported, "trace", "built-in operations", "one of your own at {place}");
    Err(recorder.refuse(error.during(name)))
}

impl Tensor {
    /// A number that it shares only with its clones, whatever their names and histories.
    pub(crate) fn identity(&self) -> u64 {
        *self.data.identity.get_or_init(next_id)
    }

    /// Whether it derives from the inputs of a trace that is going on.
    pub(crate) fn is_traced(&self) -> bool {
        self.recorder().is_some()
    }

    /// Whether autograd or a tracer must see what is done with it, which rules out shortcuts around the operations.
    #[cfg(feature = "onnx")]
    pub(crate) fn is_followed(&self) -> bool {
        self.requires_grad() || self.is_traced()
    }

    /// That of the trace from whose inputs it derives, while that lasts.
    #[inline]
    fn recorder(&self) -> Option<Arc<Recorder>> {
        self.storage().recorder.get()?.upgrade()
    }

    /// Refuses to give a traced tensor's values to anything but an operation.
    #[inline]
    #[track_caller]
    pub(super) fn check_readable(&self) -> Result<()> {
        match self.recorder() {
            Some(recorder) if is_watching() => Err(recorder.refuse(read_at(Location::caller()))),
            _ => Ok(()),
        }
    }
}

#[cold]
fn read_at(place: &Location<'_>) -> Error {
    error!(
        Unsupported,
        "trace",
        "code that does the same whatever its inputs' values are (`where_` chooses by values)",
        "a read of a traced tensor's values at {place}"
    )
}
