//! The methods that the public builders and plans of convolution, linear and matmul have in common.
//! They only fill in a request or forward to a plan.

/// The setters of a builder with a field `request`.
macro_rules! builder_methods {
    () => {
        /// The type of the pass's two inputs, and by default of its output. If it is not set
        /// it is that of a fixed input descriptor, or else f32.
        pub fn dtype(mut self, dtype: $crate::memory::DType) -> Self {
            self.request.dtype = Some(dtype);
            self
        }

        /// The type of what the pass writes: `dst`, `diff_src` or `diff_weights`.
        pub fn output_dtype(mut self, dtype: $crate::memory::DType) -> Self {
            self.request.output_dtype = Some(dtype);
            self
        }

        /// The layout of the source, or of its gradient. The default is *any*.
        pub fn src(mut self, layout: impl Into<$crate::memory::Layout>) -> Self {
            self.request.src = layout.into();
            self
        }

        /// The layout of the weights, or of their gradient. The default is *any*.
        pub fn weights(mut self, layout: impl Into<$crate::memory::Layout>) -> Self {
            self.request.weights = layout.into();
            self
        }

        /// The layout of the destination, or of its gradient. The default is *any*.
        pub fn dst(mut self, layout: impl Into<$crate::memory::Layout>) -> Self {
            self.request.dst = layout.into();
            self
        }

        /// One layout for both [`src`](Self::src) and [`dst`](Self::dst).
        pub fn activations(self, layout: impl Into<$crate::memory::Layout>) -> Self {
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
pub(crate) use builder_methods;

/// The setters that only a forward pass has.
macro_rules! forward_methods {
    () => {
        /// Adds a bias of this type, with one value for each destination channel.
        pub fn bias(mut self, dtype: $crate::memory::DType) -> Self {
            self.request.bias = Some(dtype);
            self
        }

        /// The type of the weights, if it is not the source's. An f32 source takes f16 or bf16 weights, which a product
        /// widens in its registers, so that reading them takes half the time.
        pub fn weights_dtype(mut self, dtype: $crate::memory::DType) -> Self {
            self.request.weights_dtype = Some(dtype);
            self
        }

        /// Fuses these steps into the store.
        pub fn post_ops(mut self, post_ops: $crate::primitive::PostOps) -> Self {
            self.request.post_ops = post_ops;
            self
        }
    };
}
pub(crate) use forward_methods;

/// The setters that only a backward-weights pass has.
macro_rules! gradient_methods {
    () => {
        /// Computes the gradient of the bias too, in this type.
        pub fn bias(mut self, dtype: $crate::memory::DType) -> Self {
            self.request.bias = Some(dtype);
            self
        }
    };
}
pub(crate) use gradient_methods;

/// The getters of a plan type with a field `plan`.
macro_rules! plan_methods {
    () => {
        /// The layout of the source, or of its gradient.
        pub fn src_desc(&self) -> &$crate::memory::MemoryDesc {
            $crate::primitive::common::layer::LayerArguments::of(&self.plan).src.desc()
        }

        /// The layout of the weights, or of their gradient.
        pub fn weights_desc(&self) -> &$crate::memory::MemoryDesc {
            $crate::primitive::common::layer::LayerArguments::of(&self.plan).weights.desc()
        }

        /// The layout of the bias or its gradient, if the plan has one.
        pub fn bias_desc(&self) -> Option<&$crate::memory::MemoryDesc> {
            $crate::primitive::common::layer::LayerArguments::of(&self.plan).bias.desc_if_planned()
        }

        /// The layout of the destination, or of its gradient.
        pub fn dst_desc(&self) -> &$crate::memory::MemoryDesc {
            $crate::primitive::common::layer::LayerArguments::of(&self.plan).dst.desc()
        }

        /// How the plan will run.
        pub fn info(&self) -> &$crate::primitive::PlanInfo {
            &self.plan.info
        }
    };
}
pub(crate) use plan_methods;

/// `execute` and `execute_with` for one pass. The orders are those of `LayerDescs::declare`.
macro_rules! layer_execute {
    ($(#[$doc:meta])* forward for $type:ty) => {
        $crate::primitive::common::signature::execute! {
            $(#[$doc])*
            $type: fn(src: View<'_>, weights: View<'_>, bias: Option<View<'_>>, dst: ViewMut<'_>)
            inputs [src, weights, bias] outputs [dst]
        }
    };
    ($(#[$doc:meta])* backward_data for $type:ty) => {
        $crate::primitive::common::signature::execute! {
            $(#[$doc])*
            $type: fn(diff_dst: View<'_>, weights: View<'_>, diff_src: ViewMut<'_>)
            inputs [diff_dst, weights, None] outputs [diff_src]
        }
    };
    ($(#[$doc:meta])* backward_weights for $type:ty) => {
        $crate::primitive::common::signature::execute! {
            $(#[$doc])*
            $type: fn(
                src: View<'_>,
                diff_dst: View<'_>,
                diff_weights: ViewMut<'_>,
                diff_bias: Option<ViewMut<'_>>,
            )
            inputs [src, diff_dst] outputs [diff_weights, diff_bias]
        }
    };
}
pub(crate) use layer_execute;
