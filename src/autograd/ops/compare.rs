//! Comparisons and logic. Their results are booleans, and have no gradients.

use std::cmp::Ordering;

use anydnn_kernels::map::Function;

use super::checks::check_same_type;
use super::integers;
use super::operand::{Operand, promoted};
use super::pointwise::pointwise;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::DType;

impl Tensor {
    fn compare(&self, relation: Relation, other: impl Operand) -> Result<Tensor> {
        let [left, right] = promoted(&self.detach(), &other.beside(self.dtype())?.detach())?;
        apply(relation, &[&left, &right])
    }

    /// Where it equals a number, or a tensor that broadcasts. As for each comparison but
    /// [`ne`](Self::ne), NaN gives false.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([1.0, 2.0, 3.0])?;
    /// assert_eq!(x.eq(2.0)?.to_vec::<bool>()?, [false, true, false]);
    /// assert_eq!((x.gt(1.0)? & x.le(&x.flip([0])?)?)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn eq(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::Equal, other)
    }

    /// Where it differs.
    pub fn ne(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::NotEqual, other)
    }

    /// Where it is less.
    pub fn lt(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::Less, other)
    }

    /// Where it is less or equal.
    pub fn le(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::LessOrEqual, other)
    }

    /// Where it is greater.
    pub fn gt(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::Greater, other)
    }

    /// Where it is greater or equal.
    pub fn ge(&self, other: impl Operand) -> Result<Tensor> {
        self.compare(Relation::GreaterOrEqual, other)
    }

    /// Where it is NaN.
    pub fn isnan(&self) -> Result<Tensor> {
        self.ne(self)
    }

    /// Where it is neither NaN nor infinite.
    pub fn isfinite(&self) -> Result<Tensor> {
        self.detach().floating()?.abs()?.lt(f32::INFINITY)
    }

    /// Where both are true, or not zero. This is `&`.
    pub fn logical_and(&self, other: &Tensor) -> Result<Tensor> {
        self.logic(Logic::And, other)
    }

    /// Where either is. This is `|`.
    pub fn logical_or(&self, other: &Tensor) -> Result<Tensor> {
        self.logic(Logic::Or, other)
    }

    /// Where it is false, or zero. This is `!`.
    pub fn logical_not(&self) -> Result<Tensor> {
        apply(LogicalNot, &[self])
    }

    fn logic(&self, op: Logic, other: &Tensor) -> Result<Tensor> {
        apply(op, &[&self.to_dtype(DType::Bool)?, &other.to_dtype(DType::Bool)?])
    }

    /// Whether any element along `axes` is true, or not zero. They stay with size 1 if `keep_dims`.
    pub fn any_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.to_dtype(DType::Bool)?.floating()?.sum_over(axes, keep_dims)?.to_dtype(DType::Bool)
    }

    /// Whether all are, likewise.
    pub fn all_over(&self, axes: impl AsRef<[usize]>, keep_dims: bool) -> Result<Tensor> {
        self.logical_not()?.any_over(axes, keep_dims)?.logical_not()
    }

    /// Whether any element is true, or not zero.
    #[track_caller]
    pub fn any(&self) -> Result<bool> {
        Ok(self.any_over(Vec::from_iter(0..self.rank()), false)?.item()? != 0.0)
    }

    /// Whether all are.
    #[track_caller]
    pub fn all(&self) -> Result<bool> {
        Ok(!self.logical_not()?.any()?)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Relation {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Relation::Equal => order.is_eq(),
            Relation::NotEqual => order.is_ne(),
            Relation::Less => order.is_lt(),
            Relation::LessOrEqual => order.is_le(),
            Relation::Greater => order.is_gt(),
            Relation::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Op for Relation {
    type Saved = ();

    fn name(&self) -> &'static str {
        "compare"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let mut sides = [inputs[0], inputs[1]];
        check_same_type(sides[0], sides[1])?;
        let mut outcomes =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| self.holds(order));
        if sides[0].dtype() == DType::I64 {
            let outcome = |a: i64, b: i64| outcomes[(a.cmp(&b) as isize + 1) as usize].into();
            return Ok((
                vec![integers::zip(sides[0], sides[1], outcome)?.to_dtype(DType::Bool)?],
                (),
            ));
        }
        // The kernel counts NaN as greater.
        if matches!(self, Relation::Greater | Relation::GreaterOrEqual) {
            sides.reverse();
            outcomes.reverse();
        }
        let function = Function::Compare(outcomes.map(f32::from));
        Ok((vec![pointwise(function, sides[0], sides[1], DType::Bool)?], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("booleans have no gradient")
    }
}

/// Its inputs are two tensors of booleans.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Logic {
    And,
    Or,
}

impl Op for Logic {
    type Saved = ();

    fn name(&self) -> &'static str {
        match self {
            Logic::And => "logical_and",
            Logic::Or => "logical_or",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let function = match self {
            Logic::And => Function::Min,
            Logic::Or => Function::Max,
        };
        Ok((vec![pointwise(function, inputs[0], inputs[1], DType::Bool)?], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("booleans have no gradient")
    }
}

/// Its input may have any type.
#[derive(Debug)]
pub(crate) struct LogicalNot;

impl Op for LogicalNot {
    type Saved = ();

    fn name(&self) -> &'static str {
        "logical_not"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let is_equal = Function::Compare([0.0, 1.0, 0.0]);
        Ok((vec![pointwise(is_equal, inputs[0], &Tensor::zeros([])?, DType::Bool)?], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("booleans have no gradient")
    }
}
