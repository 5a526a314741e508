"""Graphs of any length, made of one block again and again, to see how the time to load grows."""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Each takes `x` to `y`. `first` is the graph's input, and all names that start with `w` are weights.
BLOCKS = {
    "convolutional": "c = Conv(x, w4); n = BatchNormalization(c, w1a, w1b, w1c, w1d); s = Add(n, x); y = Relu(s)",
    "transformer": "q = MatMul(x, w2a); k = MatMul(x, w2b); t = Transpose(k); u = Transpose(t); s = MatMul(q, u); p = Softmax(s);"
    "a = MatMul(p, x); d = Shape(x); r = Reshape(a, d); g = Sigmoid(r); m = Mul(r, g); y = Add(m, x)",
    "element-wise": "a = Mul(x, w1a); b = Add(a, w1b); y = Tanh(b)",
    "one value read by all": "a = Mul(first, w1a); y = Add(x, a)",
}
WIDTH = 8
WEIGHT_DIMS = {"1": [WIDTH], "2": [WIDTH, WIDTH], "4": [WIDTH, WIDTH, 1, 1]}
INPUT = np.ones([WIDTH] * 4, np.float32)


def model(block: str, count: int) -> onnx.ModelProto:
    """It has about `count` nodes."""
    lines = [re.findall(r"\w+", line) for line in block.split(";")]
    random = np.random.default_rng(0)
    nodes, weights, last = [], [], "first"
    for index in range(count // len(lines)):
        names = {"first": "first", "x": last}
        for output, operator, *inputs in lines:
            names |= {name: f"{name}.{index}" for name in [output, *inputs] if name not in names}
            nodes.append(helper.make_node(operator, [names[name] for name in inputs], [names[output]]))
        for name in filter(lambda name: name.startswith("w"), names):
            weights.append(numpy_helper.from_array(random.random(WEIGHT_DIMS[name[1]], np.float32) / WIDTH, names[name]))
        last = names["y"]
    first, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, INPUT.shape) for name in ["first", last])
    return helper.make_model(helper.make_graph(nodes, "repeated", [first], [result], weights), opset_imports=[helper.make_opsetid("", 17)])
