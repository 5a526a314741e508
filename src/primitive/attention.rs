//! Scaled dot-product attention.

use anydnn_kernels::attention::{
    self as kernels, BackwardInputs, HeadOrder, HeadStrides, InputGradients, Inputs,
};
use anydnn_kernels::gemm::Strides;
use anydnn_kernels::{ScratchSize, Slice, copy};

use super::bits::ByBits;
use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::error::{Result, ensure};
use crate::memory::{AsWritten, DType, MemoryDesc, View, ViewMut};

/// Which keys a query may see. The two are the same if there are as many queries as keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Causal {
    /// Query `i` sees the keys up to `i`, as with PyTorch's `is_causal`.
    UpperLeft,
    /// The last query sees all keys, and each earlier one a key less. That suits keys from a cache.
    LowerRight,
}

impl Causal {
    /// Query `i` sees the keys up to `i` plus this.
    pub(crate) fn diagonal(self, queries: usize, keys: usize) -> isize {
        match self {
            Causal::UpperLeft => 0,
            Causal::LowerRight => keys as isize - queries as isize,
        }
    }
}

/// `softmax(scale Q Kᵀ + mask) V`, without storing the scores.
///
/// Queries are `[…, heads, L, E]`, keys `[…, key heads, S, E]` and values `[…, key heads, S, Ev]`, all of one
/// type and with any strides. Adjacent heads of the queries share a head of the keys, if those are fewer. The
/// result is `[…, heads, L, Ev]`. If a query's heads are side by side in memory, so are its results.
/// A query that sees no key gets zeros.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
/// use anydnn::primitive::{Attention, Causal};
///
/// let desc = MemoryDesc::row_major([2, 1], DType::F32)?;
/// let (zeros, values) = (Buffer::zeros(&desc)?, Buffer::from_values(&desc, &[2.0, 4.0])?);
/// let inputs = [zeros.view(), zeros.view(), values.view()];
/// let attention = Attention::new(&desc, &desc, &desc).causal(Causal::UpperLeft);
/// let plan = attention.forward().plan()?;
/// let (mut dst, mut sums) = (Buffer::zeros(plan.dst_desc())?, Buffer::zeros(plan.log_sum_exp_desc())?);
/// plan.execute(inputs, [None, None], dst.view_mut(), Some(sums.view_mut()))?;
/// assert_eq!(dst.to_values()?, [2.0, 3.0]);
///
/// let mut gradients = [zeros.clone(), zeros.clone(), zeros.clone()];
/// let outputs = gradients.each_mut().map(Buffer::view_mut);
/// attention.backward().plan()?.execute(inputs, [None, None], [dst.view(), sums.view()], values.view(), outputs)?;
/// assert!((gradients[2].view().get([0, 0])? - 4.0).abs() < 1e-5);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Attention {
    inputs: Box<[AsWritten; 3]>,
    mask: Option<Box<AsWritten>>,
    causal: Option<Causal>,
    scale: Option<ByBits<f32>>,
    dropout: ByBits<f32>,
}

impl Attention {
    /// Attention with no mask and no dropout.
    pub fn new(query: &MemoryDesc, key: &MemoryDesc, value: &MemoryDesc) -> Attention {
        let inputs = Box::new([query, key, value].map(AsWritten::from));
        Attention { inputs, mask: None, causal: None, scale: None, dropout: ByBits(0.0) }
    }

    /// A mask that broadcasts to `[…, heads, L, S]`. Floating-point values are added to the scores, and of
    /// booleans, false hides a key.
    pub fn mask(self, mask: &MemoryDesc) -> Attention {
        Attention { mask: Some(Box::new(mask.into())), ..self }
    }

    /// Hides later keys, as well as what a mask hides, and skips their work.
    pub fn causal(self, causal: Causal) -> Attention {
        Attention { causal: Some(causal), ..self }
    }

    /// The factor of the products. The default is `1 / sqrt(E)`.
    pub fn scale(self, scale: f32) -> Attention {
        Attention { scale: Some(ByBits(scale)), ..self }
    }

    /// Drops each probability with this one. Both passes then take the same seed, which is an i64 scalar.
    pub fn dropout(self, probability: f32) -> Attention {
        Attention { dropout: ByBits(probability), ..self }
    }

