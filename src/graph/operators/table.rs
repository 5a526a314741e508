//! Every operator, with what the passes must know of it.

use super::setup::{Kernel, Setup};
use super::*;
use crate::error::{Result, ensure};
use crate::graph::ir::Node;

/// As many inputs as a node likes. None of them may then be left out, but for a loop's.
const MANY: usize = usize::MAX;

/// The domain of ONNX Runtime's own operators.
pub(crate) const MICROSOFT: &str = "com.microsoft";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schema {
    /// `None` for an operator of our own, which no file has.
    pub domain: Option<&'static str>,
    /// The oldest opset in which it means what we compute.
    pub since: u32,
    required_inputs: usize,
    pub max_inputs: usize,
    /// The first of the inputs whose values, and not only their dims, decide the dims of the outputs.
    pub shaped_by: usize,
    /// Whether it may take far longer than reading its inputs and writing its outputs.
    pub is_costly: bool,
    /// Whether the same inputs are sure to give the same outputs.
    pub is_repeatable: bool,
}

const fn since(opset: u32) -> Schema {
    Schema {
        domain: Some(""),
        since: opset,
        required_inputs: 0,
        max_inputs: 0,
        shaped_by: MANY,
        is_costly: false,
        is_repeatable: true,
    }
}

const fn microsoft() -> Schema {
    Schema { domain: Some(MICROSOFT), ..since(1) }
}

const fn ours() -> Schema {
    Schema { domain: None, ..since(1) }
}

impl Schema {
    const fn inputs(self, required_inputs: usize, max_inputs: usize) -> Schema {
        Schema { required_inputs, max_inputs, ..self }
    }

    const fn shaped_by(self, shaped_by: usize) -> Schema {
        Schema { shaped_by, ..self }
    }

    const fn costly(self) -> Schema {
        Schema { is_costly: true, ..self }
    }

    const fn unrepeatable(self) -> Schema {
        Schema { is_repeatable: false, ..self }
    }
}

