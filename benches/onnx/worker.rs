//! A contender of `compare.py`, which describes the protocol. `benches/peers/rivals` shares this file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

const TURN: Duration = Duration::from_millis(200);

/// A loaded model.
pub trait Contender: Sized {
    type Inputs;
    type Outputs;

    fn read(path: &Path) -> Result<Self::Inputs>;
    fn load(model: &Path, steps: &[Self::Inputs]) -> Result<Self>;
    fn run(&mut self, inputs: &Self::Inputs) -> Result<Self::Outputs>;
    fn write(&self, outputs: Self::Outputs, path: &Path) -> Result<()>;

    fn profile(&mut self, _inputs: &Self::Inputs) -> Result<String> {
        bail!("this contender has no profiler")
    }
}

/// A field of the process's status, in bytes.
fn memory(field: &str) -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(kib.context("no such field")?.parse::<usize>()? * 1024)
}

/// The median seconds of a step.
fn turn<C: Contender>(contender: &mut C, steps: &[C::Inputs]) -> Result<f64> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 2 || begun.elapsed() < TURN {
        let start = Instant::now();
        steps.iter().try_for_each(|inputs| contender.run(inputs).map(drop))?;
        times.push(start.elapsed().as_secs_f64() / steps.len() as f64);
    }
    times.sort_by(f64::total_cmp);
    Ok((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0)
}

pub fn serve<C: Contender>(paths: &[PathBuf]) -> Result<()> {
    let [model, outputs, inputs @ ..] = paths else { bail!("expected MODEL OUTPUTS INPUTS...") };
    let steps = inputs.iter().map(|path| C::read(path)).collect::<Result<Vec<_>>>()?;
    let last = steps.last().context("expected a file of inputs")?;
    let (at_start, start) = (memory("VmRSS:")?, Instant::now());
    let mut contender = C::load(model, &steps)?;
    let loaded = start.elapsed();
    contender.run(&steps[0])?;
    println!("{} {}", loaded.as_secs_f64(), start.elapsed().as_secs_f64());
    for line in std::io::stdin().lines() {
        match line?.as_str() {
            "turn" => println!("{}", turn(&mut contender, &steps)?),
            "memory" => println!("{}", memory("VmHWM:")?.saturating_sub(at_start)),
            "save" => {
                let result = contender.run(last)?;
                contender.write(result, outputs)?;
                println!();
            }
            "profile" => eprintln!("{}", contender.profile(last)?),
            other => bail!("expected turn, memory, save or profile, got {other:?}"),
        }
    }
    Ok(())
}