    /// Checks the problem, and gives the dims of the scores.
    pub(crate) fn score_dims(&self) -> Result<Vec<usize>> {
        let [query, key, value] = self.inputs.each_ref().map(|desc| desc.dims());
        let rank = query.len();
        let batch = rank.saturating_sub(3);
        let has_heads_of = |key: &[usize]| rank == 2 || query[batch].is_multiple_of(key[batch]);
        ensure!(
            rank >= 2
                && key.len() == rank
                && value.len() == rank
                && query[..batch] == key[..batch]
                && has_heads_of(key)
                && key[..rank - 1] == value[..rank - 1]
                && query[rank - 1] == key[rank - 1]
                && query[rank - 1] > 0
                && value[rank - 1] > 0,
            ShapeMismatch,
            "operands",
            "queries […, heads, L, E], keys […, a divisor of the heads, S, E] and values […, that, S, Ev]",
            "{query:?}, {key:?} and {value:?}"
        );
        let [a, b, c] = self.inputs.each_ref().map(|desc| desc.dtype());
        ensure!(a == b && b == c, TypeMismatch, "operands", "one type", "{a}, {b} and {c}");
        let ByBits(dropout) = self.dropout;
        ensure!((0.0..=1.0).contains(&dropout), InvalidArgument, "dropout", "0 to 1", "{dropout}");
        let dims = [&query[..rank - 1], &[key[rank - 2]]].concat();
        if let Some(mask) = &self.mask {
            let mask: &MemoryDesc = mask;
            ensure!(
                mask.broadcasts_to(&dims),
                ShapeMismatch,
                "mask",
                "dims that broadcast to {dims:?}",
                "{mask}"
            );
            ensure!(
                mask.dtype().is_float() || mask.dtype() == DType::Bool,
                TypeMismatch,
                "mask",
                "booleans or floating-point values",
                "{mask}"
            );
        }
        Ok(dims)
    }

    /// Declares the inputs that both passes begin with.
    fn kernel(&self, planner: &mut Planner<'_>) -> Result<kernels::Attention> {
        let scores = self.score_dims()?;
        let mut declare = |name, given: &MemoryDesc| {
            let native = given.unblocked()?;
            planner.input(name, given, &native).map(|_| head_strides(&native))
        };
        let [query, key, value] = &*self.inputs;
        let strides = [declare("query", query)?, declare("key", key)?, declare("value", value)?];
        let mut mask = None;
        match self.mask.as_deref() {
            Some(given) => {
                let native = given.unblocked()?;
                planner.input_of_any_type("mask", given, &native)?;
                mask = Some(head_strides(&native.broadcast(&scores)?));
            }
            None => planner.absent_input("mask"),
        }
        let ByBits(dropout) = self.dropout;
        if dropout > 0.0 {
            let seed = MemoryDesc::row_major([], DType::I64)?;
            planner.input_of_any_type("seed", &seed, &seed)?;
        } else {
            planner.absent_input("seed");
        }

        let [heads, queries, depth] = last_three(query.dims(), 1);
        let [key_heads, keys, value_depth] = last_three(value.dims(), 1);
        let [query, key, value] = strides;
        Ok(kernels::Attention {
            batch: scores[..scores.len().saturating_sub(3)].into(),
            key_heads,
            group: heads / key_heads.max(1),
            queries,
            keys,
            depth,
            value_depth,
            scale: self.scale.map_or((depth as f32).sqrt().recip(), |ByBits(scale)| scale),
            diagonal: self.causal.map(|causal| causal.diagonal(queries, keys)),
            dropout,
            query,
            key,
            value,
            mask,
        })
    }
}

/// Those of the heads, the rows and the columns. A matrix has no heads, so `absent` stands in.
fn last_three(values: &[usize], absent: usize) -> [usize; 3] {
    match *values {
        [.., heads, rows, columns] => [heads, rows, columns],
        _ => [absent, values[0], values[1]],
    }
}

fn head_strides(desc: &MemoryDesc) -> HeadStrides {
    let [head, row, column] = last_three(desc.strides(), 0);
    let batch = desc.strides()[..desc.rank().saturating_sub(3)].into();
    HeadStrides { batch, head, matrix: Strides { row, column } }
}

/// The dense layout of `dims` and `dtype` whose heads lie as those of `like` do.
fn dense_like(like: &MemoryDesc, dims: &[usize], dtype: DType) -> Result<(MemoryDesc, HeadOrder)> {
    let [head, row, _] = last_three(like.strides(), 0);
    let mut order = Vec::from_iter(0..dims.len());
    let is_joined = (1..row).contains(&head);
    if is_joined {
        order.swap(dims.len() - 3, dims.len() - 2);
    }
    let desc = MemoryDesc::ordered(dims, dtype, order.into_iter(), &[])?;
    Ok((desc, if is_joined { HeadOrder::Joined } else { HeadOrder::Apart }))
}

