//! Every public path of the last release, as rustdoc's list of all items and the re-exports give
//! them, and the methods that none of its programs calls. `check-released-api` compiles this.

mod root {
    use anydnn::{Error, ErrorKind, Isa, Result, Tensor, set_max_isa};
}

mod autograd {
    use anydnn::autograd::{
        Backprop, ConvOptions, Derivative, Event, Parameter, Profile, Rng, Tensor, enable_grad,
        grad, is_recording, no_grad, operation, profile, set_buffer_pool_capacity,
    };
}

mod memory {
    use anydnn::memory::{Buffer, DType, Element, Layout, MAX_RANK, MemoryDesc, View, ViewMut};
}

mod nn {
    use anydnn::nn::{
        Activation, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveAvgPoolNd,
        AvgPool1d, AvgPool2d, AvgPool3d, AvgPoolNd, BatchNorm1d, BatchNorm2d, BatchNorm3d,
        BatchNormNd, Conv1d, Conv2d, Conv3d, ConvNd, ConvNdBuilder, ConvTranspose1d,
        ConvTranspose2d, ConvTranspose3d, Dropout, Flatten, GroupNorm, Layer, LayerNorm, Linear,
        LinearBuilder, MaxPool1d, MaxPool2d, MaxPool3d, MaxPoolNd, Mode, Module, NormBuilder,
        PerAxis, Sequential, Visitor, from_fn,
    };
}

mod optim {
    use anydnn::optim::{
        AdamW, AdamWBuilder, Checkpoint, Loaded, Optimizer, Sgd, SgdBuilder, StateEntry,
    };
}

mod primitive {
    use anydnn::primitive::{
        Activation, Algorithm, Backward, BackwardData, BackwardWeights, Binary, BinaryOp, Concat,
        ConcatPlan, Conv, ConvBuilder, ConvPlan, Declined, Eltwise, Extras, Forward, InnerReorder,
        LayerNorm, Linear, LinearBuilder, LinearPlan, Matmul, MatmulPlan, Norm, OpBuilder, OpPlan,
        Operation, Pass, PlanInfo, Pool, PostOps, PreparedConv, Reduce, ReduceOp, Reorder, Softmax,
        Statistics, UnaryOp, reorder, set_plan_cache_capacity,
    };
}

mod blas {
    use anydnn::primitive::blas::{
        addbmm, addbmm_in_place, addbmm_into, addmm, addmm_in_place, addmm_into, baddbmm,
        baddbmm_in_place, baddbmm_into, bmm, bmm_into, gemm, mm, mm_into,
    };
}

mod reference {
    use anydnn::reference::{
        activation, bias_gradient, conv_backward_data, conv_backward_weights, conv_forward,
        linear_backward_data, linear_backward_weights, linear_forward, matmul, post_ops,
    };
}

fn methods(
    desc: &anydnn::memory::MemoryDesc,
    reorder: &anydnn::primitive::InnerReorder,
    declined: &anydnn::primitive::Declined,
    mode: &anydnn::nn::Mode,
    norm: &anydnn::nn::BatchNorm2d,
    derivative: anydnn::autograd::Derivative,
) {
    let _: Vec<(usize, usize)> = desc.inner_blocks().collect();
    let _: &anydnn::memory::MemoryDesc = reorder.native();
    let _: &str = declined.reason();
    let _: bool = mode.is_training();
    let _: &anydnn::autograd::Parameter = norm.running_var();
    let _: anydnn::autograd::Derivative = derivative.differentiable();
}
