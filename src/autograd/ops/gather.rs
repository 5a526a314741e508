//! Picking single elements by index, and putting them back. Each is the other's gradient.

use anydnn_kernels::ScratchSize;

use super::along::{along, check_indices, computed, dense_indices, numeric, ordered_like, resized};
use super::checks::check_same_type;
use super::operand::Operand;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
use crate::primitive::direct;

impl Tensor {
    /// For each element of the i64 `index`, the one of this tensor at the same place, but at that index along
    /// `axis`. Along the other axes `index` may be shorter. An index out of range is an error that gives it.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let (x, index) = (Tensor::new([[1.0, 2.0], [3.0, 4.0]])?, Tensor::new([[1], [0]])?);
    /// assert_eq!(x.gather(1, &index)?.to_values()?, [2.0, 3.0]);
    /// assert_eq!(x.scatter(1, &index, 0.0)?.to_values()?, [1.0, 0.0, 0.0, 4.0]);
    /// assert_eq!(x.scatter_add(1, &index, &x)?.to_values()?, [1.0, 3.0, 6.0, 4.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn gather(&self, axis: usize, index: &Tensor) -> Result<Tensor> {
        let axis = self.checked_axis(axis, "gather")?;
        let covered = self.covered_by(index, Some(axis)).map_err(|error| error.during("gather"))?;
        apply(Gather { axis }, &[&covered, index])
    }

    /// This tensor, with each element of `src` put where [`gather`](Self::gather) would take it from. `src` may
    /// be larger than `index`, or a number. If several go to one place, the last stays.
    pub fn scatter(&self, axis: usize, index: &Tensor, src: impl Operand) -> Result<Tensor> {
        self.put(Scatter { axis, adds: false }, index, src).map_err(|error| error.during("scatter"))
    }

    /// The same, but they are added to what is there, in a fixed order.
    pub fn scatter_add(&self, axis: usize, index: &Tensor, src: impl Operand) -> Result<Tensor> {
        self.put(Scatter { axis, adds: true }, index, src)
            .map_err(|error| error.during("scatter_add"))
    }

    /// This tensor, with each slice of `src` along `axis` added to the one that a vector of indices names.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let sums = Tensor::zeros([2])?.index_add(0, &Tensor::new([1, 1])?, &Tensor::new([3.0, 4.0])?)?;
    /// assert_eq!(sums.to_values()?, [0.0, 7.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn index_add(&self, axis: usize, index: &Tensor, src: &Tensor) -> Result<Tensor> {
        let checked = || {
            let axis = self.checked_axis(axis, "index_add")?;
            let wanted = resized(self.dims(), axis, index.desc().element_count());
            let given = src.dims();
            ensure!(given == wanted, ShapeMismatch, "src", "dims {wanted:?}", "{given:?}");
            let along_axis = resized(&vec![1; self.rank()], axis, wanted[axis]);
            self.scatter_add(axis, &index.reshape(along_axis)?.expand(wanted)?, src)
        };
        checked().map_err(|error| error.during("index_add"))
    }

    /// The start of this tensor that has the dims of `index`, but for the axis that is `indexed`.
    fn covered_by(&self, index: &Tensor, indexed: Option<usize>) -> Result<Tensor> {
        let [dims, given] = [self.dims(), index.dims()];
        let others = (0..dims.len()).filter(|&axis| Some(axis) != indexed);
        let fits =
            given.len() == dims.len() && others.clone().all(|axis| given[axis] <= dims[axis]);
        ensure!(fits, ShapeMismatch, "index", "dims that fit inside {dims:?}", "{given:?}");
        others
            .filter(|&axis| given[axis] < dims[axis])
            .try_fold(self.clone(), |part, axis| part.slice(axis, ..given[axis]))
    }

    fn put(&self, op: Scatter, index: &Tensor, src: impl Operand) -> Result<Tensor> {
        let op = Scatter { axis: self.checked_axis(op.axis, "scatter")?, ..op };
        let src = match src.as_tensor() {
            Some(src) => src.covered_by(index, None)?,
            None => src.beside(self.dtype())?.to_dtype(self.dtype())?.expand(index.dims())?,
        };
        let covered = self.covered_by(index, Some(op.axis))?;
        let mut result = apply(op, &[&covered, &src, index])?;
        // What the index does not cover is joined on again, an axis at a time.
        for axis in (0..self.rank()).filter(|&axis| covered.dims()[axis] < self.dims()[axis]) {
            let mut rest = self.slice(axis, covered.dims()[axis]..)?;
            for later in axis + 1..self.rank() {
                rest = rest.slice(later, ..covered.dims()[later])?;
            }
            result = Tensor::concat([&result, &rest], axis)?;
        }
        Ok(result)
    }
}

