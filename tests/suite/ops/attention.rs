use anydnn::Isa;
use anydnn::memory::{DType, MemoryDesc, View};
use anydnn::primitive::{Attention, Backward, Causal, OpPlan};
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_gradients, dot, run, tolerance, widened};
use crate::common::{Guarded, cases, desc, indices, isas, values};
use crate::strategies::dtype;
use crate::threads::assert_same_bits;

#[derive(Clone, Debug)]
struct Case {
    /// Of the scores: the batch, the heads, the queries and the keys.
    dims: [usize; 4],
    group: usize,
    /// Of the keys, and of the values.
    depths: [usize; 2],
    causal: Option<Causal>,
    /// Its type, its layout, and a bit for each axis that it has.
    mask: Option<(DType, &'static str, usize)>,
    dtype: DType,
    /// Of the queries, the keys, the values and the results.
    tags: [&'static str; 4],
}

impl Case {
    fn plain(dims: [usize; 4], depth: usize) -> Case {
        let (dtype, tags) = (DType::F32, ["abcd"; 4]);
        Case { dims, group: 1, depths: [depth; 2], causal: None, mask: None, dtype, tags }
    }

    fn inputs(&self) -> [(Guarded, Vec<f32>); 3] {
        let ([batch, heads, queries, keys], [depth, value_depth]) = (self.dims, self.depths);
        let shared = heads / self.group;
        let dims = [[heads, queries, depth], [shared, keys, depth], [shared, keys, value_depth]];
        [0, 1, 2].map(|at| {
            let dims = [&[batch], &dims[at][..]].concat();
            Guarded::random(&MemoryDesc::new(dims, self.dtype, self.tags[at]).unwrap(), at as u64)
        })
    }

    /// The results, given what is added to each score.
    fn reference(&self, [query, key, value]: &[Vec<f64>; 3], bias: &[f64]) -> Vec<f64> {
        let ([.., queries, keys], [depth, value_depth]) = (self.dims, self.depths);
        let mut results = Vec::new();
        for (row, query) in query.chunks(depth).enumerate() {
            let first = row / queries / self.group * keys;
            let score = |at: usize| {
                dot(query, &key[(first + at) * depth..][..depth]) + bias[row * keys + at]
            };
            let weights = Vec::from_iter((0..keys).map(|at| score(at).exp()));
            let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            results.extend((0..value_depth).map(|column| {
                let term = |at: usize| weights[at] * value[(first + at) * value_depth + column];
                (0..keys).map(term).sum::<f64>() / total
            }));
        }
        results
    }

    /// Checks both passes, and gives all their results.
    fn check(&self, isa: Isa) -> Vec<f32> {
        let inputs = self.inputs();
        let [query, key, value] = inputs.each_ref().map(|input| &input.0.desc);
        let problem = Attention::new(query, key, value).scale(1.0);
        let mut problem = self.causal.into_iter().fold(problem, Attention::causal);

        let (mask_dtype, tag, axes) = self.mask.unwrap_or((DType::F32, "abcd", 0));
        let mask_dims =
            [0, 1, 2, 3].map(|axis| if axes >> axis & 1 == 1 { self.dims[axis] } else { 1 });
        let hides =
            |term: f32| if term < -0.4 && self.mask.is_some() { f32::NEG_INFINITY } else { term };
        let terms = Vec::from_iter(values(mask_dims.iter().product(), 5).into_iter().map(hides));
        let sees = Vec::from_iter(terms.iter().map(|term| term.is_finite()));
        let bools = MemoryDesc::row_major(mask_dims, DType::Bool).unwrap();
        let floats = (mask_dtype != DType::Bool)
            .then(|| Guarded::new(&MemoryDesc::new(mask_dims, mask_dtype, tag).unwrap(), &terms));
        let mask = self.mask.map(|_| {
            floats.as_ref().map_or(View::from_bools(&bools, &sees).unwrap(), Guarded::view)
        });
        if let Some(mask) = mask {
            problem = problem.mask(mask.desc());
        }
        let bias = Vec::from_iter(indices(&self.dims).map(|at| {
            let term = terms[(0..4)
                .fold(0, |place, axis| place * mask_dims[axis] + at[axis] % mask_dims[axis])];
            let is_later = match self.causal {
                Some(Causal::UpperLeft) => at[3] > at[2],
                Some(_) => at[3] + self.dims[2] > at[2] + self.dims[3],
                None => false,
            };
            match is_later || term.is_infinite() {
                true => f64::NEG_INFINITY,
                false => f64::from(term) * f64::from(floats.is_some()),
            }
        }));

        let views = inputs.each_ref().map(|input| input.0.view());
        let exact = inputs.each_ref().map(|input| widened(&input.1));
        let forward = problem.forward().dst(self.tags[3]).max_isa(isa).plan().unwrap();
        let [mut dst, mut sums] =
            [forward.dst_desc(), forward.log_sum_exp_desc()].map(Guarded::poisoned);
        run!(forward(views, [mask, None], dst.view_mut(), Some(sums.view_mut())));
        dst.assert_near(&self.reference(&exact, &bias), 1e-5, forward.info());

        let backward = problem.backward().dst(&dst.desc).max_isa(isa).plan().unwrap();
        let (diff_dst, seed) = Guarded::random(&dst.desc, 7);
        let mut gradients = diff_descs(&backward).map(Guarded::poisoned);
        let outputs = gradients.each_mut().map(Guarded::view_mut);
        run!(backward(views, [mask, None], [dst.view(), sums.view()], diff_dst.view(), outputs));
        let loss = |inputs: &_| dot(&self.reference(inputs, &bias), &widened(&seed));
        assert_gradients(loss, &exact, gradients.each_ref().map(Some), 2.0 * tolerance(self.dtype));
        gradients.iter().chain([&dst]).flat_map(Guarded::values).collect()
    }
}

fn case() -> impl Strategy<Value = Case> {
    let len = || prop_oneof![3 => 0..=5usize, 3 => 6..=70usize, 1 => 120..=280usize];
    let depth = || prop_oneof![1..=20usize, select(&[32, 48, 64, 70][..])];
    let tag = || select(&["abcd", "abcd", "acbd", "cabd", "abdc", "abCd4c"][..]);
    let mask = (select(&[DType::F32, DType::Bf16, DType::Bool][..]), tag(), 0..16usize);
    let causal = select(&[None, Some(Causal::UpperLeft), Some(Causal::LowerRight)][..]);
    let sizes = ([1..=2usize, 1..=2, 1..=3], [len(), len()], [depth(), depth()]);
    (sizes, causal, prop::option::of(mask), dtype(), [tag(), tag(), tag(), tag()])
        .prop_map(
            |(([batch, heads, group], [queries, keys], depths), causal, mask, dtype, tags)| Case {
                dims: [batch, heads * group, queries, keys],
                group,
                depths,
                causal,
                mask,
                dtype,
                tags,
            },
        )
        .prop_filter("small", |case| case.dims.iter().product::<usize>() < 40_000)
}

fn diff_descs(plan: &OpPlan<Attention, Backward>) -> [&MemoryDesc; 3] {
    [plan.diff_src_desc(), plan.diff_key_desc(), plan.diff_value_desc()]
}

proptest! {
    #![proptest_config(cases(120))]

    #[test]
    fn attention(case in case()) {
        isas().into_iter().for_each(|isa| drop(case.check(isa)));
    }
}

#[test]
fn large_attention_gives_the_same_bits() {
    let isa = *isas().last().unwrap();
    for case in [
        Case { causal: Some(Causal::UpperLeft), ..Case::plain([1, 1, 530, 530], 4) },
        Case { group: 2, ..Case::plain([1, 4, 70, 150], 16) },
        Case { group: 2, ..Case::plain([1, 2, 1, 4500], 24) },
    ] {
        assert_same_bits(|| case.check(isa));
    }
}

#[test]
fn both_passes_drop_the_same_share() {
    // With the identity as the values and as the gradient, both passes give the probabilities.
    const KEYS: usize = 150;
    for (isa, queries) in isas().into_iter().flat_map(|isa| [2, KEYS].map(|len| (isa, len))) {
        let eye = |rows| {
            let ones = (0..rows * KEYS).map(|at| f32::from(at / KEYS == at % KEYS));
            Guarded::new(&desc(&[rows, KEYS], "ab"), &Vec::from_iter(ones))
        };
        let zeros = |rows| Guarded::new(&desc(&[rows, 1], "ab"), &vec![0.0; rows]);
        let (inputs, diff_dst) = ([zeros(queries), zeros(KEYS), eye(KEYS)], eye(queries));
        let problem =
            Attention::new(&inputs[0].desc, &inputs[1].desc, &inputs[2].desc).dropout(0.25);
        let (views, scalar) =
            (inputs.each_ref().map(Guarded::view), MemoryDesc::row_major([], DType::I64).unwrap());
        let kept = |seed: i64| {
            let seed = [seed];
            let extras = [None, Some(View::from_integers(&scalar, &seed).unwrap())];
            let (forward, backward) = (
                problem.forward().max_isa(isa).plan().unwrap(),
                problem.backward().max_isa(isa).plan().unwrap(),
            );
            let [mut dst, mut sums] =
                [forward.dst_desc(), forward.log_sum_exp_desc()].map(Guarded::poisoned);
            run!(forward(views, extras, dst.view_mut(), Some(sums.view_mut())));
            let mut gradients = diff_descs(&backward).map(Guarded::poisoned);
            let outputs = gradients.each_mut().map(Guarded::view_mut);
            run!(backward(views, extras, [dst.view(), sums.view()], diff_dst.view(), outputs));

            let kept = Vec::from_iter(dst.values().iter().map(|&weight| weight != 0.0));
            let weight = |at: usize| f64::from(kept.get(at) == Some(&true)) / 0.75 / KEYS as f64;
            dst.assert_near(&Vec::from_iter((0..kept.len()).map(weight)), 1e-7, &isa);
            let transposed = indices(&[KEYS, KEYS]).map(|at| weight(at[1] * KEYS + at[0]));
            gradients[2].assert_near(&Vec::from_iter(transposed), 1e-7, &isa);
            kept
        };
        let (first, second) = (kept(1), kept(2));
        let share = first.iter().filter(|&&kept| kept).count() as f64 / first.len() as f64;
        assert!((share - 0.75).abs() < 1.5 / (first.len() as f64).sqrt(), "{share}");
        assert!(first != second && first[..KEYS] != first[KEYS..2 * KEYS]);
    }
}

#[test]
fn large_scores_neither_overflow_nor_hide_later_ones() {
    for (isa, queries) in isas().into_iter().flat_map(|isa| [1, 20].map(|len| (isa, len))) {
        let column = |values: Vec<f32>| Guarded::new(&desc(&[values.len(), 1], "ab"), &values);
        let ramp = || Vec::from_iter((0..300).map(|at| at as f32));
        for (query, expected) in [(1e4, 299.0), (-1e4, 0.0)] {
            let inputs = [vec![query; queries], ramp(), ramp()].map(column);
            let problem = Attention::new(&inputs[0].desc, &inputs[1].desc, &inputs[2].desc);
            let plan = problem.forward().max_isa(isa).plan().unwrap();
            let mut dst = Guarded::poisoned(plan.dst_desc());
            run!(plan(inputs.each_ref().map(Guarded::view), [None; 2], dst.view_mut(), None));
            dst.assert_near(&vec![expected; queries], 1e-6, &isa);
        }
    }
}

#[test]
fn scratch_is_linear_in_the_length() {
    let bytes = |len: usize| {
        let heads = desc(&[1, 4, len, 64], "abcd");
        let problem = Attention::new(&heads, &heads, &heads);
        let forward = problem.forward().plan().unwrap().info().scratch_bytes();
        forward + problem.backward().plan().unwrap().info().scratch_bytes()
    };
    assert!(bytes(1 << 16) <= 17 * bytes(1 << 12));
}

#[test]
fn a_mask_of_integers_is_refused() {
    let heads = desc(&[1, 2, 8, 4], "abcd");
    for dtype in [DType::U8, DType::I8, DType::I32, DType::I64] {
        let mask = MemoryDesc::row_major([8, 8], dtype).unwrap();
        let refusal = Attention::new(&heads, &heads, &heads).mask(&mask).forward().plan();
        assert_eq!(refusal.unwrap_err().kind(), anydnn::ErrorKind::TypeMismatch, "{dtype}");
    }
}
