//! The primitives other than convolutions and products, in random layouts, against their f64 references.

mod attention;
mod elementwise;
mod norm;
mod pool;
mod recurrent;
mod reduce;
mod remap;
mod special_values;

use anydnn::memory::{DType, Layout, MemoryDesc};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{Guarded, values};
use crate::strategies::{dtype, tag};

/// Dims of up to a few thousand elements, around the sizes of vectors.
fn dims(ranks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<usize>> {
    let size = prop_oneof![4 => 1..=5usize, 2 => select(&[7, 8, 9, 15, 16, 17, 32, 33][..]), 1 => 34..=150usize];
    prop::collection::vec(size, ranks)
        .prop_filter("small", |dims| dims.iter().product::<usize>() < 6000)
}

fn any_tag(rank: usize) -> BoxedStrategy<String> {
    match rank {
        0 => Just(String::new()).boxed(),
        1 => tag(1).boxed(),
        _ => prop_oneof![2 => select(&["abx", "axb", "aBx8b", "aBx16b"][..]).prop_map(String::from), 1 => tag(rank)].boxed(),
    }
}

/// A tensor of `dims`, which is sometimes a slice of a larger one.
fn tensor(dims: Vec<usize>) -> impl Strategy<Value = MemoryDesc> {
    (any_tag(dims.len()), dtype(), prop::bool::weighted(0.2)).prop_map(
        move |(tag, dtype, sliced)| {
            let larger =
                MemoryDesc::new(dims.iter().map(|size| size + 1).collect::<Vec<_>>(), dtype, &tag)
                    .unwrap();
            let slice = larger.sub_view(vec![1; dims.len()], &dims).ok().filter(|_| sliced);
            slice.unwrap_or_else(|| MemoryDesc::new(&dims, dtype, &tag).unwrap())
        },
    )
}

/// A source, and a request for a destination of the same rank.
fn sides(ranks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = (MemoryDesc, Layout)> {
    dims(ranks)
        .prop_flat_map(|dims| (prop::option::weighted(0.3, any_tag(dims.len())), tensor(dims)))
        .prop_map(|(tag, src)| (src, tag.as_deref().unwrap_or("any").into()))
}

/// For gradients that pass through rounded intermediate values.
fn tolerance(dtype: DType) -> f64 {
    if dtype == DType::F32 { 1e-5 } else { 1e-2 }
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Holds the gradient of a `loss` along each of its inputs against a difference in a random direction.
#[track_caller]
fn assert_gradients<const N: usize>(
    loss: impl Fn(&[Vec<f64>; N]) -> f64,
    inputs: &[Vec<f64>; N],
    gradients: [Option<&Guarded>; N],
    tolerance: f64,
) {
    const STEP: f64 = 1e-7;
    for (index, gradient) in gradients.into_iter().enumerate() {
        let Some(gradient) = gradient.map(|gradient| widened(&gradient.values())) else { continue };
        let direction = widened(&values(gradient.len(), 99));
        let moved = |step: f64| {
            let mut inputs = inputs.clone();
            inputs[index]
                .iter_mut()
                .zip(&direction)
                .for_each(|(input, unit)| *input += step * unit);
            loss(&inputs)
        };
        let (measured, derived) =
            ((moved(STEP) - moved(-STEP)) / (2.0 * STEP), dot(&gradient, &direction));
        assert!(
            (measured - derived).abs() <= tolerance * (1.0 + dot(&gradient, &gradient).sqrt()),
            "along input {index} the slope is {measured}, not {derived}"
        );
    }
}

/// Runs `$plan` with poisoned scratch.
macro_rules! run {
    ($plan:ident($($argument:expr),*)) => {
        $plan.execute_with($($argument,)* anydnn::primitive::Extras::new().scratch(&mut crate::common::scratch($plan.info()))).unwrap()
    };
}
use run;
