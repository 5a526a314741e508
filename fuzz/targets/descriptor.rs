//! Any text as a problem: it is planned or refused.
#![no_main]

use anydnn_cli::case::{Case, Direction, Driver};
use anydnn_cli::job::Job;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let direction =
        [Direction::ForwardBias, Direction::BackwardData, Direction::BackwardWeightsBias]
            [usize::from(choice) / 5 % 3];
    let tags = [
        (choice & 64 > 0).then(|| "aBx16b".into()),
        (choice & 128 > 0).then(|| "abx".into()),
        None,
    ];
    let (driver, descriptor) =
        (Driver::FLAGS[usize::from(choice) % 5].1, String::from_utf8_lossy(text).into());
    if let Ok(job) = Job::plan(&Case { driver, direction, descriptor, tags, ..Case::default() }) {
        std::hint::black_box(job.info.scratch_bytes());
    }
});
