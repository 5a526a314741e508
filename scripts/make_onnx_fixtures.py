"""Writes tests/fixtures/onnx: small models from both of PyTorch's exporters, with PyTorch's results and gradients.

It needs pytorch-cpu, onnx, onnxscript and safetensors. The results are for other sizes than the exporters saw.
"""

import warnings
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / "onnx"


class Images(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(3, 1, 1))
        self.depthwise = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect"), nn.Hardswish())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 2, 2), nn.GroupNorm(2, 8))
        self.head = nn.Linear(16, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        x = x + self.depthwise(x)
        x = torch.cat([self.up(x), nn.functional.interpolate(x, scale_factor=2, mode="bilinear")], 1)
        shuffled = x.reshape(x.shape[0], 2, 8, *x.shape[2:]).transpose(1, 2).reshape(x.shape)
        return self.head(shuffled.mean([2, 3]))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.heads = nn.Linear(16, 48)
        self.block = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, _ = x.shape
        parts = (part.reshape(batch, length, 2, 8).transpose(1, 2) for part in self.heads(self.norm(x)).split(16, -1))
        mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        return x + self.block(mixed.transpose(1, 2).reshape(batch, length, 16))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 6, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gru(self.lstm(x)[0])[0]


def write(name: str, model: nn.Module, traced: list[int], dims: list[int], dynamo: bool = False) -> None:
    torch.manual_seed(0)
    for tensor in model.eval().state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) - (0.5 if tensor.dim() > 1 else -0.2))
    export(FOLDER / f"{name}.onnx", model, traced, dims, dynamo)


def export(path: Path, model: nn.Module, traced: list[int], dims: list[int], dynamo: bool) -> None:
    """Beside the model go an input of `dims`, its result, and the gradients of the sum of that result's squares."""
    axes = {axis: f"size{axis}" for axis in range(len(dims)) if traced[axis] != dims[axis]}
    older = {"dynamic_axes": {"x": axes}, "opset_version": 14, "do_constant_folding": False}
    torch.onnx.export(model, (torch.randn(traced),), path, input_names=["x"], output_names=["y"], dynamo=dynamo, external_data=False, **({"dynamic_shapes": (axes,)} if dynamo else older))
    # The newer exporter notes where each node came from, with this machine's paths.
    file = onnx.load(path)
    for part in [file.graph, *file.graph.node, *file.graph.input, *file.graph.output, *file.graph.initializer]:
        part.ClearField("metadata_props")
    file.graph.ClearField("value_info")
    onnx.save(file, path)
    x = torch.randn(dims, requires_grad=True)
    y = model(x)
    y.square().sum().backward()
    stored = {tensor.name for tensor in file.graph.initializer}
    gradients = {f"gradient of {key}": value.grad for key, value in [("x", x), *model.named_parameters()] if key in stored | {"x"}}
    save_file({key: value.detach().contiguous() for key, value in ({"x": x, "y": y} | gradients).items()}, path.with_suffix(".safetensors"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write("images", Images(), [2, 3, 8, 8], [3, 3, 10, 12])
    write("transformer", Transformer(), [2, 4, 16], [3, 7, 16])
    write("transformer_dynamo", Transformer(), [2, 4, 16], [3, 7, 16], dynamo=True)
    write("recurrent", Recurrent(), [1, 4, 4], [3, 6, 4])
