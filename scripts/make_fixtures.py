"""Writes the files of tests/fixtures that hold PyTorch's results. It needs pytorch-cpu and safetensors.

tests/suite/autograd/cases.rs has the same operations under the same names.
"""

import copy
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures"
IMAGE, MATRIX = (2, 6, 5, 4), (3, 19)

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
    results = operations() | training(model)
    save_file({name: value.detach().float().contiguous() for name, value in results.items()}, FOLDER / "pytorch.safetensors")
    save_file(model.state_dict(), FOLDER / "network.safetensors", {"format": "pt"})
    save_file(mixed_types(), FOLDER / "mixed_types.safetensors", {"format": "pt"})
