//! A finished plan, and its execution.

use std::any::Any;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use anydnn_kernels::{Resources, Slice};

use super::{Argument, Arguments, Extras, PlanInfo, Request};
use crate::Result;
use crate::memory::{View, ViewMut};
use crate::primitive::quantized::QuantizedOperands;
use crate::runtime;
use crate::runtime::log::{self, LoggedTensor, Record};

/// The part of a plan that computes.
pub trait Kernel: Any + Send + Sync {
    /// Cannot fail: the call has been checked, and `resources` has the plan's scratch.
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>);
}

/// The checked views of one execution, in the caller's layouts and in the order of `arguments`.
pub struct CheckedCall<'a> {
    pub(super) arguments: &'a Arguments,
    pub inputs: &'a [Option<View<'a>>],
    pub operands: ExtraOperands<'a>,
    pub outputs: &'a mut [Option<ViewMut<'a>>],
    /// What a quantized plan has besides views.
    pub quantized: Option<&'a QuantizedOperands<'a>>,
}

/// The checked views of [`Extras::operands`].
#[derive(Clone, Copy)]
pub struct ExtraOperands<'a> {
    arguments: &'a [Argument],
    views: &'a [View<'a>],
}

impl<'a> ExtraOperands<'a> {
    /// The elements of one in the kernel's layout, or none if the plan has fewer operands.
    pub fn read(self, index: usize, resources: &mut Resources<'a>) -> Slice<'a> {
        match self.arguments.get(index) {
            Some(argument) => argument.read(Some(self.views[index]), resources),
            None => Slice::F32(&[]),
        }
    }
}

/// Makes a plan's record for the log.
pub(super) type Describe = Box<dyn Fn(&Plan) -> Record + Send + Sync>;

/// One pass of any primitive, ready to execute. The public plan types wrap it, to give `execute` the
/// right parameters.
pub struct Plan {
    /// What errors call it.
    pub(crate) name: &'static str,
    pub(crate) request: Request,
    pub(crate) arguments: Arguments,
    pub(crate) info: PlanInfo,
    pub(super) kernel: Box<dyn Kernel>,
    pub(super) describe: Describe,
}

// A plan never changes, so a panic cannot leave it half changed.
impl UnwindSafe for Plan {}
impl RefUnwindSafe for Plan {}

impl Plan {
    /// Checks the views, which come in the order of the declared arguments, and runs the kernel.
    #[inline]
    pub(crate) fn execute<'a>(
        &'a self,
        inputs: &'a [Option<View<'a>>],
        outputs: &'a mut [Option<ViewMut<'a>>],
        extras: Extras<'a>,
    ) -> Result<()> {
        self.execute_on(&*self.kernel, inputs, outputs, extras)
    }

    /// Like [`execute`](Self::execute), with a kernel that stands in for the plan's own.
    pub(crate) fn execute_on<'a>(
        &'a self,
        kernel: &dyn Kernel,
        inputs: &'a [Option<View<'a>>],
        outputs: &'a mut [Option<ViewMut<'a>>],
        extras: Extras<'a>,
    ) -> Result<()> {
        let arguments = &self.arguments;
        let during = |error: crate::Error| error.during(self.name);
        arguments.check(inputs, extras.operands, outputs).map_err(during)?;
        let operands = ExtraOperands { arguments: &arguments.operands, views: extras.operands };
        let call =
            CheckedCall { arguments, inputs, operands, outputs, quantized: extras.quantized };
        let run = |resources: &mut Resources<'_>| kernel.run(call, resources);
        launch(&self.info, extras.scratch, || self.record(), run).map_err(during)
    }

    /// The kernel, which must be a `K`.
    pub(crate) fn kernel<K: Kernel>(&self) -> &K {
        let kernel: &dyn Any = &*self.kernel;
        kernel.downcast_ref().expect("the pass fixes the kernel's type")
    }

    pub(super) fn record(&self) -> Record {
        (self.describe)(self)
    }

    /// The record of a primitive that gives no other: each argument, and the dims of the first.
    pub(super) fn default_record(&self) -> Record {
        let Arguments { inputs, operands, outputs, .. } = &self.arguments;
        let logged = |argument: &Argument| match argument.desc_if_planned() {
            Some(desc) => LoggedTensor::new(argument.name, desc),
            None => LoggedTensor::absent(argument.name),
        };
        let tensors = inputs.iter().chain(operands).chain(outputs).map(logged).collect();
        let problem = log::dims(inputs[0].desc().dims());
        let record = Record::new(self.name, &self.info, tensors, problem);
        Record { pass: Some(self.request.pass.name()), ..record }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("name", &self.name)
            .field("arguments", &self.arguments)
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}

/// Calls `run` with threads and the scratch that `info` asks for, as one entry of the log and the
/// profile. Functions that keep no plan, and so check their own arguments, start here.
#[inline(always)]
pub fn launch(
    info: &PlanInfo,
    scratch: Option<&mut [u8]>,
    record: impl Fn() -> Record,
    run: impl FnOnce(&mut Resources<'_>),
) -> Result<()> {
    runtime::with_resources(info.scratch, scratch, |resources| {
        log::execution(record, || run(resources))
    })
}
