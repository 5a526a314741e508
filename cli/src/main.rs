//! The `anydnn` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Result<Vec<String>, _> =
        std::env::args_os().skip(1).map(|word| word.into_string()).collect();
    let words = words.map_err(|word| anyhow::anyhow!("the argument {word:?} is not UTF-8"));
    match words.and_then(|words| anydnn_cli::run::main(&words)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let reader_left = error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe);
            if !reader_left {
                eprintln!("anydnn: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}
