//! Kernels that tensor operations call with no plan. The caller has checked the arguments.

use anydnn_kernels::map::Function;
use anydnn_kernels::{Cpu, Resources, ScratchSize};

use super::common::steps::map;
use super::plan::{PlanInfo, launch};
use crate::Result;
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::runtime::log::{self, LoggedTensor, Record};

/// Calls `kernel` with threads and `scratch`, as an entry of the log that shows its `dst`.
pub(crate) fn run(
    name: &'static str,
    dst: &MemoryDesc,
    scratch: ScratchSize,
    kernel: impl FnOnce(Cpu, &mut Resources<'_>),
) -> Result<()> {
    let info = PlanInfo { scratch, ..PlanInfo::new(name, crate::isa::cpu(None)?) };
    let record =
        || Record::new(name, &info, vec![LoggedTensor::new("dst", dst)], log::dims(dst.dims()));
    launch(&info, None, record, |resources| kernel(info.cpu, resources))
}

/// Adds `term` to `total`, padding and all. They have one dense layout.
pub(crate) fn add_in_place(total: ViewMut<'_>, term: View<'_>) -> Result<()> {
    let ViewMut { desc, data: total } = total;
    let flat = MemoryDesc::row_major([desc.required_len()], desc.dtype())?;
    let kernel = map(Function::Add, &[&flat], &flat)?;
    run("sum", desc, ScratchSize::default(), |cpu, resources| {
        kernel.run(cpu, &[None, Some(term.data)], total, resources)
    })
}

/// Stores `function` of two tensors that broadcast to `dst`. None is blocked. They may have any types, but
/// pass through f32.
pub(crate) fn map_into(
    function: Function,
    x: View<'_>,
    y: View<'_>,
    dst: ViewMut<'_>,
) -> Result<()> {
    let kernel = map(function, &[x.desc, y.desc], dst.desc)?;
    run("binary", dst.desc, ScratchSize::default(), |cpu, resources| {
        kernel.run(cpu, &[Some(x.elements()), Some(y.elements())], dst.into_elements(), resources)
    })
}
