//! The log that `ANYDNN_VERBOSE` turns on. Its lines have oneDNN's fields.

use std::io::Write;
use std::sync::OnceLock;
use std::time::Instant;

use super::Declined;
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

/// The fields that describe a plan.
#[derive(Default)]
pub(super) struct Fields {
    pub primitive: &'static str,
    pub implementation: String,
    pub pass: &'static str,
    pub tensors: Vec<Tensor>,
    pub attributes: String,
    pub auxiliary: String,
    pub problem: String,
}

impl Fields {
    #[cfg(feature = "autograd")]
    fn label(&self) -> crate::runtime::context::Label {
        let name = if self.pass == "undef" {
            self.primitive.into()
        } else {
            format!("{} {}", self.primitive, self.pass.trim_end_matches("_training"))
        };
        let shapes = self.tensors.iter().filter_map(|tensor| tensor.dims.clone()).collect();
        crate::runtime::context::Label { name, shapes, kernel: Some(self.implementation.clone()) }
    }

    fn line(&self, operation: &str, implementation: &str, last: &str) -> String {
        let Fields { primitive, pass, attributes, auxiliary, problem, .. } = self;
        let tensors =
            self.tensors.iter().map(|tensor| tensor.text.as_str()).collect::<Vec<_>>().join(" ");
        format!(
            "primitive,{operation},cpu,{primitive},{implementation},{pass},{tensors},{attributes},{auxiliary},{problem},{last}"
        )
    }
}

pub(super) struct Tensor {
    text: String,
    #[cfg_attr(not(feature = "autograd"), allow(dead_code))]
    dims: Option<Vec<usize>>,
}

/// A tensor in oneDNN's notation. `any` says that the primitive chose its layout.
pub(super) fn tensor(name: &str, desc: Option<&MemoryDesc>, any: bool) -> Tensor {
    let Some(desc) = desc else {
        return Tensor { text: format!("{name}:undef::undef:::"), dims: None };
    };
    let flags = [(any, 'a'), (desc.padded_dims() != desc.dims(), 'p'), (desc.offset() > 0, '0')];
    let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    let strides = if desc.is_dense() { String::new() } else { dims(desc.strides()) };
    let text = format!("{name}:{}:{flags}:blocked:{}:{strides}:f0", desc.dtype(), desc.tag());
    Tensor { text, dims: Some(desc.dims().into()) }
}

/// For example `2x3x4`.
pub(super) fn dims(dims: &[usize]) -> String {
    dims.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

/// Runs an execution, and logs it if asked to.
#[inline]
pub(super) fn execution(fields: impl Fn() -> Fields, run: impl FnOnce()) {
    #[cfg(feature = "autograd")]
    let traced = crate::runtime::context::may_be_traced();
    #[cfg(not(feature = "autograd"))]
    let traced = false;
    if traced || level() >= Level::Executions {
        let mut run = Some(run);
        observed(&fields(), &mut || run.take().into_iter().for_each(|run| run()));
    } else {
        run();
    }
}

#[cold]
fn observed(fields: &Fields, run: &mut dyn FnMut()) {
    let start = Instant::now();
    #[cfg(feature = "autograd")]
    crate::runtime::context::traced(|| fields.label(), run);
    #[cfg(not(feature = "autograd"))]
    run();
    if level() >= Level::Executions {
        let milliseconds = format!("{:.6}", start.elapsed().as_secs_f64() * 1e3);
        print(&fields.line("exec", &fields.implementation, &milliseconds));
    }
}

/// Logs why kernels declined a new plan, if asked to.
pub(super) fn dispatch(declined: &[Declined], fields: impl FnOnce() -> Fields) {
    if level() >= Level::Dispatch {
        let fields = fields();
        for Declined { kernel, reason } in declined {
            print(&fields.line("create:dispatch", kernel, reason));
        }
    }
}
