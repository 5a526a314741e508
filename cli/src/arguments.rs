//! Reads the command line and batch files. As in benchdnn, order matters: a flag holds for the
//! problems after it, in the same file or another.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;

use crate::case::{Case, Driver};
use crate::problem::ConvProblem;
use crate::{flags, log_line};

const MAX_BATCH_BYTES: u64 = 16 << 20;
const MAX_NESTING: usize = 16;
const MAX_BATCH_FILES: usize = 10_000;
const MAX_CASES: usize = 1_000_000;

/// What to do with each problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// How to run it once.
    pub run: Run,
    /// For how long to measure its time, if at all.
    pub timing: Option<Duration>,
}

/// How a problem runs once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    /// It is only planned.
    Never,
    /// Its results are not looked at.
    Unchecked,
    /// They are compared with the reference.
    Checked,
    /// They are compared with those of a second run.
    Repeated,
}

/// How long mode P times a problem, and mode F.
pub(crate) const TIMING: Duration = Duration::from_millis(300);
const FAST_TIMING: Duration = Duration::from_millis(10);

/// All that the arguments say.
#[derive(Debug, Default)]
pub struct Arguments {
    /// The problems, in order.
    pub cases: Vec<Case>,
    /// Each `--mode`, with the number of problems before it.
    modes: Vec<(usize, Mode)>,
    /// `--json`.
    pub json: bool,
    /// `--load`.
    pub load: Option<PathBuf>,
    /// `--save`.
    pub save: Option<PathBuf>,
    /// Whether a driver, problem flag or batch file was given.
    pub selects_problems: bool,
    /// The problems that `--match` or `--start` has left out.
    pub left_out: usize,
    /// `--max-ms-per-prb`.
    pub timing: Option<Duration>,
    /// `--fix-times-per-prb`, or 0.
    pub timed_calls: usize,
}

/// What picks among problems and kernels.
#[derive(Clone, Default)]
struct Filters {
    pattern: Option<Regex>,
    wanted_kernels: Vec<String>,
    skipped_kernels: Vec<String>,
}

#[derive(Default)]
struct Reader {
    arguments: Arguments,
    driver: Driver,
    /// The problem flags in force, each with its comma-separated values.
    flags: Vec<(String, String)>,
    filters: Filters,
    /// Those that `--reset` leaves, and that come before the others.
    global_filters: Filters,
    /// `--start`: the problems that have yet to be left out.
    start: usize,
    /// `--repeats-per-prb`, or 0.
    repeats: usize,
    /// A problem flag on the command line that no problem has followed yet.
    unused_flag: Option<String>,
    /// The folders of the batch files read so far.
    folders: Vec<PathBuf>,
    /// The folders of those that are still being read, the outermost first.
    including: Vec<PathBuf>,
}

impl Arguments {
    /// Reads the arguments, and the batch files that they name.
    pub fn parse<S: AsRef<str>>(words: &[S]) -> Result<Arguments> {
        let mut reader = Reader::default();
        let mut words = words.iter().map(AsRef::as_ref);
        while let Some(mut word) = words.next().map(str::to_owned) {
            while log_line::is_start(&word)
                && log_line::is_cut_short(&word)
                && let Some(next) = words.next()
            {
                word = format!("{word} {next}");
            }
            reader.word(&word, None)?;
        }
        if let Some(flag) = reader.unused_flag.filter(|_| !reader.arguments.cases.is_empty()) {
            bail!("{flag:?} comes after the last problem, but a flag holds for those after it");
        }
        Ok(reader.arguments)
    }

    /// The mode of problem `index`, if one was given. The first also holds for the problems before it.
    pub fn mode(&self, index: usize) -> Option<Mode> {
        let first_place = self.modes.first()?.0;
        let given = self.modes.partition_point(|&(place, _)| place <= index.max(first_place));
        Some(self.modes[given - 1].1)
    }
}

