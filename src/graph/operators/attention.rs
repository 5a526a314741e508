//! Attention, as ONNX's operator and as the passes find it, and rotary embeddings.

use super::arithmetic::Arithmetic;
use super::products::product;
use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::stage::{Stage, apply_all};
use super::values::{Inputs, axis_of, wide};
use crate::autograd::AttentionOptions;
use crate::error::{Result, ensure, error};
use crate::memory::DType;
use crate::primitive::{Causal, PadMode};
use crate::{INFER, Tensor, axis};

/// `[N, L, heads × E]` as `[N, heads, L, E]`, which a tensor of four axes is already.
fn split_heads(x: &Tensor, heads: Option<usize>) -> Result<Tensor> {
    match (x.dims(), heads) {
        ([_, _, _, _], _) => Ok(x.clone()),
        ([_, _, _], Some(heads)) => x.unflatten(2, [heads, INFER])?.transpose(1, 2),
        (dims, _) => Err(error!(
            ShapeMismatch,
            "input", "four axes, or three and a number of heads", "{dims:?}"
        )),
    }
}

/// Undoes [`split_heads`] of a tensor that had `rank` axes.
fn join_heads(x: Tensor, rank: usize) -> Result<Tensor> {
    if rank == 3 { x.transpose(1, 2)?.flatten(2) } else { Ok(x) }
}

/// Adds `term` to a mask of f32 addends.
fn added(mask: Option<Tensor>, term: &Tensor) -> Result<Tensor> {
    mask.map_or_else(
        || Ok(term.clone()),
        |mask| mask.to_dtype(DType::F32)?.add(&term.to_dtype(DType::F32)?),
    )
}

struct Attention {
    query_heads: Option<usize>,
    key_heads: Option<usize>,
    scale: Option<f32>,
    softcap: f32,
    is_causal: bool,
    /// How far back and how far ahead a query sees.
    window: [Option<i64>; 2],
    /// After how many of the steps from the products to the probabilities the fourth output is taken, if there is one.
    shown_step: Option<usize>,
}

pub(super) fn attention(setup: &Setup<'_>) -> Result<Kernel> {
    // Our softmax is in f32, which is as exact as any type that we have.
    setup.dtype("softmax_precision")?;
    let shown_step: usize = setup.or("qk_matmul_output_mode", 0)?;
    ensure!(shown_step <= 3, InvalidFile, "qk_matmul_output_mode", "0 to 3", "{shown_step}");
    let reach = |name: &'static str| {
        Ok::<_, crate::Error>(setup.optional::<i64>(name)?.filter(|&reach| reach >= 0))
    };
    let attention = Attention {
        query_heads: setup.optional("q_num_heads")?,
        key_heads: setup.optional("kv_num_heads")?,
        scale: setup.optional("scale")?,
        softcap: setup.or("softcap", 0.0)?,
        is_causal: setup.or("is_causal", false)?,
        window: [reach("left_window_size")?, reach("right_window_size")?],
        shown_step: setup.has_output(3).then_some(shown_step),
    };
    kernel_of_several(move |inputs| attention.run(inputs))
}

impl Attention {
    fn run(&self, inputs: &Inputs<'_>) -> Result<Vec<Tensor>> {
        let query = split_heads(&inputs[0], self.query_heads)?;
        let with_past = |new: usize, past: usize| {
            let new = split_heads(&inputs[new], self.key_heads)?;
            inputs.get(past).map_or_else(|| Ok(new.clone()), |past| Tensor::concat([past, &new], 2))
        };
        let [key, value] = [with_past(1, 4)?, with_past(2, 5)?];
        let [queries, keys] = [query.dims()[2], key.dims()[2]];
        let past = inputs.get(4).map_or(0, |past| past.dims()[2]);
        let is_plain = self.softcap <= 0.0 && self.shown_step.is_none();
        let causal = match past {
            _ if !self.is_causal || !is_plain || inputs.get(6).is_some() => None,
            0 => Some(Causal::UpperLeft),
            _ => (past + queries == keys).then_some(Causal::LowerRight),
        };
        let mask = self.mask(inputs, [queries, keys], past, self.is_causal && causal.is_none())?;
        let scale = self.scale.unwrap_or((query.dims()[3] as f32).sqrt().recip());
        let (result, shown) = match is_plain {
            true => (
                query.scaled_dot_product_attention(
                    &key,
                    &value.to_dtype(query.dtype())?,
                    &AttentionOptions::new().mask(&mask).causal(causal).scale(scale),
                )?,
                None,
            ),
            false => self.by_steps([&query, &key, &value], mask, scale)?,
        };
        Ok([join_heads(result, inputs[0].rank())?, key, value].into_iter().chain(shown).collect())
    }

