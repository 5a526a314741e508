//! Views of parts of a tensor, and their gradients.

use anydnn::autograd::{Backprop, Rng, grad, profile};
use anydnn::memory::DType;
use anydnn::{ErrorKind, Result, Tensor};

use super::assert_close;

/// A tensor whose elements are their own row-major indices.
fn indices(dims: &[usize]) -> Result<Tensor> {
    let values: Vec<f32> = (0..dims.iter().product()).map(|index: usize| index as f32).collect();
    Tensor::from_values(dims, &values)
}

fn sizes(pieces: Result<Vec<Tensor>>) -> Vec<usize> {
    pieces.unwrap().iter().map(|piece| piece.dims()[0]).collect()
}

#[test]
fn pieces_have_pytorchs_sizes() -> Result<()> {
    let x = Tensor::zeros([11, 2])?;
    assert_eq!(sizes(x.split(4, 0)), [4, 4, 3]);
    assert_eq!(sizes(x.split(usize::MAX, 0)), [11]);
    assert_eq!(sizes(x.split_with_sizes([3, 0, 8], 0)), [3, 0, 8]);
    assert_eq!(sizes(x.chunk(6, 0)), [2, 2, 2, 2, 2, 1]);
    assert_eq!(sizes(x.chunk(7, 0)), [2, 2, 2, 2, 2, 1]);
    assert_eq!(sizes(x.chunk(usize::MAX, 0)), [1; 11]);
    assert_eq!(sizes(x.unbind(1)), [11, 11]);
    assert_eq!(Tensor::zeros([3])?.unbind(0)?[2].rank(), 0);

    let empty = Tensor::zeros([0, 2])?.with_grad();
    assert_eq!(sizes(empty.split(0, 0)), [0]);
    assert_eq!(sizes(empty.split(3, 0)), [0]);
    assert_eq!(sizes(empty.chunk(3, 0)), [0, 0, 0]);
    assert_eq!(sizes(empty.unbind(0)), [0; 0]);
    assert_eq!(grad(&empty.unbind(1)?[1].sum()?, &[&empty])?[0].dims(), [0, 2]);
    Ok(())
}

#[test]
fn mistakes_name_the_operation_and_the_argument() -> Result<()> {
    let x = Tensor::zeros([4, 2])?;
    for (result, name, argument) in [
        (x.split(0, 0), "split", "size"),
        (x.split(1, 2), "split", "axis"),
        (x.split_with_sizes([1, 2], 0), "split", "sizes"),
        (x.split_with_sizes([usize::MAX, 5], 0), "split", "sizes"),
        (x.chunk(0, 0), "chunk", "chunks"),
        (x.unbind(2), "unbind", "axis"),
        (Tensor::zeros([0])?.chunk(usize::MAX, 0), "chunk", "views"),
    ] {
        let error = result.unwrap_err();
        assert!(error.to_string().starts_with(name) && error.argument() == argument, "{error}");
    }
    Ok(())
}

#[test]
fn pieces_join_to_the_whole_in_any_layout() -> Result<()> {
    let plain = indices(&[5, 6, 3])?;
    for tag in ["abc", "cba", "aBc4b", "Abc2a"] {
        let x = plain.to_layout(tag)?;
        for axis in 0..3 {
            let stacked = x.unbind(axis)?.into_iter().map(|piece| piece.unsqueeze(axis)).collect();
            for pieces in [x.split(2, axis), x.split(4, axis), x.chunk(2, axis), stacked] {
                assert_close(&Tensor::concat(&pieces?, axis)?, &plain, 0.0, tag);
            }
        }
    }
    Ok(())
}

const DIMS: [usize; 3] = [4, 6, 2];

type Views = fn(&Tensor) -> Result<Vec<Tensor>>;

