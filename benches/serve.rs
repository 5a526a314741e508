//! Our side of `turns.py`. It answers a case with the mean square of its result, and `turn` with the
//! seconds that the last case takes.

use std::time::Duration;

use anydnn::Tensor;
use anydnn::memory::DType;
use anydnn_cli::timing::Samples;
use anyhow::{Context, Result};

const TURN: Duration = Duration::from_millis(10);

/// Does the work of a case once, and gives its result.
pub type Step = Box<dyn FnMut() -> anydnn::Result<Tensor>>;

/// The same as in `turns.py`.
pub fn values(dims: &[usize]) -> anydnn::Result<Tensor> {
    let value = |at: usize| (at * 7919 % 1009) as f32 / 504.0 - 1.0;
    Tensor::from_values(dims, &Vec::from_iter((0..dims.iter().product()).map(value)))
}

/// The numbers of `2x3`.
pub fn sizes(list: &str) -> Vec<usize> {
    list.split('x').filter_map(|size| size.parse().ok()).collect()
}

pub fn serve(bench: &str, parse: fn(&str) -> Result<Step>) -> Result<()> {
    if std::env::args().nth(1).as_deref() != Some("serve") {
        println!("run benches/{bench}/run to time these beside PyTorch");
        return Ok(());
    }
    let mut last: Option<Step> = None;
    for line in std::io::stdin().lines() {
        let line = line?;
        if line == "turn" {
            let step = last.as_mut().context("a case must come first")?;
            let mut samples = Samples::default();
            // A result may wait to be fused with what follows, until it is looked at.
            let mut looked_at = || step()?.view().map(drop);
            samples.measure(TURN, || looked_at().expect("the case has run before"));
            println!("{}", samples.median() / 1e3);
        } else {
            let result = last.insert(parse(&line)?)()?;
            println!("{}", result.to_dtype(DType::F32)?.square()?.mean()?.item()?);
        }
    }
    Ok(())
}
