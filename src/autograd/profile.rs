//! Where the time goes.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::runtime::clock::Instant;
use crate::runtime::context::{Context, Label, Span, Trace};

/// Runs `work`, and records the operations that it does with the primitives under each. Operations
/// on threads that `work` itself starts are not seen.
///
/// ```
/// use anydnn::{Tensor, autograd::profile};
///
/// let (x, weight) = (Tensor::ones([128, 20])?, Tensor::ones([30, 20])?);
/// let (y, profile) = profile(|| x.linear(&weight, Some(&Tensor::ones([30])?)));
/// assert_eq!(y?.dims(), [128, 30]);
/// assert_eq!(profile.events()[0].to_string(), "linear [[128,20],[30,20],[30]]");
/// println!("{profile}");
/// assert!(profile.chrome_trace().starts_with('{'));
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn profile<R>(work: impl FnOnce() -> R) -> (R, Profile) {
    let (trace, origin) = (Arc::new(Trace::new()), Instant::now());
    let result = Context { trace: Some(trace.clone()), depth: 0, ..Context::current() }.enter(work);
    let event = |Span { label: Label { name, shapes, kernel }, depth, start, duration }| Event {
        name,
        shapes,
        kernel,
        depth,
        start: start - origin,
        duration,
    };
    (result, Profile(trace.with_spans(std::mem::take).into_iter().map(event).collect()))
}

/// An operation or a primitive that ran. It displays as its name and shapes.
#[derive(Clone, Debug)]
pub struct Event {
    name: String,
    shapes: Vec<Vec<usize>>,
    kernel: Option<String>,
    depth: usize,
    start: Duration,
    duration: Duration,
}

impl Event {
    /// Such as `linear`, `linear backward`, `convolution backward_data` or `reorder`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dims of an operation's inputs, or of all a primitive's tensors.
    pub fn shapes(&self) -> &[Vec<usize>] {
        &self.shapes
    }

    /// For a primitive, its kernel and instruction set.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }

    /// How many events it is inside.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// When it began, from the start of the profile.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// How long it took, with the events inside it.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    fn shapes_text(&self) -> String {
        format!("{:?}", self.shapes).replace(' ', "")
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} {}", self.name.escape_debug(), self.shapes_text()))
    }
}

/// What [`profile`] recorded. It displays as a table, in which equal events are added up.
#[derive(Clone, Debug)]
pub struct Profile(Vec<Event>);

impl Profile {
    /// The events in the order in which they began, so each is followed by those inside it.
    pub fn events(&self) -> &[Event] {
        &self.0
    }

    /// JSON for `chrome://tracing` or Perfetto.
    pub fn chrome_trace(&self) -> String {
        let entry = |event: &Event| {
            let [start, duration] =
                [event.start, event.duration].map(|time| time.as_secs_f64() * 1e6);
            let (name, shapes) = (json_string(&event.name), event.shapes_text());
            let kernel = event.kernel().map_or("null".into(), json_string);
            format!(
                r#"{{"name":{name},"ph":"X","pid":0,"tid":0,"ts":{start:.3},"dur":{duration:.3},"args":{{"shapes":{shapes},"kernel":{kernel}}}}}"#
            )
        };
        format!(
            "{{\"traceEvents\":[\n{}\n]}}\n",
            self.0.iter().map(entry).collect::<Vec<_>>().join(",\n")
        )
    }
}

fn json_string(text: &str) -> String {
    let mut json = String::from('"');
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if byte != b'"' && byte != b'\\' => json.push(byte.into()),
            _ => _ = write!(json, "\\u{unit:04x}"),
        }
    }
    json + "\""
}

/// Equal events under equal parents, added up.
struct Row<'a> {
    /// The numbers of the rows from the outermost down to this one. They sort a row after its parent.
    path: Vec<usize>,
    event: &'a Event,
    calls: usize,
    total: Duration,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<Row<'_>> = Vec::new();
        let mut row_numbers = HashMap::new();
        let mut path = Vec::new();
        for event in &self.0 {
            path.truncate(event.depth);
            let parent = path.last().copied();
            let number = *row_numbers
                .entry((parent, &event.name, &event.shapes, &event.kernel))
                .or_insert(rows.len());
            path.push(number);
            if number == rows.len() {
                rows.push(Row { path: path.clone(), event, calls: 0, total: Duration::ZERO });
            }
            rows[number].calls += 1;
            rows[number].total += event.duration;
        }
        rows.sort_by(|a, b| a.path.cmp(&b.path));
        writeln!(f, "{:>10} {:>6}  {:30} operation", "total ms", "calls", "kernel")?;
        for Row { event, calls, total, .. } in rows {
            let milliseconds = total.as_secs_f64() * 1e3;
            let kernel = event.kernel().unwrap_or("");
            let indent = 2 * event.depth;
            writeln!(f, "{milliseconds:10.3} {calls:6}  {kernel:30} {:indent$}{event}", "")?;
        }
        Ok(())
    }
}