impl Reader {
    fn word(&mut self, word: &str, origin: Option<&str>) -> Result<()> {
        if word.strip_prefix("-v").is_some_and(|level| level.parse::<u32>().is_ok()) {
            return Ok(());
        }
        let Some(flag) = word.strip_prefix("--") else { return self.problem(word, origin) };
        if let Some(&(_, driver)) = Driver::FLAGS.iter().find(|entry| entry.0 == word) {
            // Flags before the first driver are meant for it.
            if driver != self.driver && self.arguments.cases.len() + self.arguments.left_out > 0 {
                self.reset();
            }
            (self.driver, self.arguments.selects_problems) = (driver, true);
            return Ok(());
        }
        match flag.split_once('=') {
            None if flag == "reset" => self.reset(),
            None if flag == "json" => self.arguments.json = true,
            None => bail!("{word:?} is not a flag, or needs =VALUE; see --help"),
            Some(("mode", mode)) => {
                self.arguments.modes.push((self.arguments.cases.len(), parse_mode(mode)?))
            }
            Some(("load", path)) => self.arguments.load = Some(unquoted(path)),
            Some(("save", path)) => self.arguments.save = Some(unquoted(path)),
            Some(("batch", path)) => self.batch(&unquoted(path))?,
            Some(("match", pattern)) => {
                let pattern = (!pattern.is_empty())
                    .then(|| Regex::new(pattern.trim_matches('"')))
                    .transpose();
                self.filters.pattern = pattern.context("--match")?;
            }
            Some(("impl", names)) => self.filters.wanted_kernels = list(names),
            Some(("skip-impl", names)) => self.filters.skipped_kernels = list(names),
            Some(("global-impl", names)) => self.global_filters.wanted_kernels = list(names),
            Some(("global-skip-impl", names)) => self.global_filters.skipped_kernels = list(names),
            Some(("start", text)) => {
                self.start = count(word, text)?
                    .saturating_sub(self.arguments.cases.len() + self.arguments.left_out)
            }
            Some(("repeats-per-prb", text)) => self.repeats = count(word, text)?,
            Some(("fix-times-per-prb", text)) => self.arguments.timed_calls = count(word, text)?,
            Some(("max-ms-per-prb", text)) => {
                let duration = text
                    .parse()
                    .ok()
                    .and_then(|ms: f64| Duration::try_from_secs_f64(ms / 1e3).ok());
                self.arguments.timing =
                    Some(duration.with_context(|| format!("{word:?}: expected milliseconds"))?);
            }
            Some((name, values)) if flags::accept(name, values)? => {}
            Some((name, values)) => {
                let name = if name == "bia_dt" { "bia-dt" } else { name };
                let is_known = Driver::FLAGS.iter().any(|(_, driver)| driver.takes(name));
                ensure!(is_known, "{word:?} is not a flag; see --help");
                for value in values.split(',') {
                    Case::default().set(name, value).with_context(|| format!("--{name}"))?;
                }
                self.flags.retain(|flag| flag.0 != name);
                if !values.is_empty() {
                    self.flags.push((name.into(), values.into()));
                }
                if origin.is_none() {
                    self.unused_flag = Some(word.into());
                }
                self.arguments.selects_problems = true;
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.flags.clear();
        self.filters = Filters::default();
    }

    /// Adds a case for every combination of the flags' values.
    fn problem(&mut self, descriptor: &str, origin: Option<&str>) -> Result<()> {
        let origin = origin.map(str::to_owned);
        let is_logged = log_line::is_start(descriptor);
        let case = if is_logged {
            self.arguments.selects_problems = true;
            let Some(case) = log_line::parse(descriptor)? else { return Ok(()) };
            Case { origin, ..case }
        } else {
            let is_refused = |(name, values): &&(String, String)| {
                !self.driver.takes(name)
                    && !values.split(',').all(|value| asks_nothing(name, value))
            };
            if let Some((name, _)) = self.flags.iter().find(is_refused) {
                bail!("{} does not take --{name}; see --help", self.driver.flag());
            }
            Case { driver: self.driver, descriptor: descriptor.into(), origin, ..Case::default() }
        };
        self.unused_flag = None;
        // A logged line brings its own flags, but for the batch.
        let takes_batch = case.driver.takes("mb");
        let flags = self.flags.iter().filter(|flag| !is_logged || takes_batch && flag.0 == "mb");
        let either = |global: &Vec<String>, own: &Vec<String>| {
            if global.is_empty() { own.clone() } else { global.clone() }
        };
        let wanted_kernels =
            either(&self.global_filters.wanted_kernels, &self.filters.wanted_kernels);
        let skipped_kernels =
            either(&self.global_filters.skipped_kernels, &self.filters.skipped_kernels);
        let mut cases = vec![Case { wanted_kernels, skipped_kernels, ..case }];
        let repeats = self.repeats.max(1);
        let count = flags
            .clone()
            .fold(repeats, |count, flag| count.saturating_mul(flag.1.split(',').count()));
        ensure!(
            count <= MAX_CASES - self.arguments.cases.len(),
            "there are more than {MAX_CASES} problems"
        );
        for (name, values) in flags {
            let combinations = cases
                .iter()
                .flat_map(|case| values.split(',').map(move |value| (case.clone(), value)));
            cases = combinations
                .map(|(mut case, value)| case.set(name, value).map(|()| case))
                .collect::<Result<_>>()?;
        }
        let all = cases.len();
        cases.retain(|case| {
            self.filters.pattern.as_ref().is_none_or(|pattern| matches(pattern, case))
        });
        self.start -= cases.drain(..self.start.min(cases.len())).len();
        self.arguments.left_out += all - cases.len();
        self.arguments
            .cases
            .extend(cases.into_iter().flat_map(|case| std::iter::repeat_n(case, repeats)));
        Ok(())
    }

    fn batch(&mut self, name: &Path) -> Result<()> {
        ensure!(
            self.including.len() < MAX_NESTING,
            "batch files nest more than {MAX_NESTING} deep; does {name:?} include itself?"
        );
        ensure!(
            self.folders.len() < MAX_BATCH_FILES,
            "more than {MAX_BATCH_FILES} batch files were read"
        );
        let here = PathBuf::new();
        let folders =
            self.including.last().into_iter().chain([&here]).chain(self.folders.iter().rev());
        let path =
            folders.map(|folder| folder.join(name)).find(|path| path.exists() && !path.is_dir());
        let path = path.unwrap_or_else(|| name.to_owned());
        let text =
            read_text(&path).with_context(|| format!("cannot read the batch file {path:?}"))?;
        let folder = path.parent().unwrap_or(&path);
        self.folders.push(folder.into());
        self.including.push(folder.into());
        self.arguments.selects_problems = true;
        for (line, word) in words(&text) {
            let origin = format!("{}:{line}", path.display());
            self.word(&word, Some(&origin)).context(origin)?;
        }
        self.including.pop();
        Ok(())
    }
}

/// No shell takes the quotes off a path in a batch file.
pub(crate) fn unquoted(path: &str) -> PathBuf {
    path.strip_prefix('"').and_then(|path| path.strip_suffix('"')).unwrap_or(path).into()
}

/// Whether `pattern` is found in a case's arguments, or in a convolution's descriptor as benchdnn would print it.
fn matches(pattern: &Regex, case: &Case) -> bool {
    let is_conv = matches!(case.driver, Driver::Conv | Driver::Deconv);
    let printed =
        || ConvProblem::parse(&case.descriptor, case.driver == Driver::Deconv, case.batch);
    pattern.is_match(&case.to_string())
        || is_conv && printed().is_ok_and(|problem| pattern.is_match(&problem.to_string()))
}

fn list(names: &str) -> Vec<String> {
    names
        .split(',')
        .map(|name| name.trim_matches(['"', '\'']))
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

fn count(word: &str, text: &str) -> Result<usize> {
    text.parse().ok().with_context(|| format!("{word:?}: expected a number"))
}

fn parse_mode(mode: &str) -> Result<Mode> {
    let (run, timing) = match mode.to_ascii_uppercase().as_str() {
        "C" => (Run::Checked, None),
        "P" => (Run::Unchecked, Some(TIMING)),
        "F" => (Run::Unchecked, Some(FAST_TIMING)),
        "CP" | "PC" => (Run::Checked, Some(TIMING)),
        "B" => (Run::Repeated, None),
        "R" => (Run::Unchecked, None),
        "L" | "I" => (Run::Never, None),
        _ => bail!("--mode: expected C, P, CP, F, B, R, I or L, got {mode:?}"),
    };
    Ok(Mode { run, timing })
}

/// The file as text: UTF-8, or UTF-16 with a byte-order mark. Other bytes can only be in names and
/// comments, so they are replaced instead of refused.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BATCH_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BATCH_BYTES, "it is larger than {MAX_BATCH_BYTES} bytes");
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    Ok(match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        bytes => String::from_utf8_lossy(bytes).into_owned(),
    })
}

/// The words of a batch file, each with the number of the line that it ends on. A line of a verbose
/// log is one word.
pub fn words(text: &str) -> Vec<(usize, String)> {
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
    let (mut words, mut glued, mut last_line) = (Vec::new(), String::new(), 0);
    for (line, text) in (1..).zip(text.split(['\n', '\r'])) {
        if log_line::is_start(text.trim()) {
            words.push((line, text.trim().into()));
            continue;
        }
        // A name in quotes may have spaces, if the line closes them.
        let mut quotes = text.matches('"').count() / 2 * 2;
        let separates = |letter: char| {
            quotes -= usize::from(letter == '"' && quotes > 0);
            letter.is_whitespace() && quotes % 2 == 0
        };
        let line_words = text.split(separates).filter(|word| !word.is_empty());
        for word in line_words.take_while(|word| !word.starts_with('#')) {
            // A backslash that stands apart continues a list, but leaves a whole word alone.
            if word == "\\" && glued.is_empty() {
                let is_open = |(_, last): &mut (usize, String)| last.ends_with([',', '+', ':']);
                glued = words.pop_if(is_open).map(|(_, last)| last).unwrap_or_default();
            }
            glued += word.strip_suffix('\\').unwrap_or(word);
            last_line = line;
            if !word.ends_with('\\') {
                words.push((line, std::mem::take(&mut glued)));
            }
        }
    }
    words.extend((!glued.is_empty()).then_some((last_line, glued)));
    words
}

/// Whether a driver that lacks a flag does what this value of it says anyway.
fn asks_nothing(name: &str, value: &str) -> bool {
    matches!(
        (name, value.to_ascii_lowercase().as_str()),
        ("dir", "fwd_d" | "fwd_i")
            | ("alg", "auto" | "direct")
            | ("mb", "0")
            | ("wtag", "any")
            | ("bia-dt", "undef")
    )
}
