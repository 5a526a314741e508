"""ONNX Runtime's side of `run`, in the protocol of compare.py. It does without PyTorch, whose threads and memory would count."""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file

TURN = 0.2


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def turn(session: onnxruntime.InferenceSession, steps: list[dict[str, np.ndarray]]) -> float:
    times = []
    while len(times) < 2 or sum(times) < TURN:
        start = time.perf_counter()
        for inputs in steps:
            session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) / len(steps)


def main() -> None:
    model, outputs, *inputs = sys.argv[1:]
    steps = [load_file(path) for path in inputs]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.log_severity_level = 3
    # Its threads spin within a run, but not through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    at_start, start = memory("VmRSS:"), time.perf_counter()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    loaded = time.perf_counter() - start
    session.run(None, steps[0])
    print(loaded, time.perf_counter() - start, flush=True)
    for line in sys.stdin:
        match line.strip():
            case "turn":
                print(turn(session, steps), flush=True)
            case "memory":
                print(memory("VmHWM:") - at_start, flush=True)
            case "save":
                save_file({port.name: value for port, value in zip(session.get_outputs(), session.run(None, steps[-1]))}, outputs)
                print(flush=True)
            case other:
                sys.exit(f"expected turn, memory or save, got {other!r}")


if __name__ == "__main__":
    main()