/// Ways to view a tensor of `DIMS`.
const VIEWS: &[(&str, Views)] = &[
    ("split", |x| x.split(4, 1)),
    ("sizes", |x| x.split_with_sizes([1, 0, 3], 0)),
    ("unbind", |x| x.unbind(2)),
    ("some unused", |x| Ok(x.chunk(3, 1)?.split_off(2))),
    ("scalars", |x| x.reshape([48])?.unbind(0)),
    ("overlapping", |x| (0..5).map(|start| x.slice(1, start..start + 2)).collect()),
    ("crossing", |x| Ok(vec![x.slice(0, 1..3)?, x.slice(1, 2..5)?, x.slice(2, 1..)?])),
    ("whole first", |x| Ok(vec![x.clone(), x.slice(0, 1..3)?, x.slice(1, 3..4)?])),
    ("whole last", |x| Ok(vec![x.slice(0, 1..3)?, x.slice(1, 3..4)?, x.clone()])),
    ("empty", |x| Ok(vec![x.slice(1, 2..2)?])),
    ("nested", |x| x.unbind(0)?[2].slice(0, 1..5)?.chunk(2, 0)?[1].unbind(1)),
    ("a piece and its slice", |x| {
        let halves = x.chunk(2, 0)?;
        Ok(vec![halves[0].slice(1, 1..3)?, halves[1].slice(2, ..1)?, halves[1].clone()])
    }),
    ("permuted", |x| x.permute([1, 2, 0])?.slice(2, 1..3)?.unbind(0)),
    ("expanded", |x| x.expand([3, 4, 6, 2])?.split(2, 0)),
];

/// Holds the gradient of a weighted sum of views against one that is added up element by element.
fn check_gradient(
    name: &str,
    views: &dyn Fn(&Tensor) -> Result<Vec<Tensor>>,
    x: &Tensor,
) -> Result<()> {
    let x = x.with_grad();
    let mut expected = vec![0.0; x.desc().element_count()];
    let mut loss = Tensor::zeros([])?;
    for (view, sources) in views(&x)?.iter().zip(views(&indices(x.dims())?)?) {
        // Small integers, whose sums are exact in any type.
        let weights: Vec<f32> =
            (0..view.desc().element_count()).map(|index| (index % 7 + 1) as f32).collect();
        for (source, weight) in sources.to_values()?.into_iter().zip(&weights) {
            expected[source as usize] += weight;
        }
        let weights = Tensor::from_values(view.dims(), &weights)?;
        loss = (loss + (view.to_dtype(DType::F32)? * weights)?.sum()?)?;
    }
    let recorded = Backprop::new(&loss).create_graph().grad(&[&x])?;
    assert_eq!(recorded[0].to_values()?, expected, "{name}, recorded");
    loss.backward()?;
    let gradient = x.grad().unwrap();
    assert_eq!(gradient.to_values()?, expected, "{name}");
    assert_eq!(gradient.desc(), x.desc(), "{name}");
    Ok(())
}

#[test]
fn gradients_reach_the_elements_that_were_viewed() -> Result<()> {
    for tag in ["abc", "cba", "aBc4b"] {
        for dtype in [DType::F32, DType::Bf16] {
            let x = Tensor::zeros(DIMS)?.to_dtype(dtype)?.to_layout(tag)?;
            for (name, views) in VIEWS {
                check_gradient(&format!("{name}, {}", x.desc()), views, &x)?;
            }
        }
    }
    Ok(())
}

#[test]
fn every_box_passes_back_through_a_reshape() -> Result<()> {
    let ranges =
        |len: usize| (0..len).flat_map(move |start| (start + 1..=len).map(move |end| start..end));
    for dims in [&[12][..], &[4, 3], &[2, 3, 2], &[3, 1, 4]] {
        for [height, width] in [[3, 4], [2, 6], [12, 1]] {
            for rows in ranges(height) {
                for columns in ranges(width) {
                    let views = |x: &Tensor| {
                        let matrix = x.reshape([height, width])?;
                        Ok(vec![matrix.slice(0, rows.clone())?.slice(1, columns.clone())?])
                    };
                    let name = format!("{dims:?} as {height} rows, {rows:?} by {columns:?}");
                    check_gradient(&name, &views, &Tensor::zeros(dims)?)?;
                }
            }
        }
    }
    Ok(())
}

