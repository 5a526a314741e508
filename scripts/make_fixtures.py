"""Writes the files of tests/fixtures that hold PyTorch's results. It needs pytorch-cpu and safetensors.

operations.rs and layers.rs in tests/suite/autograd have the same cases under the same names.
"""

import copy
import math
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures"
IMAGE, SMALL, MATRIX = (2, 6, 5, 4), (1, 2, 5, 4), (3, 19)
QUERIES, KEYS = (2, 4, 5, 6), (2, 2, 7, 6)
INDEX = torch.tensor([[4, 0, 4], [2, 3, 1]])
attention = partial(F.scaled_dot_product_attention, enable_gqa=True)


def thirds(dims: tuple[int, ...]) -> torch.Tensor:
    return torch.arange(math.prod(dims)).view(dims) % 3 == 0


def ramp(count: int) -> torch.Tensor:
    return torch.linspace(0.5, 2, count).double()


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag], -1)


def rotary_interleaved(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * torch.complex(cos, sin)).flatten(-2)


# Each name has the dims of its inputs, and the operation.
OPERATIONS: dict[str, tuple[list[tuple[int, ...]], Callable[..., torch.Tensor]]] = {
    "add": ([(2, 1, 4), (3, 1)], torch.add),
    "sub": ([(4,), (2, 3, 4)], torch.sub),
    "mul": ([(2, 3, 2, 2), (3, 1, 1)], torch.mul),
    "div": ([MATRIX, (3, 1)], lambda a, b: a / (b.abs() + 1)),
    "maximum": ([MATRIX, (19,)], torch.maximum),
    "minimum": ([(3, 1), MATRIX], torch.minimum),
    "affine": ([MATRIX], lambda x: -(x * 3 + 2) / 4),
    "abs": ([MATRIX], torch.abs),
    "exp": ([MATRIX], torch.exp),
    "log": ([MATRIX], lambda x: (x * x + 0.5).log()),
    "sqrt": ([MATRIX], lambda x: (x * x + 0.5).sqrt()),
    "powf": ([MATRIX], lambda x: x**3 + (x.abs() + 1) ** -1.3),
    "relu": ([MATRIX], F.relu),
    "leaky_relu": ([MATRIX], lambda x: F.leaky_relu(x, 0.2)),
    "clip": ([MATRIX], lambda x: F.hardtanh(x, -0.5, 0.75)),
    "gelu": ([MATRIX], F.gelu),
    "gelu_tanh": ([MATRIX], lambda x: F.gelu(x, approximate="tanh")),
    "silu": ([MATRIX], F.silu),
    "hard_swish": ([MATRIX], lambda x: F.hardswish(x * 2.5)),
    "sigmoid": ([MATRIX], torch.sigmoid),
    "tanh": ([MATRIX], torch.tanh),
    "sum": ([IMAGE], lambda x: x.sum((0, 2)) + x.sum()),
    "mean": ([IMAGE], lambda x: x.mean((2, 3), keepdim=True) * x.mean()),
    "max": ([IMAGE], lambda x: x.amax((1, 3))),
    "min": ([IMAGE], lambda x: x.amin(0, keepdim=True)),
    "softmax": ([IMAGE], lambda x: x.softmax(1)),
    "log_softmax": ([MATRIX], lambda x: x.log_softmax(1)),
    "views": ([IMAGE], lambda x: x.permute(2, 0, 3, 1)[1:4].reshape(6, 1, 24).expand(2, 6, 3, 24).flatten(2)),
    "concat": ([(2, 3, 2), (2, 1, 2)], lambda a, b: torch.cat([a, b, a], 1)),
    "matmul": ([(2, 1, 3, 4), (3, 4, 5)], torch.matmul),
    "matmul_vectors": ([(4,), (2, 4, 3), (3,)], lambda a, b, c: a @ b @ c),
    "addmm": ([(5,), (3, 4), (4, 5)], lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=-2)),
    "linear": ([(2, 3, 6), (5, 6), (5,)], F.linear),
    "linear_vector": ([(6,), (5, 6)], F.linear),
    "conv1d": ([(2, 4, 9), (6, 2, 3), (6,)], lambda x, w, b: F.conv1d(x, w, b, 2, 2, 2, 2)),
    "conv2d": ([IMAGE, (5, 6, 3, 2), (5,)], lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0))),
    "conv3d": ([(1, 2, 3, 4, 3), (3, 2, 2, 3, 2)], lambda x, w: F.conv3d(x, w, padding=1)),
    "depthwise": ([(1, 18, 4, 4), (18, 1, 3, 3)], lambda x, w: F.conv2d(x, w, padding=1, groups=18)),
    "conv_transpose1d": ([(2, 3, 5), (3, 4, 3), (4,)], lambda x, w, b: F.conv_transpose1d(x, w, b, 3, 1, 2)),
    "conv_transpose2d": ([IMAGE, (6, 2, 2, 3), (4,)], lambda x, w, b: F.conv_transpose2d(x, w, b, 2, groups=2)),
    "conv_transpose3d": ([(1, 2, 2, 2, 2), (2, 3, 2, 2, 2)], lambda x, w: F.conv_transpose3d(x, w, dilation=2)),
    "max_pool": ([IMAGE], lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
    "max_pool_dilated": ([(2, 3, 11)], lambda x: F.max_pool1d(x, 3, 2, dilation=2)),
    "avg_pool": ([IMAGE], lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
    "avg_pool_uncounted": ([(1, 2, 4, 3, 4)], lambda x: F.avg_pool3d(x, 3, 2, 1, count_include_pad=False)),
    "adaptive_avg_pool": ([IMAGE], lambda x: F.adaptive_avg_pool2d(x, (3, 6))),
    "batch_norm": ([IMAGE], lambda x: F.batch_norm(x, None, None, training=True)),
    "group_norm": ([IMAGE, (6,), (6,)], lambda x, w, b: F.group_norm(x, 2, w, b)),
    "group_norm_silu": ([IMAGE, (6,), (6,)], lambda x, w, b: F.silu(F.group_norm(x, 3, w, b))),
    "norm_residual": ([IMAGE, IMAGE], lambda x, r: torch.tanh(F.group_norm(x, 1) + r)),
    "layer_norm": ([IMAGE, (5, 4), (5, 4)], lambda x, w, b: F.layer_norm(x, (5, 4), w, b)),
    "cross_entropy": ([(2, 5, 2)], lambda x: F.cross_entropy(x, torch.tensor([[4, 0], [2, 2]]))),
    "mse_loss": ([MATRIX, MATRIX], F.mse_loss),
    "elu": ([MATRIX], lambda x: F.elu(x, 0.7)),
    "softplus": ([MATRIX], lambda x: F.softplus(x, 2)),
    "mish": ([MATRIX], F.mish),
    "hard_sigmoid": ([MATRIX], lambda x: F.hardsigmoid(x * 2.5)),
    "prelu": ([IMAGE, (6,)], F.prelu),
    "glu": ([IMAGE], lambda x: F.glu(x, 1)),
    "glu_last": ([(3, 38)], F.glu),
    "sin_cos": ([MATRIX], lambda x: (x * 2).sin() + x.cos()),
    "erf": ([MATRIX], torch.erf),
    "rsqrt": ([MATRIX], lambda x: (x * x + 0.5).rsqrt() + (x + 3).reciprocal()),
    "log1p_expm1": ([MATRIX], lambda x: (x * x).log1p() + x.expm1()),
    "round": ([(21,)], lambda x: x * (x.round() + 2 * x.floor() + 3 * x.ceil() + x.trunc() + x.sign())),
    "rotary": ([(2, 3, 8), (3, 4), (3, 4)], rotary),
    "rotary_interleaved": ([(2, 3, 8), (3, 4), (3, 4)], rotary_interleaved),
    "rms_norm": ([IMAGE, (5, 4)], lambda x, w: F.rms_norm(x, (5, 4), w, 1e-5)),
    "instance_norm": ([IMAGE, (6,), (6,)], lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
    "where": ([MATRIX, (19,)], lambda a, b: torch.where(thirds(MATRIX), a, b)),
    "masked_fill": ([IMAGE], lambda x: x.masked_fill(thirds((5, 4)), -1.5)),
    "clip_between": ([MATRIX, (19,)], lambda x, low: x.clamp(-1, 1) + x.clamp(min=low)),
    "triangles": ([IMAGE], lambda x: x.tril(-1) + 2 * x.triu(2)),
    "gather": ([(3, 5)], lambda x: x.gather(1, INDEX)),
    "gather_first": ([(5, 4)], lambda x: x.gather(0, INDEX)),
    "scatter": ([(2, 5), (2, 2)], lambda x, s: x.scatter(1, INDEX[:, :2], s)),
    "scatter_add": ([(3, 5), (2, 3)], lambda x, s: x.scatter_add(1, INDEX, s)),
    "index_select": ([IMAGE], lambda x: x.index_select(2, INDEX[0])),
    "index_add": ([(2, 5, 3), (2, 3, 3)], lambda x, s: x.index_add(1, INDEX[0], s)),
    "embedding": ([(5, 19)], lambda w: F.embedding(INDEX, w)),
    "masked_select": ([MATRIX], lambda x: x[thirds(MATRIX)]),
    "cumsum": ([(2, 3, 19)], lambda x: x.cumsum(1) + x.cumsum(2)),
    "max_topk": ([MATRIX], lambda x: x.topk(4).values * x.topk(4, largest=False).values),
    "max_sort": ([MATRIX], lambda x: x.sort(0, descending=True).values + x.sort(1).values),
    "max_along": ([MATRIX], lambda x: x.max(1, True).values + x.min(0).values),
    "stack": ([(3, 1, 4), (3, 4)], lambda a, b: torch.stack([a.squeeze(1), b], -1).unflatten(1, (2, -1))),
    "repeat": ([(2, 3)], lambda x: x.repeat(2, 1, 3).repeat_interleave(2, 1)),
    "flip_roll": ([IMAGE], lambda x: x.flip(1, 3).roll(-7, 2)),
    "slice_step": ([IMAGE], lambda x: x[:, 1::2, :, ::3]),
    "pixel_shuffle": ([(2, 8, 3, 2)], lambda x: F.pixel_shuffle(x, 2)),
    "pixel_unshuffle": ([(2, 2, 6, 3)], lambda x: F.pixel_unshuffle(x, 3)),
    "variance": ([IMAGE], lambda x: x.var((0, 2), keepdim=True) + x.std(3, correction=0, keepdim=True)),
    "norms": ([MATRIX], lambda x: x.norm(3, 0) + x.norm(1, 1, True) + x.norm() * F.normalize(x)),
    "logsumexp": ([IMAGE], lambda x: x.logsumexp((1, 3))),
    "nearest": ([SMALL], lambda x: F.interpolate(x, (7, 3))),
    "nearest_exact": ([SMALL], lambda x: F.interpolate(x, scale_factor=1.6, mode="nearest-exact")),
    "resample_linear": ([(2, 3, 9)], lambda x: F.interpolate(x, scale_factor=2.3, mode="linear")),
    "bilinear": ([SMALL], lambda x: F.interpolate(x, (3, 9), mode="bilinear")),
    "trilinear": ([(1, 2, 2, 3, 4)], lambda x: F.interpolate(x, (3, 5, 2), mode="trilinear", align_corners=True)),
    "bicubic": ([SMALL], lambda x: F.interpolate(x, scale_factor=(1.5, 0.8), mode="bicubic")),
    "bicubic_aligned": ([SMALL], lambda x: F.interpolate(x, (7, 6), mode="bicubic", align_corners=True)),
    "pad_constant": ([SMALL], lambda x: F.pad(x, (2, -1, 0, 1, 1, 0), value=0.5)),
    "pad_reflect": ([SMALL], lambda x: F.pad(x, (3, 1, -1, 2), "reflect")),
    "pad_replicate": ([SMALL], lambda x: F.pad(x, (5, -1, 1, 2), "replicate")),
    "pad_circular": ([SMALL], lambda x: F.pad(x, (4, 1, -1, 2), "circular")),
    "conv_same": ([SMALL, (3, 2, 2, 4)], lambda x, w: F.conv2d(x, w, padding="same", dilation=(3, 1))),
    "conv_reflect": ([SMALL, (3, 2, 3, 3)], lambda x, w: F.conv2d(F.pad(x, (2, 2, 1, 1), "reflect"), w)),
    "l1_loss": ([(21,), (21,)], lambda x, y: F.l1_loss(x, y, reduction="sum")),
    "huber_loss": ([MATRIX, MATRIX], lambda x, y: F.huber_loss(x, y, "none", 1.3)),
    "bce_loss": ([MATRIX, MATRIX], lambda x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), ramp(19))),
    "bce_logits_loss": ([MATRIX, MATRIX], lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=ramp(19), reduction="sum")),
    "kl_loss": ([MATRIX, MATRIX], lambda x, y: F.kl_div(x, y.softmax(1), reduction="batchmean")),
    "kl_log_loss": ([MATRIX, MATRIX], lambda x, y: F.kl_div(x, y, reduction="none", log_target=True)),
    "nll_loss": ([(2, 5, 3)], lambda x: F.nll_loss(x, INDEX, ramp(5), ignore_index=4)),
    "cross_entropy_ignoring": ([(3, 5)], lambda x: F.cross_entropy(x, torch.tensor([1, -100, 4]))),
    "cross_entropy_smoothed": ([(2, 5, 3)], lambda x: F.cross_entropy(x, INDEX, ramp(5), ignore_index=2, label_smoothing=0.2)),
    "cross_entropy_each": ([(2, 5, 3)], lambda x: F.cross_entropy(x, INDEX, reduction="none", label_smoothing=0.1)),
    "cross_entropy_soft": ([(2, 5, 3), (2, 5, 3)], lambda x, y: F.cross_entropy(x, y.softmax(1), ramp(5), label_smoothing=0.1)),
    "attention_weights": ([QUERIES, KEYS], lambda q, k: (q @ k.repeat_interleave(2, 1).mT * 0.3).masked_fill(thirds((5, 7)), -math.inf).softmax(-1)),
    "attention": ([QUERIES, KEYS, (2, 2, 7, 3)], attention),
    "attention_causal": ([QUERIES, KEYS, KEYS], lambda q, k, v: attention(q, k, v, is_causal=True, scale=0.2)),
    "attention_cached": ([(3, 1, 6), (3, 7, 6), (3, 7, 6)], attention),
    "attention_masked": ([QUERIES, KEYS, KEYS], lambda q, k, v: attention(q, k, v, ~thirds((2, 1, 1, 7)))),
    "attention_biased": ([QUERIES, KEYS, KEYS, (4, 5, 7)], attention),
}


