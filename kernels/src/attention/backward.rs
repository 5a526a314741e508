//! The backward pass. It computes the probabilities again, from each query's log-sum-exp.
//!
//! ```text
//! for each head of the keys, for each split of its queries:                  a task
//!     for each block of those queries:
//!         pack the queries and their results' gradients, as they are and transposed
//!         for each block of keys that they see:
//!             Pᵀ from K Qᵀ;  dSᵀ from that and V dOᵀ
//!             dV += Pᵀ dO;  dK += dSᵀ Q;  dQᵀ += Kᵀ dSᵀ
//! add up the splits' dK and dV
//! ```

use std::ops::Range;

use super::blocks::{Announce, KeyRows, Masker, SCORE_PANEL, multiply, transpose};
use super::lookahead::Lookahead;
use super::problem::{Attention, DenseHeads, Head, HeadOrder, HeadStrides, Inputs, Matrix};
use crate::cpu::tuning::{self, ATTENTION_BACKWARD_QUERY_BLOCK, ATTENTION_KEY_BLOCK};
use crate::gemm::{BPanels, CStrip, Prefetch, Product, Segments, pack_panels};
use crate::micro::attention::panel::{Known, Line};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::gemm::Segment;
use crate::ranges::{block, blocks, shifted};
use crate::reduce::add_rows;
use crate::runtime::SharedOutput;
use crate::{Cpu, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

const QUERY_BLOCK: usize = ATTENTION_BACKWARD_QUERY_BLOCK;
const PANELS: usize = QUERY_BLOCK / LINE;

/// What the backward pass reads.
#[derive(Clone, Copy, Debug)]
pub struct BackwardInputs<'a> {
    /// Those of the forward pass.
    pub inputs: Inputs<'a>,
    /// Its result.
    pub dst: Slice<'a>,
    /// That's gradient.
    pub diff_dst: Slice<'a>,
    /// The layout of both.
    pub dst_strides: &'a HeadStrides,
    /// The other result of the forward pass.
    pub log_sum_exp: &'a [f32],
}

impl<'a> BackwardInputs<'a> {
    /// A head's results, and their gradients.
    fn results_of(&self, problem: &Attention, head: &Head<'_>) -> [Matrix<'a>; 2] {
        let heads = problem.key_heads * problem.group;
        [self.dst, self.diff_dst]
            .map(|data| problem.matrix(data, self.dst_strides, heads, head.number))
    }
}

/// What it writes, each with its layout.
#[derive(Debug)]
pub struct InputGradients<'a> {
    /// That of Q.
    pub query: (SliceMut<'a>, HeadOrder),
    /// That of K.
    pub key: (SliceMut<'a>, HeadOrder),
    /// That of V.
    pub value: (SliceMut<'a>, HeadOrder),
}

/// An output that tasks share.
struct Gradient<'a> {
    data: SharedOutput<'a>,
    layout: DenseHeads,
}

impl Gradient<'_> {
    /// Stores dense f32 `sums` as some `rows` of a head.
    ///
    /// # Safety
    /// Nothing else may access those rows.
    unsafe fn store(&self, cpu: Cpu, sums: &[f32], head: usize, rows: Range<usize>) {
        let columns = self.layout.columns;
        let nest = LoopNest::matrix(
            Loop { count: rows.len(), from: columns, to: self.layout.pitch() },
            Loop::adjacent(columns),
        );
        // SAFETY: the caller's promise.
        unsafe {
            nest.copy_to_shared(
                cpu,
                Slice::F32(sums),
                &self.data,
                self.layout.start(head, rows.start),
            )
        };
    }
}

/// A block of queries, or of their results' gradients, as the B of both products that it enters.
struct QueryRows<'a> {
    cpu: Cpu,
    columns: usize,
    transposed: &'a mut [f32],
    panels: &'a mut [f32],
}

impl<'a> QueryRows<'a> {
    fn len(columns: usize) -> usize {
        QUERY_BLOCK.saturating_mul(columns.next_multiple_of(LINE))
    }

    fn scratch(columns: usize) -> ScratchSize {
        ScratchSize::default()
            .and_each::<f32>(Self::len(columns))
            .and_each::<f32>(Self::len(columns))
    }

