"""Checks our exports: those of the examples, and the models of the tracing tests, which have every operation.

Each must pass `onnx.checker`, and at sizes that were not traced give the same outputs in ONNX Runtime and, imported
again, in the `anydnn` command. It needs onnx, onnxruntime, safetensors and Pillow. The examples get made-up data.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parent.parent
FEATURES = "--features=onnx,safetensors"
UNTRACED_BATCH = 7
TOLERANCE = 1e-4
RNG = np.random.default_rng(0)


def cargo(*arguments, **environment):
    command = ["cargo", arguments[0], "--quiet", *map(str, arguments[1:])]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout


def write_dataset(folder):
    for part in ["train", "t10k"]:
        for name, dims, limit in [("images-idx3", (64, 28, 28), 256), ("labels-idx1", (64,), 10)]:
            header = struct.pack(f">4B{len(dims)}I", 0, 0, 8, len(dims), *dims)
            (folder / f"{part}-{name}-ubyte").write_bytes(header + RNG.integers(0, limit, dims, np.uint8).tobytes())


def resnet18_weights():
    weights = {"fc.weight": RNG.normal(0, 0.05, (1000, 512)), "fc.bias": RNG.normal(0, 0.1, 1000)}

    def add(conv, norm, outputs, inputs, kernel):
        weights[f"{conv}.weight"] = RNG.normal(0, inputs**-0.5 / kernel, (outputs, inputs, kernel, kernel))
        for name, mean in [("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)]:
            weights[f"{norm}.{name}"] = RNG.normal(mean, 0.1, outputs)
        weights[f"{norm}.num_batches_tracked"] = np.array(0)

    add("conv1", "bn1", 64, 3, 7)
    inputs = 64
    for layer, outputs in enumerate([64, 128, 256, 512], 1):
        for block in [f"layer{layer}.0", f"layer{layer}.1"]:
            add(f"{block}.conv1", f"{block}.bn1", outputs, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{block}.downsample.0", f"{block}.downsample.1", outputs, inputs, 1)
            inputs = outputs
    return {name: array.astype(np.float32) if array.ndim else array for name, array in weights.items()}


def export_examples(folder):
    write_dataset(folder)
    save_file(resnet18_weights(), folder / "weights.safetensors")
    Image.fromarray(RNG.integers(0, 256, (224, 224, 3), np.uint8)).save(folder / "image.png")
    for example, arguments in [
        ("fashion_mnist", [folder, "--epochs=1"]),
        ("autoencoder", [folder, "--epochs=1", f"--picture={folder / 'picture.png'}"]),
        ("resnet18", [folder / "weights.safetensors", folder / "image.png"]),
    ]:
        cargo("run", FEATURES, f"--example={example}", "--", *arguments, f"--export={folder / example}.onnx")


def check(path, command):
    """A model of the tests has a case beside it, with the outputs of the code that was traced."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    case = json.loads(path.with_suffix(".json").read_text()) if path.with_suffix(".json").exists() else None
    inputs = {}
    for index, port in enumerate(model.graph.input):
        kind = port.type.tensor_type
        dims = [dim.dim_value or UNTRACED_BATCH for dim in kind.shape.dim]
        values = as_array(case["inputs"][index]) if case else RNG.random(dims)
        inputs[port.name] = values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))

    theirs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)
    given, saved = path.with_suffix(".in"), path.with_suffix(".out")
    save_file(inputs, given)
    flags = [f"--onnx={path}", f"--load={given}", f"--save={saved}"]
    subprocess.run([command, *flags], check=True, stdout=subprocess.PIPE)
    ours = load_file(saved)

    tolerance = case["tolerance"] if case else TOLERANCE
    for index, (port, found) in enumerate(zip(model.graph.output, theirs, strict=True)):
        for expected in [ours[port.name]] + ([as_array(case["outputs"][index])] if case else []):
            pair = [array.astype(np.float64) for array in [found, expected]]
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=port.name, strict=True)


def as_array(entry):
    return np.array(entry["values"]).reshape(entry["dims"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the `anydnn` program")
    parser.add_argument("--models", type=Path, help="checks the models in this folder, and makes none")
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.models or Path(temporary)
        if not arguments.models:
            export_examples(folder)
            cargo("test", FEATURES, "--profile=dev", "--test=suite", "onnx::tracing", ANYDNN_TRACED_MODELS=temporary)
        paths = sorted(folder.glob("*.onnx"))
        for path in paths:
            try:
                check(path, arguments.command)
            except Exception as error:
                failures += 1
                print(f"{path.stem}: {str(error).strip()}")
    print(f"{len(paths) - failures} of {len(paths)} models pass")
    sys.exit(failures > 0 or not paths)


if __name__ == "__main__":
    main()