fn inputs_of<'a>([query, key, value, mask, seed]: [Slice<'a>; 5]) -> Inputs<'a> {
    let seed = if seed.is_empty() { 0 } else { seed.i64s()[0] as u64 };
    Inputs { query, key, value, mask, seed }
}

operation!(Attention);

impl Primitive for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let kernel = self.kernel(&mut planner)?;
        let query = &self.inputs[0];
        let rows = &query.dims()[..query.rank() - 1];
        let sums = MemoryDesc::row_major(rows, DType::F32)?;
        let dims = [rows, &[kernel.value_depth]].concat();
        let dst = planner.resolve_dst(&dense_like(query, &dims, query.dtype())?.0)?;
        let is_empty = rows.contains(&0) || kernel.keys == 0;

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            let (native, order) = dense_like(&dst, &dims, dst.dtype())?;
            planner.output("dst", &dst, &native)?;
            planner.output("log_sum_exp", &sums, &sums)?.optional();
            planner.info.kernel = kernel.name();
            let scratch = if is_empty { ScratchSize::default() } else { kernel.forward_scratch() };
            return Ok(planner.finish(scratch, move |inputs, [dst, sums], resources| {
                if is_empty {
                    copy::fill(cpu, 0.0, dst);
                    return copy::fill(cpu, f32::NEG_INFINITY, sums);
                }
                kernel.forward(cpu, inputs_of(inputs), order, dst, sums.f32s(), resources)
            }));
        }

        let native = dst.unblocked()?;
        planner.input("dst", &dst, &native)?;
        planner.input("log_sum_exp", &sums, &sums)?;
        planner.input("diff_dst", &dst, &native)?;
        let dst_strides = head_strides(&native);
        let mut orders = [HeadOrder::Apart; 3];
        for (index, name) in ["diff_query", "diff_key", "diff_value"].into_iter().enumerate() {
            let input = &self.inputs[index];
            let desc;
            (desc, orders[index]) = dense_like(input, input.dims(), input.dtype())?;
            planner.output(name, &desc, &desc)?;
        }
        let scratch = if is_empty { ScratchSize::default() } else { kernel.backward_scratch() };
        Ok(planner.finish(scratch, move |inputs, outputs, resources| {
            if is_empty {
                return outputs.into_iter().for_each(|output| copy::fill(cpu, 0.0, output));
            }
            let [query, key, value, mask, seed, dst, sums, diff_dst] = inputs;
            let inputs = BackwardInputs {
                inputs: inputs_of([query, key, value, mask, seed]),
                dst,
                diff_dst,
                dst_strides: &dst_strides,
                log_sum_exp: sums.f32s(),
            };
            let [query, key, value] = outputs;
            let gradients = InputGradients {
                query: (query, orders[0]),
                key: (key, orders[1]),
                value: (value, orders[2]),
            };
            kernel.backward(cpu, inputs, gradients, resources)
        }))
    }
}

impl OpPlan<Attention, Forward> {
    /// The layout of each query's log-sum-exp, which the backward pass needs: row-major f32 `[…, heads, L]`.
    pub fn log_sum_exp_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[1].desc()
    }
}

impl OpPlan<Attention, Backward> {
    /// The layout of the gradient of the keys. That of the queries is [`diff_src_desc`](Self::diff_src_desc).
    pub fn diff_key_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[1].desc()
    }

    /// The layout of the gradient of the values.
    pub fn diff_value_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[2].desc()
    }
}

execute! {
    /// Computes `dst`, and the log-sum-exps if they are asked for.
    OpPlan<Attention, Forward>: fn(
        [query, key, value]: [View<'_>; 3],
        [mask, seed]: [Option<View<'_>>; 2],
        dst: ViewMut<'_>,
        log_sum_exp: Option<ViewMut<'_>>,
    )
    inputs [query, key, value, mask, seed] outputs [dst, log_sum_exp]
}
execute! {
    /// Computes the gradients, given both results of the forward pass. The destination and its gradient
    /// share a layout.
    OpPlan<Attention, Backward>: fn(
        [query, key, value]: [View<'_>; 3],
        [mask, seed]: [Option<View<'_>>; 2],
        [dst, log_sum_exp]: [View<'_>; 2],
        diff_dst: View<'_>,
        [diff_query, diff_key, diff_value]: [ViewMut<'_>; 3],
    )
    inputs [query, key, value, mask, seed, dst, log_sum_exp, diff_dst] outputs [diff_query, diff_key, diff_value]
}