/// If an element is viewed n times, the sum of cubes has the derivatives 3 n x² and 6 n x.
#[test]
fn second_derivatives_pass_through_views() -> Result<()> {
    let rng = Rng::new(0);
    for (name, views) in VIEWS {
        let mut counts = [0.0; 48];
        for view in views(&indices(&DIMS)?)? {
            view.to_values()?.iter().for_each(|&source| counts[source as usize] += 1.0);
        }
        for tag in ["abc", "aBc4b"] {
            let x = rng.normal(DIMS)?.to_layout(tag)?.with_grad();
            let mut loss = Tensor::zeros([])?;
            for view in views(&x)? {
                loss = (loss + view.powf(3.0)?.sum()?)?;
            }
            let first = Backprop::new(&loss).create_graph().grad(&[&x])?.remove(0);
            let direction = rng.normal(DIMS)?.to_layout(tag)?;
            let second = Backprop::new(&first).seed(&direction).grad(&[&x])?.remove(0);
            let expected = ((Tensor::from_values(DIMS, &counts)? * 6.0)? * (&x * direction)?)?;
            assert_close(&second, &expected, 1e-5, name);
        }
    }
    Ok(())
}

#[test]
fn adding_in_place_changes_no_gradient_that_is_held() -> Result<()> {
    // An addition hands its own gradient to its inputs, and the slice's is then added to that.
    let x = Tensor::zeros([2, 2])?.with_grad();
    let row = x.slice(0, 1..)?;
    let shifted = (&x + 1.0)?;
    let output = (&shifted + &row)?;
    let seed = Tensor::from_values([2, 2], &[1.0, 2.0, 3.0, 4.0])?;
    let found = Backprop::new(&output).seed(&seed).grad(&[&x, &shifted, &row])?;
    assert_eq!(found[0].to_values()?, [1.0, 2.0, 7.0, 10.0]);
    assert_eq!(found[1].to_values()?, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(found[2].to_values()?, [4.0, 6.0]);

    Backprop::new(&output).seed(&seed).accumulate()?;
    let held = x.grad().unwrap();
    Backprop::new(&output).seed(&seed).accumulate()?;
    assert_eq!(held.to_values()?, [1.0, 2.0, 7.0, 10.0]);
    assert_eq!(x.grad().unwrap().to_values()?, [2.0, 4.0, 14.0, 20.0]);
    assert_eq!(seed.to_values()?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn each_piece_has_a_gradient_of_its_own() -> Result<()> {
    let pieces = indices(&[3, 2])?.with_grad().unbind(0)?;
    let loss = || (&pieces[0] * &pieces[2])?.sum();
    let found = grad(&loss()?, &[&pieces[2], &pieces[0]])?;
    assert_eq!([found[0].to_values()?, found[1].to_values()?], [[0.0, 1.0], [4.0, 5.0]]);
    assert_eq!(grad(&loss()?, &[&pieces[1]]).unwrap_err().kind(), ErrorKind::NoGradient);
    Ok(())
}

#[test]
fn a_loop_over_slices_does_work_in_proportion_to_its_steps() -> Result<()> {
    type Step = fn(&Tensor, usize) -> Result<Tensor>;
    let loops: [(&str, Step); 4] = [
        ("slice", |x, step| x.slice(0, step..step + 1)),
        ("permuted", |x, step| x.transpose(0, 1)?.slice(1, step..step + 1)),
        ("reshaped", |x, step| x.flatten(0)?.slice(0, step * 32..(step + 1) * 32)),
        ("overlapping", |x, step| x.slice(0, step.saturating_sub(2)..=step)),
    ];
    for (name, view) in loops {
        let elements_touched = |steps: usize| {
            let x = Tensor::ones([steps, 4, 8])?.with_grad();
            let mut loss = Tensor::zeros([])?;
            for step in 0..steps {
                loss = (loss + view(&x, step)?.tanh()?.sum()?)?;
            }
            let (result, profile) = profile(|| loss.backward());
            let primitives = profile.events().iter().filter(|event| event.kernel().is_some());
            let shapes = primitives.flat_map(|event| event.shapes());
            result.map(|()| shapes.map(|dims| dims.iter().product::<usize>()).sum::<usize>())
        };
        assert!(elements_touched(128)? < 5 * elements_touched(32)?, "{name}");
    }
    Ok(())
}
