//! The log that `ANYDNN_VERBOSE` turns on. Its lines have oneDNN's fields.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use super::clock::Instant;
#[cfg(feature = "autograd")]
use super::context;
use crate::Isa;
use crate::memory::MemoryDesc;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Off,
    Executions,
    Dispatch,
}

#[inline]
fn level() -> Level {
    static LEVEL: OnceLock<Level> = OnceLock::new();
    *LEVEL.get_or_init(|| {
        let setting = std::env::var("ANYDNN_VERBOSE").unwrap_or_default().to_ascii_lowercase();
        let level = setting.split(',').map(|word| match word.trim() {
            "" | "0" | "none" => Level::Off,
            "1" | "2" | "profile" | "profile_exec" => Level::Executions,
            "dispatch" | "all" => Level::Dispatch,
            word => {
                print(&format!("warning,ANYDNN_VERBOSE: expected 0 or 1 or dispatch but got {word:?}"));
                Level::Off
            }
        });
        let level = level.max().unwrap_or(Level::Off);
        if level > Level::Off {
            let isa = Isa::available().last().unwrap_or(Isa::Portable);
            print(&format!("info,anydnn v{}", env!("CARGO_PKG_VERSION")));
            print(&format!("info,cpu,isa:{isa}"));
            print("primitive,info,template:operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time");
        }
        level
    })
}

fn print(line: &str) {
    // One write keeps the lines of different threads apart, and a closed stderr is no error.
    std::io::stderr().write_all(format!("anydnn_verbose,v1,{line}\n").as_bytes()).ok();
}

/// What the log says about an execution: oneDNN's fields, in their order.
pub struct Record {
    pub primitive: &'static str,
    /// The kernel and its instruction set.
    pub implementation: String,
    /// oneDNN's propagation kind, for a primitive that has several.
    pub pass: Option<&'static str>,
    pub tensors: Vec<LoggedTensor>,
    pub attributes: String,
    pub auxiliary: String,
    /// The sizes, as benchdnn reads them.
    pub problem: String,
}

impl Record {
    /// A record with no pass, attributes or auxiliary field.
    pub fn new(
        primitive: &'static str,
        implementation: &dyn Display,
        tensors: Vec<LoggedTensor>,
        problem: String,
    ) -> Record {
        Record {
            primitive,
            implementation: implementation.to_string(),
            pass: None,
            tensors,
            attributes: String::new(),
            auxiliary: String::new(),
            problem,
        }
    }

    /// What the profiler shows of it.
    #[cfg(feature = "autograd")]
    fn label(&self) -> context::Label {
        let name = match self.pass {
            Some(pass) => format!("{} {}", self.primitive, pass.trim_end_matches("_training")),
            None => self.primitive.into(),
        };
        let shapes = self.tensors.iter().filter_map(|tensor| tensor.dims.clone()).collect();
        context::Label { name, shapes, kernel: Some(self.implementation.clone()) }
    }

    /// `outcome` is the last field: a time, or a reason.
    fn print(&self, operation: &str, implementation: &str, outcome: &str) {
        let Record { primitive, attributes, auxiliary, problem, .. } = self;
        let pass = self.pass.unwrap_or("undef");
        let tensors =
            self.tensors.iter().map(|tensor| tensor.text.as_str()).collect::<Vec<_>>().join(" ");
        print(&format!(
            "primitive,{operation},cpu,{primitive},{implementation},{pass},{tensors},{attributes},{auxiliary},{problem},{outcome}"
        ));
    }
}

/// A tensor in oneDNN's notation.
pub struct LoggedTensor {
    text: String,
    #[cfg_attr(not(feature = "autograd"), allow(dead_code))]
    dims: Option<Vec<usize>>,
}

impl LoggedTensor {
    /// One whose layout the caller fixed.
    pub fn new(name: &str, desc: &MemoryDesc) -> LoggedTensor {
        LoggedTensor::negotiated(name, desc, false)
    }

    /// `was_any` says that the primitive chose the layout.
    pub fn negotiated(name: &str, desc: &MemoryDesc, was_any: bool) -> LoggedTensor {
        let mut flags = String::new();
        flags.extend(was_any.then_some('a'));
        flags.extend((desc.padded_dims() != desc.dims()).then_some('p'));
        flags.extend((desc.offset() > 0).then_some('0'));
        let strides = if desc.is_dense() { String::new() } else { dims(desc.strides()) };
        let text = format!("{name}:{:#}:{flags}:blocked:{}:{strides}:f0", desc.dtype(), desc.tag());
        LoggedTensor { text, dims: Some(desc.dims().into()) }
    }

    /// One that the plan does without.
    pub fn absent(name: &str) -> LoggedTensor {
        LoggedTensor { text: format!("{name}:undef::undef:::"), dims: None }
    }
}

/// For example `2x3x4`.
pub fn dims(dims: &[usize]) -> String {
    dims.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

/// Runs an execution. Its record is made only if the log is on or a profile may be running.
#[inline]
pub fn execution(record: impl Fn() -> Record, run: impl FnOnce()) {
    #[cfg(feature = "autograd")]
    let traced = context::may_be_traced();
    #[cfg(not(feature = "autograd"))]
    let traced = false;
    if traced || level() >= Level::Executions {
        // `observed` is compiled once for all callers, so it cannot take an `FnOnce`.
        let mut run = Some(run);
        observed(&record(), &mut || {
            if let Some(run) = run.take() {
                run();
            }
        });
    } else {
        run();
    }
}

#[cold]
fn observed(record: &Record, run: &mut dyn FnMut()) {
    let start = Instant::now();
    #[cfg(feature = "autograd")]
    context::traced(|| record.label(), run);
    #[cfg(not(feature = "autograd"))]
    run();
    if level() >= Level::Executions {
        let milliseconds = format!("{:.6}", start.elapsed().as_secs_f64() * 1e3);
        record.print("exec", &record.implementation, &milliseconds);
    }
}

/// Logs why `kernel` declined a new plan, if asked to.
pub fn declined(record: impl FnOnce() -> Record, kernel: &str, reason: &str) {
    if level() >= Level::Dispatch {
        record().print("create:dispatch", kernel, reason);
    }
}
