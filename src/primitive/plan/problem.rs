//! From a problem to its plan.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use super::{Plan, Planner, Request, cache};
use crate::{Result, isa};

/// A problem that can be planned. It is the key of its plans, so it must hold all that `negotiate`
/// depends on besides the planner. Keep descriptors as `AsWritten` and numbers as `ByBits`.
#[doc(hidden)]
pub trait Primitive: Clone + Debug + Hash + Eq + Send + 'static {
    /// What errors and the log call it.
    fn name(&self) -> &'static str;

    /// Whether `request` may name u8, i8 and i32.
    fn takes_quantized(&self, _request: &Request) -> bool {
        false
    }

    /// Checks the shapes, declares the arguments of the pass that `planner` is for, and finishes it.
    fn negotiate(&self, planner: Planner<'_>) -> Result<Plan>;
}

/// The plan for `problem`, which is negotiated unless it is cached.
pub fn plan<P: Primitive>(problem: P, request: Request) -> Result<Arc<Plan>> {
    let cpu = isa::cpu(request.max_isa)?;
    cache::get_or_build((problem, request, cpu), |(problem, request, _)| {
        let name = problem.name();
        let plan = request
            .check_types(problem.takes_quantized(request))
            .and_then(|()| problem.negotiate(Planner::new(name, request, cpu)));
        plan.map(Arc::new).map_err(|error| error.during(name))
    })
}