    fn new(cpu: Cpu, columns: usize, scratch: &mut Scratch<'a>) -> Self {
        let len = Self::len(columns);
        QueryRows { cpu, columns, transposed: scratch.take(len), panels: scratch.take(len) }
    }

    fn load(&mut self, matrix: Matrix<'_>, queries: &Range<usize>) {
        transpose(self.cpu, matrix, queries, self.columns, self.transposed);
        let from = matrix.from(queries.start, 0).data;
        pack_panels(self.cpu, from, matrix.strides, [queries.len(), self.columns], self.panels);
    }

    /// Adds panels of `scores` times these rows to the `sums` of some `keys`.
    fn add_to_keys(
        &self,
        scores: &[f32],
        queries: usize,
        keys: &Range<usize>,
        sums: &mut [f32],
        ahead: &mut Lookahead,
    ) {
        let list: [Segment; PANELS] = std::array::from_fn(|panel| Segment {
            a: panel * SCORE_PANEL,
            b: panel * LINE * LINE,
            len: block(queries, LINE, panel).len(),
        });
        let segments = Segments::new(&list[..queries.div_ceil(LINE)], 1, LINE);
        let b = BPanels::ungrouped(Slice::F32(self.panels), queries * LINE);
        let data = &mut sums[keys.start * self.columns..];
        let c = CStrip { data, pitch: self.columns, panel_stride: LINE, group_stride: 0 };
        let product = Product::new(self.cpu, b, segments, self.columns, Prefetch::Nothing);
        multiply(&product, scores, [keys.len(), LINE], c, true, ahead);
    }
}

/// What a thread keeps for its task.
struct Worker<'a> {
    cpu: Cpu,
    problem: &'a Attention,
    queries: QueryRows<'a>,
    diff_results: QueryRows<'a>,
    /// Transposed. The results pass through here first.
    diff_queries: &'a mut [f32],
    keys: KeyRows<'a>,
    values: KeyRows<'a>,
    scores: &'a mut [f32],
    diff_scores: &'a mut [f32],
    masker: Masker<'a>,
    ahead: Lookahead,
}

impl Attention {
    /// The blocks of all queries that share a head of the keys.
    fn query_blocks(&self) -> usize {
        self.group.saturating_mul(self.queries.div_ceil(QUERY_BLOCK))
    }

    fn query_splits(&self) -> usize {
        let wanted = tuning::ATTENTION_BACKWARD_TASKS / (self.all_heads() / self.group);
        wanted.min(self.query_blocks() / tuning::ATTENTION_SPLIT_QUERY_BLOCKS).max(1)
    }

    /// The sums of one task: dK, and then dV.
    fn key_sums_len(&self) -> usize {
        self.keys.saturating_mul(self.depth + self.value_depth)
    }

    /// The scratch that [`backward`](Self::backward) needs.
    pub fn backward_scratch(&self) -> ScratchSize {
        let size = QueryRows::scratch(self.depth)
            .and(QueryRows::scratch(self.value_depth))
            .and_each::<f32>(QueryRows::len(self.depth.max(self.value_depth)))
            .and(KeyRows::scratch(self.keys, self.depth))
            .and(KeyRows::scratch(self.keys, self.value_depth))
            .and_each::<f32>(PANELS * SCORE_PANEL)
            .and_each::<f32>(PANELS * SCORE_PANEL)
            .and(Masker::scratch());
        match self.query_splits() {
            1 => size.and_each::<f32>(self.key_sums_len()),
            splits => size.and_shared::<f32>(
                self.key_sums_len().saturating_mul(splits * self.all_heads() / self.group),
            ),
        }
    }

