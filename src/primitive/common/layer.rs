//! What convolution, linear and matmul share: a source, weights, a bias and a destination, in three
//! passes. Each tensor's name here also stands for its gradient.

use anydnn_kernels::{Slice, SliceMut};

use crate::error::{Result, ensure};
use crate::memory::{DType, Layout, MemoryDesc, ViewMut};
use crate::primitive::plan::{
    Argument, Arguments, CheckedCall, ExtraOperands, PassKind, Plan, Planner, Request,
};
use crate::runtime::log::{LoggedTensor, Record};

/// What a pass calls its tensors.
#[derive(Clone, Copy)]
pub struct LayerNames {
    pub src: &'static str,
    pub weights: &'static str,
    pub bias: &'static str,
    pub dst: &'static str,
}

impl LayerNames {
    pub fn of(pass: PassKind) -> LayerNames {
        let forward = LayerNames { src: "src", weights: "weights", bias: "bias", dst: "dst" };
        let backward = LayerNames { dst: "diff_dst", ..forward };
        match pass {
            PassKind::BackwardData => LayerNames { src: "diff_src", ..backward },
            PassKind::BackwardWeights => {
                LayerNames { weights: "diff_weights", bias: "diff_bias", ..backward }
            }
            _ => forward,
        }
    }
}

/// The types that a request implies.
pub struct LayerTypes {
    /// That of the two tensors that the pass reads, or of the wider one.
    pub input: DType,
    pub src: DType,
    pub weights: DType,
    pub dst: DType,
}

impl LayerTypes {
    pub fn of(request: &Request) -> Result<LayerTypes> {
        let Request { src, weights, dst, .. } = request;
        let input = |first: &Layout, second: &Layout| {
            let input = request.dtype.or(first.dtype()).or(second.dtype()).unwrap_or_default();
            LayerTypes { input, src: input, weights: input, dst: input }
        };
        let output = |written: &Layout, types: &LayerTypes| {
            request.output_dtype.or(written.dtype()).unwrap_or(types.input)
        };
        Ok(match request.pass {
            PassKind::BackwardData => {
                let types = input(weights, dst);
                LayerTypes { src: output(src, &types), ..types }
            }
            PassKind::BackwardWeights => {
                let types = input(dst, src);
                LayerTypes { weights: output(weights, &types), ..types }
            }
            _ => {
                let types = input(src, if request.weights_dtype.is_some() { src } else { weights });
                let (input, weights) = (types.input, request.weights_dtype.unwrap_or(types.input));
                let fits = input == weights || input == DType::F32;
                ensure!(
                    fits,
                    TypeMismatch,
                    "weights_dtype",
                    "that of the source, {input}, as that is not f32",
                    "{weights}"
                );
                LayerTypes { weights, dst: output(dst, &types), ..types }
            }
        })
    }
}

/// The layouts that a negotiation has settled on, as the caller has them.
pub struct LayerDescs {
    pub src: MemoryDesc,
    pub weights: MemoryDesc,
    /// Other dims for the same memory as `weights`, which a call may use instead.
    pub weights_alias: Option<MemoryDesc>,
    pub bias: Option<MemoryDesc>,
    pub dst: MemoryDesc,
}

impl LayerDescs {
    /// Makes them the plan's arguments. The kernel stages them by itself.
    pub fn declare(self, planner: &mut Planner<'_>) {
        let names = LayerNames::of(planner.pass());
        let src = Argument::new(names.src, Some(self.src));
        let weights =
            Argument::new(names.weights, Some(self.weights)).with_alias(self.weights_alias);
        // A bias may be a slice of a longer vector.
        let bias = Argument::new(names.bias, self.bias).at_any_offset();
        let dst = Argument::new(names.dst, Some(self.dst));
        planner.arguments.operands_note = ", one for each binary post-op";
        (planner.arguments.inputs, planner.arguments.outputs) = match planner.pass() {
            PassKind::BackwardData => (vec![dst, weights, bias], vec![src]),
            PassKind::BackwardWeights => (vec![src, dst], vec![weights, bias]),
            _ => (vec![src, weights, bias], vec![dst]),
        };
    }
}

/// The arguments of a layer's plan, whichever its pass.
pub struct LayerArguments<'a> {
    pub src: &'a Argument,
    pub weights: &'a Argument,
    pub bias: &'a Argument,
    pub dst: &'a Argument,
}

impl<'a> LayerArguments<'a> {
    #[inline]
    pub fn of(plan: &'a Plan) -> Self {
        let Arguments { inputs, outputs, .. } = &plan.arguments;
        match (plan.request.pass, &inputs[..], &outputs[..]) {
            (PassKind::Forward, [src, weights, bias], [dst])
            | (PassKind::BackwardData, [dst, weights, bias], [src])
            | (PassKind::BackwardWeights, [src, dst], [weights, bias]) => {
                LayerArguments { src, weights, bias, dst }
            }
            _ => unreachable!("`LayerDescs::declare` made the lists"),
        }
    }
}

/// A layer's record in the log, with oneDNN's name for the primitive.
pub fn layer_record(plan: &Plan, primitive: &'static str, problem: String) -> Record {
    let Plan { request, info, .. } = plan;
    let LayerArguments { src, weights, bias, dst } = LayerArguments::of(plan);
    let tensors = vec![
        LoggedTensor::negotiated("src", src.desc(), request.src.is_any()),
        LoggedTensor::negotiated("wei", weights.desc(), request.weights.is_any()),
        match bias.desc_if_planned() {
            Some(desc) => LoggedTensor::new("bia", desc),
            None => LoggedTensor::absent("bia"),
        },
        LoggedTensor::negotiated("dst", dst.desc(), request.dst.is_any()),
    ];
    Record {
        pass: Some(request.pass.name()),
        attributes: request.post_ops.attribute(dst.desc().rank()),
        ..Record::new(primitive, info, tensors, problem)
    }
}

/// The caller's slices in a forward or backward-data pass. The bias starts at its first element, and
/// the others still have their descriptors' offsets before them.
pub struct DataSlices<'a> {
    /// `src`, or `diff_dst`.
    pub input: Slice<'a>,
    pub weights: Slice<'a>,
    pub bias: Option<Slice<'a>>,
    pub operands: ExtraOperands<'a>,
    /// `dst`, or `diff_src`.
    pub output: SliceMut<'a>,
}

impl<'a> DataSlices<'a> {
    #[inline]
    pub fn of(call: CheckedCall<'a>) -> Self {
        let ([Some(input), Some(weights), bias], [Some(output)]) = (call.inputs, call.outputs)
        else {
            unreachable!("the call has been checked")
        };
        DataSlices {
            input: input.data,
            weights: weights.data,
            bias: bias.map(|bias| bias.elements()),
            operands: call.operands,
            output: output.data.reborrow(),
        }
    }
}

/// Like [`DataSlices`], for a backward-weights pass.
pub struct GradientSlices<'a> {
    pub src: Slice<'a>,
    pub diff_dst: Slice<'a>,
    pub diff_weights: SliceMut<'a>,
    pub diff_bias: Option<SliceMut<'a>>,
}

impl<'a> GradientSlices<'a> {
    #[inline]
    pub fn of(call: CheckedCall<'a>) -> Self {
        let ([Some(src), Some(diff_dst)], [Some(diff_weights), diff_bias]) =
            (call.inputs, call.outputs)
        else {
            unreachable!("the call has been checked")
        };
        GradientSlices {
            src: src.data,
            diff_dst: diff_dst.data,
            diff_weights: diff_weights.data.reborrow(),
            diff_bias: diff_bias.take().map(ViewMut::into_elements),
        }
    }
}
