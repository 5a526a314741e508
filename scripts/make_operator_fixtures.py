"""Writes tests/fixtures/onnx/operators.safetensors: tiny models for every operator, with ONNX Runtime's results.

It needs onnx, onnxruntime and safetensors. For each case, the file has `CASE/model`, `CASE/input/NAME` and
`CASE/output/NAME`; `CASE/differentiable` if gradients are to be checked; and `CASE/fused`, the text of the last
operator after fusion.

A case is in ONNX's text syntax, with `;` between nodes. A number or a list in place of an input is a constant. Values
whose names start with `y` are the outputs. A tuple stands for floats of those dims.
"""

import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from safetensors.numpy import save_file

ROOT = Path(__file__).parent.parent
FILE = ROOT / "tests" / "fixtures" / "onnx" / "operators.safetensors"
STEP = 1 / 512  # Of the finite differences, as in tests/suite/onnx/operators.rs.
CASES = {}


def case(name: str, text: str, opset: int = 21, stored: dict | None = None, gradients: bool = True, fused: str = "", **inputs) -> None:
    assert name not in CASES, name
    CASES[name] = (text, opset, stored or {}, gradients, fused, inputs)


def one(name: str, attributes: str = "", arguments: str = "", outputs: str = "y", **rest) -> None:
    """One node, whose operator starts the name. By default it reads the inputs, and then what is stored."""
    names = [key for key in rest if key not in ("opset", "stored", "gradients", "fused")] + list(rest.get("stored", {}))
    operator = name.split()[0]
    domain = "" if onnx.defs.has(operator) else "com.microsoft."
    case(name, f"{outputs} = {domain}{operator}{attributes and f'<{attributes}>'}({arguments or ', '.join(names)})", **rest)


def floats(*dims: int, low: float = -1.5, high: float = 1.5):
    """All well apart, so that there are no ties."""
    count = int(np.prod(dims))
    return lambda rng: (low + (high - low) * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)).astype("f4").reshape(dims)


def positive(*dims: int):
    return floats(*dims, low=0.5, high=2)


def scales(*dims: int):
    return floats(*dims, low=0.01, high=0.02)


def integers(dtype: str, *dims: int, low: int = -9, high: int = 9):
    return lambda rng: np.asarray(rng.integers(low, high + 1, dims)).astype(dtype)


def u8(*dims: int):
    """Too small for a sum of two products to saturate 16 bits, as it would in ONNX Runtime."""
    return integers("u1", *dims, low=0, high=127)


def i8(*dims: int):
    return integers("i1", *dims, low=-63, high=63)


def booleans(*dims: int):
    return lambda rng: (rng.permutation(int(np.prod(dims))) % 2 == 0).reshape(dims)


def i32(values) -> np.ndarray:
    return np.array(values, "i4")


def f32(values) -> np.ndarray:
    return np.array(values, "f4")


X, IMAGE = (2, 2, 2), (1, 2, 4, 5)


