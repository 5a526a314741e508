//! Einstein summation, as matrix products from left to right.

use std::collections::HashMap;

use super::products::product;
use super::setup::{Kernel, Setup, kernel};
use super::values::{Inputs, cast, wide};
use crate::Tensor;
use crate::error::{Result, ensure, error};

/// The name of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// One that an ellipsis stands for, counted from its last.
    Broadcast(usize),
}

/// What an equation says of one tensor.
struct Term {
    letters: Vec<char>,
    /// The number of letters before the ellipsis, if there is one.
    ellipsis: Option<usize>,
}

impl Term {
    fn parse(text: &str) -> Result<Term> {
        let letters = Vec::from_iter(text.replacen("...", "", 1).chars());
        let is_valid = letters.iter().all(char::is_ascii_alphabetic);
        ensure!(is_valid, InvalidFile, "equation", "letters and at most one ellipsis", "{text:?}");
        Ok(Term { letters, ellipsis: text.find("...") })
    }

    /// Its labels, if an ellipsis stands for `broadcast` axes.
    fn labels(&self, broadcast: usize) -> Vec<Label> {
        let mut labels = Vec::from_iter(self.letters.iter().copied().map(Label::Letter));
        if let Some(place) = self.ellipsis {
            labels.splice(place..place, (0..broadcast).rev().map(Label::Broadcast));
        }
        labels
    }
}

/// A tensor with a distinct label for each axis.
struct Labelled {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Labelled {
    /// Takes the diagonal where a label is repeated. Axes of size 1 are dropped, and so broadcast.
    fn new(mut tensor: Tensor, mut labels: Vec<Label>) -> Result<Labelled> {
        while let Some((first, second)) = first_repeat(&labels) {
            let dims = tensor.dims();
            let len = dims[first];
            let is_square = dims[second] == len;
            ensure!(is_square, ShapeMismatch, "input", "one size for a repeated label", "{dims:?}");
            let others = (0..dims.len()).filter(|&axis| axis != first && axis != second);
            let order = Vec::from_iter(others.chain([first, second]));
            let last = dims.len() - 2;
            labels = order[..=last].iter().map(|&axis| labels[axis]).collect();
            tensor = tensor.permute(order)?.flatten(last)?.slice_step(last, .., len + 1)?;
        }
        let axes = labels.into_iter().zip(tensor.dims().iter().copied());
        let (labels, dims): (Vec<_>, Vec<_>) = axes.filter(|&(_, len)| len != 1).unzip();
        Ok(Labelled { tensor: tensor.reshape(dims)?, labels })
    }

    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    fn labels_where(&self, keeps: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| keeps(label)).collect()
    }

    /// The axes of those of `labels` that it has.
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.tensor.dims()[axis]).collect()
    }

    /// Sums over the axes that it does not keep.
    fn summed(self, keeps: impl Fn(Label) -> bool) -> Result<Labelled> {
        let axes = self.axes(&self.labels_where(|label| !keeps(label)));
        if axes.is_empty() {
            return Ok(self);
        }
        Ok(Labelled {
            tensor: self.tensor.sum_over(axes, false)?,
            labels: self.labels_where(keeps),
        })
    }

    /// The three lists together are its labels.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Tensor> {
        let mut dims = self.sizes(batch);
        dims.extend([rows, columns].map(|labels| self.sizes(labels).iter().product::<usize>()));
        self.tensor.permute(self.axes(&[batch, rows, columns].concat()))?.reshape(dims)
    }

    /// The product of the two, summed over the labels that are not needed afterwards.
    fn contracted(self, other: Labelled, is_needed: impl Fn(Label) -> bool) -> Result<Labelled> {
        let left = self.summed(|label| is_needed(label) || other.has(label))?;
        let right = other.summed(|label| is_needed(label) || left.has(label))?;
        let batch = left.labels_where(|label| right.has(label) && is_needed(label));
        let inner = left.labels_where(|label| !is_needed(label));
        let rows = left.labels_where(|label| !right.has(label));
        let columns = right.labels_where(|label| !left.has(label));
        let a = left.matrices(&batch, &rows, &inner)?;
        let b = right.matrices(&batch, &inner, &columns)?;
        let result = if inner.is_empty() { a.mul(&b)? } else { product(&a, &b)? };
        let dims = [left.sizes(&batch), left.sizes(&rows), right.sizes(&columns)].concat();
        Ok(Labelled { tensor: result.reshape(dims)?, labels: [batch, rows, columns].concat() })
    }
}

