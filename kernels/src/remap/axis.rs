//! The map along one axis.

use std::ops::Range;

use crate::LINE;
use crate::micro::remap::{Span, Spans, Tap, Term, Terms};
use crate::ranges::{blocks, overlap};

/// For each output, the inputs that it is a weighted sum of.
#[derive(Clone, Debug)]
pub struct AxisMap {
    pub(super) input: usize,
    pub(super) spans: Vec<Span>,
    pub(super) taps: Vec<Tap>,
}

impl AxisMap {
    /// A map of this many inputs that has no outputs yet.
    pub fn new(input: usize) -> AxisMap {
        AxisMap { input, spans: Vec::new(), taps: Vec::new() }
    }

    /// The map that changes nothing.
    pub fn identity(len: usize) -> AxisMap {
        let mut map = AxisMap::new(len);
        map.push(len, &[Tap::FIRST]);
        map
    }

    /// Appends `count` outputs. The first has `taps`, and each later one has them moved on by one input.
    pub fn push(&mut self, count: usize, taps: &[Tap]) {
        let start = self.output();
        let taps = taps.iter().copied().filter(|tap| tap.weight != 0.0);
        if count == 0 {
            return;
        } else if let Some(last) = self.spans.last_mut() {
            let moved = |tap: &Tap| Tap { source: tap.source + last.outputs.len(), ..*tap };
            if self.taps[last.taps.clone()].iter().map(moved).eq(taps.clone()) {
                last.outputs.end += count;
                return;
            }
        }
        let first_tap = self.taps.len();
        self.taps.extend(taps);
        self.spans.push(Span { outputs: start..start + count, taps: first_tap..self.taps.len() });
    }

    /// The number of outputs.
    pub fn output(&self) -> usize {
        self.spans.last().map_or(0, |span| span.outputs.end)
    }

    /// Whether it changes nothing.
    pub fn is_identity(&self) -> bool {
        self.output() == self.input
            && (self.input == 0 || self.spans.len() == 1 && self.taps == [Tap::FIRST])
    }

    /// The taps of one output.
    pub fn taps_of(&self, output: usize) -> impl ExactSizeIterator<Item = Tap> {
        let span = &self.spans[self.spans.partition_point(|span| span.outputs.end <= output)];
        let moved =
            move |tap: &Tap| Tap { source: tap.source + output - span.outputs.start, ..*tap };
        self.taps[span.taps.clone()].iter().map(moved)
    }

    /// The map that takes the outputs' gradients to the inputs'.
    pub fn transposed(&self) -> AxisMap {
        // Each tap of a span reads a run of inputs. Between the ends of those runs the readers stay the same.
        let mut runs: Vec<(Range<usize>, Tap)> = Vec::with_capacity(self.taps.len());
        for span in &self.spans {
            runs.extend(self.taps[span.taps.clone()].iter().map(|tap| {
                (
                    tap.source..tap.source + span.outputs.len(),
                    Tap { source: span.outputs.start, ..*tap },
                )
            }));
        }
        runs.sort_by_key(|(inputs, _)| inputs.start);
        let mut waiting = runs.into_iter().peekable();
        let mut open = Vec::new();
        let mut taps = Vec::new();
        let mut map = AxisMap::new(self.output());
        while map.output() < self.input {
            let at = map.output();
            open.retain(|(inputs, _): &(Range<usize>, Tap)| inputs.end > at);
            open.extend(std::iter::from_fn(|| waiting.next_if(|(inputs, _)| inputs.start == at)));
            let next_start = waiting.peek().map_or(self.input, |(inputs, _)| inputs.start);
            let end = open.iter().map(|(inputs, _)| inputs.end).fold(next_start, usize::min);
            taps.clear();
            taps.extend(
                open.iter()
                    .map(|(inputs, tap)| Tap { source: tap.source + at - inputs.start, ..*tap }),
            );
            map.push(end - at, &taps);
        }
        map
    }

    /// The same map for vectors of `lanes`, if each input and output is `inner` adjacent elements.
    pub(super) fn terms(&self, inner: usize, lanes: usize, fill: f32) -> Terms {
        let mut all =
            Terms { lens: [self.input * inner, self.output() * inner], ..Terms::default() };
        let mut wanted = Vec::new();
        for elements in blocks(0..self.output() * inner, lanes) {
            let mut start = [fill; LINE];
            for (lane, element) in elements.enumerate() {
                for tap in self.taps_of(element / inner) {
                    wanted.push((tap.source * inner + element % inner, lane, tap.weight));
                    start[lane] = -0.0;
                }
            }
            // Each term starts at the lowest input that is still wanted, and serves each lane once.
            wanted.sort_by_key(|&(source, lane, _)| (source, lane));
            let earlier = all.terms.len();
            while let Some(&(first, ..)) = wanted.first() {
                let mut term = Term { lanes: [0; LINE], weights: [0.0; LINE] };
                wanted.retain(|&(source, lane, weight)| {
                    let fits = source < first + lanes && term.weights[lane] == 0.0;
                    if fits {
                        term.lanes[lane] = (source - first) as u32;
                        term.weights[lane] = weight;
                    }
                    !fits
                });
                all.terms.push(term);
                all.firsts.push(first);
            }
            all.vectors.push((start, earlier..all.terms.len()));
        }
        all
    }

    /// Its spans for some `outputs`, if each input and output is `inner` adjacent elements.
    pub(super) fn spans(&self, outputs: Range<usize>, inner: usize, fill: f32) -> Spans<'_> {
        let first = self.spans.partition_point(|span| span.outputs.end <= outputs.start);
        let end = self.spans.partition_point(|span| span.outputs.start < outputs.end);
        let (list, taps) = (&self.spans[first..end], &self.taps[..]);
        Spans {
            list,
            taps,
            inner,
            inputs: self.input,
            outputs,
            scale: 1.0,
            fill,
            accumulates: false,
        }
    }

    /// Whether each output is a copy of an input, or has no taps.
    pub(super) fn only_picks(&self) -> bool {
        self.max_taps() <= 1 && self.taps.iter().all(|tap| tap.weight == 1.0)
    }

    /// For a map that only picks: runs of some `outputs`, each with its first input if it has any.
    pub(super) fn runs(
        &self,
        outputs: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Option<usize>)> {
        self.spans(outputs.clone(), 1, 0.0).list.iter().map(move |span| {
            let own = overlap(&span.outputs, outputs.clone());
            let first = self.taps[span.taps.clone()]
                .first()
                .map(|tap| tap.source + own.start - span.outputs.start);
            (own, first)
        })
    }

    /// The most taps that an output has.
    pub(super) fn max_taps(&self) -> usize {
        self.spans.iter().map(|span| span.taps.len()).max().unwrap_or(0)
    }
}
