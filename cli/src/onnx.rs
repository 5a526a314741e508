//! `--onnx`: runs, times or lists a model.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anydnn::Tensor;
use anydnn::autograd::{Rng, no_grad, profile};
use anydnn::checkpoint::{load_tensors, save_tensors};
use anydnn::graph::{Dim, Model, Port};
use anydnn::memory::DType;
use anydnn::nn::Module;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::arguments::{Arguments, Run, TIMING, unquoted};
use crate::report::{Status, plain};
use crate::timing::Samples;

/// How long mode P times a model, and how often at least, unless a flag says otherwise.
const MODEL_TIMING: Duration = Duration::from_secs(1);
const MIN_RUNS: usize = 5;

/// The flags that `Arguments` reads, as it does for problems.
const RUN_FLAGS: [&str; 6] =
    ["--json", "--mode", "--load", "--save", "--max-ms-per-prb", "--fix-times-per-prb"];

type Tensors = BTreeMap<String, Tensor>;

/// `--dims`: a size for each symbol, or all the dims of an input.
type Sizes = BTreeMap<String, Vec<usize>>;

enum Timing {
    For { duration: Duration, min_runs: usize },
    Runs(usize),
}

struct Options {
    model: PathBuf,
    load: Option<PathBuf>,
    save: Option<PathBuf>,
    sizes: Sizes,
    timing: Option<Timing>,
    lists: bool,
    profiles: bool,
    json: bool,
}

/// What is known so far, in both the forms in which it may be printed.
#[derive(Default)]
struct Report {
    fields: Map<String, Value>,
    lines: Vec<String>,
}

