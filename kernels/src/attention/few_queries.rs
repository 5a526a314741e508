//! The forward pass for too few queries to fill the lanes, as in decoding. It is bound by reading the keys
//! and the values, so it copies neither. A task is a split of one head's keys, for all queries that share it.

use super::problem::{Attention, DenseHeads, Inputs, Matrix};
use crate::copy::convert;
use crate::cpu::tuning::{ATTENTION_FEW_QUERIES, ATTENTION_SPLIT_KEYS};
use crate::micro::attention::row::{QueryRow, Rows, Weight};
use crate::micro::copy::{Loop, LoopNest};
use crate::ranges::block;
use crate::{Cpu, Resources, Scratch, ScratchSize, Slice, SliceMut};

/// A split keeps its maximum and its sum before its result.
const WEIGHT_LEN: usize = 2;

impl Matrix<'_> {
    fn copy_row(self, cpu: Cpu, to: &mut [f32]) {
        let columns = Loop { count: to.len(), from: self.strides.column, to: 1 };
        LoopNest::matrix(Loop::ONCE, columns).copy(cpu, self.data, SliceMut::F32(to));
    }
}

impl Attention {
    pub(super) fn has_few_queries(&self) -> bool {
        self.queries <= ATTENTION_FEW_QUERIES
            && self.dropout == 0.0
            && self.key.matrix.column == 1
            && self.value.matrix.column == 1
    }

    fn key_splits(&self) -> usize {
        self.keys.div_ceil(ATTENTION_SPLIT_KEYS)
    }

    fn all_splits_len(&self) -> usize {
        [self.queries, self.key_splits(), WEIGHT_LEN + self.value_depth]
            .into_iter()
            .fold(self.all_heads(), usize::saturating_mul)
    }

    pub(super) fn few_queries_scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_shared::<f32>(self.all_splits_len())
            .and_shared::<f32>(self.value_depth)
            .and_each::<f32>(self.depth)
            .and_each::<f32>(ATTENTION_SPLIT_KEYS)
            .and_each::<f32>(ATTENTION_SPLIT_KEYS)
    }

    pub(super) fn attend_few_queries(
        &self,
        cpu: Cpu,
        inputs: &Inputs<'_>,
        layout: DenseHeads,
        mut dst: SliceMut<'_>,
        log_sum_exp: &mut [f32],
        resources: &mut Resources<'_>,
    ) {
        let resources = &mut resources.reborrow();
        let all = resources.scratch.take::<f32>(self.all_splits_len());
        let result = resources.scratch.take::<f32>(self.value_depth);
        let row_len = WEIGHT_LEN + self.value_depth;
        let task_rows = self.group * self.queries;
        let task_len = task_rows * row_len;
        let bytes = self.few_queries_scratch().per_worker();
        resources.for_each_chunk(
            SliceMut::F32(all),
            task_len,
            self.cycles(),
            bytes,
            &|task, own, scratch| self.attend_split(cpu, inputs, task, own.f32s(), scratch),
        );

        for (key_head, splits) in all.chunks(self.key_splits() * task_len).enumerate() {
            for own in 0..task_rows {
                let splits =
                    splits.chunks(task_len).map(|split| &split[own * row_len..][..row_len]);
                let Weight { maximum, sum } = join(splits, result);
                let row = key_head * task_rows + own;
                let to = dst.reborrow().skip(layout.start(row / self.queries, row % self.queries));
                convert(cpu, Slice::F32(result), to);
                if let Some(log_sum_exp) = log_sum_exp.get_mut(row) {
                    *log_sum_exp = maximum + sum.ln();
                }
            }
        }
    }

    fn attend_split(
        &self,
        cpu: Cpu,
        inputs: &Inputs<'_>,
        task: usize,
        own: &mut [f32],
        mut scratch: Scratch<'_>,
    ) {
        let query = scratch.take::<f32>(self.depth);
        let scores = scratch.take::<f32>(ATTENTION_SPLIT_KEYS);
        let mask = scratch.take::<f32>(ATTENTION_SPLIT_KEYS);
        let split = block(self.keys, ATTENTION_SPLIT_KEYS, task % self.key_splits());
        for (index, own) in own.chunks_mut(WEIGHT_LEN + self.value_depth).enumerate() {
            let head =
                self.head(inputs, task / self.key_splits() * self.group + index / self.queries);
            let row = index % self.queries;
            let keys = self.visible(split.clone(), &(row..row + 1));
            if keys.is_empty() {
                own.fill(0.0);
                own[0] = f32::NEG_INFINITY;
                continue;
            }
            head.query.from(row, 0).copy_row(cpu, query);
            if let Some(whole) = head.mask {
                whole.from(row, keys.start).copy_row(cpu, &mut mask[..keys.len()]);
            }
            let [key_rows, values] = [head.key, head.value]
                .map(|all| Rows { data: all.from(keys.start, 0).data, pitch: all.strides.row });
            let (weight, result) = own.split_at_mut(WEIGHT_LEN);
            let Weight { maximum, sum } =
                (cpu.typed_passes(inputs.key.dtype()).attend_row)(QueryRow {
                    query,
                    keys: key_rows,
                    values,
                    scale: self.scale,
                    mask: head.mask_of(&mask[..keys.len()]),
                    scores: &mut scores[..keys.len()],
                    result,
                });
            weight.copy_from_slice(&[maximum, sum]);
        }
    }
}

/// Stores in `result` the weighted mean of what the `splits` have found for one query.
fn join<'a>(splits: impl Iterator<Item = &'a [f32]> + Clone, result: &mut [f32]) -> Weight {
    let maximum = splits.clone().map(|split| split[0]).fold(f32::NEG_INFINITY, f32::max);
    let share = |split: &[f32]| if split[0] == maximum { 1.0 } else { (split[0] - maximum).exp() };
    let sum: f32 = splits.clone().map(|split| split[1] * share(split)).sum();
    result.fill(0.0);
    if sum != 0.0 {
        for split in splits {
            let factor = share(split) / sum;
            result
                .iter_mut()
                .zip(&split[WEIGHT_LEN..])
                .for_each(|(total, term)| *total += factor * term);
        }
    }
    Weight { maximum, sum }
}
