"""Times the operations without weights, and batches of tiny products, beside PyTorch's, on a sweep of ranks, axes,
layouts and short sides. Both sides allocate their results. A backward case is the operation, a sum, and their gradient."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from turns import Benchmark, values

ROWS = [[200000, 5], [20000, 49], [256, 4096], [5, 200000]]
VOLUMES = [[8, 1, 100000], [64, 3, 4000], [2, 4, 32, 48, 48]]
IMAGES = [[4, 2, 256, 256], [8, 3, 160, 160], [8, 21, 64, 64], [8, 64, 56, 56], [32, 512, 7, 7]]
PRODUCTS = [
    ([200000, 1, 8], [200000, 8, 1]),
    ([4, 1, 3, 3], [4, 100000, 3, 1]),
    ([50000, 2, 2], [50000, 2, 2]),
    ([20000, 4, 4], [20000, 4, 4]),
    ([5000, 8, 8], [5000, 8, 8]),
    ([2000, 16, 16], [2000, 16, 16]),
    ([5000, 1, 64], [5000, 64, 7]),
    ([5000, 12, 1], [5000, 1, 12]),
]

OF_EACH_ELEMENT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    **{name: getattr(F, name) for name in ["silu", "elu", "softplus", "mish", "hardsigmoid"]},
    **{name: getattr(torch, name) for name in ["sin", "cos", "erf", "expm1", "round"]},
    "log1p": lambda x: x.abs().log1p(),
    "rsqrt": lambda x: (x + 2).rsqrt(),
    "clamp": lambda x: x.clamp(-0.5, 0.5),
    "greater": lambda x: x > 0.25,
    "tril": lambda x: x.tril(1),
}
ALONG = "softmax concat stack cumsum topk sort max_along flip roll slice_step var norm logsumexp repeat".split()
ALONG += ["index_select", "gather", "scatter_add"]
LOSSES = [f"{name}_loss" for name in "l1 huber bce bce_logits kl nll smoothed soft".split()]
WITHOUT_GRADIENT = ["greater", "one_hot"]


class Case(NamedTuple):
    operation: str
    is_backward: bool
    # The axes in memory, outermost first.
    order: list[int]
    dims: list[int]
    # Axes, a window and its stride, a number of groups, or the dims of a second operand.
    arguments: list[int]

    def __str__(self) -> str:
        lists = ("x".join(map(str, values)) or "-" for values in (self.order, self.dims, self.arguments))
        return " ".join([self.operation, "backward" if self.is_backward else "forward", *lists])


def operations(dims: list[int]) -> Iterator[tuple[str, list[int]]]:
    rank = len(dims)
    # The layout matters little to a function of each element, so most are timed on two shapes.
    for name in OF_EACH_ELEMENT if dims in (ROWS[0], IMAGES[3]) else ["silu", "tril"]:
        yield name, []
    for name in ["layer_norm", "rms_norm", "prelu", "where", "masked_fill", "cross_entropy", *LOSSES]:
        yield name, []
    if dims[-1] % 2 == 0:
        yield "rotary", []
    if rank == 2:
        yield "embedding", [2**20 // dims[1]]
        yield "one_hot", []
    for axis in sorted({0, 1, rank - 1}):
        yield "mul", [size if index == axis else 1 for index, size in enumerate(dims)]
        for name in ["sum", "max", *ALONG] + ["glu"] * (dims[axis] % 2 == 0):
            yield name, [axis]
    if rank > 2:
        yield "sum", [0, *range(2, rank)]
        yield "batch_norm", []
        yield "group_norm", [math.gcd(dims[1], 32)]
        yield "max_pool", [3, 2]
        yield "max_pool", [3, 1]
        yield "avg_pool", [2, 2]
        yield "global_pool", []
        yield "instance_norm", []
        for name in ["nearest", "linear"] + ["cubic"] * (rank == 4):
            yield from ((name, [percent]) for percent in [200, 70])
        yield from ((f"pad_{mode}", []) for mode in ["constant", "reflect", "replicate", "circular"])
    if rank == 4:
        yield from [("pixel_shuffle", [])] * (dims[1] % 4 == 0) + [("pixel_unshuffle", [])] * (dims[2] % 2 == 0)


def cases() -> Iterator[Case]:
    for is_backward in [False, True]:
        for dims in ROWS + VOLUMES + IMAGES:
            plain = list(range(len(dims)))
            for order in [plain, [0, *plain[2:], 1]][: 1 + (len(dims) > 3)]:
                for name, arguments in operations(dims):
                    if not (is_backward and name in WITHOUT_GRADIENT):
                        yield Case(name, is_backward, order, dims, arguments)
        yield from (Case("matmul", is_backward, list(range(len(a))), a, b) for a, b in PRODUCTS)


def indices(dims: list[int], bound: int) -> torch.Tensor:
    """The same as in `main.rs`."""
    return (torch.arange(math.prod(dims)) * 7919 % bound).reshape(dims)


def source(case: Case) -> torch.Tensor:
    places = [case.order.index(axis) for axis in range(len(case.dims))]
    return values([case.dims[axis] for axis in case.order]).permute(places)


def along(case: Case, axis: int) -> Callable[[torch.Tensor], torch.Tensor]:
    size, other = case.dims[axis], torch.ones_like(source(case))
    index = indices([size] if case.operation == "index_select" else case.dims, size)
    counts = [1 + (at == axis) for at in range(len(case.dims))]
    every_other = (slice(None),) * axis + (slice(None, None, 2),)
    return {
        "softmax": lambda x: x.softmax(axis),
        "concat": lambda x: torch.cat([x, other], axis),
        "stack": lambda x: torch.stack([x, other], axis),
        "glu": lambda x: F.glu(x, axis),
        "cumsum": lambda x: x.cumsum(axis),
        "topk": lambda x: x.topk(min(size, 5), axis).values,
        "sort": lambda x: x.sort(axis).values,
        "max_along": lambda x: x.max(axis).values,
        "flip": lambda x: x.flip(axis),
        "roll": lambda x: x.roll(1, axis),
        "slice_step": lambda x: x[every_other] * 2,
        "var": lambda x: x.var(axis, correction=0),
        "norm": lambda x: x.norm(2, axis),
        "logsumexp": lambda x: x.logsumexp(axis),
        "repeat": lambda x: x.repeat(counts),
        "index_select": lambda x: x.index_select(axis, index),
        "gather": lambda x: x.gather(axis, index),
        "scatter_add": lambda x: other.scatter_add(axis, index, x),
    }[case.operation]


def loss(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    shares, classes = source(case) * -0.4 + 0.5, indices(case.dims[:1] + case.dims[2:], case.dims[1])
    return {
        "l1_loss": lambda x: F.l1_loss(x, shares),
        "huber_loss": lambda x: F.huber_loss(x, shares),
        "bce_loss": lambda x: F.binary_cross_entropy(x.sigmoid(), shares),
        "bce_logits_loss": lambda x: F.binary_cross_entropy_with_logits(x, shares),
        "kl_loss": lambda x: F.kl_div(x, shares, reduction="sum"),
        # Its backward pass refuses other layouts.
        "nll_loss": lambda x: F.nll_loss(x.contiguous() if case.is_backward else x, classes) + 1,
        "smoothed_loss": lambda x: F.cross_entropy(x, classes, label_smoothing=0.1),
        "soft_loss": lambda x: F.cross_entropy(x, shares),
    }[case.operation]


def function(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    dims, arguments = case.dims, case.arguments
    spatial = len(dims) - 2
    match case.operation:
        case name if name in OF_EACH_ELEMENT:
            return OF_EACH_ELEMENT[name]
        case name if name in ALONG or name == "glu":
            return along(case, arguments[0])
        case name if name in LOSSES:
            return loss(case)
        case "nearest" | "linear" | "cubic" as name:
            mode = name if name == "nearest" else ["", "bi", "tri"][spatial - 1] + name
            return lambda x: F.interpolate(x, scale_factor=arguments[0] / 100, mode=mode)
        case name if name.startswith("pad_"):
            return lambda x: F.pad(x, [2] * (2 * spatial), name.removeprefix("pad_"))
        case "pixel_shuffle" | "pixel_unshuffle":
            return lambda x: getattr(F, case.operation)(x, 2)
        case "instance_norm":
            return F.instance_norm
        case "rms_norm":
            weight = torch.ones(dims[-1], requires_grad=case.is_backward)
            return lambda x: F.rms_norm(x, dims[-1:], weight, 1e-5)
        case "prelu":
            weight = values(dims[1:2]).requires_grad_(case.is_backward)
            return lambda x: F.prelu(x, weight)
        case "rotary":
            half = dims[-1] // 2
            angles = values([dims[-2], half]).repeat(1, 2)
            cos, sin = angles.cos(), angles.sin()
            return lambda x: x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin
        case "where":
            mask, other = source(case) > 0.25, torch.ones_like(source(case))
            return lambda x: torch.where(mask, x, other)
        case "masked_fill":
            mask = values(dims[-1:]) > 0.25
            return lambda x: x.masked_fill(mask, 0)
        case "embedding":
            index = indices(arguments, dims[0])
            return lambda x: F.embedding(index, x)
        case "one_hot":
            index = indices(dims[:1], dims[1])
            return lambda _: F.one_hot(index, dims[1])
        case "layer_norm":
            return lambda x: F.layer_norm(x, dims[-1:])
        case "cross_entropy":
            targets = (torch.arange(math.prod(dims) // dims[1]) % dims[1]).reshape(dims[:1] + dims[2:])
            return lambda x: F.cross_entropy(x, targets)
        case "mul" | "matmul":
            other = values(arguments).requires_grad_(case.is_backward)
            return (lambda x: x * other) if case.operation == "mul" else (lambda x: x @ other)
        case "sum":
            return lambda x: x.sum(arguments)
        case "max":
            return lambda x: x.amax(arguments)
        case "batch_norm":
            return lambda x: F.batch_norm(x, None, None, training=True)
        case "group_norm":
            weight = torch.ones(dims[1])
            return lambda x: F.group_norm(x, arguments[0], weight)
        case "global_pool":
            return lambda x: getattr(F, f"adaptive_avg_pool{spatial}d")(x, 1)
        case _:
            return lambda x: getattr(F, f"{case.operation}{spatial}d")(x, *arguments)


def run_case(case: Case, benchmark: Benchmark) -> float:
    """Prints a row, and returns PyTorch's time over ours."""
    x = source(case).requires_grad_(case.is_backward)
    forward = function(case)
    benchmark.begin(str(case), forward(x))

    def step() -> None:
        x.grad = None
        result = forward(x)
        if case.is_backward:
            result.sum().backward()

    ratio, seconds = benchmark.race(1, step)
    # Only a close result needs more.
    if ratio < 1.5:
        ratio, seconds = benchmark.race(5, step)
    print(f"{ratio:7.2f} {seconds * 1e3:8.3f} ms  {case}", flush=True)
    return ratio


def main() -> None:
    benchmark = Benchmark("benches/operators/run", __doc__)
    ratios = [run_case(case, benchmark) for case in benchmark.chosen(cases())]
    losses = sum(ratio < 0.8 for ratio in ratios)
    print(f"{len(ratios)} cases: median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}, {losses} under 0.8")


if __name__ == "__main__":
    main()
