//! Threads and scratch for one execution.

use std::cell::Cell;
use std::fmt;

use anydnn_kernels::{Pool, Resources, Scratch, ScratchSize};

use crate::error::{Error, Result, ensure};
use crate::memory::View;

/// The optional arguments of an execution.
///
/// ```
/// use anydnn::memory::{View, ViewMut};
/// use anydnn::primitive::{Conv, Extras};
///
/// let plan = Conv::new([1, 1, 3], [1, 1, 2]).forward().activations("ncw").weights("oiw").plan()?;
/// let mut scratch = vec![0; plan.info().scratch_bytes()];
/// let mut dst = [0.0f32; 2];
/// plan.execute_with(
///     View::new(plan.src_desc(), &[1.0f32, 2.0, 3.0])?,
///     View::new(plan.weights_desc(), &[1.0f32, 1.0])?,
///     None,
///     ViewMut::new(plan.dst_desc(), &mut dst)?,
///     Extras::new().scratch(&mut scratch),
/// )?;
/// assert_eq!(dst, [3.0, 5.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Extras<'a> {
    pub(super) operands: &'a [View<'a>],
    pub(super) scratch: Option<&'a mut [u8]>,
}

impl<'a> Extras<'a> {
    /// No operands, and scratch that the calling thread keeps between executions.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tensors of the binary [post-ops](super::PostOps), in their order.
    pub fn operands(self, operands: &'a [View<'a>]) -> Self {
        Extras { operands, ..self }
    }

    /// Working memory of the caller's, with any contents and alignment. See
    /// [`PlanInfo::scratch_bytes`](super::PlanInfo::scratch_bytes) for its size.
    pub fn scratch(self, bytes: &'a mut [u8]) -> Self {
        Extras { scratch: Some(bytes), ..self }
    }
}

impl fmt::Debug for Extras<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch_bytes = self.scratch.as_ref().map(|bytes| bytes.len());
        f.debug_struct("Extras")
            .field("operands", &self.operands)
            .field("scratch_bytes", &scratch_bytes)
            .finish()
    }
}

/// The rayon pool that the caller is in, or else the global one.
#[cfg(feature = "rayon")]
pub(crate) struct Threads;

#[cfg(feature = "rayon")]
impl Pool for Threads {
    fn threads(&self) -> usize {
        rayon::current_num_threads()
    }

    fn fork(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        #[cfg(feature = "autograd")]
        super::context::Context::default().enter(|| join(workers, job));
        #[cfg(not(feature = "autograd"))]
        join(workers, job);
    }
}

/// Unlike a scope, this allocates nothing.
#[cfg(feature = "rayon")]
fn join(workers: usize, job: &(dyn Fn() + Sync)) {
    match workers {
        0 | 1 => job(),
        _ => _ = rayon::join(|| join(workers / 2, job), || join(workers - workers / 2, job)),
    }
}

#[cfg(not(feature = "rayon"))]
pub(crate) use anydnn_kernels::Serial as Threads;

/// A thread keeps scratch up to this size for its next execution.
const KEPT_SCRATCH_BYTES: usize = 256 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The scratch that keeps every thread of the current pool busy.
#[inline]
pub(super) fn scratch_bytes(size: ScratchSize) -> usize {
    if size.bytes(0) == size.bytes(1) { size.bytes(0) } else { size.bytes(Threads.threads()) }
}

/// Calls `run` with the current pool, and the caller's scratch or else this thread's.
#[inline(always)]
pub(crate) fn with_resources(
    size: ScratchSize,
    given: Option<&mut [u8]>,
    run: impl FnOnce(&mut Resources<'_>),
) -> Result<()> {
    let run =
        |bytes: &mut [u8]| run(&mut Resources { pool: &Threads, scratch: Scratch::new(bytes) });
    let least = size.bytes(1);
    if let Some(bytes) = given {
        let len = bytes.len();
        ensure!(len >= least, BufferTooSmall, "scratch", "{least} bytes or more", "{len}");
        run(bytes);
    } else if least == 0 {
        run(&mut []);
    } else {
        // It is taken and not borrowed: a thread that waits in rayon may start another execution.
        let (mut kept, wanted) =
            (SCRATCH.try_with(Cell::take).unwrap_or_default(), scratch_bytes(size));
        if kept.len() < wanted {
            kept = Vec::new();
            kept.try_reserve_exact(wanted).map_err(|_| Error::out_of_memory("scratch", wanted))?;
            kept.resize(wanted, 0);
        }
        run(&mut kept[..wanted]);
        if kept.len() <= KEPT_SCRATCH_BYTES {
            SCRATCH.try_with(|slot| slot.set(kept)).ok();
        }
    }
    Ok(())
}