    /// Computes `gradients`.
    pub fn backward(
        &self,
        cpu: Cpu,
        inputs: BackwardInputs<'_>,
        gradients: InputGradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.check_sizes();
        let resources = &mut resources.reborrow();
        let of_keys = |(data, order), columns| Gradient {
            data: SharedOutput::new(data),
            layout: DenseHeads { order, heads: self.key_heads, rows: self.keys, columns },
        };
        let diff_key = of_keys(gradients.key, self.depth);
        let diff_value = of_keys(gradients.value, self.value_depth);
        let (data, order) = gradients.query;
        let diff_query =
            Gradient { data: SharedOutput::new(data), layout: self.query_rows(order, self.depth) };

        let all_gradients = [&diff_query, &diff_key, &diff_value];

        let key_heads = self.all_heads() / self.group;
        let splits = self.query_splits();
        let len = self.key_sums_len();
        let values_start = self.keys * self.depth;
        let cycles = self.cycles().saturating_mul(2);
        let bytes = self.backward_scratch().per_worker();
        if splits == 1 {
            let workers = resources.workers_for(cycles);
            return resources.share(workers, key_heads, bytes, &|tasks, mut scratch| {
                let sums = scratch.take::<f32>(len);
                let mut worker = Worker::new(cpu, self, scratch);
                for head in tasks {
                    // SAFETY: each task has a head of the keys, and the queries that share it.
                    unsafe {
                        worker.run(&inputs, head, 0, sums, all_gradients);
                        diff_key.store(cpu, sums, head, 0..self.keys);
                        diff_value.store(cpu, &sums[values_start..], head, 0..self.keys);
                    }
                }
            });
        }

        let all = resources.scratch.take::<f32>(key_heads * splits * len);
        resources.for_each_chunk(SliceMut::F32(all), len, cycles, bytes, &|task, sums, scratch| {
            let mut worker = Worker::new(cpu, self, scratch);
            // SAFETY: each task has its own split of a head's queries.
            unsafe {
                worker.run(&inputs, task / splits, task % splits, sums.f32s(), all_gradients)
            };
        });
        let cycles = all.len() / 4;
        resources.for_each_chunk(SliceMut::F32(all), splits * len, cycles, 0, &|head, sums, _| {
            let (sums, others) = sums.f32s().split_at_mut(len);
            add_rows(cpu, Slice::F32(others), splits - 1, len, sums);
            // SAFETY: each task has a head of its own.
            unsafe {
                diff_key.store(cpu, sums, head, 0..self.keys);
                diff_value.store(cpu, &sums[values_start..], head, 0..self.keys);
            }
        });
    }
}

impl<'a> Worker<'a> {
    fn new(cpu: Cpu, problem: &'a Attention, mut scratch: Scratch<'a>) -> Self {
        let Attention { depth, value_depth, .. } = *problem;
        Worker {
            cpu,
            problem,
            queries: QueryRows::new(cpu, depth, &mut scratch),
            diff_results: QueryRows::new(cpu, value_depth, &mut scratch),
            diff_queries: scratch.take(QueryRows::len(depth.max(value_depth))),
            keys: KeyRows::new(cpu, problem.keys, depth, &mut scratch),
            values: KeyRows::new(cpu, problem.keys, value_depth, &mut scratch),
            scores: scratch.take(PANELS * SCORE_PANEL),
            diff_scores: scratch.take(PANELS * SCORE_PANEL),
            masker: Masker::new(cpu, problem, &mut scratch),
            ahead: Lookahead::default(),
        }
    }

