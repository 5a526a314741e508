//! Times anydnn beside its peers, on the same data and in turns, after checking that they agree.

mod blas;
mod chart;
mod contest;
mod machine;
mod onednn;
mod overhead;
mod suites;

use std::process::Command;

use anyhow::{Context, Result, ensure};

const HELP: &str = "\
Usage: benches/peers/run [--threads=1,2] [--only=TEXT] [--chart=FILE] [SUITE]...
       benches/peers/run [--threads=1,2] ARGUMENTS OF THE anydnn COMMAND...

With no suite it runs them all. --only keeps the problems whose arguments contain TEXT.
--chart draws the spread of each suite's ratios, on the last count of threads, into an SVG file.
A ratio is the peer's time over ours, so more is better. Suites:";

/// Set in the child process that runs one thread count.
const CHILD: &str = "ANYDNN_PEERS_CHILD";

fn main() -> Result<()> {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    if words.iter().any(|word| word == "--help") {
        println!(
            "{HELP} {}",
            suites::SUITES.iter().map(|suite| suite.0).collect::<Vec<_>>().join(", ")
        );
        return Ok(());
    }
    let threads = take_option(&mut words, "--threads=").unwrap_or("1,2".into());
    if std::env::var_os(CHILD).is_none() {
        // Every library reads its thread count once, when it starts.
        for count in threads.split(',') {
            let variables = [
                "RAYON_NUM_THREADS",
                "OMP_NUM_THREADS",
                "OPENBLAS_NUM_THREADS",
                "MATMUL_NUM_THREADS",
                CHILD,
            ];
            let mut child = Command::new(std::env::current_exe()?);
            child.args(&words).envs(variables.map(|name| (name, count)));
            // Whatever the environment or its table of CPUs says, OpenBLAS gets its best kernels.
            child.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
            if machine::lanes() == Some(16) {
                child.env("OPENBLAS_CORETYPE", "SkylakeX");
            }
            ensure!(child.status()?.success(), "the run on {count} thread(s) failed");
        }
        return Ok(());
    }

    let only = take_option(&mut words, "--only=").unwrap_or_default();
    let chart_file = take_option(&mut words, "--chart=");
    let roofline = rayon::scope(|_| machine::Roofline::measure());
    println!(
        "\n{} thread(s), {}, oneDNN {}",
        rayon::current_num_threads(),
        anydnn::Isa::current()?,
        onednn::version()
    );
    println!(
        "FMA peak {:.1} GFLOP/s, copy bandwidth {:.1} GB/s (read plus written)",
        roofline.fma_peak, roofline.copy_bandwidth
    );
    let mut curves = Vec::new();
    for (title, mut cases) in suites::select(&words)? {
        cases.retain(|case| case.to_string().contains(&only));
        let ratios = contest::run_suite(&title, &cases, roofline)?;
        if title == "overhead" {
            overhead::run()?;
        }
        if !ratios.is_empty() {
            curves.push(chart::Curve { suite: title, ratios });
        }
    }
    if let Some(file) = chart_file {
        let threads = rayon::current_num_threads();
        let title =
            format!("oneDNN's time over anydnn's, for each layer and pass: {threads} thread(s)");
        std::fs::write(&file, chart::draw(&title, curves))
            .with_context(|| format!("cannot write {file}"))?;
    }
    Ok(())
}

fn take_option(words: &mut Vec<String>, prefix: &str) -> Option<String> {
    let index = words.iter().position(|word| word.starts_with(prefix))?;
    Some(words.remove(index)[prefix.len()..].into())
}
