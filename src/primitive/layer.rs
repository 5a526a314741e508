//! What convolution, linear and matmul share: a source, weights, a bias and a destination, in three passes.

use anydnn_kernels::Cpu;

use super::pass::PassKind;
use super::{PostOps, verbose};
use crate::Isa;
use crate::error::{Result, ensure};
use crate::memory::{DType, Layout, MemoryDesc};

/// What a builder has been told.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct LayerRequest {
    pub pass: PassKind,
    pub src: Layout,
    pub weights: Layout,
    pub dst: Layout,
    pub dtype: Option<DType>,
    pub output_dtype: Option<DType>,
    pub bias: Option<DType>,
    pub post_ops: PostOps,
    pub max_isa: Option<Isa>,
}

/// A request with the instruction set that it will get: the key of a plan.
pub(super) type LayerKey<Problem> = (Problem, LayerRequest, Cpu);

impl LayerRequest {
    pub fn new(pass: PassKind) -> Self {
        let (src, weights, dst) = (Layout::ANY, Layout::ANY, Layout::ANY);
        LayerRequest {
            pass,
            src,
            weights,
            dst,
            dtype: None,
            output_dtype: None,
            bias: None,
            post_ops: PostOps::new(),
            max_isa: None,
        }
    }

    /// The type of the pass's two inputs, and then of the source, the weights and the destination.
    pub fn dtypes(&self) -> (DType, [DType; 3]) {
        let written = match self.pass {
            PassKind::BackwardData => 0,
            PassKind::BackwardWeights => 1,
            PassKind::Forward => 2,
        };
        let fixed = [&self.src, &self.weights, &self.dst].map(Layout::dtype);
        let input = self
            .dtype
            .or(fixed[(written + 1) % 3])
            .or(fixed[(written + 2) % 3])
            .unwrap_or_default();
        let mut dtypes = [input; 3];
        dtypes[written] = self.output_dtype.or(fixed[written]).unwrap_or(input);
        (input, dtypes)
    }
}

/// The layouts that a plan has settled on.
#[derive(Debug)]
pub(super) struct LayerDescs {
    pub src: MemoryDesc,
    pub weights: MemoryDesc,
    pub bias: Option<MemoryDesc>,
    pub dst: MemoryDesc,
}

impl LayerDescs {
    /// Fails unless the source, weights, bias and destination of a call are the plan's.
    #[inline]
    pub fn check(
        &self,
        pass: PassKind,
        [src, weights, dst]: [&MemoryDesc; 3],
        bias: Option<&MemoryDesc>,
    ) -> Result<()> {
        let names = pass.tensor_names();
        src.check_is(&self.src, names[0])?;
        weights.check_is(&self.weights, names[1])?;
        dst.check_is(&self.dst, names[3])?;
        match (&self.bias, bias) {
            (Some(planned), Some(bias)) => {
                // A bias may be a slice of a longer vector.
                let moved = bias.dtype() == planned.dtype() && bias.has_layout_of(planned);
                if !moved {
                    bias.check_is(planned, names[2])?;
                }
            }
            (Some(planned), None) => ensure!(false, InvalidArgument, names[2], "{planned}", "none"),
            (None, Some(bias)) => ensure!(
                false,
                InvalidArgument,
                names[2],
                "none, as the plan was made without one",
                "{bias}"
            ),
            (None, None) => {}
        }
        Ok(())
    }

    /// The tensors field of a verbose line.
    pub fn verbose(&self, request: &LayerRequest) -> Vec<verbose::Tensor> {
        vec![
            verbose::tensor("src", Some(&self.src), request.src.is_any()),
            verbose::tensor("wei", Some(&self.weights), request.weights.is_any()),
            verbose::tensor("bia", self.bias.as_ref(), false),
            verbose::tensor("dst", Some(&self.dst), request.dst.is_any()),
        ]
    }
}

/// The setters of a builder with a `request: LayerRequest`.
macro_rules! builder_methods {
    () => {
        /// The type of the pass's two inputs, and by default of its output. If it is not set
        /// it is that of a fixed input descriptor, or else f32.
        pub fn dtype(mut self, dtype: DType) -> Self {
            self.request.dtype = Some(dtype);
            self
        }

        /// The type of what the pass writes: `dst`, `diff_src` or `diff_weights`.
        pub fn output_dtype(mut self, dtype: DType) -> Self {
            self.request.output_dtype = Some(dtype);
            self
        }

        /// The layout of the source, or of its gradient. The default is *any*.
        pub fn src(mut self, layout: impl Into<Layout>) -> Self {
            self.request.src = layout.into();
            self
        }

        /// The layout of the weights, or of their gradient. The default is *any*.
        pub fn weights(mut self, layout: impl Into<Layout>) -> Self {
            self.request.weights = layout.into();
            self
        }

        /// The layout of the destination, or of its gradient. The default is *any*.
        pub fn dst(mut self, layout: impl Into<Layout>) -> Self {
            self.request.dst = layout.into();
            self
        }

        /// One layout for both [`src`](Self::src) and [`dst`](Self::dst).
        pub fn activations(self, layout: impl Into<Layout>) -> Self {
            let layout = layout.into();
            self.src(layout.clone()).dst(layout)
        }

        /// Caps the instruction set of this plan.
        pub fn max_isa(mut self, isa: $crate::Isa) -> Self {
            self.request.max_isa = Some(isa);
            self
        }
    };
}
pub(super) use builder_methods;

/// The setters that only a forward pass has.
macro_rules! forward_methods {
    () => {
        /// Adds a bias of this type, with one value for each destination channel.
        pub fn bias(mut self, dtype: DType) -> Self {
            self.request.bias = Some(dtype);
            self
        }

        /// Fuses these steps into the store.
        pub fn post_ops(mut self, post_ops: $crate::primitive::PostOps) -> Self {
            self.request.post_ops = post_ops;
            self
        }
    };
}
pub(super) use forward_methods;

/// The setters that only a backward-weights pass has.
macro_rules! gradient_methods {
    () => {
        /// Computes the gradient of the bias too, in this type.
        pub fn bias(mut self, dtype: DType) -> Self {
            self.request.bias = Some(dtype);
            self
        }
    };
}
pub(super) use gradient_methods;

/// The getters of a plan with `plan.descs: LayerDescs` and `plan.info`.
macro_rules! plan_methods {
    () => {
        /// The layout of the source, or of its gradient.
        pub fn src_desc(&self) -> &MemoryDesc {
            &self.plan.descs.src
        }

        /// The layout of the weights, or of their gradient.
        pub fn weights_desc(&self) -> &MemoryDesc {
            &self.plan.descs.weights
        }

        /// The layout of the bias or its gradient, if the plan has one.
        pub fn bias_desc(&self) -> Option<&MemoryDesc> {
            self.plan.descs.bias.as_ref()
        }

        /// The layout of the destination, or of its gradient.
        pub fn dst_desc(&self) -> &MemoryDesc {
            &self.plan.descs.dst
        }

        /// How the plan will run.
        pub fn info(&self) -> &$crate::primitive::PlanInfo {
            &self.plan.info
        }
    };
}
pub(super) use plan_methods;