/// Runs the command on a model. Returns whether all went well.
pub fn main(words: &[String]) -> Result<bool> {
    let options = Options::parse(words)?;
    let mut report = Report::default();
    report.set("model", options.model.display().to_string());
    let result = no_grad(|| run(&options, &mut report));
    let status = *result.as_ref().unwrap_or(&Status::Refused);
    report.set("status", status.name());
    report.line(status.name(), options.model.display());
    if let Err(error) = &result {
        report.set("error", format!("{error:#}"));
        report.line("", format!("{error:#}"));
    }
    let text = match options.json {
        true => Value::Object(report.fields).to_string(),
        false => report.lines.join("\n"),
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(result.is_ok())
}

impl Options {
    fn parse(words: &[String]) -> Result<Options> {
        let (mut models, mut sizes, mut profiles) = (Vec::new(), Sizes::new(), false);
        let mut run_flags = Vec::new();
        for word in words {
            match word.split_once('=') {
                None if word == "--profile" => profiles = true,
                Some(("--onnx", path)) => models.push(unquoted(path)),
                Some(("--dims", list)) => parse_sizes(list, &mut sizes)?,
                flag if RUN_FLAGS.contains(&flag.map_or(word.as_str(), |flag| flag.0)) => {
                    run_flags.push(word)
                }
                _ => bail!("{word:?} does not go with --onnx; see --help"),
            }
        }
        ensure!(models.len() == 1, "--onnx takes one model, not {}", models.len());
        let arguments = Arguments::parse(&run_flags)?;
        let (run, timing) =
            arguments.mode(0).map_or((Run::Unchecked, None), |mode| (mode.run, mode.timing));
        ensure!(
            matches!(run, Run::Never | Run::Unchecked),
            "--mode: expected R, P, F, L or I with --onnx"
        );
        let Arguments { load, save, json, timing: limit, timed_calls, .. } = arguments;
        let timing = timing.map(|duration| match (timed_calls, limit) {
            (0, None) if duration == TIMING => {
                Timing::For { duration: MODEL_TIMING, min_runs: MIN_RUNS }
            }
            (0, _) => Timing::For { duration: limit.unwrap_or(duration), min_runs: 0 },
            (count, _) => Timing::Runs(count),
        });
        let lists = run == Run::Never;
        ensure!(
            !lists || load.is_none() && save.is_none() && !profiles,
            "--load, --save and --profile need a mode that executes, not L"
        );
        let options =
            Options { model: models.remove(0), load, save, sizes, timing, lists, profiles, json };
        ensure!(
            options.sizes.is_empty() || options.makes_up_inputs(),
            "--dims is for made-up inputs: it needs --mode=P or --profile, and no --load"
        );
        Ok(options)
    }

    fn makes_up_inputs(&self) -> bool {
        self.load.is_none() && (self.timing.is_some() || self.profiles)
    }
}

fn parse_sizes(list: &str, sizes: &mut Sizes) -> Result<()> {
    for entry in list.split(',') {
        let parsed = entry.rsplit_once('=').and_then(|(name, dims)| {
            let dims = dims.split('x').filter(|_| !dims.is_empty());
            Some((name, dims.map(|size| size.parse().ok()).collect::<Option<Vec<usize>>>()?))
        });
        let (name, dims) = parsed.with_context(|| {
            format!("--dims: expected SYMBOL=8 or INPUT=1x3x224x224, got {entry:?}")
        })?;
        ensure!(sizes.insert(name.into(), dims).is_none(), "--dims: {name:?} is given twice");
    }
    Ok(())
}

fn run(options: &Options, report: &mut Report) -> Result<Status> {
    let start = Instant::now();
    let model = anydnn::onnx::load(&options.model)?;
    report.milliseconds("load", start.elapsed().as_secs_f64() * 1e3);
    if options.lists {
        list(&model, report)?;
        return Ok(Status::Listed);
    }
    let inputs = match &options.load {
        Some(path) => read_inputs(&model, path)?,
        None if options.makes_up_inputs() => make_inputs(model.inputs(), &options.sizes)?,
        None if model.inputs().is_empty() => Tensors::new(),
        None => bail!(
            "the model has the inputs {:?}; give them with --load, or --mode=P makes them up",
            Vec::from_iter(model.inputs().iter().map(Port::name))
        ),
    };
    let in_order = model.inputs().iter().map(Port::name);
    report.tensors("input", in_order.filter_map(|name| Some((name, inputs.get(name)?))));

    let run_once = || -> anydnn::Result<_> {
        let outputs = model.run(&inputs)?;
        // A result may wait to be fused with what follows, until it is looked at.
        outputs.iter().try_for_each(|(_, tensor)| tensor.view().map(drop))?;
        Ok(outputs)
    };
    let outputs = run_once()?;
    report.tensors("output", outputs.iter());
    if let Some(path) = &options.save {
        // A graph may list an output twice.
        save_tensors(BTreeMap::from_iter(outputs.iter()), path)?;
    }
    drop(outputs);

    if let Some(timing) = &options.timing {
        let times = measure(timing, || run_once().map(drop))?;
        report.milliseconds("min", times.min());
        report.milliseconds("median", times.median());
        report.set("runs", times.count());
        report.line("runs", times.count());
    }
    if options.profiles {
        let (result, profile) = profile(run_once);
        result?;
        let table = profile.to_string();
        report.lines.extend(table.lines().map(plain));
        report.set("profile", table);
    }
    Ok(Status::Executed)
}

fn measure(timing: &Timing, run: impl Fn() -> anydnn::Result<()>) -> anydnn::Result<Samples> {
    let (mut times, mut error) = (Samples::default(), None);
    let mut call = || error = error.take().or_else(|| run().err());
    match *timing {
        Timing::Runs(count) => times.measure_calls(count, call),
        Timing::For { duration, min_runs } => {
            times.measure(duration, &mut call);
            times.measure_calls(min_runs.saturating_sub(times.count()), call);
        }
    }
    error.map_or(Ok(times), Err)
}

fn list(model: &Model, report: &mut Report) -> Result<()> {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(symbol) => json!(symbol),
        _ => Value::Null,
    };
    for (label, ports) in [("input", model.inputs()), ("output", model.outputs())] {
        let objects = ports.iter().map(|port| {
            let dims = port.dims().map(|dims| Value::from_iter(dims.iter().map(dim)));
            json!({ "name": port.name(), "dt": port.dtype().to_string(), "dims": dims })
        });
        report.set(&format!("{label}s"), Value::from_iter(objects));
        ports.iter().for_each(|port| report.line(label, port));
    }
    let nodes = model.nodes()?;
    let objects = nodes.iter().map(|node| {
        json!({
            "name": node.name(),
            "operator": node.operator(),
            "inputs": node.inputs(),
            "outputs": node.outputs(),
        })
    });
    report.set("nodes", Value::from_iter(objects));
    nodes.iter().for_each(|node| report.line("node", node));
    Ok(())
}

