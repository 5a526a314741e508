//! What the command prints about a case.

use serde_json::json;

use crate::case::{Case, Driver};
use crate::job::Job;
use crate::timing::Samples;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Checked, and right.
    Passed,
    /// Checked, and wrong.
    Failed,
    /// Malformed, or turned down by the library.
    Refused,
    /// Run without a check.
    Executed,
    /// Only planned.
    Listed,
    /// From a batch file and beyond us, or ruled out by a filter.
    Skipped,
}

impl Status {
    pub const ALL: [Status; 6] = [
        Status::Passed,
        Status::Executed,
        Status::Listed,
        Status::Skipped,
        Status::Failed,
        Status::Refused,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Status::Passed => "passed",
            Status::Failed => "failed",
            Status::Refused => "refused",
            Status::Executed => "executed",
            Status::Listed => "listed",
            Status::Skipped => "skipped",
        }
    }
}

pub struct Outcome {
    pub status: Status,
    pub job: Option<Job>,
    pub times: Option<Samples>,
    pub error: Option<String>,
}

impl Outcome {
    pub fn json(&self, case: &Case) -> String {
        let job = self.job.as_ref();
        let tag = |tensor: usize| job.and_then(|job| job.tags[tensor].as_ref());
        let mut object = json!({
            "problem": case.descriptor,
            "status": self.status.name(),
            "impl": job.map(|job| job.info.to_string()),
            "src": tag(0),
            "weights": tag(1),
            "dst": tag(2),
            "dir": (!matches!(case.driver, Driver::Reorder | Driver::Matmul)).then(|| case.direction.name()),
            "dt": case.dtypes_text(),
            "arguments": case.to_string(),
            "scratch_bytes": job.map(|job| job.info.scratch_bytes()),
        });
        if let Some(times) = &self.times {
            (object["min_ms"], object["median_ms"]) = (times.min().into(), times.median().into());
        }
        if let Some(error) = &self.error {
            object[if self.status == Status::Skipped { "reason" } else { "error" }] =
                error.as_str().into();
        }
        object.to_string()
    }

    /// A line of the table, with `label` last, and any error below it.
    pub fn row(&self, label: &str) -> String {
        let mut cells = [const { String::new() }; 7];
        if let Some(job) = &self.job {
            let [src, weights, dst] = job.tags.clone().map(Option::unwrap_or_default);
            cells[..4].clone_from_slice(&[job.info.to_string(), src, weights, dst]);
            if let Some(ms) = self.times.as_ref().map(Samples::median) {
                let per_second = |amount: f64| format!("{:.1}", amount / ms / 1e6);
                cells[4..].clone_from_slice(&[
                    format!("{ms:.4}"),
                    per_second(2.0 * job.products),
                    per_second(job.bytes() as f64),
                ]);
            }
        }
        let mut text = row(self.status.name(), cells.each_ref().map(String::as_str), &plain(label));
        if let Some(error) = &self.error {
            text += &format!("\n         {}", plain(error));
        }
        text
    }
}

pub fn header() -> String {
    row("status", ["kernel", "src", "weights", "dst", "ms", "GFLOP/s", "GB/s"], "problem")
}

fn row(
    status: &str,
    [kernel, src, weights, dst, ms, flops, bytes]: [&str; 7],
    label: &str,
) -> String {
    format!(
        "{status:8} {kernel:21} {src:7} {weights:10} {dst:7} {ms:>9} {flops:>8} {bytes:>6}  {label}"
    )
}

/// `text` with control characters escaped, so that a name cannot drive the terminal.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
