//! Finding how an integer follows from the dims of values. A *signature* is what a number was in each run.

use super::builder::{Builder, Value};
use crate::graph::ir::ValueId;
use crate::graph::operators::OpType::{self, Add, Div, Mul, Shape, Sub};
use crate::memory::DType;

/// A size is divided by no more than this.
const MAX_DIVISOR: i64 = 1024;

/// An axis whose size changes.
#[derive(Clone)]
pub(super) struct Axis {
    value: ValueId,
    axis: usize,
    is_of_input: bool,
    signature: Vec<i64>,
}

/// A formula for an integer.
#[derive(Clone)]
pub(super) enum Size {
    Fixed(i64),
    Of(Axis),
    /// `Add`, `Sub`, `Mul` or `Div`.
    Binary(OpType, Box<[Size; 2]>),
}

impl Size {
    fn then(self, op: OpType, other: Size) -> Size {
        match (op, &other) {
            (Add, Size::Fixed(0)) | (Mul, Size::Fixed(1)) => self,
            _ => Size::Binary(op, Box::new([self, other])),
        }
    }

    fn in_run(&self, run: usize) -> Option<i64> {
        match self {
            Size::Fixed(number) => Some(*number),
            Size::Of(axis) => Some(axis.signature[run]),
            Size::Binary(op, sides) => {
                let function = match op {
                    Add => i64::checked_add,
                    Sub => i64::checked_sub,
                    Mul => i64::checked_mul,
                    _ => i64::checked_div,
                };
                function(sides[0].in_run(run)?, sides[1].in_run(run)?)
            }
        }
    }

    fn fits(&self, signature: &[i64]) -> bool {
        signature.iter().enumerate().all(|(run, &number)| self.in_run(run) == Some(number))
    }

    /// The formula plus what it lacks in the first run.
    fn shifted_to(self, signature: &[i64]) -> Option<Size> {
        let shift = signature[0].checked_sub(self.in_run(0)?)?;
        Some(self.then(Add, Size::Fixed(shift)))
    }

    /// Ranks formulas by how likely they are to fit by chance.
    pub fn doubt(&self) -> usize {
        match self {
            Size::Fixed(_) => 0,
            Size::Of(axis) => usize::from(!axis.is_of_input),
            Size::Binary(_, sides) => 2 + sides[0].doubt() + sides[1].doubt(),
        }
    }

    /// As a vector of one integer.
    pub fn build(&self, graph: &Builder) -> Value {
        match self {
            Size::Fixed(number) => graph.integers([*number]),
            &Size::Of(Axis { value, axis, .. }) => {
                // The type does not matter to `Shape`.
                let shape = graph.node(Shape, [Value { id: value, dtype: DType::F32 }]);
                shape.with("start", axis).with("end", axis + 1).output()
            }
            Size::Binary(op, sides) => graph.op(*op, sides.iter().map(|side| side.build(graph))),
        }
    }
}

/// An axis for each signature that the values so far have.
#[derive(Default)]
pub(super) struct Sizes {
    of_inputs: Vec<Axis>,
    /// The latest value comes last.
    others: Vec<Axis>,
}

/// Those that change, of a value that had each of `dims` in its run.
fn changing_axes(value: ValueId, dims: &[&[usize]], is_of_input: bool) -> Vec<Axis> {
    let rank = dims.iter().map(|dims| dims.len()).min().unwrap_or(0);
    let axes = (0..rank).filter(|&axis| dims.iter().any(|other| other[axis] != dims[0][axis]));
    let signature = |axis| dims.iter().map(|dims: &&[usize]| dims[axis] as i64).collect();
    axes.map(|axis| Axis { value, axis, is_of_input, signature: signature(axis) }).collect()
}

impl Sizes {
    pub fn add_input(&mut self, value: ValueId, dims: &[&[usize]]) {
        self.of_inputs.extend(changing_axes(value, dims, true));
    }

    /// Its axes replace earlier ones that may be equal only by chance, as code tends to use the sizes at hand.
    pub fn add(&mut self, value: ValueId, dims: &[&[usize]]) {
        for axis in changing_axes(value, dims, false) {
            if self.of_inputs.iter().all(|known| known.signature != axis.signature) {
                self.others.retain(|known| known.signature != axis.signature);
                self.others.push(axis);
            }
        }
    }

    /// The simplest formula that has this signature.
    pub fn explain(&self, signature: &[i64]) -> Option<Size> {
        let axes = self.of_inputs.iter().chain(self.others.iter().rev());
        let sizes = || axes.clone().cloned().map(Size::Of);
        let pairs = |op| sizes().flat_map(move |a| sizes().map(move |b| a.clone().then(op, b)));
        let triples = pairs(Mul).flat_map(|pair| sizes().map(move |c| pair.clone().then(Mul, c)));
        let sums = pairs(Add).chain(pairs(Sub)).filter_map(|sum| sum.shifted_to(signature));
        [Size::Fixed(signature[0])]
            .into_iter()
            .chain(sizes())
            .chain(sizes().filter_map(|size| line(size, signature)))
            .chain(sums)
            .chain(pairs(Mul).chain(triples).filter_map(|product| line(product, signature)))
            .chain(sizes().filter_map(|size| quotient(&size, signature)))
            .find(|size| size.fits(signature))
    }
}

/// `a × size + b`, through the first run and one in which the size is another.
fn line(size: Size, signature: &[i64]) -> Option<Size> {
    let slope = (1..signature.len()).find_map(|run| {
        let change = size.in_run(run)?.checked_sub(size.in_run(0)?)?;
        signature[run].checked_sub(signature[0])?.checked_div(change)
    })?;
    size.then(Mul, Size::Fixed(slope)).shifted_to(signature)
}

/// `size / c`, rounded down or else up, if only one `c` fits.
fn quotient(size: &Size, signature: &[i64]) -> Option<Size> {
    [false, true].into_iter().find_map(|rounds_up| {
        let divided = |divisor| {
            let margin = if rounds_up { divisor - 1 } else { 0 };
            size.clone().then(Add, Size::Fixed(margin)).then(Div, Size::Fixed(divisor))
        };
        let mut fitting = (2..=MAX_DIVISOR).map(divided).filter(|size| size.fits(signature));
        fitting.next().filter(|_| fitting.next().is_none())
    })
}
