//! The examples' command lines.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};

/// Arguments, of which flags are written `--name`, `--name=value` or `--name value`.
pub struct Options {
    words: Vec<String>,
    usage: &'static str,
}

impl Options {
    /// Prints `usage` and exits if that is asked for.
    pub fn new(usage: &'static str) -> Options {
        let mut options = Options { words: std::env::args().skip(1).collect(), usage };
        if options.switch("--help") {
            println!("{usage}");
            std::process::exit(0);
        }
        options
    }

    pub fn switch(&mut self, name: &str) -> bool {
        self.words.extract_if(.., |word| word == name).count() > 0
    }

    pub fn value<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(index) = self.words.iter().position(|word| word.split('=').next() == Some(name))
        else {
            return Ok(None);
        };
        let text = match self.words.remove(index).split_once('=') {
            Some((_, text)) => text.to_owned(),
            None if index < self.words.len() => self.words.remove(index),
            None => bail!("{name} needs a value"),
        };
        text.parse().map(Some).map_err(|_| anyhow!("{text:?} is not a value for {name}"))
    }

    /// The arguments that are not flags, of which there may be `count`.
    pub fn rest(self, count: std::ops::RangeInclusive<usize>) -> Result<Vec<String>> {
        if !count.contains(&self.words.len())
            || self.words.iter().any(|word| word.starts_with("--"))
        {
            bail!("cannot use the arguments {:?}\n\n{}", self.words, self.usage);
        }
        Ok(self.words)
    }
}