fn read_inputs(model: &Model, path: &Path) -> Result<Tensors> {
    let mut others = load_tensors(path)?;
    let inputs = model.inputs().iter().filter_map(|port| others.remove_entry(port.name()));
    let inputs = inputs.collect();
    // Ignoring one would give results for other weights than the caller thinks.
    if let Some((name, _)) = model.state().iter().find(|(name, _)| others.contains_key(name)) {
        bail!("cannot load {path:?}: {name:?} is an initializer of the model, not an input");
    }
    Ok(inputs)
}

fn make_inputs(ports: &[Port], sizes: &Sizes) -> Result<Tensors> {
    let rng = Rng::new(0);
    let make = |(port, dims): (&Port, Vec<usize>)| {
        let values = match port.dtype() {
            dtype if dtype.is_float() => rng.uniform(&dims, -1.0, 1.0),
            // Some encoders have only one token type.
            dtype if dtype != DType::Bool && port.name().contains("type") => Tensor::zeros(&dims),
            _ => Tensor::ones(&dims),
        };
        let tensor = values.and_then(|values| values.to_dtype(port.dtype()));
        Ok((port.name().into(), tensor.with_context(|| format!("the input {:?}", port.name()))?))
    };
    ports.iter().zip(input_dims(ports, sizes).context("--dims")?).map(make).collect()
}

/// The dims of each input.
fn input_dims(ports: &[Port], sizes: &Sizes) -> Result<Vec<Vec<usize>>> {
    fn symbol(dim: &Dim) -> Option<&str> {
        if let Dim::Named(symbol) = dim { Some(symbol) } else { None }
    }
    let all_dims = ports.iter().flat_map(|port| port.dims().unwrap_or_default());
    let mut symbols = BTreeMap::from_iter(all_dims.filter_map(symbol).map(|name| (name, None)));
    let mut whole = BTreeMap::new();
    for (name, dims) in sizes {
        match (symbols.get_mut(name.as_str()), &dims[..]) {
            (Some(known), &[size]) => *known = Some(size),
            _ if ports.iter().any(|port| port.name() == name) => drop(whole.insert(&**name, dims)),
            (Some(_), _) => bail!("expected one size for the symbol {name:?}, got {dims:?}"),
            (None, _) => bail!(
                "expected one of the symbols {:?} or the inputs {:?}, got {name:?}",
                Vec::from_iter(symbols.keys()),
                Vec::from_iter(ports.iter().map(Port::name))
            ),
        }
    }
    // An input that is given whole also sizes those that share its symbols.
    for port in ports {
        let Some((declared, &dims)) = port.dims().zip(whole.get(port.name())) else { continue };
        for (name, &size) in declared.iter().zip(dims).filter_map(|(a, b)| Some((symbol(a)?, b))) {
            let known = *symbols.entry(name).or_default().get_or_insert(size);
            ensure!(known == size, "{name:?} is both {known} and {size}");
        }
    }
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => *size,
        _ => symbol(dim).and_then(|name| symbols[name]).unwrap_or(1),
    };
    let dims = |port: &Port| match (whole.get(port.name()), port.dims()) {
        (Some(dims), _) => Ok(dims.to_vec()),
        (None, Some(dims)) => Ok(dims.iter().map(size).collect()),
        (None, None) => bail!("the input {:?} has no known rank, so give its dims", port.name()),
    };
    ports.iter().map(dims).collect()
}

impl Report {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.insert(key.into(), value.into());
    }

    fn line(&mut self, label: &str, text: impl ToString) {
        self.lines.push(format!("{label:8} {}", plain(&text.to_string())));
    }

    fn milliseconds(&mut self, label: &str, ms: f64) {
        self.set(&format!("{label}_ms"), ms);
        self.line(label, format!("{ms:.4} ms"));
    }

    fn tensors<'a>(&mut self, label: &str, tensors: impl Iterator<Item = (&'a str, &'a Tensor)>) {
        let objects = Value::from_iter(tensors.map(|(name, tensor)| {
            self.line(label, format!("{name}: {} {:?}", tensor.dtype(), tensor.dims()));
            json!({ "name": name, "dt": tensor.dtype().to_string(), "dims": tensor.dims() })
        }));
        self.set(&format!("{label}s"), objects);
    }
}
