//! Any bytes as a batch file: they are read or refused, and their first problems planned or refused.
#![no_main]

use anydnn_cli::arguments::{Arguments, words};
use anydnn_cli::job::Job;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut words: Vec<String> =
        words(&String::from_utf8_lossy(bytes)).into_iter().map(|(_, word)| word).collect();
    // The fuzzer must not choose files to open.
    words.retain(|word| !word.contains("batch"));
    for case in Arguments::parse(&words).iter().flat_map(|arguments| arguments.cases.iter().take(4))
    {
        std::hint::black_box((case.to_string(), Job::plan(case).is_ok()));
    }
});
