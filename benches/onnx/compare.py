"""Times ONNX models beside ONNX Runtime, rten and tract, in turns, and checks all outputs against ONNX Runtime's.

A ratio is the other's time over ours. The exports are kept in the folder ONNX_MODELS, by default target/onnx-models.
"""

import argparse
import contextlib
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file

import models
import repeated

HERE = Path(__file__).resolve().parent
FOLDER = Path(os.environ.get("ONNX_MODELS") or HERE.parent.parent / "target" / "onnx-models")
OURS, PEER, RIVALS = "anydnn", "ONNX Runtime", ["rten", "tract"]
COLUMNS = ["Model", "Batch", "ORT ms", "anydnn ms", "Ratio", *RIVALS, "Error", "ORT load ms", "anydnn load ms", "ORT MB", "anydnn MB"]

# Long enough for the other side's idle threads to stop spinning.
REST = 0.05
# The seconds after which a silent worker has failed.
PATIENCE = 600
# A virtual machine may give its idle memory back to the host. Whoever touches that next loads several times slower.
STARTS = 3


@dataclass
class Case:
    name: str
    kind: str
    # Its name in `models.MODELS`.
    model: str
    # The inputs of each step, for a batch.
    steps: Callable[[int], list[models.Inputs]]


CASES = [
    *(Case(name, model.kind, name, lambda batch, model=model: [model.inputs(batch)]) for name, model in models.MODELS.items()),
    # The cache grows by a token in each step, so no step has the shapes of the one before.
    Case("distilgpt2_growing", "transformer", "distilgpt2", lambda batch: [models.next_token(batch, past) for past in range(16, 48)]),
]


class Worker:
    """A process that is given MODEL OUTPUTS INPUTS..., with a file of inputs for each step.

    It prints the seconds until the model was loaded, and until its first result. Then it answers `turn` with the seconds
    of a step, `memory` with its peak bytes above those before loading, and `save` with an empty line once it has written
    the last step's outputs. After a failure it answers NaN.
    """

    def __init__(self, command: list[str | Path], threads: int) -> None:
        counts = {name: str(threads) for name in ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "RTEN_NUM_THREADS"]}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | counts)
        self.failure: str | None = None
        self.loaded, self.first_result = self.read() or [math.nan] * 2

    def read(self) -> list[float]:
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            self.failure = f"no answer in {PATIENCE} s"
            self.process.kill()
        elif line := self.process.stdout.readline():
            return [float(word) for word in line.split()]
        else:
            self.failure = f"exit status {self.process.wait()}"
        return []

    def ask(self, command: str) -> float:
        if self.failure:
            return math.nan
        time.sleep(REST)
        with contextlib.suppress(BrokenPipeError):
            print(command, file=self.process.stdin, flush=True)
        return (self.read() or [math.nan])[0]


def started(command: list[str | Path], threads: int, starts: int) -> Worker:
    """A worker with the load times of the quickest of `starts`."""
    worker = Worker(command, threads)
    for _ in range(starts - 1):
        worker.process.communicate("")
        earlier, worker = worker, Worker(command, threads)
        if earlier.first_result < worker.first_result:
            worker.loaded, worker.first_result = earlier.loaded, earlier.first_result
    return worker