    /// Stores the gradients of a split's queries, and in `sums` their share of the keys' and the values'.
    ///
    /// # Safety
    /// Nothing else may access the rows of those queries in `diff_query`.
    unsafe fn run(
        &mut self,
        inputs: &BackwardInputs<'_>,
        key_head: usize,
        split: usize,
        sums: &mut [f32],
        [diff_query, of_keys @ ..]: [&Gradient<'_>; 3],
    ) {
        let problem = self.problem;
        let per_head = problem.queries.div_ceil(QUERY_BLOCK);
        sums.fill(0.0);
        // Splits take turns, so that a causal mask leaves each as much work.
        let (splits, count) = (problem.query_splits(), problem.query_blocks());
        let work_of = |key_head: usize, index: usize| {
            let head = problem.head(&inputs.inputs, key_head * problem.group + index / per_head);
            (head, block(problem.queries, QUERY_BLOCK, index % per_head))
        };
        for index in (split..count).step_by(splits) {
            let (head, queries) = work_of(key_head, index);
            let Gradient { data, layout } = diff_query;
            self.run_block(inputs, &head, &queries, sums, &|held, ahead| {
                let (next, its_queries) = match index + splits < count {
                    true => work_of(key_head, index + splits),
                    false => work_of((key_head + 1) % (problem.all_heads() / problem.group), split),
                };
                next.will_load(problem, 0, held, ahead);
                for results in inputs.results_of(problem, &next) {
                    ahead.will_read(results, its_queries.clone(), problem.value_depth);
                }
                ahead.will_read(next.query, its_queries, problem.depth);
                if index + splits >= count {
                    for Gradient { data, layout } in of_keys {
                        ahead.will_write(
                            data,
                            *layout,
                            key_head,
                            0..problem.keys.min(2 * ATTENTION_KEY_BLOCK),
                        );
                    }
                }
                ahead.will_write(data, *layout, head.number, queries.clone());
            });
            // SAFETY: the caller's promise.
            unsafe {
                layout.store_transposed(self.cpu, self.diff_queries, data, head.number, queries)
            };
        }
    }

    fn run_block(
        &mut self,
        inputs: &BackwardInputs<'_>,
        head: &Head<'_>,
        queries: &Range<usize>,
        sums: &mut [f32],
        announce: Announce<'_>,
    ) {
        let problem = self.problem;
        let kernels = &self.cpu.f32_passes().attention;
        let count = queries.len();
        let [results, diff_results] = inputs.results_of(problem, head);
        self.queries.load(head.query, queries);
        self.diff_results.load(diff_results, queries);
        transpose(self.cpu, results, queries, problem.value_depth, self.diff_queries);
        let mut dots: [Line; PANELS] = [[0.0; LINE]; PANELS];
        for (panel, dots) in dots[..count.div_ceil(LINE)].iter_mut().enumerate() {
            let own = block(usize::MAX, problem.value_depth * LINE, panel);
            *dots =
                (kernels.dots)(&self.diff_queries[own.clone()], &self.diff_results.transposed[own]);
        }
        let mut log_sum_exp: [Line; PANELS] = [[0.0; LINE]; PANELS];
        log_sum_exp.as_flattened_mut()[..count]
            .copy_from_slice(&inputs.log_sum_exp[shifted(queries, head.number * problem.queries)]);

        let visible = problem.visible(0..problem.keys, queries);
        if visible.is_empty() {
            self.diff_queries.fill(0.0);
        }
        let (diff_keys, diff_values) = sums.split_at_mut(problem.keys * problem.depth);
        for keys in blocks(visible.clone(), ATTENTION_KEY_BLOCK) {
            self.keys.load(head.key_head, head.key, &keys);
            self.values.load(head.key_head, head.value, &keys);
            self.ahead.clear();
            match keys.end < visible.end {
                true => head.will_load(problem, keys.end, &self.keys, &mut self.ahead),
                false => announce(&self.keys, &mut self.ahead),
            }
            self.keys.times(
                keys.len(),
                self.queries.transposed,
                count,
                self.scores,
                &mut self.ahead,
            );
            self.values.times(
                keys.len(),
                self.diff_results.transposed,
                count,
                self.diff_scores,
                &mut self.ahead,
            );
            let panels =
                self.scores.chunks_mut(SCORE_PANEL).zip(self.diff_scores.chunks_mut(SCORE_PANEL));
            for (panel, (lanes, (scores, diff_scores))) in
                blocks(queries.clone(), LINE).zip(panels).enumerate()
            {
                let known = Known { log_sum_exp: &log_sum_exp[panel], dots: &dots[panel] };
                (kernels.backward)(
                    &self.masker.scoring(head, lanes, &keys),
                    scores,
                    diff_scores,
                    known,
                );
            }
            self.diff_results.add_to_keys(self.scores, count, &keys, diff_values, &mut self.ahead);
            self.queries.add_to_keys(self.diff_scores, count, &keys, diff_keys, &mut self.ahead);
            self.keys.transposed_times(
                keys.len(),
                self.diff_scores,
                count,
                self.diff_queries,
                keys.start > 0,
                &mut self.ahead,
            );
        }
    }
}