macro_rules! operators {
    ($($name:ident: $schema:expr, $build:path;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(clippy::upper_case_acronyms, reason = "they have ONNX's names")]
        pub(crate) enum OpType {
            $($name,)*
        }

        const OPERATORS: &[(&str, Schema, fn(&Setup<'_>) -> Result<Kernel>)] = &[$((stringify!($name), $schema, $build),)*];

        impl OpType {
            pub fn named(name: &str) -> Option<OpType> {
                match name {
                    $(stringify!($name) => Some(OpType::$name),)*
                    _ => None,
                }
            }
        }
    };
}

impl OpType {
    pub fn name(self) -> &'static str {
        OPERATORS[self as usize].0
    }

    pub fn schema(self) -> &'static Schema {
        &OPERATORS[self as usize].1
    }

    pub(super) fn build(self, setup: &Setup<'_>) -> Result<Kernel> {
        OPERATORS[self as usize].2(setup)
    }

    pub(super) fn check_counts(self, node: &Node) -> Result<()> {
        let Schema { required_inputs, max_inputs, .. } = *self.schema();
        let count = node.inputs.len();
        // Stages and inner graphs bring inputs of their own.
        let fits =
            count <= max_inputs || !node.stages.is_empty() || node.inner_graphs().next().is_some();
        ensure!(fits, Unsupported, "inputs", "at most {max_inputs}", "{count}");
        let required = if max_inputs == MANY && required_inputs > 0 {
            count.max(required_inputs)
        } else {
            required_inputs
        };
        for index in 0..required {
            ensure!(node.input(index).is_some(), InvalidFile, "inputs", "an input {index}", "none");
        }
        Ok(())
    }
}

operators! {
    Abs: since(6).inputs(1, 1), elementwise::abs;
    Acos: since(7).inputs(1, 1), scalar::acos;
    Acosh: since(9).inputs(1, 1), scalar::acosh;
    Asin: since(7).inputs(1, 1), scalar::asin;
    Asinh: since(9).inputs(1, 1), scalar::asinh;
    Atan: since(7).inputs(1, 1), scalar::atan;
    Atanh: since(9).inputs(1, 1), scalar::atanh;
    Ceil: since(6).inputs(1, 1), elementwise::ceil;
    Celu: since(12).inputs(1, 1), elementwise::celu;
    Clip: since(11).inputs(1, 3), elementwise::clip;
    Cos: since(7).inputs(1, 1), elementwise::cos;
    Cosh: since(9).inputs(1, 1), scalar::cosh;
    Elu: since(6).inputs(1, 1), elementwise::activate;
    Erf: since(9).inputs(1, 1), elementwise::erf;
    Exp: since(6).inputs(1, 1), elementwise::exp;
    Floor: since(6).inputs(1, 1), elementwise::floor;
    Gelu: since(20).inputs(1, 1), elementwise::activate;
    HardSigmoid: since(6).inputs(1, 1), elementwise::hard_sigmoid;
    HardSwish: since(14).inputs(1, 1), elementwise::activate;
    IsInf: since(10).inputs(1, 1), logic::is_inf;
    IsNaN: since(9).inputs(1, 1), logic::is_nan;
    LeakyRelu: since(6).inputs(1, 1), elementwise::activate;
    Log: since(6).inputs(1, 1), elementwise::log;
    Mish: since(18).inputs(1, 1), elementwise::activate;
    Neg: since(6).inputs(1, 1), elementwise::neg;
    Not: since(1).inputs(1, 1), logic::not;
    Reciprocal: since(6).inputs(1, 1), elementwise::reciprocal;
    Relu: since(6).inputs(1, 1), elementwise::activate;
    Round: since(11).inputs(1, 1), elementwise::round;
    Selu: since(6).inputs(1, 1), elementwise::selu;
    Shrink: since(9).inputs(1, 1), elementwise::shrink;
    Sigmoid: since(6).inputs(1, 1), elementwise::activate;
    Sign: since(9).inputs(1, 1), elementwise::sign;
    Sin: since(7).inputs(1, 1), elementwise::sin;
    Sinh: since(9).inputs(1, 1), scalar::sinh;
    Softplus: since(1).inputs(1, 1), elementwise::activate;
    Softsign: since(1).inputs(1, 1), elementwise::softsign;
    Sqrt: since(6).inputs(1, 1), elementwise::sqrt;
    Swish: since(24).inputs(1, 1), elementwise::swish;
    Tan: since(7).inputs(1, 1), scalar::tan;
    Tanh: since(6).inputs(1, 1), elementwise::activate;
    ThresholdedRelu: since(10).inputs(1, 1), elementwise::thresholded_relu;
    Cast: since(6).inputs(1, 1), elementwise::cast_to;
    CastLike: since(15).inputs(2, 2), elementwise::cast_like;

    Add: since(7).inputs(2, 2), arithmetic::add;
    Sub: since(7).inputs(2, 2), arithmetic::sub;
    Mul: since(7).inputs(2, 2), arithmetic::mul;
    Div: since(7).inputs(2, 2), arithmetic::div;
    Pow: since(7).inputs(2, 2), arithmetic::pow;
    Mod: since(10).inputs(2, 2), arithmetic::modulo;
    PRelu: since(7).inputs(2, 2), arithmetic::prelu;
    Max: since(8).inputs(1, MANY), arithmetic::max;
    Min: since(8).inputs(1, MANY), arithmetic::min;
    Sum: since(8).inputs(1, MANY), arithmetic::sum;
    Mean: since(8).inputs(1, MANY), arithmetic::mean;
    Equal: since(7).inputs(2, 2), logic::equal;
    Less: since(7).inputs(2, 2), logic::less;
    LessOrEqual: since(12).inputs(2, 2), logic::less_or_equal;
    Greater: since(7).inputs(2, 2), logic::greater;
    GreaterOrEqual: since(12).inputs(2, 2), logic::greater_or_equal;
    And: since(7).inputs(2, 2), logic::and;
    Or: since(7).inputs(2, 2), logic::or;
    Xor: since(7).inputs(2, 2), logic::xor;
    BitShift: since(11).inputs(2, 2), logic::bit_shift;
    BitwiseAnd: since(18).inputs(2, 2), logic::bitwise_and;
    BitwiseNot: since(18).inputs(1, 1), logic::bitwise_not;
    BitwiseOr: since(18).inputs(2, 2), logic::bitwise_or;
    BitwiseXor: since(18).inputs(2, 2), logic::bitwise_xor;
    Where: since(9).inputs(3, 3), arithmetic::where_;

    Identity: since(1).inputs(1, 1), shapes::identity;
    Constant: since(1).inputs(0, 0), shapes::constant;
    ConstantOfShape: since(9).inputs(1, 1).shaped_by(0), shapes::constant_of_shape;
    Range: since(11).inputs(3, 3).shaped_by(0), shapes::range;
    Shape: since(1).inputs(1, 1), shapes::shape;
    Size: since(1).inputs(1, 1), shapes::size;
    Reshape: since(5).inputs(2, 2).shaped_by(1), shapes::reshape_to;
    Flatten: since(1).inputs(1, 1), shapes::flatten;
    Squeeze: since(1).inputs(1, 2).shaped_by(1), shapes::squeeze;
    Unsqueeze: since(1).inputs(1, 2).shaped_by(1), shapes::unsqueeze;
    Transpose: since(1).inputs(1, 1), shapes::permute;
    Expand: since(8).inputs(2, 2).shaped_by(1), shapes::expand;
    Tile: since(6).inputs(2, 2).shaped_by(1), shapes::tile;
    Concat: since(4).inputs(1, MANY), shapes::concat;
    Split: since(2).inputs(1, 2).shaped_by(1), shapes::split;
    Slice: since(10).inputs(3, 5).shaped_by(1), shapes::slice;

    Gather: since(1).inputs(2, 2), gather::gather;
    GatherElements: since(11).inputs(2, 2), gather::gather_elements;
    GatherND: since(11).inputs(2, 2), gather::gather_nd;
    ScatterElements: since(11).inputs(3, 3), scatter::scatter_elements;
    ScatterND: since(11).inputs(3, 3), scatter::scatter_nd;
    Compress: since(9).inputs(2, 2).shaped_by(1), gather::compress;
    NonZero: since(9).inputs(1, 1).shaped_by(0), gather::non_zero;
    OneHot: since(9).inputs(3, 3).shaped_by(1), gather::one_hot;

    DepthToSpace: since(1).inputs(1, 1), rearrange::depth_to_space;
    SpaceToDepth: since(1).inputs(1, 1), rearrange::space_to_depth;
    Trilu: since(14).inputs(1, 2), rearrange::trilu;
    EyeLike: since(9).inputs(1, 1), rearrange::eye_like;
    ReverseSequence: since(10).inputs(2, 2), rearrange::reverse_sequence;
    Col2Im: since(18).inputs(3, 3).shaped_by(1), rearrange::col2im;
    CenterCropPad: since(18).inputs(2, 2).shaped_by(1), pad::center_crop_pad;
    Pad: since(11).inputs(2, 4).shaped_by(1), pad::pad;

    Resize: since(11).inputs(1, 4).shaped_by(1), resize::resize;

    ReduceSum: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_sum;
    ReduceMean: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_mean;
    ReduceMax: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_max;
    ReduceMin: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_min;
    ReduceProd: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_prod;
    ReduceL1: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_l1;
    ReduceL2: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_l2;
    ReduceLogSum: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_log_sum;
    ReduceLogSumExp: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_log_sum_exp;
    ReduceSumSquare: since(1).inputs(1, 2).shaped_by(1), reduce::reduce_sum_square;
    ArgMax: since(1).inputs(1, 1), reduce::arg_max;
    ArgMin: since(1).inputs(1, 1), reduce::arg_min;
    TopK: since(10).inputs(2, 2).shaped_by(1), reduce::top_k;
    CumSum: since(11).inputs(2, 2), reduce::cum_sum;

    Softmax: since(1).inputs(1, 1), softmax::softmax;
    LogSoftmax: since(1).inputs(1, 1), softmax::log_softmax;
    Hardmax: since(1).inputs(1, 1), softmax::hardmax;
    NegativeLogLikelihoodLoss: since(12).inputs(2, 3), softmax::negative_log_likelihood_loss;
    SoftmaxCrossEntropyLoss: since(12).inputs(2, 3), softmax::softmax_cross_entropy_loss;

    BatchNormalization: since(9).inputs(5, 5), norms::batch_normalization;
    InstanceNormalization: since(6).inputs(3, 3), norms::instance_normalization;
    GroupNormalization: since(18).inputs(3, 3), norms::group_normalization;
    LayerNormalization: since(17).inputs(2, 3), norms::layer_normalization;
    RMSNormalization: since(23).inputs(2, 2), norms::rms_normalization;
    LpNormalization: since(1).inputs(1, 1), norms::lp_normalization;
    MeanVarianceNormalization: since(9).inputs(1, 1), norms::mean_variance_normalization;
    LRN: since(1).inputs(1, 1).costly(), norms::lrn;

    Conv: since(1).inputs(2, 3).costly(), conv::conv;
    ConvTranspose: since(1).inputs(2, 3).costly(), conv::conv_transpose;

    MaxPool: since(1).inputs(1, 1).costly(), pool::max_pool;
    AveragePool: since(1).inputs(1, 1).costly(), pool::average_pool;
    LpPool: since(2).inputs(1, 1).costly(), pool::lp_pool;
    GlobalAveragePool: since(1).inputs(1, 1), pool::global_average_pool;
    GlobalMaxPool: since(1).inputs(1, 1), pool::global_max_pool;
    GlobalLpPool: since(2).inputs(1, 1), pool::global_lp_pool;
    MaxUnpool: since(9).inputs(2, 3).shaped_by(2), pool::max_unpool;

    MatMul: since(1).inputs(2, 2).costly(), products::matmul;
    Gemm: since(7).inputs(2, 3).costly(), products::gemm;

    Einsum: since(12).inputs(1, MANY).costly(), einsum::einsum;

    Attention: since(23).inputs(3, 7).costly(), attention::attention;
    RotaryEmbedding: since(23).inputs(3, 4), attention::rotary_embedding;

    LSTM: since(7).inputs(3, 8).costly(), recurrent::lstm;
    GRU: since(7).inputs(3, 6).costly(), recurrent::gru;
    RNN: since(7).inputs(3, 6).costly(), recurrent::rnn;

    QuantizeLinear: since(10).inputs(2, 3), quantized::quantize_linear;
    DequantizeLinear: since(10).inputs(2, 3), quantized::dequantize_linear;
    DynamicQuantizeLinear: since(11).inputs(1, 1), quantized::dynamic_quantize_linear;
    MatMulInteger: since(10).inputs(2, 4).costly(), quantized::matmul_integer;
    ConvInteger: since(10).inputs(2, 4).costly(), quantized::conv_integer;
    QLinearMatMul: since(10).inputs(8, 8).costly(), quantized::qlinear_matmul;
    QLinearConv: since(10).inputs(8, 9).costly(), quantized::qlinear_conv;

    RandomNormal: since(1).inputs(0, 0).unrepeatable(), random::normal;
    RandomNormalLike: since(1).inputs(1, 1).unrepeatable(), random::normal;
    RandomUniform: since(1).inputs(0, 0).unrepeatable(), random::uniform;
    RandomUniformLike: since(1).inputs(1, 1).unrepeatable(), random::uniform;
    Bernoulli: since(15).inputs(1, 1).unrepeatable(), random::bernoulli;
    Multinomial: since(7).inputs(1, 1).unrepeatable(), random::multinomial;
    Dropout: since(7).inputs(1, 3).unrepeatable(), random::dropout;

    GridSample: since(16).inputs(2, 2).costly(), sampling::grid_sample;
    AffineGrid: since(20).inputs(2, 2).shaped_by(1), sampling::affine_grid;
    RoiAlign: since(10).inputs(3, 3).costly(), detection::roi_align;
    NonMaxSuppression: since(10).inputs(2, 5).shaped_by(0).costly(), detection::non_max_suppression;

    DFT: since(17).inputs(1, 3).shaped_by(1).costly(), signal::dft;
    STFT: since(17).inputs(2, 4).shaped_by(1).costly(), signal::stft;
    HannWindow: since(17).inputs(1, 1).shaped_by(0), signal::hann_window;
    HammingWindow: since(17).inputs(1, 1).shaped_by(0), signal::hamming_window;
    BlackmanWindow: since(17).inputs(1, 1).shaped_by(0), signal::blackman_window;

    SequenceConstruct: since(11).inputs(1, MANY), sequences::sequence_construct;
    SequenceEmpty: since(11).inputs(0, 0), sequences::sequence_empty;
    SequenceAt: since(11).inputs(2, 2).shaped_by(1), sequences::sequence_at;
    SequenceInsert: since(11).inputs(2, 3).shaped_by(2), sequences::sequence_insert;
    SequenceErase: since(11).inputs(1, 2).shaped_by(1), sequences::sequence_erase;
    SequenceLength: since(11).inputs(1, 1), sequences::sequence_length;
    SplitToSequence: since(11).inputs(1, 2).shaped_by(1).costly(), sequences::split_to_sequence;
    ConcatFromSequence: since(11).inputs(1, 1), sequences::concat_from_sequence;

    If: since(1).inputs(1, 1).shaped_by(0).unrepeatable(), control::if_;
    Loop: since(1).inputs(0, MANY).shaped_by(0).unrepeatable(), control::loop_;
    Scan: since(9).inputs(1, MANY).shaped_by(0).unrepeatable(), control::scan;

    // What ONNX Runtime's quantizer writes beside QLinearConv.
    QGemm: microsoft().inputs(6, 9).costly(), quantized::qgemm;
    QLinearAdd: microsoft().inputs(2, 8), quantized::qlinear_add;
    QLinearMul: microsoft().inputs(2, 8), quantized::qlinear_mul;
    QLinearSigmoid: microsoft().inputs(2, 5), quantized::qlinear_sigmoid;
    QLinearLeakyRelu: microsoft().inputs(2, 5), quantized::qlinear_leaky_relu;
    QLinearSoftmax: microsoft().inputs(2, 5), quantized::qlinear_softmax;
    QLinearConcat: microsoft().inputs(5, MANY), quantized::qlinear_concat;
    QLinearAveragePool: microsoft().inputs(2, 5).costly(), quantized::qlinear_average_pool;
    QLinearGlobalAveragePool: microsoft().inputs(5, 5), quantized::qlinear_global_average_pool;

    // A traced graph has the first, and the passes make them all.
    Linear: ours().inputs(2, 3).costly(), products::linear;
    QuantizedConv: ours().inputs(2, 9).costly(), quantized::quantized_conv;
    QuantizedLinear: ours().inputs(2, 9).costly(), quantized::quantized_linear;
    ProductShape: ours().inputs(2, 2), products::product_shape;
    Elementwise: ours().inputs(1, 1), elementwise::stages;
    Normalization: ours().inputs(1, 1), norms::normalization;
    FusedAttention: ours().inputs(3, 5).costly(), attention::fused;
    ChannelsLast: ours().inputs(1, 1), shapes::channels_last;
}
