//! rten's and tract's sides of `benches/onnx/run`. The first argument says which.

#[path = "../../../onnx/worker.rs"]
mod worker;

mod files;
mod with_rten;
mod with_tract;

use std::path::PathBuf;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let paths = Vec::from_iter(std::env::args_os().skip(2).map(PathBuf::from));
    match std::env::args().nth(1).as_deref() {
        Some("rten") => worker::serve::<with_rten::Rten>(&paths),
        Some("tract") => worker::serve::<with_tract::Tract>(&paths),
        other => bail!("expected rten or tract, got {other:?}"),
    }
}
