//! A plan while it is being negotiated.

use std::array;

use anydnn_kernels::{Cpu, Resources, ScratchSize, Slice, SliceMut};

use super::execute::Describe;
use super::{
    Access, Argument, Arguments, CheckedCall, Kernel, PassKind, Plan, PlanInfo, Request, Staging,
};
use crate::Result;
use crate::memory::MemoryDesc;
use crate::runtime::log::{self, Record};

/// Collects what a primitive decides. Arguments are declared in the order in which its `execute`
/// passes them and its kernel gets them. Each has a layout and type of its own: `given` as the caller
/// has it, and `native` as the kernel needs it, from offset 0.
pub struct Planner<'a> {
    name: &'static str,
    pub(crate) request: &'a Request,
    pub(crate) arguments: Arguments,
    /// The kernel's name is the primitive's, unless that sets another.
    pub(crate) info: PlanInfo,
    describe: Describe,
}

impl<'a> Planner<'a> {
    pub(super) fn new(name: &'static str, request: &'a Request, cpu: Cpu) -> Self {
        Planner {
            name,
            request,
            arguments: Arguments::default(),
            info: PlanInfo::new(name, cpu),
            describe: Box::new(Plan::default_record),
        }
    }

    pub(crate) fn cpu(&self) -> Cpu {
        self.info.cpu
    }

    pub(crate) fn pass(&self) -> PassKind {
        self.request.pass
    }

    /// Declares the next input, which must be floating-point.
    pub(crate) fn input(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Argument> {
        given.dtype().check_float(name)?;
        self.input_of_any_type(name, given, native)
    }

    /// Declares the next input as one that this plan does not have.
    pub(crate) fn absent_input(&mut self, name: &'static str) {
        self.arguments.inputs.push(Argument::new(name, None));
    }

    /// The same for the next output.
    pub(crate) fn absent_output(&mut self, name: &'static str) {
        self.arguments.outputs.push(Argument::new(name, None));
    }

    /// Declares the next input, which may be integers or booleans.
    pub(crate) fn input_of_any_type(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Argument> {
        let staging = Staging::new(name, given, native, Access::Read, &mut self.info)?;
        Ok(push(&mut self.arguments.inputs, Argument::staged(name, given, staging)))
    }

    /// Declares the next input that comes in [`Extras::operands`](super::Extras::operands).
    pub(crate) fn operand(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<()> {
        native.dtype().check_float(name)?;
        let staging = Staging::new(name, given, native, Access::Read, &mut self.info)?;
        self.arguments.operands.push(Argument::staged(name, given, staging));
        Ok(())
    }

    /// Declares the next output, which the kernel does not read.
    pub(crate) fn output(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Argument> {
        given.dtype().check_float(name)?;
        self.output_of_any_type(name, given, native)
    }

    /// The same for one that may be integers.
    pub(crate) fn output_of_any_type(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Argument> {
        let staging = Staging::new(name, given, native, Access::Write, &mut self.info)?;
        Ok(push(&mut self.arguments.outputs, Argument::staged(name, given, staging)))
    }

    /// Replaces the plan's record in the log, for a primitive that oneDNN describes in its own way.
    pub(crate) fn describe(&mut self, describe: impl Fn(&Plan) -> Record + Send + Sync + 'static) {
        self.describe = Box::new(describe);
    }

    /// Ends with a kernel call that needs `scratch`. It gets the inputs followed by the operands, and
    /// then the outputs, all in their native layouts. One that is absent is an empty slice.
    pub(crate) fn finish<const INPUTS: usize, const OUTPUTS: usize>(
        mut self,
        scratch: ScratchSize,
        kernel: impl Fn([Slice<'_>; INPUTS], [SliceMut<'_>; OUTPUTS], &mut Resources<'_>)
        + Send
        + Sync
        + 'static,
    ) -> Plan {
        debug_assert!(INPUTS >= self.arguments.inputs.len() + self.arguments.operands.len());
        debug_assert!(OUTPUTS == self.arguments.outputs.len());
        self.info.scratch = self.info.scratch.and(scratch);
        self.finish_unstaged(Box::new(Staged::<_, INPUTS, OUTPUTS>(kernel)))
    }

    /// Ends with a kernel that gets the caller's views as they are, such as one that stages a few
    /// images at a time. Its scratch must be in `info` already.
    pub(crate) fn finish_unstaged(self, kernel: Box<dyn Kernel>) -> Plan {
        let Planner { name, request, arguments, info, describe } = self;
        let plan = Plan { name, request: request.clone(), arguments, info, kernel, describe };
        for declined in &plan.info.declined {
            log::declined(|| plan.record(), declined.kernel, declined.reason);
        }
        plan
    }
}

fn push(list: &mut Vec<Argument>, argument: Argument) -> &mut Argument {
    let index = list.len();
    list.push(argument);
    &mut list[index]
}

/// A kernel call with the staging of every argument around it.
struct Staged<F, const INPUTS: usize, const OUTPUTS: usize>(F);

impl<F, const INPUTS: usize, const OUTPUTS: usize> Kernel for Staged<F, INPUTS, OUTPUTS>
where
    F: Fn([Slice<'_>; INPUTS], [SliceMut<'_>; OUTPUTS], &mut Resources<'_>) + Send + Sync + 'static,
{
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let CheckedCall { arguments, inputs, operands, outputs, .. } = call;
        let resources = &mut resources.reborrow();
        let inputs = array::from_fn(|index| match arguments.inputs.get(index) {
            Some(argument) => argument.read(inputs[index], resources),
            None => operands.read(index - inputs.len(), resources),
        });
        let mut outputs: [_; OUTPUTS] =
            array::from_fn(|index| arguments.outputs[index].open(outputs[index].take(), resources));
        (self.0)(inputs, outputs.each_mut().map(|output| output.data()), resources);
        for output in &mut outputs {
            output.write_back(resources);
        }
    }
}