def spaced(dims: tuple[int, ...], offset: float) -> torch.Tensor:
    """Distinct values from -2 to 2, so that finite differences cross no tie."""
    count = torch.Size(dims).numel()
    return ((torch.randperm(count) + offset) / count * 4 - 2).view(dims)


def operations() -> dict[str, torch.Tensor]:
    tensors = {}
    for name, (shapes, operation) in OPERATIONS.items():
        # With a seed for each case, adding one changes no other.
        torch.manual_seed(zlib.crc32(name.encode()))
        inputs = [spaced(dims, 0.23 + 0.09 * i).double().requires_grad_() for i, dims in enumerate(shapes)]
        output = operation(*inputs)
        seed = torch.randn(output.shape).double()
        output.backward(seed)
        tensors |= {f"{name}/output": output, f"{name}/seed": seed}
        for index, tensor in enumerate(inputs):
            tensors |= {f"{name}/input{index}": tensor, f"{name}/gradient{index}": tensor.grad}
    return tensors


def flat(*tensors: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def lstm_of_lengths(lstm: nn.LSTM, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> torch.Tensor:
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
    output, state = lstm(packed, (hidden, cell))
    return flat(nn.utils.rnn.pad_packed_sequence(output, batch_first=True, total_length=5)[0], *state)


def later(count: int) -> torch.Tensor:
    return torch.ones(count, count, dtype=torch.bool).triu(1)


# Each name has its layer, the dims of its inputs, and how it is called.
LAYERS: dict[str, tuple[Callable[[], nn.Module], list[tuple[int, ...]], Callable[..., torch.Tensor]]] = {
    "lstm": (
        lambda: nn.LSTM(3, 5, 2, bidirectional=True, batch_first=True),
        [(3, 5, 3), (4, 3, 5), (4, 3, 5)],
        lstm_of_lengths,
    ),
    "gru": (lambda: nn.GRU(3, 5, 2, bidirectional=True), [(4, 2, 3), (4, 2, 5)], lambda m, x, h: flat(*m(x, h))),
    "gru_unbatched": (lambda: nn.GRU(3, 4, bias=False), [(6, 3)], lambda m, x: flat(*m(x))),
    "rnn": (lambda: nn.RNN(3, 18), [(4, 2, 3)], lambda m, x: flat(*m(x))),
    "rnn_relu": (lambda: nn.RNN(3, 4, 2, "relu"), [(4, 2, 3)], lambda m, x: flat(*m(x))),
    "lstm_cell": (lambda: nn.LSTMCell(3, 5), [(2, 3), (2, 5), (2, 5)], lambda m, x, h, c: flat(*m(x, (h, c)))),
    "self_attention": (
        lambda: nn.MultiheadAttention(12, 3, batch_first=True),
        [(2, 5, 12)],
        lambda m, x: flat(*m(x, x, x, key_padding_mask=later(5)[2:4])),
    ),
    "cross_attention": (
        lambda: nn.MultiheadAttention(8, 2, kdim=3, vdim=5),
        [(4, 2, 8), (6, 2, 3), (6, 2, 5), (4, 4, 6)],
        lambda m, q, k, v, bias: m(q, k, v, attn_mask=bias)[0],
    ),
    "encoder": (
        lambda: nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True),
        [(2, 5, 8)],
        lambda m, x: m(x, later(5), later(5)[2:4]),
    ),
    "decoder": (
        lambda: nn.TransformerDecoderLayer(8, 2, 12, 0.0),
        [(3, 2, 8), (5, 2, 8)],
        lambda m, x, memory: m(x, memory, later(3), memory_key_padding_mask=later(5)[2:4]),
    ),
    "embedding": (lambda: nn.Embedding(5, 7, padding_idx=4), [], lambda m: m(INDEX)),
    "image": (
        lambda: nn.Sequential(
            *[nn.Conv2d(2, 8, 3, padding="same", padding_mode="circular"), nn.InstanceNorm2d(8, affine=True)],
            *[nn.PReLU(8), nn.PixelShuffle(2), nn.GLU(1), nn.Upsample(scale_factor=1.5, mode="bilinear")],
            *[nn.ReflectionPad2d((1, 0, 2, 1)), nn.RMSNorm(13, 1e-5)],
        ),
        [SMALL],
        lambda m, x: m(x),
    ),
}


def layers() -> dict[str, torch.Tensor]:
    tensors = {}
    for name, (make, shapes, call) in LAYERS.items():
        torch.manual_seed(zlib.crc32(name.encode()))
        layer, inputs = make().double(), [torch.randn(dims).double().requires_grad_() for dims in shapes]
        for parameter in layer.parameters():
            parameter.data += torch.randn_like(parameter) / 8
        output = call(layer, *inputs)
        seed = torch.randn(output.shape).double()
        output.backward(seed)
        tensors |= {f"{name}/output": output, f"{name}/seed": seed}
        for index, tensor in enumerate(inputs):
            tensors |= {f"{name}/input{index}": tensor, f"{name}/gradient{index}": tensor.grad}
        for key, parameter in layer.named_parameters():
            tensors |= {f"{name}/state/{key}": parameter, f"{name}/gradient/{key}": parameter.grad}
    return tensors


def network() -> nn.Module:
    return nn.Sequential(
        *[nn.Conv2d(3, 18, 3, padding=1, bias=False), nn.BatchNorm2d(18), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(18, 18, 3, padding=1, groups=18, bias=False), nn.BatchNorm2d(18), nn.SiLU()],
        *[nn.ConvTranspose2d(18, 8, 2, 2, groups=2), nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(2), nn.Flatten()],
        *[nn.LayerNorm(32), nn.Linear(32, 5)],
    )


def training(initial: nn.Module) -> dict[str, torch.Tensor]:
    """The losses of ten steps with each optimizer, and then the outputs in evaluation mode."""
    torch.manual_seed(1)
    images, labels = torch.randn(5, 3, 6, 6), torch.arange(5)
    tensors = {"training/images": images}
    optimizers = {
        "sgd": lambda weights: torch.optim.SGD(weights, 0.02, momentum=0.9, weight_decay=0.01),
        "nesterov": lambda weights: torch.optim.SGD(weights, 0.02, momentum=0.9, nesterov=True),
        "adamw": lambda weights: torch.optim.AdamW(weights, 0.005),
    }
    for name, make in optimizers.items():
        model, losses = copy.deepcopy(initial), []
        optimizer = make(model.parameters())
        for _ in range(10):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(images), labels))
            losses[-1].backward()
            optimizer.step()
        tensors |= {f"training/{name}/losses": torch.stack(losses), f"training/{name}/output": model.eval()(images)}
    return tensors