def elementwise() -> None:
    for name in "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Gelu Identity Mish Neg Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Tanh".split():
        one(name, x=X)
    for name in "Acos Asin Atanh Tan".split():
        one(name, x=floats(*X, low=-0.8, high=0.8))
    for name in "Log Reciprocal Sqrt".split():
        one(name, x=positive(*X))
    one("Acosh", x=floats(*X, low=1.2, high=4))
    for name, attributes in {
        "Celu": "alpha=2.0", "Elu": "alpha=0.5", "Gelu tanh": 'approximate="tanh"', "HardSigmoid": "alpha=0.3, beta=0.4", "HardSwish": "",
        "LeakyRelu": "alpha=0.2", "Selu": "alpha=1.5, gamma=2.0", "Shrink": "bias=0.5, lambd=1.0", "ThresholdedRelu": "alpha=2.0",
    }.items():
        one(name, attributes, x=floats(*X, low=-4, high=4))
    one("Swish", "alpha=1.5", x=X, opset=24)
    one("Round halves", x=f32([-2.5, -0.5, 0.5, 1.5, 2.5]), gradients=False)
    one("Clip", "", "x, -0.75, 0.75", x=X)
    one("Clip above", "", "x, , 3", x=integers("i8", 6))
    special = f32([np.nan, np.inf, -np.inf, 0, -1])
    for name, attributes in {"IsNaN": "", "IsInf": "", "IsInf positive": "detect_negative=0", "Sqrt special": ""}.items():
        one(name, attributes, x=special, gradients=False)
    for name, to in {"i32": 6, "i64": 7, "bool": 9, "f16": 10}.items():
        one(f"Cast to {name}", f"to={to}", x=f32([-2.7, 0, 0.3, 5.9]), gradients=False)
    one("Cast from u8", "to=1", x=u8(*X))
    one("CastLike", x=integers("i8", *X), like=(1,), gradients=False)

    for name in "Add Sub Mul PRelu".split():
        one(name, a=X, b=(2, 1))
    for name in "Add Sub Mul Div Mod Max Min".split():
        one(f"{name} integers", a=np.array([[7], [-7], [2**24 + 1]]), b=np.array([2, -3]))
    one("Div", a=X, b=positive(2))
    one("Pow", a=positive(*X), b=(2,))
    one("Pow whole", "", "x, 3", x=X)
    one("Mod floats", "fmod=1", "x, 0.75", x=X)
    for name in "Max Min Sum Mean".split():
        one(name, a=X, b=(2, 1), c=f32(0.1))
    for name in "Equal Less LessOrEqual Greater GreaterOrEqual".split():
        one(name, a=f32([[0], [1], [np.nan]]), b=f32([0, 1]))
    for name in "And Or Xor".split():
        one(name, a=booleans(2, 1, 1), b=booleans(2))
    one("Not", x=booleans(*X))
    for name in "BitwiseAnd BitwiseOr BitwiseXor".split():
        one(name, a=integers("i4", *X), b=integers("i4", 2))
    one("BitwiseNot", x=u8(*X))
    for direction in ("LEFT", "RIGHT"):
        one(f"BitShift {direction}", f'direction="{direction}"', a=u8(*X), b=np.array([1, 3], "u1"))
    one("Where", c=booleans(2, 1), a=X, b=(2,))


