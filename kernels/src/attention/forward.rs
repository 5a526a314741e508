//! The forward pass.
//!
//! ```text
//! for each head, for each block of queries:                    a task
//!     transpose the queries
//!     for each block of keys that they see:
//!         copy the keys and the values, unless the thread still has them
//!         for each tile's width of the queries:
//!             Sᵀ = K Qᵀ;  update the softmax;  Oᵀ += Vᵀ Pᵀ
//!     divide by the sums, and transpose back
//! ```

use std::ops::Range;

use super::blocks::{Announce, KeyRows, Masker, SCORE_PANEL, transpose};
use super::lookahead::Lookahead;
use super::problem::{Attention, Head, HeadOrder, Inputs};
use crate::cpu::tuning::{self, ATTENTION_KEY_BLOCK, ATTENTION_QUERY_BLOCK, WIDEST_NR};
use crate::micro::attention::panel::{Line, Running};
use crate::ranges::{block, blocks, even_block, shifted};
use crate::runtime::SharedOutput;
use crate::{Cpu, LINE, Resources, Scratch, ScratchSize, SliceMut};

const PANELS: usize = ATTENTION_QUERY_BLOCK / LINE;

/// What a thread keeps for its task.
struct Worker<'a> {
    cpu: Cpu,
    problem: &'a Attention,
    /// Transposed, as are the results.
    queries: &'a mut [f32],
    results: &'a mut [f32],
    keys: KeyRows<'a>,
    values: KeyRows<'a>,
    scores: &'a mut [f32],
    masker: Masker<'a>,
    ahead: Lookahead,
    /// In the end, the log-sum-exps.
    maxima: [Line; PANELS],
    sums: [Line; PANELS],
}

impl Attention {
    fn max_task_queries(&self) -> usize {
        ATTENTION_QUERY_BLOCK.min(self.queries.next_multiple_of(LINE))
    }

    /// The scratch that [`forward`](Self::forward) needs.
    pub fn forward_scratch(&self) -> ScratchSize {
        if self.has_few_queries() {
            return self.few_queries_scratch();
        }
        ScratchSize::default()
            .and_each::<f32>(self.max_task_queries().saturating_mul(self.depth))
            .and_each::<f32>(self.max_task_queries().saturating_mul(self.value_depth))
            .and(KeyRows::scratch(self.keys, self.depth))
            .and(KeyRows::scratch(self.keys, self.value_depth))
            .and_each::<f32>(WIDEST_NR / LINE * SCORE_PANEL)
            .and(Masker::scratch())
    }

    /// The forward pass's name in logs.
    pub fn name(&self) -> &'static str {
        if self.has_few_queries() { "attention_few_queries" } else { "attention" }
    }

    /// Computes `dst`, and the log-sum-exp of each query's scores unless that slice is empty.
    pub fn forward(
        &self,
        cpu: Cpu,
        inputs: Inputs<'_>,
        order: HeadOrder,
        dst: SliceMut<'_>,
        log_sum_exp: &mut [f32],
        resources: &mut Resources<'_>,
    ) {
        self.check_sizes();
        let layout = self.query_rows(order, self.value_depth);
        if self.has_few_queries() {
            return self.attend_few_queries(cpu, &inputs, layout, dst, log_sum_exp, resources);
        }
        let dst = SharedOutput::new(dst);
        let log_sum_exp =
            (!log_sum_exp.is_empty()).then(|| SharedOutput::new(SliceMut::F32(log_sum_exp)));
        let workers = resources.workers_for(self.cycles());
        // Each query is computed alike in any block, so the threads may decide the blocks.
        let wanted = if workers > 1 { workers * tuning::TASKS_PER_WORKER } else { 1 };
        let even_share = self.queries.div_ceil(wanted.div_ceil(self.all_heads()));
        let size = even_block(self.queries, even_share.min(ATTENTION_QUERY_BLOCK), WIDEST_NR);
        let per_head = self.queries.div_ceil(size);
        let bytes = self.forward_scratch().per_worker();
        let count = self.all_heads() * per_head;
        // Under a causal mask the last queries take longest, so they go first.
        let work_of = |task: usize| {
            (
                self.head(&inputs, task / per_head),
                block(self.queries, size, per_head - 1 - task % per_head),
            )
        };
        resources.share(workers, count, bytes, &|tasks, scratch| {
            let mut worker = Worker::new(cpu, self, scratch);
            for task in tasks {
                let (head, queries) = work_of(task);
                worker.attend(&head, &queries, &|held, ahead| {
                    let (next, its_queries) = work_of((task + 1) % count);
                    next.will_load(self, 0, held, ahead);
                    ahead.will_read(next.query, its_queries, self.depth);
                    ahead.will_write(&dst, layout, head.number, queries.clone());
                });
                // SAFETY: each task has its own queries of a head.
                unsafe {
                    layout.store_transposed(
                        cpu,
                        worker.results,
                        &dst,
                        head.number,
                        queries.clone(),
                    );
                    if let Some(all) = &log_sum_exp {
                        all.typed_part::<f32>(shifted(&queries, head.number * self.queries))
                            .copy_from_slice(&worker.maxima.as_flattened()[..queries.len()]);
                    }
                }
            }
        });
    }
}

