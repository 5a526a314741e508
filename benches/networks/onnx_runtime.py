"""ONNX Runtime's side of `run`, for inference. It reads the weights that pytorch.py has written."""

import io
import os
import sys
import warnings

# PyTorch must load its libraries first.
import torch
import onnxruntime
from safetensors.torch import load_file

import pytorch


def main() -> None:
    network, _, _, dims, weights = sys.argv[1:]
    model = pytorch.NETWORKS[network]().eval()
    model.load_state_dict(load_file(weights))
    x = pytorch.make_input(*map(int, dims.split("x"))).contiguous()
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), exported, input_names=["x"], opset_version=20, dynamo=False)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    # Its threads spin within a run, but not through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    at_start = pytorch.memory("VmRSS:")
    session = onnxruntime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])
    inputs = {"x": x.numpy()}
    print(pytorch.loss_of(network, torch.from_numpy(session.run(None, inputs)[0])).item(), flush=True)
    pytorch.serve(lambda: session.run(None, inputs), at_start)


if __name__ == "__main__":
    main()