/// Its inputs are a tensor and the indices, whose dims differ only along the axis.
#[derive(Debug)]
pub(crate) struct Gather {
    pub axis: usize,
}

/// A dense layout with the order of axes in which the kernels take both: that of the one that costs more to
/// reorder. Repeated values have no order of their own.
fn shared_order(data: &Tensor, index: &Tensor) -> Result<MemoryDesc> {
    /// What an index costs, in values.
    const INDEX_COST: usize = 4;
    let cost =
        |tensor: &Tensor| if tensor.desc().overlaps() { 0 } else { tensor.desc().element_count() };
    let leader = if cost(index) > cost(data) / INDEX_COST { index } else { data };
    leader.desc().dense_unblocked()
}

impl Op for Gather {
    /// The indices.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "gather"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let dense = ordered_like(
            &shared_order(inputs[0], inputs[1])?,
            inputs[0].dims(),
            inputs[0].dtype(),
        )?;
        let desc = ordered_like(&dense, inputs[1].dims(), dense.dtype())?;
        let indices = dense_indices(inputs[1], &desc)?;
        let source = inputs[0].in_layout(&dense)?;
        let from = source.view()?.elements();
        let values = indices.integers()?;
        let (kernel, mut in_range) = (along(&dense, self.axis), false);
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            in_range = kernel.len > 0 && kernel.gather(from, values, dst, resources);
        })?;
        if !in_range {
            check_indices(values, kernel.len)?;
        }
        Ok((vec![result], indices))
    }

    fn backward(&self, indices: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            let zeros = Tensor::repeated_zero(step.input_dims(0), step.input_desc(0).dtype())?;
            apply(Scatter { axis: self.axis, adds: true }, &[&zeros, step.gradient(), indices])
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}

/// Its inputs are a tensor, the values to put into it, and their indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scatter {
    pub axis: usize,
    pub adds: bool,
}

impl Op for Scatter {
    /// The indices.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "scatter"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let [base, src, index] = [inputs[0], inputs[1], inputs[2]];
        check_same_type(base, src)?;
        let order = shared_order(base, index)?;
        let desc = ordered_like(&order, base.dims(), numeric(base.dtype()))?;
        let src_desc = ordered_like(&order, src.dims(), desc.dtype())?;
        let indices = dense_indices(index, &src_desc)?;
        let source = src.in_layout(&src_desc)?;
        let from = source.view()?.elements();
        let values = indices.integers()?;
        let mut result = base.copied(&desc)?;
        let dst = result.exclusive().expect("it was just copied").data;
        let (kernel, mut in_range) = (along(&desc, self.axis), false);
        direct::run(self.name(), &desc, ScratchSize::default(), |_, resources| {
            in_range = kernel.len > 0 && kernel.scatter(from, values, self.adds, dst, resources);
        })?;
        if !in_range {
            check_indices(values, kernel.len)?;
        }
        Ok((vec![result.to_dtype(base.dtype())?], indices))
    }

    fn backward(&self, indices: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradient = step.gradient();
        step.for_each_input(&|input| match input {
            0 if self.adds => Ok(gradient.clone()),
            0 => gradient.scatter(self.axis, indices, 0.0),
            _ => apply(Gather { axis: self.axis }, &[gradient, indices]),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}