impl<'a> Worker<'a> {
    fn new(cpu: Cpu, problem: &'a Attention, mut scratch: Scratch<'a>) -> Self {
        Worker {
            cpu,
            problem,
            queries: scratch.take(problem.max_task_queries() * problem.depth),
            results: scratch.take(problem.max_task_queries() * problem.value_depth),
            keys: KeyRows::new(cpu, problem.keys, problem.depth, &mut scratch),
            values: KeyRows::new(cpu, problem.keys, problem.value_depth, &mut scratch),
            scores: scratch.take(WIDEST_NR / LINE * SCORE_PANEL),
            masker: Masker::new(cpu, problem, &mut scratch),
            ahead: Lookahead::default(),
            maxima: [[0.0; LINE]; PANELS],
            sums: [[0.0; LINE]; PANELS],
        }
    }

    fn attend(&mut self, head: &Head<'_>, queries: &Range<usize>, announce: Announce<'_>) {
        let Attention { depth, value_depth, .. } = *self.problem;
        let panels = queries.len().div_ceil(LINE);
        transpose(self.cpu, head.query, queries, depth, self.queries);
        self.maxima[..panels].fill([f32::NEG_INFINITY; LINE]);
        self.sums[..panels].fill([0.0; LINE]);
        for own in blocks(0..queries.len(), WIDEST_NR) {
            if self.problem.visible(0..1, &shifted(&own, queries.start)).is_empty() {
                self.results[own.start * value_depth..own.end.next_multiple_of(LINE) * value_depth]
                    .fill(0.0);
            }
        }
        let visible = self.problem.visible(0..self.problem.keys, queries);
        for keys in blocks(visible.clone(), ATTENTION_KEY_BLOCK) {
            self.keys.load(head.key_head, head.key, &keys);
            self.values.load(head.key_head, head.value, &keys);
            self.ahead.clear();
            match keys.end < visible.end {
                true => head.will_load(self.problem, keys.end, &self.keys, &mut self.ahead),
                false => announce(&self.keys, &mut self.ahead),
            }
            for own in blocks(0..queries.len(), WIDEST_NR) {
                let keys = self.problem.visible(keys.clone(), &shifted(&own, queries.start));
                if !keys.is_empty() {
                    self.add_keys(head, queries.start, own, keys);
                }
            }
        }
        for (panel, results) in self.results.chunks_mut(value_depth * LINE).take(panels).enumerate()
        {
            let running =
                Running { maxima: &mut self.maxima[panel], sums: &mut self.sums[panel], results };
            (self.cpu.f32_passes().attention.normalize)(running);
        }
    }

    /// Takes in the `keys` that are loaded, for the task's `own` queries, which are counted from `first_query`.
    fn add_keys(
        &mut self,
        head: &Head<'_>,
        first_query: usize,
        own: Range<usize>,
        keys: Range<usize>,
    ) {
        let Attention { depth, value_depth, .. } = *self.problem;
        let has_results = keys.start > 0;
        self.keys.times(
            keys.len(),
            &self.queries[own.start * depth..],
            own.len(),
            self.scores,
            &mut self.ahead,
        );
        for (lanes, scores) in blocks(own.clone(), LINE).zip(self.scores.chunks_mut(SCORE_PANEL)) {
            self.ahead.advance();
            let scoring = self.masker.scoring(head, shifted(&lanes, first_query), &keys);
            let results = &mut self.results[lanes.start * value_depth..];
            let running = Running {
                maxima: &mut self.maxima[lanes.start / LINE],
                sums: &mut self.sums[lanes.start / LINE],
                results: &mut results[..if has_results { value_depth * LINE } else { 0 }],
            };
            (self.cpu.f32_passes().attention.forward)(&scoring, scores, running);
        }
        let results = &mut self.results[own.start * value_depth..];
        self.values.transposed_times(
            keys.len(),
            self.scores,
            own.len(),
            results,
            has_results,
            &mut self.ahead,
        );
    }
}