def largest_error(got: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> float:
    """For the worst output, its largest error over its largest value."""
    if {name: value.shape for name, value in got.items()} != {name: value.shape for name, value in expected.items()}:
        return math.inf
    errors = [
        np.abs(got[name].astype(float) - value).max(initial=0) / (np.abs(value.astype(float)).max(initial=0) or 1)
        for name, value in expected.items()
    ]
    # Python's `max` may pass over a NaN.
    return float(np.max(errors))


def build_rivals() -> str:
    manifest = HERE.parent / "peers" / "rivals" / "Cargo.toml"
    command = ["cargo", "build", "--release", "--manifest-path", manifest, "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines())
    return next(message["executable"] for message in messages if message.get("executable"))


def write_steps(case: Case, batch: int, folder: Path) -> list[Path]:
    torch.manual_seed(0)
    paths = []
    for index, inputs in enumerate(case.steps(batch)):
        paths.append(folder / f"step{index}.safetensors")
        save_file(inputs, paths[-1])
    return paths


def run_case(options: argparse.Namespace, programs: dict[str, list[str]], case: Case, batch: int) -> float | None:
    """Prints a row, and returns ONNX Runtime's time over ours, unless either has failed."""
    # The exporters print their progress.
    with contextlib.redirect_stdout(sys.stderr):
        model = models.MODELS[case.model].file(case.model, FOLDER, options.dynamo)
    # Else the first to load would pay for the disk.
    for path in model.parent.glob(f"{model.name}*"):
        path.read_bytes()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps = write_steps(case, batch, folder)
        starts = {name: STARTS if name in [PEER, OURS] else 1 for name in programs}
        workers = {name: started([*programs[name], model, folder / name, *steps], options.threads, starts[name]) for name in programs}
        rounds = [{name: worker.ask("turn") for name, worker in workers.items()} for _ in range(options.rounds)]
        # Memory comes first, since saving copies the outputs.
        peaks = {name: workers[name].ask("memory") for name in [PEER, OURS]}
        errors = {}
        for name, worker in workers.items():
            worker.ask("save")
            if not worker.failure and not workers[PEER].failure:
                errors[name] = largest_error(load_file(folder / name), load_file(folder / PEER))
                if not errors[name] <= (0.1 if case.kind == "quantized" else 1e-3):
                    worker.failure = f"its outputs err by {errors[name]:.1e}"

    def ms(name: str) -> str:
        return "fails" if workers[name].failure else f"{statistics.median(times[name] for times in rounds) * 1e3:.2f}"

    def ratio(name: str) -> float | None:
        if workers[name].failure or workers[OURS].failure:
            return None
        return statistics.median(times[name] / times[OURS] for times in rounds)

    def ratio_text(name: str) -> str:
        if name not in workers:
            return ""
        return "fails" if workers[name].failure else f"{value:.2f}" if (value := ratio(name)) else ""

    cells = [case.name, str(batch), ms(PEER), ms(OURS), *map(ratio_text, [PEER, *RIVALS]), f"{errors.get(OURS, math.nan):.0e}"]
    cells += [f"{workers[name].first_result * 1e3:.0f} ({workers[name].loaded * 1e3:.0f})" for name in [PEER, OURS]]
    cells += [f"{peaks[name] / 1e6:.0f}" for name in [PEER, OURS]]
    print(f"| {' | '.join('' if cell.startswith('nan') else cell for cell in cells)} |", flush=True)
    for name, worker in workers.items():
        worker.process.communicate("profile\n" if options.profile and name == OURS else "")
        if worker.failure:
            print(f"{case.name}, batch {batch}: {name} failed: {worker.failure}", file=sys.stderr)
    return ratio(PEER)


def time_loading(program: list[str], rounds: int, counts: tuple[int, ...] = (1_000, 10_000, 100_000)) -> None:
    print(f"| Graph | {' | '.join(f'{count:,} nodes, ms' for count in counts)} | Growth |\n|---|{'--:|' * (len(counts) + 1)}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_file({"first": torch.from_numpy(repeated.INPUT)}, folder / "inputs")

        def seconds(count: int) -> float:
            worker = Worker([*program, folder / f"{count}.onnx", folder / "outputs", folder / "inputs"], 1)
            worker.process.communicate("")
            return worker.loaded

        for kind, block in repeated.BLOCKS.items():
            for count in counts:
                (folder / f"{count}.onnx").write_bytes(repeated.model(block, count).SerializeToString())
            times = np.array([list(map(seconds, counts)) for _ in range(rounds)])
            growth = ", ".join(f"{factor:.1f}" for factor in np.median(times[:, 1:] / times[:, :-1], axis=0))
            print(f"| {kind} | {' | '.join(f'{value * 1e3:.1f}' for value in np.median(times, axis=0))} | {growth} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("benches/onnx/run", description=__doc__)
    parser.add_argument("--worker", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--only", nargs="+", default=[""], help="keeps the models whose name or kind has one of these texts")
    parser.add_argument("--dynamo", action="store_true", help="takes the files of PyTorch's newer exporter")
    parser.add_argument("--rivals", action="store_true", help="builds and times rten and tract too")
    parser.add_argument("--profile", action="store_true", help="prints our profile of each case")
    parser.add_argument("--loading", action="store_true", help="instead, times our loading of ever longer graphs")
    options = parser.parse_args()
    if min(options.threads, options.rounds, *options.batches) < 1:
        parser.error("--threads, --rounds and --batches must be at least 1")
    cases = [case for case in CASES if any(text in f"{case.name} {case.kind}" for text in options.only)]
    if not cases:
        parser.error(f"no model has any of {options.only}")
    programs = {PEER: [sys.executable, "-B", str(HERE / "onnx_runtime.py")], OURS: [options.worker, "serve"]}
    if options.loading:
        return time_loading(programs[OURS], options.rounds)
    if options.rivals:
        rivals = build_rivals()
        programs |= {name: [rivals, name] for name in RIVALS}

    print(f"On {options.threads} thread(s). Ratio, rten and tract are the other's time over ours.")
    print("Load times run until the first result, with loading alone in brackets.\n")
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}", flush=True)
    kinds: dict[str, list[float | None]] = defaultdict(list)
    for case in cases:
        kinds[case.kind] += [run_case(options, programs, case, batch) for batch in options.batches]
    print("\n| Kind | Median ratio | Worst ratio | Failed |\n|---|--:|--:|--:|")
    for kind, results in kinds.items():
        ratios = [ratio for ratio in results if ratio is not None]
        summary = f"{statistics.median(ratios):.2f} | {min(ratios):.2f}" if ratios else " | "
        print(f"| {kind} | {summary} | {results.count(None)} |")
    sys.exit(1 if any(None in results for results in kinds.values()) else 0)


if __name__ == "__main__":
    main()