def fine_tuning(initial: nn.Module) -> dict[str, torch.Tensor]:
    """Ten steps of Adam with a frozen stem, a group for the head, clipping, and a warm-up before a cosine."""
    torch.manual_seed(1)
    images, model, steps = torch.randn(5, 3, 6, 6), copy.deepcopy(initial), []
    model[0].requires_grad_(False)
    groups = [{"params": model[:12].parameters()}, {"params": model[12].parameters(), "lr": 0.02, "weight_decay": 0}]
    optimizer = torch.optim.Adam(groups, 0.005, weight_decay=0.1)
    factor = lambda step: (step + 1) / 3 if step < 3 else (1 + math.cos(math.pi * (step - 3) / 7)) / 2
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for _ in range(10):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), torch.arange(5))
        loss.backward()
        steps.append(torch.stack([loss, nn.utils.clip_grad_norm_(model.parameters(), 3.0)]))
        optimizer.step()
        schedule.step()
    return {"training/fine_tuning/losses_and_norms": torch.stack(steps)}


def mixed_types() -> dict[str, torch.Tensor]:
    """The state of a BatchNorm1d(2) in every type that PyTorch is likely to save."""
    return {
        "weight": torch.tensor([0.5, -6e-8], dtype=torch.float16),
        "bias": torch.tensor([1.5, -3.0], dtype=torch.bfloat16),
        "running_mean": torch.tensor([0.25, 1e10], dtype=torch.float64),
        "running_var": torch.tensor([4, 9], dtype=torch.int32),
        "num_batches_tracked": torch.tensor(12345),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    model = network()
    files = {"pytorch": operations() | training(model) | fine_tuning(model), "layers": layers()}
    for file, results in files.items():
        tensors = {name: value.detach().float().contiguous() for name, value in results.items()}
        save_file(tensors, FOLDER / f"{file}.safetensors")
    save_file(model.state_dict(), FOLDER / "network.safetensors", {"format": "pt"})
    save_file(mixed_types(), FOLDER / "mixed_types.safetensors", {"format": "pt"})
