"""Times a step of ours, in a worker that `serve.rs` drives, and steps of peers, in turns."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

import torch

TURN = 0.01

# Long enough for PyTorch's idle threads to stop spinning.
REST = 0.03

type Step = Callable[[], object]


def values(dims: list[int]) -> torch.Tensor:
    """The same as in `serve.rs`."""
    return (torch.arange(torch.Size(dims).numel()) * 7919 % 1009 / 504 - 1).reshape(dims)


def turn(step: Step) -> float:
    times = []
    while len(times) < 3 or sum(times) < TURN:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Benchmark:
    """The command line, and our worker."""

    def __init__(self, name: str, description: str | None) -> None:
        self.parser = argparse.ArgumentParser(name, description=description)
        self.parser.add_argument("--worker", required=True, help=argparse.SUPPRESS)
        self.parser.add_argument("--threads", type=int, default=2)
        self.parser.add_argument("--only", nargs="*", default=[""], help="keeps the cases whose row has one of these texts")
        self.options = self.parser.parse_args()
        self.threads = self.options.threads
        torch.set_num_threads(self.threads)
        environment = os.environ | {"RAYON_NUM_THREADS": str(self.threads)}
        pipe = subprocess.PIPE
        self.worker = subprocess.Popen([self.options.worker, "serve"], stdin=pipe, stdout=pipe, text=True, env=environment)

    def chosen[Case](self, cases: Iterable[Case]) -> list[Case]:
        chosen = [case for case in cases if any(text in str(case) for text in self.options.only)]
        return chosen or self.parser.error(f"no case has any of {self.options.only}")

    def ask(self, line: str) -> float:
        print(line, file=self.worker.stdin, flush=True)
        return float(self.worker.stdout.readline() or sys.exit(f"our side failed on {line!r}"))

    def begin(self, case: str, *results: torch.Tensor, tolerance: float = 1e-3) -> None:
        """Has our side set up a case, and checks that the mean square of its result is that of each peer's."""
        ours = self.ask(case)
        for theirs in (result.detach().double().square().mean().item() for result in results):
            if not abs(ours - theirs) <= tolerance * theirs:
                sys.exit(f"{case}: our mean square is {ours}, and the peer's is {theirs}")

    def race(self, rounds: int, *steps: Step) -> tuple[float, float]:
        """The fastest of the steps' time over ours, and our seconds."""
        rows = []
        for _ in range(rounds):
            rows.append([self.rested(turn(step)) for step in steps] + [self.ask("turn")])
        ratio = min(statistics.median(row[at] / row[-1] for row in rows) for at in range(len(steps)))
        return ratio, statistics.median(row[-1] for row in rows)

    def race_own(self, rounds: int, other: "Benchmark") -> float:
        """The time of another worker's case over ours."""
        return statistics.median(self.rested(other.ask("turn")) / self.rested(self.ask("turn")) for _ in range(rounds))

    def rested(self, seconds: float) -> float:
        time.sleep(REST if self.threads > 1 else 0)
        return seconds
