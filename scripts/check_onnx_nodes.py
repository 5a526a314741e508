"""Runs ONNX's own node tests, from the `onnx` package, through the `anydnn` command. It needs onnx and safetensors.

The tests are slow to generate, so they are kept in the folder ONNX_NODE_TESTS, by default target/onnx-node-tests.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np
import onnx
import safetensors
from safetensors.numpy import save_file

if TYPE_CHECKING:
    from onnx.backend.test.case.test_case import TestCase

FOLDER = Path(os.environ.get("ONNX_NODE_TESTS") or Path(__file__).parent.parent / "target" / "onnx-node-tests")
NOT_CLAIMED = ["expected operators that anydnn has", "expected a type that anydnn has"]
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
TIMEOUT = 60
NOISY_DFT = "It expects 1.9e-7 where the exact result is 0, and allows an error of 1e-7"
# Tests whose expected values we do not mean to give.
DISPUTED = {
    "test_attention_4d_causal_fp16_expanded": "It expects a softmax that is rounded to f16 at each step. Two values differ by two units in the last place",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "It counts what `ceil_mode` adds to a window as padding. PyTorch and ONNX Runtime do not, and models come from those",
    "test_dft_inverse": NOISY_DFT,
    "test_dft_inverse_opset19": NOISY_DFT,
}
TYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in [16, 32, 64]},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in [8, 16, 32, 64]},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in [8, 16, 32, 64]},
}

Tensors = dict[str, np.ndarray]


class Outcome(Enum):
    PASSED = "passed"
    NOT_CLAIMED = "not claimed"
    DISPUTED = "disputed"
    FAILED = "FAILED"


@dataclass
class Test:
    name: str
    # If the graph has only one node.
    operator: str | None
    rtol: float
    atol: float
    # False if an input or an output is a sequence or an optional.
    takes_tensors: bool
    # How many pairs of inputs and outputs were written: none if they are not all of TYPES.
    data_sets: int = 0
    is_random: bool = False


def arrays(ports: list[onnx.ValueInfoProto], values: list[object]) -> Tensors:
    def array(value: object) -> np.ndarray:
        return np.array(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value, order="C")

    return {port.name: array(value) for port, value in zip(ports, values, strict=True)}


def is_random(node: onnx.NodeProto, inputs: Tensors) -> bool:
    if node.op_type == "Dropout" and len(node.input) == 3:
        return bool(inputs.get(node.input[2], False) and inputs.get(node.input[1], 0.5) > 0)
    return node.op_type in RANDOM


def write_test(case: "TestCase") -> Test:
    graph, folder = case.model.graph, FOLDER / case.name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    operator = ".".join(filter(None, [graph.node[0].domain, graph.node[0].op_type])) if len(graph.node) == 1 else None
    takes_tensors = all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output])
    test = Test(case.name, operator, case.rtol, case.atol, takes_tensors)
    if not takes_tensors:
        return test
    data = [(arrays(graph.input, inputs), arrays(graph.output, outputs)) for inputs, outputs in case.data_sets]
    if all(value.dtype in TYPES.values() for pair in data for tensors in pair for value in tensors.values()):
        for index, (inputs, outputs) in enumerate(data):
            save_file(inputs, folder / f"inputs{index}.safetensors")
            save_file(outputs, folder / f"outputs{index}.safetensors")
        test.data_sets = len(data)
        test.is_random = any(is_random(node, inputs) for node in graph.node for inputs, _ in data)
    return test


def all_tests() -> list[Test]:
    # The index is written last, so that an interrupted run starts again.
    index = FOLDER / "index.json"
    if not index.exists() or json.loads(index.read_text())["onnx"] != onnx.__version__:
        from onnx.backend.test.loader import load_node_model_tests

        print(f"generating the tests into {FOLDER}", file=sys.stderr)
        index.unlink(missing_ok=True)
        with warnings.catch_warnings(action="ignore"):
            tests = [asdict(write_test(case)) for case in load_node_model_tests()]
        index.write_text(json.dumps({"onnx": onnx.__version__, "tests": tests}))
    return sorted((Test(**test) for test in json.loads(index.read_text())["tests"]), key=lambda test: test.name)


def read(path: Path) -> Tensors:
    """`safetensors.numpy` cannot read bf16."""
    entries = safetensors.deserialize(path.read_bytes())
    return {name: np.frombuffer(entry["data"], TYPES[entry["dtype"]]).reshape(entry["shape"]) for name, entry in entries}


def difference(test: Test, got: np.ndarray, expected: np.ndarray) -> str | None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"expected {expected.dtype} {list(expected.shape)}, got {got.dtype} {list(got.shape)}"
    if test.is_random:
        return None
    rtol = test.rtol
    if got.dtype == TYPES["BF16"]:
        # Two units in the last place, as in ONNX's runner.
        got, expected, rtol = got.astype(np.float32), expected.astype(np.float32), max(rtol, 2**-6)
    with np.errstate(all="ignore"):
        right = np.isclose(got, expected, rtol, test.atol, equal_nan=True) if got.dtype.kind == "f" else got == expected
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return f"{(~right).sum()} of {right.size} differ; at {list(at)} expected {expected[at]}, got {got[at]}"


def error_of(command: Path, *flags: str) -> str | None:
    try:
        done = subprocess.run([command, "--json", *flags], capture_output=True, text=True, errors="replace", timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return f"no result in {TIMEOUT} s"
    if done.returncode == 0:
        return None
    if done.returncode == 1 and done.stdout.startswith("{"):
        return json.loads(done.stdout)["error"]
    return f"exit status {done.returncode}: {done.stderr}"


def run(command: Path, test: Test) -> tuple[Outcome, str]:
    def refused(error: str) -> tuple[Outcome, str]:
        return Outcome.NOT_CLAIMED if any(text in error for text in NOT_CLAIMED) else Outcome.FAILED, error

    if not test.takes_tensors:
        return Outcome.NOT_CLAIMED, "its inputs or outputs are not tensors"
    folder = FOLDER / test.name
    model = f"--onnx={folder / 'model.onnx'}"
    if not test.data_sets:
        return refused(error_of(command, model, "--mode=L") or "it loads, but this script cannot store its types")
    for index in range(test.data_sets):
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch) / "outputs.safetensors"
            if error := error_of(command, model, f"--load={folder}/inputs{index}.safetensors", f"--save={saved}"):
                return refused(error)
            got, expected = read(saved), read(folder / f"outputs{index}.safetensors")
        if got.keys() != expected.keys():
            return Outcome.FAILED, f"expected the outputs {sorted(expected)}, got {sorted(got)}"
        for name in sorted(expected):
            if text := difference(test, got[name], expected[name]):
                return Outcome.DISPUTED if test.name in DISPUTED else Outcome.FAILED, f"{name}: {text}"
    return Outcome.PASSED, ""


def table(results: list[tuple[Test, Outcome]], columns: int = 4) -> str:
    operators: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for test, outcome in results:
        if test.operator:
            operators[test.operator][outcome] += 1
    lacking = sorted(name for name, counts in operators.items() if set(counts) == {Outcome.NOT_CLAIMED})
    cells = [f"{name} | {counts[Outcome.PASSED]}/{counts.total()}" for name, counts in sorted(operators.items()) if name not in lacking]
    cells += [" | "] * (-len(cells) % columns)
    height = len(cells) // columns
    rows = [["Operator | Passed"] * columns, ["--- | --:"] * columns, *(cells[row::height] for row in range(height))]
    total = Counter(outcome for _, outcome in results)
    failed = [test.name for test, outcome in results if outcome in [Outcome.DISPUTED, Outcome.FAILED]]
    paragraphs = [
        "# ONNX operators",
        f"Of the {len(results)} node tests of onnx {onnx.__version__}, **{total[Outcome.PASSED]} pass** and {len(failed)} [fail](#failing). "
        f"The other {total[Outcome.NOT_CLAIMED]} need an operator or a type that anydnn lacks, or take or give sequences or optionals. "
        "Tests of random numbers (`Bernoulli`, `RandomUniform`, and `Dropout` in training with a ratio above 0) are checked "
        "only for dims and type. `scripts/check_onnx_nodes.py` generates this page.",
        "The table counts the tests whose graph is that one operator.",
    ]
    blocks = [textwrap.fill(text, 120) for text in paragraphs]
    blocks += ["\n".join(f"| {' | '.join(row)} |" for row in rows), "## Not claimed", textwrap.fill(", ".join(lacking) or "None", 120) + "."]
    blocks += ["## Failing", "\n".join(["| Test | Why |", "|---|---|", *(f"| `{name}` | {DISPUTED.get(name, 'Unknown')} |" for name in failed)])]
    return "\n\n".join(blocks) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the anydnn command, such as target/release/anydnn")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="", help="keeps the tests whose name or operator has this text")
    choice.add_argument("--table", type=Path, help="writes the table of operators into this Markdown file")
    parser.add_argument("--verbose", action="store_true", help="also says why each test is not claimed")
    options = parser.parse_args()
    if not options.command.is_file():
        parser.error(f"{options.command} is not a file")
    tests = [test for test in all_tests() if options.only in f"{test.name} {test.operator or ''}"]
    if not tests:
        parser.error(f"no test has {options.only!r}")
    results = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for test, (outcome, reason) in zip(tests, pool.map(lambda test: run(options.command.absolute(), test), tests)):
            results.append((test, outcome))
            if outcome in [Outcome.DISPUTED, Outcome.FAILED] or (options.verbose and reason):
                print(f"{outcome.value} {test.name}: {' '.join(reason.split())}", flush=True)
    total = Counter(outcome for _, outcome in results)
    print(", ".join(f"{total[outcome]} {outcome.value}" for outcome in Outcome), f"of {len(tests)}")
    if options.table:
        options.table.write_text(table(results))
    sys.exit(1 if total[Outcome.FAILED] else 0)


if __name__ == "__main__":
    main()