    /// What is added to the scores.
    fn mask(
        &self,
        inputs: &Inputs<'_>,
        [queries, keys]: [usize; 2],
        past: usize,
        hides_later: bool,
    ) -> Result<Option<Tensor>> {
        let hiding = |is_seen: Tensor| is_seen.where_(0.0, f32::NEG_INFINITY);
        let mut mask = None;
        if let Some(given) = inputs.get(3) {
            let addends = if given.dtype() == DType::Bool {
                hiding(given.clone())?
            } else {
                given.floating()?
            };
            // A mask may end before the keys do, and then hides the rest.
            let missing = keys.saturating_sub(
                addends.dims().last().copied().filter(|&len| len != 1).unwrap_or(keys),
            );
            mask = Some(if missing > 0 {
                addends.pad([0, missing as isize], PadMode::Constant(f32::NEG_INFINITY))?
            } else {
                addends
            });
        }
        let positions = || Tensor::arange(keys);
        let mut first_query = Tensor::new(past as i64)?;
        if let Some(lengths) = inputs.get(6) {
            let lengths = wide(lengths)?.reshape([INFER, 1, 1, 1])?;
            mask = Some(added(mask, &hiding(positions()?.lt(&lengths)?)?)?);
            first_query = (lengths - queries as i64)?;
        }
        let [back, ahead] = [self.window[0], if hides_later { Some(0) } else { self.window[1] }];
        if back.or(ahead).is_some() {
            let distances = (positions() - (Tensor::arange(queries)?.unsqueeze(1) + first_query)?)?;
            let is_seen = (distances.ge(-back.unwrap_or(i64::MAX))
                & distances.le(ahead.unwrap_or(i64::MAX))?)?;
            mask = Some(added(mask, &hiding(is_seen)?)?);
        }
        Ok(mask)
    }

    /// The result and the fourth output, with the scores in memory.
    fn by_steps(
        &self,
        [query, key, value]: [&Tensor; 3],
        mask: Option<Tensor>,
        scale: f32,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let for_heads = |x: &Tensor| {
            x.to_dtype(DType::F32)?.repeat_interleave(query.dims()[1] / x.dims()[1].max(1), 1)
        };
        let products =
            (query.to_dtype(DType::F32)?.matmul(&for_heads(key)?.transpose(2, 3)?)? * scale)?;
        let capped = if self.softcap > 0.0 {
            ((&products / self.softcap)?.tanh()? * self.softcap)?
        } else {
            products.clone()
        };
        let masked = added(mask, &capped)?;
        let sees_none = masked.eq(f32::NEG_INFINITY)?.all_over([axis(-1)], true)?;
        let weights =
            masked.masked_fill(&sees_none, 0.0)?.softmax(axis(-1))?.masked_fill(&sees_none, 0.0)?;
        let result = weights.matmul(&for_heads(value)?)?.to_dtype(query.dtype())?;
        let steps = [products, capped, masked, weights];
        Ok((result, self.shown_step.map(|step| steps[step].to_dtype(query.dtype())).transpose()?))
    }
}

/// Its inputs are the queries, the transposed keys, the values, and perhaps a factor of each of the first two. Its stages
/// apply to the scores, before the softmax along `axis`, and with `joins_axes` the later ones too. If `zeroes_nan`, a
/// probability that is NaN becomes zero.
pub(super) fn fused(setup: &Setup<'_>) -> Result<Kernel> {
    let softmax_axis = setup.required("axis")?;
    let joins_axes: bool = setup.required("joins_axes")?;
    let zeroes_nan: bool = setup.required("zeroes_nan")?;
    let stages = setup.stages();
    kernel(move |inputs| {
        if let Some(result) = in_one_pass(inputs, &stages, softmax_axis)? {
            return Ok(result);
        }
        let scaled = |side: usize| {
            inputs.get(3 + side).map_or_else(
                || Ok(inputs[side].clone()),
                |factor| Arithmetic::Mul.of(&inputs[side], factor),
            )
        };
        let scores = apply_all(&stages, product(&scaled(0)?, &scaled(1)?)?, inputs)?;
        let axis = axis_of(softmax_axis, scores.rank())?;
        let weights = if joins_axes {
            scores.flatten(axis)?.softmax(axis)?.reshape(scores.dims())?
        } else {
            scores.softmax(axis)?
        };
        product(
            &if zeroes_nan { weights.masked_fill(&weights.isnan()?, 0.0)? } else { weights },
            &inputs[2],
        )
    })
}