def shapes() -> None:
    x = (2, 3, 2)
    case("Constant", "c = Constant<value_floats=[1.0, 2.0]>(); y = Add(x, c); y2 = Constant<value=int64[2] {3, 4}>()", x=X)
    one("ConstantOfShape", "value=int32[1] {7}", shape=np.array([2, 3]))
    one("Range", a=np.array(9), b=np.array(-2), step=np.array(-3))
    one("Range floats", "", "0.5, end, 0.75", end=f32(3), gradients=False)
    one("Shape", "start=-2", x=x)
    one("Size", x=x)
    one("Reshape", "", "x, [0, -1]", x=x)
    one("Reshape empty", "allowzero=1", x=(2, 0), shape=np.array([0, 5]), gradients=False)
    one("Flatten", "axis=-1", x=x)
    one("Squeeze", "", "x, [-2]", x=(1, 3, 1, 2))
    one("Squeeze all", x=(1, 3, 1, 2))
    one("Unsqueeze", "", "x, [-1, 0]", x=X)
    one("Unsqueeze 11", "axes=[1]", x=X, opset=11)
    one("Transpose", "perm=[2, 0, 1]", x=x)
    one("Expand", "", "x, [2, 1, 1, 2]", x=(2, 2, 1))
    one("Tile", "", "x, [1, 2, 2]", x=(2, 2, 1))
    one("Concat", "axis=-2", a=X, b=(2, 1, 2))
    one("Split", "axis=1", "x, [1, 2]", "y, y2", x=x)
    one("Split uneven", "axis=1, num_outputs=2", "", "y, y2", x=x)
    for name, arguments in {"": "[1], [9]", " axes": "[-2, 0], [3, -1], [1, -1]", " steps": "[0], [3], [1], [2]", " backwards": "[-1], [-99], [1], [-2]", " empty": "[2], [1], [1]"}.items():
        one(f"Slice{name}", "", f"x, {arguments}", x=x, gradients=name != " empty")
    one("Gather", "axis=1", x=x, at=np.array([[-1, 0], [2, 2]]))
    one("Gather scalar", "", "x, -1", x=integers("i8", *x))
    one("GatherElements", "axis=1", x=x, at=integers("i4", *X, low=-3, high=2))
    one("GatherND", "batch_dims=1", x=x, at=np.array([[[2], [0]], [[-1], [1]]]))
    one("ScatterElements", "axis=1", x=(2, 3), at=np.array([[2, 0], [-2, 0]]), new=(2, 2))
    one("ScatterND", x=x, at=np.array([[1, -1], [0, 1]]), new=(2, 2))
    for reduction in ("add", "mul", "max", "min"):
        one(f"ScatterElements {reduction}", f'reduction="{reduction}"', x=(3,), at=np.array([2, 0, 2]), new=(3,))
    one("ScatterND add", 'reduction="add"', x=(3, 2), at=np.array([[1], [1]]), new=(2, 2))
    one("Compress", "axis=1", x=x, keep=booleans(3))
    one("NonZero", x=booleans(*X))
    one("OneHot", "axis=1", "at, 3, [0.5, 2.0]", at=np.array([[0, -1], [1, 5]]))
    for mode in ("DCR", "CRD"):
        one(f"DepthToSpace {mode}", f'blocksize=2, mode="{mode}"', x=(1, 8, 1, 2))
    one("SpaceToDepth", "blocksize=2", x=(1, 2, 2, 4))
    one("Trilu", x=x)
    one("Trilu lower", "upper=0", "x, -1", x=x)
    one("EyeLike", "k=1", x=(2, 3))
    one("ReverseSequence", "batch_axis=0, time_axis=1", x=x, lengths=np.array([3, 2]))
    one("Col2Im", "pads=[0, 1, 0, 0], strides=[1, 2]", "x, [3, 3], [2, 2]", x=(1, 4, 4))
    one("CenterCropPad", "axes=[1, 2]", "x, [2, 5]", x=x)
    for mode in ("constant", "reflect", "edge", "wrap"):
        one(f"Pad {mode}", f'mode="{mode}"', "x, [0, 1, 2, 0, 0, 1]", x=(1, 2, 3))
    one("Pad axes", "", "x, [1, 2], 0.5, [-2]", x=X)
    one("Pad negative", "", "x, [0, -1, 1, 0, 0, -1]", x=x)

    case("Sequence edits", "a = SequenceConstruct(x, z); b = SequenceInsert(a, z, 0); c = SequenceErase(b, -1); y = SequenceAt(c, 1); y2 = SequenceLength(b)", x=X, z=(3,))
    case("Sequence stack", "a = SequenceEmpty(); b = SequenceInsert(a, x); c = SequenceInsert(b, z); y = ConcatFromSequence<axis=1, new_axis=1>(c)", x=(2,), z=(2,))
    case("Sequence split", "a = SplitToSequence<axis=1>(x, 2); y = SequenceAt(a, -1); y2 = ConcatFromSequence<axis=1>(a)", x=x)


