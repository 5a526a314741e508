"""Times whole networks beside PyTorch and ONNX Runtime, in turns, after checking that all compute the same loss."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import chart

INPUTS = {
    "mobilenet_v2": "3x224x224",
    "resnet18": "3x224x224",
    "convnext_stage": "96x56x56",
    "dcgan_generator": "100x1x1",
    "efficientnet_b0": "3x224x224",
    "mobilenet_v3_large": "3x224x224",
    "regnet_y_400mf": "3x224x224",
    "shufflenet_v2_x1_0": "3x224x224",
    "headline": "960x7x7",
}
CASES = [
    (network, task, batch)
    for task, batch in [("train", 16), ("infer", 16), ("infer", 1)]
    for network in list(INPUTS)[:-1]
] + [("headline", "train", 96)]

# Long enough for the other side's idle threads to stop spinning.
REST = 0.05


class Worker:
    def __init__(self, command: list[str], threads: int) -> None:
        counts = {name: str(threads) for name in ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"]}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | counts)
        self.loss = self.read()

    def read(self) -> float:
        return float(self.process.stdout.readline() or sys.exit(f"{self.process.args} failed"))

    def ask(self, command: str) -> float:
        time.sleep(REST)
        print(command, file=self.process.stdin, flush=True)
        return self.read()


def run_case(options: argparse.Namespace, network: str, task: str, batch: int) -> dict[str, float]:
    """Prints a row, and returns each peer's time over ours. Of PyTorch's builds, the faster counts."""
    with tempfile.TemporaryDirectory() as folder:

        def start(program: list[str], dtype: str) -> Worker:
            arguments = [network, task, dtype, f"{batch}x{INPUTS[network]}", f"{folder}/weights.safetensors"]
            return Worker(program + arguments, options.threads)

        def start_peer(python: str, script: str) -> Worker:
            return start([python, "-B", str(Path(__file__).with_name(script))], "f32")

        builds = [start_peer(python, "pytorch.py") for python in os.environ["PYTORCH_PYTHONS"].split(":")]
        ours, ours_bf16 = start([options.worker], "f32"), start([options.worker], "bf16")
        onnx = [start_peer(sys.executable, "onnx_runtime.py")] if task == "infer" else []
    for peer in builds + onnx:
        if not abs(ours.loss - peer.loss) <= 1e-3 * abs(peer.loss):
            sys.exit(f"{network}: our loss is {ours.loss}, and that of {peer.process.args[:3]} is {peer.loss}")
    workers = [*builds, ours, ours_bf16, *onnx]
    rounds = [{worker: worker.ask("turn") for worker in workers} for _ in range(options.rounds)]

    def ratio_to(peer: Worker) -> float:
        return statistics.median(times[peer] / times[ours] for times in rounds)

    theirs = min(builds, key=ratio_to)
    ratios = {"PyTorch": ratio_to(theirs)} | {"ONNX Runtime": ratio_to(peer) for peer in onnx}
    onnx_ratio = f"{ratios['ONNX Runtime']:.2f}" if onnx else ""
    their_ms, our_ms, bf16_ms = (statistics.median(times[own] for times in rounds) * 1e3 for own in [theirs, ours, ours_bf16])
    their_mb, our_mb = (worker.ask("memory") / 1e6 for worker in [theirs, ours])
    print(
        f"| {network} | {task} {batch} | {their_ms:.1f} | {our_ms:.1f} | {ratios['PyTorch']:.2f} | {onnx_ratio} "
        f"| {bf16_ms:.1f} | {their_mb:.0f} | {our_mb:.0f} |",
        flush=True,
    )
    for worker in workers:
        worker.process.communicate("profile\n" if options.profile and worker is ours else "")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser("benches/networks/run", description=__doc__)
    parser.add_argument("--worker", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, help="replaces each case's batch")
    parser.add_argument("--only", default="", help="keeps the cases whose 'network task batch' has this text")
    parser.add_argument("--profile", action="store_true", help="prints our profile of each case")
    parser.add_argument("--chart", type=Path, help="draws the ratios into this SVG file")
    options = parser.parse_args()
    cases = [case for case in CASES if options.only in " ".join(map(str, case))]
    if not cases:
        parser.error(f"no case has {options.only!r}")
    print("| Network | Task, batch | PyTorch ms | anydnn ms | Ratio | Against ONNX Runtime | bf16 ms | PyTorch MB | anydnn MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    rows = {}
    summaries = defaultdict(list)
    for network, task, batch in cases:
        batch = options.batch or batch
        ratios = rows[f"{network}, {task}, batch {batch}"] = run_case(options, network, task, batch)
        for peer, ratio in ratios.items():
            summaries[f"{task} {batch} against {peer}"].append(ratio)
    for title, ratios in summaries.items():
        print(f"{title}: median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}")
    if options.chart:
        options.chart.write_text(chart.draw(f"The peer's time over anydnn's: f32, {options.threads} threads", rows))


if __name__ == "__main__":
    main()