/// The places of the first two items that are equal.
fn first_repeat<T: PartialEq>(items: &[T]) -> Option<(usize, usize)> {
    items.iter().enumerate().find_map(|(second, item)| {
        Some((items[..second].iter().position(|earlier| earlier == item)?, second))
    })
}

struct Equation {
    inputs: Vec<Term>,
    output: Term,
}

impl Equation {
    fn parse(text: &str) -> Result<Equation> {
        let text = text.replace(' ', "");
        let (left, right) = text.split_once("->").unzip();
        let left = left.unwrap_or(&text);
        let inputs = left.split(',').map(Term::parse).collect::<Result<_>>()?;
        let output = match right {
            Some(right) => Term::parse(right)?,
            None => {
                let letters = ('A'..='Z').chain('a'..='z');
                let once = letters.filter(|&letter| left.matches(letter).count() == 1);
                Term { letters: once.collect(), ellipsis: Some(0) }
            }
        };
        let is_valid = first_repeat(&output.letters).is_none()
            && output.letters.iter().all(|&letter| left.contains(letter));
        ensure!(
            is_valid,
            InvalidFile,
            "equation",
            "an output of distinct known labels",
            "{text:?}"
        );
        Ok(Equation { inputs, output })
    }

    fn run(&self, inputs: &Inputs<'_>) -> Result<Tensor> {
        let mut operands = Vec::new();
        let mut sizes = HashMap::new();
        let mut last_uses = HashMap::new();
        let mut broadcast = 0;
        for (index, (term, tensor)) in self.inputs.iter().zip(inputs.iter()).enumerate() {
            let dims = tensor.dims();
            let unnamed = dims.len().saturating_sub(term.letters.len());
            let labels = term.labels(unnamed);
            let rank = labels.len();
            ensure!(rank == dims.len(), ShapeMismatch, "input", "{rank} axes", "{dims:?}");
            broadcast = broadcast.max(unnamed);
            let operand = Labelled::new(wide(tensor)?, labels)?;
            for (&label, &len) in operand.labels.iter().zip(operand.tensor.dims()) {
                let size = *sizes.entry(label).or_insert(len);
                ensure!(size == len, ShapeMismatch, "input", "{size} for {label:?}", "{dims:?}");
                last_uses.insert(label, index);
            }
            operands.push(operand);
        }
        let output = self.output.labels(broadcast);
        let mut operands = operands.into_iter().enumerate();
        let (_, first) =
            operands.next().ok_or_else(|| error!(InvalidFile, "inputs", "some", "none"))?;
        let result = operands.try_fold(first, |result, (index, operand)| {
            result.contracted(operand, |label| output.contains(&label) || last_uses[&label] > index)
        })?;
        let result = result.summed(|label| output.contains(&label))?;
        let dims = Vec::from_iter(output.iter().map(|label| *sizes.get(label).unwrap_or(&1)));
        cast(&result.tensor.permute(result.axes(&output))?.reshape(dims)?, inputs[0].dtype())
    }
}

pub(super) fn einsum(setup: &Setup<'_>) -> Result<Kernel> {
    let equation = Equation::parse(&setup.required::<String>("equation")?)?;
    let terms = equation.inputs.len();
    let inputs = setup.node.inputs.len();
    ensure!(terms == inputs, InvalidFile, "equation", "terms for {inputs} inputs", "{terms}");
    kernel(move |inputs| equation.run(inputs))
}
