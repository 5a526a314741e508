"""Times the operations without weights, and batches of tiny products, beside PyTorch's, on a sweep of ranks, axes,
layouts and short sides. Both sides allocate their results. A backward case is the operation, a sum, and their gradient."""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F

TURN = 0.01

# Long enough for PyTorch's idle threads to stop spinning.
REST = 0.03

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
    yield "silu", []
    yield "layer_norm", []
    yield "cross_entropy", []
    for axis in sorted({0, 1, rank - 1}):
        yield "mul", [size if index == axis else 1 for index, size in enumerate(dims)]
        for name in ["sum", "max", "softmax", "concat"]:
            yield name, [axis]
    if rank > 2:
        yield "sum", [0, *range(2, rank)]
        yield "batch_norm", []
        yield "group_norm", [math.gcd(dims[1], 32)]
        yield "max_pool", [3, 2]
        yield "max_pool", [3, 1]
        yield "avg_pool", [2, 2]
        yield "global_pool", []


def cases() -> Iterator[Case]:
    for is_backward in [False, True]:
        for dims in ROWS + VOLUMES + IMAGES:
            plain = list(range(len(dims)))
            for order in [plain, [0, *plain[2:], 1]][: 1 + (len(dims) > 3)]:
                yield from (Case(name, is_backward, order, dims, arguments) for name, arguments in operations(dims))
        yield from (Case("matmul", is_backward, list(range(len(a))), a, b) for a, b in PRODUCTS)


def values(dims: list[int]) -> torch.Tensor:
    """The same as in `main.rs`."""
    return (torch.arange(math.prod(dims)) * 7919 % 1009 / 504 - 1).reshape(dims)


def source(case: Case) -> torch.Tensor:
    places = [case.order.index(axis) for axis in range(len(case.dims))]
    return values([case.dims[axis] for axis in case.order]).permute(places)


def function(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    dims, arguments = case.dims, case.arguments
    spatial = len(dims) - 2
    match case.operation:
        case "silu":
            return F.silu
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
        case "softmax":
            return lambda x: x.softmax(arguments[0])
        case "concat":
            other = torch.ones_like(source(case))
            return lambda x: torch.cat([x, other], arguments[0])
        case "batch_norm":
            return lambda x: F.batch_norm(x, None, None, training=True)
        case "group_norm":
            weight = torch.ones(dims[1])
            return lambda x: F.group_norm(x, arguments[0], weight)
        case "global_pool":
            return lambda x: getattr(F, f"adaptive_avg_pool{spatial}d")(x, 1)
        case _:
            return lambda x: getattr(F, f"{case.operation}{spatial}d")(x, *arguments)


def turn(step: Callable[[], object]) -> float:
    times = []
    while len(times) < 3 or sum(times) < TURN:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_case(case: Case, ask: Callable[[str], float], threads: int) -> float:
    """Prints a row, and returns PyTorch's time over ours."""
    x = source(case).requires_grad_(case.is_backward)
    forward = function(case)
    theirs, ours = forward(x).detach().double().square().mean().item(), ask(str(case))
    if not abs(ours - theirs) <= 1e-3 * theirs:
        sys.exit(f"{case}: our mean square is {ours}, and PyTorch's is {theirs}")

    def step() -> None:
        x.grad = None
        result = forward(x)
        if case.is_backward:
            result.sum().backward()

    def one_round() -> tuple[float, float]:
        their_time = turn(step)
        time.sleep(REST if threads > 1 else 0)
        our_time = ask("turn")
        return their_time / our_time, our_time

    rounds = [one_round() for _ in range(2)]
    # Only a close result needs more.
    if min(rounds)[0] < 1.2:
        rounds = [one_round() for _ in range(5)]
    ratio, seconds = map(statistics.median, zip(*rounds))
    print(f"{ratio:7.2f} {seconds * 1e3:8.3f} ms  {case}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser("benches/operators/run", description=__doc__)
    parser.add_argument("--worker", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="*", default=[""], help="keeps the cases whose row has one of these texts")
    options = parser.parse_args()
    chosen = [case for case in cases() if any(text in str(case) for text in options.only)]
    if not chosen:
        parser.error(f"no case has any of {options.only}")
    torch.set_num_threads(options.threads)
    environment = os.environ | {"RAYON_NUM_THREADS": str(options.threads)}
    pipe = subprocess.PIPE
    with subprocess.Popen([options.worker, "serve"], stdin=pipe, stdout=pipe, text=True, env=environment) as worker:

        def ask(line: str) -> float:
            print(line, file=worker.stdin, flush=True)
            return float(worker.stdout.readline() or sys.exit(f"our side failed on {line!r}"))

        ratios = [run_case(case, ask, options.threads) for case in chosen]
    losses = sum(ratio < 0.8 for ratio in ratios)
    print(f"{len(ratios)} cases: median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}, {losses} under 0.8")


if __name__ == "__main__":
    main()
