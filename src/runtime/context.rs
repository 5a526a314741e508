//! What a thread knows about the work that it is doing: whether a graph is being recorded, and who
//! is tracing it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::runtime::clock::Instant;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub no_grad: bool,
    pub trace: Option<Arc<Trace>>,
    /// The spans that are open.
    pub depth: usize,
    /// What notes the operations for a [`Tracer`](crate::graph::Tracer). Its type belongs to autograd.
    #[cfg(feature = "onnx")]
    pub recorder: Option<Arc<dyn std::any::Any + Send + Sync>>,
    /// Whether the work is hidden from tracers, as the inside of an operation is.
    #[cfg(feature = "onnx")]
    pub is_off_tape: bool,
}

thread_local! {
    static CURRENT: RefCell<Context> = const {
        RefCell::new(Context {
            no_grad: false,
            trace: None,
            depth: 0,
            #[cfg(feature = "onnx")]
            recorder: None,
            #[cfg(feature = "onnx")]
            is_off_tape: false,
        })
    };
}

/// The traces that exist, so that no one else need look at their context.
static TRACES: AtomicUsize = AtomicUsize::new(0);

impl Context {
    pub fn current() -> Context {
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    /// Runs `work` in this context, and restores the old one even if it panics.
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Context);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.try_with(|current| current.replace(std::mem::take(&mut self.0))).ok();
            }
        }

        let _restore = CURRENT.try_with(|current| Restore(current.replace(self)));
        work()
    }
}

/// What a span is about.
pub(crate) struct Label {
    pub name: String,
    pub shapes: Vec<Vec<usize>>,
    /// The kernel and its instruction set, for a primitive.
    pub kernel: Option<String>,
}

pub(crate) struct Span {
    pub label: Label,
    pub depth: usize,
    pub start: Instant,
    pub duration: Duration,
}

/// Spans, in the order in which they began.
pub(crate) struct Trace(Mutex<Vec<Span>>);

impl Trace {
    pub fn new() -> Trace {
        TRACES.fetch_add(1, Relaxed);
        Trace(Mutex::default())
    }

    pub fn with_spans<R>(&self, access: impl FnOnce(&mut Vec<Span>) -> R) -> R {
        access(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        TRACES.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub(crate) fn may_be_traced() -> bool {
    TRACES.load(Relaxed) > 0
}

/// Runs `work`, as a span of the current trace if there is one.
pub(crate) fn traced<R>(label: impl FnOnce() -> Label, work: impl FnOnce() -> R) -> R {
    let context = if may_be_traced() { Context::current() } else { Context::default() };
    let Some(trace) = context.trace.clone() else { return work() };
    let span = Span {
        label: label(),
        depth: context.depth,
        start: Instant::now(),
        duration: Duration::ZERO,
    };
    let index = trace.with_spans(|spans| {
        spans.push(span);
        spans.len() - 1
    });
    let result = Context { depth: context.depth + 1, ..context }.enter(work);
    trace.with_spans(|spans| spans.get_mut(index).map(|span| span.duration = span.start.elapsed()));
    result
}