/// A score that is replaced by this or less has no probability, unless its whole row is replaced.
const MAX_HIDING_SCORE: f32 = -1e9;

/// Adding this leaves nothing of a score, and so is the same as replacing it.
const ABSORBING_SCORE: f32 = -1e30;

/// The result of the attention kernel, if the dims and the stages suit that.
fn in_one_pass(inputs: &Inputs<'_>, stages: &[Stage], softmax_axis: i64) -> Result<Option<Tensor>> {
    let query = &inputs[0];
    let rank = query.rank();
    let Some((batch, &[queries, _])) = query.dims().split_last_chunk() else { return Ok(None) };
    let with_batch = |x: &Tensor| {
        let dims = [batch, x.dims().last_chunk::<2>()?].concat();
        (x.dtype() == query.dtype() && x.desc().broadcasts_to(&dims) && !dims.contains(&0))
            .then(|| x.expand(dims))
    };
    let (Some(key), Some(value)) = (with_batch(&inputs[1]), with_batch(&inputs[2])) else {
        return Ok(None);
    };
    let score_dims = [batch, &[queries, inputs[1].size(axis(-1))?]].concat();
    let number = |x: &Tensor| {
        (x.desc().element_count() == 1
            && x.rank() <= rank
            && x.dtype() == query.dtype()
            && !x.is_followed())
        .then(|| x.item().ok())
        .flatten()
    };
    let fits = |x: &Tensor| x.desc().broadcasts_to(&score_dims);
    let Some(mut scale) = [3, 4]
        .into_iter()
        .filter_map(|index| inputs.get(index))
        .map(number)
        .product::<Option<f32>>()
    else {
        return Ok(None);
    };
    let mut mask: Option<Tensor> = None;
    for (index, stage) in stages.iter().enumerate() {
        match *stage {
            Stage::Arithmetic { function: Arithmetic::Add, operand }
                if fits(&inputs[operand]) && inputs[operand].dtype() == query.dtype() =>
            {
                mask = Some(added(mask, &inputs[operand])?);
            }
            Stage::Arithmetic {
                function: function @ (Arithmetic::Mul | Arithmetic::Div),
                operand,
            } if mask.is_none() => {
                let Some(number) = number(&inputs[operand]) else { return Ok(None) };
                scale = if function == Arithmetic::Mul { scale * number } else { scale / number };
            }
            Stage::Fill { mask: condition, value, fills_where } if fits(&inputs[condition]) => {
                let Some(value) = number(&inputs[value]).filter(|&value| value <= MAX_HIDING_SCORE)
                else {
                    return Ok(None);
                };
                // Adding differs from filling in a row that is all hidden: in its gradient, and beside another mask.
                let is_alone = mask.is_none() && index + 1 == stages.len();
                let learns = inputs.iter().any(Tensor::requires_grad);
                if value.is_finite() && learns || value > ABSORBING_SCORE && !is_alone {
                    return Ok(None);
                }
                let hidden = Tensor::new(value.min(ABSORBING_SCORE))?;
                let others =
                    mask.map_or_else(|| Tensor::new(0.0), |mask| mask.to_dtype(DType::F32))?;
                mask = Some(if fills_where {
                    inputs[condition].where_(hidden, others)
                } else {
                    inputs[condition].where_(others, hidden)
                }?);
            }
            _ => return Ok(None),
        }
    }
    if !query.dtype().is_float()
        || axis_of(softmax_axis, rank).ok() != Some(rank - 1)
        || !scale.is_finite()
    {
        return Ok(None);
    }
    let options = AttentionOptions::new().mask(&mask).scale(scale);
    query
        .scaled_dot_product_attention(&key?.transpose(rank - 2, rank - 1)?, &value?, &options)
        .map(Some)
}

pub(super) fn rotary_embedding(setup: &Setup<'_>) -> Result<Kernel> {
    let heads = setup.optional("num_heads")?;
    let features: usize = setup.or("rotary_embedding_dim", 0)?;
    let interleaved = setup.or("interleaved", false)?;
    kernel(move |inputs| {
        let x = split_heads(&inputs[0], heads)?;
        let pairs = if features == 0 { x.dims()[3] } else { features } / 2;
        let table = |cache: &Tensor| {
            let rows = inputs
                .get(3)
                .map_or_else(|| Ok(cache.clone()), |positions| cache.index_select(0, positions))?;
            rows.slice(axis(-1), ..pairs)?.unsqueeze(axis(-3))
        };
        join_heads(
            x.rotary(&table(&inputs[1])?, &table(&inputs[2])?, interleaved)?,
            inputs[0].rank(),
        )
    })
}
