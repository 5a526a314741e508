"""The models of `run`: PyTorch's exports, and files from the Hugging Face hub. Each is made once, and kept."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

sys.path.append(str(Path(__file__).parent.parent / "networks"))
import pytorch as networks

type Inputs = dict[str, torch.Tensor]


@dataclass
class Model:
    kind: str
    # The inputs for a batch.
    inputs: Callable[[int], Inputs]
    module: Callable[[], nn.Module] | None = None
    # For each input, the axes that may change.
    dynamic: dict[int, str] | Callable[[str], dict[int, str]] | None = None
    # A repository and a file in it, in place of a module.
    hub: tuple[str, str] | None = None

    def file(self, name: str, folder: Path, dynamo: bool) -> Path:
        if self.hub:
            return Path(hf_hub_download(*self.hub))
        path = folder / f"{name}{'.dynamo' * dynamo}.onnx"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            inputs = self.inputs(2)
            axes = {key: self.dynamic(key) if callable(self.dynamic) else self.dynamic or {0: "batch"} for key in inputs}
            # The older exporter writes norms and GELU as their formulas in this opset.
            options = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes, "opset_version": 14}
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                module = Positional(self.module()).eval()
                torch.onnx.export(module, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options)
        return path


class Positional(nn.Module):
    """Gives every model the same signature, for the newer exporter's list of dynamic axes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.model(*inputs)


class States(nn.Module):
    """An encoder's last hidden states."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(*inputs).last_hidden_state


class CachedDecoder(nn.Module):
    """Takes and gives the keys and the values of each layer, as Optimum's decoders do."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.decoder = transformers.AutoModelForCausalLM.from_pretrained(name)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2])))
        logits = self.decoder(tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            pairs = [(inputs, outputs), (outputs, outputs)]
            return nn.Sequential(*(part for pair in pairs for part in (nn.Conv2d(*pair, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1]):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self, cell: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(1000, 128)
        self.cells = cell(128, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 32)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.cells(self.embedding(tokens))[0])


def convolutional(make: Callable[[], nn.Module], *dims: int) -> Model:
    def module() -> nn.Module:
        model = make()
        networks.calibrate(model, torch.randn(4, *dims))
        return model

    return Model("convolutional", lambda batch: {"x": torch.randn(batch, *dims)}, module)


def text(batch: int, *names: str, length: int = 128) -> Inputs:
    """Later sequences of a batch end in padding."""
    mask = (torch.arange(length) < length - 7 * torch.arange(batch)[:, None]).long()
    values = {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask, "token_type_ids": 0 * mask}
    return {name: values[name] for name in ["input_ids", *names]}


def next_token(batch: int, past: int = 127) -> Inputs:
    cache = {f"past.{layer}.{part}": torch.randn(batch, 12, past, 64) for layer in range(6) for part in ["key", "value"]}
    # An exporter takes a size of 1 for a fixed one.
    length = 3 if batch == 2 else 1
    return text(batch, length=length) | {"attention_mask": torch.ones(batch, past + length).long()} | cache


def decoder_axes(name: str) -> dict[int, str]:
    return {0: "batch"} | {"input_ids": {1: "length"}, "attention_mask": {1: "total"}}.get(name, {2: "past"})


def minilm(file: str, kind: str) -> Model:
    return Model(kind, lambda batch: text(batch, "attention_mask", "token_type_ids"), hub=("Xenova/all-MiniLM-L6-v2", file))


IMAGE = (3, 224, 224)
SEQUENCE = {0: "batch", 1: "length"}
MODELS = {
    "resnet50": convolutional(torchvision.models.resnet50, *IMAGE),
    "unet": convolutional(UNet, 3, 128, 128),
    **{
        name: convolutional(make, *{"convnext_stage": (96, 56, 56), "dcgan_generator": (100, 1, 1)}.get(name, IMAGE))
        for name, make in networks.NETWORKS.items()
        if name != "headline"
    },
    "minilm": minilm("onnx/model.onnx", "transformer"),
    "vit_b": Model("transformer", lambda batch: {"x": torch.randn(batch, *IMAGE)}, lambda: States("google/vit-base-patch16-224")),
    "distilbert": Model("transformer", lambda batch: text(batch, "attention_mask"), lambda: States("distilbert/distilbert-base-uncased"), SEQUENCE),
    "distilgpt2": Model("transformer", next_token, lambda: CachedDecoder("distilbert/distilgpt2"), decoder_axes),
    "lstm": Model("recurrent", text, lambda: Tagger(nn.LSTM)),
    "gru": Model("recurrent", text, lambda: Tagger(nn.GRU)),
    "minilm_int8": minilm("onnx/model_quantized.onnx", "quantized"),
}
