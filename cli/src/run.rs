//! The command from start to end.

use std::io::Write;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::{Arguments, Mode, Run, TIMING};
use crate::case::Case;
use crate::job::{Data, Job};
use crate::lacking::is_lacking;
use crate::report::{self, Outcome, Status};
use crate::timing::Samples;
use crate::{check, files, onnx};

/// Depthwise 3x3 on 960 channels: what the command runs when it is given no problem.
pub const HEADLINE: &str = "g960mb96_ic960oc960_ih7oh7kh3sh1dh0ph1_iw7ow7kw3sw1dw0pw1";

/// Runs the command. Returns whether every problem went well.
pub fn main(words: &[String]) -> Result<bool> {
    let mut out = std::io::stdout();
    if words.iter().any(|word| word == "--help" || word == "-h") {
        return Ok(write!(out, "{}", include_str!("help.txt")).is_ok());
    }
    if words.iter().any(|word| word == "--version" || word == "-V") {
        return Ok(writeln!(out, "anydnn {}", env!("CARGO_PKG_VERSION")).is_ok());
    }
    let isa = anydnn::Isa::current()?;
    if words.iter().any(|word| word.starts_with("--onnx=")) {
        return onnx::main(words);
    }
    let mut arguments = Arguments::parse(words)?;
    let uses_files = arguments.load.is_some() || arguments.save.is_some();
    let headline = arguments.cases.is_empty() && !arguments.selects_problems && !uses_files;
    if headline {
        let forms =
            ["--dt=f32,bf16", "--dir=FWD_B,BWD_D,BWD_WB", "--stag=acdb", "--dtag=acdb", HEADLINE];
        arguments.cases =
            Arguments::parse(&[&["--conv"][..], &forms, &["--deconv"], &forms].concat())?.cases;
    }
    let count = arguments.cases.len();
    ensure!(count + arguments.left_out > 0, "no problem was given; see --help");
    ensure!(
        !uses_files || count == 1,
        "--load and --save take one problem with one value for each flag, not {count}"
    );
    ensure!(
        !uses_files || arguments.mode(0).is_none_or(|mode| mode.run != Run::Never),
        "--load and --save need a mode that executes, not L"
    );
    let default_mode = Mode {
        run: if arguments.load.is_none() { Run::Checked } else { Run::Unchecked },
        timing: headline.then_some(TIMING),
    };

    if !arguments.json {
        if headline {
            writeln!(out, "{HEADLINE}\non {isa}, {} thread(s)\n", rayon::current_num_threads())?;
        }
        writeln!(out, "{}", report::header())?;
    }
    let progress = ProgressBar::new(count as u64)
        .with_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")?);
    let mut statuses = Vec::new();
    for (index, case) in arguments.cases.iter().enumerate() {
        let label = match headline {
            true => format!(
                "{:6} {:6} {}",
                format!("{:?}", case.driver).to_lowercase(),
                case.direction.name(),
                case.dtypes_text()
            ),
            false => case.to_string(),
        };
        progress.set_message(report::plain(&label));
        let outcome = run_case(case, arguments.mode(index).unwrap_or(default_mode), &arguments);
        progress.suspend(|| {
            writeln!(
                out,
                "{}",
                if arguments.json { outcome.json(case) } else { outcome.row(&label) }
            )
        })?;
        progress.inc(1);
        statuses.push(outcome.status);
    }
    progress.finish_and_clear();
    if !arguments.json {
        let tally = Status::ALL.map(|status| {
            (statuses.iter().filter(|&&other| other == status).count(), status.name())
        });
        let tally: Vec<_> = tally
            .iter()
            .filter(|entry| entry.0 > 0)
            .map(|(count, name)| format!("{count} {name}"))
            .collect();
        writeln!(
            out,
            "\n{}",
            if count == 0 { "no problem matches".into() } else { tally.join(", ") }
        )?;
    }
    Ok(!statuses.iter().any(|status| matches!(status, Status::Failed | Status::Refused)))
}

fn run_case(case: &Case, mode: Mode, arguments: &Arguments) -> Outcome {
    let mut outcome = Outcome { status: Status::Listed, job: None, times: None, error: None };
    if let Err(error) = try_case(case, mode, arguments, &mut outcome) {
        let place = case.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
        outcome.status = if case.origin.is_some() && is_lacking(&error) {
            Status::Skipped
        } else {
            Status::Refused
        };
        outcome.error = Some(format!("{place}{error:#}"));
    }
    outcome
}

fn try_case(case: &Case, mode: Mode, arguments: &Arguments, outcome: &mut Outcome) -> Result<()> {
    let job = &*outcome.job.insert(Job::plan(case)?);
    if let Some(reason) = case.rules_out(&job.info.to_string()) {
        (outcome.status, outcome.error) = (Status::Skipped, Some(reason));
        return Ok(());
    }
    let fresh_data =
        || arguments.load.as_ref().map_or_else(|| Data::random(job), |path| files::load(job, path));
    let mut data = match mode.run {
        Run::Never => return Ok(()),
        _ => fresh_data()?,
    };
    outcome.error = match mode.run {
        Run::Checked => check::check(job, &mut data)?,
        Run::Repeated => check::repeat(job, &mut data, fresh_data()?)?,
        _ => data.execute(job).map(|()| None)?,
    };
    outcome.status = match (mode.run, &outcome.error) {
        (Run::Unchecked, _) => Status::Executed,
        (_, None) => Status::Passed,
        (_, Some(_)) => Status::Failed,
    };
    if let Some(path) = &arguments.save {
        files::save(job, &data, path)?;
    }
    if let Some(duration) = mode.timing {
        let mut result = Ok(());
        let call = || result = data.execute(job);
        let times = outcome.times.insert(Samples::default());
        match arguments.timed_calls {
            0 => times.measure(arguments.timing.unwrap_or(duration), call),
            count => times.measure_calls(count, call),
        }
        result?;
    }
    Ok(())
}