def resampling() -> None:
    x, rule = (1, 2, 2, 3), "coordinate_transformation_mode"
    for name, attributes in {
        "nearest": "", "floor": f'{rule}="asymmetric", nearest_mode="floor"', "ceil": 'nearest_mode="ceil"', "linear": 'mode="linear"',
        "corners": f'mode="linear", {rule}="align_corners"', "cubic": 'mode="cubic"', "cubic inside": 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5',
    }.items():
        one(f"Resize {name}", attributes, "x, , , [1, 2, 4, 4]", x=x)
    one("Resize symmetric", f'mode="linear", {rule}="half_pixel_symmetric"', "x, , [1.0, 1.0, 1.7, 1.5]", x=x)
    one("Resize to one", f'mode="linear", {rule}="pytorch_half_pixel"', "x, , , [1, 2, 1, 2]", x=x)
    one("Resize antialias", 'mode="linear", antialias=1', "x, , , [1, 2, 2, 3]", x=IMAGE)
    one("Resize aspect", 'mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger"', "x, , , [4, 9]", x=x)
    one("Resize crop", f'mode="linear", {rule}="tf_crop_and_resize", extrapolation_value=9.0', "x, [0.0, 0.0, 0.2, 0.3, 1.0, 1.0, 0.9, 1.4], , [1, 2, 3, 4]", x=x)
    for mode, padding, corners in [("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0)]:
        one(f"GridSample {mode}", f'mode="{mode}", padding_mode="{padding}", align_corners={corners}', x=(1, 2, 3, 3), grid=floats(1, 2, 2, 2, low=-1.2, high=1.2))
    one("AffineGrid", "", "theta, [1, 1, 2, 3]", theta=(1, 2, 3))
    one("RoiAlign", "output_height=2, output_width=2, sampling_ratio=2, spatial_scale=0.5", "x, boxes, [0]", x=IMAGE, stored={"boxes": f32([[1, 0.5, 7, 6]])})
    boxes = f32([[[0, 0, 2, 2], [0, 0.2, 2, 2.1], [3, 3, 4, 4], [5, 5, 6, 6]]])
    one("NonMaxSuppression", "", "boxes, scores, [3], [0.5], [0.2]", boxes=boxes, scores=f32([[[0.6, 0.9, 0.7, 0.1], [0.8, 0.3, 0.1, 0.5]]]))

    one("DFT", "onesided=1", x=(2, 6, 1))
    one("DFT inverse", "inverse=1, axis=1", x=(1, 4, 2), opset=17)
    one("STFT", "", "x, 2, window", x=(1, 8, 1), stored={"window": positive(4)})
    for name, periodic in {"HannWindow": 1, "HammingWindow": 0, "BlackmanWindow": 1}.items():
        one(name, f"periodic={periodic}", size=np.array(6))


def reductions() -> None:
    x = (2, 3, 2)
    for name in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split():
        one(f"Reduce{name}", "keepdims=0", "x, [0, -1]", x=positive(*x) if name == "LogSum" else x)
    one("ReduceMean 13", "axes=[1]", x=x, opset=13)
    one("ReduceSum all", x=integers("i8", *x))
    one("ReduceSum none", "noop_with_empty_axes=1", x=X)
    one("ReduceMax empty", "", "x, [1]", x=(2, 0), gradients=False)
    one("ArgMax", "axis=1", x=x)
    one("ArgMin", "axis=-1, keepdims=0, select_last_index=1", x=f32([[1, 0, 0], [2, 2, 3]]))
    one("TopK", "axis=1", "x, [2]", "y, y2", x=x)
    one("TopK smallest", "largest=0", "x, [1]", "y, y2", x=x)
    one("CumSum", "", "x, 1", x=x)
    one("CumSum reverse", "exclusive=1, reverse=1", "x, -2", x=x)
    for name in "Softmax LogSoftmax Hardmax".split():
        one(name, "axis=1", x=x)
    one("Softmax 11", x=x, opset=11)
    labels = np.array([[0, 2], [1, 2]])
    one("NegativeLogLikelihoodLoss", "ignore_index=1", x=x, labels=labels, stored={"w": positive(3)})
    one("SoftmaxCrossEntropyLoss", 'reduction="none"', "", "y, y2", x=x, labels=labels)

    one("BatchNormalization", "epsilon=0.01", x=x, scale=(3,), bias=(3,), stored={"mean": (3,), "variance": positive(3)})
    one("InstanceNormalization", x=(2, 2, 3), scale=(2,), bias=(2,))
    one("GroupNormalization", "num_groups=2", x=(1, 4, 3), scale=(4,), bias=(4,))
    one("LayerNormalization", "axis=1", x=x, scale=(3, 2), bias=(3, 2))
    one("LayerNormalization statistics", "", "", "y, y2, y3", x=(2, 4), stored={"scale": (4,)})
    one("RMSNormalization", x=(2, 2, 3), scale=(3,), opset=23)
    for p in (1, 2):
        one(f"LpNormalization {p}", f"axis=1, p={p}", x=x)
    one("MeanVarianceNormalization", x=(2, 2, 1, 3))
    one("LRN", "size=3, alpha=0.5, beta=0.6, bias=1.5", x=(1, 4, 1, 2))


def windows() -> None:
    x = (1, 2, 3, 4)
    for name, padding in {"pads": "pads=[1, 0, 0, 1]", **{rule: f'auto_pad="{rule}"' for rule in ("VALID", "SAME_UPPER", "SAME_LOWER")}}.items():
        one(f"Conv {name}", f"strides=[2, 1], {padding}", x=x, stored={"w": (2, 2, 2, 2), "b": (2,)})
        one(f"ConvTranspose {name}", f"strides=[2, 1], {padding}", x=(1, 2, 2, 3), stored={"w": (2, 2, 3, 2), "b": (2,)})
        for pool in ("MaxPool", "AveragePool"):
            one(f"{pool} {name}", f"kernel_shape=[2, 2], strides=[2, 1], {padding}", x=x)
    one("Conv groups", "group=2, dilations=[2]", x=(2, 4, 4), w=(2, 2, 2), b=(2,))
    one("Conv depthwise", "group=2, pads=[1, 1, 1, 1]", x=x, stored={"w": (2, 1, 3, 3)})
    one("Conv 3d", x=(1, 2, 2, 3, 2), stored={"w": (2, 2, 2, 2, 1)})
    one("ConvTranspose groups", "group=2, strides=[2], dilations=[2], output_padding=[1]", x=(1, 2, 3), w=(2, 2, 2))
    one("ConvTranspose output_shape", "strides=[2, 2], output_shape=[4, 5]", x=(1, 2, 2, 2), stored={"w": (2, 1, 3, 3)})
    one("MaxPool ceil", "kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1", "", "y, y2", x=IMAGE)
    one("MaxPool dilated", "kernel_shape=[2, 2], dilations=[1, 2], storage_order=1", "", "y, y2", x=x)
    one("MaxPool bytes", "kernel_shape=[2], pads=[1, 1]", x=i8(1, 2, 4))
    one("AveragePool ceil", "kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1", x=IMAGE)
    one("AveragePool counting pads", "kernel_shape=[3], pads=[1, 2], count_include_pad=1", x=(1, 2, 4))
    one("LpPool", "kernel_shape=[2, 2], pads=[0, 1, 0, 0], p=3", x=x)
    for name in "GlobalAveragePool GlobalMaxPool GlobalLpPool".split():
        one(name, x=(2, 2, 2, 2))
    one("MaxUnpool", "kernel_shape=[2, 2], strides=[2, 2]", x=(1, 2, 1, 2), at=np.array([[[[1, 6]], [[12, 11]]]]))


def products() -> None:
    one("MatMul", a=(2, 1, 2, 3), b=(2, 3, 2))
    one("MatMul weights", a=(2, 2, 3), stored={"b": (3, 2)})
    one("MatMul vector", a=(3,), b=(2, 3, 2))
    one("Gemm", "alpha=0.5, beta=2.0, transA=1", a=(3, 2), b=(3, 4), c=(2, 1))
    one("Gemm weights", "transB=1", a=(2, 3), stored={"b": (4, 3), "c": (4,)})
    for name, (equation, *operands) in {
        "batch": ("bij,bkj->bik", (2, 2, 3), (2, 2, 3)), "implicit": ("kj,ji", (2, 3), (3, 2)), "diagonal": ("...ii->...i", X),
        "sum": ("ijk->j", X), "three": ("i,j,ij->ji", (2,), (3,), (2, 3)),
    }.items():
        one(f"Einsum {name}", f'equation="{equation}"', **dict(zip("abc", operands)))

    heads = {"q": (1, 2, 2, 2), "k": (1, 2, 3, 2), "v": (1, 2, 3, 2), "opset": 23}
    one("Attention", **heads)
    one("Attention causal", "is_causal=1, scale=0.4", **heads | {"q": (1, 2, 3, 2)})
    one("Attention mask", **heads, mask=np.array([[True, False, True], [False, True, True]]))
    one("Attention softcap", "softcap=0.5", **heads)
    one("Attention bias", "qk_matmul_output_mode=3", "", "y, , , y2", **heads, bias=(2, 3))
    one("Attention grouped", "q_num_heads=2, kv_num_heads=1", q=(1, 2, 4), k=(1, 3, 2), v=(1, 3, 3), opset=23)
    one("Attention cache", "", "q, k, v, , keys, values", "y, y2, y3", **heads, keys=(1, 2, 1, 2), values=(1, 2, 1, 2))
    one("RotaryEmbedding", x=(1, 2, 2, 4), cos=(3, 2), sin=(3, 2), at=np.array([[2, 0]]), opset=23)
    one("RotaryEmbedding partial", "interleaved=1, num_heads=2, rotary_embedding_dim=4", x=(1, 2, 12), cos=(1, 2, 2), sin=(1, 2, 2), opset=23)

    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():

        def recurrent(label: str, attributes: str, more: str = "", ways: int = 1, **inputs) -> None:
            stored = {"w": (ways, 2 * gates, 2), "r": (ways, 2 * gates, 2), "b": (ways, 4 * gates)}
            outputs = "y, y2, y3" if name == "LSTM" else "y, y2"
            one(f"{name} {label}", f"hidden_size=2, {attributes}", f"x, w, r, b{more}", outputs, x=(3, 2, 2), stored=stored, **inputs)

        recurrent("state", 'direction="forward"', ", , h", h=(1, 2, 2))
        recurrent("lengths", 'direction="bidirectional"', ", lengths", 2, lengths=i32([2, 3]))
        functions = ", ".join(['"Softsign"', '"Tanh"', '"Sigmoid"'][: max(gates - 1, 1)])
        recurrent("activations", f'direction="reverse", clip=1.0, activations=[{functions}]')
        if name == "GRU":
            recurrent("linear first", "linear_before_reset=1")
        if name == "LSTM":
            recurrent("peepholes", 'direction="forward"', ", , h, c, p", h=(1, 2, 2), c=(1, 2, 2), p=(1, 6))
            recurrent("coupled", "input_forget=1")


def control() -> None:
    branches = "then_branch = a () => (float[2] p) { p = Mul(x, z) }, else_branch = b () => (float[2] q) { q = Sin(z) }"
    for taken in (True, False):
        one(f"If {taken}", branches, "c", c=np.array(taken), x=(2,), z=(2,))
    one("If constant", branches, "c", stored={"c": np.array(True), "z": (2,)}, x=(2,))
    head = "body = b (int64 i, bool on, float[2] a) => (bool more, float[2] next, float[2] each)"
    body = head + " { more = Identity(on); next = Mul(a, z); each = Add(a, z) }"
    for count in (3, 0):
        one(f"Loop {count} times", body, "n, go, x", "y, y2", n=np.array(count), go=np.array(True), x=(2,), z=(2,), gradients=count > 0)
    one("Loop while", head + " { more = Less(i, last); next = Sin(a); each = Neg(a) }", ", go, x", "y, y2", go=np.array(True), last=np.array(1), x=(2,))
    one("Loop nested", head + " { more = Identity(on); next = If<" + branches + ">(on); each = Mul(a, next) }", "2, go, x", "y, y2", go=np.array(True), x=(2,), z=(2,))
    body = "num_scan_inputs=1, body = b (float[2] a, float[2] row) => (float[2] next, float[2] each) { next = Add(a, row); each = Mul(next, z) }"
    one("Scan", body, "start, x", "y, y2", start=(2,), x=(3, 2), z=(2,))
    one("Scan axes", body + ", scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1], scan_output_directions=[1]", "start, x", "y, y2", start=(2,), x=(2, 3), z=(2,))

    # Only what leaves nothing to chance can be compared.
    one("RandomNormal", "shape=[2], mean=3.0, scale=1e-9")
    one("RandomNormalLike", "mean=3.0, scale=1e-9", x=X, gradients=False)
    one("RandomUniform", "shape=[2], low=1.0, high=1.000001")
    one("RandomUniformLike", "low=1.0, high=1.000001", x=X, gradients=False)
    one("Bernoulli", x=f32([0, 1, 1, 0]), gradients=False)
    one("Multinomial", "sample_size=3", x=f32([[-90, 0, -90], [-90, -90, 0]]))
    one("Dropout", "", "x, 0.5", "y, y2", x=X)


def quantized() -> None:
    one("QuantizeLinear", x=floats(*X, low=-4, high=4), stored={"s": scales(), "z": u8()})
    one("QuantizeLinear axis", x=X, stored={"s": scales(2), "z": i8(2)})
    one("QuantizeLinear blocks", "axis=1, block_size=2", x=(2, 3), stored={"s": scales(2, 2), "z": i8(2, 2)})
    one("DequantizeLinear", x=u8(*X), stored={"s": scales(), "z": u8()})
    one("DequantizeLinear axis", "axis=-1", x=integers("i4", *X), stored={"s": scales(2)})
    one("DequantizeLinear blocks", "axis=1, block_size=2", x=i8(2, 3), stored={"s": scales(2, 2), "z": i8(2, 2)})
    one("DynamicQuantizeLinear", "", "", "y, y2, y3", x=X, gradients=False)
    one("MatMulInteger", a=u8(2, 2, 3), b=i8(3, 2), az=u8(), bz=i8(2))
    one("ConvInteger", "pads=[1, 0, 0, 1]", x=u8(1, 2, 3, 3), w=u8(2, 2, 2, 2), xz=u8(), wz=u8())
    given, result = {"s": scales(), "z": u8()}, {"t": f32(0.0313), "u": np.array(120, "u1")}
    one("QLinearMatMul", x=u8(2, 2, 3), stored=given | {"w": i8(3, 2), "ws": scales(), "wz": i8()} | result)
    one("QLinearConv", "pads=[1, 0, 0, 1]", x=u8(1, 2, 3, 3), stored=given | {"w": i8(2, 2, 2, 2), "ws": scales(2), "wz": np.zeros(2, "i1")} | result | {"b": i32([900, -700])})

    for name, attributes, dims, axis, channels in [
        ("Conv", "<group=2, pads=[1, 0, 0, 1]>", (4, 1, 2, 2), 0, 4), ("ConvTranspose", "<strides=[2, 1]>", (2, 3, 2, 2), 1, 3),
        ("MatMul", "", (3, 2), 1, 0), ("Gemm", "<transB=1>", (2, 3), 0, 2),
    ]:
        stored = given | {"w": i8(*dims), "ws": scales(dims[axis]), "wz": i8(dims[axis])}
        text = f"a = DequantizeLinear(x, s, z); v = DequantizeLinear<axis={axis}>(w, ws, wz); "
        if channels:
            stored["b"] = integers("i4", channels, low=-999, high=999)
            text += "bias = DequantizeLinear(b, 0.0003); "
        layer = f"{name}{attributes}(a, v{', bias' if channels else ''})"
        fused, x = ("QuantizedConv", u8(1, 2, 2, 3)) if "Conv" in name else ("QuantizedLinear", u8(2, 3) if channels else u8(2, 2, 3))
        case(f"QDQ {name} to floats", f"{text}y = {layer}", stored=stored, fused=fused, x=x)
        case(f"QDQ {name} to bytes", f"{text}c = {layer}; d = Relu(c); y = QuantizeLinear(d, t, u)", stored=stored | result, fused=f"{fused}+Relu", x=x)
    case("QDQ MaxPool", "a = DequantizeLinear(x, s, z); b = MaxPool<kernel_shape=[2, 2]>(a); y = QuantizeLinear(b, s, z)", stored=given, fused="MaxPool", x=u8(1, 2, 3, 3))
    for name, x, w, ws, fused in [("MatMul", (2, 2, 3), (3, 2), (2,), "QuantizedLinear"), ("Conv", (1, 2, 3, 3), (2, 2, 2, 2), (2, 1, 1), "QuantizedConv")]:
        text = f"q, s, z = DynamicQuantizeLinear(x); i = {name}Integer(q, w, z, wz); f = Cast<to=1>(i); both = Mul(s, ws); y = Mul(f, both)"
        case(f"dynamic {name}", text, stored={"w": u8(*w), "wz": u8(), "ws": scales(*ws)}, fused=fused, gradients=False, x=x)

    weights = {"w": i8(2, 3), "ws": scales(2), "wz": i8(2), "b": i32([900, -700])}
    one("QGemm", "transB=1", x=u8(2, 3), stored=given | weights | result)
    one("QGemm to floats", "transA=1, transB=1, alpha=0.5", x=u8(3, 2), stored=given | weights)
    other = given | {"s2": scales(), "z2": u8()} | result
    for name in ("QLinearAdd", "QLinearMul"):
        one(name, "", "a, s, z, b, s2, z2, t, u", a=u8(*X), b=u8(2), stored=other)
    one("QLinearConcat", "axis=1", "t, u, a, s, z, b, s2, z2", a=u8(*X), b=u8(2, 1, 2), stored=other)
    for name, attributes in {
        "QLinearSigmoid": "", "QLinearLeakyRelu": "alpha=0.3", "QLinearAveragePool": "kernel_shape=[2, 2], pads=[1, 0, 0, 1]",
        "QLinearGlobalAveragePool": "channels_last=0", "QLinearGlobalAveragePool last": "channels_last=1",
    }.items():
        one(name, attributes, x=u8(1, 2, 3, 3), stored=given | result)
    one("QLinearSoftmax", "axis=1, opset=13", x=u8(2, 3, 2), stored=given | {"t": f32(1 / 256), "u": np.array(0, "u1")})


def port(name: str, value: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def parse(text: str, opset: int, stored: dict, inputs: dict) -> onnx.ModelProto:
    def constant(match: re.Match) -> str:
        numbers = [float(part) if "." in part else int(part) for part in match[0].strip("[]").split(",")]
        name = f"k{len(stored)}"
        stored[name] = np.array(numbers if "[" in match[0] else numbers[0], "f4" if "." in match[0] else "i8")
        return name

    text = re.sub(r"(?<=[\w>])\([^()]*\)", lambda call: re.sub(r"\[.*?\]|(?<!\w)-?[\d.]+", constant, call[0]), text)
    graph = onnx.parser.parse_graph("g () => () {" + text.replace(";", "\n").replace("(,", '("",') + "}")
    graph.input.extend(port(*item) for item in inputs.items())
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in stored.items())
    graph.output.extend(helper.make_empty_tensor_value_info(name) for node in graph.node for name in node.output if name.startswith("y"))
    domains = {"": opset} | {node.domain: 1 for node in graph.node if node.domain}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*item) for item in domains.items()], ir_version=10)


