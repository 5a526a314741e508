//! The cliff scan. It draws a problem, sweeps one of its sizes, and reports each size that takes longer
//! than a larger one. It needs no peer.

mod families;
mod passes;

use std::time::Duration;

use anydnn_cli::timing::{Samples, median};
use anyhow::{Context, Result, bail};
use families::{Draw, FAMILIES, Problem, Sweep};

const HELP: &str = "\
Usage: cargo bench -p anydnn-benches --bench cliffs -- [--seed=N] [--sweeps=N] [FAMILY]...

Runs that many sweeps (10) of each family, or of those that are named. RAYON_NUM_THREADS sets the threads.
It fails if it finds a cliff. Families:";

/// A problem may take this many times as long as a larger one.
const TOLERANCE: f64 = 1.15;

const TURN: Duration = Duration::from_millis(2);

/// A suspect is timed against the larger problem in this many turns.
const ROUNDS: usize = 7;

fn milliseconds(problem: &mut Problem) -> f64 {
    let mut samples = Samples::default();
    samples.measure(TURN, &mut problem.run);
    samples.median()
}

/// Prints each size of `sweep` that is too slow, and returns how many times too slow each is.
fn scan(sweep: &Sweep) -> Result<Vec<f64>> {
    let mut cliffs = Vec::new();
    let mut fastest_larger: Option<(Problem, f64)> = None;
    for &size in sweep.sizes.iter().rev() {
        let mut problem = (sweep.problem)(size)?;
        let time = milliseconds(&mut problem);
        match &mut fastest_larger {
            Some((larger, its_time)) if time > TOLERANCE * *its_time => {
                // The machine's speed drifts, so only turns that alternate are believed.
                let ratios = (0..ROUNDS).map(|_| milliseconds(&mut problem) / milliseconds(larger));
                let ratio = median(ratios.collect());
                if ratio > TOLERANCE {
                    println!("{ratio:5.2}  {}  against  {}", problem.name, larger.name);
                    cliffs.push(ratio);
                }
            }
            Some((_, its_time)) if time > *its_time => {}
            _ => fastest_larger = Some((problem, time)),
        }
    }
    Ok(cliffs)
}

fn main() -> Result<()> {
    let mut seed = 1;
    let mut sweeps = 10;
    let mut chosen = Vec::new();
    for word in std::env::args().skip(1) {
        match word.split_once('=') {
            Some(("--seed", value)) => seed = value.parse().context("--seed")?,
            Some(("--sweeps", value)) => sweeps = value.parse().context("--sweeps")?,
            // Cargo adds this one.
            None if word == "--bench" => {}
            None if FAMILIES.iter().any(|family| family.name == word) => chosen.push(word),
            _ => bail!("{HELP} {}", FAMILIES.map(|family| family.name).join(", ")),
        }
    }
    let mut all_cliffs = 0;
    for family in FAMILIES {
        if !chosen.is_empty() && !chosen.iter().any(|name| name == family.name) {
            continue;
        }
        let mut draw = Draw::new(seed);
        let mut sizes = 0;
        let mut cliffs = Vec::new();
        for _ in 0..sweeps {
            let sweep = (family.draw)(&mut draw);
            sizes += sweep.sizes.len();
            cliffs.extend(scan(&sweep)?);
        }
        let worst = cliffs.iter().copied().fold(1.0, f64::max);
        println!(
            "{}: {} cliffs in {sizes} sizes, the worst {worst:.2}\n",
            family.name,
            cliffs.len()
        );
        all_cliffs += cliffs.len();
    }
    anyhow::ensure!(all_cliffs == 0, "{all_cliffs} problems take longer than larger ones");
    Ok(())
}
