//! The tensors that training changes.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::graph::{Origin, Tensor};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::runtime::lock;

/// A shared slot for a tensor that changes: a weight, or a buffer such as a running mean.
///
/// A weight is f32, and keeps its dims and layout, which its gradient has too, until it is
/// [cast](crate::nn::Module::cast_weights) for inference. A graph keeps the tensor that it
/// was given, so changing the parameter cannot make a gradient wrong. Clones share the slot.
///
/// ```
/// use anydnn::{Tensor, autograd::Parameter};
///
/// let weight = Parameter::new(&Tensor::full([], 3.0)?)?;
/// let square = weight.tensor().powf(2.0)?;
/// weight.set(&Tensor::full([], 100.0)?)?;
/// square.backward()?;
/// assert_eq!(weight.grad().unwrap().item()?, 6.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameter(Arc<Slot>);

struct Slot {
    current: Mutex<Tensor>,
    leaf: Origin,
    role: Role,
    frozen: AtomicBool,
    /// The layout after a cast.
    cast: OnceLock<MemoryDesc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Weight,
    Buffer,
    /// A buffer that checkpoints hold as an integer.
    Counter,
}

impl Parameter {
    /// A weight that starts as `value`, in f32 and in its layout.
    pub fn new(value: &Tensor) -> Result<Parameter> {
        Parameter::with_role(value, Role::Weight)
    }

    /// A buffer: it is saved with a model, but never has a gradient. Integers and booleans keep their type,
    /// and floats become f32.
    pub fn buffer(value: &Tensor) -> Result<Parameter> {
        Parameter::with_role(value, Role::Buffer)
    }

    pub(crate) fn with_role(value: &Tensor, role: Role) -> Result<Parameter> {
        let is_exact = role == Role::Buffer && !value.dtype().is_float();
        let dtype = if is_exact { value.dtype() } else { DType::F32 };
        let current = value.in_layout(&value.desc().densified()?.with_dtype(dtype))?.evaluated()?;
        Ok(Parameter::holding(&current, role))
    }

    /// One that holds the dense `value` as it is. If that is a narrow float, the parameter counts as cast.
    pub(crate) fn holding(value: &Tensor, role: Role) -> Parameter {
        let is_narrow = value.dtype().is_float() && value.dtype() != DType::F32;
        Parameter(Arc::new(Slot {
            leaf: Origin::leaf(value.desc()),
            current: value.detach().into(),
            role,
            frozen: false.into(),
            cast: if is_narrow { value.desc().clone().into() } else { OnceLock::new() },
        }))
    }

    /// A number that changes whenever the value does.
    #[cfg(feature = "onnx")]
    pub(crate) fn version(&self) -> u64 {
        lock(&self.0.current).storage().id
    }

    /// The layout.
    pub fn desc(&self) -> &MemoryDesc {
        self.0.cast.get().unwrap_or(self.0.leaf.desc())
    }

    /// The current value. It needs a gradient if the parameter does.
    pub fn tensor(&self) -> Tensor {
        let mut tensor = lock(&self.0.current).clone();
        tensor.origin =
            (self.requires_grad() && tensor.dtype() == DType::F32).then(|| self.0.leaf.clone());
        tensor
    }

    /// Replaces the value with one of the same dims, in any layout and type.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        self.conformed(value).map(|value| self.replace(value))
    }

    /// The gradient so far.
    pub fn grad(&self) -> Option<Tensor> {
        self.0.leaf.node.leaf_gradient()?.clone().filter(|_| self.desc().dtype() == DType::F32)
    }

    /// Replaces the gradient, for example with a clipped one.
    pub fn set_grad(&self, gradient: &Tensor) -> Result<()> {
        self.conformed(gradient).map(|gradient| self.replace_grad(Some(gradient)))
    }

    /// Forgets the gradient.
    pub fn zero_grad(&self) {
        self.replace_grad(None);
    }

    /// Whether it is a weight that is neither frozen nor cast.
    pub fn requires_grad(&self) -> bool {
        self.0.role == Role::Weight && !self.0.frozen.load(Relaxed) && self.0.cast.get().is_none()
    }

    /// Freezes a weight, or thaws it. A frozen weight's gradient is not computed.
    pub fn set_requires_grad(&self, requires_grad: bool) {
        self.0.frozen.store(!requires_grad, Relaxed);
    }

    /// Keeps the value in `desc` from now on, and gives up training. A second cast changes nothing.
    pub(crate) fn cast(&self, desc: &MemoryDesc) -> Result<()> {
        let mut current = lock(&self.0.current);
        if self.0.cast.get().is_none() {
            *current = current.in_layout(desc)?;
            self.0.cast.get_or_init(|| desc.clone());
            self.zero_grad();
        }
        Ok(())
    }

    pub(crate) fn role(&self) -> Role {
        self.0.role
    }

    /// The same for all clones, and for no other parameter.
    pub(crate) fn id(&self) -> u64 {
        self.0.leaf.node.id
    }

    /// `value` as the parameter would hold it.
    pub(crate) fn conformed(&self, value: &Tensor) -> Result<Tensor> {
        let dims = self.desc().dims();
        let given = value.dims();
        ensure!(dims == given, ShapeMismatch, "parameter", "dims {dims:?}", "{given:?}");
        value.in_layout(self.desc())?.evaluated()
    }

    /// `value` must be [`conformed`](Self::conformed).
    pub(crate) fn replace(&self, value: Tensor) {
        *lock(&self.0.current) = value;
    }

    fn replace_grad(&self, gradient: Option<Tensor>) {
        *self.0.leaf.node.leaf_gradient().expect("a parameter is a leaf") = gradient;
    }

    /// Changes the memory in place, or that of a copy if a tensor still has it.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut [f32]) -> R) -> Result<R> {
        let mut current = lock(&self.0.current);
        let dtype = current.dtype();
        ensure!(dtype == DType::F32, TypeMismatch, "parameter", "f32", "{dtype}");
        if current.exclusive().is_none() {
            let old = current.memory()?;
            *current = Tensor::filled(self.desc(), |copy| copy.copy_from_slice(old))?;
        }
        Ok(change(current.exclusive().expect("it was just copied").data.f32s()))
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parameter({})", self.desc())
    }
}
