"""Writes the state files of tests/fixtures that tests/suite/autograd/state_files.rs loads.

It needs pytorch-cpu and safetensors.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file, save_model
from torch import nn

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures"
FLOAT8_TYPES = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]


def shared_model() -> nn.Module:
    """Shared layers, a tied weight, and every way for a layer to have fewer tensors than usual."""
    linear, norm, tied = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)
    tied.weight = linear.weight
    model = nn.Sequential(
        *[linear, norm, linear, norm, tied],
        *[nn.BatchNorm1d(3, affine=False), nn.BatchNorm1d(3, track_running_stats=False)],
        *[nn.GroupNorm(1, 3, affine=False), nn.LayerNorm(3, elementwise_affine=False)],
    )
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    model(torch.randn(8, 3))
    return model.eval()


def float8_tensors() -> dict[str, torch.Tensor]:
    """Every value of each type, and the same in float32."""
    tensors = {}
    for name in FLOAT8_TYPES:
        values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
        tensors |= {name: values, f"{name}_widened": values.float()}
    return tensors


if __name__ == "__main__":
    torch.manual_seed(0)
    model = shared_model()
    output = model(torch.arange(12.0).view(4, 3).sin())
    save_model(model, FOLDER / "shared.safetensors", {"output": json.dumps(output.flatten().tolist())})
    save_model(nn.Sequential(nn.Linear(2, 0), nn.Linear(0, 2)), FOLDER / "empty_tensors.safetensors")
    save_file(float8_tensors(), FOLDER / "float8.safetensors")
