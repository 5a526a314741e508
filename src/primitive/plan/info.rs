//! What a plan tells about itself.

use std::fmt;

use anydnn_kernels::{Cpu, ScratchSize};

use crate::Isa;
use crate::memory::MemoryDesc;
use crate::runtime;

/// How a plan will run.
///
/// ```
/// use anydnn::primitive::Conv;
///
/// let conv = Conv::new([8, 32, 14, 14], [32, 1, 9, 9]).groups(32);
/// let plan = conv.forward().src("nchw").dst("nhwc").plan()?;
/// assert_eq!(plan.info().kernel(), "depthwise_packed");
/// assert_eq!(plan.info().reorders()[0].tensor(), "src");
/// println!("{}", plan.info().declined()[0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PlanInfo {
    pub(crate) kernel: &'static str,
    pub(crate) cpu: Cpu,
    pub(crate) scratch: ScratchSize,
    pub(crate) reorders: Vec<InnerReorder>,
    pub(crate) declined: Vec<Declined>,
}

impl PlanInfo {
    pub(crate) fn new(kernel: &'static str, cpu: Cpu) -> Self {
        PlanInfo {
            kernel,
            cpu,
            scratch: ScratchSize::default(),
            reorders: Vec::new(),
            declined: Vec::new(),
        }
    }

    /// The kernel's name. Names are for people, and may change with the kernels.
    pub fn kernel(&self) -> &str {
        self.kernel
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        Isa::of(self.cpu)
    }

    /// The scratch that an execution uses in the current rayon pool. Scratch that was sized in a
    /// smaller pool works too, on fewer threads.
    pub fn scratch_bytes(&self) -> usize {
        runtime::scratch_bytes(self.scratch)
    }

    /// The reorders that each execution does, because a fixed layout does not suit the kernel.
    pub fn reorders(&self) -> &[InnerReorder] {
        &self.reorders
    }

    /// The kernels that were asked before this one, and why they declined.
    pub fn declined(&self) -> &[Declined] {
        &self.declined
    }
}

/// The kernel and the instruction set, as in `depthwise:avx2`.
impl fmt::Display for PlanInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.kernel, self.isa()))
    }
}

/// A reorder that a plan does inside.
#[derive(Clone, Debug)]
pub struct InnerReorder {
    pub(crate) tensor: &'static str,
    pub(crate) given: MemoryDesc,
    pub(crate) native: MemoryDesc,
}

impl InnerReorder {
    /// The name of the argument.
    pub fn tensor(&self) -> &str {
        self.tensor
    }

    /// The layout that the caller fixed.
    pub fn given(&self) -> &MemoryDesc {
        &self.given
    }

    /// The layout that the kernel works in.
    pub fn native(&self) -> &MemoryDesc {
        &self.native
    }
}

/// A kernel that did not take a problem.
#[derive(Clone, Debug)]
pub struct Declined {
    pub(crate) kernel: &'static str,
    pub(crate) reason: &'static str,
}

impl Declined {
    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        self.kernel
    }

    /// Why it declined.
    pub fn reason(&self) -> &str {
        self.reason
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kernel, self.reason)
    }
}