def evaluator(name: str, model: onnx.ModelProto):
    if name == "Bernoulli":
        # ONNX Runtime has no kernel for it, and the function that it runs instead gives 1 with a probability of 1 - p.
        return ReferenceEvaluator(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    except NoKernel:
        print(f"{name}: ONNX Runtime lacks it, so the results are the reference's")
        return ReferenceEvaluator(model)


def has_kink(run, inputs: dict, outputs: list) -> bool:
    """Whether a step up and a step down see different slopes, so that finite differences would mislead."""
    for name, value in inputs.items():
        for at in range(value.size if value.dtype == "f4" else 0):
            step = f32(STEP * (np.arange(value.size) == at)).reshape(value.shape)
            for up, middle, down in zip(run(None, inputs | {name: f32(value + step)}), outputs, run(None, inputs | {name: f32(value - step)})):
                if middle.dtype == "f4" and np.any(abs(up + down - 2 * middle) > 0.02 * np.maximum(STEP, abs(up - down))):
                    return True
    return False


def tensors_of(name: str, text: str, opset: int, stored: dict, gradients: bool, fused: str, recipes: dict) -> tuple[dict, set]:
    """The case's tensors, and its operators."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))

    def made(recipes: dict) -> dict:
        recipes = {key: floats(*value) if isinstance(value, tuple) else value for key, value in recipes.items()}
        return {key: np.asarray(value(rng) if callable(value) else value) for key, value in recipes.items()}

    for _ in range(10):
        inputs = made(recipes)
        model = parse(text, opset, made(stored), inputs)
        run = evaluator(name, model).run
        outputs = run(None, inputs)
        differentiable = gradients and all(any(value.dtype == "f4" for value in values) for values in (inputs.values(), outputs))
        if not (differentiable and has_kink(run, inputs, outputs)):
            break
    else:
        raise ValueError(f"{name} is not smooth at its inputs")
    tensors = {f"input/{key}": value for key, value in inputs.items()}
    for output, value in zip(model.graph.output, outputs):
        output.CopyFrom(port(output.name, value))
        tensors[f"output/{output.name}"] = value
    tensors["model"] = np.frombuffer(model.SerializeToString(), "u1")
    if differentiable:
        tensors["differentiable"] = np.array(True)
    if fused:
        tensors["fused"] = np.frombuffer(fused.encode(), "u1")
    return {f"{name}/{key}": np.array(value, order="C") for key, value in tensors.items()}, {node.op_type for node in model.graph.node}


def main() -> None:
    onnxruntime.set_default_logger_severity(4)
    for group in (elementwise, shapes, resampling, reductions, windows, products, control, quantized):
        group()
    missing = set(re.findall(r"^    (\w+): (?:since|microsoft)\(", (ROOT / "src/graph/operators/table.rs").read_text(), re.M))
    tensors = {}
    for name, recipe in CASES.items():
        own, operators = tensors_of(name, *recipe)
        tensors |= own
        missing -= operators
    assert not missing, f"no case has {sorted(missing)}"
    save_file(tensors, FILE)
    FILE.chmod(0o644)
    print(f"{len(CASES)} cases, {FILE.stat().st_size} bytes")


if __name__ == "__main__":
    main()
