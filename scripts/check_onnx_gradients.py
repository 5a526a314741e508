"""Checks an imported ResNet-18's gradients against PyTorch's. It needs torchvision, onnx and safetensors."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torchvision
from make_onnx_fixtures import export

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    # Equal tensors would be exported as one, so the norms get values and statistics of their own.
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight) if weight.dim() == 1 else 0)
        model(torch.randn(4, 3, 64, 64))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "resnet18.onnx"
        export(path, model.eval(), [1, 3, 224, 224], [2, 3, 224, 224], dynamo=False)
        test = "onnx::models::a_large_models_gradients_are_pytorchs"
        command = ["cargo", "test", "--test=suite", "--", "--ignored", "--nocapture", test]
        done = subprocess.run(command, cwd=Path(__file__).parent.parent, env=os.environ | {"ANYDNN_MODEL": str(path)})
    sys.exit(done.returncode)
